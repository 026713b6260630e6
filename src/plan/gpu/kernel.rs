//! Describes the library's own kernels, each of which exists under the same name in `shaders/` and in `kernels/`.

use std::sync::Arc;

use smallvec::SmallVec;

use super::params::{OWN_SCALARS, SPARSE_ARGUMENTS};
use crate::{
    base::{
        dtype::DType,
        numerics::{BLOCK, LANES, MATMUL_BLOCK},
    },
    ir::{MAX_SOURCES, Primitive, Program},
};

/// Threads in a workgroup: the most that every WebGPU device has.
pub(crate) const GROUP: usize = 256;

/// The number of bins in `histogram`. One counter per bin and thread fills WebGPU's 16 KiB of shared memory.
pub(crate) const BINS: usize = 16;

/// The side of a transposed tile.
const TILE: usize = 32;

/// The side of the square of a dense product that one thread computes. `MATMUL_TILE` is the same for a workgroup.
pub(super) const PATCH: usize = 4;
pub(super) const MATMUL_TILE: usize = PATCH * GROUP.isqrt();

/// How many products or entries a workgroup of a sparse product stages at a time.
pub(super) const STAGE: usize = 1024;

/// The shared memory that every WebGPU device has.
const SHARED_BYTES: usize = 16 << 10;

/// The bytes that the banks of shared memory serve in one pass.
const BANK_BYTES: usize = 128;

/// Everything that a kernel's compiled code depends on. Sizes, strides and scalars are passed at run time instead.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelKey {
    pub pattern: Pattern,
    /// The program that computes a term from the leading sources. A dense product applies it to each factor separately.
    pub term: Arc<Program>,
    /// The program that is applied to each sum, if the kernel sums.
    pub finish: Option<Arc<Program>>,
    /// How many neighbouring elements a thread takes at once.
    pub width: usize,
    /// Whether a reduction's `width` elements belong to neighbouring outputs. Otherwise they are neighbouring terms of
    /// one.
    pub across: bool,
    pub dst: Operand,
    /// `None` for a position, which has no buffer.
    pub sources: SmallVec<[Option<Operand>; 6]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pattern {
    /// Any elementwise op or copy. Each thread takes up to `run` packs of the innermost loop.
    Map {
        run: usize,
    },
    /// A map whose `transposed` sources are read through tiles of shared memory, so that all loads and stores coalesce.
    Transpose {
        transposed: [bool; MAX_SOURCES],
    },
    /// One thread per chunk of a reduction.
    ReduceSerial(Primitive),
    /// One thread per lane of a chunk.
    ReduceLanes(Primitive),
    Scan,
    /// A dense product with one thread per patch, which reads its operands from global memory.
    MatmulDirect {
        is_fused: bool,
    },
    /// A dense product with one workgroup per tile, which stages its operands in shared memory.
    MatmulTiled {
        is_fused: bool,
    },
    Indexed,
    Search,
    Histogram,
    /// Sparse product with threads spread over the dense columns. If `staged`, as on a GPU, the entries go through
    /// shared memory.
    SparseColumns {
        staged: bool,
    },
    /// Sparse product with threads spread over the entries, for few columns.
    SparseStream,
    /// Sums consecutive rows, such as the partial sums of a long row.
    SparseMerge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    /// The size of an element, in bytes.
    pub size: usize,
    /// Whether a thread's elements are one aligned load or store.
    pub packed: bool,
    /// Whether the kernel writes to its buffer.
    pub written: bool,
    /// Which of the launch's windows it lies in. A source that is the destination itself shares window 0,
    /// since Metal forbids two writable bindings of the same elements.
    pub window: usize,
}

impl Pattern {
    /// How many extra windows and scalars the pattern takes, after those of its operands and programs.
    fn extras(self) -> (usize, usize) {
        match self {
            Self::Scan => (1, 0),
            Self::Histogram => (1, 1),
            Self::SparseMerge => (3, SPARSE_ARGUMENTS),
            Self::SparseColumns { .. } | Self::SparseStream => (5, SPARSE_ARGUMENTS),
            _ => (0, 0),
        }
    }
}

