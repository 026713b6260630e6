//! The public `Sharded`: how one is made, moved, mapped and read.

use std::{fmt, ops::Range};

use super::{
    Group,
    split::{Split, dim_to_split, within},
};
use crate::{
    autograd::{Placement, Step, TensorLike, broadcast_dims},
    base::{
        args::Int,
        dtype::DType,
        error::{Result, bail},
        future::complete,
        layout,
    },
    observe::call::named,
    tensor::{
        Tensor,
        digest::{Digest, Hasher},
    },
};

/// A dense tensor or [variable](crate::autograd::Var) that is split along one dimension among the members of a [`Group`].
///
/// Each member holds a run of consecutive slices, which may be empty. All members must make each call that can fail, apart from
/// the transposes, and with the same arguments. Dimensions and shapes are those of the whole tensor.
///
/// A plain `T` among the arguments or the results is *whole*: every member holds the same values, and gets its whole gradient.
#[must_use = "no call changes a sharded tensor in place"]
pub struct Sharded<T: TensorLike = Tensor> {
    pub(super) split: Split,
    pub(super) local: T,
}

/// The other operand of an op on a sharded tensor. A reference to either kind converts to it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Operand<'a, T: TensorLike> {
    /// Every member holds all of it.
    Whole(&'a T),
    /// It is moved to the cuts that the op needs.
    Sharded(&'a Sharded<T>),
}

impl<'a, T: TensorLike> From<&'a T> for Operand<'a, T> {
    fn from(whole: &'a T) -> Self {
        Self::Whole(whole)
    }
}

impl<'a, T: TensorLike> From<&'a Sharded<T>> for Operand<'a, T> {
    fn from(sharded: &'a Sharded<T>) -> Self {
        Self::Sharded(sharded)
    }
}

impl<T: TensorLike> Operand<'_, T> {
    /// What all members must agree on.
    pub(super) fn about(&self) -> String {
        match self {
            Self::Whole(whole) => format!("{} {:?}", whole.dtype(), whole.shape()),
            Self::Sharded(sharded) => format!("{sharded:?}"),
        }
    }
}

/// Marks a result that every member holds whole.
pub(super) fn whole<T: TensorLike>(value: T) -> T {
    value.input().place(Placement::Whole);
    value
}

impl<T: TensorLike> Sharded<T> {
    pub(super) fn new(split: Split, local: T) -> Self {
        local.input().place(Placement::Shard);
        Self { split, local }
    }

    /// Each member keeps its part of a tensor that all of them hold, as a view. Nothing is sent.
    ///
    /// The cuts fall on the blocks of the summation orders, as far as that keeps the parts about equal.
    #[track_caller]
    pub fn from_whole(whole: &T, dim: impl Int, group: &Group) -> Result<Self> {
        group.call("from_whole", &(whole.dtype(), whole.shape(), dim.wide()), || {
            Self::part_of(whole, Split::even(group, whole.shape(), dim_to_split(dim.wide(), whole.shape())?))
        })
    }

    /// Joins the members' tensors along `dim` in the order of their ranks, without moving them. Their sizes there may differ.
    ///
    /// A variable must come straight from [`Var::new`](crate::autograd::Var::new), as each member's own, or depend only on shards.
    #[track_caller]
    pub fn from_local(local: &T, dim: impl Int, group: &Group) -> Result<Self> {
        group.call("from_local", &local.dtype(), || {
            group.device().check_same(local.device())?;
            let split = Split::of_shards(group, local.shape(), dim_to_split(dim.wide(), local.shape())?)?;
            Ok(Self::new(split, T::recorded(local.value().alias(), |_| local.input().step_to_shard())?))
        })
    }

    /// A sharded tensor that gets no gradient. The result shares its storage.
    pub fn constant(value: &Sharded) -> Self {
        Self::new(value.split.clone(), T::constant(&value.local))
    }

    /// The same values without any tape. The result shares their storage.
    pub fn detach(&self) -> Sharded {
        Sharded::new(self.split.clone(), self.local.value().alias())
    }

    /// This member's shard.
    pub fn local(&self) -> &T {
        &self.local
    }

    /// The size of each dimension of the whole tensor.
    pub fn shape(&self) -> &[usize] {
        &self.split.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.local.dtype()
    }

    /// The dimension that is split.
    pub fn split_dim(&self) -> usize {
        self.split.dim
    }

