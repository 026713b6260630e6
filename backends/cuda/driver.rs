//! The CUDA driver: devices, a context with one stream, and memory.
//!
//! This sits on cudarc's thin `result` layer. Its safe layer tracks events per allocation, which one
//! stream does not need, and leaves its context bound to the caller's thread.

use std::{path::Path, ptr, sync::Arc};

use cudarc::driver::{
    DriverError, result,
    sys::{self, CUdevice_attribute as Attribute, CUresult},
};

use crate::{
    backends::Backend,
    base::{
        error::{Error, Result, bail, error},
        process::Process,
    },
    ir::{Buffer, Place},
};

/// Converts a driver error to ours, with the name of the call that failed and the driver's own message.
pub(super) fn failed(call: &'static str) -> impl Fn(DriverError) -> Error {
    move |fault| {
        let name = fault.error_name().map_or("an unknown error".into(), |name| name.to_string_lossy());
        let text = fault.error_string().unwrap_or_default().to_string_lossy();
        match fault.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => error!(OutOfMemory, "the CUDA device is out of memory"),
            CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
            | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
            | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUresult::CUDA_ERROR_INVALID_PC
            | CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
            | CUresult::CUDA_ERROR_LAUNCH_FAILED => {
                error!(
                    Driver,
                    "{call} gave {name} ({text}). A kernel faulted, and CUDA stays unusable until the process restarts"
                )
            }
            _ => error!(Driver, "{call} gave {name} ({text})"),
        }
    }
}

/// Starts the driver, and gives its CUDA version as major and minor.
pub(super) fn start() -> Result<(u32, u32)> {
    // cudarc tries bare names, which Windows would also find in the current folder.
    let mut names = ["cuda", "nvcuda"].into_iter().filter(|_| cfg!(windows)).flat_map(cudarc::get_lib_name_candidates);
    if let Some(stray) = names.find(|name| Path::new(name).exists()) {
        bail!(Unavailable, "the current folder has a {stray}, which would be loaded in place of NVIDIA's driver");
    }
    // cudarc panics on a missing library or function, so both are ruled out before any other call.
    // SAFETY: this only opens NVIDIA's library.
    if !unsafe { sys::is_culib_present() } {
        bail!(
            Unavailable,
            "no CUDA driver was found. It takes an NVIDIA GPU and NVIDIA's driver, version 525 or later"
        );
    }
    let mut version = 0;
    // SAFETY: the pointer is valid, and every driver answers this before `cuInit`.
    let started = unsafe { sys::cuDriverGetVersion(&mut version) }.result().and_then(|()| result::init());
    if let Err(DriverError(status)) = started {
        bail!(Unavailable, "the CUDA driver did not start ({status:?}). Check that `nvidia-smi` lists a GPU");
    }
    let (major, minor) = (version as u32 / 1000, version as u32 % 1000 / 10);
    if major < 12 {
        bail!(Unavailable, "the driver supports CUDA {major}.{minor}. Update it to 525 or later, for CUDA 12");
    }
    Ok((major, minor))
}

/// If the loaded driver is this project's simulator, returns its function that counts this thread's driver calls.
pub(super) fn simulator() -> Option<extern "C" fn() -> u64> {
    // SAFETY: the driver is loaded, and this is the simulator's signature for the name.
    unsafe { sys::culib().get("cuda_sim_calls") }.ok().map(|symbol| *symbol)
}

/// Has the simulator write what it counts to a file, or stop with an empty `path`. Returns false on a real driver.
#[cfg(feature = "cli")]
pub(crate) fn count_on_the_simulator(path: &str) -> bool {
    // SAFETY: the driver is loaded, and this is the simulator's signature for the name.
    let count = unsafe { sys::culib().get::<unsafe extern "C" fn(*const u8, usize) -> u32>("cuda_sim_count") };
    // SAFETY: the path has that many bytes.
    count.is_ok_and(|count| unsafe { count(path.as_ptr(), path.len()) } == 0)
}

/// A GPU of a started driver.
#[derive(Clone, Copy)]
pub(super) struct Gpu(sys::CUdevice);

impl Gpu {
    pub(super) fn count() -> Result<usize> {
        Ok(result::device::get_count().map_err(failed("cuDeviceGetCount"))? as usize)
    }

    pub(super) fn get(index: usize) -> Result<Self> {
        result::device::get(index as i32).map(Self).map_err(failed("cuDeviceGet"))
    }

