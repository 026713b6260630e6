//! Elementwise ops and copies: threads share pieces that suit the cache.

use std::ops::Range;

use super::{Cpu, blocks::LONG, cache::finish_streaming, pool::TASK, strided::Reader};
use crate::base::seam::seam;
use crate::{
    ir::{Map, Source},
    plan::{Axis, Cursor, Nest, count, locate},
};

/// The elements in one piece of work, when no operand is transposed.
const RUN: usize = 4096;

/// The bytes of a tile, and of one of its rows, where an operand is transposed. A tile goes through a packed buffer in
/// the first-level cache. It is small, so that the next one's prefetches overlap with writing this one.
const TILE_BYTES: usize = 32 << 10;
const TILE_ROW_BYTES: usize = 1024;

/// The smallest destination that gets non-temporal stores, since it would not stay in the cache anyway.
const STREAMED: usize = 24 << 20;

/// Computes a range of the elements of some loops, which start at a cursor.
type Assign<'a> = &'a mut dyn FnMut(&[Axis], Cursor, Range<usize>);

pub(super) fn run(op: &Map<'_>, cpu: &Cpu) {
    let mut nest = Nest::of_map(op);
    let (total, size, cost) = (count(&nest.outer), op.dst.dtype().size(), super::cost(op.values.function));
    let views = || op.values.sources.iter().filter_map(Source::view);
    let streams = total * size >= STREAMED && views().all(|view| !view.shares_buffer(op.dst.buffer()));
    // `piece` gives each piece's loops, its start and its range of them.
    let share = |pieces: usize, len: usize, piece: &(dyn Fn(usize, Assign<'_>) + Sync)| {
        // A task has a few pieces if there are enough, since they share a reader.
        let cost = (len * cost).min(TASK / (pieces / cpu.pool.threads() / 4).clamp(1, 8));
        cpu.pool.share(pieces, cost, &|pieces| {
            let mut reader = Reader::new(op.values, len, cpu.simd);
            for at in pieces {
                // SAFETY: pieces lie inside the views and share no element of the destination, which a source
                // reads only at the index that writes it.
                piece(at, &mut |axes, start, range| unsafe { reader.assign(op.dst, axes, start, range, streams) });
            }
            if streams {
                finish_streaming();
            }
        });
    };

    seam!(path(if nest.first_transposed_axis().is_some() { "map in tiles" } else { "map in runs" }));
    let Some(axis) = nest.first_transposed_axis() else {
        // A piece is some whole rows or part of one, so that an operand that is broadcast over them is read where it
        // lies.
        let row = nest.outer[0].size;
        let (span, len) = match row {
            RUN.. => (row, RUN),
            LONG.. => (total, RUN / row * row),
            _ => (total, RUN),
        };
        let per_span = span.div_ceil(len);
        return share(total / span * per_span, len.min(span), &|at, assign| {
            let (first, column) = (at / per_span * span, at % per_span * len);
            assign(&nest.outer, nest.start, first + column..first + span.min(column + len));
        });
    };

    nest.outer[1..=axis].rotate_right(1);
    let (row, rows, batches) = (nest.outer[0], nest.outer[1], &nest.outer[2..]);
    let widest = views().map(|view| view.dtype().size()).fold(size, usize::max).max(4);
    // With several sources, the results need a buffer too.
    let (area, side) = (TILE_BYTES / widest / op.values.sources.len().clamp(1, 2), TILE_ROW_BYTES / widest);
    let width = row.size.min(side.max(area / rows.size));
    let height = rows.size.min(area / width);
    let (across, down) = (row.size.div_ceil(width), rows.size.div_ceil(height));
    share(across * down * count(batches), width * height, &|tile, assign| {
        let (top, left) = (tile % down * height, tile / down % across * width);
        let start = locate(batches, nest.start, tile / across / down).step(row.strides, left).step(rows.strides, top);
        let sides =
            [Axis { size: width.min(row.size - left), ..row }, Axis { size: height.min(rows.size - top), ..rows }];
        assign(&sides, start, 0..count(&sides));
    });
}
