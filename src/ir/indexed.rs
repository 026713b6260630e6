//! The ops whose addresses depend on data: gather, scatter, search and histogram. Sorting, indexing and sparse patterns
//! are built from these.

use super::{Buffer, Elementwise, Function, Op, View};
use crate::base::dtype::DType;

/// A gather, `other[i] = table[i with index[i] along dim]`, or a scatter, which goes the other way.
///
/// An index outside the table is skipped. A scatter's in-range indices never name one element twice.
pub(crate) struct Indexed<'a> {
    pub table: View<'a>,
    pub dim: usize,
    /// i32 or i64, with the table's shape except along `dim`.
    pub index: View<'a>,
    pub other: View<'a>,
    pub scatters: bool,
}

impl<'a> Indexed<'a> {
    /// The destination and the source.
    pub(crate) fn ends(&self) -> [View<'a>; 2] {
        if self.scatters { [self.table, self.other] } else { [self.other, self.table] }
    }
}

/// A binary search: `dst[i]` is the number of elements of the sorted list `rising` that are below `first + i`. Both are
/// contiguous vectors of non-negative i32.
pub(crate) struct Search<'a> {
    pub dst: View<'a>,
    pub rising: View<'a>,
    pub first: usize,
}

/// The counting or the ranking step of a radix sort pass, over each chunk of each row of `[rows, len]` digits.
///
/// Without `starts`, it writes a histogram of the digits, as row-major `[rows, bins, chunks]`. With `starts` in that
/// same layout, it writes each element's rank: its digit's start plus the number of equal digits before it in its
/// chunk.
pub(crate) struct DigitHistogram<'a> {
    pub dst: View<'a>,
    /// The digits, as i32. They are taken modulo `bins`, which is a power of two.
    pub digits: Elementwise<'a>,
    pub bins: usize,
    pub chunk: usize,
    /// The first rank of each digit in each chunk. It is empty for the counting step.
    pub starts: &'a Buffer,
}

impl DigitHistogram<'_> {
    pub(crate) fn ranks(&self) -> bool {
        self.starts.bytes() > 0
    }

    pub(crate) fn chunks(&self) -> usize {
        self.digits.shape[1].div_ceil(self.chunk)
    }
}

/// The counting or the moving step of a stable sort by one digit of 8 bits, over tiles of each row of `[rows, len]` keys.
/// Only a GPU is given this op. Everything is contiguous, starts its buffer, and fits one binding.
///
/// Without `ends`, it writes each tile's histogram to `dst`, as `[rows, tiles, bins]`. With `ends`, which are those counts
/// summed along the tiles, it moves `order` to `dst` and the keys to `moved`.
pub(crate) struct RadixPass<'a> {
    pub dst: View<'a>,
    pub keys: View<'a>,
    /// Gives an i32 whose low bits are a key's digit.
    pub digit: &'a Function,
    pub ends: &'a Buffer,
    /// An i32 for each key. If it is empty, each key carries its index in its row.
    pub order: &'a Buffer,
    /// It is empty if the keys are not needed again.
    pub moved: &'a Buffer,
}

impl RadixPass<'_> {
    pub(crate) const BINS: usize = 256;
    pub(crate) const TILE: usize = 4096;

    pub(crate) fn tiles(&self) -> usize {
        self.keys.layout().shape()[1].div_ceil(Self::TILE)
    }
}

impl<'a> Op<'a> {
    pub(crate) fn radix_pass(op: RadixPass<'a>) -> Self {
        let (keys, program) = (op.keys.layout(), &op.digit.program);
        assert!(
            keys.rank() == 2
                && keys.is_contiguous()
                && keys.offset() == 0
                && op.dst.is_fresh([op.keys.buffer(), op.ends, op.order])
        );
        assert!(program.inputs[..] == [op.keys.dtype()] && [program.result(), op.dst.dtype()] == [DType::I32; 2]);
        let counts = keys.shape()[0] * op.tiles() * RadixPass::BINS;
        assert_eq!(op.dst.layout().numel(), if op.ends.bytes() > 0 { keys.numel() } else { counts });
        let lists =
            [(op.ends, counts * 4), (op.order, keys.numel() * 4), (op.moved, keys.numel() * op.keys.dtype().size())];
        assert!(lists.iter().all(|&(list, bytes)| [0, bytes].contains(&list.bytes())));
        Self::RadixPass(op)
    }

    pub(crate) fn indexed(op: Indexed<'a>) -> Self {
        let (table, shape) = (op.table.layout(), op.index.layout().shape());
        assert!(matches!(op.index.dtype(), DType::I32 | DType::I64) && op.table.dtype() == op.other.dtype());
        assert!(op.other.layout().shape() == shape && table.rank() == shape.len());
        assert!(table.numel() > 0 && op.index.layout().numel() > 0 && op.dim < shape.len());
        assert!((0..shape.len()).all(|dim| dim == op.dim || table.shape()[dim] == shape[dim]));
        let [dst, source] = op.ends();
        assert!(!dst.shares_buffer(source.buffer()) && !dst.shares_buffer(op.index.buffer()));
        Self::Indexed(op)
    }

    pub(crate) fn search(dst: View<'a>, rising: View<'a>, first: usize) -> Self {
        for view in [dst, rising] {
            assert!(view.dtype() == DType::I32 && matches!(view.layout().shape(), &[len] if len > 0));
            assert!(view.layout().is_contiguous() && first + view.layout().numel() <= u32::MAX as usize);
        }
        assert!(dst.is_fresh([rising.buffer()]));
        Self::Search(Search { dst, rising, first })
    }

    pub(crate) fn histogram(op: DigitHistogram<'a>) -> Self {
        let &[rows, len] = op.digits.shape else { unreachable!("keys are made rows first") };
        assert!(op.dst.dtype() == DType::I32 && op.digits.function.program.result() == DType::I32);
        assert!(op.bins.is_power_of_two() && op.dst.is_fresh(op.digits.buffers().chain([op.starts])));
        let counts = rows * op.bins * op.chunks();
        assert_eq!(op.dst.layout().numel(), if op.ranks() { rows * len } else { counts });
        assert!(!op.ranks() || op.starts.bytes() == counts * size_of::<i32>());
        Self::DigitHistogram(op)
    }
}
