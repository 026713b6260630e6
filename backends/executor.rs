//! The traits through which the runtime drives one open device.
//!
//! Every backend is a [`Driver`], which owns memory. It then either interprets ops on the host, as a [`HostExecutor`],
//! or runs the kernels of plans, as a [`KernelExecutor`]. The device's lock is held during every call, and calls take
//! effect in the order in which they are made.

use std::{any::Any, ops::Range, pin::Pin, time::Duration};

use super::Arithmetic;
use crate::{
    base::{
        error::{Error, ErrorKind, Result},
        host,
    },
    ir::{Buffer, Op},
    plan::{
        Submission,
        gpu::{self, Limits},
    },
};

/// wgpu moves memory in whole words of this many bytes.
pub(crate) const WORD: usize = 4;

/// A long transfer goes through host memory in pieces of this many bytes.
#[cfg(any(feature = "wgpu", feature = "conformance"))]
pub(crate) const TRANSFER: usize = 16 << 20;

/// Takes each piece of a transfer, with the number of bytes before it.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Result<()>;

/// A backend's own handle on the timestamps before and after some queued work.
pub(crate) type TimestampQuery = Box<dyn Any + Send>;

/// The most queries that one thread leaves unread on a device. More would fill CUDA's queue, and a launch would wait.
pub(crate) const MAX_TIMESTAMP_QUERIES: usize = 128;

/// A backend's own mark in its queue, which the device passes once all earlier work is done.
pub(crate) type Fence = Box<dyn Any + Send + Sync>;

/// A backend's own form of a list of submissions, which it can queue again with little work.
pub(crate) type Graph = Box<dyn Any + Send + Sync>;

/// A read that has been queued. It gives its bytes once they and all earlier work are done.
pub(crate) type Download = Pin<Box<dyn Future<Output = Result<Vec<u8>>> + Send>>;

/// An open device, of either kind.
pub(crate) enum Executor {
    Host(Box<dyn HostExecutor>),
    #[cfg_attr(
        not(any(feature = "wgpu", feature = "cuda", feature = "conformance")),
        allow(dead_code, reason = "no backend launches")
    )]
    Kernels(Box<dyn KernelExecutor>),
}

impl Executor {
    pub(crate) fn driver(&mut self) -> &mut dyn Driver {
        match self {
            Self::Host(executor) => &mut **executor,
            Self::Kernels(executor) => &mut **executor,
        }
    }
}

/// What an open device states about itself.
#[derive(Clone, Copy)]
pub(crate) struct Properties {
    /// How it computes in f32, and in f64.
    pub arithmetic: [Arithmetic; 2],
    /// Whether its buffers are in the host's memory, as those of the CPU, a software driver and an integrated GPU are.
    pub shares_host_memory: bool,
    /// The most bytes that its driver allows in one buffer.
    #[cfg_attr(not(any(feature = "wgpu", feature = "conformance")), allow(dead_code, reason = "nothing asks"))]
    pub largest_buffer: usize,
    /// Whether it is a proxy that forwards its work to another device, and so takes that device's lock.
    pub is_stand_in: bool,
    /// Whether a thread can wait for it. In a browser none can, and [`KernelExecutor::start_read`] is the only way to read.
    pub can_block: bool,
}

impl Properties {
    pub(crate) const HOST: Self = Self {
        arithmetic: [Arithmetic::Native; 2],
        shares_host_memory: true,
        largest_buffer: isize::MAX as usize,
        is_stand_in: false,
        can_block: true,
    };
}

/// A device's memory and its queue. Sizes are never 0, ranges lie inside their buffers, and buffers come from
/// `allocate` or from the backend's own import of foreign memory.
pub(crate) trait Driver: Any + Send {
    fn properties(&self) -> Properties;

    /// A buffer of unspecified content, aligned to at least 16 bytes.
    fn allocate(&mut self, bytes: usize) -> Result<Buffer>;

    /// Queues a write. The range starts on a [`WORD`], and ends on one or at the end of the buffer.
    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()>;

    /// Waits for queued work, then reads.
    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()>;

    /// As `read`, in pieces of whole words but for the last. A backend can then lend its own memory.
    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()>;

