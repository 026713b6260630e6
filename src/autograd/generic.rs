//! The traits through which one function runs on tensors and on variables. Each method calls the one of its name.

use std::{borrow::Borrow, fmt::Debug, ops};

use super::{Input, SparseVar, Step, Var, VarExpr, expr::elementwise_names};
use crate::{
    base::{
        args::{Int, Ints, SliceBound},
        dtype::{DType, Element},
        error::Result,
        layout::{PerDim, Product},
    },
    observe::call::named,
    runtime::Device,
    sparse::SparseTensor,
    tensor::{
        MatmulOptions, Tensor,
        digest::Digest,
        expr::{Expr, Scalar},
        index::Reduce,
    },
};

/// Takes a list of signatures. With `declare` it declares them in a trait, and with `forward` it implements them by the type's
/// own methods.
macro_rules! methods {
    (declare $type:ident: $(fn $name:ident $([$($generics:tt)+])? ($($argument:ident: $given:ty),*) -> $result:ty;)+) => {$(
        #[doc = concat!("As [`", stringify!($type), "::", stringify!($name), "`].")]
        #[track_caller]
        fn $name $(<$($generics)+>)? ($($argument: $given),*) -> $result;
    )+};
    (forward $type:ident: $(fn $name:ident $([$($generics:tt)+])? ($($argument:ident: $given:ty),*) -> $result:ty;)+) => {$(
        fn $name $(<$($generics)+>)? ($($argument: $given),*) -> $result {
            $type::$name($($argument),*)
        }
    )+};
}

