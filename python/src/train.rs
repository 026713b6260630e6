//! Parameters, optimisers and checkpoints, which `lockstride.train` exports.

use std::{collections::BTreeMap, path::PathBuf};

use lockstride::train::{self, Adam, Init, Sgd};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    array::Array,
    autograd::Gradients,
    call::{functions, raise, run},
    device::Choice,
    dtype::{DEFAULT_FLOAT, DType},
    operand::Ints,
    random::Generator,
    signals::uninterrupted,
};

/// A model's weights by name, made from a dict of contiguous arrays on one device. Each becomes a new variable that shares its
/// memory, so compute the loss from `parameters[name]`.
#[pyclass(frozen, mapping, module = "lockstride.train")]
pub struct Parameters(train::Parameters);

#[pymethods]
impl Parameters {
    #[new]
    fn new(py: Python<'_>, arrays: BTreeMap<String, Py<Array>>) -> PyResult<Self> {
        run(py, || {
            let mut parameters = train::Parameters::new();
            for (name, array) in &arrays {
                _ = parameters.insert(name, array.get().value().alias())?;
            }
            Ok(Self(parameters))
        })
    }

    fn __getitem__(&self, name: &str) -> PyResult<Array> {
        self.0.get(name).map(|variable| Array(variable.clone())).or_else(|why| raise!(PyKeyError, "{why}"))
    }

    fn __len__(&self) -> usize {
        self.0.iter().len()
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, pyo3::types::PyIterator>> {
        self.detach(py)?.try_iter()
    }

    fn __contains__(&self, name: &str) -> bool {
        self.0.get(name).is_ok()
    }

    /// The names, in order.
    fn keys(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| name).collect()
    }

    /// The variables, in the order of their names.
    fn values(&self) -> Vec<Array> {
        self.0.iter().map(|(_, variable)| Array(variable.clone())).collect()
    }

    /// Each name with its variable.
    fn items(&self) -> Vec<(&str, Array)> {
        self.0.iter().map(|(name, variable)| (name, Array(variable.clone()))).collect()
    }

    fn __repr__(&self) -> String {
        let shapes = Vec::from_iter(self.0.iter().map(|(name, variable)| format!("{name}: {:?}", variable.shape())));
        format!("Parameters({})", shapes.join(", "))
    }

    /// A dict of views through which no gradient flows, for inference or for saving. They show the optimiser's updates.
    fn detach<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let arrays = PyDict::new(py);
        self.0.iter().try_for_each(|(name, variable)| arrays.set_item(name, Array(variable.detach())))?;
        Ok(arrays)
    }

    /// The same variables, as far as `keep(name, variable)` is true, such as for an optimiser of their own.
    #[pyo3(signature = (keep, /))]
    fn filter(&self, keep: &Bound<'_, PyAny>) -> PyResult<Self> {
        let kept =
            self.0.iter().map(|(name, variable)| Ok((name, keep.call1((name, Array(variable.clone())))?.is_truthy()?)));
        let kept: BTreeMap<_, _> = kept.collect::<PyResult<_>>()?;
        Ok(Self(self.0.filter(|name, _| kept[name])))
    }

    /// One digest of all names and values, in hexadecimal.
    fn digest(&self, py: Python<'_>) -> PyResult<String> {
        run(py, || Ok(self.0.digest()?.to_string()))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, pyo3::types::PyType>, (Bound<'py, PyDict>,))> {
        Ok((this.get_type(), (this.get().detach(this.py())?,)))
    }
}

/// Updates parameters in place, with one kernel each. `Optimizer.sgd`, `adam` and `adamw` make one.
#[pyclass(frozen, module = "lockstride.train")]
pub struct Optimizer(train::Optimizer);

fn adam(learning_rate: f64, betas: (f64, f64), eps: f64, weight_decay: f64) -> Adam {
    Adam::new(learning_rate).betas(betas.0, betas.1).eps(eps).weight_decay(weight_decay)
}

#[pymethods]
impl Optimizer {
    /// Stochastic gradient descent.
    #[staticmethod]
    #[pyo3(signature = (parameters, learning_rate, *, momentum = 0.0, nesterov = false, weight_decay = 0.0))]
    fn sgd(
        py: Python<'_>,
        parameters: &Parameters,
        learning_rate: f64,
        momentum: f64,
        nesterov: bool,
        weight_decay: f64,
    ) -> PyResult<Self> {
        let settings = Sgd::new(learning_rate).momentum(momentum).nesterov(nesterov).weight_decay(weight_decay);
        run(py, || Ok(Self(train::Optimizer::sgd(&parameters.0, settings)?)))
    }

    /// Adam, whose weight decay is added to the gradient. `betas` defaults to `(0.9, 0.999)`.
    #[staticmethod]
    #[pyo3(signature = (parameters, learning_rate, *, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0.0))]
    fn adam(
        py: Python<'_>,
        parameters: &Parameters,
        learning_rate: f64,
        betas: (f64, f64),
        eps: f64,
        weight_decay: f64,
    ) -> PyResult<Self> {
        run(py, || Ok(Self(train::Optimizer::adam(&parameters.0, adam(learning_rate, betas, eps, weight_decay))?)))
    }

