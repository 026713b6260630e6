//! Sparse × dense products.

use super::SparseTensor;
use crate::{
    error::{Result, bail, named},
    ir::Op,
    layout::{Layout, PerDim},
    tensor::Tensor,
};

/// Products. The dense operand is read in place in any layout, and the result is contiguous.
///
/// Absent entries contribute nothing, even against NaN or infinity. Each sum follows one written
/// order, so its bits do not depend on the device, the layout, or the other rows and columns.
///
/// Each fails if the operands differ in dtype or device, or if their shapes do not fit.
impl SparseTensor {
    /// `[B, M, K] × [B, K, N] → [B, M, N]`, one product per batch.
    #[track_caller]
    pub fn bmm(&self, dense: &Tensor) -> Result<Tensor> {
        named("bmm", || match (self.shape(), dense.shape()) {
            ([left, _, _], [right, _, _]) if left == right => self.matmul(dense),
            (left, right) => bail!(
                Shape,
                "shapes {left:?} and {right:?} are not [B, M, K] and [B, K, N]; `expand` repeats a dense \
                 operand over the batch without copying"
            ),
        })
    }

    /// A matrix `[M, K]` or a batch `[B, M, K]`, times a vector `[K]`, a matrix `[K, N]` or a batch
    /// `[B, K, N]`. The dense operand is broadcast over the batches.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for more than one batch dimension, or if the
    /// sparse operand would have to be broadcast.
    #[track_caller]
    pub fn matmul(&self, dense: &Tensor) -> Result<Tensor> {
        named("matmul", || {
            self.device().check_same(dense.device())?;
            if self.dtype() != dense.dtype() {
                bail!(
                    DType,
                    "the sparse operand is {} and the dense one {}; they must match",
                    self.dtype(),
                    dense.dtype()
                );
            }
            let (batches, out) = self.product_layout(dense.shape())?;
            Tensor::produce(out, self.dtype(), self.device(), |out| {
                let matrix = self.compressed()?;
                let dense = if dense.rank() == 1 { dense.unsqueeze(1)? } else { dense.alias() };
                let dense = dense.expand((batches, -1, -1))?;
                let partials = (matrix.rounds.iter())
                    .map(|round| {
                        self.device().allocate(round.slots.saturating_mul(dense.shape()[2]), self.dtype().size())
                    })
                    .collect::<Result<Vec<_>>>()?;
                self.device().run(&Op::sparse_product(out, &matrix, dense.operand(), &partials))
            })
        })
    }

    /// The number of batches in the product with a `dense` shape, and the layout of the result.
    fn product_layout(&self, dense: &[usize]) -> Result<(usize, Layout)> {
        let sparse = self.shape();
        let (left, rows, inner) = match *sparse {
            [rows, inner] => (None, rows, inner),
            [batches, rows, inner] => (Some(batches), rows, inner),
            _ => bail!(Unsupported, "the sparse operand has shape {sparse:?}, and must have 2 or 3 dimensions"),
        };
        let (right, depth, columns) = match *dense {
            [depth] => (None, depth, None),
            [depth, columns] => (None, depth, Some(columns)),
            [batches, depth, columns] => (Some(batches), depth, Some(columns)),
            _ => bail!(Unsupported, "the dense operand has shape {dense:?}, and must have 1 to 3 dimensions"),
        };
        if inner != depth {
            bail!(Shape, "shapes {sparse:?} and {dense:?} do not multiply: {inner} columns meet {depth} rows");
        }
        match (left.unwrap_or(1), right.unwrap_or(1)) {
            (left, right) if left == right || right == 1 => {}
            (1, right) => bail!(Unsupported, "the sparse operand {sparse:?} cannot be broadcast over {right} batches"),
            _ => bail!(Shape, "shapes {sparse:?} and {dense:?} differ in their number of batches"),
        }
        let shape: PerDim<_> = [left.or(right), Some(rows), columns].into_iter().flatten().collect();
        Ok((left.unwrap_or(1), Layout::of(&shape)?))
    }
}
