//! Splits an op until each part fits the device, and launches the parts.

use std::{ops::Range, sync::Arc};

use smallvec::SmallVec;

use super::{
    Code, KernelKey, Operand, Pattern, Planner, Window, half,
    params::{self, FIRST_POSITION, NEUTRAL, OWN_SCALARS, Params},
};
use crate::{
    base::{
        dtype::DType,
        error::Result,
        layout::{gcd, span},
    },
    ir::{Buffer, Function, Primitive, Source, View},
    plan::{Axis, Cursor, DST, EXTRA, Nest, count},
};

/// The most results, terms or positions in one launch, since kernels number them in 32 bits.
pub(super) const MAX_PER_LAUNCH: usize = 1 << 30;

/// How a kernel reads or writes one operand.
#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    /// `None` for a position.
    pub buffer: Option<&'a Buffer>,
    /// The size of an element, in bytes.
    pub size: usize,
    /// How many elements past each position the kernel may go.
    beyond: usize,
    /// The place of an earlier operand whose window it shares.
    pub shares: Option<usize>,
}

impl<'a> Access<'a> {
    pub(super) const POSITION: Self = Self { buffer: None, size: 1, beyond: 0, shares: None };

    pub(super) fn new(buffer: &'a Buffer, dtype: DType) -> Self {
        Self { buffer: Some(buffer), size: dtype.size(), ..Self::POSITION }
    }

    pub(super) fn of(view: View<'a>) -> Self {
        Self::new(view.buffer(), view.dtype())
    }

    pub(super) fn reaching(self, beyond: usize) -> Self {
        Self { beyond, ..self }
    }

    pub(super) fn of_source(source: &Source<'a>) -> Self {
        source.view().map_or(Self::POSITION, Self::of)
    }
}

/// What an op reads and writes.
#[derive(Clone)]
pub(super) struct Operands<'a, 'b> {
    pub dst: Access<'a>,
    pub sources: SmallVec<[Access<'a>; 6]>,
    /// A scan's carries, or a histogram's starts.
    pub carries: Option<Access<'a>>,
    pub term: &'b Function,
    pub finish: Option<&'b Function>,
    pub neutral: u64,
    pub combine: Primitive,
    /// The scalars that the pattern itself takes.
    pub arguments: &'b [usize],
}

impl<'a, 'b> Operands<'a, 'b> {
    pub(super) fn of_map(dst: Access<'a>, sources: impl IntoIterator<Item = Access<'a>>, term: &'b Function) -> Self {
        let sources = sources.into_iter().collect();
        Self { dst, sources, carries: None, term, finish: None, neutral: 0, combine: Primitive::Add, arguments: &[] }
    }

    /// Each operand, with its place in a cursor.
    pub(super) fn places(&self) -> impl Iterator<Item = (usize, Access<'a>)> {
        let accesses = [self.dst].into_iter().chain(self.sources.iter().copied());
        accesses.enumerate().chain(self.carries.map(|carries| (EXTRA, carries)))
    }

