//! The public `Recording`, which a capture produces, and its replay.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use smallvec::SmallVec;

use super::{
    Device,
    capture::{self, GeneratorState},
    checks::{self, Check},
    fusion, profiler,
};
use crate::{
    backends::executor::Graph,
    base::{
        error::{Result, bail},
        literal::Literal,
    },
    ir::{Buffer, Numbers, Variable},
    observe::copies::{self, Report},
    plan::{Plan, Submission},
};

/// The ops of a closure, which [`Device::capture`] has recorded, and that closure's result.
///
/// A replay runs those ops again on the same memory, with no planning and no allocation. It gives the same bits as
/// calling the closure again. It reads what the input tensors and each [`Scalar`](crate::Scalar) hold at that time, and
/// overwrites the [`outputs`](Self::outputs). On CUDA it is one graph launch, and on wgpu one submission unless it is long.
///
/// ```
/// use lockstride::{DType, Device, Scalar, Tensor};
///
/// let device = Device::best()?;
/// let (x, rate) = (Tensor::ones(4, DType::F32, &device)?, Scalar::new(2.0));
/// let mut recording = device.capture(|| (&x * &rate).sum((), false))?;
/// assert_eq!(recording.outputs().item::<f32>()?, 8.0);
///
/// x.copy_from_slice(&[1f32, 2., 3., 4.])?;
/// rate.set(0.5)?;
/// assert_eq!(recording.replay()?.item::<f32>()?, 5.0);
/// # Ok::<(), lockstride::Error>(())
/// ```
///
/// It keeps all the memory that its ops use, inputs and temporaries too, until it is dropped.
#[must_use = "dropping a recording discards it"]
pub struct Recording<T> {
    outputs: T,
    tape: Tape,
}

/// The recorded ops, with everything else that a replay needs.
pub(super) struct Tape {
    pub device: Device,
    pub held: Vec<Held>,
    pub steps: Vec<Step>,
    pub checks: Vec<Arc<Check>>,
    pub draws: Option<Draws>,
    /// The copies that its ops make, which each replay reports again.
    pub copies: Report,
    /// The steps in the backend's own form, on a device that runs kernels.
    graph: Option<Graph>,
    /// The indices of the steps whose numbers include variables.
    variable_steps: Vec<usize>,
    /// Each buffer that the closure allocated and kept: its index in `held`, and how many tensors held it at the end of
    /// the capture.
    outputs: Vec<(usize, usize)>,
}

/// A buffer that a tape uses.
pub(super) struct Held {
    pub buffer: Buffer,
    /// The value that the buffer's write counter has if only the capture has written to it.
    pub writes: u64,
    /// Whether the capture allocated it.
    is_own: bool,
    pub is_written: bool,
}

/// One recorded op.
pub(super) struct Step {
    pub plan: Arc<Plan>,
    /// For each of the plan's slots, the buffer's index in the tape's `held`.
    pub places: SmallVec<[usize; 8]>,
    pub numbers: Numbers,
    /// Whether `numbers` have changed since the graph was last given them.
    has_new_numbers: bool,
    /// The temporaries that were allocated again since the step before. Nothing reads their earlier content any more.
    pub reallocated: Vec<usize>,
}

/// The variables through which a replay gives the recorded ops a generator's state.
pub(super) struct Draws {
    pub seed: Variable,
    /// For each recorded draw, the generator's number of earlier draws.
    pub counters: Vec<Variable>,
    /// How many draws one replay advances the generator by.
    pub count: u64,
}

impl Device {
    /// Runs `body` once, and records the ops that it runs on this device and this thread, to be [replayed](Recording).
    ///
    /// Only those ops are replayed, and no Rust code. So shapes, control flow and Rust numbers stay as they were. `body`
    /// is an `Fn`, and must not change its state through a `RefCell` or a lock either: make tensors that hold state before
    /// the capture, and update them in place. Pass a number that must change as a [`Scalar`](crate::Scalar), and draw
    /// random numbers with [`capture_with`](Self::capture_with). Indices are checked as under
    /// [`defer_checks`](crate::defer_checks), here and in each replay.
    ///
    /// # Errors
    /// The error of `body`, or [`Capture`](crate::ErrorKind::Capture) for a call that a replay could not repeat: a
    /// read, an op that waits such as `nonzero`, an upload, an op on another device, a capture or a replay, or the use
    /// of a tensor that another thread has written to meanwhile. [`Limit`](crate::ErrorKind::Limit) beyond 100,000
    /// launches. The ops before the error have taken effect.
    #[doc(alias = "graph", alias = "record", alias = "trace")]
    #[track_caller]
    pub fn capture<T>(&self, body: impl Fn() -> Result<T>) -> Result<Recording<T>> {
        Recording::of("capture", self, None, body)
    }
}

