//! Host memory behind a buffer.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
};

use super::cache::CACHE_LINE;
use crate::{
    base::{error::Result, host},
    ir::{Buffer, Place},
};

/// The smallest allocation that asks for huge pages. Faulting in small pages would cost more than filling them.
const HUGE: usize = 4 << 20;
const HUGE_PAGE: usize = 2 << 20;

pub(super) struct Memory {
    pub start: Shared<u8>,
    /// It is `None` for foreign memory, which its owner frees.
    layout: Option<Layout>,
}

/// A pointer into a buffer, for the threads of one op.
#[derive(Clone, Copy)]
pub(super) struct Shared<T>(pub *mut T);

// SAFETY: only the executor dereferences these, during a call that holds it exclusively, and the
// threads of one op write disjoint elements, or else, in a user's kernel, use atomics.
unsafe impl<T: Send> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Shared<T> {}

impl Memory {
    /// Allocates `bytes` of uninitialised memory. `bytes` must not be 0.
    pub(super) fn new(bytes: usize) -> Result<Self> {
        let alignment = if bytes >= HUGE { HUGE_PAGE } else { CACHE_LINE };
        let layout = Layout::from_size_align(bytes, alignment).map_err(|_| host::exhausted::<u8>(bytes))?;
        // SAFETY: the size is not 0.
        let start = unsafe { alloc::alloc(layout) };
        if start.is_null() {
            return Err(host::exhausted::<u8>(bytes));
        }
        #[cfg(target_os = "linux")]
        if bytes >= HUGE {
            // SAFETY: the range is this allocation, and the advice changes no content. It may be refused.
            unsafe { libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE) };
        }
        Ok(Self { start: Shared(start), layout: Some(layout) })
    }

    pub(super) fn foreign(start: *mut u8) -> Self {
        Self { start: Shared(start), layout: None }
    }

    pub(super) fn into_buffer(self, bytes: usize) -> Buffer {
        Buffer::at(Place::Address(self.start.0.expose_provenance()), bytes, self)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(layout) = self.layout {
            // SAFETY: `new` allocated it with this layout, and no op outlives its operands.
            unsafe { alloc::dealloc(self.start.0, layout) };
        }
    }
}

/// A kernel's own short-lived memory, which starts on a cache line and is written before it is read.
#[derive(Default)]
pub(super) struct Staging(Vec<u8>);

impl Staging {
    /// Returns a pointer to room for `bytes`. The earlier contents may be lost.
    pub(super) fn reserve(&mut self, bytes: usize) -> *mut u8 {
        if self.0.capacity() < bytes + CACHE_LINE {
            self.0 = Vec::with_capacity(bytes + CACHE_LINE);
        }
        self.0.as_mut_ptr().map_addr(|address| address.next_multiple_of(CACHE_LINE))
    }
}

/// A pointer to the buffer's first element. For an empty buffer it is aligned but dangling, and must not be read.
pub(super) fn start<T>(buffer: &Buffer) -> Shared<T> {
    Shared(
        buffer
            .handle::<Memory>()
            .map_or(NonNull::dangling().as_ptr(), |(memory, at)| memory.start.0.wrapping_add(at).cast()),
    )
}

/// The whole buffer as a slice.
///
/// # Safety
/// All of it has been written, with valid `T`s, and nothing writes to it while the slice lives.
pub(super) unsafe fn items<T>(buffer: &Buffer) -> &[T] {
    // SAFETY: the caller's promise; buffers are aligned for their elements.
    unsafe { std::slice::from_raw_parts(start(buffer).0, buffer.bytes() / size_of::<T>()) }
}

/// Evaluates `$body` with `$T` naming the unsigned integer of `$size` bytes, for code that only moves bits.
macro_rules! with_size {
    ($size:expr, $T:ident => $body:expr) => {
        with_size!($size, $T => $body; 1 u8, 2 u16, 4 u32, _ u64)
    };
    ($size:expr, $T:ident => $body:expr; $($pattern:tt $type:ty),+) => {
        match $size {$(
            $pattern => {
                type $T = $type;
                $body
            }
        )+}
    };
}
pub(super) use with_size;
