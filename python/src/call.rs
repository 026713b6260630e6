//! The one wrapper around calls of the library. It releases the GIL, answers signals, applies the thread's `with` blocks, and turns
//! errors into exceptions.
//!
//! No thread may wait for a device's lock while it holds the GIL, since the check for signals takes the two in the other order.

use std::{
    cell::{Cell, RefCell},
    fmt,
};

use lockstride::{Error, ErrorKind, copies};
use pyo3::{exceptions as exception, prelude::*, types::PyTuple};

use crate::{dtype::DType, signals};

/// An error of the library's, or of this layer's.
pub enum Failure {
    Library(Error),
    Python(PyErr),
}

pub type Outcome<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl Failure {
    /// The error with which a closure fails the library's call. An exception is raised again when that ends.
    pub fn into_error(self) -> Error {
        match self {
            Self::Library(error) => error,
            Self::Python(exception) => {
                let error = Error::custom(&exception);
                raise_later(exception);
                error
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(error) => error.fmt(f),
            Self::Python(exception) => exception.fmt(f),
        }
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

/// Returns from the function with an exception, such as `raise!(PyValueError, "{x} is odd")`.
macro_rules! raise {
    ($class:ident, $($message:tt)+) => {
        return Err(pyo3::exceptions::$class::new_err(format!($($message)+)).into())
    };
}

/// Defines Python functions whose bodies give a `Result` and run inside [`run`], and a `register` that adds them to a module.
macro_rules! functions {
    ($($(#[$($meta:tt)+])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block)+) => {
        $(
            #[pyo3::pyfunction]
            $(#[$($meta)+])*
            #[allow(clippy::too_many_arguments, reason = "Python passes them by keyword")]
            fn $name(py: pyo3::Python<'_>, $($argument: $type),*) -> pyo3::PyResult<$result> {
                $crate::call::run(py, || Ok($body?.into()))
            }
        )+

        pub fn register(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
            $(pyo3::types::PyModuleMethods::add_function(module, pyo3::wrap_pyfunction!($name, module)?)?;)+
            Ok(())
        }
    };
}
pub(crate) use {functions, raise};

/// What the `with` blocks around a call ask for: whether to forbid or to allow copies, and whether to defer checks.
type Policy = (Option<bool>, bool);

thread_local! {
    static POLICY: Cell<Policy> = const { Cell::new((None, false)) };
    /// The function that is told of each copy.
    static RECORDER: RefCell<Option<Py<PyAny>>> = const { RefCell::new(None) };
    /// The exception that Python code raised inside the current call.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
    /// How many callbacks have run. The calls inside one report their own copies.
    static CALLBACKS: Cell<u64> = const { Cell::new(0) };
}

/// Sets what this thread's later calls do about copies and checks.
#[pyfunction]
pub fn set_scopes(forbids: Option<bool>, defers: bool, recorder: Option<Py<PyAny>>) {
    POLICY.set((forbids, defers));
    drop(RECORDER.replace(recorder));
}

pub fn run<T: Send>(py: Python<'_>, body: impl FnOnce() -> Outcome<T> + Send) -> PyResult<T> {
    let (mut body, mut result) = (Some(body), None);
    run_erased(py, &mut || body.take().expect("it is called once")().map(|value| result = Some(value)))?;
    Ok(result.expect("the body succeeded"))
}

fn run_erased(py: Python<'_>, body: &mut (dyn FnMut() -> Outcome<()> + Send)) -> PyResult<()> {
    let (forbids, defers) = POLICY.get();
    let mut checked = || signals::answering(|| if defers { lockstride::defer_checks(&mut *body) } else { body() });
    let mut scoped = || match forbids {
        Some(true) => copies::forbid(&mut checked),
        Some(false) => copies::allow(&mut checked),
        None => checked(),
    };
    let Some(recorder) = RECORDER.with_borrow(|recorder| recorder.as_ref().map(|recorder| recorder.clone_ref(py)))
    else {
        return finish(py.detach(scoped));
    };
    let callbacks = CALLBACKS.get();
    let (outcome, report) = py.detach(|| copies::record(&mut scoped));
    let outcome = finish(outcome);
    for copy in report.records().iter().filter(|_| CALLBACKS.get() == callbacks) {
        let (dtype, shape) = (DType(copy.dtype), PyTuple::new(py, copy.source.shape())?);
        let reason = (format!("{:?}", copy.reason), copy.reason.to_string());
        recorder.call1(py, (copy.op, reason, dtype, shape, copy.bytes_each, copy.count))?;
    }
    outcome
}

fn finish(outcome: Outcome<()>) -> PyResult<()> {
    match (RAISED.take(), outcome) {
        (Some(error), _) | (_, Err(Failure::Python(error))) => Err(error),
        (None, Err(Failure::Library(error))) => Err(exception_for(&error)),
        (None, Ok(())) => Ok(()),
    }
}

/// Has the current call raise `error` when it ends.
pub fn raise_later(error: PyErr) {
    RAISED.set(Some(error));
}

/// Runs Python code from inside a call. An exception in it fails that call, which raises it again.
pub fn callback<T>(body: impl FnOnce(Python<'_>) -> PyResult<T>) -> lockstride::Result<T> {
    CALLBACKS.set(CALLBACKS.get() + 1);
    Python::attach(body).map_err(|error| Failure::Python(error).into_error())
}

/// What Python calls the things that the library's messages name.
const NAMES: [(&str, &str); 12] = [
    ("Group::new", "Group"),
    ("ShardedSparse::load", "load_sparse"),
    ("`matmul_across`", "a sharded right factor"),
    ("to_dtype", "astype"),
    ("backward_with", "backward"),
    ("copies::", "copies."),
    ("Device::from_str", "Device"),
    ("Foreign::into_tensor", "asarray"),
    ("Parameters::insert", "Parameters"),
    ("Reduce::from_str", "reduce"),
    ("Var::new", "variable"),
    ("; `Var::constant` takes any tensor", ""),
];

/// The exception of Python's that is nearest to the error's kind, which it keeps as the attribute `kind`.
fn exception_for(error: &Error) -> PyErr {
    use ErrorKind::*;
    let message =
        NAMES.iter().fold(without_rust_lines(&error.to_string()), |text, (rust, own)| text.replace(rust, own));
    let exception: PyErr = match error.kind() {
        Shape | Argument | View | Overlap | Copy | ReadOnly | Device | Limit | Format => {
            exception::PyValueError::new_err(message)
        }
        Dim | Index => exception::PyIndexError::new_err(message),
        DType => exception::PyTypeError::new_err(message),
        Unsupported => exception::PyNotImplementedError::new_err(message),
        OutOfMemory => exception::PyMemoryError::new_err(message),
        Io => std::io::Error::new(error.io_kind().unwrap_or(std::io::ErrorKind::Other), message).into(),
        _ => exception::PyRuntimeError::new_err(message),
    };
    Python::attach(|py| exception.value(py).setattr("kind", error.kind().to_string())).err().unwrap_or(exception)
}

/// Removes each ` at FILE.rs:LINE:COLUMN`, which would name a line of this module. The traceback has the user's.
fn without_rust_lines(message: &str) -> String {
    let mut pieces = message.split(" at ");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| match piece.split_once(".rs:") {
        Some((file, rest)) if !file.contains(' ') => {
            text + rest.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ':')
        }
        _ => text + " at " + piece,
    })
}

/// A function of one of the package's Python modules.
pub fn from_python<'py>(py: Python<'py>, module: &str, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import(format!("lockstride.{module}"))?.getattr(name)
}
