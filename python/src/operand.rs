//! The operands of elementwise functions: arrays and Python's numbers, and the dtype in which they meet.

use lockstride::{
    DType, Expr,
    autograd::{Var, VarExpr},
};
use pyo3::{
    prelude::*,
    types::{PyBool, PyFloat, PyInt},
};

use crate::{
    array::Array,
    call::{Outcome, raise},
    dtype::{self, DEFAULT_FLOAT, Kind},
};

#[derive(Clone, Copy)]
pub enum Number {
    Bool(bool),
    Int(i128),
    /// An integer that no integer dtype holds.
    Huge(f64),
    Float(f64),
}

impl Number {
    /// A Python number, or `None` for any other object.
    pub fn of_builtin(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        Ok(if let Ok(value) = object.cast::<PyFloat>() {
            Some(Self::Float(value.value()))
        } else if let Ok(value) = object.cast::<PyBool>() {
            Some(Self::Bool(value.is_true()))
        } else if object.is_instance_of::<PyInt>() {
            let small = object.extract::<i64>().map(i128::from).or_else(|_| object.extract::<u64>().map(i128::from));
            Some(small.map(Self::Int).or_else(|_| object.extract().map(Self::Huge))?)
        } else {
            None
        })
    }

    /// The dtype that it has when no array decides.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) | Self::Huge(_) => DType::I64,
            Self::Float(_) => DEFAULT_FLOAT,
        }
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => u8::from(value).into(),
            Self::Int(value) => value as f64,
            Self::Huge(value) | Self::Float(value) => value,
        }
    }

    /// A number that takes the dtype of the tensors that it meets, which have `dtype`.
    pub fn literal(self, dtype: DType) -> Expr {
        match self {
            _ if dtype == DType::Bool => (self.to_f64() != 0.0).into(),
            Self::Int(value) if !dtype.is_float() => u64::try_from(value).map_or((value as i64).into(), Expr::from),
            _ => self.to_f64().into(),
        }
    }
}

impl FromPyObject<'_, '_> for Number {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let mut found = Self::of_builtin(&object)?;
        // NumPy's scalars, unlike its arrays, count as numbers.
        if found.is_none() && object.get_type().module()? == "numpy" && !object.hasattr("__len__")? {
            found = object.call_method0("item").map_or(Ok(None), |item| Self::of_builtin(&item))?;
        }
        match found {
            Some(number) => Ok(number),
            None => raise!(
                PyTypeError,
                "a {} is no real number. Where an array may stand, convert another library's with `asarray`",
                object.get_type().fully_qualified_name()?
            ),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Array(&'a Var),
    Number(Number),
}

impl<'a> FromPyObject<'a, '_> for Operand<'a> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, '_, PyAny>) -> PyResult<Self> {
        match object.cast::<Array>() {
            Ok(array) => Ok(Self::Array(array.get())),
            Err(_) => object.extract().map(Self::Number),
        }
    }
}

impl Operand<'_> {
    pub fn to_expr(self, dtype: DType) -> VarExpr {
        match self {
            Self::Array(array) if array.dtype() == dtype => array.expr(),
            Self::Array(array) => array.expr().to_dtype(dtype),
            Self::Number(number) => number.literal(dtype).into(),
        }
    }

    /// As [`to_expr`](Self::to_expr), without its gradient.
    pub fn to_plain(self, dtype: DType) -> Expr {
        match self {
            Self::Array(array) if array.dtype() == dtype => array.value().expr(),
            Self::Array(array) => array.value().expr().to_dtype(dtype),
            Self::Number(number) => number.literal(dtype),
        }
    }

    pub fn requires_grad(self) -> bool {
        matches!(self, Self::Array(array) if array.requires_grad())
    }

    /// The dtype in which it meets an array of `dtype`. A number takes the array's, unless it is of a later kind.
    pub fn meeting(self, dtype: DType) -> Outcome<DType> {
        match self {
            Self::Array(array) => dtype::promote(dtype, array.dtype()),
            Self::Number(number) => Ok(match (dtype::kind(dtype), number) {
                (Kind::Boolean, _) | (Kind::Unsigned | Kind::Signed, Number::Float(_)) => number.dtype(),
                _ => dtype,
            }),
        }
    }

    pub fn common_dtype(self, other: Self) -> Outcome<DType> {
        match (self, other) {
            (Self::Array(array), other) | (other, Self::Array(array)) => other.meeting(array.dtype()),
            (Self::Number(number), other) => other.meeting(number.dtype()),
        }
    }

    /// Its values, to be written into `target`. They may be rounded or narrowed, but stay within their kind.
    pub fn written_to(self, target: &Var) -> Outcome<Expr> {
        check_untracked(self.requires_grad() || target.requires_grad())?;
        let dtype = target.dtype();
        if let Self::Array(array) = self
            && dtype::kind(array.dtype()) > dtype::kind(dtype)
            && (array.dtype().is_float() || dtype == DType::Bool)
        {
            let [from, to] = [array.dtype(), dtype].map(dtype::name);
            raise!(PyTypeError, "{from} cannot be written to {to}; cast it with `astype`");
        }
        Ok(self.to_plain(dtype))
    }
}

/// Fails if a write in place involves an array that has a gradient.
pub fn check_untracked(is_tracked: bool) -> Outcome<()> {
    if is_tracked {
        raise!(
            PyRuntimeError,
            "a write in place cannot carry a gradient. Make a new array, as in `x = x + y`, or `detach()` both sides"
        );
    }
    Ok(())
}

/// One integer or a sequence of them, such as a shape.
pub struct Ints(pub Vec<i64>);

impl FromPyObject<'_, '_> for Ints {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        object.extract().map(|one| vec![one]).or_else(|_| object.extract()).map(Self)
    }
}
