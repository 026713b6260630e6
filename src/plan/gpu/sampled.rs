//! Plans a sampled product, in which a few neighbouring threads take the lanes of each entry's sum.

use super::{
    Pattern, Planner,
    kernel::CELL_BYTES,
    params,
    parts::{Access, Operands, Work},
};
use crate::{
    base::{
        error::Result,
        numerics::{CHUNK, LANES},
    },
    ir::Sampled,
    plan::{Axis, Cursor, DST, Nest},
};

/// The fewest threads for one entry. They fill a sector, and leave a workgroup no more entries than it has threads.
const FEWEST_LANES: usize = 8;

impl<'a> Planner<'a, '_> {
    /// The outer loops are the entries, and then the rows of each factor, which the kernel steps along by its lists.
    pub(super) fn sampled(&mut self, op: &Sampled<'a>) -> Result<()> {
        let (count, depth) = (op.dst.layout().numel(), op.factors[0].layout().shape()[1]);
        let (mut windows, mut start, mut along_terms) =
            (vec![self.whole(op.dst.buffer())?], Cursor::default(), Cursor::default());
        let mut outer = vec![Axis { size: count, strides: Cursor::default().with(DST, 1) }];
        for (place, factor) in (1..).zip(op.factors) {
            let (layout, size) = (factor.layout(), factor.dtype().size());
            windows.push(self.window("a factor", factor.buffer(), self.cover(layout.span(), size))?);
            start.0[place] = (layout.offset() - windows[place].bytes.start / size) as isize;
            along_terms.0[place] = layout.strides()[1];
            outer.push(Axis { size: 1, strides: Cursor::default().with(place, layout.strides()[0]) });
        }
        windows.extend([self.whole(op.rows[0])?, self.whole(op.rows[1])?]);
        let inner = [Axis { size: depth, strides: along_terms }][..].into();
        let nest = Nest { start, outer: outer.into(), inner, chunk: CHUNK, per_chunk: Cursor::default() };
        let operands = Operands {
            finish: Some(op.finish),
            ..Operands::of_map(Access::of(op.dst), op.factors.map(Access::of), op.term)
        };
        let lanes = depth.next_power_of_two().clamp(FEWEST_LANES, LANES);
        let work = Work {
            kernel: operands.kernel(Pattern::Sampled, 1, |_| false),
            items: count,
            per_group: CELL_BYTES / op.term.program.result().size() / lanes,
            terms: nest.terms(),
            nest,
            flags: params::shift(lanes),
        };
        self.launch(&operands, &windows, 0, work)
    }
}
