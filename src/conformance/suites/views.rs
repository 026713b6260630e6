//! Cases for views. Each view is also read through a kernel, and written through.

use serde_json::json;

use super::Sweep;
use crate::conformance::{
    draft::Draft,
    sample::{Arrangement, Values},
};

fn use_view(draft: &mut Draft, view: &str, can_write: bool) {
    draft.on("contiguous", view, json!({}));
    if can_write {
        draft.on("fill_", view, json!({"value": 1}));
    }
}

pub(super) fn plain(sweep: &mut Sweep) {
    let arguments = match sweep.op {
        "flatten" => {
            json!([{"start_dim": 0, "end_dim": -1}, {"start_dim": 0, "end_dim": 1}, {"start_dim": 1, "end_dim": 2}])
        }
        "expand" => json!([{"shape": [3, -1, -1, -1]}, {"shape": [1, 0, -1, -1, -1]}]),
        "transpose" => json!([{"dim0": 0, "dim1": -1}, {"dim0": 1, "dim1": 1}]),
        "permute" => json!([{"dims": [1, 2, 0]}, {"dims": [2, 1, 0]}]),
        "movedim" => json!([{"source": 0, "destination": 2}, {"source": [2, 0], "destination": [1, 2]}]),
        "narrow" => json!([{"dim": 2, "start": -1, "length": 1}, {"dim": 0, "start": 1, "length": 0}]),
        "slice" => {
            json!([{"dim": 1, "start": 1, "step": 3}, {"dim": -1, "step": -3}, {"dim": 0, "start": 9, "end": -9, "step": -1}])
        }
        "select" => json!([{"dim": 0, "at": -1}, {"dim": 2, "at": 0}]),
        "squeeze" => json!([{"dim": 0}, {"dim": [0, 1, 2]}]),
        "unsqueeze" => json!([{"dim": 0}, {"dim": -1}]),
        "diagonal" => json!([{"offset": 0, "dim1": 1, "dim2": 2}, {"offset": -2, "dim1": 2, "dim2": 0}]),
        "unfold" => json!([{"dim": 2, "size": 1, "step": 3}, {"dim": 0, "size": 1, "step": 1}]),
        _ => {
            json!([{"shape": [3, 3], "strides": [1, 1], "offset": 0}, {"shape": [3, 1], "strides": [0, 9], "offset": 2}])
        }
    };
    let op = sweep.op;
    for (number, arguments) in arguments.as_array().into_iter().flatten().enumerate() {
        let operands = sweep.operands([3, 5, 7]);
        // A view knows nothing of its dtype, so the other dtypes need one layout each.
        let (skip, take) = if sweep.is_thorough { (0, operands.len()) } else { (sweep.dtype as usize, 1) };
        for (shape, placement) in operands.into_iter().skip(skip).take(take) {
            sweep.case(format_args!("{number}/{shape:?}/{placement}"), |draft| {
                let x = draft.sample(&shape, placement, Values::Bits);
                let view = draft.on(op, &x, arguments.clone());
                use_view(draft, &view, true);
            });
        }
    }
}

/// `view` must fail exactly where `reshape` copies.
pub(super) fn regrouping(sweep: &mut Sweep) {
    use Arrangement::{Contiguous, Expanded, Permuted, Reversed, Stepped, Transposed};
    let shapes: [(_, fn(_) -> _); 4] = [
        (json!([-1]), |layout| matches!(layout, Contiguous | Stepped | Reversed)),
        (json!([27, 5]), |layout| !matches!(layout, Transposed | Permuted | Expanded)),
        (json!([3, 1, 45]), |layout| matches!(layout, Contiguous | Stepped | Reversed | Permuted | Expanded)),
        (json!([3, 3, 3, 5, 1]), |_| true),
    ];
    let op = sweep.op;
    for (shape, is_view) in shapes.into_iter().take(if sweep.is_thorough { 4 } else { 1 }) {
        for placement in sweep.placements() {
            sweep.case(format_args!("{shape}/{placement}"), |draft| {
                let x = draft.sample(&[3, 9, 5], placement, Values::Bits);
                let (result, is_view) = (draft.on(op, &x, json!({"shape": shape})), is_view(placement.arrangement));
                if op == "view" && !is_view {
                    return draft.expect_error("view");
                }
                draft.case.expect = Some(json!({"values": {&result: {"storage": if is_view { &x } else { &result }}}}));
                use_view(draft, &result, is_view);
            });
        }
    }
}
