//! Padding the last dimensions of a tensor.

use crate::{
    autograd::{Input, Step, TensorLike},
    base::{
        args::Ints,
        error::{Result, bail},
        layout::{Layout, PerDim},
    },
    observe::copies::{self, Reason},
    tensor::{Tensor, expr::Expr},
};

/// Where [`pad_with`] takes its new elements from. The examples pad `a b c` by two on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PadMode {
    /// `c b a b c`. The padding must be shorter than its dimension.
    Reflect,
    /// `a a a b c`.
    Replicate,
    /// `b c a b c`. The padding may be as long as its dimension.
    Circular,
}

/// A contiguous copy with a Rust number or a [`Scalar`](crate::Scalar) around it.
///
/// As in PyTorch, `pads` has what to add before and after the last dimension, then the one before it, and so on. A negative amount cuts.
#[track_caller]
pub fn pad<T: TensorLike>(x: &T, pads: impl Ints, value: impl Into<Expr>) -> Result<T> {
    let (pads, value, tensor) = (pads.list(), value.into(), x.value());
    x.device().call("pad", || {
        let (amounts, layout) = amounts(tensor, &pads)?;
        let out =
            copies::make(Reason::Requested, x.dtype(), [tensor.layout(), &layout], || padded(tensor, &amounts, value))?;
        T::recorded(out, |_| Ok(cut(x.input(), &amounts)))
    })
}

/// The rule of [`pad`], which is padding by the opposite amounts.
fn cut(x: Input<'_>, amounts: &[[i128; 2]]) -> Step {
    let opposite = Vec::from_iter(amounts.iter().map(|pair| pair.map(|amount| -amount)));
    Step::default().rule(x.source, [], move |g, []| padded(g, &opposite, 0.into()))
}

/// As [`pad`], with the tensor's own elements around it.
#[track_caller]
pub fn pad_with<T: TensorLike>(x: &T, pads: impl Ints, mode: PadMode) -> Result<T> {
    let pads = pads.list();
    x.device().call("pad_with", || {
        let op = |x: &Tensor| surrounded(x, &pads, mode);
        T::recorded(op(x.value())?, |_| Step::default().moving(x.input().source, (x.shape(), x.device()), &op))
    })
}

fn surrounded(x: &Tensor, pads: &[i128], mode: PadMode) -> Result<Tensor> {
    let (amounts, layout) = amounts(x, pads)?;
    copies::make(Reason::Requested, x.dtype(), [x.layout(), &layout], || {
        let mut result = None;
        for (dim, &[before, after]) in amounts.iter().enumerate().filter(|(_, amounts)| **amounts != [0; 2]) {
            let (size, at) =
                (x.shape()[dim] as i64, Expr::position(Layout::of(&[layout.shape()[dim]])?) - before as i64);
            let (most, from) = match mode {
                PadMode::Reflect => (size - 1, size - 1 - (at.abs() - (size - 1)).abs()),
                PadMode::Replicate => (if size > 0 { i64::MAX } else { 0 }, at.clamp(0, size - 1)),
                // As in PyTorch, only what is left after cutting wraps round.
                PadMode::Circular => {
                    let (first, end) = (-before.min(0) as i64, size + after.min(0) as i64);
                    let late = at.clone().ge(end).where_cond(&at - (end - first), &at);
                    (end - first, at.clone().lt(first).where_cond(at + (end - first), late))
                }
            };
            if before.max(after) > most.into() {
                bail!(
                    Argument,
                    "dimension {dim} of shape {:?} is too short for {mode:?} padding of {before} and {after}",
                    x.shape()
                );
            }
            result = Some(match layout.numel() {
                0 => Tensor::unwritten(layout.clone(), x.dtype(), x.device())?,
                _ => result
                    .as_ref()
                    .unwrap_or(x)
                    .taken(dim, &Tensor::generate(layout.shape()[dim], x.device(), |_| Ok(from))?)?,
            });
        }
        result.map_or_else(|| x.expr().packed(), Ok)
    })
}

/// What to add before and after each dimension, and the layout of the result.
fn amounts(x: &Tensor, pads: &[i128]) -> Result<(PerDim<[i128; 2]>, Layout)> {
    let (pairs, []) = pads.as_chunks::<2>() else {
        bail!(Argument, "{pads:?} must have two amounts for each padded dimension")
    };
    if pairs.len() > x.rank() {
        bail!(Argument, "{pads:?} pads more dimensions than shape {:?} has", x.shape());
    }
    let amounts: PerDim<_> =
        (0..x.rank()).rev().map(|from_the_end| pairs.get(from_the_end).copied().unwrap_or([0; 2])).collect();
    if amounts.iter().zip(x.shape()).any(|(&[before, after], &size)| size as i128 + before.min(0) + after.min(0) < 0) {
        bail!(Argument, "{pads:?} cuts more than shape {:?} has", x.shape());
    }
    layout_of(x, &amounts).map(|layout| (amounts, layout))
}

fn layout_of(x: &Tensor, amounts: &[[i128; 2]]) -> Result<Layout> {
    Layout::row_major(&Vec::from_iter(
        amounts.iter().zip(x.shape()).map(|([before, after], &size)| before + size as i128 + after),
    ))
}

/// `x` with `value` around it, by amounts that cut no more than it has.
pub(super) fn padded(x: &Tensor, amounts: &[[i128; 2]], value: Expr) -> Result<Tensor> {
    let result = Tensor::unwritten(layout_of(x, amounts)?, x.dtype(), x.device())?;
    result.fill_(value)?;
    let (mut inside, mut kept) = (result.alias(), x.alias());
    for (dim, (&[before, after], &size)) in amounts.iter().zip(x.shape()).enumerate() {
        let len = (size as i128 + before.min(0) + after.min(0)) as usize;
        (inside, kept) =
            (inside.narrow(dim, before.max(0) as usize, len)?, kept.narrow(dim, (-before).max(0) as usize, len)?);
    }
    inside.assign(kept).map(|()| result)
}
