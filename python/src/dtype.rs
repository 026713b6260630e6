//! Dtypes as Python objects, and the promotion of two to one.

use lockstride::DType::{self as Inner, *};
use pyo3::{prelude::*, sync::PyOnceLock};

use crate::call::{Outcome, raise};

/// The families of dtypes. Mixing two gives a dtype of the later one.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Kind {
    Boolean,
    Unsigned,
    Signed,
    Float,
}

/// Each dtype's name, kind and character in Python's buffer protocol.
pub static TABLE: [(Inner, &str, Kind, Option<&std::ffi::CStr>); 13] = [
    (Bool, "bool", Kind::Boolean, Some(c"?")),
    (U8, "uint8", Kind::Unsigned, Some(c"B")),
    (U16, "uint16", Kind::Unsigned, Some(c"H")),
    (U32, "uint32", Kind::Unsigned, Some(c"I")),
    // NumPy tells `long` from `long long` even where their sizes are equal, and means the first by int64.
    (U64, "uint64", Kind::Unsigned, Some(if size_of::<std::ffi::c_long>() == 8 { c"L" } else { c"Q" })),
    (I8, "int8", Kind::Signed, Some(c"b")),
    (I16, "int16", Kind::Signed, Some(c"h")),
    (I32, "int32", Kind::Signed, Some(c"i")),
    (I64, "int64", Kind::Signed, Some(if size_of::<std::ffi::c_long>() == 8 { c"l" } else { c"q" })),
    (F16, "float16", Kind::Float, Some(c"e")),
    (F32, "float32", Kind::Float, Some(c"f")),
    (F64, "float64", Kind::Float, Some(c"d")),
    (BF16, "bfloat16", Kind::Float, None),
];

/// The dtype of Python's floats, and of a function of integers whose result is no integer.
pub const DEFAULT_FLOAT: Inner = F64;

pub fn row(dtype: Inner) -> usize {
    TABLE.iter().position(|row| row.0 == dtype).expect("the table has every dtype")
}

pub fn name(dtype: Inner) -> &'static str {
    TABLE[row(dtype)].1
}

pub fn kind(dtype: Inner) -> Kind {
    TABLE[row(dtype)].2
}

/// The first dtype of this kind that has `size` bytes.
pub fn find(kind: Kind, size: usize) -> Option<Inner> {
    TABLE.iter().find(|row| row.2 == kind && row.0.size() == size).map(|row| row.0)
}

/// The values of an integer dtype.
pub fn integer_range(dtype: Inner) -> Option<std::ops::RangeInclusive<i128>> {
    let count = 1i128 << (8 * dtype.size());
    match kind(dtype) {
        Kind::Unsigned => Some(0..=count - 1),
        Kind::Signed => Some(-count / 2..=count / 2 - 1),
        _ => None,
    }
}

/// The standard's promotion. Where that is silent, between bools, integers and floats, it is PyTorch's.
pub fn promote(a: Inner, b: Inner) -> Outcome<Inner> {
    if a == b {
        return Ok(a);
    }
    let (low, high) = if (kind(a), a.size()) <= (kind(b), b.size()) { (a, b) } else { (b, a) };
    match (kind(low), kind(high)) {
        (Kind::Float, _) if low.size() == high.size() => Ok(F32),
        (Kind::Unsigned, Kind::Signed) => match find(Kind::Signed, high.size().max(2 * low.size())) {
            Some(both) => Ok(both),
            None => raise!(PyTypeError, "no dtype holds both {} and {}; cast one with `astype`", name(a), name(b)),
        },
        _ => Ok(high),
    }
}

/// A dtype as an argument or a result.
#[derive(Clone, Copy)]
pub struct DType(pub Inner);

/// The type of an array's elements, such as `lockstride.float32`.
#[pyclass(frozen, eq, hash, name = "DType", module = "lockstride")]
#[derive(PartialEq, Hash)]
pub struct Object(Inner);

#[pymethods]
impl Object {
    #[getter]
    fn name(&self) -> &'static str {
        name(self.0)
    }

    /// The bytes in one element.
    #[getter]
    fn itemsize(&self) -> usize {
        self.0.size()
    }

    /// NumPy's dtype of the same name, by which `numpy.dtype` accepts this one.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("numpy")?.call_method1("dtype", (self.name(),))
    }

    fn __repr__(&self) -> String {
        format!("lockstride.{}", self.name())
    }

    fn __reduce__(&self) -> &'static str {
        self.name()
    }
}

impl FromPyObject<'_, '_> for DType {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.cast::<Object>() {
            Ok(object) => Ok(Self(object.get().0)),
            Err(_) => raise!(PyTypeError, "a dtype such as `lockstride.float32` is needed, not {}", object.repr()?),
        }
    }
}

/// Each dtype has one object, so that `is` works on them.
impl<'py> IntoPyObject<'py> for DType {
    type Target = Object;
    type Output = Bound<'py, Object>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        static OBJECTS: PyOnceLock<Vec<Py<Object>>> = PyOnceLock::new();
        let objects = OBJECTS.get_or_try_init(py, || TABLE.iter().map(|row| Py::new(py, Object(row.0))).collect())?;
        Ok(objects[row(self.0)].bind(py).clone())
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Object>()?;
    TABLE.iter().try_for_each(|row| module.add(row.1, DType(row.0)))
}
