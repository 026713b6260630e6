//! Compiles kernels and records their launches.

use std::collections::HashMap;

use super::{
    binding,
    clock::Queries,
    create_buffer, custom,
    faults::Faults,
    queue::{Command, Queue},
    raw,
    source::{Trust, source},
};
use crate::{
    backends::executor::WORD,
    base::error::Result,
    plan::gpu::{Code, Launch, Variant, Window},
};

/// Words for one `Launch` of `launch.wgsl`.
const SLOT: usize = 256;

/// Words before its `params`.
const HEADER: usize = 4;

pub(super) struct Dispatcher {
    device: wgpu::Device,
    pipelines: HashMap<Code, (wgpu::ComputePipeline, wgpu::BindGroupLayout)>,
    trust: Trust,
    moves_u64: bool,
    /// Lets a test plant a fault in the shaders.
    #[cfg(test)]
    pub edit: fn(String) -> String,
    /// Stand-ins for empty windows. One per binding, since a buffer cannot be both writable and read-only.
    placeholders: [wgpu::Buffer; 8],
}

impl Dispatcher {
    pub(super) fn new(device: &wgpu::Device, gpu_shaped: bool) -> Self {
        Self {
            device: device.clone(),
            pipelines: HashMap::new(),
            trust: Trust::NONE,
            moves_u64: !gpu_shaped && device.features().contains(wgpu::Features::SHADER_INT64),
            #[cfg(test)]
            edit: |source| source,
            placeholders: std::array::from_fn(|_| create_buffer(device, 16, wgpu::BufferUsages::STORAGE)),
        }
    }

    pub(super) fn trust(&self) -> Trust {
        self.trust
    }

    pub(super) fn set_trust(&mut self, trust: Trust) {
        self.trust = trust;
        self.pipelines.clear();
    }

    /// Tells whether it was not compiled before.
    pub(super) fn compile(&mut self, code: &Code, faults: &Faults) -> Result<bool> {
        if self.pipelines.contains_key(code) {
            return Ok(false);
        }
        log::debug!("compiling {code:?}");
        let pipeline = match code {
            Code::Own(kernel) => {
                let source = source(kernel, self.trust, self.moves_u64);
                #[cfg(test)]
                let source = crate::testing::faults::edit((self.edit)(source));
                faults.catch(|| Ok(self.pipeline(code.name(), &source, None)))?
            }
            Code::Custom(variant) => {
                let source = custom::Source::new(variant, self.trust)?;
                let compiled = faults.catch(|| Ok(self.pipeline(code.name(), &source.code, Some(variant))));
                compiled.map_err(|why| if faults.check_alive().is_ok() { source.blame(why) } else { why })?
            }
        };
        let layout = faults.catch(|| Ok(pipeline.get_bind_group_layout(0)))?;
        self.pipelines.insert(code.clone(), (pipeline, layout));
        Ok(true)
    }

    fn pipeline(&self, name: &str, source: &str, custom: Option<&Variant>) -> wgpu::ComputePipeline {
        log::trace!(target: "lockstride::source", "{source}");
        let descriptor =
            wgpu::ShaderModuleDescriptor { label: Some(name), source: wgpu::ShaderSource::Wgsl(source.into()) };
        // naga's loop counters keep drivers from unrolling. Bounds checks stay on.
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: custom.is_some(), ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: every loop in `shaders/` counts up to a bound, and a user's code gets every check.
        let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(name),
            layout: custom.map(|variant| self.layout(variant)).as_ref(),
            module: &module,
            entry_point: Some(if custom.is_some() { custom::ENTRY_POINT } else { "main" }),
            // Our kernels read only the workgroup memory that they wrote.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: custom.is_some(),
            },
            cache: None,
        })
    }

    /// wgpu's own guess would lack the tensors that a body does not use.
    fn layout(&self, variant: &Variant) -> wgpu::PipelineLayout {
        let storage = variant
            .written
            .iter()
            .chain(&[true])
            .map(|written| wgpu::BufferBindingType::Storage { read_only: !written });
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

    /// Queues a launch of a compiled kernel, which writes the first of two timestamps before it, or the second after it.
    pub(super) fn dispatch(
        &self,
        launch: &Launch<'_>,
        stamps: Option<(Queries, [bool; 2])>,
        queue: &mut Queue,
        faults: &Faults,
    ) -> Result<()> {
        let mut words = [0; SLOT];
        words[0] = launch.first_group;
        for (field, &value) in launch.params.iter().enumerate() {
            words[HEADER + field] = value as u32;
        }
        let windows = launch.windows.iter().zip(&self.placeholders).map(|(Window { buffer, bytes }, placeholder)| {
            if bytes.is_empty() {
                return placeholder.as_entire_binding();
            }
            let (buffer, start) = raw(buffer, bytes.start);
            binding(buffer, start, bytes.len().next_multiple_of(WORD))
        });
        let entries: Vec<_> = (0..)
            .zip([queue.uniform(bytemuck::cast_slice(&words))?].into_iter().chain(windows))
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let (pipeline, layout) = &self.pipelines[&launch.code];
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
        let group = faults.catch(|| Ok(self.device.create_bind_group(&descriptor)))?;
        let bytes = launch.windows.iter().map(|window| window.bytes.len()).sum();
        queue.push(Command::Dispatch { pipeline: pipeline.clone(), group, groups: launch.groups, stamps }, bytes)
    }
}
