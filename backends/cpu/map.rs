//! Elementwise ops and copies: threads share pieces that suit the cache.

use super::{machine::Reader, pool::Pool};
use crate::{
    ir::Map,
    plan::{Axis, Nest, count, locate},
};

/// Elements in one piece, where all operands run the same way.
const RUN: usize = 2048;

/// The side of a tile, where an operand is transposed. A tile goes through a packed buffer, so that
/// each side is touched in whole cache lines, once, whatever its strides.
const TILE: usize = 64;

pub(super) fn run(op: &Map<'_>, pool: &Pool) {
    let mut nest = Nest::of_map(op);
    let total = count(&nest.outer);
    let reader = |capacity: usize| Reader::new(op.values.function, op.values.sources, 1, capacity.min(total));
    let piece = |reader: &mut Reader<'_>, axes: &[Axis], start, range| {
        // SAFETY: pieces lie inside the views and share no element of the destination, which a source
        // reads only at the index that writes it.
        unsafe {
            let values = reader.read(axes, start, range);
            reader.write(op.dst, values);
        }
    };

    #[cfg(test)]
    crate::probe::reach(if nest.first_transposed_axis().is_some() { "map in tiles" } else { "map in runs" });
    let Some(axis) = nest.first_transposed_axis() else {
        return pool.share(total.div_ceil(RUN), RUN, &|pieces| {
            let mut reader = reader(RUN);
            pieces.for_each(|at| piece(&mut reader, &nest.outer, nest.start, at * RUN..total.min((at + 1) * RUN)));
        });
    };

    nest.outer[1..=axis].rotate_right(1);
    let (row, rows, batches) = (nest.outer[0], nest.outer[1], &nest.outer[2..]);
    let width = row.size.min(TILE * TILE / rows.size.min(TILE));
    let height = rows.size.min(TILE * TILE / width);
    let (across, down) = (row.size.div_ceil(width), rows.size.div_ceil(height));
    pool.share(across * down * count(batches), width * height, &|tiles| {
        let mut reader = reader(width * height);
        for tile in tiles {
            let (left, top) = (tile % across * width, tile / across % down * height);
            let start =
                locate(batches, nest.start, tile / across / down).step(row.strides, left).step(rows.strides, top);
            let sides =
                [Axis { size: width.min(row.size - left), ..row }, Axis { size: height.min(rows.size - top), ..rows }];
            piece(&mut reader, &sides, start, 0..count(&sides));
        }
    });
}
