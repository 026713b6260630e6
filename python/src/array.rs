//! The class `Array`: its attributes and operators. The modules that it calls do the work.

use std::{ffi::c_int, ops::Deref};

use lockstride::{
    Tensor,
    autograd::{BackwardOptions, Var},
};
use pyo3::{
    IntoPyObjectExt, ffi,
    prelude::*,
    pyclass::CompareOp,
    types::{PyComplex, PyFloat, PyInt, PyNone, PyTuple},
};

use crate::{
    autograd::Gradients,
    buffer,
    call::{self, Outcome, raise, run},
    device::{Choice, Device},
    dlpack,
    dtype::{self, DType},
    elementwise::{Binary, binary, comparison, floor_division},
    indexing::Key,
    lists,
    operand::{Operand, check_untracked},
    sparse::{self, Factor},
};

/// A strided view of elements on a device, as the Python array API standard describes it. `asarray` makes one.
///
/// An array that comes from `autograd.variable`, or is computed from one, also remembers how, so that `backward` can follow that.
#[pyclass(frozen, weakref, module = "lockstride")]
pub struct Array(pub Var);

impl Deref for Array {
    type Target = Var;

    fn deref(&self) -> &Var {
        &self.0
    }
}

impl From<Var> for Array {
    fn from(variable: Var) -> Self {
        Self(variable)
    }
}

impl From<Tensor> for Array {
    fn from(tensor: Tensor) -> Self {
        Self(Var::constant(&tensor))
    }
}

impl Array {
    /// The tensor, for a use that no gradient can follow.
    pub fn untracked(&self) -> PyResult<&Tensor> {
        if self.0.requires_grad() {
            raise!(PyRuntimeError, "this use of the array would lose its gradient; call `detach()` first");
        }
        Ok(self.value())
    }

    fn operand(&self) -> Operand<'_> {
        Operand::Array(self)
    }

    fn with(&self, py: Python<'_>, function: Binary, other: Operand<'_>) -> PyResult<Self> {
        run(py, || function.apply(self.operand(), other).map(Self))
    }

    fn reflected(&self, py: Python<'_>, function: Binary, other: Operand<'_>) -> PyResult<Self> {
        run(py, || function.apply(other, self.operand()).map(Self))
    }

    fn update(&self, py: Python<'_>, function: Binary, other: Operand<'_>) -> PyResult<()> {
        run(py, || function.update(self, other))
    }

    fn unary(&self, py: Python<'_>, function: fn(&Var) -> lockstride::Result<Var>) -> PyResult<Self> {
        run(py, || Ok(Self(function(self)?)))
    }

    fn floor_division(&self, other: Operand<'_>) -> Binary {
        floor_division(other.meeting(self.0.dtype()).unwrap_or(self.0.dtype()))
    }

    fn check_matrix(&self, name: &str, is_right: bool) -> Outcome<()> {
        if !is_right {
            raise!(PyValueError, "`{name}` does not suit shape {:?}; `permute_dims` takes any", self.0.shape());
        }
        Ok(())
    }
}

