//! Plans gathers, scatters, searches and histograms.
//!
//! A table that is larger than a binding is split into parts, and each launch skips the indices outside its own part.

use super::{
    BINS, GROUP, Pattern, Planner,
    params::CARRIED,
    parts::{Access, Operands, Work},
};
use crate::{
    base::{dtype::DType, error::Result},
    ir::{Builder, DigitHistogram, Func, Function, Indexed, Search},
    plan::Nest,
};

impl<'a> Planner<'a, '_> {
    pub(super) fn indexed(&mut self, op: &Indexed<'a>) -> Result<()> {
        let mut builder = Builder::default();
        let (index, first) = (builder.input(op.index.dtype()), builder.input(DType::I64));
        let index = builder.apply(Func::To(DType::I64), &[index])?;
        let within = builder.apply(Func::Sub, &[index, first])?;
        let ([dst, data], within) = (op.ends().map(Access::of), builder.finish(within));
        let operands = Operands::of_map(dst, [Access::of(op.index), Access::POSITION, data], &within);
        self.thread_per_result(Pattern::Indexed, &operands, Nest::of_indexed(op), 0)
    }

    pub(super) fn search(&mut self, op: &Search<'a>) -> Result<()> {
        let same = Function::identity(DType::I32);
        let operands = Operands::of_map(Access::of(op.dst), [Access::of(op.rising)], same);
        self.thread_per_result(Pattern::Search, &operands, Nest::of_search(op), 0)
    }

    pub(super) fn histogram(&mut self, op: &DigitHistogram<'a>) -> Result<()> {
        assert_eq!(op.bins, BINS);
        let (chunks, sources) = (op.chunks(), op.digits.sources.iter().map(Access::of_source));
        let beyond = (BINS - 1) * chunks;
        let dst = Access::of(op.dst).reaching(if op.ranks() { 0 } else { beyond });
        let operands = Operands {
            carries: Some(Access::new(op.starts, DType::I32).reaching(beyond)),
            arguments: &[chunks],
            ..Operands::of_map(dst, sources, op.digits.function)
        };
        self.thread_per_result(
            Pattern::Histogram,
            &operands,
            Nest::of_histogram(op),
            if op.ranks() { CARRIED } else { 0 },
        )
    }

    fn thread_per_result(
        &mut self,
        pattern: Pattern,
        operands: &Operands<'a, '_>,
        nest: Nest,
        flags: usize,
    ) -> Result<()> {
        self.dense(operands, nest, &|operands, nest| Work {
            kernel: operands.kernel(pattern, 1, |_| false),
            items: nest.results(),
            per_group: GROUP,
            terms: match pattern {
                Pattern::Histogram => nest.terms(),
                // A binary search looks at up to 32 elements.
                Pattern::Search => (nest.results() as u64).saturating_mul(32),
                _ => nest.results() as u64,
            },
            nest,
            flags,
        })
    }
}
