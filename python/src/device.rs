//! Devices as Python objects, and as arguments.

use lockstride::Backend;
use pyo3::{prelude::*, types::PyDict};

use crate::call::{self, functions, raise};

/// Where arrays live: `Device("cpu")`, `"wgpu"`, `"cuda"`, `"cuda:1"` or `"best"`. Any `device=` also takes such a name.
///
/// It raises `RuntimeError`, saying what to install, if that device is absent. It never falls back to another.
#[pyclass(frozen, eq, hash, module = "lockstride")]
#[derive(PartialEq, Hash)]
pub struct Device(pub lockstride::DeviceInfo);

impl From<&lockstride::Device> for Device {
    fn from(device: &lockstride::Device) -> Self {
        Self(device.info().clone())
    }
}

/// The value of a `device=` argument. Opening it may take a while, so that is left until the GIL is released.
pub enum Choice {
    Index(Backend, usize),
    Name(String),
}

impl Choice {
    pub const CPU: Self = Self::Index(Backend::Cpu, 0);

    pub fn open(&self) -> lockstride::Result<lockstride::Device> {
        match self {
            Self::Index(backend, index) => lockstride::Device::with_index(*backend, *index),
            Self::Name(name) => name.parse(),
        }
    }

    /// Opens the device, where none means the CPU.
    pub fn or_cpu(choice: Option<Self>) -> lockstride::Result<lockstride::Device> {
        choice.unwrap_or(Self::CPU).open()
    }
}

impl FromPyObject<'_, '_> for Choice {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(device) = object.cast::<Device>() {
            return Ok(device.get().choice());
        }
        let Ok(name) = object.extract::<String>() else {
            raise!(PyTypeError, "a `Device`, or a name such as \"cpu\", is needed, not {}", object.repr()?)
        };
        if name.starts_with("cuda") || name == "best" {
            load_nvrtc(object.py())?;
        }
        Ok(Self::Name(name))
    }
}

pub fn load_nvrtc(py: Python<'_>) -> PyResult<()> {
    call::from_python(py, "_nvrtc", "load")?.call0().map(drop)
}

impl Device {
    fn choice(&self) -> Choice {
        Choice::Index(self.0.backend, self.0.index)
    }

    fn with<T: Send>(
        &self,
        py: Python<'_>,
        body: impl FnOnce(lockstride::Device) -> lockstride::Result<T> + Send,
    ) -> PyResult<T> {
        call::run(py, || Ok(body(self.choice().open()?)?))
    }
}

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name, /))]
    fn new(py: Python<'_>, name: Choice) -> PyResult<Self> {
        call::run(py, || Ok(Self::from(&name.open()?)))
    }

    /// `"cpu"`, `"wgpu"` or `"cuda"`.
    #[getter]
    fn backend(&self) -> String {
        self.0.backend.to_string()
    }

    /// Its position among the devices of its backend.
    #[getter]
    fn index(&self) -> usize {
        self.0.index
    }

    /// The name that its driver gives it.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// `"cpu"`, `"gpu"`, or `"software"` for a GPU driver that runs on the CPU.
    #[getter]
    fn kind(&self) -> String {
        self.0.kind.to_string()
    }

    /// The driver and its version.
    #[getter]
    fn driver(&self) -> &str {
        &self.0.driver
    }

    /// Whether a simulator stands in for the GPU.
    #[getter]
    fn is_simulated(&self) -> bool {
        self.0.is_simulated
    }

    /// Waits until all queued work is done.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |device| device.synchronize())
    }

    /// The bytes that are `live`, their `peak`, those `cached`, `reserved`, `uploaded` and `downloaded`, and the number of
    /// `device_allocations`.
    fn memory_stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stats, fields) = (self.with(py, |device| Ok(device.memory_stats()))?, PyDict::new(py));
        macro_rules! add {
            ($($field:ident)+) => { $(fields.set_item(stringify!($field), stats.$field)?;)+ };
        }
        add!(live peak cached reserved device_allocations uploaded downloaded);
        Ok(fields)
    }

    /// Resets the peak to the bytes that are live now.
    fn reset_peak_memory(&self, py: Python<'_>) -> PyResult<()> {
        call::run(py, || Ok(self.choice().open().map(|device| device.reset_peak_memory())?))
    }

    /// Caps the reserved bytes, past which an allocation raises `MemoryError`. `None` lifts the cap.
    #[pyo3(signature = (bytes, /))]
    fn set_memory_limit(&self, py: Python<'_>, bytes: Option<usize>) -> PyResult<()> {
        call::run(py, || Ok(self.choice().open().map(|device| device.set_memory_limit(bytes))?))
    }

    /// Caps the bytes that are kept for reuse. `None` lifts the cap.
    #[pyo3(signature = (bytes, /))]
    fn set_cache_limit(&self, py: Python<'_>, bytes: Option<usize>) -> PyResult<()> {
        call::run(py, || Ok(self.choice().open().map(|device| device.set_cache_limit(bytes))?))
    }

    /// Gives all cached memory back to the driver, and unloads the compiled kernels.
    fn release_cache(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |device| device.release_cache())
    }

    pub fn __str__(&self) -> String {
        format!("{}:{}", self.0.backend, self.0.index)
    }

    fn __repr__(&self) -> String {
        format!("Device('{}')", self.__str__())
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.__str__(),)
    }
}

functions! {
    /// The devices of one backend, without opening them.
    fn list_devices(backend: &str) -> Vec<Device> {
        lockstride::Device::list(backend.parse()?).map(|found| Vec::from_iter(found.into_iter().map(Device)))
    }
}
