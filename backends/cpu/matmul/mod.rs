//! Dense products, which the CPU executor runs for each `Matmul` op. This file picks a method for the shape and the
//! strides, and shares tiles of the result among the threads. The structure is that of BLIS (Van Zee and van de Geijn,
//! 2015): packed panels, cache blocks and a register tile. The order of each sum is fixed, so none of these choices
//! changes a bit.

mod kernels;
mod matrix;
mod tile;

pub(super) use self::tile::SCRATCH_BYTES;
use self::{
    kernels::{Kernels, ROWS, Rounding},
    matrix::Matrix,
    tile::{Method, PACKED_BYTES, SUMS_BYTES, Tile},
};
use super::{
    Cpu,
    memory::{self, Memory, Shared},
    pool::{self, TASK},
    primitives,
    vector::Lane,
};
use crate::{
    base::dtype::DType,
    ir::{Matmul, Primitive},
    plan::{Axis, Cursor, DST, Nest, count, locate},
};

/// The most rows for [`Method::Streamed`], and the fewest bytes in a row of the right factor.
const FEW_ROWS: usize = 2 * ROWS;
const LONG_ROW: usize = 512;

/// The fewest terms in a packed block, which is enough to pay for loading and storing its sums.
const DEPTH: usize = 512;

/// How many multiplications cost as much as one element of a plain loop.
const PRODUCTS_PER_ELEMENT: usize = 8;

/// A product as a thread sees it. With the factors swapped and transposed, it gives the same bits.
#[derive(Clone, Copy)]
struct Product {
    rows: Axis,
    columns: Axis,
    terms: Axis,
    /// The places of the left and the right factor in a [`Cursor`].
    places: [usize; 2],
}

pub(super) fn run<T: Lane>(op: &Matmul<'_>, cpu: &Cpu, scratch: &Memory) {
    let (nest, views) = (Nest::of_matmul(op), [op.dst, op.operands[0], op.operands[1]]);
    let rounding = match op.operands.map(|factor| factor.dtype()) {
        [DType::F16, DType::F16] => Rounding::Either,
        _ if op.is_fused => Rounding::Fused,
        _ => Rounding::Twice,
    };
    let kernels = Kernels::<T>::new(cpu.simd, rounding);
    let given = Product { columns: nest.outer[0], rows: nest.outer[1], terms: nest.inner[0], places: [1, 2] };
    let (product, method) = given.plan(&kernels);
    let (Product { rows, columns, terms, places: [left, right] }, batches) = (product, &nest.outer[2..]);

    let (chunks, depth) = (nest.chunks(), terms.size.min(nest.chunk));
    let [height, width] = product.tile(method, &kernels, depth, count(batches) * chunks, cpu.pool.threads());
    let (down, across) = (rows.size.div_ceil(height), columns.size.div_ceil(width));
    let cast = |from: DType, to: DType| {
        (from.size() != to.size()).then(|| primitives::kernel(cpu.simd, Primitive::Cast, from, to))
    };
    let [dst, first, second] = views.map(|view| view.dtype());
    let (casts, sizes) =
        ([cast(T::DTYPE, dst), cast(first, T::DTYPE), cast(second, T::DTYPE)], [dst, first, second].map(DType::size));
    let buffers = views.map(|view| memory::start::<u8>(view.buffer()));
    let matrix = |place: usize, at: Cursor, axes: [Axis; 2]| {
        let (size, cast) = (sizes[place], casts[place]);
        let Shared(buffer) = buffers[place];
        let (shape, strides) = (axes.map(|axis| axis.size), axes.map(|axis| axis.strides.0[place]));
        Matrix {
            start: buffer.wrapping_offset(at.0[place] * size as isize),
            size,
            shape,
            strides,
            cast,
            simd: cpu.simd,
        }
    };

    cpu.pool.share(down * across * chunks * count(batches), cost([height, width], depth), &|tiles| {
        let scratch = scratch.start.0.wrapping_add(pool::thread_number() * SCRATCH_BYTES);
        for tile in tiles {
            let (row, column) = (tile % down * height, tile / down % across * width);
            let (chunk, batch) = (tile / down / across % chunks, tile / down / across / chunks);
            let (at, first) = (locate(batches, nest.start, batch).step(nest.per_chunk, chunk), chunk * nest.chunk);
            let tile = Tile {
                left: matrix(left, at, [rows, terms]).block([row, first], [height, depth]),
                right: matrix(right, at, [terms, columns]).block([first, column], [depth, width]),
                dst: matrix(DST, at, [rows, columns]).block([row, column], [height, width]),
                kernels: &kernels,
                scratch,
            };
            // SAFETY: the blocks lie inside their views, and this tile of this chunk is this thread's alone.
            unsafe { tile.run(method) };
        }
    });
}

