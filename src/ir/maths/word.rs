//! The types that the maths functions are written in: floats, integers and flags of one width, with Rust's operators.

use std::ops;

use super::tables::{self, Tables};
use crate::ir::Primitive;

/// The bits of an f32 or an f64, or of a signed integer as wide, or a flag.
pub(crate) trait Word: Copy {
    const BITS: u32;
    /// The bits of a flag that is set. A clear flag is 0.
    const SET: u64 = 1;

    /// A constant of the same kind as `self`, and in the same program if `self` is traced.
    fn constant(self, bits: u64) -> Self;

    fn apply(self, primitive: Primitive, other: Self) -> Self;

    /// Chooses between two words by this flag.
    fn select(self, if_set: Self, if_clear: Self) -> Self;

    /// Looks this index up in a table of up to 16 items. An index outside the table gives garbage.
    #[inline(always)]
    fn pick(self, table: &[u64]) -> Self {
        let (mut found, mut at) = (self.constant(table[0]), 1);
        while at < table.len() {
            found = self.apply(Primitive::Eq, self.constant(at as u64)).select(self.constant(table[at]), found);
            at += 1;
        }
        found
    }

    /// Whether this flag is known to be clear for every element that it stands for. Only a CPU's vectors can tell.
    #[inline(always)]
    fn is_known_clear(self) -> bool {
        false
    }
}

macro_rules! words {
    ($($word:ty, $signed:ty, $float:ty;)+) => {$(
        impl Word for $word {
            const BITS: u32 = <$word>::BITS;

            #[inline(always)]
            fn constant(self, bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn apply(self, primitive: Primitive, other: Self) -> Self {
                let (a, b) = (<$float>::from_bits(self), <$float>::from_bits(other));
                match primitive {
                    Primitive::QuickAdd => (a + b).to_bits(),
                    Primitive::QuickMul => (a * b).to_bits(),
                    Primitive::QuickDiv => (a / b).to_bits(),
                    Primitive::Add => self.wrapping_add(other),
                    Primitive::Sub => self.wrapping_sub(other),
                    Primitive::Mul => self.wrapping_mul(other),
                    Primitive::And => self & other,
                    Primitive::Or => self | other,
                    Primitive::Xor => self ^ other,
                    Primitive::ShiftLeft => self.wrapping_shl(other as u32),
                    Primitive::ShiftRight => self.wrapping_shr(other as u32),
                    Primitive::Eq => (self == other).into(),
                    Primitive::Lt => ((self as $signed) < other as $signed).into(),
                    _ => unreachable!("no function uses it"),
                }
            }

            #[inline(always)]
            fn select(self, if_set: Self, if_clear: Self) -> Self {
                std::hint::select_unpredictable(self != 0, if_set, if_clear)
            }
        }
    )+};
}
words! {
    u32, i32, f32;
    u64, i64, f64;
}

#[derive(Clone, Copy)]
pub(super) struct Float<W>(pub W);

/// A signed integer with wrapping arithmetic. `>>` is a logical shift.
#[derive(Clone, Copy)]
pub(super) struct Int<W>(pub W);

#[derive(Clone, Copy)]
pub(super) struct Flag<W>(W);

/// Implements binary operators, whose right operand may also be a Rust number.
macro_rules! operators {
    ($type:ident, $number:ty: $($trait:ident $method:ident $primitive:ident),+) => {$(
        impl<W: Word> ops::$trait for $type<W> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.apply(Primitive::$primitive, other.0))
            }
        }

        impl<W: Word> ops::$trait<$number> for $type<W> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: $number) -> Self {
                self.$method(self.like(other))
            }
        }
    )+};
}
operators!(Float, f64: Add add QuickAdd, Mul mul QuickMul, Div div QuickDiv);
operators!(Int, i64: Add add Add, Sub sub Sub, Mul mul Mul, Shl shl ShiftLeft, Shr shr ShiftRight);
operators!(Int, i64: BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
operators!(Flag, bool: BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl<W: Word> ops::Sub for Float<W> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + (other.bits() ^ Self::SIGN).float()
    }
}

impl<W: Word> Flag<W> {
    #[inline(always)]
    fn like(self, value: bool) -> Self {
        Self(self.0.constant(if value { W::SET } else { 0 }))
    }

    /// Whether the flag is known to be clear, so that its special case can be skipped. A function must give the same
    /// bits either way.
    #[inline(always)]
    pub(super) fn is_known_clear(self) -> bool {
        self.0.is_known_clear()
    }

    #[inline(always)]
    pub(super) fn not(self) -> Self {
        self ^ true
    }

    #[inline(always)]
    pub(super) fn float(self, if_set: Float<W>, if_clear: Float<W>) -> Float<W> {
        Float(self.0.select(if_set.0, if_clear.0))
    }

    #[inline(always)]
    pub(super) fn int(self, if_set: Int<W>, if_clear: Int<W>) -> Int<W> {
        Int(self.0.select(if_set.0, if_clear.0))
    }
}

impl<W: Word> Int<W> {
    #[inline(always)]
    pub(super) fn like(self, value: i64) -> Self {
        Self(self.0.constant(value as u64))
    }

    #[inline(always)]
    pub(super) fn float(self) -> Float<W> {
        Float(self.0)
    }

    #[inline(always)]
    pub(super) fn is(self, value: i64) -> Flag<W> {
        Flag(self.0.apply(Primitive::Eq, self.like(value).0))
    }

    #[inline(always)]
    pub(super) fn is_less(self, other: Self) -> Flag<W> {
        Flag(self.0.apply(Primitive::Lt, other.0))
    }

    #[inline(always)]
    pub(super) fn below(self, bound: i64) -> Flag<W> {
        self.is_less(self.like(bound))
    }

