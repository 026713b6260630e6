//! The wgpu backend: buffers, transfers and the queue.

mod adapters;
mod dispatch;
mod faults;
mod self_test;
mod source;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::mpsc};

pub(super) use self::adapters::list;
use self::{dispatch::Dispatcher, faults::Faults};
use crate::{
    backend::{Arithmetic, Executor},
    dtype::DType,
    error::{Result, bail, error},
    ir::{Buffer, Op},
    plan::gpu::{self, Limits},
};

/// Transfers go through staging buffers of at most this many bytes.
const STAGING: usize = 32 << 20;

/// Buffers, bindings and transfers come in whole words of this many bytes.
const WORD: usize = 4;

/// A caller that never reads is made to wait once this many submissions are queued.
const MAX_QUEUED: usize = 32;

pub(crate) struct Wgpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: Faults,
    dispatcher: Dispatcher,
    queued: VecDeque<wgpu::SubmissionIndex>,
    pub limits: Limits,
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
        required_features: f64_features,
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
    };
    let faults = Faults::watch(&device);
    let dispatcher = faults.catch(|| Ok(Dispatcher::new(&device)))?;
    let mut wgpu = Wgpu { device, queue, faults, dispatcher, queued: VecDeque::new(), limits };
    self_test::decide(&mut wgpu, self_test::most_from_env()?)?;
    Ok(wgpu)
}

fn create_buffer(device: &wgpu::Device, bytes: usize, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false })
}

fn raw(buffer: &Buffer) -> &wgpu::Buffer {
    buffer.handle().expect("an empty buffer is never touched")
}

impl Wgpu {
    /// Records commands and submits them, unless recording failed.
    fn submit(&mut self, record: impl FnOnce(&mut Self, &mut wgpu::CommandEncoder) -> Result<()>) -> Result<()> {
        let faults = self.faults.clone();
        let commands = faults.catch(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            record(self, &mut encoder)?;
            Ok(encoder.finish())
        })?;
        self.queued.extend(faults.catch(|| Ok(self.queue.submit([commands])))?);
        if self.queued.len() > MAX_QUEUED {
            let oldest = self.queued.pop_front();
            self.wait_for(oldest)?;
        }
        Ok(())
    }

    /// Waits for one submission, or for all.
    fn wait_for(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        self.faults.catch(|| match self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None }) {
            Ok(_) => Ok(()),
            Err(why) => bail!(Driver, "waiting for the wgpu device failed: {why}"),
        })
    }
}

impl Executor for Wgpu {
    fn arithmetic(&self, dtype: DType) -> Arithmetic {
        self.dispatcher.trust().of(dtype)
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        let (padded, limit) = (bytes.next_multiple_of(WORD), self.device.limits().max_buffer_size);
        if padded as u64 > limit {
            bail!(Limit, "a buffer of {bytes} bytes passes this device's limit of {limit} bytes");
        }
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let create = |this: &Self| this.faults.catch(|| Ok(create_buffer(&this.device, padded, usage)));
        // Queued work keeps dropped buffers alive, so waiting for it may make room.
        let buffer = create(self).or_else(|_| self.wait().and_then(|()| create(self)));
        Ok(Buffer::new(bytes, buffer.map_err(|error| error.at(format_args!("allocating {bytes} bytes")))?))
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        for (at, part) in data.chunks(STAGING).enumerate() {
            if at > 0 {
                self.wait()?; // frees the staging buffer of the part before
            }
            let (words, rest) = part.as_chunks::<WORD>();
            let last: Vec<_> = rest.iter().copied().chain([0; WORD]).take(rest.len().next_multiple_of(WORD)).collect();
            self.submit(|this, _| {
                for (skip, bytes) in [(0, words.as_flattened()), (words.len() * WORD, &last)] {
                    this.queue.write_buffer(raw(buffer), (offset + at * STAGING + skip) as u64, bytes);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        let skip = offset % WORD;
        let padded = |len: usize| (skip + len).next_multiple_of(WORD);
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let staging = self.faults.catch(|| Ok(create_buffer(&self.device, padded(data.len().min(STAGING)), usage)))?;
        for (at, part) in data.chunks_mut(STAGING).enumerate() {
            let len = padded(part.len()) as u64;
            let (sender, mapped) = mpsc::channel();
            self.submit(|_, encoder| {
                encoder.copy_buffer_to_buffer(raw(buffer), (offset - skip + at * STAGING) as u64, &staging, 0, len);
                encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, ..len, move |result| {
                    drop(sender.send(result))
                });
                Ok(())
            })?;
            self.wait()?;
            self.faults.catch(|| {
                let view = mapped.recv().ok().and_then(Result::ok).and_then(|()| staging.get_mapped_range(..len).ok());
                let view = view.ok_or_else(|| error!(Driver, "wgpu could not map a buffer for reading"))?;
                part.copy_from_slice(&view[skip..][..part.len()]);
                Ok(())
            })?;
            staging.unmap();
        }
        Ok(())
    }

    fn run(&mut self, op: &Op<'_>) -> Result<()> {
        let launches = gpu::plan(op, &self.limits)?;
        for launch in &launches {
            self.dispatcher.compile(&launch.kernel, &self.faults)?;
        }
        for batch in launches.chunks(dispatch::BATCH) {
            self.submit(|this, encoder| {
                this.dispatcher.record(batch, &this.queue, encoder);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.queued.clear();
        self.wait_for(None)
    }
}
