//! The layers of neural networks as functions, like `torch.nn.functional`. Activations such as [`Tensor::gelu`] are methods, so that
//! they fuse.
//!
//! Each is composed of the library's other ops, by a formula that `docs/numerics.md` gives. So it has the same bits on every device,
//! and but for [`dropout`] a sample's result does not depend on its batch. f16 and bf16 are computed in f32 and rounded once, and either may
//! meet f32 in a weight or a bias. The result has the input's dtype. An optional operand is a reference to a tensor, or `None`.
//!
//! Each takes tensors, or [variables](crate::autograd::Var) for a result with a gradient.
//!
//! ```
//! use lockstride::{DType, Device, Tensor, nn};
//!
//! let device = Device::best()?;
//! let table = Tensor::from_slice(&[1f32, 3., 10., 0.], [2, 2], &device)?;
//! let x = nn::embedding(&Tensor::from_slice(&[1, 0], 2, &device)?, &table)?;
//! let x = nn::layer_norm(&x, 2, None, None, 0.0)?;
//! let weight = Tensor::from_slice(&[2f32, 1.], [1, 2], &device)?.to_dtype(DType::F16)?;
//! assert_eq!(nn::linear(&x, &weight, None)?.to_vec::<f32>()?, [1., -1.]);
//! # Ok::<(), lockstride::Error>(())
//! ```

mod attention;
mod conv;
mod gradients;
mod layers;
mod loss;
mod pad;
mod pool;
mod window;

pub(crate) use self::layers::dropped;
pub use self::{
    attention::{AttentionOptions, scaled_dot_product_attention},
    conv::{ConvOptions, conv1d, conv2d},
    layers::{dropout, embedding, embedding_async, layer_norm, linear, rms_norm},
    loss::{CrossEntropyOptions, LossReduction, cross_entropy, cross_entropy_async},
    pad::{PadMode, Padding, pad},
    pool::{PoolOptions, avg_pool1d, avg_pool2d, max_pool1d, max_pool2d},
};
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
    },
    tensor::{MatmulOptions, Tensor, expr::Expr},
};

fn check_float(x: &Tensor) -> Result<()> {
    if !x.dtype().is_float() {
        bail!(DType, "this takes floats, not {}; cast with `to_dtype`", x.dtype());
    }
    Ok(())
}

/// Checks that a weight or a bias, which is called `name`, can go with the input `x`.
fn check_parameter(name: &str, parameter: &Tensor, x: &Tensor) -> Result<()> {
    x.device().check_same(parameter.device())?;
    let (own, dtype) = (parameter.dtype(), x.dtype());
    if own != dtype && !(own.is_float() && (own.working() == dtype || own == dtype.working())) {
        bail!(DType, "the {name} is {own} and the input {dtype}; cast one with `to_dtype`");
    }
    Ok(())
}

/// Checks an optional weight or bias of this `shape`, and gives it in the working dtype.
fn parameter(name: &str, parameter: Option<&Tensor>, shape: &[usize], x: &Tensor) -> Result<Option<Expr>> {
    let Some(parameter) = parameter else { return Ok(None) };
    check_parameter(name, parameter, x)?;
    if parameter.shape() != shape {
        bail!(Shape, "the {name} has shape {:?}, and must have {shape:?}", parameter.shape());
    }
    Ok(Some(parameter.expr().to_dtype(summed_in(x))))
}

/// Adds the bias to new `sums` in the working dtype, and rounds them to the dtype of `x`. Their memory is reused if it can be.
fn biased(sums: Tensor, bias: Option<Expr>, x: &Tensor) -> Result<Tensor> {
    match bias {
        None => sums.to_dtype(x.dtype()),
        Some(bias) if sums.dtype() == x.dtype() => sums.add_(bias).map(|()| sums),
        Some(bias) => (sums + bias).to_dtype(x.dtype()).packed(),
    }
}

/// The options of a product with `x` whose sums are not yet rounded.
fn unrounded(x: &Tensor) -> MatmulOptions {
    MatmulOptions::new().out_dtype(summed_in(x))
}

/// The dtype of a layer's sums: f32 for f16 and bf16, and otherwise that of `x`.
fn summed_in(x: &Tensor) -> DType {
    if x.dtype().is_float() { x.dtype().working() } else { x.dtype() }
}
