//! The sorted form of a vector of indices, through which slices are added or otherwise combined, and the public `index_add_`.

use std::fmt;

use super::{
    Checked, Keys, Marks, Outlier, Reduce, Segments, check_count, check_dtype, count_below, dtype_for, linear,
};
use crate::{
    base::{
        args::Int,
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout::{self, Layout, PerDim},
    },
    ir::{Accumulate, Op},
    tensor::{Tensor, expr::Expr},
};

/// A vector of indices, checked and sorted once, for many calls of [`Tensor::index_add_prepared_`] or
/// [`Tensor::index_reduce_prepared_`].
///
/// Those calls give the bits of the unprepared ones. They do not wait for the device, except on wgpu for the first
/// one that exceeds a binding. No later write to the vector changes it.
///
/// ```
/// use lockstride::{DType, Device, PreparedIndex, Tensor};
///
/// let device = Device::best()?;
/// let targets = PreparedIndex::new(&Tensor::from_slice(&[2, 0, 2], 3, &device)?, 3)?;
/// let totals = Tensor::zeros(3, DType::F32, &device)?;
/// for messages in [[1f32, 2., 3.], [10., 20., 30.]] {
///     totals.index_add_prepared_(0, &targets, &Tensor::from_slice(&messages, 3, &device)?)?;
/// }
/// assert_eq!(totals.to_vec::<f32>()?, [22., 0., 44.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
pub struct PreparedIndex {
    size: usize,
    /// The permutation that sorts the indices.
    order: Tensor,
    /// Sums the slices of each run of equal indices. It is `None` if there is no index.
    segments: Option<Segments>,
    /// The start of each run, and the end of the last.
    starts: Tensor,
    /// The index of each run. If it is `None`, every slice of the destination has a run, which may be empty.
    keys: Option<Tensor>,
}

/// How the slices for one index change the destination's.
#[derive(Clone, Copy)]
pub(super) enum Update {
    /// The last one replaces it.
    Replace,
    Combine {
        reduce: Reduce,
        include_self: bool,
    },
}

impl Update {
    pub(super) const ADD: Self = Self::Combine { reduce: Reduce::Sum, include_self: true };

    pub(super) fn check(self, dtype: DType) -> Result<()> {
        if let Self::Combine { reduce, .. } = self { reduce.check(dtype) } else { Ok(()) }
    }

    /// Updates `dst` by a vector of valid indices that serves only this once. Both tensors have their indexed dimension first. Unless
    /// `may_write_all` is set, only the slices that are named are touched.
    pub(super) async fn apply(self, dst: &Tensor, list: &Tensor, source: &Tensor, may_write_all: bool) -> Result<()> {
        let (size, count, dtype, device) = (dst.shape()[0], list.numel(), dst.dtype(), dst.device());
        let is_direct = may_write_all && source.numel() > 0 && device.target().has_accumulate(count, size);
        let (Self::Combine { reduce, include_self }, true) = (self, is_direct) else {
            return PreparedIndex::of_valid(list, size, may_write_all).await?.update(dst, source, self).await;
        };
        let terms = match source.view((count, -1)) {
            Ok(rows) if dtype == dtype.working() && (rows.shape()[1] == 1 || rows.strides()[1] == 1) => rows,
            _ => reduce.term(source.expr(), dtype).packed()?.view((count, -1))?,
        };
        let (keys, counts) =
            (linear(&[(list, 1)], 0, count, DType::I32, device)?, super::list(size, DType::I32, device)?);
        let totals = Tensor::produce(Layout::of(&[size, terms.shape()[1]])?, terms.dtype(), device, |dst| {
            let (counts, keys, terms) = (counts.buffer(), keys.buffer(), terms.operand());
            device.run(&Op::accumulate(Accumulate { dst, counts, keys, terms, combine: reduce.combine() }))
        })?;
        let counts = as_column(&counts, dst)?.expr();
        let new = combined(reduce, include_self.then_some(dst), totals.view(dst.shape())?, counts.clone(), dtype);
        dst.assign(counts.gt(0).where_cond(new, dst))
    }
}

/// Views a list with one item for each slice of `dst`, so that it broadcasts to that tensor.
fn as_column(list: &Tensor, dst: &Tensor) -> Result<Tensor> {
    (1..dst.rank()).try_fold(list.alias(), |list, _| list.unsqueeze(-1))
}

/// The new slices, from the `totals` of so many terms each, and from the old slices if those take part.
fn combined(reduce: Reduce, old: Option<&Tensor>, totals: Tensor, counts: Expr, dtype: DType) -> Expr {
    match old {
        Some(old) => reduce.finish(reduce.of_two(reduce.term(old.expr(), dtype), totals), counts + 1, dtype),
        None => reduce.finish(totals.into(), counts, dtype),
    }
}

