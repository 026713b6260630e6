//! A sparse tensor's pattern: the coordinates of its entries, and the cached sorted and compressed forms of them.

use std::sync::Arc;

use super::{
    memo::{CONSTANT, Memo},
    order::{self, Coordinates},
};
use crate::{
    base::{
        error::{Result, bail},
        layout::PerDim,
    },
    runtime::{Device, capture},
    tensor::{
        Tensor,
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

    /// Where each row starts, and where the last one ends. The first `leading` dimensions of `order` number the rows.
    pub(super) fn starts(&self, order: &[usize], leading: usize) -> Result<Tensor> {
        let rows = self.size(&order[..leading]);
        if rows > MAX_COUNT {
            let sizes: Vec<_> = order[..leading].iter().map(|&dim| self.shape[dim]).collect();
            bail!(Limit, "sizes {sizes:?} give more rows or columns to compress than the limit of {MAX_COUNT}");
        }
        let numbers = self.along(&order[..leading]).words()?.swap_remove(0).numbers;
        index::count_below(&self.sorted(order, &numbers)?, 0, rows + 1)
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
