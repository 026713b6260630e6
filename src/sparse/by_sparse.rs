//! The product of two sparse tensors. The CPU has an op for it, and other devices list and merge the terms of a few rows at a time.

use super::{Pattern, SparseTensor, join::expanded, product::check_factors};
use crate::{
    base::{
        args::Int,
        dtype::DType::{I32, I64},
        error::{Result, bail},
        future::complete,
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
        complete(self.sparse_matmul_async(other))
    }

    /// The `async` form of [`sparse_matmul`](Self::sparse_matmul).
    #[track_caller]
    pub fn sparse_matmul_async(&self, other: &Self) -> impl Future<Output = Result<Self>> {
        self.device().call_async("sparse_matmul", self.by_sparse(other))
    }

    async fn by_sparse(&self, other: &Self) -> Result<Self> {
        let (dtype, device) =
            (check_factors([self, other].map(|factor| (factor.dtype(), factor.device())))?, self.device());
        let (batch, [m, k, n]) = match (self.shape(), other.shape()) {
            (&[ref a @ .., m, k], &[ref b @ .., depth, n]) if k == depth => (layout::broadcast(a, b)?, [m, k, n]),
            (left, right) => bail!(Shape, "shapes {left:?} and {right:?} are not [.., M, K] and [.., K, N]"),
        };
        // The batch dimensions over which the left factor repeats join the right one's columns, so that nothing is copied for them.
        let size_of = |factor: &Self, dim: usize| {
            (dim + factor.rank()).checked_sub(batch.len() + 2).map(|own| (own, factor.shape[own]))
        };
        let is_repeated = |&dim: &usize| size_of(self, dim).is_none_or(|(_, size)| size != batch[dim]);
        let (repeated, shared): (PerDim<_>, PerDim<_>) = (0..batch.len()).partition(is_repeated);
        let own_dims = |dims: &[usize]| PerDim::from_iter(dims.iter().filter_map(|&dim| Some(size_of(other, dim)?.0)));
        let (last, leading) = (other.rank() - 1, own_dims(&shared).len() + 1);
        let moved =
            other.reordered(own_dims(&shared).into_iter().chain([last - 1]).chain(own_dims(&repeated)).chain([last]));
        let width = moved.shape[leading..].iter().fold(1, |width: usize, &size| width.saturating_mul(size));
        check_count(k.max(width), "columns")?;

        let wide = (leading..moved.rank()).map(|dim| (Some(dim), moved.shape[dim]));
        let right = Rows::of(&moved, leading, wide.collect())?;
        // Each entry of the left factor selects a row of the right one, in that factor's own batches.
        let batches = shared.iter().filter_map(|&dim| Some((size_of(self, dim)?.0, size_of(other, dim)?.1)));
        let selected = batches.map(|(dim, size)| ((size > 1).then_some(dim), size)).chain([(Some(self.rank() - 1), k)]);
        let factors = [Rows::of(self, self.rank() - 1, selected.collect())?, right];
        let [rows, columns, values] = match device.target().has_sparse_by_sparse(width, self.nnz() + other.nnz()) {
            _ if self.nnz() == 0 || other.nnz() == 0 => {
                [index::list(0, I32, device)?, index::list(0, I32, device)?, index::list(0, dtype, device)?]
            }
            true => in_one_op(&factors, width).await?,
            false => by_merging(&factors, width).await?,
        };

        let (sizes, row) = ([&batch[..], &[m, n]].concat(), batch.len());
        let dims = [&shared[..], &[row], &repeated[..], &[row + 1]].concat();
        let shape: PerDim<_> = dims.iter().map(|&dim| sizes[dim]).collect();
        let mut coordinates = index::unravel(rows, &shape[..=shared.len()])?;
        coordinates.extend(index::unravel(columns, &shape[shared.len() + 1..])?);
        let product = Self::new(Pattern::new(&shape, values.numel(), coordinates, device)?, values.to_dtype(dtype)?);
        Ok(product.reordered((0..dims.len()).filter_map(|dim| dims.iter().position(|&own| own == dim))))
    }
}

impl Rows {
    /// The first `leading` dimensions number the rows. An entry's column is its row-major index over `digits`, each of which is a size and
    /// the dimension that has the entry's index, unless that is 0.
    fn of(factor: &SparseTensor, leading: usize, digits: PerDim<(Option<usize>, usize)>) -> Result<Self> {
        let (mut lists, mut stride) = (vec![(factor.pattern.columns(&factor.order)?, 1)], 1i64);
        for pair in digits.windows(2).rev() {
            stride = stride.saturating_mul(pair[1].1 as i64);
            if let Some(dim) = pair[0].0 {
                lists.push((factor.sorted(factor.coordinates(dim))?, stride));
            }
        }
        let terms = Vec::from_iter(lists.iter().map(|(list, stride)| (list, *stride)));
        let columns =
            if terms.len() == 1 { terms[0].0.alias() } else { linear(&terms, 0, factor.nnz(), I32, factor.device())? };
        Ok(Self {
            starts: factor.pattern.starts(&factor.order, leading)?,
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
    let run = |dst: &Tensor, starts, coordinates| {
        let op =
            SparseBySparse { dst: dst.operand(), factors: [left.lists(), right.lists()], width, starts, coordinates };
        if dst.numel() > 0 { device.run(&Op::sparse_by_sparse(op)) } else { Ok(()) }
    };
    let counts = index::list(rows, I32, device)?;
    run(&counts, Buffer::none(), [Buffer::none(); 2])?;
    let total = counts.total_count("entries").await?;
    let starts = index::offsets(&counts)?;
    let [rows, columns, values] = [I32, I32, left.values.dtype()].map(|dtype| index::list(total, dtype, device));
    let (rows, columns, values) = (rows?, columns?, values?);
    run(&values, starts.buffer(), [rows.buffer(), columns.buffer()])?;
    Ok([rows, columns, values])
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
    async fn read(list: &Tensor, at: impl Int) -> Result<i64> {
        list.select(0, at)?.to_dtype(I64)?.item_async().await
    }
    let (mut parts, mut first) = ([const { Vec::new() }; 3], 0);
    while first < passed.numel() {
        let before = if first == 0 { 0 } else { read(&passed, first - 1).await? };
        let mut end = passed.numel();
        let limit = before + device.target().samples_at_once() as i64;
        if read(&passed, end - 1).await? > limit {
            let within = passed.le(limit)?.sum((), false)?.item_async::<i64>().await?;
            let row = read(&owners, within).await?;
            end = Some(read(&left.starts, row).await? as usize)
                .filter(|&start| start > first)
                .unwrap_or(read(&left.starts, row + 1).await? as usize);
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
        check_count(parts[0].iter().map(Tensor::numel).sum::<usize>(), "entries")?;
        first = end;
    }
    let [rows, columns, values] = parts.map(|parts| copies::ignore(|| Tensor::cat(&parts, 0)));
    Ok([rows?, columns?, values?])
}
