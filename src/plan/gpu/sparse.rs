//! Plans a sparse × dense product: one launch for each round of pieces, halved until its windows fit.

use std::ops::Range;

use super::{GROUP, Kernel, Planner, WIDE, Window, aligned, kernel::STAGE};
use crate::{
    error::Result,
    ir::{Pieces, SparseProduct, Target},
    layout::span,
};

/// Up to this many columns, threads spread over columns would leave a GPU's loads uncoalesced.
const MAX_STREAMED_COLUMNS: usize = 4;

/// What some consecutive pieces of one round touch.
struct Part {
    pieces: Range<usize>,
    /// Entries, or slots of the round before.
    terms: Range<usize>,
    rows: Range<usize>,
    slots: Range<usize>,
}

impl Part {
    fn of(round: &Pieces, pieces: Range<usize>) -> Self {
        let (starts, targets) = (&round.starts.host, round.targets.host.get(pieces.clone()).unwrap_or_default());
        let row = |piece: usize| round.targets.host.get(piece).map_or(piece, |target| target.row as usize);
        let slots = || targets.iter().filter(|target| target.slot != Target::FINAL).map(|target| target.slot as usize);
        Self {
            terms: starts[pieces.start] as usize..starts[pieces.end] as usize,
            rows: row(pieces.start)..row(pieces.end - 1) + 1,
            // The usual product is not split, and need not search.
            slots: match pieces.len() == round.count() {
                true => 0..round.slots,
                false => slots().next().unwrap_or(0)..slots().next_back().map_or(0, |last| last + 1),
            },
            pieces,
        }
    }

    /// Where to cut it: between batches if it has several, since only that narrows the dense operand.
    fn middle(&self, round: &Pieces, rows: usize) -> usize {
        let batches = self.batches(rows);
        let row = batches.start.midpoint(batches.end) * rows;
        match &round.targets.host[..] {
            _ if batches.len() == 1 => self.pieces.start.midpoint(self.pieces.end),
            [] => row,
            targets => targets.partition_point(|target| (target.row as usize) < row),
        }
    }

    fn batches(&self, rows: usize) -> Range<usize> {
        self.rows.start / rows..self.rows.end.div_ceil(rows)
    }
}

