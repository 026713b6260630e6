//! Compiles kernels and records their launches.

use std::collections::HashMap;

use super::{
    binding, create_buffer,
    faults::Faults,
    queue::{Command, Queue},
    raw,
    source::{Trust, source},
};
use crate::{
    backend::WORD,
    error::Result,
    plan::gpu::{Kernel, Launch, Window},
};

/// Words for one `Launch` of `launch.wgsl`.
const SLOT: usize = 256;

/// Words before its `params`.
const HEADER: usize = 4;

pub(super) struct Dispatcher {
    device: wgpu::Device,
    pipelines: HashMap<Kernel, (wgpu::ComputePipeline, wgpu::BindGroupLayout)>,
    trust: Trust,
    /// Lets a test plant a fault in the shaders.
    #[cfg(test)]
    pub edit: fn(String) -> String,
    /// Stand-ins for empty windows. One per binding, since a buffer cannot be both writable and read-only.
    placeholders: [wgpu::Buffer; 8],
}

impl Dispatcher {
    pub(super) fn new(device: &wgpu::Device) -> Self {
        Self {
            device: device.clone(),
            pipelines: HashMap::new(),
            trust: Trust::NONE,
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

    pub(super) fn compile(&mut self, kernel: &Kernel, faults: &Faults) -> Result<()> {
        if self.pipelines.contains_key(kernel) {
            return Ok(());
        }
        let source = source(kernel, self.trust);
        #[cfg(test)]
        let source = crate::probe::edit((self.edit)(source));
        log::debug!("compiling {kernel:?}");
        log::trace!("{source}");
        let compiled = faults.catch(|| {
            let label = Some(kernel.family());
            let descriptor = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
            // naga's loop counters keep drivers from unrolling. Bounds checks stay on.
            let checks =
                wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
            // SAFETY: every loop in `shaders/` counts up to a bound.
            let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
            let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: None,
                module: &module,
                entry_point: Some("main"),
                // Kernels read only the workgroup memory that they wrote.
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
            let layout = pipeline.get_bind_group_layout(0);
            Ok((pipeline, layout))
        })?;
        self.pipelines.insert(kernel.clone(), compiled);
        Ok(())
    }

    /// Queues a launch of a compiled kernel.
    pub(super) fn dispatch(&self, launch: &Launch<'_>, queue: &mut Queue, faults: &Faults) -> Result<()> {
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
        let (pipeline, layout) = &self.pipelines[&*launch.kernel];
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
        let group = faults.catch(|| Ok(self.device.create_bind_group(&descriptor)))?;
        let bytes = launch.windows.iter().map(|window| window.bytes.len()).sum();
        queue.push(Command::Dispatch { pipeline: pipeline.clone(), group, groups: launch.groups }, bytes)
    }
}
