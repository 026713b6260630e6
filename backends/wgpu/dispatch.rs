//! Keeps compiled kernels, and binds their launches to buffers.

use std::ops::Range;

use super::{
    binding,
    compiler::{Compiler, Shader},
    create_buffer,
    faults::Faults,
    raw,
    source::Trust,
};
use crate::{
    backends::{
        executor::WORD,
        kernel_cache::{self, KernelCache},
    },
    base::error::Result,
    ir::Buffer,
    plan::gpu::{Binding, Code, Launch},
};

/// The most kernels that a software driver keeps, at about 3 MiB each.
const SOFTWARE_KERNELS: usize = 256;

/// The words of one `Launch` of `launch.wgsl`.
pub(super) type Uniform = [u32; 256];

/// The number of words in a [`Uniform`] before its `params`.
const HEADER: usize = 4;

pub(super) fn uniform(launch: &Launch, numbers: &[u64]) -> Uniform {
    let mut words = [0; _];
    words[0] = launch.first_group;
    for (at, &field) in launch.fields(numbers).iter().enumerate() {
        words[HEADER + at] = field as u32;
    }
    words
}

/// The words of a launch's [`uniform`] that hold its numbers.
pub(super) fn numbers_in(launch: &Launch) -> Range<usize> {
    let first = HEADER + launch.first_number_field;
    first..first + 2 * launch.numbers.len()
}

/// A launch that is ready to be encoded.
pub(super) struct Dispatch {
    pub pipeline: wgpu::ComputePipeline,
    pub group: wgpu::BindGroup,
    pub groups: u32,
}

impl Dispatch {
    pub(super) fn encode(&self, pass: &mut wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(self.groups, 1, 1);
    }
}

pub(super) struct Dispatcher {
    device: wgpu::Device,
    pub compiler: Compiler,
    pub pipelines: KernelCache<(wgpu::ComputePipeline, wgpu::BindGroupLayout)>,
    trust: Trust,
    moves_u64: bool,
    /// Dummy buffers to bind for empty windows. There is one per binding, since a buffer cannot be both writable and
    /// read-only.
    placeholders: [wgpu::Buffer; 8],
}

impl Dispatcher {
    pub(super) fn new(device: &wgpu::Device, is_software: bool) -> Self {
        Self {
            device: device.clone(),
            compiler: Compiler::new(device, is_software),
            pipelines: KernelCache::new(if is_software { SOFTWARE_KERNELS } else { kernel_cache::ON_A_GPU }),
            trust: Trust::NONE,
            moves_u64: is_software && device.features().contains(wgpu::Features::SHADER_INT64),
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

    /// Compiles those of `codes` that are not cached, and returns whether there were any. All then stay cached until the
    /// next call.
    pub(super) fn compile<'a>(&mut self, codes: impl IntoIterator<Item = &'a Code>, faults: &Faults) -> Result<bool> {
        self.pipelines.trim();
        let missing = self.pipelines.missing(codes);
        if missing.is_empty() {
            return Ok(false);
        }
        let threads = self.compiler.threads()?;
        let job = |code| Ok((code, Shader::new(code, self.trust, self.moves_u64)?));
        let jobs = missing.into_iter().map(job).collect::<Result<Vec<_>>>()?;
        faults.admit(|| {
            self.pipelines.fill(&jobs, threads, |code, shader| self.compiler.compile(code, shader, faults))
        })?;
        Ok(true)
    }

    /// Binds a launch of a compiled kernel to its parameters and to a submission's buffers. The caller catches faults.
    pub(super) fn bind(&self, launch: &Launch, buffers: &[&Buffer], uniform: wgpu::BindingResource<'_>) -> Dispatch {
        let is_shared = |at| matches!(&launch.code, Code::Custom(variant) if variant.leaders.get(at).is_some_and(|&leader| leader != at));
        let windows = launch.bindings.iter().zip(&self.placeholders).enumerate().map(
            |(at, (Binding { slot, bytes }, placeholder))| {
                if bytes.is_empty() || is_shared(at) {
                    return placeholder.as_entire_binding();
                }
                let (buffer, start) = raw(buffers[*slot], bytes.start);
                binding(buffer, start, bytes.len().next_multiple_of(WORD))
            },
        );
        let resources = (0..).zip([uniform].into_iter().chain(windows));
        let entries: Vec<_> = resources.map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
        let (pipeline, layout) = self.pipelines.get(&launch.code);
        let group =
            self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        Dispatch { pipeline: pipeline.clone(), group, groups: launch.groups }
    }
}
