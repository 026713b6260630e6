//! The public ops that read by a user's indices, and `nonzero`.

use super::{Marks, check::Checked, unravel};
use crate::{
    base::{
        args::Int,
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout::{self, Layout},
    },
    tensor::Tensor,
};

/// Indexing by tensors of i32 or i64. Every operand is read in place in any layout, and results are contiguous.
///
/// Each call checks its indices on the device and waits for the verdict. One that is negative or too large gives an
/// [`Index`](crate::ErrorKind::Index) error with its value and the bound, before anything is written.
/// Under [`defer_checks`](crate::defer_checks) they do not wait.
impl Tensor {
    /// Selects the slices along `dim` that a vector of indices names, in that vector's order.
    ///
    /// ```
    /// # use lockstride::{Backend, DType, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let table = Tensor::arange(6, DType::F32, &device)?.view([3, 2])?;
    /// let rows = table.index_select(0, &Tensor::from_slice(&[2, 0, 2], 3, &device)?)?;
    /// assert_eq!(rows.to_vec::<f32>()?, [4., 5., 0., 1., 4., 5.]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn index_select(&self, dim: impl Int, index: &Self) -> Result<Self> {
        complete(self.index_select_async(dim, index))
    }

    /// The `async` form of [`index_select`](Self::index_select).
    #[track_caller]
    pub fn index_select_async(&self, dim: impl Int, index: &Self) -> impl Future<Output = Result<Self>> {
        self.device().call_async("index_select", async move {
            let (dim, list) = (layout::dim_of(dim.wide(), self.shape())?, self.index_list(index)?);
            let list = Checked::new(self, dim, &list).await?.indices;
            let taken = self.at_least_1d()?.taken(dim, &list)?;
            if self.rank() == 0 { taken.view(()) } else { Ok(taken) }
        })
    }

    /// `result[i][j] = self[index[i][j]][j]` for `dim` 0, and likewise for any other.
    ///
    /// `index` has this tensor's rank and gives the result its shape. It is no larger in any other dimension.
    #[track_caller]
    pub fn gather(&self, dim: impl Int, index: &Self) -> Result<Self> {
        complete(self.gather_async(dim, index))
    }

    /// The `async` form of [`gather`](Self::gather).
    #[track_caller]
    pub fn gather_async(&self, dim: impl Int, index: &Self) -> impl Future<Output = Result<Self>> {
        self.device().call_async("gather", async move {
            let (dim, table, indices) =
                (layout::dim_of(dim.wide(), self.shape())?, self.at_least_1d()?, index.at_least_1d()?);
            let others = || (0..table.rank()).filter(|&other| other != dim);
            if table.rank() != indices.rank() || others().any(|other| indices.shape()[other] > table.shape()[other]) {
                bail!(
                    Shape,
                    "an index of shape {:?} must have the rank of shape {:?}, and be no larger outside dimension {dim}",
                    index.shape(),
                    self.shape()
                );
            }
            let indices = Checked::new(self, dim, index).await?.indices.at_least_1d()?;
            let table =
                others().try_fold(table.alias(), |table, other| table.narrow(other, 0, indices.shape()[other]))?;
            table.gathered(dim, &indices)?.view(index.shape())
        })
    }

    /// The indices of the elements that are not zero, as i64 `[count, rank]` in row-major order. NaN is not zero.
    ///
    /// It waits for the device, to learn the count.
    #[track_caller]
    pub fn nonzero(&self) -> Result<Self> {
        complete(self.nonzero_async())
    }

    /// The `async` form of [`nonzero`](Self::nonzero).
    #[track_caller]
    pub fn nonzero_async(&self) -> impl Future<Output = Result<Self>> {
        self.device().call_async("nonzero", async move {
            let (count, coordinates) = self.support().await?;
            let result = Self::unwritten(Layout::of(&[count, self.rank()])?, DType::I64, self.device())?;
            for (dim, list) in coordinates.iter().enumerate() {
                result.select(1, dim)?.assign(list.expr().to_dtype(DType::I64))?;
            }
            Ok(result)
        })
    }

    /// How many elements are not zero, and their coordinates.
    pub(crate) async fn support(&self) -> Result<(usize, Vec<Self>)> {
        let marks = Marks::of(self.expr().to_dtype(DType::Bool)).await?;
        Ok((marks.count, unravel(marks.places()?, self.shape())?))
    }

    /// Views a scalar as a vector of one element, so that it accepts dimension 0 as in PyTorch.
    pub(crate) fn at_least_1d(&self) -> Result<Self> {
        if self.rank() == 0 { self.unsqueeze(0) } else { Ok(self.alias()) }
    }

    pub(super) fn index_list(&self, index: &Self) -> Result<Self> {
        if index.rank() > 1 || (self.rank() == 0 && index.numel() != 1) {
            bail!(Shape, "the index has shape {:?}, and must be a vector, of one element for a scalar", index.shape());
        }
        index.at_least_1d()
    }
}
