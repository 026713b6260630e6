//! Cases whose results must have the same bits as each other, on every device and on the reference too.

use serde_json::json;

use super::Sweep;
use crate::conformance::{
    draft::Draft,
    sample::{Arrangement, Placement, Values},
};

const OPS: [&str; 7] = ["add", "sum", "sum_all", "argmax", "cumsum", "matmul", "sparse"];
const SHAPE: [usize; 3] = [3, 71, 5];

/// The operand on the left of `op`, if it has one. It has no batches of its own.
fn left(draft: &mut Draft, op: &str) -> String {
    match op {
        "sparse" => draft.sparse(&[7, SHAPE[1]], &[40, 0, 17], Values::Ordinary),
        _ => draft.sample(&[7, SHAPE[1]], Placement::default(), Values::Ordinary),
    }
}

/// Works along dimension 1 of `x`, and keeps the others.
fn apply(draft: &mut Draft, op: &str, left: &str, x: &str) -> String {
    match op {
        "add" => draft.on(op, x, json!({"value": 0.1})),
        "sum" => draft.on(op, x, json!({"dims": [1], "keepdim": true})),
        "sum_all" => draft.on("sum", x, json!({"dims": [], "keepdim": true})),
        "argmax" => draft.on(op, x, json!({"dim": 1, "keepdim": true})),
        "cumsum" => draft.on(op, x, json!({"dim": 1})),
        _ => draft.on("matmul", left, json!({"y": x})),
    }
}

/// The same values in every layout.
pub(super) fn layouts(sweep: &mut Sweep) {
    for op in OPS {
        let placements = sweep.placements();
        sweep.case(op, |draft| {
            let (left, seed, mut same) = (left(draft, op), draft.seed(), Vec::new());
            for placement in placements {
                let x = draft.seeded(&SHAPE, placement, Values::Ordinary, seed);
                let result = apply(draft, op, &left, &x);
                if placement.arrangement == Arrangement::Expanded {
                    let packed = draft.on("contiguous", &x, json!({}));
                    let again = apply(draft, op, &left, &packed);
                    draft.case.same.push(vec![result, again]);
                } else {
                    same.push(result);
                }
            }
            draft.case.same.push(same);
        });
    }
}

/// A few batches or columns that are computed alone must equal their part of the whole result.
pub(super) fn pieces(sweep: &mut Sweep) {
    for op in OPS.into_iter().filter(|&op| op != "sum_all") {
        sweep.case(op, |draft| {
            let (left, x) = (left(draft, op), draft.sample(&SHAPE, Placement::default(), Values::Ordinary));
            let whole = apply(draft, op, &left, &x);
            for (dim, start, length) in [(0, 2, 1), (2, 0, 1), (2, 1, 3)] {
                let cut = json!({"dim": dim, "start": start, "length": length});
                let (part, wanted) = (draft.on("narrow", &x, cut.clone()), draft.on("narrow", &whole, cut));
                let alone = apply(draft, op, &left, &part);
                draft.case.same.push(vec![wanted, alone]);
            }
        });
    }
    // The second batch starts 8 bytes off in f64, and has a row of several pieces.
    sweep.case("sparse-batches", |draft| {
        let rows =
            |batch: usize| Vec::from_iter((0..300).map(|_| batch).chain((0..300).map(|at| at / 290)).chain(0..300));
        let (values, x) = (
            draft.sample(&[300], Placement::default(), Values::Ordinary),
            draft.sample(&[2, 301, 1], Placement::default(), Values::Ordinary),
        );
        let mut product = |batch, x: &str, batches| {
            let indices = draft.step("tensor", json!({"dtype": "i64", "shape": [3, 300], "data": rows(batch)}));
            let sparse =
                draft.step("sparse_coo", json!({"indices": indices, "values": values, "shape": [batches, 2, 301]}));
            let x = draft.on("narrow", x, json!({"dim": 0, "start": 2 - batches, "length": batches}));
            let all = draft.on("bmm", &sparse, json!({"y": x}));
            draft.on("select", &all, json!({"dim": 0, "at": -1}))
        };
        let same = vec![product(1, &x, 2), product(0, &x, 1)];
        draft.case.same.push(same);
    });
}
