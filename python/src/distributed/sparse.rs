//! The class `ShardedSparseArray`.

use lockstride::{Result, autograd::Var, distributed::ShardedSparse};
use pyo3::{prelude::*, pyclass::CompareOp, types::PyTuple};

use super::{
    Group, ShardedArray, check_constant,
    dense::{Dense, cast, dense_result},
};
use crate::{
    call::{callback, run},
    dtype::{self, DType},
    sparse::{SparseArray, refuse_comparison},
};

/// A sparse matrix or a batch of them, split along one axis among the members of a group. It follows the rules of `ShardedArray`.
///
/// `a @ x` sends only the rows of a sharded `x` that each member needs, which it works out once for each pattern.
#[pyclass(frozen, module = "lockstride.distributed")]
pub struct ShardedSparseArray(pub ShardedSparse<Var>);

impl From<ShardedSparse<Var>> for ShardedSparseArray {
    fn from(sharded: ShardedSparse<Var>) -> Self {
        Self(sharded)
    }
}

impl From<ShardedSparse> for ShardedSparseArray {
    fn from(sharded: ShardedSparse) -> Self {
        Self(ShardedSparse::constant(&sharded))
    }
}

impl ShardedSparseArray {
    fn apply<T: Into<R>, R: Send>(
        &self,
        py: Python<'_>,
        op: impl FnOnce(&ShardedSparse<Var>) -> Result<T> + Send,
    ) -> PyResult<R> {
        run(py, || Ok(op(&self.0)?.into()))
    }
}

#[pymethods]
impl ShardedSparseArray {
    /// This member's shard, whose indices along the split axis count from the start of its range.
    #[getter]
    fn local(&self) -> SparseArray {
        self.0.local().clone().into()
    }

    /// The size of each dimension of the whole array.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The type of the values.
    #[getter]
    fn dtype(&self) -> DType {
        DType(self.0.dtype())
    }

    /// The number of dimensions.
    #[getter]
    fn ndim(&self) -> usize {
        self.0.shape().len()
    }

    /// Whether it depends on a variable.
    #[getter]
    fn requires_grad(&self) -> bool {
        self.0.local().requires_grad()
    }

    /// The axis that is split.
    #[getter]
    fn split_axis(&self) -> usize {
        self.0.split_dim()
    }

    /// For each rank, where its indices along that axis start and end.
    #[getter]
    fn ranges(&self) -> Vec<(usize, usize)> {
        self.0.ranges().iter().map(|range| (range.start, range.end)).collect()
    }

    /// The group that holds it.
    #[getter]
    fn group(&self) -> Group {
        Group(self.0.group().clone())
    }

    /// The transpose of each matrix, split along the same axis. It is a method, since all members must take part.
    fn matrix_transpose(&self, py: Python<'_>) -> PyResult<Self> {
        self.apply(py, ShardedSparse::t)
    }

    /// The same values, through which no gradient flows.
    fn detach(&self) -> Self {
        self.0.detach().into()
    }

    /// Gives every member the whole array.
    fn to_whole(&self, py: Python<'_>) -> PyResult<SparseArray> {
        run(py, || {
            check_constant(self.0.local().requires_grad(), self.0.group())?;
            Ok(self.0.detach().to_whole()?.into())
        })
    }

    /// Moves the entries to cuts along `axis` that give each member about as many.
    fn reshard(&self, py: Python<'_>, axis: i64) -> PyResult<Self> {
        self.apply(py, |x| x.reshard(axis))
    }

    /// As `ShardedArray.map`, with a sparse result of the same shape.
    #[pyo3(signature = (function, /))]
    fn map(&self, py: Python<'_>, function: Py<PyAny>) -> PyResult<Self> {
        let call = |py: Python<'_>, own| {
            Ok(function.call1(py, (SparseArray(own),))?.cast_bound::<SparseArray>(py)?.get().0.clone())
        };
        self.apply(py, |x| x.map(|own| callback(|py| call(py, own.clone()))))
    }

    /// As `ShardedArray.map`, with a dense result, such as the sums of the rows.
    #[pyo3(signature = (function, /))]
    fn map_to_dense(&self, py: Python<'_>, function: Py<PyAny>) -> PyResult<ShardedArray> {
        self.apply(py, |x| x.map_to_dense(|own| dense_result(&function, vec![own.clone().into()])))
    }

    /// A diagonal of each matrix, as a dense array.
    #[pyo3(signature = (offset = 0))]
    fn diagonal(&self, py: Python<'_>, offset: i64) -> PyResult<ShardedArray> {
        self.apply(py, |x| x.diagonal(offset))
    }

    /// The entries' coordinates `[ndim, nnz]`, in row-major order. The array must be split along its first axis.
    fn indices(&self, py: Python<'_>) -> PyResult<ShardedArray> {
        self.apply(py, ShardedSparse::indices)
    }

    /// The entries' values, in the order of `indices`. A batch from `with_values` gives `[sets, nnz]`.
    fn values(&self, py: Python<'_>) -> PyResult<ShardedArray> {
        self.apply(py, ShardedSparse::values)
    }

    /// The same pattern with other values, in the shape of `values`. For an array that is split along its first axis, `[sets, nnz]` gives a batch.
    #[pyo3(signature = (values, /))]
    fn with_values(&self, py: Python<'_>, values: &ShardedArray) -> PyResult<Self> {
        self.apply(py, |x| {
            if x.split_dim() == 0 && values.0.shape().len() > 1 {
                x.with_batched_values(&values.0)
            } else {
                x.with_values(&values.0)
            }
        })
    }

    fn __matmul__(&self, py: Python<'_>, other: Dense) -> PyResult<ShardedArray> {
        run(py, || {
            let dtype = dtype::promote(self.0.dtype(), other.dtype())?;
            let a = if dtype == self.0.dtype() { self.0.clone() } else { self.0.map(|own| own.to_dtype(dtype))? };
            Ok(ShardedArray(match &other {
                Dense::Whole(x) => a.matmul(&x.get().0.to_dtype(dtype)?)?,
                Dense::Sharded(x) => a.matmul(&cast(&x.get().0, dtype)?)?,
            }))
        })
    }

    fn __richcmp__(&self, _other: Py<PyAny>, _op: CompareOp) -> PyResult<()> {
        refuse_comparison()
    }

    fn __bool__(&self) -> PyResult<bool> {
        refuse_comparison()
    }

    /// NumPy's functions and operators refuse these arrays.
    #[classattr]
    fn __array_ufunc__() -> Option<bool> {
        None
    }

    fn __repr__(&self) -> String {
        format!(
            "ShardedSparseArray(shape={:?}, dtype={}, split_axis={})",
            self.0.shape(),
            dtype::name(self.0.dtype()),
            self.0.split_dim()
        )
    }
}
