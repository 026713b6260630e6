//! The cross-entropy loss.

use super::{check_float, check_parameter, parameter};
use crate::{
    autograd::{Input, Step, TensorLike, wide},
    base::{
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout::{Layout, PerDim},
    },
    tensor::{
        Tensor,
        expr::Expr,
        index::{Checked, check_dtype},
    },
};

/// How the losses of the samples become one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossReduction {
    /// Their mean, without the samples that are ignored.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// They stay apart, in the shape of the targets.
    None,
}

/// The options of [`cross_entropy`].
#[derive(Clone, Copy, Debug)]
#[must_use = "options do nothing until a call is given them"]
pub struct CrossEntropyOptions<'a> {
    weight: Option<&'a Tensor>,
    reduction: LossReduction,
    ignore_index: i64,
    label_smoothing: f64,
}

impl Default for CrossEntropyOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> CrossEntropyOptions<'a> {
    /// PyTorch's defaults: the mean, with no smoothing, where a target of -100 is ignored.
    pub const fn new() -> Self {
        Self { weight: None, reduction: LossReduction::Mean, ignore_index: -100, label_smoothing: 0.0 }
    }

    /// A factor for each class. A mean over targets that are classes then divides by the sum of their factors.
    pub const fn weight(self, weight: &'a Tensor) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// How the losses become one.
    pub const fn reduction(self, reduction: LossReduction) -> Self {
        Self { reduction, ..self }
    }

    /// The target that marks a sample whose loss is 0.
    pub const fn ignore_index(self, ignore_index: i64) -> Self {
        Self { ignore_index, ..self }
    }

    /// The share of each target, from 0 to 1, that is spread evenly over all classes.
    pub const fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }
}

/// The negated [`log_softmax`](Tensor::log_softmax) of the logits at each target class.
///
/// `logits` is `[samples, classes, ..]` or `[classes]`. `target` is i32 or i64 in that shape without the classes, and is checked as in
/// [`Tensor::gather`]. It may also be floats in the logits' shape, which are each class's probability. Only the logits get a
/// gradient.
#[track_caller]
pub fn cross_entropy<T: TensorLike>(logits: &T, target: &Tensor, options: CrossEntropyOptions<'_>) -> Result<T> {
    complete(cross_entropy_async(logits, target, options))
}

/// The `async` form of [`cross_entropy`].
#[track_caller]
pub fn cross_entropy_async<T: TensorLike>(
    logits: &T,
    target: &Tensor,
    options: CrossEntropyOptions<'_>,
) -> impl Future<Output = Result<T>> {
    logits.device().call_async("cross_entropy", async move {
        let (out, divisor, weight) = losses(logits.value(), target, options).await?;
        T::recorded(out, |_| Ok(rule(logits.input(), [Some(target), divisor.as_ref(), weight.as_ref()], options)))
    })
}

