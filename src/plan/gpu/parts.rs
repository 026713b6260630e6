//! Splits a dense op until each part fits the device, and launches the parts.

use std::{ops::Range, sync::Arc};

use smallvec::SmallVec;

use super::{Dense, Kernel, Operand, Pattern, Planner, Window};
use crate::{
    error::{Error, Result, error},
    ir::{Buffer, Function, Source, View},
    layout::{MAX_RANK, span},
    plan::{Axis, Cursor, DST, EXTRA, Nest, count},
};

/// Kernels number their threads, their terms and their positions in 32 bits.
const MAX_COUNT: usize = 1 << 30;

/// What a dense op reads and writes.
pub(super) struct Operands<'a, 'b> {
    pub dst: View<'a>,
    pub sources: &'b [Source<'a>],
    /// A scan's.
    pub carries: Option<&'a Buffer>,
    pub term: &'b Function,
    pub finish: Option<&'b Function>,
    pub neutral: u64,
}

impl<'a> Operands<'a, '_> {
    /// Each operand's place in a cursor, its buffer unless it is a position, and the size of an element.
    pub(super) fn places(&self) -> impl Iterator<Item = (usize, Option<&'a Buffer>, usize)> {
        let views = [Some(self.dst)].into_iter().chain(self.sources.iter().map(Source::view));
        let views = views
            .enumerate()
            .map(|(place, view)| (place, view.map(|view| view.buffer()), view.map_or(1, |view| view.dtype().size())));
        views.chain(self.carries.map(|carries| (EXTRA, Some(carries), self.term.program.result().size())))
    }

    /// Whether the source at `place` is the destination itself.
    fn is_dst(&self, place: usize) -> bool {
        let view = self.sources.get(place.wrapping_sub(1)).and_then(Source::view);
        view.is_some_and(|view| {
            view.shares_buffer(self.dst.buffer()) && view.layout().coincides_with(self.dst.layout())
        })
    }

    /// The kernel in which the operands whose places `packed` accepts move `width` elements at once.
    pub(super) fn kernel(&self, pattern: Pattern, width: usize, packed: impl Fn(usize) -> bool) -> Kernel {
        let mut windows = 1..;
        let mut operand = |place, view: View<'_>| Operand {
            size: view.dtype().size(),
            packed: packed(place),
            written: view.shares_buffer(self.dst.buffer()),
            window: if place == DST || self.is_dst(place) { 0 } else { windows.next().unwrap_or_default() },
        };
        Kernel::Dense(Arc::new(Dense {
            pattern,
            term: self.term.program.clone(),
            finish: self.finish.map(|finish| finish.program.clone()),
            width,
            dst: operand(DST, self.dst),
            sources: (1..)
                .zip(self.sources)
                .map(|(place, source)| source.view().map(|view| operand(place, view)))
                .collect(),
        }))
    }
}

/// How a kernel is to go through one part.
pub(super) struct Work {
    pub kernel: Kernel,
    /// Its `per_chunk` is the kernel's `step`.
    pub nest: Nest,
    /// The things that threads or workgroups are numbered over, and how many one workgroup takes.
    pub items: usize,
    pub per_group: usize,
    pub flags: i64,
}

