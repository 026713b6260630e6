//! Runs a formula over each row of an expression as one op, where the device has that. Softmax, the variance and the
//! norms use it.

use super::{Expr, Reduction};
use crate::{
    base::{error::Result, layout::Layout},
    ir::{Buffer, Fold, Func, Normalisation, Normalise, Op},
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
    /// The CPU's own op for a normalisation, with its [`parameters`](Normalise::parameters). It gives `None` on another device, or if
    /// the rows do not suit it.
    pub(super) fn on_the_host(
        &self,
        by: Normalisation,
        parameters: &dyn Fn() -> Result<Option<Tensor>>,
    ) -> Result<Option<Tensor>> {
        let (row_len, layout) = (self.count(), Layout::of(&self.shape)?);
        let after_the_first = self.dims.iter().min().map_or(1, |&first| self.shape[first..].iter().product());
        if !self.device.target().has_normalise(row_len) || after_the_first != row_len || layout.numel() == 0 {
            return Ok(None);
        }
        let compiled = self.float_terms()?.compile(None)?;
        if !compiled.natural_layout()?.is_contiguous() {
            return Ok(None);
        }
        let parameters = parameters()?;
        let parameters = parameters.as_ref().map_or(Buffer::none(), Tensor::buffer);
        let result = Tensor::produce(layout, self.dtype, &self.device, |dst| {
            compiled.with_values(&self.shape, &self.device, &|terms| {
                self.device.run(&Op::normalise(Normalise { dst, terms, row_len, by, parameters }))
            })
        });
        result.map(Some)
    }

    /// Evaluates `formula` of an element, in its working dtype, into a new tensor with this `layout`: that of the terms, or
    /// of one element per row. It gives `None` if the rows do not suit the device.
    pub(super) fn by_rows(
        &self,
        layout: &Layout,
        formula: impl FnOnce(Expr) -> Result<Expr>,
    ) -> Result<Option<Tensor>> {
        let (target, len) = (self.device.target(), self.count());
        let dim = self.dims.iter().copied().find(|&dim| self.shape[dim] == len && self.across.is_none());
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
