//! Taking a batch or some rows out of a sparse tensor, and joining sparse tensors.

use std::borrow::Borrow;

use super::{Pattern, SparseTensor, copying};
use crate::{
    base::{
        args::Int,
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout::{self, Layout, PerDim},
    },
    observe::{call::named, copies::Reason},
    tensor::{
        Tensor,
        expr::Expr,
        index::{self, Marks, Outlier, check_alike, check_count, check_shapes},
    },
};

/// Selecting and joining. Each result has its own copy of the entries, and operands must have one dtype and one device.
impl SparseTensor {
    /// Fixes `dim` at `index` and removes it, as when taking one matrix out of a batch. It waits for the device.
    #[track_caller]
    pub fn select(&self, dim: impl Int, index: impl Int) -> Result<Self> {
        complete(self.select_async(dim, index))
    }

    /// The `async` form of [`select`](Self::select).
    #[track_caller]
    pub fn select_async(&self, dim: impl Int, index: impl Int) -> impl Future<Output = Result<Self>> {
        self.device().call_async("select", async move {
            let (dim, index) = (layout::dim_of(dim.wide(), &self.shape)?, index.wide());
            let Some(&size) = self.shape.get(dim) else { bail!(Dim, "a tensor of shape [] has no dimension") };
            if !(-(size as i128)..size as i128).contains(&index) {
                bail!(
                    Index,
                    "index {index} is outside dimension {dim} of shape {:?}, whose size is {size}",
                    self.shape
                );
            }
            let marks = Marks::of(self.coordinates(dim).expr().eq(index.rem_euclid(size as i128) as i64)).await?;
            let (places, gone) = (marks.places()?, self.order[dim]);
            let kept = || (0..self.rank()).filter(|&own| own != gone);
            let shape: PerDim<_> = kept().map(|own| self.pattern.shape[own]).collect();
            let coordinates =
                kept().map(|own| self.pattern.coordinates[own].taken(0, &places)).collect::<Result<_>>()?;
            let values =
                copying(Reason::Requested, self.dtype(), marks.count, || self.values.stored.taken(0, &places))?;
            let order = self.order.iter().filter(|&&own| own != gone).map(|&own| own - usize::from(own > gone));
            Ok(Self::new(Pattern::new(&shape, marks.count, coordinates, self.device())?, values).reordered(order))
        })
    }

    /// The slices along `dim` that a vector of indices names, such as the rows of a mini-batch of nodes. The indices are as for
    /// [`Tensor::index_select`], and may repeat. It waits for the device.
    #[track_caller]
    pub fn index_select(&self, dim: impl Int, index: &Tensor) -> Result<Self> {
        complete(self.index_select_async(dim, index))
    }

    /// The `async` form of [`index_select`](Self::index_select).
    #[track_caller]
    pub fn index_select_async(&self, dim: impl Int, index: &Tensor) -> impl Future<Output = Result<Self>> {
        self.device().call_async("index_select", self.slices(dim.wide(), index))
    }

    async fn slices(&self, dim: i128, index: &Tensor) -> Result<Self> {
        let dim = layout::dim_of(dim, &self.shape)?;
        self.device().check_same(index.device())?;
        index::check_dtype(index, "indices")?;
        if index.rank() > 1 || self.rank() == 0 {
            bail!(
                Shape,
                "shape {:?} must have a dimension, and the index, of shape {:?}, must be a vector",
                self.shape,
                index.shape()
            );
        }
        let (list, size) = (index.view(index.numel())?, self.shape[dim]);
        check_count(list.numel(), "indices")?;
        if let Some(Outlier { place, value }) = Outlier::first(&list, size).await? {
            bail!(
                Index,
                "index {value}, at {place:?}, is outside dimension {dim} of shape {:?}, whose size is {size}",
                self.shape
            );
        }
        let moved = self.reordered([dim].into_iter().chain((0..self.rank()).filter(|&other| other != dim)));
        // Searching keeps the memory to that of the entries, whatever the size of the dimension.
        let own = moved.sorted(moved.coordinates(0))?;
        let wanted = list.to_dtype(own.dtype())?;
        let [starts, ends] = [false, true].map(|right| own.searchsorted(&wanted, right)?.to_dtype(DType::I32));
        let [rows, mut places] = expanded(&starts?, &ends?).await?;
        if let Some(sorting) = self.pattern.places(&moved.order)? {
            places = sorting.taken(0, &places)?;
        }
        let (count, mut shape) = (places.numel(), moved.shape.clone());
        shape[0] = list.numel();
        let others = (1..self.rank()).map(|other| moved.coordinates(other).taken(0, &places));
        let pattern =
            Pattern::new(&shape, count, [Ok(rows)].into_iter().chain(others).collect::<Result<_>>()?, self.device())?;
        let values = copying(Reason::Requested, self.dtype(), count, || self.values.stored.taken(0, &places))?;
        Ok(Self::new(pattern, values).reordered((1..=dim).chain([0]).chain(dim + 1..self.rank())))
    }

