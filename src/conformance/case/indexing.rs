//! The case format's ops that index, sort and join dense tensors.

use super::{Failure, Item, Scope, fields::Fields};
use crate::{Expr, Tensor};

impl Scope<'_> {
    /// Runs an indexing, sorting or joining op. Returns `None` for any other op.
    pub(super) fn indexing(&self, op: &str, step: &Fields<'_>) -> Result<Option<Item>, Failure> {
        let (x, index, dim) = (|| self.tensor(step, "x"), || self.tensor(step, "index"), || step.int("dim"));
        let xs = || step.get::<Vec<_>>("xs")?.into_iter().map(|name| self.dense(name)).collect::<Result<Vec<_>, _>>();
        Ok(Some(Item::Dense(match op {
            "index_select" => x()?.index_select(dim()?, index()?)?,
            "gather" => x()?.gather(dim()?, index()?)?,
            "index_add_" => x()?.index_add_(dim()?, index()?, self.tensor(step, "y")?).and(Ok(x()?.alias()))?,
            "nonzero" => x()?.nonzero()?,
            "cat" => Tensor::cat(&xs()?, dim()?)?,
            "stack" => Tensor::stack(&xs()?, dim()?)?,
            "repeat" => x()?.repeat(step.ints("repeats")?)?,
            "repeat_interleave" => {
                let is_named = step.value("repeats")?.is_string();
                let repeats: Expr = if is_named { self.operand(step, "repeats")? } else { step.int("repeats")?.into() };
                x()?.repeat_interleave(repeats, dim()?)?
            }
            "flip" => x()?.flip(step.ints("dims")?)?,
            "sort" => x()?.sort(dim()?, step.or_default("descending")?)?.0,
            "argsort" => x()?.argsort(dim()?, step.or_default("descending")?)?,
            "unique" => match step.optional_value("part") {
                None => x()?.unique()?,
                Some(_) => {
                    let all = x()?.unique_all()?;
                    step.part([
                        ("values", all.values),
                        ("indices", all.indices),
                        ("inverse", all.inverse),
                        ("counts", all.counts),
                    ])?
                }
            },
            _ => return Ok(None),
        })))
    }
}
