//! Cases for what graph networks do with a sparse tensor: reducing and normalising its rows, selecting them, and products that aggregate or
//! whose factors are both sparse.

use serde_json::json;

use super::Sweep;
use crate::{
    base::dtype::DType::I64,
    conformance::sample::{
        Arrangement::{Contiguous, Reversed},
        Values,
    },
};

/// Rows that are empty, of several blocks, and of several pieces.
const LENGTHS: [usize; 5] = [3, 0, 301, 17, 2];

pub(super) fn rows(sweep: &mut Sweep) {
    let op = sweep.op;
    for dim in [1, 0] {
        sweep.case(dim, |draft| {
            let x = draft.sparse(
                &[5, 333],
                &LENGTHS,
                if op.starts_with('a') && dim == 0 { Values::Mixed } else { Values::Ordinary },
            );
            let fields = match op {
                "amax" | "amin" | "mean" => return drop(draft.on(op, &x, json!({"dims": [dim], "keepdim": false}))),
                "softmax" | "log_softmax" => json!({"dim": dim}),
                "index_select" => {
                    json!({"dim": dim, "index": draft.sample_in(I64, &[7], Reversed.at(1), Values::Below(5))})
                }
                "map_values" => json!({"function": "square"}),
                "with_batched_values" => {
                    json!({"y": draft.sample(&[3, LENGTHS.iter().sum()], Reversed.at(1), Values::Bits)})
                }
                _ => json!({}),
            };
            let result = draft.on(op, &x, fields);
            draft.entries(&result);
        });
    }
}

pub(super) fn aggregated(sweep: &mut Sweep) {
    let mean = sweep.dtype.is_float().then_some(("mean", 3));
    for (reduce, columns) in [("amax", 3), ("amax", 83)].into_iter().chain(mean) {
        sweep.case(format_args!("{reduce}/{columns}"), |draft| {
            let (x, y) = (
                draft.sparse(&[5, 333], &LENGTHS, Values::Ordinary),
                draft.sample(&[333, columns], Contiguous.at(0), Values::Ordinary),
            );
            draft.on("matmul", &x, json!({"y": y, "reduce": reduce}));
        });
    }
}

pub(super) fn by_sparse(sweep: &mut Sweep) {
    let products: [(&[usize], &[usize], &[usize]); 3] =
        [(&[5, 333], &[333, 3], &[3, 2, 3]), (&[1, 5, 333], &[3, 333, 99], &[1, 0, 2]), (&[5, 333], &[333, 3], &[0])];
    for (left, right, lengths) in products {
        sweep.case(format_args!("{right:?}/{lengths:?}"), |draft| {
            let (x, y) =
                (draft.sparse(left, &LENGTHS, Values::Ordinary), draft.sparse(right, lengths, Values::Ordinary));
            let product = draft.on("matmul", &x, json!({"y": y}));
            draft.entries(&product);
        });
    }
}
