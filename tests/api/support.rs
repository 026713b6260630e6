//! Inputs, and plain scalar readings of the rules to compare with.

use lockstride::{Device, Element, Result, SparseTensor, Tensor};

use crate::common::Random;

pub trait Sample: Element + Default {
    fn random(random: &mut Random) -> Self;
    fn from_bits(bits: u64) -> Self;
    fn bits(self) -> u64;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! samples {
    ($($float:ty, $int:ty, $unsigned:ty, $nan:literal;)+) => {$(
        impl Sample for $float {
            fn random(random: &mut Random) -> Self { random.real() as Self }
            fn from_bits(bits: u64) -> Self { Self::from_bits(bits as $unsigned) }
            fn bits(self) -> u64 { self.to_bits() as u64 }
            fn plus(self, other: Self) -> Self {
                let sum = self + other;
                Self::from_bits(if sum.is_nan() { $nan } else { sum.to_bits() })
            }
            fn times(self, other: Self) -> Self { self * other }
        }

        impl Sample for $int {
            fn random(random: &mut Random) -> Self { random.bits() as Self }
            fn from_bits(bits: u64) -> Self { bits as Self }
            fn bits(self) -> u64 { self as u64 }
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
        }
    )+};
}
samples! {
    f32, i32, u32, 0x7fc0_0000;
    f64, i64, u64, 0x7ff8_0000_0000_0000;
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
        return terms.iter().fold(T::default(), |sum, &term| sum.plus(term));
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

/// Calls a generic test function once per dtype.
macro_rules! each_dtype {
    ($test:ident $arguments:tt) => {{
        $test::<f32> $arguments?;
        $test::<f64> $arguments?;
        $test::<i32> $arguments?;
        $test::<i64> $arguments
    }};
}
pub(crate) use each_dtype;
