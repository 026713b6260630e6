//! Device memory, and strided views of it.

use std::{any::Any, ops::Range, sync::Arc};

use crate::base::{dtype::DType, layout::Layout};

/// Memory on one device: an allocation, or part of one. Dropping it is safe while queued work still uses it.
pub(crate) struct Buffer {
    /// Where it lies in the allocation.
    bytes: Range<usize>,
    /// Drivers refuse empty allocations, so an empty buffer has no handle.
    handle: Option<Arc<dyn Any + Send + Sync>>,
    /// Dropped after the handle.
    _lease: Option<Box<dyn Any + Send + Sync>>,
}

impl Buffer {
    pub(crate) const EMPTY: Self = Self { bytes: 0..0, handle: None, _lease: None };

    pub(crate) fn new(bytes: usize, handle: impl Any + Send + Sync) -> Self {
        Self { bytes: 0..bytes, handle: Some(Arc::new(handle)), _lease: None }
    }

    /// Some of the bytes, from a multiple of any window's alignment. Ops take parts of one allocation to be
    /// separate buffers, so only one of them may be an operand.
    pub(crate) fn part(&self, bytes: Range<usize>) -> Self {
        assert!(bytes.end <= self.bytes());
        let start = self.bytes.start;
        Self { bytes: start + bytes.start..start + bytes.end, handle: self.handle.clone(), _lease: None }
    }

    /// Makes `lease` last as long as the buffer.
    pub(crate) fn keeping(self, lease: impl Any + Send + Sync) -> Self {
        Self { _lease: Some(Box::new(lease)), ..self }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The backend's own object, and the byte of it at which the buffer starts, unless the buffer is empty.
    pub(crate) fn handle<H: Any>(&self) -> Option<(&H, usize)> {
        let handle = self.handle.as_ref()?;
        Some((handle.downcast_ref().expect("operands were checked to be on one device"), self.bytes.start))
    }
}

/// Elements that are known to lie inside a buffer.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    buffer: &'a Buffer,
    layout: &'a Layout,
    dtype: DType,
}

impl<'a> View<'a> {
    pub(crate) fn new(buffer: &'a Buffer, layout: &'a Layout, dtype: DType) -> Self {
        // Kernels do not check bounds, so their safety rests on this.
        assert!(layout.span().end <= buffer.bytes() / dtype.size());
        Self { buffer, layout, dtype }
    }

    pub(crate) fn buffer(&self) -> &'a Buffer {
        self.buffer
    }

    pub(crate) fn layout(&self) -> &'a Layout {
        self.layout
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn shares_buffer(&self, other: &Buffer) -> bool {
        std::ptr::eq(self.buffer, other)
    }

    /// Whether the two have no element in common.
    pub(super) fn is_apart_from(&self, other: View<'_>) -> bool {
        !self.shares_buffer(other.buffer) || other.layout.numel() == 0 || !other.layout.may_overlap(self.layout)
    }

    /// Whether this is a whole new tensor: it has elements, and fills a buffer that is no source.
    pub(super) fn is_fresh<'b>(&self, sources: impl IntoIterator<Item = &'b Buffer>) -> bool {
        let numel = self.layout.numel();
        let is_packed = numel > 0 && self.layout.is_contiguous() && self.layout.offset() == 0;
        is_packed && !sources.into_iter().any(|source| self.shares_buffer(source))
    }
}
