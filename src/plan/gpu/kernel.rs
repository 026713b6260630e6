//! The kernels, each of which exists under the same name in `shaders/` and in `kernels/`.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{
    dtype::DType,
    ir::{Primitive, Program},
    numerics::{BLOCK, LANES, MATMUL_BLOCK},
};

/// Threads in a workgroup: the most that every WebGPU device has.
pub(crate) const GROUP: usize = 256;

/// The side of a transposed tile.
pub(super) const TILE: usize = 32;

/// The side of the square of a dense product that one thread computes, and that one workgroup does.
pub(super) const PATCH: usize = 4;
pub(super) const MATMUL_TILE: usize = PATCH * GROUP.isqrt();

/// How many products a workgroup of `sparse_stream` stages at a time.
pub(super) const STAGE: usize = 1024;

/// The scalars that come before those of a dense kernel's programs: the neutral element, and what to
/// add to a position.
pub(crate) const OWN_SCALARS: usize = 2;

/// A kernel with everything that it is compiled for. Sizes, strides and scalars are never among that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    Dense(Arc<Dense>),
    /// Sparse product with threads spread over the dense columns, `width` columns each.
    SparseColumns {
        dtype: DType,
        width: usize,
    },
    /// Sparse product with threads spread over the entries, for few columns.
    SparseStream {
        dtype: DType,
    },
    /// Sums the partial sums of long rows.
    SparseMerge {
        dtype: DType,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Dense {
    pub pattern: Pattern,
    /// Of the sources. A dense product applies it to each of its two in turn.
    pub term: Arc<Program>,
    /// Of each sum, if there are any.
    pub finish: Option<Arc<Program>>,
    /// How many neighbouring elements a thread takes at once.
    pub width: usize,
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
    /// The same through tiles of shared memory, so that loads and stores both coalesce.
    Transpose,
    /// One thread per chunk of a reduction.
    ReduceSerial(Primitive),
    /// One thread per lane of a chunk.
    ReduceLanes(Primitive),
    Scan,
    /// One thread per patch, which reads its operands from global memory.
    MatmulDirect,
    /// One workgroup per tile, which stages them in shared memory.
    MatmulTiled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    /// Of an element, in bytes.
    pub size: usize,
    /// Whether a thread's elements are one aligned load or store.
    pub packed: bool,
    /// Whether the kernel writes to its buffer.
    pub written: bool,
    /// Which of the launch's windows it lies in. A source that is the destination itself shares window 0,
    /// since Metal forbids two writable bindings of the same elements.
    pub window: usize,
}

impl Dense {
    pub(crate) fn scalars(&self) -> usize {
        OWN_SCALARS + self.term.scalars + self.finish.as_ref().map_or(0, |finish| finish.scalars)
    }

    /// The number of windows. A scan's carries have the last.
    pub(crate) fn windows(&self) -> usize {
        let last = self.sources.iter().flatten().map(|source| source.window).max().unwrap_or(0);
        1 + last + usize::from(self.pattern == Pattern::Scan)
    }
}

impl Kernel {
    /// The name of its source files.
    pub(crate) fn family(&self) -> &'static str {
        match self {
            Self::Dense(dense) => match dense.pattern {
                Pattern::Map { .. } => "map",
                Pattern::Transpose => "transpose",
                Pattern::ReduceSerial(_) => "reduce_serial",
                Pattern::ReduceLanes(_) => "reduce_lanes",
                Pattern::Scan => "scan",
                Pattern::MatmulDirect => "matmul_direct",
                Pattern::MatmulTiled => "matmul_tiled",
            },
            Self::SparseColumns { .. } => "sparse_columns",
            Self::SparseStream { .. } => "sparse_stream",
            Self::SparseMerge { .. } => "sparse_merge",
        }
    }

    /// The working dtype that it sums in, if it sums.
    pub(crate) fn number(&self) -> Option<DType> {
        match self {
            Self::Dense(dense) => dense.finish.as_ref().map(|_| dense.term.result()),
            Self::SparseColumns { dtype, .. } | Self::SparseStream { dtype } | Self::SparseMerge { dtype } => {
                Some(*dtype)
            }
        }
    }

    pub(crate) fn width(&self) -> usize {
        match self {
            Self::Dense(dense) => dense.width,
            Self::SparseColumns { width, .. } => *width,
            Self::SparseStream { .. } | Self::SparseMerge { .. } => 1,
        }
    }

    /// The constants that its source expects.
    pub(crate) fn constants(&self) -> Vec<(&'static str, usize)> {
        let mut constants = vec![("GROUP", GROUP), ("WIDTH", self.width())];
        let Self::Dense(dense) = self else {
            let merges = matches!(self, Self::SparseMerge { .. });
            return [constants, vec![("BLOCK", BLOCK), ("STAGE", STAGE), ("MERGES", merges.into())]].concat();
        };
        constants.extend([("SCALARS", dense.scalars()), ("WINDOWS", dense.windows())]);
        match dense.pattern {
            Pattern::Map { run } => constants.push(("RUN", run)),
            Pattern::Transpose => constants.push(("TILE", TILE)),
            Pattern::ReduceSerial(_) | Pattern::ReduceLanes(_) | Pattern::Scan => constants.push(("LANES", LANES)),
            Pattern::MatmulDirect | Pattern::MatmulTiled => {
                // Two staged tiles must fit the 16 KiB that every WebGPU device has.
                let depth = 64 / dense.term.result().size();
                constants.extend([("BLOCK", MATMUL_BLOCK), ("PATCH", PATCH), ("TILE", MATMUL_TILE), ("DEPTH", depth)]);
            }
        }
        constants
    }
}
