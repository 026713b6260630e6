//! Tests of an application's own wgpu device and buffers.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use lockstride::{DType, Device, ErrorKind, Generator, Result, Tensor, interop::wgpu_31};
use wgpu::BufferUsages;

use crate::Outcome;

crate::tests![
    the_default_limits_give_the_same_bits,
    work_runs_in_queue_order,
    one_buffer_may_be_two_tensors,
    what_is_refused
];

/// Under OpenGL the devices of one instance share a context, so the tests take turns.
static CONTEXT: std::sync::Mutex<()> = std::sync::Mutex::new(());

struct Application {
    gpu: wgpu::Device,
    queue: wgpu::Queue,
}

impl Application {
    fn new(required_limits: wgpu::Limits) -> Self {
        // An instance of OpenGL that is dropped takes the display from every other.
        static INSTANCE: std::sync::LazyLock<wgpu::Instance> = std::sync::LazyLock::new(|| {
            wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env())
        });
        let adapter = pollster::block_on(INSTANCE.request_adapter(&Default::default())).unwrap();
        let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
        let (gpu, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        Self { gpu, queue }
    }

    fn device(&self) -> Result<Device> {
        wgpu_31::device(&self.gpu, &self.queue)
    }

    fn buffer(&self, size: u64, usage: BufferUsages, mapped_at_creation: bool) -> wgpu::Buffer {
        self.gpu.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation })
    }

    fn copy(&self, from: &wgpu::Buffer, to: &wgpu::Buffer, bytes: u64) {
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(from, 0, to, 0, bytes);
        self.queue.submit([encoder.finish()]);
    }
}

const SHARED: BufferUsages = BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

fn the_default_limits_give_the_same_bits(own: &Device) -> Outcome {
    let _turn = CONTEXT.lock();
    // So small a binding makes the ops split their work.
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 1 << 14, ..Default::default() };
    let adopted = Application::new(limits).device()?;
    let job = |device| {
        let x = Tensor::rand([96, 40], DType::F64, &mut Generator::new(1), device)?;
        x.mul(3)?.sum(0, false)?.digest()
    };
    assert_ne!(&adopted, own);
    assert_eq!(job(&adopted)?, job(own)?);
    Ok(())
}

fn work_runs_in_queue_order(_: &Device) -> Outcome {
    let _turn = CONTEXT.lock();
    let application = Application::new(Default::default());
    let (device, buffer) = (application.device()?, application.buffer(16, SHARED, false));
    let write = |values: [i32; 4]| {
        application.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&values));
        application.queue.submit([]);
    };
    let theirs = wgpu_31::tensor(&buffer, 4, DType::I32, &device)?;
    write([1, 2, 3, 4]);
    let doubled = theirs.mul(2)?;
    write([5, 6, 7, 8]);
    assert_eq!(doubled.to_vec::<i32>()?, [2, 4, 6, 8]);

    // The application sees work from before the loan, from after it, an upload and a replay.
    let ours = doubled.add(1)?;
    let loan = wgpu_31::lend(&ours)?;
    let seen = || {
        application.copy(loan.binding().buffer, &buffer, 16);
        theirs.to_vec::<i32>()
    };
    assert_eq!(seen()?, [3, 5, 7, 9]);
    let mut step = device.capture(|| ours.add_(10))?;
    assert_eq!(seen()?, [13, 15, 17, 19]);
    ours.copy_from_slice(&[0, 1, 2, 3])?;
    assert_eq!(seen()?, [0, 1, 2, 3]);
    step.replay()?;
    assert_eq!(seen()?, [10, 11, 12, 13]);
    Ok(())
}

fn one_buffer_may_be_two_tensors(_: &Device) -> Outcome {
    let _turn = CONTEXT.lock();
    let device = Application::new(Default::default()).device()?;
    let whole = Tensor::zeros([9, 8], DType::F32, &device)?;
    let loan = wgpu_31::lend(&whole)?;
    super::check_overlapping_writes(&whole, |x| {
        Ok([x.alias(), wgpu_31::tensor(loan.binding().buffer, x.shape(), x.dtype(), &device)?])
    })
}

fn what_is_refused(own: &Device) -> Outcome {
    let _turn = CONTEXT.lock();
    let why = Application::new(wgpu::Limits::downlevel_defaults()).device().unwrap_err();
    assert!(why.kind() == ErrorKind::Unsupported && why.to_string().contains("max_storage_buffers"), "{why}");

    let (application, errors) = (Application::new(Default::default()), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&errors);
    application.gpu.on_uncaptured_error(Arc::new(move |_| _ = counter.fetch_add(1, Relaxed)));
    let (device, good, destroyed) =
        (application.device()?, application.buffer(16, SHARED, false), application.buffer(16, SHARED, false));
    destroyed.destroy();
    let pending = Tensor::full(2, 7f32, &device)?;
    for (buffer, len, device, kind) in [
        (&good, 5, &device, ErrorKind::Shape),
        (&good, 4, own, ErrorKind::Device),
        (&destroyed, 4, &device, ErrorKind::Argument),
        (&application.buffer(16, BufferUsages::STORAGE, false), 4, &device, ErrorKind::Argument),
        (&application.buffer(6, SHARED, false), 1, &device, ErrorKind::Argument),
        (&application.buffer(16, SHARED, true), 4, &device, ErrorKind::Argument),
        (&Application::new(Default::default()).buffer(16, SHARED, false), 4, &device, ErrorKind::Argument),
    ] {
        assert_eq!(wgpu_31::tensor(buffer, len, DType::F32, device).unwrap_err().kind(), kind);
    }
    assert_eq!(wgpu_31::lend(&Tensor::ones(1, DType::F32, own)?).unwrap_err().kind(), ErrorKind::Device);
    assert_eq!(pending.to_vec::<f32>()?, [7., 7.]);

    // The application's handler hears of its own errors, and of none of ours.
    assert_eq!(errors.load(Relaxed), 0);
    application.copy(&good, &good, 16);
    assert!(errors.load(Relaxed) > 0);
    assert_eq!(pending.add(1)?.to_vec::<f32>()?, [8., 8.]);
    application.gpu.destroy();
    assert_eq!(pending.to_vec::<f32>().unwrap_err().kind(), ErrorKind::Driver);
    Ok(())
}
