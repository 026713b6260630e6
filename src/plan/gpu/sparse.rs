//! Plans a sparse × dense product: one launch for each round of pieces, halved until its windows fit.

use std::ops::Range;

use super::{
    GROUP, Pattern, Planner, WIDE, Window, aligned,
    kernel::STAGE,
    parts::{MAX_COUNT, Operands, Slot, Work},
};
use crate::{
    error::Result,
    ir::{Entries, Function, Pieces, SparseProduct, Target},
    layout::{PerDim, span},
    plan::{Axis, Cursor, DST, EXTRA, Nest, count, locate},
};

/// Up to this many columns, threads spread over columns would leave a GPU's loads uncoalesced.
const MAX_STREAMED_COLUMNS: usize = 4;

/// The flags of `pieces`: some row has several pieces; all batches have the same dense operand.
const SPLIT: i64 = 1;
const SHARED: i64 = 2;

/// The places of the first three windows: the result, what is summed, and the partial sums.
const PLACES: [usize; 3] = [DST, 1, EXTRA];

/// What some consecutive pieces of one round touch.
struct Part {
    pieces: Range<usize>,
    terms: Range<usize>,
    rows: Range<usize>,
    slots: Range<usize>,
}

impl Part {
    /// The least box of the `outer` loops that holds the rows: its first row, and its own loops.
    fn enclosed(&self, outer: &[Axis]) -> (usize, PerDim<Axis>) {
        let ends = |axis: usize| [self.rows.start, self.rows.end - 1].map(|row| row / count(&outer[..axis]));
        let slowest = (0..outer.len()).rfind(|&axis| ends(axis)[0] != ends(axis)[1]).unwrap_or(0);
        let ([first, last], mut axes) = (ends(slowest), PerDim::from_slice(&outer[..=slowest]));
        axes[slowest].size = last - first + 1;
        (first * count(&outer[..slowest]), axes)
    }
}

