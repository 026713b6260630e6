//! Moves a range of a loop nest's elements between their strided places and a packed buffer.

use std::ops::Range;

use super::{copy::copy, memory::with_size};
use crate::plan::{Axis, Cursor, locate};

/// A loop this short is better left outside a long one.
const SHORT: usize = 8;

/// Two loops from `at`.
struct Block {
    at: Cursor,
    row: Axis,
    rows: Axis,
}

/// A range of elements, as few two-dimensional blocks in order.
#[derive(Default)]
pub(super) struct Blocks(Vec<Block>);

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

    /// Each pass of the fastest loop, and where it starts.
    pub(super) fn rows(&self) -> impl Iterator<Item = (Cursor, &Axis)> {
        self.0
            .iter()
            .flat_map(|Block { at, row, rows }| (0..rows.size).map(move |down| (at.step(rows.strides, down), row)))
    }

    /// Each element's position in an operand.
    pub(super) fn positions(&self, place: usize, packed: &mut [u64]) {
        let mut packed = packed.iter_mut();
        for Block { at, row, rows } in &self.0 {
            for first in (0..rows.size as isize).map(|down| at.0[place] + down * rows.strides.0[place]) {
                (0..row.size as isize)
                    .zip(&mut packed)
                    .for_each(|(across, position)| *position = (first + across * row.strides.0[place]) as u64);
            }
        }
    }

    /// Copies elements of `size` bytes from an operand's `buffer` to `packed`, or with `SCATTER` the other way.
    ///
    /// # Safety
    /// Both have room for the elements, and no other thread uses those that are written.
    pub(super) unsafe fn transfer<const SCATTER: bool>(
        &self,
        place: usize,
        size: usize,
        buffer: *mut u8,
        mut packed: *mut u8,
    ) {
        for Block { at, row, rows } in &self.0 {
            let strided = buffer.wrapping_offset(at.0[place] * size as isize);
            let (across, down) =
                ((row.size, 1, row.strides.0[place]), (rows.size, row.size as isize, rows.strides.0[place]));
            // The strided side is walked along its closer loop, so that it is touched in whole cache lines.
            let is_transposed = rows.size >= SHORT && (1..across.2.abs()).contains(&down.2.abs());
            let loops = if is_transposed || row.size < SHORT.min(rows.size) { [down, across] } else { [across, down] };
            // SAFETY: the caller's promise.
            with_size!(size, T => unsafe {
                if SCATTER {
                    copy::<T>(strided.cast(), packed.cast(), loops.map(|(len, packed, strided)| (len, strided, packed)));
                } else {
                    copy::<T>(packed.cast(), strided.cast(), loops);
                }
            });
            packed = packed.wrapping_add(row.size * rows.size * size);
        }
    }
}
