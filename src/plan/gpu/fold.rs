//! Plans reductions, scans and formulas over rows.

use super::{
    GROUP, KernelKey, MAX_UNROLLED_STEPS, Pattern, Planner, WIDE, is_packed,
    kernel::CELL_BYTES,
    params::{self, ACROSS, CARRIED, EXCLUSIVE, TOTALS},
    parts::{Access, Arrange, Operands, Work},
    staging::Stage,
};
use crate::{
    base::{
        error::Result,
        layout::Layout,
        numerics::{LANES, SCAN_BLOCK},
    },
    ir::{Fold, Function, Reduce, Scan, Sums},
    plan::{DST, EXTRA, Nest, count},
};

/// The fewest terms in all for which a reduction uses vector loads. Fewer do not repay compiling a second kernel.
const MIN_PACKED: usize = 1 << 12;

/// The elements of a row that one thread holds, unless the row is too long for that.
const ELEMENTS_PER_THREAD: usize = 8;

fn operands<'a, 'b>(fold: &'b Fold<'a>) -> Operands<'a, 'b> {
    let sources = fold.terms.sources.iter().map(Access::of_source);
    Operands { finish: Some(fold.finish), ..Operands::of_map(Access::of(fold.dst), sources, fold.terms.function) }
}

fn folding(kernel: KernelKey, nest: Nest, per_group: usize, flags: usize) -> Work {
    let flags = flags | if nest.outputs_are_closer() { ACROSS } else { 0 };
    let outputs_per_item = if kernel.across { kernel.width } else { 1 };
    Work {
        kernel,
        items: count(&nest.outer) * nest.chunks() / outputs_per_item,
        per_group,
        terms: nest.terms(),
        nest,
        flags,
    }
}

/// Chooses a reduction's vector width: how many neighbouring terms or outputs a thread takes at once. Also returns, by
/// place, which operands can read them in one load.
fn packing(operands: &Operands<'_, '_>, nest: &Nest) -> (usize, [bool; EXTRA]) {
    let (loops, mut packed) = (
        if nest.outputs_are_closer() { [&nest.outer, &nest.inner] } else { [&nest.inner, &nest.outer] },
        [false; EXTRA],
    );
    let sources = || operands.places().filter(|&(place, access)| place != DST && access.buffer.is_some());
    let width = (WIDE / sources().map(|(_, access)| access.size).max().unwrap_or(WIDE)).min(4);
    for (place, access) in sources() {
        let others = loops[0][1..].iter().chain(loops[1]).map(|axis| axis.strides).chain([nest.start]);
        packed[place] = access.size * width >= 4 && is_packed(place, width, &loops[0][0], others);
    }
    let is_worthwhile =
        count(&nest.outer) * count(&nest.inner) >= MIN_PACKED && operands.term.program.steps() <= MAX_UNROLLED_STEPS;
    match is_worthwhile && loops[0][0].size.is_multiple_of(width) && packed.contains(&true) {
        true => (width, packed),
        false => (1, [false; EXTRA]),
    }
}

