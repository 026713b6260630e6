//! The product of two sparse tensors. The CPU has an op for it, and other devices list and merge the terms of a few rows at a time.

use super::{Pattern, SparseTensor, join::expanded, product::check_factors};
use crate::{
    base::{
        dtype::DType::{I32, I64},
        error::{Result, bail},
        layout::{self, PerDim},
    },
    ir::{Buffer, CompressedRows, Entries, Op, SparseBySparse},
    observe::copies,
    tensor::{
        Tensor,
        index::{self, check_count, count_below, linear},
    },
};

/// A factor in compressed rows, which are numbered through its batches. Its values are in the working dtype.
struct Rows {
    starts: Tensor,
    columns: Tensor,
    values: Tensor,
}

/// The entries of a product in row-major order: their rows and columns as i32, and their values in the working dtype.
type Found = [Tensor; 3];

impl SparseTensor {
    /// `[.., M, K] × [.., K, N] → [.., M, N]` of two sparse tensors, whose leading dimensions broadcast. The dtypes are those of
    /// [`matmul`](Self::matmul).
    ///
    /// The result has an entry wherever two stored entries meet, even if its terms come to 0. Each has the bits that `matmul` would give for
    /// those terms. Working memory follows the factors and the result, and not the number of terms. It waits for the device.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let path = Tensor::from_slice(&[0, 2, 0, 0, 0, 3, 0, 0, 0], [3, 3], &device)?.to_sparse()?;
    /// let two_steps = path.sparse_matmul(&path)?;
    /// assert_eq!((two_steps.indices()?.to_vec::<i64>()?, two_steps.values()?.to_vec::<i32>()?), (vec![0, 2], vec![6]));
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[doc(alias = "spgemm", alias = "spspmm")]
    #[track_caller]
    pub fn sparse_matmul(&self, other: &Self) -> Result<Self> {
        self.device().block_on("sparse_matmul", self.by_sparse(other))
    }

    async fn by_sparse(&self, other: &Self) -> Result<Self> {
        let (dtype, device) =
            (check_factors([self, other].map(|factor| (factor.dtype(), factor.device())))?, self.device());
        let (batch, [m, k, n]) = match (self.shape(), other.shape()) {
            (&[ref a @ .., m, k], &[ref b @ .., depth, n]) if k == depth => (layout::broadcast(a, b)?, [m, k, n]),
            (left, right) => bail!(Shape, "shapes {left:?} and {right:?} are not [.., M, K] and [.., K, N]"),
        };
        check_count(k.max(n), "columns")?;
        let (left, last, other_last) = (self.broadcast_to(&batch)?, batch.len() + 1, other.rank() - 1);
        let right = Rows::of(other, other.pattern.columns(&other.order)?)?;

        // Each entry of the left factor selects a row of the right one, in that factor's own batches.
        let (mut lists, mut stride) = (vec![(left.pattern.columns(&left.order)?, 1)], k as i64);
        for (own, dim) in (0..other_last - 1).rev().zip((0..last - 1).rev()).filter(|&(own, _)| other.shape[own] > 1) {
            lists.push((left.sorted(left.coordinates(dim))?, stride));
            stride = stride.saturating_mul(other.shape[own] as i64);
        }
        let selected = match &lists[..] {
            [(columns, _)] => columns.alias(),
            _ => {
                linear(&Vec::from_iter(lists.iter().map(|(list, stride)| (list, *stride))), 0, left.nnz(), I32, device)?
            }
        };
        let factors = [Rows::of(&left, selected)?, right];
        let [rows, columns, values] = match device.target().has_sparse_by_sparse(n, left.nnz() + other.nnz()) {
            _ if left.nnz() == 0 || other.nnz() == 0 => {
                [index::list(0, I32, device)?, index::list(0, I32, device)?, index::list(0, dtype, device)?]
            }
            true => in_one_op(&factors, n).await?,
            false => by_merging(&factors, n).await?,
        };

        let shape: PerDim<_> = batch.iter().copied().chain([m, n]).collect();
        let mut coordinates = index::unravel(rows, &shape[..last])?;
        coordinates.push(columns);
        Ok(Self::new(Pattern::new(&shape, values.numel(), coordinates, device)?, values.to_dtype(dtype)?))
    }

