//! The class `SparseArray`, the functions that build one, and the products whose factors may be of either kind.

use lockstride::{
    Compressed, DType as Inner, MatmulOptions, Result, SparseTensor, Tensor,
    autograd::{SparseVar, Var},
};
use pyo3::{IntoPyObjectExt, prelude::*, pyclass::CompareOp, types::PyTuple};

use crate::{
    array::Array,
    call::{self, Outcome, functions, raise, run},
    device::{Choice, Device},
    dtype::{self, DEFAULT_FLOAT, DType},
    operand::{Ints, Operand},
    ops::{index, promoted},
};

/// A dense or a sparse array as an argument.
#[derive(Clone, Copy)]
pub enum Factor<'a> {
    Dense(&'a Var),
    Sparse(&'a SparseVar),
}

impl<'a> FromPyObject<'a, '_> for Factor<'a> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, '_, PyAny>) -> PyResult<Self> {
        match (object.cast::<Array>(), object.cast::<SparseArray>()) {
            (Ok(array), _) => Ok(Self::Dense(array.get())),
            (_, Ok(array)) => Ok(Self::Sparse(&array.get().0)),
            _ => raise!(
                PyTypeError,
                "a dense or sparse lockstride array is needed, not {}",
                object.get_type().fully_qualified_name()?
            ),
        }
    }
}

/// A dense or a sparse array as a result.
#[derive(IntoPyObject)]
#[allow(clippy::large_enum_variant, reason = "it only carries a result to Python")]
pub enum Either {
    Dense(Array),
    Sparse(SparseArray),
}

