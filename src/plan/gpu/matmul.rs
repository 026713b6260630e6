//! Plans a dense product.

use super::{
    GROUP, Limits, Method, Pattern, Planner,
    kernel::{NARROW_BYTES, THIN_DEPTH_BYTES},
    params::{self, LEFT_ALONG_TERMS, RIGHT_ALONG_TERMS},
    parts::{Access, Operands, Work},
    staging::Stage,
};
use crate::{
    base::{dtype::DType, error::Result, numerics::MATMUL_BLOCK},
    ir::{Function, Matmul, View},
    plan::{Axis, Nest, count},
};

/// The side of a thread's patch, unless the product is large.
const SMALL_PATCH: usize = 4;

/// The fewest rows and columns of a tiled product.
const MIN_TILED: usize = 16;

/// A product with up to this many rows is thin, unless its tiles are enough to fill a GPU.
const MAX_THIN: usize = 32;
const ENOUGH_TILES: usize = 512;

/// The fewest threads at work in a workgroup of a thin product, and the fewest terms for each.
const MIN_THIN_THREADS: usize = 32;
const MIN_THIN_TERMS: usize = 8;

/// The method for a product of `m` rows and `n` columns, and a number of others like it, each with `k` terms in a chunk.
fn method(limits: &Limits, [m, n, k]: [usize; 3], others: usize) -> Method {
    let (tile, blocks) = (SMALL_PATCH * GROUP.isqrt(), k.div_ceil(MATMUL_BLOCK));
    let fills_a_group = k >= MIN_THIN_TERMS && n.saturating_mul(blocks) >= MIN_THIN_THREADS;
    let has_few_tiles = m <= MAX_THIN && blocks > 1 && n.div_ceil(tile).saturating_mul(others) < ENOUGH_TILES;
    match limits.gpu_shaped {
        true if m <= n && fills_a_group && (m < MIN_TILED || has_few_tiles) => Method::Thin,
        true if m.min(n) >= MIN_TILED => Method::Tiled,
        _ => Method::Direct,
    }
}

/// The rows, the columns and the terms in a chunk, and how many such products there are.
fn sizes(nest: &Nest) -> ([usize; 3], usize) {
    (
        [nest.outer[1].size, nest.outer[0].size, nest.inner[0].size.min(nest.chunk)],
        count(&nest.outer[2..]) * nest.chunks(),
    )
}

fn arranged(limits: &Limits, is_fused: bool, operands: &Operands<'_, '_>, nest: Nest) -> Work {
    let ((shape @ [m, n, k], others), size) = (sizes(&nest), operands.term.program.result().size());
    let method = method(limits, shape, others);
    let largest = if size == 4 { limits.tiles.patch } else { SMALL_PATCH };
    // The rows of a thread's patch, the rows and columns of one work item, and how many items a workgroup takes.
    let (patch, [down, across], per_group) = match method {
        // A software driver spends its time on loads, of which a larger patch needs fewer.
        Method::Direct if m.min(n) >= largest * GROUP.isqrt() => (largest, [largest; 2], GROUP),
        Method::Direct => (SMALL_PATCH, [SMALL_PATCH; 2], GROUP),
        Method::Tiled => {
            let patch = if m.min(n) >= largest * GROUP.isqrt() { largest } else { SMALL_PATCH };
            (patch, [patch * GROUP.isqrt(); 2], 1)
        }
        Method::Thin => {
            let patch = if m == 1 { 1 } else { THIN_DEPTH_BYTES / size };
            let fewest_columns = (limits.tiles.thin / operands.sources[1].size).min(n.next_power_of_two());
            let blocks = k.div_ceil(MATMUL_BLOCK).next_power_of_two().min(GROUP / fewest_columns);
            (patch, [patch, GROUP / blocks.min(NARROW_BYTES / THIN_DEPTH_BYTES / patch)], 1)
        }
    };
    // A factor with one row or column lies along the terms, whatever its strides.
    let is_along_terms = |place: usize, other: Axis| {
        other.size == 1 || nest.inner[0].strides.0[place].abs() < other.strides.0[place].abs()
    };
    let flags = if is_along_terms(1, nest.outer[1]) { LEFT_ALONG_TERMS } else { 0 }
        | if is_along_terms(2, nest.outer[0]) { RIGHT_ALONG_TERMS } else { 0 }
        | params::shift(across);
    let items = n.div_ceil(across) * m.div_ceil(down) * others;
    // An item takes as long where it hangs over the edge.
    let terms = (items as u64).saturating_mul((across * k * if method == Method::Thin { 1 } else { down }) as u64);
    Work {
        kernel: operands.kernel(Pattern::Matmul { method, patch, is_fused }, 1, |_| false),
        nest,
        items,
        per_group,
        terms,
        flags,
    }
}

impl<'a> Planner<'a, '_> {
    pub(super) fn matmul(&mut self, matmul: &Matmul<'a>) -> Result<()> {
        let (mut nest, mut factors, limits) = (Nest::of_matmul(matmul), matmul.operands, self.limits);
        // A product with few columns runs as its transpose, which has few rows.
        let ([m, n, k], others) = sizes(&nest);
        if n < m && method(&limits, [n, m, k], others) == Method::Thin {
            nest.outer.swap(0, 1);
            factors.swap(0, 1);
            let strides = nest.outer.iter_mut().chain(&mut nest.inner).map(|axis| &mut axis.strides);
            strides.chain([&mut nest.start]).for_each(|cursor| cursor.0.swap(1, 2));
        }
        let operands = Operands {
            finish: Some(matmul.finish),
            ..Operands::of_map(Access::of(matmul.dst), factors.map(Access::of), matmul.widen)
        };
        // The product of two f16 values is exact in f32, so fusing it changes no bit.
        let is_fused = matmul.is_fused || (limits.has_fma && factors.map(|factor| factor.dtype()) == [DType::F16; 2]);
        let arrange = |operands: &Operands<'_, '_>, nest| arranged(&limits, is_fused, operands, nest);
        let staged =
            [0, 1].map(|side| self.exceeds_binding(&nest, 1 + side, operands.sources[side]).then_some(factors[side]));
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
