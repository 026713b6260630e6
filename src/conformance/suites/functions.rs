//! Cases for the maths functions, and what is built on them. Odd sizes keep each function to one compiled kernel.

use serde_json::{Value as Json, json};

use super::Sweep;
use crate::{
    base::dtype::DType,
    conformance::{
        draft::Draft,
        sample::{
            Arrangement::{Aligned, Contiguous, Padded, Reversed, Stepped, Transposed},
            EDGES, Values,
        },
    },
};

/// Where a function overflows, goes subnormal, changes its method, or cancels. The last two are the f32 and the f64
/// that lie closest to a multiple of π/2.
#[rustfmt::skip]
const HARD: [f64; 25] = [
    0.625, 0.785, 0.786, 0.9844, 1.0313, 3.9, 5.9, 9.1, 19.1, 44.0, 87.4, 88.72, 89.0, 103.9, 104.0, 708.5, 709.78,
    710.0, 745.1, 745.2, 1000.0, 1e-13, 3e-29, 7.729_179e28, 5.319_372_648_326_541e255,
];

fn hard(draft: &mut Draft, shape: &[usize]) -> String {
    let data: Json = HARD.iter().flat_map(|&value| [value, -value]).chain([1.0]).collect();
    draft.step("tensor", json!({"dtype": draft.dtype.name(), "shape": shape, "data": data}))
}

pub(super) fn elementwise(sweep: &mut Sweep) {
    let op = sweep.op;
    let apply = |draft: &mut Draft, x: &str, exponent: &dyn Fn(&mut Draft) -> String| {
        let fields = if op == "pow" { json!({"y": exponent(draft)}) } else { json!({}) };
        draft.on(op, x, fields);
    };
    let mut operands = Vec::from_iter(
        sweep.operands([3, 5, 3]).into_iter().map(|(shape, placement)| (shape, placement, Values::Mixed)),
    );
    operands.extend(
        [Values::Ordinary, Values::Bits, Values::Tiny, Values::Factors]
            .map(|values| (vec![1001], Reversed.at(1), values)),
    );
    if sweep.is_thorough {
        operands.extend([(vec![3, 32], Aligned.at(0), Values::Mixed), (vec![9, 33], Transposed.at(0), Values::Mixed)]);
    }
    for (shape, placement, values) in operands {
        sweep.case(format_args!("{shape:?}/{placement}/{values:?}"), |draft| {
            let x = draft.sample(&shape, placement, values);
            apply(draft, &x, &|draft| draft.sample(&shape, Stepped.at(1), Values::Ordinary));
        });
    }
    sweep.case("edges", |draft| {
        let x = draft.sample(&[EDGES], Contiguous.at(0), Values::Edges);
        apply(draft, &x, &|draft| draft.sample(&[EDGES, 1], Contiguous.at(0), Values::Edges));
    });
    if sweep.dtype.is_float() {
        sweep.case("hard", |draft| {
            let x = hard(draft, &[2 * HARD.len() + 1]);
            apply(draft, &x, &|draft| hard(draft, &[2 * HARD.len() + 1, 1]));
        });
    }
    if op == "exp" && sweep.dtype == DType::F32 {
        sweep.case("fused-into-a-sum", |draft| {
            let x = draft.sample(&[3, 1025], Reversed.at(1), Values::Factors);
            let terms = draft.on(op, &x, json!({"lazy": true}));
            draft.on("sum", &terms, json!({"dims": [1], "keepdim": false}));
        });
    }
}

pub(super) fn softmax(sweep: &mut Sweep) {
    let (op, mut operands) = (sweep.op, sweep.operands([3, 5, 3]));
    operands.extend([(vec![3, 1025, 1], Reversed.at(1)), (vec![1, 1, 1], Stepped.at(1))]);
    for (at, (shape, placement)) in operands.into_iter().enumerate() {
        sweep.case(format_args!("{shape:?}/{placement}"), |draft| {
            let x = draft.sample(&shape, placement, if at < 3 { Values::Mixed } else { Values::Ordinary });
            draft.on(op, &x, json!({"dim": at % 3}));
        });
    }
    // The CPU processes contiguous rows whole. These cover several rows at a time, and one row of several chunks.
    let rows = [([5, 1], Contiguous), ([70, 33], Stepped), ([23, 200], Padded), ([2, 2050], Contiguous)];
    for (shape, arrangement) in rows {
        let values = if shape[1] == 33 { Values::Mixed } else { Values::Ordinary };
        sweep.case(format_args!("rows/{shape:?}"), |draft| {
            let x = draft.sample(&shape, arrangement.at(1), values);
            draft.on(op, &x, json!({"dim": 1}));
        });
    }
    if sweep.dtype.is_float() {
        sweep.case("masked", |draft| {
            let data = json!([6e4, "-inf", -6e4, "-inf", "-inf", "-inf", 1, "inf", 2]);
            let x = draft.step("tensor", json!({"dtype": draft.dtype.name(), "shape": [3, 3], "data": data}));
            draft.on(op, &x, json!({"dim": 1}));
            if op == "softmax" {
                draft.expect(json!([1, 0, 0, "nan", "nan", "nan", "nan", "nan", "nan"]));
            }
        });
    }
}

pub(super) fn random(sweep: &mut Sweep) {
    let op = sweep.op;
    for len in [1, 0, 67, 301] {
        sweep.case(len, |draft| {
            let (dtype, seed) = (draft.dtype.name(), draft.seed());
            match op {
                "randn" => draft.step(op, json!({"dtype": dtype, "shape": [3, len], "seed": seed})),
                "randperm" => draft.step(op, json!({"dtype": dtype, "end": len, "seed": seed})),
                _ => {
                    let x = draft.sample(&[3, len], Reversed.at(1), Values::Few);
                    draft.on(op, &x, json!({"mean": -2.5, "std": 0.3, "seed": seed}))
                }
            };
        });
    }
}
