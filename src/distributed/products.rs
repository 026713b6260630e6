//! The public dense products of a sharded tensor.

use super::{Sharded, sharded::whole, split::Split, sums};
use crate::{
    autograd::{Step, TensorLike, product},
    base::{
        error::{Result, bail},
        layout::Product,
    },
    tensor::{MatmulOptions, Tensor},
};

/// Dense products. To multiply batches that are split by batch, use [`zip`](Self::zip).
impl<T: TensorLike> Sharded<T> {
    /// `[.., K] × [K, N] → [.., N]` with a whole matrix or vector, such as a weight. The result has this tensor's cuts, which must not
    /// be along `K`.
    ///
    /// Only the gradient of `weight` needs messages. It is the product of [`matmul_across`](Self::matmul_across).
    #[track_caller]
    pub fn matmul(&self, weight: &T) -> Result<Self> {
        self.matmul_with(weight, MatmulOptions::new())
    }

    /// [`matmul`](Self::matmul) with options.
    #[track_caller]
    pub fn matmul_with(&self, weight: &T, options: MatmulOptions) -> Result<Self> {
        self.group().call("matmul", &(self, weight.dtype(), weight.shape(), options), || {
            let (shapes, last) = (Product::of(self.shape(), weight.shape())?, self.shape().len() - 1);
            if weight.rank() > 2 {
                bail!(
                    Unsupported,
                    "the whole factor has shape {:?}, and must be a matrix or a vector; `zip` takes batches",
                    weight.shape()
                );
            }
            if self.split_dim() == last {
                bail!(
                    Dim,
                    "shape {:?} is split along the dimension that the product sums; use `matmul_across`",
                    self.shape()
                );
            }
            let (x, y, fused) = (self.local.input(), weight.input(), options.fused);
            let (is_vector, rows) = (weight.rank() == 1, self.split.clone());
            let as_columns = move |tensor: &Tensor| if is_vector { tensor.unsqueeze(-1) } else { Ok(tensor.alias()) };
            let of_weight = move |g: &Tensor, [x]: [&Tensor; 1]| {
                rows.group.call("matmul", &rows, || {
                    let as_rows = |local: &Tensor| {
                        rows.for_shape(local.shape(), rows.dim).as_matrix(local, &Vec::from_iter(0..last))
                    };
                    let working = x.dtype().working();
                    let options = MatmulOptions::new().fused(fused).out_dtype(working);
                    let share = sums::multiply([&as_rows(x)?, &as_rows(&as_columns(g)?)?], options, working)?;
                    if is_vector { share.squeeze(1) } else { Ok(share) }
                })
            };
            let out = T::recorded(x.value.matmul_with(y.value, options)?, |_| {
                Ok(Step::default()
                    .rule(x.source, [y.value], move |g, [y]| product(&as_columns(g)?, &as_columns(y)?.t()?, fused))
                    .rule(y.source, [x.value], of_weight))
            })?;
            Ok(Self::new(self.split.for_shape(shapes.result.shape(), self.split_dim()), out))
        })
    }

    /// `[M, K] × [K, N] → [M, N]`, where the sums run across the members and the result is whole. Either factor may be a vector.
    ///
    /// Both are split along `K` first, unless they are already. So `x.t()?.matmul_across(&y)` suits tensors that are split by rows.
    #[doc(alias = "dot", alias = "all_reduce")]
    #[track_caller]
    pub fn matmul_across(&self, other: &Self) -> Result<T> {
        self.matmul_across_with(other, MatmulOptions::new())
    }

    /// [`matmul_across`](Self::matmul_across) with options.
    #[track_caller]
    pub fn matmul_across_with(&self, other: &Self, options: MatmulOptions) -> Result<T> {
        self.group().call("matmul_across", &(self, other, options), || {
            let (shapes, last) = (Product::of(self.shape(), other.shape())?, self.shape().len() - 1);
            if !shapes.batch.is_empty() {
                bail!(
                    Unsupported,
                    "shapes {:?} and {:?} must be matrices or vectors; `zip` takes batches",
                    self.shape(),
                    other.shape()
                );
            }
            let [_, dtype] = options.dtypes([self.dtype(), other.dtype()])?;
            let left = if self.split_dim() == last { self.clone() } else { self.along(last)? };
            let right = other.cut_as(&left.split, 0)?;
            let as_rows = |split: &Split, local: &T| split.as_matrix(local.value(), &[split.dim]);
            let sums = sums::multiply(
                [&as_rows(&left.split, &left.local)?, &as_rows(&right.split, &right.local)?],
                options,
                dtype,
            )?;
            // The gradient is whole, so each member's factors get the shares of their own product.
            let rules = |_: &Tensor| Step::of_product(left.local.input(), right.local.input(), options.fused);
            T::recorded(sums.to_dtype(dtype)?.view(shapes.result.shape())?, rules).map(whole)
        })
    }
}