    #[inline(always)]
    pub(super) fn above(self, bound: i64) -> Flag<W> {
        self.like(bound).is_less(self)
    }

    /// The item of a short table at this index.
    #[inline(always)]
    pub(super) fn pick(self, table: &[u64]) -> Self {
        Self(self.0.pick(table))
    }
}

impl<W: Word> Float<W> {
    pub(super) const TABLES: &'static Tables = if W::BITS == 32 { &tables::F32 } else { &tables::F64 };
    pub(super) const WIDTH: i64 = W::BITS as i64;
    /// The number of stored bits of the mantissa.
    pub(super) const FRACTION: i64 = if W::BITS == 32 { 23 } else { 52 };
    pub(super) const BIAS: i64 = if W::BITS == 32 { 127 } else { 1023 };
    pub(super) const SIGN: i64 = -1 << (W::BITS - 1);
    pub(super) const LEAST_NORMAL: i64 = 1 << Self::FRACTION;
    pub(super) const INFINITY: i64 = Self::power(Self::BIAS + 1);
    /// Adding this constant rounds a small number to an integer, which the sum's low bits then hold.
    pub(super) const ROUNDER: f64 = (3u64 << (Self::FRACTION - 1)) as f64;

    /// The bits of 2^exponent.
    pub(super) const fn power(exponent: i64) -> i64 {
        (Self::BIAS + exponent) << Self::FRACTION
    }

    #[inline(always)]
    pub(super) const fn bits_of(value: f64) -> i64 {
        if W::BITS == 32 { (value as f32).to_bits() as i64 } else { value.to_bits() as i64 }
    }

    #[inline(always)]
    pub(super) fn like(self, value: f64) -> Self {
        self.bits().like(Self::bits_of(value)).float()
    }

    #[inline(always)]
    pub(super) fn bits(self) -> Int<W> {
        Int(self.0)
    }

    /// The bits without the sign, which are ordered as the magnitudes are, with NaN last.
    #[inline(always)]
    pub(super) fn size(self) -> Int<W> {
        self.bits() & !Self::SIGN
    }

    #[inline(always)]
    pub(super) fn is_negative(self) -> Flag<W> {
        self.bits().below(0)
    }

    #[inline(always)]
    pub(super) fn is_nan(self) -> Flag<W> {
        self.size().above(Self::INFINITY)
    }

    /// Negated if `other` is negative.
    #[inline(always)]
    pub(super) fn signed_as(self, other: Self) -> Self {
        (self.bits() ^ (other.bits() & Self::SIGN)).float()
    }

    /// The magnitude, or `limit` if that is less.
    #[inline(always)]
    pub(super) fn size_up_to(self, limit: Self) -> Self {
        limit.bits().is_less(self.size()).float(limit, self.size().float())
    }

    /// Splits the mantissa into its upper half and the rest. A product of two such parts is exact, unless both are
    /// rests.
    #[inline(always)]
    pub(super) fn split(self) -> (Self, Self) {
        let head = (self.bits() & (-1 << ((Self::FRACTION + 2) / 2))).float();
        (head, self - head)
    }

    /// Fast two-sum (Dekker, 1971): the rounded sum and its rounding error. `lesser` must be no greater in magnitude.
    #[inline(always)]
    pub(super) fn add_exactly(self, lesser: Self) -> (Self, Self) {
        let sum = self + lesser;
        (sum, (self - sum) + lesser)
    }

    /// Multiplies by 2^exponent. Both this number and the result must be normal.
    #[inline(always)]
    pub(super) fn shifted(self, exponent: Int<W>) -> Self {
        (self.bits() + (exponent << Self::FRACTION)).float()
    }

    /// A positive number times 2^exponent, rounded once. The result may be subnormal, or up to twice too large.
    #[inline(always)]
    pub(super) fn scaled(self, exponent: Int<W>) -> Self {
        let bits = self.shifted(exponent).bits();
        // Floats in [1, 2) have the spacing of the subnormals scaled up to [0, 1), so adding 1 rounds as a subnormal
        // would.
        let subnormal = ((bits + Self::power(-1)).float() + 1.0).bits() - Self::power(0);
        let large = bits.above(Self::INFINITY).int(bits.like(Self::INFINITY), bits);
        bits.below(Self::LEAST_NORMAL).int(subnormal, large).float()
    }

    /// Multiplies a small non-negative number by 2^(BIAS - 1), which scales a subnormal up into the normal range.
    #[inline(always)]
    pub(super) fn lifted(self) -> Self {
        let subnormal = (self.bits() | Self::power(0)).float() + -1.0;
        self.bits().below(Self::LEAST_NORMAL).float(subnormal, (self.bits() + Self::power(-1)).float())
    }

    /// Evaluates a polynomial by Horner's rule. The constant coefficient comes first.
    #[inline(always)]
    pub(super) fn polynomial(self, coefficients: &[f64]) -> Self {
        let mut at = coefficients.len() - 1;
        let mut value = self.like(coefficients[at]);
        while at > 0 {
            at -= 1;
            value = value * self + coefficients[at];
        }
        value
    }

    /// Evaluates one of two polynomials, chosen by a flag, in only as many float steps as the longer takes. `second`
    /// must be the longer.
    #[inline(always)]
    pub(super) fn either(self, is_first: Flag<W>, first: &[f64], second: &[f64]) -> Self {
        let mut at = first.len() - 1;
        let mut value = is_first.float(self.like(first[at]), self.polynomial(&second[at..]));
        while at > 0 {
            at -= 1;
            value = value * self + is_first.float(self.like(first[at]), self.like(second[at]));
        }
        value
    }
}
