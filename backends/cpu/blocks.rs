//! Moves a range of a loop nest's elements between their strided places and a packed buffer.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    cache::{CACHE_LINE, stream},
    copy::copy,
    memory::{self, with_size},
    simd::Simd,
};
use crate::{
    ir::View,
    plan::{Axis, Cursor, DST, locate},
};

/// A loop shorter than this is better run outside a longer one.
const SHORT: usize = 8;

/// From this length on, running a program for each row is cheaper than gathering the rows.
pub(super) const LONG: usize = 128;

/// A two-dimensional block of elements from `at`: the loop along a row, and the loop over the rows.
struct Block {
    at: Cursor,
    row: Axis,
    rows: Axis,
}

/// A range of a nest's elements, cut into a few two-dimensional blocks in order.
#[derive(Default)]
pub(super) struct Blocks(SmallVec<[Block; 1]>);

impl Blocks {
    pub(super) fn select(&mut self, axes: &[Axis], start: Cursor, mut range: Range<usize>) {
        self.0.clear();
        let (row, rows) = (axes[0], axes.get(1).copied().unwrap_or(Axis::ONCE));
        while !range.is_empty() {
            let at = locate(axes, start, range.start);
            let (width, height) = match range.start % row.size {
                0 if range.len() > row.size => {
                    (row.size, (range.len() / row.size).min(rows.size - range.start / row.size % rows.size))
                }
                column => (range.len().min(row.size - column), 1),
            };
            self.0.push(Block { at, row: Axis { size: width, ..row }, rows: Axis { size: height, ..rows } });
            range.start += width * height;
        }
    }

    /// Where an operand's elements start, if they are already packed.
    pub(super) fn packed(&self, place: usize) -> Option<isize> {
        let [Block { at, row, rows }] = &self.0[..] else { return None };
        let is_packed = (row.size == 1 || row.strides.0[place] == 1)
            && (rows.size == 1 || rows.strides.0[place] == row.size as isize);
        is_packed.then_some(at.0[place])
    }

    /// The rows and their length, if there is one block and its rows are long enough to be worked on one at a time.
    pub(super) fn long_rows(&self) -> Option<[usize; 2]> {
        let [Block { row, rows, .. }] = &self.0[..] else { return None };
        (row.size >= LONG).then_some([rows.size, row.size])
    }

    /// Where an operand's elements start and how far apart its rows lie, if each row of the one block is packed.
    pub(super) fn packed_rows(&self, place: usize) -> Option<[isize; 2]> {
        let [Block { at, row, rows }] = &self.0[..] else { return None };
        (row.strides.0[place] == 1).then(|| [at.0[place], rows.strides.0[place]])
    }

    /// Each row of the blocks, as its starting cursor and its loop.
    pub(super) fn rows(&self) -> impl Iterator<Item = (Cursor, &Axis)> {
        self.0
            .iter()
            .flat_map(|Block { at, row, rows }| (0..rows.size).map(move |down| (at.step(rows.strides, down), row)))
    }

    /// Writes each element's position in an operand.
    ///
    /// # Safety
    /// `packed` has room for the elements.
    pub(super) unsafe fn positions(&self, place: usize, mut packed: *mut u64) {
        for (at, row) in self.rows() {
            let (first, stride) = (at.0[place], row.strides.0[place]);
            // SAFETY: the caller's promise.
            unsafe {
                let each = |stride: isize| {
                    (0..row.size as isize)
                        .for_each(|across| packed.offset(across).write((first + across * stride) as u64))
                };
                // With a constant stride, the compiler makes a vector loop of it.
                if stride == 1 {
                    each(1)
                } else {
                    each(stride)
                }
                packed = packed.add(row.size);
            }
        }
    }

    /// Copies the elements of the operand at `place` to `packed`.
    ///
    /// # Safety
    /// They lie inside the view, no thread writes them, and `packed` has room for them.
    pub(super) unsafe fn gather(&self, simd: Simd, view: View<'_>, place: usize, packed: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.transfer::<false>(simd, view, place, packed) }
    }

    /// Copies elements from `packed` to the destination. With `streams`, long packed rows use non-temporal stores.
    ///
    /// # Safety
    /// They lie inside the view, and no other thread uses them. With `streams`, as for [`stream`].
    pub(super) unsafe fn scatter(&self, simd: Simd, dst: View<'_>, mut packed: *mut u8, streams: bool) {
        let (buffer, size) = (memory::start::<u8>(dst.buffer()).0, dst.dtype().size());
        let is_long = |Block { row, .. }: &Block| row.strides.0[DST] == 1 && row.size * size >= 4 * CACHE_LINE;
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(at) = self.packed(DST).filter(|_| streams) {
                return stream(
                    buffer.offset(at * size as isize),
                    packed,
                    self.0[0].row.size * self.0[0].rows.size * size,
                );
            }
            if !(streams && self.0.iter().all(is_long)) {
                return self.transfer::<true>(simd, dst, DST, packed);
            }
            for (at, row) in self.rows() {
                stream(buffer.offset(at.0[DST] * size as isize), packed, row.size * size);
                packed = packed.add(row.size * size);
            }
        }
    }

    /// # Safety
    /// As for [`gather`](Self::gather), or with `SCATTER` for [`scatter`](Self::scatter).
    unsafe fn transfer<const SCATTER: bool>(&self, simd: Simd, view: View<'_>, place: usize, mut packed: *mut u8) {
        let (buffer, size) = (memory::start::<u8>(view.buffer()).0, view.dtype().size());
        for Block { at, row, rows } in &self.0 {
            let strided = buffer.wrapping_offset(at.0[place] * size as isize);
            let (across, down) =
                ((row.size, 1, row.strides.0[place]), (rows.size, row.size as isize, rows.strides.0[place]));
            // The strided side is walked along its smaller stride, so that it is touched in whole cache lines.
            let is_transposed = rows.size >= SHORT && (1..across.2.abs()).contains(&down.2.abs());
            let loops = if is_transposed || row.size < SHORT.min(rows.size) { [down, across] } else { [across, down] };
            // SAFETY: the caller's promise.
            with_size!(size, T => unsafe {
                if SCATTER {
                    copy::<T>(simd, strided.cast(), packed.cast(), loops.map(|(len, packed, strided)| (len, strided, packed)));
                } else {
                    copy::<T>(simd, packed.cast(), strided.cast(), loops);
                }
            });
            packed = packed.wrapping_add(row.size * rows.size * size);
        }
    }
}