    /// Queues the driver's own copy of a whole buffer, which benchmarks take as their yardstick.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command has benchmarks"))]
    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()>;

    /// Waits for queued work, and reports any fault in it.
    fn wait(&mut self) -> Result<()>;
}

/// A device that interprets ops on the calling thread, and so has no queue.
pub(crate) trait HostExecutor: Driver {
    fn run(&mut self, op: &Op<'_>) -> Result<()>;
}

/// A device that queues the launches of plans.
pub(crate) trait KernelExecutor: Driver {
    /// What the planner must know of it.
    fn limits(&self) -> Limits;

    /// Queues a plan's launches. All are compiled first, so a submission that fails there has written nothing. Only that
    /// step may give `OutOfMemory`, after which the runtime tries again.
    fn submit(&mut self, submission: Submission<'_>) -> Result<()>;

    /// Compiles this launch's kernel now, as `submit` would at its first use. Returns whether it had not been compiled
    /// yet.
    fn compile(&mut self, submission: Submission<'_>, launch: usize) -> Result<bool>;

    /// Frees every compiled kernel that no graph holds.
    fn unload_kernels(&mut self);

    /// As `submit`, between two timestamps if the device has them.
    fn submit_timed(&mut self, submission: Submission<'_>) -> Result<Option<TimestampQuery>>;

    /// Waits for queued work, and tells when each query's work ran, counted from the start of the first.
    fn read_times(&mut self, queries: Vec<TimestampQuery>) -> Result<Vec<Range<Duration>>>;

    /// Starts all queued work, and then a read, which may be of no bytes. A device that can block reads at once.
    fn start_read(&mut self, buffer: &Buffer, bytes: Range<usize>) -> Result<Download> {
        let mut data = host::zeroed(bytes.len())?;
        if data.is_empty() { self.wait() } else { self.read(buffer, bytes.start, &mut data) }?;
        Ok(Box::pin(std::future::ready(Ok(data))))
    }

    /// Starts all queued work, and marks its end.
    fn fence(&mut self) -> Result<Fence>;

    /// Whether the device has passed a fence. If `waits`, it waits until it has.
    fn has_passed(&mut self, fence: &Fence, waits: bool) -> Result<bool>;

    /// Prepares some submissions to run in turn, and runs nothing. The caller keeps their buffers for as long as the
    /// graph.
    fn instantiate(&mut self, steps: &[Submission<'_>]) -> Result<Graph>;

    /// Queues a graph. Each of the `changed` steps, given with its index, has new numbers from now on.
    fn replay(&mut self, graph: &Graph, changed: &[(usize, Submission<'_>)]) -> Result<()>;
}

/// The error of a launch that could not be queued, when the plan's earlier ones may have been.
#[cfg_attr(not(any(feature = "wgpu", feature = "cuda")), allow(dead_code, reason = "no backend launches"))]
pub(crate) fn half_queued(why: Error) -> Error {
    Error::new(ErrorKind::Driver, format_args!("{}", why.message()))
}

/// [`Driver::stream`] for a backend that has no memory to lend.
#[cfg(feature = "conformance")]
pub(crate) fn stream_by_reading(
    driver: &mut dyn Driver,
    buffer: &Buffer,
    bytes: Range<usize>,
    sink: Sink<'_>,
) -> Result<()> {
    let mut piece = host::zeroed(bytes.len().min(TRANSFER))?;
    (0..bytes.len()).step_by(TRANSFER).try_for_each(|done| {
        let piece = &mut piece[..TRANSFER.min(bytes.len() - done)];
        driver.read(buffer, bytes.start + done, piece)?;
        sink(done, piece)
    })
}

/// Plans and queues a map, to test a device as it opens. The runtime cannot do it, because there is no `Device` yet.
#[cfg_attr(not(any(feature = "wgpu", feature = "cuda")), allow(dead_code, reason = "no backend launches"))]
pub(crate) fn submit_map(executor: &mut dyn KernelExecutor, op: &Op<'_>) -> Result<()> {
    let parts = op.parts();
    let plan = &gpu::plan(op, &parts, &executor.limits())?.expect("a map has no lists");
    executor.submit(Submission { plan, buffers: &parts.buffers, numbers: &parts.numbers() })
}
