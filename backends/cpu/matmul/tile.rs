//! The ways in which one thread computes one tile of a dense product, for one chunk of terms.

use std::slice;

use super::{
    kernels::{Inner, Kernels, MOST_INNER, ROWS, Rows, Stage, Strip},
    matrix::{Matrix, padded},
};
use crate::base::seam::seam;
use crate::{
    backends::cpu::{cache::CACHE_LINE, vector::Lane},
    base::numerics::{MATMUL_BLOCK, MATMUL_CHUNK},
};

/// The bytes of the right factor that are packed at a time. They stay in the second-level cache.
pub(super) const PACKED_BYTES: usize = 256 << 10;

/// The bytes of the sums of a tile.
pub(super) const SUMS_BYTES: usize = 512 << 10;

/// The bytes of the left factor that are copied at a time, if it cannot be read in place.
const LEFT_BYTES: usize = 64 << 10;

/// How many rows of the right factor [`Method::Streamed`] reads side by side.
const SLICE: usize = 8;

/// Each thread's working memory has four parts of this size, which leaves room for padding.
const PART: usize = 2 * SUMS_BYTES;
pub(crate) const SCRATCH_BYTES: usize = 4 * PART;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    /// The right factor is packed into panels, a block at a time, and every row of the left one passes over each block.
    Packed,
    /// For few rows: the right factor is read once, in the order of memory, and no copy of it is made.
    Streamed,
    /// For one or two rows, and a right factor whose columns are contiguous: each vector lane takes a column, or with
    /// few columns a block of terms.
    Inner,
}

/// `dst = left × right`.
pub(super) struct Tile<'a, T> {
    pub left: Matrix,
    pub right: Matrix,
    pub dst: Matrix,
    pub kernels: &'a Kernels<T>,
    /// This thread's own working memory, of [`SCRATCH_BYTES`].
    pub scratch: *mut u8,
}

/// The parts of the working memory.
#[derive(Clone, Copy)]
enum Part {
    Left,
    Right,
    Sums,
    /// Narrow elements on their way to or from the working dtype.
    Staging,
}