impl PreparedIndex {
    /// Prepares a vector of i32 or i64 for a dimension of this `size`. It waits for the device.
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index), with the value and its place, if an index is negative or not below `size`.
    #[track_caller]
    pub fn new(index: &Tensor, size: impl Int) -> Result<Self> {
        complete(Self::new_async(index, size))
    }

    /// The `async` form of [`new`](Self::new).
    #[track_caller]
    pub fn new_async(index: &Tensor, size: impl Int) -> impl Future<Output = Result<Self>> {
        index.device().call_async("PreparedIndex::new", async move {
            let (list, size) = (vector(index)?, layout::extents(&[size.wide()])?[0]);
            check_dtype(&list, "indices")?;
            check_count(list.numel(), "indices")?;
            if let Some(Outlier { place, value }) = Outlier::first(&list, size).await? {
                bail!(Index, "index {value}, at {place:?}, is outside a dimension of size {size}");
            }
            Self::of_valid(&list, size, true).await
        })
    }

    /// Unless `may_write_all` is set, an update touches only the slices that are named.
    async fn of_valid(list: &Tensor, size: usize, may_write_all: bool) -> Result<Self> {
        let ((order, sorted), count) = (sort(list, size)?, list.numel());
        if count == 0 {
            return Ok(Self { size, order, segments: None, starts: sorted, keys: None });
        }
        let (starts, keys) = if size <= count && may_write_all {
            (count_below(&sorted, 0, size + 1)?, None)
        } else {
            let [earlier, later] = sorted.neighbours()?;
            let runs = Marks::of_runs(&sorted, later.expr().ne(earlier)).await?;
            (runs.bounds.alias(), Some(sorted.taken(0, &runs.places()?)?))
        };
        let segments = Some(Segments::in_few_steps(starts.alias(), count).await?.guided(list.device())?);
        Ok(Self { size, order, segments, starts, keys })
    }

    /// Updates the slices of `dst` with those of `source`. Both have their indexed dimension first.
    async fn update(&self, dst: &Tensor, source: &Tensor, update: Update) -> Result<()> {
        let Some(segments) = self.segments.as_ref().filter(|_| source.numel() > 0) else { return Ok(()) };
        let [starts, ends] = self.starts.neighbours()?;
        let (counts, dtype) = (as_column(&ends, dst)? - as_column(&starts, dst)?, dst.dtype());
        let old = self.keys.as_ref().map_or(Ok(dst.alias()), |keys| dst.taken(0, keys))?;
        let new = match update {
            Update::Replace => source.taken(0, &self.order.taken(0, &(ends - 1).maximum(0).packed()?)?)?.into(),
            Update::Combine { reduce, include_self } => {
                // A kernel gathers the slices as it combines them, if it can see them all.
                let (target, bytes) = (dst.device().target(), source.layout().span().len() * dtype.size());
                let totals = match dtype == dtype.working() && (target.limits().is_none() || target.binds(bytes)) {
                    true => segments.fold(reduce.combine(), source, Some(&self.order)).await?,
                    false => {
                        let terms = reduce.term(source.taken(0, &self.order)?.into(), dtype).packed()?;
                        segments.fold(reduce.combine(), &terms, None).await?
                    }
                };
                combined(reduce, include_self.then_some(&old), totals, counts.clone(), dtype)
            }
        };
        match &self.keys {
            None => dst.assign(counts.gt(0).where_cond(new, dst)),
            Some(keys) => old.assign(new).and_then(|()| dst.put_(0, keys, &old)),
        }
    }
}

impl fmt::Debug for PreparedIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, device) = (self.order.numel(), self.order.device());
        f.debug_struct("PreparedIndex").field("len", &len).field("size", &self.size).field("device", device).finish()
    }
}

/// Adding by index. A bad index is refused as in [`index_select`](Self::index_select), before anything is written.
impl Tensor {
    /// Adds slice `i` of `source` to slice `index[i]` of this tensor, along `dim`.
    ///
    /// The slices for one index are summed in their own order and then added, so the bits are the same in every
    /// run. It sorts the indices, which a [`PreparedIndex`] does once for many calls. It takes working memory of up to a few
    /// times the size of `source`, which may overlap this tensor.
    ///
    /// # Errors
    /// Also as for [`assign`](Self::assign), except that nothing broadcasts.
    #[track_caller]
    pub fn index_add_(&self, dim: impl Int, index: &Self, source: &Self) -> Result<()> {
        complete(self.index_add_async_(dim, index, source))
    }

    /// The `async` form of [`index_add_`](Self::index_add_).
    #[track_caller]
    pub fn index_add_async_(&self, dim: impl Int, index: &Self, source: &Self) -> impl Future<Output = Result<()>> {
        self.device().call_async("index_add_", self.add_slices(dim, index, source))
    }

