//! Plans a dense product.

use super::{
    GROUP, Pattern, Planner,
    kernel::{MATMUL_TILE, PATCH},
    params::{LEFT_ALONG_TERMS, RIGHT_ALONG_TERMS},
    parts::{Access, Operands, Work},
    staging::Stage,
};
use crate::{
    base::error::Result,
    ir::{Function, Matmul, View},
    plan::{Axis, Nest, count},
};

impl<'a> Planner<'a, '_> {
    pub(super) fn matmul(&mut self, matmul: &Matmul<'a>) -> Result<()> {
        let (nest, gpu_shaped) = (Nest::of_matmul(matmul), self.limits.gpu_shaped);
        let operands = Operands {
            finish: Some(matmul.finish),
            ..Operands::of_map(Access::of(matmul.dst), matmul.operands.map(Access::of), matmul.widen)
        };
        let arrange = |operands: &Operands<'_, '_>, nest: Nest| {
            let (n, m, k) = (nest.outer[0], nest.outer[1], nest.inner[0]);
            let is_tiled = gpu_shaped && m.size.min(n.size) >= MATMUL_TILE / 4;
            let (pattern, side, per_group) = match is_tiled {
                true => (Pattern::MatmulTiled { is_fused: matmul.is_fused }, MATMUL_TILE, 1),
                false => (Pattern::MatmulDirect { is_fused: matmul.is_fused }, PATCH, GROUP),
            };
            let is_along_terms = |place: usize, other: Axis| k.strides.0[place].abs() < other.strides.0[place].abs();
            let flags = if is_along_terms(1, m) { LEFT_ALONG_TERMS } else { 0 }
                | if is_along_terms(2, n) { RIGHT_ALONG_TERMS } else { 0 };
            let items = n.size.div_ceil(side) * m.size.div_ceil(side) * count(&nest.outer[2..]) * nest.chunks();
            // A tile or a patch takes as long where it hangs over the edge.
            let terms = items.saturating_mul(side * side * k.size.min(nest.chunk));
            Work { kernel: operands.kernel(pattern, 1, |_| false), nest, items, per_group, terms, flags }
        };
        let staged = [0, 1]
            .map(|side| self.exceeds_binding(&nest, 1 + side, operands.sources[side]).then_some(matmul.operands[side]));
        let stage = |(place, view): (usize, Option<View<'_>>)| {
            Some(Stage { places: place..place + 1, function: Function::identity(view?.dtype()) })
        };
        let stages: Vec<_> = (1..).zip(staged).filter_map(stage).collect();
        if stages.is_empty() {
            return self.dense(&operands, nest, &arrange);
        }
        staged.into_iter().rev().flatten().for_each(|factor| self.note_copy(factor));
        self.staged(&operands, matmul.widen, &stages, nest, &arrange)
    }
}
