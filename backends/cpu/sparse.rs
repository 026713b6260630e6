//! Sparse × dense. Threads share the pieces by their cost, and SIMD lanes take the dense columns.

use std::ops::Range;

use super::{
    memory::{self, Shared},
    pool::Pool,
    simd::vectorised,
};
use crate::{
    ir::{SparseProduct, Target},
    numerics::{BLOCK, Number},
};

/// Multiplications in one task, about.
const TASK: usize = 1 << 14;

/// What starting a piece costs, in entries.
const PIECE_COST: usize = 4;

pub(super) fn run<T: Number>(op: &SparseProduct<'_>, pool: &Pool) {
    let [batch_stride, row_stride, column_stride] = op.dense_strides();
    let Shared(dense) = memory::start::<T>(op.dense.buffer());
    let products = Products {
        // SAFETY: the compressed form is written once, when it is built.
        columns: unsafe { memory::items(&op.matrix.columns) },
        // SAFETY: as above.
        values: unsafe { memory::items(&op.matrix.values) },
        dense: Shared(dense.wrapping_add(op.dense.layout().offset())),
        rows: op.matrix.shape[1] as u32,
        batch_stride,
        row_stride,
        column_stride,
    };
    if column_stride == 1 {
        round(op, 0, Adjacent(products), pool);
    } else {
        round(op, 0, products, pool);
    }
    for number in 1..op.partials.len() {
        round(
            op,
            number,
            Partials { slots: memory::start::<T>(&op.partials[number - 1]), columns: op.columns() },
            pool,
        );
    }
}

/// Where a round's terms come from.
trait Terms<T>: Copy + Sync {
    /// Whether neighbouring columns can share a SIMD register.
    const ADJACENT: bool;

    /// What `term` needs to know of a row, at a dense column.
    fn origin(&self, row: u32, column: usize) -> *const T;

    /// Term `at`, for `W` columns from the origin's.
    ///
    /// # Safety
    /// The term belongs to the origin's row, and those columns exist.
    unsafe fn term<const W: usize>(&self, origin: *const T, at: usize) -> [T; W];
}

/// Entries times dense elements, for any column stride.
#[derive(Clone, Copy)]
struct Products<'a, T> {
    columns: &'a [u32],
    values: &'a [T],
    dense: Shared<T>,
    rows: u32,
    batch_stride: isize,
    row_stride: isize,
    column_stride: isize,
}

impl<T: Number> Terms<T> for Products<'_, T> {
    const ADJACENT: bool = false;

    #[inline(always)]
    fn origin(&self, row: u32, column: usize) -> *const T {
        let batch = if self.batch_stride == 0 { 0 } else { row / self.rows };
        self.dense.0.wrapping_offset(batch as isize * self.batch_stride + column as isize * self.column_stride)
    }

    #[inline(always)]
    unsafe fn term<const W: usize>(&self, origin: *const T, at: usize) -> [T; W] {
        // SAFETY: `at` is an entry, and its column was checked against the dense operand's rows.
        unsafe {
            let value = *self.values.get_unchecked(at);
            let row = origin.offset(*self.columns.get_unchecked(at) as isize * self.row_stride);
            let mut term = [value; W];
            for (lane, term) in term.iter_mut().enumerate() {
                *term = value.mul(row.offset(lane as isize * self.column_stride).read());
            }
            term
        }
    }
}

/// [`Products`] with a column stride that the compiler knows to be 1.
#[derive(Clone, Copy)]
struct Adjacent<'a, T>(Products<'a, T>);

impl<T: Number> Terms<T> for Adjacent<'_, T> {
    const ADJACENT: bool = true;

    #[inline(always)]
    fn origin(&self, row: u32, column: usize) -> *const T {
        self.0.origin(row, column)
    }

    #[inline(always)]
    unsafe fn term<const W: usize>(&self, origin: *const T, at: usize) -> [T; W] {
        // SAFETY: the caller's promise.
        unsafe { Products { column_stride: 1, ..self.0 }.term(origin, at) }
    }
}

/// The partial sums that an earlier round left.
#[derive(Clone, Copy)]
struct Partials<T> {
    slots: Shared<T>,
    columns: usize,
}

impl<T: Number> Terms<T> for Partials<T> {
    const ADJACENT: bool = true;

    #[inline(always)]
    fn origin(&self, _: u32, column: usize) -> *const T {
        self.slots.0.wrapping_add(column)
    }

