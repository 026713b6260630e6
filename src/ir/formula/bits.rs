//! The functions that work on the bits of integers and of floats.

use super::Value;
use crate::base::dtype::{DType, Kind};

pub(super) fn bitwise_and<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    x & y
}

pub(super) fn bitwise_or<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    x | y
}

pub(super) fn bitwise_xor<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    x ^ y
}

pub(super) fn bitwise_not(x: Value<'_>) -> Value<'_> {
    x ^ -1
}

pub(super) fn logical_xor<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    x.to(DType::Bool) ^ y.to(DType::Bool)
}

/// Applies `shift` in the working dtype. A count that is negative, or not below the number of bits, leaves no bit.
fn shifted<'a>(wide: Value<'a>, count: Value<'a>, shift: fn(Value<'a>, Value<'a>) -> Value<'a>) -> Value<'a> {
    let is_beyond = (count & -i64::from(count.dtype().bits())).ne(0);
    is_beyond.select(0, shift(wide, count.to(wide.dtype())))
}

pub(super) fn bitwise_left_shift<'a>(x: Value<'a>, count: Value<'a>) -> Value<'a> {
    shifted(x.to(x.dtype().working()), count, |x, count| x << count).to(x.dtype())
}

/// A negative number is inverted before and after the shift, which fills it with ones.
pub(super) fn bitwise_right_shift<'a>(x: Value<'a>, count: Value<'a>) -> Value<'a> {
    let wide = x.to(x.dtype().working());
    let fill = signbit(x).select(-1, wide.like(0));
    (shifted(wide ^ fill, count, |x, count| x >> count) ^ fill).to(x.dtype())
}

/// The power of an integer, by squaring over the lower half of the exponent's bits.
///
/// After that many squarings an even base is 0, and an odd one is `1 + t` where `t²` wraps to 0. So its power is `1 + n · t`.
pub(super) fn pow<'a>(base: Value<'a>, exponent: Value<'a>) -> Value<'a> {
    let (dtype, half) = (base.dtype(), i64::from(base.dtype().bits() / 2));
    let (mut square, bits) = (base.to(dtype.working()), exponent.to(dtype.working()));
    let mut result = square.like(1);
    for bit in 0..half {
        result = (bits & (1 << bit)).eq(0).select(result, result * square);
        square = square * square;
    }
    let upper = bits >> half;
    let vanishes = (base & 1).eq(0) & upper.ne(0) | signbit(exponent) & base.abs().ne(1);
    vanishes.select(0, result * (upper * (square - 1) + 1)).to(dtype)
}

pub(super) fn signbit(x: Value<'_>) -> Value<'_> {
    match x.dtype().kind() {
        Kind::Float { .. } => x.bits().lt(0),
        Kind::Signed => x.lt(0),
        Kind::Bool | Kind::Unsigned => x.ne(x),
    }
}

pub(super) fn copysign<'a>(x: Value<'a>, sign: Value<'a>) -> Value<'a> {
    x.abs() | (sign & x.with_bits(1 << (x.dtype().bits() - 1)))
}

pub(super) fn nextafter<'a>(x: Value<'a>, towards: Value<'a>) -> Value<'a> {
    let neighbour = (x.lt(towards) ^ signbit(x)).select(x.bits() + 1, x.bits() - 1).reinterpret(x.dtype());
    let moved = x.eq(0).select(copysign(x.with_bits(1), towards), neighbour);
    (x.isnan() | towards.isnan()).select(f64::NAN, x.eq(towards).select(towards, moved))
}

pub(super) fn isfinite(x: Value<'_>) -> Value<'_> {
    if x.dtype().is_float() { x.abs().lt(f64::INFINITY) } else { x.eq(x) }
}

pub(super) fn trunc(x: Value<'_>) -> Value<'_> {
    if x.dtype().is_float() { x.lt(0).select(x.ceil(), x.floor()) } else { x }
}
