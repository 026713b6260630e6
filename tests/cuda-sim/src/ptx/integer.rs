//! What the integer and bit instructions compute.

use super::{Function, Type};

/// The result of a division by zero, which PTX leaves unspecified. It is garbage, so that a kernel that uses it fails.
const UNSPECIFIED: i128 = 0x5a5a_5a5a_5a5a_5a5a;

pub(super) fn function(name: &[&str], ty: Type) -> Option<Function> {
    let bits = ty.bits();
    let unsigned = move |slot: u64| Type::Unsigned(bits).integer(slot) as u64;
    // Lifts an operation on exact integers. The result wraps when it is read.
    macro_rules! exact {
        (|$($operand:ident),+| $result:expr) => {
            Box::new(move |[$($operand,)+ ..]: [u64; 4]| {
                $(let $operand = ty.integer($operand);)+
                ($result) as u64
            })
        };
    }
    Some(match name {
        ["add"] => exact!(|a, b| a + b),
        ["sub"] => exact!(|a, b| a - b),
        ["mul", "lo" | "wide"] => exact!(|a, b| a.wrapping_mul(b)),
        ["mul", "hi"] => exact!(|a, b| a.wrapping_mul(b) >> bits),
        ["mad", "lo" | "wide"] => {
            Box::new(move |[a, b, c, _]| (ty.integer(a).wrapping_mul(ty.integer(b)) as u64).wrapping_add(c))
        }
        ["div"] => exact!(|a, b| a.checked_div(b).unwrap_or(UNSPECIFIED)),
        ["rem"] => exact!(|a, b| a.checked_rem(b).unwrap_or(UNSPECIFIED)),
        ["min"] => exact!(|a, b| a.min(b)),
        ["max"] => exact!(|a, b| a.max(b)),
        ["abs"] => exact!(|a| a.unsigned_abs()),
        ["neg"] => exact!(|a| -a),
        ["and"] => exact!(|a, b| a & b),
        ["or"] => exact!(|a, b| a | b),
        ["xor"] => exact!(|a, b| a ^ b),
        ["not"] => exact!(|a| !a),
        ["setp", "eq"] => exact!(|a, b| a == b),
        ["setp", "ne"] => exact!(|a, b| a != b),
        ["setp", "lt"] => exact!(|a, b| a < b),
        ["setp", "le"] => exact!(|a, b| a <= b),
        ["setp", "gt"] => exact!(|a, b| a > b),
        ["setp", "ge"] => exact!(|a, b| a >= b),
        // A shift count is an unsigned 32-bit number, clamped to the width.
        ["shl"] => Box::new(move |[a, count, ..]| (ty.integer(a) << (count as u32).min(bits)) as u64),
        ["shr"] => Box::new(move |[a, count, ..]| (ty.integer(a) >> (count as u32).min(bits)) as u64),
        ["shf", "l", "wrap"] => Box::new(|[low, high, count, _]| pair(low, high) << (count % 32) >> 32),
        ["shf", "r", "wrap"] => Box::new(|[low, high, count, _]| pair(low, high) >> (count % 32)),
        ["popc"] => Box::new(move |[a, ..]| unsigned(a).count_ones().into()),
        ["clz"] => Box::new(move |[a, ..]| (unsigned(a).leading_zeros() - (64 - bits)).into()),
        ["bfe"] if ty == Type::Unsigned(bits) => {
            Box::new(move |[a, start, len, _]| unsigned(a).unbounded_shr(start as u8 as u32) & ones(len))
        }
        ["bfi"] => Box::new(|[field, into, start, len]| {
            let start = start as u8 as u32;
            into & !ones(len).unbounded_shl(start) | (field & ones(len)).unbounded_shl(start)
        }),
        ["prmt"] => Box::new(|[low, high, selectors, _]| {
            let byte = |at: usize| {
                let selector = selectors >> (4 * at);
                let byte = pair(low, high).to_le_bytes()[selector as usize % 8];
                // The selector's top bit asks for the byte's sign, spread over all its bits.
                if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
            };
            u32::from_le_bytes(std::array::from_fn(byte)).into()
        }),
        _ => return None,
    })
}

fn pair(low: u64, high: u64) -> u64 {
    high << 32 | u64::from(low as u32)
}

/// A mask of as many low bits as the low byte of `len` says.
fn ones(len: u64) -> u64 {
    !u64::MAX.unbounded_shl(len as u8 as u32)
}