    /// The key of the kernel for these operands. Those whose place satisfies `packed` move `width` elements at once.
    pub(super) fn kernel(&self, pattern: Pattern, width: usize, packed: impl Fn(usize) -> bool) -> KernelKey {
        let leader = |(place, access): (usize, Access<'_>)| access.shares.unwrap_or(place);
        let operand = |place, access: &Access<'_>| {
            let own = leader((place, *access));
            Operand {
                size: access.size,
                // Operands that share a window also share its type.
                packed: self.places().filter(|&other| leader(other) == own).all(|(place, _)| packed(place)),
                written: access.buffer.zip(self.dst.buffer).is_some_and(|(own, dst)| own.is(dst)),
                window: self
                    .places()
                    .take(own)
                    .filter(|(_, other)| other.buffer.is_some() && other.shares.is_none())
                    .count(),
            }
        };
        KernelKey {
            pattern,
            term: self.term.program.clone(),
            finish: self.finish.map(|finish| finish.program.clone()),
            combine: self.combine,
            width,
            across: false,
            dst: operand(DST, &self.dst),
            sources: (1..)
                .zip(&self.sources)
                .map(|(place, access)| access.buffer.map(|_| operand(place, access)))
                .collect(),
        }
    }
}

/// The kernel, loop nest and work distribution for one part of an op.
pub(super) struct Work {
    pub kernel: KernelKey,
    /// The loop nest, whose `per_chunk` becomes the kernel's `step` parameter.
    pub nest: Nest,
    /// The number of work items, and how many of them one workgroup takes.
    pub items: usize,
    pub per_group: usize,
    /// How many times the kernel computes its term in all, for the estimate of its time.
    pub terms: u64,
    pub flags: usize,
}

/// A callback that chooses the [`Work`] for one part. The nest's positions count from the starts of the part's windows.
pub(super) type Arrange<'b> = &'b dyn Fn(&Operands<'_, '_>, Nest) -> Work;

impl<'a> Planner<'a, '_> {
    /// The range that the operand at `place` covers in `nest`, and the limit on its length. Both are in bytes, or in
    /// positions for an operand without a buffer.
    fn need(&self, nest: &Nest, place: usize, access: Access<'_>) -> (Range<usize>, usize) {
        match access.buffer {
            Some(buffer) if buffer.bytes() == 0 => (0..0, 0),
            Some(_) => {
                let Range { start, end } = reach(nest, place);
                (self.cover(start..end + access.beyond, access.size), self.limits.window_bytes)
            }
            None => (reach(nest, place), MAX_PER_LAUNCH),
        }
    }

    /// Whether an operand must be staged: splitting cannot make it fit a binding, or only in parts too small to be
    /// worth a launch each.
    pub(super) fn exceeds_binding(&self, nest: &Nest, place: usize, access: Access<'_>) -> bool {
        let (whole, limit) = self.need(nest, place, access);
        if whole.len() <= limit && count(&nest.inner) <= MAX_PER_LAUNCH {
            return false;
        }
        let mut least = Nest { outer: [Axis::ONCE][..].into(), ..nest.clone() };
        while runs(&least).1.size > 1 {
            [least, _] = split(&least, 1, 1);
        }
        let spanned = reach(&least, place).len() * access.size + self.limits.window_alignment;
        spanned > limit - limit / 8 || count(&least.inner) > MAX_PER_LAUNCH
    }

    pub(super) fn dense(&mut self, operands: &Operands<'a, '_>, mut nest: Nest, arrange: Arrange<'_>) -> Result<()> {
        let mut covers = SmallVec::<[_; 8]>::new();
        for (place, access) in operands.places() {
            let (bytes, limit) = self.need(&nest, place, access);
            if bytes.len() > limit
                && let Some(halves) = halve(&nest, |strides| strides.0[place].unsigned_abs())
            {
                return halves.into_iter().try_for_each(|half| self.dense(operands, half, arrange));
            }
            covers.push((place, access, bytes));
        }
        if nest.results() > MAX_PER_LAUNCH || count(&nest.inner) > MAX_PER_LAUNCH {
            let halves = halve(&nest, |_| 1).expect("terms that cannot be halved are staged");
            return halves.into_iter().try_for_each(|half| self.dense(operands, half, arrange));
        }

        let window = |(_, access, bytes): &(_, Access<'a>, Range<usize>)| {
            access.buffer.map_or(Ok(Window { buffer: Buffer::none(), bytes: bytes.clone() }), |buffer| {
                self.window("one chunk of terms", buffer, bytes.clone())
            })
        };
        let mut windows = covers.iter().map(window).collect::<Result<SmallVec<[_; 8]>>>()?;
        let leaders = self.merge(&mut windows, |buffer| operands.dst.buffer.is_some_and(|dst| dst.is(buffer)));
        if leaders.is_none()
            && let Some(halves) = halve(&nest, |strides| strides.0[DST].unsigned_abs())
        {
            return halves.into_iter().try_for_each(|half| self.dense(operands, half, arrange));
        }
        let (mut operands, mut bound, mut first_position) = (operands.clone(), SmallVec::<[_; 8]>::new(), 0);
        for (at, ((place, access, _), window)) in covers.into_iter().zip(windows).enumerate() {
            nest.start.0[place] -= (window.bytes.start / access.size) as isize;
            match leaders.as_ref().map(|leaders| leaders[at]).filter(|&leader| leader != at) {
                None if access.buffer.is_none() => first_position = window.bytes.start as u64,
                None => bound.push(window),
                leader => operands.sources[place - 1].shares = leader,
            }
        }
        self.launch(&operands, &bound, first_position, arrange(&operands, nest))
    }

