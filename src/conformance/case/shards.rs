//! Runs a step again on sharded operands, for the `shards` setting. The members of the group are threads that share the device.

use serde_json::Value;

use super::{Failure, Item, Scope, fields::Fields, json};
use crate::{
    DType, Generator, Result, Tensor,
    distributed::{Group, Sharded, ShardedSparse},
};

/// The ops that have a sharded form.
const OPS: &str = "sum prod mean amax amin any all var std norm argmax argmin logsumexp count_nonzero cumsum cumprod matmul bmm \
    index_select dropout rand randn randint";

/// Larger operands are views that repeat their elements, or sparse tensors of a huge shape. Shards would store all of those.
const MOST_ELEMENTS: usize = 1 << 24;

type Program<'a> = Box<dyn Fn(&Group) -> Result<Tensor> + Sync + 'a>;

pub(in crate::conformance) fn has_sharded_form(step: &Value) -> bool {
    OPS.split_whitespace().any(|op| step["op"] == op)
}

impl Scope<'_> {
    /// What each of `count` members gets as the whole result of a step, or `None` if the step has no sharded form.
    pub(in crate::conformance) fn in_shards(&self, step: &Value, count: usize) -> Option<Result<Vec<Tensor>>> {
        let program = self.program(&Fields::new(step).ok().filter(|_| has_sharded_form(step))?, count).ok()??;
        Some(Group::threads(&vec![self.device.clone(); count], program))
    }

    /// `turn` picks the dimension that is split, where several can be.
    fn program(&self, step: &Fields<'_>, turn: usize) -> Result<Option<Program<'_>>, Failure> {
        let (op, is_small) = (step.get::<String>("op")?, |shape: &[usize]| {
            !shape.is_empty()
                && shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size.max(1))) <= MOST_ELEMENTS
        });
        let generator = Generator::new(step.or_default("seed")?);
        let Some(x) = step.optional("x")? else {
            let (shape, dtype): (Vec<usize>, _) = (step.get("shape")?, step.dtype()?);
            let (low, high): (i64, i64) = (step.or_default("low")?, step.or_default("high")?);
            return Ok(is_small(&shape).then(|| -> Program<'_> {
                Box::new(move |group| {
                    let (dim, generator) = (turn % shape.len(), &mut generator.clone());
                    match &op[..] {
                        "rand" => Sharded::rand(&shape, dim, dtype, generator, group),
                        "randn" => Sharded::randn(&shape, dim, dtype, generator, group),
                        _ => Sharded::randint(low, high, &shape, dim, dtype, generator, group),
                    }?
                    .to_whole()
                })
            }));
        };
        let is_product = matches!(&op[..], "matmul" | "bmm");
        let x = match self.item(x)? {
            Item::Dense(x) if is_small(x.shape()) => x,
            Item::Sparse(a)
                if is_product && is_small(a.shape()) && a.rank() > 1 && step.optional_value("reduce").is_none() =>
            {
                let (y, rows) = (self.tensor(step, "y")?, a.rank() - 2);
                let fits = is_small(y.shape()) && (y.rank() <= 2 || y.shape()[..y.rank() - 2] == a.shape()[..rows]);
                return Ok(fits.then(|| -> Program<'_> {
                    Box::new(move |group| {
                        let y = Sharded::from_whole(y, y.rank().saturating_sub(2), group)?;
                        ShardedSparse::from_whole(a, turn % (rows + 1), group)?.matmul(&y)?.to_whole()
                    })
                }));
            }
            _ => return Ok(None),
        };
        let split = move |dim: i64, group: &Group| Sharded::from_whole(x, dim, group);
        Ok(Some(match &op[..] {
            _ if is_product => {
                let (y, options) = (self.tensor(step, "y")?, step.matmul_options()?);
                if x.rank().max(y.rank()) > 2 || !is_small(y.shape()) {
                    return Ok(None);
                }
                Box::new(move |group| split(-1, group)?.matmul_across_with(&Sharded::from_whole(y, 0, group)?, options))
            }
            "index_select" => {
                let (dim, index) = (step.int("dim")?, self.tensor(step, "index")?);
                Box::new(move |group| {
                    split(dim, group)?
                        .index_select(dim, &Sharded::from_whole(&index.reshape(-1)?, 0, group)?)?
                        .to_whole()
                })
            }
            "dropout" => {
                let p =
                    if step.optional("training")?.unwrap_or(true) { step.optional("p")?.unwrap_or(0.5) } else { 0.0 };
                Box::new(move |group| {
                    split((turn % x.rank()) as i64, group)?.dropout(p, &mut generator.clone())?.to_whole()
                })
            }
            "cumsum" | "cumprod" => {
                let dim = step.int("dim")?;
                Box::new(move |group| {
                    split(dim, group)
                        .and_then(|x| if op == "cumsum" { x.cumsum(dim) } else { x.cumprod(dim) })?
                        .to_whole()
                })
            }
            _ => reduction(op, x, step, turn)?,
        }))
    }
}

fn reduction<'a>(op: String, x: &'a Tensor, step: &Fields<'_>, turn: usize) -> Result<Program<'a>, Failure> {
    let named = if op.starts_with("arg") { Vec::from_iter(step.optional::<i64>("dim")?) } else { step.ints("dims")? };
    let dims = if named.is_empty() { (0..x.rank() as i64).collect() } else { named };
    let (keepdim, correction) = (step.or_default("keepdim")?, step.or_default("correction")?);
    let p = step.optional_value("p").map_or(Ok(0), |p| json::bits(p, DType::F64)).map(f64::from_bits)?;
    Ok(Box::new(move |group| {
        let (x, dims) = (Sharded::from_whole(x, dims[turn % dims.len()], group)?, &dims[..]);
        match &op[..] {
            "sum" => x.sum(dims, keepdim),
            "prod" => x.prod(dims, keepdim),
            "mean" => x.mean(dims, keepdim),
            "amax" => x.amax(dims, keepdim),
            "amin" => x.amin(dims, keepdim),
            "any" => x.any(dims, keepdim),
            "all" => x.all(dims, keepdim),
            "var" => x.var(dims, correction, keepdim),
            "std" => x.std(dims, correction, keepdim),
            "norm" => x.norm(p, dims, keepdim),
            "argmax" => x.argmax(dims, keepdim),
            "argmin" => x.argmin(dims, keepdim),
            "logsumexp" => x.logsumexp(dims, keepdim),
            _ => x.count_nonzero(dims, keepdim),
        }
    }))
}
