//! Uploads and downloads, through a ring of pinned host memory.
//!
//! The GPU copies pinned memory by itself, in stream order. So an upload returns once its bytes are in the ring, and in a
//! long transfer the host handles one piece while the GPU copies another.

use std::{ops::Range, slice, sync::Arc};

use cudarc::driver::result;

use super::{driver::Context, event::Event};
use crate::{backends::executor::Sink, base::error::Result};

const SLOTS: usize = 4;
const SLOT_BYTES: usize = 2 << 20;

/// Small transfers share a slot, and start on a multiple of this.
const ALIGNMENT: usize = 256;

pub(super) struct Ring {
    context: Arc<Context>,
    start: *mut u8,
    /// For each slot that has been left, the point in the stream after which no copy uses it.
    events: Vec<Event>,
    /// The slot that is being filled, and how many of its bytes are taken.
    slot: usize,
    taken: usize,
}

// SAFETY: the ring owns its memory.
unsafe impl Send for Ring {}

impl Ring {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let events = (0..SLOTS).map(|_| Event::new(context)).collect::<Result<_>>()?;
        // SAFETY: each byte is written, by the host or by a copy, before it is read.
        let start = context.enter("cuMemHostAlloc", || unsafe { result::malloc_host(SLOTS * SLOT_BYTES, 0) })?.cast();
        Ok(Self { context: Arc::clone(context), start, events, slot: 0, taken: 0 })
    }

    /// Takes up to a slot's bytes that no queued copy uses. It waits only if the whole ring is in use.
    fn claim(&mut self, len: usize) -> Result<*mut u8> {
        if self.taken + len > SLOT_BYTES {
            let next = (self.slot + 1) % SLOTS;
            self.events[self.slot].record().and_then(|()| self.events[next].wait())?;
            (self.slot, self.taken) = (next, 0);
        }
        let place = self.start.wrapping_add(self.slot * SLOT_BYTES + self.taken);
        self.taken += len.next_multiple_of(ALIGNMENT);
        Ok(place)
    }

    /// Queues a copy of `data` to device memory, which must have room for it at `address`.
    pub(super) fn upload(&mut self, address: u64, data: &[u8]) -> Result<()> {
        for (address, piece) in (address..).step_by(SLOT_BYTES).zip(data.chunks(SLOT_BYTES)) {
            let place = self.claim(piece.len())?;
            // SAFETY: the place has room for the piece, and is not claimed again until this copy is done.
            self.context.enter("cuMemcpyHtoDAsync", || unsafe {
                place.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                result::memcpy_htod_async(address, slice::from_raw_parts(place, piece.len()), self.context.stream)
            })?;
        }
        Ok(())
    }

    /// Waits for the device, and passes `bytes` of the device memory at `address` to `sink`, piece by piece.
    pub(super) fn download(&mut self, address: u64, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        // SAFETY: it is called once the piece's copy is done, and before its place is claimed again.
        let mut pass = |(done, place, len)| sink(done, unsafe { slice::from_raw_parts(place, len) });
        let mut queued = None;
        for done in (0..bytes.len()).step_by(SLOT_BYTES) {
            let (len, left, from) =
                (SLOT_BYTES.min(bytes.len() - done), self.slot, address + (bytes.start + done) as u64);
            let place = self.claim(len)?;
            // SAFETY: as in `upload`.
            self.context.enter("cuMemcpyDtoHAsync", || unsafe {
                result::memcpy_dtoh_async(slice::from_raw_parts_mut(place, len), from, self.context.stream)
            })?;
            // The earlier piece filled its slot, so `claim` has recorded that slot's event.
            if let Some(earlier) = queued.replace((done, place.cast_const(), len)) {
                self.events[left].wait().and_then(|()| pass(earlier))?;
            }
        }
        self.context.wait().and_then(|()| queued.map_or(Ok(()), pass))
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the queued copies are done.
        let free = || self.context.enter("cuMemFreeHost", || unsafe { result::free_host(self.start.cast()) });
        if let Err(why) = self.context.wait().and_then(|()| free()) {
            log::debug!("{why}");
        }
    }
}
