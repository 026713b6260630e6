//! Cases for the elementwise functions that are formulas. They share the kernels' loops with every other map, so these cases vary the
//! values, and odd sizes keep each function to one compiled kernel.

use serde_json::json;

use super::Sweep;
use crate::conformance::sample::{
    Arrangement::{Contiguous, Reversed, Stepped},
    EDGES, Values,
};

const KINDS: [Values; 5] = [Values::Ordinary, Values::Bits, Values::Tiny, Values::Factors, Values::Mixed];

pub(super) fn unary(sweep: &mut Sweep) {
    let op = sweep.op;
    for (len, values) in KINDS.map(|values| (301, values)).into_iter().chain([(EDGES, Values::Edges)]) {
        sweep.case(format_args!("{values:?}"), |draft| {
            let x = draft.sample(&[len], Reversed.at(1), values);
            draft.on(op, &x, json!({}));
            match op {
                "gelu" => drop(draft.on(op, &x, json!({"approximate": "tanh"}))),
                "elu" => drop(draft.on(op, &x, json!({"alpha": 0.3}))),
                "leaky_relu" => drop(draft.on(op, &x, json!({"negative_slope": 0.2}))),
                _ => {}
            }
        });
    }
}

pub(super) fn binary(sweep: &mut Sweep) {
    let op = sweep.op;
    for (own, other) in
        [(Values::Bits, Values::Bits), (Values::Mixed, Values::Mixed), (Values::Bits, Values::Below(70))]
    {
        sweep.case(format_args!("{own:?}/{other:?}"), |draft| {
            let (x, y) = (draft.sample(&[301], Reversed.at(1), own), draft.sample(&[301], Stepped.at(1), other));
            draft.on(op, &x, json!({"y": y}));
        });
    }
    // Every pair is many, and the reference takes long over a remainder.
    let rows = if sweep.is_deep { EDGES } else { 11 };
    sweep.case("edges", |draft| {
        let (x, y) = (
            draft.sample(&[EDGES], Contiguous.at(0), Values::Edges),
            draft.sample(&[rows, 1], Contiguous.at(0), Values::Edges),
        );
        draft.on(op, &x, json!({"y": y}));
    });
}
