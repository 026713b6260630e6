//! Sparse × dense. Threads share the pieces by their cost, and SIMD lanes take the dense columns.

use std::ops::Range;

use super::{
    memory::{self, Shared},
    panels::Panels,
    pool::Pool,
    simd::{prefetch, vectorised},
    stored::Stored,
};
use crate::{
    ir::{SparseProduct, Target},
    numerics::{BLOCK, Number},
    plan::{Cursor, DST, EXTRA, Nest, count, locate},
};

/// Multiplications in one task, about.
const PRODUCTS_PER_TASK: usize = 1 << 14;

/// What starting a piece costs, in entries.
const PIECE_COST: usize = 4;

/// How many entries ahead a wide strip prefetches the dense row.
const AHEAD: usize = 6;

pub(super) fn run<S: Stored>(op: &SparseProduct<'_>, pool: &Pool) {
    for number in 0..op.rounds.len() {
        let nest = Nest::of_sparse(op, number);
        let source = if number == 0 { op.dense.buffer() } else { &op.partials[number - 1] };
        let Some(entries) = op.entries_of(number) else {
            round::<S, _>(
                op,
                number,
                &nest,
                Rows { rows: memory::start(source), row_stride: nest.per_chunk.0[1] },
                pool,
            );
            continue;
        };
        // SAFETY: a sparse tensor's entries are written once, when it is built.
        let (columns, values) = unsafe { (memory::items(entries.columns), memory::items(entries.values)) };
        let multiply = |dense, nest: &Nest| {
            let (row_stride, column_stride) = (nest.per_chunk.0[1], nest.inner[0].strides.0[1]);
            let products = Products::<S> { columns, values, dense, row_stride, column_stride };
            match (nest.inner[0].size, row_stride, column_stride) {
                (1, 1, _) => round::<S, _>(op, number, nest, Vector(products), pool),
                (.., 1) => round::<S, _>(op, number, nest, Adjacent(products), pool),
                _ => round::<S, _>(op, number, nest, products, pool),
            }
        };
        match Panels::pack::<S>(op, &nest, pool) {
            Some(panels) => panels.nests.iter().for_each(|nest| multiply(panels.start(), nest)),
            None => multiply(memory::start(source), &nest),
        }
    }
}

/// Where a round's terms come from.
trait Terms<T>: Copy + Sync {
    /// The most columns to take at once. More than 4 must be adjacent, to share SIMD registers.
    const WIDEST: usize;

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
    const WIDEST: usize = 4;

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
    const WIDEST: usize = 64;

    #[inline(always)]
    unsafe fn term<const W: usize>(&self, origin: isize, at: usize) -> [S::Number; W] {
        let Products { columns, dense, row_stride, .. } = self.0;
        if W * size_of::<S>() > 128
            && let Some(&later) = columns.get(at + AHEAD)
        {
            prefetch(
                dense.0.wrapping_offset(origin.wrapping_add(row_stride.wrapping_mul(later as isize))),
                W * size_of::<S>(),
            );
        }
        // SAFETY: the caller's promise.
        unsafe { Products { column_stride: 1, ..self.0 }.term(origin, at) }
    }
}

/// [`Products`] with one packed column.
#[derive(Clone, Copy)]
struct Vector<'a, S: Stored>(Products<'a, S>);

impl<S: Stored> Terms<S::Number> for Vector<'_, S> {
    const WIDEST: usize = 1;

    #[inline(always)]
    unsafe fn term<const W: usize>(&self, origin: isize, at: usize) -> [S::Number; W] {
        // SAFETY: the caller's promise.
        unsafe { Products { row_stride: 1, ..self.0 }.term(origin, at) }
    }
}

/// Packed rows that are terms as they stand, such as the partial sums that an earlier round left.
#[derive(Clone, Copy)]
struct Rows<T> {
    rows: Shared<T>,
    row_stride: isize,
}