    /// For each rank, the indices that it has along that dimension.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.split.ranges
    }

    /// The group that holds it.
    pub fn group(&self) -> &Group {
        &self.split.group
    }

    /// Swaps two dimensions, as a view. If one of them is split, the other one is then.
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Result<Self> {
        named("transpose", || {
            let dims = [layout::dim_of(dim0.wide(), self.shape())?, layout::dim_of(dim1.wide(), self.shape())?];
            Ok(Self::new(self.split.transposed(dims), self.local.transpose(dims[0], dims[1])?))
        })
    }

    /// As [`Tensor::t`].
    pub fn t(&self) -> Result<Self> {
        Ok(Self::new(self.split.transposed([0, self.shape().len() - 1]), self.local.t()?))
    }

    /// Gives every member a copy of the whole tensor.
    #[doc(alias = "gather", alias = "all_gather")]
    #[track_caller]
    pub fn to_whole(&self) -> Result<T> {
        self.group().call("to_whole", self, || {
            let (out, split) = (self.apart(self.split.gathered(self.local.value())?)?, self.split.clone());
            T::recorded(out, |_| Ok(Step::default().rule(self.local.input().source, [], move |g, []| split.part_of(g))))
                .map(whole)
        })
    }

    /// A copy with the library's cuts along `dim`.
    #[track_caller]
    pub fn reshard(&self, dim: impl Int) -> Result<Self> {
        self.group().call("reshard", &(self, dim.wide()), || {
            let Self { split, local } = self.along(layout::dim_of(dim.wide(), self.shape())?)?;
            Ok(Self::new(split, if local.value().shares_storage(self.local.value()) { local.copy()? } else { local }))
        })
    }

    /// Applies `function` to each member's shard. Its result must keep the split dimension, with its place and its size.
    ///
    /// Each slice of the result must depend only on the same slice of the input, as with elementwise ops, or a softmax along another
    /// dimension. Otherwise the result would depend on the cuts, which the library cannot detect.
    ///
    /// # Errors
    /// [`Gradient`](crate::ErrorKind::Gradient) if `function` reads a whole variable that needs a gradient, since each member would
    /// get only its own part of that. Pass it to [`zip`](Self::zip) or [`matmul`](Self::matmul).
    pub fn map(&self, function: impl FnOnce(&T) -> Result<T>) -> Result<Self> {
        Self::mapped(&self.split, &format!("map {self:?}"), || function(&self.local))
    }

    /// As [`map`](Self::map), with this member's part of a second operand.
    ///
    /// A sharded one must have the same size in this tensor's split dimension, counted from the left, and is moved to its cuts. So it
    /// may have fewer dimensions, as targets do beside logits, but must then not be broadcast. A whole one, such as a bias, is
    /// [expanded](Tensor::expand) to this tensor's shape first.
    #[track_caller]
    pub fn zip<'a>(
        &self,
        other: impl Into<Operand<'a, T>>,
        function: impl FnOnce(&T, &T) -> Result<T>,
    ) -> Result<Self> {
        let other = other.into();
        let part = self.group().call("zip", &(self, other.about()), || match other {
            Operand::Whole(whole) => Self::part_of(whole, self.split.clone()),
            Operand::Sharded(other) => other.cut_as(&self.split, self.split_dim()),
        })?;
        Self::mapped(&self.split, "map", || function(&self.local, &part.local))
    }

    /// The [digest](Tensor::digest) of the whole tensor. Rank 0 computes it from one bounded piece at a time.
    #[track_caller]
    pub fn digest(&self) -> Result<Digest> {
        self.group().call("digest", self, || self.detach().hash())
    }

    /// The results of a user's function on shards that were cut as `split`.
    pub(super) fn mapped(split: &Split, about: &str, function: impl FnOnce() -> Result<T>) -> Result<Self> {
        let local = split.group.jointly(about, function)?;
        let mut others = local.shape().to_vec();
        let own = others.get_mut(split.dim).map(std::mem::take);
        split.group.call("map", &(local.dtype(), &others), || {
            if own != Some(split.own().len()) {
                let (found, given) = (local.shape(), split.local_shape());
                bail!(
                    Shape,
                    "the function gave shape {found:?} for {given:?}, and must keep the split dimension {}",
                    split.dim
                );
            }
            split.group.device().check_same(local.device())?;
            local.input().check_reads_only_shards()?;
            Ok(Self::new(split.for_shape(&others, split.dim), local))
        })
    }

    /// This member's part of `whole`, once that is expanded to the shape of `split`.
    pub(super) fn part_of(whole: &T, split: Split) -> Result<Self> {
        split.group.device().check_same(whole.device())?;
        let (dims, shape, cuts) = (broadcast_dims(whole.shape(), &split.shape), whole.shape().to_vec(), split.clone());
        let rule = move |g: &Tensor, []: [&Tensor; 0]| {
            let g = Sharded::new(cuts.clone(), g.alias());
            let sum = match &dims[..] {
                [] => g.to_whole()?,
                dims if dims.contains(&g.split_dim()) => g.sum(dims, true)?,
                dims => g.map(|g| g.sum(dims, true))?.to_whole()?,
            };
            sum.reshape(&shape[..])
        };
        let part = split.part_of(&whole.value().expand(&split.shape[..])?)?;
        Ok(Self::new(split, T::recorded(part, |_| Ok(Step::default().rule(whole.input().source, [], rule)))?))
    }

    /// Copies a result that did not have to move, so that what a write to it changes does not depend on the cuts.
    fn apart(&self, result: Tensor) -> Result<Tensor> {
        if result.shares_storage(self.local.value()) { result.expr().packed() } else { Ok(result) }
    }

    /// Moves it to the library's cuts along `dim`.
    pub(super) fn along(&self, dim: usize) -> Result<Self> {
        self.moved(Split::even(self.group(), self.shape(), dim))
    }

    /// Moves it to the ranges of `other`, along its own dimension `dim`.
    pub(super) fn cut_as(&self, other: &Split, dim: usize) -> Result<Self> {
        self.group().check_same(&other.group)?;
        if self.shape().get(dim) != Some(&other.len()) {
            bail!(
                Shape,
                "shape {:?} must have size {} in dimension {dim}, to be cut like the other operand",
                self.shape(),
                other.len()
            );
        }
        self.moved(other.for_shape(self.shape(), dim))
    }

    /// The tape gets a step even if nothing moves, since the order of a gradient's shares must not depend on the cuts.
    fn moved(&self, target: Split) -> Result<Self> {
        let (out, from, to) = (self.split.moved(self.local.value(), &target)?, self.split.clone(), target.clone());
        let rule = move |g: &Tensor, []: [&Tensor; 0]| to.group.call("reshard", &(&to, &from), || to.moved(g, &from));
        Ok(Self::new(target, T::recorded(out, |_| Ok(Step::default().rule(self.local.input().source, [], rule)))?))
    }
}

