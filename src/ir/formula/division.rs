//! Quotients and exact remainders. No backend divides integers, so each quotient is estimated in floats and then corrected.

use super::{
    Value,
    bits::{copysign, signbit},
    value::power_of_two,
};
use crate::base::dtype::DType::{F32, F64, I32, I64, U64};

pub(super) fn reciprocal(x: Value<'_>) -> Value<'_> {
    x.like(1) / x
}

pub(super) fn rsqrt(x: Value<'_>) -> Value<'_> {
    reciprocal(x.sqrt())
}

/// The quotient of two integers, rounded towards 0. It is garbage if `y` is 0.
fn truncated_quotient<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    // With more digits than the integers, a float's quotient is never rounded up to a whole number.
    match x.dtype().size() {
        1 | 2 => return (x.to(F32) / y.to(F32)).to(I32).to(x.dtype()),
        4 => return (x.to(F64) / y.to(F64)).to(I64).to(x.dtype()),
        _ => {}
    }
    // Each estimate falls short, the first by up to 2^15 and the second by up to 1.
    let (dividend, divisor) = (x.abs().to(U64), y.abs().to(U64));
    let inverse = divisor.to(F64).like(1.0 - power_of_two(-50)) / divisor.to(F64);
    let first = (dividend.to(F64) * inverse).to(U64);
    let second = first + ((dividend - first * divisor).to(F64) * inverse).to(U64);
    let size = (second + (dividend - second * divisor).ge(divisor).to(U64)).to(x.dtype());
    (signbit(x) ^ signbit(y)).select(-size, size)
}

/// The exact remainder of two floats, with the sign of `x`.
///
/// With whole mantissas `a` and `m`, and exponents that lie `e` apart, it is `a · 2^e mod m` in units of the last place of `y`.
/// That power comes from repeated squaring. A product of two residues overflows i64, but its remainder is small, so wrapping
/// arithmetic gives it exactly.
fn float_remainder<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let parts = |value: Value<'a>| {
        let bits = value.abs().to(F64).bits();
        let exponent = (bits >> 52).max(1);
        (bits - ((exponent - 1) << 52), exponent)
    };
    let ((a, high), (m, low)) = (parts(x), parts(y));
    let (apart, inverse, squarings) = (high - low, reciprocal(m.to(F64)), x.by_width(3, 6));
    // Each of these gives a residue of at most about `m / 2` in magnitude.
    let near = |wrapped: Value<'a>, estimate: Value<'a>| wrapped - (estimate * inverse).round().to(I64) * m;
    let reduced = |value: Value<'a>| near(value, value.to(F64));
    let product = |a: Value<'a>, b: Value<'a>| reduced(near(a * b, a.to(F64) * b.to(F64)));

    let first = reduced(m.like(1) << (apart >> squarings));
    let power = (0..squarings).rfold(first, |power, bit| product(power, power << (apart >> bit & 1)));
    let residue = product(a, power);
    let size = residue.lt(0).select(residue + m, residue).to(F64) * power_of_two(-52) * (low << 52).reinterpret(F64);
    let is_defined = x.abs().lt(f64::INFINITY) & y.abs().gt(0);
    is_defined.select(x.abs().lt(y.abs()).select(x, copysign(size.to(x.dtype()), x)), x.like(f64::NAN))
}

pub(super) fn fmod<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if x.dtype().is_float() { float_remainder(x, y) } else { y.eq(0).select(0, x - truncated_quotient(x, y) * y) }
}

/// Whether rounding the quotient down differs from truncating it, where that leaves `rest`.
fn rounds_away<'a>(rest: Value<'a>, y: Value<'a>) -> Value<'a> {
    rest.ne(0) & (signbit(rest) ^ signbit(y))
}

pub(super) fn remainder<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let rest = fmod(x, y);
    let floored = rounds_away(rest, y).select(rest + y, rest);
    if x.dtype().is_float() { copysign(floored, y) } else { floored }
}

pub(super) fn floor_divide<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let rest = fmod(x, y);
    let step = rounds_away(rest, y).to(x.dtype());
    if !x.dtype().is_float() {
        return y.eq(0).select(0, truncated_quotient(x, y) - step);
    }
    // As in Python, the exact remainder is taken off first. The quotient is then whole but for its rounding.
    let quotient = (x - rest) / y - step;
    let whole = quotient.floor() + (quotient - quotient.floor()).gt(0.5).to(x.dtype());
    y.eq(0).select(x / y, quotient.eq(0).select(copysign(x.like(0), x) ^ copysign(x.like(0), y), whole))
}
