//! The public `Foreign`: a description of elements at an address, from which a tensor is made.

use std::any::Any;

use crate::{
    backends::cpu::Cpu,
    base::{
        args::Ints,
        dtype::DType,
        error::{Result, bail},
        layout::{Layout, PerDim},
    },
    ir::{Access, Buffer},
    observe::{
        call::named,
        copies::{self, Reason},
    },
    runtime::Device,
    tensor::Tensor,
};

/// Elements that lie in memory which other code owns, on the CPU or on a CUDA device.
///
/// ```
/// use std::sync::Arc;
/// use lockstride::{Backend, DType, Device, ErrorKind, interop::Foreign};
///
/// let shared: Arc<[i32]> = Arc::new([1, 2, 3, 4, 5, 6]);
/// let last = shared.as_ptr().wrapping_add(5).cast_mut().cast();
/// let backwards = Foreign::new(last, 3, DType::I32).byte_strides(-8).read_only(true);
/// // SAFETY: the clone keeps the elements alive, and nothing writes to them.
/// let x = unsafe { backwards.into_tensor(shared.clone(), &Device::new(Backend::Cpu)?) }?;
/// assert_eq!(x.to_vec::<i32>()?, [6, 4, 2]);
/// assert_eq!(x.fill_(0).unwrap_err().kind(), ErrorKind::ReadOnly);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Foreign {
    first: *mut u8,
    shape: PerDim<i128>,
    dtype: DType,
    byte_strides: Option<PerDim<i128>>,
    is_read_only: bool,
}

impl Foreign {
    /// Writable elements in row-major order, of which the first is at `first`.
    pub fn new(first: *mut u8, shape: impl Ints, dtype: DType) -> Self {
        Self { first, shape: shape.list()[..].into(), dtype, byte_strides: None, is_read_only: false }
    }

    /// How many bytes apart the neighbours along each dimension lie. A stride may be 0 or negative.
    pub fn byte_strides(self, strides: impl Ints) -> Self {
        Self { byte_strides: Some(strides.list()[..].into()), ..self }
    }

    /// Whether a write gives a [`ReadOnly`](crate::ErrorKind::ReadOnly) error.
    pub fn read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    /// A tensor over the elements. `owner` is dropped after the last view of it, on whichever thread drops that, and on CUDA
    /// after a wait for the queued work. Its `drop` must not wait for a thread that uses the device.
    ///
    /// If the address or a stride is no multiple of the dtype's size, the result is a copy, which
    /// [can be forbidden](crate::copies).
    ///
    /// # Safety
    /// Until `owner` is dropped, the bytes from the lowest element to the highest are valid memory of `device`, which is
    /// writable unless it is marked as read-only. While an op uses them, nothing else writes to them, or reads what that op
    /// writes. Each bool is 0 or 1.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on wgpu, and [`Argument`](crate::ErrorKind::Argument) if the elements
    /// would lie at the null address or outside the address space.
    #[track_caller]
    pub unsafe fn into_tensor(self, owner: impl Any + Send + Sync, device: &Device) -> Result<Tensor> {
        // SAFETY: the caller's promise.
        unsafe { self.import(Box::new(owner), device) }
    }

    #[track_caller]
    unsafe fn import(self, owner: Box<dyn Any + Send + Sync>, device: &Device) -> Result<Tensor> {
        named("Foreign::into_tensor", || {
            let (packed, size) = (Layout::row_major(&self.shape)?, self.dtype.size() as i128);
            let dims = self.dims_in_bytes(&packed)?;
            if packed.numel() == 0 {
                let access = Access { is_read_only: self.is_read_only, margin: 0 };
                return Ok(Tensor::from_buffer(Buffer::empty().into_foreign(access, ()), packed, self.dtype, device));
            }
            let (before, bytes) = self.extent(&dims)?;
            // SAFETY: the caller's promise, and no view reaches the margin.
            let (buffer, margin) = unsafe { buffer_over(self.first.wrapping_sub(before), bytes, device) }?;
            let buffer = buffer.into_foreign(Access { is_read_only: self.is_read_only, margin }, owner);
            let offset = (margin + before) as i128;

            if self.first.addr() as i128 % size == 0 && dims.iter().all(|(_, stride)| stride % size == 0) {
                let dims = PerDim::from_iter(dims.iter().map(|&(len, stride)| (len, stride / size)));
                return Ok(Tensor::from_buffer(buffer, Layout::from_dims(&dims, offset / size)?, self.dtype, device));
            }
            // No kernel can read these elements, but one can copy their bytes.
            let dims = PerDim::from_iter(dims.into_iter().filter(|&(len, _)| len > 1).chain([(size, 1)]));
            let source = Tensor::from_buffer(buffer, Layout::from_dims(&dims, offset)?, DType::U8, device);
            copies::make(Reason::Misaligned, self.dtype, [&packed; 2], || {
                let copy = source.expr().packed()?;
                Ok(Tensor::from_buffer(copy.buffer().clone(), packed.clone(), self.dtype, device))
            })
        })
    }

    /// Each dimension's size and stride. A stride that is never taken is replaced, since other libraries leave it arbitrary.
    fn dims_in_bytes(&self, packed: &Layout) -> Result<PerDim<(i128, i128)>> {
        let size = self.dtype.size() as i128;
        let mut dims = PerDim::from_iter(packed.dims().into_iter().map(|(len, stride)| (len, stride * size)));
        if let Some(strides) = &self.byte_strides {
            if strides.len() != dims.len() {
                bail!(Shape, "shape {:?} and strides {strides:?} differ in length", packed.shape());
            }
            dims.iter_mut().zip(strides).filter(|(dim, _)| dim.0 > 1).for_each(|(dim, &stride)| dim.1 = stride);
        }
        Ok(dims)
    }

    /// The number of bytes that the elements span before the first one, and in all.
    fn extent(&self, dims: &[(i128, i128)]) -> Result<(usize, usize)> {
        let (first, size) = (self.first.addr() as i128, self.dtype.size() as i128);
        let reaches = dims.iter().map(|&(len, stride)| stride.saturating_mul(len - 1));
        let (low, high) = reaches.fold((first, first + size), |(low, high): (i128, i128), reach| {
            (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)))
        });
        if low <= 0 || high > usize::MAX as i128 || high - low > (isize::MAX / 2) as i128 {
            bail!(Argument, "the sizes and strides {dims:?}, from the address {first:#x}, reach outside memory");
        }
        Ok(((first - low) as usize, (high - low) as usize))
    }
}

/// A buffer over `bytes` from `start`, and the number of bytes before them that it takes in.
///
/// # Safety
/// The memory stays valid for as long as the buffer, and nothing touches those first bytes.
unsafe fn buffer_over(start: *mut u8, bytes: usize, device: &Device) -> Result<(Buffer, usize)> {
    // SAFETY: the caller's promise.
    let found = device.with_backend(|cpu: &mut Cpu| Ok((unsafe { cpu.import(start, bytes) }, 0)))?;
    #[cfg(all(feature = "cuda", not(target_family = "wasm")))]
    let found = {
        // SAFETY: likewise.
        let import = |cuda: &mut crate::backends::cuda::Cuda| Ok(unsafe { cuda.import(start.addr(), bytes) });
        found.or(device.with_backend(import)?)
    };
    match found {
        Some(found) => Ok(found),
        None => {
            bail!(Unsupported, "{device} cannot use memory at an address; import it on the CPU, and call `to_device`")
        }
    }
}
