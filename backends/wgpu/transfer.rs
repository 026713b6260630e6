//! Moves bytes between the host and the device, through staging buffers that the host can map.

use std::{ops::Range, sync::mpsc, time::Duration};

use super::{
    Wgpu,
    ledger::LEDGER_BYTES,
    queue::{Command, SMALL},
};
use crate::{
    backends::executor::{TRANSFER, WORD},
    base::error::{Error, Result, error},
};

const READ_BACK: wgpu::BufferUsages = wgpu::BufferUsages::MAP_READ.union(wgpu::BufferUsages::COPY_DST);
const UPLOAD: wgpu::BufferUsages = wgpu::BufferUsages::MAP_WRITE.union(wgpu::BufferUsages::COPY_SRC);

/// The address space that a software driver keeps free beside a staging buffer. It is less than beside a tensor, so that
/// a full device can still be read.
const HEADROOM: usize = 64 << 20;

/// The staging buffers for reads. The ledger comes first in each, and the data after it.
pub(super) struct ReadBack {
    /// It always exists, so that waiting needs no memory.
    small: wgpu::Buffer,
    /// It is kept for the next large read.
    pub large: Option<wgpu::Buffer>,
}

impl ReadBack {
    pub(super) fn new(device: &wgpu::Device) -> Self {
        Self { small: super::create_buffer(device, SMALL, READ_BACK), large: None }
    }
}

impl Wgpu {
    /// Queues a write of whole words.
    pub(super) fn upload(&mut self, buffer: &wgpu::Buffer, offset: usize, words: &[u8]) -> Result<()> {
        for (offset, piece) in (offset..).step_by(TRANSFER).zip(words.chunks(TRANSFER)) {
            if piece.len() <= SMALL {
                self.queue.write(buffer, offset, piece)?;
                continue;
            }
            // `wgpu::Queue::write_buffer` stages in the same way, but loses the device if it runs out of memory.
            let staging = self.new_buffer(piece.len(), UPLOAD, HEADROOM)?;
            self.map(&staging, wgpu::MapMode::Write, piece.len())?;
            self.faults.catch(|| {
                staging.get_mapped_range_mut(..).map_err(cannot_map)?.copy_from_slice(piece);
                staging.unmap();
                Ok(())
            })?;
            self.queue
                .push(Command::Copy { from: (staging, 0), to: (buffer.clone(), offset), bytes: piece.len() }, 0)?;
            self.queue.submit()?;
        }
        Ok(())
    }

    /// Reads at most [`TRANSFER`] bytes, and passes them to `sink` while they are mapped.
    pub(super) fn lend(
        &mut self,
        buffer: &wgpu::Buffer,
        bytes: Range<usize>,
        sink: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let skip = bytes.start % WORD;
        let len = (skip + bytes.len()).next_multiple_of(WORD);
        let fits = |staging: &&wgpu::Buffer| staging.size() >= (LEDGER_BYTES + len) as u64;
        let kept = [&self.read_back.small].into_iter().chain(&self.read_back.large).find(fits).cloned();
        let staging = match kept {
            Some(staging) => staging,
            None => {
                self.read_back.large = None;
                let size = LEDGER_BYTES + bytes.len().next_power_of_two() + 2 * WORD;
                self.read_back.large.insert(self.new_buffer(size, READ_BACK, HEADROOM)?).clone()
            }
        };
        let from = (buffer.clone(), bytes.start - skip);
        self.queue.push(Command::Copy { from, to: (staging.clone(), LEDGER_BYTES), bytes: len }, 0)?;
        self.prove(&staging, len, |data| sink(&data[skip..][..bytes.len()]))
    }

    /// Waits for all queued work, and checks that it ran.
    pub(super) fn settle(&mut self) -> Result<()> {
        match self.queue.is_proven() {
            // Polling lets wgpu free what has been dropped.
            true => self.queue.finish(),
            false => self.prove(&self.read_back.small.clone(), 0, |_| Ok(())),
        }
    }

    /// Ends the queued work with a copy of the ledger to `staging`, and waits. If the ledger shows that all the work ran,
    /// `sink` gets the `len` bytes after it.
    fn prove(&mut self, staging: &wgpu::Buffer, len: usize, sink: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        self.queue.push(Command::Prove(staging.clone()), 0)?;
        self.queue.submit()?;
        self.map(staging, wgpu::MapMode::Read, LEDGER_BYTES + len)?;
        let view = self.faults.catch(|| staging.get_mapped_range(..(LEDGER_BYTES + len) as u64).map_err(cannot_map))?;
        let (ledger, data) = view.split_at(LEDGER_BYTES);
        let taken = match ledger == self.queue.ledger.close() {
            true => sink(data),
            false => {
                Err(self.faults.give_up("the driver dropped some queued work, as it does after a timeout or a reset"))
            }
        };
        drop(view);
        staging.unmap();
        taken
    }

    /// Maps the first bytes of a staging buffer. Mapping for a read waits for all submitted work.
    fn map(&mut self, staging: &wgpu::Buffer, mode: wgpu::MapMode, bytes: usize) -> Result<()> {
        let (sender, mapped) = mpsc::channel();
        self.faults.catch(|| {
            staging.map_async(mode, ..bytes as u64, move |result| drop(sender.send(result)));
            Ok(())
        })?;
        match mode {
            wgpu::MapMode::Read => self.queue.finish()?,
            wgpu::MapMode::Write => _ = self.queue.poll(wgpu::PollType::Poll)?,
        }
        // An application's thread may have polled first, and be about to run the callback.
        mapped.recv_timeout(Duration::from_secs(10)).map_err(cannot_map)?.map_err(cannot_map)
    }
}

fn cannot_map(why: impl std::fmt::Display) -> Error {
    error!(Driver, "wgpu could not map a staging buffer: {why}")
}
