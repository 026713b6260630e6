//! Tensors over memory that other code owns, and our tensors' memory for that code, with no copy.
//!
//! | Memory | In | Out |
//! |---|---|---|
//! | A `Vec` | [`Tensor::from_vec`] | |
//! | A safetensors file | [`io::map_safetensors`](crate::io::map_safetensors) | |
//! | Any on the CPU or on CUDA | [`Foreign`] | [`Tensor::data_ptr`] |
//! | A wgpu buffer, with the cargo feature `wgpu-31` | `wgpu_31::tensor` | `wgpu_31::lend` |
//!
//! Foreign tensors may overlap each other and ours, and a write then acts as if its source had been copied first. The library
//! sees only the writes that go through a tensor's own storage, so no other write is caught as changing what a gradient needs.
//! [`MemoryStats`](crate::MemoryStats) leave foreign memory out.

#[cfg(all(feature = "cuda", not(target_family = "wasm")))]
pub mod cuda;
mod foreign;
#[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
pub mod wgpu_31;

pub use self::foreign::Foreign;
use crate::{
    backends::cpu::Cpu,
    base::{
        args::Ints,
        dtype::Element,
        error::{Result, bail},
        layout::Layout,
    },
    observe::call::named,
    runtime::Device,
    tensor::Tensor,
};

/// Memory that is [shared with other code](crate::interop).
impl Tensor {
    /// A contiguous tensor of `data`, which is in row-major order. The CPU keeps the vector's memory, and any other device
    /// uploads it.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// let data = vec![1f32, 2., 3., 4.];
    /// let address = data.as_ptr();
    /// let x = Tensor::from_vec(data, [2, 2], &Device::new(Backend::Cpu)?)?;
    /// assert_eq!(x.data_ptr()?.cast_const().cast(), address);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if the shape has another number of elements.
    #[track_caller]
    pub fn from_vec<T: Element>(mut data: Vec<T>, shape: impl Ints, device: &Device) -> Result<Self> {
        named("from_vec", || {
            let layout = Layout::row_major(&shape.list())?;
            // The devices of `conformance` stand in for the CPU, and have memory of their own.
            if device.with_backend(|_: &mut Cpu| Ok(()))?.is_none() || layout.numel() != data.len() {
                return Self::from_slice(&data, layout.shape(), device);
            }
            // SAFETY: the vector has these elements, and nothing else can reach it once it is the owner.
            unsafe { Foreign::new(data.as_mut_ptr().cast(), layout.shape(), T::DTYPE).into_tensor(data, device) }
        })
    }

    /// The address of the first element, on the CPU or on a CUDA device. It is null for an empty tensor.
    ///
    /// It is valid while any view of the storage lives. Using it must not race with an op, and on CUDA must be
    /// ordered after the queued work, by `interop::cuda::make_wait` or by [`Device::synchronize`].
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on wgpu, whose memory has no addresses.
    pub fn data_ptr(&self) -> Result<*mut u8> {
        named("data_ptr", || match self.buffer().address() {
            _ if self.numel() == 0 => Ok(std::ptr::null_mut()),
            Some(start) => Ok(std::ptr::with_exposed_provenance_mut(start + self.offset() * self.dtype().size())),
            None => bail!(Unsupported, "the memory of {} has no addresses", self.device()),
        })
    }
}
