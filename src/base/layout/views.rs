//! The views that always exist when their arguments are valid. Meanings are PyTorch's.

use super::{Layout, PerDim, dim_of, distinct_dims, sizes, wrap_dim};
use crate::base::error::{Result, bail};

impl Layout {
    fn dim(&self, dim: i128) -> Result<usize> {
        dim_of(dim, &self.shape)
    }

    /// Resolves a dimension to index into, and returns it with its size. A scalar has none.
    fn axis(&self, dim: i128) -> Result<(usize, i128)> {
        if self.rank() == 0 {
            bail!(Dim, "a tensor of shape [] has no dimension {dim}");
        }
        let dim = self.dim(dim)?;
        Ok((dim, self.shape[dim] as i128))
    }

    fn reordered(&self, order: &[usize]) -> Self {
        Self {
            shape: order.iter().map(|&dim| self.shape[dim]).collect(),
            strides: order.iter().map(|&dim| self.strides[dim]).collect(),
            offset: self.offset,
        }
    }

    fn without(mut self, dim: usize) -> Self {
        self.shape.remove(dim);
        self.strides.remove(dim);
        self
    }

    /// `len` indices of `dim`, from `start` and `step` apart.
    fn cut(&self, dim: usize, start: i128, len: i128, step: i128) -> Result<Self> {
        let mut dims = self.dims();
        let stride = dims[dim].1;
        dims[dim] = (len, stride * step);
        Self::from_dims(&dims, self.offset as i128 + start * stride)
    }

    pub(crate) fn transpose(&self, dim0: i128, dim1: i128) -> Result<Self> {
        let (dim0, dim1) = (self.dim(dim0)?, self.dim(dim1)?);
        let mut order: PerDim<usize> = (0..self.rank()).collect();
        if dim0 != dim1 {
            order.swap(dim0, dim1);
        }
        Ok(self.reordered(&order))
    }

    pub(crate) fn permute(&self, dims: &[i128]) -> Result<Self> {
        if dims.len() != self.rank() {
            bail!(Dim, "{dims:?} must name each of the {} dimensions of shape {:?}", self.rank(), self.shape);
        }
        Ok(self.reordered(&distinct_dims(dims, &self.shape)?))
    }

    pub(crate) fn movedim(&self, source: &[i128], destination: &[i128]) -> Result<Self> {
        if source.len() != destination.len() {
            bail!(Dim, "source {source:?} and destination {destination:?} differ in length");
        }
        let (source, destination) = (distinct_dims(source, &self.shape)?, distinct_dims(destination, &self.shape)?);
        let mut unmoved = (0..self.rank()).filter(|dim| !source.contains(dim));
        let order: PerDim<usize> = (0..self.rank())
            .filter_map(|place| match destination.iter().position(|&dim| dim == place) {
                Some(at) => Some(source[at]),
                None => unmoved.next(),
            })
            .collect();
        Ok(self.reordered(&order))
    }

    pub(crate) fn expand(&self, shape: &[i128]) -> Result<Self> {
        let refuse = |why: String| bail!(Shape, "shape {:?} cannot expand to {shape:?}: {why}", self.shape);
        let Some(added) = shape.len().checked_sub(self.rank()) else {
            return refuse("that has fewer dimensions".into());
        };
        if shape[..added].contains(&-1) {
            return refuse("a new dimension has no size for -1 to keep".into());
        }
        let mut dims: PerDim<_> = shape[..added].iter().map(|&size| (size, 0)).collect();
        for (dim, ((size, stride), &wanted)) in self.dims().into_iter().zip(&shape[added..]).enumerate() {
            dims.push(match size {
                _ if wanted == size || wanted == -1 => (size, stride),
                1 => (wanted, 0),
                _ => return refuse(format!("dimension {dim} has size {size}, and only size 1 expands")),
            });
        }
        // As in PyTorch, a new dimension that stays 1 steps over the next.
        for dim in (0..added).rev().filter(|&dim| shape[dim] == 1 && self.rank() > 0) {
            dims[dim].1 = dims[dim + 1].0.saturating_mul(dims[dim + 1].1);
        }
        Self::from_dims(&dims, self.offset as i128)
    }

    pub(crate) fn narrow(&self, dim: i128, start: i128, length: i128) -> Result<Self> {
        let (dim, size) = self.axis(dim)?;
        let first = if start < 0 { start + size } else { start };
        if first < 0 || length < 0 || first + length > size {
            bail!(Index, "start {start} and length {length} do not fit dimension {dim} of shape {:?}", self.shape);
        }
        self.cut(dim, first, length, 1)
    }

