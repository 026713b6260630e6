//! The state of the capture that is under way on this thread. `Device` calls it for each op, allocation and transfer.
//! It records each op as it runs, and refuses whatever a replay could not repeat, so that a replay gives the same bits
//! as running the closure again.
//!
//! A capture holds every buffer that its ops use. When it allocates, it first reuses one of its own that no tensor
//! holds any more, so a recording needs about as much memory as one eager run.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::HashMap;

use super::{
    Device,
    checks::{self, Check},
    recording::{Draws, Held, Step, Tape},
};
use crate::{
    base::{
        error::{Error, Result, bail, error},
        future::scoped,
        literal::Literal,
    },
    ir::{Buffer, Numbers, Op, Variable},
    observe::{
        call::{self, OnExit, named, set_for_scope},
        copies,
    },
    plan::Plan,
};

/// The most launches in one recording, where an op on the CPU counts as one.
const MAX_LAUNCHES: usize = 100_000;

const FOREIGN_WRITE: &str = "another thread wrote to a tensor that the closure uses, and a replay would not repeat that. \
                             A capture records only the ops of its own thread";

/// A snapshot of a `Generator`: its address, which identifies it, its seed and its number of draws.
#[derive(Clone, Copy)]
pub(crate) struct GeneratorState {
    pub address: usize,
    pub seed: u64,
    pub draws: u64,
}

struct Capture {
    /// The capture's id, which starts from 1 and is unique in the process.
    number: u64,
    /// The device's write counter when the capture began.
    started_at: u64,
    tape: Tape,
    launches: usize,
    /// Maps a buffer's identity to its index in `tape.held`.
    places: HashMap<usize, usize>,
    /// The indices in `tape.held` of the buffers that the capture allocated, by their size.
    allocated: HashMap<usize, Vec<usize>>,
    /// Those that were allocated again since the last op.
    reallocated: Vec<usize>,
    generator: Option<GeneratorState>,
    /// The first refusal. The capture fails with it, even if the closure goes on.
    refusal: Option<Error>,
}

thread_local! {
    /// The number of this thread's capture, or 0.
    static NUMBER: Cell<u64> = const { Cell::new(0) };
    static IS_MAKING_CONSTANTS: Cell<bool> = const { Cell::new(false) };
    static IS_REDRAWING: Cell<bool> = const { Cell::new(false) };
    static CAPTURE: RefCell<Option<Capture>> = const { RefCell::new(None) };
}

/// Whether this thread's ops are being recorded.
pub(crate) fn is_on() -> bool {
    number() != 0
}

/// The number of the capture that records this thread's ops, or 0.
pub(crate) fn number() -> u64 {
    if is_making_constants() { 0 } else { NUMBER.get() }
}

pub(super) fn is_making_constants() -> bool {
    IS_MAKING_CONSTANTS.get()
}

/// Runs `make` outside any capture, so it may wait and upload. It must write only constants: data that depends on no
/// tensor that can change, such as the compressed form of a sparse pattern. Any capture, on any thread, may then use
/// that data.
pub(crate) fn making_constants<T>(make: impl FnOnce() -> T) -> T {
    let _scope = constants_scope();
    make()
}

/// [`making_constants`], for a future.
pub(crate) async fn making_constants_async<T>(make: impl Future<Output = T>) -> T {
    scoped(constants_scope, make).await
}

fn constants_scope() -> impl Sized {
    (set_for_scope(&IS_MAKING_CONSTANTS, true), copies::once())
}

fn with<T>(visit: impl FnOnce(&mut Capture) -> T) -> T {
    CAPTURE.with_borrow_mut(|capture| visit(capture.as_mut().expect("a capture is under way")))
}

/// Fails if this thread is capturing. `why` is a clause that says why the call cannot be recorded.
pub(crate) fn refuse(why: &str) -> Result<()> {
    if is_on() { with(|capture| capture.refuse(why)) } else { Ok(()) }
}

pub(super) fn refuse_waiting() -> Result<()> {
    refuse(
        "it waits for the device, and a replay has no host code between its kernels. Do it before or after the replay",
    )
}

