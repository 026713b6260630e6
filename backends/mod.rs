//! The backends, one folder each. The runtime calls this module to list a backend's devices and to open one.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(any(feature = "wgpu", feature = "cuda"))]
mod disk_cache;
pub(crate) mod executor;
mod info;
#[cfg(any(feature = "wgpu", feature = "cuda"))]
mod kernel_cache;
#[cfg(any(feature = "wgpu", feature = "cuda"))]
mod search_path;
#[cfg(feature = "wgpu")]
pub(crate) mod wgpu;

use std::sync::OnceLock;

use self::executor::Executor;
pub use self::info::{Arithmetic, Backend, DeviceInfo, DeviceKind};
use crate::base::{
    error::{Result, bail},
    float_mode,
    process::Process,
};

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

/// Makes a GPU backend this process's own, before its first use. It fails if a parent process had done so.
pub(crate) fn claim(backend: Backend) -> Result<()> {
    static OWNERS: [OnceLock<Process>; Backend::ALL.len()] = [const { OnceLock::new() }; _];
    match backend {
        Backend::Cpu => Ok(()),
        _ => OWNERS[backend as usize].get_or_init(Process::current).check_current(backend),
    }
}

/// At least one device, or an error that says what to install.
pub(crate) fn list(backend: Backend) -> Result<Vec<DeviceInfo>> {
    entry_points(backend)?.0()
}

/// `index` is that of a device from [`list`].
pub(crate) fn open(backend: Backend, index: usize) -> Result<Executor> {
    // Listing the devices has loaded their drivers, which may have changed the mode since the public call began.
    let _mode = float_mode::standard();
    entry_points(backend)?.1(index)
}
