//! Working in an application's CUDA context and stream, and ordering our work with other streams.
//!
//! Handles are the driver's `CUcontext` and `CUstream`. Device pointers come in through [`Foreign`](super::Foreign), and go out
//! through [`Tensor::data_ptr`](crate::Tensor::data_ptr).

use std::ffi::c_void;

use crate::{
    backends::{Backend, cuda::Cuda, executor::Executor},
    base::error::{Result, bail, error},
    observe::call::named,
    runtime::{Device, capture},
};

fn with_cuda<T>(device: &Device, call: impl FnOnce(&mut Cuda) -> Result<T>) -> Result<T> {
    device.with_backend(call)?.ok_or_else(|| error!(Device, "{device} is not a CUDA device"))
}

/// A new device that queues all its work on `stream`, in order with the application's own. It differs from every other
/// [`Device`], so open it once and clone it.
///
/// # Safety
/// `stream` belongs to `context`, or is null for its default stream. Both outlive the device and all that is on it.
pub unsafe fn device(context: *mut c_void, stream: *mut c_void) -> Result<Device> {
    named("cuda::device", || {
        // That handle means another stream on each thread.
        const PER_THREAD: usize = 2;
        if context.is_null() || stream.addr() == PER_THREAD {
            bail!(Argument, "the context must not be null, and the stream must not be CU_STREAM_PER_THREAD");
        }
        Device::adopt(Backend::Cuda, || {
            // SAFETY: the caller's promise.
            let (info, cuda) = unsafe { Cuda::adopt(context, stream) }?;
            Ok((info, Executor::Kernels(Box::new(cuda))))
        })
    })
}

/// The stream on which a device queues its work. Have it wait for any other stream that writes a tensor's memory.
pub fn stream(device: &Device) -> Result<*mut c_void> {
    named("cuda::stream", || with_cuda(device, |cuda| Ok(cuda.raw_stream())))
}

/// Has the later work of `stream` wait for all that `device` has queued. The host does not wait.
///
/// # Safety
/// `stream` is alive, or is one of CUDA's default streams.
pub unsafe fn make_wait(stream: *mut c_void, device: &Device) -> Result<()> {
    named("cuda::make_wait", || {
        capture::refuse("another stream would not wait for a replay")?;
        // SAFETY: the caller's promise.
        with_cuda(device, |cuda| unsafe { cuda.hold_up(stream) })
    })
}
