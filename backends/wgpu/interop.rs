//! What the wgpu backend shares with an application: its device, its queue and buffers.

use std::sync::atomic::Ordering::Relaxed;

use super::{Origin, STORAGE, WORD, Wgpu, adapters, create_buffer, features, raw};
use crate::{
    backends::DeviceInfo,
    base::{
        error::{Result, bail, error},
        future::complete,
    },
    ir::Buffer,
};

impl Wgpu {
    pub(crate) fn adopt(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<(DeviceInfo, Self)> {
        features::check_limits(&device.limits())?;
        let wgpu = complete(super::open_from(Origin::Application(device.clone(), queue.clone())))?;
        Ok((adapters::describe(0, device.adapter_info()), wgpu))
    }

    fn application_queue(&self) -> Result<&wgpu::Queue> {
        match &self.origin {
            Origin::Application(_, queue) => Ok(queue),
            Origin::Adapter(_) => bail!(Device, "only a device from `wgpu_31::device` can share buffers"),
        }
    }

    /// A storage over all of an application's buffer.
    pub(crate) fn import(&self, buffer: &wgpu::Buffer) -> Result<Buffer> {
        let (queue, bytes) = (self.application_queue()?, usize::try_from(buffer.size()).unwrap_or(usize::MAX));
        if !buffer.usage().contains(STORAGE) {
            bail!(Argument, "the buffer's usage is {:?}, and must include {STORAGE:?}", buffer.usage());
        }
        if bytes == 0 || !bytes.is_multiple_of(WORD) {
            bail!(Argument, "the buffer has {bytes} bytes, and must have a positive multiple of {WORD}");
        }
        // A buffer that is mapped, destroyed or of another device fails here, where that does not lose queued work.
        let tried = self.faults.catch(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(buffer, 0, &create_buffer(&self.device, WORD, STORAGE), 0, WORD as u64);
            queue.submit([encoder.finish()]);
            Ok(())
        });
        tried.map_err(|why| error!(Argument, "the device cannot use the buffer: {}", why.message()))?;
        Ok(self.to_buffer(buffer.clone(), bytes))
    }

    /// Submits the pending work, and gives a storage's own buffer with its offset in that.
    pub(crate) fn lend_buffer(&mut self, buffer: &Buffer) -> Result<(wgpu::Buffer, usize)> {
        self.application_queue()?;
        buffer.usage().is_shared.store(true, Relaxed);
        self.queue.submit()?;
        let (raw, offset) = raw(buffer, 0);
        Ok((raw.clone(), offset))
    }
}
