//! Compiles kernels, and binds their launches to buffers.

use std::ops::Range;

use super::{
    binding, create_buffer, custom,
    faults::Faults,
    raw,
    source::{Trust, source},
};
use crate::{
    backends::{
        executor::WORD,
        kernel_cache::{self, KernelCache},
    },
    base::{
        error::{Result, error},
        host,
        seam::seam,
    },
    ir::Buffer,
    plan::gpu::{Binding, Code, Launch, Variant},
};

/// The most kernels that a software driver keeps, at about 3 MiB each.
const SOFTWARE_KERNELS: usize = 256;

/// The address space that a software driver needs to compile a kernel. LLVM crashes if it cannot allocate.
const COMPILER_MEMORY: usize = 128 << 20;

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
    is_software: bool,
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
            is_software,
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

    /// Compiles `code` unless it is cached, and returns whether it had to.
    pub(super) fn compile(&mut self, code: &Code, faults: &Faults) -> Result<bool> {
        if self.pipelines.touch(code) {
            return Ok(false);
        }
        if self.is_software && host::check_room(COMPILER_MEMORY).is_err() {
            return Err(error!(OutOfMemory, "the host has too little memory left to compile a kernel"));
        }
        log::debug!("compiling {code:?}");
        let pipeline = match code {
            Code::Own(kernel) => {
                let source = source(kernel, self.trust, self.moves_u64);
                faults.catch(|| Ok(pipeline(&self.device, code.name(), &source, None)))?
            }
            Code::Custom(variant) => {
                let source = custom::Source::new(variant, self.trust)?;
                let compiled =
                    faults.catch(|| Ok(pipeline(&self.device, code.name(), &source.code, Some(&self.layout(variant)))));
                compiled.map_err(|why| if faults.check_alive().is_ok() { source.blame(why) } else { why })?
            }
        };
        let layout = faults.catch(|| Ok(pipeline.get_bind_group_layout(0)))?;
        self.pipelines.insert(code, (pipeline, layout));
        Ok(true)
    }

    /// The explicit pipeline layout of a user's kernel. The one that wgpu derives would lack the tensors that a body
    /// does not use.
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

/// Compiles a shader. Only a user's kernel has a `custom` layout.
fn pipeline(
    device: &wgpu::Device,
    name: &str,
    source: &str,
    custom: Option<&wgpu::PipelineLayout>,
) -> wgpu::ComputePipeline {
    let source = Code::traced(source.into());
    seam!(compiler(&source, || device.destroy()));
    let descriptor =
        wgpu::ShaderModuleDescriptor { label: Some(name), source: wgpu::ShaderSource::Wgsl(source.into()) };
    // naga's loop counters keep drivers from unrolling. Bounds checks stay on.
    let checks =
        wgpu::ShaderRuntimeChecks { force_loop_bounding: custom.is_some(), ..wgpu::ShaderRuntimeChecks::checked() };
    // SAFETY: every loop in `shaders/` counts up to a bound, and a user's code gets every check.
    let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(name),
        layout: custom,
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
