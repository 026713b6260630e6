//! Tracks which public call this thread is in, so that errors, copy reports and profiles can name it.

use std::{any::Any, cell::Cell, panic::Location, thread::LocalKey};

use crate::base::{
    error::{Result, error},
    float_mode,
};

/// An op's name, and where it was called from.
pub(crate) type Call = (&'static str, &'static Location<'static>);

/// What an open profile times.
pub(crate) enum Span {
    Call,
    /// A backend's wait in the middle of a launch, which is no overhead of that launch.
    #[cfg_attr(not(feature = "wgpu"), allow(dead_code, reason = "no backend stalls"))]
    Stall,
}

/// The profiler's hook. It starts a span, which lasts until the returned guard is dropped.
pub(crate) type Observer = fn(Span) -> Option<Box<dyn Any>>;

thread_local! {
    pub(crate) static OBSERVER: Cell<Option<Observer>> = const { Cell::new(None) };
    static CURRENT: Cell<Option<Call>> = const { Cell::new(None) };
    /// Whether this thread runs users' CPU bodies, during which their device is locked.
    static IN_KERNEL: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn current() -> Option<Call> {
    CURRENT.get()
}

pub(crate) fn observe(span: Span) -> Option<Box<dyn Any>> {
    OBSERVER.get()?(span)
}

/// Runs the body of a public operation, in the standard floating-point mode. The outermost name wins, since that is what
/// the user called.
///
/// An operation that may copy needs `#[track_caller]`, so that its copies name the user's line.
#[track_caller]
pub(crate) fn named<T>(op: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    within((op, Location::caller()), body)
}

/// [`named`], for a call that was made earlier, as that of a future was.
pub(crate) fn within<T>(call @ (op, _): Call, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let _outermost = enter(call)?;
    body().map_err(|error| error.in_op(op))
}

/// Makes `call` the current call until the returned guard is dropped, or returns `None` inside another call. The guard
/// ends the span first, while the call is still current.
#[inline(never)]
fn enter(call @ (op, _): Call) -> Result<Option<impl Sized>> {
    if is_in_kernel() {
        return Err(
            error!(InUse, "the CPU body of a kernel cannot call lockstride, since its device waits for it").in_op(op)
        );
    }
    Ok(CURRENT.get().is_none().then(|| {
        CURRENT.set(Some(call));
        let mode = float_mode::standard();
        (observe(Span::Call), OnExit(|| CURRENT.set(None)), mode)
    }))
}

pub(crate) fn is_in_kernel() -> bool {
    IN_KERNEL.get()
}

/// Marks this thread as one that runs users' CPU bodies. Its calls to the library are refused, since they would
/// deadlock. The mark lasts until the result is dropped.
pub(crate) fn enter_kernels() -> impl Sized {
    set_for_scope(&IN_KERNEL, true)
}

/// A scope guard: it runs its closure when dropped, even during a panic.
pub(crate) struct OnExit<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnExit<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Gives a thread-local variable a value until the result is dropped.
pub(crate) fn set_for_scope<T: Copy>(variable: &'static LocalKey<Cell<T>>, value: T) -> impl Sized {
    let before = variable.replace(value);
    OnExit(move || variable.set(before))
}