impl<T> Recording<T> {
    #[track_caller]
    pub(crate) fn of(
        op: &'static str,
        device: &Device,
        generator: Option<GeneratorState>,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<Self> {
        capture::run(op, device, generator, body).map(|(outputs, tape)| Self { outputs, tape })
    }

    /// What the closure returned. Its tensors hold the results of the latest run.
    pub fn outputs(&self) -> &T {
        &self.outputs
    }

    /// Drops the recording and its temporaries, and returns the outputs.
    pub fn into_outputs(self) -> T {
        self.outputs
    }

    /// Queues the ops again, and gives the outputs. It is atomic to other threads, and does not wait.
    ///
    /// # Errors
    /// These change nothing:
    /// - [`InUse`](crate::ErrorKind::InUse) while a view of an output is alive, since the replay would overwrite it.
    /// - [`DType`](crate::ErrorKind::DType) if a [`Scalar`](crate::Scalar) no longer fits the dtype that it is
    ///   converted to.
    /// - [`Argument`](crate::ErrorKind::Argument) if the closure drew random numbers, which need
    ///   [`replay_with`](Self::replay_with).
    /// - [`Copy`](crate::ErrorKind::Copy) inside [`copies::forbid`], if the closure made a forbidden copy.
    /// - [`Index`](crate::ErrorKind::Index) from an earlier call, if this thread has so many deferred checks pending that
    ///   it must wait for them first.
    ///
    /// The error of a custom kernel's CPU body stops the replay there, and leaves the outputs' values unspecified.
    #[track_caller]
    pub fn replay(&mut self) -> Result<&T> {
        self.tape.device.clone().call("replay", || {
            if self.tape.draws.is_some() {
                bail!(Argument, "the recording draws random numbers; give `replay_with` a generator");
            }
            self.tape.replay()
        })?;
        Ok(&self.outputs)
    }

    /// The buffers that the capture allocated. A replay writes each before it reads it.
    #[cfg(feature = "conformance")]
    pub(crate) fn own_buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.tape.held.iter().filter(|held| held.is_own).map(|held| &held.buffer)
    }

    /// Replays with a generator that has this `seed` and these `draws`, and returns its new number of draws.
    #[track_caller]
    pub(crate) fn replay_drawing(&mut self, seed: u64, draws: u64) -> Result<u64> {
        let set = |variable: &Variable, word: u64| variable.set(Literal::Integer((word as i64).into()));
        let count = self.tape.draws.as_ref().map_or(0, |own| {
            set(&own.seed, seed);
            (0..).zip(&own.counters).for_each(|(number, counter)| set(counter, draws.wrapping_add(number)));
            own.count
        });
        self.tape.device.clone().call("replay_with", || self.tape.replay()).map(|()| draws.wrapping_add(count))
    }
}