    /// This batch of matrices, repeated to have the leading dimensions `batch`.
    fn broadcast_to(&self, batch: &[usize]) -> Result<Self> {
        let (missing, rank) = (batch.len() + 2 - self.rank(), batch.len() + 2);
        let is_repeated =
            |&dim: &usize| dim < missing || (dim < batch.len() && self.shape[dim - missing] != batch[dim]);
        let (repeated, kept): (PerDim<_>, PerDim<_>) = (0..rank).partition(is_repeated);
        if repeated.is_empty() {
            return Ok(self.clone());
        }
        // The copies are made along one new first dimension, which is then cut into those that they stand for.
        let sizes: PerDim<_> = repeated.iter().map(|&dim| batch[dim]).collect();
        let (count, device) = (sizes.iter().fold(1, |count: usize, &size| count.saturating_mul(size)), self.device());
        let entries = count.saturating_mul(self.nnz());
        check_count(entries.max(count), "entries")?;
        let spread = |list: Tensor| Tensor::generate([count, self.nnz()], device, |_| Ok(list.into()))?.view(entries);
        let mut coordinates = index::unravel(spread(Tensor::arange(count, I32, device)?.unsqueeze(1)?)?, &sizes)?;
        for &dim in &kept {
            coordinates.push(spread(self.sorted(self.coordinates(dim - missing))?)?);
        }
        let shape: PerDim<_> = sizes.iter().copied().chain(kept.iter().map(|&dim| self.shape[dim - missing])).collect();
        let copies = Self::new(Pattern::new(&shape, entries, coordinates, device)?, spread(self.compressed_values()?)?);
        let dims = [&repeated[..], &kept[..]].concat();
        Ok(copies.reordered((0..rank).filter_map(|dim| dims.iter().position(|&own| own == dim))))
    }
}

impl Rows {
    fn of(factor: &SparseTensor, columns: Tensor) -> Result<Self> {
        Ok(Self {
            starts: factor.pattern.starts(&factor.order, factor.rank() - 1)?,
            columns,
            values: factor.compressed_values()?,
        })
    }

    fn lists(&self) -> CompressedRows<'_> {
        CompressedRows {
            starts: self.starts.buffer(),
            entries: Entries { columns: self.columns.buffer(), values: self.values.buffer() },
        }
    }
}

async fn in_one_op([left, right]: &[Rows; 2], width: usize) -> Result<Found> {
    let (device, rows) = (left.starts.device(), left.starts.numel() - 1);
    let run = |dst: &Tensor, starts, columns| {
        let op = SparseBySparse { dst: dst.operand(), factors: [left.lists(), right.lists()], width, starts, columns };
        if dst.numel() > 0 { device.run(&Op::sparse_by_sparse(op)) } else { Ok(()) }
    };
    let counts = index::list(rows, I32, device)?;
    run(&counts, Buffer::none(), Buffer::none())?;
    let total = counts.sum((), false)?.item_async::<i64>().await? as usize;
    check_count(total, "entries")?;
    let starts = index::offsets(&counts)?;
    let (columns, values) = (index::list(total, I32, device)?, index::list(total, left.values.dtype(), device)?);
    run(&values, starts.buffer(), columns.buffer())?;
    Ok([count_below(&starts.neighbours()?[1], 1, total)?, columns, values])
}

/// Lists the terms of some rows, sorts them, and sums those of each entry, as for the duplicates of a new tensor.
///
/// The rows of one turn have a bounded number of terms, unless a single row has more. That is at most the right factor's entries.
async fn by_merging([left, right]: &[Rows; 2], width: usize) -> Result<Found> {
    let (device, rows) = (left.starts.device(), left.starts.numel() - 1);
    let [starts, ends] = right.starts.neighbours()?.map(|list| list.taken(0, &left.columns));
    let (starts, ends, owners) = (starts?, ends?, count_below(&left.starts.neighbours()?[1], 1, left.columns.numel())?);
    // The number of terms up to and with each entry of the left factor.
    let passed = (&ends - &starts).to_dtype(I64).cumsum(0)?;
    let read = async |list: &Tensor, at: usize| {
        list.select(0, at)?.to_dtype(I64)?.item_async::<i64>().await.map(|number| number as usize)
    };
    let (mut parts, mut first) = ([const { Vec::new() }; 3], 0);
    while first < passed.numel() {
        let before = if first == 0 { 0 } else { read(&passed, first - 1).await? };
        let mut end = passed.numel();
        let limit = before + device.target().samples_at_once();
        if read(&passed, end - 1).await? > limit {
            let within = passed.le(limit)?.sum((), false)?.item_async::<i64>().await? as usize;
            let row = read(&owners, within).await?;
            end = Some(read(&left.starts, row).await?)
                .filter(|&start| start > first)
                .unwrap_or(read(&left.starts, row + 1).await?);
        }
        let part = |list: &Tensor| list.narrow(0, first, end - first);
        let [own, theirs] = expanded(&part(&starts)?, &part(&ends)?).await?;
        // Every sum starts from +0, even that of one term.
        let terms = (part(&left.values)?.taken(0, &own)? * right.values.taken(0, &theirs)? + 0).packed()?;
        let coordinates = vec![part(&owners)?.taken(0, &own)?, right.columns.taken(0, &theirs)?];
        drop((own, theirs));
        let merged = SparseTensor::merged(&[rows, width], coordinates, &terms).await?;
        for (parts, list) in parts.iter_mut().zip([merged.coordinates(0), merged.coordinates(1), &merged.values.stored])
        {
            parts.push(list.alias());
        }
        check_count(parts[0].iter().map(Tensor::numel).sum(), "entries")?;
        first = end;
    }
    let [rows, columns, values] = parts.map(|parts| copies::ignore(|| Tensor::cat(&parts, 0)));
    Ok([rows?, columns?, values?])
}
