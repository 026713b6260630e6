//! The choices by which composite ops suit a kind of device. None of them changes a result.

use super::gpu::{BINS, LONGEST_ROW_BYTES, Limits};
use crate::{
    base::{dtype::DType, numerics::SCAN_BLOCK},
    ir::{Normalise, split::Cost},
};

/// Up to this many keys, comparing every pair is less work than the passes of a radix sort.
pub(crate) const SHORT_SORT: usize = 32;

/// The widest radix digit on the CPU, in bits: the cache lines that its bins are writing to still fit the cache.
/// `HOST_CHUNK` is the number of keys that one thread takes.
const HOST_DIGIT: u32 = 11;
const HOST_CHUNK: usize = 1 << 15;

/// Up to this many keys stay in the CPU's cache, so one counting sort is best if it needs no more bins than there are
/// keys.
const HOST_ONE_PASS: usize = 1 << 19;

/// For more of the least keys than this, a radix sort is faster than comparisons.
const HOST_MOST_KEPT: usize = 1024;

/// The fewest keys for one thread of a GPU, and the most threads for one row.
const GPU_CHUNK: usize = 64;
const GPU_CHUNKS: usize = 1 << 18;

/// The shortest rows that a GPU's workgroup sorts together, and the shortest that it sums together. Shorter ones would leave
/// most of its threads idle.
const SHORTEST_SORTED_TOGETHER: usize = 512;
const SHORTEST_SUMMED_TOGETHER: usize = 16;

/// The longest strided rows that a workgroup scans. It then takes enough neighbouring rows for its loads to coalesce.
const LONGEST_SCANNED_ACROSS: usize = 256;

/// The host compiles nothing, so its budget only keeps an interpreter's registers within the cache.
const HOST_BUDGET: Cost = Cost { steps: 1024, divisions: 512, inlined_steps: usize::MAX };

/// The most work in one kernel of any device: 512 steps of any size, and 16 of the longest maths function.
const LARGEST_BUDGET: Cost = Cost { inlined_steps: 32_000, ..HOST_BUDGET };

/// The fewest elements of a temporary that is worth a long compilation to avoid, and how many times larger than all its
/// inputs it must be.
const HUGE_TEMPORARY: usize = 1 << 24;
const HUGE_RATIO: usize = 16;

/// What the planner knows of a device.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// The device interprets ops on the host.
    Host,
    /// The device runs kernels, within these limits.
    Kernels(Limits),
}

impl Target {
    pub(crate) fn limits(self) -> Option<Limits> {
        if let Self::Kernels(limits) = self { Some(limits) } else { None }
    }

    /// The most work that one kernel may have. A larger expression is split.
    pub(crate) fn budget(self) -> Cost {
        self.limits().map_or(HOST_BUDGET, |limits| limits.budget)
    }

    /// The budget for an expression of this many `elements`, whose inputs have `stored` in all.
    ///
    /// Broadcasting can make an expression far larger than memory, as in a sum over all pairs. A temporary would then fail,
    /// where a large kernel is only slow to compile.
    pub(crate) fn budget_for(self, elements: usize, stored: impl FnOnce() -> usize) -> Cost {
        let is_huge = elements >= HUGE_TEMPORARY && elements / HUGE_RATIO >= stored();
        if is_huge && self.limits().is_some() { LARGEST_BUDGET } else { self.budget() }
    }

    /// For a radix sort of rows of `len` keys by `bits` bits: the number of passes, the bits of one digit, and the keys
    /// that one thread takes.
    pub(crate) fn radix_sort(self, len: usize, bits: u32) -> (u32, u32, usize) {
        let (widest, chunk) = match self {
            // The counts of one row must fit a binding.
            Self::Kernels(limits) => {
                (BINS.ilog2(), len.div_ceil(GPU_CHUNKS.min(limits.window_bytes / (8 * BINS))).max(GPU_CHUNK))
            }
            Self::Host if len <= HOST_ONE_PASS && bits <= len.ilog2().min(16) => {
                (bits.max(1), HOST_CHUNK.max(4 << bits))
            }
            Self::Host => (len.ilog2().saturating_sub(2).clamp(BINS.ilog2(), HOST_DIGIT), HOST_CHUNK),
        };
        let passes = if len <= SHORT_SORT { 1 } else { bits.div_ceil(widest).max(1) };
        (passes, bits.div_ceil(passes).max(BINS.ilog2()), chunk)
    }

