//! The summation orders of `docs/numerics.md`, for terms that several members hold.
//!
//! Reductions and dense products both cut their terms into chunks, and add up a chunk's blocks from left to right. So a member sums
//! its whole chunks by itself, and where a cut falls inside a chunk, it hands its running sum to the next member. The chunks' sums
//! are then split by output, and each member finishes the tree for some outputs.

use super::split::Split;
use crate::{
    base::{
        dtype::DType,
        error::Result,
        numerics::{CHUNK, LANES, MATMUL_BLOCK, MATMUL_CHUNK, SCAN_BLOCK},
    },
    ir::Primitive,
    tensor::{
        MatmulOptions, Tensor,
        expr::{Expr, Reduction},
    },
};

/// The most elements that the sums of one chunk's blocks may take. A larger product goes in bands of rows.
const MOST_WAITING: usize = 1 << 25;

/// A sum whose terms are split at the starts of its blocks.
struct Order<'a> {
    split: &'a Split,
    block: usize,
    chunk: usize,
    combine: Primitive,
    /// Given `start`, `count` and `size`, the running sum of each of `count` runs of `size` terms, from this member's term `start`
    /// on. They are stacked along a first dimension.
    runs: &'a dyn Fn(usize, usize, usize) -> Result<Tensor>,
}

impl Order<'_> {
    /// The running sums of the terms `start..end` in runs of `size`, of which the last may be shorter.
    fn in_runs(&self, [start, end]: [usize; 2], size: usize) -> Result<Vec<Tensor>> {
        let (first, count, rest) = (start - self.split.own().start, (end - start) / size, (end - start) % size);
        let whole = (self.runs)(first, count, size)?;
        Ok([whole]
            .into_iter()
            .chain((rest > 0).then(|| (self.runs)(first + count * size, 1, rest)).transpose()?)
            .collect())
    }

    /// Each hand-over of a running sum, as its round, its sender and its receiver. Those of different chunks share their rounds.
    fn hand_overs(&self) -> Vec<[usize; 3]> {
        let holders = Vec::from_iter(self.split.ranges.iter().enumerate().filter(|(_, range)| !range.is_empty()));
        let (mut all, mut round) = (Vec::new(), 0);
        for (&(sender, sent), &(receiver, _)) in holders.iter().zip(holders.iter().skip(1)) {
            round = if sent.start.next_multiple_of(self.chunk) < sent.end { 0 } else { round + 1 };
            all.extend((!sent.end.is_multiple_of(self.chunk)).then_some([round, sender, receiver]));
        }
        all
    }

    /// The running sums at the ends of the chunks that end in this member.
    fn chunks(&self) -> Result<Tensor> {
        let (group, own) = (&self.split.group, self.split.own());
        let first_chunk = own.start.next_multiple_of(self.chunk).min(own.end);
        // All terms are summed before the first hand-over, so that members wait only for each other's additions.
        let (continued, mut sums) =
            (self.in_runs([own.start, first_chunk], self.block)?, self.in_runs([first_chunk, own.end], self.chunk)?);
        let (none, hand_overs) = (sums[0].narrow(0, 0, 0)?, self.hand_overs());
        sums.retain(|run| run.shape()[0] > 0);
        for round in 0..hand_overs.iter().map(|[round, ..]| round + 1).max().unwrap_or(0) {
            let mut now = hand_overs.iter().filter(|hand_over| hand_over[0] == round);
            let to = now.clone().find(|hand_over| hand_over[1] == group.rank()).map(|hand_over| hand_over[2]);
            let from = now.find(|hand_over| hand_over[2] == group.rank()).map(|hand_over| hand_over[1]);
            let sent = to.and_then(|to| Some((to, sums.pop()?)));
            let part = |rank| Ok(sent.as_ref().filter(|(to, _)| *to == rank).map_or(&none, |(_, sum)| sum).alias());
            let places = Vec::from_iter((0..group.size()).map(|rank| 0..usize::from(from == Some(rank))));
            let running = group.exchange_along(&none, 0, &part, &places)?;
            if from.is_some() {
                for blocks in &continued {
                    blocks
                        .unbind(0)?
                        .iter()
                        .try_for_each(|block| running.assign(combined(self.combine, &running, block)))?;
                }
                sums.insert(0, running);
            }
        }
        sums.push(none);
        Tensor::cat(&sums, 0)
    }

    /// Reduces the chunks' sums, which are a matrix with a column for each output, and gives every member all the outputs.
    fn total(&self, sums: &Tensor) -> Result<Tensor> {
        let len = self.split.len();
        let ends_before = |cut: usize| if cut == len { cut.div_ceil(self.chunk) } else { cut / self.chunk };
        down_the_columns(&self.split.for_shape(sums.shape(), 0).with_cuts(ends_before), sums, self.combine)
    }
}

/// Reduces each column of a matrix whose rows are split. Each member takes some columns, and all get all the results.
fn down_the_columns(by_rows: &Split, rows: &Tensor, combine: Primitive) -> Result<Tensor> {
    let by_columns = Split::even(&by_rows.group, &by_rows.shape, 1);
    by_columns.for_shape(&[0], 0).gathered(&reduced(&by_rows.moved(rows, &by_columns)?, 0, combine)?)
}

fn combined(combine: Primitive, x: &Tensor, y: &Tensor) -> Expr {
    match combine {
        Primitive::Add => x + y,
        Primitive::Mul => x * y,
        Primitive::Min => x.expr().minimum(y),
        _ => x.expr().maximum(y),
    }
}

