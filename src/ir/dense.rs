//! The ops over dense tensors.
//!
//! An op that sums cuts its terms into chunks and writes one result per chunk, as row-major
//! `[chunks, outputs]`. Its caller sums those in turn, so the work of one thread is bounded.

use super::{Buffer, Function, Op, Primitive, View};
use crate::base::{
    dtype::DType,
    layout::Layout,
    numerics::{CHUNK, MATMUL_CHUNK, SCAN_BLOCK},
};

/// The most sources of one op. With a destination and one more operand, they fill the 8 bindings that every WebGPU
/// device has.
pub(crate) const MAX_SOURCES: usize = 6;

/// Where an input of a function comes from.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    View(View<'a>),
    /// Each element's position in this layout, as an i64. A function has at most one such input.
    Position(&'a Layout),
}

impl<'a> Source<'a> {
    pub(crate) fn layout(&self) -> &'a Layout {
        match self {
            Self::View(view) => view.layout(),
            Self::Position(layout) => layout,
        }
    }

    pub(crate) fn view(&self) -> Option<View<'a>> {
        match self {
            Self::View(view) => Some(*view),
            Self::Position(_) => None,
        }
    }
}

/// A function applied elementwise to sources that all have `shape`. That shape is never empty of elements.
#[derive(Clone, Copy)]
pub(crate) struct Elementwise<'a> {
    pub function: &'a Function,
    pub sources: &'a [Source<'a>],
    pub shape: &'a [usize],
}

impl<'a> Elementwise<'a> {
    pub(crate) fn new(function: &'a Function, sources: &'a [Source<'a>], shape: &'a [usize]) -> Self {
        let dtypes = sources.iter().map(|source| source.view().map_or(DType::I64, |view| view.dtype()));
        assert!(dtypes.eq(function.program.inputs.iter().copied()) && sources.len() <= MAX_SOURCES);
        assert!(sources.iter().all(|source| source.layout().has_shape(shape)) && !shape.contains(&0));
        assert!(sources.iter().filter(|source| source.view().is_none()).count() <= 1);
        Self { function, sources, shape }
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &'a Buffer> {
        self.sources.iter().filter_map(|source| Some(source.view()?.buffer()))
    }
}

/// `dst = values`. No two indices of `dst` share an element, and a source in its buffer either coincides
/// with it or has no element in common with it.
pub(crate) struct Map<'a> {
    pub dst: View<'a>,
    pub values: Elementwise<'a>,
}

/// The operands that a reduction and a scan have in common.
pub(crate) struct Fold<'a> {
    pub dst: View<'a>,
    /// The values to combine. They are in a working dtype, and numbered row-major over `dims`.
    pub terms: Elementwise<'a>,
    pub dims: &'a [usize],
    /// Converts each result to the destination's dtype.
    pub finish: &'a Function,
}

/// Combines each chunk of terms in the reduction order.
pub(crate) struct Reduce<'a> {
    pub fold: Fold<'a>,
    /// `Add`, `Mul`, `Min` or `Max`, and the bits of its neutral element.
    pub combine: Primitive,
    pub neutral: u64,
    pub chunk: usize,
}

/// The running sums within each span of terms, plus that span's carry.
pub(crate) struct Scan<'a> {
    pub fold: Fold<'a>,
    /// The terms in a span: one block of the order, or on a GPU also a block of blocks.
    pub span: usize,
    /// The offset to add to each span, as `[spans, outputs]`. It is empty if there is one span, whose carry is 0.
    pub carries: &'a Buffer,
    pub gives: Sums,
    /// `Add`, or for a span of one block also `Mul`, which starts from 1.
    pub combine: Primitive,
}

/// What a [`Scan`] writes.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Sums {
    /// Each running sum, in the terms' shape.
    Inclusive,
    /// The same, where each leaves out its own term.
    Exclusive,
    /// Only the total of each span, as `[spans, outputs]`. A reduction gives those of single blocks.
    Totals,
}

/// The batched product `[.., M, K] × [.., K, N]`, with one result per chunk of `K`. The batch dimensions are equal.
pub(crate) struct Matmul<'a> {
    /// The `[.., M, N]` result of the first chunk. With one chunk it may have any layout. Otherwise it starts a new
    /// buffer, in which the other chunks' results follow it.
    pub dst: View<'a>,
    pub operands: [View<'a>; 2],
    /// Converts an operand's element to the working dtype. One operand may be in that dtype already where the other is not.
    pub widen: &'a Function,
    pub finish: &'a Function,
    /// Whether each term is one fused multiply-add. It is set only where that can change a result.
    pub is_fused: bool,
}

