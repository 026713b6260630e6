//! The public call that this thread is in. Copies and profiles are laid at its door.

use std::{cell::Cell, panic::Location};

use crate::{
    error::{Result, bail},
    profile,
};

/// An op's name, and where it was called from.
pub(crate) type Call = (&'static str, &'static Location<'static>);

thread_local! {
    static CURRENT: Cell<Option<Call>> = const { Cell::new(None) };
    /// Whether this thread runs users' CPU bodies, during which their device is locked.
    static IN_KERNEL: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn current() -> Option<Call> {
    CURRENT.get()
}

/// Runs `body` as this call, unless it is part of another.
pub(crate) fn during<T>(call: Call, body: impl FnOnce() -> Result<T>) -> Result<T> {
    if is_in_kernel() {
        bail!(InUse, "the CPU body of a kernel cannot call lockstride, since its device waits for it");
    }
    if CURRENT.get().is_some() {
        return body();
    }
    CURRENT.set(Some(call));
    let _end = OnExit(|| CURRENT.set(None));
    let _overhead = profile::enter_call();
    body()
}

pub(crate) fn is_in_kernel() -> bool {
    IN_KERNEL.get()
}

/// From now on, this thread's calls are refused, since they would deadlock.
pub(crate) fn keep_for_kernels() {
    IN_KERNEL.set(true);
}

/// Ends a scope, even if its body panics.
pub(crate) struct OnExit<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnExit<F> {
    fn drop(&mut self) {
        self.0();
    }
}
