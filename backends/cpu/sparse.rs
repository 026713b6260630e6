//! Sparse × dense. Threads share the pieces by their cost, and SIMD lanes take the dense columns.

use std::ops::Range;

use super::{
    memory::{self, Shared},
    pool::Pool,
    simd::vectorised,
    stored::Stored,
};
use crate::{
    ir::{SparseProduct, Target},
    numerics::{BLOCK, Number},
    plan::{Cursor, DST, EXTRA, Nest, count, locate},
};

/// Multiplications in one task, about.
const TASK: usize = 1 << 14;

/// What starting a piece costs, in entries.
const PIECE_COST: usize = 4;

pub(super) fn run<S: Stored>(op: &SparseProduct<'_>, pool: &Pool) {
    for number in 0..op.rounds.len() {
        let nest = Nest::of_sparse(op, number);
        let (row_stride, column_stride) = (nest.per_chunk.0[1], nest.inner[0].strides.0[1]);
        let source = if number == 0 { op.dense.buffer() } else { &op.partials[number - 1] };
        let Some(entries) = op.entries_of(number) else {
            round::<S, _>(op, number, &nest, Rows { rows: memory::start(source), row_stride }, pool);
            continue;
        };
        // SAFETY: a sparse tensor's entries are written once, when it is built.
        let (columns, values) = unsafe { (memory::items(entries.columns), memory::items(entries.values)) };
        let products = Products::<S> { columns, values, dense: memory::start(source), row_stride, column_stride };
        if column_stride == 1 {
            round::<S, _>(op, number, &nest, Adjacent(products), pool);
        } else {
            round::<S, _>(op, number, &nest, products, pool);
        }
    }
}

/// Where a round's terms come from.
trait Terms<T>: Copy + Sync {
    /// Whether neighbouring columns can share a SIMD register.
    const ADJACENT: bool;

    /// Term `at`, for `W` columns from the one whose first row lies at `origin`.
    ///
    /// # Safety
    /// The term belongs to the origin's batch, and those columns exist.
    unsafe fn term<const W: usize>(&self, origin: isize, at: usize) -> [T; W];
}

/// Entries times dense elements, for any column stride.
#[derive(Clone, Copy)]
struct Products<'a, S: Stored> {
    columns: &'a [u32],
    values: &'a [S::Number],
    dense: Shared<S>,
    row_stride: isize,
    column_stride: isize,
}

impl<S: Stored> Terms<S::Number> for Products<'_, S> {
    const ADJACENT: bool = false;

    #[inline(always)]
    unsafe fn term<const W: usize>(&self, origin: isize, at: usize) -> [S::Number; W] {
        // SAFETY: `at` is an entry, and its column was checked against the dense operand's rows.
        unsafe {
            let value = *self.values.get_unchecked(at);
            let row = self.dense.0.offset(origin).offset(*self.columns.get_unchecked(at) as isize * self.row_stride);
            let mut term = [value; W];
            for (lane, term) in term.iter_mut().enumerate() {
                *term = value.mul(row.offset(lane as isize * self.column_stride).read().widen());
            }
            term
        }
    }
}

/// [`Products`] with a column stride that the compiler knows to be 1.
#[derive(Clone, Copy)]
struct Adjacent<'a, S: Stored>(Products<'a, S>);

impl<S: Stored> Terms<S::Number> for Adjacent<'_, S> {
    const ADJACENT: bool = true;

    #[inline(always)]
    unsafe fn term<const W: usize>(&self, origin: isize, at: usize) -> [S::Number; W] {
        // SAFETY: the caller's promise.
        unsafe { Products { column_stride: 1, ..self.0 }.term(origin, at) }
    }
}

/// Packed rows that are terms as they stand, such as the partial sums that an earlier round left.
#[derive(Clone, Copy)]
struct Rows<T> {
    rows: Shared<T>,
    row_stride: isize,
}

impl<T: Number> Terms<T> for Rows<T> {
    const ADJACENT: bool = true;

    #[inline(always)]
    unsafe fn term<const W: usize>(&self, origin: isize, at: usize) -> [T; W] {
        // SAFETY: row `at` has been written.
        unsafe { self.rows.0.offset(origin + at as isize * self.row_stride).cast::<[T; W]>().read() }
    }
}

/// Sums every piece of one round.
fn round<S: Stored, R: Terms<S::Number>>(op: &SparseProduct<'_>, number: usize, nest: &Nest, terms: R, pool: &Pool) {
    let pieces = &op.rounds[number];
    // SAFETY: the compressed form is written once, when it is built.
    let (starts, targets) =
        unsafe { (memory::items::<u32>(&pieces.starts.buffer), memory::items(&pieces.targets.buffer)) };
    let (out, partials, columns) =
        (memory::start::<S>(op.dst.buffer()), memory::start(&op.partials[number]), op.columns());

    let cost_before = |piece: usize| starts[piece] as usize + piece * PIECE_COST;
    let cost = cost_before(pieces.count());
    let work = cost.saturating_mul(nest.inner[0].size.div_ceil(4));
    let parts = work.div_ceil(TASK).min(pieces.count());
    let first_piece = |part: usize| {
        let (mut low, mut high) = (0, pieces.count());
        while low < high {
            let middle = low.midpoint(high);
            if cost_before(middle) < part * cost.div_ceil(parts) { low = middle + 1 } else { high = middle }
        }
        low
    };
    // Each pass of the fastest loop of columns is a product of its own.
    let (passes, per_task) = (count(&nest.inner[1..]), (TASK / work).max(1));
    pool.run(parts * passes.div_ceil(per_task), &|task| {
        let (pieces, first) = (first_piece(task % parts)..first_piece(task % parts + 1), task / parts * per_task);
        let task = Task { terms, starts, targets, out, partials, columns, nest, pieces };
        vectorised(
            #[inline(always)]
            move || {
                for pass in first..passes.min(first + per_task) {
                    task.run(locate(&nest.inner[1..], nest.start, pass));
                }
            },
        );
    });
}

