//! The case format's ops that index, sort and join dense tensors.

use super::{Failure, Item, Scope, fields::Fields};
use crate::{Expr, Tensor, autograd::TensorLike};

impl<T: TensorLike> Scope<'_, T> {
    /// The source of a scatter: the field of PyTorch's `name`, or else the second operand.
    pub(super) fn source(&self, step: &Fields<'_>, name: &'static str) -> Result<Expr, Failure> {
        match step.optional_value(name) {
            Some(_) => self.operand(step, name),
            None => self.other(self.tensor(step, "x")?.dtype(), step),
        }
    }

    pub(super) fn indices(&self, step: &Fields<'_>) -> Result<Vec<Option<&Tensor>>, Failure> {
        let names = step.get::<Vec<Option<&str>>>("indices")?.into_iter();
        names.map(|name| name.map(|name| self.plain(name)).transpose()).collect()
    }

    /// Runs an indexing, sorting or joining op. Returns `None` for any other op.
    pub(super) fn indexing(&self, op: &str, step: &Fields<'_>) -> Result<Option<Item<T>>, Failure> {
        let (x, index, dim) = (|| self.tensor(step, "x"), || self.constant(step, "index"), || step.int("dim"));
        let (xs, y, source) = (|| self.tensors(step), || self.tensor(step, "y"), |name| self.source(step, name));
        let constant = |result: Tensor| T::constant(&result);
        Ok(Some(Item::Dense(match op {
            "index_select" => x()?.index_select(dim()?, index()?)?,
            "gather" => x()?.gather(dim()?, index()?)?,
            "index_add" => x()?.index_add(dim()?, index()?, y()?)?,
            "scatter" => x()?.scatter(dim()?, index()?, source("src")?)?,
            "scatter_add" => x()?.scatter_add(dim()?, index()?, source("src")?)?,
            "scatter_reduce" => {
                x()?.scatter_reduce(dim()?, index()?, source("src")?, step.reduce()?, step.include_self()?)?
            }
            "index_reduce" => x()?.index_reduce(dim()?, index()?, y()?, step.reduce()?, step.include_self()?)?,
            "index" => x()?.index(&self.indices(step)?)?,
            "index_put" => x()?.index_put(&self.indices(step)?, source("values")?, step.or_default("accumulate")?)?,
            "masked_select" => x()?.masked_select(self.constant(step, "mask")?)?,
            "take_along_dim" => x()?.take_along_dim(self.constant(step, step.second("indices"))?, dim()?)?,
            "searchsorted" => constant(x()?.value().searchsorted(y()?.value(), step.or_default("right")?)?),
            "isin" => constant(x()?.value().isin(y()?.value())?),
            "topk" => {
                // A sorted result also serves where any order would do.
                step.optional::<bool>("sorted")?;
                let (values, indices) = x()?.topk(
                    step.int("k")?,
                    step.optional("dim")?.unwrap_or(-1),
                    step.optional("largest")?.unwrap_or(true),
                )?;
                if step.choice("part", &[("values", true), ("indices", false)])? { values } else { constant(indices) }
            }
            "nonzero" => constant(x()?.nonzero()?),
            "cat" => T::cat(&xs()?, dim()?)?,
            "stack" => T::stack(&xs()?, dim()?)?,
            "repeat" => x()?.repeat(step.ints("repeats")?)?,
            "repeat_interleave" => {
                let is_named = step.value("repeats")?.is_string();
                let repeats: Expr = if is_named { self.operand(step, "repeats")? } else { step.int("repeats")?.into() };
                x()?.repeat_interleave(repeats, dim()?)?
            }
            "flip" => x()?.flip(step.ints("dims")?)?,
            "sort" => x()?.sort(dim()?, step.or_default("descending")?)?.0,
            "argsort" => constant(x()?.argsort(dim()?, step.or_default("descending")?)?),
            "unique" => constant(match step.optional_value("part") {
                None => self.constant(step, "x")?.unique()?,
                Some(_) => {
                    let all = self.constant(step, "x")?.unique_all()?;
                    step.part([
                        ("values", all.values),
                        ("indices", all.indices),
                        ("inverse", all.inverse),
                        ("counts", all.counts),
                    ])?
                }
            }),
            _ => return Ok(None),
        })))
    }
}
