//! Converts sparse tensors from and to CSR and CSC, and to dense tensors.

use super::{SparseTensor, build::checked, copying_async, order::Coordinates};
use crate::{
    base::{
        args::Ints,
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout::{self, Layout, PerDim},
    },
    observe::{
        call::named,
        copies::{self, Reason},
    },
    tensor::{
        Tensor,
        index::{self, check_count, check_dtype},
    },
};

/// What [`SparseTensor::to_csr`] and [`SparseTensor::to_csc`] give. For CSC, read columns for rows and rows for
/// columns.
#[derive(Debug)]
#[non_exhaustive]
pub struct Compressed {
    /// As i64, the first entry of each row, and then the number of entries.
    pub pointers: Tensor,
    /// As i64, each entry's column.
    pub indices: Tensor,
    /// Each entry's value.
    pub values: Tensor,
}

/// The compressed formats, for matrices and for batches of them.
///
/// `pointers[i]` is where row `i` starts among the entries, and a last pointer says where they end. The rows of
/// all batches are numbered in one sequence, so batches may differ in their number of entries. CSC is the same with
/// rows and columns exchanged.
impl SparseTensor {
    /// Builds a tensor from CSR, whose pointers and columns are i32 or i64. It waits for the device.
    ///
    /// A row's columns come in any order, and duplicates add up as in [`from_coo`](Self::from_coo).
    ///
    /// ```
    /// # use lockstride::{Backend, Device, SparseTensor, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let (pointers, columns) = (Tensor::from_slice(&[0, 0, 2], 3, &device)?, Tensor::from_slice(&[2, 0], 2, &device)?);
    /// let matrix = SparseTensor::from_csr(&pointers, &columns, &Tensor::from_slice(&[5f32, 7.], 2, &device)?, [2, 3])?;
    /// assert_eq!(matrix.to_dense()?.to_vec::<f32>()?, [0., 0., 0., 7., 0., 5.]);
    /// assert_eq!(matrix.to_csc()?.pointers.to_vec::<i64>()?, [0, 1, 1, 2]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index) if a column is out of range, or unless the pointers rise from 0 to the
    /// number of entries.
    #[doc(alias = "sparse_csr_tensor")]
    #[track_caller]
    pub fn from_csr(pointers: &Tensor, columns: &Tensor, values: &Tensor, shape: impl Ints) -> Result<Self> {
        complete(Self::from_csr_async(pointers, columns, values, shape))
    }

    /// The `async` form of [`from_csr`](Self::from_csr).
    #[track_caller]
    pub fn from_csr_async(
        pointers: &Tensor,
        columns: &Tensor,
        values: &Tensor,
        shape: impl Ints,
    ) -> impl Future<Output = Result<Self>> {
        values
            .device()
            .call_async("from_csr", async move { Self::decompress([pointers, columns, values], shape, false).await })
    }

    /// As [`from_csr`](Self::from_csr), from CSC.
    #[doc(alias = "sparse_csc_tensor")]
    #[track_caller]
    pub fn from_csc(pointers: &Tensor, rows: &Tensor, values: &Tensor, shape: impl Ints) -> Result<Self> {
        complete(Self::from_csc_async(pointers, rows, values, shape))
    }

    /// The `async` form of [`from_csc`](Self::from_csc).
    #[track_caller]
    pub fn from_csc_async(
        pointers: &Tensor,
        rows: &Tensor,
        values: &Tensor,
        shape: impl Ints,
    ) -> impl Future<Output = Result<Self>> {
        values
            .device()
            .call_async("from_csc", async move { Self::decompress([pointers, rows, values], shape, true).await })
    }

    /// Converts to CSR, in new tensors.
    #[doc(alias = "to_sparse_csr")]
    #[track_caller]
    pub fn to_csr(&self) -> Result<Compressed> {
        self.device().call("to_csr", || {
            let last = last_of_matrix(&self.shape)?;
            let pointers = self.pattern.starts(&self.order, last)?.to_dtype(DType::I64)?;
            let indices = self.copying(Reason::Requested, DType::I64, || {
                self.pattern.columns(&self.order)?.expr().to_dtype(DType::I64).packed()
            })?;
            Ok(Compressed { pointers, indices, values: self.values()? })
        })
    }

