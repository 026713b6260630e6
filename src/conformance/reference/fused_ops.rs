//! The reference's reading of the ops that only a GPU is given. The matrix judges those ops by the steps that they stand
//! for, so these serve the tests that plan for a GPU without having one.

use super::{
    counts, element, index_of, load, position,
    scalar::{apply, evaluate, run},
    store, sum, value,
};
use crate::{
    base::dtype::DType::I32,
    ir::{Fold, Primitive, RadixPass, Sampled},
};

pub(super) fn rows(fold @ Fold { dst, terms, dims, finish }: &Fold<'_>) {
    let ((outputs, len), dtype, passes) = (counts(fold), terms.function.program.result(), finish.program.passes());
    for output in 0..outputs {
        let index = |term| index_of(terms.shape, dims, output, term);
        let (mut row, mut totals) = (Vec::from_iter((0..len).map(|term| value(terms, &index(term)))), Vec::new());
        let mapped = |program, row: &[u64], totals: &[u64]| {
            Vec::from_iter(row.iter().map(|x| run(program, &finish.scalars, &[&[*x], totals].concat())))
        };
        for (term, is_max) in &passes.terms {
            let values = mapped(term, &row, &totals);
            totals.push(if *is_max {
                values.iter().fold(values[0], |a, &b| apply(Primitive::Max, dtype, a, b))
            } else {
                sum(dtype, &values)
            });
            if passes.keeps_last_term && totals.len() == passes.terms.len() {
                row = values;
            }
        }
        for (term, result) in mapped(&passes.result, &row, &totals).into_iter().enumerate() {
            store(
                dst.buffer(),
                dst.dtype(),
                if fold.is_elementwise() { position(dst.layout(), &index(term)) } else { output },
                result,
            );
        }
    }
}

pub(super) fn radix_pass(op: &RadixPass<'_>) {
    let [rows, len] = [0, 1].map(|dim| op.keys.layout().shape()[dim]);
    for row in 0..rows {
        let digit = |&at: &usize| evaluate(op.digit, &[element(op.keys, &[row, at])]) as usize % RadixPass::BINS;
        if op.ends.bytes() == 0 {
            let mut counts = vec![0; op.tiles() * RadixPass::BINS];
            (0..len).for_each(|at| counts[at / RadixPass::TILE * RadixPass::BINS + digit(&at)] += 1);
            (row * counts.len()..).zip(counts).for_each(|(at, count)| store(op.dst.buffer(), I32, at, count));
            continue;
        }
        let mut sorted = Vec::from_iter(0..len);
        sorted.sort_by_cached_key(digit);
        for (to, from) in (row * len..).zip(sorted) {
            store(
                op.dst.buffer(),
                I32,
                to,
                if op.order.bytes() > 0 { load(op.order, I32, row * len + from) } else { from as u64 },
            );
            if op.moved.bytes() > 0 {
                store(op.moved, op.keys.dtype(), to, element(op.keys, &[row, from]));
            }
        }
    }
}

pub(super) fn sampled(&Sampled { dst, factors, rows, term, finish }: &Sampled<'_>) {
    for entry in 0..dst.layout().numel() {
        let factor = |side: usize, k| element(factors[side], &[load(rows[side], I32, entry) as usize, k]);
        let terms =
            Vec::from_iter((0..factors[0].layout().shape()[1]).map(|k| evaluate(term, &[factor(0, k), factor(1, k)])));
        store(dst.buffer(), dst.dtype(), entry, evaluate(finish, &[sum(term.program.result(), &terms)]));
    }
}
