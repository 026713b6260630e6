//! Moves a range of a loop nest's elements between their strided places and a packed buffer.

use std::ops::Range;

use super::{
    memory::with_size,
    simd::{CACHE_LINE, prefetch},
};
use crate::plan::{Axis, Cursor, locate};

/// A loop this short is better left outside a long one.
const SHORT: usize = 8;

/// The side of a square that is transposed in registers.
const SQUARE: usize = 4;

/// How many rows ahead a copy prefetches, and the most bytes of each.
const AHEAD: isize = 8;
const RUN_UP: usize = 1024;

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

/// Copies over two loops, the faster first, each as a size and the strides of `dst` and `src`.
///
/// # Safety
/// Every element of the loops is readable from `src` and writable from `dst`.
pub(super) unsafe fn copy<T: Copy>(
    dst: *mut T,
    src: *const T,
    loops @ [(len, to, from), (rows, row_to, row_from)]: [(usize, isize, isize); 2],
) {
    let crossed = [loops, [loops[1], loops[0]]].into_iter().find(|[(.., from), (_, to, _)]| (*from, *to) == (1, 1));
    if let Some([(len, to, _), (rows, _, row_from)]) = crossed.filter(|_| len.min(rows) >= SQUARE) {
        let [wide, high] = [len, rows].map(|size| size - size % SQUARE);
        // SAFETY: these three cover the loops.
        return unsafe {
            transpose(dst, src, [wide, high], to, row_from);
            copy(
                dst.wrapping_offset(wide as isize * to),
                src.wrapping_add(wide),
                [(high, 1, row_from), (len - wide, to, 1)],
            );
            copy(
                dst.wrapping_add(high),
                src.wrapping_offset(high as isize * row_from),
                [(len, to, 1), (rows - high, 1, row_from)],
            );
        };
    }
    for row in 0..rows as isize {
        // SAFETY: each pointer is to an element of the loops.
        unsafe {
            let (dst, src) = (dst.offset(row * row_to), src.offset(row * row_from));
            let each = |to: isize, from: isize| {
                (0..len as isize).for_each(|at| dst.offset(at * to).write(src.offset(at * from).read()))
            };
            // With constant strides, the compiler makes a vector loop of each.
            match (to, from) {
                (1, 1) => {
                    if row_from.unsigned_abs() > len {
                        prefetch(
                            src.wrapping_offset(row_from.wrapping_mul(AHEAD / 2)),
                            RUN_UP.min(len * size_of::<T>()),
                        );
                    }
                    dst.copy_from(src, len)
                }
                (1, -1) => each(1, -1),
                (1, 0) => {
                    let value = src.read();
                    (0..len).for_each(|at| dst.add(at).write(value));
                }
                _ => each(to, from),
            }
        }
    }
}

/// `dst[column * dst_pitch + row] = src[row * src_pitch + column]`, in whole squares.
///
/// # Safety
/// As for [`copy`].
unsafe fn transpose<T: Copy>(
    dst: *mut T,
    src: *const T,
    [columns, rows]: [usize; 2],
    dst_pitch: isize,
    src_pitch: isize,
) {
    #[cfg(test)]
    crate::probe::reach(format_args!("squares of {} bytes", size_of::<T>()));
    let row_at = |row: isize, column: usize| src.wrapping_offset(row.wrapping_mul(src_pitch)).wrapping_add(column);
    for row in (0..rows as isize).step_by(SQUARE) {
        for column in (0..columns).step_by(SQUARE) {
            if (column * size_of::<T>()).is_multiple_of(CACHE_LINE) {
                (0..SQUARE as isize).for_each(|down| prefetch(row_at(row + AHEAD + down, column), 1));
            }
            // SAFETY: the square lies inside the loops.
            unsafe {
                let square =
                    std::array::from_fn(|down| row_at(row + down as isize, column).cast::<[T; SQUARE]>().read());
                for (across, turned) in (column as isize..).zip(turned(square)) {
                    dst.offset(across * dst_pitch + row).cast::<[T; SQUARE]>().write(turned);
                }
            }
        }
    }
}

#[inline(always)]
fn turned<T: Copy>(square: [[T; SQUARE]; SQUARE]) -> [[T; SQUARE]; SQUARE] {
    // The compiler would move these one by one.
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 4 {
        use std::{arch::x86_64::_MM_TRANSPOSE4_PS, mem::transmute_copy};
        // SAFETY: the sizes agree, every x86-64 has these shuffles, and they keep all bits.
        unsafe {
            let mut rows: [_; SQUARE] = transmute_copy(&square);
            let [a, b, c, d] = &mut rows;
            _MM_TRANSPOSE4_PS(a, b, c, d);
            return transmute_copy(&rows);
        }
    }
    std::array::from_fn(|column| square.map(|row| row[column]))
}