fn reduced(terms: &Tensor, dim: usize, combine: Primitive) -> Result<Tensor> {
    Reduction::new(terms.expr(), dim, false)?.run(terms.expr(), combine, |total| total)
}

/// A matrix with neutral rows added, up to a multiple of `unit`.
fn padded(terms: &Tensor, unit: usize, combine: Primitive) -> Result<Tensor> {
    let (rows, dtype) = (terms.shape()[0], terms.dtype());
    if rows.is_multiple_of(unit) {
        return Ok(terms.alias());
    }
    let neutral = |_| Ok(Expr::literal(combine.neutral(dtype)).to_dtype(dtype));
    Tensor::cat(
        &[terms, &Tensor::generate([rows.next_multiple_of(unit) - rows, terms.shape()[1]], terms.device(), neutral)?],
        0,
    )
}

/// The reduction over `dims` of terms in a working dtype, as a vector that every member gets. One of `dims` is the split one.
pub(super) fn reduce(split: &Split, terms: Expr, dims: &[usize], combine: Primitive) -> Result<Tensor> {
    // Integers and extremes come out the same in any order, so each member reduces its own terms first.
    if !matches!(combine, Primitive::Add | Primitive::Mul) || !terms.compile(None)?.dtype().is_float() {
        let own = Reduction::new(terms.clone(), dims, false)?.run(terms, combine, |total| total)?;
        let by_ranks = Split::even(&split.group, &[split.group.size(), own.numel()], 0);
        return down_the_columns(&by_ranks, &own.view([1, own.numel()])?, combine);
    }
    let (given, terms) = split.as_matrix(&terms.into_tensor()?, dims)?;
    let (split, outputs) = (&given.aligned(LANES), given.shape[1]);
    let terms = given.moved(&terms, split)?;
    // A running sum here is one for each lane.
    let runs = |start: usize, count: usize, size: usize| {
        let runs = padded(&terms.narrow(0, start, count * size)?, LANES, combine)?;
        reduced(&runs.view([count, size.div_ceil(LANES), LANES, outputs])?, 1, combine)
    };
    let order = Order { split, block: LANES, chunk: CHUNK, combine, runs: &runs };
    order.total(&reduced(&order.chunks()?, 1, combine)?)
}

/// `leftᵀ × right` in the working dtype of `dtype`, for every member. Both factors are matrices whose rows are split.
pub(super) fn multiply(factors: [&(Split, Tensor); 2], options: MatmulOptions, dtype: DType) -> Result<Tensor> {
    let split = &factors[0].0.aligned(MATMUL_BLOCK);
    let aligned = |(own, matrix): &(Split, Tensor)| own.moved(matrix, &split.for_shape(&own.shape, 0));
    let (left, right) = (aligned(factors[0])?, aligned(factors[1])?);
    let options = if dtype.is_narrow() { options.out_dtype(dtype.working()) } else { options };
    let band = |left: &Tensor| {
        let (m, n) = (left.shape()[1], right.shape()[1]);
        let runs = |start: usize, count: usize, size: usize| {
            let stacked =
                |matrix: &Tensor| matrix.narrow(0, start, count * size)?.view([count, size, matrix.shape()[1]]);
            let sums = stacked(left)?.transpose(1, 2)?.matmul_with(stacked(&right)?, options)?;
            sums.to_dtype(dtype.working())?.view([count, m * n])
        };
        let order = Order { split, block: MATMUL_BLOCK, chunk: MATMUL_CHUNK, combine: Primitive::Add, runs: &runs };
        order.total(&order.chunks()?)?.view([m, n])
    };
    let rows = (MOST_WAITING / (MATMUL_CHUNK / MATMUL_BLOCK) / right.shape()[1].max(1)).max(1);
    if left.shape()[1] <= rows {
        return band(&left);
    }
    Tensor::cat(&left.split(rows, 1)?.iter().map(band).collect::<Result<Vec<_>>>()?, 0)
}

/// The running sums or products down a matrix in a working dtype, whose rows are split. If `exclusive`, each stops before its own term.
pub(super) fn scan(given: &Split, terms: &Tensor, combine: Primitive, exclusive: bool) -> Result<Tensor> {
    let (split, columns) = (given.aligned(SCAN_BLOCK), given.shape[1]);
    let terms = padded(&given.moved(terms, &split)?, SCAN_BLOCK, combine)?;
    let blocks = terms.view([terms.shape()[0] / SCAN_BLOCK, SCAN_BLOCK, columns])?;
    let mut sums = if combine == Primitive::Add { blocks.cumsum(1)? } else { blocks.cumprod(1)? };
    let totals = sums.select(1, -1)?;
    if exclusive {
        let neutral = sums.narrow(1, 0, 1)?.full_like(Expr::literal(combine.neutral(sums.dtype())))?;
        sums = Tensor::cat(&[neutral, sums.slice(1, 0, -1, 1)?], 1)?;
    }
    if split.len() > SCAN_BLOCK {
        let carries = scan(&split.with_cuts(|cut| cut.div_ceil(SCAN_BLOCK)), &totals, combine, true)?;
        sums = combined(combine, &carries.unsqueeze(1)?, &sums).packed()?;
    }
    split.moved(&sums.reshape(terms.shape())?.narrow(0, 0, split.own().len())?, given)
}
