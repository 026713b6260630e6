//! The primitive operations that backends run. An op is validated once, when it is built here.

mod buffer;
mod sparse;

pub(crate) use buffer::{Buffer, View};
pub(crate) use sparse::{Compressed, Pieces, SparseProduct, Target};

use crate::dtype::DType;

/// One unit of work. Its destination has elements, and shares no buffer with its sources.
pub(crate) enum Op<'a> {
    Copy(StridedCopy<'a>),
    SparseProduct(SparseProduct<'a>),
}

/// Copies each element's bits to the same index of the destination.
pub(crate) struct StridedCopy<'a> {
    pub dtype: DType,
    pub dst: View<'a>,
    pub src: View<'a>,
}

impl<'a> Op<'a> {
    /// `dst` is a new, dense tensor of the source's shape and dtype.
    pub(crate) fn copy(dst: View<'a>, src: View<'a>) -> Self {
        assert!(dst.layout().shape() == src.layout().shape() && dst.dtype() == src.dtype());
        assert!(dst.is_fresh(&[src.buffer()]));
        Self::Copy(StridedCopy { dtype: dst.dtype(), dst, src })
    }
}
