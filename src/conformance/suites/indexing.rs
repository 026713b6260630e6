//! Cases for indexing, joining and sorting.

use serde_json::json;

use super::{Sweep, around};
use crate::{
    base::dtype::DType::{I32, I64},
    conformance::{
        draft::Draft,
        sample::{
            Arrangement::{Contiguous, Expanded, Permuted, Reversed, Stepped, Transposed},
            Placement, Values,
        },
    },
};

/// Indices below `bound`. They are i32 if the placement's offset is odd, and otherwise i64.
fn indices(draft: &mut Draft, shape: &[usize], placement: Placement, bound: usize) -> String {
    draft.sample_in([I64, I32][placement.offset % 2], shape, placement, Values::Below(bound as u64))
}

/// Each case's shape and placement, with a dimension, a number of indices and their placement.
fn indexed(sweep: &Sweep) -> Vec<(Vec<usize>, Placement, usize, usize, Placement)> {
    let (placements, window) = (sweep.placements(), (1 << 16) / sweep.dtype.size());
    let usual = sweep.operands([3, 5, 3]).into_iter().enumerate();
    let mut all: Vec<_> =
        usual.map(|(at, (shape, placement))| (shape, placement, at % 3, 7, placements[(at + 3) % 8])).collect();
    all.push((vec![3, 5], Stepped.at(1), 1, 0, Contiguous.at(0)));
    if sweep.is_thorough {
        all.extend(around(&[32, 256]).map(|count| (vec![3, 3], Transposed.at(1), 0, count, Reversed.at(0))));
        // These exceed a small window: the table along the index, the table across it, and the indices.
        all.extend([
            (vec![2 * window + 1], Reversed.at(1), 0, 301, Contiguous.at(1)),
            (vec![3, window - 1], Stepped.at(0), 1, 9, Contiguous.at(0)),
            (vec![1], Contiguous.at(0), 0, 4101, Stepped.at(0)),
        ]);
    }
    all
}

/// Cases whose last step must fail, for an index that is at the bound, far above it or negative.
fn refusals(sweep: &mut Sweep, last_step: impl Fn(&mut Draft, &str, &str)) {
    for bad in [3, 1 << 32, -1i64].into_iter().take(if sweep.is_thorough { 3 } else { 0 }) {
        sweep.case(format_args!("refused/{bad}"), |draft| {
            let x = draft.sample(&[3], Contiguous.at(1), Values::Bits);
            let index = draft.step("tensor", json!({"dtype": "i64", "shape": [3], "data": [0, bad, 2]}));
            last_step(draft, &x, &index);
            draft.expect_error("index");
        });
    }
}

pub(super) fn selection(sweep: &mut Sweep) {
    let op = sweep.op;
    for (shape, placement, dim, count, arranged) in indexed(sweep) {
        sweep.case(format_args!("{shape:?}/{placement}/{dim}/{count}"), |draft| {
            let (x, mut along) = (draft.sample(&shape, placement, Values::Bits), shape.clone());
            along[dim] = count * shape[dim].min(1);
            let index = indices(draft, if op == "gather" { &along } else { &along[dim..=dim] }, arranged, shape[dim]);
            draft.on(op, &x, json!({"dim": dim, "index": index}));
        });
    }
    refusals(sweep, |draft, x, index| drop(draft.on(op, x, json!({"dim": 0, "index": index}))));
}

pub(super) fn accumulation(sweep: &mut Sweep) {
    for (shape, placement, dim, count, arranged) in indexed(sweep) {
        sweep.case(format_args!("{shape:?}/{placement}/{dim}/{count}"), |draft| {
            let (x, mut along) = (draft.sample(&shape, placement, Values::Ordinary), shape.clone());
            along[dim] = count * shape[dim].min(1);
            let (index, y) = (
                indices(draft, &along[dim..=dim], arranged, shape[dim]),
                draft.sample(&along, arranged, Values::Ordinary),
            );
            draft.on("index_add_", &x, json!({"dim": dim, "index": index, "y": y}));
            if placement.arrangement == Expanded {
                draft.expect_error("overlap");
            }
        });
    }
    refusals(sweep, |draft, x, index| drop(draft.on("index_add_", x, json!({"dim": 0, "index": index, "y": x}))));
}

