//! The public reductions. Each is defined by its terms, the operation that combines them, and a final step.

use super::{Expr, Reduction};
use crate::{
    base::{
        args::Ints,
        dtype::DType,
        error::{Result, bail},
        layout::{Layout, PerDim},
    },
    ir::Primitive,
    observe::call::named,
    tensor::Tensor,
};

/// The dtype of a sum or product.
pub(crate) fn summed(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::I64 }
}

impl Reduction {
    fn terms(&self, dtype: DType) -> Expr {
        self.expr.clone().to_dtype(dtype)
    }

    pub(super) fn float_terms(&self) -> Result<Expr> {
        if !self.dtype.is_float() {
            bail!(DType, "this takes floats, not {}; cast with `to_dtype`", self.dtype);
        }
        Ok(self.terms(self.dtype.working()))
    }

    pub(crate) fn accumulate(&self, combine: Primitive) -> Result<Tensor> {
        let result = summed(self.dtype);
        self.run(self.terms(result.working()), combine, |total| total.to_dtype(result))
    }

    pub(crate) fn mean(&self) -> Result<Tensor> {
        self.run(self.float_terms()?, Primitive::Add, |sum| (sum / self.count()).to_dtype(self.dtype))
    }

    pub(crate) fn count_nonzero(&self) -> Result<Tensor> {
        self.run(self.terms(DType::Bool).to_dtype(DType::I64), Primitive::Add, |count| count)
    }

    pub(crate) fn extreme(&self, combine: Primitive) -> Result<Tensor> {
        self.check_not_empty()?;
        self.run(self.expr.clone().ordered(self.dtype), combine, |extreme| extreme.unordered(self.dtype))
    }

    /// `argmax` or `argmin`: the least index among the elements that equal the extreme, or among the NaNs if there are
    /// any.
    pub(crate) fn index_of(self, combine: Primitive) -> Result<Tensor> {
        let reduced: PerDim<_> =
            (0..self.shape.len()).map(|dim| if self.dims.contains(&dim) { self.shape[dim] } else { 1 }).collect();
        let numbers = self.across.as_ref().map_or_else(|| Layout::of(&reduced), |across| Ok(across.numbers.clone()))?;
        let (layout, this) = (Layout::of(&self.shape_with(self.keepdim.then_some(1)))?, Self { keepdim: true, ..self });
        this.atomically(|| {
            let wins = this.expr.clone().eq(this.extreme(combine)?).logical_or(this.expr.clone().isnan());
            Ok(this
                .run(wins.where_cond(Expr::position(numbers), i64::MAX), Primitive::Min, |least| least)?
                .with_layout(layout))
        })
    }

    pub(crate) fn norm(self, p: f64) -> Result<Tensor> {
        let (terms, narrow) = (self.float_terms()?, |result: Expr| result.to_dtype(self.dtype));
        match p {
            1.0 => self.run(terms.abs(), Primitive::Add, narrow),
            2.0 => self.two_norm(),
            f64::INFINITY => self.check_not_empty().and_then(|()| self.run(terms.abs(), Primitive::Max, narrow)),
            _ => bail!(Unsupported, "p is {p}, and must be 1, 2 or infinity"),
        }
    }

    /// `log(sum(exp(x - m))) + m`, where `m` is the greatest term, or 0 if that is infinite.
    pub(crate) fn logsumexp(self) -> Result<Tensor> {
        let (terms, layout) = (self.float_terms()?, Layout::of(&self.shape_with(self.keepdim.then_some(1)))?);
        let shift = |greatest: Expr| greatest.clone().abs().eq(f64::INFINITY).where_cond(0, greatest);
        let formula = |x: Expr| Ok((x.clone() - shift(x.clone().row_max())).exp().row_sum().log() + shift(x.row_max()));
        if let Some(result) = self.by_rows(&layout, formula)? {
            return Ok(result);
        }
        let this = Self { keepdim: true, ..self };
        this.atomically(|| {
            let shift = this.run(terms.clone(), Primitive::Max, shift)?;
            let logarithm = this.run((terms - &shift).exp(), Primitive::Add, Expr::log)?;
            Ok((logarithm + shift).to_dtype(this.dtype).packed()?.with_layout(layout))
        })
    }

