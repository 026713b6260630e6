//! The sparse × dense product, which is a segmented sum over rows of any length, and the compressed form that it reads.

use std::sync::OnceLock;

use super::{Buffer, Function, Op, Primitive, View};
use crate::base::{
    dtype::DType,
    error::Result,
    host,
    numerics::{CHUNK, LANES},
};

/// One round of a segmented sum: consecutive runs of terms, each of which is summed to one value.
///
/// Rows are cut into pieces of at most [`PIECE`](crate::base::numerics::PIECE) terms, so the work of one thread is
/// bounded. Each piece is a whole subtree of the summation order.
pub(crate) struct Pieces {
    /// The index of each piece's first term, in ascending order, and then the end of the last piece.
    pub starts: Mirrored<u32>,
    /// Where each piece's sum goes, with rows and slots ascending. Empty when piece `i` is simply the whole of row `i`.
    pub targets: Mirrored<Target>,
    /// What lets a GPU's workgroups take equal shares, or empty. Piece `p` *weighs in* at `starts[p] + PIECE_WEIGHT * p`,
    /// and guide `g` is the first piece that weighs in at `g * GUIDE_STEP` or more. They go on past the last piece.
    pub guides: Buffer,
    /// The number of terms: entries in the first round, and the previous round's partial sums in a later one.
    pub terms: usize,
    /// How many partial sums this round leaves, per dense column.
    pub slots: usize,
}

impl Pieces {
    /// Finding and storing a piece's sum takes as long as this many terms.
    pub(crate) const PIECE_WEIGHT: usize = 4;
    pub(crate) const GUIDE_STEP: usize = 256;

    /// The last guide at or before a piece that starts at term `start`.
    pub(crate) fn guide_of(piece: usize, start: usize) -> usize {
        (start + Self::PIECE_WEIGHT * piece) / Self::GUIDE_STEP
    }

    pub(crate) fn count(&self) -> usize {
        self.starts.buffer.bytes() / size_of::<u32>() - 1
    }

    /// Whether the pieces have explicit targets, as they do when some row was cut.
    pub(crate) fn is_split(&self) -> bool {
        self.targets.buffer.bytes() > 0
    }
}

/// A list on the device with a cached host copy, which is fetched only if work must be split to fit a binding.
pub(crate) struct Mirrored<T> {
    pub buffer: Buffer,
    host: OnceLock<Vec<T>>,
}

impl<T: bytemuck::Pod> Mirrored<T> {
    pub(crate) fn new(buffer: Buffer) -> Self {
        Self { buffer, host: OnceLock::new() }
    }

    /// The items, if they have been [fetched](Self::fetch).
    pub(crate) fn host(&self) -> Option<&[T]> {
        self.host.get().map(Vec::as_slice)
    }

    /// Returns the host copy, and calls `read` to download it the first time.
    pub(crate) fn fetch(&self, read: impl FnOnce(&Buffer, &mut [u8]) -> Result<()>) -> Result<&[T]> {
        if let Some(items) = self.host() {
            return Ok(items);
        }
        let mut items = host::zeroed(self.buffer.bytes() / size_of::<T>())?;
        read(&self.buffer, bytemuck::cast_slice_mut(&mut items))?;
        Ok(self.host.get_or_init(|| items))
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

/// The entries of a matrix, row after row.
#[derive(Clone, Copy)]
pub(crate) struct Entries<'a> {
    /// Each entry's column as an i32, which selects a row of the dense operand.
    pub columns: &'a Buffer,
    /// Each entry's value, in the working dtype. It may be empty, and all are then 1.
    pub values: &'a Buffer,
}

/// `dst[b, i, c] = Σ values[e] · dense[b, columns[e], c]` over the entries `e` of row `(b, i)`, where `b` and `c`
/// stand for any number of dimensions. It writes all of `dst`.
pub(crate) struct SparseProduct<'a> {
    pub dst: View<'a>,
    pub dense: View<'a>,
    /// The dimension of `i`. Rows are numbered row-major over the dimensions up to it.
    pub dim: usize,
    /// The sparse factor. If it is `None`, term `e` is row `e` of `dense`, which is row-major and in the working dtype.
    pub entries: Option<Entries<'a>>,
    /// The rounds of summation. Every row has a piece in the first. Each later round sums the previous one's partial
    /// sums.
    pub rounds: &'a [Pieces],
    /// `[slots, columns]` of scratch space for each round.
    pub partials: &'a [Buffer],
    /// `widen` converts an element of `dense` to the working dtype, and `finish` converts a sum to the dtype of `dst`.
    pub widen: &'a Function,
    pub finish: &'a Function,
    /// `Add`, or `Mul`, `Min` or `Max` in its place. A row with no term gives the neutral element.
    pub combine: Primitive,
}

impl<'a> SparseProduct<'a> {
    pub(crate) fn number(&self) -> DType {
        self.widen.program.result()
    }

    pub(crate) fn rows(&self) -> usize {
        self.dst.layout().shape()[..=self.dim].iter().product()
    }

    pub(crate) fn columns(&self) -> usize {
        self.dst.layout().shape()[self.dim + 1..].iter().product()
    }