pub(super) fn support(sweep: &mut Sweep) {
    let mut operands = sweep.operands([3, 5, 3]);
    if sweep.is_thorough {
        operands.extend([(vec![], Stepped.at(1)), (vec![1025], Reversed.at(0)), (vec![3, 7, 801], Permuted.at(1))]);
    }
    for (at, (shape, placement)) in operands.into_iter().enumerate() {
        sweep.case(format_args!("{shape:?}/{placement}"), |draft| {
            let x = draft.sample(&shape, placement, if at == 0 { Values::Edges } else { Values::Few });
            draft.on("nonzero", &x, json!({}));
        });
    }
}

pub(super) fn joining(sweep: &mut Sweep) {
    let (op, placements) = (sweep.op, sweep.placements());
    for dim in 0..3 {
        sweep.case(dim, |draft| {
            let part = |(at, &placement): (usize, &Placement)| {
                let mut shape = [3, 5, 3];
                shape[dim] = if op == "cat" { [1, 0, 3][at % 3] } else { 3 };
                draft.sample(&shape, placement, Values::Bits)
            };
            let xs: Vec<_> = placements.iter().enumerate().map(part).collect();
            draft.step(op, json!({"xs": xs, "dim": dim}));
        });
    }
}

pub(super) fn repetition(sweep: &mut Sweep) {
    let (op, mut operands) = (sweep.op, sweep.operands([3, 5, 3]));
    operands.extend(sweep.is_thorough.then(|| (vec![2, 1, 1, 1, 2, 2, 2, 3], Reversed.at(1))));
    for (at, (shape, placement)) in operands.into_iter().enumerate() {
        sweep.case(format_args!("{shape:?}/{placement}"), |draft| {
            let (x, dim) = (draft.sample(&shape, placement, Values::Bits), at % 3);
            let fields = match op {
                "flip" => json!({"dims": (0..=dim).collect::<Vec<_>>()}),
                "repeat" if shape.len() > 3 => json!({"repeats": [2, 1, 2, 1, 2, 2, 2, 3]}),
                "repeat" => json!({"repeats": &[3, 1, at % 4, 3][at % 2..]}),
                _ if at % 2 == 0 => {
                    json!({"repeats": indices(draft, &shape[dim..=dim], Stepped.at(at / 2), 4), "dim": dim})
                }
                _ => json!({"repeats": at % 4, "dim": dim}),
            };
            draft.on(op, &x, fields);
        });
    }
}

pub(super) fn sorting(sweep: &mut Sweep) {
    let op = sweep.op;
    let mut all: Vec<_> = (0..)
        .zip(sweep.operands([3, 5, 3]))
        .map(|(at, (shape, placement))| (shape, placement, at % 3, Values::Mixed))
        .collect();
    // Long enough to be sorted by digits.
    all.extend([(vec![3, 67], Transposed.at(1), 1, Values::Mixed), (vec![67], Reversed.at(0), 0, Values::Edges)]);
    if sweep.is_thorough {
        all.extend(around(&[32, 64]).map(|len| (vec![len, 3], Contiguous.at(0), 0, Values::Few)));
        // These exceed a workgroup, a small window, and one CPU thread's chunk.
        all.extend([
            (vec![259, 33], Contiguous.at(0), 1, Values::Bits),
            (vec![32_769], Stepped.at(1), 0, Values::Bits),
        ]);
    }
    for (at, (shape, placement, dim, values)) in all.into_iter().enumerate() {
        sweep.case(format_args!("{shape:?}/{placement}/{dim}"), |draft| {
            let x = draft.sample(&shape, placement, values);
            draft.on(op, &x, json!({"dim": dim, "descending": (at % 2 == 0) == (op == "sort")}));
        });
    }
}

pub(super) fn distinct(sweep: &mut Sweep) {
    let mut all: Vec<_> =
        sweep.operands([3, 3, 3]).into_iter().map(|(shape, placement)| (shape, placement, Values::Few)).collect();
    all.push((vec![3, 43], Transposed.at(1), Values::Edges));
    if sweep.is_thorough {
        all.extend([
            (vec![], Stepped.at(1), Values::Bits),
            (vec![99], Expanded.at(0), Values::Bits),
            (vec![1031], Reversed.at(0), Values::Below(100)),
        ]);
    }
    for (at, (shape, placement, values)) in all.into_iter().enumerate() {
        sweep.case(format_args!("{shape:?}/{placement}"), |draft| {
            let x = draft.sample(&shape, placement, values);
            draft.on("unique", &x, json!({}));
            draft.on("unique", &x, json!({"part": (["indices", "inverse", "counts"][at % 3])}));
        });
    }
}
