//! The class `Group`, over a transport that is written in Python.

use lockstride::{Error, distributed};
use pyo3::{prelude::*, types::PyByteArray};

use crate::{
    call::{Failure, callback, raise, run},
    device::{Choice, Device},
};

/// An object with `rank`, `size` and `exchange`. It gets copies of the messages, since nothing could stop it from keeping a view.
struct Transport {
    object: Py<PyAny>,
    rank: usize,
    size: usize,
}

impl distributed::Transport for Transport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn exchange(&mut self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> lockstride::Result<()> {
        let exchanged = Python::attach(|py| {
            // `PyByteArray::new` would panic when memory runs out.
            let copy_of = |bytes: &[u8]| {
                PyByteArray::new_with(py, bytes.len(), |new| {
                    new.copy_from_slice(bytes);
                    Ok(())
                })
            };
            let outgoing = sends.iter().map(|&(rank, bytes)| Ok((rank, copy_of(bytes)?)));
            let outgoing = outgoing.collect::<PyResult<Vec<_>>>()?;
            let incoming =
                receives.iter().map(|(rank, buffer)| Ok((*rank, PyByteArray::new_with(py, buffer.len(), |_| Ok(()))?)));
            let incoming = incoming.collect::<PyResult<Vec<_>>>()?;
            self.object.call_method1(py, "exchange", (outgoing, &incoming))?;
            for ((_, buffer), (_, arrived)) in receives.iter_mut().zip(incoming) {
                if arrived.len() != buffer.len() {
                    raise!(PyValueError, "it resized a buffer");
                }
                // SAFETY: this thread holds the GIL, and runs no Python code meanwhile.
                buffer.copy_from_slice(unsafe { arrived.as_bytes() });
            }
            PyResult::Ok(())
        });
        exchanged.map_err(Error::custom)
    }
}

/// One member of a group of processes or threads. `from_mpi4py`, `from_torch` and `threads` make one, and so does any `Transport`.
/// `device` may be a function of the rank.
///
/// All members make the same calls in the same order, and each call succeeds in all or raises in all. In a `with` block, an exception
/// in one member becomes a `RuntimeError` in the others, and the member leaves at the end. Otherwise it leaves when Python exits.
#[pyclass(frozen, module = "lockstride.distributed")]
pub struct Group(pub distributed::Group);

#[pymethods]
impl Group {
    #[new]
    #[pyo3(signature = (transport, /, *, device = None))]
    fn new(transport: Bound<'_, PyAny>, device: Option<Py<PyAny>>) -> PyResult<Py<Self>> {
        let (py, rank, size) =
            (transport.py(), transport.getattr("rank")?.extract()?, transport.getattr("size")?.extract()?);
        let transport = Transport { object: transport.unbind(), rank, size };
        let choose = |py: Python<'_>, device: Py<PyAny>| match device.bind(py).is_callable() {
            true => device.call1(py, (rank,))?.extract(py),
            false => device.extract::<Choice>(py),
        };
        let open = |_| Choice::or_cpu(device.map(|device| callback(|py| choose(py, device))).transpose()?);
        let group = Bound::new(py, run(py, || Ok(Self(distributed::Group::new(transport, open)?)))?)?;
        // This also keeps it from the garbage collector, which would have it leave at any moment.
        py.import("atexit")?.call_method1("register", (group.getattr("leave")?,))?;
        Ok(group.unbind())
    }

    /// Calls `function(group)` on one thread for each of `devices`, and returns the results in that order. Ctrl-C takes effect when they have ended.
    #[staticmethod]
    fn threads(py: Python<'_>, devices: Vec<Choice>, function: Py<PyAny>) -> PyResult<Vec<Py<PyAny>>> {
        run(py, || {
            let devices = devices.iter().map(Choice::open).collect::<Result<Vec<_>, _>>()?;
            distributed::Group::threads(&devices, |group| {
                Python::attach(|py| function.call1(py, (Self(group.clone()),))).map_err(Failure::from)
            })
        })
    }

    /// This member's number, from 0.
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of members.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    /// The device that holds this member's shards.
    #[getter]
    fn device(&self) -> Device {
        self.0.device().into()
    }

    /// How many bytes this member has sent.
    #[getter]
    fn bytes_sent(&self, py: Python<'_>) -> u64 {
        py.detach(|| self.0.bytes_sent())
    }

    /// Returns `function()` once all members have called theirs. If it raises in one, this raises in all.
    #[pyo3(signature = (function, /))]
    fn together(&self, py: Python<'_>, function: Py<PyAny>) -> PyResult<Py<PyAny>> {
        run(py, || Ok(self.0.together(|| callback(|py| function.call0(py)))?))
    }

    /// Leaves the group. It waits until the others make their next call, which raises, or leave too.
    fn leave(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, group) = (this.py(), &this.get().0);
        py.detach(|| group.leave());
        py.import("atexit")?.call_method1("unregister", (this.getattr("leave")?,)).map(drop)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_class, exception, _traceback, /))]
    fn __exit__(
        this: &Bound<'_, Self>,
        _class: Py<PyAny>,
        exception: Option<Bound<'_, PyAny>>,
        _traceback: Py<PyAny>,
    ) -> PyResult<()> {
        let (failure, group) = (exception.map(|exception| Error::custom(PyErr::from_value(exception))), &this.get().0);
        let has_failed = failure.is_some();
        let ended = run(this.py(), || Ok(group.together(|| failure.map_or(Ok(()), Err))?));
        Self::leave(this).and(if has_failed { Ok(()) } else { ended })
    }

    fn __repr__(&self) -> String {
        format!("Group(rank={}, size={}, device='{}')", self.0.rank(), self.0.size(), self.0.device())
    }
}
