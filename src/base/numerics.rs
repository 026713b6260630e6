//! The arithmetic, the summation orders and the random numbers of `docs/numerics.md`, on the host.

use crate::base::dtype::{DType, Element};

/// Releases with the same number give the same bits. It rises only when a wrong result is corrected.
pub const NUMERICS_VERSION: u32 = 1;

/// How many consecutive terms of a sparse sum are added from left to right.
pub(crate) const BLOCK: usize = 16;

/// The most terms that one thread sums: two levels of the tree, so two accumulators.
pub(crate) const PIECE: usize = BLOCK * BLOCK;

/// A reduction deals the terms of a chunk out to this many lanes.
pub(crate) const LANES: usize = 32;

/// How many terms of a reduction give one partial result.
pub(crate) const CHUNK: usize = LANES * LANES;

/// How many terms of a scan are added from left to right. They are at most one to a lane, so that a
/// reduction in chunks of this size gives their total.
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

    /// [`mul_add`](Self::mul_add) for code that is compiled with that instruction.
    fn native_mul_add(self, factor: Self, addend: Self) -> Self;

    /// NaN if either is, and -0 is less than +0.
    fn least(self, other: Self) -> Self;

    fn greatest(self, other: Self) -> Self;

    /// The value as it is stored after arithmetic: processors disagree on the bits of a NaN.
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
            // The two choices differ only for a NaN or for zeros, and ORing their bits settles both.
            least(a, b) Self::from_bits(if a < b { a } else { b }.to_bits() | if b < a { b } else { a }.to_bits());
            greatest(a, b) -(-a).least(-b);
            // The choice is made between integers: an optimiser may treat all NaN floats as one value.
            canonical(a) Self::from_bits(if a.is_nan() { $nan } else { a.to_bits() });
        }
    )+};
}
floats!(f32, 0x7fc0_0000, mul_add_f32; f64, 0x7ff8_0000_0000_0000, f64::mul_add);

/// On a processor with no such instruction, Rust 1.95's `f32::mul_add` can round a subnormal result twice.
///
/// The product is exact in f64. The sum is rounded to odd there, so that rounding it to f32 is as good as rounding once.
#[inline(always)]
fn mul_add_f32(a: f32, b: f32, c: f32) -> f32 {
    if cfg!(target_arch = "aarch64") {
        return a.mul_add(b, c);
    }
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + c;
    let added = sum - product;
    let error = (product - (sum - added)) + (c - added);
    // The error of a sum that is not finite is NaN, and so neither of these holds.
    let (is_inexact, is_too_far) = (error.abs() > 0.0, error * sum.signum() < 0.0);
    f64::from_bits((sum.to_bits() - u64::from(is_too_far)) | u64::from(is_inexact)) as f32
}

/// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
///
/// Each word is the low half of a u64, whose high half is never cleared. That is the form of a vector multiplication.
/// It takes `N` counters through the rounds together, since each round must wait for the one before.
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
    // A loop would be too long for the compiler to unroll, and then it could not vectorise the caller's.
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

/// A number below `range`: Philox's 128 bits as a fraction of it, so the bias is under 2^-64.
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

/// Products near half a unit of the addend, and any bits, against the instruction where there is one.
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
