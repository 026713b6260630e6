//! Plans an elementwise op or a copy.

use super::{
    GROUP, MAX_UNROLLED_STEPS, Pattern, Planner, WIDE, is_packed,
    parts::{Access, Operands, Work, split},
};
use crate::{
    base::error::Result,
    ir::Map,
    plan::{Axis, EXTRA, Nest, count},
};

/// How many packs (vectors of neighbouring elements) one thread of a software driver takes, which is enough to pay
/// for the thread.
const SOFTWARE_RUN: usize = 16;

/// The longest program with a maths function that still gets vector loads. It admits `exp`, `tanh`, `sigmoid` or `erf`.
const MAX_WIDE_STEPS: usize = 192;

/// The shortest side for which a transpose is tiled. A narrower one would leave most of a tile idle.
const MIN_TILED: usize = 8;

/// The shortest inner loop whose remainder is peeled into a second launch, so that the rest can use vector loads.
const MIN_PEELED: usize = 1 << 16;

impl<'a> Planner<'a, '_> {
    pub(super) fn map(&mut self, map: &Map<'a>) -> Result<()> {
        let sources = map.values.sources.iter().map(Access::of_source);
        self.elementwise(&Operands::of_map(Access::of(map.dst), sources, map.values.function), Nest::of_map(map))
    }

    pub(super) fn elementwise(&mut self, operands: &Operands<'a, '_>, nest: Nest) -> Result<()> {
        let (gpu_shaped, gpu_run) = (self.limits.gpu_shaped, self.limits.tiles.run);
        let arrange = |operands: &Operands<'_, '_>, nest: Nest| match tiled_axis(operands, &nest).filter(|_| gpu_shaped)
        {
            Some(axis) => tiles(operands, nest, axis),
            None => runs(operands, nest, gpu_shaped, gpu_run),
        };
        let (size, width) = (nest.outer[0].size, widest(operands, gpu_shaped));
        if size >= MIN_PEELED && !size.is_multiple_of(width) && packed(operands, &nest, width).contains(&true) {
            return split(&nest, 0, size - size % width)
                .into_iter()
                .try_for_each(|part| self.dense(operands, part, &arrange));
        }
        self.dense(operands, nest, &arrange)
    }
}

/// The most elements that a thread takes at once. A plain copy may take more than 4, since it has little code to
/// unroll.
///
/// Each element repeats a maths function's code, and wide loads repay that only on a GPU, for a short function in f32.
fn widest(operands: &Operands<'_, '_>, gpu_shaped: bool) -> usize {
    let sizes = || operands.places().filter(|(_, access)| access.buffer.is_some()).map(|(_, access)| access.size);
    let (program, least, greatest) = (&operands.term.program, sizes().min().unwrap_or(1), sizes().max().unwrap_or(1));
    // On a GPU the widest elements must fit one access too, as long as the narrowest then still fill a word.
    let most = WIDE / if gpu_shaped && WIDE / greatest * least >= 4 { greatest } else { least };
    match program.steps() {
        1 => most,
        steps if program.calls().any(|(_, dtype)| !gpu_shaped || dtype.size() > 4 || steps > MAX_WIDE_STEPS) => 1,
        _ => most.min(4),
    }
}

/// By place, whether the innermost loop can be taken in packs of `width`.
fn packed(operands: &Operands<'_, '_>, nest: &Nest, width: usize) -> [bool; EXTRA] {
    let mut packed = [false; EXTRA];
    for (place, Access { buffer, size, .. }) in operands.places() {
        let starts = nest.outer[1..].iter().map(|axis| axis.strides).chain([nest.start]);
        packed[place] =
            buffer.is_some() && (4..=WIDE).contains(&(size * width)) && is_packed(place, width, &nest.outer[0], starts);
    }
    packed
}

/// The loop to tile together with the innermost one: that in which the first transposed source has its smallest stride.
fn tiled_axis(operands: &Operands<'_, '_>, nest: &Nest) -> Option<usize> {
    let axis = (0..operands.sources.len()).find_map(|source| transposed_along(operands, nest, source))?;
    (nest.outer[0].size.min(nest.outer[axis].size) >= MIN_TILED).then_some(axis)
}

fn transposed_along(operands: &Operands<'_, '_>, nest: &Nest, source: usize) -> Option<usize> {
    operands.sources.get(source)?.buffer.and_then(|_| nest.transposed_axis(1 + source))
}

/// Plans the `map` kernel. The nest's inner loop is the innermost one: its size counts packs, and its strides one
/// element.
fn runs(operands: &Operands<'_, '_>, mut nest: Nest, gpu_shaped: bool, gpu_run: usize) -> Work {
    let Axis { size, strides } = nest.outer[0];
    let is_worthwhile = |&width: &usize| size.is_multiple_of(width) && packed(operands, &nest, width).contains(&true);
    let widest = widest(operands, gpu_shaped);
    let width = [widest, 4].into_iter().filter(|&width| width <= widest).find(is_worthwhile).unwrap_or(1);
    let packed = packed(operands, &nest, width);
    let run = match gpu_shaped {
        true if operands.term.program.steps() > MAX_UNROLLED_STEPS => 1,
        true => gpu_run,
        false => SOFTWARE_RUN,
    };
    let (transposed, terms) = (nest.first_transposed_axis(), nest.terms());

    let (packs, per_pack) = (size / width, strides.times(width).with(EXTRA, 1));
    let threads = packs.div_ceil(run);
    // On a GPU neighbouring threads take neighbouring packs. On a CPU each thread takes its own stretch.
    let (per_thread, per_step) = if gpu_shaped { (1, threads) } else { (run, 1) };
    nest.outer[0] = Axis { size: threads, strides: per_pack.times(per_thread) };
    nest.inner[0] = Axis { size: packs, strides };
    nest.per_chunk = per_pack.times(per_step);
    if let Some(axis) = transposed.filter(|_| !gpu_shaped) {
        // Threads then read side by side while each writes a stretch: a tile without a barrier.
        nest.outer[..=axis].rotate_right(1);
    }
    let kernel = operands.kernel(Pattern::Map { run }, width, |place| width > 1 && packed[place]);
    Work { kernel, items: count(&nest.outer), per_group: GROUP, terms, nest, flags: 0 }
}

/// Plans `transpose`, where each workgroup takes a tile of the first two outer loops.
fn tiles(operands: &Operands<'_, '_>, mut nest: Nest, axis: usize) -> Work {
    let transposed = std::array::from_fn(|source| transposed_along(operands, &nest, source) == Some(axis));
    let kernel = operands.kernel(Pattern::Transpose { transposed }, 1, |_| false);
    let side = kernel.tile();
    nest.outer[1..=axis].rotate_right(1);
    for (axis, in_tile) in nest.outer.iter_mut().zip([side + 1, 1]) {
        axis.strides = axis.strides.with(EXTRA, in_tile as isize);
    }
    let items = nest.outer[0].size.div_ceil(side) * nest.outer[1].size.div_ceil(side) * count(&nest.outer[2..]);
    Work { kernel, terms: nest.terms(), nest, items, per_group: 1, flags: 0 }
}
