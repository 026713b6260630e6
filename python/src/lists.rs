//! Converts between arrays and nested lists of Python's numbers.

use lockstride::{DType as Inner, Element, MAX_RANK, Tensor};
use pyo3::{
    prelude::*,
    types::{PyList, PyTuple},
};

use crate::{
    array::Array,
    call::{Outcome, raise, run},
    device::Choice,
    dtype::{self, DEFAULT_FLOAT, DType, Kind},
    operand::Number,
};

#[derive(Default)]
struct Flattened {
    shape: Vec<usize>,
    /// The depth at which numbers stand, once one has been met.
    rank: Option<usize>,
    numbers: Vec<Number>,
}

impl Flattened {
    /// Returns false if it meets anything but lists, tuples and numbers.
    fn add(&mut self, object: &Bound<'_, PyAny>, depth: usize) -> PyResult<bool> {
        if let Some(number) = Number::of_builtin(object)? {
            if *self.rank.get_or_insert(depth) != depth || self.shape.len() != depth {
                raise!(PyValueError, "the lists are ragged: numbers and lists both stand at depth {depth}");
            }
            self.numbers.try_reserve(1).map_err(|why| pyo3::exceptions::PyMemoryError::new_err(why.to_string()))?;
            self.numbers.push(number);
            return Ok(true);
        }
        if !object.is_instance_of::<PyList>() && !object.is_instance_of::<PyTuple>() {
            return Ok(false);
        }
        if depth == MAX_RANK {
            raise!(PyValueError, "the lists are nested more than {MAX_RANK} deep");
        }
        let len = object.len()?;
        if depth == self.shape.len() && self.rank.is_none() {
            self.shape.push(len);
        }
        if self.shape.get(depth) != Some(&len) {
            raise!(
                PyValueError,
                "the lists are ragged: one at depth {depth} has {len} items, in shape {:?}",
                self.shape
            );
        }
        for item in object.try_iter()? {
            if !self.add(&item?, depth + 1)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn dtype(&self) -> Inner {
        let latest = |a: Inner, b: Inner| if dtype::kind(a) > dtype::kind(b) { a } else { b };
        let is_past_i64 = |number: &Number| matches!(number, Number::Int(value) if *value > i64::MAX.into());
        match self.numbers.iter().map(|number| number.dtype()).reduce(latest) {
            Some(Inner::I64) if self.numbers.iter().any(is_past_i64) => Inner::U64,
            found => found.unwrap_or(DEFAULT_FLOAT),
        }
    }
}

/// A number as an element of an integer dtype. A float loses its fraction.
fn integer(number: Number, dtype: Inner) -> Outcome<i128> {
    let value = if let Number::Int(value) = number { value } else { number.to_f64() as i128 };
    if number.to_f64().is_nan() || !dtype::integer_range(dtype).is_some_and(|range| range.contains(&value)) {
        let shown = if let Number::Int(value) = number { value.to_string() } else { format!("{:e}", number.to_f64()) };
        raise!(PyOverflowError, "{shown} does not fit {}", dtype::name(dtype));
    }
    Ok(value)
}

/// An array of a number or of nested lists of them. It is `None` if they hold anything else.
#[pyfunction]
pub fn from_lists(object: &Bound<'_, PyAny>, dtype: Option<DType>, device: Option<Choice>) -> PyResult<Option<Array>> {
    let mut flat = Flattened::default();
    if !flat.add(object, 0)? {
        return Ok(None);
    }
    fn tensor<T: Element>(
        flat: &Flattened,
        device: Option<Choice>,
        to: impl Fn(Number) -> Outcome<T>,
    ) -> Outcome<Tensor> {
        let device = Choice::or_cpu(device)?;
        Ok(match flat.numbers[..] {
            // One number needs no upload, so a capture can record it.
            [number] => Tensor::full(&flat.shape[..], to(number)?, &device)?,
            _ => {
                let elements = flat.numbers.iter().map(|&number| to(number)).collect::<Outcome<_>>()?;
                Tensor::from_vec(elements, &flat.shape[..], &device)?
            }
        })
    }
    run(object.py(), || {
        let dtype = dtype.map_or_else(|| flat.dtype(), |dtype| dtype.0);
        let wide = match dtype::kind(dtype) {
            Kind::Boolean => tensor(&flat, device, |number| Ok(number.to_f64() != 0.0)),
            Kind::Unsigned => tensor(&flat, device, |number| Ok(integer(number, dtype)? as u64)),
            Kind::Signed => tensor(&flat, device, |number| Ok(integer(number, dtype)? as i64)),
            Kind::Float => tensor(&flat, device, |number| Ok(number.to_f64())),
        };
        Ok(Some(wide?.to_dtype(dtype)?.into()))
    })
}

pub fn to_lists<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    fn nested<'py, T: Element + IntoPyObject<'py>>(
        py: Python<'py>,
        shape: &[usize],
        elements: &[T],
    ) -> PyResult<Bound<'py, PyAny>> {
        let [len, inner @ ..] = shape else { return pyo3::IntoPyObjectExt::into_bound_py_any(elements[0], py) };
        let (list, each) = (PyList::empty(py), inner.iter().product::<usize>());
        (0..*len).try_for_each(|at| list.append(nested(py, inner, &elements[at * each..])?))?;
        Ok(list.into_any())
    }
    fn read<'py, T: Element + IntoPyObject<'py>>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        nested(py, tensor.shape(), &run(py, || Ok(tensor.to_dtype(T::DTYPE)?.to_vec::<T>()?))?)
    }
    match (tensor.dtype(), dtype::kind(tensor.dtype())) {
        (Inner::F32, _) => read::<f32>(py, tensor),
        (_, Kind::Boolean) => read::<bool>(py, tensor),
        (_, Kind::Unsigned) => read::<u64>(py, tensor),
        (_, Kind::Signed) => read::<i64>(py, tensor),
        (_, Kind::Float) => read::<f64>(py, tensor),
    }
}