macro_rules! either_from {
    ($($type:ty => $variant:ident),+) => {$(
        impl From<$type> for Either {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}
either_from!(Var => Dense, Tensor => Dense, SparseVar => Sparse, SparseTensor => Sparse);

/// `a @ b`, in the dtype that the two promote to.
pub fn dense_times(a: &Var, b: Factor<'_>, fused: bool) -> Outcome<Var> {
    let options = MatmulOptions::new().fused(fused);
    Ok(match b {
        Factor::Dense(b) => {
            let both = promoted(&[a, b])?;
            if fused { both[0].matmul_with(&both[1], options)? } else { both[0].matmul(&both[1])? }
        }
        Factor::Sparse(b) => {
            let dtype = dtype::promote(a.dtype(), b.dtype())?;
            a.to_dtype(dtype)?.matmul_with(&b.to_dtype(dtype)?, options)?
        }
    })
}

/// `a @ b` for a sparse `a`, in the dtype that the two promote to.
pub fn sparse_times(a: &SparseVar, b: Factor<'_>) -> Outcome<Either> {
    Ok(match b {
        Factor::Dense(b) => {
            let dtype = dtype::promote(a.dtype(), b.dtype())?;
            a.to_dtype(dtype)?.matmul(&b.to_dtype(dtype)?)?.into()
        }
        Factor::Sparse(b) => {
            let dtype = dtype::promote(a.dtype(), b.dtype())?;
            a.to_dtype(dtype)?.sparse_matmul(&b.to_dtype(dtype)?)?.into()
        }
    })
}

/// An immutable array that stores only some of its entries, with duplicates summed. It may be a batch of matrices.
///
/// What a product needs of its pattern is built on first use, and shared with its transposes and with new values on that pattern.
#[pyclass(frozen, mapping, weakref, module = "lockstride.sparse")]
pub struct SparseArray(pub SparseVar);

impl From<SparseVar> for SparseArray {
    fn from(variable: SparseVar) -> Self {
        Self(variable)
    }
}

impl From<SparseTensor> for SparseArray {
    fn from(tensor: SparseTensor) -> Self {
        Self(SparseVar::constant(&tensor))
    }
}

impl SparseArray {
    fn map<T: Into<R>, R: Send>(&self, py: Python<'_>, op: impl FnOnce(&SparseVar) -> Result<T> + Send) -> PyResult<R> {
        run(py, || Ok(op(&self.0)?.into()))
    }

    /// Runs `op` on this array in the dtype that it promotes to with `other`, and passes that dtype too.
    fn meeting<T: Into<R>, R: Send>(
        &self,
        py: Python<'_>,
        other: impl FnOnce(Inner) -> Outcome<Inner> + Send,
        op: impl FnOnce(SparseVar, Inner) -> Result<T> + Send,
    ) -> PyResult<R> {
        run(py, || {
            let dtype = other(self.0.dtype())?;
            Ok(op(self.0.to_dtype(dtype)?, dtype)?.into())
        })
    }

    fn reduce(
        &self,
        py: Python<'_>,
        axis: Option<Ints>,
        op: impl FnOnce(&SparseVar, &[i64]) -> Result<Var> + Send,
    ) -> PyResult<Array> {
        let axes = axis.map_or_else(|| (0..self.0.rank() as i64).collect(), |axes| axes.0);
        self.map(py, |x| op(x, &axes))
    }

    fn compressed(
        &self,
        py: Python<'_>,
        convert: fn(&SparseTensor) -> Result<Compressed>,
    ) -> PyResult<(Array, Array, Array)> {
        if self.0.requires_grad() {
            raise!(PyRuntimeError, "this use of the array would lose its gradient; call `detach()` first");
        }
        self.map(py, |x| {
            convert(x.value()).map(|lists| (lists.pointers.into(), lists.indices.into(), lists.values.into()))
        })
    }
}

fn with(other: Inner) -> impl FnOnce(Inner) -> Outcome<Inner> {
    move |own| dtype::promote(own, other)
}

/// Without this, Python would compare the objects' identities, and take every sparse array for true.
pub fn refuse_comparison<T>() -> PyResult<T> {
    raise!(PyTypeError, "a sparse array has no comparisons and no truth value; use its `indices` and `values`")
}

/// Calls a function of the module that converts to and from other libraries.
fn in_python<'py>(
    name: &str,
    arguments: impl pyo3::call::PyCallArgs<'py>,
    py: Python<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    call::from_python(py, "_exchange", name)?.call1(arguments)
}

#[pymethods]
impl SparseArray {
    /// The size of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The number of dimensions.
    #[getter]
    fn ndim(&self) -> usize {
        self.0.rank()
    }

    /// The number of stored entries.
    #[getter]
    fn nnz(&self) -> usize {
        self.0.nnz()
    }

    /// The type of the values.
    #[getter]
    fn dtype(&self) -> DType {
        DType(self.0.dtype())
    }

    /// The device that holds the entries.
    #[getter]
    fn device(&self) -> Device {
        self.0.device().into()
    }

    /// Whether it depends on a variable.
    #[getter]
    fn requires_grad(&self) -> bool {
        self.0.requires_grad()
    }

    /// The transpose of a matrix. It touches no entry.
    #[getter(T)]
    fn transposed(&self, py: Python<'_>) -> PyResult<Self> {
        self.map(py, SparseVar::t)
    }

    /// The transpose of each matrix in a batch. It touches no entry.
    #[getter(mT)]
    fn each_transposed(&self, py: Python<'_>) -> PyResult<Self> {
        self.map(py, |x| x.transpose(-2, -1))
    }

    /// Reorders the axes. It touches no entry.
    #[pyo3(signature = (axes, /))]
    fn permute_dims(&self, py: Python<'_>, axes: Ints) -> PyResult<Self> {
        self.map(py, |x| x.permute(&axes.0[..]))
    }

    /// The entries' coordinates, of shape `[ndim, nnz]` and in row-major order.
    fn indices(&self, py: Python<'_>) -> PyResult<Array> {
        self.map(py, SparseVar::indices)
    }

    /// A copy of the entries' values, in the order of `indices`.
    fn values(&self, py: Python<'_>) -> PyResult<Array> {
        self.map(py, SparseVar::values)
    }

    /// The same pattern with other values, which are one number or in the order of `indices`. An array `[sets, nnz]` gives a batch.
    #[pyo3(signature = (values, /))]
    fn with_values(&self, py: Python<'_>, values: Operand<'_>) -> PyResult<Self> {
        self.map(py, |x| match values {
            Operand::Array(values) if values.rank() > 1 => x.with_batched_values(values),
            Operand::Array(values) => x.with_values(values),
            number => x.with_values(number.to_expr(x.dtype())),
        })
    }

    /// The same values as a constant, through which no gradient flows.
    fn detach(&self) -> Self {
        Self(self.0.detach())
    }

    /// Has `backward` keep the gradient of this intermediate result.
    fn retain_grad(&self) {
        self.0.retain_grad();
    }

    /// The same pattern with its values cast.
    #[pyo3(signature = (dtype, /))]
    fn astype(&self, py: Python<'_>, dtype: DType) -> PyResult<Self> {
        self.map(py, |x| x.to_dtype(dtype.0))
    }

    /// The same array on `device`.
    #[pyo3(signature = (device, /))]
    fn to_device(&self, py: Python<'_>, device: Choice) -> PyResult<Self> {
        self.map(py, |x| x.to_device(&device.open()?))
    }

    /// A dense array, with zeros for the absent entries.
    fn to_dense(&self, py: Python<'_>) -> PyResult<Array> {
        self.map(py, SparseVar::to_dense)
    }

    /// The pointers, columns and values of compressed rows. The rows of all batches are numbered in one sequence.
    fn to_csr(&self, py: Python<'_>) -> PyResult<(Array, Array, Array)> {
        self.compressed(py, SparseTensor::to_csr)
    }

    /// The pointers, rows and values of compressed columns.
    fn to_csc(&self, py: Python<'_>) -> PyResult<(Array, Array, Array)> {
        self.compressed(py, SparseTensor::to_csc)
    }

    /// A matrix as SciPy's `csr_array`, and any other rank as its `coo_array`.
    fn to_scipy<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        in_python("to_scipy", (this,), this.py())
    }

    /// The slices at `indices` along an axis, which may repeat. A single integer also removes that axis.
    #[pyo3(signature = (indices, /, *, axis = 0))]
    fn take(&self, indices: &Bound<'_, PyAny>, axis: i64) -> PyResult<Self> {
        match indices.cast::<Array>().map(Bound::get) {
            Ok(array) => self.map(indices.py(), |x| x.index_select(axis, &index(array)?)),
            Err(_) => indices.extract().and_then(|one: i64| self.map(indices.py(), |x| x.select(axis, one))),
        }
    }

    /// A diagonal of each matrix, as a dense array.
    #[pyo3(signature = (offset = 0))]
    fn diagonal(&self, py: Python<'_>, offset: i64) -> PyResult<Array> {
        self.map(py, |x| x.diagonal(offset, -2, -1))
    }

    /// The sum of the stored entries, as a dense array. It is 0 where there are none.
    #[pyo3(signature = (axis = None, *, keepdims = false))]
    fn sum(&self, py: Python<'_>, axis: Option<Ints>, keepdims: bool) -> PyResult<Array> {
        self.reduce(py, axis, |x, axes| x.sum(axes, keepdims))
    }

    /// The mean of the stored entries, as a dense array. It is 0 where there are none.
    #[pyo3(signature = (axis = None, *, keepdims = false))]
    fn stored_mean(&self, py: Python<'_>, axis: Option<Ints>, keepdims: bool) -> PyResult<Array> {
        self.reduce(py, axis, |x, axes| x.mean(axes, keepdims))
    }

    /// The largest of the stored entries, as a dense array. It is 0 where there are none.
    #[pyo3(signature = (axis = None, *, keepdims = false))]
    fn stored_max(&self, py: Python<'_>, axis: Option<Ints>, keepdims: bool) -> PyResult<Array> {
        self.reduce(py, axis, |x, axes| x.amax(axes, keepdims))
    }

    /// The smallest of the stored entries, as a dense array. It is 0 where there are none.
    #[pyo3(signature = (axis = None, *, keepdims = false))]
    fn stored_min(&self, py: Python<'_>, axis: Option<Ints>, keepdims: bool) -> PyResult<Array> {
        self.reduce(py, axis, |x, axes| x.amin(axes, keepdims))
    }

    /// The softmax of the stored entries along an axis.
    #[pyo3(signature = (axis = -1), text_signature = "($self, axis=-1)")]
    fn softmax(&self, py: Python<'_>, axis: i64) -> PyResult<Self> {
        self.map(py, |x| x.softmax(axis))
    }

    /// The logarithm of `softmax`.
    #[pyo3(signature = (axis = -1), text_signature = "($self, axis=-1)")]
    fn log_softmax(&self, py: Python<'_>, axis: i64) -> PyResult<Self> {
        self.map(py, |x| x.log_softmax(axis))
    }

    /// As `@`, but each row's terms are combined by `"sum"`, `"prod"`, `"mean"`, `"amax"` or `"amin"`.
    #[pyo3(signature = (dense, /, reduce))]
    fn matmul_reduce(&self, py: Python<'_>, dense: &Array, reduce: &str) -> PyResult<Array> {
        self.meeting(py, with(dense.dtype()), |x, dtype| x.matmul_reduce(&dense.to_dtype(dtype)?, reduce.parse()?))
    }

    /// The entries of `left @ right` that lie on this pattern.
    #[pyo3(signature = (left, right, /))]
    fn sampled_matmul(&self, py: Python<'_>, left: &Array, right: &Array) -> PyResult<Self> {
        run(py, || {
            let both = promoted(&[left, right])?;
            Ok(self.0.sampled_matmul(&both[0], &both[1])?.into())
        })
    }

    /// `self @ x`. With it, SciPy's iterative solvers take this array as a linear operator.
    #[pyo3(signature = (x, /))]
    fn matvec<'py>(this: &Bound<'py, Self>, x: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        this.matmul(x)
    }

    /// `self.T @ x`.
    #[pyo3(signature = (x, /))]
    fn rmatvec<'py>(this: &Bound<'py, Self>, x: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        this.getattr("T")?.matmul(x)
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        call::from_python(this.py(), "sparse", "_indexed")?.call1((this, key))
    }

    fn __richcmp__(&self, _other: Py<PyAny>, _op: CompareOp) -> PyResult<()> {
        refuse_comparison()
    }

    fn __bool__(&self) -> PyResult<bool> {
        refuse_comparison()
    }

    fn __matmul__<'py>(this: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (this.py(), &this.get().0);
        match other.extract() {
            Ok(factor) => run(py, || sparse_times(own, factor))?.into_bound_py_any(py),
            Err(_) => in_python("product_with_numpy", (this, other, false), py),
        }
    }

    fn __rmatmul__<'py>(this: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        in_python("product_with_numpy", (this, other, true), this.py())
    }

    fn __add__(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        self.meeting(py, with(other.0.dtype()), |x, dtype| x.add(&other.0.to_dtype(dtype)?))
    }

    fn __sub__(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        self.meeting(py, with(other.0.dtype()), |x, dtype| x.sub(&other.0.to_dtype(dtype)?))
    }

    fn __mul__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.meeting(py, |own| other.meeting(own), |x, dtype| x.mul(other.to_expr(dtype)))
    }

    fn __rmul__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        self.__mul__(py, other)
    }

    fn __truediv__(&self, py: Python<'_>, other: Operand<'_>) -> PyResult<Self> {
        let floats = |own| other.meeting(own).map(|dtype| if dtype.is_float() { dtype } else { DEFAULT_FLOAT });
        self.meeting(py, floats, |x, dtype| x.div(other.to_expr(dtype)))
    }

    fn __neg__(&self, py: Python<'_>) -> PyResult<Self> {
        self.map(py, SparseVar::neg)
    }

    #[pyo3(signature = (*_arguments, **_options))]
    fn __array__(&self, _arguments: Py<PyAny>, _options: Option<Py<PyAny>>) -> PyResult<()> {
        raise!(PyTypeError, "a sparse array does not turn dense unasked; call `to_dense` or `to_scipy`")
    }

    /// NumPy's operators leave a product with this array to it.
    #[classattr]
    fn __array_ufunc__() -> Option<bool> {
        None
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        in_python("reduce_sparse", (this,), this.py())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (shape, dtype, device) = (self.shape(py)?, dtype::name(self.0.dtype()), self.device().__str__());
        let tracked = if self.0.requires_grad() { ", requires_grad=True" } else { "" };
        Ok(format!("SparseArray(shape={shape}, nnz={}, dtype={dtype}, device='{device}'{tracked})", self.nnz()))
    }
}

