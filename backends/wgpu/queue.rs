//! Gathers dispatches and small uploads into few submissions, and bounds how many are under way.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{binding, clock::Queries, create_buffer, dispatch::Dispatch, faults::Faults};
use crate::{
    base::error::{Result, bail},
    observe::call::{self, Span},
};

/// The size of the arena, the buffer that holds one submission's parameters and small uploads. It fits 128 launches.
const ARENA: usize = 128 << 10;

/// The largest upload that goes through the arena.
const SMALL: usize = ARENA / 4;

/// The alignment of data in the arena. No device needs more for a uniform binding.
const ALIGNMENT: usize = 256;

/// Pending commands are submitted once they touch this many bytes, since that much work dwarfs the cost of a
/// submission.
const WORTH_STARTING: usize = 8 << 20;

/// A caller that never reads is made to wait once this many submissions are under way.
pub(super) const MAX_SUBMITTED: usize = 8;

/// The timestamps of a dispatch, if it has any: whether it writes the first before it, and the second after it.
pub(super) type Stamps = Option<(Queries, [bool; 2])>;

/// A fence, which is passed once everything submitted before it is done.
pub(super) struct Fence {
    last: Option<wgpu::SubmissionIndex>,
    is_passed: Arc<AtomicBool>,
}

pub(super) enum Command {
    Dispatch { dispatch: Dispatch, stamps: Stamps },
    Replay(Arc<[Dispatch]>),
    Copy { from: (wgpu::Buffer, usize), to: (wgpu::Buffer, usize), bytes: usize },
    Resolve { queries: Queries, to: (wgpu::Buffer, usize) },
}

pub(super) struct Queue {
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: Faults,
    /// The buffer for parameters and small uploads. Writes to it are ordered with submissions, so each submission can
    /// reuse it.
    arena: wgpu::Buffer,
    /// The next submission: the arena's content, the commands, and the bytes that they work on.
    content: Vec<u8>,
    commands: Vec<Command>,
    work: usize,
    pub submitted: VecDeque<wgpu::SubmissionIndex>,
    pub submissions: u64,
}

impl Queue {
    pub(super) fn new(device: &wgpu::Device, queue: wgpu::Queue, faults: &Faults) -> Self {
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        Self {
            device: device.clone(),
            queue,
            faults: faults.clone(),
            arena: create_buffer(device, ARENA, usage),
            content: Vec::new(),
            commands: Vec::new(),
            work: 0,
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

    /// A uniform binding with `data`, for the next command.
    pub(super) fn uniform(&mut self, data: &[u8]) -> Result<wgpu::BindingResource<'_>> {
        let at = self.place(data)?;
        Ok(binding(&self.arena, at, data.len()))
    }

    pub(super) fn push(&mut self, command: Command, bytes: usize) -> Result<()> {
        self.commands.push(command);
        self.work += bytes;
        if self.work >= WORTH_STARTING { self.submit() } else { Ok(()) }
    }

    /// Writes whole words, after all that has been pushed.
    pub(super) fn write(&mut self, buffer: &wgpu::Buffer, offset: usize, data: &[u8]) -> Result<()> {
        if data.len() <= SMALL {
            let from = (self.arena.clone(), self.place(data)?);
            return self.push(Command::Copy { from, to: (buffer.clone(), offset), bytes: data.len() }, data.len());
        }
        // wgpu's own write runs before every command of the next submission, so submit the pending commands first.
        self.submit()?;
        self.faults.catch(|| {
            self.queue.write_buffer(buffer, offset as u64, data);
            Ok(())
        })?;
        self.work = data.len();
        self.submit()
    }

    pub(super) fn submit(&mut self) -> Result<()> {
        if self.commands.is_empty() && self.work == 0 {
            self.content.clear();
            return Ok(());
        }
        let submission = self.faults.catch(|| {
            self.queue.write_buffer(&self.arena, 0, &self.content);
            Ok(self.queue.submit([self.encode()]))
        });
        self.content.clear();
        self.commands.clear();
        self.work = 0;
        // A failure here ends the device: the calls that queued this work have returned, and their results must never
        // be read.
        self.submitted.extend(submission.inspect_err(|why| self.faults.give_up(why))?);
        self.submissions += 1;
        if self.submitted.len() > MAX_SUBMITTED {
            let oldest = self.submitted.pop_front();
            let _stall = call::observe(Span::Stall);
            self.wait_for(oldest)?;
        }
        Ok(())
    }

    fn encode(&self) -> wgpu::CommandBuffer {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = None;
        for command in &self.commands {
            match command {
                Command::Replay(dispatches) => {
                    let open =
                        pass.get_or_insert_with(|| encoder.begin_compute_pass(&Default::default()).forget_lifetime());
                    dispatches.iter().for_each(|dispatch| encode(dispatch, open));
                }
                Command::Dispatch { dispatch, stamps } => {
                    let timestamp_writes = stamps.as_ref().map(|(Queries { set, first }, [starts, ends])| {
                        wgpu::ComputePassTimestampWrites {
                            query_set: set,
                            beginning_of_pass_write_index: starts.then_some(*first),
                            end_of_pass_write_index: ends.then_some(first + 1),
                        }
                    });
                    // A timed dispatch has a pass to itself.
                    let mut open = pass.take().filter(|_| stamps.is_none()).unwrap_or_else(|| {
                        encoder
                            .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes })
                            .forget_lifetime()
                    });
                    encode(dispatch, &mut open);
                    pass = Some(open).filter(|_| stamps.is_none());
                }
                Command::Resolve { queries: Queries { set, first }, to } => {
                    pass = None;
                    encoder.resolve_query_set(set, *first..first + 2, &to.0, to.1 as u64);
                }
                Command::Copy { from, to, bytes } => {
                    pass = None;
                    encoder.copy_buffer_to_buffer(&from.0, from.1 as u64, &to.0, to.1 as u64, *bytes as u64);
                }
            }
        }
        drop(pass);
        encoder.finish()
    }

    /// Submits what has been pushed, calls `then`, and waits for everything.
    pub(super) fn finish(&mut self, then: impl FnOnce()) -> Result<()> {
        self.submit()?;
        self.faults.catch(|| {
            then();
            Ok(())
        })?;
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
        self.poll(wgpu::PollType::Poll).map(|()| mark.is_passed.load(Ordering::Acquire))
    }

    fn wait_for(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        self.poll(wgpu::PollType::Wait { submission_index, timeout: None })
    }

    fn poll(&self, how: wgpu::PollType) -> Result<()> {
        self.faults.catch(|| match self.device.poll(how) {
            Ok(_) => Ok(()),
            Err(why) => bail!(Driver, "waiting for the wgpu device failed: {why}"),
        })
    }
}

fn encode(Dispatch { pipeline, group, groups }: &Dispatch, pass: &mut wgpu::ComputePass<'_>) {
    pass.set_pipeline(pipeline);
    pass.set_bind_group(0, group, &[]);
    pass.dispatch_workgroups(*groups, 1, 1);
}
