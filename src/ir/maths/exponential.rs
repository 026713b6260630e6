//! `exp`, and the functions that are built on it.

use std::f64::consts::LOG2_E;

use super::word::{Float, Int, Word};

/// A reduced argument: `x = k · ln 2 + r`, with `|r|` up to a little over `ln 2 / 2`.
struct Reduced<W> {
    k: Int<W>,
    /// The remainder, as an exact head and a small correction.
    r: [Float<W>; 2],
}

/// Reduces the argument `whole`, which must be [`clamped`]. The remainder is taken from `head`, which is `whole`
/// without any small tail.
#[inline(always)]
fn reduced<W: Word>(whole: Float<W>, head: Float<W>) -> Reduced<W> {
    let ([high, low], rounder) = (Float::<W>::TABLES.ln_2, Float::<W>::ROUNDER);
    let rounded = whole * LOG2_E + rounder;
    let k = rounded + -rounder;
    Reduced { k: rounded.bits() - Float::<W>::bits_of(rounder), r: [head + k * -high, k * -low] }
}

/// Clamps `x` to just past the points where `e^x` becomes 0 or infinite.
#[inline(always)]
fn clamped<W: Word>(x: Float<W>) -> Float<W> {
    let [least, most] = if W::BITS == 32 { [104.5, 89.0] } else { [746.0, 710.0] };
    x.size_up_to(x.is_negative().float(x.like(least), x.like(most))).signed_as(x)
}

/// `e^x = value · 2^k`, to within an ulp.
#[inline(always)]
fn plain<W: Word>(x: Float<W>) -> (Float<W>, Int<W>) {
    let Reduced { k, r: [high, low] } = reduced(x, x);
    let r = high + low;
    (r * r * r.polynomial(Float::<W>::TABLES.exp) + r + 1.0, k)
}

/// `e^r` as a head and a tail, which together are within a third of an ulp. Their sum is exact whenever the result can
/// be.
#[inline(always)]
fn careful<W: Word>([high, low]: [Float<W>; 2]) -> (Float<W>, Float<W>) {
    let (r, rest) = high.add_exactly(low);
    let (head, lost) = r.like(1.0).add_exactly(r);
    (head, r * r * r.polynomial(Float::<W>::TABLES.exp) + (rest * head + lost))
}

#[inline(always)]
pub(super) fn exp<W: Word>(x: Float<W>) -> Float<W> {
    if x.size().above(Float::<W>::bits_of(86.0)).is_known_clear() {
        let (value, k) = plain(x);
        return value.shifted(k);
    }
    let (value, k) = plain(clamped(x));
    x.is_nan().float(x, value.scaled(k))
}

/// `e^(head + tail)`, where both are finite and the tail is far smaller.
#[inline(always)]
pub(super) fn exp_of_sum<W: Word>(head: Float<W>, tail: Float<W>) -> Float<W> {
    let sum = head + tail;
    let whole = clamped(sum);
    let is_beyond = whole.size().is_less(sum.size());
    let Reduced { k, r: [high, low] } = reduced(whole, is_beyond.float(whole, head));
    let (head, tail) = careful([high, low + is_beyond.float(tail.like(0.0), tail)]);
    (head + tail).scaled(k)
}

#[inline(always)]
pub(super) fn tanh<W: Word>(x: Float<W>) -> Float<W> {
    let (size, one) = (x.size_up_to(x.like(20.0)), x.like(1.0));
    let square = size * size;
    let near = size * square * square.polynomial(Float::<W>::TABLES.tanh) + size;
    let (value, k) = plain(size + size);
    let far = one - one.like(2.0) / (value.shifted(k) + 1.0);
    let result = size.bits().below(Float::<W>::bits_of(0.625)).float(near, far).signed_as(x);
    (x.size().below(Float::<W>::power(-40)) | x.is_nan()).float(x, result)
}

/// With `e = e^-|x|`, the sigmoid is `1 / (1 + e)` or `e / (1 + e)`. The sums' rounding errors correct the quotient.
#[inline(always)]
pub(super) fn sigmoid<W: Word>(x: Float<W>) -> Float<W> {
    let (falling, one, zero) = (clamped((x.bits() | Float::<W>::SIGN).float()), x.like(1.0), x.like(0.0));
    let Reduced { k, r } = reduced(falling, falling);
    let (head, tail) = careful(r);
    let (value, rest) = head.add_exactly(tail);
    // Clamping the exponent is safe, since any smaller `e` also vanishes when added to 1.
    let scale = one.shifted(k.below(-70).int(k.like(-70), k));
    let (sum, lost) = one.add_exactly(value * scale);
    let quotient = x.is_negative().float(value, one) / sum;
    let excess = x.is_negative().float(rest, zero) - quotient * (rest * scale + lost);
    // The correction is so small that a linear approximation of `1 / sum` is enough.
    let result = (excess * (sum * -0.5 + 1.5) + quotient).scaled(x.is_negative().int(k, k.like(0)));
    x.is_nan().float(x, result)
}

/// Below 1, `erf x` is `x + x · P(x²)`. From 1 on, it is `1 - e^Q(x - 1)`.
#[inline(always)]
pub(super) fn erf<W: Word>(x: Float<W>) -> Float<W> {
    let tables = Float::<W>::TABLES;
    let size = x.size_up_to(x.like(tables.erf_end));
    let (is_near, is_tiny) = (size.bits().below(Float::<W>::power(0)), size.bits().below(32 << Float::<W>::FRACTION));
    let fitted = is_near.float(size * size, size + -1.0).either(is_near, tables.erf_near, tables.erf_far);

    let lifted = is_tiny.float(size.lifted(), size);
    let lowering = is_tiny.int(x.bits().like(1 - Float::<W>::BIAS), x.bits().like(0));
    let (value, k) = plain(fitted);
    let result = is_near.float((lifted * fitted + lifted).scaled(lowering), x.like(1.0) - value.shifted(k));
    x.is_nan().float(x, result.signed_as(x))
}

/// The normal distribution function Φ, for `gelu`. Its lower tail is `2^P(|x|)`, with an error that is small beside 1.
#[inline(always)]
pub(super) fn phi<W: Word>(x: Float<W>) -> Float<W> {
    let (tables, zero) = (Float::<W>::TABLES, x.like(0.0));
    let (power, rounder) = (x.size_up_to(x.like(tables.phi_end)).polynomial(tables.phi), Float::<W>::ROUNDER);
    let rounded = power + rounder;
    // The shift keeps only the low bits of the rounded power, which are its integer.
    let value = (power - (rounded + -rounder)).polynomial(tables.exp2).shifted(rounded.bits());
    let tail = x.size().below(Float::<W>::bits_of(tables.phi_end)).float(value, zero);
    x.is_negative().float(tail, x.like(1.0) - tail)
}
