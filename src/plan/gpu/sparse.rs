//! Plans a sparse × dense product: one launch for each round of pieces, halved until its windows fit.

use std::ops::Range;

use super::{
    GROUP, Pattern, Planner, WIDE, Window, half, is_packed,
    kernel::{BALANCED_BYTES, SLOT_BYTES},
    params::{
        self, COLUMNS, END, FIRST, FIRST_GUIDE, LAST_GUIDE, PER_GROUP, PIECE_BASE, SHARED, SPARSE_ARGUMENTS, SPLIT,
        TERM_BASE, TILES, UNWEIGHTED,
    },
    parts::{Access, MAX_PER_LAUNCH, Operands, Work},
};
use crate::{
    base::{
        error::{Result, bail},
        layout::{PerDim, span},
        literal::Literal,
        numerics::{BLOCK, PIECE},
    },
    ir::{Entries, Function, Pieces, Primitive, SparseProduct, Target},
    plan::{Axis, Cursor, DST, EXTRA, Nest, count, locate},
};

/// The most dense columns for `sparse_stream`. With so few, threads spread over columns would leave a GPU's loads
/// uncoalesced.
const MAX_STREAMED_COLUMNS: usize = 4;

/// The most threads of `sparse_columns` that share an entry.
const WIDEST_TEAM: usize = 16;

/// The places of the first three windows: the result, what is summed, and the partial sums.
const PLACES: [usize; 3] = [DST, 1, EXTRA];

/// A range of consecutive pieces of one round, with the terms, rows and slots that they touch.
struct Part {
    pieces: Range<usize>,
    terms: Range<usize>,
    rows: Range<usize>,
    slots: Range<usize>,
}

impl Part {
    /// The guides from the one at or before the first piece, to one past the last.
    fn guides(&self) -> Range<usize> {
        Pieces::guide_of(self.pieces.start, self.terms.start)..Pieces::guide_of(self.pieces.end, self.terms.end) + 2
    }

    /// The bounding box of this part's rows in the `outer` loops, as its first row and its own loops.
    fn enclosed(&self, outer: &[Axis]) -> (usize, PerDim<Axis>) {
        let ends = |axis: usize| [self.rows.start, self.rows.end - 1].map(|row| row / count(&outer[..axis]));
        let slowest = (0..outer.len()).rfind(|&axis| ends(axis)[0] != ends(axis)[1]).unwrap_or(0);
        let ([first, last], mut axes) = (ends(slowest), PerDim::from_slice(&outer[..=slowest]));
        axes[slowest].size = last - first + 1;
        (first * count(&outer[..slowest]), axes)
    }
}

/// One round of a product.
#[derive(Clone, Copy)]
struct Round<'a, 'b> {
    product: &'b SparseProduct<'a>,
    pieces: &'a Pieces,
    is_first: bool,
    entries: Option<Entries<'a>>,
    /// Whether it runs one of the kernels that share out the entries by guides.
    is_balanced: bool,
    /// The operands at [`PLACES`].
    accesses: [Access<'a>; 3],
}

impl Round<'_, '_> {
    /// For each operand, the range and the stride of its remaining loop besides rows and columns: none for the result,
    /// the selectable rows or the terms for the source, and the slots for the partial sums.
    fn steps(&self, part: &Part, nest: &Nest) -> [(Range<usize>, isize); 3] {
        let selectable = 0..self.product.dense.layout().shape()[self.product.dim];
        let summed = if self.entries.is_some() { selectable } else { part.terms.clone() };
        [(0..1, 0), (summed, nest.per_chunk.0[1]), (part.slots.clone(), self.product.columns() as isize)]
    }
}

impl<'a> Planner<'a, '_> {
    pub(super) fn sparse_product(&mut self, product: &SparseProduct<'a>) -> Result<()> {
        product.rounds.iter().enumerate().try_for_each(|(number, pieces)| {
            let partials = |number: usize| Access::new(&product.partials[number], product.number());
            let source = if number == 0 { Access::of(product.dense) } else { partials(number - 1) };
            let accesses = [Access::of(product.dst), source, partials(number)];
            let entries = product.entries_of(number);
            let is_balanced = product.combine == Primitive::Add
                && entries.is_some()
                && pieces.guides.bytes() > 0
                && self.limits.shared_bytes >= BALANCED_BYTES;
            let round = Round { product, pieces, is_first: number == 0, entries, is_balanced, accesses };
            let whole = Part {
                pieces: 0..pieces.count(),
                terms: 0..pieces.terms,
                rows: 0..product.rows(),
                slots: 0..pieces.slots,
            };
            self.pieces(&round, &whole, Nest::of_sparse(product, number))
        })
    }

