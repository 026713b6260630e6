//! Where a tensor is cut, and how its shards move to other cuts.

use std::{fmt, ops::Range, sync::Arc};

use super::{Group, exchange::Arrival};
use crate::{
    base::{
        error::{Result, bail},
        layout::{self, Layout, PerDim},
        portion::Portion,
    },
    tensor::Tensor,
};

/// A whole shape, and the indices that each rank has along one of its dimensions.
///
/// The ranges of a user's tensor follow each other in the order of the ranks. Those of a step in between may be reversed, and those
/// that shards move to may overlap.
#[derive(Clone)]
pub(super) struct Split {
    pub group: Group,
    pub shape: PerDim<usize>,
    pub dim: usize,
    pub ranges: Arc<[Range<usize>]>,
}

/// Resolves a user's dimension to split along.
pub(super) fn dim_to_split(dim: i128, shape: &[usize]) -> Result<usize> {
    if shape.is_empty() {
        bail!(Dim, "a scalar has no dimension to split");
    }
    layout::dim_of(dim, shape)
}

impl Split {
    /// The library's own cuts.
    pub(super) fn even(group: &Group, shape: &[usize], dim: usize) -> Self {
        let ranges = (0..group.size()).map(|rank| Portion { rank, size: group.size() }.range(shape[dim])).collect();
        Self { group: group.clone(), shape: shape.into(), dim, ranges }
    }

    /// The cuts between shards that the members already have, where this member's has `local` as its shape.
    pub(super) fn of_shards(group: &Group, local: &[usize], dim: usize) -> Result<Self> {
        let mut sizes = PerDim::from_iter(local.iter().map(|&size| size as i128));
        sizes[dim] = -1;
        let ranges = group.jointly(&format!("shape {sizes:?}"), || group.trade_counts(&|_| local[dim]))?;
        sizes[dim] = ranges[ranges.len() - 1].end as i128;
        Ok(Self { group: group.clone(), shape: layout::extents(&sizes)?, dim, ranges: ranges.into() })
    }

    pub(super) fn len(&self) -> usize {
        self.shape[self.dim]
    }

    pub(super) fn own(&self) -> Range<usize> {
        self.ranges[self.group.rank()].clone()
    }

    pub(super) fn local_shape(&self) -> PerDim<usize> {
        let mut shape = self.shape.clone();
        shape[self.dim] = self.own().len();
        shape
    }

    /// This member's part of a whole tensor, as a view.
    pub(super) fn part_of(&self, whole: &Tensor) -> Result<Tensor> {
        whole.narrow(self.dim, self.own().start, self.own().len())
    }

    /// This member's part of a layout, whose positions are then those of its elements in the whole.
    pub(super) fn part_of_layout(&self, whole: &Layout) -> Result<Layout> {
        whole.narrow(self.dim as i128, self.own().start as i128, self.own().len() as i128)
    }

    /// The same ranges along `dim` of another shape, whose size there is ignored.
    pub(super) fn for_shape(&self, shape: &[usize], dim: usize) -> Self {
        let mut shape = PerDim::from_slice(shape);
        shape[dim] = self.len();
        Self { shape, dim, ..self.clone() }
    }

    pub(super) fn with_ranges(&self, range: impl Fn(usize) -> Range<usize>) -> Self {
        Self { ranges: (0..self.ranges.len()).map(range).collect(), ..self.clone() }
    }

    /// Applies `new` to every cut, and to the dimension's size.
    pub(super) fn with_cuts(&self, new: impl Fn(usize) -> usize) -> Self {
        let mut split = self.with_ranges(|rank| new(self.ranges[rank].start)..new(self.ranges[rank].end));
        split.shape[self.dim] = new(self.len());
        split
    }

    /// Moves each inner cut to the nearest multiple of `unit`.
    pub(super) fn aligned(&self, unit: usize) -> Self {
        self.with_cuts(|cut| if cut == self.len() { cut } else { ((cut + unit / 2) / unit * unit).min(self.len()) })
    }

    pub(super) fn transposed(&self, dims: [usize; 2]) -> Self {
        let mut split = self.clone();
        split.shape.swap(dims[0], dims[1]);
        split.dim = dims.iter().position(|&dim| dim == self.dim).map_or(self.dim, |at| dims[1 - at]);
        split
    }

    /// Moves shards with these cuts to those of `target`, which has the same shape. Shards that are there already are not copied.
    pub(super) fn moved(&self, local: &Tensor, target: &Self) -> Result<Tensor> {
        let (own, wanted) = (self.own(), target.own());
        let slices = |dim, range: Range<usize>| local.narrow(dim, range.start, range.len());
        if self.dim != target.dim {
            let arrival =
                Arrival { shape: &target.local_shape(), dtype: local.dtype(), dim: self.dim, places: &self.ranges };
            let part = |rank: usize| slices(target.dim, target.ranges[rank].clone());
            return self.group.exchange(&format!("{self:?} to {target:?}"), &part, arrival);
        }
        if self.ranges == target.ranges {
            return Ok(local.alias());
        }
        let places = Vec::from_iter(self.ranges.iter().map(|range| within(range, &wanted)));
        let part = |rank: usize| slices(self.dim, within(&target.ranges[rank], &own));
        self.group.exchange_along(local, self.dim, &part, &places)
    }

    /// Gives every member the whole tensor.
    pub(super) fn gathered(&self, local: &Tensor) -> Result<Tensor> {
        self.moved(local, &self.with_ranges(|_| 0..self.len()))
    }

    /// Moves a shard to a matrix that is split by rows. The dimensions `rows` of the whole number its rows, and the others its columns.
    pub(super) fn as_matrix(&self, local: &Tensor, rows: &[usize]) -> Result<(Self, Tensor)> {
        let first = rows.iter().position(|&dim| dim == self.dim || self.shape[dim] != 1).unwrap_or(0);
        let by_first =
            if self.dim == rows[first] { self.clone() } else { Self::even(&self.group, &self.shape, rows[first]) };
        let columns = PerDim::from_iter((0..self.shape.len()).filter(|dim| !rows.contains(dim)));
        let count = |dims: &[usize]| dims.iter().map(|&dim| self.shape[dim]).product::<usize>();
        let split = by_first.for_shape(&[0, count(&columns)], 0).with_cuts(|cut| cut * count(&rows[first + 1..]));
        let matrix =
            self.moved(local, &by_first)?.permute([rows, &columns].concat())?.reshape(&split.local_shape()[..])?;
        Ok((split, matrix))
    }
}

/// The part of `range` that lies in `outer`, counted from the start of `outer`.
pub(super) fn within(range: &Range<usize>, outer: &Range<usize>) -> Range<usize> {
    let inside = |index: usize| index.clamp(outer.start, outer.end) - outer.start;
    inside(range.start)..inside(range.end)
}

/// It prints the same in all members.
impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} split along {} as {:?}", self.shape, self.dim, self.ranges)
    }
}
