//! `sin`, `cos` and `tan`, for arguments of any size.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4};

use super::word::{Float, Int, Word};

#[inline(always)]
pub(super) fn sin<W: Word>(x: Float<W>) -> Float<W> {
    x.size().below(Float::<W>::power(-40)).float(x, turned(x, 0).signed_as(x))
}

#[inline(always)]
pub(super) fn cos<W: Word>(x: Float<W>) -> Float<W> {
    turned(x, 1)
}

/// The quotient of the sine and the cosine of the reduced argument, each of which keeps its rounding error for a correction.
#[inline(always)]
pub(super) fn tan<W: Word>(x: Float<W>) -> Float<W> {
    let (tables, (quadrant, r, rest)) = (Float::<W>::TABLES, within_an_eighth(x));
    let (square, is_even) = (r * r, (quadrant & 1).is(0));
    let sine = r.add_exactly(r * square * square.polynomial(tables.sin) + rest);
    let cosine = x.like(1.0).add_exactly(square * square.polynomial(tables.cos) - r * rest);
    let (top, top_rest) = (is_even.float(sine.0, cosine.0), is_even.float(sine.1, cosine.1));
    let (bottom, bottom_rest) = (is_even.float(cosine.0, sine.0), is_even.float(cosine.1, sine.1));
    let quotient = top / bottom;
    let value = (quotient + (top_rest - quotient * bottom_rest) / bottom)
        .signed_as((quadrant << (Float::<W>::WIDTH - 1)).float());
    let finite = x.size().below(Float::<W>::power(-20 - Float::<W>::FRACTION / 4)).float(x, value.signed_as(x));
    x.size().below(Float::<W>::INFINITY).float(finite, x.like(f64::NAN))
}

/// As [`reduced`], for the magnitude of any finite `x`.
#[inline(always)]
fn within_an_eighth<W: Word>(x: Float<W>) -> (Int<W>, Float<W>, Float<W>) {
    let size = x.size();
    let (is_small, (quadrant, r, rest)) = (size.below(Float::<W>::bits_of(FRAC_PI_4)), reduced(size));
    (is_small.int(size.like(0), quadrant), is_small.float(size.float(), r), is_small.float(x.like(0.0), rest))
}

/// `sin(|x| + right_angles · π/2)`.
#[inline(always)]
fn turned<W: Word>(x: Float<W>, right_angles: i64) -> Float<W> {
    let (tables, size, (quadrant, r, rest)) = (Float::<W>::TABLES, x.size(), within_an_eighth(x));
    let quadrant = quadrant + right_angles;

    // Either `r + (r³ · S(r²) + rest)` or `1 + (r² · C(r²) - r · rest)`.
    let (is_sine, square) = ((quadrant & 1).is(0), r * r);
    let (base, slope) =
        (is_sine.float(r, x.like(1.0)), is_sine.float(x.like(1.0), (r.bits() ^ Float::<W>::SIGN).float()));
    let value = base * square * square.either(is_sine, tables.sin, tables.cos) + slope * rest + base;
    let signed = value.signed_as((quadrant << (Float::<W>::WIDTH - 2)).float());
    size.below(Float::<W>::INFINITY).float(signed, x.like(f64::NAN))
}

/// Argument reduction: the nearest multiple of π/2, as a count modulo 4, and the remaining angle as a head and a tail.
///
/// This is Payne and Hanek's reduction (1983). It uses three words of the digits of 2/π. Earlier digits add only whole
/// turns, and later ones add too little to matter, even for the float that lies closest to a multiple of π/2.
#[inline(always)]
fn reduced<W: Word>(size: Int<W>) -> (Int<W>, Float<W>, Float<W>) {
    let (tables, width, fraction) = (Float::<W>::TABLES, Float::<W>::WIDTH, Float::<W>::FRACTION);
    let mantissa = size & (Float::<W>::LEAST_NORMAL - 1) | Float::<W>::LEAST_NORMAL;
    let offset = (size >> fraction) - (Float::<W>::BIAS - 1);
    let (first, second, third) = (digits(offset, 0), digits(offset, 1), digits(offset, 2));

    let middle = mantissa * second;
    let low = middle + high_product(mantissa, third);
    let carry = (low ^ Float::<W>::SIGN).is_less(middle ^ Float::<W>::SIGN).int(size.like(1), size.like(0));
    // The top two bits count multiples of π/2, and adding a half rounds that count to nearest.
    let high = mantissa * first + high_product(mantissa, second) + carry + (1 << (width - 3));
    let (upper, lower) = (high << 2 | low >> (width - 2), low << 2);

    let coarse = part(upper, 0) + -0.5;
    let (head, lost) = coarse.add_exactly(part(upper << fraction | lower >> (width - fraction), 1));
    let ((short, rest), [angle_head, angle_tail]) = (head.split(), tables.right_angle);
    let tail = rest + (lost + part(lower << (2 * fraction - width), 2));
    let (r, rest) = (short * angle_head).add_exactly(tail * FRAC_PI_2 + short * angle_tail);
    (high >> (width - 2), r, rest)
}

/// One word of the digits of 2/π, starting `offset` bits plus `words` whole words into their table.
#[inline(always)]
fn digits<W: Word>(offset: Int<W>, words: usize) -> Int<W> {
    let (table, width) = (Float::<W>::TABLES.turns, Float::<W>::WIDTH);
    let (index, shift, len) = (offset >> i64::from(W::BITS.ilog2()), offset & (width - 1), table.len() - 3);
    index.pick(&table[words..][..len]) << shift | index.pick(&table[words + 1..][..len]) >> 1 >> (shift ^ (width - 1))
}

/// The upper word of an unsigned product, from half words.
#[inline(always)]
fn high_product<W: Word>(a: Int<W>, b: Int<W>) -> Int<W> {
    let half = Float::<W>::WIDTH / 2;
    let mask = (1 << half) - 1;
    let first = (a >> half) * (b & mask) + (((a & mask) * (b & mask)) >> half);
    let second = (a & mask) * (b >> half) + (first & mask);
    (a >> half) * (b >> half) + (first >> half) + (second >> half)
}

/// The top `FRACTION` bits of a word as a binary fraction, scaled down to follow `earlier` parts of that width.
#[inline(always)]
fn part<W: Word>(word: Int<W>, earlier: i64) -> Float<W> {
    let unit = word.like(Float::<W>::power(-earlier * Float::<W>::FRACTION));
    (word >> (Float::<W>::WIDTH - Float::<W>::FRACTION) | unit).float() - unit.float()
}