/// Fails if an op on `device` would be missed by a capture: by this thread's, because the op runs on another device, or
/// by another thread's, because the op uses a buffer which that capture allocated or wrote to.
pub(super) fn admit<'a, T: IntoIterator<Item = &'a Buffer>>(
    device: &Device,
    buffers: impl FnOnce() -> T,
) -> Result<()> {
    if is_on() && with(|capture| capture.tape.device != *device) {
        return refuse(&format!("it runs on {device}, and a capture records one device"));
    }
    let is_foreign = |buffer: &Buffer| ![0, NUMBER.get()].contains(&buffer.usage().capture.load(Relaxed));
    if device.0.captures.load(Relaxed) > 0 && buffers().into_iter().any(is_foreign) {
        bail!(
            Capture,
            "a tensor was written by a capture that is under way on another thread, which cannot record this call"
        );
    }
    Ok(())
}

/// Allocates `bytes`. A capture on `device` first reuses one of its own unused buffers. Otherwise this calls `fresh`.
pub(super) fn allocate(device: &Device, bytes: usize, fresh: impl FnOnce() -> Result<Buffer>) -> Result<Buffer> {
    if !is_on() || with(|capture| capture.tape.device != *device) {
        return fresh();
    }
    let unused = with(|Capture { allocated, reallocated, tape, .. }| {
        let &place = allocated.get(&bytes)?.iter().rfind(|&&place| tape.held[place].buffer.clones() == 1)?;
        reallocated.push(place);
        Some(tape.held[place].buffer.clone())
    });
    if let Some(buffer) = unused {
        return Ok(buffer);
    }
    let buffer = fresh()?;
    with(|capture| {
        buffer.usage().capture.store(capture.number, Relaxed);
        buffer.usage().is_replayed.store(true, Relaxed);
        let place = capture.hold(&buffer, true);
        capture.allocated.entry(bytes).or_default().push(place);
    });
    Ok(buffer)
}

/// Adds an op that is about to run. The caller holds the device's lock.
pub(super) fn record(op: &Op<'_>, plan: Arc<Plan>, buffers: &[&Buffer], numbers: Numbers) -> Result<()> {
    with(|capture| {
        capture.launches += plan.launches.len().max(1);
        if capture.launches > MAX_LAUNCHES {
            let full =
                error!(Limit, "the recording passes the limit of {MAX_LAUNCHES} launches; capture one pass of a loop");
            return capture.fail(full);
        }
        let places = buffers.iter().map(|buffer| capture.slot_of(buffer)).collect::<Result<_>>()?;
        op.for_each_written(|buffer| {
            let held = &mut capture.tape.held[capture.places[&buffer.identity()]];
            (held.writes, held.is_written) = (held.writes + 1, true);
            buffer.usage().capture.store(capture.number, Relaxed);
        });
        let mut step = Step::new(plan, places, numbers);
        step.reallocated = std::mem::take(&mut capture.reallocated);
        capture.tape.steps.push(step);
        Ok(())
    })
}

pub(super) fn with_checks<T>(visit: impl FnOnce(&mut Vec<Arc<Check>>) -> T) -> T {
    with(|capture| visit(&mut capture.tape.checks))
}

/// Records a random draw, if this thread is capturing. Returns the variables that stand for the generator's number of
/// draws and its seed, which each replay sets again.
pub(crate) fn draw(generator: GeneratorState) -> Result<Option<[Variable; 2]>> {
    if !is_on() {
        return Ok(None);
    }
    with(|capture| {
        let number = capture.draws_since_start(generator)?;
        let variable = |word: u64| Variable::new(Literal::Integer((word as i64).into()));
        let Draws { seed, counters, .. } = capture.tape.draws.get_or_insert_with(|| Draws {
            seed: variable(generator.seed),
            counters: Vec::new(),
            count: 0,
        });
        counters.extend((number == counters.len()).then(|| variable(generator.draws)));
        Ok(Some([counters[number].clone(), seed.clone()]))
    })
}

/// Runs `body`, which repeats draws that were made before, from a clone of their generator.
pub(crate) fn redrawing<T>(body: impl FnOnce() -> T) -> T {
    let _scope = set_for_scope(&IS_REDRAWING, true);
    body()
}

/// Records how many draws the closure has made from its generator.
pub(crate) fn end_drawing(generator: GeneratorState) -> Result<()> {
    with(|capture| {
        let count = capture.draws_since_start(generator)?;
        capture.tape.draws.iter_mut().for_each(|draws| draws.count = count as u64);
        Ok(())
    })
}