impl<'a> Planner<'a, '_> {
    pub(super) fn sparse_product(&mut self, product: &SparseProduct<'a>) -> Result<()> {
        let size = product.matrix.dtype.size();
        for batch in [0, product.matrix.shape[0] - 1] {
            let bytes = self.cover(dense_span(product, batch..batch + 1), size);
            self.window("one batch of the dense operand, which the entries index,", product.dense.buffer(), bytes)
                .map_err(|error| {
                    error.and("A strided view spans less after `contiguous`, called before any `expand`")
                })?;
        }
        let mut rounds = product.matrix.rounds.iter().enumerate();
        rounds.try_for_each(|(number, round)| self.pieces(product, number, 0..round.count()))
    }

    fn pieces(&mut self, product: &SparseProduct<'a>, number: usize, pieces: Range<usize>) -> Result<()> {
        let (matrix, round) = (product.matrix, &product.matrix.rounds[number]);
        let (dtype, size, columns, part) =
            (matrix.dtype, matrix.dtype.size(), product.columns(), Part::of(round, pieces));
        let over = |buffer, span, size| Window { buffer, bytes: self.cover(span, size) };
        let rows_of = |buffer, rows: &Range<usize>| over(buffer, rows.start * columns..rows.end * columns, size);
        // Lists that share an index start on the same one, at which each of them is aligned.
        let base = |first: usize| first - first % (self.limits.window_alignment / size_of::<u32>());
        let piece_base = base(part.pieces.start);
        let term_base = if number == 0 { base(part.terms.start) } else { part.terms.start };
        let has_targets = !round.targets.host.is_empty();

        let mut windows = vec![
            rows_of(product.out, &part.rows),
            rows_of(&product.partials[number], &part.slots),
            over(&round.starts.buffer, piece_base..part.pieces.end + 1, size_of::<u32>()),
            over(
                &round.targets.buffer,
                if has_targets { piece_base..part.pieces.end } else { 0..0 },
                size_of::<Target>(),
            ),
        ];
        // Where the terms' rows start in their buffer, and their strides by batch, row and column.
        let (origin, strides) = if number == 0 {
            windows.extend([
                over(&matrix.columns, term_base..part.terms.end, size_of::<u32>()),
                over(&matrix.values, term_base..part.terms.end, size),
                over(product.dense.buffer(), dense_span(product, part.batches(matrix.shape[1])), size),
            ]);
            (product.dense.layout().offset(), product.dense_strides())
        } else {
            windows.push(rows_of(&product.partials[number - 1], &part.terms));
            (term_base * columns, [0, columns as isize, 1])
        };
        if let Some(window) = windows.iter().find(|window| window.bytes.len() > self.limits.window_bytes) {
            if part.pieces.len() == 1 {
                return self.window("one row of the product", window.buffer, window.bytes.clone()).map(drop);
            }
            let middle = part.middle(round, matrix.shape[1]);
            return [part.pieces.start..middle, middle..part.pieces.end]
                .into_iter()
                .try_for_each(|half| self.pieces(product, number, half));
        }

        let first = |window: &Window<'_>| (window.bytes.start / size) as isize;
        let terms = &windows[windows.len() - 1];
        let start = if terms.bytes.is_empty() { 0 } else { origin as isize - first(terms) };
        let [batch_stride, row_stride, column_stride] = strides;
        let streamed = number == 0 && self.limits.gpu_shaped && columns <= MAX_STREAMED_COLUMNS;
        let wide = (number == 0 && !streamed && column_stride == 1)
            && aligned(WIDE / size, [start, batch_stride, row_stride, columns as isize]);
        let width = if wide { WIDE / size } else { 1 };

        // Kernels count in packs of `width` columns.
        let (count, packs) = (part.pieces.len(), columns / width);
        let (kernel, (per_group, tiles)) = if streamed {
            let mean = part.terms.len().div_ceil(count).max(1);
            (Kernel::SparseStream { dtype }, ((STAGE / mean).min(GROUP), packs))
        } else if number == 0 {
            (Kernel::SparseColumns { dtype, width }, spread(packs))
        } else {
            (Kernel::SparseMerge { dtype }, spread(packs))
        };
        let Range { start: first_piece, end: end_piece } = part.pieces;
        let counts = [
            first_piece,
            end_piece,
            per_group,
            tiles,
            packs,
            has_targets.into(),
            matrix.shape[1],
            piece_base,
            term_base,
        ];
        let positions = [first(&windows[0]), first(&windows[1]), start, batch_stride, row_stride];
        let params: Vec<_> = (counts.map(|count| count as i64).into_iter())
            .chain(positions.map(|position| position as i64 / width as i64))
            .chain([column_stride as i64])
            .collect();
        self.launch(&kernel, &windows, &params, count.div_ceil(per_group) * tiles)
    }
}

/// The positions of some batches of the dense operand.
fn dense_span(product: &SparseProduct<'_>, batches: Range<usize>) -> Range<usize> {
    let (layout, strides) = (product.dense.layout(), product.dense_strides());
    if layout.numel() == 0 {
        return 0..0;
    }
    let sizes = [batches.len(), layout.shape()[1], layout.shape()[2]];
    span(layout.offset() as isize + batches.start as isize * strides[0], sizes.into_iter().zip(strides))
}

/// With a thread per piece and pack: the pieces in one workgroup, and the workgroups across one piece.
fn spread(packs: usize) -> (usize, usize) {
    let per_group = (GROUP / packs).max(1);
    (per_group, packs.div_ceil(GROUP / per_group))
}
