//! The sparse × dense product, and the compressed form that it reads.

use super::{Buffer, Op, View};
use crate::dtype::DType;

/// A batch of matrices in CSR form, with all their rows numbered in one sequence.
///
/// Rows are cut into pieces of at most [`PIECE`](crate::numerics::PIECE) entries, so the work of
/// one thread is bounded. Each piece is a whole subtree of the summation order.
pub(crate) struct Compressed {
    pub dtype: DType,
    /// Batches, rows and columns.
    pub shape: [usize; 3],
    /// Each entry's column as a `u32` below `shape[2]`, rising within a row.
    pub columns: Buffer,
    pub values: Buffer,
    /// The pieces of the entries, of which every row has at least one. For rows of several, more rounds follow,
    /// each of which sums the partial sums of the round before.
    pub rounds: Vec<Pieces>,
}

/// Consecutive runs of terms, each of which is summed to one value.
pub(crate) struct Pieces {
    /// Rising, and one more than the pieces: where each starts, among the entries or the slots of the round before.
    pub starts: Mirrored<u32>,
    /// One per piece, with rising rows and slots. Empty when piece `i` is simply the whole of row `i`.
    pub targets: Mirrored<Target>,
    /// How many partial sums it leaves, per dense column.
    pub slots: usize,
}

/// A list on the device, and on the host for whoever shares out the work.
pub(crate) struct Mirrored<T> {
    pub host: Vec<T>,
    pub buffer: Buffer,
}

impl Pieces {
    pub(crate) fn count(&self) -> usize {
        self.starts.host.len() - 1
    }
}

/// Where the sum of a piece goes.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Target {
    pub row: u32,
    /// The slot for a partial sum, or [`Target::FINAL`].
    pub slot: u32,
}

impl Target {
    /// The piece completes its row, so its sum is a result.
    pub(crate) const FINAL: u32 = u32::MAX;
}

/// `out[b, i, c] = Σ matrix[b, i, j] · dense[b, j, c]` over the stored `j`. Writes all of `out`.
pub(crate) struct SparseProduct<'a> {
    pub matrix: &'a Compressed,
    pub dense: View<'a>,
    /// Row-major `[batches · rows, columns]`.
    pub out: &'a Buffer,
    /// Row-major `[slots, columns]` of scratch space for each round.
    pub partials: &'a [Buffer],
}

impl SparseProduct<'_> {
    pub(crate) fn columns(&self) -> usize {
        self.dense.layout().shape()[2]
    }

    /// The dense operand's strides, with 0 for those that are never stepped along.
    pub(crate) fn dense_strides(&self) -> [isize; 3] {
        let layout = self.dense.layout();
        std::array::from_fn(|dim| if layout.numel() > 0 && layout.shape()[dim] > 1 { layout.strides()[dim] } else { 0 })
    }
}

impl<'a> Op<'a> {
    pub(crate) fn sparse_product(
        out: View<'a>,
        matrix: &'a Compressed,
        dense: View<'a>,
        partials: &'a [Buffer],
    ) -> Self {
        let [batches, rows, inner] = matrix.shape;
        let columns = dense.layout().shape()[2];
        assert!(dense.dtype() == matrix.dtype && dense.layout().shape() == [batches, inner, columns]);
        assert!(out.dtype() == matrix.dtype && out.layout().numel() == batches * rows * columns);
        assert!(out.is_fresh(partials.iter().chain([dense.buffer()])));
        let needed = matrix.rounds.iter().map(|round| round.slots * columns * matrix.dtype.size());
        assert!(partials.iter().map(Buffer::bytes).eq(needed));
        Self::SparseProduct(SparseProduct { matrix, dense, out: out.buffer(), partials })
    }
}
