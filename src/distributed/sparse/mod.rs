//! The public `ShardedSparse`: how one is made, moved and mapped.

mod halo;
mod matrix;
mod moves;
mod product;

use std::{fmt, ops::Range};

use self::{
    matrix::{Matrix, Plans},
    moves::{Cuts, Deal},
};
use super::{
    Group, Sharded,
    route::checked,
    split::{Split, dim_to_split},
};
use crate::{
    autograd::{Holds, Placement, SparseLike, Step, TensorLike},
    base::{
        args::{Held, Int, Ints},
        dtype::DType,
        error::{Result, bail},
        layout,
        portion::Portion,
    },
    sparse::SparseTensor,
    tensor::Tensor,
};

/// A sparse matrix or a batch of them, split along one dimension among the members of a [`Group`]. A clone is a cheap handle.
///
/// It follows the rules of [`Sharded`], and all members must call its transposes too. Each member may hold up to 2^31 - 1 entries.
/// With `T` a [`Var`](crate::autograd::Var), its values can have a gradient.
///
/// ```
/// use lockstride::distributed::{Group, Sharded, ShardedSparse};
/// use lockstride::{Device, Tensor};
///
/// let device = Device::best()?;
/// let products = Group::threads(&[device.clone(), device], |group| {
///     // Each member lists one entry of [[0, 2], [3, 0]].
///     let (at, value) = [([0i64, 1], 2f32), ([1, 0], 3.)][group.rank()];
///     let (indices, values) = (Tensor::from_slice(&at, [2, 1], group.device())?, Tensor::full(1, value, group.device())?);
///     let matrix = ShardedSparse::from_coo(&indices, &values, [2, 2], 0, group)?;
///     let x = Sharded::from_whole(&Tensor::from_slice(&[10f32, 20.], 2, group.device())?, 0, group)?;
///     matrix.t()?.matmul(&x)?.to_whole()?.to_vec::<f32>()
/// })?;
/// assert_eq!(products, [[60., 20.]; 2]);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[must_use = "no call changes a sparse tensor in place"]
pub struct ShardedSparse<T: TensorLike = Tensor> {
    matrix: Matrix,
    /// The matrix's own entries, with their tape.
    local: T::Sparse,
}

fn dim_of_matrices(dim: i128, shape: &[usize]) -> Result<usize> {
    if shape.len() < 2 {
        bail!(Shape, "a sharded sparse tensor has two dimensions or more, unlike shape {shape:?}");
    }
    dim_to_split(dim, shape)
}

impl ShardedSparse {
    /// As [`SparseTensor::from_coo`] of all members' entries, in the order of their ranks. Any member may list any entry.
    ///
    /// The entries are sent to their owners, at cuts along `dim` that give each member about as many.
    #[track_caller]
    pub fn from_coo(indices: &Tensor, values: &Tensor, shape: impl Ints, dim: impl Int, group: &Group) -> Result<Self> {
        let shape = shape.list();
        group.call("from_coo", &(values.dtype(), &shape, dim.wide()), || {
            let shape = layout::extents(&shape)?;
            let even = Split::even(group, &shape, dim_of_matrices(dim.wide(), &shape)?);
            [indices, values].iter().try_for_each(|list| group.device().check_same(list.device()))?;
            SparseTensor::check_listed(indices, values, &shape)?;
            let coordinates = (0..shape.len()).map(|dim| checked(&indices.select(0, dim)?, &shape, dim));
            let (deal, split, indices) = Deal::new(&coordinates.collect::<Result<Vec<_>>>()?, &even, true)?;
            let local = SparseTensor::from_coo(&indices, &deal.send(values)?, &split.local_shape()[..])?;
            Ok(Self::new(Matrix::new(split, local.clone()), local))
        })
    }

    /// Each member keeps a copy of its part of a tensor that all of them hold, cut as by [`from_coo`](Self::from_coo).
    #[track_caller]
    pub fn from_whole(whole: &SparseTensor, dim: impl Int, group: &Group) -> Result<Self> {
        group.call("from_whole", &whole.nnz(), || {
            let own = Portion { rank: group.rank(), size: group.size() }.range(whole.nnz());
            let part = |list: Tensor| list.narrow(-1, own.start, own.len());
            Self::from_coo(&part(whole.indices()?)?, &part(whole.values()?)?, whole.shape(), dim, group)
        })
    }

    /// Gives every member the whole tensor.
    #[track_caller]
    pub fn to_whole(&self) -> Result<SparseTensor> {
        self.group().call("to_whole", self, || {
            let entries = Split::of_shards(self.group(), &[self.local.nnz()], 0)?;
            let lists =
                self.matrix.coordinates()?.into_iter().map(|list| entries.gathered(&list)?.to_dtype(DType::I64));
            let indices = Tensor::stack(&lists.collect::<Result<Vec<_>>>()?, 0)?;
            SparseTensor::from_coo(&indices, &entries.gathered(self.local.stored())?, self.shape())
        })
    }
}

