//! Compiles kernels and records their launches.

use std::{collections::HashMap, num::NonZero};

use super::{
    WORD, create_buffer,
    faults::Faults,
    raw,
    source::{Trust, source},
};
use crate::{
    error::Result,
    plan::gpu::{Kernel, Launch, Window},
};

/// The most launches in one submission.
pub(super) const BATCH: usize = 64;

/// Words for one `Launch` of `launch.wgsl`: a multiple of any device's alignment for uniforms.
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
    /// Writes to it are ordered with submissions, so each submission can reuse it.
    uniforms: wgpu::Buffer,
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
            uniforms: create_buffer(
                device,
                BATCH * SLOT * 4,
                wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
            ),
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
        let source = (self.edit)(source);
        log::debug!("compiling {kernel:?}");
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

    /// Records up to [`BATCH`] launches of compiled kernels, for the next submission.
    pub(super) fn record(&self, launches: &[Launch<'_>], queue: &wgpu::Queue, encoder: &mut wgpu::CommandEncoder) {
        let mut words = vec![0u32; launches.len() * SLOT];
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (at, (launch, slot)) in launches.iter().zip(words.chunks_mut(SLOT)).enumerate() {
            slot[0] = launch.first_group;
            for (field, &value) in launch.params.iter().enumerate() {
                slot[HEADER + field] = value as u32;
            }
            let uniform = binding(&self.uniforms, at * SLOT * 4, SLOT * 4);
            let windows =
                launch.windows.iter().zip(&self.placeholders).map(|(Window { buffer, bytes }, placeholder)| {
                    if bytes.is_empty() {
                        placeholder.as_entire_binding()
                    } else {
                        binding(raw(buffer), bytes.start, bytes.len().next_multiple_of(WORD))
                    }
                });
            let entries: Vec<_> = (0..)
                .zip([uniform].into_iter().chain(windows))
                .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
                .collect();
            let (pipeline, layout) = &self.pipelines[&launch.kernel];
            let group =
                self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(launch.groups, 1, 1);
        }
        queue.write_buffer(&self.uniforms, 0, bytemuck::cast_slice(&words));
    }
}

fn binding(buffer: &wgpu::Buffer, offset: usize, bytes: usize) -> wgpu::BindingResource<'_> {
    wgpu::BindingResource::Buffer(wgpu::BufferBinding {
        buffer,
        offset: offset as u64,
        size: NonZero::new(bytes as u64),
    })
}
