//! The wgpu backend, which the runtime calls through [`Driver`] and [`KernelExecutor`]. This file opens a device, and
//! implements those traits.

#[cfg_attr(target_family = "wasm", path = "browser/adapters.rs")]
mod adapters;
mod clock;
mod compiler;
mod custom;
mod dispatch;
#[cfg(unix)]
mod exit;
mod faults;
mod features;
mod gate;
mod graph;
#[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
mod interop;
mod ledger;
mod queue;
mod self_test;
mod source;
mod spirv;
#[cfg(test)]
mod tests;
#[cfg_attr(target_family = "wasm", path = "browser/transfer.rs")]
mod transfer;

use std::{hash::BuildHasher, num::NonZero, ops::Range, sync::atomic::Ordering::Relaxed, time::Duration};

use foldhash::quality::FixedState;

pub(super) use self::adapters::list;
use self::{
    dispatch::Dispatcher,
    faults::Faults,
    gate::Owned,
    queue::{Command, Queue, Stamps},
    transfer::ReadBack,
};
use crate::{
    backends::{
        Arithmetic,
        executor::{
            Driver, Fence, Graph, KernelExecutor, Properties, Sink, TRANSFER, TimestampQuery, WORD, half_queued,
        },
        kernel_cache::codes,
    },
    base::{
        error::{Result, bail, error},
        host,
    },
    ir::{Buffer, Place, split::Cost},
    observe::call::{self, Span},
    plan::{
        Submission,
        gpu::{Capacity, Launch, Limits, Tiles},
    },
};

const IN_A_BROWSER: bool = cfg!(target_family = "wasm");

/// The most work in one shader. A driver inlines every helper, so its time and memory grow faster than the program.
const BUDGET: Cost = Cost { steps: 128, divisions: 6, inlined_steps: 2000 };

/// The same on a device whose arithmetic is not all native, where each step is a long routine. SwiftShader is one, and
/// its compiler crashes on four f64 `pow`s.
const EMULATED_BUDGET: Cost = Cost { steps: 48, divisions: 4, inlined_steps: 1000 };

/// The address space that a software driver keeps free beside a new tensor. LLVM crashes if it cannot allocate, and a
/// submission that fails loses the device.
const HEADROOM: usize = 256 << 20;

const STORAGE: wgpu::BufferUsages =
    wgpu::BufferUsages::STORAGE.union(wgpu::BufferUsages::COPY_SRC).union(wgpu::BufferUsages::COPY_DST);

/// Where a device comes from.
#[derive(Clone)]
enum Origin {
    /// The adapter with this index.
    Adapter(usize),
    #[cfg_attr(
        any(not(feature = "wgpu-31"), target_family = "wasm"),
        allow(dead_code, reason = "no application can pass its device")
    )]
    Application(wgpu::Device, wgpu::Queue),
}

pub(crate) struct Wgpu {
    origin: Origin,
    kind: wgpu::DeviceType,
    device: wgpu::Device,
    queue: Queue,
    faults: Faults,
    dispatcher: Dispatcher,
    read_back: ReadBack,
    last_queries: Option<clock::Queries>,
    limits: Limits,
}

pub(crate) async fn open(index: usize) -> Result<Wgpu> {
    let wgpu = open_from(Origin::Adapter(index)).await?;
    #[cfg(unix)]
    exit::watch(&wgpu.faults);
    Ok(wgpu)
}

async fn open_from(origin: Origin) -> Result<Wgpu> {
    let mut wgpu = Wgpu::new(origin).await?;
    self_test::decide(&mut wgpu, self_test::most_from_env()?).await?;
    let [f32, f64] = wgpu.properties().arithmetic;
    if [f32, f64] != [Arithmetic::Native; 2] {
        wgpu.limits.budget = EMULATED_BUDGET;
    }
    wgpu.limits.has_fma = wgpu.dispatcher.trust().fma[0];
    if f32 == Arithmetic::Integer {
        // Each term of a patch is then a long routine.
        wgpu.limits.tiles.patch = 4;
    }
    let steps = |level, in_integers| match level {
        Arithmetic::Native => 1,
        Arithmetic::Guarded => 4,
        Arithmetic::Integer => in_integers,
    };
    wgpu.limits.capacity = wgpu.limits.capacity.emulating([steps(f32, 32), steps(f64, 64)]);
    Ok(wgpu)
}

fn create_buffer(device: &wgpu::Device, bytes: usize, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    // A `wgpu::Device` lists its buffers, and goes through that list whenever one is dropped. A new handle has its own.
    #[cfg(not(target_family = "wasm"))]
    let device = device.as_core().map_or_else(|| device.clone(), wgpu::Device::from_core);
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false })
}

