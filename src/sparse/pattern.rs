//! A sparse tensor's pattern: the coordinates of its entries, and the cached sorted and compressed forms of them.

use std::sync::Arc;

use super::{
    memo::{CONSTANT, Memo},
    order::{self, Coordinates},
};
use crate::{
    base::{
        error::{Result, bail},
        layout::{self, Layout, PerDim},
    },
    runtime::{Device, capture},
    tensor::{
        Tensor,
        expr::Expr,
        index::{self, MAX_COUNT, Segments},
    },
};

/// The coordinates of distinct entries, sorted row-major. An `order` argument lists the dimensions, the slowest first.
pub(super) struct Pattern {
    pub shape: PerDim<usize>,
    pub count: usize,
    /// A whole buffer for each dimension, in the [narrowest dtype](index::dtype_for) for its size.
    pub coordinates: Vec<Tensor>,
    pub device: Device,
    /// The cached sorting permutations, keyed by the dimensions that had to be sorted.
    places: Memo<PerDim<usize>, Tensor>,
    columns: Memo<PerDim<usize>, Tensor>,
    /// The cached compressed rows, keyed by the order and by how many of its dimensions number the rows.
    rows: Memo<(PerDim<usize>, usize), Segments>,
    lengths: Memo<(PerDim<usize>, usize), Tensor>,
    owners: Memo<(PerDim<usize>, usize), Tensor>,
    /// The cached [batches](Self::batch) of this pattern. Counts with the same number of bits share a place, which bounds their memory.
    batches: Memo<(PerDim<usize>, u32), Pattern>,
}

impl Pattern {
    pub(super) fn new(shape: &[usize], count: usize, coordinates: Vec<Tensor>, device: &Device) -> Result<Self> {
        let own = |(list, &size): (Tensor, &usize)| match index::dtype_for(size) {
            dtype if list.dtype() == dtype && list.buffer().bytes() == count * dtype.size() => Ok(list),
            dtype => list.expr().to_dtype(dtype).packed(),
        };
        Ok(Self {
            shape: shape.into(),
            count,
            coordinates: coordinates.into_iter().zip(shape).map(own).collect::<Result<_>>()?,
            device: device.clone(),
            places: Memo::default(),
            columns: Memo::default(),
            rows: Memo::default(),
            lengths: Memo::default(),
            owners: Memo::default(),
            batches: Memo::default(),
        })
    }

    /// A pattern whose coordinates `list` computes, for each dimension, from other patterns alone.
    ///
    /// That is never recorded. Kernels trust coordinates, so they must not lie in memory that a replay overwrites.
    pub(super) fn derived(
        shape: &[usize],
        count: usize,
        list: impl Fn(usize) -> Result<Tensor>,
        device: &Device,
    ) -> Result<Self> {
        capture::making_constants(|| {
            Self::new(shape, count, (0..shape.len()).map(list).collect::<Result<_>>()?, device)
        })
    }

    /// Whether the entries already lie row-major in `order`.
    pub(super) fn is_sorted(&self, order: &[usize]) -> bool {
        self.unsorted(order).is_empty()
    }

    /// The permutation that sorts the entries row-major in `order`, or `None` if they are already sorted that way.
    pub(super) fn places(&self, order: &[usize]) -> Result<Option<Arc<Tensor>>> {
        let dims = self.unsorted(order);
        (!dims.is_empty())
            .then(|| self.places.get(&dims, CONSTANT, || order::sort(self.along(&dims).words()?)))
            .transpose()
    }

    /// Permutes a per-entry list to be row-major in `order`. If nothing has to move, the result shares the list's
    /// storage.
    pub(super) fn sorted(&self, order: &[usize], list: &Tensor) -> Result<Tensor> {
        self.places(order)?.map_or_else(|| Ok(list.alias()), |places| list.taken(0, &places))
    }

    /// The coordinates along the last dimension of `order`.
    pub(super) fn columns(&self, order: &[usize]) -> Result<Tensor> {
        let own = &self.coordinates[order[order.len() - 1]];
        if self.is_sorted(order) {
            return Ok(own.alias());
        }
        Ok(self.columns.get(&order.into(), CONSTANT, || self.sorted(order, own))?.alias())
    }

