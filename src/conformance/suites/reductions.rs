//! Cases for reductions and prefix sums.

use serde_json::{Value as Json, json};

use super::{Sweep, around};
use crate::base::dtype::DType;
use crate::conformance::sample::{
    Arrangement::{Aligned, Contiguous, Expanded, Padded, Reversed, Stepped, Transposed},
    Placement, Values,
};

fn add(sweep: &mut Sweep, shape: &[usize], placement: Placement, values: Values, dims: &[i64], extra: Json) {
    let op = sweep.op;
    sweep.case(format_args!("{shape:?}/{placement}/{values:?}/dims{dims:?}"), |draft| {
        let (x, mut fields) = (draft.sample(shape, placement, values), extra.clone());
        match (op, dims) {
            ("cumsum" | "argmax" | "argmin", [dim]) => fields["dim"] = json!(dim),
            ("argmax" | "argmin", _) => {}
            _ => fields["dims"] = json!(dims),
        }
        if op != "cumsum" {
            fields["keepdim"] = json!(draft.random.below(2) == 0);
        }
        draft.on(op, &x, fields);
    });
}

/// The kind of values with which every term affects the result of `op`.
fn revealing_values(op: &str) -> Values {
    match op {
        "prod" => Values::Factors,
        "any" | "all" => Values::Few,
        _ => Values::Ordinary,
    }
}

pub(super) fn reduction(sweep: &mut Sweep) {
    let (values, extra) = match sweep.op {
        "var" | "std" => (Values::Ordinary, json!({"correction": 1})),
        "norm" => (Values::Ordinary, json!({"p": 2})),
        op => (revealing_values(op), json!({})),
    };
    let needs_a_term = matches!(sweep.op, "amax" | "amin" | "argmax" | "argmin");
    let mut add =
        |shape: &[usize], placement, values, dims: &[i64]| add(sweep, shape, placement, values, dims, extra.clone());
    // Up to 32 terms are one kernel on any device.
    let operands = [[0].as_slice(), &[1], &[2], &[0, 2], &[]].into_iter().cycle();
    for (arrangement, dims) in (0..).zip(crate::conformance::sample::Arrangement::ALL).zip(operands) {
        add(&[3, 2, 5], arrangement.1.at(arrangement.0 % 4), values, dims);
    }
    add(&[1, 5, 1], Stepped.at(1), values, &[0]);
    add(&[3, 0, 5], Transposed.at(2), values, &[0]);
    for values in [Values::Mixed, Values::Few, Values::Tiny] {
        add(&[101, 3], Contiguous.at(0), values, &[1]);
    }
    if !needs_a_term && sweep.is_thorough {
        self::add(sweep, &[3, 0, 5], Contiguous.at(0), values, &[1], extra.clone());
    }
    if sweep.op == "norm" {
        for (len, p) in [(7, json!(1)), (9, json!("inf"))] {
            self::add(sweep, &[5, len], Reversed.at(1), Values::Ordinary, &[1], json!({"p": p}));
        }
    }
    if !sweep.is_thorough {
        return;
    }
    let is_f32_sum = (sweep.op, sweep.dtype) == ("sum", DType::F32);
    // Packed loads, of terms and of outputs: each with few terms, and with a last chunk that ends between lanes.
    let packed: [(&[usize], &[i64]); 5] =
        [(&[3, 3084], &[1]), (&[1030, 8], &[0]), (&[345, 12], &[1]), (&[7, 596], &[0]), (&[3, 35, 44], &[0, 2])];
    for (shape, dims) in packed {
        self::add(sweep, shape, Aligned.at(0), values, dims, extra.clone());
        for narrow in [DType::U8, DType::F16].into_iter().filter(|_| is_f32_sum) {
            sweep.case(format_args!("{shape:?}/as-{narrow}/dims{dims:?}"), |draft| {
                let x = draft.sample(shape, Contiguous.at(0), values);
                let x = draft.on("to_dtype", &x, json!({"dtype": narrow.name()}));
                draft.on("sum", &x, json!({"dims": dims, "keepdim": false}));
            });
        }
    }
    let (window, is_deep) = ((1 << 16) / sweep.dtype.size(), sweep.is_deep);
    let mut add =
        |shape: &[usize], placement, dims: &[i64]| self::add(sweep, shape, placement, values, dims, extra.clone());
    for terms in around(&[32, 64, 1024, 2048]) {
        add(&[3, terms], Padded.at(1), &[1]);
        add(&[terms, 3], Contiguous.at(0), &[0]);
    }
    for outputs in around(&[8, 64, 256]) {
        add(&[outputs, 5], Reversed.at(0), &[1]);
        add(&[33, outputs], Contiguous.at(0), &[0]);
    }
    add(&[7, 3, 300], Stepped.at(1), &[0, 2]);
    add(&[1100, 3], Expanded.at(0), &[0]);
    // These exceed a small window: along the terms, along uneven terms, along the outputs, and with terms to be
    // gathered.
    add(&[window + 1025], Reversed.at(1), &[0]);
    add(&[window / 5 + 9, 5], Padded.at(0), &[]);
    add(&[window / 5 + 9, 5], Contiguous.at(3), &[1]);
    add(&[3, window / 2 + 1], Contiguous.at(1), &[0]);
    add(&[window / 130 + 9, 130], Transposed.at(0), &[]);
    add(&[1030, window / 900], Reversed.at(0), &[0]);
    // Several of the CPU's tasks, along the terms and across the outputs.
    if is_deep || is_f32_sum {
        add(&[140_001], Contiguous.at(0), &[0]);
        add(&[65, 1025], Expanded.at(0), &[0]);
    }
    if is_deep {
        add(&[(1 << 20) + 1], Contiguous.at(0), &[0]);
    }
}

pub(super) fn scan(sweep: &mut Sweep) {
    for (at, (shape, placement)) in sweep.operands([3, 5, 7]).into_iter().enumerate() {
        add(sweep, &shape, placement, Values::Ordinary, &[at as i64 % 3], json!({}));
    }
    add(sweep, &[101, 3], Contiguous.at(0), Values::Mixed, &[1], json!({}));
    add(sweep, &[3, 70], Reversed.at(1), Values::Tiny, &[1], json!({}));
    if !sweep.is_thorough {
        return;
    }
    let (window, is_f32) = ((1 << 16) / sweep.dtype.size(), sweep.dtype == DType::F32);
    let mut add = |shape: &[usize], placement, dim| add(sweep, shape, placement, Values::Ordinary, &[dim], json!({}));
    for terms in around(&[32, 64, 1024]) {
        add(&[3, terms], Padded.at(1), 1);
        add(&[terms, 3], Contiguous.at(0), 0);
    }
    around(&[256]).for_each(|outputs| add(&[3, outputs], Stepped.at(0), 0));
    // These exceed a small window: along the terms, and with the source, the result or both to be gathered.
    add(&[window + 33], Reversed.at(1), 0);
    add(&[window / 2 + 1, 3], Transposed.at(0), 1);
    add(&[3, window / 2 + 1], Transposed.at(0), 0);
    add(&[34, window / 30], Reversed.at(1), 0);
    // Several of the CPU's tasks, along the terms and across the outputs.
    if is_f32 {
        add(&[70_001], Contiguous.at(0), 0);
        add(&[65, 1025], Expanded.at(0), 0);
    }
}
