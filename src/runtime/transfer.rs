//! Moves bytes to a device, from it, and between two devices, and waits for queued work. Tensor transfers call it.

use std::{ops::Range, sync::Arc};

use super::{
    Device, capture, checks,
    profiler::{self, Kind},
    stamps,
};
use crate::{
    backends::executor::Driver,
    base::{
        error::{ErrorKind, Result},
        few::sort_few,
        future, host,
    },
    ir::Buffer,
    plan::Target,
};

impl Device {
    pub(crate) fn upload(&self, data: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(data.len(), 1)?;
        self.write(&buffer, 0, data)?;
        Ok(buffer)
    }

    pub(crate) fn write(&self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        assert!(offset + data.len() <= buffer.bytes());
        if data.is_empty() {
            return Ok(());
        }
        capture::refuse(
            "it uploads data, and a replay could not read that data again. Upload to a tensor before each replay, \
             and let the closure read that tensor",
        )?;
        let _held = self.lock()?;
        capture::admit(self, || [buffer])?;
        self.count_write(buffer);
        self.transfer(Kind::Upload, data.len(), |driver| driver.write(buffer, offset, data))?;
        self.0.allocator.with(|state| state.stats.uploaded += data.len() as u64);
        Ok(())
    }

    /// Completes when the queued work is done, so that a read after it does not block.
    ///
    /// Inside a blocking call it is ready at once, and the following read does the waiting.
    pub(crate) async fn idle(&self) -> Result<()> {
        if future::is_blocking() { Ok(()) } else { self.ticket()?.await }
    }

    /// Waits until `bytes` of `buffer` can be read without blocking, and gives the function that reads them. An op's future yields
    /// only here and in [`idle`](Self::idle).
    pub(crate) async fn reader(
        &self,
        buffer: &Buffer,
        bytes: Range<usize>,
    ) -> Result<impl FnOnce(&mut [u8]) -> Result<()>> {
        stamps::note_read(buffer);
        if !bytes.is_empty() && (self.0.properties.can_block || checks::are_pending(self)) {
            self.idle().await?;
        }
        let (start, arrived) = (bytes.start, self.arrival(buffer, bytes).await?);
        Ok(move |data: &mut [u8]| match arrived {
            Some(arrived) => {
                data.copy_from_slice(&arrived);
                Ok(())
            }
            None => self.read(buffer, start, data),
        })
    }

    /// Fails where a read would, for an op that writes before it reads.
    pub(crate) fn refuse_blocking_in_a_browser(&self) -> Result<()> {
        if future::is_blocking() && !self.0.properties.can_block { Err(future::would_block()) } else { Ok(()) }
    }

    /// Downloads bytes from a device that cannot block. It gives `None` where a plain read must follow instead.
    pub(super) async fn arrival(&self, buffer: &Buffer, bytes: Range<usize>) -> Result<Option<Vec<u8>>> {
        if self.0.properties.can_block || future::is_blocking() || bytes.is_empty() {
            return Ok(None);
        }
        capture::refuse_waiting().and_then(|()| capture::admit(self, || [buffer]))?;
        let download = self.with_kernels(|executor| executor.start_read(buffer, bytes.clone()))?;
        self.0.allocator.with(|state| state.stats.downloaded += bytes.len() as u64);
        download.await.map(Some)
    }

    /// Waits for queued work, then reads.
    pub(crate) fn read(&self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        if !data.is_empty() {
            self.before_waiting()?;
        }
        self.read_unchecked(buffer, offset, data)
    }

    /// As [`read`](Self::read), but it reports no deferred check.
    pub(super) fn read_unchecked(&self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        self.download(buffer, offset..offset + data.len(), |driver| driver.read(buffer, offset, data))
    }

    /// Moves `bytes` of `buffer` to `offset` in `target`, which is on another `device`.
    pub(crate) async fn send(
        &self,
        buffer: &Buffer,
        bytes: Range<usize>,
        device: &Self,
        target: &Buffer,
        offset: usize,
    ) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if self.0.properties.is_stand_in || device.0.properties.is_stand_in || !self.0.properties.can_block {
            let mut whole = host::zeroed(bytes.len())?;
            return self.reader(buffer, bytes).await?(&mut whole).and_then(|()| device.write(target, offset, &whole));
        }
        stamps::note_read(buffer);
        self.idle().await?;
        self.before_waiting()?;
        // Lock both in address order, so that transfers in opposite directions cannot deadlock.
        let mut both = [self, device];
        sort_few(&mut both, |device| Arc::as_ptr(&device.0));
        let _held = (both[0].lock()?, both[1].lock()?);
        self.download(buffer, bytes.clone(), |driver| {
            driver.stream(buffer, bytes.clone(), &mut |done, piece| device.write(target, offset + done, piece))
        })
    }

    /// Runs before every wait in a public call: it fails inside a capture and on WebGPU, and otherwise reports the deferred
    /// checks.
    pub(super) fn before_waiting(&self) -> Result<()> {
        capture::refuse_waiting().and_then(|()| checks::report_pending(self))
    }

    fn download(
        &self,
        buffer: &Buffer,
        bytes: Range<usize>,
        read: impl FnMut(&mut dyn Driver) -> Result<()>,
    ) -> Result<()> {
        assert!(bytes.end <= buffer.bytes());
        if !bytes.is_empty() {
            capture::admit(self, || [buffer])?;
            stamps::note_read(buffer);
            self.transfer(Kind::Download, bytes.len(), read)?;
            self.0.allocator.with(|state| state.stats.downloaded += bytes.len() as u64);
        }
        Ok(())
    }

    /// Runs a transfer, and once more with the cache released if there is no memory to stage it in.
    ///
    /// In a profile it waits for the device before and after, so that the time includes no other work.
    fn transfer(&self, kind: Kind, bytes: usize, mut once: impl FnMut(&mut dyn Driver) -> Result<()>) -> Result<()> {
        let mut work = |driver: &mut dyn Driver| match once(driver) {
            Err(why) if why.kind() == ErrorKind::OutOfMemory => {
                self.0.allocator.release(driver).and_then(|()| once(driver))
            }
            done => done,
        };
        if !profiler::is_on() {
            return self.with_driver(work);
        }
        self.wait()?;
        profiler::on_host(kind, self, bytes, || self.with_driver(|driver| work(driver).and_then(|()| driver.wait())))
    }

    pub(super) fn wait(&self) -> Result<()> {
        let wait = || self.with_driver(|driver| driver.wait());
        // The host has no queue, so there is no wait to profile.
        if let Target::Host = self.target() { wait() } else { profiler::on_host(Kind::Wait, self, 0, wait) }
    }
}
