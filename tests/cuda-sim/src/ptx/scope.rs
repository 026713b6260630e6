//! The symbol table of a kernel that is being decoded: its names, and the slot that each operand gets.

use std::collections::HashMap;

use super::{SPECIAL, Slot};
use crate::fault::{Result, bail, fault};

/// What a register holds before it is written: garbage, so that a read of it does not happen to work.
const POISON: u64 = 0xdead_beef_dead_beef;

pub(super) struct Scope {
    slots: Vec<u64>,
    named: HashMap<String, Slot>,
    /// Register names, and the prefixes of numbered ones. They get slots on first use.
    declared: Vec<String>,
    labels: HashMap<String, usize>,
}

impl Scope {
    pub(super) fn new() -> Self {
        let special = SPECIAL.iter().flat_map(|name| ["x", "y", "z"].map(|axis| format!("{name}.{axis}")));
        let named: HashMap<_, _> = special.zip(0..).collect();
        Self { slots: vec![0; named.len()], named, declared: vec!["_".into()], labels: HashMap::new() }
    }

    pub(super) fn into_slots(self) -> Vec<u64> {
        self.slots
    }

    /// Takes what follows `.reg`, such as `.b32 %r<12>` or `.b16 low, high`.
    pub(super) fn declare_registers(&mut self, declaration: &str) -> Result<()> {
        let Some((_, names)) = declaration.trim().split_once(' ') else {
            bail!(InvalidPtx, "`.reg{declaration}` names nothing")
        };
        self.declared.extend(names.split(',').filter_map(|name| name.trim().split('<').next()).map(String::from));
        Ok(())
    }

    /// Makes `name` stand for an address.
    pub(super) fn define_symbol(&mut self, name: &str, address: u64) {
        self.add(name, address);
    }

    pub(super) fn define_label(&mut self, name: &str, at: usize) {
        self.labels.insert(name.into(), at);
    }

    pub(super) fn label(&self, name: &str) -> Result<usize> {
        self.labels.get(name).copied().ok_or_else(|| fault!(InvalidPtx, "unknown label {name}"))
    }

    /// The slot of a register, a symbol or a constant.
    pub(super) fn slot(&mut self, operand: &str) -> Result<Slot> {
        if let Some(&slot) = self.named.get(operand) {
            return Ok(slot);
        }
        let prefix = operand.trim_end_matches(|c: char| c.is_ascii_digit());
        match constant(operand) {
            Some(value) => Ok(self.add(operand, value)),
            None if self.declared.iter().any(|name| name == operand || name == prefix) => Ok(self.add(operand, POISON)),
            None => bail!(InvalidPtx, "unknown operand {operand}"),
        }
    }

    /// The slots of `{a, b}`, or of a single operand.
    pub(super) fn vector(&mut self, operand: &str) -> Result<Vec<Slot>> {
        operand.trim_matches(['{', '}']).split(',').map(|item| self.slot(item.trim())).collect()
    }

    /// The base and offset of `[base+offset]`.
    pub(super) fn address(&mut self, operand: &str) -> Result<(Slot, i64)> {
        let inner = operand.trim_matches(['[', ']']);
        let (base, offset) = inner.split_once('+').unwrap_or((inner, "0"));
        let offset = constant(offset).ok_or_else(|| fault!(InvalidPtx, "unknown address {operand}"))?;
        Ok((self.slot(base)?, offset as i64))
    }

    fn add(&mut self, name: &str, value: u64) -> Slot {
        self.slots.push(value);
        self.named.insert(name.into(), self.slots.len() - 1);
        self.slots.len() - 1
    }
}

/// An integer, or the bits of a float written as `0f3F800000` or `0d3FF0000000000000`.
fn constant(text: &str) -> Option<u64> {
    let text = text.strip_suffix('U').unwrap_or(text);
    match text.split_at_checked(2) {
        Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", digits)) => u64::from_str_radix(digits, 16).ok(),
        _ => text.parse::<i128>().ok().map(|value| value as u64),
    }
}
