//! Runs the steps of a case, and keeps the values that they name.

use std::path::Path;

use serde_json::Value;

use super::{Failure, fields::Fields};
use crate::{
    Device, Expr, Tensor,
    autograd::{SparseLike, TensorLike},
    base::error::error,
};

/// A named value. A `grad` step runs earlier steps again with `Var` for `T`.
pub enum Item<T: TensorLike = Tensor> {
    Dense(T),
    Sparse(T::Sparse),
    /// Its variables carry their nodes as tags, so converting it to `T::Expr` restores them.
    Lazy(Expr),
}

impl<T: TensorLike> Item<T> {
    /// A result that has no gradient.
    pub(super) fn constant(tensor: Tensor) -> Self {
        Self::Dense(T::constant(&tensor))
    }

    pub(super) fn sparse_constant(tensor: crate::SparseTensor) -> Self {
        Self::Sparse(T::Sparse::constant(&tensor))
    }
}

impl Item {
    pub(super) fn copied(&self) -> crate::Result<Self> {
        Ok(match self {
            Self::Dense(tensor) => Self::Dense(tensor.expr().packed()?),
            Self::Sparse(tensor) => Self::Sparse(tensor.clone()),
            Self::Lazy(expr) => Self::Lazy(expr.clone()),
        })
    }
}

pub struct Scope<'a, T: TensorLike = Tensor> {
    pub(crate) device: &'a Device,
    /// The folder of the case file, which paths are relative to.
    pub(super) folder: &'a Path,
    /// The named values, in the order in which they were made.
    pub(crate) items: Vec<(String, Item<T>)>,
    /// The steps that have run.
    pub(super) history: Vec<Value>,
    /// What each `grad` step gave, in a storage that no step can write to.
    pub(super) gradients: Vec<Item>,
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
        Self { device, folder, items: Vec::new(), history: Vec::new(), gradients: Vec::new() }
    }

    /// Runs a step, and names its result. An op whose name ends in `_` writes into `x` and gives nothing.
    pub fn run<'b>(&mut self, step: &'b Value) -> Result<Ran<'b>, Failure> {
        let (ran, item) = self.evaluate(step)?;
        self.keep(step, ran.name, item).map(|()| ran)
    }

    pub(crate) fn keep(&mut self, step: &Value, name: &str, item: Option<Item>) -> Result<(), Failure> {
        self.gradients.extend(item.as_ref().filter(|_| step["op"] == "grad").map(Item::copied).transpose()?);
        self.items.extend(item.map(|item| (name.into(), item)));
        self.history.push(step.clone());
        Ok(())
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
        let item = match op {
            _ if op.ends_with('_') => self.write(op, &step).map(|()| None)?,
            _ if op == "grad" => Some(self.gradient(&step)?),
            _ => Some(self.apply(op, &step)?),
        };
        step.finish()?;
        Ok((Ran { name, time }, item))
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

impl<T: TensorLike> Scope<'_, T> {
    pub(super) fn item(&self, name: &str) -> Result<&Item<T>, Failure> {
        let found = self.items.iter().rfind(|(known, _)| known == name);
        found.map(|(_, item)| item).ok_or_else(|| Failure::case(format!("no earlier step defines `{name}`")))
    }

    pub fn dense(&self, name: &str) -> Result<&T, Failure> {
        match self.item(name)? {
            Item::Dense(tensor) => Ok(tensor),
            Item::Sparse(_) => Err(Failure::case(format!("`{name}` is sparse, and a dense tensor is needed"))),
            Item::Lazy(_) => Err(Failure::case(format!("`{name}` is lazy, and a tensor is needed"))),
        }
    }

    pub(super) fn sparse(&self, name: &str) -> Result<&T::Sparse, Failure> {
        match self.item(name)? {
            Item::Sparse(tensor) => Ok(tensor),
            _ => Err(Failure::case(format!("`{name}` is dense, and a sparse tensor is needed"))),
        }
    }

    /// A dense operand that the op gives no gradient to, such as its indices.
    pub(super) fn plain(&self, name: &str) -> Result<&Tensor, Failure> {
        match self.dense(name)? {
            tracked if tracked.requires_grad() => {
                Err(error!(Unsupported, "an op that uses `{name}` has no gradient for it").in_op("grad").into())
            }
            constant => Ok(constant.value()),
        }
    }
}
