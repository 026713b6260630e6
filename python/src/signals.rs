//! Runs Python's signal handlers between the launches of a long call, so that Ctrl-C stops it.
//!
//! The check takes the GIL while the device is locked. A fork waits for that lock while it holds the GIL, so the two are kept apart.

use std::{
    cell::Cell,
    ffi::c_ulong,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    time::{Duration, Instant},
};

use pyo3::{prelude::*, types::IntoPyDict};

use crate::call;

/// How often a long call checks. Taking the GIL from another thread may cost 5 ms.
const PERIOD: Duration = Duration::from_millis(100);

/// The thread that runs the handlers.
static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);
static IS_CHECKING: AtomicBool = AtomicBool::new(false);
static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    /// It needs no GIL.
    safe fn PyThread_get_thread_ident() -> c_ulong;
}

#[allow(clippy::useless_conversion, reason = "the type is narrower on Windows")]
fn this_thread() -> u64 {
    PyThread_get_thread_ident().into()
}

/// Runs `body`, which fails with the exception of any handler that raises one meanwhile.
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

fn check() -> PyResult<()> {
    IS_CHECKING.store(true, SeqCst);
    let checked = if FORKS_UNDER_WAY.load(SeqCst) > 0 { Ok(()) } else { Python::attach(|py| py.check_signals()) };
    IS_CHECKING.store(false, SeqCst);
    checked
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
