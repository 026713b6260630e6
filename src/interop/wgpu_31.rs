//! Working on an application's own device, queue and buffers of wgpu 31. It needs the cargo feature `wgpu-31`.
//!
//! An op on a shared buffer is submitted before its call returns. So ops and the application's submissions run in the order in
//! which they were made, and neither side waits. `examples/shared_buffer.rs` is a whole program.

use std::num::NonZero;

use crate::{
    backends::{
        Backend,
        executor::{Executor, WORD},
        wgpu::Wgpu,
    },
    base::{
        args::Ints,
        dtype::DType,
        error::{Result, bail, error},
        layout::Layout,
    },
    ir::Access,
    observe::call::named,
    runtime::{Device, capture},
    tensor::Tensor,
};

fn with_wgpu<T>(device: &Device, call: impl FnOnce(&mut Wgpu) -> Result<T>) -> Result<T> {
    device.with_backend(call)?.ok_or_else(|| error!(Device, "{device} is not a wgpu device"))
}

/// A new device that works within the limits and features that the application enabled, and gives the same bits with any. It
/// differs from every other [`Device`], so open it once and clone it.
///
/// The application keeps its callbacks for errors and for the loss of the device. A call that waits polls the device, which runs
/// the application's due callbacks, and those must not call this library. Wait for the device before the process ends.
///
/// # Errors
/// [`Unsupported`](crate::ErrorKind::Unsupported) if a limit of compute shaders is below that of `wgpu::Limits::defaults`.
pub fn device(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
    named("wgpu_31::device", || {
        let open = || Wgpu::adopt(device, queue).map(|(info, wgpu)| (info, Executor::Kernels(Box::new(wgpu))));
        Device::adopt(Backend::Wgpu, open)
    })
}

/// A contiguous tensor at the start of an application's buffer. [`Tensor::as_strided`] reaches the rest of it.
///
/// # Errors
/// [`Argument`](crate::ErrorKind::Argument) unless the buffer belongs to this [`device`], is not mapped, has whole words, and has
/// the usages `STORAGE`, `COPY_SRC` and `COPY_DST`. [`Shape`](crate::ErrorKind::Shape) if it is too short.
pub fn tensor(buffer: &wgpu::Buffer, shape: impl Ints, dtype: DType, device: &Device) -> Result<Tensor> {
    named("wgpu_31::tensor", || {
        let (layout, storage) = (Layout::row_major(&shape.list())?, with_wgpu(device, |wgpu| wgpu.import(buffer))?);
        if layout.numel() > storage.bytes() / dtype.size() {
            bail!(Shape, "{dtype} of shape {:?} does not fit a buffer of {} bytes", layout.shape(), storage.bytes());
        }
        Ok(Tensor::from_buffer(storage.into_foreign(Access::default(), ()), layout, dtype, device))
    })
}

/// Lends a tensor's storage to the application, which may read and write it.
///
/// # Errors
/// [`Device`](crate::ErrorKind::Device) unless the tensor is on a [`device`] of the application, and
/// [`Shape`](crate::ErrorKind::Shape) if it is empty.
pub fn lend(tensor: &Tensor) -> Result<Loan> {
    named("wgpu_31::lend", || {
        capture::refuse("a replay would not repeat the application's own work")?;
        if tensor.numel() == 0 {
            bail!(Shape, "shape {:?} is empty, and wgpu cannot bind that", tensor.shape());
        }
        let (buffer, offset) = with_wgpu(tensor.device(), |wgpu| wgpu.lend_buffer(tensor.buffer()))?;
        Ok(Loan { buffer, offset, tensor: tensor.alias() })
    })
}

/// A storage that the application may use. Keep it until that work is submitted, since the memory may then serve another tensor.
#[derive(Debug)]
pub struct Loan {
    buffer: wgpu::Buffer,
    offset: usize,
    tensor: Tensor,
}

impl Loan {
    /// The whole storage, in which the tensor's [offset](Tensor::offset) and strides count.
    pub fn binding(&self) -> wgpu::BufferBinding<'_> {
        let size = NonZero::new(self.tensor.buffer().bytes().next_multiple_of(WORD) as u64);
        wgpu::BufferBinding { buffer: &self.buffer, offset: self.offset as u64, size }
    }
}
