//! The case format's ops that index, sort and join dense tensors.

use super::{Failure, Item, Scope, fields::Fields};
use crate::{Expr, Reduce, Tensor};

impl Scope<'_> {
    /// Runs an indexing, sorting or joining op. Returns `None` for any other op.
    pub(super) fn indexing(&self, op: &str, step: &Fields<'_>) -> Result<Option<Item>, Failure> {
        let (x, index, dim) = (|| self.tensor(step, "x"), || self.tensor(step, "index"), || step.int("dim"));
        let (xs, y) = (|| self.tensors(step), || self.tensor(step, "y"));
        let source = |name| match self.optional_tensor(step, name)? {
            Some(tensor) => Ok(tensor.expr()),
            None => self.other(x()?.dtype(), step),
        };
        let reduce = || Ok::<Reduce, Failure>(step.get::<&str>("reduce")?.parse()?);
        let include_self = || step.optional("include_self").map(|include| include.unwrap_or(true));
        let indices = || {
            let names = step.get::<Vec<Option<&str>>>("indices")?.into_iter();
            names.map(|name| name.map(|name| self.dense(name)).transpose()).collect::<Result<Vec<_>, _>>()
        };
        Ok(Some(Item::Dense(match op {
            "index_select" => x()?.index_select(dim()?, index()?)?,
            "gather" => x()?.gather(dim()?, index()?)?,
            "index_add_" => x()?.index_add_(dim()?, index()?, y()?).and(Ok(x()?.alias()))?,
            "scatter" => x()?.scatter(dim()?, index()?, source("src")?)?,
            "scatter_" => x()?.scatter_(dim()?, index()?, source("src")?).and(Ok(x()?.alias()))?,
            "scatter_add" => x()?.scatter_add(dim()?, index()?, source("src")?)?,
            "scatter_add_" => x()?.scatter_add_(dim()?, index()?, source("src")?).and(Ok(x()?.alias()))?,
            "scatter_reduce" => x()?.scatter_reduce(dim()?, index()?, source("src")?, reduce()?, include_self()?)?,
            "scatter_reduce_" => x()?
                .scatter_reduce_(dim()?, index()?, source("src")?, reduce()?, include_self()?)
                .and(Ok(x()?.alias()))?,
            "index_reduce" => x()?.index_reduce(dim()?, index()?, y()?, reduce()?, include_self()?)?,
            "index_reduce_" => {
                x()?.index_reduce_(dim()?, index()?, y()?, reduce()?, include_self()?).and(Ok(x()?.alias()))?
            }
            "index" => x()?.index(&indices()?)?,
            "index_put_" => {
                x()?.index_put_(&indices()?, source("values")?, step.or_default("accumulate")?).and(Ok(x()?.alias()))?
            }
            "masked_select" => x()?.masked_select(self.tensor(step, "mask")?)?,
            "take_along_dim" => x()?.take_along_dim(self.second(step, "indices")?, dim()?)?,
            "searchsorted" => x()?.searchsorted(
                y()?,
                step.or_default::<bool>("right")? | step.choice("side", &[("left", false), ("right", true)])?,
            )?,
            "isin" => x()?.isin(y()?)?,
            "topk" => {
                // A sorted result also serves where any order would do.
                step.optional::<bool>("sorted")?;
                let (values, indices) = x()?.topk(
                    step.int("k")?,
                    step.optional("dim")?.unwrap_or(-1),
                    step.optional("largest")?.unwrap_or(true),
                )?;
                if step.choice("part", &[("values", true), ("indices", false)])? { values } else { indices }
            }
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