impl<'a> Planner<'a> {
    /// `arrange` gets each part with its positions counted from the starts of its windows.
    pub(super) fn dense(
        &mut self,
        operands: &Operands<'a, '_>,
        mut nest: Nest,
        arrange: &impl Fn(Nest) -> Work,
    ) -> Result<()> {
        let mut covers = SmallVec::<[_; 8]>::new();
        for (place, buffer, size) in operands.places() {
            let (bytes, limit) = match buffer {
                Some(buffer) if buffer.bytes() == 0 => (0..0, 0),
                Some(_) => (self.cover(reach(&nest, place), size), self.limits.window_bytes),
                None => (reach(&nest, place), MAX_COUNT),
            };
            if bytes.len() > limit
                && let Some(halves) = halve(&nest, |strides| strides.0[place].unsigned_abs())
            {
                return halves.into_iter().try_for_each(|half| self.dense(operands, half, arrange));
            }
            covers.push((place, buffer, size, bytes));
        }
        if count(&nest.outer) * nest.chunks() > MAX_COUNT || count(&nest.inner) > MAX_COUNT {
            let halves = halve(&nest, |_| 1).ok_or_else(|| too_many_terms(&nest))?;
            return halves.into_iter().try_for_each(|half| self.dense(operands, half, arrange));
        }

        let (mut windows, mut first_position) = (SmallVec::<[Window<'a>; 8]>::new(), 0);
        for (place, buffer, size, bytes) in covers {
            nest.start.0[place] -= (bytes.start / size) as isize;
            match buffer {
                Some(_) if operands.is_dst(place) => {}
                Some(buffer) => windows.push(self.window("the terms of one result", buffer, bytes).map_err(advise)?),
                None => first_position = bytes.start as u64,
            }
        }
        let Work { kernel, nest, items, per_group, flags } = arrange(nest);
        let counts = [
            items,
            count(&nest.outer),
            count(&nest.inner),
            nest.chunk,
            nest.chunks(),
            flags as usize,
            nest.outer.len(),
            nest.inner.len(),
        ];
        let mut params: Vec<_> = counts.map(|count| count as i64).into();
        let cursor = |cursor: Cursor| cursor.0.map(|value| value as i64);
        params.extend([nest.start, nest.per_chunk].into_iter().flat_map(cursor));
        for axes in [&nest.outer, &nest.inner] {
            let padded = || axes.iter().copied().chain([Axis::ONCE; MAX_RANK]).take(MAX_RANK);
            params.extend(padded().map(|axis| axis.size as i64).chain(padded().flat_map(|axis| cursor(axis.strides))));
        }
        let programs =
            [operands.term].into_iter().chain(operands.finish).flat_map(|function| function.scalars.iter().copied());
        let scalars = [operands.neutral, first_position].into_iter().chain(programs);
        params.extend(scalars.flat_map(|bits| [bits as u32, (bits >> 32) as u32].map(i64::from)));
        self.launch(&kernel, &windows, &params, items.div_ceil(per_group))
    }
}

fn advise(error: Error) -> Error {
    error.and("They lie closer together if their dimensions are moved last and made `contiguous`")
}

fn too_many_terms(nest: &Nest) -> Error {
    let terms = count(&nest.inner);
    error!(
        Limit,
        "{terms} terms that are not evenly spaced pass the limit of {MAX_COUNT}; reduce one dimension at a time"
    )
}

/// The positions that an operand has in `nest`.
fn reach(nest: &Nest, place: usize) -> Range<usize> {
    let axes =
        nest.outer.iter().chain(&nest.inner).copied().chain([Axis { size: nest.chunks(), strides: nest.per_chunk }]);
    span(nest.start.0[place], axes.map(|axis| (axis.size, axis.strides.0[place])))
}

/// Cuts the loop that reaches furthest by `length`. Terms are cut only between chunks.
fn halve(nest: &Nest, length: impl Fn(Cursor) -> usize) -> Option<[Nest; 2]> {
    let chunk_strides = nest.per_chunk.step(nest.inner[0].strides, nest.chunk);
    let chunks = (nest.inner.len() == 1).then_some(Axis { size: nest.chunks(), strides: chunk_strides });
    let reach = |axis: &Axis| (axis.size - 1).saturating_mul(length(axis.strides));
    let (which, axis) = nest.outer.iter().copied().chain(chunks).enumerate().max_by_key(|(_, axis)| reach(axis))?;
    // A power of two keeps the second part as well aligned as the first.
    (reach(&axis) > 0).then(|| split(nest, which, axis.size.next_power_of_two() / 2, axis.strides))
}

/// Cuts outer loop `which` after `at` steps of `strides`. The loop after the last is that over chunks.
pub(super) fn split(nest: &Nest, which: usize, at: usize, strides: Cursor) -> [Nest; 2] {
    let (mut head, mut tail) = (nest.clone(), nest.clone());
    tail.start = tail.start.step(strides, at);
    let (head_axis, tail_axis, at) = match (head.outer.get_mut(which), tail.outer.get_mut(which)) {
        (Some(head), Some(tail)) => (head, tail, at),
        _ => (&mut head.inner[0], &mut tail.inner[0], at * nest.chunk),
    };
    head_axis.size = at;
    tail_axis.size -= at;
    [head, tail]
}