impl<'a> Planner<'a, '_> {
    pub(super) fn reduce(&mut self, reduce: &Reduce<'a>) -> Result<()> {
        let (operands, nest) =
            (Operands { neutral: reduce.neutral, ..operands(&reduce.fold) }, Nest::of_reduce(reduce));
        let in_lanes = self.limits.gpu_shaped && count(&nest.inner).min(nest.chunk) > LANES;
        let pattern =
            if in_lanes { Pattern::ReduceLanes(reduce.combine) } else { Pattern::ReduceSerial(reduce.combine) };
        self.fold(&reduce.fold, &operands, nest, &|operands, nest| {
            let (width, packed) = packing(operands, &nest);
            let across = width > 1 && nest.outputs_are_closer();
            let kernel = KernelKey { across, ..operands.kernel(pattern, width, |place| packed[place]) };
            let abreast = if across { 1 } else { width };
            folding(kernel, nest, if in_lanes { GROUP / LANES * abreast } else { GROUP }, 0)
        })
    }

    pub(super) fn scan(&mut self, scan: &Scan<'a>) -> Result<()> {
        let carries = Some(Access::new(scan.carries, scan.fold.terms.function.program.result()));
        let gives = match scan.gives {
            Sums::Inclusive => 0,
            Sums::Exclusive => EXCLUSIVE,
            Sums::Totals => TOTALS,
        };
        let flags = gives | if scan.carries.bytes() > 0 { CARRIED } else { 0 };
        let arrange = |operands: &Operands<'_, '_>, nest: Nest| {
            if scan.span == SCAN_BLOCK {
                return folding(operands.kernel(Pattern::Scan, 1, |_| false), nest, GROUP, flags);
            }
            // A workgroup takes more short rows, but few enough for each row's threads to fill a sector.
            let cells = count(&nest.inner).next_power_of_two().clamp(2 * SCAN_BLOCK, scan.span);
            let per_group = CELL_BYTES / operands.term.program.result().size() / cells;
            folding(operands.kernel(Pattern::ScanTiled, 1, |_| false), nest, per_group, flags | params::shift(cells))
        };
        self.fold(
            &scan.fold,
            &Operands { carries, combine: scan.combine, ..operands(&scan.fold) },
            Nest::of_scan(scan),
            &arrange,
        )
    }

    pub(super) fn rows(&mut self, fold: &Fold<'a>) -> Result<()> {
        let (len, is_elementwise) = (fold.terms.shape[fold.dims[0]], fold.is_elementwise());
        let each = (len.next_power_of_two() / GROUP).max(ELEMENTS_PER_THREAD);
        let threads = (len.next_power_of_two() / each).max(LANES);
        self.fold(fold, &operands(fold), Nest::of_rows(fold, len, is_elementwise), &|operands, nest| Work {
            kernel: operands.kernel(Pattern::Rows { each, is_elementwise }, 1, |_| false),
            items: count(&nest.outer),
            per_group: GROUP / threads,
            terms: nest.terms(),
            nest,
            flags: params::shift(threads),
        })
    }

    /// Plans a reduction, a scan or rows. If any source exceeds a binding, the terms are staged in scratch memory. So are a
    /// scan's results, if they exceed one.
    fn fold(&mut self, fold: &Fold<'a>, operands: &Operands<'a, '_>, nest: Nest, arrange: Arrange<'_>) -> Result<()> {
        let is_scan = operands.carries.is_some();
        let staged_dst = (is_scan && self.exceeds_binding(&nest, DST, operands.dst)).then_some(fold.dst);
        let staged_source =
            (1..).zip(&operands.sources).position(|(place, &access)| self.exceeds_binding(&nest, place, access));
        if staged_dst.is_none() && staged_source.is_none() {
            return self.dense(operands, nest, arrange);
        }
        let sources = 1..1 + operands.sources.len();
        let stages = [
            staged_source.map(|_| Stage { places: sources, function: operands.term }),
            staged_dst.map(|dst| Stage { places: DST..DST + 1, function: Function::identity(dst.dtype()) }),
        ];
        let same = Function::identity(operands.term.program.result());
        let term = if staged_source.is_some() { same } else { operands.term };
        let stages: Vec<_> = stages.into_iter().flatten().collect();
        staged_dst.into_iter().for_each(|dst| self.note_copy(dst));
        self.staged(operands, term, &stages, nest, arrange)?;
        let Some(source) = staged_source else { return Ok(()) };
        // Report the copy by the shape of the staged terms, which may have more elements than that source.
        let is_moved = |dim: usize| fold.terms.sources.iter().any(|source| source.layout().strides()[dim] != 0);
        let stored: Vec<_> =
            (0..).zip(fold.terms.shape).map(|(dim, &size)| if is_moved(dim) { size } else { 1 }).collect();
        let layouts = [fold.terms.sources[source].layout().clone(), Layout::of(&stored)?];
        self.plan.copies.push((same.program.result(), layouts));
        Ok(())
    }
}
