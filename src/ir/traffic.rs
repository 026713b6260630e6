//! An op's name and its least memory traffic, for profiles.

use super::{Elementwise, Op, Source, View};

impl Op<'_> {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Map(_) => "map",
            Self::Reduce(_) => "reduce",
            Self::Scan(_) => "scan",
            Self::Normalise(op) if op.by.is_softmax() => "softmax",
            Self::Normalise(_) => "norm",
            Self::Least(_) => "least",
            Self::Accumulate(_) => "accumulate",
            Self::Rows(_) => "rows",
            Self::RadixPass(_) => "radix_pass",
            Self::Sampled(_) => "sampled",
            Self::Matmul(_) => "matmul",
            Self::Indexed(_) => "indexed",
            Self::Search(_) => "search",
            Self::DigitHistogram(_) => "histogram",
            Self::SparseProduct(_) => "sparse_product",
            Self::SparseBySparse(_) => "sparse_by_sparse",
            Self::Custom(op) => &op.definition.name,
        }
    }

    /// The least bytes that the op must move, counting each distinct element of each operand once.
    pub(crate) fn bytes(&self) -> u64 {
        let sources = |values: Elementwise<'_>| values.sources.iter().filter_map(Source::view).map(bytes).sum::<u64>();
        match self {
            Self::Map(op) => bytes(op.dst) + sources(op.values),
            Self::Reduce(op) => bytes(op.fold.dst) + sources(op.fold.terms),
            Self::Scan(op) => bytes(op.fold.dst) + sources(op.fold.terms) + op.carries.bytes() as u64,
            Self::Normalise(op) => bytes(op.dst) + sources(op.terms) + op.parameters.bytes() as u64,
            Self::Least(op) => bytes(op.dst) + sources(op.keys),
            Self::Accumulate(op) => bytes(op.dst) + bytes(op.terms) + (op.keys.bytes() + op.counts.bytes()) as u64,
            Self::Rows(fold) => bytes(fold.dst) + sources(fold.terms),
            Self::RadixPass(op) => {
                bytes(op.dst) + bytes(op.keys) + (op.ends.bytes() + op.order.bytes() + op.moved.bytes()) as u64
            }
            Self::Sampled(op) => {
                bytes(op.dst) + op.factors.map(bytes).iter().sum::<u64>() + 2 * op.rows[0].bytes() as u64
            }
            Self::Matmul(op) => bytes(op.dst) * op.chunks() as u64 + op.operands.map(bytes).iter().sum::<u64>(),
            Self::Indexed(op) => bytes(op.index) + bytes(op.other) + bytes(op.other).min(bytes(op.table)),
            Self::Search(op) => bytes(op.dst) + bytes(op.rising),
            Self::DigitHistogram(op) => bytes(op.dst) + sources(op.digits) + op.starts.bytes() as u64,
            Self::SparseProduct(op) => {
                let entries = op.entries.map_or(0, |entries| entries.columns.bytes() + entries.values.bytes());
                bytes(op.dst) + bytes(op.dense) + (entries + op.rounds[0].starts.buffer.bytes()) as u64
            }
            Self::SparseBySparse(op) => {
                let lists = op.factors.iter().flat_map(|own| [own.starts, own.entries.columns, own.entries.values]);
                bytes(op.dst)
                    + lists.chain([op.starts]).chain(op.coordinates).map(|list| list.bytes() as u64).sum::<u64>()
            }
            Self::Custom(op) => op.tensors.iter().copied().map(bytes).sum(),
        }
    }
}

fn bytes(view: View<'_>) -> u64 {
    let layout = view.layout();
    (layout.unexpanded().numel().min(layout.span().len()) * view.dtype().size()) as u64
}
