//! Dense products. A thread takes a tile of the result, packs both operands one block of terms at a
//! time, and keeps a few rows and columns of block sums in registers.

use std::slice;

use super::{
    machine::{Reader, Writer},
    pool::Pool,
    simd::vectorised,
};
use crate::{
    ir::{Matmul, Source},
    numerics::{MATMUL_BLOCK, Number},
    plan::{Axis, Nest, count, locate},
};

/// A tile's packed rows fit the first-level cache, and its sums the second.
const TILE_ROWS: usize = 96;
const TILE_COLUMNS: usize = 256;

/// Six rows of two 256-bit registers leave just enough of the sixteen for the operands.
const ROWS: usize = 6;
const PANEL_BYTES: usize = 64;

pub(super) fn run<T: Number>(op: &Matmul<'_>, pool: &Pool) {
    let nest = Nest::of_matmul(op);
    let (n, m, batches, k) = (nest.outer[0], nest.outer[1], &nest.outer[2..], nest.inner[0]);
    let (height, width, depth) = (m.size.min(TILE_ROWS), n.size.min(TILE_COLUMNS), k.size.min(MATMUL_BLOCK));
    let (across, down, chunks) = (n.size.div_ceil(width), m.size.div_ceil(height), nest.chunks());
    let sources = op.operands.map(Source::View);
    let part = |axis: Axis, first: usize, most: usize| Axis { size: most.min(axis.size - first), ..axis };

    pool.share(across * down * chunks * count(batches), height * width * k.size.min(nest.chunk), &|tiles| {
        let mut left = Reader::new(op.widen, &sources[..1], 1, height * depth);
        let mut right = Reader::new(op.widen, &sources[1..], 2, depth * width.min(PANEL_BYTES / size_of::<T>()));
        let mut writer = Writer::new(op.finish, op.dst, height * width);
        let mut sums = vec![T::ZERO; height * width];
        for tile in tiles {
            let (column, row, chunk) =
                (tile % across * width, tile / across % down * height, tile / across / down % chunks);
            let start =
                locate(batches, nest.start, tile / across / down / chunks).step(n.strides, column).step(m.strides, row);
            let (columns, rows) = (part(n, column, width), part(m, row, height));
            let sums = &mut sums[..rows.size * columns.size];
            sums.fill(T::ZERO);

            for first in (chunk * nest.chunk..k.size.min((chunk + 1) * nest.chunk)).step_by(MATMUL_BLOCK) {
                let (terms, start) = (part(k, first, MATMUL_BLOCK), start.step(k.strides, first));
                // SAFETY: the block lies inside an operand that nothing writes, and `T` is its widened dtype. Each
                // result is done with before its reader reads again.
                let pack = |reader: &mut Reader<'_>, axes: [Axis; 2], start| unsafe {
                    slice::from_raw_parts(reader.read(&axes, start, 0..count(&axes)).cast::<T>(), count(&axes))
                };
                let a = pack(&mut left, [terms, rows], start);
                let mut done = 0;
                while done < columns.size {
                    let (size, multiply): (_, Panel<T>) = match columns.size - done {
                        16.. if PANEL_BYTES / size_of::<T>() == 16 => (16, panel::<T, 16>),
                        8.. => (8, panel::<T, 8>),
                        4.. => (4, panel::<T, 4>),
                        _ => (1, panel::<T, 1>),
                    };
                    let b = pack(&mut right, [Axis { size, ..n }, terms], start.step(n.strides, done));
                    multiply(a, b, &mut sums[done..], columns.size);
                    done += size;
                }
            }
            // SAFETY: this tile of this chunk is this thread's alone.
            unsafe { writer.write(&[columns, rows], start.step(nest.per_chunk, chunk), 0, sums) };
        }
    });
}

type Panel<T> = fn(&[T], &[T], &mut [T], usize);

/// Adds row-major `a × b`, where `b` has `W` columns, to the rows of `sums`, which lie `pitch` apart.
fn panel<T: Number, const W: usize>(a: &[T], b: &[T], sums: &mut [T], pitch: usize) {
    let (b, _) = b.as_chunks::<W>();
    let rows = a.len() / b.len();
    vectorised(
        #[inline(always)]
        || {
            let mut row = 0;
            while row < rows {
                let (a, sums) = (&a[row * b.len()..], &mut sums[row * pitch..]);
                row += match rows - row {
                    ROWS.. => block::<T, ROWS, W>(a, b, sums, pitch),
                    2.. => block::<T, 2, W>(a, b, sums, pitch),
                    _ => block::<T, 1, W>(a, b, sums, pitch),
                };
            }
        },
    );
}

/// Does the first `R` rows, and returns `R`.
#[inline(always)]
fn block<T: Number, const R: usize, const W: usize>(a: &[T], b: &[[T; W]], sums: &mut [T], pitch: usize) -> usize {
    #[cfg(test)]
    crate::probe::reach(format_args!("matmul of {R} rows and {W} columns"));
    assert!(a.len() >= R * b.len());
    let mut block = [[T::ZERO; W]; R];
    for (term, factors) in b.iter().enumerate() {
        for (row, block) in block.iter_mut().enumerate() {
            // SAFETY: checked above.
            let a = unsafe { *a.get_unchecked(row * b.len() + term) };
            for lane in 0..W {
                block[lane] = block[lane].add(a.mul(factors[lane]));
            }
        }
    }
    for (row, block) in block.into_iter().enumerate() {
        let sums = &mut sums[row * pitch..][..W];
        for lane in 0..W {
            sums[lane] = sums[lane].add(block[lane]);
        }
    }
    R
}
