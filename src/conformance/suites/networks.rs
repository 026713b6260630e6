//! Cases for the layers of the `nn` module.

use serde_json::json;

use super::Sweep;
use crate::{
    base::dtype::DType::I64,
    conformance::sample::{
        Arrangement::{Contiguous, Permuted, Reversed, Transposed},
        Values,
    },
};

pub(super) fn weighted(sweep: &mut Sweep) {
    let op = sweep.op;
    let problems: &[(&[usize], &[usize], _)] = match op {
        "linear" => &[(&[3, 5, 7], &[9, 7], json!({}))],
        "conv1d" => &[(&[3, 3, 9], &[3, 1, 3], json!({"groups": 3, "dilation": 2, "padding": 1}))],
        _ => &[
            (&[3, 3, 7, 5], &[5, 3, 3, 3], json!({"stride": [2, 1], "padding": 1})),
            (&[3, 5, 5], &[3, 3, 1, 1], json!({})),
        ],
    };
    for (shape, weights, fields) in problems {
        sweep.case(format_args!("{shape:?}"), |draft| {
            let (x, mut fields) = (draft.sample(shape, Permuted.at(1), Values::Ordinary), fields.clone());
            fields["weight"] = draft.sample(weights, Contiguous.at(1), Values::Ordinary).into();
            fields["bias"] = draft.sample(&weights[..1], Reversed.at(0), Values::Ordinary).into();
            draft.on(op, &x, fields);
        });
    }
}

pub(super) fn plain(sweep: &mut Sweep) {
    let op = sweep.op;
    // A GPU takes the longer rows in one kernel.
    for (len, placement) in [(5, Transposed.at(1)), (67, Contiguous.at(1))] {
        sweep.case(len, |draft| {
            let [x, weight, bias] =
                [&[3, len][..], &[len], &[len]].map(|shape| draft.sample(shape, placement, Values::Ordinary));
            let (classes, seed) = (draft.sample_in(I64, &[3], Reversed.at(1), Values::Below(3)), draft.seed());
            let fields = match op {
                "embedding" => return drop(draft.on(op, &classes, json!({"weight": x}))),
                "pad" if len == 5 => json!({"pad": [3, -1, 0, 2], "value": 1}),
                "pad" => json!({"pad": [3, 1], "mode": "reflect"}),
                "layer_norm" => json!({"normalized_shape": [len], "weight": weight, "bias": bias, "eps": 1e-5}),
                "rms_norm" => json!({"normalized_shape": [len], "weight": weight, "eps": 1e-6}),
                "dropout" => json!({"p": 0.3, "seed": seed}),
                _ if len == 5 => json!({"y": classes, "weight": weight}),
                _ => json!({"y": classes, "ignore_index": 1, "label_smoothing": 0.1}),
            };
            draft.on(op, &x, fields);
        });
    }
}

pub(super) fn pooling(sweep: &mut Sweep) {
    let op = sweep.op;
    for ceil_mode in [false, true] {
        sweep.case(format_args!("ceil-{ceil_mode}"), |draft| {
            let x = draft.sample(&[3, 9, 9], Permuted.at(1), if op.starts_with("max") { Values::Mixed } else { Values::Ordinary });
            draft.on(op, &x, json!({"kernel_size": 3, "stride": if ceil_mode { 5 } else { 2 }, "padding": 1, "ceil_mode": ceil_mode}));
        });
    }
}

pub(super) fn attention(sweep: &mut Sweep) {
    let op = sweep.op;
    sweep.case("padded", |draft| {
        let [x, y, value] = [(); 3].map(|()| draft.sample(&[3, 19, 5], Contiguous.at(1), Values::Factors));
        let padded = draft.on(
            op,
            &x,
            json!({"y": y, "value": value, "is_causal": true, "key_ranges": [[0, 19], [2, 19], [7, 7]]}),
        );
        let [x, y, value, padded] = [x, y, value, padded].map(|whole| {
            let sequence = draft.on("select", &whole, json!({"dim": 0, "at": 1}));
            draft.on("narrow", &sequence, json!({"dim": 0, "start": 2, "length": 17}))
        });
        let alone = draft.on(op, &x, json!({"y": y, "value": value, "is_causal": true}));
        draft.case.same.push(vec![padded, alone]);
    });
    sweep.case("masked", |draft| {
        let [x, y, value] = [1, 5, 5].map(|len| draft.sample(&[3, len, 3], Transposed.at(1), Values::Factors));
        let mask = draft.sample(&[5], Reversed.at(0), Values::Ordinary);
        draft.on(op, &x, json!({"y": y, "value": value, "attn_mask": mask, "scale": 0.3}));
    });
}
