//! Finding, opening and sharing devices.

use std::{cell::RefCell, fmt, sync::Arc};

use parking_lot::{Mutex, ReentrantMutex};

use crate::{
    backend::{Arithmetic, Backend, DeviceInfo, DeviceKind, Executor},
    backends,
    dtype::DType,
    error::{Result, bail, named},
    ir::{Buffer, Op},
};

/// Where tensors live and ops run: a cheap handle that threads can share.
///
/// A device runs its ops in one order, and each is atomic to other threads. Opening the same device
/// twice gives equal handles, and it stays open until the process ends.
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
    /// Never held while user code runs, or while the calling thread could steal rayon work.
    executor: ReentrantMutex<RefCell<Box<dyn Executor>>>,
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
            let device = Self::from_executor(info.clone(), backends::open(backend, index)?);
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
    /// Only if the CPU backend cannot start its threads.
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
        if dtype.is_float() { self.0.executor.lock().borrow().arithmetic(dtype) } else { Arithmetic::Native }
    }

    /// Waits until all queued work is done.
    ///
    /// # Errors
    /// [`Driver`](crate::ErrorKind::Driver) if that work failed.
    pub fn synchronize(&self) -> Result<()> {
        named("synchronize", || self.0.executor.lock().borrow_mut().wait())
    }

    pub(crate) fn from_executor(info: DeviceInfo, executor: Box<dyn Executor>) -> Self {
        Self(Arc::new(Open { info, executor: ReentrantMutex::new(RefCell::new(executor)) }))
    }

    /// Runs the steps of one public op with no other thread's op between them.
    pub(crate) fn atomically<T>(&self, steps: impl FnOnce() -> T) -> T {
        let _held = self.0.executor.lock();
        steps()
    }

    pub(crate) fn check_same(&self, other: &Self) -> Result<()> {
        if self != other {
            bail!(Device, "the operands are on {self} and on {other}; create both on one device");
        }
        Ok(())
    }

    /// Room for `count` items of `size` bytes, to be written before it is read.
    pub(crate) fn allocate(&self, count: usize, size: usize) -> Result<Buffer> {
        match count.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize) {
            Some(0) => Ok(Buffer::EMPTY),
            Some(bytes) => self.0.executor.lock().borrow_mut().allocate(bytes),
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
        if data.is_empty() { Ok(()) } else { self.0.executor.lock().borrow_mut().write(buffer, offset, data) }
    }

    pub(crate) fn read(&self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        assert!(offset + data.len() <= buffer.bytes());
        if data.is_empty() { Ok(()) } else { self.0.executor.lock().borrow_mut().read(buffer, offset, data) }
    }

    pub(crate) fn run(&self, op: &Op<'_>) -> Result<()> {
        self.0.executor.lock().borrow_mut().run(op)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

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