fn binding(buffer: &wgpu::Buffer, offset: usize, bytes: usize) -> wgpu::BindingResource<'_> {
    wgpu::BindingResource::Buffer(wgpu::BufferBinding {
        buffer,
        offset: offset as u64,
        size: NonZero::new(bytes as u64),
    })
}

/// The underlying wgpu buffer, and the position in it of this buffer's byte `offset`.
fn raw(buffer: &Buffer, offset: usize) -> (&wgpu::Buffer, usize) {
    let (raw, start) = buffer.handle::<Owned<wgpu::Buffer>>().expect("an empty buffer is never touched");
    (raw, start + offset)
}

impl Wgpu {
    /// Opens a device whose arithmetic is yet to be tested.
    async fn new(origin: Origin) -> Result<Self> {
        let (device, queue) = match &origin {
            Origin::Adapter(index) => features::request_device(&adapters::checked(*index).await?).await?,
            Origin::Application(device, queue) => (device.clone(), queue.clone()),
        };
        let kind = device.adapter_info().device_type;
        let is_software = kind == wgpu::DeviceType::Cpu;
        let enabled = device.limits();
        let limits = Limits {
            // Shaders address a window with 32 bits.
            window_bytes: enabled.max_storage_buffer_binding_size.min(u32::MAX.into()).min(isize::MAX as u64) as usize
                & !15,
            window_alignment: enabled.min_storage_buffer_offset_alignment.max(16) as usize,
            groups: enabled.max_compute_workgroups_per_dimension,
            capacity: match kind {
                wgpu::DeviceType::DiscreteGpu => Capacity::DISCRETE,
                wgpu::DeviceType::Cpu => Capacity::SOFTWARE,
                _ => Capacity::INTEGRATED,
            },
            gpu_shaped: !is_software,
            shared_bytes: enabled.max_compute_workgroup_storage_size as usize,
            has_subgroups: device.features().contains(wgpu::Features::SUBGROUP),
            has_fma: false,
            tiles: Tiles::from_env()?,
            budget: BUDGET,
        };
        let faults = Faults::new(&device);
        if let Origin::Adapter(_) = origin {
            faults.set_callbacks();
        }
        let (queue, dispatcher, read_back) = faults.catch_allocating(|| {
            (Queue::new(&device, queue, &faults), Dispatcher::new(&device, is_software), ReadBack::new(&device))
        })?;
        Ok(Self { origin, kind, device, queue, faults, dispatcher, read_back, last_queries: None, limits })
    }

    /// Creates a buffer. On a software driver, it must leave `headroom` bytes of the host's address space free.
    fn new_buffer(&self, bytes: usize, usage: wgpu::BufferUsages, headroom: usize) -> Result<wgpu::Buffer> {
        let is_in_process = self.kind == wgpu::DeviceType::Cpu && !IN_A_BROWSER;
        let created = match is_in_process && host::check_room(bytes + headroom).is_err() {
            true => Err(error!(OutOfMemory, "the host, whose memory this wgpu device uses, is out of memory")),
            false => self.faults.catch_allocating(|| create_buffer(&self.device, bytes, usage)),
        };
        created.map_err(|error| error.at(format_args!("allocating {bytes} bytes")))
    }

    fn to_buffer(&self, raw: wgpu::Buffer, bytes: usize) -> Buffer {
        Buffer::at(Place::Object(FixedState::default().hash_one(&raw)), bytes, self.faults.own(raw))
    }

    /// Submits the pending commands if an application shares one of `buffers`, so that its next submission comes after them.
    fn submit_if_shared(&mut self, buffers: &[&Buffer]) -> Result<()> {
        let is_shared = buffers.iter().any(|buffer| buffer.usage().is_shared.load(Relaxed));
        if is_shared { self.queue.submit() } else { Ok(()) }
    }

    /// Queues a launch of a compiled kernel.
    fn dispatch(&mut self, submission: Submission<'_>, launch: &Launch, stamps: Stamps) -> Result<()> {
        self.queue.take_on(launch.load)?;
        let uniform = self.queue.uniform(bytemuck::cast_slice(&dispatch::uniform(launch, submission.numbers)))?;
        let dispatch = self.faults.catch(|| Ok(self.dispatcher.bind(launch, submission.buffers, uniform)))?;
        let bytes = launch.bindings.iter().map(|binding| binding.bytes.len()).fold(0, usize::saturating_add);
        self.queue.push(Command::Dispatch { dispatch, stamps }, bytes)
    }
}