    /// Adds as many launches as the work needs.
    pub(super) fn launch(
        &mut self,
        operands: &Operands<'_, '_>,
        windows: &[Window<'a>],
        first_position: u64,
        Work { kernel, nest, items, per_group, terms, flags }: Work,
    ) -> Result<()> {
        let params = Params {
            items,
            outputs: count(&nest.outer),
            terms: count(&nest.inner),
            chunk: nest.chunk,
            chunks: nest.chunks(),
            flags,
            ranks: [nest.outer.len(), nest.inner.len()],
            start: nest.start,
            step: nest.per_chunk,
            loops: [&nest.outer, &nest.inner],
        };
        let functions = [operands.term].into_iter().chain(operands.finish);
        let numbers: Vec<_> = functions.flat_map(|function| self.numbers_of(function)).collect();
        let mut scalars = vec![0; OWN_SCALARS + numbers.len()];
        (scalars[NEUTRAL], scalars[FIRST_POSITION]) = (operands.neutral, first_position);
        scalars.extend(operands.arguments.iter().map(|&argument| argument as u64));
        let mut fields = params.fields();
        fields.extend(scalars.into_iter().flat_map(params::halves));

        let numbers = (params::offset("scalars") + 2 * OWN_SCALARS, &numbers[..]);
        let work = (items.div_ceil(per_group), self.limits.capacity.load(&kernel, terms));
        self.repeat(&Code::Own(Arc::new(kernel)), windows, &fields, numbers, work)
    }
}

/// The range of positions that the operand at `place` covers in `nest`.
fn reach(nest: &Nest, place: usize) -> Range<usize> {
    let axes =
        nest.outer.iter().chain(&nest.inner).copied().chain([Axis { size: nest.chunks(), strides: nest.per_chunk }]);
    span(nest.start.0[place], axes.map(|axis| (axis.size, axis.strides.0[place])))
}

/// Finds where the terms can be cut: only where both a chunk and a step of their slowest loop end. Returns that loop's
/// steps between two such points, and a loop over the runs between them.
fn runs(nest: &Nest) -> (usize, Axis) {
    let slowest = nest.inner[nest.inner.len() - 1];
    let per_step = count(&nest.inner) / slowest.size;
    let common = gcd(nest.chunk, per_step);
    let (steps, chunks) = (nest.chunk / common, per_step / common);
    let strides = nest.per_chunk.times(chunks).step(slowest.strides, steps);
    (steps, Axis { size: slowest.size.div_ceil(steps), strides })
}

/// Halves the loop that reaches furthest, where `length` measures one step. Returns `None` if no loop reaches anywhere.
fn halve(nest: &Nest, length: impl Fn(Cursor) -> usize) -> Option<[Nest; 2]> {
    let reach = |axis: &Axis| (axis.size - 1).saturating_mul(length(axis.strides));
    let (which, axis) =
        nest.outer.iter().copied().chain([runs(nest).1]).enumerate().max_by_key(|(_, axis)| reach(axis))?;
    (reach(&axis) > 0).then(|| split(nest, which, half(axis.size)))
}

/// Cuts outer loop `which` after `at` steps. One past the last outer loop means the loop over [`runs`] of terms.
pub(super) fn split(nest: &Nest, which: usize, at: usize) -> [Nest; 2] {
    let (steps, axis) = nest.outer.get(which).map_or_else(|| runs(nest), |&axis| (1, axis));
    let part = |start, size: &dyn Fn(usize) -> usize| {
        let mut part = Nest { start, ..nest.clone() };
        let slowest = part.inner.len() - 1;
        let cut = part.outer.get_mut(which).unwrap_or(&mut part.inner[slowest]);
        cut.size = size(cut.size);
        // The next loop is then the slowest, and can be cut in its turn.
        if slowest > 0 && part.inner[slowest].size == 1 {
            part.inner.pop();
        }
        part
    };
    [part(nest.start, &|_| at * steps), part(nest.start.step(axis.strides, at), &|size| size - at * steps)]
}
