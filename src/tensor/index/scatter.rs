//! The public ops that write or combine by a user's indices: `scatter`, `scatter_reduce` and `index_reduce`.

use std::str::FromStr;

use super::{Checked, PreparedIndex, check_count, dtype_for, prepared::Update};
use crate::{
    base::{
        args::Int,
        dtype::DType,
        error::{Error, Result, bail, error},
        future::complete,
        layout::{self, Layout},
    },
    ir::Primitive,
    tensor::{Tensor, expr::Expr},
};

/// How several values become one, in a [scatter](Tensor::scatter_reduce) or a [sparse product](crate::SparseTensor::matmul_reduce).
/// It parses from PyTorch's names, such as `"amax"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduce {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// The sum of floats, divided by their number.
    Mean,
    /// The greatest, or NaN if there is one.
    Amax,
    /// The least, or NaN if there is one.
    Amin,
}

impl FromStr for Reduce {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "sum" => Self::Sum,
            "prod" => Self::Prod,
            "mean" => Self::Mean,
            "amax" => Self::Amax,
            "amin" => Self::Amin,
            _ => {
                return Err(
                    error!(Argument, "`{name}` is none of sum, prod, mean, amax and amin").in_op("Reduce::from_str")
                );
            }
        })
    }
}

impl Reduce {
    pub(crate) fn check(self, dtype: DType) -> Result<()> {
        if self == Self::Mean && !dtype.is_float() {
            bail!(DType, "a mean takes floats, not {dtype}; cast with `to_dtype`");
        }
        Ok(())
    }

    pub(crate) fn combine(self) -> Primitive {
        match self {
            Self::Sum | Self::Mean => Primitive::Add,
            Self::Prod => Primitive::Mul,
            Self::Amax => Primitive::Max,
            Self::Amin => Primitive::Min,
        }
    }

    /// An element of `dtype` in the form that is combined.
    pub(crate) fn term(self, element: Expr, dtype: DType) -> Expr {
        if matches!(self, Self::Amax | Self::Amin) { element.ordered(dtype) } else { element.to_dtype(dtype.working()) }
    }

    pub(super) fn of_two(self, first: Expr, second: Tensor) -> Expr {
        match self {
            Self::Sum | Self::Mean => first + second,
            Self::Prod => first * second,
            Self::Amax => first.maximum(second),
            Self::Amin => first.minimum(second),
        }
    }

    /// The result in `dtype`, from the `total` of `count` terms.
    pub(crate) fn finish(self, total: Expr, count: Expr, dtype: DType) -> Expr {
        match self {
            Self::Amax | Self::Amin => total.unordered(dtype),
            Self::Mean => (total / count.to_dtype(dtype.working())).to_dtype(dtype),
            Self::Sum | Self::Prod => total.to_dtype(dtype),
        }
    }
}

/// Defines each op in place and again on a copy, with their `async` forms.
macro_rules! in_place_and_on_a_copy {
    ($(
        $(#[$doc:meta])* $in_place:ident, $in_place_async:ident, $name:ident, $name_async:ident
        ($source:ty $(, $argument:ident: $type:ty)*) = $method:ident($update:expr);
    )+) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $in_place(&self, dim: impl Int, index: &Self, source: $source, $($argument: $type),*) -> Result<()> {
            complete(self.$in_place_async(dim, index, source, $($argument),*))
        }

        #[doc = concat!("The `async` form of [`", stringify!($in_place), "`](Self::", stringify!($in_place), ").")]
        #[track_caller]
        pub fn $in_place_async(
            &self, dim: impl Int, index: &Self, source: $source, $($argument: $type),*
        ) -> impl Future<Output = Result<()>> {
            self.device().call_async(stringify!($in_place), self.$method(dim.wide(), index, source.into(), $update))
        }

        #[doc = concat!("[`", stringify!($in_place), "`](Self::", stringify!($in_place), ") on a contiguous copy of this tensor.")]
        #[track_caller]
        pub fn $name(&self, dim: impl Int, index: &Self, source: $source, $($argument: $type),*) -> Result<Self> {
            complete(self.$name_async(dim, index, source, $($argument),*))
        }

        #[doc = concat!("The `async` form of [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        #[track_caller]
        pub fn $name_async(
            &self, dim: impl Int, index: &Self, source: $source, $($argument: $type),*
        ) -> impl Future<Output = Result<Self>> {
            let (dim, source) = (dim.wide(), source.into());
            self.device().call_async(stringify!($name), async move {
                let result = self.expr().packed()?;
                result.$method(dim, index, source, $update).await.map(|()| result)
            })
        }
    )+};
}