impl Tape {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            held: Vec::new(),
            steps: Vec::new(),
            checks: Vec::new(),
            draws: None,
            copies: Report::default(),
            graph: None,
            variable_steps: Vec::new(),
            outputs: Vec::new(),
        }
    }

    /// Prepares for replays, once the closure has returned.
    pub(super) fn finish(&mut self) -> Result<()> {
        fusion::fuse(self)?;
        self.variable_steps = (0..self.steps.len()).filter(|&at| self.steps[at].numbers.has_variables()).collect();
        let outputs = self.held.iter().enumerate().filter(|(_, held)| held.is_own && held.buffer.handles() > 0);
        self.outputs = outputs.map(|(place, held)| (place, held.buffer.handles())).collect();
        if self.device.target().limits().is_some() && !self.steps.is_empty() {
            let buffers: Vec<_> = self.steps.iter().map(|step| self.buffers(step)).collect();
            let steps: Vec<_> =
                self.steps.iter().zip(&buffers).map(|(step, buffers)| step.submission(buffers)).collect();
            let graph = self.device.with_kernels(|executor| {
                self.device.releasing_if_full(executor, |executor| executor.instantiate(&steps))
            })?;
            drop(buffers);
            self.graph = Some(graph);
        }
        Ok(())
    }

    fn buffers(&self, step: &Step) -> SmallVec<[&Buffer; 8]> {
        step.places.iter().map(|&place| &self.held[place].buffer).collect()
    }

    /// Checks that a replay is allowed, refreshes the variables and runs the steps. The caller holds the device's lock.
    fn replay(&mut self) -> Result<()> {
        capture::refuse("a replay cannot be part of another recording. Call its closure instead")?;
        capture::admit(&self.device, || self.held.iter().map(|held| &held.buffer))?;
        if self.outputs.iter().any(|&(place, tensors)| self.held[place].buffer.handles() > tensors) {
            bail!(
                InUse,
                "a view of an output is still alive, or an expression that reads one is, and the replay would overwrite it. \
                 Drop it first; `copy` keeps its values"
            );
        }
        for &at in &self.variable_steps {
            let step = &mut self.steps[at];
            step.has_new_numbers |= step.numbers.refresh()?;
        }
        copies::check_repeat(&self.copies)?;
        checks::add(&self.device, &self.checks)?;
        self.held.iter().filter(|held| held.is_written).for_each(|held| self.device.count_write(&held.buffer));
        self.run().map(|()| copies::note_repeat(&self.copies))
    }

    fn run(&mut self) -> Result<()> {
        // A graph has no timestamps between its kernels, so a profile takes the steps one by one.
        let Some(graph) = self.graph.as_ref().filter(|_| !profiler::is_on()) else {
            return self.steps.iter().try_for_each(|step| self.device.submit(step.submission(&self.buffers(step))));
        };
        let changed = || self.variable_steps.iter().copied().filter(|&at| self.steps[at].has_new_numbers);
        let buffers: Vec<_> = changed().map(|at| self.buffers(&self.steps[at])).collect();
        let changed: Vec<_> = changed().zip(&buffers).map(|(at, own)| (at, self.steps[at].submission(own))).collect();
        self.device.with_kernels(|executor| executor.replay(graph, &changed))?;
        drop(buffers);
        self.variable_steps.iter().for_each(|&at| self.steps[at].has_new_numbers = false);
        Ok(())
    }
}

impl Drop for Tape {
    /// Releases the buffers under the device's lock, so that another recording's replay never sees a buffer's counts of
    /// clones and of recordings half updated.
    fn drop(&mut self) {
        self.device.atomically(|| (self.graph, self.held) = (None, Vec::new()));
    }
}

impl Step {
    pub(super) fn new(plan: Arc<Plan>, places: SmallVec<[usize; 8]>, numbers: Numbers) -> Self {
        Self { plan, places, numbers, has_new_numbers: false, reallocated: Vec::new() }
    }

    fn submission<'a>(&'a self, buffers: &'a [&'a Buffer]) -> Submission<'a> {
        Submission { plan: &self.plan, buffers, numbers: &self.numbers }
    }
}

impl Held {
    pub(super) fn new(buffer: &Buffer, is_own: bool) -> Self {
        buffer.usage().recordings.fetch_add(1, Relaxed);
        Self { buffer: buffer.clone(), writes: buffer.usage().writes.load(Relaxed), is_own, is_written: false }
    }

    /// Whether only the capture has written to it since it was first used.
    pub(super) fn is_current(&self) -> bool {
        self.buffer.usage().writes.load(Relaxed) == self.writes
    }

    /// Whether the capture allocated it and no tensor holds it any more.
    pub(super) fn is_temporary(&self) -> bool {
        self.is_own && self.buffer.handles() == 0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.buffer.usage().recordings.fetch_sub(1, Relaxed);
    }
}

impl<T: fmt::Debug> fmt::Debug for Recording<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("device", &self.tape.device)
            .field("ops", &self.tape.steps.len())
            .field("outputs", &self.outputs)
            .finish()
    }
}