    /// Plans the pieces in `part` for the columns of `nest`, halving either until every window fits.
    fn pieces(&mut self, round: &Round<'a, '_>, part: &Part, nest: Nest) -> Result<()> {
        let mut windows = self.windows(round, part, &nest);
        let too_wide = windows.iter().position(|window| window.bytes.len() > self.limits.window_bytes);
        let Some(which) = too_wide.or((count(&nest.inner) > MAX_PER_LAUNCH).then_some(0)) else {
            return self.launch_pieces(round, part, nest, windows);
        };
        // A later round has only some of the rows. Narrow the part to those before splitting it.
        if !round.is_first
            && let exact = self.part(round.pieces, part.pieces.clone())?
            && exact.rows != part.rows
        {
            return self.pieces(round, &exact, nest);
        }

        // Compare how much of the window's length is due to the pieces, and how much to the widest loop of columns.
        let length =
            |axis: &Axis| PLACES.get(which).map_or(0, |&at| (axis.size - 1) * axis.strides.0[at].unsigned_abs());
        let by_pieces = match round.steps(part, &nest).get(which) {
            _ if part.pieces.len() == 1 => 0,
            Some(_) if which == 0 || (which == 1 && round.entries.is_some()) => {
                part.enclosed(&nest.outer).1.iter().map(length).sum()
            }
            Some((range, stride)) => range.len() * stride.unsigned_abs(),
            None => 1,
        };
        let widest = (0..nest.inner.len()).max_by_key(|&axis| length(&nest.inner[axis])).unwrap_or(0);
        let by_columns = length(&nest.inner[widest]);
        if by_columns > 0 && (by_columns > by_pieces || too_wide.is_none()) {
            return column_halves(&nest, widest).into_iter().try_for_each(|half| self.pieces(round, part, half));
        }
        if by_pieces > 0 {
            let halves = self.piece_halves(round.pieces, part, &nest.outer)?;
            return halves.iter().try_for_each(|half| self.pieces(round, half, nest.clone()));
        }
        let Window { buffer, bytes } = windows.swap_remove(which);
        let refused = self.window("one column of the terms that a row may select", buffer, bytes).map(drop);
        refused.map_err(|error| error.and("It spans less in a column-major operand, or one of fewer columns"))
    }

    /// The piece and the term that the lists' windows start with. Lists that share an index are all aligned there.
    fn bases(&self, round: &Round<'_, '_>, part: &Part) -> [usize; 2] {
        let firsts = [part.pieces.start, round.entries.map_or(0, |_| part.terms.start)];
        firsts.map(|first| first - first % (self.limits.window_alignment / size_of::<u32>()))
    }

