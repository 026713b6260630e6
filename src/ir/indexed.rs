//! The ops in which data says where to read or write. Sorting, indexing and sparse structure are built from these.

use super::{Buffer, Elementwise, Op, View};
use crate::base::dtype::DType;

/// A gather, `other[i] = table[i with index[i] along dim]`, or a scatter, which goes the other way.
///
/// An index outside the table moves nothing. A scatter's other indices never name one element twice.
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

/// `dst[i]` = how many of `rising` are below `first + i`. Both are packed vectors of i32, none of them negative.
pub(crate) struct Search<'a> {
    pub dst: View<'a>,
    pub rising: View<'a>,
    pub first: usize,
}

/// Half a pass of a radix sort, over each chunk of each row of `[rows, len]` digits.
///
/// Without `starts`, it counts each digit into row-major `[rows, bins, chunks]`. With them, in that same layout,
/// each element gets its digit's start plus the number of equal digits before it in its chunk.
pub(crate) struct DigitHistogram<'a> {
    pub dst: View<'a>,
    /// i32, taken modulo `bins`, which is a power of two.
    pub digits: Elementwise<'a>,
    pub bins: usize,
    pub chunk: usize,
    /// Empty for counting.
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

impl<'a> Op<'a> {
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
