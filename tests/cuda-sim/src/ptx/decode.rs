//! Decodes one PTX statement into an [`Op`]. Every modifier must be known, since each can change the meaning.

use super::{Access, Function, Op, Shuffle, ShuffleMode, Slot, Space, Type, convert, float, integer, scope::Scope};
use crate::fault::{Result, bail, fault};

pub(super) fn decode(statement: &str, scope: &mut Scope) -> Result<(Option<(Slot, bool)>, Op)> {
    let (guard, statement) = match statement.strip_prefix('@').and_then(|rest| rest.split_once(' ')) {
        Some((guard, rest)) => (Some((scope.slot(guard.trim_start_matches('!'))?, !guard.starts_with('!'))), rest),
        None => (None, statement),
    };
    let (opcode, operands) = statement.split_once(' ').unwrap_or((statement, ""));
    let parts: Vec<_> = opcode.split('.').collect();
    let unknown = || fault!(InvalidPtx, "the simulator does not know this instruction");

    let op = match (&parts[..], &split(operands)[..]) {
        (["ret" | "exit"], []) => Op::Exit,
        (["trap"], []) => Op::Trap,
        (["bra"] | ["bra", "uni"], [label]) => Op::Branch(scope.label(label)?),
        (["bar" | "barrier", "sync"], ["0"]) => Op::Barrier,
        (["ld", modifiers @ ..], [values, address]) => {
            Op::Load(access(modifiers, values, address, scope)?.ok_or_else(unknown)?)
        }
        (["st", modifiers @ ..], [address, values]) => {
            Op::Store(access(modifiers, values, address, scope)?.ok_or_else(unknown)?)
        }
        (["atom", space, name @ ("add" | "min" | "max"), ty], [dst, address, operand]) => Op::Atomic {
            access: access(&[space, ty], dst, address, scope)?.ok_or_else(unknown)?,
            operand: scope.slot(operand)?,
            // Float atomics are refused, since they would flush subnormals.
            function: Type::parse(ty)
                .filter(|ty| !ty.is_float())
                .and_then(|ty| integer::function(&[name], ty))
                .ok_or_else(unknown)?,
        },
        (["shfl", "sync", mode, "b32"], [dst, value, lane, clamp, members]) => {
            let (dst, in_range) = dst.split_once('|').map_or((*dst, None), |(dst, in_range)| (dst, Some(in_range)));
            Op::Shuffle(Shuffle {
                mode: match *mode {
                    "up" => ShuffleMode::Up,
                    "down" => ShuffleMode::Down,
                    "bfly" => ShuffleMode::Butterfly,
                    "idx" => ShuffleMode::Index,
                    _ => return Err(unknown()),
                },
                dst: scope.slot(dst)?,
                in_range: in_range.map(|name| scope.slot(name)).transpose()?,
                value: scope.slot(value)?,
                lane: scope.slot(lane)?,
                clamp: scope.slot(clamp)?,
                members: scope.slot(members)?,
            })
        }
        (["mov", ty], [dst, src]) if dst.starts_with('{') => {
            let dst = scope.vector(dst)?;
            Op::Unpack {
                bits: Type::parse(ty).ok_or_else(unknown)?.bits() / dst.len() as u32,
                dst,
                src: scope.slot(src)?,
            }
        }
        (["mov", ty], [dst, src]) if src.starts_with('{') => {
            let src = scope.vector(src)?;
            let (count, bits) = (src.len(), Type::parse(ty).ok_or_else(unknown)?.bits() / src.len() as u32);
            let pack = move |parts: [u64; 4]| {
                parts[..count]
                    .iter()
                    .rev()
                    .fold(0, |whole, &part| whole << bits | Type::Unsigned(bits).integer(part) as u64)
            };
            compute(scope.slot(dst)?, &src, Box::new(pack))?
        }
        (_, [dst, sources @ ..]) => {
            let function = function(&parts).ok_or_else(unknown)?;
            let sources = sources.iter().map(|source| scope.slot(source)).collect::<Result<Vec<_>>>()?;
            compute(scope.slot(dst)?, &sources, function)?
        }
        _ => return Err(unknown()),
    };
    Ok((guard, op))
}

/// Splits at the commas outside braces.
fn split(operands: &str) -> Vec<&str> {
    let mut in_vector = false;
    let at_comma = |c| {
        in_vector = (in_vector || c == '{') && c != '}';
        c == ',' && !in_vector
    };
    operands.split(at_comma).map(str::trim).filter(|operand| !operand.is_empty()).collect()
}

fn compute(dst: Slot, sources: &[Slot], function: Function) -> Result<Op> {
    if sources.len() > 4 {
        bail!(InvalidPtx, "too many operands");
    }
    Ok(Op::Compute { dst, src: std::array::from_fn(|at| sources.get(at).copied().unwrap_or(0)), function })
}

fn function(parts: &[&str]) -> Option<Function> {
    let (ty, name) = parts.split_last()?;
    let ty = Type::parse(ty)?;
    match name {
        // Global addresses are generic ones here, as on hardware.
        ["mov"] | ["cvta", "to", "global"] => Some(Box::new(|[a, ..]| a)),
        ["selp"] => Some(Box::new(|[a, b, choice, _]| if choice & 1 == 1 { a } else { b })),
        ["cvt", modifiers @ .., to] => convert::function(modifiers, Type::parse(to)?, ty),
        _ if ty.is_float() => float::function(name, ty),
        _ => integer::function(name, ty),
    }
}

fn access(modifiers: &[&str], values: &str, address: &str, scope: &mut Scope) -> Result<Option<Access>> {
    let (space, rest) = match modifiers {
        ["global", "nc", rest @ ..] | ["global", rest @ ..] => (Space::Global, rest),
        ["shared", rest @ ..] => (Space::Shared, rest),
        ["param", rest @ ..] => (Space::Param, rest),
        _ => return Ok(None),
    };
    let values = scope.vector(values)?;
    let ty = match (rest, values.len()) {
        ([ty], 1) | (["v2", ty], 2) | (["v4", ty], 4) => {
            Type::parse(ty).filter(|ty| ty.bits() as usize * values.len() <= 128)
        }
        _ => None,
    };
    let (base, offset) = scope.address(address)?;
    Ok(ty.map(|ty| Access { space, non_coherent: modifiers.contains(&"nc"), ty, values, base, offset }))
}
