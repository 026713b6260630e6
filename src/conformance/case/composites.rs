//! The case format's ops that rearrange, contract and sample.

use super::{Failure, Item, Scope, fields::Fields, json};
use crate::{
    Expr, Generator, Tensor,
    autograd::{ExprLike, Tagged, TensorLike},
    ir::Func,
};

impl<T: TensorLike> Scope<'_, T> {
    /// Runs one of these ops. Returns `None` for any other.
    pub(super) fn composite(&self, op: &str, step: &Fields<'_>) -> Result<Option<Item<T>>, Failure> {
        let (x, y) = (|| self.tensor(step, "x"), || self.tensor(step, "y"));
        let dim = || step.optional("dim").map(|dim| dim.unwrap_or(-1i64));
        Ok(Some(Item::Dense(match op {
            "linspace" => T::constant(&Tensor::linspace(
                step.get("start")?,
                step.get("end")?,
                step.int("steps")?,
                step.dtype()?,
                self.device,
            )?),
            "full_like" => match step.optional_value("fill_value") {
                Some(value) => x()?.full_like(Expr::literal(json::number(value, x()?.dtype())?))?,
                None => x()?.full_like(self.other(x()?.dtype(), step)?)?,
            },
            "ones_like" => x()?.ones_like()?,
            "zeros_like" => x()?.zeros_like()?,
            "isinf" => x()?.isinf()?,
            "triu" => x()?.triu(step.or_default::<i64>("diagonal")?)?,
            "tril" => x()?.tril(step.or_default::<i64>("diagonal")?)?,
            "clamp" => {
                let dtype = x()?.dtype();
                let bound = |name| {
                    step.optional_value(name).map(|value| json::number(value, dtype).map(Expr::literal)).transpose()
                };
                let raised =
                    bound("min")?.into_iter().fold(x()?.expr().tagged(), |x, min| x.apply(Func::AtLeast, [min]));
                T::Expr::from(bound("max")?.into_iter().fold(raised, |x, max| x.apply(Func::AtMost, [max]))).eval()?
            }
            "t" => x()?.t()?,
            "tile" => x()?.tile(step.ints("dims")?)?,
            "roll" => x()?.roll(step.ints("shifts")?, step.optional_ints("dims")?)?,
            "unbind" => step.numbered_part(x()?.unbind(step.or_default::<i64>("dim")?)?)?,
            "meshgrid" => {
                step.choice("indexing", &[("ij", ())])?;
                step.numbered_part(T::meshgrid(&self.tensors(step)?)?)?
            }
            "broadcast_tensors" => step.numbered_part(T::broadcast_tensors(&self.tensors(step)?)?)?,
            "diff" => x()?.diff(step.optional("n")?.unwrap_or(1i64), dim()?)?,
            "tensordot" => {
                // A number stands for that many of the last dimensions of `x`, and of the first of `y`.
                let [own, other]: [Vec<i64>; 2] =
                    match step.optional_value("dims").map_or(Some(2), |dims| dims.as_u64()) {
                        Some(count) => [-(count.min(99) as i64)..0, 0..count.min(99) as i64].map(Vec::from_iter),
                        None => step.get("dims")?,
                    };
                x()?.tensordot(y()?, own, other)?
            }
            "vecdot" => x()?.vecdot(y()?, dim()?)?,
            "outer" => x()?.outer(y()?)?,
            "trace" => x()?.trace()?,
            "multinomial" => T::constant(&x()?.value().multinomial(
                step.int("num_samples")?,
                step.or_default("replacement")?,
                &mut Generator::new(step.get("seed")?),
            )?),
            _ => return Ok(None),
        })))
    }
}
