//! Finding wgpu's adapters.

use std::sync::LazyLock;

use crate::{
    backends::{Backend, DeviceInfo, DeviceKind},
    base::error::{Result, bail},
};

/// The usable adapters, listed once so that an index keeps its meaning. `WGPU_BACKEND` narrows the search.
pub(super) static ADAPTERS: LazyLock<Vec<wgpu::Adapter>> = LazyLock::new(|| {
    let descriptor = wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    adapters.retain(|adapter| {
        let usable = is_usable(adapter);
        if !usable {
            log::info!("leaving out {}: its compute shaders are below WebGPU's minimum", adapter.get_info().name);
        }
        usable
    });
    adapters.sort_by_key(|adapter| {
        let info = adapter.get_info();
        let rank = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => 0,
            wgpu::DeviceType::IntegratedGpu => 1,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => 2,
            wgpu::DeviceType::Cpu => 3,
        };
        (rank, info.backend == wgpu::Backend::Gl)
    });
    adapters
});

fn is_usable(adapter: &wgpu::Adapter) -> bool {
    let (limits, minimum) = (adapter.limits(), wgpu::Limits::defaults());
    adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        && limits.max_storage_buffers_per_shader_stage >= minimum.max_storage_buffers_per_shader_stage
        && limits.max_compute_invocations_per_workgroup >= minimum.max_compute_invocations_per_workgroup
        && limits.max_compute_workgroup_storage_size >= minimum.max_compute_workgroup_storage_size
}

pub(crate) fn list() -> Result<Vec<DeviceInfo>> {
    if ADAPTERS.is_empty() {
        bail!(
            Unavailable,
            "wgpu found no adapter that runs compute shaders. Install your GPU's Vulkan driver, or a software \
             one: on Debian and Ubuntu, `apt install mesa-vulkan-drivers libvulkan1`"
        );
    }
    let describe = |(index, adapter): (usize, &wgpu::Adapter)| {
        let info = adapter.get_info();
        let kind = if info.device_type == wgpu::DeviceType::Cpu { DeviceKind::Software } else { DeviceKind::Gpu };
        let driver = format!("{} {} {}", info.backend, info.driver, info.driver_info);
        let driver = driver.split_whitespace().collect::<Vec<_>>().join(" ");
        DeviceInfo { backend: Backend::Wgpu, index, name: info.name, kind, driver, is_simulated: false }
    };
    Ok(ADAPTERS.iter().enumerate().map(describe).collect())
}
