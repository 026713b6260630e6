//! Batches of sparse tensors on one pattern, such as the heads of a graph attention layer.

use super::{SparseTensor, Values, copying};
use crate::{
    base::error::{Result, bail},
    observe::copies::Reason,
    tensor::{Tensor, expr::Expr},
};

impl SparseTensor {
    /// A batch of tensors on this pattern, along a new first dimension. `values` is `[batch, nnz]`, with each row as for
    /// [`with_values`](Self::with_values).
    ///
    /// It does not wait, and later calls with the same size of batch share the new pattern and its compressed forms. So each head of a
    /// graph attention layer can have its own weights in every step:
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let graph = Tensor::from_slice(&[1f32, 1., 0., 1.], [2, 2], &device)?.to_sparse()?;
    /// let scores = Tensor::from_slice(&[0f32, 0., 5., f32::NEG_INFINITY, 0., 5.], [2, 3], &device)?; // [heads, edges]
    /// let features = Tensor::from_slice(&[2f32, 20., 4., 40.], [2, 2, 1], &device)?; // [nodes, heads, width]
    /// let mixed = graph.with_batched_values(&scores)?.softmax(-1)?.bmm(&features.transpose(0, 1)?)?;
    /// assert_eq!(mixed.to_vec::<f32>()?, [3., 4., 40., 40.]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn with_batched_values(&self, values: impl Into<Expr>) -> Result<Self> {
        let values = values.into();
        self.device().call("with_batched_values", || {
            let compiled = values.compile(None)?;
            self.device().check_same(compiled.device()?)?;
            match compiled.shape[..] {
                [count, entries] if entries == self.nnz() => {
                    copying(Reason::Requested, compiled.dtype(), count.saturating_mul(entries), || {
                        self.batch_of(count, values)
                    })
                }
                _ => bail!(Shape, "the values have shape {:?}, and must have [batch, {}]", compiled.shape, self.nnz()),
            }
        })
    }

    /// A batch of `count`, with `values` that broadcast to `[count, nnz]`.
    fn batch_of(&self, count: usize, values: Expr) -> Result<Self> {
        let pattern = self.pattern.batch(&self.order, count)?;
        let values = Tensor::generate([count, self.nnz()], self.device(), |_| Ok(values))?.view(pattern.count)?;
        Ok(Self {
            shape: pattern.shape.clone(),
            order: (0..=self.rank()).collect(),
            values: Values::new(values),
            pattern,
        })
    }
}