impl Capture {
    fn refuse<T>(&mut self, why: &str) -> Result<T> {
        self.fail(error!(Capture, "this call cannot be captured: {why}"))
    }

    /// Fails the current call, and with it the capture.
    fn fail<T>(&mut self, error: Error) -> Result<T> {
        let op = call::current().map_or("capture", |(op, _)| op);
        self.refusal.get_or_insert_with(|| error.clone().in_op(op));
        Err(error)
    }

    fn hold(&mut self, buffer: &Buffer, is_own: bool) -> usize {
        self.places.insert(buffer.identity(), self.tape.held.len());
        self.tape.held.push(Held::new(buffer, is_own));
        self.tape.held.len() - 1
    }

    /// The buffer's index in `tape.held`, where it is added at its first use. It fails if anything but a recorded op
    /// has written to the buffer since the capture began.
    fn slot_of(&mut self, buffer: &Buffer) -> Result<usize> {
        match self.places.get(&buffer.identity()) {
            Some(&place) if self.tape.held[place].is_current() => Ok(place),
            None if buffer.usage().written_at.load(Relaxed) <= self.started_at => Ok(self.hold(buffer, false)),
            _ => self.refuse(FOREIGN_WRITE),
        }
    }

    /// How many draws the closure has made. It fails unless `now` is the generator that the closure was given, and only
    /// recorded draws have advanced it.
    fn draws_since_start(&mut self, now: GeneratorState) -> Result<usize> {
        // A draw that failed has a counter, and did not advance the generator.
        let most = self.tape.draws.as_ref().map_or(0, |draws| draws.counters.len()) as u64;
        let is_again = IS_REDRAWING.get();
        let start = self.generator.filter(|start| start.seed == now.seed && (is_again || start.address == now.address));
        let allowed = if is_again { 0..most } else { most.saturating_sub(1)..most + 1 };
        match start.map(|start| now.draws.wrapping_sub(start.draws)) {
            Some(count) if allowed.contains(&count) => Ok(count as usize),
            _ => self.refuse(
                "a replay could not advance this generator. Draw only from the one that `capture_with` passes in",
            ),
        }
    }
}

/// Ends this thread's capture and returns it. It also runs if the closure panics.
fn take() -> Option<Capture> {
    NUMBER.set(0);
    let capture = CAPTURE.take()?;
    for held in &capture.tape.held {
        let _ = held.buffer.usage().capture.compare_exchange(capture.number, 0, Relaxed, Relaxed);
    }
    capture.tape.device.0.captures.fetch_sub(1, Relaxed);
    Some(capture)
}

/// Runs `body` as the public call `op`, and gives its result with the tape of its ops on `device`.
#[track_caller]
pub(super) fn run<T>(
    op: &'static str,
    device: &Device,
    generator: Option<GeneratorState>,
    body: impl FnOnce() -> Result<T>,
) -> Result<(T, Tape)> {
    static CAPTURES: AtomicU64 = AtomicU64::new(0);
    named(op, || {
        refuse("captures do not nest. Call the inner closure itself")?;
        CAPTURE.try_with(|_| ()).map_err(|_| error!(Unavailable, "this thread is ending"))?;
        let (number, started_at) = (CAPTURES.fetch_add(1, Relaxed) + 1, device.0.writes.load(Relaxed));
        let (tape, places, allocated) = (Tape::new(device), HashMap::default(), HashMap::default());
        CAPTURE.set(Some(Capture {
            number,
            started_at,
            tape,
            launches: 0,
            places,
            allocated,
            reallocated: Vec::new(),
            generator,
            refusal: None,
        }));
        NUMBER.set(number);
        device.0.captures.fetch_add(1, Relaxed);
        Ok(())
    })?;
    let _on_panic = OnExit(|| drop(take()));
    let (result, copies) = copies::record_repeated(body);
    let mut capture = take().expect("nothing else ends a capture");
    capture.tape.copies = copies;

    // The ops have run, so their deferred checks become pending even if the capture fails.
    let earlier_checks = named(op, || checks::add(device, &capture.tape.checks));
    let result = capture.refusal.take().map_or(result, Err)?;
    earlier_checks?;
    device.call(op, || match capture.tape.held.iter().all(Held::is_current) {
        true => capture.tape.finish(),
        false => capture.refuse(FOREIGN_WRITE),
    })?;
    Ok((result, capture.tape))
}
