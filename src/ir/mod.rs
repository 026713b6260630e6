//! The intermediate representation: the primitive ops that backends run, and the scalar language inside them.
//!
//! The tensor, sparse and custom-kernel layers build ops, and the planner and the backends consume them. An op is
//! validated once, when it is built here.

mod buffer;
mod builder;
pub(crate) mod custom;
mod dense;
mod formula;
mod host;
mod indexed;
pub(crate) mod maths;
mod numbers;
mod owned;
mod passes;
mod scalar;
mod sparse;
pub(crate) mod split;
mod traffic;

pub(crate) use buffer::{Access, Buffer, Place, View};
pub(crate) use builder::{Builder, Func};
pub(crate) use dense::{Elementwise, Fold, MAX_SOURCES, Map, Matmul, Reduce, Scan, Source, Sums};
pub(crate) use formula::Formula;
pub(crate) use host::{Accumulate, Least, Normalisation, Normalise};
pub(crate) use indexed::{DigitHistogram, Indexed, RadixPass, Search};
pub(crate) use maths::Maths;
pub(crate) use numbers::{Numbers, Variable};
pub(crate) use owned::{Operand, OwnedOp, Parts};
pub(crate) use scalar::{Function, Node, Primitive, Program};
pub(crate) use sparse::{CompressedRows, Entries, Mirrored, Pieces, Sampled, SparseBySparse, SparseProduct, Target};

/// One unit of work for a device. Its destination is never empty.
pub(crate) enum Op<'a> {
    Map(Map<'a>),
    Reduce(Reduce<'a>),
    Scan(Scan<'a>),
    Normalise(Normalise<'a>),
    Least(Least<'a>),
    Accumulate(Accumulate<'a>),
    /// A formula over each row of the terms, such as a softmax or a variance. It is the fold's `finish`, whose one input is
    /// an element. The destination has the terms' shape, or one element per row. Only a GPU is given this op.
    Rows(Fold<'a>),
    Matmul(Matmul<'a>),
    Indexed(Indexed<'a>),
    Search(Search<'a>),
    DigitHistogram(DigitHistogram<'a>),
    RadixPass(RadixPass<'a>),
    SparseProduct(SparseProduct<'a>),
    SparseBySparse(SparseBySparse<'a>),
    Sampled(Sampled<'a>),
    Custom(custom::Custom<'a>),
}
