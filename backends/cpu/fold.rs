//! Reductions and scans. SIMD lanes take neighbouring terms of one output, or one term of neighbouring
//! outputs, whichever lie closer together. The order of the arithmetic is the same either way.

use std::{marker::PhantomData, ops::Range};

use super::{
    Cpu,
    cache::prefetch,
    memory,
    pool::TASK,
    simd::{Isa, with_isa},
    strided::{Reader, Writer},
    totals::{self, Combine, Greatest, Least, Product, Sum, accumulate, totals},
    vector::Lane,
};
use crate::base::seam::seam;
use crate::{
    base::numerics::{CHUNK, LANES, Number, SCAN_BLOCK},
    ir::{Fold, Primitive, Reduce, Scan, Sums},
    plan::{Axis, Cursor, EXTRA, Nest, count, locate},
};

/// The fewest outputs for which SIMD lanes are spread over outputs.
const MIN_ACROSS: usize = 16;

/// The most terms that are computed or gathered at once. Those that lie packed need no such limit.
const SPAN: usize = 4 * CHUNK;

/// One unit of a thread's work: at most [`CHUNK`] neighbouring outputs, and a range of their terms.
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
    /// Reads one term of each of the piece's outputs.
    #[inline(always)]
    fn across(&mut self, term: usize) -> &[T] {
        let start = locate(&self.nest.inner, self.nest.start, term);
        // SAFETY: the piece lies inside the sources, which nothing writes, and `T` is the terms' dtype.
        unsafe { self.reader.read(&self.nest.outer, start, self.outputs.clone()) }
    }

    /// A range of the terms from `start`, where `axes` are the loops over terms and perhaps then over outputs.
    #[inline(always)]
    fn along(&mut self, axes: &[Axis], start: Cursor, terms: Range<usize>) -> &[T] {
        // SAFETY: as above.
        unsafe { self.reader.read(axes, start, terms) }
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
    cpu: &Cpu,
    work: impl Fn(Piece<'_, '_, T>, [&mut [T]; 2]) + Sync,
) {
    let (outputs, terms) = (count(&nest.outer), count(&nest.inner));
    let depth = depth.min(terms);
    let width = outputs.min(if goes_across(nest) { CHUNK } else { CHUNK.min(TASK / depth).max(1) });
    let (deep, capacity) = (terms.div_ceil(depth), (width * depth.div_ceil(nest.chunk)).max(depth.min(CHUNK)));
    cpu.pool.share(
        outputs.div_ceil(width) * deep,
        (width * depth).saturating_mul(super::cost(fold.terms.function)),
        &|pieces| {
            let mut reader = Reader::new(fold.terms, width * depth, cpu.simd);
            let mut writer = Writer::new(fold.finish, fold.dst, capacity, cpu.simd);
            let mut buffers = [(); 2].map(|()| vec![T::ZERO; capacity]);
            for piece in pieces {
                let (output, term) = (piece / deep * width, piece % deep * depth);
                let (outputs, terms) = (output..outputs.min(output + width), term..terms.min(term + depth));
                work(
                    Piece { nest, reader: &mut reader, writer: &mut writer, outputs, terms, number: PhantomData },
                    buffers.each_mut().map(|buffer| &mut buffer[..]),
                );
            }
        },
    );
}

/// The loops of a reduction, for one instruction set and one way to combine terms.
struct Loops<T> {
    totals: fn(&[T], usize, usize, &mut [T], T),
    /// Combines each total with its term, and prefetches as many terms from `next`.
    accumulate: fn(totals: &mut [T], terms: &[T], next: *const T),
}

impl<T: Lane> Loops<T> {
    fn new<I: Isa, C: Combine>() -> Self {
        let accumulate = |totals: &mut [T], terms: &[T], next: *const T| {
            I::run(
                #[inline(always)]
                move || {
                    let ((rounds, rest), whole) = (terms.as_chunks::<LANES>(), terms.len() - terms.len() % LANES);
                    for (at, (totals, round)) in totals.as_chunks_mut::<LANES>().0.iter_mut().zip(rounds).enumerate() {
                        prefetch(next.wrapping_add(at * LANES), size_of_val(round));
                        accumulate::<T, I::Vector<T>, C>(totals, round);
                    }
                    accumulate::<T, I::Vector<T>, C>(&mut totals[whole..], rest);
                },
            )
        };
        Self { totals: totals::<I, T, C>, accumulate }
    }
}

