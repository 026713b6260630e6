//! Finding, opening and sharing devices.

use std::{
    cell::{OnceCell, RefCell},
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use parking_lot::{Mutex, ReentrantMutex};

use super::profiler::{self, Kind};
use crate::{
    backends::{self, Arithmetic, Backend, DeviceInfo, DeviceKind, executor::Executor},
    base::{
        dtype::DType,
        error::{Result, bail},
        host,
    },
    ir::{Buffer, Op},
    observe::call::{self, named},
    plan::gpu,
    runtime::allocator::{self, Allocator, MemoryStats},
};

/// Where tensors live and ops run: a cheap handle that threads can share.
///
/// A device runs its ops in one order, and each is atomic to other threads. Opening the same device
/// twice gives equal handles. Unless it is lost, it stays open until the process ends.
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
pub struct Device(Arc<Open>);

struct Open {
    info: DeviceInfo,
    limits: Option<gpu::Limits>,
    /// Of f32 and of f64.
    arithmetic: [Arithmetic; 2],
    /// Never held while the calling thread could steal rayon work, or while user code runs, but for a kernel's CPU body.
    executor: ReentrantMutex<RefCell<Box<dyn Executor>>>,
    allocator: Allocator,
}

static OPENED: Mutex<Vec<Device>> = Mutex::new(Vec::new());

impl Device {
    /// Opens the first device of `backend`.
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable), saying what to install. No other backend stands in.
    pub fn new(backend: Backend) -> Result<Self> {
        named("Device::new", || Self::with_index(backend, 0))
    }

    /// Opens the device at `index` in [`Device::list`].
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if there is none.
    pub fn with_index(backend: Backend, index: usize) -> Result<Self> {
        named("Device::with_index", || {
            let mut opened = OPENED.lock();
            if let Some(device) = opened.iter().find(|open| (open.backend(), open.info().index) == (backend, index)) {
                return Ok(device.clone());
            }
            let found = backends::list(backend)?;
            let Some(info) = found.get(index) else {
                let found: Vec<_> = found.iter().map(DeviceInfo::to_string).collect();
                bail!(Unavailable, "there is no device {backend}:{index}, only {}", found.join(", "));
            };
            let cache_limit = allocator::default_cache_limit(info.kind)?;
            let device = Self::from_executor(info.clone(), backends::open(backend, index)?);
            device.set_cache_limit(cache_limit);
            opened.push(device.clone());
            Ok(device)
        })
    }

    /// Opens the first GPU that works, trying CUDA before wgpu, or else the CPU.
    ///
    /// Software GPU drivers are passed over, being slower than the CPU backend. The reason for
    /// passing over a device goes to [`log`] at the info level.
    ///
    /// # Errors
    /// If the CPU backend cannot start its threads, or a `LOCKSTRIDE_` variable has a value that makes no sense.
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

    /// The devices of `backend`, without opening them. wgpu's come with real GPUs first.
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable), saying what to install, if there are none.
    pub fn list(backend: Backend) -> Result<Vec<DeviceInfo>> {
        named("Device::list", || backends::list(backend))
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
        if dtype.is_float() { self.0.arithmetic[usize::from(dtype == DType::F64)] } else { Arithmetic::Native }
    }

    /// Waits until all queued work is done.
    ///
    /// # Errors
    /// [`Driver`](crate::ErrorKind::Driver) if that work failed.
    pub fn synchronize(&self) -> Result<()> {
        named("synchronize", || self.wait())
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

    /// Lets the [`peak`](MemoryStats::peak) start again from what is live now.
    pub fn reset_peak_memory(&self) {
        self.0.allocator.with(|state| state.stats.peak = state.stats.live);
    }

    /// Caps the [`reserved`](MemoryStats::reserved) bytes, of which there is no cap at first.
    ///
    /// The cache yields to it. An allocation that still passes it gives [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    pub fn set_memory_limit(&self, bytes: Option<usize>) {
        self.atomically(|| self.0.allocator.with(|state| state.limit = bytes));
    }

    /// What [`set_memory_limit`](Self::set_memory_limit) set.
    pub fn memory_limit(&self) -> Option<usize> {
        self.0.allocator.with(|state| state.limit)
    }

    /// Caps the [`cached`](MemoryStats::cached) bytes. `Some(0)` turns the cache off, and makes every block exact.
    ///
    /// At first it is `LOCKSTRIDE_MEMORY_CACHE` from the environment, or else `None` on a GPU and 1 GiB elsewhere.
    pub fn set_cache_limit(&self, bytes: Option<usize>) {
        self.0.allocator.with(|state| state.cache_limit = bytes);
    }

    /// The cap on the cache that holds now.
    pub fn cache_limit(&self) -> Option<usize> {
        self.0.allocator.with(|state| state.cache_limit)
    }

    /// Gives all cached memory back to the driver. Waits for the device.
    ///
    /// # Errors
    /// As for [`synchronize`](Self::synchronize).
    #[doc(alias = "empty_cache")]
    pub fn release_cache(&self) -> Result<()> {
        named("release_cache", || self.executing(|executor| self.0.allocator.release(executor)))
    }
}

impl Device {
    /// A device of its own, with no limit on its cache.
    pub(crate) fn from_executor(info: DeviceInfo, executor: Box<dyn Executor>) -> Self {
        Self(Arc::new(Open {
            info,
            limits: executor.limits(),
            arithmetic: [DType::F32, DType::F64].map(|dtype| executor.arithmetic(dtype)),
            executor: ReentrantMutex::new(RefCell::new(executor)),
            allocator: Allocator::default(),
        }))
    }

