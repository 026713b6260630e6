//! Reductions and scans. SIMD lanes take neighbouring terms of one output, or one term of neighbouring
//! outputs, whichever lie closer together. The order of the arithmetic is the same either way.

use std::{marker::PhantomData, ops::Range, slice};

use super::{
    machine::{Reader, Writer},
    memory,
    pool::{Pool, TASK},
    simd::{prefetch, vectorised},
};
use crate::{
    ir::{Fold, Primitive, Reduce, Scan},
    numerics::{CHUNK, LANES, Number, SCAN_BLOCK},
    plan::{Axis, Cursor, EXTRA, Nest, count, locate},
};

/// With fewer outputs than this, lanes are never spread over them.
const MIN_ACROSS: usize = 16;

/// The most terms of one output that are fetched at once.
const SPAN: usize = 4 * CHUNK;

/// At most [`CHUNK`] neighbouring outputs, and some of their terms.
struct Piece<'a, 'b, T> {
    nest: &'a Nest,
    reader: &'a mut Reader<'b>,
    writer: &'a mut Writer<'b>,
    outputs: Range<usize>,
    terms: Range<usize>,
    /// The terms' dtype.
    number: PhantomData<T>,
}

impl<T> Piece<'_, '_, T> {
    /// One term of every output.
    #[inline(always)]
    fn across(&mut self, term: usize) -> &[T] {
        let start = locate(&self.nest.inner, self.nest.start, term);
        // SAFETY: the piece lies inside the sources, which nothing writes, and `T` is the terms' dtype.
        unsafe {
            slice::from_raw_parts(
                self.reader.read(&self.nest.outer, start, self.outputs.clone()).cast(),
                self.outputs.len(),
            )
        }
    }

    /// At most [`SPAN`] terms, from `first`, of the output at `start`.
    #[inline(always)]
    fn along(&mut self, start: Cursor, first: usize) -> &[T] {
        let terms = first..self.terms.end.min(first + SPAN);
        // SAFETY: as above.
        unsafe { slice::from_raw_parts(self.reader.read(&self.nest.inner, start, terms.clone()).cast(), terms.len()) }
    }

    fn start_of(&self, output: usize) -> Cursor {
        locate(&self.nest.outer, self.nest.start, output)
    }
}

fn goes_across(nest: &Nest) -> bool {
    count(&nest.outer) >= MIN_ACROSS && (nest.outputs_are_closer() || count(&nest.inner) <= LANES)
}

/// Cuts the work into pieces of `depth` terms, and gives each to `work` with two buffers of `T`.
fn share<T: Number>(
    fold: &Fold<'_>,
    nest: &Nest,
    depth: usize,
    pool: &Pool,
    work: impl Fn(Piece<'_, '_, T>, [&mut [T]; 2]) + Sync,
) {
    let (outputs, terms) = (count(&nest.outer), count(&nest.inner));
    let depth = depth.min(terms);
    let width = outputs.min(if goes_across(nest) { CHUNK } else { CHUNK.min(TASK / depth) });
    let (deep, capacity) = (terms.div_ceil(depth), (width * depth.div_ceil(nest.chunk)).max(depth.min(CHUNK)));
    pool.share(outputs.div_ceil(width) * deep, width * depth, &|pieces| {
        let mut reader = Reader::new(fold.terms.function, fold.terms.sources, 1, width.max(depth.min(SPAN)));
        let mut writer = Writer::new(fold.finish, fold.dst, capacity);
        let mut buffers = [(); 2].map(|()| vec![T::ZERO; capacity]);
        for piece in pieces {
            let (output, term) = (piece / deep * width, piece % deep * depth);
            let (outputs, terms) = (output..outputs.min(output + width), term..terms.min(term + depth));
            work(
                Piece { nest, reader: &mut reader, writer: &mut writer, outputs, terms, number: PhantomData },
                buffers.each_mut().map(|buffer| &mut buffer[..]),
            );
        }
    });
}

pub(super) fn reduce<T: Number>(op: &Reduce<'_>, pool: &Pool) {
    match op.combine {
        Primitive::Add => reduce_with(op, pool, T::add),
        Primitive::Mul => reduce_with(op, pool, T::mul),
        Primitive::Min => reduce_with(op, pool, T::least),
        _ => reduce_with(op, pool, T::greatest),
    }
}