/// The result, what a mean over targets that are classes was divided by, and the weights as they broadcast to the logits.
async fn losses(
    logits: &Tensor,
    target: &Tensor,
    options: CrossEntropyOptions<'_>,
) -> Result<(Tensor, Option<Tensor>, Option<Tensor>)> {
    let CrossEntropyOptions { weight, reduction, ignore_index, label_smoothing } = options;
    let (dim, working, is_soft) = (usize::from(logits.rank() > 1), logits.dtype().working(), target.dtype().is_float());
    check_float(logits)?;
    logits.device().check_same(target.device())?;
    let samples: PerDim<_> =
        (0..logits.rank()).filter(|&other| other != dim).map(|other| logits.shape()[other]).collect();
    if logits.rank() == 0 || target.shape() != if is_soft { logits.shape() } else { &samples[..] } {
        bail!(
            Shape,
            "logits of shape {:?} must be [samples, classes, ..], and targets of shape {:?} must be [samples, ..] of integers, or \
                 floats in the logits' shape",
            logits.shape(),
            target.shape()
        );
    }
    if !(0.0..=1.0).contains(&label_smoothing) {
        bail!(Argument, "the label smoothing is {label_smoothing:?}, and must be from 0 to 1");
    }
    let classes = logits.shape()[dim];
    let along_classes =
        |weight: &Tensor| (dim + 1..logits.rank()).try_fold(weight.alias(), |weight, _| weight.unsqueeze(-1));
    let weight = parameter("weight", weight, &[classes], logits)?
        .map(|weight| weight.map_views(along_classes)?.packed())
        .transpose()?;
    let logarithms = logits.expr().to_dtype(working).log_softmax(dim)?;
    weight.as_ref().map(|weight| logarithms.mul_(weight)).transpose()?;

    let (losses, shares) = if is_soft {
        check_parameter("target", target, logits)?;
        let smoothed =
            target.expr().to_dtype(working) * (1.0 - label_smoothing) + label_smoothing / classes.max(1) as f64;
        (0 - (smoothed * logarithms).sum(dim, false)?, None)
    } else {
        check_dtype(target, "targets that are no floats")?;
        let counts = target.expr().ne(ignore_index);
        let index =
            Checked::new(logits, dim, &counts.clone().where_cond(target, 0).packed()?).await?.indices.unsqueeze(dim)?;
        let at_target =
            |table: &Tensor| table.expand(logits.shape())?.gathered(dim, &index)?.squeeze(dim).map(Expr::from);
        let mut chosen = at_target(&logarithms)?;
        if label_smoothing > 0.0 {
            chosen = chosen * (1.0 - label_smoothing) + logarithms.mean(dim, false)? * label_smoothing;
        }
        let shares = match &weight {
            Some(weight) => counts.clone().where_cond(at_target(weight)?, 0),
            None => counts.clone().to_dtype(DType::I64),
        };
        (counts.where_cond(0 - chosen, 0), Some(shares))
    };
    let divisor =
        shares.filter(|_| reduction == LossReduction::Mean).map(|shares| shares.sum((), false)).transpose()?;
    let reduced = match (reduction, &divisor) {
        (LossReduction::None, _) => losses,
        (LossReduction::Sum, _) => losses.sum((), false)?.into(),
        (LossReduction::Mean, None) => losses.mean((), false)?.into(),
        (LossReduction::Mean, Some(divisor)) => losses.sum((), false)? / divisor.expr().to_dtype(working),
    };
    Ok((reduced.to_dtype(logits.dtype()).packed()?, divisor, weight))
}

/// With `t` the smoothed and weighted share of each class in the target, the gradient is `(softmax · sum(t) - t) · g`.
fn rule(logits: Input<'_>, given: [Option<&Tensor>; 3], options: CrossEntropyOptions<'_>) -> Step {
    let CrossEntropyOptions { reduction, ignore_index, label_smoothing, .. } = options;
    let has_divisor = given[1].is_some();
    let share = move |g: &Tensor, saved: &[Tensor], _: &[bool]| {
        let (logits, target, weight) = (&saved[0], &saved[1], saved.get(2 + usize::from(has_divisor)));
        let (dim, working, is_soft) = (usize::from(logits.rank() > 1), g.dtype().working(), target.dtype().is_float());
        let classes = logits.shape()[dim];
        let mut t = match is_soft {
            true => target.expr(),
            false => {
                let along = PerDim::from_iter((dim..logits.rank()).map(|at| if at == dim { classes } else { 1 }));
                Expr::position(Layout::of(&along)?).eq(target.unsqueeze(dim)?.expr().to_dtype(DType::I64))
            }
        }
        .to_dtype(working);
        if label_smoothing > 0.0 {
            t = t * (1.0 - label_smoothing) + label_smoothing / classes.max(1) as f64;
        }
        t = weight.into_iter().fold(t, |t, weight| t * weight);
        let (softmax, is_plain) = (wide(logits).softmax(dim)?, !is_soft && weight.is_none() && label_smoothing == 0.0);
        let expected = if is_plain { softmax.expr() } else { &softmax * t.clone().sum(dim, true)? };
        let factor = match reduction {
            LossReduction::None => wide(&g.unsqueeze(dim)?),
            LossReduction::Sum => wide(g),
            LossReduction::Mean if has_divisor => (wide(g) / saved[2].expr().to_dtype(working)).eval()?.into(),
            LossReduction::Mean => (wide(g) / (logits.numel() / classes.max(1))).eval()?.into(),
        };
        let share = (expected - t) * factor;
        softmax.assign(if is_soft {
            share
        } else {
            target.unsqueeze(dim)?.ne(ignore_index)?.expr().where_cond(share, 0)
        })?;
        Ok(vec![Some(softmax.into())])
    };
    Step::default().joint(
        &[logits.source],
        &Vec::from_iter([logits.value].into_iter().chain(given.into_iter().flatten())),
        Box::new(share),
    )
}
