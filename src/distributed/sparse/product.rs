//! The public product of a sharded sparse tensor, and its gradients.

use std::sync::Arc;

use super::{ShardedSparse, halo::Halo, matrix::Matrix, moves::Cuts};
use crate::{
    autograd::{Holds, Input, Share, SparseLike, Step, TensorLike},
    base::{
        error::{Result, bail},
        layout::Product,
    },
    distributed::{Operand, Sharded, split::Split},
    sparse::check_factors,
    tensor::Tensor,
};

impl<T: TensorLike> ShardedSparse<T> {
    /// As [`SparseTensor::matmul`](crate::SparseTensor::matmul), with a result that has this tensor's cuts. `dense` is a vector, a
    /// matrix, or one matrix for each of this tensor's batches.
    ///
    /// The first product with a sharded factor works out which of its rows each member needs. Only those are sent, then and whenever
    /// this pattern meets the same cuts again. The gradient of `dense` multiplies by the transpose, which is redistributed once.
    ///
    /// # Errors
    /// [`Dim`](crate::ErrorKind::Dim) if this tensor is split along its last dimension.
    #[doc(alias = "bmm")]
    #[track_caller]
    pub fn matmul<'a>(&self, dense: impl Into<Operand<'a, T>>) -> Result<Sharded<T>> {
        let (dense, split) = (dense.into(), &self.matrix.split);
        split.group.call("matmul", &(self, dense.about()), || {
            let (shape, value) = match dense {
                Operand::Whole(whole) => (whole.shape(), whole.value()),
                Operand::Sharded(sharded) => {
                    split.group.check_same(sharded.group()).map(|()| (sharded.shape(), sharded.local.value()))?
                }
            };
            let (shapes, rows) = (Product::of(self.shape(), shape)?, self.shape().len() - 2);
            check_factors([(self.dtype(), split.group.device()), (value.dtype(), value.device())])?;
            if split.dim > rows {
                bail!(
                    Dim,
                    "shape {:?} is split along the dimension that the product sums; `reshard` it first",
                    self.shape()
                );
            }
            if shape.len() > 2 && shape[..shape.len() - 2] != self.shape()[..rows] {
                bail!(
                    Unsupported,
                    "a dense factor of shape {shape:?} must have no batches, or those of shape {:?}",
                    self.shape()
                );
            }
            let (inner, is_by_batch) = (shape.len().saturating_sub(2), split.dim < rows && shape.len() > 2);
            let local = match dense {
                Operand::Whole(x) if is_by_batch => {
                    self.local.matmul(&Sharded::part_of(x, split.for_shape(shape, split.dim))?.local)?
                }
                Operand::Sharded(x) if is_by_batch => self.local.matmul(&x.cut_as(split, split.dim)?.local)?,
                Operand::Whole(x) => self.times(x.input(), None)?,
                Operand::Sharded(x) if x.split_dim() == inner => self.times(x.local.input(), Some(&x.split))?,
                Operand::Sharded(x) => x.along(inner).and_then(|x| self.times(x.local.input(), Some(&x.split)))?,
            };
            Ok(Sharded::new(split.for_shape(shapes.result.shape(), split.dim), local))
        })
    }

    fn times(&self, dense: Input<'_>, split: Option<&Split>) -> Result<T> {
        let (out, forward) = Forward::run(&self.matrix, dense.value, split)?;
        T::recorded(out, |_| Ok(forward.rules([self.local.stored_input(), dense])))
    }
}

/// A product that has run, with what its gradients need.
struct Forward {
    matrix: Matrix,
    dense_rank: usize,
    /// Unless the dense factor is whole: its cuts as a matrix, the plan, and the rows that were fetched.
    exchange: Option<(Split, Arc<Halo>, Tensor)>,
}

/// A vector as a column, and anything else as it is.
fn as_matrices(dense: &Tensor) -> Result<Tensor> {
    if dense.rank() == 1 { dense.unsqueeze(1) } else { Ok(dense.alias()) }
}

impl Forward {
    /// `dense` is whole, or this member's shard of a tensor that `split` cuts along the inner dimension.
    fn run(matrix: &Matrix, dense: &Tensor, split: Option<&Split>) -> Result<(Tensor, Self)> {
        let mut this = Self { matrix: matrix.clone(), dense_rank: dense.rank(), exchange: None };
        let Some(split) = split else { return Ok((matrix.local.matmul(dense)?, this)) };
        let (group, key, own) = (&split.group, format!("halo for {:?}", split.ranges), as_matrices(dense)?);
        let halo = matrix.plans.halos.get(&key, group, || Halo::new(matrix, split))?;
        let parts = matrix.arranged.halos.get(&key, group, || halo.parts(matrix.local.stored()))?;
        let fetched = halo.route.fetch(&own, split.dim)?;
        let out = halo.multiply(&parts, [&own, &fetched])?;
        this.exchange = Some((split.for_shape(own.shape(), split.dim), halo, fetched));
        Ok((if dense.rank() == 1 { out.squeeze(-1)? } else { out }, this))
    }

    /// The rule of both factors. The dense one is kept only for the gradient of the values.
    fn rules(mut self, [values, dense]: [Input<'_>; 2]) -> Step {
        let (split, rest): (Option<_>, Option<_>) =
            self.exchange.take().map(|(split, halo, fetched)| (split, (halo, fetched))).unzip();
        let (halo, fetched) = rest.unzip();
        let needs = Vec::from_iter([dense.value].into_iter().chain(&fetched).filter(|_| values.source.is_some()));
        let rule = move |g: &Tensor, saved: &[Tensor], wanted: &[bool]| {
            let g = if self.dense_rank == 1 { g.unsqueeze(-1)? } else { g.alias() };
            let of_values = |x: &Tensor| match &halo {
                Some(halo) => halo.sample(&g, [&as_matrices(x)?, &saved[1]]),
                None => Ok(self.matrix.local.sampled_matmul(&g, &as_matrices(x)?.transpose(-2, -1)?)?.stored().alias()),
            };
            self.matrix.split.group.call("matmul", &(&self.matrix, wanted[1]), || {
                let of_dense = wanted[1].then(|| self.share_of_dense(&g, split.as_ref())).transpose()?;
                Ok(vec![saved.first().map(of_values).transpose()?.map(Share::from), of_dense.map(Share::from)])
            })
        };
        Step::default().joint(&[values.source, dense.source], &needs, Box::new(rule))
    }

    /// `matrixᵀ × g`, summed over the batches that share the dense factor, whose cuts it has.
    fn share_of_dense(&self, g: &Tensor, dense: Option<&Split>) -> Result<Tensor> {
        let (own, rows) = (&self.matrix.split, g.rank() - 2);
        let cuts = match dense {
            Some(dense) => Cuts::Given(dense.for_shape(&own.transposed([rows, rows + 1]).shape, rows)),
            None => Cuts::Balanced(rows),
        };
        let (transposed, given) = (self.matrix.moved([rows, rows + 1], &cuts)?.1, own.for_shape(g.shape(), own.dim));
        let by_rows = if own.dim == rows { given.clone() } else { Split::even(&own.group, &given.shape, rows) };
        let (mut share, _) = Self::run(&transposed, &given.moved(g, &by_rows)?, Some(&by_rows))?;
        if self.dense_rank <= 2 && rows > 0 {
            share = share.sum(Vec::from_iter(0..rows), false)?;
        }
        if dense.is_none() {
            share = transposed.split.for_shape(share.shape(), share.rank() - 2).gathered(&share)?;
        }
        if self.dense_rank == 1 { share.squeeze(1) } else { Ok(share) }
    }
}