    /// Whether the device runs kernels, and these can see this many `bytes` of a buffer at once.
    pub(crate) fn binds(self, bytes: usize) -> bool {
        self.limits().is_some_and(|limits| bytes.saturating_add(limits.window_alignment) <= limits.window_bytes)
    }

    pub(crate) fn is_gpu_that_binds(self, bytes: usize) -> bool {
        self.limits().is_some_and(|limits| limits.gpu_shaped) && self.binds(bytes)
    }

    /// Whether rows of `len` keys, with `bytes` in all, are sorted by [`RadixPass`](crate::ir::RadixPass)es.
    pub(crate) fn has_radix_pass(self, len: usize, bytes: usize) -> bool {
        len >= SHORTEST_SORTED_TOGETHER && self.is_gpu_that_binds(bytes)
    }

    /// Whether a formula over rows of `len` terms of `size` bytes runs as one op. `reach` is the most bytes that a row spans.
    pub(crate) fn has_rows(self, len: usize, size: usize, reach: usize) -> bool {
        (SHORTEST_SUMMED_TOGETHER..=LONGEST_ROW_BYTES / size).contains(&len)
            && self.is_gpu_that_binds(reach.saturating_mul(2))
    }

    /// The terms that a scan takes at once, of a row of `len`. `stride` is the most bytes between two of them in any operand.
    pub(crate) fn scan_span(self, len: usize, are_neighbours: bool, stride: usize) -> usize {
        let suits = if are_neighbours {
            len >= SHORTEST_SUMMED_TOGETHER
        } else {
            (SCAN_BLOCK + 1..=LONGEST_SCANNED_ACROSS).contains(&len)
        };
        let span = SCAN_BLOCK.pow(2);
        if suits && self.is_gpu_that_binds(stride.saturating_mul(2 * len.min(span))) { span } else { SCAN_BLOCK }
    }

    /// Whether reading a result costs so little that an op should do so to save work. The host has no queue to drain.
    pub(crate) fn reads_cheaply(self) -> bool {
        matches!(self, Self::Host)
    }

    /// Whether the device has an op of its own for a softmax or a norm of rows of this length.
    pub(crate) fn has_normalise(self, row_len: usize) -> bool {
        matches!(self, Self::Host) && row_len <= Normalise::LONGEST
    }

    /// Whether the device has an op of its own for finding this many of the least keys in a row.
    pub(crate) fn has_least(self, wanted: usize) -> bool {
        matches!(self, Self::Host) && wanted <= HOST_MOST_KEPT
    }

    /// Whether the device combines `count` slices into `size` without sorting their indices. That visits each of the latter.
    pub(crate) fn has_accumulate(self, count: usize, size: usize) -> bool {
        matches!(self, Self::Host) && size <= count
    }

    /// Whether the device has an op of its own for a sparse × sparse product of this `width`, whose factors have so many
    /// `entries`. Each thread of it keeps a sum for every column.
    pub(crate) fn has_sparse_by_sparse(self, width: usize, entries: usize) -> bool {
        matches!(self, Self::Host) && width <= entries.max(1 << 16)
    }

    /// Whether a sampled product in this dtype runs as one op, given an operand of this many `elements`.
    pub(crate) fn has_sampled(self, dtype: DType, elements: usize) -> bool {
        match self {
            Self::Host => matches!(dtype, DType::F32 | DType::F64),
            Self::Kernels(_) => self.is_gpu_that_binds(elements * dtype.working().size()),
        }
    }

    /// The most elements that an op such as a sampled product or a convolution gathers at a time: enough to fill a GPU, or few
    /// enough to stay in a CPU's cache.
    pub(crate) fn samples_at_once(self) -> usize {
        if self.limits().is_some_and(|limits| limits.gpu_shaped) { 1 << 24 } else { 1 << 18 }
    }
}

#[test]
fn the_largest_budget_holds_16_powers() {
    let pow = crate::ir::Maths::Pow.program(DType::F64);
    assert!(16 * 2 * pow.nodes.len() <= LARGEST_BUDGET.inlined_steps);
}
