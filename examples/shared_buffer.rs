//! Shares buffers with an application's own shader, on the application's own wgpu device. Nothing is copied, and nothing waits
//! until the last line reads the result.
//!
//! ```sh
//! cargo run --release --features wgpu-31 --example shared_buffer
//! ```

use std::error::Error;

use lockstride::{DType, Tensor, interop::wgpu_31};

const PARTICLES: u32 = 1024;

const SHADER: &str = "
@group(0) @binding(0) var<storage, read_write> positions: array<f32>;
@group(0) @binding(1) var<storage, read> velocities: array<f32>;

@compute @workgroup_size(64)
fn advance(@builtin(global_invocation_id) id: vec3<u32>) {
    positions[id.x] += velocities[id.x];
}";

fn main() -> Result<(), Box<dyn Error>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (gpu, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let device = wgpu_31::device(&gpu, &queue)?;

    // The application owns the positions, and lockstride the velocities.
    let buffer = gpu.create_buffer(&wgpu::BufferDescriptor {
        label: Some("positions"),
        size: 4 * u64::from(PARTICLES),
        usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST,
        mapped_at_creation: false,
    });
    let positions = wgpu_31::tensor(&buffer, PARTICLES, DType::F32, &device)?;
    positions.assign(Tensor::arange(PARTICLES, DType::F32, &device)?)?;
    let velocities = positions.zeros_like()?;
    let loan = wgpu_31::lend(&velocities)?;

    let pipeline = gpu.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &gpu.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(SHADER.into()),
        }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let group = gpu.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[
            wgpu::BindGroupEntry { binding: 0, resource: buffer.as_entire_binding() },
            wgpu::BindGroupEntry { binding: 1, resource: wgpu::BindingResource::Buffer(loan.binding()) },
        ],
    });

    for _ in 0..3 {
        // lockstride sends each particle half of the way to the centre of them all, and the shader moves it.
        velocities.assign((positions.mean((), false)? - &positions) * 0.5)?;
        let mut encoder = gpu.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(PARTICLES / 64, 1, 1);
        drop(pass);
        queue.submit([encoder.finish()]);
    }
    let spread = (positions.amax((), false)? - positions.amin((), false)?).eval()?.item::<f32>()?;
    println!("On {device}, three steps took the spread from {} to {spread}.", PARTICLES - 1);
    Ok(())
}