macro_rules! dense_methods {
    ($mode:ident $type:ident [$($unary:ident)+] [$($binary:ident)+]) => {
        methods! {
            $mode $type:
            fn shape(self: &Self) -> &[usize];
            fn size(self: &Self, dim: impl Int) -> Result<usize>;
            fn rank(self: &Self) -> usize;
            fn numel(self: &Self) -> usize;
            fn dtype(self: &Self) -> DType;
            fn device(self: &Self) -> &Device;
            fn item[E: Element](self: &Self) -> Result<E>;
            fn to_vec[E: Element](self: &Self) -> Result<Vec<E>>;
            fn digest(self: &Self) -> Result<Digest>;
            fn alias(self: &Self) -> Self;
            fn expr(self: &Self) -> Self::Expr;
            fn zeros_like(self: &Self) -> Result<Self>;
            fn ones_like(self: &Self) -> Result<Self>;
            fn full_like(self: &Self, value: impl Into<Expr>) -> Result<Self>;

            $(fn $unary(self: &Self) -> Result<Self>;)+
            $(fn $binary(self: &Self, other: impl Into<Self::Expr>) -> Result<Self>;)+
            fn add(self: &Self, other: impl Into<Self::Expr>) -> Result<Self>;
            fn sub(self: &Self, other: impl Into<Self::Expr>) -> Result<Self>;
            fn mul(self: &Self, other: impl Into<Self::Expr>) -> Result<Self>;
            fn div(self: &Self, other: impl Into<Self::Expr>) -> Result<Self>;
            fn neg(self: &Self) -> Result<Self>;
            fn to_dtype(self: &Self, dtype: DType) -> Result<Self>;
            fn where_cond(self: &Self, if_true: impl Into<Self::Expr>, if_false: impl Into<Self::Expr>) -> Result<Self>;
            fn masked_fill(self: &Self, mask: impl Into<Self::Expr>, value: impl Into<Self::Expr>) -> Result<Self>;
            fn clamp(self: &Self, min: impl Into<Self::Expr>, max: impl Into<Self::Expr>) -> Result<Self>;

            fn view(self: &Self, shape: impl Ints) -> Result<Self>;
            fn reshape(self: &Self, shape: impl Ints) -> Result<Self>;
            fn flatten(self: &Self, start_dim: impl Int, end_dim: impl Int) -> Result<Self>;
            fn squeeze(self: &Self, dims: impl Ints) -> Result<Self>;
            fn unsqueeze(self: &Self, dim: impl Int) -> Result<Self>;
            fn expand(self: &Self, shape: impl Ints) -> Result<Self>;
            fn transpose(self: &Self, dim0: impl Int, dim1: impl Int) -> Result<Self>;
            fn t(self: &Self) -> Result<Self>;
            fn permute(self: &Self, dims: impl Ints) -> Result<Self>;
            fn movedim(self: &Self, source: impl Ints, destination: impl Ints) -> Result<Self>;
            fn narrow(self: &Self, dim: impl Int, start: impl Int, length: impl Int) -> Result<Self>;
            fn slice(self: &Self, dim: impl Int, start: impl SliceBound, end: impl SliceBound, step: impl Int) -> Result<Self>;
            fn select(self: &Self, dim: impl Int, index: impl Int) -> Result<Self>;
            fn diagonal(self: &Self, offset: impl Int, dim1: impl Int, dim2: impl Int) -> Result<Self>;
            fn split(self: &Self, size: impl Int, dim: impl Int) -> Result<Vec<Self>>;
            fn chunk(self: &Self, chunks: impl Int, dim: impl Int) -> Result<Vec<Self>>;
            fn unbind(self: &Self, dim: impl Int) -> Result<Vec<Self>>;
            fn unfold(self: &Self, dim: impl Int, size: impl Int, step: impl Int) -> Result<Self>;
            fn as_strided(self: &Self, shape: impl Ints, strides: impl Ints, offset: impl Int) -> Result<Self>;
            fn broadcast_tensors(tensors: &[impl Borrow<Self>]) -> Result<Vec<Self>>;
            fn meshgrid(vectors: &[impl Borrow<Self>]) -> Result<Vec<Self>>;

            fn copy(self: &Self) -> Result<Self>;
            fn contiguous(self: &Self) -> Result<Self>;
            fn to_device(self: &Self, device: &Device) -> Result<Self>;
            fn to_sparse(self: &Self) -> Result<Self::Sparse>;
            fn flip(self: &Self, dims: impl Ints) -> Result<Self>;
            fn triu(self: &Self, diagonal: impl Int) -> Result<Self>;
            fn tril(self: &Self, diagonal: impl Int) -> Result<Self>;
            fn diff(self: &Self, n: impl Int, dim: impl Int) -> Result<Self>;
            fn cat(tensors: &[impl Borrow<Self>], dim: impl Int) -> Result<Self>;
            fn stack(tensors: &[impl Borrow<Self>], dim: impl Int) -> Result<Self>;
            fn repeat(self: &Self, repeats: impl Ints) -> Result<Self>;
            fn tile(self: &Self, repeats: impl Ints) -> Result<Self>;
            fn repeat_interleave(self: &Self, repeats: impl Into<Expr>, dim: impl Int) -> Result<Self>;
            fn roll(self: &Self, shifts: impl Ints, dims: impl Ints) -> Result<Self>;

            fn index_select(self: &Self, dim: impl Int, index: &Tensor) -> Result<Self>;
            fn gather(self: &Self, dim: impl Int, index: &Tensor) -> Result<Self>;
            fn take_along_dim(self: &Self, index: &Tensor, dim: impl Int) -> Result<Self>;
            fn index['a](self: &Self, indices: &[impl Into<Option<&'a Tensor>> + Copy]) -> Result<Self>;
            fn masked_select(self: &Self, mask: &Tensor) -> Result<Self>;
            fn sort(self: &Self, dim: impl Int, descending: bool) -> Result<(Self, Tensor)>;
            fn topk(self: &Self, k: impl Int, dim: impl Int, largest: bool) -> Result<(Self, Tensor)>;
            fn argsort(self: &Self, dim: impl Int, descending: bool) -> Result<Tensor>;
            fn nonzero(self: &Self) -> Result<Tensor>;
            fn scatter(self: &Self, dim: impl Int, index: &Tensor, source: impl Into<Self::Expr>) -> Result<Self>;
            fn scatter_add(self: &Self, dim: impl Int, index: &Tensor, source: impl Into<Self::Expr>) -> Result<Self>;
            fn scatter_reduce(
                self: &Self, dim: impl Int, index: &Tensor, source: impl Into<Self::Expr>, reduce: Reduce, include_self: bool
            ) -> Result<Self>;
            fn index_add(self: &Self, dim: impl Int, index: &Tensor, source: &Self) -> Result<Self>;
            fn index_reduce(self: &Self, dim: impl Int, index: &Tensor, source: &Self, reduce: Reduce, include_self: bool) -> Result<Self>;
            fn index_put['a](
                self: &Self, indices: &[impl Into<Option<&'a Tensor>> + Copy], values: impl Into<Self::Expr>, accumulate: bool
            ) -> Result<Self>;

            fn dot(self: &Self, other: &Self) -> Result<Self>;
            fn outer(self: &Self, other: &Self) -> Result<Self>;
            fn vecdot(self: &Self, other: &Self, dim: impl Int) -> Result<Self>;
            fn tensordot(self: &Self, other: &Self, dims: impl Ints, other_dims: impl Ints) -> Result<Self>;
            fn trace(self: &Self) -> Result<Self>;
        }
        reduction_methods!($mode $type, &Self, Self);
    };
}