    /// Converts to CSC, in new tensors.
    #[doc(alias = "to_sparse_csc")]
    #[track_caller]
    pub fn to_csc(&self) -> Result<Compressed> {
        named("to_csc", || last_of_matrix(&self.shape).and_then(|_| self.transpose(-2, -1)?.to_csr()))
    }

    /// A contiguous tensor with zeros between the entries.
    #[track_caller]
    pub fn to_dense(&self) -> Result<Tensor> {
        self.device().call("to_dense", || {
            let layouts = [&Layout::of(&[self.nnz()])?, &Layout::of(&self.shape)?];
            copies::make(Reason::Requested, self.dtype(), layouts, || {
                self.scattered(&self.all_coordinates(), &self.shape, Ok)
            })
        })
    }

    /// Scatters the values into zeros of `shape`, at their `coordinates`. `edit` gets the row-major indices, and can
    /// drop an entry by making its index negative.
    pub(super) fn scattered(
        &self,
        coordinates: &[Tensor],
        shape: &[usize],
        edit: impl FnOnce(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let dense = Tensor::zeros(shape, self.dtype(), self.device())?;
        let dims = coordinates.iter().zip(shape.iter().copied()).collect();
        let numbers = Coordinates { dims, count: self.nnz(), device: self.device() }.words()?.swap_remove(0).numbers;
        dense.view(dense.numel())?.put_(0, &edit(numbers)?, &self.values.stored).map(|()| dense)
    }

    async fn decompress([pointers, indices, values]: [&Tensor; 3], shape: impl Ints, by_columns: bool) -> Result<Self> {
        let shape = &layout::extents(&shape.list())?[..];
        let (last, count, mut stored) = (last_of_matrix(shape)?, values.numel(), PerDim::from_slice(shape));
        let indexed = last - usize::from(by_columns);
        stored.swap(indexed, last);
        let lines = stored[..last].iter().fold(1usize, |lines, &size| lines.saturating_mul(size));
        check_count(lines, "compressed rows or columns")?;
        check_count(count, "entries")?;
        for (tensor, what) in [(pointers, "pointers"), (indices, "indices")] {
            values.device().check_same(tensor.device())?;
            check_dtype(tensor, what)?;
        }
        if [pointers.shape(), indices.shape(), values.shape()] != [[lines + 1], [count], [count]] {
            bail!(
                Shape,
                "shape {shape:?} needs pointers of shape [{}], and indices and values of shape [n], not {:?}, {:?} and {:?}",
                lines + 1,
                pointers.shape(),
                indices.shape(),
                values.shape()
            );
        }
        check_pointers(pointers, count).await?;

        let ends = pointers.neighbours()?[1].expr().to_dtype(DType::I32).packed()?;
        let indices = checked(indices, indexed, shape).await?;
        let mut coordinates = index::unravel(index::count_below(&ends, 1, count)?, &stored[..last])?;
        coordinates.push(indices);
        copying_async(values.dtype(), count, Self::merged(&stored, coordinates, values)).await?.transpose(indexed, last)
    }
}

/// Checks that `shape` is that of a matrix or a batch of them, and returns the index of its last dimension.
pub(super) fn last_of_matrix(shape: &[usize]) -> Result<usize> {
    if shape.len() < 2 {
        bail!(Shape, "shape {shape:?} is not that of a matrix, or of a batch of matrices");
    }
    Ok(shape.len() - 1)
}

async fn check_pointers(pointers: &Tensor, count: usize) -> Result<()> {
    let pointer = async |at: usize| index::number_at(pointers, &[at]).await;
    let (first, last) = (pointer(0).await?, pointer(pointers.numel() - 1).await?);
    if [first.to_f64(), last.to_f64()] != [0.0, count as f64] {
        bail!(Index, "the pointers go from {first} to {last}, and must go from 0 to the number of entries, {count}");
    }
    let [starts, ends] = pointers.neighbours()?;
    if let Some(&[at]) = index::first_where(ends.expr().lt(&starts), starts.shape()).await?.as_deref() {
        let (before, wrong) = (pointer(at).await?, pointer(at + 1).await?);
        bail!(Index, "pointer {} is {wrong}, which is less than the {before} before it", at + 1);
    }
    Ok(())
}
