//! The public `Device` handle: finding and opening devices, their lock, and their memory settings.

use std::{
    any::Any,
    cell::RefCell,
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize},
    },
};

use super::{
    allocator::{self, Allocator, MemoryStats},
    capture, checks, interrupt, stamps,
    submit::Plans,
};
use crate::{
    backends::{
        self, Arithmetic, Backend, DeviceInfo, DeviceKind,
        executor::{Driver, Executor, HostExecutor, KernelExecutor, Properties},
    },
    base::{
        dtype::DType,
        error::{Error, Result, bail},
        future,
        process::Process,
        sync::{Mutex, ReentrantGuard, ReentrantMutex},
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

/// The devices that are open, for the rest of the process.
pub(super) static OPENED: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());

/// For each backend, a lock that is held while one of its devices opens.
pub(super) static OPENING: [Mutex<()>; Backend::ALL.len()] = [const { Mutex::new(()) }; _];

/// Readies the process for a backend, or fails if it is a forked child that cannot use it.
fn start(backend: Backend) -> Result<()> {
    #[cfg(unix)]
    super::fork::watch();
    backends::claim(backend)
}

impl Device {
    /// Opens the first device of `backend`.
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable), saying what to install. It never falls back to another backend.
    pub fn new(backend: Backend) -> Result<Self> {
        named("Device::new", || Self::with_index(backend, 0))
    }

    /// Opens the device at `index` in [`Device::list`].
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if there is none.
    pub fn with_index(backend: Backend, index: usize) -> Result<Self> {
        named("Device::with_index", || {
            start(backend)?;
            let is_wanted = |open: &&Self| (open.backend(), open.info().index) == (backend, index);
            let opened = || OPENED.lock().iter().copied().find(is_wanted).cloned();
            let _opening = opened().is_none().then(|| OPENING[backend as usize].lock());
            if let Some(device) = opened() {
                return Ok(device);
            }
            let found = backends::list(backend)?;
            let Some(info) = found.get(index) else {
                let found: Vec<_> = found.iter().map(DeviceInfo::to_string).collect();
                bail!(Unavailable, "there is no device {backend}:{index}, only {}", found.join(", "));
            };
            let device = Self::with_defaults(info.clone(), backends::open(backend, index)?)?;
            OPENED.lock().push(Box::leak(Box::new(device.clone())));
            Ok(device)
        })
    }

    /// Opens the first GPU that works, trying CUDA before wgpu, or else the CPU.
    ///
    /// Software GPU drivers are skipped, since they are slower than the CPU backend. The reason for skipping a device
    /// goes to [`log`] at the info level.
    ///
    /// # Errors
    /// If the CPU backend cannot start its threads, or a `LOCKSTRIDE_` variable has an invalid value.
    pub fn best() -> Result<Self> {
        for backend in [Backend::Cuda, Backend::Wgpu] {
            let found = Self::list(backend).inspect_err(|why| log::info!("passing over {backend}: {why}"));
            for info in found.unwrap_or_default() {
                if info.kind == DeviceKind::Software {
                    log::info!("passing over {info}: a software driver is slower than the CPU backend");
                    continue;
                }
                match Self::with_index(backend, info.index) {
                    Ok(device) => return Ok(device),
                    Err(why) => log::info!("passing over {info}: {why}"),
                }
            }
        }
        named("Device::best", || Self::new(Backend::Cpu))
    }

    /// The devices of `backend`, without opening them. For wgpu, real GPUs come first.
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable), saying what to install, if there are none.
    pub fn list(backend: Backend) -> Result<Vec<DeviceInfo>> {
        named("Device::list", || start(backend).and_then(|()| backends::list(backend)))
    }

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
    /// Waits for the device.
    ///
    /// # Errors
    /// As for [`synchronize`](Self::synchronize).
    #[doc(alias = "empty_cache")]
    pub fn release_cache(&self) -> Result<()> {
        named("release_cache", || {
            self.before_waiting()?;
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

    fn with_defaults(info: DeviceInfo, executor: Executor) -> Result<Self> {
        let device = Self::from_executor(info, executor);
        device.set_cache_limit(allocator::default_cache_limit(device.0.properties)?);
        Ok(device)
    }

    /// Opens a device on an application's own handles. It closes when its last tensor and handle are dropped.
    #[cfg(any(feature = "wgpu-31", feature = "cuda"))]
    pub(crate) fn adopt(backend: Backend, open: impl FnOnce() -> Result<(DeviceInfo, Executor)>) -> Result<Self> {
        let (info, executor) = start(backend).and_then(|()| open())?;
        Self::with_defaults(info, executor)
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
        // Inside a kernel's CPU body, taking the lock could deadlock. There, and where the lock is refused, each step is
        // refused too.
        let _held = (!call::is_in_kernel()).then(|| self.lock());
        steps()
    }

    /// Runs a public op of several steps, both [`named`] and [`atomically`](Self::atomically).
    #[track_caller]
    pub(crate) fn call<T>(&self, op: &'static str, steps: impl FnOnce() -> Result<T>) -> Result<T> {
        named(op, || self.atomically(steps))
    }

    /// The blocking form of an op that may wait for the device: a [`call`](Self::call) that completes its future.
    #[track_caller]
    pub(crate) fn block_on<T>(&self, op: &'static str, steps: impl Future<Output = Result<T>>) -> Result<T> {
        self.call(op, || future::complete(steps))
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

/// Opens the device that a name such as `cpu`, `cuda` or `wgpu:1` stands for. `best` stands for [`Device::best`].
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        named("Device::from_str", || match name.split_once(':') {
            None if name == "best" => Self::best(),
            None => Self::new(name.parse()?),
            Some((backend, index)) => match index.parse() {
                Ok(index) => Self::with_index(backend.parse()?, index),
                Err(_) => bail!(Argument, "{name:?} must have a device's index after its colon, as `wgpu:1` has"),
            },
        })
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
