//! What the backend needs of an adapter, and what it asks one for.

use crate::{
    backends::{Backend, DeviceInfo, DeviceKind},
    base::error::{Result, bail, error},
};

/// Fails if a limit that the kernels rely on is below WebGPU's minimum.
pub(super) fn check_limits(limits: &wgpu::Limits) -> Result<()> {
    let minimum = wgpu::Limits::defaults();
    macro_rules! check {
        ($($limit:ident)+) => {$(
            if limits.$limit < minimum.$limit {
                let name = stringify!($limit);
                bail!(Unsupported, "the device's `{name}` is {}, and must be at least {}", limits.$limit, minimum.$limit);
            }
        )+};
    }
    check!(
        max_storage_buffers_per_shader_stage max_compute_invocations_per_workgroup max_compute_workgroup_size_x
        max_compute_workgroup_storage_size
    );
    Ok(())
}

/// Those of a device's features that the backend uses.
pub(super) fn usable_features(features: wgpu::Features, backend: wgpu::Backend) -> wgpu::Features {
    if backend == wgpu::Backend::BrowserWebGpu {
        // Subgroups need a directive there that naga refuses, and reading a timestamp would block.
        return wgpu::Features::empty();
    }
    let mut used = wgpu::Features::TIMESTAMP_QUERY | wgpu::Features::SUBGROUP | wgpu::Features::PIPELINE_CACHE;
    used.set(wgpu::Features::PASSTHROUGH_SHADERS, backend == wgpu::Backend::Vulkan);
    // f64 bitcasts only to u64, so it needs both, and naga translates that for Vulkan alone.
    let f64 = wgpu::Features::SHADER_F64 | wgpu::Features::SHADER_INT64;
    used.set(f64, features.contains(f64) && backend == wgpu::Backend::Vulkan);
    features & used
}

pub(super) async fn request_device(adapter: &wgpu::Adapter) -> Result<(wgpu::Device, wgpu::Queue)> {
    let wgpu::AdapterInfo { name, device_type, backend, .. } = adapter.get_info();
    let is_software = device_type == wgpu::DeviceType::Cpu;
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("lockstride"),
        required_features: usable_features(adapter.features(), backend),
        required_limits: adapter.limits(),
        // wgpu's larger blocks would not fit in the headroom.
        memory_hints: if is_software { wgpu::MemoryHints::MemoryUsage } else { Default::default() },
        ..Default::default()
    };
    // Only a browser makes this wait.
    adapter.request_device(&descriptor).await.map_err(|why| error!(Unavailable, "wgpu cannot open {name}: {why}"))
}

pub(super) fn describe(index: usize, info: wgpu::AdapterInfo, compiler: &str) -> DeviceInfo {
    let kind = if info.device_type == wgpu::DeviceType::Cpu { DeviceKind::Software } else { DeviceKind::Gpu };
    let driver = format!("{} {} {} {compiler}", info.backend, info.driver, info.driver_info);
    let driver = driver.split_whitespace().collect::<Vec<_>>().join(" ");
    DeviceInfo { backend: Backend::Wgpu, index, name: info.name, kind, driver, is_simulated: false }
}