fn vars(arrays: &[Py<SparseArray>]) -> Vec<&SparseVar> {
    arrays.iter().map(|array| &array.get().0).collect()
}

functions! {
    /// A sparse array of the coordinates `[ndim, count]`, in any order, and their values.
    fn from_coo(indices: &Array, values: &Array, shape: Ints) -> SparseArray {
        SparseVar::from_coo(&index(indices)?, values, &shape.0[..])
    }

    /// A sparse array of compressed rows. The rows of all batches are numbered in one sequence.
    fn from_csr(pointers: &Array, columns: &Array, values: &Array, shape: Ints) -> SparseArray {
        SparseVar::from_csr(&index(pointers)?, &index(columns)?, values, &shape.0[..])
    }

    /// A sparse array of compressed columns.
    fn from_csc(pointers: &Array, rows: &Array, values: &Array, shape: Ints) -> SparseArray {
        SparseVar::from_csc(&index(pointers)?, &index(rows)?, values, &shape.0[..])
    }

    /// The elements of a dense array that are not zero.
    #[pyo3(signature = (x, /))]
    fn from_dense(x: &Array) -> SparseArray { x.to_sparse() }

    /// The one-hot encoding of whole numbers, with one more axis for their classes.
    #[pyo3(signature = (codes, classes, /, *, dtype = None))]
    fn one_hot(codes: &Array, classes: i64, dtype: Option<DType>) -> SparseArray {
        SparseTensor::one_hot(codes.value(), classes, dtype.map_or(DEFAULT_FLOAT, |dtype| dtype.0))
    }

    fn sparse_eye(n: i64, dtype: Option<DType>, device: Option<Choice>) -> SparseArray {
        SparseTensor::eye(n, dtype.map_or(DEFAULT_FLOAT, |dtype| dtype.0), &Choice::or_cpu(device)?)
    }

    fn sparse_stack(arrays: Vec<Py<SparseArray>>, axis: i64) -> SparseArray { SparseVar::stack(&vars(&arrays), axis) }

    /// Sparse matrices of any shapes, along the diagonal of one.
    #[pyo3(signature = (matrices, /))]
    fn block_diag(matrices: Vec<Py<SparseArray>>) -> SparseArray { SparseVar::block_diag(&vars(&matrices)) }
}