    /// [`index_add_`](Self::index_add_) on a contiguous copy of this tensor.
    #[track_caller]
    pub fn index_add(&self, dim: impl Int, index: &Self, source: &Self) -> Result<Self> {
        complete(self.index_add_async(dim, index, source))
    }

    /// The `async` form of [`index_add`](Self::index_add).
    #[track_caller]
    pub fn index_add_async(&self, dim: impl Int, index: &Self, source: &Self) -> impl Future<Output = Result<Self>> {
        self.device().call_async("index_add", async move {
            let result = self.expr().packed()?;
            result.add_slices(dim, index, source).await.map(|()| result)
        })
    }

    async fn add_slices(&self, dim: impl Int, index: &Self, source: &Self) -> Result<()> {
        let (dim, list) = (layout::dim_of(dim.wide(), self.shape())?, self.index_list(index)?);
        let [dst, source] = self.slices_to_add(dim, list.numel(), source)?;
        check_count(list.numel(), "indices")?;
        let (Checked { indices: list, were_valid }, size) = (Checked::new(self, dim, &list).await?, dst.shape()[0]);
        match were_valid {
            _ if source.numel() == 0 => Ok(()),
            None => Update::ADD.apply(&dst, &list, &source, true).await,
            Some(were_valid) => {
                let (order, sorted) = sort(&list, size)?;
                let terms = source.taken(0, &order)?.to_dtype(self.dtype().working())?;
                let (keys, sums) = Segments::sum_by_key_padded(&sorted, &terms, size).await?;
                drop(terms);
                // A key of -1 is padding, and stores nothing. Nor does any other, if an index was bad.
                let updated = dst.taken(0, &keys.maximum(0)?)?;
                updated.assign((updated.expr().to_dtype(sums.dtype()) + sums).to_dtype(dst.dtype()))?;
                dst.put_(0, &were_valid.where_cond(keys, -1).packed()?, &updated)
            }
        }
    }

    /// [`index_add_`](Self::index_add_) by indices that are already checked and sorted.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `index` was prepared for another size than that of `dim`, and otherwise as for
    /// `index_add_`.
    #[track_caller]
    pub fn index_add_prepared_(&self, dim: impl Int, index: &PreparedIndex, source: &Self) -> Result<()> {
        complete(self.index_add_prepared_async_(dim, index, source))
    }

    /// The `async` form of [`index_add_prepared_`](Self::index_add_prepared_).
    #[track_caller]
    pub fn index_add_prepared_async_(
        &self,
        dim: impl Int,
        index: &PreparedIndex,
        source: &Self,
    ) -> impl Future<Output = Result<()>> {
        self.device().call_async("index_add_prepared_", self.update_prepared(dim.wide(), index, source, Update::ADD))
    }

    pub(super) async fn update_prepared(
        &self,
        dim: i128,
        index: &PreparedIndex,
        source: &Self,
        update: Update,
    ) -> Result<()> {
        let dim = layout::dim_of(dim, self.shape())?;
        self.device().check_same(index.order.device())?;
        let [dst, source] = self.slices_to_add(dim, index.order.numel(), source)?;
        if dst.shape()[0] != index.size {
            bail!(
                Shape,
                "the indices were prepared for size {}, not for dimension {dim} of shape {:?}",
                index.size,
                self.shape()
            );
        }
        update.check(self.dtype())?;
        index.update(&dst, &source, update).await
    }

    /// Checks that `source` has `count` slices to add along `dim`, and gives both tensors with that dimension first.
    pub(super) fn slices_to_add(&self, dim: usize, count: usize, source: &Self) -> Result<[Self; 2]> {
        self.device().check_same(source.device())?;
        self.check_write(source.dtype(), self.shape())?;
        let (dst, slices) = (self.at_least_1d()?, source.at_least_1d()?);
        let mut needed = PerDim::from_slice(dst.shape());
        needed[dim] = count;
        if slices.shape() != &needed[..] {
            bail!(
                Shape,
                "{count} indices into dimension {dim} need a source of shape {needed:?}, not {:?}",
                source.shape()
            );
        }
        Ok([dst.movedim(dim, 0)?, slices.movedim(dim, 0)?])
    }
}

fn vector(index: &Tensor) -> Result<Tensor> {
    if index.rank() > 1 {
        bail!(Shape, "the index has shape {:?}, and must be a vector", index.shape());
    }
    index.at_least_1d()
}

/// Sorts valid indices for a dimension of this `size`. Returns the permutation, and the indices in their new order.
fn sort(list: &Tensor, size: usize) -> Result<(Tensor, Tensor)> {
    Keys::below(&linear(&[(list, 1)], 0, list.numel(), dtype_for(size), list.device())?, size as u64)?.sorted()
}