    /// The launch's windows: the three operands, the pieces' starts and targets, and then any entries' columns, values
    /// and guides.
    fn windows(&self, round: &Round<'a, '_>, part: &Part, nest: &Nest) -> Vec<Window<'a>> {
        let over = |buffer, span, size| Window { buffer, bytes: self.cover(span, size) };
        let ((first_row, rows), mut windows) = (part.enclosed(&nest.outer), Vec::new());
        let origin = locate(&nest.outer, nest.start, first_row);
        for ((place, access), (range, stride)) in PLACES.into_iter().zip(round.accesses).zip(round.steps(part, nest)) {
            let axes = rows.iter().chain(&nest.inner).map(|axis| (axis.size, axis.strides.0[place]));
            let positions = match range.is_empty() {
                true => 0..0,
                false => span(origin.0[place] + range.start as isize * stride, axes.chain([(range.len(), stride)])),
            };
            windows.extend(access.buffer.map(|buffer| over(buffer, positions, access.size)));
        }
        let ([piece_base, term_base], Pieces { starts, targets, .. }) = (self.bases(round, part), round.pieces);
        let targeted = if round.pieces.is_split() { piece_base..part.pieces.end } else { 0..0 };
        windows.push(over(&starts.buffer, piece_base..part.pieces.end + 1, size_of::<u32>()));
        windows.push(over(&targets.buffer, targeted, size_of::<Target>()));
        if let Some(Entries { columns, values }) = round.entries {
            windows.push(over(columns, term_base..part.terms.end, size_of::<u32>()));
            let valued = if values.bytes() > 0 { term_base..part.terms.end } else { 0..0 };
            windows.push(over(values, valued, round.product.number().size()));
        }
        windows.extend(round.is_balanced.then(|| over(&round.pieces.guides, part.guides(), size_of::<u32>())));
        windows
    }

    fn launch_pieces(
        &mut self,
        round: &Round<'a, '_>,
        part: &Part,
        mut nest: Nest,
        mut windows: Vec<Window<'a>>,
    ) -> Result<()> {
        let (Round { product, accesses: [dst, mut source, _], .. }, pieces, columns) =
            (*round, part.pieces.len(), count(&nest.inner));
        let is_merged = self.merge(&mut windows[..2], |_| true).is_some_and(|leaders| leaders[1] == DST);
        for ((place, access), window) in PLACES.into_iter().zip(round.accesses).zip(&windows) {
            nest.start.0[place] -= (window.bytes.start / access.size) as isize;
        }
        if is_merged {
            source.shares = Some(DST);
            windows.remove(1);
        }
        let pattern = match (round.entries, round.is_balanced) {
            (None, _) => Pattern::SparseMerge,
            (_, false) => Pattern::SparseSerial,
            _ if columns <= MAX_STREAMED_COLUMNS => Pattern::SparseStream,
            _ => Pattern::SparseColumns,
        };
        let (widest, size) = ((WIDE / source.size).min(4), product.number().size());
        let is_wide =
            matches!(pattern, Pattern::SparseSerial | Pattern::SparseColumns) && has_packed_columns(&nest, 1, widest);
        let width = if is_wide { widest } else { 1 };
        let (same, mut arguments) = (Function::identity(product.number()), [0; SPARSE_ARGUMENTS]);
        // A team is the threads that take one piece's columns, and a tile those columns.
        let (mut shared_out, mut team) = (pieces, 1);
        let (per_group, tiles) = if round.is_balanced {
            let (guides, base) = (part.guides(), windows[windows.len() - 1].bytes.start / size_of::<u32>());
            [arguments[FIRST_GUIDE], arguments[LAST_GUIDE]] = [guides.start - base, guides.end - 1 - base];
            shared_out = guides.len() - 1;
            let wanted = if pattern == Pattern::SparseStream {
                self.limits.tiles.stream
            } else {
                team = (columns / width).next_power_of_two().min(WIDEST_TEAM);
                // Each block of the workgroup's entries needs a slot for the sums of a team.
                let room = (SLOT_BYTES / (size * width * team) - 1) * BLOCK - PIECE;
                self.limits.tiles.sparse.div_ceil(team).min(room / Pieces::GUIDE_STEP)
            };
            (wanted.min(pattern.most_guides(size)), (columns / width).div_ceil(team))
        } else {
            spread(columns / width)
        };
        [arguments[FIRST], arguments[END]] = [part.pieces.start, part.pieces.end];
        [arguments[PER_GROUP], arguments[TILES], arguments[COLUMNS]] = [per_group, tiles, product.columns()];
        [arguments[PIECE_BASE], arguments[TERM_BASE]] = self.bases(round, part);
        let operands = Operands {
            finish: Some(product.finish),
            arguments: &arguments,
            combine: product.combine,
            neutral: Literal::Integer(1).to_bits(product.number())?,
            ..Operands::of_map(dst, [source], if round.is_first { product.widen } else { same })
        };
        let is_shared = nest.outer.iter().all(|axis| axis.strides.0[1] == 0);
        let is_unweighted = round.entries.is_some_and(|entries| entries.values.bytes() == 0);
        let work = Work {
            kernel: operands.kernel(pattern, width, |place| width > 1 && has_packed_columns(&nest, place, width)),
            nest,
            items: shared_out.div_ceil(per_group) * tiles,
            per_group: 1,
            terms: ((part.terms.len() + pieces) as u64).saturating_mul(columns as u64),
            flags: if round.pieces.is_split() { SPLIT } else { 0 }
                | if is_shared { SHARED } else { 0 }
                | if is_unweighted { UNWEIGHTED } else { 0 }
                | params::shift(team),
        };
        self.launch(&operands, &windows, 0, work)
    }

    /// The host copies of a round's starts and targets. A plan that reads them depends on this sparse pattern, so it is
    /// marked as not reusable.
    fn lists<'r>(&mut self, round: &'r Pieces) -> Result<(&'r [u32], &'r [Target])> {
        self.plan.is_reusable = false;
        let Some(lists) = round.starts.host().zip(round.targets.host()) else {
            self.lacks_lists = true;
            bail!(Limit, "the product must be split, and its pieces are still on the device");
        };
        Ok(lists)
    }

    fn part(&mut self, round: &Pieces, pieces: Range<usize>) -> Result<Part> {
        let (starts, targets) = self.lists(round)?;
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

    /// Halves a part at a boundary of its slowest batch or row loop, since only that narrows the dense operand's
    /// window.
    fn piece_halves(&mut self, round: &Pieces, part: &Part, outer: &[Axis]) -> Result<[Part; 2]> {
        let (Range { start, end }, (first_row, axes)) = (part.pieces.clone(), part.enclosed(outer));
        let row = first_row + axes[axes.len() - 1].size / 2 * count(&axes[..axes.len() - 1]);
        let middle = match self.lists(round)?.1 {
            _ if part.rows.len() == 1 => start.midpoint(end),
            [] => row,
            targets => targets.partition_point(|target| (target.row as usize) < row),
        };
        Ok([self.part(round, start..middle)?, self.part(round, middle..end)?])
    }
}

fn column_halves(nest: &Nest, axis: usize) -> [Nest; 2] {
    let Axis { size, strides } = nest.inner[axis];
    let part = |start: Cursor, size| {
        let mut part = Nest { start, ..nest.clone() };
        part.inner[axis].size = size;
        part
    };
    let at = half(size);
    [part(nest.start, at), part(nest.start.step(strides, at), size - at)]
}

/// Whether an operand's columns can be taken in packs of `width`.
fn has_packed_columns(nest: &Nest, place: usize, width: usize) -> bool {
    let others = nest.outer.iter().chain(&nest.inner[1..]).map(|axis| axis.strides).chain([nest.start, nest.per_chunk]);
    nest.inner[0].size.is_multiple_of(width) && is_packed(place, width, &nest.inner[0], others)
}

/// Distributes one thread per piece and pack. Returns the pieces per workgroup, and the workgroups per piece.
fn spread(packs: usize) -> (usize, usize) {
    let per_group = (GROUP / packs).max(1);
    (per_group, packs.div_ceil(GROUP / per_group))
}
