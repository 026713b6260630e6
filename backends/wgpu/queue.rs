//! Gathers dispatches and small uploads into few submissions, and bounds how many are under way.

use std::{
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use web_time::Instant;

use super::{
    IN_A_BROWSER, binding,
    clock::Queries,
    create_buffer,
    dispatch::{Dispatch, Uniform},
    faults::Faults,
    ledger::{LEDGER_BYTES, Ledger},
};
use crate::{
    base::{
        error::{Error, Result},
        seam::seam,
    },
    observe::call::{self, Span},
};

/// The size of the arena, the buffer that holds one submission's serial number, parameters and small uploads. It fits 128
/// launches.
const ARENA: usize = ALIGNMENT + (128 << 10);

/// The largest upload that goes through the arena.
pub(super) const SMALL: usize = 32 << 10;

/// The alignment of data in the arena. No device needs more for a uniform binding.
const ALIGNMENT: usize = 256;

/// Pending commands are submitted once they touch this many bytes, since that much work dwarfs the cost of a
/// submission.
const WORTH_STARTING: usize = 8 << 20;

/// A caller that never reads is made to wait once this many submissions are under way.
pub(super) const MAX_SUBMITTED: usize = 8;

/// A long wait is made of waits of this length, since OpenGL ends each one after 2.15 seconds.
const ONE_WAIT: Duration = Duration::from_secs(1);

/// The timestamps of a dispatch, if it has any: whether it writes the first before it, and the second after it.
pub(super) type Stamps = Option<(Queries, [bool; 2])>;

/// A fence, which is passed once everything submitted before it is done.
pub(super) struct Fence {
    last: Option<wgpu::SubmissionIndex>,
    is_passed: Arc<AtomicBool>,
}

pub(super) enum Command {
    Dispatch {
        dispatch: Dispatch,
        stamps: Stamps,
    },
    Replay(Arc<[Dispatch]>),
    Copy {
        from: (wgpu::Buffer, usize),
        to: (wgpu::Buffer, usize),
        bytes: usize,
    },
    Resolve {
        queries: Queries,
        to: (wgpu::Buffer, usize),
    },
    /// Copies the ledger to the start of a buffer. It is the last command of its submission.
    Prove(wgpu::Buffer),
}

pub(super) struct Queue {
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: Faults,
    /// The buffer for parameters and small uploads. Writes to it are ordered with submissions, so each submission can
    /// reuse it.
    arena: wgpu::Buffer,
    pub ledger: Ledger,
    /// The next submission: the arena's content, the commands, the bytes that they work on, and their estimated load.
    content: Vec<u8>,
    commands: Vec<Command>,
    work: usize,
    load: f64,
    pub submitted: VecDeque<wgpu::SubmissionIndex>,
    pub submissions: u64,
}

impl Queue {
    pub(super) fn new(device: &wgpu::Device, queue: wgpu::Queue, faults: &Faults) -> Self {
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let arena = create_buffer(device, ARENA, usage);
        Self {
            device: device.clone(),
            queue,
            faults: faults.clone(),
            ledger: Ledger::new(device, &arena),
            arena,
            content: vec![0; ALIGNMENT],
            commands: Vec::new(),
            work: 0,
            load: 0.0,
            submitted: VecDeque::new(),
            submissions: 0,
        }
    }

    /// The nanoseconds in one tick of a timestamp.
    pub(super) fn timestamp_period(&self) -> f32 {
        self.queue.get_timestamp_period()
    }

    /// Puts `data` in the arena for the next command, and returns its offset.
    fn place(&mut self, data: &[u8]) -> Result<usize> {
        if self.content.len() + data.len() > ARENA {
            self.submit()?;
        }
        let at = self.content.len();
        self.content.extend(data);
        self.content.resize(self.content.len().next_multiple_of(ALIGNMENT), 0);
        Ok(at)
    }

    /// Accounts for the [load](crate::plan::gpu::Launch::load) of the next command, which starts a new submission if it
    /// would overload this one or overfill its arena.
    pub(super) fn take_on(&mut self, load: f64) -> Result<()> {
        if self.load + load > 1.0 || self.content.len() + size_of::<Uniform>() > ARENA {
            self.submit()?;
        }
        self.load += load;
        Ok(())
    }

    /// A uniform binding with `data`, for the next command.
    pub(super) fn uniform(&mut self, data: &[u8]) -> Result<wgpu::BindingResource<'_>> {
        let at = self.place(data)?;
        Ok(binding(&self.arena, at, data.len()))
    }

    pub(super) fn push(&mut self, command: Command, bytes: usize) -> Result<()> {
        self.commands.push(command);
        self.work = self.work.saturating_add(bytes);
        if self.work >= WORTH_STARTING { self.submit() } else { Ok(()) }
    }

    /// Writes whole words, at most [`SMALL`] bytes of them, after all that has been pushed.
    pub(super) fn write(&mut self, buffer: &wgpu::Buffer, offset: usize, data: &[u8]) -> Result<()> {
        let from = (self.arena.clone(), self.place(data)?);
        self.push(Command::Copy { from, to: (buffer.clone(), offset), bytes: data.len() }, data.len())
    }

    /// Writes any number of whole words after all that has been pushed, through the browser's own staging memory.
    #[cfg(target_family = "wasm")]
    pub(super) fn write_directly(&mut self, buffer: &wgpu::Buffer, offset: usize, data: &[u8]) -> Result<()> {
        self.submit()
            .and_then(|()| self.faults.catch_allocating(|| self.queue.write_buffer(buffer, offset as u64, data)))
    }

    /// Whether all work so far is known to have run.
    #[cfg(not(target_family = "wasm"))]
    pub(super) fn is_proven(&self) -> bool {
        self.commands.is_empty() && self.ledger.is_proven()
    }

    pub(super) fn submit(&mut self) -> Result<()> {
        if self.commands.is_empty() {
            self.content.truncate(ALIGNMENT);
            self.faults.destroy_retired();
            return Ok(());
        }
        self.content[..4].copy_from_slice(&self.ledger.next_serial());
        let submission = self.faults.catch_allocating(|| {
            self.queue.write_buffer(&self.arena, 0, &self.content);
            #[cfg_attr(not(test), allow(unused_mut))]
            let mut commands = Some(encode(&self.device, &self.commands, &mut self.ledger));
            seam!(submission(&mut commands));
            self.queue.submit(commands)
        });
        self.content.truncate(ALIGNMENT);
        self.commands.clear();
        self.faults.destroy_retired();
        (self.work, self.load) = (0, 0.0);
        // A failure here ends the device: the calls that queued this work have returned, and their results must never
        // be read.
        let give_up =
            |why: Error| self.faults.give_up(format_args!("queued work could not be submitted: {}", why.message()));
        self.submitted.extend(submission.map_err(give_up)?);
        self.submissions += 1;
        if self.submitted.len() > MAX_SUBMITTED {
            let oldest = self.submitted.pop_front();
            let _stall = call::observe(Span::Stall);
            if !IN_A_BROWSER {
                self.wait_for(oldest)?;
            }
        }
        Ok(())
    }

    /// Waits for everything that has been submitted.
    #[cfg(not(target_family = "wasm"))]
    pub(super) fn finish(&mut self) -> Result<()> {
        self.submitted.clear();
        self.wait_for(None)
    }

    /// Submits what has been pushed, and marks its end.
    pub(super) fn mark(&mut self) -> Result<Fence> {
        self.submit()?;
        let mark = Fence { last: self.submitted.back().cloned(), is_passed: Arc::default() };
        let is_passed = Arc::clone(&mark.is_passed);
        self.faults.catch(|| {
            self.queue.on_submitted_work_done(move || is_passed.store(true, Ordering::Release));
            Ok(mark)
        })
    }

    pub(super) fn has_passed(&self, mark: &Fence, waits: bool) -> Result<bool> {
        // If no submission was under way when the mark was made, it has passed already.
        if waits || mark.last.is_none() {
            mark.last.iter().try_for_each(|last| self.wait_for(Some(last.clone())))?;
            return self.faults.check_alive().map(|()| true);
        }
        self.poll(wgpu::PollType::Poll).map(|_| mark.is_passed.load(Ordering::Acquire))
    }

    /// Waits for as long as the work takes. Work that hangs is for the driver's watchdog to end.
    fn wait_for(&self, index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        loop {
            let start = Instant::now();
            if self.poll(wgpu::PollType::Wait { submission_index: index.clone(), timeout: Some(ONE_WAIT) })? {
                return Ok(());
            }
            // wgpu reports OpenGL's failed waits as timeouts too.
            if start.elapsed() < ONE_WAIT / 10 {
                return Err(self.faults.give_up("waiting for it failed"));
            }
        }
    }

    /// Runs the callbacks that are due, perhaps after a wait. Returns false if that timed out.
    pub(super) fn poll(&self, how: wgpu::PollType) -> Result<bool> {
        // wgpu panics if the driver reports a lost device here.
        self.faults.catch(|| match panic::catch_unwind(AssertUnwindSafe(|| self.device.poll(how))) {
            Ok(Ok(_)) => Ok(true),
            Ok(Err(wgpu::PollError::Timeout)) => Ok(false),
            Ok(Err(why)) => Err(self.faults.give_up(why)),
            Err(_) => Err(self.faults.give_up("waiting for it failed")),
        })
    }
}

