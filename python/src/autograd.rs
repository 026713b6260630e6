//! Variables, their gradients, and functions with a gradient of the user's own.

use std::sync::{Arc, PoisonError, RwLock};

use lockstride::{
    Result, Tensor,
    autograd::{self, GradcheckOptions, Var},
};
use pyo3::{prelude::*, types::PyTuple};

use crate::{
    array::Array,
    call::{Outcome, callback, functions, raise, run},
    random::Generator,
    sparse::{Either, Factor},
};

/// What `backward` gives. `gradients[x]` is the gradient of the variable `x`.
#[pyclass(frozen, mapping, module = "lockstride.autograd")]
pub struct Gradients(RwLock<Option<autograd::Gradients>>);

impl From<autograd::Gradients> for Gradients {
    fn from(gradients: autograd::Gradients) -> Self {
        Self(RwLock::new(Some(gradients)))
    }
}

impl Gradients {
    /// Lends the gradients. It may wait for another thread, so the caller has released the GIL.
    pub fn with<T>(&self, read: impl FnOnce(&autograd::Gradients) -> Result<T>) -> Outcome<T> {
        let held = self.0.read().unwrap_or_else(PoisonError::into_inner);
        Ok(read(held.as_ref().ok_or_else(used_up)?)?)
    }
}

fn used_up() -> PyErr {
    pyo3::exceptions::PyRuntimeError::new_err("these gradients were given to `accumulate`, which uses them up")
}

#[pymethods]
impl Gradients {
    /// The gradient of a dense or a sparse variable, or None if the result does not depend on it.
    #[pyo3(signature = (variable, /))]
    fn get(&self, py: Python<'_>, variable: Factor<'_>) -> PyResult<Option<Either>> {
        run(py, || {
            self.with(|gradients| match variable {
                Factor::Dense(variable) => Ok(gradients.get(variable).map(|gradient| gradient.alias().into())),
                Factor::Sparse(variable) => Ok(gradients.get_sparse(variable)?.map(Into::into)),
            })
        })
    }

    fn __getitem__(&self, py: Python<'_>, variable: Factor<'_>) -> PyResult<Either> {
        match self.get(py, variable)? {
            Some(gradient) => Ok(gradient),
            None => raise!(PyKeyError, "the array is no variable, or the result does not depend on it"),
        }
    }

    fn __contains__(&self, py: Python<'_>, variable: Factor<'_>) -> PyResult<bool> {
        Ok(self.get(py, variable)?.is_some())
    }

    /// Adds the gradients of another pass, such as those of the next batch, and uses them up.
    #[pyo3(signature = (other, /))]
    fn accumulate(&self, py: Python<'_>, other: &Self) -> PyResult<()> {
        run(py, || {
            if std::ptr::eq(self, other) {
                raise!(PyValueError, "gradients cannot be added to themselves");
            }
            self.with(|_| Ok(()))?;
            let taken = other.0.write().unwrap_or_else(PoisonError::into_inner).take().ok_or_else(used_up)?;
            Ok(self
                .0
                .write()
                .unwrap_or_else(PoisonError::into_inner)
                .as_mut()
                .ok_or_else(used_up)?
                .accumulate(taken)?)
        })
    }
}

fn constants<'py>(py: Python<'py>, tensors: &[Tensor]) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, tensors.iter().map(|tensor| Array::from(tensor.alias())))
}

functions! {
    /// An array whose gradient is wanted, such as a weight. It shares the memory of `x`, which may be sparse.
    #[pyo3(signature = (x, /))]
    fn variable(x: Factor<'_>) -> Either {
        match x {
            Factor::Dense(x) => Var::new(x.value().alias()).map(Either::from),
            Factor::Sparse(x) => autograd::SparseVar::new(x.value().clone()).map(Either::from),
        }
    }

    /// Makes `output`, which you computed from the detached `inputs`, a function of them with your own gradient.
    ///
    /// `backward(gradient, saved)` returns a gradient or None for each input. The arrays in `saved` are protected against writes. The result
    /// keeps `backward` alive, so that must not refer to the result.
    #[pyo3(signature = (inputs, output, saved, backward))]
    fn custom(inputs: Vec<Py<Array>>, output: &Array, saved: Vec<Py<Array>>, backward: Py<PyAny>) -> Array {
        let inputs = Vec::from_iter(inputs.iter().map(|input| &input.get().0));
        let saved = Vec::from_iter(saved.iter().map(|array| array.get().value()));
        autograd::custom("custom", &inputs, output.value().alias(), &saved, move |gradient, saved| {
            callback(|py| {
                let given = backward.call1(py, (Array::from(gradient.alias()), constants(py, saved)?))?;
                if given.cast_bound::<Array>(py).is_ok() {
                    raise!(PyTypeError, "`backward` must return a list with a gradient for each input, and not an array");
                }
                let gradients: Vec<Option<Py<Array>>> = given.extract(py)?;
                Ok(gradients.iter().map(|array| Some(array.as_ref()?.get().value().alias())).collect())
            })
        })
    }

    /// Calls `function()` without keeping its intermediate results, and again during `backward`. No bit changes.
    ///
    /// If it draws random numbers, pass the `generator` that it uses. The result keeps `function` alive, so that must not refer to it.
    #[pyo3(signature = (function, /, *, generator = None))]
    fn recompute(function: Py<PyAny>, generator: Option<Py<Generator>>) -> Py<PyAny> {
        let body = move || callback(|py| function.call0(py));
        match generator.map(Arc::new) {
            None => autograd::recompute(body),
            Some(generator) => {
                let object = Arc::clone(&generator);
                generator.get().with(|state| autograd::recompute_with(state, move |state| object.get().replaced_by(state, &body)))
            }
        }
    }

    /// Raises `RuntimeError` if the gradients of `function(*inputs)` differ from its finite differences. The inputs are in float64.
    #[pyo3(signature = (function, inputs, /, *, eps = 1e-6, atol = 1e-5, rtol = 1e-3))]
    fn gradcheck(function: Py<PyAny>, inputs: Vec<Py<Array>>, eps: f64, atol: f64, rtol: f64) -> () {
        let call = |variables: &[Var]| {
            callback(|py| {
                let output = function.call1(py, PyTuple::new(py, variables.iter().cloned().map(Array))?)?;
                Ok(output.cast_bound::<Array>(py)?.get().0.clone())
            })
        };
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.get().value()));
        autograd::gradcheck(call, &inputs, GradcheckOptions::new().eps(eps).atol(atol).rtol(rtol))
    }
}
