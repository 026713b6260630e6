//! The kernels, each of which exists under the same name in `shaders/` and in `kernels/`.

use crate::{dtype::DType, numerics::BLOCK};

/// Threads in a workgroup: the most that every WebGPU device has.
pub(crate) const GROUP: usize = 256;

/// The side of a transposed tile.
pub(super) const TILE: usize = 32;

/// How many products a workgroup of `sparse_stream` stages at a time.
pub(super) const STAGE: usize = 1024;

/// How many units one thread copies on a GPU, and on a software driver.
pub(super) const RUNS: [usize; 2] = [4, 16];

/// A kernel with everything that it is compiled for. Sizes and strides are never among that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    /// Any strided copy. Each thread moves up to `run` units of `unit` bytes.
    Copy { unit: usize, run: usize },
    /// A transpose through tiles of shared memory, so that loads and stores both coalesce.
    Transpose { unit: usize },
    /// Sparse product with threads spread over the dense columns, `width` columns each.
    SparseColumns { dtype: DType, width: usize },
    /// Sparse product with threads spread over the entries, for few columns.
    SparseStream { dtype: DType },
    /// Sums the partial sums of long rows.
    SparseMerge { dtype: DType },
}

impl Kernel {
    /// The name of its source files.
    pub(crate) fn family(self) -> &'static str {
        match self {
            Self::Copy { .. } => "copy",
            Self::Transpose { .. } => "transpose",
            Self::SparseColumns { .. } => "sparse_columns",
            Self::SparseStream { .. } => "sparse_stream",
            Self::SparseMerge { .. } => "sparse_merge",
        }
    }

    /// The dtype it computes in, if it does more than move bits.
    pub(crate) fn dtype(self) -> Option<DType> {
        match self {
            Self::Copy { .. } | Self::Transpose { .. } => None,
            Self::SparseColumns { dtype, .. } | Self::SparseStream { dtype } | Self::SparseMerge { dtype } => {
                Some(dtype)
            }
        }
    }

    /// The bytes in one load or store of a dense operand.
    pub(crate) fn unit(self) -> usize {
        match self {
            Self::Copy { unit, .. } | Self::Transpose { unit } => unit,
            Self::SparseColumns { dtype, width } => dtype.size() * width,
            Self::SparseStream { dtype } | Self::SparseMerge { dtype } => dtype.size(),
        }
    }

    /// The constants that its source expects.
    pub(crate) fn constants(self) -> Vec<(&'static str, usize)> {
        let own: &[_] = match self {
            Self::Copy { run, .. } => &[("RUN", run)],
            Self::Transpose { .. } => &[("TILE", TILE)],
            Self::SparseColumns { width, .. } => &[("BLOCK", BLOCK), ("WIDTH", width)],
            Self::SparseStream { .. } => &[("BLOCK", BLOCK), ("STAGE", STAGE)],
            Self::SparseMerge { .. } => &[("BLOCK", BLOCK)],
        };
        [&[("GROUP", GROUP)], own].concat()
    }

    /// Every kernel that the planner can choose.
    #[cfg(test)]
    pub(crate) fn all() -> Vec<Self> {
        let mut all: Vec<_> = [4, 8, 16].iter().flat_map(|&unit| RUNS.map(|run| Self::Copy { unit, run })).collect();
        all.extend([4, 8].map(|unit| Self::Transpose { unit }));
        for &dtype in DType::ALL {
            all.extend([1, super::WIDE / dtype.size()].map(|width| Self::SparseColumns { dtype, width }));
            all.extend([Self::SparseStream { dtype }, Self::SparseMerge { dtype }]);
        }
        all
    }
}