impl Driver for Wgpu {
    fn properties(&self) -> Properties {
        let trust = self.dispatcher.trust();
        Properties {
            arithmetic: [trust.f32, trust.f64],
            // OpenGL calls a GPU that it does not know `Other`, and that may be an integrated one.
            shares_host_memory: self.kind != wgpu::DeviceType::DiscreteGpu,
            largest_buffer: self.device.limits().max_buffer_size.min(isize::MAX as u64) as usize / WORD * WORD,
            is_stand_in: false,
            can_block: !IN_A_BROWSER,
        }
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        let limit = self.properties().largest_buffer;
        if bytes > limit {
            bail!(Limit, "a buffer of {bytes} bytes passes this device's limit of {limit} bytes");
        }
        Ok(self.to_buffer(self.new_buffer(bytes.next_multiple_of(WORD), STORAGE, HEADROOM)?, bytes))
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        let (words, rest) = data.as_chunks::<WORD>();
        let last: Vec<_> = rest.iter().copied().chain([0; WORD]).take(rest.len().next_multiple_of(WORD)).collect();
        let (to, offset) = raw(buffer, offset);
        self.upload(to, offset, words.as_flattened())?;
        self.upload(to, offset + size_of_val(words), &last)?;
        self.submit_if_shared(&[buffer])
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        self.stream(buffer, offset..offset + data.len(), &mut |done, piece| {
            data[done..][..piece.len()].copy_from_slice(piece);
            Ok(())
        })
    }

    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        let (buffer, first) = raw(buffer, bytes.start);
        (0..bytes.len()).step_by(TRANSFER).try_for_each(|done| {
            self.lend(buffer, first + done..first + bytes.len().min(done + TRANSFER), |piece| sink(done, piece))
        })
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        let (bytes, [from, to]) =
            (to.bytes(), [from, to].map(|buffer| raw(buffer, 0)).map(|(raw, at)| (raw.clone(), at)));
        self.queue.push(Command::Copy { from, to, bytes }, bytes)
    }

    fn wait(&mut self) -> Result<()> {
        self.settle()
    }
}

impl KernelExecutor for Wgpu {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn submit(&mut self, submission: Submission<'_>) -> Result<()> {
        self.dispatcher.compile(codes(&[submission]), &self.faults)?;
        submission
            .plan
            .launches
            .iter()
            .try_for_each(|launch| self.dispatch(submission, launch, None))
            .and_then(|()| self.submit_if_shared(submission.buffers))
            .map_err(half_queued)
    }

    fn compile(&mut self, submission: Submission<'_>, launch: usize) -> Result<bool> {
        let launch = &submission.plan.launches[launch];
        let is_new = self.dispatcher.compile([&launch.code], &self.faults)?;
        if is_new {
            // Some drivers compile only at the first dispatch, even of no workgroups.
            let _stall = call::observe(Span::Stall);
            self.wait()?;
            self.dispatch(submission, &Launch { groups: 0, ..launch.clone() }, None)?;
            self.wait()?;
        }
        Ok(is_new)
    }

    fn unload_kernels(&mut self) {
        self.dispatcher.pipelines.clear();
        self.read_back.large = None;
    }

    fn submit_timed(&mut self, submission: Submission<'_>) -> Result<Option<TimestampQuery>> {
        let Some(queries) = self.queries()? else { return self.submit(submission).map(|()| None) };
        self.dispatcher.compile(codes(&[submission]), &self.faults)?;
        let launches = &submission.plan.launches;
        for (at, launch) in launches.iter().enumerate() {
            let ends = [at == 0, at + 1 == launches.len()];
            self.dispatch(submission, launch, ends.contains(&true).then(|| (queries.clone(), ends)))?;
        }
        self.submit_if_shared(submission.buffers)?;
        Ok(Some(Box::new(self.faults.own(queries))))
    }

    fn read_times(&mut self, queries: Vec<TimestampQuery>) -> Result<Vec<Range<Duration>>> {
        self.resolve(queries)
    }

    #[cfg(target_family = "wasm")]
    fn start_read(&mut self, buffer: &Buffer, bytes: Range<usize>) -> Result<crate::backends::executor::Download> {
        self.download((!bytes.is_empty()).then(|| raw(buffer, bytes.start)), bytes.len())
    }

    fn fence(&mut self) -> Result<Fence> {
        Ok(Box::new(self.queue.mark()?))
    }

    fn has_passed(&mut self, fence: &Fence, waits: bool) -> Result<bool> {
        self.queue.has_passed(fence.downcast_ref().expect("this executor made it"), waits)
    }

    fn instantiate(&mut self, steps: &[Submission<'_>]) -> Result<Graph> {
        self.dispatcher.compile(codes(steps), &self.faults)?;
        let graph = graph::Graph::new(self, steps)?;
        Ok(Box::new(self.faults.own(graph)))
    }

    fn replay(&mut self, graph: &Graph, changed: &[(usize, Submission<'_>)]) -> Result<()> {
        graph.downcast_ref::<Owned<graph::Graph>>().expect("this executor made it").replay(&mut self.queue, changed)?;
        // Any of its buffers may have been lent since it was made.
        if let Origin::Application(..) = self.origin { self.queue.submit() } else { Ok(()) }
    }
}
