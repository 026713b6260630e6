//! Looks for Ctrl-C between the launches of a long call.
//!
//! The check takes the GIL while the device is locked. So it runs no handler of the user's, which might wait for a thread that needs the
//! device, and it is kept apart from a fork, which waits for that lock while it holds the GIL.

use std::{
    cell::Cell,
    ffi::{c_int, c_ulong},
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    time::{Duration, Instant},
};

use pyo3::{exceptions::PyKeyboardInterrupt, prelude::*, sync::PyOnceLock, types::IntoPyDict};

use crate::call;

/// How often a long call checks. Taking the GIL from another thread may cost 5 ms.
const PERIOD: Duration = Duration::from_millis(100);

/// The thread that signals are for.
static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);
/// The part of `signal` that is written in C. Running any code in Python would run the pending handlers.
static SIGNAL: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
static IS_CHECKING: AtomicBool = AtomicBool::new(false);
static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    /// It needs no GIL.
    safe fn PyThread_get_thread_ident() -> c_ulong;
    /// Whether SIGINT has arrived, which it then forgets.
    fn PyOS_InterruptOccurred() -> c_int;
}

#[allow(clippy::useless_conversion, reason = "the type is narrower on Windows")]
fn this_thread() -> u64 {
    PyThread_get_thread_ident().into()
}

/// Runs `body`, which fails with `KeyboardInterrupt` if Ctrl-C would raise that meanwhile.
pub fn answering<T>(body: impl FnOnce() -> T) -> T {
    let due = Cell::new(None);
    let should_stop = || {
        let now = Instant::now();
        let is_due = due.get().is_some_and(|due| now >= due);
        if is_due || due.get().is_none() {
            due.set(Some(now + PERIOD));
        }
        is_due && this_thread() == MAIN_THREAD.load(SeqCst) && check().map_err(call::raise_later).is_err()
    };
    lockstride::interruptible(should_stop, body)
}

/// Runs a call that writes several arrays in turn, and so must not stop half done.
pub fn uninterrupted<T>(body: impl FnOnce() -> T) -> T {
    lockstride::interruptible(|| false, body)
}

fn check() -> PyResult<()> {
    IS_CHECKING.store(true, SeqCst);
    let checked = if FORKS_UNDER_WAY.load(SeqCst) > 0 { Ok(()) } else { Python::attach(take_interrupt) };
    IS_CHECKING.store(false, SeqCst);
    checked
}

fn take_interrupt(py: Python<'_>) -> PyResult<()> {
    let signal = SIGNAL.get(py).expect("`register` imported it").bind(py);
    let handler = signal.call_method1("getsignal", (signal.getattr("SIGINT")?,))?;
    // SAFETY: this thread holds the GIL.
    if handler.is(signal.getattr("default_int_handler")?) && unsafe { PyOS_InterruptOccurred() } != 0 {
        return Err(PyKeyboardInterrupt::new_err(()));
    }
    Ok(())
}

#[pyfunction]
fn before(py: Python<'_>) {
    FORKS_UNDER_WAY.fetch_add(1, SeqCst);
    while this_thread() != MAIN_THREAD.load(SeqCst) && IS_CHECKING.load(SeqCst) {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
}

#[pyfunction]
fn after_in_parent() {
    FORKS_UNDER_WAY.fetch_sub(1, SeqCst);
}

#[pyfunction]
fn after_in_child() {
    FORKS_UNDER_WAY.store(0, SeqCst);
    IS_CHECKING.store(false, SeqCst);
    MAIN_THREAD.store(this_thread(), SeqCst);
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    SIGNAL.get_or_try_init(py, || py.import("_signal").map(Bound::unbind))?;
    MAIN_THREAD.store(py.import("threading")?.call_method0("main_thread")?.getattr("ident")?.extract()?, SeqCst);
    if cfg!(unix) {
        let hooks = [
            ("before", wrap_pyfunction!(before, py)?),
            ("after_in_parent", wrap_pyfunction!(after_in_parent, py)?),
            ("after_in_child", wrap_pyfunction!(after_in_child, py)?),
        ];
        py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?))?;
    }
    Ok(())
}
