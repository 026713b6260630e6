//! Moves bytes between a page and its device. A page cannot wait for a buffer to be mapped, so each read is a future.

use std::{
    future::poll_fn,
    ops::Range,
    sync::Arc,
    task::{Poll, Waker},
};

use super::{
    Wgpu,
    ledger::LEDGER_BYTES,
    queue::{Command, SMALL},
};
use crate::{
    backends::executor::{Download, TRANSFER, WORD},
    base::{
        error::{Result, error},
        future::would_block,
        host,
        sync::Mutex,
    },
};

/// Reads may overlap in time, so each has a staging buffer of its own, and none is kept.
pub(super) struct ReadBack {
    pub large: Option<wgpu::Buffer>,
}

impl ReadBack {
    pub(super) fn new(_: &wgpu::Device) -> Self {
        Self { large: None }
    }
}

/// A staging buffer, which is freed even if its read is abandoned.
struct Staging(wgpu::Buffer);

impl Drop for Staging {
    fn drop(&mut self) {
        self.0.destroy();
    }
}

impl Staging {
    /// Starts to map the buffer at once. The future gives its bytes.
    fn read(self) -> impl Future<Output = Result<Vec<u8>>> {
        let state = Arc::new(Mutex::new((None, Waker::noop().clone())));
        let shared = Arc::clone(&state);
        self.0.map_async(wgpu::MapMode::Read, .., move |result| {
            let (_, waker) = std::mem::replace(&mut *shared.lock(), (Some(result.is_ok()), Waker::noop().clone()));
            waker.wake();
        });
        poll_fn(move |context| {
            let mut state = state.lock();
            state.1.clone_from(context.waker());
            let Some(is_mapped) = state.0 else { return Poll::Pending };
            let bytes = is_mapped.then(|| self.0.get_mapped_range(..).ok()).flatten().map(|view| view.to_vec());
            Poll::Ready(bytes.ok_or_else(|| error!(Driver, "the browser could not map a staging buffer")))
        })
    }
}

impl Wgpu {
    /// Queues a write of whole words.
    pub(super) fn upload(&mut self, buffer: &wgpu::Buffer, offset: usize, words: &[u8]) -> Result<()> {
        match words.len() {
            0 => Ok(()),
            1..=SMALL => self.queue.write(buffer, offset, words),
            _ => self.queue.write_directly(buffer, offset, words),
        }
    }

    pub(super) fn lend(
        &mut self,
        _: &wgpu::Buffer,
        _: Range<usize>,
        _: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<()> {
        Err(would_block())
    }

    /// Submits the queued work, which also frees the dropped buffers, but cannot wait for it.
    pub(super) fn settle(&mut self) -> Result<()> {
        self.queue.submit().and(Err(would_block()))
    }

    /// Submits the queued work, with a copy of `len` bytes of a buffer and then of the ledger.
    pub(super) fn download(&mut self, source: Option<(&wgpu::Buffer, usize)>, len: usize) -> Result<Download> {
        let (start, usage) =
            (source.map_or(0, |(_, start)| start), wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST);
        let (mut data, mut pieces) = (host::with_capacity(len)?, Vec::new());
        // wgpu copies what is mapped into the page's memory, and aborts if that fails, so each piece is small.
        for first in (start..start + len).step_by(TRANSFER) {
            let wanted = first % WORD..first % WORD + TRANSFER.min(start + len - first);
            pieces.push((Staging(self.new_buffer(wanted.end.next_multiple_of(WORD), usage, 0)?), wanted));
        }
        let ledger = Staging(self.new_buffer(LEDGER_BYTES, usage, 0)?);
        for (at, (staging, _)) in pieces.iter().enumerate() {
            let (buffer, _) = source.expect("only a read of no bytes has no source");
            let (from, to) = ((buffer.clone(), start / WORD * WORD + at * TRANSFER), (staging.0.clone(), 0));
            self.queue.push(Command::Copy { from, to, bytes: staging.0.size() as usize }, 0)?;
        }
        self.queue.push(Command::Prove(ledger.0.clone()), 0)?;
        self.queue.submit()?;

        let (account, faults) = (self.queue.ledger.close(), self.faults.clone());
        let (ledger, pieces) =
            (ledger.read(), Vec::from_iter(pieces.into_iter().map(|(piece, wanted)| (piece.read(), wanted))));
        Ok(Box::pin(async move {
            let ledger = ledger.await;
            faults.check_alive()?;
            if ledger? != account {
                return Err(faults.give_up("the browser dropped some queued work"));
            }
            for (piece, wanted) in pieces {
                data.extend_from_slice(&piece.await?[wanted]);
            }
            Ok(data)
        }))
    }
}