impl<T: TensorLike> ShardedSparse<T> {
    fn new(matrix: Matrix, local: T::Sparse) -> Self {
        local.stored_input().place(Placement::Shard);
        Self { matrix, local }
    }

    /// Joins the members' sparse tensors along `dim` as [`Sharded::from_local`] does.
    #[track_caller]
    pub fn from_local(local: &T::Sparse, dim: impl Int, group: &Group) -> Result<Self> {
        group.call("from_local", &local.dtype(), || {
            group.device().check_same(local.device())?;
            let split = Split::of_shards(group, local.shape(), dim_of_matrices(dim.wide(), local.shape())?)?;
            let (value, step) = (local.value(), local.stored_input().step_to_shard()?);
            Ok(Self::new(Matrix::new(split, value.clone()), T::Sparse::recorded(value.clone(), step)))
        })
    }

    /// A sharded sparse tensor that gets no gradient. The result shares its entries, and what products have worked out.
    pub fn constant(value: &ShardedSparse) -> Self {
        Self::new(value.matrix.clone(), T::Sparse::constant(&value.local))
    }

    /// The same tensor without any tape.
    pub fn detach(&self) -> ShardedSparse {
        ShardedSparse::new(self.matrix.clone(), self.matrix.local.clone())
    }

    /// This member's shard, whose indices along the split dimension count from the start of its range.
    pub fn local(&self) -> &T::Sparse {
        &self.local
    }

    /// The size of each dimension of the whole tensor.
    pub fn shape(&self) -> &[usize] {
        &self.matrix.split.shape
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.local.dtype()
    }

    /// The dimension that is split.
    pub fn split_dim(&self) -> usize {
        self.matrix.split.dim
    }

    /// For each rank, the indices that it has along that dimension.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.matrix.split.ranges
    }

    /// The group that holds it.
    pub fn group(&self) -> &Group {
        &self.matrix.split.group
    }

    /// Swaps two dimensions. Unlike a dense transpose, the result is split along the same position, so a matrix that is split by rows gives another one.
    ///
    /// If that moves entries, the way is worked out once for each pattern, and the values are sent once for each tensor.
    #[track_caller]
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Result<Self> {
        self.group().call("transpose", &(self, dim0.wide(), dim1.wide()), || {
            let dims = [layout::dim_of(dim0.wide(), self.shape())?, layout::dim_of(dim1.wide(), self.shape())?];
            let stays = self.matrix.split.transposed(dims).dim == self.split_dim();
            self.moved(dims, &if stays { Cuts::Same } else { Cuts::Balanced(self.split_dim()) })
        })
    }

    /// The [`transpose`](Self::transpose) of each matrix.
    #[track_caller]
    pub fn t(&self) -> Result<Self> {
        self.transpose(-2, -1)
    }

    /// Moves the entries to cuts along `dim` that give each member about as many.
    #[track_caller]
    pub fn reshard(&self, dim: impl Int) -> Result<Self> {
        self.group().call("reshard", &(self, dim.wide()), || {
            self.moved([0, 0], &Cuts::Balanced(layout::dim_of(dim.wide(), self.shape())?))
        })
    }

    /// As [`Sharded::map`], with a sparse result of the same shape. One on the same pattern shares what products have worked out.
    pub fn map(&self, function: impl FnOnce(&T::Sparse) -> Result<T::Sparse>) -> Result<Self> {
        let local = self.group().jointly(&format!("map {self:?}"), || function(&self.local))?;
        self.group().call("map", &local.dtype(), || {
            if local.shape() != self.local.shape() {
                bail!(
                    Shape,
                    "the function gave shape {:?} for {:?}, and must keep it",
                    local.shape(),
                    self.local.shape()
                );
            }
            self.group().device().check_same(local.device())?;
            local.stored_input().check_reads_only_shards()?;
            let value = local.value().clone();
            let has_changed =
                self.group().trade(&|_| usize::from(!value.shares_entries(&self.matrix.local)))?.contains(&1);
            Ok(Self::new(
                if has_changed { Matrix::new(self.matrix.split.clone(), value) } else { self.matrix.holding(value) },
                local,
            ))
        })
    }

    /// As [`Sharded::map`], with a dense result, such as the sums of the rows.
    pub fn map_to_dense(&self, function: impl FnOnce(&T::Sparse) -> Result<T>) -> Result<Sharded<T>> {
        Sharded::mapped(&self.matrix.split, &format!("map_to_dense {self:?}"), || function(&self.local))
    }

    /// A [diagonal](SparseTensor::diagonal) of each matrix, such as a preconditioner needs. Each element stays with the member that has it.
    #[track_caller]
    pub fn diagonal(&self, offset: impl Int) -> Result<Sharded<T>> {
        let offset = offset.wide();
        self.group().call("diagonal", &(self, offset), || {
            let (rows, start) = (self.shape().len() - 2, self.matrix.split.own().start as i128);
            let shift = match self.split_dim().checked_sub(rows) {
                None => 0,
                Some(0) => start,
                Some(_) => -start,
            };
            let own = self.local.diagonal(Held(offset + shift), -2, -1)?;
            Sharded::from_local(&own, self.split_dim().min(rows), self.group())
        })
    }

    fn moved(&self, swapped: [usize; 2], cuts: &Cuts) -> Result<Self> {
        let ((plan, matrix), group) = (self.matrix.moved(swapped, cuts)?, self.group().clone());
        let rule = move |g: &Tensor, []: [&Tensor; 0]| group.call("transpose", &swapped, || plan.backward(g));
        let local =
            T::Sparse::recorded(matrix.local.clone(), Step::default().rule(self.local.stored_input().source, [], rule));
        Ok(Self::new(Matrix::clone(&matrix), local))
    }
}

