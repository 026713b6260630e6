//! Prefix sums, for `cumsum`, sorting and indexing. The totals of short blocks are scanned recursively, and then added
//! to the blocks as carries.

use super::{
    Expr, Reduction,
    compile::Compiled,
    reduce::{chunks, finishing},
    statistics::summed,
};
use crate::{
    base::{args::Int, error::Result, layout::Layout, numerics::SCAN_BLOCK},
    ir::{Buffer, Fold, Function, Op, Primitive},
    observe::call::named,
    tensor::Tensor,
};

impl Expr {
    /// [`Tensor::cumsum`] of the expression's values.
    #[track_caller]
    pub fn cumsum(self, dim: impl Int) -> Result<Tensor> {
        named("cumsum", || {
            let Reduction { expr, dtype, dims, device, .. } = Reduction::new(self, dim, true)?;
            let result = summed(dtype);
            let terms = expr.to_dtype(result.working());
            let Some(&dim) = dims.first() else { return (terms + 0).to_dtype(result).eval() };
            let finish = finishing(result.working(), |sum| sum.to_dtype(result))?;
            device.atomically(|| scan(&terms.compile(None)?, dim, &finish, false))
        })
    }
}

impl Tensor {
    /// The prefix sum of a vector of i32, as i32. If `exclusive`, each sum stops before its own term.
    pub(crate) fn running_count(&self, exclusive: bool) -> Result<Self> {
        scan(&self.expr().compile(None)?, 0, Function::identity(self.dtype()), exclusive)
    }

    /// The running sums along `dim`, as a contiguous tensor. Bool and integers give i64.
    ///
    /// # Errors
    /// [`Dim`](crate::ErrorKind::Dim) if `dim` is out of range.
    #[track_caller]
    pub fn cumsum(&self, dim: impl Int) -> Result<Self> {
        self.expr().cumsum(dim)
    }
}

fn scan(terms: &Compiled, dim: usize, finish: &Function, exclusive: bool) -> Result<Tensor> {
    let (device, layout, dims) = (terms.device()?, Layout::of(&terms.shape)?, &[dim]);
    Tensor::produce(layout, finish.program.result(), device, |dst| {
        let (len, same) = (terms.shape[dim], Function::identity(terms.dtype()));
        let mut carries = None;
        if len > SCAN_BLOCK {
            let totals = Layout::of(&[len.div_ceil(SCAN_BLOCK), dst.layout().numel() / len])?;
            let totals = chunks(terms, dims, Primitive::Add, SCAN_BLOCK, same, totals)?;
            carries = Some(scan(&Expr::from(totals).compile(None)?, 0, same, true)?);
        }
        let carries = carries.as_ref().map_or(Buffer::none(), Tensor::buffer);
        terms.with_values(&terms.shape, device, &|terms| {
            device.run(&Op::scan(Fold { dst, terms, dims, finish }, carries, exclusive))
        })
    })
}