    #[inline(always)]
    unsafe fn term<const W: usize>(&self, origin: *const T, at: usize) -> [T; W] {
        // SAFETY: the round before wrote slot `at`.
        unsafe { origin.add(at * self.columns).cast::<[T; W]>().read() }
    }
}

/// Sums every piece of one round.
fn round<T: Number, S: Terms<T>>(op: &SparseProduct<'_>, number: usize, terms: S, pool: &Pool) {
    let pieces = &op.matrix.rounds[number];
    let (starts, targets) = (&pieces.starts.host[..], &pieces.targets.host[..]);
    let (out, partials, columns) = (memory::start(op.out), memory::start(&op.partials[number]), op.columns());

    let cost_before = |piece: usize| (starts[piece] - starts[0]) as usize + piece * PIECE_COST;
    let cost = cost_before(pieces.count());
    let tasks = cost.saturating_mul(columns.div_ceil(4)).div_ceil(TASK).min(pieces.count());
    let first_piece = |task: usize| {
        let (mut low, mut high) = (0, pieces.count());
        while low < high {
            let middle = low.midpoint(high);
            if cost_before(middle) < task * cost.div_ceil(tasks) { low = middle + 1 } else { high = middle }
        }
        low
    };
    pool.run(tasks, &|task| {
        let pieces = first_piece(task)..first_piece(task + 1);
        let task = Task { terms, starts, targets, out, partials, columns, pieces };
        vectorised(
            #[inline(always)]
            move || task.run(),
        );
    });
}

struct Task<'a, T, S> {
    terms: S,
    starts: &'a [u32],
    targets: &'a [Target],
    out: Shared<T>,
    partials: Shared<T>,
    columns: usize,
    pieces: Range<usize>,
}

impl<T: Number, S: Terms<T>> Task<'_, T, S> {
    #[inline(always)]
    fn run(self) {
        let mut column = 0;
        while column < self.columns {
            // The widest strip fills eight 256-bit registers.
            column += match self.columns - column {
                64.. if S::ADJACENT && size_of::<T>() == 4 => self.strip::<64>(column),
                32.. if S::ADJACENT => self.strip::<32>(column),
                16.. if S::ADJACENT => self.strip::<16>(column),
                8.. if S::ADJACENT => self.strip::<8>(column),
                4.. => self.strip::<4>(column),
                3 => self.strip::<3>(column),
                2 => self.strip::<2>(column),
                _ => self.strip::<1>(column),
            };
        }
    }

    /// Sums this task's pieces for `W` columns from `column`, which all exist. Returns `W`.
    #[inline(always)]
    fn strip<const W: usize>(&self, column: usize) -> usize {
        #[cfg(test)]
        crate::probe::reach(format_args!("sparse strip of {W}, adjacent: {}", S::ADJACENT));
        for piece in self.pieces.clone() {
            let target = self.targets.get(piece).copied().unwrap_or(Target { row: piece as u32, slot: Target::FINAL });
            let origin = self.terms.origin(target.row, column);
            let (mut at, end) = (self.starts[piece] as usize, self.starts[piece + 1] as usize);
            let mut sum = [T::ZERO; W];
            // SAFETY: the terms are the piece's own, and no other piece has its target.
            unsafe {
                // Whole blocks have a constant length, so they unroll and their branches are predicted.
                while end - at > BLOCK {
                    add(&mut sum, self.block(origin, at, BLOCK));
                    at += BLOCK;
                }
                add(&mut sum, self.block(origin, at, end - at));
                let (Shared(buffer), row) = match target.slot {
                    Target::FINAL => (self.out, target.row),
                    slot => (self.partials, slot),
                };
                let place = buffer.add(row as usize * self.columns + column);
                for (lane, sum) in sum.iter().enumerate() {
                    place.add(lane).write(sum.canonical());
                }
            }
        }
        W
    }

    /// # Safety
    /// As for [`Terms::term`], for `len` terms from `first`.
    #[inline(always)]
    unsafe fn block<const W: usize>(&self, origin: *const T, first: usize, len: usize) -> [T; W] {
        let mut sum = [T::ZERO; W];
        for at in 0..len {
            // SAFETY: the caller's promise.
            add(&mut sum, unsafe { self.terms.term(origin, first + at) });
        }
        sum
    }
}

#[inline(always)]
fn add<T: Number, const W: usize>(sum: &mut [T; W], term: [T; W]) {
    for lane in 0..W {
        sum[lane] = sum[lane].add(term[lane]);
    }
}
