//! The host's implementation of the arithmetic and the random numbers of `docs/numerics.md`, and the constants of its
//! summation orders, which all backends share.

use crate::base::dtype::{DType, Element};

/// Releases with the same number give the same bits. It rises only when a wrong result is corrected.
pub const NUMERICS_VERSION: u32 = 2;

/// How many consecutive terms of a sparse sum are added from left to right.
pub(crate) const BLOCK: usize = 16;

/// The most terms of a sparse sum that one thread adds: two levels of the summation tree, so it needs two accumulators.
pub(crate) const PIECE: usize = BLOCK * BLOCK;

/// The number of lanes in a reduction. Term `i` of a chunk goes to lane `i % LANES`.
pub(crate) const LANES: usize = 32;

/// How many terms of a reduction give one partial result.
pub(crate) const CHUNK: usize = LANES * LANES;

/// How many terms of a prefix sum are added from left to right. It is at most one term per lane, so a reduction in
/// chunks of this size gives each block's total in the same order.
pub(crate) const SCAN_BLOCK: usize = LANES;

/// How many terms of a dense product are added from left to right.
pub(crate) const MATMUL_BLOCK: usize = 64;

/// How many terms of a dense product give one partial sum.
pub(crate) const MATMUL_CHUNK: usize = MATMUL_BLOCK * MATMUL_BLOCK;

/// A dtype that backends compute in, with the arithmetic that they must match.
///
/// The bits of a NaN result are unspecified until it is made [`canonical`](Self::canonical).
pub(crate) trait Number: Element + bytemuck::Pod + PartialOrd {
    const ZERO: Self;
    const IS_FLOAT: bool;

    fn add(self, other: Self) -> Self;

    fn sub(self, other: Self) -> Self;

    fn mul(self, other: Self) -> Self;

    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// [`mul_add`](Self::mul_add) for code that is compiled with the FMA instruction enabled.
    fn native_mul_add(self, factor: Self, addend: Self) -> Self;

    /// The minimum. It is NaN if either operand is, and -0 is less than +0.
    fn least(self, other: Self) -> Self;

    fn greatest(self, other: Self) -> Self;

    /// Replaces any NaN by the canonical one. Results are stored this way, since processors disagree on a NaN's bits.
    fn canonical(self) -> Self;
}

macro_rules! number {
    ($type:ty, $($name:ident($($argument:ident),+) $body:expr;)+) => {
        impl Number for $type {
            const ZERO: Self = 0 as Self;
            const IS_FLOAT: bool = matches!(Self::DTYPE, DType::F32 | DType::F64);
            $(number!(@method $name($($argument),+) $body);)+
        }
    };
    (@method $name:ident($this:ident $(, $other:ident)*) $body:expr) => {
        #[inline(always)]
        fn $name(self $(, $other: Self)*) -> Self {
            let $this = self;
            $body
        }
    };
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        number! { $type,
            add(a, b) a.wrapping_add(b);
            sub(a, b) a.wrapping_sub(b);
            mul(a, b) a.wrapping_mul(b);
            mul_add(a, b, c) a.wrapping_mul(b).wrapping_add(c);
            native_mul_add(a, b, c) Number::mul_add(a, b, c);
            least(a, b) a.min(b);
            greatest(a, b) a.max(b);
            canonical(a) a;
        }
    )+};
}
integers!(i32, i64);

macro_rules! floats {
    ($($type:ty, $nan:literal, $mul_add:path);+) => {$(
        number! { $type,
            add(a, b) a + b;
            sub(a, b) a - b;
            mul(a, b) a * b;
            mul_add(a, b, c) $mul_add(a, b, c);
            native_mul_add(a, b, c) <$type>::mul_add(a, b, c);
            // The two selections differ only for a NaN or for zeros of opposite sign, and ORing their bits is right in
            // both cases.
            least(a, b) Self::from_bits(if a < b { a } else { b }.to_bits() | if b < a { b } else { a }.to_bits());
            greatest(a, b) -(-a).least(-b);
            // The choice is made between integers: an optimiser may treat all NaN floats as one value.
            canonical(a) Self::from_bits(if a.is_nan() { $nan } else { a.to_bits() });
        }
    )+};
}
floats!(f32, 0x7fc0_0000, mul_add_f32; f64, 0x7ff8_0000_0000_0000, f64::mul_add);

