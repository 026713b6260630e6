//! Plans a strided copy.

use smallvec::SmallVec;

use super::{
    GROUP, Kernel, Planner, WIDE, Window, aligned,
    kernel::{RUNS, TILE},
};
use crate::{
    error::Result,
    ir::StridedCopy,
    layout::{MAX_RANK, span},
    plan::{Axis, Loops},
};

/// Kernels number their threads in 32 bits.
const MAX_ELEMENTS: usize = 1 << 30;

/// A narrower transpose would leave most of a tile idle.
const MIN_TILED: usize = 8;

/// A shorter run of adjacent elements is not worth a second launch for its last few.
const MIN_PEELED: usize = 1 << 16;

type Params = SmallVec<[i64; 48]>;

impl<'a> Planner<'a> {
    pub(super) fn copy(&mut self, copy: &StridedCopy<'a>) -> Result<()> {
        self.copy_part(copy, Loops::new(copy))
    }

    /// Splits `loops` until each part fits the device, and launches the parts.
    fn copy_part(&mut self, copy: &StridedCopy<'a>, mut loops: Loops) -> Result<()> {
        let size = copy.dtype.size();
        let cover = |start, stride: fn(&Axis) -> isize| {
            self.cover(span(start, loops.axes.iter().map(|axis| (axis.size, stride(axis)))), size)
        };
        let (dst, src) = (cover(loops.dst, |axis| axis.dst), cover(loops.src, |axis| axis.src));
        let halve = |stride: fn(&Axis) -> isize| {
            let reach = |axis: &Axis| (axis.size - 1) * stride(axis).unsigned_abs();
            let axis = (0..loops.axes.len()).max_by_key(|&axis| reach(&loops.axes[axis])).unwrap_or(0);
            // A power of two keeps the second part as well aligned as the first.
            (axis, loops.axes[axis].size.next_power_of_two() / 2)
        };
        let Axis { size: inner, .. } = loops.axes[0];
        let width = WIDE / size;
        let cut = if dst.len() > self.limits.window_bytes || loops.count() > MAX_ELEMENTS {
            Some(halve(|axis| axis.dst))
        } else if src.len() > self.limits.window_bytes {
            Some(halve(|axis| axis.src))
        } else if inner >= MIN_PEELED && !inner.is_multiple_of(width) && starts_aligned(&loops, width) {
            Some((0, inner - inner % width))
        } else {
            None
        };
        if let Some((axis, at)) = cut {
            return split(loops, axis, at).into_iter().try_for_each(|part| self.copy_part(copy, part));
        }

        loops.dst -= (dst.start / size) as isize;
        loops.src -= (src.start / size) as isize;
        let windows =
            [Window { buffer: copy.dst.buffer(), bytes: dst }, Window { buffer: copy.src.buffer(), bytes: src }];
        let tiled = loops.transposed_axis().filter(|&axis| inner.min(loops.axes[axis].size) >= MIN_TILED);
        let (kernel, params, groups) = match tiled {
            Some(axis) if self.limits.gpu_shaped => tiles(loops, axis, size),
            _ => runs(loops, size, self.limits.gpu_shaped),
        };
        self.launch(kernel, &windows, &params, groups)
    }
}

fn split(mut head: Loops, axis: usize, at: usize) -> [Loops; 2] {
    let mut tail = head.clone();
    head.axes[axis].size = at;
    tail.axes[axis].size -= at;
    tail.dst += at as isize * tail.axes[axis].dst;
    tail.src += at as isize * tail.axes[axis].src;
    [head, tail]
}

/// Whether each pass of the innermost loop is over adjacent elements from a multiple of `width`, on
/// both sides. Every outer stride counts: an aligned first batch says nothing about the second.
fn starts_aligned(loops: &Loops, width: usize) -> bool {
    let outer = loops.axes[1..].iter().flat_map(|axis| [axis.dst, axis.src]);
    (loops.axes[0].dst, loops.axes[0].src) == (1, 1) && aligned(width, outer.chain([loops.dst, loops.src]))
}

/// Recounts `loops` in the widest units whose alignment is proved, and gives their size.
fn widen(loops: &mut Loops, size: usize) -> usize {
    let mut unit = size;
    while unit < WIDE && loops.axes[0].size.is_multiple_of(2) && starts_aligned(loops, 2) {
        loops.axes[0].size /= 2;
        for axis in &mut loops.axes[1..] {
            (axis.dst, axis.src) = (axis.dst / 2, axis.src / 2);
        }
        (loops.dst, loops.src) = (loops.dst / 2, loops.src / 2);
        unit *= 2;
    }
    unit
}

/// A kernel's `Step`: a size, then the change in destination, in source and in the innermost index.
fn step(size: usize, axis: Axis, times: usize, innermost: bool) -> [i64; 4] {
    let times = times as i64;
    [
        size as i64,
        (axis.dst as i64).wrapping_mul(times),
        (axis.src as i64).wrapping_mul(times),
        if innermost { times } else { 0 },
    ]
}

/// Ends `params` with the loops that threads or workgroups are spread over.
fn with_steps(mut params: Params, steps: &[[i64; 4]]) -> Params {
    params.extend(steps.iter().copied().flatten());
    params.resize(params.len() + 4 * (MAX_RANK - steps.len()), 0);
    params
}

/// Plans `copy`, where each thread takes a run of units from the innermost loop.
fn runs(mut loops: Loops, size: usize, gpu_shaped: bool) -> (Kernel, Params, usize) {
    let unit = widen(&mut loops, size);
    let inner = loops.axes[0];
    let run = RUNS[usize::from(!gpu_shaped)];
    let lanes = inner.size.div_ceil(run);
    // On a GPU neighbouring threads take neighbouring units. On a CPU each thread takes its own stretch.
    let (lane_step, run_step) = if gpu_shaped { (1, lanes) } else { (run, 1) };

    let mut steps: SmallVec<[_; MAX_RANK]> = loops.axes.iter().map(|&axis| step(axis.size, axis, 1, false)).collect();
    steps[0] = step(lanes, inner, lane_step, true);
    if let Some(axis) = loops.transposed_axis().filter(|_| !gpu_shaped) {
        // Threads then read side by side while each writes a stretch: a tile without a barrier.
        steps[..=axis].rotate_right(1);
    }
    let threads = loops.count() / inner.size * lanes;
    let mut params = Params::from_slice(&[threads as i64, steps.len() as i64, loops.dst as i64, loops.src as i64]);
    params.extend(step(inner.size, inner, run_step, true));
    (Kernel::Copy { unit, run }, with_steps(params, &steps), threads.div_ceil(GROUP))
}

/// Plans `transpose`, where each workgroup takes a tile of the innermost loop and `axis`.
fn tiles(mut loops: Loops, axis: usize, unit: usize) -> (Kernel, Params, usize) {
    loops.axes[1..=axis].rotate_right(1);
    let (tiled, outer) = loops.axes.split_at(2);
    let groups = tiled.iter().map(|axis| axis.size.div_ceil(TILE)).chain(outer.iter().map(|axis| axis.size)).product();
    let steps: SmallVec<[_; MAX_RANK]> = loops.axes.iter().map(|&axis| step(axis.size, axis, 1, false)).collect();
    let params = Params::from_slice(&[groups as i64, steps.len() as i64, loops.dst as i64, loops.src as i64]);
    (Kernel::Transpose { unit }, with_steps(params, &steps), groups)
}