/// Encodes a submission as compute passes and runs of copies, each of which ends with its entry in the ledger.
fn encode(device: &wgpu::Device, commands: &[Command], ledger: &mut Ledger) -> wgpu::CommandBuffer {
    let mut encoder = device.create_command_encoder(&Default::default());
    let is_copy =
        |command: &Command| matches!(command, Command::Copy { .. } | Command::Resolve { .. } | Command::Prove(_));
    let is_timed = |command: &Command| matches!(command, Command::Dispatch { stamps: Some(_), .. });
    // A timed dispatch has a pass to itself.
    for run in commands.chunk_by(|a, b| is_copy(a) == is_copy(b) && !is_timed(a) && !is_timed(b)) {
        match run {
            [Command::Dispatch { dispatch, stamps: Some((Queries { set, first }, [starts, ends])) }] => {
                let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                    query_set: set,
                    beginning_of_pass_write_index: starts.then_some(*first),
                    end_of_pass_write_index: ends.then_some(first + 1),
                });
                dispatch.encode(
                    &mut encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes }),
                );
                // The entry has its own pass, so that it is not timed.
                ledger.tick(encoder.begin_compute_pass(&Default::default()));
            }
            [first, ..] if is_copy(first) => encode_copies(&mut encoder, run, ledger),
            _ => {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                for command in run {
                    match command {
                        Command::Dispatch { dispatch, .. } => dispatch.encode(&mut pass),
                        Command::Replay(dispatches) => {
                            dispatches.iter().for_each(|dispatch| dispatch.encode(&mut pass))
                        }
                        _ => unreachable!("this run has no copies"),
                    }
                }
                ledger.tick(pass);
            }
        }
    }
    encoder.finish()
}

fn encode_copies(encoder: &mut wgpu::CommandEncoder, run: &[Command], ledger: &mut Ledger) {
    for command in run {
        match command {
            Command::Resolve { queries: Queries { set, first }, to } => {
                encoder.resolve_query_set(set, *first..first + 2, &to.0, to.1 as u64);
            }
            Command::Copy { from, to, bytes } => {
                encoder.copy_buffer_to_buffer(&from.0, from.1 as u64, &to.0, to.1 as u64, *bytes as u64);
            }
            _ => {}
        }
    }
    ledger.stamp(encoder);
    if let Some(Command::Prove(to)) = run.last() {
        encoder.copy_buffer_to_buffer(&ledger.buffer, 0, to, 0, LEDGER_BYTES as u64);
    }
}
