//! Taking a batch out of a sparse tensor, and joining sparse tensors.

use std::borrow::Borrow;

use super::{Pattern, SparseTensor, copying};
use crate::{
    base::{
        args::Int,
        dtype::DType,
        error::{Result, bail},
        layout::{self, PerDim},
    },
    observe::{call::named, copies::Reason},
    tensor::{
        Tensor,
        expr::Expr,
        index::{self, Marks, check_alike, check_count, check_shapes},
    },
};

/// Selecting and joining. Each result has its own copy of the entries, and operands must have one dtype and one device.
impl SparseTensor {
    /// Fixes `dim` at `index` and removes it, as when taking one matrix out of a batch. It waits for the device.
    #[track_caller]
    pub fn select(&self, dim: impl Int, index: impl Int) -> Result<Self> {
        self.device().block_on("select", self.select_async(dim, index))
    }

    pub(crate) async fn select_async(&self, dim: impl Int, index: impl Int) -> Result<Self> {
        let (dim, index) = (layout::dim_of(dim.wide(), &self.shape)?, index.wide());
        let Some(&size) = self.shape.get(dim) else { bail!(Dim, "a tensor of shape [] has no dimension") };
        if !(-(size as i128)..size as i128).contains(&index) {
            bail!(Index, "index {index} is outside dimension {dim} of shape {:?}, whose size is {size}", self.shape);
        }
        let marks = Marks::of(self.coordinates(dim).expr().eq(index.rem_euclid(size as i128) as i64)).await?;
        let (places, gone) = (marks.places()?, self.order[dim]);
        let kept = || (0..self.rank()).filter(|&own| own != gone);
        let shape: PerDim<_> = kept().map(|own| self.pattern.shape[own]).collect();
        let coordinates = kept().map(|own| self.pattern.coordinates[own].taken(0, &places)).collect::<Result<_>>()?;
        let values = copying(Reason::Requested, self.dtype(), marks.count, || self.values.stored.taken(0, &places))?;
        let order = self.order.iter().filter(|&&own| own != gone).map(|&own| own - usize::from(own > gone));
        Ok(Self::new(Pattern::new(&shape, marks.count, coordinates, self.device())?, values).reordered(order))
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
