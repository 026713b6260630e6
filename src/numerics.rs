//! The arithmetic and the summation order of `docs/numerics.md`, on the host.

use crate::dtype::Element;

/// How many consecutive terms of a sparse sum are added from left to right.
pub(crate) const BLOCK: usize = 16;

/// The most terms that one thread sums: two levels of the tree, so two accumulators.
pub(crate) const PIECE: usize = BLOCK * BLOCK;

/// An element with the arithmetic that every backend must match.
pub(crate) trait Number: Element + bytemuck::Pod {
    const ZERO: Self;

    fn add(self, other: Self) -> Self;

    fn mul(self, other: Self) -> Self;

    /// The value as it is stored after arithmetic: processors disagree on the bits of a NaN.
    fn canonical(self) -> Self;

    /// Rust's `as`.
    fn from_i64(value: i64) -> Self;

    /// Rust's `as`.
    fn from_f64(value: f64) -> Self;
}

macro_rules! number {
    ($type:ty, $add:path, $mul:path, |$value:ident| $canonical:expr) => {
        impl Number for $type {
            const ZERO: Self = 0 as Self;

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                $add(self, other)
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                $mul(self, other)
            }

            #[inline(always)]
            fn canonical(self) -> Self {
                let $value = self;
                $canonical
            }

            fn from_i64(value: i64) -> Self {
                value as Self
            }

            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    };
}
number!(i32, i32::wrapping_add, i32::wrapping_mul, |x| x);
number!(i64, i64::wrapping_add, i64::wrapping_mul, |x| x);
// The choice is made between integers: an optimiser may treat all NaN floats as one value.
number!(f32, std::ops::Add::add, std::ops::Mul::mul, |x| {
    f32::from_bits(if x.is_nan() { 0x7fc0_0000 } else { x.to_bits() })
});
number!(f64, std::ops::Add::add, std::ops::Mul::mul, |x| {
    f64::from_bits(if x.is_nan() { 0x7ff8_0000_0000_0000 } else { x.to_bits() })
});

/// Sums `terms` in the sparse order, using them as scratch space.
pub(crate) fn sparse_sum<T: Number>(mut terms: &mut [T]) -> T {
    let in_order = |terms: &[T]| terms.iter().fold(T::ZERO, |sum, &term| sum.add(term));
    while terms.len() > BLOCK {
        let blocks = terms.len().div_ceil(BLOCK);
        for block in 0..blocks {
            terms[block] = in_order(&terms[block * BLOCK..terms.len().min((block + 1) * BLOCK)]);
        }
        terms = &mut terms[..blocks];
    }
    in_order(terms).canonical()
}
