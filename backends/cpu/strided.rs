//! Connects a [`Machine`] to strided views: a `Reader` feeds it strided sources, and a `Writer` finishes an op's
//! results and stores them.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    blocks::Blocks,
    machine::Machine,
    memory::{self, Staging},
    simd::Simd,
};
use crate::base::seam::seam;
use crate::{
    ir::{Elementwise, Function, Source, View},
    plan::{Axis, Cursor, DST},
};

/// Evaluates a function of strided sources, a range of a loop nest at a time.
pub(super) struct Reader<'a> {
    machine: Machine,
    sources: &'a [Source<'a>],
    /// Buffers into which sources that are not packed in memory are gathered.
    staging: SmallVec<[Staging; 4]>,
    blocks: Blocks,
    capacity: usize,
    simd: Simd,
}

impl<'a> Reader<'a> {
    /// A reader of ranges of up to `capacity` elements.
    pub(super) fn new(Elementwise { function, sources, .. }: Elementwise<'a>, capacity: usize, simd: Simd) -> Self {
        let (machine, staging) = (Machine::new(function, capacity, simd), sources.iter().map(|_| Staging::default()));
        Self { machine, sources, staging: staging.collect(), blocks: Blocks::default(), capacity, simd }
    }

    /// The packed values of `range`, which last until the next call.
    ///
    /// # Safety
    /// The range lies inside the sources, and no other thread writes those elements. `T` is the values' dtype.
    pub(super) unsafe fn read<T>(&mut self, axes: &[Axis], start: Cursor, range: Range<usize>) -> &[T] {
        self.blocks.select(axes, start, range.clone());
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.evaluate(range.len(), None).cast(), range.len()) }
    }

    /// Writes the values of `range` to their places in `dst`. With `streams`, whole cache lines go past the cache.
    ///
    /// # Safety
    /// As for [`read`](Self::read), and for [`Blocks::scatter`]. A source coincides with `dst` or lies apart from it.
    pub(super) unsafe fn assign(
        &mut self,
        dst: View<'_>,
        axes: &[Axis],
        start: Cursor,
        range: Range<usize>,
        streams: bool,
    ) {
        self.blocks.select(axes, start, range.clone());
        let out = packed_in(dst, &self.blocks).filter(|_| !streams);
        // SAFETY: the caller's promise.
        unsafe {
            let values = self.evaluate(range.len(), out);
            if Some(values) != out {
                self.blocks.scatter(self.simd, dst, values, streams);
            }
        }
    }

    /// # Safety
    /// As for [`Machine::run`], and the selected blocks lie inside the sources.
    unsafe fn evaluate(&mut self, len: usize, out: Option<*mut u8>) -> *mut u8 {
        assert!(len <= self.capacity);
        let Self { machine, sources, staging, blocks, simd, .. } = self;
        // Rows that lie apart, or that repeat one row, are read where they are.
        let is_in_rows = |place: usize| blocks.packed(place).is_none() && blocks.packed_rows(place).is_some();
        let in_rows = blocks.long_rows().filter(|_| machine.has_steps() && (1..=sources.len()).any(is_in_rows));
        seam!(path(format_args!("sources read by rows: {}", in_rows.is_some())));
        let shape @ [_, width] = in_rows.unwrap_or([1, len]);
        let input = |number: usize| {
            let (place, view) = (1 + number, sources[number].view());
            let size = view.map_or(size_of::<u64>(), |view| view.dtype().size());
            let found = in_rows.map_or_else(|| blocks.packed(place).map(|at| [at, 0]), |_| blocks.packed_rows(place));
            if let (Some(view), Some([at, pitch])) = (view, found) {
                let (start, size) = (memory::start::<u8>(view.buffer()).0, size as isize);
                return (start.wrapping_offset(at * size), pitch * size);
            }
            let staged = staging[number].reserve(len * size);
            // SAFETY: the caller's promise, and there is room for `len` elements.
            unsafe {
                match view {
                    Some(view) => blocks.gather(*simd, view, place, staged),
                    None => blocks.positions(place, staged.cast()),
                }
            }
            (staged, (width * size) as isize)
        };
        // SAFETY: `input` gives the range's elements.
        unsafe { machine.run(shape, input, out) }
    }
}

/// Where the selected elements of the destination start, if they are packed in memory.
fn packed_in(view: View<'_>, blocks: &Blocks) -> Option<*mut u8> {
    let start = memory::start::<u8>(view.buffer()).0;
    blocks.packed(DST).map(|at| start.wrapping_offset(at * view.dtype().size() as isize))
}

/// Applies an op's last step to packed results, and puts them in their places.
pub(super) struct Writer<'a> {
    finish: Machine,
    dst: View<'a>,
    blocks: Blocks,
    simd: Simd,
}

impl<'a> Writer<'a> {
    pub(super) fn new(finish: &Function, dst: View<'a>, capacity: usize, simd: Simd) -> Self {
        Self { finish: Machine::new(finish, capacity, simd), dst, blocks: Blocks::default(), simd }
    }

    /// # Safety
    /// As many elements from `first` lie inside the destination, and no other thread uses them. They are within the
    /// capacity, and `T` is the input of the last step.
    pub(super) unsafe fn write<T>(&mut self, axes: &[Axis], start: Cursor, first: usize, results: &mut [T]) {
        self.blocks.select(axes, start, first..first + results.len());
        let out = packed_in(self.dst, &self.blocks);
        // SAFETY: the caller's promise.
        unsafe {
            let finished = self.finish.run([1, results.len()], |_| (results.as_mut_ptr().cast(), 0), out);
            if Some(finished) != out {
                self.blocks.scatter(self.simd, self.dst, finished, false);
            }
        }
    }
}
