//! Finding wgpu's adapters on a native platform.

use std::{
    env, fs,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::features::{self, check_limits};
use crate::{
    backends::{DeviceInfo, search_path},
    base::{
        error::{Result, bail},
        few::sort_few,
    },
};

/// Set if DirectX 12's shaders go through FXC, Microsoft's old compiler, which is slow and has known faults.
static HAS_ONLY_FXC: AtomicBool = AtomicBool::new(false);

/// Finds DirectX 12's shader compiler. wgpu's own search would include the current folder, and end in FXC without a word.
pub(super) fn dxc_or_fxc(path: Option<std::ffi::OsString>) -> wgpu::Dx12Compiler {
    let mut files = search_path::library_folders(path).into_iter().map(|folder| folder.join("dxcompiler.dll"));
    let found = files.find(|file| file.is_file()).and_then(|file| file.into_os_string().into_string().ok());
    found.map_or(wgpu::Dx12Compiler::Fxc, |dxc_path| wgpu::Dx12Compiler::DynamicDxc { dxc_path })
}

fn uses_fxc(info: &wgpu::AdapterInfo) -> bool {
    info.backend == wgpu::Backend::Dx12 && HAS_ONLY_FXC.load(Relaxed)
}

fn enumerate(compiler: wgpu::Dx12Compiler) -> Vec<wgpu::Adapter> {
    let plain = wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let mut descriptor = plain.with_env();
    HAS_ONLY_FXC.store(matches!(compiler, wgpu::Dx12Compiler::Fxc), Relaxed);
    descriptor.backend_options.dx12.shader_compiler = compiler;
    pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(wgpu::Backends::all()))
}

/// The usable adapters, listed once so that an index keeps its meaning. `WGPU_BACKEND` narrows the search.
static ADAPTERS: LazyLock<Vec<wgpu::Adapter>> = LazyLock::new(|| {
    let chosen = wgpu::Dx12Compiler::from_env().filter(|chosen| !matches!(chosen, wgpu::Dx12Compiler::Auto));
    let mut adapters =
        enumerate(chosen.clone().unwrap_or_else(|| dxc_or_fxc(env::var_os("PATH").filter(|_| cfg!(windows)))));
    // A DXC that cannot be loaded takes all of DirectX 12 with it.
    let has_dx12 = adapters.iter().any(|adapter| adapter.get_info().backend == wgpu::Backend::Dx12);
    if cfg!(windows) && chosen.is_none() && !has_dx12 && !HAS_ONLY_FXC.load(Relaxed) {
        adapters = enumerate(wgpu::Dx12Compiler::Fxc);
    }
    adapters.retain(|adapter| {
        let usable = is_usable(adapter);
        if !usable {
            log::info!("leaving out {}: its compute shaders are below WebGPU's minimum", adapter.get_info().name);
        }
        usable
    });
    sort_few(&mut adapters, |adapter| {
        let info = adapter.get_info();
        let rank = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => 0,
            wgpu::DeviceType::IntegratedGpu => 1,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => 2,
            wgpu::DeviceType::Cpu => 3,
        };
        (rank, info.backend == wgpu::Backend::Gl, uses_fxc(&info))
    });
    adapters
});

fn is_usable(adapter: &wgpu::Adapter) -> bool {
    adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        && check_limits(&adapter.limits()).is_ok()
}

pub(super) fn describe(index: usize, info: wgpu::AdapterInfo) -> DeviceInfo {
    let compiler = if uses_fxc(&info) { "(FXC)" } else { "" };
    features::describe(index, info, compiler)
}

pub(crate) async fn list() -> Result<Vec<DeviceInfo>> {
    if ADAPTERS.is_empty() {
        bail!(
            Unavailable,
            "wgpu found no adapter that runs compute shaders. Install your GPU's Vulkan driver, or a software \
             one: on Debian and Ubuntu, `apt install mesa-vulkan-drivers libvulkan1`"
        );
    }
    Ok(ADAPTERS.iter().enumerate().map(|(index, adapter)| describe(index, adapter.get_info())).collect())
}

/// The adapter with this index, unless opening it would crash.
pub(super) async fn checked(index: usize) -> Result<wgpu::Adapter> {
    let info = ADAPTERS[index].get_info();
    if uses_fxc(&info) {
        log::warn!(
            "{} will compile with FXC, which is slow and has known faults. Put Microsoft's dxcompiler.dll beside the program \
             or on PATH",
            info.name
        );
    }
    if lacks_its_memory_file(&info) {
        bail!(
            Unavailable,
            "this build of lavapipe ({}) keeps its memory in a file under XDG_RUNTIME_DIR, could not create it, and would \
             crash. Set XDG_RUNTIME_DIR to a folder that you can write to",
            info.driver_info
        );
    }
    Ok(ADAPTERS[index].clone())
}

/// lavapipe 25.0 opens a file for its memory when it is listed, and does not check that it got one. A build without
/// `memfd_create`, such as conda-forge's, gets none unless `XDG_RUNTIME_DIR` names a folder.
fn lacks_its_memory_file(info: &wgpu::AdapterInfo) -> bool {
    let is_its_file = |entry: fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|file| file.to_string_lossy().contains("allocation fd"))
    };
    (info.backend, info.driver.as_str()) == (wgpu::Backend::Vulkan, "llvmpipe")
        && info.driver_info.starts_with("Mesa 25.0.")
        && fs::read_dir("/proc/self/fd").is_ok_and(|open| !open.flatten().any(is_its_file))
}