    /// Joins tensors of one shape along a new dimension `dim`. They may differ in their number of entries.
    #[track_caller]
    pub fn stack(tensors: &[impl Borrow<Self>], dim: impl Int) -> Result<Self> {
        let parts: Vec<&Self> = tensors.iter().map(Borrow::borrow).collect();
        named("stack", || {
            check_parts(&parts)?;
            check_shapes(parts.iter().map(|part| part.shape()))?;
            let sizes = [parts.len()].into_iter().chain(parts[0].shape.iter().copied()).map(|size| size as i128);
            let shape = layout::extents(&sizes.collect::<PerDim<_>>())?;
            let dim = layout::wrap_dim(dim.wide(), shape.len())?;
            let batches = Self::chained(&parts, &shape, |number, part, dim| match dim {
                0 => Ok(number.into()),
                _ => Ok(part.sorted(part.coordinates(dim - 1))?.into()),
            })?;
            Ok(batches.reordered((1..=dim).chain([0]).chain(dim + 1..shape.len())))
        })
    }

    /// The block-diagonal matrix of `matrices`, which may have any shapes. Many small graphs then multiply as one.
    #[track_caller]
    pub fn block_diag(matrices: &[impl Borrow<Self>]) -> Result<Self> {
        let parts: Vec<&Self> = matrices.iter().map(Borrow::borrow).collect();
        named("block_diag", || {
            check_parts(&parts)?;
            let mut corners = vec![[0i128; 2]];
            for (at, part) in parts.iter().enumerate() {
                let &[rows, columns] = part.shape() else {
                    bail!(Shape, "tensor {at} has shape {:?}, and must be a matrix", part.shape)
                };
                corners.push([corners[at][0] + rows as i128, corners[at][1] + columns as i128]);
            }
            let shape = layout::extents(&corners[parts.len()])?;
            Self::chained(&parts, &shape, |number, part, dim| {
                let own = part.sorted(part.coordinates(dim))?.expr().to_dtype(index::dtype_for(shape[dim]));
                Ok(own + corners[number][dim] as i64)
            })
        })
    }

    /// Concatenates the parts' entries. `coordinates` gives a part's new coordinates along a dimension, and must leave
    /// the whole sorted.
    fn chained(
        parts: &[&Self],
        shape: &[usize],
        coordinates: impl Fn(usize, &Self, usize) -> Result<Expr>,
    ) -> Result<Self> {
        let (device, count) = (parts[0].device(), parts.iter().map(|part| part.nnz()).sum());
        device.atomically(|| {
            let list = |dim| joined(parts, index::dtype_for(shape[dim]), |number, part| coordinates(number, part, dim));
            let pattern = Pattern::derived(shape, count, list, device)?;
            let values = || joined(parts, parts[0].dtype(), |_, part| Ok(part.sorted(&part.values.stored)?.into()));
            Ok(Self::new(pattern, copying(Reason::Requested, parts[0].dtype(), count, values)?))
        })
    }
}

/// Lists the numbers in each range from `starts[i]` to `ends[i]`, one range after the other. Returns the `i` of each, and the numbers. All
/// are i32, and it waits for the device.
pub(super) async fn expanded(starts: &Tensor, ends: &Tensor) -> Result<[Tensor; 2]> {
    let lengths = (ends - starts).packed()?;
    let total = lengths.total_count("entries").await?;
    let after = lengths.running_count(0, false)?;
    let owners = index::count_below(&after, 1, total)?;
    let numbers =
        (ends - after).packed()?.taken(0, &owners)? + Expr::position(Layout::of(&[total])?).to_dtype(DType::I32);
    Ok([owners, numbers.packed()?])
}

pub(super) fn check_parts(parts: &[&SparseTensor]) -> Result<()> {
    check_alike(parts.iter().map(|part| (part.dtype(), part.device())))?;
    check_count(parts.iter().fold(0, |count: usize, part| count.saturating_add(part.nnz())), "entries")
}

/// Concatenates the vectors that `list` gives for each part and its index.
pub(super) fn joined(
    parts: &[&SparseTensor],
    dtype: DType,
    list: impl Fn(usize, &SparseTensor) -> Result<Expr>,
) -> Result<Tensor> {
    let (result, mut start) = (index::list(parts.iter().map(|part| part.nnz()).sum(), dtype, parts[0].device())?, 0);
    for (number, part) in parts.iter().enumerate() {
        result.narrow(0, start, part.nnz())?.assign(list(number, part)?)?;
        start += part.nnz();
    }
    Ok(result)
}
