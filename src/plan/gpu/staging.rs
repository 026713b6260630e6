//! Plans sums whose terms lie too far apart for one window, even a chunk at a time.
//!
//! The terms are staged tile by tile in scratch memory. Maps, which can always be split, copy into and out of it. The
//! sum runs there with its usual kernel, so the bits stay the same.

use std::ops::Range;

use super::{
    Planner, half,
    parts::{Access, Arrange, Operands, split},
};
use crate::{
    base::{dtype::DType, error::Result, few::sort_few, layout::PerDim},
    ir::{Function, View},
    plan::{Axis, Cursor, DST, Nest, count, locate},
};

/// The most scratch memory for one operand.
const MOST: usize = 16 << 20;

/// An operand of the sum that lies in scratch memory.
pub(super) struct Stage<'a> {
    /// The scratch memory holds `function` of the operands at these places. In the sum it takes the first of the
    /// places.
    pub places: Range<usize>,
    pub function: &'a Function,
}

impl Stage<'_> {
    fn dtype(&self) -> DType {
        self.function.program.result()
    }

    /// The largest stride of its operands along a loop.
    fn distance(&self, axis: &Axis) -> usize {
        axis.strides.0[self.places.clone()].iter().map(|stride| stride.unsigned_abs()).max().unwrap_or(0)
    }

    fn bytes(&self, tile: &Tile) -> usize {
        let sizes = tile.nest.outer.iter().filter(|axis| self.distance(axis) > 0).map(|axis| axis.size);
        sizes.fold(tile.terms.len().saturating_mul(self.dtype().size()), usize::saturating_mul)
    }

    /// Strides that pack a tile in the operands' own order: one for each outer loop, and then one for the terms.
    fn strides(&self, tile: &Tile) -> Vec<isize> {
        let terms = Axis { size: tile.terms.len(), ..tile.nest.inner[0] };
        let axes: Vec<_> = tile.nest.outer.iter().copied().chain([terms]).collect();
        let last = axes.len() - 1;
        let mut order: Vec<_> = (0..=last).filter(|&at| at == last || self.distance(&axes[at]) > 0).collect();
        sort_few(&mut order, |&at| self.distance(&axes[at]));
        let (mut strides, mut stride) = (vec![0; axes.len()], 1);
        for at in order {
            strides[at] = stride;
            stride *= axes[at].size as isize;
        }
        strides
    }

    /// The cursor for the map that copies between the operands, at `own`, and scratch memory, at `staged`.
    fn wire(&self, own: Cursor, staged: isize) -> Cursor {
        if self.places.start == DST {
            return Cursor::default().with(DST, own.0[DST]).with(1, staged);
        }
        let sources = (1..).zip(self.places.clone());
        sources.fold(Cursor::default().with(DST, staged), |cursor, (to, from)| cursor.with(to, own.0[from]))
    }
}

/// The part of a sum that is staged at once: some outputs, and whole chunks of their terms.
struct Tile {
    nest: Nest,
    terms: Range<usize>,
}

impl Tile {
    /// Cuts the loop along which the stage's operands lie furthest apart, so that tiles keep long runs.
    fn halves(&self, stage: &Stage<'_>) -> Option<[Self; 2]> {
        let Self { nest, terms } = self;
        let chunks = Axis { size: terms.len().div_ceil(nest.chunk), ..nest.inner[0] };
        let axes = nest.outer.iter().copied().chain([chunks]).enumerate();
        let (which, axis) = axes
            .filter(|&(which, axis)| axis.size > 1 && (which == nest.outer.len() || stage.distance(&axis) > 0))
            .max_by_key(|(_, axis)| stage.distance(axis))?;
        let at = half(axis.size);
        if which < nest.outer.len() {
            return Some(split(nest, which, at).map(|nest| Self { nest, terms: terms.clone() }));
        }
        let middle = terms.start + at * nest.chunk;
        Some([terms.start..middle, middle..terms.end].map(|terms| Self { nest: nest.clone(), terms }))
    }

    /// Decomposes the tile's range of terms into a few rectangular loop nests, each with the index of its first term.
    fn boxes(&self) -> Vec<(usize, PerDim<Axis>)> {
        let (inner, Range { start: mut first, end }) = (&self.nest.inner, self.terms.clone());
        let mut boxes = Vec::new();
        while first < end {
            let starts_a_step =
                |&axis: &usize| first.is_multiple_of(count(&inner[..axis])) && first + count(&inner[..axis]) <= end;
            let axis = (0..inner.len()).rfind(starts_a_step).unwrap_or(0);
            let (step, mut axes) = (count(&inner[..axis]), PerDim::from_slice(&inner[..=axis]));
            axes[axis].size = ((end - first) / step).min(inner[axis].size - first / step % inner[axis].size);
            let terms = count(&axes);
            boxes.push((first, axes));
            first += terms;
        }
        boxes
    }
}

