//! Cases for building, converting, joining and adding sparse tensors.

use serde_json::json;

use super::Sweep;
use crate::{
    base::dtype::DType::{Bool, F32, I32, I64},
    conformance::{
        draft::Draft,
        sample::{
            Arrangement::{Contiguous, Reversed, Stepped, Transposed},
            Placement, Values,
        },
    },
};

const SHORT: &[usize] = &[3, 0, 7, 1];

/// A sparse tensor of this shape that is stored with its last two dimensions swapped.
fn transposed(draft: &mut Draft, shape: &[usize], lengths: &[usize], values: Values) -> String {
    let mut stored = shape.to_vec();
    stored.swap(shape.len() - 2, shape.len() - 1);
    let x = draft.sparse(&stored, lengths, values);
    draft.on("transpose", &x, json!({"dim0": -2, "dim1": -1}))
}

pub(super) fn building(sweep: &mut Sweep) {
    // With indices from 0 to 2, these have from none to hundreds of duplicates.
    let mut all = vec![(vec![3; 2], 41, 3), (vec![3; 3], 21, 3), (vec![3; 2], 1, 3), (vec![3; 2], 0, 3)];
    if sweep.is_thorough {
        all.push((vec![3], 1001, 3));
    }
    if sweep.is_deep || sweep.dtype == F32 {
        // The linear indices of large shapes overflow 32 bits, and those of the last shape overflow 64.
        all.extend([
            (vec![3; 8], 51, 3),
            (vec![], 5, 1),
            (vec![100_000; 2], 35, 100_000),
            (vec![1u64 << 62; 3], 21, 3),
        ]);
    }
    for (at, (shape, entries, bound)) in all.into_iter().enumerate() {
        let placement = sweep.placements()[at % 8];
        sweep.case(format_args!("{shape:?}/{entries}"), |draft| {
            let dtype = if shape == [3; 3] { I32 } else { I64 };
            let indices = draft.sample_in(dtype, &[shape.len(), entries], placement, Values::Below(bound));
            let values =
                draft.sample(&[entries], placement, if entries == 21 { Values::Mixed } else { Values::Ordinary });
            let built = draft.step("sparse_coo", json!({"indices": indices, "values": values, "shape": shape}));
            let swapped = draft.on("permute", &built, json!({"dims": Vec::from_iter((0..shape.len()).rev())}));
            for sparse in [built, draft.on("coalesce", &swapped, json!({}))] {
                draft.entries(&sparse);
            }
        });
    }
}

/// Round trips through CSR or CSC, and construction from rows that are not sorted.
pub(super) fn compressed(sweep: &mut Sweep) {
    let (op, mut shapes) = (sweep.op, vec![vec![5, 9]]);
    if sweep.is_thorough {
        shapes.extend([vec![2, 3, 5, 9], vec![0, 3], vec![3, 0], vec![17_001, 1]]);
    }
    for shape in shapes {
        sweep.case(format_args!("{shape:?}"), |draft| {
            let x = draft.sparse(&shape, if shape[0] > 99 { &[0, 0, 0, 0, 0, 0, 1] } else { SHORT }, Values::Bits);
            let to = op.replace("sparse", "to");
            let [pointers, indices, values] =
                ["pointers", "indices", "values"].map(|part| draft.on(&to, &x, json!({"part": part})));
            let backwards = draft.on("slice", &indices, json!({"dim": 0, "step": -1}));
            for indices in [indices, backwards] {
                let built =
                    draft.step(op, json!({"pointers": pointers, "indices": indices, "values": values, "shape": shape}));
                draft.entries(&built);
            }
        });
    }
    for pointers in [[1, 1, 2], [0, 3, 2], [0, 1, 1]].into_iter().take(if sweep.is_thorough { 3 } else { 0 }) {
        sweep.case(format_args!("refused/{pointers:?}"), |draft| {
            let pointers = draft.step("tensor", json!({"dtype": "i64", "shape": [3], "data": pointers}));
            let [indices, values] =
                [I64, draft.dtype].map(|dtype| draft.sample_in(dtype, &[2], Stepped.at(1), Values::Below(2)));
            draft.step(op, json!({"pointers": pointers, "indices": indices, "values": values, "shape": [2, 2]}));
            draft.expect_error("index");
        });
    }
}

