//! Stamps, which notice a later write to a storage or a `Scalar`. The tape of `autograd` keeps one for each tensor that it needs.

use std::{cell::RefCell, sync::atomic::Ordering::Relaxed};

use foldhash::HashSet;

use crate::{
    base::{
        error::{Result, bail},
        literal::Literal,
    },
    ir::{Buffer, Op, Variable},
    observe::call::{Call, OnExit},
};

#[derive(Clone)]
pub(crate) enum Stamp {
    /// A storage, with its write counter at one moment.
    Storage(Buffer, u64),
    /// A `Scalar`, with its value at one moment.
    Number(Variable, Literal),
}

impl Stamp {
    pub(crate) fn of(buffer: &Buffer) -> Self {
        buffer.usage().is_stamped.store(true, Relaxed);
        Self::Storage(buffer.clone(), buffer.usage().writes.load(Relaxed))
    }

    pub(crate) fn of_number(variable: &Variable) -> Self {
        Self::Number(variable.clone(), variable.get())
    }

    pub(crate) fn is_current(&self) -> bool {
        match self {
            Self::Storage(buffer, writes) => buffer.usage().writes.load(Relaxed) == *writes,
            Self::Number(variable, then) => match (variable.get(), *then) {
                (Literal::Integer(now), Literal::Integer(then)) => now == then,
                (now, then) => now.to_f64().to_bits() == then.to_f64().to_bits(),
            },
        }
    }

    /// Fails if the value, which the call `reader` needs, has been changed.
    pub(crate) fn check(&self, (reader, read_at): Call) -> Result<()> {
        match self {
            _ if self.is_current() => Ok(()),
            Self::Storage(buffer, _) => bail!(
                Gradient,
                "the gradient of `{reader}` at {read_at} needs a tensor, and {} has written to its storage since. Write after \
                 `backward`, or to a `copy`",
                last_writer(buffer)
            ),
            Self::Number(_, then) => {
                bail!(
                    Gradient,
                    "the gradient of `{reader}` at {read_at} needs a `Scalar` that was {then}. Set it after `backward`"
                )
            }
        }
    }
}

fn last_writer(buffer: &Buffer) -> String {
    buffer.usage().writer.lock().map_or("a call".into(), |(writer, written_at)| format!("`{writer}` at {written_at}"))
}

/// The storages that one closure has met so far, and the stamps of those that it did not allocate.
#[derive(Default)]
struct Inputs {
    known: HashSet<usize>,
    stamps: Vec<Stamp>,
}

thread_local! {
    /// One item for each [`of_inputs`] that is under way.
    static WATCHED: RefCell<Vec<Inputs>> = const { RefCell::new(Vec::new()) };
}

fn each_watched(visit: impl FnMut(&mut Inputs)) {
    // A thread that is ending may have lost its list already.
    let _ = WATCHED.try_with(|watched| watched.borrow_mut().iter_mut().for_each(visit));
}

/// Runs `body`, and gives its result with a stamp of each `Scalar` and each storage that it used and did not allocate. Each was
/// taken before that use.
pub(crate) fn of_inputs<T>(body: impl FnOnce() -> T) -> (T, Vec<Stamp>) {
    let mut inputs = Inputs::default();
    (inputs.watch(body), inputs.stamps)
}

/// The storages that a waiting op has used so far and did not allocate, as they were when it last yielded.
#[derive(Default)]
pub(super) struct Operands(Inputs);

impl Operands {
    /// Runs the op's next steps, unless an operand has been written to since the last ones.
    pub(super) fn watch<T>(&mut self, steps: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(Stamp::Storage(buffer, _)) = self.0.stamps.iter().find(|stamp| !stamp.is_current()) {
            let writer = last_writer(buffer);
            bail!(InUse, "{writer} wrote to an operand while this call was waiting. Await it before that write");
        }
        let result = self.0.watch(steps);
        self.0.stamps.retain_mut(|stamp| match stamp {
            Stamp::Storage(buffer, writes) => {
                *writes = buffer.usage().writes.load(Relaxed);
                true
            }
            Stamp::Number(..) => false,
        });
        result
    }
}

/// Notes a storage that is the library's own, and so is no input.
pub(super) fn note_allocation(buffer: &Buffer) {
    each_watched(|inputs| _ = inputs.known.insert(buffer.identity()));
}

/// Notes a read that is no op, such as a download.
pub(super) fn note_read(buffer: &Buffer) {
    each_watched(|inputs| inputs.add(buffer));
}

pub(super) fn note_op(op: &Op<'_>) {
    each_watched(|inputs| {
        let parts = op.parts();
        parts.buffers.iter().for_each(|buffer| inputs.add(buffer));
        inputs.stamps.extend(parts.numbers().variables().map(Stamp::of_number));
    });
}

impl Inputs {
    fn watch<T>(&mut self, body: impl FnOnce() -> T) -> T {
        let _ = WATCHED.try_with(|watched| watched.borrow_mut().push(std::mem::take(self)));
        let _end = OnExit(|| {
            *self = WATCHED.try_with(|watched| watched.borrow_mut().pop()).ok().flatten().unwrap_or_default()
        });
        body()
    }

    fn add(&mut self, buffer: &Buffer) {
        if buffer.bytes() > 0 && self.known.insert(buffer.identity()) {
            self.stamps.push(Stamp::of(buffer));
        }
    }
}
