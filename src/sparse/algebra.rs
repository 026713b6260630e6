//! Arithmetic on sparse tensors: scaling, adding and the diagonal.

use super::{
    SparseTensor,
    convert::last_of_matrix,
    join::{check_parts, joined},
};
use crate::{
    base::{
        args::Int,
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout::{self, PerDim},
    },
    ir::Func,
    tensor::{
        Tensor,
        expr::Expr,
        index::{self, check_shapes},
    },
};

/// Arithmetic. Only stored entries take part, so an absent one stays 0 even against NaN or a division by 0.
///
/// Operands must have one dtype and one device.
///
/// ```
/// # use lockstride::{Backend, DType, Device, SparseTensor, Tensor};
/// # let device = Device::new(Backend::Cpu)?;
/// let links = Tensor::from_slice(&[0f32, 3., 1., 0.], [2, 2], &device)?.to_sparse()?;
/// let looped = links.add(&SparseTensor::eye(2, DType::F32, &device)?)?;
/// assert_eq!(looped.div(looped.sum(1, true)?)?.values()?.to_vec::<f32>()?, [0.25, 0.75, 0.5, 0.5]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl SparseTensor {
    /// Scales each entry, on the same pattern. `factor` is a Rust number, or a tensor or an expression that broadcasts
    /// to this shape: `[M, 1]` scales rows, and `[N]` columns. An expression is computed only at the entries.
    #[track_caller]
    pub fn mul(&self, factor: impl Into<Expr>) -> Result<Self> {
        self.scaled("mul", Func::Mul, factor.into())
    }

    /// As [`mul`](Self::mul), dividing floats.
    #[track_caller]
    pub fn div(&self, divisor: impl Into<Expr>) -> Result<Self> {
        self.scaled("div", Func::Div, divisor.into())
    }

    /// Negates each entry, on the same pattern.
    pub fn neg(&self) -> Result<Self> {
        self.values.stored.neg().map(|values| self.holding(values))
    }

    /// The sum with a tensor of the same shape. It has every entry of either, even one that comes to 0.
    ///
    /// It waits for the device, unless the two [share their pattern](Self::with_values).
    #[track_caller]
    pub fn add(&self, other: &Self) -> Result<Self> {
        complete(self.add_async(other))
    }

    /// The `async` form of [`add`](Self::add).
    #[track_caller]
    pub fn add_async(&self, other: &Self) -> impl Future<Output = Result<Self>> {
        self.device().call_async("add", async move {
            let both = [self, other];
            check_parts(&both)?;
            check_shapes(both.map(Self::shape))?;
            if self.shares_entries(other) {
                // As for duplicates, the sum starts from +0.
                return Ok(self.holding((&self.values.stored + 0 + &other.values.stored).packed()?));
            }
            let list =
                |dim| joined(&both, index::dtype_for(self.shape[dim]), |_, part| Ok(part.coordinates(dim).into()));
            let values = joined(&both, self.dtype(), |_, part| Ok(part.values.stored.expr()))?;
            Self::merged(&self.shape, (0..self.rank()).map(list).collect::<Result<_>>()?, &values).await
        })
    }

    /// The [sum](Self::add) with the negation of `other`.
    #[track_caller]
    pub fn sub(&self, other: &Self) -> Result<Self> {
        complete(self.sub_async(other))
    }

    /// The `async` form of [`sub`](Self::sub).
    #[track_caller]
    pub fn sub_async(&self, other: &Self) -> impl Future<Output = Result<Self>> {
        self.device().call_async("sub", async move {
            check_parts(&[self, other])?;
            self.add_async(&other.neg()?).await
        })
    }

    /// As [`Tensor::diagonal`], into a new dense tensor.
    #[track_caller]
    pub fn diagonal(&self, offset: impl Int, dim1: impl Int, dim2: impl Int) -> Result<Tensor> {
        self.device().call("diagonal", || {
            last_of_matrix(&self.shape)?;
            let pair = layout::distinct_dims(&[dim1.wide(), dim2.wide()], &self.shape)?;
            let others = (0..self.rank()).filter(|dim| !pair.contains(dim));
            self.reordered(others.chain(pair.iter().copied())).last_diagonal(offset.wide())
        })
    }

    fn last_diagonal(&self, offset: i128) -> Result<Tensor> {
        let last = self.rank() - 1;
        let [rows, columns] = [last - 1, last].map(|dim| self.shape[dim] as i128);
        let length = (rows + offset.min(0)).min(columns - offset.max(0)).max(0);
        let shape: PerDim<_> = self.shape[..last - 1].iter().copied().chain([length as usize]).collect();
        let mut coordinates = self.all_coordinates();
        let [row, column] = [last - 1, last].map(|dim| coordinates[dim].expr().to_dtype(DType::I64));
        // The lesser of the row and the column is the index along the diagonal, so drop the other.
        _ = coordinates.remove(if offset < 0 { last - 1 } else { last });
        let is_on = (column - row).eq(offset.clamp(-rows, columns) as i64);
        self.scattered(&coordinates, &shape, |numbers| is_on.where_cond(numbers, -1).packed())
    }

    #[track_caller]
    fn scaled(&self, op: &'static str, func: Func, other: Expr) -> Result<Self> {
        self.device().call(op, || {
            // An expression is computed at the entries alone, since its dense value might not even fit.
            let other = other.map_views(|dense| self.at_entries(dense))?;
            Ok(self.holding(self.values.stored.expr().apply(func, [other]).packed()?))
        })
    }

    /// The elements of `dense`, broadcast to this shape, at each stored entry.
    pub(crate) fn at_entries(&self, dense: &Tensor) -> Result<Tensor> {
        self.sampled(dense, &self.all_coordinates(), &self.shape)
    }

    /// Gathers from `dense`, broadcast to `shape`, at `coordinates` in the leading dimensions.
    pub(super) fn sampled(&self, dense: &Tensor, coordinates: &[Tensor], shape: &[usize]) -> Result<Tensor> {
        self.device().check_same(dense.device())?;
        if layout::broadcast(shape, dense.shape())?[..] != *shape {
            bail!(Shape, "a dense operand of shape {:?} does not broadcast to {shape:?}", dense.shape());
        }
        let dense = (dense.rank()..shape.len()).try_fold(dense.alias(), |dense, _| dense.unsqueeze(0))?;
        dense.taken_at(coordinates, coordinates.first().map_or(self.nnz(), Tensor::numel))
    }
}