impl<'a> Planner<'a, '_> {
    pub(super) fn sparse_product(&mut self, product: &SparseProduct<'a>) -> Result<()> {
        product.rounds.iter().enumerate().try_for_each(|(number, round)| {
            let (pieces, rows) = (0..round.count(), 0..product.rows());
            let whole = Part { pieces, terms: 0..round.terms, rows, slots: 0..round.slots };
            self.pieces(product, number, &whole, Nest::of_sparse(product, number))
        })
    }

    /// Plans some pieces, for the columns of `nest`.
    fn pieces(&mut self, product: &SparseProduct<'a>, number: usize, part: &Part, mut nest: Nest) -> Result<()> {
        let (round, entries, dtype) = (&product.rounds[number], product.entries_of(number), product.number());
        let source =
            if number == 0 { Slot::of(product.dense) } else { Slot::new(&product.partials[number - 1], dtype) };
        let slots = [Slot::of(product.dst), source, Slot::new(&product.partials[number], dtype)];

        // What each of those three steps through, besides the rows and the columns.
        let indexed =
            if entries.is_some() { 0..product.dense.layout().shape()[product.dim] } else { part.terms.clone() };
        let steps = [(0..1, 0), (indexed, nest.per_chunk.0[1]), (part.slots.clone(), product.columns() as isize)];
        let (first_row, rows) = part.enclosed(&nest.outer);
        let origin = locate(&nest.outer, nest.start, first_row);
        let mut windows = Vec::new();
        for ((place, slot), (range, stride)) in PLACES.into_iter().zip(slots).zip(&steps) {
            let axes = rows.iter().chain(&nest.inner).map(|axis| (axis.size, axis.strides.0[place]));
            let positions = match range.is_empty() {
                true => 0..0,
                false => span(origin.0[place] + range.start as isize * stride, axes.chain([(range.len(), *stride)])),
            };
            windows.extend(slot.buffer.map(|buffer| Window { buffer, bytes: self.cover(positions, slot.size) }));
        }

        // Lists that share an index start on the same one, at which each of them is aligned.
        let base = |first: usize| first - first % (self.limits.window_alignment / size_of::<u32>());
        let (piece_base, term_base) = (base(part.pieces.start), entries.map_or(0, |_| base(part.terms.start)));
        let is_split = round.targets.buffer.bytes() > 0;
        let over = |buffer, span, size| Window { buffer, bytes: self.cover(span, size) };
        windows.extend([
            over(&round.starts.buffer, piece_base..part.pieces.end + 1, size_of::<u32>()),
            over(&round.targets.buffer, if is_split { piece_base..part.pieces.end } else { 0..0 }, size_of::<Target>()),
        ]);
        if let Some(Entries { columns, values }) = entries {
            let terms = term_base..part.terms.end;
            windows.extend([over(columns, terms.clone(), size_of::<u32>()), over(values, terms, dtype.size())]);
        }

        let too_wide = windows.iter().position(|window| window.bytes.len() > self.limits.window_bytes);
        if let Some(which) = too_wide.or((count(&nest.inner) > MAX_COUNT).then_some(0)) {
            // A later round has only some of the rows, which need not be known until now.
            if number > 0
                && let exact = self.part(round, part.pieces.clone())?
                && exact.rows != part.rows
            {
                return self.pieces(product, number, &exact, nest);
            }
            // How far the window reaches through what cutting the pieces, or one loop of columns, would shorten.
            let length =
                |axis: &Axis| PLACES.get(which).map_or(0, |&at| (axis.size - 1) * axis.strides.0[at].unsigned_abs());
            let by_pieces = match steps.get(which) {
                _ if part.pieces.len() == 1 => 0,
                Some(_) if which == 0 || (which == 1 && entries.is_some()) => rows.iter().map(length).sum(),
                Some((range, stride)) => range.len() * stride.unsigned_abs(),
                None => 1,
            };
            let widest = (0..nest.inner.len()).max_by_key(|&axis| length(&nest.inner[axis])).unwrap_or(0);
            let by_columns = length(&nest.inner[widest]);
            if by_columns > 0 && (by_columns > by_pieces || too_wide.is_none()) {
                return column_halves(&nest, widest)
                    .into_iter()
                    .try_for_each(|half| self.pieces(product, number, part, half));
            }
            if by_pieces > 0 {
                let halves = self.piece_halves(round, part, &nest.outer)?;
                return halves.iter().try_for_each(|half| self.pieces(product, number, half, nest.clone()));
            }
            let Window { buffer, bytes } = windows.swap_remove(which);
            let refused = self.window("one column of the terms that a row may select", buffer, bytes).map(drop);
            return refused
                .map_err(|error| error.and("It spans less in a column-major operand, or one of fewer columns"));
        }

        for ((place, slot), window) in PLACES.into_iter().zip(slots).zip(&windows) {
            nest.start.0[place] -= (window.bytes.start / slot.size) as isize;
        }
        let (pieces, columns) = (part.pieces.len(), count(&nest.inner));
        let pattern = match entries {
            None => Pattern::SparseMerge,
            Some(_) if self.limits.gpu_shaped && columns <= MAX_STREAMED_COLUMNS => Pattern::SparseStream,
            Some(_) => Pattern::SparseColumns,
        };
        let widest = (WIDE / source.size).min(4);
        let width = if pattern == Pattern::SparseColumns && is_packed(&nest, 1, widest) { widest } else { 1 };
        let (per_group, tiles) = match pattern {
            Pattern::SparseStream => ((STAGE / part.terms.len().div_ceil(pieces).max(1)).min(GROUP), columns),
            _ => spread(columns / width),
        };
        let same = Function::identity(dtype);
        let operands = Operands {
            finish: Some(product.finish),
            arguments: &[
                part.pieces.start,
                part.pieces.end,
                per_group,
                tiles,
                piece_base,
                term_base,
                product.columns(),
            ],
            ..Operands::of_map(slots[0], [source], if number == 0 { product.widen } else { &same })
        };
        let is_shared = nest.outer.iter().all(|axis| axis.strides.0[1] == 0);
        let work = Work {
            kernel: operands.kernel(pattern, width, |place| width > 1 && is_packed(&nest, place, width)),
            nest,
            items: pieces.div_ceil(per_group) * tiles,
            per_group: 1,
            flags: if is_split { SPLIT } else { 0 } | if is_shared { SHARED } else { 0 },
        };
        self.launch(&operands, &windows, 0, work)
    }

    fn part(&self, round: &Pieces, pieces: Range<usize>) -> Result<Part> {
        let (starts, targets) = (round.starts.host(self.services.read)?, round.targets.host(self.services.read)?);
        let row = |piece: usize| targets.get(piece).map_or(piece, |target| target.row as usize);
        let own = targets.get(pieces.clone()).unwrap_or_default();
        let slots = || own.iter().filter(|target| target.slot != Target::FINAL).map(|target| target.slot as usize);
        Ok(Part {
            terms: starts[pieces.start] as usize..starts[pieces.end] as usize,
            rows: row(pieces.start)..row(pieces.end - 1) + 1,
            slots: slots().next().unwrap_or(0)..slots().next_back().map_or(0, |last| last + 1),
            pieces,
        })
    }

    /// Cuts between the batches or rows that lie furthest apart, since only that narrows the dense operand.
    fn piece_halves(&self, round: &Pieces, part: &Part, outer: &[Axis]) -> Result<[Part; 2]> {
        let (Range { start, end }, (first_row, axes)) = (part.pieces.clone(), part.enclosed(outer));
        let row = first_row + axes[axes.len() - 1].size / 2 * count(&axes[..axes.len() - 1]);
        let middle = match round.targets.host(self.services.read)? {
            _ if part.rows.len() == 1 => start.midpoint(end),
            [] => row,
            targets => targets.partition_point(|target| (target.row as usize) < row),
        };
        Ok([self.part(round, start..middle)?, self.part(round, middle..end)?])
    }
}

fn column_halves(nest: &Nest, axis: usize) -> [Nest; 2] {
    let Axis { size, strides } = nest.inner[axis];
    let half = |start: Cursor, size| {
        let mut half = Nest { start, ..nest.clone() };
        half.inner[axis].size = size;
        half
    };
    // A power of two keeps the second part as well aligned as the first.
    let at = size.next_power_of_two() / 2;
    [half(nest.start, at), half(nest.start.step(strides, at), size - at)]
}

/// Whether every `width` neighbouring columns of an operand are one aligned unit.
fn is_packed(nest: &Nest, place: usize, width: usize) -> bool {
    let others = nest.outer.iter().chain(&nest.inner[1..]).map(|axis| axis.strides).chain([nest.start, nest.per_chunk]);
    nest.inner[0].strides.0[place] == 1
        && aligned(width, others.map(|cursor| cursor.0[place]).chain([nest.inner[0].size as isize]))
}

/// With a thread per piece and pack: the pieces in one workgroup, and the workgroups across one piece.
fn spread(packs: usize) -> (usize, usize) {
    let per_group = (GROUP / packs).max(1);
    (per_group, packs.div_ceil(GROUP / per_group))
}
