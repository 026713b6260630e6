//! The ops that only the CPU is given. Each does in one pass over cached data what a GPU does with several other ops, and has their bits.

use super::{Buffer, Elementwise, Op, Primitive, View};
use crate::base::dtype::DType;

/// Normalises each row by one of the written formulas.
pub(crate) struct Normalise<'a> {
    /// A new tensor of the terms' shape. Its working dtype is the terms' dtype.
    pub dst: View<'a>,
    /// The float inputs. In row-major order, every `row_len` of them form a row.
    pub terms: Elementwise<'a>,
    pub row_len: usize,
    pub by: Normalisation,
    /// For a norm, a row of weights, a row of biases and `eps`, in the terms' dtype. For a softmax it is empty.
    pub parameters: &'a Buffer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Normalisation {
    Softmax,
    LogSoftmax,
    LayerNorm,
    RmsNorm,
}

impl Normalise<'_> {
    /// The longest row that this op takes. A longer one would not stay in the cache, and is better shared among
    /// threads.
    pub(crate) const LONGEST: usize = 1 << 16;
}

impl Normalisation {
    pub(crate) fn is_softmax(self) -> bool {
        matches!(self, Self::Softmax | Self::LogSoftmax)
    }
}

/// The start of a stable sort: the indices of the least keys along the last dimension, in rising order of those keys.
pub(crate) struct Least<'a> {
    /// A new tensor of i64, which has the keys' shape but for a last dimension that is no longer.
    pub dst: View<'a>,
    /// i32 or i64.
    pub keys: Elementwise<'a>,
}

impl Least<'_> {
    /// The length of a row, and how many of its indices are wanted.
    pub(crate) fn sizes(&self) -> [usize; 2] {
        [self.keys.shape, self.dst.layout().shape()].map(|shape| shape[shape.len() - 1])
    }
}

/// Combines the rows of `terms` that have the same key, in the sparse order, without sorting them.
pub(crate) struct Accumulate<'a> {
    /// A new matrix with a row for each key. A key with no term gets the neutral element.
    pub dst: View<'a>,
    /// It gets each key's number of terms, as i32.
    pub counts: &'a Buffer,
    /// An i32 for each row of `terms`, which is below the number of the destination's rows.
    pub keys: &'a Buffer,
    /// A matrix in a working dtype, each of whose rows is packed.
    pub terms: View<'a>,
    pub combine: Primitive,
}

impl<'a> Op<'a> {
    pub(crate) fn normalise(op: Normalise<'a>) -> Self {
        let (Normalise { dst, terms, row_len, .. }, dtype) = (&op, op.terms.function.program.result());
        assert!(dst.layout().shape() == terms.shape && dst.is_fresh(terms.buffers()));
        assert!(dtype.is_float() && dst.dtype().working() == dtype);
        assert!(dst.layout().numel().is_multiple_of(*row_len) && *row_len <= Normalise::LONGEST);
        assert_eq!(op.parameters.bytes(), if op.by.is_softmax() { 0 } else { (2 * row_len + 1) * dtype.size() });
        Self::Normalise(op)
    }

    pub(crate) fn least(op: Least<'a>) -> Self {
        let ([len, wanted], last) = (op.sizes(), op.keys.shape.len() - 1);
        assert!(op.dst.is_fresh(op.keys.buffers()) && op.dst.dtype() == DType::I64);
        assert!(wanted <= len && op.dst.layout().shape()[..last] == op.keys.shape[..last]);
        assert!(matches!(op.keys.function.program.result(), DType::I32 | DType::I64));
        Self::Least(op)
    }

    pub(crate) fn accumulate(op: Accumulate<'a>) -> Self {
        let (&[size, width], &[count, other_width]) = (op.dst.layout().shape(), op.terms.layout().shape()) else {
            unreachable!("both are made matrices first");
        };
        assert!(op.dst.is_fresh([op.counts, op.keys, op.terms.buffer()]));
        assert!(op.dst.dtype() == op.terms.dtype() && op.dst.dtype() == op.dst.dtype().working());
        assert!(width == other_width && (width == 1 || op.terms.layout().strides()[1] == 1));
        assert!([op.counts.bytes(), op.keys.bytes()] == [size, count].map(|len| len * size_of::<i32>()));
        Self::Accumulate(op)
    }
}