impl<T: Number> Terms<T> for Rows<T> {
    const WIDEST: usize = 64;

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
    let parts = work.div_ceil(PRODUCTS_PER_TASK).min(pieces.count());
    let first_piece = |part: usize| {
        let (mut low, mut high) = (0, pieces.count());
        while low < high {
            let middle = low.midpoint(high);
            if cost_before(middle) < part * cost.div_ceil(parts) { low = middle + 1 } else { high = middle }
        }
        low
    };
    // Each pass of the fastest loop of columns is a product of its own.
    let (passes, per_task) = (count(&nest.inner[1..]), (PRODUCTS_PER_TASK / work).max(1));
    pool.run(parts * passes.div_ceil(per_task), &|task| {
        let (pieces, first) = (first_piece(task % parts)..first_piece(task % parts + 1), task / parts * per_task);
        let task = Task { terms, starts, targets, out, partials, columns, nest, pieces };
        (first..passes.min(first + per_task)).for_each(|pass| task.run(locate(&nest.inner[1..], nest.start, pass)));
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
    fn run(&self, start: Cursor) {
        let (columns, mut column) = (self.nest.inner[0], 0);
        while column < columns.size {
            let at = start.step(columns.strides, column);
            // The widest strip fills eight 256-bit registers. Narrow elements need some for widening.
            column += match columns.size - column {
                64.. if const { R::WIDEST >= 64 && size_of::<S>() == 4 } => self.strip::<64>(at),
                32.. if const { R::WIDEST >= 32 } => self.strip::<32>(at),
                16.. if const { R::WIDEST >= 16 && size_of::<S>() > 2 } => self.strip::<16>(at),
                8.. if const { R::WIDEST >= 8 } => self.strip::<8>(at),
                4.. if const { R::WIDEST >= 4 } => self.strip::<4>(at),
                3 if const { R::WIDEST >= 3 && size_of::<S>() > 2 } => self.strip::<3>(at),
                2 if const { R::WIDEST >= 2 && size_of::<S>() > 2 } => self.strip::<2>(at),
                _ => self.strip::<1>(at),
            };
        }
    }

    /// Sums this task's pieces for `W` columns from the one at `start`, which all exist. Returns `W`.
    fn strip<const W: usize>(&self, start: Cursor) -> usize {
        #[cfg(test)]
        crate::probe::reach(format_args!("sparse strip of {W}, of at most {}", R::WIDEST));
        let (rows, mut first) = (self.nest.outer[0], self.pieces.start);
        while first < self.pieces.end {
            let batch = self.targets.get(first).map_or(first, |target| target.row as usize) / rows.size;
            let end = match self.targets {
                [] => (batch + 1) * rows.size,
                targets => {
                    first
                        + targets[first..self.pieces.end]
                            .partition_point(|target| (target.row as usize) < (batch + 1) * rows.size)
                }
            };
            let (at, pieces) = (locate(&self.nest.outer[1..], start, batch), first..end.min(self.pieces.end));
            // A function of its own keeps the loop's values in registers.
            vectorised(
                #[inline(always)]
                || match self.targets {
                    // One column has so little work in each row that looking for a target shows.
                    [] if W == 1 => self.batch::<W>(at, batch * rows.size, pieces, &[]),
                    targets => self.batch::<W>(at, batch * rows.size, pieces, targets),
                },
            );
            first = end;
        }
        W
    }

    /// Sums some pieces of the batch at `start`, whose first row is `first_row`.
    #[inline(always)]
    fn batch<const W: usize>(&self, start: Cursor, first_row: usize, pieces: Range<usize>, targets: &[Target]) {
        let (terms, origin) = (self.terms, start.0[1]);
        let (per_row, per_column) = (self.nest.outer[0].strides.0[DST], self.nest.inner[0].strides.0[DST]);
        let out = self.out.0.wrapping_offset(start.0[DST].wrapping_sub(per_row.wrapping_mul(first_row as isize)));
        let mut at = self.starts[pieces.start] as usize;
        for (piece, &end) in pieces.clone().zip(&self.starts[pieces.start + 1..=pieces.end]) {
            let (mut sum, end) = ([S::Number::ZERO; W], end as usize);
            // SAFETY: the terms are the piece's own, and no other piece has its target.
            unsafe {
                // Whole blocks have a constant length, so they unroll and their branches are predicted.
                while end - at > BLOCK {
                    add(&mut sum, Self::block(terms, origin, at, BLOCK));
                    at += BLOCK;
                }
                add(
                    &mut sum,
                    if W == 1 { Self::tail(terms, origin, at..end) } else { Self::block(terms, origin, at, end - at) },
                );
                at = end;
                let row = match targets.get(piece) {
                    None => piece,
                    Some(&Target { row, slot: Target::FINAL }) => row as usize,
                    Some(&Target { slot, .. }) => {
                        let place = self.partials.0.add(slot as usize * self.columns).offset(start.0[EXTRA]);
                        place.cast::<[S::Number; W]>().write(sum);
                        continue;
                    }
                };
                let place = out.wrapping_offset(per_row.wrapping_mul(row as isize));
                if W > 1 && per_column != 1 {
                    scatter(place, per_column, &{ sum });
                    continue;
                }
                for (lane, &sum) in sum.iter().enumerate() {
                    place.add(lane).write(S::narrow(sum));
                }
            }
        }
    }

    /// [`block`](Self::block), written out with an exit before each term. A short row then takes one jump, not a loop.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    unsafe fn tail<const W: usize>(terms: R, origin: isize, range: Range<usize>) -> [S::Number; W] {
        let mut sum = [S::Number::ZERO; W];
        macro_rules! each {
            ($($at:literal)+) => {
                const { assert!([$($at),+].len() == BLOCK) };
                $(
                    if range.end - range.start == $at {
                        return sum;
                    }
                    // SAFETY: the caller's promise.
                    let term = unsafe { terms.term(origin, range.start + $at) };
                    // Starting from 0 would only make -0 into +0, as adding the block to the row's sum does.
                    if $at == 0 { sum = term } else { add(&mut sum, term) }
                )+
            };
        }
        each!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        sum
    }

    /// # Safety
    /// As for [`Terms::term`], for `len` terms from `first`.
    #[inline(always)]
    unsafe fn block<const W: usize>(terms: R, origin: isize, first: usize, len: usize) -> [S::Number; W] {
        let mut sum = [S::Number::ZERO; W];
        for at in 0..len {
            // SAFETY: the caller's promise.
            add(&mut sum, unsafe { terms.term(origin, first + at) });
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
