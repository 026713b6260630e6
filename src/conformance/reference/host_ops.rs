//! The reference for the ops that only the CPU is given.

use std::collections::BTreeMap;

use super::{
    element, in_sparse_order, index_of, load,
    scalar::{apply, call, cast},
    store, sum, value,
};
use crate::{
    base::dtype::DType,
    ir::{
        Accumulate, Least, Maths, Normalisation, Normalise,
        Primitive::{Add, Canonical, Div, Max, Mul, Sqrt, Sub},
        SparseBySparse,
    },
};

pub(super) fn normalise(&Normalise { dst, terms, row_len, by, parameters }: &Normalise<'_>) {
    let dtype = terms.function.program.result();
    let step = |primitive, a, b| apply(primitive, dtype, a, b);
    let each = |primitive, row: &[u64], other| Vec::from_iter(row.iter().map(|&term| step(primitive, term, other)));
    let mean = |row: &[u64]| step(Div, sum(dtype, row), cast(row_len as u64, DType::I64, dtype));
    for first in (0..dst.layout().numel()).step_by(row_len) {
        let mut row: Vec<_> =
            (first..first + row_len).map(|at| value(&terms, &index_of(terms.shape, &[], at, 0))).collect();
        let results = if by.is_softmax() {
            let shifted = each(Sub, &row, row.iter().fold(row[0], |a, &b| step(Max, a, b)));
            let weights: Vec<_> = shifted.iter().map(|&term| call(Maths::Exp, dtype, [term; 2])).collect();
            match by {
                Normalisation::Softmax => each(Div, &weights, sum(dtype, &weights)),
                _ => each(Sub, &shifted, call(Maths::Log, dtype, [sum(dtype, &weights); 2])),
            }
        } else {
            let (parameter, mut excess) = (|at| load(parameters, dtype, at), 0);
            if by == Normalisation::LayerNorm {
                row = each(Sub, &row, mean(&row));
                excess = mean(&row);
            }
            let squares = Vec::from_iter(row.iter().map(|&term| step(Mul, term, term)));
            let variance = step(Max, step(Sub, mean(&squares), step(Mul, excess, excess)), 0);
            let root = step(Sqrt, step(Add, variance, parameter(2 * row_len)), 0);
            let scaled = each(Mul, &each(Sub, &row, excess), step(Div, cast(1, DType::I64, dtype), root));
            Vec::from_iter(
                (0..row_len).map(|at| step(Add, step(Mul, scaled[at], parameter(at)), parameter(row_len + at))),
            )
        };
        for (at, result) in (first..).zip(each(Canonical, &results, 0)) {
            store(
                dst.buffer(),
                dst.dtype(),
                at,
                if dst.dtype() == dtype { result } else { cast(result, dtype, dst.dtype()) },
            );
        }
    }
}

pub(super) fn least(op @ Least { dst, keys }: &Least<'_>) {
    let ([len, wanted], dtype) = (op.sizes(), keys.function.program.result());
    for row in 0..dst.layout().numel() / wanted {
        // Moving a key's sign to the top makes every dtype order as i64.
        let key =
            |&at: &usize| (value(keys, &index_of(keys.shape, &[], row * len + at, 0)) << (64 - dtype.bits())) as i64;
        let mut order = Vec::from_iter(0..len);
        order.sort_by_cached_key(key);
        (0..wanted).for_each(|at| store(dst.buffer(), DType::I64, row * wanted + at, order[at] as u64));
    }
}

pub(super) fn accumulate(&Accumulate { dst, counts, keys, terms, combine }: &Accumulate<'_>) {
    let (width, dtype, mut rows) = (dst.layout().shape()[1], dst.dtype(), vec![Vec::new(); dst.layout().shape()[0]]);
    (0..terms.layout().shape()[0]).for_each(|row| rows[load(keys, DType::I32, row) as usize].push(row));
    for (key, rows) in rows.iter().enumerate() {
        store(counts, DType::I32, key, rows.len() as u64);
        for column in 0..width {
            let total = in_sparse_order(
                combine,
                dtype,
                &Vec::from_iter(rows.iter().map(|&row| element(terms, &[row, column]))),
            );
            store(
                dst.buffer(),
                dtype,
                key * width + column,
                if dtype.is_float() { apply(Canonical, dtype, total, 0) } else { total },
            );
        }
    }
}

pub(super) fn sparse_by_sparse(op: &SparseBySparse<'_>) {
    let ([left, right], dtype) = (op.factors, op.dst.dtype());
    let word = |buffer, at| load(buffer, DType::I32, at) as usize;
    let entries = |starts, row| word(starts, row)..word(starts, row + 1);
    for row in 0..op.rows() {
        let mut pairs = BTreeMap::<_, Vec<_>>::new();
        for own in entries(left.starts, row) {
            for other in entries(right.starts, word(left.entries.columns, own)) {
                pairs.entry(word(right.entries.columns, other)).or_default().push((own, other));
            }
        }
        if !op.fills() {
            store(op.dst.buffer(), dtype, row, pairs.len() as u64);
            continue;
        }
        let term = |(own, other)| {
            apply(Mul, dtype, load(left.entries.values, dtype, own), load(right.entries.values, dtype, other))
        };
        for (at, (column, pairs)) in entries(op.starts, row).zip(pairs) {
            store(op.coordinates[0], DType::I32, at, row as u64);
            store(op.coordinates[1], DType::I32, at, column as u64);
            store(
                op.dst.buffer(),
                dtype,
                at,
                in_sparse_order(Add, dtype, &Vec::from_iter(pairs.into_iter().map(term))),
            );
        }
    }
}
