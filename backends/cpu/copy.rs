//! Strided copy: two loops are cut into blocks that suit the cache, and threads share the blocks.

use std::mem::MaybeUninit;

use super::{
    memory::{self, Shared},
    pool::Pool,
};
use crate::{
    ir::StridedCopy,
    plan::{Axis, Loops},
};

/// Elements in one task: enough to hide the cost of handing it out.
const TASK: usize = 1 << 16;

/// The side of a transposed tile, which stays in the first-level cache.
const TILE: usize = 64;

/// A loop this short is better left outside a long one.
const SHORT: usize = 8;

/// `T` is an unsigned integer of the element's size.
pub(super) fn run<T: Copy + Send>(op: &StridedCopy<'_>, pool: &Pool) {
    let mut loops = Loops::new(op);
    let transposed = loops.transposed_axis();
    match transposed {
        Some(axis) => loops.axes[1..=axis].rotate_right(1),
        None if loops.axes.len() == 1 => loops.axes.push(Axis::ONCE),
        None => {}
    }
    let (inner, outer) = (loops.axes[0], loops.axes[1]);
    let tiled = transposed.is_some() && inner.size.min(outer.size) >= SHORT;
    let block = if tiled {
        [TILE, TILE]
    } else if transposed.is_some() || inner.size < SHORT {
        // One side passes over the block several times, so it too must stay in the cache.
        let width = inner.size.min(TILE * TILE / outer.size.min(TILE));
        [width, TILE * TILE / width]
    } else {
        [inner.size.min(TASK), TASK / inner.size.min(TASK)]
    };
    let grid = [inner.size.div_ceil(block[0]), outer.size.div_ceil(block[1])];
    let blocks = loops.count() / (inner.size * outer.size) * grid[0] * grid[1];
    let per_task = blocks.div_ceil(loops.count().div_ceil(TASK));

    let buffers: &(Shared<T>, Shared<T>) = &(memory::start(op.dst.buffer()), memory::start(op.src.buffer()));
    pool.run(blocks.div_ceil(per_task), &|task| {
        let (Shared(dst), Shared(src)) = *buffers;
        for mut number in task * per_task..blocks.min((task + 1) * per_task) {
            let (mut to, mut from, mut sides) = (loops.dst, loops.src, [inner, outer]);
            for (at, axis) in loops.axes.iter().enumerate() {
                let (count, side) = if at < 2 { (grid[at], block[at]) } else { (axis.size, 1) };
                let index = number % count * side;
                number /= count;
                to += index as isize * axis.dst;
                from += index as isize * axis.src;
                if at < 2 {
                    sides[at].size = side.min(axis.size - index);
                }
            }
            // SAFETY: the block lies inside both views, which lie inside different buffers, and no
            // two blocks share an element of the destination.
            unsafe {
                let (dst, src) = (dst.offset(to), src.offset(from));
                match sides {
                    [inner, outer] if tiled => tile(dst, src, inner, outer),
                    [inner, outer] if inner.size < SHORT.min(outer.size) => rows(dst, src, outer, inner),
                    [inner, outer] => rows(dst, src, inner, outer),
                }
            }
        }
    });
}

/// # Safety
/// Every element of the two loops is readable from `src` and writable from `dst`, and the two are disjoint.
#[inline(always)]
unsafe fn rows<T: Copy>(dst: *mut T, src: *const T, inner: Axis, outer: Axis) {
    for row in 0..outer.size as isize {
        // SAFETY: each pointer is to an element of the loops.
        unsafe {
            let (dst, src) = (dst.offset(row * outer.dst), src.offset(row * outer.src));
            let each = |to: isize, from: isize| {
                (0..inner.size as isize).for_each(|at| dst.offset(at * to).write(src.offset(at * from).read()));
            };
            // With constant strides, the compiler makes a vector loop of each.
            match (inner.dst, inner.src) {
                (1, 1) => dst.copy_from_nonoverlapping(src, inner.size),
                (1, 0) => each(1, 0),
                (1, -1) => each(1, -1),
                (to, from) => each(to, from),
            }
        }
    }
}

/// Goes through a small buffer, so that each side is touched in whole cache lines, once. A direct
/// tile would evict itself when a stride is a multiple of the page size.
///
/// # Safety
/// As for [`rows`], and neither loop is longer than [`TILE`].
unsafe fn tile<T: Copy>(dst: *mut T, src: *const T, inner: Axis, outer: Axis) {
    // One cache line of padding spreads a column of the buffer over the cache's sets.
    const PITCH: usize = TILE + 16;
    let mut staged = [const { MaybeUninit::<T>::uninit() }; TILE * PITCH];
    let staged = staged.as_mut_ptr().cast::<T>();
    // SAFETY: both passes place element (inner, outer) at `inner * PITCH + outer`, inside the buffer.
    unsafe {
        rows(staged, src, Axis { dst: 1, ..outer }, Axis { dst: PITCH as isize, ..inner });
        rows(dst, staged, Axis { src: PITCH as isize, ..inner }, Axis { src: 1, ..outer });
    }
}
