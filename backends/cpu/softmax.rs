//! Softmax and its logarithm, for a batch of rows that fits the cache.
//!
//! The steps are those of the written formula, with the kernels that the formula's own ops use for `exp` and the sum.

use std::{ops::Div, slice};

use super::{
    cache::prefetch,
    primitives::Kernel,
    simd::Isa,
    totals::{Sum, totals},
    vector::{Lane, MOST_LANES, Vector},
};
use crate::base::numerics::CHUNK;

/// The elements that go through `exp` between two prefetches.
const SLICE: usize = 128;

/// Whole rows of `len` terms, and three buffers with room for as many elements. The last two may be the same.
pub(super) struct Rows<'a, T> {
    pub terms: &'a [T],
    pub len: usize,
    pub shifted: *mut T,
    pub weights: *mut T,
    pub results: *mut T,
}

impl<T: Lane + Div<Output = T>> Rows<'_, T> {
    /// # Safety
    /// No other thread uses the buffers. `sums` has room for the total of each chunk, and of each row.
    pub(super) unsafe fn normalise<I: Isa>(
        &self,
        exp: Kernel,
        log: Option<Kernel>,
        [chunk_sums, sums]: &mut [Vec<T>; 2],
    ) {
        let &Self { terms, len, shifted, weights, results } = self;
        let (rows, chunks) = (terms.len() / len, len.div_ceil(CHUNK));
        I::run(
            #[inline(always)]
            // SAFETY: each buffer is written before it is read, within its room.
            move || unsafe {
                for (row, terms) in terms.chunks_exact(len).enumerate() {
                    let (greatest, shifted) = (greatest::<T, I::Vector<T>>(terms), shifted.add(row * len));
                    terms.iter().enumerate().for_each(|(at, &term)| shifted.add(at).write(term.sub(greatest)));
                }
                // `exp` leaves memory idle, so the places of the results and the next rows are fetched meanwhile.
                for first in (0..terms.len()).step_by(SLICE) {
                    prefetch(results.add(first), SLICE * size_of::<T>());
                    prefetch(terms.as_ptr().wrapping_add(terms.len() + first), SLICE * size_of::<T>());
                    exp(weights.add(first).cast(), [shifted.add(first).cast(); 4], SLICE.min(terms.len() - first));
                }
                totals::<I, T, Sum>(slice::from_raw_parts(weights, terms.len()), len, CHUNK, chunk_sums, T::ZERO);
                if chunks > 1 {
                    totals::<I, T, Sum>(&chunk_sums[..rows * chunks], chunks, CHUNK, sums, T::ZERO);
                    chunk_sums[..rows].copy_from_slice(&sums[..rows]);
                }
                if let Some(log) = log {
                    log(sums.as_mut_ptr().cast(), [chunk_sums.as_mut_ptr().cast(); 4], rows);
                    for (row, &logarithm) in sums[..rows].iter().enumerate() {
                        for at in row * len..(row + 1) * len {
                            results.add(at).write(shifted.add(at).read().sub(logarithm).canonical());
                        }
                    }
                    return;
                }
                for (row, &sum) in chunk_sums[..rows].iter().enumerate() {
                    for at in row * len..(row + 1) * len {
                        results.add(at).write((weights.add(at).read() / sum).canonical());
                    }
                }
            },
        );
    }
}

/// The greatest term, in any order. It may ignore a NaN, which makes its row's sum NaN anyway, and the sign of a zero
/// changes no result.
#[inline(always)]
fn greatest<T: Lane, V: Vector<T>>(terms: &[T]) -> T {
    let mut lanes = [T::ZERO; MOST_LANES];
    if let Some(last) = terms.len().checked_sub(2 * V::LANES) {
        // SAFETY: each pair of vectors lies inside the terms. The last pair overlaps the one before.
        unsafe {
            let (mut even, mut odd) = (V::load(terms.as_ptr().add(last)), V::load(terms.as_ptr().add(last + V::LANES)));
            for pair in terms.chunks_exact(2 * V::LANES) {
                (even, odd) = (even.greater(V::load(pair.as_ptr())), odd.greater(V::load(pair.as_ptr().add(V::LANES))));
            }
            even.greater(odd).store(lanes.as_mut_ptr());
        }
        let mut width = V::LANES;
        while width > 1 {
            width /= 2;
            for at in 0..width {
                lanes[at] = if lanes[at] > lanes[width + at] { lanes[at] } else { lanes[width + at] };
            }
        }
        return lanes[0];
    }
    terms.iter().fold(terms[0], |a, &b| if a > b { a } else { b })
}