    /// As `adam`, but the weight decay shrinks the weights directly.
    #[staticmethod]
    #[pyo3(signature = (parameters, learning_rate, *, betas = (0.9, 0.999), eps = 1e-8, weight_decay = 0.01))]
    fn adamw(
        py: Python<'_>,
        parameters: &Parameters,
        learning_rate: f64,
        betas: (f64, f64),
        eps: f64,
        weight_decay: f64,
    ) -> PyResult<Self> {
        run(py, || Ok(Self(train::Optimizer::adamw(&parameters.0, adam(learning_rate, betas, eps, weight_decay))?)))
    }

    /// Takes one step.
    #[pyo3(signature = (gradients, /))]
    fn step(&self, py: Python<'_>, gradients: &Gradients) -> PyResult<()> {
        run(py, || gradients.with(|gradients| uninterrupted(|| self.0.step(gradients))))
    }

    /// The number of steps so far. Reading it waits for the device.
    #[getter]
    fn steps(&self, py: Python<'_>) -> PyResult<u64> {
        run(py, || Ok(self.0.steps()?))
    }

    /// The learning rate. It may be set at any time, also between the replays of a captured step.
    #[getter]
    fn learning_rate(&self) -> f64 {
        self.0.learning_rate()
    }

    #[setter]
    fn set_learning_rate(&self, py: Python<'_>, learning_rate: f64) -> PyResult<()> {
        run(py, || Ok(self.0.set_learning_rate(learning_rate)?))
    }
}

/// The state of a run: parameters, their optimisers, and any other arrays by name. Its file is the same in Rust.
#[pyclass(frozen, module = "lockstride.train")]
pub struct Checkpoint {
    parameters: Py<Parameters>,
    optimizers: Vec<Py<Optimizer>>,
    arrays: BTreeMap<String, Py<Array>>,
}

impl Checkpoint {
    fn listed(&self) -> train::Checkpoint<'_> {
        let listed = train::Checkpoint::new(&self.parameters.get().0);
        let listed = self.optimizers.iter().fold(listed, |listed, optimizer| listed.optimizer(&optimizer.get().0));
        self.arrays.iter().fold(listed, |listed, (name, array)| listed.tensor(name, array.get().value()))
    }
}

#[pymethods]
impl Checkpoint {
    #[new]
    #[pyo3(signature = (parameters, *optimizers, arrays = None))]
    fn new(
        parameters: Py<Parameters>,
        optimizers: Vec<Py<Optimizer>>,
        arrays: Option<BTreeMap<String, Py<Array>>>,
    ) -> Self {
        Self { parameters, optimizers, arrays: arrays.unwrap_or_default() }
    }

    /// Writes the state and the generator as a safetensors file, whole or not at all.
    fn save(&self, py: Python<'_>, path: PathBuf, generator: &Generator) -> PyResult<()> {
        run(py, || Ok(generator.with(|state| self.listed().save(path, state))?))
    }

    /// Overwrites the state in place, on whichever device it lies, and returns the generator.
    fn load(&self, py: Python<'_>, path: PathBuf) -> PyResult<Generator> {
        run(py, || Ok(uninterrupted(|| self.listed().load(path))?.into()))
    }
}

functions! {
    /// Random starting weights.
    ///
    /// `distribution` is `"xavier_uniform"`, `"xavier_normal"`, `"kaiming_uniform"`, `"kaiming_normal"` or `"fan_in_uniform"`, for a
    /// shape `[outputs, inputs, ...]`. With a `scale`, which is the bound or the deviation, it is `"uniform"` or `"normal"`.
    #[pyo3(signature = (distribution, shape, generator, *, scale = None, dtype = None, device = None))]
    fn init(
        distribution: &str, shape: Ints, generator: &Generator, scale: Option<f64>, dtype: Option<DType>, device: Option<Choice>,
    ) -> Array {
        let init = match (distribution, scale) {
            ("uniform", Some(bound)) => Init::Uniform(bound),
            ("normal", Some(deviation)) => Init::Normal(deviation),
            ("xavier_uniform", None) => Init::XavierUniform,
            ("xavier_normal", None) => Init::XavierNormal,
            ("kaiming_uniform", None) => Init::KaimingUniform,
            ("kaiming_normal", None) => Init::KaimingNormal,
            ("fan_in_uniform", None) => Init::FanInUniform,
            (_, None) => raise!(PyValueError, "there is no distribution {distribution:?} without a scale"),
            (_, Some(_)) => raise!(PyValueError, "only \"uniform\" and \"normal\" take a scale, not {distribution:?}"),
        };
        let (dtype, device) = (dtype.map_or(DEFAULT_FLOAT, |dtype| dtype.0), Choice::or_cpu(device)?);
        generator.with(|state| init.tensor(&shape.0[..], dtype, state, &device))
    }

    /// Scales the parameters' gradients in place so that their joint norm is at most `max_norm`, and returns the norm that they had.
    fn clip_grad_norm(parameters: &Parameters, gradients: &Gradients, max_norm: f64) -> Array {
        gradients.with(|gradients| uninterrupted(|| train::clip_grad_norm(&parameters.0, gradients, max_norm)))
    }

    /// Limits each element of the parameters' gradients to plus or minus `max_value`, in place.
    fn clip_grad_value(parameters: &Parameters, gradients: &Gradients, max_value: f64) -> () {
        gradients.with(|gradients| train::clip_grad_value(&parameters.0, gradients, max_value))
    }
}
