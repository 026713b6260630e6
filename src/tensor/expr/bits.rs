//! Bitwise expression steps and division by a constant. They are private, and serve ops such as sorting and random
//! numbers.

use super::Expr;
use crate::{base::dtype::DType, ir::Func};

impl Expr {
    pub(crate) fn bit_and(self, other: impl Into<Self>) -> Self {
        self.apply(Func::BitAnd, [other.into()])
    }

    pub(crate) fn bit_xor(self, other: impl Into<Self>) -> Self {
        self.apply(Func::BitXor, [other.into()])
    }

    /// A logical shift, which fills with zeros.
    pub(crate) fn shift_right(self, count: u32) -> Self {
        self.apply(Func::ShiftRight, [count.into()])
    }

    pub(crate) fn reinterpret(self, dtype: DType) -> Self {
        self.apply(Func::Reinterpret(dtype), [])
    }

    /// Elements of `dtype` in its working dtype, in a form that has their order.
    pub(crate) fn ordered(self, dtype: DType) -> Self {
        self.to_dtype(dtype.working()).with_order_of(dtype)
    }

    /// The reverse of [`ordered`](Self::ordered).
    pub(crate) fn unordered(self, dtype: DType) -> Self {
        self.with_order_of(dtype).to_dtype(dtype)
    }

    fn with_order_of(self, dtype: DType) -> Self {
        if dtype.is_wide_unsigned() { self.bit_xor(dtype.working().range().0 as i64) } else { self }
    }

    /// `value` wrapped to an i32 or i64 `dtype`.
    pub(crate) fn wrapped(value: i64, dtype: DType) -> Self {
        if dtype == DType::I32 { Self::element(value as i32) } else { Self::element(value) }
    }

    /// Divides an i32 that is not negative by a `divisor` of up to 2^31, as a product with its scaled reciprocal.
    ///
    /// Granlund and Montgomery, "Division by invariant integers using multiplication" (1994), prove it exact.
    pub(crate) fn quotient(self, divisor: usize) -> Self {
        let shift = 31 + divisor.next_power_of_two().ilog2();
        (self.to_dtype(DType::I64) * ((1u64 << shift) / divisor as u64 + 1)).shift_right(shift).to_dtype(DType::I32)
    }
}
