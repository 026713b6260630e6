//! The wgpu backend, which the runtime calls through [`Driver`] and [`KernelExecutor`]. This file opens a device, and
//! implements those traits: buffers, transfers and submissions.

mod adapters;
mod clock;
mod custom;
mod dispatch;
mod faults;
mod graph;
mod queue;
mod self_test;
mod source;
#[cfg(test)]
mod tests;

use std::{num::NonZero, ops::Range, sync::mpsc, time::Duration};

pub(super) use self::adapters::list;
use self::{
    dispatch::Dispatcher,
    faults::Faults,
    queue::{Command, Queue, Stamps},
};
use crate::{
    backends::executor::{Driver, Fence, Graph, KernelExecutor, Properties, Sink, TRANSFER, TimestampQuery, WORD},
    base::error::{Result, bail, error},
    ir::{Buffer, split::Cost},
    observe::call::{self, Span},
    plan::{
        Submission,
        gpu::{Launch, Limits},
    },
};

/// The most work in one shader. A driver inlines every helper, so its time and memory grow faster than the program.
const BUDGET: Cost = Cost { steps: 128, divisions: 6, inlined_steps: 2000 };

/// The same on a device whose arithmetic is not all native, where each step is a long routine. SwiftShader is one, and
/// its compiler crashes on four f64 `pow`s.
const EMULATED_BUDGET: Cost = Cost { steps: 48, divisions: 4, inlined_steps: 1000 };

pub(crate) struct Wgpu {
    device: wgpu::Device,
    queue: Queue,
    faults: Faults,
    dispatcher: Dispatcher,
    /// The staging buffer for reads, which is kept for the next one.
    staging: Option<wgpu::Buffer>,
    last_queries: Option<clock::Queries>,
    limits: Limits,
}

pub(crate) fn open(index: usize) -> Result<Wgpu> {
    let adapter = &adapters::ADAPTERS[index];
    // f64 bitcasts only to u64, so it needs both, and naga translates that for Vulkan alone.
    let mut f64_features = wgpu::Features::SHADER_F64 | wgpu::Features::SHADER_INT64;
    if !adapter.features().contains(f64_features) || adapter.get_info().backend != wgpu::Backend::Vulkan {
        f64_features = wgpu::Features::empty();
    }
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("lockstride"),
        required_features: f64_features | (adapter.features() & wgpu::Features::TIMESTAMP_QUERY),
        required_limits: adapter.limits(),
        ..Default::default()
    };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
        .map_err(|why| error!(Unavailable, "wgpu cannot open {}: {why}", adapter.get_info().name))?;

    let enabled = device.limits();
    let limits = Limits {
        // Shaders address a window with 32 bits.
        window_bytes: enabled.max_storage_buffer_binding_size.min(u32::MAX.into()) as usize & !15,
        window_alignment: enabled.min_storage_buffer_offset_alignment.max(16) as usize,
        groups: enabled.max_compute_workgroups_per_dimension,
        gpu_shaped: adapter.get_info().device_type != wgpu::DeviceType::Cpu,
        budget: BUDGET,
    };
    let faults = Faults::watch(&device);
    let (queue, dispatcher) =
        faults.catch(|| Ok((Queue::new(&device, queue, &faults), Dispatcher::new(&device, limits.gpu_shaped))))?;
    let mut wgpu = Wgpu { device, queue, faults, dispatcher, staging: None, last_queries: None, limits };
    self_test::decide(&mut wgpu, self_test::most_from_env()?)?;
    if wgpu.properties().arithmetic != Properties::NATIVE.arithmetic {
        wgpu.limits.budget = EMULATED_BUDGET;
    }
    Ok(wgpu)
}

fn create_buffer(device: &wgpu::Device, bytes: usize, usage: wgpu::BufferUsages) -> wgpu::Buffer {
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
    let (raw, start) = buffer.handle().expect("an empty buffer is never touched");
    (raw, start + offset)
}

impl Wgpu {
    fn compile_all(&mut self, submission: Submission<'_>) -> Result<()> {
        submission
            .plan
            .launches
            .iter()
            .try_for_each(|launch| self.dispatcher.compile(&launch.code, &self.faults).map(drop))
    }

    /// Queues a launch of a compiled kernel.
    fn dispatch(&mut self, submission: Submission<'_>, launch: &Launch, stamps: Stamps) -> Result<()> {
        let uniform = self.queue.uniform(bytemuck::cast_slice(&dispatch::uniform(launch, submission.numbers)))?;
        let dispatch = self.faults.catch(|| Ok(self.dispatcher.bind(launch, submission.buffers, uniform)))?;
        let bytes = launch.bindings.iter().map(|binding| binding.bytes.len()).sum();
        self.queue.push(Command::Dispatch { dispatch, stamps }, bytes)
    }