    /// The GPU of a context.
    ///
    /// # Safety
    /// The context is alive.
    pub(super) unsafe fn of(raw: sys::CUcontext) -> Result<Self> {
        let (context, mut gpu) =
            (Context { raw, stream: ptr::null_mut(), has_pools: false, process: Process::current() }, 0);
        // SAFETY: the pointer is valid.
        context.enter("cuCtxGetDevice", || unsafe { sys::cuCtxGetDevice(&mut gpu) }.result())?;
        Ok(Self(gpu))
    }

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }

    pub(super) fn name(self) -> Result<String> {
        result::device::get_name(self.0).map_err(failed("cuDeviceGetName"))
    }

    fn attribute(self, attribute: Attribute) -> Result<u32> {
        // SAFETY: the device came from `cuDeviceGet`.
        Ok(unsafe { result::device::get_attribute(self.0, attribute) }.map_err(failed("cuDeviceGetAttribute"))? as u32)
    }

    /// The compute capability, such as 89.
    pub(super) fn architecture(self) -> Result<u32> {
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(major * 10 + self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
    }

    pub(super) fn max_blocks(self) -> Result<u32> {
        self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)
    }

    /// Whether it shares the host's memory.
    pub(super) fn is_integrated(self) -> Result<bool> {
        Ok(self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0)
    }

    /// Whether the system ends a kernel that runs for too long, as it does on a GPU that drives a display.
    pub(super) fn has_watchdog(self) -> Result<bool> {
        Ok(self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0)
    }
}

/// A GPU's primary context, which other CUDA libraries in the process share, and a stream of our own.
/// Both last as long as the process, as an open device does. They may also be an application's, which it keeps alive.
pub(super) struct Context {
    raw: sys::CUcontext,
    pub stream: sys::CUstream,
    /// Whether memory can be allocated and freed in stream order.
    has_pools: bool,
    process: Process,
}

// SAFETY: the driver API is thread-safe, and `Context::enter` binds the context on whichever thread calls.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// # Safety
    /// The context and its stream belong to `gpu`, and outlive the result.
    pub(super) unsafe fn adopt(gpu: Gpu, raw: sys::CUcontext, stream: sys::CUstream) -> Result<Self> {
        let has_pools = gpu.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
        Ok(Self { raw, stream, has_pools, process: Process::current() })
    }

    pub(super) fn open(gpu: Gpu) -> Result<Self> {
        // SAFETY: the device came from `cuDeviceGet`.
        let raw = unsafe { result::primary_ctx::retain(gpu.0) }.map_err(failed("cuDevicePrimaryCtxRetain"))?;
        // SAFETY: the context is never released.
        let mut context = unsafe { Self::adopt(gpu, raw, ptr::null_mut()) }?;
        context.stream =
            context.enter("cuStreamCreate", || result::stream::create(result::stream::StreamKind::NonBlocking))?;
        Ok(context)
    }

    /// Makes a driver call with this context current, then restores the thread's previous context.
    pub(super) fn enter<T>(&self, name: &'static str, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        self.process.check_current(Backend::Cuda)?;
        // SAFETY: the context is retained.
        unsafe { sys::cuCtxPushCurrent_v2(self.raw) }.result().map_err(failed("cuCtxPushCurrent"))?;
        let result = call().map_err(failed(name));
        // SAFETY: this undoes the push above, and the pointer is valid.
        let popped = unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) }.result();
        result.and_then(|value| popped.map(|()| value).map_err(failed("cuCtxPopCurrent")))
    }

    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        self.enter("cuStreamSynchronize", || unsafe { result::stream::synchronize(self.stream) })
    }
}

/// Device memory, which any thread may drop.
pub(super) struct Memory {
    pub address: sys::CUdeviceptr,
    context: Arc<Context>,
    is_foreign: bool,
}

impl Memory {
    /// Memory that its owner frees. Dropping this waits for the queued work, which may use it.
    pub(super) fn foreign(context: &Arc<Context>, address: sys::CUdeviceptr) -> Self {
        Self { address, context: Arc::clone(context), is_foreign: true }
    }

    pub(super) fn into_buffer(self, bytes: usize) -> Buffer {
        Buffer::at(Place::Address(self.address as usize), bytes, self)
    }

    pub(super) fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        // SAFETY: the memory is used on this stream alone, and written before it is read.
        let address = context.enter("cuMemAlloc", || unsafe {
            if context.has_pools { result::malloc_async(context.stream, bytes) } else { result::malloc_sync(bytes) }
        });
        let address = address.map_err(|error| error.at(format_args!("allocating {bytes} bytes")))?;
        Ok(Self { address, context: Arc::clone(context), is_foreign: false })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Context { stream, has_pools, .. } = *self.context;
        // SAFETY: in each case, the memory is freed after the queued work that uses it.
        let freed = self.context.enter("cuMemFree", || unsafe {
            if self.is_foreign {
                result::stream::synchronize(stream)
            } else if has_pools {
                result::free_async(self.address, stream)
            } else {
                result::stream::synchronize(stream).and_then(|()| result::free_sync(self.address))
            }
        });
        // A fault that gets here is sticky, so the next call reports it.
        if let Err(why) = freed {
            log::debug!("{why}");
        }
    }
}
