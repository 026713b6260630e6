//! Decides how a device carries out an op. The runtime calls it, and backends run the resulting [`Plan`].
//!
//! | Module | Job |
//! |---|---|
//! | `nest` | Orders and merges an op's dimensions into the fewest loops, for every backend |
//! | `gpu` | Picks the kernels and launches for wgpu and CUDA |
//! | `tuning` | The choices by which composite ops suit a kind of device |

#[cfg_attr(
    not(any(feature = "wgpu", feature = "cuda")),
    allow(dead_code, unused_imports, reason = "no backend launches")
)]
pub(crate) mod gpu;
mod nest;
mod tuning;

pub(crate) use self::{
    nest::{Axis, Cursor, DATA, DST, EXTRA, Nest, count, locate},
    tuning::{SHORT_SORT, Target},
};
use crate::{
    base::{dtype::DType, layout::Layout},
    ir::{Buffer, Op, OwnedOp, Parts},
};

/// How one op runs on one device. It names its buffers by slot and has no numbers, so it can be cached and recorded.
pub(crate) struct Plan {
    pub op: OwnedOp,
    /// The kernels that carry it out, in order. A device that interprets ops needs none.
    pub launches: Vec<gpu::Launch>,
    /// The size of the scratch memory that it needs in the slot after the op's own buffers, or 0.
    pub scratch_bytes: usize,
    /// The operands that are staged in scratch memory, for copy reports: each with its dtype and its layouts before and
    /// after.
    pub copies: Vec<(DType, [Layout; 2])>,
    /// Whether the plan can be cached for every op with the same key. One that depends on a sparse pattern's contents
    /// cannot.
    pub is_reusable: bool,
}

impl Plan {
    /// A plan with no launches, for a device that interprets the op itself.
    pub(crate) fn interpreted(parts: &Parts<'_>) -> Self {
        Self { op: parts.to_owned(), launches: Vec::new(), scratch_bytes: 0, copies: Vec::new(), is_reusable: true }
    }
}

/// A plan with the buffers and numbers for one run.
#[derive(Clone, Copy)]
pub(crate) struct Submission<'a> {
    pub plan: &'a Plan,
    /// The buffers, indexed by slot.
    pub buffers: &'a [&'a Buffer],
    pub numbers: &'a [u64],
}

impl Submission<'_> {
    pub(crate) fn with_op<T>(&self, run: impl FnOnce(&Op<'_>) -> T) -> T {
        self.plan.op.with(self.buffers, self.numbers, run)
    }
}
