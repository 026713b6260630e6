//! The inputs of `sample` steps, made on the host: seeded values, and the layouts that they are put in.
//!
//! Case files refer to these by seed, so what a seed gives must never change.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::watch::POISON;
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        host,
        layout::{Layout, PerDim},
        literal::Literal,
    },
    runtime::Device,
    tensor::Tensor,
};

/// SplitMix64.
#[derive(Clone)]
pub(super) struct Random(pub u64);

impl Random {
    pub(super) fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound.max(1) as u64) as usize
    }

    pub(super) fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|at| items.swap(at, self.below(at + 1)));
    }
}

/// What kind of values to draw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Values {
    /// Of either sign and of mixed size, so that a change in the order of a sum changes its bits.
    #[default]
    Ordinary,
    /// Any bits, NaN payloads and subnormals included.
    Bits,
    /// The [`EDGES`] values at which arithmetic and casts go wrong, in turn.
    Edges,
    /// A mixture of those three kinds, and of small multiples of 0.5, which are rounding ties.
    Mixed,
    /// Floats that are subnormal, or whose products with ordinary ones are.
    Tiny,
    /// Factors whose product stays finite and not 0: floats near ±1, and odd integers.
    Factors,
    /// 0, 1 and 2.
    Few,
    /// Whole numbers from 0 and below a bound, which a case gives in a field of its own.
    #[serde(skip)]
    Below(u64),
}

pub(super) const EDGES: usize = 61;

impl Values {
    /// The bits of `count` elements.
    pub(super) fn draw(self, dtype: DType, seed: u64, count: usize) -> Result<Vec<u64>> {
        let (mut random, edges) = (Random(seed), edges(dtype));
        let mask = u64::MAX >> (64 - dtype.bits());
        host::collect((0..count).map(|at| self.one(dtype, &mut random, &edges, at) & mask))
    }

    fn one(self, dtype: DType, random: &mut Random, edges: &[u64], at: usize) -> u64 {
        let bits = random.bits();
        let signed = bits as i64 as f64 / (1u64 << 63) as f64;
        match self {
            Self::Bits => bits,
            Self::Edges => edges[at % EDGES],
            Self::Few => number((bits % 3) as f64, dtype),
            Self::Below(bound) if dtype.is_float() => number((bits % bound.max(1)) as f64, dtype),
            Self::Below(bound) => bits % bound.max(1),
            Self::Mixed => match random.pick(&[Self::Ordinary, Self::Ordinary, Self::Bits, Self::Edges, Self::Few]) {
                Self::Few => number((bits % 17) as f64 / 2.0 - 4.0, dtype),
                other => other.one(dtype, random, edges, (bits % EDGES as u64) as usize),
            },
            Self::Factors if !dtype.is_float() => bits | 1,
            _ if !dtype.is_float() => bits,
            Self::Factors => number(signed.signum() + ((bits % 2001) as f64 - 1000.0) / 30_011.0, dtype),
            Self::Ordinary => number(signed * f64::from(1 << random.below(12)) / 64.0, dtype),
            Self::Tiny => bits & (float_parts(dtype).1 | (8 * float_parts(dtype).0 - 1)),
        }
    }
}

/// The bits of `value` in `dtype`. An integer dtype drops the fraction, and wraps when the caller masks the bits.
fn number(value: f64, dtype: DType) -> u64 {
    // Frozen cases hold such samples, so f16 and bf16 keep being rounded through f32.
    let value = if dtype.is_float() && dtype.is_narrow() { f64::from(value as f32) } else { value };
    if dtype.is_float() { Literal::Float(value).to_bits(dtype).unwrap_or_default() } else { value as i64 as u64 }
}

/// The bits of a float's least normal number, and of its sign.
fn float_parts(dtype: DType) -> (u64, u64) {
    (1 << dtype.fraction_bits().expect("it is a float"), 1 << (dtype.bits() - 1))
}

fn edges(dtype: DType) -> Vec<u64> {
    let around = |edge: u64| [edge.wrapping_sub(1), edge, edge + 1];
    if !dtype.is_float() {
        let powers = [1, 7, 8, 11, 24, 31, 32, 53, 63].into_iter().flat_map(|power| around(1 << power));
        // Rounded twice, these would land on a tie.
        let magnitudes = powers.chain([(1 << 60) + (1 << 36) + 1, (1 << 24) + (1 << 16) + 1, 65_520]);
        return [0].into_iter().chain(magnitudes.flat_map(|value| [value, value.wrapping_neg()])).collect();
    }
    let ((unit, sign), bits) = (float_parts(dtype), |value| number(value, dtype));
    let limits = [unit, bits(0.5), bits(1.0), sign - unit].into_iter().flat_map(around);
    let powers = [31, 63].into_iter().flat_map(|power| [1, 0].map(|less| bits((1u64 << power) as f64) - less));
    let ties = [
        1.5,
        2.5,
        3.0,
        255.5,
        256.0,
        65_519.0,
        1e8,
        3e-8,
        1e-45,
        1.000_488_281_3,
        0.5 / unit as f64,
        unit as f64 - 0.5,
    ];
    let magnitudes = [0, 1].into_iter().chain(limits).chain(powers).chain(ties.map(bits));
    magnitudes.flat_map(|bits| [bits, bits | sign]).chain([bits(f64::NAN)]).collect()
}

