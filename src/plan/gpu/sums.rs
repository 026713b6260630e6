//! Plans reductions, scans and dense products.

use super::{
    GROUP, Pattern, Planner,
    kernel::{MATMUL_TILE, PATCH},
    parts::{Operands, Work},
};
use crate::{
    error::Result,
    ir::{Buffer, Fold, Matmul, Reduce, Scan, Source},
    numerics::LANES,
    plan::{Nest, count},
};

/// The flags of `fold`: neighbouring threads take neighbouring outputs; a running sum stops before its
/// own term; there are carries.
const ACROSS: i64 = 1;
const EXCLUSIVE: i64 = 2;
const CARRIED: i64 = 4;

/// The flags of `matmul_tiled`: the left or the right operand is closer together along its terms.
const ALONG_TERMS: [i64; 2] = [1, 2];

fn operands<'a, 'b>(fold: &'b Fold<'a>, carries: Option<&'a Buffer>, neutral: u64) -> Operands<'a, 'b> {
    Operands {
        dst: fold.dst,
        sources: fold.terms.sources,
        carries,
        term: fold.terms.function,
        finish: Some(fold.finish),
        neutral,
    }
}

fn folding(operands: &Operands<'_, '_>, pattern: Pattern, nest: Nest, per_group: usize, flags: i64) -> Work {
    let flags = flags | if nest.outputs_are_closer() { ACROSS } else { 0 };
    Work {
        kernel: operands.kernel(pattern, 1, |_| false),
        items: count(&nest.outer) * nest.chunks(),
        per_group,
        nest,
        flags,
    }
}

impl<'a> Planner<'a> {
    pub(super) fn reduce(&mut self, reduce: &Reduce<'a>) -> Result<()> {
        let (operands, nest) = (operands(&reduce.fold, None, reduce.neutral), Nest::of_reduce(reduce));
        let (pattern, per_group) = if self.limits.gpu_shaped && count(&nest.inner).min(nest.chunk) > LANES {
            (Pattern::ReduceLanes(reduce.combine), GROUP / LANES)
        } else {
            (Pattern::ReduceSerial(reduce.combine), GROUP)
        };
        self.dense(&operands, nest, &|nest| folding(&operands, pattern, nest, per_group, 0))
    }

    pub(super) fn scan(&mut self, scan: &Scan<'a>) -> Result<()> {
        let operands = operands(&scan.fold, Some(scan.carries), 0);
        let flags = if scan.exclusive { EXCLUSIVE } else { 0 } | if scan.carries.bytes() > 0 { CARRIED } else { 0 };
        self.dense(&operands, Nest::of_scan(scan), &|nest| folding(&operands, Pattern::Scan, nest, GROUP, flags))
    }

    pub(super) fn matmul(&mut self, matmul: &Matmul<'a>) -> Result<()> {
        let (sources, gpu_shaped) = (matmul.operands.map(Source::View), self.limits.gpu_shaped);
        let operands = Operands {
            dst: matmul.dst,
            sources: &sources,
            carries: None,
            term: matmul.widen,
            finish: Some(matmul.finish),
            neutral: 0,
        };
        self.dense(&operands, Nest::of_matmul(matmul), &|nest| {
            let (n, m, k) = (nest.outer[0], nest.outer[1], nest.inner[0]);
            let is_tiled = gpu_shaped && m.size.min(n.size) >= MATMUL_TILE / 4;
            let (pattern, side, per_group) =
                if is_tiled { (Pattern::MatmulTiled, MATMUL_TILE, 1) } else { (Pattern::MatmulDirect, PATCH, GROUP) };
            let along_terms = |place: usize, other: isize| {
                if k.strides.0[place].abs() < other.abs() { ALONG_TERMS[place - 1] } else { 0 }
            };
            let flags = along_terms(1, m.strides.0[1]) | along_terms(2, n.strides.0[2]);
            let items = n.size.div_ceil(side) * m.size.div_ceil(side) * count(&nest.outer[2..]) * nest.chunks();
            Work { kernel: operands.kernel(pattern, 1, |_| false), nest, items, per_group, flags }
        })
    }
}