/// What a tile costs, in elements of a plain loop.
fn cost([height, width]: [usize; 2], depth: usize) -> usize {
    height * width * depth / PRODUCTS_PER_ELEMENT + (height + width) * depth + height * width + 64
}

impl Product {
    /// This product or its transpose, whichever is faster, and the method for it.
    fn plan<T>(self, kernels: &Kernels<T>) -> (Self, Method) {
        let transposed = Self { rows: self.columns, columns: self.rows, places: [2, 1], ..self };
        let both = if self.rows.size <= self.columns.size { [self, transposed] } else { [transposed, self] };
        let flat = both[0];
        if flat.rows.size <= 2 && (flat.columns.size == 1 || flat.is_along_terms(1, flat.columns)) {
            return (flat, Method::Inner);
        }
        let best = if transposed.time(kernels) < self.time(kernels) { transposed } else { self };
        let is_streamed = best.rows.size <= FEW_ROWS
            && best.columns.strides.0[best.places[1]] == 1
            && best.columns.size * size_of::<T>() >= LONG_ROW;
        (best, if is_streamed { Method::Streamed } else { Method::Packed })
    }

    /// Whether the left (0) or the right (1) factor has a smaller stride along the terms than along `other`.
    fn is_along_terms(&self, side: usize, other: Axis) -> bool {
        let distance = |axis: Axis| axis.strides.0[self.places[side]].unsigned_abs();
        other.size == 1 || distance(self.terms) < distance(other)
    }

    /// An estimate of the cycles, from the vector operations and from the elements that must be transposed.
    fn time<T>(&self, kernels: &Kernels<T>) -> f32 {
        let [m, n, k] = [self.rows, self.columns, self.terms].map(|axis| axis.size as f32);
        let is_one_panel = self.columns.size <= kernels.vectors * kernels.lanes;
        let left = if is_one_panel || self.is_along_terms(0, self.rows) { 0.0 } else { 0.3 };
        let right = if self.is_along_terms(1, self.columns) { 0.3 } else { 0.1 };
        let dst = if self.columns.strides.0[DST] == 1 { 0.0 } else { 0.5 };
        m * k * (0.5 * (n / kernels.lanes as f32).ceil() + left) + n * k * right + m * n * dst
    }

    /// The rows and columns of a tile: as large as the caches allow, unless that leaves threads without enough to do.
    /// There are `copies` of the product, for the batches and the chunks.
    fn tile<T>(&self, method: Method, kernels: &Kernels<T>, depth: usize, copies: usize, threads: usize) -> [usize; 2] {
        let (size, shape) = (size_of::<T>(), [self.rows.size, self.columns.size]);
        let units = [ROWS, if method == Method::Packed { kernels.vectors } else { 4 } * kernels.lanes];
        // Streaming gains from long rows, so there each thread has one tile. Otherwise a few even out the threads'
        // speeds.
        let (widest, wanted) = match method {
            Method::Packed => (PACKED_BYTES / DEPTH / size, 4 * threads),
            Method::Streamed => (SUMS_BYTES / 8 / size / shape[0].max(4), threads),
            Method::Inner => (1024, 4 * threads),
        };
        let extent = |dim: usize, parts: usize| shape[dim].div_ceil(parts).next_multiple_of(units[dim]).min(shape[dim]);
        let mut parts = [1, shape[1].div_ceil(widest)];
        parts[0] = shape[0].div_ceil(SUMS_BYTES / size / matrix::padded::<T>(extent(1, parts[1])));
        loop {
            let (tile @ [height, width], tiles) =
                ([0, 1].map(|dim| extent(dim, parts[dim])), copies * parts[0] * parts[1]);
            let is_enough =
                threads == 1 || (tiles >= wanted && (tiles.is_multiple_of(threads) || tiles >= 8 * threads));
            // Cutting the rows means packing the right factor again, and cutting the columns only reading the left
            // again.
            let dim = usize::from(method != Method::Packed || (2 * width > height && width > 2 * units[1]));
            if is_enough || cost(tile, depth) < 2 * TASK || tile[dim] <= 2 * units[dim] {
                return tile;
            }
            parts[dim] += 1;
        }
    }
}
