//! The race detector. It finds pairs of accesses, at least one of them a write, that nothing orders.
//!
//! Blocks run one after another, and time ticks at each block's start and at each barrier. Two accesses
//! of one launch are ordered only if one thread made both, or a barrier of their block lies between.

use std::ops::Range;

use super::region::PAGE;
use crate::fault::{Result, bail};

/// The logical time of accesses. It never goes back, so what an earlier launch left in a history needs no clearing.
#[derive(Default)]
pub(crate) struct Clock {
    now: u64,
    launch_start: u64,
    block_start: u64,
    /// When each block of this launch started, with its number, for reports.
    blocks: Vec<(u64, u64)>,
}

impl Clock {
    pub(crate) fn start_launch(&mut self) {
        self.launch_start = self.now + 1;
        self.blocks.clear();
    }

    pub(crate) fn start_block(&mut self, block: u64) {
        self.now += 1;
        self.block_start = self.now;
        self.blocks.push((self.now, block));
    }

    pub(crate) fn pass_barrier(&mut self) {
        self.now += 1;
    }
}

/// A thread of the running block.
#[derive(Clone, Copy)]
pub(crate) struct Accessor<'a> {
    pub clock: &'a Clock,
    pub thread: usize,
    /// Whether it reads through `ld.global.nc`, which need not see any write of its own launch.
    pub non_coherent: bool,
}

/// A time and a thread, packed. The default is before every launch.
#[derive(Clone, Copy, Default)]
struct Stamp(u64);

impl Stamp {
    const THREADS: u64 = 1024;

    fn time(self) -> u64 {
        self.0 / Self::THREADS
    }

    fn thread(self) -> usize {
        (self.0 % Self::THREADS) as usize
    }
}

impl Accessor<'_> {
    fn stamp(self) -> Stamp {
        Stamp(self.clock.now * Stamp::THREADS + self.thread as u64)
    }

    fn is_unordered_with(self, other: Stamp) -> bool {
        let Clock { now, launch_start, block_start, .. } = *self.clock;
        (launch_start..block_start).contains(&other.time()) || (other.time() == now && other.thread() != self.thread)
    }

    fn check(self, other: Stamp, what: &str) -> Result<()> {
        if self.is_unordered_with(other) {
            let block =
                self.clock.blocks.iter().rfind(|(start, _)| *start <= other.time()).map_or(0, |&(_, block)| block);
            bail!(LaunchFailed, "race with a {what} by thread {} of block {block}", other.thread());
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    writer: Stamp,
    /// Two readers are enough to remember: of any two threads that read, at least one is not the next writer.
    readers: [Stamp; 2],
}

/// The last accesses to a page: a cell per word, or per byte once part of a word is accessed.
#[derive(Default)]
pub(super) struct History(Vec<Cell>);

impl History {
    pub(super) fn read(&mut self, bytes: Range<usize>, by: Accessor<'_>) -> Result<()> {
        for cell in self.cells(bytes) {
            by.check(cell.writer, "write")?;
            if by.non_coherent && cell.writer.time() >= by.clock.launch_start {
                bail!(LaunchFailed, "non-coherent read of what this launch wrote");
            }
            // A reader that is unordered with this one must not be forgotten.
            cell.readers[usize::from(by.is_unordered_with(cell.readers[0]))] = by.stamp();
        }
        Ok(())
    }

    pub(super) fn write(&mut self, bytes: Range<usize>, by: Accessor<'_>) -> Result<()> {
        for cell in self.cells(bytes) {
            by.check(cell.writer, "write")?;
            cell.readers.iter().try_for_each(|&reader| by.check(reader, "read"))?;
            cell.writer = by.stamp();
        }
        Ok(())
    }

    fn cells(&mut self, bytes: Range<usize>) -> &mut [Cell] {
        if self.0.is_empty() {
            self.0 = vec![Cell::default(); PAGE / 4];
        }
        if self.0.len() < PAGE && (bytes.len() < 4 || !bytes.start.is_multiple_of(4)) {
            self.0 = self.0.iter().flat_map(|&cell| [cell; 4]).collect();
        }
        if self.0.len() == PAGE { &mut self.0[bytes] } else { &mut self.0[bytes.start / 4..bytes.end / 4] }
    }
}