/// A correctly rounded f32 multiply-add. On a processor without FMA, Rust 1.95's `f32::mul_add` can round a subnormal
/// result twice.
///
/// The product is exact in f64. The sum is rounded to odd there, so that rounding it to f32 is as good as rounding
/// once.
#[inline(always)]
fn mul_add_f32(a: f32, b: f32, c: f32) -> f32 {
    if cfg!(target_arch = "aarch64") {
        return a.mul_add(b, c);
    }
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + c;
    let added = sum - product;
    let error = (product - (sum - added)) + (c - added);
    // If the sum is not finite, `error` is NaN and both of these are false.
    let (is_inexact, is_too_far) = (error.abs() > 0.0, error * sum.signum() < 0.0);
    f64::from_bits((sum.to_bits() - u64::from(is_too_far)) | u64::from(is_inexact)) as f32
}

/// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
///
/// Each 32-bit word is kept in the low half of a u64 whose high half is never cleared, which is the form that SIMD
/// multiplications take. `N` counters go through the rounds together, to hide the latency of each round.
#[inline(always)]
fn philox<const N: usize>(mut counters: [[u64; 4]; N], mut key: [u64; 2]) -> [[u64; 4]; N] {
    macro_rules! rounds {
        ($($round:literal)+) => {$(
            for counter in &mut counters {
                let (first, second) = ((counter[0] & LOW_HALF) * 0xd251_1f53, (counter[2] & LOW_HALF) * 0xcd9e_8d57);
                *counter = [second >> 32 ^ counter[1] ^ key[0], second, first >> 32 ^ counter[3] ^ key[1], first];
            }
            if $round < 10 {
                key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
            }
        )+};
    }
    // Unrolled by macro: the compiler would not unroll so long a loop, and then could not vectorise the caller's loop.
    rounds!(1 2 3 4 5 6 7 8 9 10);
    counters
}

const LOW_HALF: u64 = u32::MAX as u64;

/// Philox's 128 bits for each of `N` elements, the low half first.
#[inline(always)]
pub(crate) fn random_bits<const N: usize>(indices: [u64; N], draw: u64, seed: u64) -> [[u64; 2]; N] {
    let counters = indices.map(|index| [index, index >> 32, draw, draw >> 32]);
    philox(counters, [seed, seed >> 32])
        .map(|words| [words[1] << 32 | words[0] & LOW_HALF, words[3] << 32 | words[2] & LOW_HALF])
}

/// A random number below `range`: Philox's 128 bits, read as a fraction, times `range`. The bias is under 2^-64.
#[inline(always)]
pub(crate) fn random_below(index: u64, draw: u64, seed: u64, range: u64) -> u64 {
    let [[low, high]] = random_bits([index], draw, seed);
    let scaled = |half: u64| u128::from(half) * u128::from(range);
    ((scaled(high) + (scaled(low) >> 64)) >> 64) as u64
}

/// The known answers for philox4x32-10 that Random123 publishes: counter, key and result.
#[cfg(test)]
pub(crate) const PHILOX_VECTORS: [([u32; 4], [u32; 2], [u32; 4]); 3] = [
    ([0; 4], [0; 2], [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]),
    ([u32::MAX; 4], [u32::MAX; 2], [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]),
    (
        [0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344],
        [0xa4093822, 0x299f31d0],
        [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1],
    ),
];

#[test]
fn philox_gives_its_published_answers() {
    for (counter, key, result) in PHILOX_VECTORS {
        assert_eq!(philox([counter.map(u64::from)], key.map(u64::from))[0].map(|word| word as u32), result);
    }
}

/// Compares with the FMA instruction, where there is one, on random bits and on products near half an ulp of the
/// addend.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_multiply_add_in_software_rounds_once() {
    for at in (0..2_000_000).filter(|_| is_x86_feature_detected!("fma")) {
        let [[low, high]] = random_bits([at], 0, 0);
        let [a, b, c] = [low, low >> 32, high].map(|bits| f32::from_bits(bits as u32));
        let half_unit = (f64::from(c.next_up()) - f64::from(c)) / 2.0;
        for b in [b, (half_unit / f64::from(a)) as f32] {
            let [found, want] = [mul_add_f32(a, b, c), a.mul_add(b, c)].map(|sum| sum.canonical().to_bits());
            assert_eq!(found, want, "{a:e} × {b:e} + {c:e}");
        }
    }
}
