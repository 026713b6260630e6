//! Reductions of a sparse tensor's stored entries, and the softmax that is built on them.

use super::SparseTensor;
use crate::{
    base::{
        args::{Int, Ints},
        error::{Result, bail},
        future::complete,
        layout::{self, Layout, PerDim},
    },
    ir::Primitive,
    tensor::{
        Tensor,
        expr::{Reduction, summed},
        index::Reduce,
    },
};

/// Reductions over `dims`, which are as for [`Tensor::sum`], into a dense tensor.
///
/// Only the stored entries take part, and where there is none the result is 0. So `amax` and `mean` are those over a node's neighbours, and
/// not those of the dense tensor. Terms are combined in the order of a sparse product.
///
/// ```
/// # use lockstride::{Backend, Device, Tensor};
/// # let device = Device::new(Backend::Cpu)?;
/// let matrix = Tensor::from_slice(&[-1f32, 0., -3., 0., 0., 0.], [2, 3], &device)?.to_sparse()?;
/// assert_eq!(matrix.amax(1, false)?.to_vec::<f32>()?, [-1., 0.]);
/// assert_eq!(matrix.mean(1, false)?.to_vec::<f32>()?, [-2., 0.]);
/// assert_eq!(matrix.with_values(7)?.softmax(1)?.values()?.to_vec::<f32>()?, [0.5, 0.5]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl SparseTensor {
    /// The sum. Bool and integers give i64.
    #[track_caller]
    pub fn sum(&self, dims: impl Ints, keepdim: bool) -> Result<Tensor> {
        complete(self.sum_async(dims, keepdim))
    }

    /// The `async` form of [`sum`](Self::sum).
    #[track_caller]
    pub fn sum_async(&self, dims: impl Ints, keepdim: bool) -> impl Future<Output = Result<Tensor>> {
        self.device().call_async("sum", async move {
            self.reduced(Reduce::Sum, &Reduction::dims_of(dims, &self.shape)?, keepdim).await
        })
    }

    /// The sum of floats, divided by the number of stored entries.
    #[track_caller]
    pub fn mean(&self, dims: impl Ints, keepdim: bool) -> Result<Tensor> {
        complete(self.mean_async(dims, keepdim))
    }

    /// The `async` form of [`mean`](Self::mean).
    #[track_caller]
    pub fn mean_async(&self, dims: impl Ints, keepdim: bool) -> impl Future<Output = Result<Tensor>> {
        self.device().call_async("mean", async move {
            self.reduced(Reduce::Mean, &Reduction::dims_of(dims, &self.shape)?, keepdim).await
        })
    }

    /// The greatest stored entry.
    #[track_caller]
    pub fn amax(&self, dims: impl Ints, keepdim: bool) -> Result<Tensor> {
        complete(self.amax_async(dims, keepdim))
    }

    /// The `async` form of [`amax`](Self::amax).
    #[track_caller]
    pub fn amax_async(&self, dims: impl Ints, keepdim: bool) -> impl Future<Output = Result<Tensor>> {
        self.device().call_async("amax", async move {
            self.reduced(Reduce::Amax, &Reduction::dims_of(dims, &self.shape)?, keepdim).await
        })
    }

    /// The least stored entry.
    #[track_caller]
    pub fn amin(&self, dims: impl Ints, keepdim: bool) -> Result<Tensor> {
        complete(self.amin_async(dims, keepdim))
    }

    /// The `async` form of [`amin`](Self::amin).
    #[track_caller]
    pub fn amin_async(&self, dims: impl Ints, keepdim: bool) -> impl Future<Output = Result<Tensor>> {
        self.device().call_async("amin", async move {
            self.reduced(Reduce::Amin, &Reduction::dims_of(dims, &self.shape)?, keepdim).await
        })
    }

    /// The [softmax](Tensor::softmax) of the stored floats along `dim`, on the same pattern. An absent entry counts as -∞.
    #[track_caller]
    pub fn softmax(&self, dim: impl Int) -> Result<Self> {
        complete(self.softmax_async(dim))
    }

    /// The `async` form of [`softmax`](Self::softmax).
    #[track_caller]
    pub fn softmax_async(&self, dim: impl Int) -> impl Future<Output = Result<Self>> {
        self.device().call_async("softmax", self.normalised(dim.wide(), false))
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that rounds to 0.
    #[track_caller]
    pub fn log_softmax(&self, dim: impl Int) -> Result<Self> {
        complete(self.log_softmax_async(dim))
    }

    /// The `async` form of [`log_softmax`](Self::log_softmax).
    #[track_caller]
    pub fn log_softmax_async(&self, dim: impl Int) -> impl Future<Output = Result<Self>> {
        self.device().call_async("log_softmax", self.normalised(dim.wide(), true))
    }

    /// The same tensor with `dims` last.
    fn ending_in(&self, dims: &[usize]) -> Self {
        self.reordered((0..self.rank()).filter(|dim| !dims.contains(dim)).chain(dims.iter().copied()))
    }

    pub(crate) async fn reduced(&self, reduce: Reduce, dims: &[usize], keepdim: bool) -> Result<Tensor> {
        reduce.check(self.dtype())?;
        let dtype = if reduce == Reduce::Sum { summed(self.dtype()) } else { self.dtype() };
        let size = |dim| if dims.contains(&dim) { keepdim.then_some(1) } else { Some(self.shape[dim]) };
        let layout = Layout::of(&(0..self.rank()).filter_map(size).collect::<PerDim<_>>())?;
        if layout.numel() == 0 {
            return Tensor::unwritten(layout, dtype, self.device());
        }
        let (moved, leading) = (self.ending_in(dims), self.rank() - dims.len());
        let terms = match self.dtype().is_wide_unsigned() {
            true => reduce.term(moved.sorted(&self.values.stored)?.into(), dtype).packed()?,
            false => moved.compressed_values()?.to_dtype(dtype.working())?,
        };
        let totals = self.pattern.rows(&moved.order, leading).await?.fold(reduce.combine(), &terms, None).await?;
        if reduce == Reduce::Sum {
            return Ok(totals.to_dtype(dtype)?.with_layout(layout));
        }
        let counts = self.pattern.lengths(&moved.order, leading)?.expr();
        Ok(counts
            .clone()
            .gt(0)
            .where_cond(reduce.finish(totals.into(), counts, dtype), 0)
            .packed()?
            .with_layout(layout))
    }

    async fn normalised(&self, dim: i128, as_logarithm: bool) -> Result<Self> {
        let (dim, dtype) = (layout::dim_of(dim, &self.shape)?, self.dtype());
        if !dtype.is_float() || self.rank() == 0 {
            bail!(
                DType,
                "this takes floats with a dimension, not {dtype} of shape {:?}; cast with `to_dtype`",
                self.shape
            );
        }
        if self.nnz() == 0 {
            return Ok(self.clone());
        }
        let (moved, leading) = (self.ending_in(&[dim]), self.rank() - 1);
        let (rows, owners) =
            (self.pattern.rows(&moved.order, leading).await?, self.pattern.owners(&moved.order, leading)?);
        let values = moved.compressed_values()?;
        let shifted = &values - rows.fold(Primitive::Max, &values, None).await?.taken(0, &owners)?;
        let weights = shifted.clone().exp().packed()?;
        let totals = rows.sum(&weights).await?;
        let result = if as_logarithm {
            shifted - totals.log()?.taken(0, &owners)?
        } else {
            weights / totals.taken(0, &owners)?
        };
        let normalised = moved.holding_sorted(result.to_dtype(dtype).packed()?)?;
        Ok(Self { values: normalised.values, ..self.clone() })
    }
}