    /// `any` if `combine` is `Max`, and `all` if it is `Min`. With no terms, the neutral elements give false and true.
    pub(crate) fn truth(&self, combine: Primitive) -> Result<Tensor> {
        self.run(self.terms(DType::Bool).to_dtype(DType::I32), combine, |result| result.gt(0))
    }
}

/// Defines each reduction on tensors and on expressions.
macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident($($before:ident: $first:ty)? ; $($after:ident: $second:ty)?) = |$this:ident| $body:expr;)+) => {
        /// Reductions over `dims`: one dimension, several, or `()` for all. `keepdim` keeps them, with size 1.
        ///
        /// They read any layout in place, give a contiguous result, and combine terms in the order that
        /// `docs/numerics.md` fixes. A NaN term makes the result NaN. A dimension that is out of range or repeated is
        /// an error.
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, $($before: $first,)? dims: impl Ints, $($after: $second,)? keepdim: bool) -> Result<Tensor> {
                self.expr().$name($($before,)? dims, $($after,)? keepdim)
            }
        )+}

        /// Reductions that compute the expression as they go, without storing it.
        impl Expr {$(
            #[doc = concat!("[`Tensor::", stringify!($name), "`] of the expression's values.")]
            #[track_caller]
            pub fn $name(self, $($before: $first,)? dims: impl Ints, $($after: $second,)? keepdim: bool) -> Result<Tensor> {
                named(stringify!($name), || {
                    let $this = Reduction::new(self, dims, keepdim)?;
                    $body
                })
            }
        )+}
    };
}

reductions! {
    /// The sum, from +0. Bool and integers give i64, and f16 and bf16 add up in f32.
    sum(;) = |this| this.accumulate(Primitive::Add);
    /// The product, in the dtypes of [`sum`](Self::sum).
    prod(;) = |this| this.accumulate(Primitive::Mul);
    /// The sum of floats, divided by their number.
    mean(;) = |this| this.mean();
    /// The greatest element. Over no element it is an error.
    amax(;) = |this| this.extreme(Primitive::Max);
    /// The least element. Over no element it is an error.
    amin(;) = |this| this.extreme(Primitive::Min);
    /// The index of the first greatest element or the first NaN, counted row-major over `dims`, as i64.
    argmax(;) = |this| this.index_of(Primitive::Max);
    /// The index of the first least element or the first NaN, counted row-major over `dims`, as i64.
    argmin(;) = |this| this.index_of(Primitive::Min);
    /// Whether any element is not zero, as bool.
    any(;) = |this| this.truth(Primitive::Max);
    /// Whether every element is not zero, as bool.
    all(;) = |this| this.truth(Primitive::Min);
    /// The number of elements that are not zero, as i64.
    count_nonzero(;) = |this| this.count_nonzero();
    /// The logarithm of the sum of the exponentials of floats, without overflow. Over no element it is -∞.
    logsumexp(;) = |this| this.logsumexp();
    /// The sum of squared deviations from the mean, divided by `n - correction`. PyTorch's default is 1.
    ///
    /// It is never negative, and is exactly 0 where the elements are equal.
    var(; correction: usize) = |this| this.variance(correction, |variance| variance);
    /// The square root of [`var`](Self::var).
    std(; correction: usize) = |this| this.variance(correction, Expr::sqrt);
    /// The vector norm of floats, for `p` of 1, 2 or infinity. The 2-norm is right even where the squares would
    /// overflow or underflow.
    norm(p: impl Into<f64>;) = |this| this.norm(p.into());
}
