//! Reduces rows of terms that are packed in memory, in the order of `docs/numerics.md`. Reductions and softmax use it.

use super::{
    simd::Isa,
    vector::{Lane, Vector},
};
use crate::{
    base::numerics::{LANES, Number},
    ir::Primitive,
};

/// How many rows are reduced side by side. Several streams of loads keep more of memory busy than one does, and the
/// rows' last additions, each of which waits for the one before, overlap.
const STREAMS: usize = 4;

/// How a reduction combines two terms.
pub(super) trait Combine {
    fn vectors<T: Number, V: Vector<T>>(a: V, b: V) -> V;

    #[inline(always)]
    fn numbers<T: Number>(a: T, b: T) -> T {
        Self::vectors([a], [b])[0]
    }
}

macro_rules! combine {
    ($($name:ident $method:ident),+) => {$(
        pub(super) enum $name {}

        impl Combine for $name {
            #[inline(always)]
            fn vectors<T: Number, V: Vector<T>>(a: V, b: V) -> V {
                a.$method(b)
            }
        }
    )+};
}
combine!(Sum add, Product mul, Least least, Greatest greatest);

pub(super) fn neutral<T: Number>(combine: Primitive) -> T {
    bytemuck::pod_read_unaligned(&combine.neutral_bits(T::DTYPE).to_le_bytes()[..size_of::<T>()])
}

/// Combines each `chunk` of each row of `len` terms. `results` is row-major `[rows, chunks]`.
pub(super) fn totals<I: Isa, T: Lane, C: Combine>(
    terms: &[T],
    len: usize,
    chunk: usize,
    results: &mut [T],
    neutral: T,
) {
    let (rows, chunks) = (terms.len() / len, len.div_ceil(chunk));
    // Each stream has a stretch of the rows. One that runs out repeats the last row.
    let stretch = rows.div_ceil(STREAMS);
    I::run(
        #[inline(always)]
        move || {
            for first_row in 0..stretch {
                let row = |stream: usize| (first_row + stream * stretch).min(rows - 1);
                for number in 0..chunks {
                    let (first, count) = (number * chunk, chunk.min(len - number * chunk));
                    let mut runs = [terms; STREAMS];
                    for (stream, run) in runs.iter_mut().enumerate() {
                        *run = &terms[row(stream) * len + first..][..count];
                    }
                    for (stream, total) in side_by_side::<T, I::Vector<T>, C>(runs, neutral).into_iter().enumerate() {
                        results[row(stream) * chunks + number] = total;
                    }
                }
            }
        },
    )
}

/// The totals of runs of one length, which is at most a chunk.
#[inline(always)]
fn side_by_side<T: Number, V: Vector<T>, C: Combine>(runs: [&[T]; STREAMS], neutral: T) -> [T; STREAMS] {
    let (len, mut last, lanes) = (runs[0].len(), runs, &mut [[neutral; LANES]; STREAMS]);
    // Up to one term in each lane is plain left to right.
    if len > LANES {
        let (whole, mut rounds) = (len - len % LANES, [[neutral; LANES]; STREAMS]);
        for first in (0..len / LANES).map(|round| round * LANES) {
            for stream in 0..STREAMS {
                for lane in (0..LANES / V::LANES).map(|vector| vector * V::LANES) {
                    // SAFETY: a round lies inside its run, and the lanes hold whole vectors.
                    unsafe {
                        let (own, terms) =
                            (rounds[stream].as_mut_ptr().add(lane), runs[stream].as_ptr().add(first + lane));
                        C::vectors(V::load(own), V::load(terms)).store(own);
                    }
                }
            }
        }
        *lanes = rounds;
        for stream in 0..STREAMS {
            accumulate::<T, V, C>(&mut lanes[stream], &runs[stream][whole..]);
        }
        last = [&lanes[0], &lanes[1], &lanes[2], &lanes[3]];
    }
    let mut totals = [neutral; STREAMS];
    for lane in 0..len.min(LANES) {
        for stream in 0..STREAMS {
            // SAFETY: each of `last` has at least that many elements.
            totals[stream] = C::numbers(totals[stream], unsafe { *last[stream].get_unchecked(lane) });
        }
    }
    totals
}

/// Combines each total with its term, for as many as there are of both.
#[inline(always)]
pub(super) fn accumulate<T: Number, V: Vector<T>, C: Combine>(totals: &mut [T], terms: &[T]) {
    let len = totals.len().min(terms.len());
    for at in (0..len / V::LANES).map(|vector| vector * V::LANES) {
        // SAFETY: both have a whole vector there.
        unsafe {
            C::vectors(V::load(totals.as_ptr().add(at)), V::load(terms.as_ptr().add(at)))
                .store(totals.as_mut_ptr().add(at))
        };
    }
    for at in len - len % V::LANES..len {
        totals[at] = C::numbers(totals[at], terms[at]);
    }
}
