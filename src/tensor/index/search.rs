//! The public binary search in sorted tensors, and the test for membership that is built on it.

use super::{Keys, check_alike};
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        layout::Layout,
    },
    tensor::Tensor,
};

impl Tensor {
    /// For each of `values`, the index as i64 at which it would go into this sorted tensor: before equal elements, or with `right`
    /// after them. The order is that of [`sort`](Self::sort).
    ///
    /// This tensor is a vector, or has one sorted row for each row of `values`.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let (sorted, values) = (Tensor::from_slice(&[1, 3, 3, 7], 4, &device)?, Tensor::from_slice(&[3, 9], 2, &device)?);
    /// assert_eq!(sorted.searchsorted(&values, false)?.to_vec::<i64>()?, [1, 4]);
    /// assert_eq!(sorted.searchsorted(&values, true)?.to_vec::<i64>()?, [3, 4]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[doc(alias = "bucketize")]
    #[track_caller]
    pub fn searchsorted(&self, values: &Self, right: bool) -> Result<Self> {
        self.device().call("searchsorted", || {
            check_alike([self, values].map(|tensor| (tensor.dtype(), tensor.device())))?;
            let wanted = values.at_least_1d()?;
            let (last, outer) = (wanted.rank() - 1, &wanted.shape()[..wanted.rank() - 1]);
            let Some((&len, _)) = self.shape().split_last().filter(|(_, own)| own.is_empty() || *own == outer) else {
                bail!(
                    Shape,
                    "shape {:?} must be a vector's, or have a row for each of shape {:?}",
                    self.shape(),
                    values.shape()
                );
            };
            // `passed` counts the elements that are known to lie before each value. Each step tries to pass a power of two more.
            let passed = Self::zeros(wanted.shape(), DType::I64, self.device())?;
            for step in (0..usize::BITS - len.leading_zeros()).rev().map(|bit| 1usize << bit) {
                let probes = (&passed + (step - 1)).minimum(len - 1).packed()?;
                let found =
                    if self.rank() == 1 { self.gathered_by_all(last, &probes)? } else { self.gathered(last, &probes)? };
                let (found, sought) = (Keys::ascending(&found), Keys::ascending(&wanted));
                passed
                    .assign(if right { found.le(sought) } else { found.lt(sought) }.where_cond(probes + 1, &passed))?;
            }
            passed.view(values.shape())
        })
    }

    /// Whether each element equals any of `others`, as bool. NaN equals nothing.
    #[track_caller]
    pub fn isin(&self, others: &Self) -> Result<Self> {
        self.device().call("isin", || {
            check_alike([self, others].map(|tensor| (tensor.dtype(), tensor.device())))?;
            if others.numel() == 0 {
                return Self::zeros(self.shape(), DType::Bool, self.device());
            }
            let (sorted, _) = others.expr().packed()?.view(-1)?.sort(0, false)?;
            let places = sorted.searchsorted(self, false)?.minimum(sorted.numel() - 1)?.view(self.numel())?;
            sorted.taken(0, &places)?.with_layout(Layout::of(self.shape())?).eq(self)
        })
    }
}
