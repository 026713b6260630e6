//! Finding and opening devices. Only a browser makes that wait, so elsewhere the `async` forms finish at their first poll.

use std::str::FromStr;

use super::{Device, allocator};
use crate::{
    backends::{self, Backend, DeviceInfo, DeviceKind, executor::Executor},
    base::{
        error::{Error, ErrorKind, Result, bail},
        future::complete,
        sync::Mutex,
    },
    observe::call::named,
};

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
            let _opening = Self::opened(backend, index).is_none().then(|| OPENING[backend as usize].lock());
            complete(Self::open(backend, index))
        })
    }

    /// The `async` form of [`new`](Self::new).
    pub async fn new_async(backend: Backend) -> Result<Self> {
        Self::with_index_async(backend, 0).await.map_err(|why| why.in_op("Device::new"))
    }

    /// The `async` form of [`with_index`](Self::with_index).
    pub async fn with_index_async(backend: Backend, index: usize) -> Result<Self> {
        if !cfg!(target_family = "wasm") {
            return Self::with_index(backend, index);
        }
        Self::open(backend, index).await.map_err(|why| why.in_op("Device::with_index"))
    }

    fn opened(backend: Backend, index: usize) -> Option<Self> {
        OPENED.lock().iter().copied().find(|open| (open.backend(), open.info().index) == (backend, index)).cloned()
    }

    async fn open(backend: Backend, index: usize) -> Result<Self> {
        if let Some(device) = Self::opened(backend, index) {
            return Ok(device);
        }
        let found = backends::list(backend).await?;
        let Some(info) = found.get(index) else {
            let found: Vec<_> = found.iter().map(DeviceInfo::to_string).collect();
            bail!(Unavailable, "there is no device {backend}:{index}, only {}", found.join(", "));
        };
        let device = Self::with_defaults(info.clone(), backends::open_async(backend, index).await?)?;
        // In a browser, another task may have opened it meanwhile.
        Ok(Self::opened(backend, index).unwrap_or_else(|| {
            OPENED.lock().push(Box::leak(Box::new(device.clone())));
            device
        }))
    }

    /// Opens the first GPU that works, trying CUDA before wgpu, or else the CPU.
    ///
    /// Software GPU drivers are skipped, since they are slower than the CPU backend. The reason for skipping a device
    /// goes to [`log`] at the info level.
    ///
    /// # Errors
    /// If the CPU backend cannot start its threads, or a `LOCKSTRIDE_` variable has an invalid value.
    pub fn best() -> Result<Self> {
        complete(Self::best_async())
    }

    /// The `async` form of [`best`](Self::best).
    pub async fn best_async() -> Result<Self> {
        let pass_over = |what: &dyn std::fmt::Display, why: Error| match why.kind() {
            ErrorKind::WouldBlock => Err(why.in_op("Device::best")),
            _ => {
                log::info!("passing over {what}: {why}");
                Ok(Vec::new())
            }
        };
        for backend in [Backend::Cuda, Backend::Wgpu] {
            for info in Self::list_async(backend).await.or_else(|why| pass_over(&backend, why))? {
                if info.kind == DeviceKind::Software {
                    log::info!("passing over {info}: a software driver is slower than the CPU backend");
                    continue;
                }
                match Self::with_index_async(backend, info.index).await {
                    Ok(device) => return Ok(device),
                    Err(why) => _ = pass_over(&info, why)?,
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
        named("Device::list", || start(backend).and_then(|()| complete(backends::list(backend))))
    }

    /// The `async` form of [`list`](Self::list).
    pub async fn list_async(backend: Backend) -> Result<Vec<DeviceInfo>> {
        if !cfg!(target_family = "wasm") {
            return Self::list(backend);
        }
        backends::list(backend).await.map_err(|why| why.in_op("Device::list"))
    }

    fn with_defaults(info: DeviceInfo, executor: Executor) -> Result<Self> {
        let device = Self::from_executor(info, executor);
        device.set_cache_limit(allocator::default_cache_limit(device.0.properties)?);
        Ok(device)
    }

    /// Opens a device on an application's own handles. It closes when its last tensor and handle are dropped.
    #[cfg(all(any(feature = "wgpu-31", feature = "cuda"), not(target_family = "wasm")))]
    pub(crate) fn adopt(backend: Backend, open: impl FnOnce() -> Result<(DeviceInfo, Executor)>) -> Result<Self> {
        let (info, executor) = start(backend).and_then(|()| open())?;
        Self::with_defaults(info, executor)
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
