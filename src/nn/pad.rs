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

/// Where [`pad`] takes its new elements from. The examples pad `a b c` by two on the left.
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

/// What [`pad`] puts around a tensor: a Rust number, a [`Scalar`](crate::Scalar), or the tensor's own elements by a [`PadMode`].
#[allow(private_bounds, reason = "it is sealed")]
pub trait Padding: IntoFill {}

impl<T: IntoFill> Padding for T {}

enum Fill {
    Value(Expr),
    Elements(PadMode),
}

trait IntoFill {
    fn into_fill(self) -> Fill;
}

impl<T: Into<Expr>> IntoFill for T {
    fn into_fill(self) -> Fill {
        Fill::Value(self.into())
    }
}

impl IntoFill for PadMode {
    fn into_fill(self) -> Fill {
        Fill::Elements(self)
    }
}

/// A contiguous copy with padding around it, as in `pad(&x, [1, 1], 0)` or `pad(&x, [1, 1], PadMode::Reflect)`.
///
/// As in PyTorch, `pads` has what to add before and after the last dimension, then the one before it, and so on. A negative amount cuts.
#[track_caller]
pub fn pad<T: TensorLike>(x: &T, pads: impl Ints, padding: impl Padding) -> Result<T> {
    filled(x, &pads.list(), padding.into_fill())
}

#[track_caller]
fn filled<T: TensorLike>(x: &T, pads: &[i128], fill: Fill) -> Result<T> {
    let tensor = x.value();
    x.device().call("pad", || match fill {
        Fill::Value(value) => {
            let (amounts, layout) = amounts(tensor, pads)?;
            let copy = || padded(tensor, &amounts, value);
            let out = copies::make(Reason::Requested, x.dtype(), [tensor.layout(), &layout], copy)?;
            T::recorded(out, |_| Ok(cut(x.input(), &amounts)))
        }
        Fill::Elements(mode) => {
            let op = |x: &Tensor| surrounded(x, pads, mode);
            T::recorded(op(tensor)?, |_| Step::default().moving(x.input().source, (x.shape(), x.device()), &op))
        }
    })
}

/// The rule of padding with a value, which is padding by the opposite amounts.
fn cut(x: Input<'_>, amounts: &[[i128; 2]]) -> Step {
    let opposite = Vec::from_iter(amounts.iter().map(|pair| pair.map(|amount| -amount)));
    Step::default().rule(x.source, [], move |g, []| padded(g, &opposite, 0.into()))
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
