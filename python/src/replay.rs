//! Capture and replay, and the profiler. Both watch a Python function while it runs.

use std::{
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use lockstride::profile;
use pyo3::{PyTraverseError, PyVisit, prelude::*};

use crate::{
    call::{self, callback, functions, run},
    device::{Choice, Device},
    random::Generator,
};

/// The ops that one call of a function ran, which `replay` runs again with no Python between them.
#[pyclass(frozen, module = "lockstride")]
pub struct Recording {
    /// It is `None` only while the object is dropped.
    ops: Mutex<Option<lockstride::Recording<()>>>,
    /// What the function returned. Each replay overwrites the arrays in it.
    #[pyo3(get)]
    outputs: Py<PyAny>,
    generator: Option<Py<Generator>>,
}

impl Recording {
    fn ops(&self) -> MutexGuard<'_, Option<lockstride::Recording<()>>> {
        self.ops.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Recording {
    /// Runs the ops again on what their input arrays now hold, and returns `outputs`. The capture's generator advances.
    fn replay(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        run(py, || {
            let mut ops = self.ops();
            let ops = ops.as_mut().expect("the object is alive");
            Ok(match &self.generator {
                Some(generator) => generator.get().with(|state| ops.replay_with(state).map(drop)),
                None => ops.replay().map(drop),
            }?)
        })?;
        Ok(&self.outputs)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.outputs)
    }
}

/// Dropping the ops takes the device's lock, for which the GIL must be released.
impl Drop for Recording {
    fn drop(&mut self) {
        let ops = self.ops().take();
        Python::try_attach(|py| py.detach(|| drop(ops)));
    }
}

/// Where the time of one call of a function went. It prints as a table.
#[pyclass(frozen, module = "lockstride")]
pub struct Profile {
    profile: profile::Profile,
    /// What the function returned.
    #[pyo3(get)]
    result: Py<PyAny>,
}

#[pymethods]
impl Profile {
    /// The seconds that the function took, until the devices were done.
    #[getter]
    fn elapsed(&self) -> f64 {
        self.profile.elapsed().as_secs_f64()
    }

    /// The rows of the table.
    #[getter]
    fn entries<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let row = call::from_python(py, "_scopes", "ProfileEntry")?;
        let entry = |profile::Entry { device, kind, name, op, count, launches, bytes, time, .. }: &profile::Entry| {
            row.call1((
                Device::from(device),
                kind.to_string(),
                name,
                op,
                count,
                launches,
                bytes,
                time.map(|time| time.as_secs_f64()),
            ))
        };
        self.profile.entries().iter().map(entry).collect()
    }

    /// Writes a trace that Perfetto and `chrome://tracing` open.
    fn save_trace(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        run(py, || Ok(self.profile.save_trace(path)?))
    }

    fn __repr__(&self) -> String {
        self.profile.to_string()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.result)
    }
}

functions! {
    /// Calls `function()` once, and records its ops on `device`. If it draws random numbers, pass the `generator` that it uses.
    ///
    /// A call in it that a replay could not repeat, such as reading a value, raises `RuntimeError`. Python's numbers are recorded as
    /// they are, so keep one that must change in an array.
    #[pyo3(signature = (function, /, *, device = None, generator = None))]
    fn capture(function: Py<PyAny>, device: Option<Choice>, generator: Option<Py<Generator>>) -> Recording {
        let (device, outputs) = (Choice::or_cpu(device)?, std::cell::Cell::new(None));
        let body = || callback(|py| function.call0(py)).map(|returned| outputs.set(Some(returned)));
        let ops = match generator.as_ref().map(Py::get) {
            Some(object) => object.with(|state| device.capture_with(state, |state| object.replaced_by(state, body))),
            None => device.capture(body),
        };
        ops.map(|ops| Recording { ops: Mutex::new(Some(ops)), outputs: outputs.take().expect("the body ran"), generator })
    }

    /// Calls `function()`, and times its kernels by the device's own clock.
    #[pyo3(name = "profile", signature = (function, /))]
    fn record_profile(function: Py<PyAny>) -> Profile {
        profile::record(|| callback(|py| function.call0(py))).map(|(result, profile)| Profile { profile, result })
    }
}
