//! Describes the library's own kernels, each of which exists under the same name in `shaders/` and in `kernels/`.

use std::sync::Arc;

use smallvec::SmallVec;

use super::params::{OWN_SCALARS, SPARSE_ARGUMENTS};
use crate::{
    base::{
        dtype::DType,
        numerics::{BLOCK, CHUNK, LANES, MATMUL_BLOCK},
    },
    ir::{MAX_SOURCES, Pieces, Primitive, Program, RadixPass},
};

/// Threads in a workgroup: the most that every WebGPU device has.
pub(crate) const GROUP: usize = 256;

/// The number of bins in `histogram`. One counter per bin and thread fills WebGPU's 16 KiB of shared memory.
pub(crate) const BINS: usize = 16;

/// The side of a transposed tile.
const TILE: usize = 32;

/// The terms that a tiled product stages at a time.
const TILED_DEPTH: usize = 8;

/// The bytes of terms that each thread of a thin product stages at a time: one sector of global memory.
pub(super) const THIN_DEPTH_BYTES: usize = 32;

/// The shared memory for the narrow factor of a thin product.
pub(super) const NARROW_BYTES: usize = 4 << 10;

/// The shared memory for the terms of a tiled scan, or the lanes of a sampled product.
pub(super) const CELL_BYTES: usize = 8 << 10;

/// The longest row of the `rows` kernel, which must fit shared memory.
pub(crate) const LONGEST_ROW_BYTES: usize = SHARED_BYTES;

/// The shared memory that the balanced sparse kernels need, and how they divide it: for the products of `sparse_stream`,
/// and for the entries and the block sums of `sparse_columns`.
pub(super) const BALANCED_BYTES: usize = 32 << 10;
const PRODUCT_BYTES: usize = 16 << 10;
const ENTRY_BYTES: usize = 10 << 10;
pub(super) const SLOT_BYTES: usize = 65 << 8;

/// The shared memory that every WebGPU device has.
pub(crate) const SHARED_BYTES: usize = 16 << 10;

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
    /// What a scan or a serial sparse kernel has in place of addition.
    pub combine: Primitive,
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
    /// A prefix sum with one thread per block.
    Scan,
    /// A prefix sum over blocks of blocks, in shared memory.
    ScanTiled,
    /// A formula over whole rows, of which a thread holds up to `each` elements.
    Rows {
        each: usize,
        is_elementwise: bool,
    },
    /// A dense product, of which a thread computes `patch` rows.
    Matmul {
        method: Method,
        patch: usize,
        is_fused: bool,
    },
    Indexed,
    Search,
    Histogram,
    RadixCount,
    RadixScatter {
        has_subgroups: bool,
    },
    /// A sparse product with one thread per piece and pack of columns.
    SparseSerial,
    /// A sparse product whose workgroups and threads take equal shares of the entries: with threads spread over the dense
    /// columns too, or for few columns over the entries alone.
    SparseColumns,
    SparseStream,
    Sampled,
    /// Sums consecutive rows, such as the partial sums of a long row.
    SparseMerge,
}

/// How a dense product shares its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    /// One thread per square patch, which reads its operands from global memory.
    Direct,
    /// One workgroup per tile of patches, which stages its operands in shared memory.
    Tiled,
    /// One thread per column and block of terms, for a product with few rows.
    Thin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    /// The size of an element, in bytes.
    pub size: usize,
    /// Whether a thread's elements are one aligned load or store.
    pub packed: bool,
    /// Whether the kernel writes to its buffer.
    pub written: bool,
    /// Which of the launch's windows it lies in. Written operands that overlap share one, since Metal and browsers
    /// forbid two writable bindings of the same bytes.
    pub window: usize,
}

impl Pattern {
    /// How many extra windows and scalars the pattern takes, after those of its operands and programs.
    fn extras(self) -> (usize, usize) {
        match self {
            Self::Scan | Self::ScanTiled => (1, 0),
            Self::Histogram => (1, 1),
            Self::RadixScatter { .. } => (3, 0),
            Self::Sampled => (2, 0),
            Self::SparseMerge => (3, SPARSE_ARGUMENTS),
            Self::SparseSerial => (5, SPARSE_ARGUMENTS),
            Self::SparseColumns | Self::SparseStream => (6, SPARSE_ARGUMENTS),
            _ => (0, 0),
        }
    }

