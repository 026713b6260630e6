//! The public `Device` handle: an open device, its lock, and its memory settings.

use std::{
    any::Any,
    cell::RefCell,
    fmt,
    hash::{Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize},
    },
};

use super::{
    allocator::{Allocator, MemoryStats},
    capture, checks, interrupt, stamps,
    submit::Plans,
};
use crate::{
    backends::{
        Arithmetic, Backend, DeviceInfo,
        executor::{Driver, Executor, HostExecutor, KernelExecutor, Properties},
    },
    base::{
        dtype::DType,
        error::{Result, bail},
        process::Process,
        sync::{ReentrantGuard, ReentrantMutex},
    },
    ir::Buffer,
    observe::call::{self, named},
    plan::Target,
};

/// Where tensors live and ops run: a cheap handle that threads can share.
///
/// A device runs its ops in one order, and each is atomic to other threads. Opening the same device
/// twice gives equal handles. Unless it is lost, it stays open until the process ends.
///
/// In a forked child the CPU device and its tensors work as before. A GPU backend that the parent had started gives
/// [`Unavailable`](crate::ErrorKind::Unavailable) there.
///
/// ```
/// use lockstride::{Backend, Device};
///
/// for &backend in Backend::ALL {
///     match Device::new(backend) {
///         Ok(device) => println!("{device}"),
///         Err(why) => println!("{why}"), // says what to install
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Device(pub(super) Arc<OpenDevice>);

pub(super) struct OpenDevice {
    info: DeviceInfo,
    pub properties: Properties,
    target: Target,
    /// The device's lock. It is never held while the calling thread could steal rayon work, or while user code other
    /// than a kernel's CPU body runs.
    pub executor: ReentrantMutex<RefCell<Executor>>,
    pub plans: Plans,
    pub allocator: Allocator,
    /// The number of writes to all of its storages so far.
    pub writes: AtomicU64,
    /// The number of captures that are under way on it.
    pub captures: AtomicUsize,
    /// The process that opened it.
    process: Process,
}

impl Device {
    /// The backend that runs this device's ops.
    pub fn backend(&self) -> Backend {
        self.0.info.backend
    }

    /// The device's name, kind and driver.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// How the device computes in `dtype`, as a self-test decided when it was opened.
    ///
    /// `LOCKSTRIDE_ARITHMETIC=integer` or `guarded` in the environment makes wgpu trust a device no
    /// further than that. f16 and bf16 compute in f32, and integers are always native.
    pub fn arithmetic(&self, dtype: DType) -> Arithmetic {
        if dtype.is_float() {
            self.0.properties.arithmetic[usize::from(dtype == DType::F64)]
        } else {
            Arithmetic::Native
        }
    }

    /// Waits until all queued work is done.
    ///
    /// # Errors
    /// [`Driver`](crate::ErrorKind::Driver) if that work failed, or the error of a
    /// [deferred check](crate::defer_checks).
    pub fn synchronize(&self) -> Result<()> {
        named("synchronize", || self.before_waiting().and_then(|()| self.wait()))
    }

    /// The `async` form of [`synchronize`](Self::synchronize).
    pub fn synchronize_async(&self) -> impl Future<Output = Result<()>> {
        self.call_async("synchronize", async {
            self.ticket()?.await?;
            // A ticket of a device that can block does not prove that the work ran.
            if self.0.properties.can_block { self.wait() } else { Ok(()) }
        })
    }
}

/// Memory. A dropped tensor's memory goes to a cache, from which later tensors take theirs at once.
///
/// When the device has no room, the cache is released and the allocation is tried once more.
///
/// ```
/// use lockstride::{Backend, DType, Device, Tensor};
///
/// let device = Device::new(Backend::Cpu)?;
/// # device.set_cache_limit(None);
/// let x = Tensor::ones(1000, DType::F32, &device)?;
/// drop(x.add(1)?);
/// let warm = device.memory_stats();
/// for len in 1..=1000 {
///     x.narrow(0, 0, len)?.add(1)?;
/// }
/// assert_eq!(device.memory_stats().device_allocations, warm.device_allocations);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl Device {
    /// What all threads have allocated and transferred on this device. It does not wait.
    pub fn memory_stats(&self) -> MemoryStats {
        self.0.allocator.with(|state| state.stats)
    }

    /// Resets the [`peak`](MemoryStats::peak) to the bytes that are live now.
    pub fn reset_peak_memory(&self) {
        self.0.allocator.with(|state| state.stats.peak = state.stats.live);
    }

    /// Caps the [`reserved`](MemoryStats::reserved) bytes. By default there is no cap.
    ///
    /// Cached blocks are freed to stay under the cap. An allocation that still exceeds it gives
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    pub fn set_memory_limit(&self, bytes: Option<usize>) {
        self.atomically(|| self.0.allocator.with(|state| state.limit = bytes));
    }

    /// The cap that [`set_memory_limit`](Self::set_memory_limit) set.
    pub fn memory_limit(&self) -> Option<usize> {
        self.0.allocator.with(|state| state.limit)
    }

    /// Caps the [`cached`](MemoryStats::cached) bytes. `Some(0)` turns the cache off, and stops rounding up the sizes
    /// of blocks.
    ///
    /// The default is `LOCKSTRIDE_MEMORY_CACHE` from the environment, or else `None` on a GPU with memory of its own
    /// and 1 GiB elsewhere.
    pub fn set_cache_limit(&self, bytes: Option<usize>) {
        self.0.allocator.with(|state| state.cache_limit = bytes);
    }

    /// The current cap on the cache.
    pub fn cache_limit(&self) -> Option<usize> {
        self.0.allocator.with(|state| state.cache_limit)
    }

    /// Gives all cached memory back to the driver, and unloads the compiled kernels, which their next use loads again.
    /// Waits for the device, except in a browser.
    ///
    /// # Errors
    /// As for [`synchronize`](Self::synchronize).
    #[doc(alias = "empty_cache")]
    pub fn release_cache(&self) -> Result<()> {
        named("release_cache", || {
            if self.0.properties.can_block { self.before_waiting() } else { capture::refuse_waiting() }?;
            if let Executor::Kernels(executor) = &mut *self.lock()?.borrow_mut() {
                executor.unload_kernels();
            }
            self.with_driver(|driver| self.0.allocator.release(driver))
        })
    }
}

