//! The public ops that sort and that find distinct values.

use super::{Keys, Marks, list, unravel};
use crate::{
    base::{args::Int, dtype::DType::I64, error::Result, future::complete, layout},
    tensor::Tensor,
};

/// What [`Tensor::unique_all`] finds.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct values, in ascending order.
    pub values: Tensor,
    /// The row-major index of each value's first occurrence, as i64.
    pub indices: Tensor,
    /// For each element, the index of its value in `values`, as i64 in the tensor's own shape.
    pub inverse: Tensor,
    /// How often each value occurs, as i64.
    pub counts: Tensor,
}

/// Sorting, for up to 2^31 - 1 elements in any layout. Results are contiguous.
///
/// Every sort is stable: equal elements keep their order. -0 equals +0, and NaN is above everything.
impl Tensor {
    /// The elements sorted along `dim`, with all their bits, and the i64 indices that they came from.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let (values, indices) = Tensor::from_slice(&[2f32, 7., 2., -1.], 4, &device)?.sort(0, true)?;
    /// assert_eq!(values.to_vec::<f32>()?, [7., 2., 2., -1.]);
    /// assert_eq!(indices.to_vec::<i64>()?, [1, 0, 2, 3]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn sort(&self, dim: impl Int, descending: bool) -> Result<(Self, Self)> {
        self.device().call("sort", || complete(self.sort_async(dim, descending)))
    }

    pub(crate) async fn sort_async(&self, dim: impl Int, descending: bool) -> Result<(Self, Self)> {
        let (dim, indices) = (layout::dim_of(dim.wide(), self.shape())?, self.argsort_async(dim, descending).await?);
        Ok((self.at_least_1d()?.gathered(dim, &indices.at_least_1d()?)?.view(self.shape())?, indices))
    }

    /// The indices of [`sort`](Self::sort) alone.
    #[track_caller]
    pub fn argsort(&self, dim: impl Int, descending: bool) -> Result<Self> {
        self.device().call("argsort", || complete(self.argsort_async(dim, descending)))
    }

    pub(crate) async fn argsort_async(&self, dim: impl Int, descending: bool) -> Result<Self> {
        let dim = layout::dim_of(dim.wide(), self.shape())?;
        let rows = self.at_least_1d()?.movedim(dim, -1)?;
        let keys = Keys::of_values(&rows, rows.shape()[rows.rank() - 1], descending)?;
        let keys = if self.device().may_peek() { keys.narrowed().await? } else { keys };
        let order = keys.order(None)?.view(rows.shape())?.movedim(-1, dim)?;
        order.expr().to_dtype(I64).packed()?.view(self.shape())
    }

    /// The distinct values of all elements, in ascending order. It waits for the device, to learn how many there are.
    ///
    /// As in PyTorch, each NaN is distinct. Of the two zeros, the one that comes first stands for both.
    #[track_caller]
    pub fn unique(&self) -> Result<Self> {
        complete(self.unique_async())
    }

    /// The `async` form of [`unique`](Self::unique).
    #[track_caller]
    pub fn unique_async(&self) -> impl Future<Output = Result<Self>> {
        self.device().call_async("unique", async move {
            let (order, runs) = self.equal_runs().await?;
            self.elements(order.taken(0, &runs.places()?)?)
        })
    }

    /// [`unique`](Self::unique), with the first indices, the inverse and the counts.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor, Unique};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let Unique { values, inverse, counts, .. } = Tensor::from_slice(&[30, 10, 30], 3, &device)?.unique_all()?;
    /// assert_eq!(values.to_vec::<i32>()?, [10, 30]);
    /// assert_eq!(inverse.to_vec::<i64>()?, [1, 0, 1]);
    /// assert_eq!(counts.to_vec::<i64>()?, [1, 2]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn unique_all(&self) -> Result<Unique> {
        complete(self.unique_all_async())
    }

    /// The `async` form of [`unique_all`](Self::unique_all).
    #[track_caller]
    pub fn unique_all_async(&self) -> impl Future<Output = Result<Unique>> {
        self.device().call_async("unique_all", async move {
            let (order, runs) = self.equal_runs().await?;
            let (firsts, counts) = (order.taken(0, &runs.places()?)?, runs.lengths()?.to_dtype(I64).packed()?);
            let ordinals = list(self.numel(), runs.ordinals.dtype(), self.device())?;
            ordinals.put_(0, &order, &runs.ordinals)?;
            drop((order, runs));
            let inverse = (ordinals - 1).to_dtype(I64).packed()?.view(self.shape())?;
            Ok(Unique { indices: firsts.to_dtype(I64)?, values: self.elements(firsts)?, inverse, counts })
        })
    }

    /// The permutation that sorts all elements, and the runs of equal elements in that order.
    async fn equal_runs(&self) -> Result<(Self, Marks)> {
        let (order, keys) = Keys::of_values(self, self.numel(), false)?.narrowed().await?.sorted()?;
        let [earlier, later] = keys.neighbours()?;
        let differs = Keys::nan(self.dtype())
            .into_iter()
            .fold(later.expr().ne(earlier), |differs, nan| differs.logical_or(later.expr().eq(nan)));
        Ok((order, Marks::of_runs(&keys, differs).await?))
    }

    /// Gathers the elements at these row-major indices.
    fn elements(&self, numbers: Self) -> Result<Self> {
        match self.view(-1) {
            Ok(flat) => flat.taken(0, &numbers),
            Err(_) => self.taken_at(&unravel(numbers.alias(), self.shape())?, numbers.numel()),
        }
    }
}
