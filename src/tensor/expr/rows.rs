//! Runs a formula over each row of an expression as one op, where the device has that. Softmax, the variance and the
//! 2-norm use it.

use super::{Expr, Reduction};
use crate::{
    base::{error::Result, layout::Layout},
    ir::{Fold, Func, Op},
    tensor::Tensor,
};

impl Expr {
    /// In a formula for [`Reduction::by_rows`], the sum of this value over the row.
    pub(super) fn row_sum(self) -> Self {
        self.apply(Func::RowSum, [])
    }

    pub(super) fn row_max(self) -> Self {
        self.apply(Func::RowMax, [])
    }
}

impl Reduction {
    /// Evaluates `formula` of an element, in its working dtype, into a new tensor with this `layout`: that of the terms, or
    /// of one element per row. It gives `None` if the rows do not suit the device.
    pub(super) fn by_rows(
        &self,
        layout: &Layout,
        formula: impl FnOnce(Expr) -> Result<Expr>,
    ) -> Result<Option<Tensor>> {
        let (target, len) = (self.device.target(), self.count());
        let dim = self.dims.iter().copied().find(|&dim| self.shape[dim] == len);
        let (Some(dim), true) = (dim, target.has_rows(len, self.dtype.working().size(), 0) && layout.numel() > 0)
        else {
            return Ok(None);
        };
        let terms = self.float_terms()?.compile(None)?;
        let apart = if layout.has_shape(&self.shape) { layout.strides()[dim] as usize } else { 1 };
        if apart > 1
            || !terms.is_fastest(dim)?
            || !target.has_rows(len, terms.dtype().size(), terms.widest_step(dim).saturating_mul(len))
        {
            return Ok(None);
        }
        let finish = &formula(Expr::argument(terms.dtype()))?.to_dtype(self.dtype).compile(None)?.function;
        let result = Tensor::produce(layout.clone(), self.dtype, &self.device, |dst| {
            terms.with_values(&self.shape, &self.device, &|terms| {
                self.device.run(&Op::rows(Fold { dst, terms, dims: &[dim], finish }))
            })
        });
        result.map(Some)
    }
}