/// The entries as lists in row-major order, of which each member has those of its own shard. The tensor must be split along its first
/// dimension, or come from [`with_batched_values`](Self::with_batched_values).
impl<T: TensorLike> ShardedSparse<T> {
    /// As [`SparseTensor::indices`], split along the entries.
    #[track_caller]
    pub fn indices(&self) -> Result<Sharded> {
        self.group().call("indices", self, || {
            let (entries, indices) = (self.entries(false)?, self.local.indices()?);
            indices.select(0, 0)?.add_(self.matrix.split.own().start)?;
            Ok(Sharded::new(entries.for_shape(indices.shape(), 1), indices))
        })
    }

    /// As [`SparseTensor::values`]. A batch that repeats one pattern gives `[batches, entries]`.
    #[track_caller]
    pub fn values(&self) -> Result<Sharded<T>> {
        self.group().call("values", self, || {
            let entries = self.entries(true)?;
            let local = self.local.values()?.view(&entries.local_shape()[..])?;
            Ok(Sharded::new(entries, local))
        })
    }

    /// The same pattern with other values, which have the shape of [`values`](Self::values).
    #[track_caller]
    pub fn with_values(&self, values: &Sharded<T>) -> Result<Self> {
        self.group().call("with_values", &(self, values), || {
            let entries = self.entries(true)?;
            if values.shape() != &entries.shape[..] {
                bail!(Shape, "the values have shape {:?}, and must have {:?}", values.shape(), entries.shape);
            }
            let local = self.local.with_values(values.cut_as(&entries, entries.dim)?.local.flatten(0, -1)?)?;
            Ok(Self::new(self.matrix.holding(local.value().clone()), local))
        })
    }

    /// As [`SparseTensor::with_batched_values`], for values `[batches, entries]`. The result is split along its second dimension.
    #[track_caller]
    pub fn with_batched_values(&self, values: &Sharded<T>) -> Result<Self> {
        self.group().call("with_batched_values", &(self, values), || {
            let &[count @ (1..), _] = values.shape() else {
                bail!(
                    Shape,
                    "the values have shape {:?}, and must be [batches, entries] with some batch",
                    values.shape()
                )
            };
            let local = self.local.with_batched_values(values.cut_as(&self.entries(false)?, 1)?.local)?;
            let plans =
                self.matrix.plans.batches.get(&format!("{count} batches"), self.group(), || Ok(Plans::default()))?;
            let matrix = Matrix::new(self.matrix.split.for_shape(local.shape(), 1), local.value().clone());
            Ok(Self::new(Matrix { plans, is_repeated: true, ..matrix }, local))
        })
    }

    /// How the list of entries is split.
    fn entries(&self, may_be_repeated: bool) -> Result<Split> {
        let (count, first) = (self.local.nnz(), self.shape()[0]);
        match self.split_dim() {
            0 => Split::of_shards(self.group(), &[count], 0),
            _ if self.matrix.is_repeated && may_be_repeated => {
                Split::of_shards(self.group(), &[first, count / first], 1)
            }
            dim => bail!(
                Dim,
                "the tensor is split along dimension {dim}, so a member's entries are not consecutive; `reshard(0)` first"
            ),
        }
    }
}

impl<T: TensorLike> Clone for ShardedSparse<T> {
    fn clone(&self) -> Self {
        Self { matrix: self.matrix.clone(), local: self.local.clone() }
    }
}

/// Shows the dtype, the shape and the cuts, which are the same in all members.
impl<T: TensorLike> fmt::Debug for ShardedSparse<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShardedSparse({:?})", self.matrix)
    }
}
