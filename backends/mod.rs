//! The backends, one folder each. The runtime calls this module to list a backend's devices and to open one.

pub(crate) mod cpu;
#[cfg(all(feature = "cuda", not(target_family = "wasm")))]
pub(crate) mod cuda;
#[cfg(any(feature = "wgpu", feature = "cuda"))]
mod disk_cache;
pub(crate) mod executor;
mod info;
#[cfg(any(feature = "wgpu", feature = "cuda"))]
mod kernel_cache;
#[cfg(all(any(feature = "wgpu", feature = "cuda"), not(target_family = "wasm")))]
mod search_path;
#[cfg(feature = "wgpu")]
pub(crate) mod wgpu;

use std::sync::OnceLock;

use self::executor::Executor;
pub use self::info::{Arithmetic, Backend, DeviceInfo, DeviceKind};
use crate::base::{
    error::{Error, Result, error},
    float_mode, future,
    process::Process,
};

fn absent(backend: Backend) -> Error {
    match backend {
        Backend::Cuda if cfg!(target_family = "wasm") => error!(Unavailable, "WebAssembly has no cuda backend"),
        _ => error!(Unavailable, "this build has no {backend} backend; enable lockstride's cargo feature `{backend}`"),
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
pub(crate) async fn list(backend: Backend) -> Result<Vec<DeviceInfo>> {
    match backend {
        Backend::Cpu => cpu::list(),
        #[cfg(feature = "wgpu")]
        Backend::Wgpu => wgpu::list().await,
        #[cfg(all(feature = "cuda", not(target_family = "wasm")))]
        Backend::Cuda => cuda::list(),
        #[allow(unreachable_patterns, reason = "reached only when a feature is off")]
        _ => Err(absent(backend)),
    }
}

/// `index` is that of a device from [`list`].
#[cfg_attr(not(any(feature = "wgpu", feature = "cuda")), allow(unused_variables, reason = "there is one CPU"))]
pub(crate) async fn open_async(backend: Backend, index: usize) -> Result<Executor> {
    let open = async {
        match backend {
            Backend::Cpu => cpu::open(cpu::default_threads(), cpu::Simd::from_env()?),
            #[cfg(feature = "wgpu")]
            Backend::Wgpu => Ok(Executor::Kernels(Box::new(wgpu::open(index).await?))),
            #[cfg(all(feature = "cuda", not(target_family = "wasm")))]
            Backend::Cuda => Ok(Executor::Kernels(Box::new(cuda::open(index)?))),
            #[allow(unreachable_patterns, reason = "reached only when a feature is off")]
            _ => Err(absent(backend)),
        }
    };
    // Listing the devices has loaded their drivers, which may have changed the mode since the public call began.
    future::scoped(float_mode::standard, open).await
}

#[cfg(any(test, feature = "conformance"))]
pub(crate) fn open(backend: Backend, index: usize) -> Result<Executor> {
    future::complete(open_async(backend, index))
}
