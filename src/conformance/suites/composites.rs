//! Cases for the dense ops that are composed of others: scatters, advanced indexing, searching, sampling and rearranging.

use serde_json::{Value as Json, json};

use super::Sweep;
use crate::{
    base::dtype::DType::{I32, I64},
    conformance::{
        draft::{Draft, joined},
        sample::{
            Arrangement::{Contiguous, Expanded, Permuted, Reversed, Stepped, Transposed},
            Values,
        },
    },
};

fn indices(draft: &mut Draft, shape: &[usize], bound: u64) -> String {
    draft.sample_in(I64, shape, Reversed.at(1), Values::Below(bound))
}

pub(super) fn scatter(sweep: &mut Sweep) {
    let (op, is_float) = (sweep.op, sweep.dtype.is_float());
    let reductions = match op {
        "scatter_reduce" => &["amax", "sum", "prod", "mean", "amin"][..],
        "index_reduce" => &["prod", "amax"],
        _ => &["amax"],
    };
    // The last has runs of several pieces, and strips of every width on the CPU.
    for (at, (size, count, columns)) in [(9, 5, 3), (3, 41, 1), (3, 1101, 83)].into_iter().enumerate() {
        for &reduce in
            reductions.iter().filter(|&&reduce| is_float || reduce != "mean").take(if at == 1 { 1 } else { 5 })
        {
            if at == 2 && !op.starts_with("index") {
                continue;
            }
            sweep.case(format_args!("{count}-into-{size}/{reduce}"), |draft| {
                let values = if reduce == "prod" {
                    Values::Factors
                } else if at == 0 {
                    Values::Mixed
                } else {
                    Values::Ordinary
                };
                let (x, y) = (
                    draft.sample(&[size, columns], Transposed.at(1), values),
                    draft.sample(&[count, columns], Contiguous.at(1), values),
                );
                let index =
                    indices(draft, &[count, columns][..if op.starts_with("index") { 1 } else { 2 }], size as u64);
                let how =
                    if op.contains("reduce") { json!({"reduce": reduce, "include_self": at != 1}) } else { json!({}) };
                draft.on(op, &x, joined(json!({"dim": 0, "index": index, "y": y}), how));
            });
        }
    }
    if op == "scatter" {
        sweep.case("expanded", |draft| {
            let (x, y) = (
                draft.sample(&[3, 5], Contiguous.at(0), Values::Bits),
                draft.sample(&[3, 9], Stepped.at(1), Values::Bits),
            );
            let index = draft.sample_in(I32, &[3, 7], Expanded.at(0), Values::Below(5));
            draft.on(op, &x, json!({"dim": 1, "index": index, "y": y}));
        });
    }
}

pub(super) fn advanced(sweep: &mut Sweep) {
    let op = sweep.op;
    for (at, placement) in [Permuted.at(1), Reversed.at(0), Stepped.at(1)].into_iter().enumerate() {
        sweep.case(placement, |draft| {
            let (x, mask) = (draft.sample(&[3, 5, 3], placement, Values::Ordinary), draft.mask(&[5, 3], Transposed.at(1)));
            let [rows, columns] = [[7, 1, 1], [3, 1, 3]].map(|shape| {
                let positive = indices(draft, &shape, 6);
                draft.on("sub", &positive, json!({"value": 3}))
            });
            let last = indices(draft, &[3], 3);
            let chosen = [json!([rows, null, last]), json!([null, mask]), json!([null, columns])][at].clone();
            let fields = match op {
                "masked_select" => json!({"mask": mask}),
                "take_along_dim" => json!({"indices": columns, "dim": 2 * (at % 2)}),
                "index" => json!({"indices": chosen}),
                _ => json!({"indices": chosen, "y": draft.sample(&[], Contiguous.at(0), Values::Ordinary), "accumulate": at == 0}),
            };
            draft.on(op, &x, fields);
        });
    }
}