    /// Reads at most [`TRANSFER`] bytes into the staging buffer, and passes the mapped bytes to `sink`.
    fn lend(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let skip = bytes.start % WORD;
        let len = (skip + bytes.len()).next_multiple_of(WORD);
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let staging = match self.staging.take().filter(|staging| staging.size() >= len as u64) {
            Some(staging) => staging,
            None => self
                .faults
                .catch(|| Ok(create_buffer(&self.device, bytes.len().next_power_of_two() + 2 * WORD, usage)))?,
        };
        let (from, start) = raw(buffer, bytes.start - skip);
        self.queue.push(Command::Copy { from: (from.clone(), start), to: (staging.clone(), 0), bytes: len }, 0)?;
        let (sender, mapped) = mpsc::channel();
        self.queue
            .finish(|| staging.map_async(wgpu::MapMode::Read, ..len as u64, move |result| drop(sender.send(result))))?;
        let view = self.faults.catch(|| {
            let view =
                mapped.recv().ok().and_then(Result::ok).and_then(|()| staging.get_mapped_range(..len as u64).ok());
            view.ok_or_else(|| error!(Driver, "wgpu could not map a buffer for reading"))
        })?;
        let taken = sink(&view[skip..][..bytes.len()]);
        drop(view);
        staging.unmap();
        self.staging = Some(staging);
        taken
    }
}

impl Driver for Wgpu {
    fn properties(&self) -> Properties {
        let trust = self.dispatcher.trust();
        Properties { arithmetic: [trust.f32, trust.f64], ..Properties::NATIVE }
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        let (padded, limit) = (bytes.next_multiple_of(WORD), self.device.limits().max_buffer_size);
        if padded as u64 > limit {
            bail!(Limit, "a buffer of {bytes} bytes passes this device's limit of {limit} bytes");
        }
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let buffer = self.faults.catch(|| Ok(create_buffer(&self.device, padded, usage)));
        Ok(Buffer::new(bytes, buffer.map_err(|error| error.at(format_args!("allocating {bytes} bytes")))?))
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        let (words, rest) = data.as_chunks::<WORD>();
        let last: Vec<_> = rest.iter().copied().chain([0; WORD]).take(rest.len().next_multiple_of(WORD)).collect();
        let (buffer, mut offset) = raw(buffer, offset);
        for piece in words.as_flattened().chunks(TRANSFER).chain(last.chunks(WORD)) {
            self.queue.write(buffer, offset, piece)?;
            offset += piece.len();
        }
        Ok(())
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        self.stream(buffer, offset..offset + data.len(), &mut |done, piece| {
            data[done..][..piece.len()].copy_from_slice(piece);
            Ok(())
        })
    }

    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        bytes.clone().step_by(TRANSFER).try_for_each(|start| {
            self.lend(buffer, start..bytes.end.min(start + TRANSFER), |piece| sink(start - bytes.start, piece))
        })
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        let (bytes, [from, to]) =
            (to.bytes(), [from, to].map(|buffer| raw(buffer, 0)).map(|(raw, at)| (raw.clone(), at)));
        self.queue.push(Command::Copy { from, to, bytes }, bytes)
    }

    fn wait(&mut self) -> Result<()> {
        self.queue.finish(|| ())
    }
}

impl KernelExecutor for Wgpu {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn submit(&mut self, submission: Submission<'_>) -> Result<()> {
        self.compile_all(submission)?;
        submission.plan.launches.iter().try_for_each(|launch| self.dispatch(submission, launch, None))
    }

    fn compile(&mut self, submission: Submission<'_>, launch: usize) -> Result<bool> {
        let launch = &submission.plan.launches[launch];
        let is_new = self.dispatcher.compile(&launch.code, &self.faults)?;
        if is_new {
            // Some drivers compile only at the first dispatch, even of no workgroups.
            let _stall = call::observe(Span::Stall);
            self.wait()?;
            self.dispatch(submission, &Launch { groups: 0, ..launch.clone() }, None)?;
            self.wait()?;
        }
        Ok(is_new)
    }

    fn submit_timed(&mut self, submission: Submission<'_>) -> Result<Option<TimestampQuery>> {
        let Some(queries) = self.queries()? else { return self.submit(submission).map(|()| None) };
        self.compile_all(submission)?;
        let launches = &submission.plan.launches;
        for (at, launch) in launches.iter().enumerate() {
            let ends = [at == 0, at + 1 == launches.len()];
            self.dispatch(submission, launch, ends.contains(&true).then(|| (queries.clone(), ends)))?;
        }
        Ok(Some(Box::new(queries)))
    }

    fn read_times(&mut self, queries: Vec<TimestampQuery>) -> Result<Vec<Range<Duration>>> {
        self.resolve(queries)
    }

    fn fence(&mut self) -> Result<Fence> {
        Ok(Box::new(self.queue.mark()?))
    }

    fn has_passed(&mut self, fence: &Fence, waits: bool) -> Result<bool> {
        self.queue.has_passed(fence.downcast_ref().expect("this executor made it"), waits)
    }

    fn instantiate(&mut self, steps: &[Submission<'_>]) -> Result<Graph> {
        steps.iter().try_for_each(|&step| self.compile_all(step))?;
        Ok(Box::new(graph::Graph::new(self, steps)?))
    }

    fn replay(&mut self, graph: &Graph, changed: &[(usize, Submission<'_>)]) -> Result<()> {
        graph.downcast_ref::<graph::Graph>().expect("this executor made it").replay(&mut self.queue, changed)
    }
}