    pub(crate) fn slice(&self, dim: i128, start: Option<i128>, end: Option<i128>, step: i128) -> Result<Self> {
        let (dim, size) = self.axis(dim)?;
        let (from, to) = match step {
            0 => bail!(Argument, "the step cannot be 0"),
            1.. => (0, size),
            _ => (size - 1, -1),
        };
        let place = |at: i128| (if at < 0 { at + size } else { at }).clamp(from.min(to), from.max(to));
        let (start, end) = (start.map_or(from, place), end.map_or(to, place));
        let len = (((end - start) * step.signum()).max(0) + step.abs() - 1) / step.abs();
        self.cut(dim, if len == 0 && step < 0 { 0 } else { start }, len, step)
    }

    pub(crate) fn select(&self, dim: i128, index: i128) -> Result<Self> {
        let (dim, size) = self.axis(dim)?;
        if !(-size..size).contains(&index) {
            bail!(Index, "index {index} is outside dimension {dim} of shape {:?}", self.shape);
        }
        Ok(self.cut(dim, index.rem_euclid(size), 1, 1)?.without(dim))
    }

    pub(crate) fn squeeze(&self, dims: &[i128]) -> Result<Self> {
        let dims = distinct_dims(dims, &self.shape)?;
        let kept: PerDim<usize> = (0..self.rank()).filter(|dim| self.shape[*dim] != 1 || !dims.contains(dim)).collect();
        Ok(self.reordered(&kept))
    }

    pub(crate) fn unsqueeze(&self, dim: i128) -> Result<Self> {
        let dim = wrap_dim(dim, self.rank() + 1)?;
        let mut dims = self.dims();
        let stride = dims.get(dim).map_or(1, |(size, stride)| size * stride);
        dims.insert(dim, (1, stride));
        Self::from_dims(&dims, self.offset as i128)
    }

    pub(crate) fn diagonal(&self, offset: i128, dim1: i128, dim2: i128) -> Result<Self> {
        let pair = distinct_dims(&[dim1, dim2], &self.shape)?;
        let mut dims = self.dims();
        let ((rows, down), (columns, across)) = (dims[pair[0]], dims[pair[1]]);
        let (row, column) = ((-offset).max(0), offset.max(0));
        let len = (rows - row).min(columns - column).max(0);
        dims.remove(pair[0].max(pair[1]));
        dims.remove(pair[0].min(pair[1]));
        dims.push((len, down + across));
        let skipped = if len == 0 { 0 } else { row * down + column * across };
        Self::from_dims(&dims, self.offset as i128 + skipped)
    }

    pub(crate) fn unfold(&self, dim: i128, size: i128, step: i128) -> Result<Self> {
        let dim = self.dim(dim)?;
        let mut dims = self.dims();
        let (len, stride) = dims.get(dim).copied().unwrap_or((1, 1));
        if step <= 0 {
            bail!(Argument, "the step is {step}, and must be positive");
        }
        if !(0..=len).contains(&size) {
            bail!(Shape, "a window of size {size} does not fit dimension {dim} of shape {:?}", self.shape);
        }
        if let Some(windows) = dims.get_mut(dim) {
            *windows = ((len - size) / step + 1, stride * step);
        }
        dims.push((size, stride));
        Self::from_dims(&dims, self.offset as i128)
    }

    /// A layout with arbitrary strides, checked to lie inside a storage of `capacity` elements.
    pub(crate) fn strided(shape: &[i128], strides: &[i128], offset: i128, capacity: usize) -> Result<Self> {
        if shape.len() != strides.len() {
            bail!(Shape, "shape {shape:?} and strides {strides:?} differ in length");
        }
        if strides.iter().chain([&offset]).any(|&value| !(0..=isize::MAX as i128).contains(&value)) {
            bail!(
                Argument,
                "strides {strides:?} and offset {offset} must lie between 0 and {}; `slice` with a negative \
                 step reverses a dimension",
                isize::MAX
            );
        }
        let dims: PerDim<_> = shape.iter().copied().zip(strides.iter().copied()).collect();
        if !sizes(shape)?.contains(&0) {
            let last = offset + dims.iter().map(|(size, stride)| (size - 1) * stride).sum::<i128>();
            if last >= capacity as i128 {
                bail!(
                    Index,
                    "shape {shape:?} with strides {strides:?} and offset {offset} reaches position {last}, \
                     but the storage holds {capacity} elements"
                );
            }
        }
        Self::from_dims(&dims, offset)
    }
}