impl Sharded {
    fn hash(self) -> Result<Digest> {
        let (group, mut hasher) = (self.group().clone(), Hasher::new(self.dtype(), self.shape()));
        let mut pieces = vec![self];
        while let Some(piece) = pieces.pop() {
            match Hasher::cut(piece.shape()) {
                Some((dim, half)) => {
                    pieces.extend([piece.narrow(dim, half..piece.shape()[dim])?, piece.narrow(dim, 0..half)?])
                }
                None => {
                    let on_the_first = piece.split.with_ranges(|rank| 0..if rank == 0 { piece.split.len() } else { 0 });
                    complete(hasher.add(&piece.split.moved(&piece.local, &on_the_first)?))?;
                }
            }
        }
        let mut bytes = hasher.finish().to_bytes();
        match group.rank() {
            0 => group.transfer("digest", (1..group.size()).map(|rank| (rank, &bytes[..])).collect(), vec![])?,
            _ => group.transfer("digest", vec![], vec![(0, &mut bytes)])?,
        }
        Ok(Digest::from_bytes(bytes))
    }

    fn narrow(&self, dim: usize, range: Range<usize>) -> Result<Self> {
        let is_split = dim == self.split_dim();
        let mut split = if is_split {
            self.split.with_ranges(|rank| within(&self.ranges()[rank], &range))
        } else {
            self.split.clone()
        };
        split.shape[dim] = range.len();
        let own = if is_split { within(&range, &self.split.own()) } else { range };
        Ok(Self::new(split, self.local.narrow(dim, own.start, own.len())?))
    }
}

/// Another handle to the same shard.
impl<T: TensorLike> Clone for Sharded<T> {
    fn clone(&self) -> Self {
        Self { split: self.split.clone(), local: self.local.alias() }
    }
}

/// Shows the dtype, the shape and the cuts, which are the same in all members.
impl<T: TensorLike> fmt::Debug for Sharded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sharded({} {:?})", self.dtype(), self.split)
    }
}
