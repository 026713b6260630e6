//! Linear layers, embeddings, norms and dropout.

use super::{biased, check_float, check_parameter, gradients, parameter, unrounded};
use crate::{
    autograd::{ExprLike, TensorLike},
    base::{
        args::Ints,
        error::{Result, bail},
        future::complete,
        layout,
    },
    tensor::{
        Tensor,
        expr::{Expr, Reduction},
        index::Checked,
        random::{Draw, Generator},
    },
};

/// `x · weightᵀ + bias`, where `x` is `[.., in]`, `weight` is `[out, in]` and `bias` is `[out]`.
#[track_caller]
pub fn linear<'a, T: TensorLike>(x: &T, weight: &T, bias: impl Into<Option<&'a T>>) -> Result<T> {
    let bias = bias.into().map(T::input);
    x.device().call("linear", || {
        let out = affine(x.value(), weight.value(), bias.map(|bias| bias.value))?;
        T::recorded(out, |_| Ok(gradients::linear(x.input(), weight.input(), bias)))
    })
}

fn affine(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    check_parameter("weight", weight, x)?;
    match (x.shape(), weight.shape()) {
        (&[.., width], &[outputs, inputs]) if width == inputs => {
            let bias = parameter("bias", bias, &[outputs], x)?;
            biased(x.matmul_with(weight.t()?, unrounded(x))?, bias, x)
        }
        (input, weight) => bail!(Shape, "shapes {input:?} and {weight:?} are not [.., in] and [out, in]"),
    }
}

/// The row of `weight` for each of `indices`, which have any shape and are checked as in [`Tensor::index_select`].
#[track_caller]
pub fn embedding<T: TensorLike>(indices: &Tensor, weight: &T) -> Result<T> {
    complete(embedding_async(indices, weight))
}

/// The `async` form of [`embedding`].
#[track_caller]
pub fn embedding_async<T: TensorLike>(indices: &Tensor, weight: &T) -> impl Future<Output = Result<T>> {
    weight.device().call_async("embedding", async move {
        T::recorded(rows_at(indices, weight.value()).await?, |_| Ok(gradients::embedding(indices, weight.input())))
    })
}

async fn rows_at(indices: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let &[_, width] = weight.shape() else {
        bail!(Shape, "the weight has shape {:?}, and must be a matrix", weight.shape())
    };
    let (shape, indices) =
        (|last| [indices.shape(), &[last]].concat(), Checked::new(weight, 0, indices).await?.indices);
    match indices.rank() {
        0 => weight.taken(0, &indices.view(1)?)?.view(width),
        rank => weight.gathered_by_all(rank - 1, &indices.unsqueeze(-1)?.expand(shape(width))?),
    }
}

/// Gives the last dimensions, whose sizes are `normalized_shape`, a mean of 0 and a variance of 1, and then applies `weight` and `bias`
/// of that shape. `eps` is added to the variance, and PyTorch's default is 1e-5. The result is contiguous.
#[track_caller]
pub fn layer_norm<'a, T: TensorLike>(
    x: &T,
    normalized_shape: impl Ints,
    weight: impl Into<Option<&'a T>>,
    bias: impl Into<Option<&'a T>>,
    eps: f64,
) -> Result<T> {
    norm("layer_norm", x, &normalized_shape.list(), [weight.into(), bias.into()], eps, true)
}

/// As [`layer_norm`], dividing by the root of the mean square without taking off the mean.
#[track_caller]
pub fn rms_norm<'a, T: TensorLike>(
    x: &T,
    normalized_shape: impl Ints,
    weight: impl Into<Option<&'a T>>,
    eps: f64,
) -> Result<T> {
    norm("rms_norm", x, &normalized_shape.list(), [weight.into(), None], eps, false)
}

#[track_caller]
fn norm<T: TensorLike>(
    op: &'static str,
    x: &T,
    shape: &[i128],
    parameters: [Option<&T>; 2],
    eps: f64,
    centres: bool,
) -> Result<T> {
    x.device().call(op, || {
        let out = normalised(x.value(), shape, parameters.map(|given| given.map(T::value)), eps, centres)?;
        T::recorded(out, |_| {
            Ok(gradients::norm(x.input(), shape.len(), parameters.map(|given| given.map(T::input)), eps, centres))
        })
    })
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
pub fn dropout<T: TensorLike>(x: &T, p: f64, generator: &mut Generator) -> Result<T> {
    generator.draw("dropout", |draw| dropped(x, p, draw, Expr::position(x.value().layout().to_row_major())))
}

/// [`dropout`], where `numbers` gives each element's place in the draw.
pub(crate) fn dropped<T: TensorLike>(x: &T, p: f64, draw: &Draw, numbers: Expr) -> Result<T> {
    const STEPS: u64 = 1 << 53;
    check_float(x.value())?;
    if !(0.0..=1.0).contains(&p) {
        bail!(Argument, "the probability is {p:?}, and must be from 0 to 1");
    }
    // The gradient draws the mask again, so it is never stored.
    let is_kept = draw.below(numbers, STEPS).ge((p * STEPS as f64).ceil() as i64);
    let scaled = x.expr().to_dtype(x.dtype().working()) * if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 };
    T::Expr::from(is_kept).where_cond(scaled, 0).to_dtype(x.dtype()).eval()
}