    /// The entries for round 0. Later rounds sum partial sums, and get `None`.
    pub(crate) fn entries_of(&self, round: usize) -> Option<Entries<'a>> {
        self.entries.filter(|_| round == 0)
    }
}

/// `dst[e] = Σ term(left[rows[0][e], k], right[rows[1][e], k])` over `k`, in the order of a reduction. On a GPU each operand fits
/// one binding. The CPU is given it only in f32 and f64, where `term` is a plain product.
pub(crate) struct Sampled<'a> {
    pub dst: View<'a>,
    /// Two matrices whose rows have the same length.
    pub factors: [View<'a>; 2],
    /// For each factor, the row that each entry selects, as i32.
    pub rows: [&'a Buffer; 2],
    pub term: &'a Function,
    pub finish: &'a Function,
}

impl Sampled<'_> {
    /// The longest rows. The sums of their chunks are few enough to be added from left to right.
    pub(crate) const LONGEST: usize = LANES * CHUNK;
}

/// A matrix in compressed rows, whose lists each fill a buffer.
#[derive(Clone, Copy)]
pub(crate) struct CompressedRows<'a> {
    /// Each row's first entry as an i32, and then the number of entries.
    pub starts: &'a Buffer,
    pub entries: Entries<'a>,
}

/// The counting or the filling step of a sparse × sparse product. Only the CPU backend is given this op.
///
/// Without `starts`, it writes the number of entries in each row of the product to `dst`, as i32. With `starts`, which has
/// where each of those rows starts, it writes the values to `dst` and their rows and rising columns to `coordinates`. A value is the sum of
/// its terms in the sparse order.
pub(crate) struct SparseBySparse<'a> {
    pub dst: View<'a>,
    /// Each column of the first factor is a row of the second, and each column of the second is below `width`.
    pub factors: [CompressedRows<'a>; 2],
    pub width: usize,
    pub starts: &'a Buffer,
    pub coordinates: [&'a Buffer; 2],
}

impl SparseBySparse<'_> {
    pub(crate) fn fills(&self) -> bool {
        self.starts.bytes() > 0
    }

    pub(crate) fn rows(&self) -> usize {
        self.factors[0].starts.bytes() / size_of::<i32>() - 1
    }
}

impl<'a> Op<'a> {
    pub(crate) fn sparse_by_sparse(op: SparseBySparse<'a>) -> Self {
        let (count, dtype) = (op.dst.layout().numel(), op.dst.dtype());
        assert!(op.dst.is_fresh([op.starts].into_iter().chain(op.coordinates)) && dtype == dtype.working());
        if op.fills() {
            assert!(
                op.starts.bytes() == op.factors[0].starts.bytes()
                    && op.coordinates.map(Buffer::bytes) == [count * size_of::<i32>(); 2]
            );
            let fits = |own: Entries<'_>| own.columns.bytes() * dtype.size() == own.values.bytes() * size_of::<i32>();
            assert!(op.factors.iter().all(|factor| fits(factor.entries)));
        } else {
            assert!(count == op.rows() && dtype == DType::I32);
        }
        Self::SparseBySparse(op)
    }

    pub(crate) fn sampled(op: Sampled<'a>) -> Self {
        let [&[_, depth], &[_, other_depth]] = op.factors.map(|factor| factor.layout().shape()) else {
            unreachable!("factors are made matrices first");
        };
        assert!(depth == other_depth && (1..=Sampled::LONGEST).contains(&depth));
        assert!(
            op.dst.is_fresh(op.factors.map(|factor| factor.buffer()))
                && op.term.program.inputs[..] == op.factors.map(|factor| factor.dtype())
        );
        assert!(op.rows.iter().all(|list| list.bytes() == op.dst.layout().numel() * size_of::<i32>()));
        Self::Sampled(op)
    }

    pub(crate) fn sparse_product(op: SparseProduct<'a>) -> Self {
        let (dst, dense, number, first) = (op.dst.layout(), op.dense.layout(), op.number(), &op.rounds[0]);
        assert!(dst.numel() > 0 && dst.rank() == dense.rank() && op.dst.dtype() == op.dense.dtype());
        assert!((0..dst.rank()).all(|dim| dim == op.dim || dst.shape()[dim] == dense.shape()[dim]));
        assert!(op.widen.program.inputs[..] == [op.dense.dtype()] && number == op.dense.dtype().working());
        assert!(op.finish.program.inputs[..] == [number] && op.finish.program.result() == op.dst.dtype());
        assert!(op.dst.is_apart_from(op.dense));
        assert!(first.is_split() || first.count() == op.rows());
        match op.entries {
            Some(Entries { columns, values }) => {
                assert!(
                    columns.bytes() == first.terms * size_of::<i32>()
                        && [0, first.terms * number.size()].contains(&values.bytes())
                )
            }
            None => assert!(op.dim == 0 && dense.is_contiguous() && dense.shape()[0] == first.terms),
        }
        assert!(op.entries.is_some() || op.dense.dtype() == number);
        let needed = op.rounds.iter().map(|round| round.slots * op.columns() * number.size());
        assert!(op.partials.iter().map(Buffer::bytes).eq(needed));
        Self::SparseProduct(op)
    }
}
