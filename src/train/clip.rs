//! Clipping gradients in place, without waiting for the device.

use super::Parameters;
use crate::{
    autograd::{Gradients, wide},
    base::{
        dtype::DType,
        error::{Result, bail},
    },
    observe::call::named,
    tensor::{Tensor, index},
};

/// Scales the parameters' gradients so that their joint 2-norm is at most `max_norm`, and returns the norm that they had.
///
/// That is the norm of their own norms, in the order of the names. It is f64 if any gradient is, and otherwise f32. The factor is
/// `min(max_norm / (norm + 1e-6), 1)`, so a norm that is not finite makes the gradients 0 or NaN, as in PyTorch.
///
/// # Errors
/// [`Argument`](crate::ErrorKind::Argument) if the bound is negative or NaN, and [`Gradient`](crate::ErrorKind::Gradient) if no
/// parameter has a gradient.
#[track_caller]
pub fn clip_grad_norm(parameters: &Parameters, gradients: &Gradients, max_norm: f64) -> Result<Tensor> {
    named("clip_grad_norm", || {
        let all = present(parameters, gradients, max_norm)?;
        all[0].device().atomically(|| {
            let dtype = if all.iter().any(|gradient| gradient.dtype() == DType::F64) { DType::F64 } else { DType::F32 };
            let norms = index::list(all.len(), dtype, all[0].device())?;
            for (at, gradient) in all.iter().enumerate() {
                norms.select(0, at)?.assign(wide(gradient).norm(2, (), false)?.expr().to_dtype(dtype))?;
            }
            let norm = norms.norm(2, (), false)?;
            let factor = (max_norm / (&norm + 1e-6)).minimum(1).eval()?;
            for gradient in &all {
                let dtype = gradient.dtype();
                gradient.assign((wide(gradient) * factor.expr().to_dtype(dtype.working())).to_dtype(dtype))?;
            }
            Ok(norm)
        })
    })
}

/// Clamps each element of the parameters' gradients to within ±`max_value`. It fails as [`clip_grad_norm`] does.
#[track_caller]
pub fn clip_grad_value(parameters: &Parameters, gradients: &Gradients, max_value: f64) -> Result<()> {
    named("clip_grad_value", || {
        let clamp = |gradient: &Tensor| gradient.assign(gradient.expr().clamp(-max_value, max_value));
        let all = present(parameters, gradients, max_value)?;
        all[0].device().atomically(|| all.iter().copied().try_for_each(clamp))
    })
}

/// Checks the bound, and gives the gradients that there are.
fn present<'a>(parameters: &Parameters, gradients: &'a Gradients, bound: f64) -> Result<Vec<&'a Tensor>> {
    if bound.is_nan() || bound < 0.0 {
        bail!(Argument, "the bound is {bound:?}, and must be 0 or more");
    }
    Ok(parameters.gradients(gradients)?.into_iter().flatten().collect())
}
