//! Splits PTX text into kernels, declarations and statements.

use std::sync::Arc;

use super::{Instruction, Kernel, Module, Shared, Type, decode::decode, scope::Scope};
use crate::fault::{Result, bail, fault};

pub(crate) fn parse(text: &str) -> Result<Module> {
    let mut module = Module { version: (0, 0), target: 0, kernels: Vec::new() };
    let mut lines =
        text.lines().map(|line| line.split("//").next().unwrap_or_default().trim()).filter(|line| !line.is_empty());
    while let Some(line) = lines.next() {
        let malformed = || fault!(InvalidPtx, "unknown directive `{line}`");
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [".version", version] => {
                let numbers =
                    version.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
                module.version = numbers.ok_or_else(malformed)?;
            }
            [".target", target] => module.target = target.trim_start_matches("sm_").parse().map_err(|_| malformed())?,
            [".address_size", "64"] | [".file", ..] => {}
            // Global variables are skipped, so any use of one fails as an unknown name.
            [".global", ..] => {}
            [".section", ..] => drop(lines.find(|&line| line == "}")),
            [".visible", ".entry", name] => {
                let name = name.trim_end_matches(['(', ')']);
                module
                    .kernels
                    .push(Arc::new(kernel(name, &mut lines).map_err(|fault| fault.at(format_args!("kernel {name}")))?));
            }
            _ => return Err(malformed()),
        }
    }
    Ok(module)
}

/// Reads from after a kernel's name to its closing brace.
fn kernel<'a>(name: &str, lines: &mut impl Iterator<Item = &'a str>) -> Result<Kernel> {
    let mut kernel = Kernel { name: name.into(), ..Kernel::default() };
    let mut scope = Scope::new();
    for line in lines.by_ref().take_while(|&line| line != "{") {
        if line.starts_with(".param") {
            let Variable { name, bytes, alignment } = variable(line)?;
            let offset = (kernel.param_bytes as u64).next_multiple_of(alignment);
            scope.define_symbol(name, offset);
            kernel.param_bytes = (offset + bytes) as usize;
        } else if let Some(sizes) = line.strip_prefix(".maxntid") {
            kernel.max_threads = sizes.split(',').map(|size| size.trim().parse::<u32>().ok()).product();
        } else if line != ")" && !line.starts_with(".minnctapersm") {
            bail!(InvalidPtx, "unknown directive `{line}`");
        }
    }

    // Labels may be used before they are defined, so instructions are decoded last.
    let mut statements = Vec::new();
    for statement in body(lines)? {
        if let Some(label) = statement.strip_suffix(':') {
            scope.define_label(label, statements.len());
        } else if let Some(declaration) = statement.strip_prefix(".reg") {
            scope.declare_registers(declaration)?;
        } else if statement.starts_with(".shared") {
            let Variable { name, bytes, alignment } = variable(&statement)?;
            let address = crate::memory::shared_address(kernel.shared.len(), alignment);
            scope.define_symbol(name, address);
            kernel.shared.push(Shared { name: name.into(), address, bytes });
        } else if !statement.starts_with(".pragma") {
            statements.push(statement);
        }
    }
    for text in statements {
        let (guard, op) = decode(&text, &mut scope).map_err(|fault| fault.at(format_args!("`{text}`")))?;
        kernel.code.push(Instruction { guard, op, text });
    }
    kernel.slots = scope.into_slots();
    Ok(kernel)
}

/// The statements and labels of a kernel's body. Nested blocks, which inline assembly makes, are flattened.
fn body<'a>(lines: &mut impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
    let (mut statements, mut depth) = (Vec::new(), 1);
    for line in lines.filter(|line| line.split_whitespace().next() != Some(".loc")) {
        for part in line.split(';') {
            // A brace at the start of a statement opens or closes a block. Any other is a vector's.
            let statement = part.trim_start_matches(['{', '}', ' ', '\t']);
            let braces = &part[..part.len() - statement.len()];
            depth += braces.matches('{').count();
            depth = depth.saturating_sub(braces.matches('}').count());
            if depth == 0 {
                return Ok(statements);
            }
            if !statement.is_empty() {
                statements.push(statement.split_whitespace().collect::<Vec<_>>().join(" "));
            }
        }
    }
    bail!(InvalidPtx, "its body does not end")
}

struct Variable<'a> {
    name: &'a str,
    bytes: u64,
    alignment: u64,
}

/// Reads a declaration such as `.param .align 8 .b8 name[24],`.
fn variable(declaration: &str) -> Result<Variable<'_>> {
    let words: Vec<_> = declaration.trim_end_matches(',').split_whitespace().collect();
    let read = || {
        let size = u64::from(words.iter().find_map(|word| Type::parse(word.strip_prefix('.')?))?.bits() / 8);
        // After `.ptr`, an alignment is that of what is pointed to.
        let alignment = if words.get(1) == Some(&".align") { words.get(2)?.parse().ok()? } else { size };
        let (name, count) = match words.last()?.split_once('[') {
            Some((name, count)) => (name, count.strip_suffix(']')?.parse().ok()?),
            None => (*words.last()?, 1),
        };
        Some(Variable { name, bytes: size * count, alignment })
    };
    read().ok_or_else(|| fault!(InvalidPtx, "unknown declaration `{declaration}`"))
}
