//! The backends, one folder each. The runtime calls this module to list a backend's devices and to open one.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
pub(crate) mod executor;
mod info;
#[cfg(feature = "wgpu")]
pub(crate) mod wgpu;

use self::executor::Executor;
pub use self::info::{Arithmetic, Backend, DeviceInfo, DeviceKind};
use crate::base::error::{Result, bail};

type List = fn() -> Result<Vec<DeviceInfo>>;
type Open = fn(usize) -> Result<Executor>;

fn entry_points(backend: Backend) -> Result<(List, Open)> {
    match backend {
        Backend::Cpu => Ok((cpu::list, |_| cpu::open(cpu::default_threads(), cpu::Simd::from_env()?))),
        #[cfg(feature = "wgpu")]
        Backend::Wgpu => Ok((wgpu::list, |index| Ok(Executor::Kernels(Box::new(wgpu::open(index)?))))),
        #[cfg(feature = "cuda")]
        Backend::Cuda => Ok((cuda::list, |index| Ok(Executor::Kernels(Box::new(cuda::open(index)?))))),
        #[allow(unreachable_patterns, reason = "reached only when a feature is off")]
        _ => bail!(Unavailable, "this build has no {backend} backend; enable lockstride's cargo feature `{backend}`"),
    }
}

/// At least one device, or an error that says what to install.
pub(crate) fn list(backend: Backend) -> Result<Vec<DeviceInfo>> {
    entry_points(backend)?.0()
}

/// `index` is that of a device from [`list`].
pub(crate) fn open(backend: Backend, index: usize) -> Result<Executor> {
    entry_points(backend)?.1(index)
}
