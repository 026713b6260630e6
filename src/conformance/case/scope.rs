//! Runs the steps of a case, and keeps the values that they name.

use std::path::Path;

use serde_json::Value;

use super::{Failure, fields::Fields};
use crate::{Device, Expr, SparseTensor, Tensor};

pub enum Item {
    Dense(Tensor),
    Sparse(SparseTensor),
    Lazy(Expr),
}

impl From<Tensor> for Item {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl From<SparseTensor> for Item {
    fn from(tensor: SparseTensor) -> Self {
        Self::Sparse(tensor)
    }
}

pub struct Scope<'a> {
    pub(crate) device: &'a Device,
    /// The folder of the case file, which paths are relative to.
    pub(super) folder: &'a Path,
    /// The named values, in the order in which they were made.
    pub(crate) items: Vec<(String, Item)>,
}

/// What the caller needs to know about a step that has run.
pub struct Ran<'a> {
    /// The name of the value that it made or wrote to.
    pub name: &'a str,
    /// How often it asks to be repeated and timed.
    pub time: u32,
}

impl<'a> Scope<'a> {
    pub fn new(device: &'a Device, folder: &'a Path) -> Self {
        Self { device, folder, items: Vec::new() }
    }

    /// Runs a step, and names its result. An op whose name ends in `_` writes into `x` and gives nothing.
    pub fn run<'b>(&mut self, step: &'b Value) -> Result<Ran<'b>, Failure> {
        let (ran, item) = self.evaluate(step)?;
        self.items.extend(item.map(|item| (ran.name.into(), item)));
        Ok(ran)
    }

    /// Runs a step, and returns its result without adding it to the scope.
    pub fn evaluate<'b>(&self, step: &'b Value) -> Result<(Ran<'b>, Option<Item>), Failure> {
        let step = Fields::new(step)?;
        let (op, time): (&str, _) = (step.get("op")?, step.or_default("time")?);
        let name: &str = step.get(if op.ends_with('_') { "x" } else { "let" })?;
        // A name becomes part of a path under `--save`.
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(Failure::case(format!("{name:?} is no name: use letters, digits and _")));
        }
        let item = self.apply(op, &step)?;
        step.finish()?;
        Ok((Ran { name, time }, item))
    }

    pub(super) fn item(&self, name: &str) -> Result<&Item, Failure> {
        let found = self.items.iter().rfind(|(known, _)| known == name);
        found.map(|(_, item)| item).ok_or_else(|| Failure::case(format!("no earlier step defines `{name}`")))
    }

    pub fn dense(&self, name: &str) -> Result<&Tensor, Failure> {
        match self.item(name)? {
            Item::Dense(tensor) => Ok(tensor),
            Item::Sparse(_) => Err(Failure::case(format!("`{name}` is sparse, and a dense tensor is needed"))),
            Item::Lazy(_) => Err(Failure::case(format!("`{name}` is lazy, and a tensor is needed"))),
        }
    }

    pub(super) fn sparse(&self, name: &str) -> Result<&SparseTensor, Failure> {
        match self.item(name)? {
            Item::Sparse(tensor) => Ok(tensor),
            _ => Err(Failure::case(format!("`{name}` is dense, and a sparse tensor is needed"))),
        }
    }

    /// The name of the first value that shares the storage of `tensor`, which must be in the scope.
    pub fn owner(&self, tensor: &Tensor) -> &str {
        let shares = |(_, item): &&(_, Item)| matches!(item, Item::Dense(other) if other.shares_storage(tensor));
        self.items.iter().find(shares).map_or("", |(name, _)| name)
    }

    /// The destination of `step`, if it is a write.
    pub(crate) fn written_by(&self, step: &Value) -> Option<&Tensor> {
        self.dense(step["x"].as_str().filter(|_| step["op"].as_str().is_some_and(|op| op.ends_with('_')))?).ok()
    }
}