pub(super) fn ordered(sweep: &mut Sweep) {
    let op = sweep.op;
    for (len, values) in [(7, Values::Mixed), (331, Values::Mixed), (331, Values::Few)] {
        sweep.case(format_args!("{len}/{values:?}"), |draft| {
            let (x, y) =
                (draft.sample(&[3, len], Transposed.at(1), values), draft.sample(&[3, 9], Reversed.at(0), values));
            let is_few = values == Values::Few;
            match op {
                "topk" => draft.on(op, &x, json!({"k": 3, "dim": 1, "largest": !is_few, "part": "indices"})),
                "isin" => draft.on(op, &x, json!({"y": y})),
                _ => {
                    let sorted = draft.on("sort", &x, json!({"dim": 1}));
                    draft.on(op, &sorted, json!({"y": y, "right": is_few}))
                }
            };
        });
    }
}

pub(super) fn multinomial(sweep: &mut Sweep) {
    for replacement in [true, false] {
        sweep.case(replacement, |draft| {
            let (x, seed) = (draft.sample(&[3, 67], Transposed.at(1), Values::Few), draft.seed());
            draft.on("multinomial", &x, json!({"num_samples": 7, "replacement": replacement, "seed": seed}));
        });
    }
}

pub(super) fn plain(sweep: &mut Sweep) {
    let op = sweep.op;
    for (len, placement) in [(5, Transposed.at(1)), (67, Contiguous.at(1)), (0, Reversed.at(0))] {
        sweep.case(len, |draft| {
            let values = if op == "cumprod" { Values::Factors } else { Values::Ordinary };
            let [x, y] = [&[3, len][..], &[len]].map(|shape| draft.sample(shape, placement, values));
            let fields: Json = match op {
                "linspace" => {
                    return drop(
                        draft.step(op, json!({"start": 0.1, "end": 99, "steps": len, "dtype": draft.dtype.name()})),
                    );
                }
                "meshgrid" => return drop(draft.step(op, json!({"xs": [y, y], "part": 0}))),
                "broadcast_tensors" => return drop(draft.step(op, json!({"xs": [x, y], "part": 1}))),
                "outer" => return drop(draft.on(op, &y, json!({"y": y}))),
                "full_like" => json!({"value": 1}),
                "clamp" => json!({"min": 0, "max": 1}),
                "tile" => json!({"dims": [3]}),
                "roll" => json!({"shifts": [1, -2], "dims": [0, 1]}),
                "unbind" => json!({"dim": 0, "part": 2}),
                "diff" => json!({"n": 2, "dim": 1}),
                "count_nonzero" | "logsumexp" => json!({"dims": [1], "keepdim": false}),
                "cumprod" => json!({"dim": 1}),
                "tensordot" => json!({"y": x, "dims": [[0], [0]]}),
                "vecdot" => json!({"y": y, "dim": -1}),
                _ => json!({}),
            };
            draft.on(op, &x, fields);
        });
    }
}

/// Products whose sums stay in the working dtype, by each method of a GPU, with a narrow factor on either side or on both.
pub(super) fn widened(sweep: &mut Sweep) {
    let (narrow, wide) = (sweep.dtype, sweep.dtype.working());
    let products = [
        ([3, 5, 3], [wide, narrow]),
        ([1, 67, 41], [wide, narrow]),
        ([33, 67, 35], [narrow, wide]),
        ([17, 67, 19], [narrow; 2]),
    ];
    for ([m, k, n], [left, right]) in products.into_iter().skip(if narrow.is_float() || sweep.is_deep { 0 } else { 3 })
    {
        sweep.case(format_args!("{:?}/{left}/{right}", [m, k, n]), |draft| {
            let (x, y) = (
                draft.sample_in(left, &[m, k], Contiguous.at(1), Values::Ordinary),
                draft.sample_in(right, &[k, n], Transposed.at(1), Values::Ordinary),
            );
            draft.on("matmul", &x, json!({"y": y, "out_dtype": wide.name()}));
        });
    }
}
