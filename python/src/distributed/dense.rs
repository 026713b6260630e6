//! The class `ShardedArray`.

#![allow(unsafe_op_in_unsafe_fn, reason = "PyO3's code for operators counts as ours inside a macro")]

use lockstride::{
    DType as Inner, Result, Tensor,
    autograd::Var,
    distributed::{self, Sharded},
};
use pyo3::{
    prelude::*,
    pyclass::CompareOp,
    types::{PyNone, PyTuple},
};

use super::{Group, check_constant};
use crate::{
    array::Array,
    call::{Failure, callback, raise, run},
    dtype::{self, DEFAULT_FLOAT, DType, Kind},
    elementwise::{Binary, binary, comparison},
    operand::{Ints, Operand},
    ops::index,
    random::Generator,
    sparse::Either,
};

/// A dense array that is split along one axis among the members of a group. Shapes and axes are those of the whole.
///
/// A plain array among the arguments or the results is one that every member holds whole. Reductions must include the split axis.
#[pyclass(frozen, module = "lockstride.distributed")]
pub struct ShardedArray(pub Sharded<Var>);

impl From<Sharded<Var>> for ShardedArray {
    fn from(sharded: Sharded<Var>) -> Self {
        Self(sharded)
    }
}

impl From<Sharded> for ShardedArray {
    fn from(sharded: Sharded) -> Self {
        Self(Sharded::constant(&sharded))
    }
}

/// A whole or a sharded array as an argument.
#[derive(FromPyObject)]
pub enum Dense {
    Whole(Py<Array>),
    Sharded(Py<ShardedArray>),
}

impl Dense {
    pub fn operand(&self) -> distributed::Operand<'_, Var> {
        match self {
            Self::Whole(array) => (&array.get().0).into(),
            Self::Sharded(array) => (&array.get().0).into(),
        }
    }

    pub fn dtype(&self) -> Inner {
        match self {
            Self::Whole(array) => array.get().0.dtype(),
            Self::Sharded(array) => array.get().0.dtype(),
        }
    }
}

#[derive(FromPyObject)]
enum Other {
    Array(Dense),
    Number(crate::operand::Number),
}

/// The result of a product, which is whole if its sums ran across the members.
#[derive(IntoPyObject)]
#[allow(clippy::large_enum_variant, reason = "it only carries a result to Python")]
enum Product {
    Whole(Array),
    Sharded(ShardedArray),
}

pub fn cast(x: &Sharded<Var>, dtype: Inner) -> Result<Sharded<Var>> {
    if x.dtype() == dtype { Ok(x.clone()) } else { x.map(|own| own.to_dtype(dtype)) }
}

fn floats(x: &Sharded<Var>) -> Result<Sharded<Var>> {
    cast(x, if x.dtype().is_float() { x.dtype() } else { DEFAULT_FLOAT })
}

/// Calls a Python function that must return a dense array.
pub fn dense_result(function: &Py<PyAny>, arguments: Vec<Either>) -> Result<Var> {
    callback(|py| Ok(function.call1(py, PyTuple::new(py, arguments)?)?.cast_bound::<Array>(py)?.get().0.clone()))
}

impl ShardedArray {
    fn apply<T: Into<R>, R: Send>(
        &self,
        py: Python<'_>,
        op: impl FnOnce(&Sharded<Var>) -> Result<T> + Send,
    ) -> PyResult<R> {
        run(py, || Ok(op(&self.0)?.into()))
    }

    fn reduce<T: Into<Array>>(
        &self,
        py: Python<'_>,
        axis: Option<Ints>,
        op: impl FnOnce(&Sharded<Var>, &[i64]) -> Result<T> + Send,
    ) -> PyResult<Array> {
        let axes = axis.map_or_else(|| (0..self.0.shape().len() as i64).collect(), |axes| axes.0);
        self.apply(py, |x| op(x, &axes))
    }

    /// The dtype that the standard gives a sum or a product, where the library's is `own`.
    fn summed(&self, own: Inner) -> Inner {
        if dtype::kind(self.0.dtype()) == Kind::Unsigned { Inner::U64 } else { own }
    }

    fn with(&self, py: Python<'_>, function: Binary, other: Other, is_reflected: bool) -> PyResult<Self> {
        if matches!(&other, Other::Array(Dense::Sharded(other)) if other.get().0.shape().len() != self.0.shape().len())
        {
            raise!(PyValueError, "two sharded operands must have as many axes; `zip` takes others");
        }
        let apply = |own: &Var, other: Operand<'_>| {
            let own = Operand::Array(own);
            if is_reflected { function.apply(other, own) } else { function.apply(own, other) }
                .map_err(Failure::into_error)
        };
        let with_array = |own: &Var, other: &Var| apply(own, Operand::Array(other));
        run(py, || {
            Ok(Self(match &other {
                // It is promoted before it is broadcast, so that its gradient is summed in the wider dtype.
                Other::Array(Dense::Whole(whole)) => {
                    let whole = &whole.get().0;
                    self.0.zip(&whole.to_dtype(dtype::promote(self.0.dtype(), whole.dtype())?)?, with_array)?
                }
                Other::Array(sharded) => self.0.zip(sharded.operand(), with_array)?,
                &Other::Number(number) => self.0.map(|own| apply(own, Operand::Number(number)))?,
            }))
        })
    }
}

