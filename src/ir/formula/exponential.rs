//! The relatives of `exp` and `log`, with the hyperbolic functions and their inverses.

use std::f64::consts::{E, LN_2, LOG2_E, LOG10_2, LOG10_E, SQRT_2};

use super::{Value, bits::copysign, value::power_of_two};

pub(super) fn expm1(x: Value<'_>) -> Value<'_> {
    let near = x * x * x.polynomial(x.tables().expm1) + x;
    x.abs().lt(0.7).select(copysign(near, x), x.exp() - 1)
}

/// The logarithm of the rounded sum, corrected by what that rounding lost.
pub(super) fn log1p(x: Value<'_>) -> Value<'_> {
    let sum = x + 1;
    let lost = (sum.eq(0) | sum.eq(f64::INFINITY)).select(0, (x - (sum - 1)) / sum);
    sum.eq(1).select(x, sum.log() + lost)
}

/// `k` and `log m`, where `x = 2^k · m` and `m` lies within a factor √2 of 1. Unless `x` is positive and finite, `m` is `x`.
fn split_logarithm(x: Value<'_>) -> (Value<'_>, Value<'_>) {
    let (fraction, bias) = x.by_width((23, 127), (52, 1023));
    let is_subnormal = x.lt(power_of_two(1 - bias));
    let bits = is_subnormal.select(x * power_of_two(fraction), x).bits();
    let field = (bits + (x.like(2).bits() - x.like(SQRT_2).bits())) >> fraction;
    let (exponent, is_ordinary) = (field - bias, x.gt(0) & x.lt(f64::INFINITY));
    let m = is_ordinary.select((bits - (exponent << fraction)).reinterpret(x.dtype()), x);
    (is_subnormal.select(exponent - fraction, exponent).to(x.dtype()), m.log())
}

/// `log m` times a factor. The product is exact but for its last step, since both are cut into a short head and a rest.
fn scaled_logarithm<'a>(log: Value<'a>, factor: f64, rest_in_f64: f64) -> (Value<'a>, Value<'a>) {
    let head = (factor * 1024.0).round() / 1024.0;
    let short = (log.bits() & (-1 << 12)).reinterpret(log.dtype());
    (short * head, (log - short) * head + log * (factor - head + rest_in_f64))
}

pub(super) fn log2(x: Value<'_>) -> Value<'_> {
    let (k, log) = split_logarithm(x);
    let (head, tail) = scaled_logarithm(log, LOG2_E, 2.035_527_374_093_103_3e-17);
    let sum = k + head;
    log.abs().lt(1).select(sum + (k - sum + head + tail), log)
}

pub(super) fn log10(x: Value<'_>) -> Value<'_> {
    // The product of this head with any exponent is exact.
    let unit = (LOG10_2 * 4096.0).round() / 4096.0;
    let (k, log) = split_logarithm(x);
    let (head, tail) = scaled_logarithm(log, LOG10_E, 1.098_319_650_216_765e-17);
    let (whole, rest) = (k * unit, k * (LOG10_2 - unit - 2.803_728_127_785_170_4e-18));
    let sum = whole + head;
    log.abs().lt(1).select(sum + (whole - sum + head + (tail + rest)), log)
}

pub(super) fn logaddexp<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    // Equal infinities have no difference.
    x.max(y) + log1p(x.eq(y).select(0, -(x - y).abs()).exp())
}

/// `e^|x| / 2` and `e^-|x| / 2`. The first stays finite a little longer than `e^|x|` does.
fn half_exponentials(x: Value<'_>) -> [Value<'_>; 2] {
    let is_huge = x.abs().gt(x.by_width(88, 709));
    let power = is_huge.select(x.abs() - 1, x.abs()).exp();
    [power * is_huge.select(E / 2.0, x.like(0.5)), x.like(0.5) / power]
}

pub(super) fn sinh(x: Value<'_>) -> Value<'_> {
    let [rising, falling] = half_exponentials(x);
    x.abs().lt(1.2).select(x.odd_series(x * x, x.tables().sinh), copysign(rising - falling, x))
}

pub(super) fn cosh(x: Value<'_>) -> Value<'_> {
    let [rising, falling] = half_exponentials(x);
    rising + falling
}

/// `log1p(near)`, or `log(2 · size)` where `size` is so large that this is as good.
fn log1p_or_doubled<'a>(near: Value<'a>, size: Value<'a>) -> Value<'a> {
    let is_huge = size.gt(power_of_two(size.by_width(24, 53)));
    log1p(is_huge.select(size, near)) + is_huge.select(LN_2, size.like(0))
}

pub(super) fn asinh(x: Value<'_>) -> Value<'_> {
    let square = x * x;
    copysign(log1p_or_doubled(x.abs() + square / ((square + 1).sqrt() + 1), x.abs()), x)
}

pub(super) fn acosh(x: Value<'_>) -> Value<'_> {
    let excess = x - 1;
    x.lt(1).select(f64::NAN, log1p_or_doubled(excess + (excess * excess + excess * 2).sqrt(), x))
}

pub(super) fn atanh(x: Value<'_>) -> Value<'_> {
    let (size, doubled) = (x.abs(), x.abs() * 2);
    size.gt(1).select(f64::NAN, copysign(log1p(doubled + doubled * size / (x.like(1) - size)) * 0.5, x))
}
