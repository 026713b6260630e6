//! Checks and broadcasts the shapes of a matrix product, for dense and sparse factors alike.

use super::{Layout, PerDim, broadcast};
use crate::base::error::{Result, bail};

/// `[.., M, K] × [.., K, N]`. A vector stands for a row on the left and for a column on the right.
pub(crate) struct Product {
    /// What the leading dimensions broadcast to.
    pub batch: PerDim<usize>,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    /// The result's row-major layout, without the dimension that a vector lacks.
    pub result: Layout,
}

impl Product {
    pub(crate) fn of(left: &[usize], right: &[usize]) -> Result<Self> {
        let ((left_batch, m, k), (right_batch, depth, n)) = match (left, right) {
            ([], _) | (_, []) => {
                bail!(Shape, "shapes {left:?} and {right:?} must each have a dimension; `mul` takes scalars")
            }
            (&[k], &[depth]) => ((&[][..], None, k), (&[][..], depth, None)),
            (&[k], &[ref batch @ .., depth, n]) => ((&[][..], None, k), (batch, depth, Some(n))),
            (&[ref batch @ .., m, k], &[depth]) => ((batch, Some(m), k), (&[][..], depth, None)),
            (&[ref batch @ .., m, k], &[ref other @ .., depth, n]) => ((batch, Some(m), k), (other, depth, Some(n))),
        };
        if k != depth {
            bail!(Shape, "shapes {left:?} and {right:?} do not multiply: {k} columns meet {depth} rows");
        }
        let batch = broadcast(left_batch, right_batch).map_err(|error| error.at("the batch dimensions"))?;
        let result = Layout::of(&batch.iter().copied().chain(m).chain(n).collect::<PerDim<_>>())?;
        Ok(Self { batch, m: m.unwrap_or(1), k, n: n.unwrap_or(1), result })
    }

    /// Checks that the shapes are `[B, M, K]` and `[B, K, N]`, as `bmm` requires.
    pub(crate) fn check_batched(left: &[usize], right: &[usize]) -> Result<()> {
        match (left, right) {
            ([batches, _, _], [others, _, _]) if batches == others => Ok(()),
            _ => bail!(Shape, "shapes {left:?} and {right:?} are not [B, M, K] and [B, K, N]; `matmul` broadcasts"),
        }
    }

    pub(crate) fn batch_of(&self, matrix: [usize; 2]) -> PerDim<usize> {
        self.batch.iter().copied().chain(matrix).collect()
    }
}