/// What all tiles of one sum share.
struct Detour<'a, 'b> {
    operands: &'b Operands<'a, 'b>,
    /// The operands as the summing kernel sees them.
    staged: Operands<'a, 'b>,
    stages: &'b [Stage<'b>],
    arrange: Arrange<'b>,
    /// The bytes of scratch memory that each stage has.
    room: usize,
}

impl<'a> Planner<'a, '_> {
    /// Notes that `view` goes through scratch memory, which each submission reports as a copy.
    pub(super) fn note_copy(&mut self, view: View<'_>) {
        self.plan.copies.push((view.dtype(), [view.layout().clone(), view.layout().unexpanded().to_dense()]));
    }

    /// Plans a sum of `term` over the sources, in which each stage replaces the operands at its places.
    pub(super) fn staged(
        &mut self,
        operands: &Operands<'a, '_>,
        term: &Function,
        stages: &[Stage<'_>],
        nest: Nest,
        arrange: Arrange<'_>,
    ) -> Result<()> {
        let room = (self.limits.window_bytes / 2).clamp(nest.chunk * size_of::<f64>(), MOST);
        let whole = Tile { terms: 0..count(&nest.inner), nest };
        let needed = stages.iter().map(|stage| stage.bytes(&whole)).max().unwrap_or(room);
        let room = room.min(needed).next_multiple_of(self.limits.window_alignment);
        self.plan.scratch_bytes = room * stages.len();
        let mut staged = Operands { term, ..operands.clone() };
        for stage in stages {
            let access = Access::new(self.scratch, stage.dtype());
            match stage.places {
                Range { start: DST, .. } => staged.dst = access,
                Range { start, end } => {
                    staged.sources[start - 1] = access;
                    staged.sources.drain(start..end - 1);
                }
            }
        }
        self.tile(&Detour { operands, staged, stages, arrange, room }, whole)
    }

    fn tile(&mut self, detour: &Detour<'a, '_>, tile: Tile) -> Result<()> {
        let too_large = detour.stages.iter().find(|stage| stage.bytes(&tile) > detour.room);
        if let Some(halves) = too_large.and_then(|stage| tile.halves(stage)) {
            return halves.into_iter().try_for_each(|half| self.tile(detour, half));
        }
        // Only a reduction has several inner loops, and then nothing but its one stage moves along them.
        let (mut nest, first) = (tile.nest.clone(), tile.terms.start);
        nest.start = nest.start.step(nest.inner[0].strides, first).step(nest.per_chunk, first / nest.chunk);
        nest.inner = PerDim::from_slice(&[Axis { size: tile.terms.len(), ..nest.inner[0] }]);
        let mut results = None;
        for (number, stage) in detour.stages.iter().enumerate() {
            let (place, start) = (stage.places.start, (number * detour.room / stage.dtype().size()) as isize);
            nest.start.0[place] = start;
            for (axis, stride) in nest.outer.iter_mut().chain(&mut nest.inner).zip(stage.strides(&tile)) {
                axis.strides.0[place] = stride;
            }
            if place == DST { results = Some((stage, start)) } else { self.shuttle(detour, &tile, stage, start)? }
        }
        self.dense(&detour.staged, nest, detour.arrange)?;
        results.map_or(Ok(()), |(stage, start)| self.shuttle(detour, &tile, stage, start))
    }

    /// Moves a tile between a stage's operands and its scratch memory, which begins at element `start`.
    fn shuttle(&mut self, detour: &Detour<'a, '_>, tile: &Tile, stage: &Stage<'_>, start: isize) -> Result<()> {
        let scratch = Access::new(self.scratch, stage.dtype());
        let operands = match stage.places {
            Range { start: DST, .. } => Operands::of_map(detour.operands.dst, [scratch], stage.function),
            Range { start, end } => {
                Operands::of_map(scratch, detour.operands.sources[start - 1..end - 1].iter().copied(), stage.function)
            }
        };
        let strides = stage.strides(tile);
        let per_term = strides[strides.len() - 1];
        for (first, terms) in tile.boxes() {
            let outer = tile.nest.outer.iter().zip(strides.iter().copied()).filter(|&(_, stride)| stride != 0);
            let inner = terms.iter().zip((0..).map(|axis| per_term * count(&terms[..axis]) as isize));
            let axes =
                outer.chain(inner).map(|(axis, stride)| Axis { strides: stage.wire(axis.strides, stride), ..*axis });
            let own = locate(&tile.nest.inner, tile.nest.start, first);
            let start = stage.wire(own, start + (first - tile.terms.start) as isize * per_term);
            self.elementwise(&operands, Nest::of_axes(start, axes.collect()))?;
        }
        Ok(())
    }
}