impl Matmul<'_> {
    pub(crate) fn chunks(&self) -> usize {
        let shape = self.operands[0].layout().shape();
        shape[shape.len() - 1].div_ceil(MATMUL_CHUNK)
    }
}

impl Fold<'_> {
    /// Whether the destination has one element for each term.
    pub(crate) fn is_elementwise(&self) -> bool {
        self.dst.layout().shape() == self.terms.shape
    }

    /// Validates the fold, and returns its number of results: one per output and per `chunk` terms.
    fn checked(&self, chunk: usize) -> usize {
        let dtype = self.terms.function.program.result();
        assert!(dtype == dtype.working() && self.finish.program.inputs[..] == [dtype]);
        assert!(self.finish.program.result() == self.dst.dtype() && self.dst.is_fresh(self.terms.buffers()));
        let count: usize = self.dims.iter().map(|&dim| self.terms.shape[dim]).product();
        self.terms.shape.iter().product::<usize>() / count * count.div_ceil(chunk)
    }
}

impl<'a> Op<'a> {
    pub(crate) fn map(dst: View<'a>, values: Elementwise<'a>) -> Self {
        assert!(dst.layout().has_shape(values.shape) && dst.dtype() == values.function.program.result());
        let shared = values.sources.iter().filter_map(Source::view).filter(|source| source.shares_buffer(dst.buffer()));
        assert!(
            shared
                .map(|source| source.layout())
                .all(|at| at.coincides_with(dst.layout()) || !at.may_overlap(dst.layout()))
        );
        Self::Map(Map { dst, values })
    }

    pub(crate) fn reduce(fold: Fold<'a>, combine: Primitive, neutral: u64, chunk: usize) -> Self {
        assert!(chunk == CHUNK || chunk == SCAN_BLOCK);
        assert_eq!(fold.dst.layout().numel(), fold.checked(chunk));
        Self::Reduce(Reduce { fold, combine, neutral, chunk })
    }

    pub(crate) fn scan(op: Scan<'a>) -> Self {
        let Scan { ref fold, span, carries, gives, combine } = op;
        assert!(combine == Primitive::Add || (combine == Primitive::Mul && span == SCAN_BLOCK));
        assert!(fold.dims.len() == 1 && (span == SCAN_BLOCK.pow(2) || (span == SCAN_BLOCK && gives != Sums::Totals)));
        let (spans, size) = (fold.checked(span), fold.terms.function.program.result().size());
        assert!(if gives == Sums::Totals {
            fold.dst.layout().numel() == spans
        } else {
            fold.dst.layout().shape() == fold.terms.shape
        });
        let is_carried = fold.terms.shape[fold.dims[0]] > span && gives != Sums::Totals;
        assert_eq!(carries.bytes(), if is_carried { spans * size } else { 0 });
        Self::Scan(op)
    }

    pub(crate) fn rows(fold: Fold<'a>) -> Self {
        let &[dim] = fold.dims else { unreachable!("a row lies along one dimension") };
        let rows = fold.checked(fold.terms.shape[dim]);
        assert!(fold.dst.layout().shape() == fold.terms.shape || fold.dst.layout().numel() == rows);
        Self::Rows(fold)
    }

    pub(crate) fn matmul(op: Matmul<'a>) -> Self {
        let Matmul { dst, operands, widen, finish, is_fused } = op;
        let [[batch @ .., m, k], [other_batch @ .., other_k, n]] = operands.map(|operand| operand.layout().shape())
        else {
            unreachable!("operands are made matrices first");
        };
        assert!(batch == other_batch && k == other_k && dst.layout().shape().iter().eq(batch.iter().chain([m, n])));
        assert!(dst.layout().numel() > 0 && operands.iter().all(|&operand| dst.is_apart_from(operand)));
        if *k > MATMUL_CHUNK {
            assert!(dst.is_fresh(operands.map(|operand| operand.buffer())));
            assert_eq!(dst.buffer().bytes(), k.div_ceil(MATMUL_CHUNK) * dst.layout().numel() * dst.dtype().size());
        }
        assert!(
            operands.iter().all(|operand| [widen.program.inputs[0], widen.program.result()].contains(&operand.dtype()))
        );
        assert!(finish.program.inputs[..] == [widen.program.result()] && finish.program.result() == dst.dtype());
        assert!(!is_fused || widen.program.result().is_float());
        Self::Matmul(op)
    }
}