impl KernelKey {
    /// The name of its source files.
    pub(crate) fn family(&self) -> &'static str {
        match self.pattern {
            Pattern::Map { .. } => "map",
            Pattern::Transpose { .. } => "transpose",
            Pattern::ReduceSerial(_) => "reduce_serial",
            Pattern::ReduceLanes(_) => "reduce_lanes",
            Pattern::Scan => "scan",
            Pattern::MatmulDirect { .. } => "matmul_direct",
            Pattern::MatmulTiled { .. } => "matmul_tiled",
            Pattern::Indexed => "indexed",
            Pattern::Search => "search",
            Pattern::Histogram => "histogram",
            Pattern::SparseColumns { .. } => "sparse_columns",
            Pattern::SparseStream => "sparse_stream",
            Pattern::SparseMerge => "sparse_merge",
        }
    }

    /// The working dtype that it sums in, if it sums.
    pub(crate) fn number(&self) -> Option<DType> {
        self.finish.as_ref().map(|_| self.term.result())
    }

    /// Whether it is a dense product whose terms are fused multiply-adds.
    pub(crate) fn is_fused(&self) -> bool {
        matches!(self.pattern, Pattern::MatmulDirect { is_fused: true } | Pattern::MatmulTiled { is_fused: true })
    }

    /// The indices of the sources that it reads through transposed tiles.
    pub(crate) fn transposed(&self) -> impl Iterator<Item = usize> {
        (0..self.sources.len())
            .filter(|&at| matches!(self.pattern, Pattern::Transpose { transposed } if transposed[at]))
    }

    /// The side of the transposed tiles, which together must fit shared memory.
    pub(super) fn tile(&self) -> usize {
        let cell: usize = self.transposed().flat_map(|at| self.sources[at]).map(|source| source.size.max(4)).sum();
        if TILE * (TILE + 1) * cell <= SHARED_BYTES { TILE } else { TILE / 2 }
    }

    /// Whether it uses this place of a [`Cursor`](crate::plan::Cursor).
    #[cfg(feature = "wgpu")]
    pub(crate) fn has_place(&self, place: usize) -> bool {
        let has_extra = matches!(self.pattern, Pattern::Map { .. } | Pattern::Transpose { .. } | Pattern::Search)
            || self.pattern.extras().0 > 0;
        place <= self.sources.len() + usize::from(self.pattern == Pattern::Search)
            || (place == crate::plan::EXTRA && has_extra)
    }

    /// The constants that its source expects.
    pub(crate) fn constants(&self) -> Vec<(&'static str, usize)> {
        let operands = 1 + self.sources.iter().flatten().map(|source| source.window).max().unwrap_or(0);
        let programs = OWN_SCALARS + self.term.scalars + self.finish.as_ref().map_or(0, |finish| finish.scalars);
        let (windows, arguments) = self.pattern.extras();
        let is_reduction = matches!(self.pattern, Pattern::ReduceSerial(_) | Pattern::ReduceLanes(_));
        let mut constants = vec![
            ("GROUP", GROUP),
            ("WIDTH", self.width),
            ("RESULTS", if is_reduction && !self.across { 1 } else { self.width }),
            ("PACKED_LOOPS", usize::from(!self.across)),
            ("WINDOWS", operands + windows),
            ("SCALARS", programs + arguments),
            ("ARGUMENTS", programs),
        ];
        match self.pattern {
            Pattern::Map { run } => constants.push(("RUN", run)),
            Pattern::Transpose { .. } => constants.push(("TILE", self.tile())),
            Pattern::ReduceSerial(_) | Pattern::Scan => constants.push(("LANES", LANES)),
            Pattern::ReduceLanes(_) => {
                constants.extend([("LANES", LANES), ("BANKS", BANK_BYTES / self.term.result().size())])
            }
            Pattern::MatmulDirect { .. } | Pattern::MatmulTiled { .. } => {
                // Two staged tiles must fit shared memory.
                let depth = 64 / self.term.result().size();
                constants.extend([("BLOCK", MATMUL_BLOCK), ("PATCH", PATCH), ("TILE", MATMUL_TILE), ("DEPTH", depth)]);
                constants.push(("FUSED", self.is_fused().into()));
            }
            Pattern::Indexed | Pattern::Search => {}
            Pattern::Histogram => constants.push(("BINS", BINS)),
            Pattern::SparseColumns { .. } | Pattern::SparseStream | Pattern::SparseMerge => {
                constants.extend([("BLOCK", BLOCK), ("STAGE", STAGE)])
            }
        }
        constants
    }
}
