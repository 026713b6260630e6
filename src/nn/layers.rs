//! Linear layers, embeddings, norms and dropout.

use super::{biased, check_float, check_parameter, parameter, unrounded};
use crate::{
    base::{
        args::Ints,
        error::{Result, bail},
        layout,
    },
    tensor::{
        Tensor,
        expr::{Expr, Reduction},
        index::Checked,
        random::Generator,
    },
};

/// `x · weightᵀ + bias`, where `x` is `[.., in]`, `weight` is `[out, in]` and `bias` is `[out]`.
#[track_caller]
pub fn linear<'a>(x: &Tensor, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Result<Tensor> {
    let bias = bias.into();
    x.device().call("linear", || {
        check_parameter("weight", weight, x)?;
        match (x.shape(), weight.shape()) {
            (&[.., width], &[outputs, inputs]) if width == inputs => {
                let bias = parameter("bias", bias, &[outputs], x)?;
                biased(x.matmul_with(weight.t()?, unrounded(x))?, bias, x)
            }
            (input, weight) => bail!(Shape, "shapes {input:?} and {weight:?} are not [.., in] and [out, in]"),
        }
    })
}

/// The row of `weight` for each of `indices`, which have any shape and are checked as in [`Tensor::index_select`].
#[track_caller]
pub fn embedding(indices: &Tensor, weight: &Tensor) -> Result<Tensor> {
    weight.device().block_on("embedding", async {
        let &[rows, width] = weight.shape() else {
            bail!(Shape, "the weight has shape {:?}, and must be a matrix", weight.shape())
        };
        let (shape, indices) =
            (|last| [indices.shape(), &[last]].concat(), Checked::new(weight, 0, indices).await?.indices);
        match indices.rank() {
            0 => weight.taken(0, &indices.view(1)?)?.view(width),
            rank => {
                let table = weight.expand([&indices.shape()[..rank - 1], &[rows, width]].concat())?;
                table.gathered(rank - 1, &indices.unsqueeze(-1)?.expand(shape(width))?)
            }
        }
    })
}

/// Gives the last dimensions, whose sizes are `normalized_shape`, a mean of 0 and a variance of 1, and then applies `weight` and `bias`
/// of that shape. `eps` is added to the variance, and PyTorch's default is 1e-5. The result is contiguous.
#[track_caller]
pub fn layer_norm<'a>(
    x: &Tensor,
    normalized_shape: impl Ints,
    weight: impl Into<Option<&'a Tensor>>,
    bias: impl Into<Option<&'a Tensor>>,
    eps: f64,
) -> Result<Tensor> {
    x.device().call("layer_norm", || normalised(x, &normalized_shape.list(), [weight.into(), bias.into()], eps, true))
}

/// As [`layer_norm`], dividing by the root of the mean square without taking off the mean.
#[track_caller]
pub fn rms_norm<'a>(
    x: &Tensor,
    normalized_shape: impl Ints,
    weight: impl Into<Option<&'a Tensor>>,
    eps: f64,
) -> Result<Tensor> {
    x.device().call("rms_norm", || normalised(x, &normalized_shape.list(), [weight.into(), None], eps, false))
}

fn normalised(
    x: &Tensor,
    shape: &[i128],
    [weight, bias]: [Option<&Tensor>; 2],
    eps: f64,
    centres: bool,
) -> Result<Tensor> {
    check_float(x)?;
    let shape = layout::extents(shape)?;
    if shape.is_empty() || !x.shape().ends_with(&shape) {
        bail!(Shape, "the normalized shape {shape:?} must be one or more of the last sizes of shape {:?}", x.shape());
    }
    if !(0.0..f64::INFINITY).contains(&eps) {
        bail!(Argument, "eps is {eps:?}, and must be finite and not negative");
    }
    let (weight, bias) = (parameter("weight", weight, &shape, x)?, parameter("bias", bias, &shape, x)?);
    let rows = Reduction::new(x.expr(), Vec::from_iter(x.rank() - shape.len()..x.rank()), true)?;
    rows.standardised([weight, bias], eps, centres)
}

/// Sets each float to 0 with probability `p`, and multiplies the others by `1 / (1 - p)`. It is for training, and advances the generator by
/// one draw.
#[track_caller]
pub fn dropout(x: &Tensor, p: f64, generator: &mut Generator) -> Result<Tensor> {
    const STEPS: u64 = 1 << 53;
    generator.draw("dropout", |draw| {
        check_float(x)?;
        if !(0.0..=1.0).contains(&p) {
            bail!(Argument, "the probability is {p:?}, and must be from 0 to 1");
        }
        let is_kept = draw.below(Expr::position(x.layout().to_row_major()), STEPS).ge((p * STEPS as f64).ceil() as i64);
        is_kept.where_cond(x.expr().to_dtype(x.dtype().working()) * (1.0 / (1.0 - p)), 0).to_dtype(x.dtype()).eval()
    })
}