/// How the elements of a shape lie in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Arrangement {
    #[default]
    Contiguous,
    /// The last two dimensions are swapped.
    Transposed,
    /// The first dimension is the fastest.
    Permuted,
    /// Every other element is used.
    Stepped,
    /// Every stride is negative.
    Reversed,
    /// The first dimension has stride 0, and so repeats its first index.
    Expanded,
    /// One element follows each row, so an aligned first row says nothing about the second.
    Padded,
    /// Rows start on multiples of 16 elements, with a gap after each.
    Aligned,
}

impl Arrangement {
    pub(super) const ALL: [Self; 8] = [
        Self::Contiguous,
        Self::Transposed,
        Self::Permuted,
        Self::Stepped,
        Self::Reversed,
        Self::Expanded,
        Self::Padded,
        Self::Aligned,
    ];

    pub(super) fn at(self, offset: usize) -> Placement {
        Placement { arrangement: self, offset }
    }
}

/// An arrangement that starts `offset` elements into its storage.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Placement {
    pub arrangement: Arrangement,
    pub offset: usize,
}

impl Placement {
    /// The layout, and the number of elements in its storage.
    fn layout(self, shape: &[usize]) -> Result<(Layout, usize)> {
        let rank = shape.len();
        let mut order: PerDim<_> = (0..rank).rev().collect();
        match self.arrangement {
            Arrangement::Transposed if rank > 1 => order.swap(0, 1),
            Arrangement::Permuted if rank > 1 => order.rotate_right(1),
            _ => {}
        }
        let mut strides = PerDim::from_elem(0i128, rank);
        let mut stride = if self.arrangement == Arrangement::Stepped { 2 } else { 1 };
        for dim in order {
            strides[dim] = match self.arrangement {
                Arrangement::Expanded if dim == 0 => 0,
                // The stride of a size-1 dimension must not matter, so give it one that would show if it did.
                _ if shape[dim] == 1 && self.arrangement != Arrangement::Contiguous => 1001,
                _ => stride,
            };
            stride *= match (self.arrangement, shape[dim].max(1) as i128) {
                (Arrangement::Padded, size) if dim + 1 == rank => size + 1,
                (Arrangement::Aligned, size) if dim + 1 == rank => size / 16 * 16 + 16,
                (_, size) => size,
            };
        }
        let sizes: PerDim<_> = shape.iter().map(|&size| size as i128).collect();
        let mut layout = Layout::strided(&sizes, &strides, self.offset as i128, isize::MAX as usize / 16)?;
        for dim in (0..rank as i128).filter(|_| self.arrangement == Arrangement::Reversed) {
            layout = layout.slice(dim, None, None, -1)?;
        }
        let spare = if self == Self::default() { 0 } else { 3 };
        let capacity = layout.span().end.max(self.offset.min(isize::MAX as usize)) + spare;
        Ok((layout, capacity))
    }

    /// A tensor in this placement. `values` gets the number of distinct elements, and returns them in row-major order.
    /// The rest of the storage is poison.
    pub(super) fn tensor(
        self,
        shape: &[usize],
        dtype: DType,
        device: &Device,
        values: impl FnOnce(usize) -> Result<Vec<u64>>,
    ) -> Result<Tensor> {
        Layout::of(shape)?;
        let ((layout, capacity), size) = (self.layout(shape)?, dtype.size());
        let Some(bytes) = capacity.checked_mul(size) else { bail!(Limit, "the offset {} is too large", self.offset) };
        let mut storage = host::collect((0..bytes).map(|at| if dtype == DType::Bool { 1 } else { POISON[at % 2] }))?;
        let distinct = layout.unexpanded();
        for (at, bits) in distinct.positions().zip(values(distinct.numel())?) {
            storage[at * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
        }
        Ok(Tensor::from_buffer(device.upload(&storage)?, layout, dtype, device))
    }
}

/// Prints as `transposed`, or `stepped+3`.
impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{:?}", self.arrangement).to_lowercase())?;
        if self.offset > 0 { write!(f, "+{}", self.offset) } else { Ok(()) }
    }
}

/// Row-major `[rank, entries]` coordinates in random order. Row `i`, counted through all batches, has `lengths[i]`
/// distinct entries, or as many as fit. `lengths` repeats if it is too short.
pub(super) fn coordinates(shape: &[usize], lengths: &[usize], seed: u64) -> Result<Vec<i64>> {
    let (Some((&inner, outer)), false) = (shape.split_last(), lengths.is_empty()) else {
        bail!(Argument, "a sparse sample needs a dimension, and at least one length of a row");
    };
    let rows = host::collect((0..Layout::of(outer)?.numel()).map(|row| lengths[row % lengths.len()].min(inner)))?;
    let count = rows.iter().fold(0usize, |count, &length| count.saturating_add(length));
    let (mut random, mut entries) = (Random(seed), host::with_capacity(count)?);
    for (row, &length) in rows.iter().enumerate() {
        // Each entry falls in a stretch of the row that it has to itself.
        let stretch = inner / length.max(1);
        let first = random.below(inner - stretch * length + 1);
        entries.extend((0..length).map(|at| (row, first + at * stretch + random.below(stretch))));
    }
    random.shuffle(&mut entries);
    let mut coordinates = host::with_capacity(count.saturating_mul(shape.len()))?;
    for dim in 0..outer.len() {
        let faster: usize = outer[dim + 1..].iter().product();
        coordinates.extend(entries.iter().map(|&(row, _)| (row / faster % outer[dim]) as i64));
    }
    coordinates.extend(entries.iter().map(|&(_, column)| column as i64));
    Ok(coordinates)
}
