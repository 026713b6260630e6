//! A watched device: a proxy that poisons every new buffer and puts guard bytes around it. Conformance cases run on
//! one, so that unwritten results and stray writes show.

use std::{
    ops::Range,
    sync::{Arc, Weak},
    time::Duration,
};

use crate::{
    backends::{
        DeviceInfo,
        executor::{
            self, Driver, Executor, Fence, Graph, HostExecutor, KernelExecutor, Properties, Sink, TimestampQuery, WORD,
        },
    },
    base::{
        error::{ErrorKind, Result},
        host,
        sync::Mutex,
    },
    ir::{Buffer, Op},
    plan::{Submission, gpu::Limits},
    runtime::{Device, capture::making_constants},
};

/// Repeated, this is a NaN in every float dtype, and not the canonical one.
pub(super) const POISON: [u8; 2] = [0xf5, 0xff];

/// The guard bytes on each side of a buffer. No device needs a larger alignment for its windows.
const GUARD: usize = 256;

/// A buffer of up to this many bytes is read whole to check its guards. Of a longer one, only the guards are read.
const SHORT: usize = 1 << 16;

/// Checking a guard waits for the device, so that is put off until dropped buffers hold this many bytes.
const MOST_UNCHECKED: usize = 32 << 20;

/// No device states how much memory is free. Each is expected to have this much, which is far more than a default case needs.
const LEAST_MEMORY: usize = 1 << 30;

/// What happened on a watched device.
#[derive(Default)]
pub(super) struct Log {
    blocks: Vec<Block>,
    stray_write: Option<String>,
    pub widest_window: usize,
    pub most_groups: u32,
    /// The most bytes that any operand spans which cannot be split between windows.
    widest_unsplittable: usize,
    /// Whether an allocation failed that the device cannot be expected to grant.
    pub asked_too_much: bool,
    pub largest_buffer: usize,
}

/// Memory from the real device, with a buffer between its guards.
struct Block {
    whole: Buffer,
    bytes: usize,
    buffer: Weak<()>,
}

impl Log {
    /// The smallest binding that the work so far can run with. It leaves room for aligning a window.
    pub(super) fn least_binding(&self) -> usize {
        self.widest_unsplittable + 2 * GUARD
    }

    /// Checks the guards of the blocks that `is_due` picks, and frees those blocks.
    fn check(&mut self, real: &Device, is_due: impl Fn(&Block) -> bool) -> Result<()> {
        for Block { whole, bytes, .. } in self.blocks.extract_if(.., |block| is_due(block)) {
            let (inside, end) = (GUARD..GUARD + bytes, whole.bytes());
            for part in if bytes <= SHORT { [0..end, 0..0] } else { [0..inside.start, inside.end..end] } {
                let mut found = vec![0; part.len()];
                real.read(&whole, part.start, &mut found)?;
                if let Some((at, _)) =
                    part.zip(found).find(|(at, byte)| !inside.contains(at) && *byte != POISON[at % 2])
                {
                    let at = at as isize - GUARD as isize;
                    self.stray_write
                        .get_or_insert(format!("a guard was overwritten, at byte {at} of a buffer of {bytes} bytes"));
                }
            }
        }
        Ok(())
    }
}

pub(super) struct Watched {
    /// The proxy. It forwards all work to the real device, and so shares its compiled kernels and its cache of used
    /// memory.
    pub device: Device,
    real: Device,
    pub log: Arc<Mutex<Log>>,
}

impl Watched {
    /// Work is planned for `limits`, which the real device must be able to meet.
    pub(super) fn new(real: &Device, limits: Option<Limits>) -> Self {
        let log = Arc::default();
        let proxy = Box::new(Proxy { real: real.clone(), limits, log: Arc::clone(&log) });
        let executor = if limits.is_some() { Executor::Kernels(proxy) } else { Executor::Host(proxy) };
        let info = DeviceInfo { name: format!("{}, under watch", real.info().name), ..real.info().clone() };
        let device = Device::from_executor(info, executor);
        device.set_cache_limit(Some(0));
        Self { device, real: real.clone(), log }
    }

    /// Describes a write outside a buffer, if there has been one.
    pub(super) fn stray_write(&self) -> Result<Option<String>> {
        let mut log = self.log.lock();
        log.check(&self.real, |_| true).map(|()| log.stray_write.take())
    }
}

/// An executor that forwards each call to the real device. Its own uploads and reads there are not part of a capture on
/// the watched device.
struct Proxy {
    real: Device,
    limits: Option<Limits>,
    log: Arc<Mutex<Log>>,
}

impl Proxy {
    /// Notes the most bytes that one column of one piece's terms may span, if the op is a sparse product.
    fn note_unsplittable(&self, op: &Op<'_>) -> Result<()> {
        let Op::SparseProduct(product) = op else { return Ok(()) };
        let (mut widest, dense) = (0, product.dense.layout());
        for (number, round) in product.rounds.iter().enumerate() {
            let bytes = if product.entries_of(number).is_some() {
                dense.shape()[product.dim].saturating_sub(1)
                    * dense.strides()[product.dim].unsigned_abs()
                    * product.dense.dtype().size()
            } else {
                let starts = round.starts.fetch(|buffer, data| making_constants(|| self.real.read(buffer, 0, data)))?;
                let longest = starts.windows(2).map(|ends| (ends[1] - ends[0]) as usize).fold(1, usize::max);
                (longest - 1) * product.columns() * product.number().size()
            };
            widest = widest.max(bytes);
        }
        let mut log = self.log.lock();
        log.widest_unsplittable = log.widest_unsplittable.max(widest);
        Ok(())
    }

