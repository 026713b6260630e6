//! The values that rules save, and the public `recompute`, which trades their memory for a second run.

use std::{cell::RefCell, panic::Location, sync::Arc};

use crate::{
    base::{
        error::{Result, bail},
        sync::Mutex,
    },
    observe::call::{Call, OnExit},
    runtime::{
        capture,
        stamps::{self, Stamp},
    },
    tensor::{
        expr::{Expr, Term},
        random::Generator,
    },
};

/// A value that a rule needs.
pub(super) enum Saved {
    /// The value, with a stamp of each tensor that it reads.
    Kept(Expr, Vec<Stamp>),
    /// The value with this number among those that a segment saves.
    Dropped(Arc<Segment>, usize),
}

/// The closure of one call of [`recompute`].
pub(super) struct Segment {
    call: Call,
    again: Box<dyn Fn() -> Result<()> + Send + Sync>,
    /// The stamps of what the first run read from outside, and the number of values that it saved.
    first: Mutex<(Vec<Stamp>, usize)>,
    /// What the latest further run saved, and no rule has taken yet.
    values: Mutex<Vec<Option<Saved>>>,
}

/// Which run of a segment this thread is in.
enum Run {
    First(Arc<Segment>),
    Again(Vec<Option<Saved>>),
}

thread_local! {
    static RUN: RefCell<Option<Run>> = const { RefCell::new(None) };
}

/// Runs `body` as this `run`, and returns that with the result.
fn during<T>(run: Run, body: impl FnOnce() -> T) -> (T, Option<Run>) {
    // A thread that is ending may have lost the variable, and then keeps what it saves.
    let swap = |run| RUN.try_with(|current| current.replace(run)).ok().flatten();
    let mut other = swap(Some(run));
    let end = OnExit(|| other = swap(other.take()));
    let result = body();
    drop(end);
    (result, other)
}

impl Saved {
    pub(super) fn new(value: Expr) -> Self {
        let dropped = RUN.try_with(|run| match &mut *run.borrow_mut() {
            Some(Run::First(segment)) => {
                let count = &mut segment.first.lock().1;
                *count += 1;
                Some(Self::Dropped(Arc::clone(segment), *count - 1))
            }
            Some(Run::Again(values)) => {
                values.push(Some(Self::kept(value.clone())));
                None
            }
            None => None,
        });
        dropped.ok().flatten().unwrap_or_else(|| Self::kept(value))
    }

    fn kept(value: Expr) -> Self {
        let mut stamps = Vec::new();
        let _ = value.fold(|term, _: &[()]| {
            match term.term() {
                Term::Tensor(tensor, _) => stamps.push(Stamp::of(tensor.buffer())),
                Term::Variable(variable) => stamps.push(Stamp::of_number(variable)),
                _ => {}
            }
            Ok(())
        });
        Self::Kept(value, stamps)
    }

    /// Fails if a write has spoilt the value, which the call `reader` saved.
    pub(super) fn check(&self, reader: Call) -> Result<()> {
        match self {
            Self::Kept(_, stamps) => stamps.iter().try_for_each(|stamp| stamp.check(reader)),
            Self::Dropped(segment, _) => segment.first.lock().0.iter().try_for_each(|stamp| stamp.check(segment.call)),
        }
    }

    pub(super) fn get(&self, reader: Call) -> Result<Expr> {
        self.check(reader)?;
        match self {
            Self::Kept(value, _) => Ok(value.clone()),
            Self::Dropped(segment, number) => segment.take(*number)?.get(reader),
        }
    }
}

impl Segment {
    fn take(&self, number: usize) -> Result<Saved> {
        loop {
            if let Some(value) = self.values.lock().get_mut(number).and_then(Option::take) {
                return Ok(value);
            }
            let ((outcome, run), count) = (during(Run::Again(Vec::new()), &self.again), self.first.lock().1);
            outcome?;
            match run {
                Some(Run::Again(values)) if values.len() == count => *self.values.lock() = values,
                _ => bail!(
                    Gradient,
                    "the closure of `{}` at {} made other calls the second time",
                    self.call.0,
                    self.call.1
                ),
            }
        }
    }
}

/// Runs `body` without keeping the tensors that its gradients need. The backward pass runs it again when it first needs one.
///
/// The gradients keep their bits. The closure owns clones of its inputs and weights, and must do the same each time. A write to a
/// tensor or a `Scalar` that it reads makes [`backward`](super::Var::backward) fail. Sparse factors are kept all the same.
///
/// ```
/// use lockstride::{DType, Device, Tensor, autograd::{Var, recompute}};
///
/// let x = Var::new(Tensor::ones(1000, DType::F32, &Device::best()?)?)?;
/// let input = x.clone();
/// let y = recompute(move || input.square()?.square()?.sum((), false))?;
/// assert_eq!(y.backward()?.get(&x).expect("y depends on it").to_vec::<f32>()?, [4.; 1000]);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[doc(alias = "checkpoint", alias = "remat")]
#[track_caller]
pub fn recompute<R>(body: impl Fn() -> Result<R> + Send + Sync + 'static) -> Result<R> {
    let body = Arc::new(body);
    let again = Arc::clone(&body);
    first_run(("recompute", Location::caller()), move || again().map(drop), || body())
}

/// As [`recompute`], for a closure that draws random numbers, such as for dropout. The second run gets the same ones.
#[track_caller]
pub fn recompute_with<R>(
    generator: &mut Generator,
    body: impl Fn(&mut Generator) -> Result<R> + Send + Sync + 'static,
) -> Result<R> {
    let (start, body) = (generator.clone(), Arc::new(body));
    let again = Arc::clone(&body);
    let again = move || capture::redrawing(|| again(&mut start.clone()).map(drop));
    first_run(("recompute_with", Location::caller()), again, || body(generator))
}

fn first_run<R>(
    call: Call,
    again: impl Fn() -> Result<()> + Send + Sync + 'static,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let segment = Arc::new(Segment { call, again: Box::new(again), first: Mutex::default(), values: Mutex::default() });
    let (result, stamps) = stamps::of_inputs(|| during(Run::First(Arc::clone(&segment)), body).0);
    segment.first.lock().0 = stamps;
    result
}
