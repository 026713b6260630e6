//! The view rule: when strides can express a new shape, and which strides do.

use std::fmt;

use super::{Layout, PerDim, sizes, wrap_dim};
use crate::base::error::{Result, bail, error};

/// Why a view failed: two dimensions that the new shape would merge, though the outer stride is not the inner size
/// times the inner stride.
#[derive(Debug)]
pub(crate) struct Seam<'a> {
    layout: &'a Layout,
    outer: usize,
    inner: usize,
}

impl Layout {
    /// Checks that `shape` holds this layout's number of elements, and infers its `-1`, if any.
    pub(crate) fn infer(&self, shape: &[i128]) -> Result<PerDim<usize>> {
        let mut open = (0..shape.len()).filter(|&dim| shape[dim] == -1);
        let (open, second) = (open.next(), open.next());
        if second.is_some() {
            bail!(Shape, "shape {shape:?} has more than one -1, and only one size can be inferred");
        }
        let given: PerDim<i128> = shape.iter().map(|&size| if size == -1 { 1 } else { size }).collect();
        let mut sizes = sizes(&given)?;
        let (numel, known) = (self.numel(), sizes.iter().product::<usize>());
        match open {
            Some(_) if known == 0 && numel == 0 => {
                bail!(Shape, "the -1 in shape {shape:?} could be any size, because the tensor has no elements")
            }
            Some(dim) if known > 0 && numel.is_multiple_of(known) => sizes[dim] = numel / known,
            None if known == numel => {}
            _ => bail!(Shape, "shape {shape:?} cannot hold the {numel} elements of shape {:?}", self.shape),
        }
        Ok(sizes)
    }

    /// The shape with the dimensions from `start` to `end`, inclusive, joined.
    pub(crate) fn flattened(&self, start: i128, end: i128) -> Result<PerDim<usize>> {
        let (first, last) = (wrap_dim(start, self.rank())?, wrap_dim(end, self.rank())?);
        if first > last {
            bail!(Dim, "start_dim {start} comes after end_dim {end} in shape {:?}", self.shape);
        }
        let mut shape = self.shape.clone();
        let joined = shape.drain(first..self.rank().min(last + 1)).product();
        shape.insert(first, joined);
        Ok(shape)
    }

    /// The same elements in the same order under `shape`, which must hold as many.
    pub(crate) fn regroup(&self, shape: &[usize]) -> Result<Self, Seam<'_>> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        let mut view = Self { offset: self.offset, ..Self::packed(shape.into(), (0..shape.len()).rev()) };
        if self.is_contiguous() {
            return Ok(view);
        }
        // Work outwards. `run` elements lie `stride` apart and are not yet given to a new dimension.
        let mut old = (0..self.rank()).rev().filter(|&dim| self.shape[dim] > 1);
        let (mut run, mut stride, mut inner) = (1usize, 1i128, 0);
        for dim in (0..shape.len()).rev() {
            while !run.is_multiple_of(shape[dim]) {
                let outer = old.next().expect("both shapes hold as many elements");
                if run == 1 {
                    stride = self.strides[outer] as i128;
                } else if self.strides[outer] as i128 != stride * run as i128 {
                    return Err(Seam { layout: self, outer, inner });
                }
                run *= self.shape[outer];
                inner = outer;
            }
            view.strides[dim] = stride.try_into().unwrap_or(0);
            run /= shape[dim];
            stride *= shape[dim] as i128;
        }
        Ok(view)
    }

    pub(crate) fn view(&self, shape: &[i128]) -> Result<Self> {
        let shape = self.infer(shape)?;
        self.regroup(&shape).map_err(|seam| {
            error!(
                View,
                "{self} cannot be viewed as {shape:?}: {seam}. Call `reshape`, which copies when it must, \
                 or call `contiguous` first"
            )
        })
    }
}

impl fmt::Display for Seam<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layout, outer, inner } = *self;
        write!(
            f,
            "dimensions {outer} and {inner} cannot merge, because stride {} is not size {} times stride {}",
            layout.strides[outer], layout.shape[inner], layout.strides[inner]
        )
    }
}
