//! Lets a caller stop a long call between its launches.

use std::cell::Cell;

use crate::{
    base::error::{Result, bail},
    observe::call::set_for_scope,
};

thread_local! {
    static SHOULD_STOP: Cell<Option<*const dyn Fn() -> bool>> = const { Cell::new(None) };
}

/// Runs `body`, in which a call on this thread fails with [`Interrupted`](crate::ErrorKind::Interrupted) once
/// `should_stop` returns true.
///
/// It is asked before each allocation, so between most launches of a call that has several. The call then ends as it would
/// without memory, and the device stays usable. A launch that has begun, and a wait, run to their end. `should_stop` may run
/// while the device is locked, so it must not wait for a thread that uses that device.
///
/// ```
/// use std::sync::atomic::{AtomicBool, Ordering};
/// use lockstride::{DType, Device, ErrorKind, Tensor, interruptible};
///
/// let x = Tensor::arange(1000, DType::I32, &Device::best()?)?;
/// let is_cancelled = AtomicBool::new(true); // as another thread or a signal handler would set it
/// let sorted = interruptible(|| is_cancelled.load(Ordering::Relaxed), || x.sort(0, true));
/// assert_eq!(sorted.unwrap_err().kind(), ErrorKind::Interrupted);
/// # Ok::<(), lockstride::Error>(())
/// ```
pub fn interruptible<T>(should_stop: impl Fn() -> bool, body: impl FnOnce() -> T) -> T {
    let should_stop: *const (dyn Fn() -> bool + '_) = &should_stop;
    // SAFETY: only the lifetime changes, and the scope takes the pointer back before the closure is dropped.
    let erased = unsafe { std::mem::transmute::<*const (dyn Fn() -> bool + '_), *const dyn Fn() -> bool>(should_stop) };
    let _scope = set_for_scope(&SHOULD_STOP, Some(erased));
    body()
}

/// Fails if this thread's caller wants to stop.
pub(super) fn check() -> Result<()> {
    let Some(should_stop) = SHOULD_STOP.get() else { return Ok(()) };
    let _not_again = set_for_scope(&SHOULD_STOP, None);
    // SAFETY: `interruptible` is still under way on this thread.
    if unsafe { (*should_stop)() } {
        bail!(Interrupted, "the call was interrupted");
    }
    Ok(())
}
