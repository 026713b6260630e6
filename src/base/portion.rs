//! Where the library cuts a dimension among several processes.

use std::ops::Range;

use super::numerics::{CHUNK, MATMUL_BLOCK, MATMUL_CHUNK};

/// A cut falls on a block of the summation orders if each process still gets this many blocks, and so nearly an equal part.
const FEWEST_BLOCKS: usize = 16;

/// The part of process `rank`, of `size` processes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portion {
    pub rank: usize,
    pub size: usize,
}

impl Portion {
    /// Its indices, of a dimension that has `len`.
    pub(crate) fn range(self, len: usize) -> Range<usize> {
        let is_fine_enough = |unit: &usize| len / unit / FEWEST_BLOCKS >= self.size;
        let unit = [MATMUL_CHUNK, CHUNK, MATMUL_BLOCK].into_iter().find(is_fine_enough).unwrap_or(1);
        let cut = |rank: usize| (len.div_ceil(unit) as u128 * rank as u128 / self.size as u128) as usize * unit;
        cut(self.rank)..cut(self.rank + 1).min(len)
    }
}