    pub(crate) fn executing<T>(&self, call: impl FnOnce(&mut dyn Executor) -> T) -> T {
        call(&mut **self.0.executor.lock().borrow_mut())
    }

    /// Runs the steps of one public op with no other thread's op between them.
    pub(crate) fn atomically<T>(&self, steps: impl FnOnce() -> T) -> T {
        // A CPU body would wait for itself. Each of its steps is refused.
        let _held = (!call::is_in_kernel()).then(|| self.0.executor.lock());
        steps()
    }

    /// A public op of several steps: [`named`], and [`atomically`](Self::atomically).
    #[track_caller]
    pub(crate) fn call<T>(&self, op: &'static str, steps: impl FnOnce() -> Result<T>) -> Result<T> {
        named(op, || self.atomically(steps))
    }

    /// What the planner must know of it, if it runs kernels.
    pub(crate) fn limits(&self) -> Option<gpu::Limits> {
        self.0.limits
    }

    pub(crate) fn check_same(&self, other: &Self) -> Result<()> {
        if self != other {
            bail!(Device, "the operands are on {self} and on {other}; `to_device` moves one");
        }
        Ok(())
    }

    /// Room for `count` items of `size` bytes, to be written before it is read.
    pub(crate) fn allocate(&self, count: usize, size: usize) -> Result<Buffer> {
        match count.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize) {
            Some(0) => Ok(Buffer::EMPTY),
            Some(bytes) => self.executing(|executor| self.0.allocator.allocate(bytes, executor)),
            None => bail!(Limit, "{count} elements of {size} bytes pass the limit of {} bytes", isize::MAX),
        }
    }

    pub(crate) fn upload(&self, data: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(data.len(), 1)?;
        self.write(&buffer, 0, data)?;
        Ok(buffer)
    }

    pub(crate) fn write(&self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        assert!(offset + data.len() <= buffer.bytes());
        if !data.is_empty() {
            self.transfer(Kind::Upload, data.len(), |executor| executor.write(buffer, offset, data))?;
            self.0.allocator.with(|state| state.stats.uploaded += data.len() as u64);
        }
        Ok(())
    }

    pub(crate) fn read(&self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        self.download(buffer, offset..offset + data.len(), |executor| executor.read(buffer, offset, data))
    }

    /// Moves `bytes` of `buffer` to `offset` in `target`, which is on another `device`.
    pub(crate) fn send(
        &self,
        buffer: &Buffer,
        bytes: Range<usize>,
        device: &Self,
        target: &Buffer,
        offset: usize,
    ) -> Result<()> {
        if [self, device].iter().any(|device| device.executing(|executor| executor.is_stand_in())) {
            let mut whole = host::zeroed(bytes.len())?;
            return self.read(buffer, bytes.start, &mut whole).and_then(|()| device.write(target, offset, &whole));
        }
        // Locked in one order, so that transfers in opposite directions cannot deadlock.
        let mut both = [self, device];
        both.sort_by_key(|device| Arc::as_ptr(&device.0));
        let _held = both.map(|device| device.0.executor.lock());
        self.download(buffer, bytes.clone(), |executor| {
            executor.stream(buffer, bytes, &mut |done, piece| device.write(target, offset + done, piece))
        })
    }

    fn download(
        &self,
        buffer: &Buffer,
        bytes: Range<usize>,
        read: impl FnOnce(&mut dyn Executor) -> Result<()>,
    ) -> Result<()> {
        assert!(bytes.end <= buffer.bytes());
        if !bytes.is_empty() {
            self.transfer(Kind::Download, bytes.len(), read)?;
            self.0.allocator.with(|state| state.stats.downloaded += bytes.len() as u64);
        }
        Ok(())
    }

    /// In a profile, the device is idle before and after, so that the time is the transfer's own.
    fn transfer(&self, kind: Kind, bytes: usize, work: impl FnOnce(&mut dyn Executor) -> Result<()>) -> Result<()> {
        if !profiler::is_on() {
            return self.executing(work);
        }
        self.wait()?;
        profiler::on_host(kind, self, bytes, || {
            self.executing(|executor| work(executor).and_then(|()| executor.wait()))
        })
    }

    fn wait(&self) -> Result<()> {
        let wait = || self.executing(|executor| executor.wait());
        // The CPU has no queue.
        if self.limits().is_some() { profiler::on_host(Kind::Wait, self, 0, wait) } else { wait() }
    }

    pub(crate) fn run(&self, op: &Op<'_>) -> Result<()> {
        let scratch = OnceCell::new();
        let allocate = |bytes| self.allocate(bytes, 1).map(|buffer| scratch.get_or_init(|| buffer));
        let services = gpu::Services { scratch: &allocate, read: &|buffer, data| self.read(buffer, 0, data) };
        let launches = self.limits().map(|limits| gpu::plan(op, &limits, services));
        let launches = launches.transpose()?.unwrap_or_default();
        for gpu::Launch { code, windows, params, first_group, groups } in &launches {
            let (name, windows) = (code.name(), windows.iter().map(|window| &window.bytes));
            log::trace!(target: "lockstride::launch", "{name} {first_group}+{groups} {:?} {params:?}", Vec::from_iter(windows));
        }
        if profiler::is_on() {
            return profiler::run(self, op, &launches);
        }
        self.executing(|executor| executor.run(op, &launches))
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