/// Scatters. Indices may repeat, and the result is still the same in every run and on every device: the values for one element are
/// combined in the row-major order of `index`, by the rule for sparse sums in `docs/numerics.md`. An element that no index names stays
/// as it is.
///
/// Each call checks and sorts its indices, and waits for the device even under [`defer_checks`](crate::defer_checks). A bad index is
/// refused as in [`index_select`](Self::index_select), before anything is written. `source` may overlap this tensor.
///
/// ```
/// use lockstride::{DType, Device, Reduce, Tensor};
///
/// let device = Device::best()?;
/// let (index, source) = (Tensor::from_slice(&[2, 0, 2], 3, &device)?, Tensor::from_slice(&[-5f32, -6., -7.], 3, &device)?);
/// let zeros = Tensor::zeros(3, DType::F32, &device)?;
/// assert_eq!(zeros.scatter(0, &index, &source)?.to_vec::<f32>()?, [-6., 0., -7.]);
/// assert_eq!(zeros.scatter_reduce(0, &index, &source, Reduce::Amax, false)?.to_vec::<f32>()?, [-6., 0., -5.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl Tensor {
    in_place_and_on_a_copy! {
        /// `self[index[i][j]][j] = source[i][j]` for `dim` 0, and likewise for any other. Among equal indices, the last wins.
        ///
        /// All three have one rank. `index` is no larger than `source`, nor than this tensor outside `dim`. The source may also
        /// be a number, or an expression, which is evaluated first.
        scatter_, scatter_async_, scatter, scatter_async
        (impl Into<Expr>) = update_elements(Update::Replace);
        /// As [`scatter_`](Self::scatter_), adding. The values for one element are summed, and then added to it.
        scatter_add_, scatter_add_async_, scatter_add, scatter_add_async
        (impl Into<Expr>) = update_elements(Update::ADD);
        /// As [`scatter_`](Self::scatter_), combining. With `include_self`, the element itself is combined with the values' result.
        scatter_reduce_, scatter_reduce_async_, scatter_reduce, scatter_reduce_async
        (impl Into<Expr>, reduce: Reduce, include_self: bool) = update_elements(Update::Combine { reduce, include_self });
        /// As [`scatter_reduce_`](Self::scatter_reduce_) for whole slices: slice `i` of `source` goes to slice `index[i]`.
        index_reduce_, index_reduce_async_, index_reduce, index_reduce_async
        (&Self, reduce: Reduce, include_self: bool) = update_slices(Update::Combine { reduce, include_self });
    }

    /// [`index_reduce_`](Self::index_reduce_) by indices that are already checked and sorted. It does not wait.
    #[track_caller]
    pub fn index_reduce_prepared_(
        &self,
        dim: impl Int,
        index: &PreparedIndex,
        source: &Self,
        reduce: Reduce,
        include_self: bool,
    ) -> Result<()> {
        complete(self.index_reduce_prepared_async_(dim, index, source, reduce, include_self))
    }

    /// The `async` form of [`index_reduce_prepared_`](Self::index_reduce_prepared_).
    #[track_caller]
    pub fn index_reduce_prepared_async_(
        &self,
        dim: impl Int,
        index: &PreparedIndex,
        source: &Self,
        reduce: Reduce,
        include_self: bool,
    ) -> impl Future<Output = Result<()>> {
        let update = Update::Combine { reduce, include_self };
        self.device().call_async("index_reduce_prepared_", self.update_prepared(dim.wide(), index, source, update))
    }

    async fn update_slices(&self, dim: i128, index: &Self, source: &Self, update: Update) -> Result<()> {
        let (dim, list) = (layout::dim_of(dim, self.shape())?, self.index_list(index)?);
        let [dst, source] = self.slices_to_add(dim, list.numel(), source)?;
        check_count(list.numel(), "indices")?;
        update.check(self.dtype())?;
        Checked::at_once(self, dim, &list).await?;
        update.apply(&dst, &list, &source, true).await
    }

    async fn update_elements(&self, dim: i128, index: &Self, source: Expr, update: Update) -> Result<()> {
        let dim = layout::dim_of(dim, self.shape())?;
        let source = match source.is_number() {
            true => {
                let one = Self::unwritten(Layout::of(&[])?, self.dtype(), self.device())?;
                one.fill_(source).and_then(|()| one.expand(index.shape()))?
            }
            false => source.into_tensor()?,
        };
        self.device().check_same(source.device())?;
        self.check_write(source.dtype(), self.shape())?;
        update.check(self.dtype())?;
        let (mut dst, indices, mut slices) = (self.at_least_1d()?, index.at_least_1d()?, source.at_least_1d()?);
        let fits = |at: usize| {
            indices.shape()[at] <= slices.shape()[at] && (at == dim || indices.shape()[at] <= dst.shape()[at])
        };
        if [indices.rank(), slices.rank()] != [dst.rank(); 2] || !(0..dst.rank()).all(fits) {
            bail!(
                Shape,
                "the index, of shape {:?}, must have the rank of the source, {:?}, and of the destination, {:?}. It must fit inside the \
                 source, and outside dimension {dim} inside the destination",
                index.shape(),
                source.shape(),
                self.shape()
            );
        }
        Checked::at_once(self, dim, index).await?;
        if index.numel() == 0 {
            return Ok(());
        }
        let others = || (0..indices.rank()).filter(|&other| other != dim);
        for (at, &size) in indices.shape().iter().enumerate() {
            slices = slices.narrow(at, 0, size)?;
            dst = if at == dim { dst } else { dst.narrow(at, 0, size)? };
        }
        // An index that is only expanded outside `dim` moves whole slices, and far fewer indices need sorting.
        if others().all(|other| indices.shape()[other] == 1 || indices.strides()[other] == 0) {
            let list = others().try_fold(indices.alias(), |list, other| list.narrow(other, 0, 1))?.view(-1)?;
            check_count(list.numel(), "indices")?;
            return update.apply(&dst.movedim(dim, 0)?, &list, &slices.movedim(dim, 0)?, true).await;
        }

        // Each element of the destination is named by its position in the storage.
        check_count(index.numel(), "indices")?;
        let (span, mut dims) = (dst.layout().span(), dst.layout().dims());
        let stride = std::mem::replace(&mut dims[dim], (indices.shape()[dim] as i128, 0)).1;
        let across = Expr::position(Layout::from_dims(&dims, (dst.offset() - span.start) as i128)?);
        let places = (indices.expr().to_dtype(DType::I64) * stride as i64 + across).to_dtype(dtype_for(span.len()));
        let table = dst.with_layout(Layout::from_dims(&[(span.len() as i128, 1)], span.start as i128)?);
        let values = slices.view(-1).or_else(|_| slices.expr().packed()?.view(-1))?;
        update.apply(&table, &places.packed()?.view(-1)?, &values, span.len() == dst.numel()).await
    }
}