impl<T: Lane> Tile<'_, T> {
    /// # Safety
    /// The matrices exist, `T` is their working dtype, and no other thread uses the destination. The tile is within the
    /// sizes that `Product::tile` gives, and has at most one chunk of terms.
    pub(super) unsafe fn run(&self, method: Method) {
        let [rows, columns] = self.dst.shape;
        // A kernel writes whole vectors.
        let whole = if method == Method::Inner { columns } else { columns.next_multiple_of(self.kernels.lanes) };
        let in_place = self.dst.in_place().filter(|_| whole == columns);
        let sums = in_place.unwrap_or(Rows { start: self.part(Part::Sums), pitch: padded::<T>(whole) as isize });
        seam!(path(format_args!("matmul {method:?}, in place: {}", in_place.is_some())));
        // SAFETY: the caller's promise.
        unsafe {
            match method {
                Method::Packed => self.packed(self.right, sums),
                Method::Streamed => self.streamed(sums),
                Method::Inner => (0..rows).for_each(|row| self.inner(row, sums.from(row, 0).start)),
            }
            if in_place.is_none() {
                self.dst.store(sums, self.part(Part::Staging));
            }
        }
    }

    fn part<U>(&self, part: Part) -> *mut U {
        self.scratch.wrapping_add(part as usize * PART).cast()
    }

    /// Multiplies by `right`, which is all or some of the tile's columns.
    unsafe fn packed(&self, right: Matrix, sums: Rows<T>) {
        let ([rows, terms], columns, size) = (self.left.shape, right.shape[1], size_of::<T>());
        let width = self.kernels.vectors * self.kernels.lanes;
        let most = PACKED_BYTES / size / columns.next_multiple_of(width);
        // A transposed left factor that is read only once does not repay copying.
        let is_across =
            self.left.in_place::<T>().is_none() && self.left.transposed().in_place::<T>().is_some() && columns <= width;
        seam!(path(format_args!("matmul reads across the left factor: {is_across}")));
        let most = match self.left.in_place::<T>() {
            Some(_) => most,
            None if is_across => MATMUL_BLOCK,
            None => most.min(LEFT_BYTES / size / (4 * ROWS)),
        };
        let slabs = terms.div_ceil((most - most % MATMUL_BLOCK).max(MATMUL_BLOCK));
        let depth = terms.div_ceil(slabs).next_multiple_of(MATMUL_BLOCK).min(terms);
        let (panel_step, staging) = (depth * width + CACHE_LINE / size, self.part(Part::Staging));
        // Packing does not pay if only one or two strips of rows read the right factor, or if that is one panel
        // already.
        let is_left_alone = columns.is_multiple_of(self.kernels.lanes)
            && (rows <= 2 * ROWS || (columns <= width && right.strides[0].unsigned_abs() <= width));

        for first in (0..terms).step_by(depth) {
            let (slab, stage) = (
                right.block([first, 0], [depth, columns]),
                Stage::Blocks { is_first: first == 0, is_last: first + depth >= terms },
            );
            let (right, panel_step) = slab.in_place().filter(|_| is_left_alone).map_or_else(
                || {
                    // SAFETY: a part holds the panels.
                    unsafe { slab.pack::<T>(self.part(Part::Right), width, panel_step, staging) };
                    (Rows { start: self.part(Part::Right), pitch: width as isize }, panel_step)
                },
                |rows| (rows, width),
            );
            let height = match self.left.in_place::<T>() {
                None if !is_across => LEFT_BYTES / size / padded::<T>(depth) / (4 * ROWS) * (4 * ROWS),
                _ => rows,
            };
            for top in (0..rows).step_by(height.max(4 * ROWS)) {
                let block = self.left.block([top, first], [height.max(4 * ROWS), depth]);
                // SAFETY: a part holds the block, and the strips lie inside the tile.
                unsafe {
                    let (left, left_step) = match is_across {
                        true => (Rows { start: block.start.cast(), pitch: 1 }, block.strides[1]),
                        false => (block.rows(self.part(Part::Left), staging), 1),
                    };
                    let (sums, depth, ahead) = (sums.from(top, 0), slab.shape[0], right.pitch.wrapping_mul(8));
                    let strip = Strip { left, left_step, right, sums, depth, panels: 0, panel_step, ahead, stage };
                    self.strips(strip, [block.shape[0], columns], self.kernels.vectors);
                }
            }
        }
    }

    /// Covers `rows × columns` with register tiles. A whole panel has this many `vectors`.
    unsafe fn strips(&self, whole: Strip<T>, [rows, columns]: [usize; 2], vectors: usize) {
        let (lanes, mut row) = (self.kernels.lanes, 0);
        let (panels, rest) = (columns.div_ceil(lanes) / vectors, columns.div_ceil(lanes) % vectors);
        while row < rows {
            // Eight rows go faster as two fours than as a six and a two.
            let height = match rows - row {
                4 | 5 | 8 => 4,
                ROWS.. => ROWS,
                left => left.min(2),
            };
            let mut strip = Strip { left: whole.left.from(row, 0), sums: whole.sums.from(row, 0), panels, ..whole };
            // SAFETY: the strips lie inside the tile, whose rows hold whole vectors.
            unsafe {
                if panels > 0 {
                    (self.kernels.strip)(height, vectors)(&strip);
                }
                (strip.right, strip.panels) = (strip.right.from(0, panels * strip.panel_step), 1);
                strip.sums = strip.sums.from(0, panels * vectors * lanes);
                for part in [2, 1].into_iter().filter(|part| rest & part != 0) {
                    (self.kernels.strip)(height, part)(&strip);
                    (strip.right, strip.sums) = (strip.right.from(0, part * lanes), strip.sums.from(0, part * lanes));
                }
            }
            row += height;
        }
    }

    /// Runs [`Method::Streamed`]. The current block's sums stay in memory while a few rows of the right factor at a
    /// time are swept across all columns.
    unsafe fn streamed(&self, sums: Rows<T>) {
        let ([rows, terms], all) = (self.left.shape, self.right.shape[1]);
        let columns = all - all % self.kernels.lanes;
        let vectors = if rows <= 2 { 4 } else { self.kernels.vectors };
        let (panel_step, staging) = (vectors * self.kernels.lanes, self.part(Part::Staging));
        // The block's sums lie after the rows that are widened, if any are.
        let (widened, pitch) = (self.part::<T>(Part::Right), padded::<T>(columns));
        let block = Rows { start: widened.wrapping_add(SLICE * pitch), pitch: pitch as isize };
        // SAFETY: the parts hold these blocks, each of which is written before it is read.
        unsafe {
            let row_of = |rows: Rows<T>, row: usize| slice::from_raw_parts_mut(rows.from(row, 0).start, columns);
            block.start.write_bytes(0, rows * pitch);
            (0..rows).for_each(|row| sums.from(row, 0).start.write_bytes(0, columns));
            for first in (0..terms).step_by(MATMUL_BLOCK) {
                let left = self.left.block([0, first], [rows, MATMUL_BLOCK]).rows(self.part(Part::Left), staging);
                for term in (first..terms.min(first + MATMUL_BLOCK)).step_by(SLICE) {
                    let slice = self.right.block([term, 0], [SLICE, columns]);
                    let (left, right, depth) =
                        (left.from(0, term - first), slice.rows(widened, staging), slice.shape[0]);
                    let (ahead, stage) = (right.pitch.wrapping_mul(SLICE as isize), Stage::WithinBlock);
                    let strip =
                        Strip { left, left_step: 1, right, sums: block, depth, panels: 0, panel_step, ahead, stage };
                    self.strips(strip, [rows, columns], vectors);
                }
                for row in 0..rows {
                    for (sum, block) in row_of(sums, row).iter_mut().zip(row_of(block, row)) {
                        *sum = sum.add(std::mem::replace(block, T::ZERO));
                    }
                }
            }
            (0..rows).flat_map(|row| row_of(sums, row)).for_each(|sum| *sum = sum.canonical());
            if columns < all {
                self.packed(self.right.block([0, columns], [terms, all]), sums.from(0, columns));
            }
        }
    }

    /// Computes one row of the tile.
    unsafe fn inner(&self, row: usize, sums: *mut T) {
        let (by_column, group, staging) =
            (self.right.transposed(), self.kernels.inner_products, self.part(Part::Staging));
        let [columns, terms] = by_column.shape;
        // SAFETY: a part holds one group of columns, and all blocks lie inside the tile.
        unsafe {
            let left = Rows { pitch: 0, ..self.left.block([row, 0], [1, terms]).rows(self.part(Part::Left), staging) };
            if columns < group {
                for column in 0..columns {
                    let right = by_column.block([column, 0], [1, terms]).rows(self.part(Part::Right), staging);
                    sums.add(column).write(self.dot(left.start, right.start, terms).canonical());
                }
                return;
            }
            // The last group overlaps the one before.
            for first in (0..columns).step_by(group).map(|first| first.min(columns - group)) {
                let right = by_column.block([first, 0], [group, terms]).rows(self.part(Part::Right), staging);
                let (mut totals, mut block) = ([T::ZERO; MOST_INNER], [T::ZERO; MOST_INNER]);
                for term in (0..terms).step_by(MATMUL_BLOCK) {
                    let depth = MATMUL_BLOCK.min(terms - term);
                    (self.kernels.inner)(
                        Inner { left: left.from(0, term), right: right.from(0, term), depth },
                        &mut block,
                    );
                    totals.iter_mut().zip(block).for_each(|(total, block)| *total = total.add(block));
                }
                (0..group).for_each(|at| sums.add(first + at).write(totals[at].canonical()));
            }
        }
    }

    /// The inner product of at most one chunk of packed terms. Its blocks are independent, so they share vectors.
    unsafe fn dot(&self, left: *mut T, right: *mut T, terms: usize) -> T {
        let (group, whole) = (self.kernels.inner_products, terms / MATMUL_BLOCK);
        let [left, right] = [left, right].map(|start| Rows { start, pitch: MATMUL_BLOCK as isize });
        let (mut blocks, mut done) = ([T::ZERO; MATMUL_CHUNK / MATMUL_BLOCK + MOST_INNER], 0);
        // SAFETY: all blocks lie inside the terms.
        unsafe {
            while done < whole && whole >= group {
                let first = done.min(whole - group);
                let sums = blocks[first..].first_chunk_mut().expect("there is room after the last block");
                (self.kernels.inner)(
                    Inner { left: left.from(first, 0), right: right.from(first, 0), depth: MATMUL_BLOCK },
                    sums,
                );
                done = first + group;
            }
            for (at, sum) in blocks.iter_mut().enumerate().take(terms.div_ceil(MATMUL_BLOCK)).skip(done) {
                let len = MATMUL_BLOCK.min(terms - at * MATMUL_BLOCK);
                let [left, right] = [left, right].map(|rows| slice::from_raw_parts(rows.from(at, 0).start, len));
                *sum = (self.kernels.serial)(left, right);
            }
        }
        blocks[..terms.div_ceil(MATMUL_BLOCK)].iter().fold(T::ZERO, |sum, &block| sum.add(block))
    }
}
