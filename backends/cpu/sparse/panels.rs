//! Cache blocking for a sparse product: a small dense operand that is read many times over is packed into narrow panels
//! first, as a dense product's is.

use crate::backends::cpu::{
    Cpu,
    cache::CACHE_LINE,
    copy::copy,
    memory::{self, Memory, Shared},
    simd::{Isa, with_isa},
};
use crate::base::seam::seam;
use crate::{
    ir::SparseProduct,
    plan::{Axis, Nest},
};

/// The most bytes that are packed, so that they stay in the second-level caches.
const MOST: usize = 1 << 20;

/// An operand of up to this many bytes stays in the first-level cache without packing.
const FIRST_LEVEL: usize = 32 << 10;

/// How often a row must be selected, on average, to pay for packing it.
const REUSE: usize = 8;

/// What fetching one row of a panel costs, in elements of a packed loop.
const LINE_COST: usize = 64;

pub(super) struct Panels {
    memory: Memory,
    /// The whole panels, each as wide as two vectors or one cache line, and then the columns that are left.
    pub nests: Vec<Nest>,
}

impl Panels {
    /// Packs the dense operand, or returns `None` if that would not pay. `nest` is the first round's.
    pub(super) fn pack<S: Copy + Send>(op: &SparseProduct<'_>, nest: &Nest, cpu: &Cpu) -> Option<Self> {
        let &[columns] = &nest.inner[..] else { return None };
        let (rows, per_row, per_column) =
            (op.dense.layout().shape()[op.dim], nest.per_chunk.0[1], columns.strides.0[1]);
        let line = with_isa!(cpu.simd, I => CACHE_LINE.max(2 * size_of::<<I as Isa>::Vector<f32>>()));
        let (bytes, width) = (rows.checked_mul(columns.size)?.checked_mul(size_of::<S>())?, line / size_of::<S>());
        let is_packed = per_row == columns.size as isize && (columns.size == 1 || per_column == 1);
        if !(1..=MOST).contains(&bytes)
            || op.rounds[0].terms < REUSE * rows
            || nest.outer.iter().any(|axis| axis.strides.0[1] != 0)
            || (is_packed && (columns.size <= width || bytes <= FIRST_LEVEL))
        {
            return None;
        }
        seam!(path(format_args!("sparse panels, whole ones: {}", columns.size >= width)));
        let (mut panels, whole) = (Self { memory: Memory::new(bytes).ok()?, nests: Vec::new() }, columns.size / width);
        for (first, width, count) in [(0, width, whole), (whole * width, columns.size % width, 1)] {
            if width == 0 || count == 0 {
                continue;
            }
            let start = nest.start.step(columns.strides, first);
            let (dst, src) = (panels.start::<S>(), memory::start::<S>(op.dense.buffer()));
            cpu.pool.share(rows, count * LINE_COST, &|part| {
                let (dst, src) = (&dst, &src);
                for panel in 0..count {
                    let from = start.0[1] + (panel * width) as isize * per_column + part.start as isize * per_row;
                    let to = (first + panel * width) * rows + part.start * width;
                    let loops = [(width, 1, per_column), (part.len(), width as isize, per_row)];
                    // SAFETY: these rows and columns exist, there is room for all, and their places are this task's.
                    unsafe {
                        copy(
                            cpu.simd,
                            dst.0.add(to),
                            src.0.offset(from),
                            if width == 1 { [loops[1], loops[0]] } else { loops },
                        );
                    }
                }
            });
            let inner = [
                Axis { size: width, strides: columns.strides.with(1, 1) },
                Axis { size: count, strides: columns.strides.times(width).with(1, (width * rows) as isize) },
            ];
            let (start, per_chunk) = (start.with(1, (first * rows) as isize), nest.per_chunk.with(1, width as isize));
            panels.nests.push(Nest { start, inner: inner[..].into(), per_chunk, ..nest.clone() });
        }
        Some(panels)
    }

    pub(super) fn start<S>(&self) -> Shared<S> {
        Shared(self.memory.start.0.cast())
    }
}