/// Defines the class's methods, with the reductions and the operators that are listed before the others.
macro_rules! methods {
    (
        reductions { $($name:ident $what:literal |$x:ident, $axes:ident, $keepdims:ident, $this:ident| $body:expr;)+ }
        operators { $($plain:ident $reflected:ident $function:ident;)+ }
        $($others:tt)+
    ) => {
        #[pymethods]
        impl ShardedArray {
            $(
                #[doc = concat!($what, ", as a whole array.")]
                #[pyo3(signature = (axis = None, *, keepdims = false))]
                fn $name(&self, py: Python<'_>, axis: Option<Ints>, keepdims: bool) -> PyResult<Array> {
                    let ($keepdims, $this) = (keepdims, self);
                    self.reduce(py, axis, |$x, $axes| $body)
                }
            )+
            $(
                fn $plain(&self, py: Python<'_>, other: Other) -> PyResult<Self> {
                    self.with(py, binary::$function, other, false)
                }

                fn $reflected(&self, py: Python<'_>, other: Other) -> PyResult<Self> {
                    self.with(py, binary::$function, other, true)
                }
            )+
            $($others)+
        }
    };
}

methods! {
    reductions {
        sum "The sum" |x, axes, keep, this| x.sum(axes, keep).and_then(|sum| sum.to_dtype(this.summed(sum.dtype())));
        prod "The product" |x, axes, keep, this| x.prod(axes, keep).and_then(|all| all.to_dtype(this.summed(all.dtype())));
        mean "The mean" |x, axes, keep, _this| floats(x)?.mean(axes, keep);
        max "The greatest element" |x, axes, keep, _this| x.amax(axes, keep);
        min "The least element" |x, axes, keep, _this| x.amin(axes, keep);
        logsumexp "The logarithm of the sum of the exponentials" |x, axes, keep, _this| floats(x)?.logsumexp(axes, keep);
        argmax "The index of the first greatest element" |x, axes, keep, _this| x.argmax(axes, keep);
        argmin "The index of the first least element" |x, axes, keep, _this| x.argmin(axes, keep);
        any "Whether any element is not zero" |x, axes, keep, _this| x.any(axes, keep);
        all "Whether no element is zero" |x, axes, keep, _this| x.all(axes, keep);
        count_nonzero "The number of elements that are not zero" |x, axes, keep, _this| x.count_nonzero(axes, keep);
    }
    operators {
        __add__ __radd__ add;
        __sub__ __rsub__ subtract;
        __mul__ __rmul__ multiply;
        __truediv__ __rtruediv__ divide;
    }

    /// This member's shard.
    #[getter]
    fn local(&self) -> Array {
        self.0.local().clone().into()
    }

    /// The size of each dimension of the whole array.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The type of the elements.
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

    /// The transpose of a matrix, as a view that is split along the other axis.
    #[getter(T)]
    fn transposed(&self, py: Python<'_>) -> PyResult<Self> {
        self.apply(py, Sharded::t)
    }

    /// The transpose of each matrix in a batch, as a view.
    #[getter(mT)]
    fn each_transposed(&self, py: Python<'_>) -> PyResult<Self> {
        self.apply(py, |x| x.transpose(-2, -1))
    }

    /// A view with two axes swapped.
    #[pyo3(signature = (axis1, axis2, /))]
    fn swapaxes(&self, py: Python<'_>, axis1: i64, axis2: i64) -> PyResult<Self> {
        self.apply(py, |x| x.transpose(axis1, axis2))
    }

    /// The same values, through which no gradient flows.
    fn detach(&self) -> Self {
        self.0.detach().into()
    }

    /// Gives every member the whole array.
    fn to_whole(&self, py: Python<'_>) -> PyResult<Array> {
        self.apply(py, Sharded::to_whole)
    }

    /// Moves the shards to the library's cuts along `axis`.
    fn reshard(&self, py: Python<'_>, axis: i64) -> PyResult<Self> {
        self.apply(py, |x| x.reshard(axis))
    }

    /// The digest of the whole array.
    fn digest(&self, py: Python<'_>) -> PyResult<String> {
        run(py, || Ok(self.0.digest()?.to_string()))
    }

    /// Applies `function` to each member's shard. Each slice of its result along the split axis must depend only on the same slice.
    #[pyo3(signature = (function, /))]
    fn map(&self, py: Python<'_>, function: Py<PyAny>) -> PyResult<Self> {
        self.apply(py, |x| x.map(|own| dense_result(&function, vec![own.clone().into()])))
    }

    /// As `map`, with this member's part of `other` as a second argument. A whole array is broadcast to this one's shape first.
    #[pyo3(signature = (other, function, /))]
    fn zip(&self, py: Python<'_>, other: Dense, function: Py<PyAny>) -> PyResult<Self> {
        self.apply(py, |x| x.zip(other.operand(), |own, other| dense_result(&function, vec![own.clone().into(), other.clone().into()])))
    }

    /// The slices at a sharded vector of `indices`. The result has the cuts of that vector.
    #[pyo3(signature = (indices, /, *, axis = 0))]
    fn take(&self, py: Python<'_>, indices: &Self, axis: i64) -> PyResult<Self> {
        let wrapped = |own: &Tensor| {
            let (own, shape) = (index(&own.alias().into())?, self.0.shape());
            let size = shape[axis.rem_euclid(shape.len() as i64) as usize];
            own.expr().lt(0).where_cond(&own + size, &own).eval()
        };
        self.apply(py, |x| x.index_select(axis, &indices.0.detach().map(wrapped)?))
    }

    /// As `nn.dropout`. All members pass equal generators.
    fn dropout(&self, py: Python<'_>, p: f64, generator: &Generator) -> PyResult<Self> {
        self.apply(py, |x| generator.unlocked(|state| x.dropout(p, state)))
    }

    /// The running sums along `axis`, with the same cuts.
    fn cumulative_sum(&self, py: Python<'_>, axis: i64) -> PyResult<Self> {
        self.apply(py, |x| x.cumsum(axis).and_then(|sums| cast(&sums, self.summed(sums.dtype()))))
    }

    /// The running products along `axis`, with the same cuts. They have no gradient.
    fn cumulative_prod(&self, py: Python<'_>, axis: i64) -> PyResult<Self> {
        run(py, || {
            check_constant(self.0.local().requires_grad(), self.0.group())?;
            let products = Sharded::constant(&self.0.detach().cumprod(axis)?);
            Ok(Self(cast(&products, self.summed(products.dtype()))?))
        })
    }

    /// The variance, as a whole array.
    #[pyo3(signature = (axis = None, *, correction = 0, keepdims = false))]
    fn var(&self, py: Python<'_>, axis: Option<Ints>, correction: usize, keepdims: bool) -> PyResult<Array> {
        self.reduce(py, axis, |x, axes| floats(x)?.var(axes, correction, keepdims))
    }

    /// The standard deviation, as a whole array.
    #[pyo3(signature = (axis = None, *, correction = 0, keepdims = false))]
    fn std(&self, py: Python<'_>, axis: Option<Ints>, correction: usize, keepdims: bool) -> PyResult<Array> {
        self.reduce(py, axis, |x, axes| floats(x)?.std(axes, correction, keepdims))
    }

    /// The norm of order `p`, which is 1, 2 or infinity, as a whole array.
    #[pyo3(signature = (axis = None, *, p = 2.0, keepdims = false))]
    fn norm(&self, py: Python<'_>, axis: Option<Ints>, p: f64, keepdims: bool) -> PyResult<Array> {
        self.reduce(py, axis, |x, axes| floats(x)?.norm(p, axes, keepdims))
    }

    fn __neg__(&self, py: Python<'_>) -> PyResult<Self> {
        self.apply(py, |x| x.map(Var::neg))
    }

    fn __abs__(&self, py: Python<'_>) -> PyResult<Self> {
        self.apply(py, |x| x.map(Var::abs))
    }

    fn __pow__(&self, py: Python<'_>, other: Other, _modulus: Option<Bound<'_, PyNone>>) -> PyResult<Self> {
        self.with(py, binary::pow, other, false)
    }

    fn __rpow__(&self, py: Python<'_>, other: Other, _modulus: Option<Bound<'_, PyNone>>) -> PyResult<Self> {
        self.with(py, binary::pow, other, true)
    }

    fn __richcmp__(&self, py: Python<'_>, other: Other, op: CompareOp) -> PyResult<Self> {
        self.with(py, comparison(op), other, false)
    }

    fn __bool__(&self) -> PyResult<bool> {
        raise!(PyValueError, "a sharded array has no truth value; call `any` or `all`")
    }

    /// NumPy's functions and operators refuse these arrays.
    #[classattr]
    fn __array_ufunc__() -> Option<bool> {
        None
    }

    fn __matmul__(&self, py: Python<'_>, other: Dense) -> PyResult<Product> {
        run(py, || {
            let dtype = dtype::promote(self.0.dtype(), other.dtype())?;
            Ok(match (cast(&self.0, dtype)?, &other) {
                (x, Dense::Whole(y)) => Product::Sharded(x.matmul(&y.get().0.to_dtype(dtype)?)?.into()),
                (x, Dense::Sharded(y)) => Product::Whole(x.matmul_across(&cast(&y.get().0, dtype)?)?.into()),
            })
        })
    }

    fn __repr__(&self) -> String {
        format!("ShardedArray(shape={:?}, dtype={}, split_axis={})", self.0.shape(), dtype::name(self.0.dtype()), self.0.split_dim())
    }
}