macro_rules! reduction_methods {
    ($mode:ident $type:ident, $this:ty, $dense:ty) => {
        methods! {
            $mode $type:
            fn sum(self: $this, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn prod(self: $this, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn mean(self: $this, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn amax(self: $this, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn amin(self: $this, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn logsumexp(self: $this, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn var(self: $this, dims: impl Ints, correction: usize, keepdim: bool) -> Result<$dense>;
            fn std(self: $this, dims: impl Ints, correction: usize, keepdim: bool) -> Result<$dense>;
            fn norm(self: $this, p: impl Into<f64>, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn softmax(self: $this, dim: impl Int) -> Result<$dense>;
            fn log_softmax(self: $this, dim: impl Int) -> Result<$dense>;
            fn cumsum(self: $this, dim: impl Int) -> Result<$dense>;
            fn cumprod(self: $this, dim: impl Int) -> Result<$dense>;
            fn argmax(self: $this, dims: impl Ints, keepdim: bool) -> Result<Tensor>;
            fn argmin(self: $this, dims: impl Ints, keepdim: bool) -> Result<Tensor>;
            fn any(self: $this, dims: impl Ints, keepdim: bool) -> Result<Tensor>;
            fn all(self: $this, dims: impl Ints, keepdim: bool) -> Result<Tensor>;
            fn count_nonzero(self: $this, dims: impl Ints, keepdim: bool) -> Result<Tensor>;
        }
    };
}

macro_rules! lazy_methods {
    ($mode:ident $type:ident, $dense:ty, [$($unary:ident)+] [$($binary:ident)+]) => {
        methods! {
            $mode $type:
            fn eval(self: Self) -> Result<$dense>;
            $(fn $unary(self: Self) -> Self;)+
            $(fn $binary(self: Self, other: impl Into<Self>) -> Self;)+
            fn to_dtype(self: Self, dtype: DType) -> Self;
            fn where_cond(self: Self, if_true: impl Into<Self>, if_false: impl Into<Self>) -> Self;
            fn clamp(self: Self, min: impl Into<Self>, max: impl Into<Self>) -> Self;
        }
        reduction_methods!($mode $type, Self, $dense);
    };
}

macro_rules! sparse_methods {
    ($mode:ident $type:ident, $dense:ty, $expr:ty) => {
        methods! {
            $mode $type:
            fn from_coo(indices: &Tensor, values: &$dense, shape: impl Ints) -> Result<Self>;
            fn from_csr(pointers: &Tensor, columns: &Tensor, values: &$dense, shape: impl Ints) -> Result<Self>;
            fn from_csc(pointers: &Tensor, rows: &Tensor, values: &$dense, shape: impl Ints) -> Result<Self>;
            fn shape(self: &Self) -> &[usize];
            fn rank(self: &Self) -> usize;
            fn nnz(self: &Self) -> usize;
            fn dtype(self: &Self) -> DType;
            fn device(self: &Self) -> &Device;
            fn indices(self: &Self) -> Result<Tensor>;
            fn values(self: &Self) -> Result<$dense>;
            fn with_values(self: &Self, values: impl Into<$expr>) -> Result<Self>;
            fn with_batched_values(self: &Self, values: impl Into<$expr>) -> Result<Self>;
            fn map_values(self: &Self, function: impl FnOnce($expr) -> $expr) -> Result<Self>;
            fn to_dense(self: &Self) -> Result<$dense>;
            fn to_dtype(self: &Self, dtype: DType) -> Result<Self>;
            fn to_device(self: &Self, device: &Device) -> Result<Self>;
            fn transpose(self: &Self, dim0: impl Int, dim1: impl Int) -> Result<Self>;
            fn t(self: &Self) -> Result<Self>;
            fn permute(self: &Self, dims: impl Ints) -> Result<Self>;
            fn coalesce(self: &Self) -> Result<Self>;
            fn select(self: &Self, dim: impl Int, index: impl Int) -> Result<Self>;
            fn index_select(self: &Self, dim: impl Int, index: &Tensor) -> Result<Self>;
            fn stack(tensors: &[impl Borrow<Self>], dim: impl Int) -> Result<Self>;
            fn block_diag(matrices: &[impl Borrow<Self>]) -> Result<Self>;
            fn diagonal(self: &Self, offset: impl Int, dim1: impl Int, dim2: impl Int) -> Result<$dense>;
            fn add(self: &Self, other: &Self) -> Result<Self>;
            fn sub(self: &Self, other: &Self) -> Result<Self>;
            fn mul(self: &Self, factor: impl Into<$expr>) -> Result<Self>;
            fn div(self: &Self, divisor: impl Into<$expr>) -> Result<Self>;
            fn neg(self: &Self) -> Result<Self>;
            fn sum(self: &Self, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn mean(self: &Self, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn amax(self: &Self, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn amin(self: &Self, dims: impl Ints, keepdim: bool) -> Result<$dense>;
            fn softmax(self: &Self, dim: impl Int) -> Result<Self>;
            fn log_softmax(self: &Self, dim: impl Int) -> Result<Self>;
            fn matmul(self: &Self, dense: &$dense) -> Result<$dense>;
            fn bmm(self: &Self, dense: &$dense) -> Result<$dense>;
            fn matmul_reduce(self: &Self, dense: &$dense, reduce: Reduce) -> Result<$dense>;
            fn sampled_matmul(self: &Self, left: &$dense, right: &$dense) -> Result<Self>;
            fn sparse_matmul(self: &Self, other: &Self) -> Result<Self>;
        }
    };
}

/// A [`Tensor`] or a [`Var`], with the methods that both have.
///
/// A function that is generic over it runs on tensors with no tape at all, and on variables with the same bits. For operators,
/// start from [`expr`](Self::expr), as in `(x.expr() * 2.0 + &y).eval()`, and import [`ExprLike`].
#[allow(private_bounds, reason = "it is sealed")]
pub trait TensorLike: Records + FactorOf<Self> + Debug + Send + Sync + 'static {
    /// [`Expr`] or [`VarExpr`].
    type Expr: ExprLike<Self>;
    /// [`SparseTensor`] or [`SparseVar`].
    type Sparse: SparseLike<Self>;

    /// A tensor that gets no gradient. The result shares its storage.
    fn constant(value: &Tensor) -> Self;

    /// The tensor, without any tape.
    fn value(&self) -> &Tensor;

    /// The same value, through which no gradient flows.
    fn detach(&self) -> Self {
        Self::constant(self.value())
    }

    /// Whether it depends on a variable from [`Var::new`]. A tensor never does.
    fn requires_grad(&self) -> bool {
        self.input().source.is_some()
    }

    elementwise_names!(dense_methods declare Tensor);

    /// As [`Tensor::matmul`].
    #[track_caller]
    fn matmul(&self, other: impl FactorOf<Self>) -> Result<Self> {
        multiply("matmul", self, &other, MatmulOptions::new())
    }

    /// As [`Tensor::matmul_with`].
    #[track_caller]
    fn matmul_with(&self, other: impl FactorOf<Self>, options: MatmulOptions) -> Result<Self> {
        multiply("matmul_with", self, &other, options)
    }

    /// As [`Tensor::bmm`].
    #[track_caller]
    fn bmm(&self, other: impl FactorOf<Self>) -> Result<Self> {
        multiply("bmm", self, &other, MatmulOptions::new())
    }

    /// As [`Tensor::bmm_with`].
    #[track_caller]
    fn bmm_with(&self, other: impl FactorOf<Self>, options: MatmulOptions) -> Result<Self> {
        multiply("bmm_with", self, &other, options)
    }
}

/// The operators `+ - * /` with a right operand of type `R`.
#[allow(private_bounds, reason = "it is sealed")]
pub trait Operators<R>:
    Tagged
    + ops::Add<R, Output = Self>
    + ops::Sub<R, Output = Self>
    + ops::Mul<R, Output = Self>
    + ops::Div<R, Output = Self>
    + Sized
{
}

impl<R: Into<Self>> Operators<R> for Expr {}
impl<R: Into<Self>> Operators<R> for VarExpr {}

/// The lazy expression of a [`TensorLike`]: an [`Expr`] or a [`VarExpr`].
///
/// Its other operand may be an expression, a `T` or a reference to one, a `&Tensor`, a `&Scalar`, an `f64` or an `i32`. In an
/// operator, the expression goes on the left.
#[allow(private_bounds, reason = "it is sealed")]
pub trait ExprLike<T>:
    Tagged
    + FactorOf<T>
    + Clone
    + Debug
    + Send
    + Sync
    + ops::Neg<Output = Self>
    + From<Expr>
    + From<T>
    + for<'a> From<&'a T>
    + for<'a> From<&'a Tensor>
    + for<'a> From<&'a Scalar>
    + From<f64>
    + From<i32>
    + Operators<Self>
    + Operators<T>
    + for<'a> Operators<&'a T>
    + for<'a> Operators<&'a Tensor>
    + for<'a> Operators<&'a Scalar>
    + Operators<f64>
    + Operators<i32>
{
    elementwise_names!(lazy_methods declare Expr, T,);

    /// As [`Expr::matmul`].
    #[track_caller]
    fn matmul(self, other: impl FactorOf<T>) -> Result<T>;
}

/// The sparse form of a [`TensorLike`]: a [`SparseTensor`] or a [`SparseVar`].
#[allow(private_bounds, reason = "it is sealed")]
pub trait SparseLike<T: TensorLike>: Holds + FactorOf<T> + Clone + Debug + Send + Sync + 'static {
    /// A sparse tensor that gets no gradient.
    fn constant(value: &SparseTensor) -> Self;

    /// The sparse tensor, without any tape.
    fn value(&self) -> &SparseTensor;

    /// As [`TensorLike::requires_grad`].
    fn requires_grad(&self) -> bool;

    sparse_methods!(declare SparseTensor, T, T::Expr);
}

/// The right operand of a product whose left one is a `T`: a `T`, its expression, its sparse form, or a reference to one. For a
/// [`Var`] it may also be a [`Tensor`] or a [`SparseTensor`], as a constant.
#[allow(private_bounds, reason = "it is sealed")]
pub trait FactorOf<T>: Multiplies<T> {}

#[diagnostic::do_not_recommend]
impl<T, F: Multiplies<T>> FactorOf<T> for F {}

/// What an op that is generic over [`TensorLike`] needs in order to give its rules.
pub(crate) trait Records: Sized {
    fn input(&self) -> Input<'_>;

    /// The result `out` of an op. For tensors, `rules` is not called.
    fn recorded(out: Tensor, rules: impl FnOnce(&Tensor) -> Result<Step>) -> Result<Self>;
}

/// As [`Records`], for the stored values of a sparse tensor.
pub(crate) trait Holds {
    fn stored_input(&self) -> Input<'_>;

    fn recorded(out: SparseTensor, rules: Step) -> Self;
}

pub(crate) trait Tagged {
    /// The expression with its variables' nodes as tags. `From<Expr>` takes it back.
    #[cfg_attr(not(feature = "conformance"), expect(dead_code))]
    fn tagged(self) -> Expr;
}

pub(crate) trait Multiplies<T> {
    fn factor_shape(&self) -> Result<PerDim<usize>>;

    /// `left × self`.
    fn after(&self, left: &T, options: MatmulOptions) -> Result<T>;
}

#[track_caller]
pub(super) fn multiply<T: TensorLike>(
    op: &'static str,
    left: &T,
    right: &dyn Multiplies<T>,
    options: MatmulOptions,
) -> Result<T> {
    named(op, || {
        if op.starts_with("bmm") {
            Product::check_batched(left.shape(), &right.factor_shape()?)?;
        }
        right.after(left, options)
    })
}

macro_rules! factors {
    ($($type:ty: $dense:ty, |$this:ident, $left:ident, $options:ident| $shape:expr, $product:expr;)+) => {$(
        impl Multiplies<$dense> for $type {
            fn factor_shape(&self) -> Result<PerDim<usize>> {
                let $this = self;
                Ok($shape[..].into())
            }

            fn after(&self, $left: &$dense, $options: MatmulOptions) -> Result<$dense> {
                let $this = self;
                $product
            }
        }
    )+};
}
factors! {
    Tensor: Tensor, |y, x, options| y.shape(), x.matmul_with(y, options);
    SparseTensor: Tensor, |y, x, options| y.shape(), x.matmul_with(y, options);
    Expr: Tensor, |y, x, options| y.compile(None)?.shape, x.matmul_with(y, options);
    Var: Var, |y, x, options| y.shape(), x.times(y, options);
    SparseVar: Var, |y, x, options| y.shape(), y.as_right_factor(x, options);
    VarExpr: Var, |y, x, options| y.0.compile(None)?.shape, x.times(&y.clone().into_var()?, options);
    Tensor: Var, |y, x, options| y.shape(), x.times(&Var::constant(y), options);
    SparseTensor: Var, |y, x, options| y.shape(), SparseVar::constant(y).as_right_factor(x, options);
}

impl<T, F: Multiplies<T>> Multiplies<T> for &F {
    fn factor_shape(&self) -> Result<PerDim<usize>> {
        F::factor_shape(self)
    }

    fn after(&self, left: &T, options: MatmulOptions) -> Result<T> {
        F::after(self, left, options)
    }
}

impl Records for Tensor {
    fn input(&self) -> Input<'_> {
        Input { value: self, source: None }
    }

    fn recorded(out: Self, _: impl FnOnce(&Self) -> Result<Step>) -> Result<Self> {
        Ok(out)
    }
}

impl Records for Var {
    fn input(&self) -> Input<'_> {
        Input { value: &self.value, source: self.source() }
    }

    fn recorded(out: Tensor, rules: impl FnOnce(&Tensor) -> Result<Step>) -> Result<Self> {
        Ok(rules(&out)?.giving(out))
    }
}

impl Holds for SparseTensor {
    fn stored_input(&self) -> Input<'_> {
        self.stored().input()
    }

    fn recorded(out: Self, _: Step) -> Self {
        out
    }
}

impl Holds for SparseVar {
    fn stored_input(&self) -> Input<'_> {
        self.stored.input()
    }

    fn recorded(out: SparseTensor, rules: Step) -> Self {
        rules.giving_sparse(out)
    }
}

impl Tagged for Expr {
    fn tagged(self) -> Self {
        self
    }
}

impl Tagged for VarExpr {
    fn tagged(self) -> Expr {
        self.0
    }
}

/// Implements the three traits for one family of types.
macro_rules! family {
    ($dense:ident, $expr:ident, $sparse:ident, $constant:expr, $sparse_constant:expr, |$this:ident| $value:expr, $stored:ident, $is_tracked:expr) => {
        impl TensorLike for $dense {
            type Expr = $expr;
            type Sparse = $sparse;

            fn constant(value: &Tensor) -> Self {
                $constant(value)
            }

            fn value(&self) -> &Tensor {
                self.input().value
            }

            elementwise_names!(dense_methods forward $dense);
        }

        impl ExprLike<$dense> for $expr {
            elementwise_names!(lazy_methods forward $expr, $dense,);

            fn matmul(self, other: impl FactorOf<$dense>) -> Result<$dense> {
                named("matmul", || other.after(&self.$stored()?, MatmulOptions::new()))
            }
        }

        impl SparseLike<$dense> for $sparse {
            fn constant(value: &SparseTensor) -> Self {
                $sparse_constant(value)
            }

            fn value(&self) -> &SparseTensor {
                let $this = self;
                $value
            }

            fn requires_grad(&self) -> bool {
                $is_tracked(self)
            }

            sparse_methods!(forward $sparse, $dense, $expr);
        }
    };
}
family!(Tensor, Expr, SparseTensor, Tensor::alias, SparseTensor::clone, |this| this, into_tensor, |_| false);
family!(
    Var,
    VarExpr,
    SparseVar,
    Var::constant,
    SparseVar::constant,
    |this| this.value(),
    into_var,
    SparseVar::requires_grad
);