    /// The number of rows, if the first `leading` dimensions of `order` number them, and each entry's row as an i32 in that order.
    fn row_numbers(&self, order: &[usize], leading: usize) -> Result<(usize, Tensor)> {
        let rows = self.size(&order[..leading]);
        if rows > MAX_COUNT {
            let sizes: Vec<_> = order[..leading].iter().map(|&dim| self.shape[dim]).collect();
            bail!(Limit, "sizes {sizes:?} give more rows or columns to compress than the limit of {MAX_COUNT}");
        }
        Ok((rows, self.sorted(order, &self.along(&order[..leading]).words()?.swap_remove(0).numbers)?))
    }

    /// Where each row starts, and where the last one ends. The first `leading` dimensions of `order` number the rows.
    pub(super) fn starts(&self, order: &[usize], leading: usize) -> Result<Tensor> {
        let (rows, numbers) = self.row_numbers(order, leading)?;
        index::count_below(&numbers, 0, rows + 1)
    }

    /// The number of entries in each row of [`starts`](Self::starts).
    pub(super) fn lengths(&self, order: &[usize], leading: usize) -> Result<Arc<Tensor>> {
        let build = || self.starts(order, leading)?.neighbours().and_then(|[starts, ends]| ends.sub(starts));
        self.lengths.get(&(order.into(), leading), CONSTANT, build)
    }

    /// The row of [`starts`](Self::starts) that each entry lies in.
    pub(super) fn owners(&self, order: &[usize], leading: usize) -> Result<Arc<Tensor>> {
        self.owners.get(&(order.into(), leading), CONSTANT, || Ok(self.row_numbers(order, leading)?.1))
    }

    /// This pattern in `order`, repeated `count` times along a new first dimension.
    pub(super) fn batch(&self, order: &[usize], count: usize) -> Result<Arc<Self>> {
        let sizes = [count].into_iter().chain(order.iter().map(|&dim| self.shape[dim])).map(|size| size as i128);
        let (shape, entries) = (layout::extents(&sizes.collect::<PerDim<_>>())?, count.saturating_mul(self.count));
        index::check_count(entries, "entries")?;
        let list = |dim: usize| {
            let own = match dim {
                0 => Expr::position(Layout::of(&[count, 1])?).to_dtype(index::dtype_for(count)),
                _ => self.sorted(order, &self.coordinates[order[dim - 1]])?.into(),
            };
            Tensor::generate([count, self.count], &self.device, |_| Ok(own))?.view(entries)
        };
        self.batches.get(&(order.into(), count.leading_zeros()), [count as u64, 0], || {
            Self::derived(&shape, entries, list, &self.device)
        })
    }

    /// The rows of [`starts`](Self::starts), cut into pieces for summing.
    pub(super) async fn rows(&self, order: &[usize], leading: usize) -> Result<Arc<Segments>> {
        let build = async {
            Segments::new(self.starts(order, leading)?, self.count, self.size(&order[leading..]))
                .await?
                .guided(&self.device)
        };
        self.rows.get_async(&(order.into(), leading), build).await
    }

    /// The leading dimensions of `order` that need sorting by. A stable sort keeps the trailing ones sorted, as far as
    /// they are in the pattern's own order.
    fn unsorted(&self, order: &[usize]) -> PerDim<usize> {
        let mut dims: PerDim<_> = order.iter().copied().filter(|&dim| self.shape[dim] > 1).collect();
        dims.truncate(dims.windows(2).rposition(|pair| pair[0] > pair[1]).map_or(0, |at| at + 1));
        dims
    }

    fn size(&self, dims: &[usize]) -> usize {
        dims.iter().fold(1, |size, &dim| size.saturating_mul(self.shape[dim]))
    }

    fn along(&self, dims: &[usize]) -> Coordinates<'_> {
        let dims = dims.iter().map(|&dim| (&self.coordinates[dim], self.shape[dim])).collect();
        Coordinates { dims, count: self.count, device: &self.device }
    }
}
