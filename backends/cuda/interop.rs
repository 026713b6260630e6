//! What the CUDA backend shares with other libraries: contexts, streams and memory.

use std::ffi::c_void;

use super::{
    Cuda,
    driver::{self, Context, Gpu, Memory},
    event::Event,
};
use crate::{backends::DeviceInfo, base::error::Result, ir::Buffer};

impl Cuda {
    /// # Safety
    /// The stream belongs to the context, and both outlive the result and its buffers.
    pub(crate) unsafe fn adopt(context: *mut c_void, stream: *mut c_void) -> Result<(DeviceInfo, Self)> {
        driver::start()?;
        // SAFETY: the caller's promise.
        let index = unsafe { Gpu::of(context.cast()) }?.index();
        // SAFETY: likewise.
        let cuda = super::open_in(index, |gpu| unsafe { Context::adopt(gpu, context.cast(), stream.cast()) })?;
        Ok((super::describe(index)?, cuda))
    }

    /// A buffer over foreign memory, and the number of bytes before `address` that it takes in to be aligned.
    ///
    /// # Safety
    /// The memory stays valid for as long as the buffer, and nothing touches those first bytes.
    pub(crate) unsafe fn import(&self, address: usize, bytes: usize) -> (Buffer, usize) {
        let margin = address % self.limits.window_alignment;
        (Memory::foreign(&self.context, (address - margin) as u64).into_buffer(margin + bytes), margin)
    }

    pub(crate) fn raw_stream(&self) -> *mut c_void {
        self.context.stream.cast()
    }

    /// Has the later work of `stream` wait for all that is queued here.
    ///
    /// # Safety
    /// The stream is alive.
    pub(crate) unsafe fn hold_up(&self, stream: *mut c_void) -> Result<()> {
        let event = Event::new(&self.context)?;
        // SAFETY: the caller's promise.
        event.record().and_then(|()| unsafe { event.hold_up(stream.cast()) })
    }
}
