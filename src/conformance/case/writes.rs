//! The case format's ops that write into `x`.

use super::{Failure, Item, Scope, fields::Fields};
use crate::{Generator, base::error::error};

impl Scope<'_> {
    pub(super) fn write(&self, op: &str, step: &Fields<'_>) -> Result<(), Failure> {
        let Item::Dense(x) = self.item(step.get("x")?)? else {
            return Err(Failure::case(format!("there is no op {op:?} on this kind of value")));
        };
        let (other, generator) = (|| self.other(x.dtype(), step), || step.get("seed").map(Generator::new));
        let (dim, index, y) = (|| step.int("dim"), || self.tensor(step, "index"), || self.tensor(step, "y"));
        let source = |name| self.source(step, name);
        Ok(match op {
            "copy_" => match step.optional("y")?.map(|name| self.item(name)).transpose()? {
                Some(Item::Dense(source)) => x.copy_(source),
                _ => x.assign(other()?),
            },
            "uniform_" => x.uniform_(step.get("low")?, step.get("high")?, &mut generator()?),
            "normal_" => x.normal_(step.get("mean")?, step.get("std")?, &mut generator()?),
            "random_" => x.random_(step.int("low")?, step.int("high")?, &mut generator()?),
            "fill_" => x.fill_(other()?),
            "masked_fill_" => x.masked_fill_(self.operand(step, "mask")?, other()?),
            "add_" => x.add_(other()?),
            "sub_" => x.sub_(other()?),
            "mul_" => x.mul_(other()?),
            "div_" => x.div_(other()?),
            "index_add_" => x.index_add_(dim()?, index()?, y()?),
            "scatter_" => x.scatter_(dim()?, index()?, source("src")?),
            "scatter_add_" => x.scatter_add_(dim()?, index()?, source("src")?),
            "scatter_reduce_" => {
                x.scatter_reduce_(dim()?, index()?, source("src")?, step.reduce()?, step.include_self()?)
            }
            "index_reduce_" => x.index_reduce_(dim()?, index()?, y()?, step.reduce()?, step.include_self()?),
            "index_put_" => x.index_put_(&self.indices(step)?, source("values")?, step.or_default("accumulate")?),
            "matmul_" => match (self.item(step.get("left")?)?, self.item(step.get("right")?)?) {
                (Item::Sparse(_), _) | (_, Item::Sparse(_)) if step.or_default("fused")? => {
                    Err(error!(Unsupported, "only a product of two dense tensors can be fused"))
                }
                (Item::Sparse(left), _) => left.matmul_into(self.tensor(step, "right")?, x),
                (_, Item::Sparse(right)) => self.tensor(step, "left")?.matmul_into(right, x),
                _ => {
                    self.tensor(step, "left")?.matmul_into_with(self.tensor(step, "right")?, x, step.matmul_options()?)
                }
            },
            _ => return Err(Failure::case(format!("there is no op {op:?}"))),
        }?)
    }
}
