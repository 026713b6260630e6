//! The products of linear algebra that are composed of `matmul`, elementwise products and sums.

use super::Tensor;
use crate::{
    base::{
        args::{Int, Ints},
        error::{Result, bail},
        layout::{self, Layout, PerDim},
    },
    observe::call::named,
};

/// Contractions.
///
/// ```
/// # use lockstride::{Backend, DType, Device, Tensor};
/// # let device = Device::new(Backend::Cpu)?;
/// let x = Tensor::arange(4, DType::F32, &device)?.view([2, 2])?;
/// assert_eq!(x.tensordot(&x, [0, 1], [1, 0])?.item::<f32>()?, x.matmul(&x)?.trace()?.item::<f32>()?);
/// assert_eq!(x.vecdot(&x, -1)?.to_vec::<f32>()?, [1., 13.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl Tensor {
    /// Sums the products over `dims` of this tensor and `other_dims` of the other, which pair up. The result has this tensor's remaining
    /// dimensions, and then the other's.
    ///
    /// It has the bits of [`matmul`](Self::matmul), with the terms row-major over `dims` as listed. An operand is copied where
    /// [`reshape`](Self::reshape) would copy it to make a matrix.
    #[track_caller]
    pub fn tensordot(&self, other: &Self, dims: impl Ints, other_dims: impl Ints) -> Result<Self> {
        self.device().call("tensordot", || {
            // A tensor as a matrix of its kept dimensions by its summed ones, with the sizes of both.
            let arranged = |tensor: &Self, summed: &[i128]| {
                let summed = layout::distinct_dims(summed, tensor.shape())?;
                let order: PerDim<_> =
                    (0..tensor.rank()).filter(|dim| !summed.contains(dim)).chain(summed.iter().copied()).collect();
                let permuted = tensor.permute(&order[..])?;
                let (kept, summed) = permuted.shape().split_at(tensor.rank() - summed.len());
                let sizes = [kept, summed].map(PerDim::from_slice);
                Result::Ok((permuted, sizes))
            };
            let ((left, [rows, terms]), (right, [columns, other_terms])) =
                (arranged(self, &dims.list())?, arranged(other, &other_dims.list())?);
            if terms != other_terms {
                bail!(
                    Shape,
                    "the dimensions to sum over have the sizes {terms:?} and {other_terms:?}, and must pair up"
                );
            }
            let (layout, [m, n, k]) = (
                Layout::of(&[&rows[..], &columns].concat())?,
                [rows, columns, terms].map(|sizes| sizes.iter().product::<usize>()),
            );
            Ok(left.reshape([m, k])?.matmul(&right.reshape([n, k])?.t()?)?.with_layout(layout))
        })
    }

    /// The inner products along `dim`, with the bits of [`dot`](Self::dot). The other dimensions broadcast.
    #[track_caller]
    pub fn vecdot(&self, other: &Self, dim: impl Int) -> Result<Self> {
        named("vecdot", || {
            let rank = self.rank().max(other.rank());
            let from_the_end = layout::wrap_dim(dim.wide(), rank)? as i64 - rank as i64;
            let [left, right] =
                [self, other].map(|tensor| tensor.size(from_the_end).and_then(|_| tensor.movedim(from_the_end, -1)));
            left?.unsqueeze(-2)?.matmul(&right?.unsqueeze(-1)?)?.squeeze([-2, -1])
        })
    }

    /// The matrix of the products of two vectors' elements.
    pub fn outer(&self, other: &Self) -> Result<Self> {
        named("outer", || match (self.shape(), other.shape()) {
            ([_], [_]) => (self.unsqueeze(1)? * other).packed(),
            (left, right) => bail!(Shape, "shapes {left:?} and {right:?} are not both those of vectors"),
        })
    }

    /// The [`sum`](Self::sum) of the main diagonal of a matrix, or of each in a batch.
    #[track_caller]
    pub fn trace(&self) -> Result<Self> {
        named("trace", || self.diagonal(0, -2, -1)?.sum(-1, false))
    }
}