impl Device {
    /// Wraps an executor as a new device, which is not in the list of opened ones and has no cache limit.
    pub(crate) fn from_executor(info: DeviceInfo, mut executor: Executor) -> Self {
        Self(Arc::new(OpenDevice {
            info,
            properties: executor.driver().properties(),
            target: if let Executor::Kernels(kernels) = &executor {
                Target::Kernels(kernels.limits())
            } else {
                Target::Host
            },
            executor: ReentrantMutex::new(RefCell::new(executor)),
            plans: Plans::new(),
            allocator: Allocator::default(),
            writes: AtomicU64::new(0),
            captures: AtomicUsize::new(0),
            process: Process::current(),
        }))
    }

    /// Locks the device and lends its executor, if that is a `T`.
    pub(crate) fn with_backend<T: Driver, R>(&self, call: impl FnOnce(&mut T) -> Result<R>) -> Result<Option<R>> {
        self.with_driver(|driver| (driver as &mut dyn Any).downcast_mut().map(call).transpose())
    }

    /// Takes the device's lock. It fails for a GPU that a forked child has inherited, whose lock may never be released.
    pub(super) fn lock(&self) -> Result<ReentrantGuard<'_, RefCell<Executor>>> {
        if self.backend() != Backend::Cpu {
            self.0.process.check_current(self.backend())?;
        }
        Ok(self.0.executor.lock())
    }

    #[cfg(feature = "conformance")]
    pub(crate) fn properties(&self) -> Properties {
        self.0.properties
    }

    pub(crate) fn with_driver<T>(&self, call: impl FnOnce(&mut dyn Driver) -> Result<T>) -> Result<T> {
        call(self.lock()?.borrow_mut().driver())
    }

    /// Locks the device and lends its executor. The device's [target](Self::target) must be the host.
    pub(crate) fn with_host<T>(&self, call: impl FnOnce(&mut dyn HostExecutor) -> Result<T>) -> Result<T> {
        match &mut *self.lock()?.borrow_mut() {
            Executor::Host(executor) => call(&mut **executor),
            Executor::Kernels(_) => unreachable!("the device interprets no op"),
        }
    }

    /// Locks the device and lends its executor. The device must be one that runs kernels.
    pub(crate) fn with_kernels<T>(&self, call: impl FnOnce(&mut dyn KernelExecutor) -> Result<T>) -> Result<T> {
        match &mut *self.lock()?.borrow_mut() {
            Executor::Kernels(executor) => call(&mut **executor),
            Executor::Host(_) => unreachable!("the device runs no kernel"),
        }
    }

    /// Runs the steps of one public op with no other thread's op between them.
    pub(crate) fn atomically<T>(&self, steps: impl FnOnce() -> T) -> T {
        let _held = self.hold();
        steps()
    }

    /// Takes the lock, but not inside a kernel's CPU body, where that could deadlock. There, and where the lock is refused, each
    /// step is refused too.
    #[inline(never)]
    fn hold(&self) -> Option<ReentrantGuard<'_, RefCell<Executor>>> {
        if call::is_in_kernel() { None } else { self.lock().ok() }
    }

    /// Runs a public op of several steps, both [`named`] and [`atomically`](Self::atomically).
    #[track_caller]
    pub(crate) fn call<T>(&self, op: &'static str, steps: impl FnOnce() -> Result<T>) -> Result<T> {
        named(op, || self.atomically(steps))
    }

    /// What the planner needs to know about this device.
    pub(crate) fn target(&self) -> Target {
        self.0.target
    }

    /// Whether an op that does not wait may read a small result now, to save work. It must not report a deferred check.
    pub(crate) fn may_peek(&self) -> bool {
        self.target().reads_cheaply() && !capture::is_on() && !checks::are_pending(self)
    }

    pub(crate) fn check_same(&self, other: &Self) -> Result<()> {
        if self != other {
            bail!(Device, "the operands are on {self} and on {other}; `to_device` moves one");
        }
        Ok(())
    }

    /// Allocates `count` items of `size` bytes. The caller must write them before reading them.
    pub(crate) fn allocate(&self, count: usize, size: usize) -> Result<Buffer> {
        match count.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize) {
            Some(0) => Ok(Buffer::empty()),
            Some(bytes) => {
                interrupt::check()?;
                capture::allocate(self, bytes, || self.with_driver(|driver| self.0.allocator.allocate(bytes, driver)))
                    .inspect(stamps::note_allocation)
            }
            None => bail!(Limit, "{count} elements of {size} bytes pass the limit of {} bytes", isize::MAX),
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.info.fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
