//! Prefix sums, for `cumsum`, `cumprod`, sorting and indexing. The totals of short blocks are scanned recursively, and then added
//! to the blocks as carries.

use super::{
    Expr, Reduction,
    compile::Compiled,
    reduce::{chunks, finishing},
    statistics::summed,
};
use crate::{
    base::{args::Int, dtype::DType, error::Result, layout::Layout, numerics::SCAN_BLOCK},
    ir::{Buffer, Fold, Function, Op, Primitive, Scan, Sums, View},
    observe::call::named,
    tensor::Tensor,
};

/// The dtype in which running sums or products of `dtype` are computed.
pub(crate) fn scanned_in(dtype: DType, combine: Primitive) -> DType {
    // Each block is multiplied apart from the earlier ones, and in f32 its product could overflow where no result does.
    if combine == Primitive::Mul && dtype.is_float() { DType::F64 } else { summed(dtype).working() }
}

impl Expr {
    /// [`Tensor::cumsum`] of the expression's values.
    #[track_caller]
    pub fn cumsum(self, dim: impl Int) -> Result<Tensor> {
        named("cumsum", || self.running(dim, Primitive::Add))
    }

    /// [`Tensor::cumprod`] of the expression's values.
    #[track_caller]
    pub fn cumprod(self, dim: impl Int) -> Result<Tensor> {
        named("cumprod", || self.running(dim, Primitive::Mul))
    }

    fn running(self, dim: impl Int, combine: Primitive) -> Result<Tensor> {
        let Reduction { expr, dtype, dims, device, .. } = Reduction::new(self, dim, true)?;
        let result = summed(dtype);
        let working = scanned_in(dtype, combine);
        let terms = expr.to_dtype(working);
        let Some(&dim) = dims.first() else {
            return if combine == Primitive::Add { terms + 0 } else { terms * 1 }.to_dtype(result).eval();
        };
        let finish = finishing(working, |sum| sum.to_dtype(result))?;
        device.atomically(|| scan(&terms.compile(None)?, dim, combine, &finish, Sums::Inclusive))
    }
}

impl Tensor {
    /// The prefix sum of i32 along `dim`, as i32. If `exclusive`, each sum stops before its own term.
    pub(crate) fn running_count(&self, dim: usize, exclusive: bool) -> Result<Self> {
        scan(
            &self.expr().compile(None)?,
            dim,
            Primitive::Add,
            Function::identity(self.dtype()),
            if exclusive { Sums::Exclusive } else { Sums::Inclusive },
        )
    }

    /// The running sums along `dim`, as a contiguous tensor. Bool and integers give i64.
    ///
    /// # Errors
    /// [`Dim`](crate::ErrorKind::Dim) if `dim` is out of range.
    #[track_caller]
    pub fn cumsum(&self, dim: impl Int) -> Result<Self> {
        self.expr().cumsum(dim)
    }

    /// The running products along `dim`, in the dtypes and the order of [`cumsum`](Self::cumsum). Floats are multiplied in f64.
    #[track_caller]
    pub fn cumprod(&self, dim: impl Int) -> Result<Self> {
        self.expr().cumprod(dim)
    }
}

fn scan(terms: &Compiled, dim: usize, combine: Primitive, finish: &Function, gives: Sums) -> Result<Tensor> {
    let (device, layout, dims) = (terms.device()?, Layout::of(&terms.shape)?, &[dim]);
    Tensor::produce(layout, finish.program.result(), device, |dst| {
        let (len, same, apart) =
            (terms.shape[dim], Function::identity(terms.dtype()), dst.layout().strides()[dim] as usize);
        let stride = terms.widest_step(dim).max(apart * terms.dtype().size());
        let span = match combine {
            Primitive::Add => device.target().scan_span(len, apart == 1 && terms.is_fastest(dim)?, stride),
            _ => SCAN_BLOCK,
        };
        let run = |dst: View<'_>, finish, carries, gives| {
            terms.with_values(&terms.shape, device, &|terms| {
                device.run(&Op::scan(Scan { fold: Fold { dst, terms, dims, finish }, span, carries, gives, combine }))
            })
        };
        if len <= span {
            return run(dst, finish, Buffer::none(), gives);
        }
        let totals = Layout::of(&[len.div_ceil(span), dst.layout().numel() / len])?;
        let totals = match span {
            SCAN_BLOCK => chunks(terms, dims, combine, span, same, totals)?,
            _ => Tensor::produce(totals, terms.dtype(), device, |dst| run(dst, same, Buffer::none(), Sums::Totals))?,
        };
        let carries = scan(&Expr::from(totals).compile(None)?, 0, combine, same, Sums::Exclusive)?;
        run(dst, finish, carries.buffer(), gives)
    })
}
