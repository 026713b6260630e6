//! The trait that runs the IR on one open device.

use std::{any::Any, ops::Range, time::Duration};

use super::Arithmetic;
use crate::{
    base::{
        dtype::DType,
        error::{Result, error},
        host,
    },
    ir::{Buffer, Op},
    plan::gpu::{Launch, Limits},
};

/// wgpu moves memory in whole words of this many bytes.
pub(crate) const WORD: usize = 4;

/// A long transfer goes through host memory in pieces of this many bytes.
pub(crate) const TRANSFER: usize = 16 << 20;

/// Takes each piece of a transfer, with the number of bytes before it.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Result<()>;

/// A backend's own handle on the start and the end of some queued work.
pub(crate) type Stopwatch = Box<dyn Any + Send>;

/// The most that one thread leaves unread on a device. More would fill CUDA's queue, and a launch would wait.
pub(crate) const MAX_STOPWATCHES: usize = 128;

/// One open device. Calls take effect in the order in which they are made.
///
/// Sizes are never 0, ranges lie inside their buffers, and buffers come from this executor.
pub(crate) trait Executor: Send {
    /// How it computes in a float dtype.
    fn arithmetic(&self, _dtype: DType) -> Arithmetic {
        Arithmetic::Native
    }

    /// What the planner must know of it, if it runs kernels.
    fn limits(&self) -> Option<Limits> {
        None
    }

    /// Whether it hands its work to another device, whose lock it then takes.
    fn is_stand_in(&self) -> bool {
        false
    }

    /// A buffer of unspecified content, aligned to at least 16 bytes.
    fn allocate(&mut self, bytes: usize) -> Result<Buffer>;

    /// Queues a write. The range starts on a [`WORD`], and ends on one or at the end of the buffer.
    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()>;

    /// Waits for queued work, then reads.
    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()>;

    /// As `read`, in pieces of whole words but for the last. A backend can then lend its own memory.
    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        let mut piece = host::zeroed(bytes.len().min(TRANSFER))?;
        (0..bytes.len()).step_by(TRANSFER).try_for_each(|done| {
            let piece = &mut piece[..TRANSFER.min(bytes.len() - done)];
            self.read(buffer, bytes.start + done, piece)?;
            sink(done, piece)
        })
    }

    /// Queues the driver's own copy of a whole buffer, which benchmarks take as their yardstick.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command has benchmarks"))]
    fn copy(&mut self, _from: &Buffer, _to: &Buffer) -> Result<()> {
        Err(error!(Unsupported, "this device has no copy of its own"))
    }

    /// Queues an op. A backend that has `limits` gets the launches that carry it out.
    fn run(&mut self, op: &Op<'_>, launches: &[Launch<'_>]) -> Result<()>;

    /// Does now what `run` would do at the first launch of a kernel. Tells whether there was anything to do.
    fn compile(&mut self, _launch: &Launch<'_>) -> Result<bool> {
        Ok(false)
    }

    /// As `run`, between two timestamps if the device has them.
    fn run_timed(&mut self, op: &Op<'_>, launches: &[Launch<'_>]) -> Result<Option<Stopwatch>> {
        self.run(op, launches).map(|()| None)
    }

    /// Waits for queued work, and tells when each of some stopwatches ran, from the start of the first.
    fn read_times(&mut self, _stopwatches: Vec<Stopwatch>) -> Result<Vec<Range<Duration>>> {
        Ok(Vec::new())
    }

    /// Waits for queued work, and reports any fault in it.
    fn wait(&mut self) -> Result<()>;
}