    /// The most [guides](Pieces::guides) that one workgroup of a balanced sparse product spans, for numbers of `size` bytes.
    pub(super) fn most_guides(self, size: usize) -> usize {
        (if self == Self::SparseStream { PRODUCT_BYTES / size } else { ENTRY_BYTES / (4 + size) }) / Pieces::GUIDE_STEP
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
            Pattern::ScanTiled => "scan_tiled",
            Pattern::Rows { .. } => "rows",
            Pattern::Matmul { method: Method::Direct, .. } => "matmul_direct",
            Pattern::Matmul { method: Method::Tiled, .. } => "matmul_tiled",
            Pattern::Matmul { method: Method::Thin, .. } => "matmul_thin",
            Pattern::RadixCount => "radix_count",
            Pattern::RadixScatter { .. } => "radix_scatter",
            Pattern::SparseSerial => "sparse_serial",
            Pattern::Sampled => "sampled",
            Pattern::Indexed => "indexed",
            Pattern::Search => "search",
            Pattern::Histogram => "histogram",
            Pattern::SparseColumns => "sparse_columns",
            Pattern::SparseStream => "sparse_stream",
            Pattern::SparseMerge => "sparse_merge",
        }
    }

    /// The working dtype that it sums in, if it sums.
    pub(crate) fn number(&self) -> Option<DType> {
        self.finish.as_ref().map(|_| self.term.result())
    }

    /// The name of the arithmetic helper for [`combine`](Self::combine), without its dtype, and its neutral element's bits.
    pub(crate) fn combination(&self) -> (String, u64) {
        (format!("{:?}", self.combine).to_lowercase(), self.combine.neutral_bits(self.term.result()))
    }

    /// Whether it is a dense product whose terms are fused multiply-adds.
    #[cfg(any(test, feature = "wgpu"))]
    pub(crate) fn is_fused(&self) -> bool {
        matches!(self.pattern, Pattern::Matmul { is_fused: true, .. })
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
            ("LISTS", operands),
            ("WINDOWS", operands + windows),
            ("SCALARS", programs + arguments),
            ("ARGUMENTS", programs),
        ];
        let size = self.term.result().size();
        match self.pattern {
            Pattern::Map { run } => constants.push(("RUN", run)),
            Pattern::Transpose { .. } => constants.push(("TILE", self.tile())),
            Pattern::ReduceSerial(_) | Pattern::Scan => constants.push(("LANES", LANES)),
            Pattern::ReduceLanes(_) => {
                constants.extend([("LANES", LANES), ("BANKS", BANK_BYTES / self.term.result().size())])
            }
            Pattern::ScanTiled | Pattern::Sampled => {
                constants.extend([("LANES", LANES), ("CHUNK", CHUNK), ("CELLS", CELL_BYTES / size)])
            }
            Pattern::Rows { each, is_elementwise } => {
                let passes = self.finish.as_ref().expect("it has a formula").passes();
                let maxima = passes.terms.iter().rev().fold(0, |bits, &(_, is_max)| bits << 1 | usize::from(is_max));
                constants.extend([
                    ("LANES", LANES),
                    ("CHUNK", CHUNK),
                    ("EACH", each),
                    ("ELEMENTWISE", is_elementwise.into()),
                ]);
                constants.extend([
                    ("PASSES", passes.terms.len()),
                    ("MAXIMA", maxima),
                    ("KEEPS", passes.keeps_last_term.into()),
                ]);
            }
            Pattern::Matmul { method, patch, is_fused } => {
                let depth = if method == Method::Thin { THIN_DEPTH_BYTES / size } else { TILED_DEPTH };
                constants.extend([
                    ("BLOCK", MATMUL_BLOCK),
                    ("PATCH", patch),
                    ("TILE", patch * GROUP.isqrt()),
                    ("DEPTH", depth),
                ]);
                constants.extend([("NARROW", NARROW_BYTES / size), ("FUSED", is_fused.into())]);
            }
            Pattern::Indexed | Pattern::Search => {}
            Pattern::Histogram => constants.push(("BINS", BINS)),
            Pattern::RadixCount | Pattern::RadixScatter { .. } => {
                constants.extend([("BINS", RadixPass::BINS), ("EACH", RadixPass::TILE / GROUP)])
            }
            Pattern::SparseSerial | Pattern::SparseMerge => constants.push(("BLOCK", BLOCK)),
            Pattern::SparseColumns | Pattern::SparseStream => {
                // A workgroup's last piece may go past its share.
                let weight = self.pattern.most_guides(size) * Pieces::GUIDE_STEP;
                constants.extend([
                    ("BLOCK", BLOCK),
                    ("WEIGHT", Pieces::PIECE_WEIGHT),
                    ("MOST_PIECES", weight / Pieces::PIECE_WEIGHT),
                ]);
                constants.extend([("MOST_ENTRIES", weight + BLOCK * BLOCK), ("SLOTS", SLOT_BYTES / size)]);
            }
        }
        constants
    }
}
