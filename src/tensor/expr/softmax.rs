//! `softmax` and `log_softmax`: one op where the device has it, and otherwise maps and reductions.

use super::{Expr, Reduction};
use crate::{
    base::{args::Int, error::Result, layout::Layout},
    ir::Normalisation,
    observe::call::named,
    tensor::Tensor,
};

/// Normalised exponentials of floats along `dim`, for any layout. The result is contiguous.
///
/// The greatest element is subtracted first, so nothing overflows. As in PyTorch, an element of -∞ gets the weight 0,
/// and a row is all NaN if it has a NaN, a +∞, or nothing but -∞. f16 and bf16 are rounded only at the end.
impl Tensor {
    /// `exp(x - max) / sum(exp(x - max))`.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let scores = Tensor::from_slice(&[1000f32, f32::NEG_INFINITY, 1000.], 3, &device)?;
    /// assert_eq!(scores.softmax(-1)?.to_vec::<f32>()?, [0.5, 0., 0.5]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn softmax(&self, dim: impl Int) -> Result<Self> {
        self.expr().softmax(dim)
    }

    /// `(x - max) - log(sum(exp(x - max)))`, which stays finite where `softmax` rounds to 0.
    #[track_caller]
    pub fn log_softmax(&self, dim: impl Int) -> Result<Self> {
        self.expr().log_softmax(dim)
    }
}

impl Expr {
    /// [`Tensor::softmax`] of the expression's values, which are not stored.
    #[track_caller]
    pub fn softmax(self, dim: impl Int) -> Result<Tensor> {
        named("softmax", || Reduction::new(self, dim, true)?.normalised(false))
    }

    /// [`Tensor::log_softmax`] of the expression's values, which are not stored.
    #[track_caller]
    pub fn log_softmax(self, dim: impl Int) -> Result<Tensor> {
        named("log_softmax", || Reduction::new(self, dim, true)?.normalised(true))
    }
}

impl Reduction {
    fn normalised(&self, as_logarithm: bool) -> Result<Tensor> {
        let (terms, layout, dims) = (self.float_terms()?, Layout::of(&self.shape)?, &self.dims[..]);
        if layout.numel() == 0 {
            return Tensor::unwritten(layout, self.dtype, &self.device);
        }
        let by = if as_logarithm { Normalisation::LogSoftmax } else { Normalisation::Softmax };
        if let Some(result) = self.on_the_host(by, &|| Ok(None))? {
            return Ok(result);
        }
        let formula = |x: Expr| {
            let shifted = x.clone() - x.row_max();
            let weights = shifted.clone().exp();
            Ok(if as_logarithm { shifted - weights.row_sum().log() } else { weights.clone() / weights.row_sum() })
        };
        if let Some(result) = self.by_rows(&layout, formula)? {
            return Ok(result);
        }
        self.device.atomically(|| {
            let shifted = terms.clone() - terms.amax(dims, true)?;
            let weights = shifted.clone().exp().packed()?;
            let total = weights.sum(dims, true)?;
            let result = if as_logarithm { shifted - total.log()? } else { &weights / total };
            if weights.dtype() == self.dtype {
                weights.assign(result).map(|()| weights)
            } else {
                result.to_dtype(self.dtype).packed()
            }
        })
    }
}