struct Task<'a, S: Stored, R> {
    terms: R,
    starts: &'a [u32],
    targets: &'a [Target],
    out: Shared<S>,
    partials: Shared<S::Number>,
    /// In a row of partial sums.
    columns: usize,
    nest: &'a Nest,
    pieces: Range<usize>,
}

impl<S: Stored, R: Terms<S::Number>> Task<'_, S, R> {
    #[inline(always)]
    fn run(&self, start: Cursor) {
        let (columns, mut column) = (self.nest.inner[0], 0);
        while column < columns.size {
            let at = start.step(columns.strides, column);
            // The widest strip fills eight 256-bit registers. Narrow elements need some for widening.
            column += match columns.size - column {
                64.. if const { R::ADJACENT && size_of::<S>() == 4 } => self.strip::<64>(at),
                32.. if const { R::ADJACENT } => self.strip::<32>(at),
                16.. if const { R::ADJACENT && size_of::<S>() > 2 } => self.strip::<16>(at),
                8.. if const { R::ADJACENT } => self.strip::<8>(at),
                4.. => self.strip::<4>(at),
                3 if const { size_of::<S>() > 2 } => self.strip::<3>(at),
                2 if const { size_of::<S>() > 2 } => self.strip::<2>(at),
                _ => self.strip::<1>(at),
            };
        }
    }

    /// Sums this task's pieces for `W` columns from the one at `start`, which all exist. Returns `W`.
    #[inline(always)]
    fn strip<const W: usize>(&self, start: Cursor) -> usize {
        #[cfg(test)]
        crate::probe::reach(format_args!("sparse strip of {W}, adjacent: {}", R::ADJACENT));
        let (rows, out_stride) = (self.nest.outer[0], self.nest.inner[0].strides.0[DST]);
        // The rows of the current batch, and where it starts in the result and in the source.
        let (mut batch, mut out, mut origin) = (0..0, 0, 0);
        for piece in self.pieces.clone() {
            let target = self.targets.get(piece).copied().unwrap_or(Target { row: piece as u32, slot: Target::FINAL });
            let row = target.row as usize;
            if row >= batch.end {
                let number = row / rows.size;
                let at = locate(&self.nest.outer[1..], start, number);
                (batch, out, origin) = (number * rows.size..(number + 1) * rows.size, at.0[DST], at.0[1]);
            }
            let (mut at, end) = (self.starts[piece] as usize, self.starts[piece + 1] as usize);
            let mut sum = [S::Number::ZERO; W];
            // SAFETY: the terms are the piece's own, and no other piece has its target.
            unsafe {
                // Whole blocks have a constant length, so they unroll and their branches are predicted.
                while end - at > BLOCK {
                    add(&mut sum, self.block(origin, at, BLOCK));
                    at += BLOCK;
                }
                add(&mut sum, self.block(origin, at, end - at));
                if target.slot != Target::FINAL {
                    let place = self.partials.0.add(target.slot as usize * self.columns).offset(start.0[EXTRA]);
                    place.cast::<[S::Number; W]>().write(sum);
                    continue;
                }
                let place = self.out.0.offset(out + (row - batch.start) as isize * rows.strides.0[DST]);
                if W > 1 && out_stride != 1 {
                    scatter(place, out_stride, &{ sum });
                    continue;
                }
                for (lane, &sum) in sum.iter().enumerate() {
                    place.add(lane).write(S::narrow(sum));
                }
            }
        }
        W
    }

    /// # Safety
    /// As for [`Terms::term`], for `len` terms from `first`.
    #[inline(always)]
    unsafe fn block<const W: usize>(&self, origin: isize, first: usize, len: usize) -> [S::Number; W] {
        let mut sum = [S::Number::ZERO; W];
        for at in 0..len {
            // SAFETY: the caller's promise.
            add(&mut sum, unsafe { self.terms.term(origin, first + at) });
        }
        sum
    }
}

/// Not inlined, since it would keep the sums of a packed result out of vector registers.
///
/// # Safety
/// As many elements from `place`, `stride` apart, are this thread's to write.
#[inline(never)]
unsafe fn scatter<S: Stored>(place: *mut S, stride: isize, sums: &[S::Number]) {
    for (lane, &sum) in (0..).zip(sums) {
        // SAFETY: the caller's promise.
        unsafe { place.offset(lane * stride).write(S::narrow(sum)) };
    }
}

#[inline(always)]
fn add<T: Number, const W: usize>(sum: &mut [T; W], term: [T; W]) {
    for lane in 0..W {
        sum[lane] = sum[lane].add(term[lane]);
    }
}
