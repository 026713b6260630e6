//! `log` and `pow`, which needs the logarithm to 12 bits more than a float holds.

use super::{
    exponential::exp_of_sum,
    word::{Flag, Float, Word},
};

/// The logarithm of a finite magnitude that is not 0, as a head and a far smaller tail.
///
/// With `|x| = m · 2^k`, and `c` the sixteenth nearest to `m`, it is `k · ln 2 + ln c + 2 atanh((m - c) / (m + c))`.
#[inline(always)]
fn logarithm<W: Word>(x: Float<W>, is_subnormal: Flag<W>) -> (Float<W>, Float<W>) {
    let (tables, fraction, bias) = (Float::<W>::TABLES, Float::<W>::FRACTION, Float::<W>::BIAS);
    let bits = is_subnormal.float(x.size().float().lifted(), x.size().float()).bits();
    let nearest = (bits + (1 << (fraction - 5))) >> (fraction - 4);
    let exponent = (nearest >> 4) - bias;
    let (m, c) =
        ((bits - (exponent << fraction)).float(), ((nearest & 15) << (fraction - 4) | Float::<W>::power(0)).float());
    let whole = is_subnormal.int(exponent - (bias - 1), exponent) + Float::<W>::bits_of(Float::<W>::ROUNDER);
    let k = whole.float() + -Float::<W>::ROUNDER;

    // `s` is twice the quotient. Its head leaves an exact remainder, which gives its tail.
    let (difference, reciprocal) = (m - c, m.like(2.0) / (m + c));
    let ((s_head, _), (high, low)) = ((difference * reciprocal).split(), difference.split());
    let half = s_head * 0.5;
    let s_tail = (difference - s_head * c - half * high - half * low) * reciprocal;
    let s = s_head + s_tail;
    let square = s * s;

    // The heads of `ln 2` and of `ln c` have so few bits that this sum is exact.
    let (coarse, fine) = ((nearest & 15).pick(&tables.ln_heads).float(), (nearest & 15).pick(&tables.ln_tails).float());
    let (head, lost) = (k * tables.ln_2[0] + coarse).add_exactly(s_head);
    (head, k * tables.ln_2[1] + fine + s * square * square.polynomial(tables.atanh) + s_tail + lost)
}

#[inline(always)]
pub(super) fn log<W: Word>(x: Float<W>) -> Float<W> {
    let is_subnormal = x.size().below(Float::<W>::LEAST_NORMAL);
    if (x.bits().below(Float::<W>::LEAST_NORMAL) | x.bits().above(Float::<W>::INFINITY - 1)).is_known_clear() {
        let (head, tail) = logarithm(x, is_subnormal & false);
        return head + tail;
    }
    let (head, tail) = logarithm(x, is_subnormal);
    let result = x.size().below(Float::<W>::INFINITY).float(head + tail, x);
    x.size().is(0).float(x.like(f64::NEG_INFINITY), x.is_negative().float(x.like(f64::NAN), result))
}

#[inline(always)]
pub(super) fn pow<W: Word>(x: Float<W>, y: Float<W>) -> Float<W> {
    let (fraction, infinity, one) = (Float::<W>::FRACTION, Float::<W>::INFINITY, x.like(1.0));
    // Clamp the exponent: beyond this bound, any base but 1 gives 0 or infinity.
    let factor = y.size_up_to(y.bits().like(Float::<W>::power(fraction + 13)).float()).signed_as(y);
    let ((head, tail), (high, low)) = (logarithm(x, x.size().below(Float::<W>::LEAST_NORMAL)), factor.split());
    let (short, _) = (head + tail).split();
    let ordinary = exp_of_sum(high * short, low * short + factor * (head - short + tail));

    let is_extreme = x.size().is(0) | x.size().is(infinity);
    let extreme = (x.size().is(0) ^ y.is_negative()).float(x.like(0.0), x.like(f64::INFINITY));
    let magnitude = is_extreme.float(extreme, ordinary);

    // The bits of `y` from its units bit down, which tell whether it is whole and odd. For a large `y` they are all 0.
    let exponent = (y.size() >> fraction) - Float::<W>::BIAS;
    let digits = (y.bits() | Float::<W>::LEAST_NORMAL) << (exponent + (Float::<W>::WIDTH - 1 - fraction));
    let digits = exponent.above(fraction).int(digits.like(0), digits);
    let is_whole = exponent.above(-1) & (digits << 1).is(0);
    let signed = (is_whole & digits.below(0)).float(magnitude.signed_as(x), magnitude);

    let is_undefined = x.is_nan() | y.is_nan() | (x.is_negative() & (is_whole | is_extreme).not());
    (y.size().is(0) | x.bits().is(Float::<W>::power(0))).float(one, is_undefined.float(x.like(f64::NAN), signed))
}
