//! The entries of a sparse tensor on the host: checked, sorted and without duplicates.

use super::MAX_COUNT;
use crate::{
    dtype::{DType, with_number},
    error::{Result, bail},
    host,
    layout::PerDim,
    numerics::{Number, sparse_sum},
};

/// Distinct entries in row-major order. Memory follows their number, whatever the shape.
pub(super) struct Entries {
    shape: PerDim<usize>,
    /// One list per dimension.
    coordinates: Vec<Vec<i64>>,
    dtype: DType,
    values: Vec<u8>,
}

pub(super) fn check_count(count: usize) -> Result<()> {
    if count > MAX_COUNT {
        bail!(Limit, "{count} entries pass the limit of {MAX_COUNT}");
    }
    Ok(())
}

pub(crate) fn check_dtype(dtype: DType) -> Result<()> {
    if dtype != dtype.working() {
        bail!(Unsupported, "a sparse tensor cannot hold {dtype}; use {}", dtype.working());
    }
    Ok(())
}

impl Entries {
    /// Checks and sorts entries, and sums duplicates in the order in which they came.
    pub(super) fn coalesce<T: Number>(coordinates: &[i64], values: &[T], shape: &[usize]) -> Result<Self> {
        let count = values.len();
        check_count(count)?;
        let lists: PerDim<&[i64]> = (0..shape.len()).map(|dim| &coordinates[dim * count..][..count]).collect();
        for (dim, (list, &size)) in lists.iter().zip(shape).enumerate() {
            if let Some(entry) = list.iter().position(|index| !(0..size as i64).contains(index)) {
                bail!(
                    Index,
                    "entry {entry} has index {}, which is outside dimension {dim} of shape {shape:?}",
                    list[entry]
                );
            }
        }

        let sorted = sort(&lists, shape, count)?;
        let (mut distinct, mut sums) = (host::with_capacity(count)?, host::with_capacity(size_of_val(values))?);
        for run in sorted.chunk_by(|&a, &b| lists.iter().all(|list| list[a as usize] == list[b as usize])) {
            let sum = match *run {
                [only] => values[only as usize],
                _ => sparse_sum(&mut host::collect(run.iter().map(|&entry| values[entry as usize]))?),
            };
            distinct.push(run[0] as usize);
            sums.extend_from_slice(bytemuck::bytes_of(&sum));
        }
        let kept = |list: &&[i64]| host::collect(distinct.iter().map(|&entry| list[entry]));
        let coordinates = lists.iter().map(kept).collect::<Result<_>>()?;
        Ok(Self { shape: shape.into(), coordinates, dtype: T::DTYPE, values: sums })
    }

    pub(super) fn len(&self) -> usize {
        self.values.len() / self.dtype.size()
    }

    pub(super) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(super) fn size(&self, dim: usize) -> usize {
        self.shape[dim]
    }

    /// Every entry's index along `dim`.
    pub(super) fn along(&self, dim: usize) -> &[i64] {
        &self.coordinates[dim]
    }

    /// The entries' numbers, sorted row-major for the dimensions taken in `order`.
    pub(super) fn sorted_by(&self, order: &[usize]) -> Result<Vec<u32>> {
        let lists: PerDim<_> = order.iter().map(|&dim| self.along(dim)).collect();
        let shape: PerDim<_> = order.iter().map(|&dim| self.size(dim)).collect();
        sort(&lists, &shape, self.len())
    }

    /// The bytes of the given entries' values.
    pub(super) fn values_of(&self, entries: &[u32]) -> Result<Vec<u8>> {
        with_number!(self.dtype, T => {
            let (values, _) = self.values.as_chunks::<{ size_of::<T>() }>();
            Ok(host::collect(entries.iter().map(|&entry| values[entry as usize]))?.into_flattened())
        })
    }
}

/// A stable radix sort by coordinates. It forms no linear index, which could overflow.
fn sort(lists: &[&[i64]], shape: &[usize], count: usize) -> Result<Vec<u32>> {
    const DIGIT_BITS: u32 = 11;
    let mut sorted = host::collect(0..count as u32)?;
    let key = |entry: u32| lists.iter().map(move |list| list[entry as usize]);
    if sorted.is_sorted_by(|&a, &b| key(a).le(key(b))) {
        return Ok(sorted);
    }
    for (list, &size) in lists.iter().zip(shape).rev() {
        let bits = usize::BITS - size.saturating_sub(1).leading_zeros();
        for shift in (0..bits).step_by(DIGIT_BITS as usize) {
            let digit = |entry: u32| (list[entry as usize] >> shift) as usize % (1 << DIGIT_BITS);
            sorted = group(sorted.iter().copied(), 1 << DIGIT_BITS, digit)?.0;
        }
    }
    Ok(sorted)
}

/// A stable counting sort: the items by key, and the `keys + 1` places where the keys start.
pub(super) fn group(
    items: impl ExactSizeIterator<Item = u32> + Clone,
    keys: usize,
    key: impl Fn(u32) -> usize,
) -> Result<(Vec<u32>, Vec<u32>)> {
    let mut starts = host::zeroed::<u32>(keys + 1)?;
    for item in items.clone() {
        starts[key(item) + 1] += 1;
    }
    // `starts[k + 1]` serves as the cursor of key `k`, and so ends up at the start of key `k + 1`.
    let mut total = 0;
    for start in &mut starts {
        total += std::mem::replace(start, total);
    }
    let mut grouped = host::zeroed(items.len())?;
    for item in items {
        let cursor = &mut starts[key(item) + 1];
        grouped[*cursor as usize] = item;
        *cursor += 1;
    }
    Ok((grouped, starts))
}
