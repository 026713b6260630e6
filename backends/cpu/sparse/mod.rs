//! Sparse × dense. Threads share the pieces by their cost, and SIMD lanes take the dense columns.

mod accumulate;
mod by_sparse;
mod folds;
mod kernels;
mod levels;
mod panels;

pub(super) use self::{accumulate::run as accumulate, by_sparse::run as by_sparse};
use self::{
    kernels::{Choice, Strip, choose, scatter},
    panels::Panels,
};
use super::{
    Cpu,
    memory::{self, Shared},
    simd::with_isa,
    stored::Stored,
    totals,
    vector::Lane,
};
use crate::{
    ir::{Primitive, SparseProduct, Target},
    plan::{Cursor, DST, EXTRA, Nest, count, locate},
};

/// The approximate number of vector multiplications in one task.
const PRODUCTS_PER_TASK: usize = 1 << 14;

/// What starting a piece costs, in entries.
const PIECE_COST: usize = 4;

/// One round of a product: where its terms come from, and how it stores its results.
#[derive(Clone, Copy)]
struct Round<'a, T> {
    op: &'a SparseProduct<'a>,
    number: usize,
    /// The dense operand or the partial sums of the round before, and the bytes of an element.
    source: Shared<u8>,
    size: usize,
    choose: fn([usize; 2], [isize; 2]) -> Choice<T>,
    scatter: unsafe fn(*mut u8, isize, &[T]),
}

pub(super) fn run<S: Stored>(op: &SparseProduct<'_>, cpu: &Cpu) {
    for number in 0..op.rounds.len() {
        let nest = Nest::of_sparse(op, number);
        let source = memory::start(if number == 0 { op.dense.buffer() } else { &op.partials[number - 1] });
        let has_entries = op.entries_of(number).is_some();
        let is_unweighted = op.entries_of(number).is_some_and(|entries| entries.values.bytes() == 0);
        let is_plain = op.combine == Primitive::Add && !is_unweighted;
        let (size, choose): (_, fn(_, _) -> _) = with_isa!(cpu.simd, I => match has_entries {
            true if !is_plain => (size_of::<S>(), folds::chooser::<I, S>(op.combine)),
            false if !is_plain => (size_of::<S::Number>(), folds::chooser::<I, S::Number>(op.combine)),
            true => (size_of::<S>(), choose::<I, S, true>),
            false => (size_of::<S::Number>(), choose::<I, S::Number, false>),
        });
        let round = Round { op, number, source, size, choose, scatter: scatter::<S> };
        match (has_entries && is_plain).then(|| Panels::pack::<S>(op, &nest, cpu)).flatten() {
            Some(panels) => {
                panels.nests.iter().for_each(|nest| Round { source: panels.start(), ..round }.run(nest, cpu))
            }
            None => round.run(&nest, cpu),
        }
    }
}

impl<T: Lane> Round<'_, T> {
    /// Sums every piece.
    fn run(self, nest: &Nest, cpu: &Cpu) {
        let (op, pieces) = (self.op, &self.op.rounds[self.number]);
        // SAFETY: the compressed form and the entries are written once, when they are built.
        let (starts, targets, (columns, values)) = unsafe {
            let entries = op.entries_of(self.number).map(|own| (memory::items(own.columns), memory::items(own.values)));
            (
                memory::items::<u32>(&pieces.starts.buffer),
                memory::items(&pieces.targets.buffer),
                entries.unwrap_or_default(),
            )
        };
        let (out, partials) = (memory::start::<u8>(op.dst.buffer()), memory::start::<T>(&op.partials[self.number]));
        let (rows, across, out_size) = (nest.outer[0], nest.inner[0], op.dst.dtype().size() as isize);
        let is_direct = op.dst.dtype() == T::DTYPE && (across.size == 1 || across.strides.0[DST] == 1);
        let (dense_strides, partials_pitch) = ([nest.per_chunk.0[1], across.strides.0[1]], op.columns());
        let neutral = totals::neutral(op.combine);
        let out_strides = [rows, across].map(|axis| axis.strides.0[DST] * out_size);

        // Sums some pieces of the batch that starts at `start` and with the row `first_row`, strip by strip.
        let batch = |start: Cursor, first_row: usize, pieces: std::ops::Range<usize>| {
            let (out, partials, source, mut done) = (&out, &partials, &self.source, 0);
            while done < across.size {
                let Choice { kernel, width, step } = (self.choose)([across.size - done, across.size], dense_strides);
                let at = start.step(across.strides, done.min(across.size - width));
                let first_row = out_strides[0].wrapping_mul(first_row as isize);
                let strip = Strip {
                    pieces: pieces.clone(),
                    starts,
                    targets,
                    columns,
                    values,
                    dense: source.0.wrapping_offset(at.0[1] * self.size as isize),
                    dense_strides,
                    out: out.0.wrapping_offset((at.0[DST] * out_size).wrapping_sub(first_row)),
                    out_strides,
                    scatter: (!is_direct).then_some(self.scatter),
                    partials: partials.0.wrapping_offset(at.0[EXTRA]),
                    partials_pitch,
                    step,
                    neutral,
                };
                // SAFETY: these columns exist, and these pieces of them are this task's alone.
                unsafe { kernel(&strip) };
                done += width;
            }
        };

        let cost_before = |piece: usize| starts[piece] as usize + piece * PIECE_COST;
        let cost = cost_before(pieces.count());
        let work = cost.saturating_mul(across.size.div_ceil(8));
        let parts = work.div_ceil(PRODUCTS_PER_TASK);
        let parts =
            if parts > 1 { parts.next_multiple_of(cpu.pool.threads().min(parts)) } else { 1 }.min(pieces.count());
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
        cpu.pool.run(parts * passes.div_ceil(per_task), &|task| {
            let (own, first_pass) = (first_piece(task % parts)..first_piece(task % parts + 1), task / parts * per_task);
            for pass in first_pass..passes.min(first_pass + per_task) {
                let (start, mut first) = (locate(&nest.inner[1..], nest.start, pass), own.start);
                while first < own.end {
                    let number = targets.get(first).map_or(first, |target: &Target| target.row as usize) / rows.size;
                    let (first_row, end_row) = (number * rows.size, (number + 1) * rows.size);
                    let end = match targets {
                        [] => end_row.min(own.end),
                        _ => first + targets[first..own.end].partition_point(|target| (target.row as usize) < end_row),
                    };
                    batch(locate(&nest.outer[1..], start, number), first_row, first..end);
                    first = end;
                }
            }
        });
    }
}
