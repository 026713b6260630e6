//! Plans one step of a pass of the radix sort, with a workgroup for each tile of keys.

use super::{
    Pattern, Planner,
    params::{CARRIED, MOVES_KEYS},
    parts::{Access, Operands, Work},
};
use crate::{
    base::error::Result,
    ir::RadixPass,
    plan::{Axis, Cursor, DST, Nest},
};

impl<'a> Planner<'a, '_> {
    pub(super) fn radix_pass(&mut self, op: &RadixPass<'a>) -> Result<()> {
        let ([rows, len], is_counting) = ([0, 1].map(|dim| op.keys.layout().shape()[dim]), op.ends.bytes() == 0);
        let strides = |dst: usize, keys: usize| Cursor::default().with(DST, dst as isize).with(1, keys as isize);
        let nest = Nest {
            start: Cursor::default(),
            outer: [Axis {
                size: rows,
                strides: strides(if is_counting { op.tiles() * RadixPass::BINS } else { len }, len),
            }][..]
                .into(),
            inner: [Axis { size: len, strides: strides(1, 1) }][..].into(),
            chunk: RadixPass::TILE,
            per_chunk: strides(if is_counting { RadixPass::BINS } else { 0 }, 0),
        };
        let (pattern, lists) = match is_counting {
            true => (Pattern::RadixCount, &[][..]),
            false => {
                (Pattern::RadixScatter { has_subgroups: self.limits.has_subgroups }, &[op.ends, op.order, op.moved][..])
            }
        };
        let buffers = [op.dst.buffer(), op.keys.buffer()].into_iter().chain(lists.iter().copied());
        let windows = buffers.map(|buffer| self.whole(buffer)).collect::<Result<Vec<_>>>()?;
        let operands = Operands::of_map(Access::of(op.dst), [Access::of(op.keys)], op.digit);
        let work = Work {
            kernel: operands.kernel(pattern, 1, |_| false),
            items: rows * op.tiles(),
            per_group: 1,
            // Ranking a key takes about as long as a few maps of it.
            terms: 4 * nest.terms(),
            nest,
            flags: if op.order.bytes() > 0 { CARRIED } else { 0 } | if op.moved.bytes() > 0 { MOVES_KEYS } else { 0 },
        };
        self.launch(&operands, &windows, 0, work)
    }
}