pub(super) fn reduce<T: Lane>(op: &Reduce<'_>, cpu: &Cpu) {
    let loops = with_isa!(cpu.simd, I => match op.combine {
        Primitive::Add => Loops::<T>::new::<I, Sum>(),
        Primitive::Mul => Loops::new::<I, Product>(),
        Primitive::Min => Loops::new::<I, Least>(),
        _ => Loops::new::<I, Greatest>(),
    });
    let nest = Nest::of_reduce(op);
    let (neutral, across) =
        (bytemuck::pod_read_unaligned::<T>(&op.neutral.to_le_bytes()[..size_of::<T>()]), goes_across(&nest));
    seam!(path(format_args!("reduce by {:?}, across: {across}", op.combine)));
    if across {
        return share(&op.fold, &nest, op.chunk, cpu, |mut piece, [totals, lane]| {
            let ([totals, lane], terms) =
                ([totals, lane].map(|sums| &mut sums[..piece.outputs.len()]), piece.terms.clone());
            let mut last = std::ptr::null();
            totals.fill(neutral);
            for first in terms.clone().take(LANES) {
                lane.fill(neutral);
                for term in (first..terms.end).step_by(LANES) {
                    // Prefetch the next row, assuming the same distance as from the previous row to this one.
                    let row = piece.across(term);
                    let ahead = row.as_ptr().addr().wrapping_sub(std::mem::replace(&mut last, row.as_ptr()).addr());
                    (loops.accumulate)(lane, row, row.as_ptr().wrapping_byte_add(ahead));
                }
                (loops.accumulate)(totals, lane, lane.as_ptr());
            }
            let start = nest.start.step(nest.per_chunk, terms.start / op.chunk);
            // SAFETY: these outputs of this chunk are this piece's alone.
            unsafe { piece.writer.write(&nest.outer, start, piece.outputs.start, totals) };
        });
    }
    // A piece has many chunks of one output, or whole outputs, so that memory is read in long runs.
    let (len, both) = (count(&nest.inner), [&nest.inner[..], &nest.outer[..]].concat());
    let is_stored = op.fold.terms.function.program.nodes.len() == 1 && op.fold.terms.sources[0].view().is_some();
    let is_packed = is_stored && both[0].strides.0[1] == 1 && nest.inner.len() == 1;
    // Short rows that lie apart are gathered, and long ones are read one by one.
    let span = if is_packed && (len >= SPAN || both[1].strides.0[1] == len as isize) { TASK } else { SPAN };
    let together = if is_packed && len >= SPAN && both[1].strides.0[1] != len as isize { 1 } else { span / len };
    let reduce = |terms: &[T], len: usize, results: &mut [T]| (loops.totals)(terms, len, op.chunk, results, neutral);
    share(&op.fold, &nest, TASK, cpu, |mut piece, [totals, _]| {
        let (terms, outputs) = (piece.terms.clone(), piece.outputs.clone());
        let chunks = Axis { size: terms.len().div_ceil(op.chunk), strides: nest.per_chunk };
        let totals = &mut totals[..outputs.len() * chunks.size];
        if together.min(outputs.len()) >= 4 || len <= op.chunk {
            for (first, totals) in outputs.clone().step_by(together).zip(totals.chunks_mut(together * chunks.size)) {
                reduce(
                    piece.along(&both, nest.start, first * len..outputs.end.min(first + together) * len),
                    len,
                    totals,
                );
            }
        } else {
            for (output, totals) in outputs.clone().zip(totals.chunks_mut(chunks.size)) {
                for (first, totals) in terms.clone().step_by(span).zip(totals.chunks_mut(span / op.chunk)) {
                    // The whole chunks are rows of their own, and so is a last short one.
                    let terms = piece.along(&nest.inner, piece.start_of(output), first..terms.end.min(first + span));
                    let (whole, rest) = terms.split_at(terms.len() - terms.len() % op.chunk);
                    reduce(whole, op.chunk, totals);
                    reduce(rest, rest.len().max(1), &mut totals[whole.len() / op.chunk..]);
                }
            }
        }
        let axes: Vec<_> = (chunks.size > 1).then_some(chunks).into_iter().chain(nest.outer.iter().copied()).collect();
        let start = nest.start.step(nest.per_chunk, terms.start / op.chunk);
        // SAFETY: these chunks of these outputs are this piece's alone.
        unsafe { piece.writer.write(&axes, start, piece.outputs.start * chunks.size, totals) };
    });
}

pub(super) fn scan<T: Number>(op: &Scan<'_>, cpu: &Cpu) {
    if op.combine == Primitive::Add { scan_by::<T, Sum>(op, cpu) } else { scan_by::<T, Product>(op, cpu) }
}

fn scan_by<T: Number, C: Combine>(op: &Scan<'_>, cpu: &Cpu) {
    let (nest, neutral) = (Nest::of_scan(op), totals::neutral::<T>(op.combine));
    // SAFETY: an earlier op wrote all of them.
    let carries = unsafe { memory::items::<T>(op.carries) };
    let carry = |output: Cursor, term: usize| {
        carries
            .get((output.0[EXTRA] + nest.per_chunk.0[EXTRA] * (term / SCAN_BLOCK) as isize) as usize)
            .copied()
            .unwrap_or(neutral)
    };
    let advance = |running: &mut T, carry: T, term: T| {
        let before = std::mem::replace(running, C::numbers(*running, term));
        C::numbers(carry, if op.gives == Sums::Exclusive { before } else { *running })
    };
    seam!(path(format_args!("scan, across: {}", goes_across(&nest))));
    if goes_across(&nest) {
        return share(&op.fold, &nest, SCAN_BLOCK, cpu, |mut piece, [results, running]| {
            let carries: Vec<_> =
                piece.outputs.clone().map(|output| carry(piece.start_of(output), piece.terms.start)).collect();
            let results = &mut results[..carries.len()];
            running.fill(neutral);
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
    share(&op.fold, &nest, CHUNK, cpu, |mut piece, [results, _]| {
        let (results, first) = (&mut results[..piece.terms.len()], piece.terms.start);
        for output in piece.outputs.clone() {
            let start = piece.start_of(output);
            for (block, (results, terms)) in results
                .chunks_mut(SCAN_BLOCK)
                .zip(piece.along(&nest.inner, start, piece.terms.clone()).chunks(SCAN_BLOCK))
                .enumerate()
            {
                let (mut running, carry) = (neutral, carry(start, first + block * SCAN_BLOCK));
                results.iter_mut().zip(terms).for_each(|(result, &term)| *result = advance(&mut running, carry, term));
            }
            // SAFETY: these terms of this output are this piece's alone.
            unsafe { piece.writer.write(&nest.inner, start, first, results) };
        }
    });
}
