//! The public view calls. Each gives the same storage another layout, which `base::layout` computes.

use super::Tensor;
use crate::{
    base::{
        args::{Int, Ints, SliceBound, dims_or_all},
        error::{Result, bail},
        layout::Layout,
    },
    observe::{call::named, copies::Reason},
};

/// Views. None copies, except that `reshape` and `flatten` do when they must.
///
/// Dimensions and indices count from the end when negative. One that is out of range gives a
/// [`Dim`](crate::ErrorKind::Dim) or [`Index`](crate::ErrorKind::Index) error.
impl Tensor {
    fn viewed(&self, op: &'static str, layout: Result<Layout>) -> Result<Self> {
        named(op, || Ok(self.with_layout(layout?)))
    }

    /// The same elements in the same order under another shape, in which one size may be `-1`.
    ///
    /// It succeeds whenever strides can express the shape, whether or not the tensor is contiguous.
    ///
    /// ```
    /// # use lockstride::{Backend, DType, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let left = Tensor::zeros([2, 4, 6], DType::F32, &device)?.narrow(2, 0, 3)?;
    /// assert_eq!(left.view([8, 3])?.strides(), [6, 1]);
    /// assert!(left.view([2, 12]).is_err()); // rows have gaps between them
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`View`](crate::ErrorKind::View), naming the dimensions that cannot merge, if it would take a
    /// copy. [`Shape`](crate::ErrorKind::Shape) if the number of elements differs.
    pub fn view(&self, shape: impl Ints) -> Result<Self> {
        self.viewed("view", self.layout.view(&shape.list()))
    }

    /// A [`view`](Self::view) if there is one, and otherwise a contiguous copy.
    ///
    /// [`reshape_would_copy`](Self::reshape_would_copy) tells which it will be, and
    /// [`shares_storage`](Self::shares_storage) which it was.
    #[track_caller]
    pub fn reshape(&self, shape: impl Ints) -> Result<Self> {
        named("reshape", || self.regrouped(&self.layout.infer(&shape.list())?))
    }

    /// Whether [`reshape`](Self::reshape) would have to copy.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if the number of elements differs.
    pub fn reshape_would_copy(&self, shape: impl Ints) -> Result<bool> {
        named("reshape_would_copy", || Ok(self.layout.regroup(&self.layout.infer(&shape.list())?).is_err()))
    }

    /// Joins the dimensions from `start_dim` to `end_dim`, inclusive, as [`reshape`](Self::reshape) would.
    #[track_caller]
    pub fn flatten(&self, start_dim: impl Int, end_dim: impl Int) -> Result<Self> {
        named("flatten", || self.regrouped(&self.layout.flattened(start_dim.wide(), end_dim.wide())?))
    }

    fn regrouped(&self, shape: &[usize]) -> Result<Self> {
        match self.layout.regroup(shape) {
            Ok(layout) => Ok(self.with_layout(layout)),
            Err(_) => self.copy_as(self.layout.to_row_major(), Reason::Reshape)?.view(shape),
        }
    }

    /// Repeats size-1 dimensions, and adds leading ones, with stride 0. `-1` keeps a size.
    pub fn expand(&self, shape: impl Ints) -> Result<Self> {
        self.viewed("expand", self.layout.expand(&shape.list()))
    }

    /// Swaps two dimensions.
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Result<Self> {
        self.viewed("transpose", self.layout.transpose(dim0.wide(), dim1.wide()))
    }

    /// Reorders the dimensions: dimension `i` of the result is `dims[i]` of this tensor.
    pub fn permute(&self, dims: impl Ints) -> Result<Self> {
        self.viewed("permute", self.layout.permute(&dims.list()))
    }

    /// Moves one dimension, or several, and keeps the order of the others.
    pub fn movedim(&self, source: impl Ints, destination: impl Ints) -> Result<Self> {
        self.viewed("movedim", self.layout.movedim(&source.list(), &destination.list()))
    }

    /// `length` indices of `dim`, from `start`. Unlike a [`slice`](Self::slice), they must all exist.
    pub fn narrow(&self, dim: impl Int, start: impl Int, length: impl Int) -> Result<Self> {
        self.viewed("narrow", self.layout.narrow(dim.wide(), start.wide(), length.wide()))
    }

    /// Python's `[start:end:step]` along `dim`. A negative step gives a negative stride, as in NumPy.
    ///
    /// ```
    /// # use lockstride::{Backend, DType, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let x = Tensor::arange(6, DType::I64, &device)?;
    /// assert_eq!(x.slice(0, 1, -1, 2)?.to_vec::<i64>()?, [1, 3]);
    /// assert_eq!(x.slice(0, None, None, -2)?.to_vec::<i64>()?, [5, 3, 1]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    pub fn slice(&self, dim: impl Int, start: impl SliceBound, end: impl SliceBound, step: impl Int) -> Result<Self> {
        self.viewed("slice", self.layout.slice(dim.wide(), start.bound(), end.bound(), step.wide()))
    }

    /// Fixes `dim` at `index` and removes it.
    pub fn select(&self, dim: impl Int, index: impl Int) -> Result<Self> {
        self.viewed("select", self.layout.select(dim.wide(), index.wide()))
    }

    /// Removes the given dimension, or dimensions, where the size is 1. `()` means all of them.
    pub fn squeeze(&self, dims: impl Ints) -> Result<Self> {
        self.viewed("squeeze", self.layout.squeeze(&dims_or_all(dims, self.rank())))
    }

    /// Inserts a dimension of size 1 at `dim`.
    pub fn unsqueeze(&self, dim: impl Int) -> Result<Self> {
        self.viewed("unsqueeze", self.layout.unsqueeze(dim.wide()))
    }

    /// Replaces `dim1` and `dim2` by a last dimension along their diagonal, `offset` above the main one.
    pub fn diagonal(&self, offset: impl Int, dim1: impl Int, dim2: impl Int) -> Result<Self> {
        self.viewed("diagonal", self.layout.diagonal(offset.wide(), dim1.wide(), dim2.wide()))
    }

    /// Windows of `size` along `dim`, `step` apart. A new last dimension runs through each window.
    pub fn unfold(&self, dim: impl Int, size: impl Int, step: impl Int) -> Result<Self> {
        self.viewed("unfold", self.layout.unfold(dim.wide(), size.wide(), step.wide()))
    }

    /// Any view of the storage with no negative stride. `offset` counts from the storage's start.
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index) if it reaches outside the storage.
    pub fn as_strided(&self, shape: impl Ints, strides: impl Ints, offset: impl Int) -> Result<Self> {
        let first = self.buffer.foreign().map_or(0, |access| access.margin / self.dtype().size());
        let layout = Layout::strided(&shape.list(), &strides.list(), offset.wide(), self.capacity());
        let layout = layout.and_then(|layout| match layout.offset() {
            offset if offset < first && layout.numel() > 0 => {
                bail!(Index, "offset {offset} lies before the foreign memory, which starts at position {first}")
            }
            _ => Ok(layout),
        });
        self.viewed("as_strided", layout)
    }
}
