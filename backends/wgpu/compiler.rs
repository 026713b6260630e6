//! Builds a kernel's pipeline, and keeps what the driver compiled on disk where it offers that.

use super::{
    custom,
    faults::Faults,
    source::{Trust, source},
    spirv,
};
use crate::{
    backends::{disk_cache::DiskCache, kernel_cache::MOST_COMPILERS},
    base::{
        error::{Result, bail},
        host,
        seam::seam,
    },
    plan::gpu::{Code, GROUP},
};

/// The address space that a software driver needs to compile a kernel. LLVM crashes if it cannot allocate.
const COMPILER_MEMORY: usize = 128 << 20;

/// The WGSL of a kernel.
pub(super) struct Shader<'a> {
    text: String,
    custom: Option<custom::Source<'a>>,
    /// Whether it relies on [`spirv::uncontracted`].
    is_uncontracted: bool,
}

impl<'a> Shader<'a> {
    pub(super) fn new(code: &'a Code, trust: Trust, moves_u64: bool) -> Result<Self> {
        let (text, custom, is_uncontracted) = match code {
            Code::Own(kernel) => (source(kernel, trust, moves_u64), None, trust.drops_barriers(kernel)),
            Code::Custom(variant) => {
                let source = custom::Source::new(variant, trust)?;
                (source.code.clone(), Some(source), false)
            }
        };
        Ok(Self { text: Code::traced(text), custom, is_uncontracted })
    }
}

pub(super) struct Compiler {
    device: wgpu::Device,
    is_software: bool,
    /// Identifies the GPU and its driver.
    driver: String,
    pub disk: DiskCache,
    /// The length of the data of a pipeline cache that holds nothing, if the driver has such caches.
    pub empty_cache: Option<usize>,
}

impl Compiler {
    pub(super) fn new(device: &wgpu::Device, is_software: bool) -> Self {
        let wgpu::AdapterInfo { vendor, device: model, driver, driver_info, .. } = device.adapter_info();
        let has_cache = device.features().contains(wgpu::Features::PIPELINE_CACHE);
        Self {
            device: device.clone(),
            is_software,
            driver: format!("{vendor} {model} {driver} {driver_info}"),
            disk: DiskCache::from_env("wgpu"),
            empty_cache: has_cache.then(|| pipeline_cache(device, None).get_data()).flatten().map(|data| data.len()),
        }
    }

    /// How many kernels may compile at once. It fails if there is no memory for one.
    pub(super) fn threads(&self) -> Result<usize> {
        let has_room = |bytes| !self.is_software || super::IN_A_BROWSER || host::check_room(bytes).is_ok();
        if !has_room(COMPILER_MEMORY) {
            bail!(OutOfMemory, "the host has too little memory left to compile a kernel");
        }
        // OpenGL has one context. A new thread also reserves address space for a heap of its own.
        let is_gl = self.device.adapter_info().backend == wgpu::Backend::Gl;
        Ok(if is_gl || !has_room(2 * MOST_COMPILERS * COMPILER_MEMORY) { 1 } else { MOST_COMPILERS })
    }

    /// Compiles one kernel, on any thread that `faults` has admitted.
    pub(super) fn compile(
        &self,
        code: &Code,
        shader: &Shader<'_>,
        faults: &Faults,
    ) -> Result<(wgpu::ComputePipeline, wgpu::BindGroupLayout)> {
        log::debug!("compiling {code:?}");
        if let Some(source) = shader.custom.as_ref().filter(|_| super::IN_A_BROWSER) {
            // A browser's own verdict would come too late for this call, and would end the device.
            source.check()?;
        }
        // Each kernel has a pipeline cache of its own, so that processes never overwrite each other's.
        let entry = self.empty_cache.map(|empty| (self.disk.entry(&[&shader.text, &self.driver]), empty));
        let stored = entry.as_ref().and_then(|(entry, _)| entry.read());
        let compiled = faults.catch_here(|| {
            seam!(compiler(&shader.text, || self.device.destroy()));
            let cache = entry.as_ref().map(|_| pipeline_cache(&self.device, stored.as_deref()));
            Ok((self.pipeline(code, shader, cache.as_ref())?, cache))
        });
        let (pipeline, cache) = compiled.map_err(|why| match &shader.custom {
            Some(source) if faults.check_alive().is_ok() => source.blame(why),
            _ => why,
        })?;
        let (layout, data) =
            faults.catch_here(|| Ok((pipeline.get_bind_group_layout(0), cache.and_then(|cache| cache.get_data()))))?;
        if let (Some((entry, empty)), Some(data)) = (entry, data)
            && data.len() > stored.map_or(empty, |stored| stored.len())
        {
            entry.write(&data);
        }
        Ok((pipeline, layout))
    }

    fn pipeline(
        &self,
        code: &Code,
        shader: &Shader<'_>,
        cache: Option<&wgpu::PipelineCache>,
    ) -> Result<wgpu::ComputePipeline> {
        let (label, is_custom) = (Some(code.name()), shader.custom.is_some());
        let entry_point = if is_custom { custom::ENTRY_POINT } else { "main" };
        let (module, written) = if shader.is_uncontracted {
            let (words, written) = spirv::uncontracted(&shader.text)?;
            let main =
                wgpu::PassthroughShaderEntryPoint { name: entry_point.into(), workgroup_size: (GROUP as u32, 1, 1) };
            let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                label,
                entry_points: vec![main].into(),
                spirv: Some(words.into()),
                ..Default::default()
            };
            // SAFETY: it is naga's translation of a valid shader of ours, whose bindings the layout lists.
            (unsafe { self.device.create_shader_module_passthrough(descriptor) }, Some(written))
        } else {
            let descriptor =
                wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl((&shader.text).into()) };
            // naga's loop counters keep drivers from unrolling. Bounds checks stay on.
            let checks =
                wgpu::ShaderRuntimeChecks { force_loop_bounding: is_custom, ..wgpu::ShaderRuntimeChecks::checked() };
            // The layout that wgpu derives would lack the tensors that a user's code does not use.
            let written = match code {
                Code::Own(_) => None,
                Code::Custom(variant) => Some(variant.written.iter().copied().chain([true]).collect()),
            };
            // SAFETY: every loop in `shaders/` counts up to a bound, and a user's code gets every check.
            (unsafe { self.device.create_shader_module_trusted(descriptor, checks) }, written)
        };
        Ok(self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: written.map(|written: Vec<_>| self.layout(&written)).as_ref(),
            module: &module,
            entry_point: Some(entry_point),
            // Our kernels read only the workgroup memory that they wrote.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: is_custom,
            },
            cache,
        }))
    }

    /// The layout of the launch's uniform and then of storage buffers, each of which is `written` or not.
    fn layout(&self, written: &[bool]) -> wgpu::PipelineLayout {
        let storage = written.iter().map(|written| wgpu::BufferBindingType::Storage { read_only: !written });
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> =
            (0..).zip([wgpu::BufferBindingType::Uniform].into_iter().chain(storage)).map(entry).collect();
        let group =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&group)],
            ..Default::default()
        })
    }
}

fn pipeline_cache(device: &wgpu::Device, data: Option<&[u8]>) -> wgpu::PipelineCache {
    // SAFETY: the data came from `get_data`, as its checksum on disk shows. If the driver has changed, it starts empty.
    unsafe { device.create_pipeline_cache(&wgpu::PipelineCacheDescriptor { label: None, data, fallback: true }) }
}
