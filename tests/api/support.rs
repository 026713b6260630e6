//! Helpers for the API tests: inputs, and plain scalar implementations of the rules to compare with.

use lockstride::{Device, Element, Expr, Result, SparseTensor, Tensor, bf16, f16};

use crate::common::Random;

/// Plain Rust's arithmetic on an element, with NaN made canonical.
pub trait Sample: Element + Default + PartialOrd + Into<Expr> {
    fn random(random: &mut Random) -> Self;
    fn from_bits(bits: u64) -> Self;
    fn bits(self) -> u64;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

pub trait Float: Sample {
    const PRECISION: u32;
    fn exact(self) -> f64;
    /// Rounds, with f16 and bf16 going through f32.
    fn nearest(value: f64) -> Self;
    fn over(self, other: Self) -> Self;
    fn root(self) -> Self;
}

macro_rules! floats {
    ($($float:ty: $working:ty, $unsigned:ty, $nan:literal, $narrow:expr;)+) => {$(
        impl Sample for $float {
            fn random(random: &mut Random) -> Self { Self::nearest(random.real()) }
            fn from_bits(bits: u64) -> Self { Self::from_bits(bits as $unsigned) }
            fn bits(self) -> u64 { self.to_bits() as u64 }
            fn plus(self, other: Self) -> Self { Self::nearest((<$working>::from(self) + <$working>::from(other)).into()) }
            fn minus(self, other: Self) -> Self { Self::nearest((<$working>::from(self) - <$working>::from(other)).into()) }
            fn times(self, other: Self) -> Self { Self::nearest((<$working>::from(self) * <$working>::from(other)).into()) }
        }

        impl Float for $float {
            const PRECISION: u32 = Self::MANTISSA_DIGITS;
            fn exact(self) -> f64 { self.into() }
            fn nearest(value: f64) -> Self { Self::from_bits(if value.is_nan() { $nan } else { $narrow(value).to_bits() }) }
            fn over(self, other: Self) -> Self { Self::nearest((<$working>::from(self) / <$working>::from(other)).into()) }
            // LLVM would fold the test for NaN into a square root that it can see.
            fn root(self) -> Self { Self::nearest(std::hint::black_box(<$working>::from(self).sqrt()).into()) }
        }
    )+};
}
floats! {
    f16: f32, u16, 0x7e00, |value| f16::from_f32_const(value as f32);
    bf16: f32, u16, 0x7fc0, |value| bf16::from_f32_const(value as f32);
    f32: f32, u32, 0x7fc0_0000, |value| value as f32;
    f64: f64, u64, 0x7ff8_0000_0000_0000, f64::from;
}

macro_rules! integers {
    ($($int:ty),+) => {$(
        impl Sample for $int {
            fn random(random: &mut Random) -> Self { random.bits() as Self }
            fn from_bits(bits: u64) -> Self { bits as Self }
            fn bits(self) -> u64 { self as u64 }
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
            fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
        }
    )+};
}
integers!(u8, i8, u16, i16, u32, i32, u64, i64);

pub fn random_values<T: Sample>(len: usize, seed: u64) -> Vec<T> {
    let mut random = Random(seed);
    (0..len).map(|_| T::random(&mut random)).collect()
}

pub fn vector<T: Element>(values: &[T], device: &Device) -> Result<Tensor> {
    Tensor::from_slice(values, values.len(), device)
}

/// Zeros, subnormals, the ends of the normal range, neighbours of 1, halves, infinities and NaNs, of both signs.
pub fn special_values<T: Float>() -> Vec<T> {
    let (unit, sign) = (1 << (T::PRECISION - 1), 1u64 << (8 * size_of::<T>() - 1));
    let edges = [0, unit, T::nearest(1.).bits(), T::nearest(0.5).bits(), T::nearest(unit as f64).bits(), sign - unit];
    let halves = [1.5, 2.5, 3., 1e8, 0.5 / unit as f64].map(|value| T::nearest(value).bits());
    let magnitudes = edges.into_iter().flat_map(|edge| [edge.wrapping_sub(1) % sign, edge, edge + 1]).chain(halves);
    magnitudes.flat_map(|bits| [bits, bits | sign]).map(T::from_bits).collect()
}

/// The reduction order, as `docs/numerics.md` words it.
pub fn reduction<T: Sample>(terms: &[T], neutral: T, combine: fn(T, T) -> T) -> T {
    if terms.len() > 1024 {
        return reduction(
            &terms.chunks(1024).map(|chunk| reduction(chunk, neutral, combine)).collect::<Vec<_>>(),
            neutral,
            combine,
        );
    }
    (0..32).map(|lane| terms.iter().copied().skip(lane).step_by(32).fold(neutral, combine)).fold(neutral, combine)
}

pub fn sum<T: Sample>(terms: &[T]) -> T {
    reduction(terms, T::default(), T::plus)
}

pub fn left_to_right<T: Sample>(terms: &[T]) -> T {
    terms.iter().copied().fold(T::default(), T::plus)
}

#[track_caller]
pub fn assert_same_bits<T: Sample>(got: &[T], want: &[T], context: impl std::fmt::Debug) {
    assert_eq!(got.len(), want.len(), "{context:?}");
    if let Some(at) = got.iter().zip(want).position(|(got, want)| got.bits() != want.bits()) {
        let (got, want) = (got[at], want[at]);
        panic!("element {at} is {got:?} ({:#x}), not {want:?} ({:#x}): {context:?}", got.bits(), want.bits());
    }
}

/// The elements of `view` in row-major order, given the content of its storage.
pub fn gather<T: Copy>(storage: &[T], view: &Tensor) -> Vec<T> {
    let positions =
        view.shape().iter().zip(view.strides()).fold(vec![view.offset() as isize], |starts, (&size, &stride)| {
            starts.iter().flat_map(|start| (0..size as isize).map(move |at| start + at * stride)).collect()
        });
    positions.into_iter().map(|at| storage[at as usize]).collect()
}

/// The sparse order, as `docs/numerics.md` words it.
pub fn sparse_sum<T: Sample>(terms: &[T]) -> T {
    if terms.len() <= 16 {
        return left_to_right(terms);
    }
    sparse_sum(&terms.chunks(16).map(sparse_sum).collect::<Vec<_>>())
}

/// A batch of matrices, as entries in any order.
pub struct Coo<T> {
    pub shape: [usize; 3],
    pub entries: Vec<([usize; 3], T)>,
}

impl<T: Sample> Coo<T> {
    /// Shuffled entries: as many distinct ones in each row as `length` says for its number.
    pub fn with_rows(shape: [usize; 3], random: &mut Random, length: impl Fn(usize) -> usize) -> Self {
        let mut entries = Vec::new();
        for row in 0..shape[0] * shape[1] {
            let first = random.below(shape[2].max(1));
            for column in first..first + length(row).min(shape[2]) {
                entries.push(([row / shape[1], row % shape[1], column % shape[2]], T::random(random)));
            }
        }
        for at in 1..entries.len() {
            entries.swap(at, random.below(at + 1));
        }
        Self { shape, entries }
    }

