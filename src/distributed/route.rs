//! Fetches listed slices of a sharded tensor from their owners, for `index_select` and for sparse products.

use std::ops::Range;

use super::{Group, Sharded, split::Split};
use crate::{
    autograd::{Share, Step, TensorLike},
    base::{
        args::Int,
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout,
    },
    tensor::{
        Tensor,
        index::{self, Outlier},
    },
};

/// Which slices each member sends to each. It is worked out once, and serves any tensor with the same cuts.
pub(super) struct Route {
    group: Group,
    /// For each rank, where the slices that it sends lie among those that this member wants.
    wanted: Vec<Range<usize>>,
    /// The indices into this member's shard that the ranks want, one rank after another, and where each rank's lie in that list.
    lent: Tensor,
    lent_to: Vec<Range<usize>>,
    /// For each rank, the slices that it wants if they are consecutive, which can be sent from a view.
    runs: Vec<Option<Range<usize>>>,
}

/// How many of the `sorted` indices lie below each of `bounds`.
pub(super) fn count_below(sorted: &Tensor, bounds: impl Iterator<Item = usize>) -> Result<Vec<usize>> {
    let bounds = Vec::from_iter(bounds.map(|bound| bound as i64));
    let bounds = Tensor::from_slice(&bounds, bounds.len(), sorted.device())?.to_dtype(sorted.dtype())?;
    Ok(sorted.searchsorted(&bounds, false)?.to_vec::<i64>()?.into_iter().map(|count| count as usize).collect())
}

/// For each rank of `split`, the part of a `sorted` list of indices that it owns.
pub(super) fn by_owner(sorted: &Tensor, split: &Split) -> Result<Vec<Range<usize>>> {
    let ends = count_below(sorted, split.ranges.iter().map(|range| range.end))?;
    Ok([0].iter().chain(&ends).zip(&ends).map(|(&start, &end)| start..end).collect())
}

/// Checks a user's indices into dimension `dim` of `shape`, and gives them in the dtype that the lists of this module have.
pub(super) fn checked(indices: &Tensor, shape: &[usize], dim: usize) -> Result<Tensor> {
    index::check_dtype(indices, "indices")?;
    if let Some(Outlier { place, value }) = complete(Outlier::first(indices, shape[dim]))? {
        bail!(Index, "index {value}, at {place:?} of this rank's list, is outside dimension {dim} of shape {shape:?}");
    }
    indices.to_dtype(index::dtype_for(shape[dim]))
}

impl Route {
    /// The route by which this member gets the slices at `indices`, which are valid and sorted.
    pub(super) fn new(split: &Split, indices: &Tensor) -> Result<Self> {
        let (group, wanted) = (&split.group, by_owner(indices, split)?);
        let lent_to = group.trade_counts(&|rank| wanted[rank].len())?;
        let lent = group.exchange_slices(indices, 0, [&wanted, &lent_to])?.sub(split.own().start)?;
        let run = |place: &Range<usize>| {
            let list = lent.narrow(0, place.start, place.len())?;
            let [before, after] = list.neighbours()?;
            if place.is_empty() || !(after - before).eq(1).all((), false)?.item::<bool>()? {
                return Ok(None);
            }
            let first = list.select(0, 0)?.to_dtype(DType::I64)?.item::<i64>()? as usize;
            Ok(Some(first..first + place.len()))
        };
        Ok(Self { runs: lent_to.iter().map(run).collect::<Result<_>>()?, group: group.clone(), wanted, lent, lent_to })
    }

    /// The wanted slices along `dim`, in the order of their indices.
    pub(super) fn fetch(&self, local: &Tensor, dim: usize) -> Result<Tensor> {
        let part = |rank: usize| match (&self.runs[rank], &self.lent_to[rank]) {
            (Some(run), _) => local.narrow(dim, run.start, run.len()),
            (None, place) => local.taken(dim, &self.lent.narrow(0, place.start, place.len())?),
        };
        self.group.exchange_along(local, dim, &part, &self.wanted)
    }
}

impl<T: TensorLike> Sharded<T> {
    /// As [`Tensor::index_select`], by a vector of indices into the whole tensor. The result is split along `dim`, with the cuts of `index`.
    ///
    /// One slice is sent for each index that another member owns, and one comes back for its gradient.
    #[doc(alias = "embedding")]
    #[track_caller]
    pub fn index_select(&self, dim: impl Int, index: &Sharded) -> Result<Self> {
        self.group().call("index_select", &(self, dim.wide(), index), || {
            self.group().check_same(index.group())?;
            let dim = layout::dim_of(dim.wide(), self.shape())?;
            if index.shape().len() != 1 {
                bail!(Shape, "the index has shape {:?}, and must be a vector", index.shape());
            }
            let table = if dim == self.split_dim() { self.clone() } else { self.along(dim)? };
            let (sorted, places) = checked(&index.local, self.shape(), dim)?.sort(0, false)?;
            let route = Route::new(&table.split, &sorted)?;
            let fetched = route.fetch(table.local.value(), dim)?;
            let out = Tensor::unwritten(fetched.layout().clone(), fetched.dtype(), fetched.device())?;
            out.put_(dim, &places, &fetched)?;
            // The sort is stable and the ranks' slices arrive in turn, so each slice's gradients are added in the order of the whole index.
            let rule = move |g: &Tensor, []: [&Tensor; 0]| {
                let Route { group, wanted, lent, lent_to, .. } = &route;
                let returned = group.call("index_select", &dim, || {
                    group.exchange_slices(&g.taken(dim, &places)?, dim, [wanted, lent_to])
                })?;
                Ok(Share::slices(dim, lent, returned))
            };
            let local = T::recorded(out, |_| Ok(Step::default().rule(table.local.input().source, [], rule)))?;
            Ok(Self::new(index.split.for_shape(self.shape(), dim), local))
        })
    }
}
