//! Indexing, sorting and joining. Users call them as methods of `Tensor`, and the `sparse` module builds on the same
//! steps over lists of integers.
//!
//! Everything here is written once, over the IR's ops. Indices into a list are i32, which halves their memory traffic.

mod advanced;
mod check;
mod join;
mod lookup;
mod marks;
mod prepared;
mod radix;
mod scatter;
mod search;
mod segments;
mod select;
mod sort;
mod topk;

pub(crate) use self::{
    check::{Checked, Outlier, check_count, check_dtype, first_where, number_at},
    join::{check_alike, check_shapes},
    lookup::{linear, unravel},
    marks::{Marks, count_below},
    radix::Keys,
    segments::{Segments, offsets},
};
pub use self::{prepared::PreparedIndex, scatter::Reduce, sort::Unique};
use crate::{
    base::{dtype::DType, error::Result, layout::Layout},
    runtime::Device,
    tensor::Tensor,
};

/// The longest list that can be sorted, searched or compacted.
pub(crate) const MAX_COUNT: usize = i32::MAX as usize;

/// The narrower dtype that holds every index below `size`.
pub(crate) fn dtype_for(size: usize) -> DType {
    if size <= MAX_COUNT { DType::I32 } else { DType::I64 }
}

/// Allocates a vector whose elements are still to be written.
pub(crate) fn list(len: usize, dtype: DType, device: &Device) -> Result<Tensor> {
    Tensor::unwritten(Layout::of(&[len])?, dtype, device)
}

impl Tensor {
    /// Two views of a vector that pair each element with the next: one without its last element, and one without its
    /// first.
    pub(crate) fn neighbours(&self) -> Result<[Self; 2]> {
        Ok([self.slice(0, None, -1, 1)?, self.slice(0, 1, None, 1)?])
    }

    /// Reads the sum of a list of counts of `what`, which must be within [`MAX_COUNT`].
    pub(crate) async fn total_count(&self, what: &str) -> Result<usize> {
        let total = self.sum((), false)?.item_async::<i64>().await?;
        check_count(total, what).map(|()| total as usize)
    }

    /// Reads the last element of an i32 vector as an unsigned count, or gives 0 if the vector is empty.
    pub(crate) async fn last_count(&self) -> Result<usize> {
        Ok(if self.numel() == 0 { 0 } else { self.select(0, -1)?.item_async::<i32>().await? as u32 as usize })
    }
}