    pub fn transposed(&self) -> Self {
        let swap = |[b, i, j]: [usize; 3]| [b, j, i];
        Self { shape: swap(self.shape), entries: self.entries.iter().map(|&(at, value)| (swap(at), value)).collect() }
    }

    pub fn upload(&self, device: &Device) -> Result<SparseTensor> {
        let indices: Vec<_> = self.entries.iter().flat_map(|(at, _)| at.map(|index| index as i64)).collect();
        let values: Vec<_> = self.entries.iter().map(|&(_, value)| value).collect();
        let indices = Tensor::from_slice(&indices, [values.len(), 3], device)?.transpose(0, 1)?;
        SparseTensor::from_coo(&indices, &Tensor::from_slice(&values, values.len(), device)?, self.shape)
    }

    /// The product with a row-major `[batches, inner, columns]`.
    pub fn times(&self, dense: &[T], columns: usize) -> Vec<T> {
        let [batches, rows, inner] = self.shape;
        let mut sorted = self.entries.clone();
        sorted.sort_by_key(|&(at, _)| at);
        let summed: Vec<_> = sorted
            .chunk_by(|a, b| a.0 == b.0)
            .map(|run| (run[0].0, sparse_sum(&run.iter().map(|entry| entry.1).collect::<Vec<_>>())))
            .collect();
        let mut out = vec![T::default(); batches * rows * columns];
        for row in summed.chunk_by(|a, b| a.0[..2] == b.0[..2]) {
            let [b, i, _] = row[0].0;
            for column in 0..columns {
                let terms: Vec<_> =
                    row.iter().map(|(at, value)| value.times(dense[(b * inner + at[2]) * columns + column])).collect();
                out[(b * rows + i) * columns + column] = sparse_sum(&terms);
            }
        }
        out
    }
}

/// Calls a generic test function once for each dtype that backends compute in.
macro_rules! each_dtype {
    ($test:ident $arguments:tt) => {{
        $test::<f32> $arguments?;
        $test::<f64> $arguments?;
        $test::<i32> $arguments?;
        $test::<i64> $arguments
    }};
}
pub(crate) use each_dtype;