pub(super) fn dense(sweep: &mut Sweep) {
    let mut operands = sweep.operands([3, 5, 3]);
    operands.extend(sweep.is_thorough.then(|| (vec![], Stepped.at(1))));
    for (at, (shape, placement)) in operands.into_iter().enumerate().step_by(if sweep.is_thorough { 1 } else { 4 }) {
        sweep.case(format_args!("{shape:?}/{placement}"), |draft| {
            let x = draft.sample(&shape, placement, if at == 0 { Values::Edges } else { Values::Few });
            let sparse = draft.on("to_sparse", &x, json!({}));
            draft.entries(&sparse);
            let swapped = draft.on("transpose", &sparse, json!({"dim0": 0, "dim1": -1}));
            draft.on("to_dense", &swapped, json!({}));
        });
    }
}

pub(super) fn codes(sweep: &mut Sweep) {
    let operands = sweep.operands([3, 5, 3]);
    for (shape, placement) in operands.into_iter().step_by(if sweep.is_thorough { 1 } else { 4 }) {
        sweep.case(format_args!("{shape:?}/{placement}"), |draft| {
            let x = draft.sample(&shape, placement, Values::Below(7));
            let sparse = draft.on("one_hot", &x, json!({"classes": 7, "dtype": "f32"}));
            draft.entries(&sparse);
        });
    }
    let floats =
        if sweep.dtype.is_float() { vec![json!(0.5), json!(-1), json!("nan"), json!("inf")] } else { Vec::new() };
    for bad in [json!(7)].into_iter().chain(floats) {
        sweep.case(format_args!("refused/{}", bad.to_string().replace('"', "")), |draft| {
            let x = draft.step("tensor", json!({"dtype": draft.dtype.name(), "shape": [3], "data": [6, bad, 0]}));
            draft.on("one_hot", &x, json!({"classes": 7, "dtype": "f32"}));
            draft.expect_error("index");
        });
    }
}

pub(super) fn parts(sweep: &mut Sweep) {
    let op = sweep.op;
    for dim in 0..if sweep.is_thorough { 3 } else { 1 } {
        sweep.case(dim, |draft| {
            let result = if op == "select" {
                let x = transposed(draft, &[3, 9, 5], SHORT, Values::Bits);
                draft.on(op, &x, json!({"dim": dim, "at": -2}))
            } else {
                let shapes = if op == "stack" { [[3, 9]; 3] } else { [[3, 9], [dim, 2], [1, 5]] };
                let xs = [
                    draft.sparse(&shapes[0], SHORT, Values::Bits),
                    draft.sparse(&shapes[1], &[0], Values::Bits),
                    transposed(draft, &shapes[2], &[1], Values::Bits),
                ];
                draft.step(op, if op == "stack" { json!({"xs": xs, "dim": dim}) } else { json!({"xs": xs}) })
            };
            draft.entries(&result);
        });
    }
}

pub(super) fn arithmetic(sweep: &mut Sweep) {
    let (op, shape) = (sweep.op, [3, 9, 5]);
    for turn in 0..if sweep.is_thorough { 4 } else { 1 } {
        sweep.case(turn, |draft| {
            let x = transposed(
                draft,
                &shape,
                if turn == 3 { &[0] } else { SHORT },
                if op == "sum" { Values::Ordinary } else { Values::Mixed },
            );
            let fields = match (op, turn) {
                ("diagonal", _) => {
                    return drop(draft.on(
                        op,
                        &x,
                        json!({"offset": ([0, -6, 2, 9][turn]), "dim1": 1, "dim2": if turn < 2 { 2 } else { 0 }}),
                    ));
                }
                ("sum", _) => return drop(draft.on(op, &x, json!({"dims": &[0, 2, 1][turn..], "keepdim": turn == 1}))),
                ("with_values" | "mul", 1) => json!({"value": 1}),
                ("with_values", _) => {
                    let values = draft.on("values", &x, json!({}));
                    json!({"y": draft.on("slice", &values, json!({"dim": 0, "step": -1}))})
                }
                ("mul" | "div", _) => {
                    let (shape, placement): (&[usize], Placement) =
                        [(&[9, 1][..], Reversed.at(1)), (&[], Contiguous.at(0)), (&shape, Transposed.at(2))][turn % 3];
                    json!({"y": draft.sample(shape, placement, Values::Mixed)})
                }
                (_, 1) if draft.dtype != Bool => json!({"y": draft.on("neg", &x, json!({}))}),
                _ => json!({"y": draft.sparse(&shape, &[2, 0, 1], Values::Mixed)}),
            };
            let result = draft.on(op, &x, fields);
            draft.entries(&result);
        });
    }
    if op == "sum" && sweep.is_thorough {
        sweep.case("long", |draft| {
            let x = draft.sparse(&[3, 601], &[601, 0, 257], Values::Ordinary);
            let wide = draft.on("to_dtype", &x, json!({"dtype": "f64"}));
            [x, wide].iter().for_each(|x| drop(draft.on(op, x, json!({"dims": [1], "keepdim": false}))));
        });
    }
}
