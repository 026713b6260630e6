//! Many sums in the sparse order at once, whose terms arrive in any interleaving.
//!
//! The caller keeps each sum's last block and its count of terms. The levels above that exist only for the sums that have filled a block.

use crate::{
    backends::cpu::totals::Combine,
    base::{
        error::Result,
        host,
        numerics::{BLOCK, Number},
    },
};

/// Each sum has a key, and is a row of `width` numbers.
pub(super) struct Levels<T> {
    /// For each key with a whole block, one more than its place in `earlier`.
    places: Vec<u32>,
    /// For each place, the unfinished row at each level. It never outgrows its first capacity.
    earlier: Vec<T>,
    /// The numbers in one place.
    stride: usize,
    neutral: T,
}

impl<T: Number> Levels<T> {
    /// Room for up to `terms` between two calls of [`clear`](Self::clear).
    pub(super) fn new(keys: usize, width: usize, terms: usize, neutral: T) -> Result<Self> {
        let stride = width * terms.max(1).ilog(BLOCK) as usize;
        Ok(Self {
            places: host::zeroed(keys)?,
            earlier: host::with_capacity(keys.min(terms / BLOCK) * stride)?,
            stride,
            neutral,
        })
    }

    /// Moves a whole block to the level above, and that level to the next if it is then whole too. The key has had `count` terms.
    #[cold]
    #[inline(never)]
    pub(super) fn carry<C: Combine>(&mut self, key: usize, count: usize, block: &mut [T]) {
        if self.places[key] == 0 {
            self.earlier.resize(self.earlier.len() + self.stride, self.neutral);
            self.places[key] = (self.earlier.len() / self.stride) as u32;
        }
        let levels = &mut self.earlier[(self.places[key] as usize - 1) * self.stride..][..self.stride];
        let (mut lower, mut whole, mut rest) = (block, count, levels);
        while whole.is_multiple_of(BLOCK) {
            let (level, higher) = rest.split_at_mut(lower.len());
            for (own, low) in level.iter_mut().zip(lower) {
                *own = C::numbers(*own, std::mem::replace(low, self.neutral));
            }
            (lower, whole, rest) = (level, whole / BLOCK, higher);
        }
    }

    /// Turns the last block of a key, which has had `count` terms and at least one whole block, into its total.
    #[inline(always)]
    pub(super) fn finish<C: Combine>(&mut self, key: usize, count: usize, block: &mut [T]) {
        let levels = &self.earlier[(std::mem::take(&mut self.places[key]) as usize - 1) * self.stride..];
        for level in 0..(count.ilog2() / BLOCK.ilog2()) as usize {
            let own = &levels[level * block.len()..];
            block.iter_mut().zip(own).for_each(|(last, &own)| *last = C::numbers(own, *last));
        }
    }

    /// Makes room again, once every key is finished.
    pub(super) fn clear(&mut self) {
        self.earlier.clear();
    }
}