fn reduce_with<T: Number>(op: &Reduce<'_>, pool: &Pool, combine: impl Fn(T, T) -> T + Copy + Sync) {
    let nest = Nest::of_reduce(op);
    let (neutral, across) =
        (bytemuck::pod_read_unaligned::<T>(&op.neutral.to_le_bytes()[..size_of::<T>()]), goes_across(&nest));
    #[cfg(test)]
    crate::probe::reach(format_args!("reduce by {:?}, across: {across}", op.combine));
    if across {
        return share(&op.fold, &nest, op.chunk, pool, |mut piece, [totals, lane]| {
            let ([totals, lane], terms) =
                ([totals, lane].map(|sums| &mut sums[..piece.outputs.len()]), piece.terms.clone());
            vectorised(
                #[inline(always)]
                || {
                    let mut last = std::ptr::null();
                    totals.fill(neutral);
                    for first in terms.clone().take(LANES) {
                        lane.fill(neutral);
                        for term in (first..terms.end).step_by(LANES) {
                            // The next row lies as far beyond this one as the last lay before it.
                            let row = piece.across(term);
                            let ahead =
                                row.as_ptr().addr().wrapping_sub(std::mem::replace(&mut last, row.as_ptr()).addr());
                            let (rounds, rest) = row.as_chunks::<LANES>();
                            for (lane, round) in lane.as_chunks_mut::<LANES>().0.iter_mut().zip(rounds) {
                                prefetch(round.as_ptr().wrapping_byte_add(ahead), size_of_val(round));
                                *lane = std::array::from_fn(|at| combine(lane[at], round[at]));
                            }
                            accumulate(&mut lane[rounds.len() * LANES..], rest, combine);
                        }
                        accumulate(totals, lane, combine);
                    }
                },
            );
            let start = nest.start.step(nest.per_chunk, terms.start / op.chunk);
            // SAFETY: these outputs of this chunk are this piece's alone.
            unsafe { piece.writer.write(&nest.outer, start, piece.outputs.start, totals) };
        });
    }
    // A piece has many chunks of one output, so that memory is read in order, which the prefetcher follows best.
    share(&op.fold, &nest, TASK, pool, |mut piece, [totals, _]| {
        let (terms, outputs) = (piece.terms.clone(), piece.outputs.clone());
        let chunks = Axis { size: terms.len().div_ceil(op.chunk), strides: nest.per_chunk };
        let totals = &mut totals[..outputs.len() * chunks.size];
        vectorised(
            #[inline(always)]
            || {
                for (output, totals) in outputs.clone().zip(totals.chunks_mut(chunks.size)) {
                    let start = piece.start_of(output);
                    for (first, totals) in terms.clone().step_by(SPAN).zip(totals.chunks_mut(SPAN / op.chunk)) {
                        for (terms, result) in piece.along(start, first).chunks(op.chunk).zip(totals) {
                            *result = total(terms, neutral, combine);
                        }
                    }
                }
            },
        );
        let axes: Vec<_> = (chunks.size > 1).then_some(chunks).into_iter().chain(nest.outer.iter().copied()).collect();
        let start = nest.start.step(nest.per_chunk, terms.start / op.chunk);
        // SAFETY: these chunks of these outputs are this piece's alone.
        unsafe { piece.writer.write(&axes, start, piece.outputs.start * chunks.size, totals) };
    });
}

/// The reduction order, for one chunk.
#[inline(always)]
fn total<T: Copy>(terms: &[T], neutral: T, combine: impl Fn(T, T) -> T + Copy) -> T {
    if terms.len() <= LANES {
        return terms.iter().copied().fold(neutral, combine);
    }
    let (mut lanes, (rounds, rest)) = ([neutral; LANES], terms.as_chunks::<LANES>());
    for round in rounds {
        accumulate(&mut lanes, round, combine);
    }
    accumulate(&mut lanes, rest, combine);
    lanes.into_iter().fold(neutral, combine)
}

#[inline(always)]
fn accumulate<T: Copy>(totals: &mut [T], terms: &[T], combine: impl Fn(T, T) -> T) {
    for (total, &term) in totals.iter_mut().zip(terms) {
        *total = combine(*total, term);
    }
}

pub(super) fn scan<T: Number>(op: &Scan<'_>, pool: &Pool) {
    let nest = Nest::of_scan(op);
    // SAFETY: an earlier op wrote all of them.
    let carries = unsafe { memory::items::<T>(op.carries) };
    let carry = |output: Cursor, term: usize| {
        carries
            .get((output.0[EXTRA] + nest.per_chunk.0[EXTRA] * (term / SCAN_BLOCK) as isize) as usize)
            .copied()
            .unwrap_or(T::ZERO)
    };
    let advance = |running: &mut T, carry: T, term: T| {
        let before = std::mem::replace(running, running.add(term));
        carry.add(if op.exclusive { before } else { *running })
    };
    #[cfg(test)]
    crate::probe::reach(format_args!("scan, across: {}", goes_across(&nest)));
    if goes_across(&nest) {
        return share(&op.fold, &nest, SCAN_BLOCK, pool, |mut piece, [results, running]| {
            let carries: Vec<_> =
                piece.outputs.clone().map(|output| carry(piece.start_of(output), piece.terms.start)).collect();
            let results = &mut results[..carries.len()];
            running.fill(T::ZERO);
            for term in piece.terms.clone() {
                for (((result, running), &carry), &term) in
                    results.iter_mut().zip(&mut *running).zip(&carries).zip(piece.across(term))
                {
                    *result = advance(running, carry, term);
                }
                // SAFETY: this term of these outputs is this piece's alone.
                unsafe {
                    piece.writer.write(&nest.outer, locate(&nest.inner, nest.start, term), piece.outputs.start, results)
                };
            }
        });
    }
    share(&op.fold, &nest, CHUNK, pool, |mut piece, [results, _]| {
        let (results, first) = (&mut results[..piece.terms.len()], piece.terms.start);
        for output in piece.outputs.clone() {
            let start = piece.start_of(output);
            for (block, (results, terms)) in
                results.chunks_mut(SCAN_BLOCK).zip(piece.along(start, first).chunks(SCAN_BLOCK)).enumerate()
            {
                let (mut running, carry) = (T::ZERO, carry(start, first + block * SCAN_BLOCK));
                results.iter_mut().zip(terms).for_each(|(result, &term)| *result = advance(&mut running, carry, term));
            }
            // SAFETY: these terms of this output are this piece's alone.
            unsafe { piece.writer.write(&nest.inner, start, first, results) };
        }
    });
}