#[pymethods]
impl Array {
    /// The size of each dimension.
    #[getter]
    fn get_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// How many elements apart the neighbours along each dimension lie. A stride may be 0 or negative.
    #[getter]
    fn get_strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.strides())
    }

    /// The number of dimensions.
    #[getter]
    fn get_ndim(&self) -> usize {
        self.rank()
    }

    /// The number of elements.
    #[getter]
    fn get_size(&self) -> usize {
        self.numel()
    }

    /// The type of the elements.
    #[getter]
    fn get_dtype(&self) -> DType {
        DType(self.0.dtype())
    }

    /// The device that holds the elements.
    #[getter]
    fn get_device(&self) -> Device {
        self.0.device().into()
    }

    /// Whether it depends on a variable.
    #[getter]
    fn get_requires_grad(&self) -> bool {
        self.0.requires_grad()
    }

    /// Whether it views another library's memory that may not be written.
    #[getter]
    fn get_is_read_only(&self) -> bool {
        self.value().is_read_only()
    }

    /// The transpose of a matrix, as a view.
    #[getter(T)]
    fn transposed(&self, py: Python<'_>) -> PyResult<Self> {
        run(py, || self.check_matrix("T", self.rank() == 2).and_then(|()| Ok(Self(self.t()?))))
    }

    /// The transpose of each matrix in a batch, as a view.
    #[getter(mT)]
    fn each_transposed(&self, py: Python<'_>) -> PyResult<Self> {
        run(py, || self.check_matrix("mT", self.rank() >= 2).and_then(|()| Ok(Self(self.transpose(-2, -1)?))))
    }

    /// The same values on `device`. It is a view if they are there already.
    #[pyo3(name = "to_device", signature = (device, /, *, stream = None))]
    fn moved(&self, py: Python<'_>, device: Choice, stream: Option<Py<PyAny>>) -> PyResult<Self> {
        if stream.is_some() {
            raise!(PyValueError, "each device has one stream of its own, so `stream` must be None");
        }
        run(py, || Ok(Self(self.0.to_device(&device.open()?)?)))
    }

    /// The SHA-256 of the dtype, the shape and the elements, in hexadecimal. It is the same on every device, and in Rust.
    #[pyo3(name = "digest")]
    fn hexadecimal_digest(&self, py: Python<'_>) -> PyResult<String> {
        run(py, || Ok(self.0.digest()?.to_string()))
    }

    /// The elements as nested lists of Python's numbers.
    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        lists::to_lists(py, self.value())
    }

    /// The only element, as a Python number.
    #[pyo3(name = "item")]
    fn number<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if self.numel() != 1 {
            raise!(PyValueError, "shape {:?} holds {} elements, not 1", self.0.shape(), self.numel());
        }
        lists::to_lists(py, &run(py, || Ok(self.value().view(())?))?)
    }

    /// A view through which no gradient flows.
    #[pyo3(name = "detach")]
    fn detached(&self) -> Self {
        Self(self.0.detach())
    }

    /// Has `backward` keep the gradient of this intermediate result.
    #[pyo3(name = "retain_grad")]
    fn keep_gradient(&self) {
        self.0.retain_grad();
    }

    /// The gradients of this array with respect to its variables. Unless it has one element, it needs its own `gradient`.
    #[pyo3(name = "backward", signature = (gradient = None, *, retain_graph = false))]
    fn gradients(&self, py: Python<'_>, gradient: Option<&Self>, retain_graph: bool) -> PyResult<Gradients> {
        run(py, || {
            let options = BackwardOptions::new().retain_graph(retain_graph);
            let gradient = gradient.map(Self::untracked).transpose()?;
            Ok(self.backward_with(gradient.map_or(options, |gradient| options.gradient(gradient)))?.into())
        })
    }

    #[pyo3(signature = (*, api_version = None))]
    fn __array_namespace__<'py>(&self, py: Python<'py>, api_version: Option<&str>) -> PyResult<Bound<'py, PyModule>> {
        match api_version {
            None | Some("2021.12" | "2022.12" | "2023.12" | "2024.12" | "2025.12") => py.import("lockstride"),
            Some(other) => {
                raise!(PyValueError, "the versions of the standard up to 2025.12 are supported, not {other:?}")
            }
        }
    }

    /// NumPy's functions and operators refuse these arrays, where they would silently compute with NumPy's bits.
    #[classattr]
    fn __array_ufunc__() -> Option<bool> {
        None
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Py<PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        call::from_python(this.py(), "_exchange", "to_numpy")?.call1((this, dtype, copy))
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        dlpack::export(py, self, stream, max_version, dl_device, copy)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::device_of(self.0.device())
    }

    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        // SAFETY: Python passes a view to fill.
        buffer::export(this, unsafe { &mut *view }, flags)
    }

    unsafe fn __releasebuffer__(&self, view: *mut ffi::Py_buffer) {
        // SAFETY: `__getbuffer__` filled it.
        unsafe { buffer::release(&mut *view) }
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        call::from_python(this.py(), "_exchange", "reduce_array")?.call1((this,))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        // The library prints `tensor(ELEMENTS, …)`, with names of its own after the elements.
        let printed = run(py, || Ok(self.0.to_string()))?;
        let Some(inner) = printed.strip_prefix("tensor(") else { return Ok(printed) };
        let end = if self.numel() > 0 { inner.rfind(']').map(|at| at + 1) } else { None };
        let elements = inner[..end.or(inner.find([',', ')'])).unwrap_or(inner.len())].replace("\n ", "\n");
        let shape = if self.numel() == 0 { format!(", shape={}", self.get_shape(py)?) } else { String::new() };
        let (dtype, device) = (dtype::name(self.0.dtype()), self.get_device().__str__());
        let tracked = if self.0.requires_grad() { ", requires_grad=True" } else { "" };
        Ok(format!("Array({elements}{shape}, dtype={dtype}, device='{device}'{tracked})"))
    }

    /// Points a user of NumPy's or PyTorch's methods to the standard's functions.
    fn __getattr__(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        if !name.starts_with('_') && py.import("lockstride")?.getattr(name).is_ok_and(|found| found.is_callable()) {
            raise!(PyAttributeError, "an array has no method `{name}`, but there is `lockstride.{name}`");
        }
        raise!(PyAttributeError, "'lockstride.Array' object has no attribute '{name}'")
    }

    fn __copy__(&self, py: Python<'_>) -> PyResult<Self> {
        self.unary(py, Var::copy)
    }

    fn __format__<'py>(this: &Bound<'py, Self>, spec: &str) -> PyResult<Bound<'py, PyAny>> {
        match spec {
            "" => Ok(this.repr()?.into_any()),
            _ => this.get().number(this.py())?.call_method1("__format__", (spec,)),
        }
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        self.number(py)?.is_truthy()
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.get_type::<PyInt>().call1((self.number(py)?,))
    }

    fn __float__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.get_type::<PyFloat>().call1((self.number(py)?,))
    }

    fn __complex__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.get_type::<PyComplex>().call1((self.number(py)?,))
    }

    fn __index__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if self.rank() > 0 || dtype::integer_range(self.0.dtype()).is_none() {
            raise!(PyTypeError, "only an integer array with no dimensions is an index");
        }
        self.number(py)
    }

    fn __len__(&self) -> PyResult<usize> {
        match self.0.shape() {
            [] => raise!(PyTypeError, "an array with no dimensions has no length"),
            [first, ..] => Ok(*first),
        }
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let builtins = this.py().import("builtins")?;
        builtins.call_method1("map", (this.getattr("__getitem__")?, builtins.call_method1("range", (this.len()?,))?))
    }

    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        let parsed = Key::parse(key, self)?;
        run(key.py(), || parsed.get(self).map(Self))
    }

    fn __setitem__(&self, key: &Bound<'_, PyAny>, value: Operand<'_>) -> PyResult<()> {
        let parsed = Key::parse(key, self)?;
        run(key.py(), || parsed.set(self, value))
    }

    fn __richcmp__<'py>(&self, other: &Bound<'py, PyAny>, op: CompareOp) -> PyResult<Bound<'py, PyAny>> {
        let function = comparison(op);
        let py = other.py();
        match other.extract() {
            Ok(other) => self.with(py, function, other)?.into_bound_py_any(py),
            // Python would compare the identities, and call another library's equal array unequal.
            Err(why) if other.hasattr("__array__")? || other.hasattr("append")? => Err(why),
            Err(_) => Ok(py.NotImplemented().into_bound(py)),
        }
    }

    fn __matmul__(&self, py: Python<'_>, other: Factor<'_>) -> PyResult<Self> {
        run(py, || sparse::dense_times(self, other, false).map(Self))
    }

    fn __rmatmul__(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        other.__matmul__(py, Factor::Dense(self))
    }

    fn __imatmul__(&self, py: Python<'_>, other: Factor<'_>) -> PyResult<()> {
        run(py, || {
            let product = sparse::dense_times(self, other, false)?;
            check_untracked(product.requires_grad())?;
            if product.shape() != self.0.shape() {
                raise!(PyValueError, "the product has shape {:?}, and the array {:?}", product.shape(), self.0.shape());
            }
            Ok(self.value().assign(Operand::Array(&product).written_to(self)?)?)
        })
    }

    fn __neg__(&self, py: Python<'_>) -> PyResult<Self> {
        self.unary(py, Var::neg)
    }

    fn __pos__(&self, py: Python<'_>) -> PyResult<Self> {
        self.unary(py, Var::copy)
    }

    fn __abs__(&self, py: Python<'_>) -> PyResult<Self> {
        self.unary(py, Var::abs)
    }

    fn __invert__(&self, py: Python<'_>) -> PyResult<Self> {
        self.unary(py, Var::bitwise_not)
    }

    fn __floordiv__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, self.floor_division(other), other)
    }

    fn __rfloordiv__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, self.floor_division(other), other)
    }

    fn __ifloordiv__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, self.floor_division(other), other)
    }

    fn __pow__(&self, py: Python<'_>, other: Operand<'_>, _modulus: Option<Bound<'_, PyNone>>) -> PyResult<Self> {
        self.with(py, binary::pow, other)
    }

    fn __rpow__(&self, py: Python<'_>, other: Operand<'_>, _modulus: Option<Bound<'_, PyNone>>) -> PyResult<Self> {
        self.reflected(py, binary::pow, other)
    }

    fn __ipow__(&self, py: Python<'_>, other: Operand<'_>, _modulus: Option<Bound<'_, PyNone>>) -> PyResult<()> {
        self.update(py, binary::pow, other)
    }

    fn __add__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::add, other)
    }

    fn __radd__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::add, other)
    }

    fn __iadd__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::add, other)
    }

    fn __sub__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::subtract, other)
    }

    fn __rsub__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::subtract, other)
    }

    fn __isub__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::subtract, other)
    }

    fn __mul__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::multiply, other)
    }

    fn __rmul__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::multiply, other)
    }

    fn __imul__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::multiply, other)
    }

    fn __truediv__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::divide, other)
    }

    fn __rtruediv__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::divide, other)
    }

    fn __itruediv__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::divide, other)
    }

    fn __mod__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::remainder, other)
    }

    fn __rmod__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::remainder, other)
    }

    fn __imod__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::remainder, other)
    }

    fn __and__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::bitwise_and, other)
    }

    fn __rand__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::bitwise_and, other)
    }

    fn __iand__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::bitwise_and, other)
    }

    fn __or__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::bitwise_or, other)
    }

    fn __ror__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::bitwise_or, other)
    }

    fn __ior__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::bitwise_or, other)
    }

    fn __xor__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::bitwise_xor, other)
    }

    fn __rxor__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::bitwise_xor, other)
    }

    fn __ixor__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::bitwise_xor, other)
    }

    fn __lshift__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::bitwise_left_shift, other)
    }

    fn __rlshift__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::bitwise_left_shift, other)
    }

    fn __ilshift__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::bitwise_left_shift, other)
    }

    fn __rshift__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.with(py, binary::bitwise_right_shift, other)
    }

    fn __rrshift__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.reflected(py, binary::bitwise_right_shift, other)
    }

    fn __irshift__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<()> {
        self.update(py, binary::bitwise_right_shift, other)
    }
}