    /// Notes how much of the device's limits a submission needs.
    fn note(&self, submission: Submission<'_>) -> Result<()> {
        submission.with_op(|op| self.note_unsplittable(op))?;
        let mut log = self.log.lock();
        for launch in &submission.plan.launches {
            log.widest_window =
                launch.bindings.iter().map(|binding| binding.bytes.len()).fold(log.widest_window, usize::max);
            log.most_groups = log.most_groups.max(launch.groups);
        }
        Ok(())
    }

    fn guarded(&self, bytes: usize) -> Result<Buffer> {
        let (mut log, is_dropped) = (self.log.lock(), |block: &Block| block.buffer.strong_count() == 0);
        let unchecked = log.blocks.iter().filter(|block| is_dropped(block)).map(|block| block.bytes.max(SHORT));
        if unchecked.sum::<usize>() > MOST_UNCHECKED {
            log.check(&self.real, is_dropped)?;
        }
        let padded = bytes.next_multiple_of(WORD) + 2 * GUARD;
        let block = self.real.allocate(padded, 1).inspect_err(|why| {
            log.asked_too_much = match why.kind() {
                ErrorKind::OutOfMemory => padded.saturating_add(self.real.memory_stats().live) > LEAST_MEMORY,
                _ => padded > self.real.properties().largest_buffer,
            }
        })?;
        log.largest_buffer = log.largest_buffer.max(bytes);
        let poison = POISON.repeat(block.bytes().min(SHORT * 16) / 2);
        for at in (0..block.bytes()).step_by(poison.len()) {
            self.real.write(&block, at, &poison[..poison.len().min(block.bytes() - at)])?;
        }
        let alive = Arc::new(());
        log.blocks.push(Block { whole: block.clone(), bytes, buffer: Arc::downgrade(&alive) });
        Ok(block.part(GUARD..GUARD + bytes, |_| alive))
    }
}

impl Driver for Proxy {
    fn properties(&self) -> Properties {
        Properties { is_stand_in: true, ..self.real.properties() }
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        making_constants(|| self.guarded(bytes))
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        // wgpu would fill the last word with zeros, and so touch the guard.
        let mut words = host::with_capacity(data.len() + WORD)?;
        words.extend_from_slice(data);
        words.extend((data.len()..data.len().next_multiple_of(WORD)).map(|at| POISON[at % 2]));
        self.real.with_driver(|real| real.write(buffer, offset, &words))
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        self.real.with_driver(|real| real.read(buffer, offset, data))
    }

    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        executor::stream_by_reading(self, buffer, bytes, sink)
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        self.real.with_driver(|real| real.copy(from, to))
    }

    fn wait(&mut self) -> Result<()> {
        self.real.with_driver(|real| real.wait())
    }
}

impl HostExecutor for Proxy {
    fn run(&mut self, op: &Op<'_>) -> Result<()> {
        self.note_unsplittable(op)?;
        self.real.with_host(|real| real.run(op))
    }
}

impl KernelExecutor for Proxy {
    fn limits(&self) -> Limits {
        self.limits.expect("it runs kernels only if it has limits")
    }

    fn submit(&mut self, submission: Submission<'_>) -> Result<()> {
        self.note(submission).and_then(|()| self.real.with_kernels(|real| real.submit(submission)))
    }

    fn compile(&mut self, submission: Submission<'_>, launch: usize) -> Result<bool> {
        self.real.with_kernels(|real| real.compile(submission, launch))
    }

    /// The kernels are the real device's.
    fn unload_kernels(&mut self) {}

    /// The stand-in has no clock, since its work is mixed with that of checking.
    fn submit_timed(&mut self, submission: Submission<'_>) -> Result<Option<TimestampQuery>> {
        self.submit(submission).map(|()| None)
    }

    fn read_times(&mut self, queries: Vec<TimestampQuery>) -> Result<Vec<Range<Duration>>> {
        self.real.with_kernels(|real| real.read_times(queries))
    }

    fn fence(&mut self) -> Result<Fence> {
        self.real.with_kernels(|real| real.fence())
    }

    fn has_passed(&mut self, fence: &Fence, waits: bool) -> Result<bool> {
        self.real.with_kernels(|real| real.has_passed(fence, waits))
    }

    fn instantiate(&mut self, steps: &[Submission<'_>]) -> Result<Graph> {
        self.real.with_kernels(|real| real.instantiate(steps))
    }

    fn replay(&mut self, graph: &Graph, changed: &[(usize, Submission<'_>)]) -> Result<()> {
        self.real.with_kernels(|real| real.replay(graph, changed))
    }
}
