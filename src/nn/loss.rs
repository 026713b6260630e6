//! The cross-entropy loss.

use super::check_float;
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        layout::PerDim,
    },
    tensor::{Tensor, index::check_dtype},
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
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "options do nothing until a call is given them"]
pub struct CrossEntropyOptions {
    reduction: LossReduction,
    ignore_index: i64,
    label_smoothing: f64,
}

impl Default for CrossEntropyOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl CrossEntropyOptions {
    /// PyTorch's defaults: the mean, with no smoothing, where a target of -100 is ignored.
    pub const fn new() -> Self {
        Self { reduction: LossReduction::Mean, ignore_index: -100, label_smoothing: 0.0 }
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
/// `logits` is `[samples, classes, ..]` or `[classes]`, and `target` is i32 or i64 in that shape without the classes. Targets are checked as
/// in [`Tensor::gather`].
#[track_caller]
pub fn cross_entropy(logits: &Tensor, target: &Tensor, options: CrossEntropyOptions) -> Result<Tensor> {
    logits.device().block_on("cross_entropy", async {
        let (CrossEntropyOptions { reduction, ignore_index, label_smoothing }, dim) =
            (options, usize::from(logits.rank() > 1));
        check_float(logits)?;
        check_dtype(target, "the targets")?;
        logits.device().check_same(target.device())?;
        let samples: PerDim<_> =
            (0..logits.rank()).filter(|&other| other != dim).map(|other| logits.shape()[other]).collect();
        if logits.rank() == 0 || target.shape() != &samples[..] {
            bail!(
                Shape,
                "shapes {:?} and {:?} are not [samples, classes, ..] and [samples, ..]",
                logits.shape(),
                target.shape()
            );
        }
        if !(0.0..=1.0).contains(&label_smoothing) {
            bail!(Argument, "the label smoothing is {label_smoothing:?}, and must be from 0 to 1");
        }
        let (working, counts) = (logits.dtype().working(), target.expr().ne(ignore_index));
        let logarithms = logits.expr().to_dtype(working).log_softmax(dim)?;
        let classes = counts.clone().where_cond(target, 0).packed()?.unsqueeze(dim)?;
        let mut chosen = logarithms.gather_async(dim, &classes).await?.squeeze(dim)?.expr();
        if label_smoothing > 0.0 {
            chosen = chosen * (1.0 - label_smoothing) + logarithms.mean(dim, false)? * label_smoothing;
        }
        let losses = counts.clone().where_cond(0 - chosen, 0);
        let reduced = match reduction {
            LossReduction::None => losses,
            LossReduction::Sum => losses.sum((), false)?.into(),
            LossReduction::Mean => {
                losses.sum((), false)? / counts.to_dtype(DType::I64).sum((), false)?.expr().to_dtype(working)
            }
        };
        reduced.to_dtype(logits.dtype()).packed()
    })
}
