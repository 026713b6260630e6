//! Cases with inputs that have exposed faults in other tensor libraries, by kind of fault. The small ones state their
//! result.

use serde_json::{Value as Json, json};

use super::Sweep;
use crate::{
    base::dtype::DType,
    conformance::{
        draft::Draft,
        sample::{Arrangement, Placement, Values},
    },
};

pub(super) fn known(sweep: &mut Sweep) {
    strides(sweep);
    overlaps(sweep);
    limits(sweep);
    empty_parts(sweep);
    sparse_entries(sweep);
    special_values(sweep);
    small_elements(sweep);
}

fn any(draft: &mut Draft, shape: &[usize]) -> String {
    draft.sample(shape, Placement::default(), Values::Ordinary)
}

fn tensor(draft: &mut Draft, shape: &[usize], data: Json) -> String {
    draft.step("tensor", json!({"dtype": draft.dtype.name(), "shape": shape, "data": data}))
}

fn full(draft: &mut Draft, shape: &[usize], value: Json) -> String {
    draft.step("full", json!({"dtype": draft.dtype.name(), "shape": shape, "value": value}))
}

fn transposed(draft: &mut Draft, x: &str) -> String {
    draft.on("transpose", x, json!({"dim0": -2, "dim1": -1}))
}

fn narrow(draft: &mut Draft, x: &str, start: i64, length: usize) -> String {
    draft.on("narrow", x, json!({"dim": 0, "start": start, "length": length}))
}

fn coo(draft: &mut Draft, shape: &[usize], indices: Json, values: Json) -> String {
    let count = values.as_array().map_or(0, Vec::len);
    let indices = draft.step("tensor", json!({"dtype": "i64", "shape": [shape.len(), count], "data": indices}));
    let values = tensor(draft, &[count], values);
    draft.step("sparse_coo", json!({"indices": indices, "values": values, "shape": shape}))
}

fn reduce(draft: &mut Draft, op: &str, x: &str) -> String {
    draft.on(
        op,
        x,
        if op.starts_with("arg") { json!({"keepdim": false}) } else { json!({"dims": [], "keepdim": false}) },
    )
}

/// Expects that `x` now holds `data`.
fn holds(draft: &mut Draft, x: &str, data: Json) {
    draft.case.show = vec![x.into()];
    draft.expect(data);
}

/// Says that every element of a large result is `value`.
fn is_all(draft: &mut Draft, x: &str, value: Json) {
    for op in ["amin", "amax"] {
        reduce(draft, op, x);
        draft.expect(json!([value]));
    }
}

fn strides(sweep: &mut Sweep) {
    sweep.case("strides/write-transposed", |draft| {
        let base = tensor(draft, &[2, 3], json!([0, 1, 2, 3, 4, 5]));
        let (x, y) = (transposed(draft, &base), tensor(draft, &[3, 2], json!([10, 20, 30, 40, 50, 60])));
        draft.on("add_", &x, json!({"y": y}));
        holds(draft, &base, json!([10, 31, 52, 23, 44, 65]));
    });
    sweep.case("strides/fill-stepped", |draft| {
        let base = tensor(draft, &[5], json!([0, 1, 2, 3, 4]));
        let x = draft.on("slice", &base, json!({"dim": 0, "step": 2}));
        draft.on("fill_", &x, json!({"value": 9}));
        holds(draft, &base, json!([9, 1, 9, 3, 9]));
    });
    sweep.case("strides/permuted", |draft| {
        let base = any(draft, &[27, 31, 31]);
        let x = draft.on("permute", &base, json!({"dims": [1, 2, 0]}));
        let packed = draft.on("contiguous", &x, json!({}));
        draft.case.show = vec![x.clone()];
        draft.case.same.push(vec![x, packed]);
    });
    sweep.case("strides/scalar-at-an-offset", |draft| {
        let base = tensor(draft, &[5], json!([0, 1, 2, 3, 4]));
        let y = draft.on("select", &base, json!({"dim": 0, "at": 4}));
        draft.on("mul", &base, json!({"y": y}));
        draft.expect(json!([0, 4, 8, 12, 16]));
    });
    sweep.case("stride-0/expanded-batch", |draft| {
        let (one, y) = (any(draft, &[1, 3, 4]), any(draft, &[5, 4, 2]));
        let x = draft.on("expand", &one, json!({"shape": [5, 3, 4]}));
        draft.on("matmul", &x, json!({"y": y}));
    });
    sweep.case("stride-0/selected-row", |draft| {
        let (base, y) = (any(draft, &[1, 8, 16]), any(draft, &[16, 3]));
        let x = draft.on("select", &base, json!({"dim": 1, "at": 7}));
        draft.on("matmul", &x, json!({"y": y}));
    });
    sweep.case("stride-0/transposed-row", |draft| {
        let base = any(draft, &[1, 2]);
        let x = transposed(draft, &base);
        let packed = draft.on("contiguous", &x, json!({}));
        draft.case.expect = Some(json!({"values": {packed: {"contiguous": true, "storage": base}}}));
    });
}

fn overlaps(sweep: &mut Sweep) {
    sweep.case("overlap/own-transpose", |draft| {
        let x = any(draft, &[100, 100]);
        let y = transposed(draft, &x);
        let sum = draft.on("add", &x, json!({"y": y}));
        draft.on("add_", &x, json!({"y": y}));
        draft.case.same.push(vec![sum, x]);
    });
    sweep.case("overlap/shifted", |draft| {
        let base = any(draft, &[1 << 20]);
        let (x, y) = (narrow(draft, &base, 1, (1 << 20) - 1), narrow(draft, &base, 0, (1 << 20) - 1));
        let before = draft.on("clone", &y, json!({}));
        draft.on("copy_", &x, json!({"y": y}));
        draft.case.same.push(vec![before, x]);
    });
    sweep.case("overlap/expanded", |draft| {
        let base = any(draft, &[3]);
        let x = draft.on("expand", &base, json!({"shape": [2, 3]}));
        draft.on("add_", &x, json!({"value": 1}));
        draft.expect_error("overlap");
    });
    sweep.case("bindings/one-buffer-twice", |draft| {
        let base = tensor(draft, &[2, 3], json!([1, 2, 3, 4, 5, 6]));
        draft.on("mul", &base, json!({"y": base}));
        draft.expect(json!([1, 4, 9, 16, 25, 36]));
        let (x, y) = (narrow(draft, &base, 0, 1), narrow(draft, &base, 1, 1));
        draft.on("add_", &x, json!({"y": y}));
        holds(draft, &base, json!([5, 7, 9, 4, 5, 6]));
    });
}

/// Cases at the limits of sizes. The small-limits setting already exceeds every kernel's grid and window, and the deep
/// cases here exceed the real ones.
fn limits(sweep: &mut Sweep) {
    sweep.case("grid/dense-batches", |draft| {
        let (x, y) = (any(draft, &[65_536, 3, 4]), any(draft, &[65_536, 4, 1]));
        draft.on("bmm", &x, json!({"y": y}));
    });
    sweep.case("grid/sparse-batches", |draft| {
        let (x, y) = (draft.sparse(&[65_536, 3, 4], &[1, 0, 2, 0], Values::Ordinary), any(draft, &[65_536, 4, 1]));
        draft.on("bmm", &x, json!({"y": y}));
    });
    sweep.case("overflow/linear-index", |draft| {
        let x = coo(draft, &[100_000; 2], json!([99_999, 0, 42_949, 99_999, 0, 67_296]), json!([3, 1, 2]));
        draft.on("indices", &x, json!({}));
        draft.expect(json!([0, 42_949, 99_999, 0, 67_296, 99_999]));
        draft.on("values", &x, json!({}));
        draft.expect(json!([1, 2, 3]));
    });
    if !sweep.is_deep {
        return;
    }
    let mut huge = |name, write: fn(&mut Draft)| {
        sweep.case(name, |draft| {
            draft.case.is_huge = true;
            write(draft);
        });
    };
    huge("overflow/expanded-sum", |draft| {
        let one = full(draft, &[1], json!(1));
        let x = draft.on("expand", &one, json!({"shape": [65_537, 32_768]}));
        let sums = draft.on("sum", &x, json!({"dims": [1], "keepdim": false}));
        is_all(draft, &sums, json!(32_768));
    });
    huge("bindings/past-128-mib", |draft| {
        let x = full(draft, &[(1 << 25) + 1], json!(2));
        let sum = draft.on("add", &x, json!({"value": 1}));
        is_all(draft, &sum, json!(3));
        let end = narrow(draft, &sum, -4, 4);
        draft.on("add", &end, json!({"value": 1}));
        draft.expect(json!([4, 4, 4, 4]));
    });
    huge("grid/past-65535-workgroups", |draft| {
        let (rows, one) = (65_536 * 256 + 1, full(draft, &[1, 1], json!(2)));
        let x = draft.on("expand", &one, json!({"shape": [rows, 1]}));
        let batches = draft.on("expand", &one, json!({"shape": [rows, 1, 1]}));
        let sparse = draft.sparse(&[rows, 1], &[0], Values::Ordinary);
        let results = [
            (draft.on("sum", &x, json!({"dims": [1], "keepdim": false})), 2),
            (draft.on("cumsum", &x, json!({"dim": 1})), 2),
            (draft.on("bmm", &batches, json!({"y": batches})), 4),
            (draft.on("matmul", &sparse, json!({"y": one})), 0),
        ];
        results.into_iter().for_each(|(result, value)| is_all(draft, &result, json!(value)));
    });
}

fn empty_parts(sweep: &mut Sweep) {
    for counts in [[0, 2, 2], [2, 0, 2], [2, 2, 0], [0, 0, 0], [3, 0, 2]] {
        sweep.case(format_args!("empty/sparse-batches/{counts:?}"), |draft| {
            let (x, y) = (draft.sparse(&[3, 1, 4], &counts, Values::Ordinary), full(draft, &[3, 4, 1], json!("inf")));
            let product = draft.on("bmm", &x, json!({"y": y}));
            draft.on("eq", &product, json!({"value": 0}));
            draft.expect(json!(counts.map(|count| count == 0)));
        });
    }
    for [rows, inner] in [[0, 3], [3, 0]] {
        sweep.case(format_args!("empty/sparse/{rows}x{inner}"), |draft| {
            let (x, y) = (draft.sparse(&[rows, inner], &[2], Values::Ordinary), any(draft, &[inner]));
            draft.on("matmul", &x, json!({"y": y}));
            draft.expect(json!(vec![0; rows]));
        });
    }
    sweep.case("empty/no-terms", |draft| {
        let (x, y) = (any(draft, &[3, 2, 0]), any(draft, &[3, 0, 3]));
        draft.on("bmm", &x, json!({"y": y}));
        draft.expect(json!(vec![0; 18]));
    });
    sweep.case("empty/every-kind-of-op", |draft| {
        let x = any(draft, &[2, 1, 1, 0]);
        let y = transposed(draft, &x);
        let ops = json!({
            "clone": {}, "reshape": {"shape": [0, 5]}, "neg": {}, "add": {"y": x}, "to_dtype": {"dtype": "u8"},
            "fill_": {"value": 1}, "mul_": {"y": x}, "cumsum": {"dim": 3}, "argmax": {"dim": 0, "keepdim": true},
            "var": {"dims": [0], "correction": 1, "keepdim": true}, "matmul": {"y": y}, "sum": {"dims": [3], "keepdim": false},
        });
        ops.as_object().into_iter().flatten().for_each(|(op, fields)| drop(draft.on(op, &x, fields.clone())));
        draft.expect(json!([0, 0]));
    });
}

fn sparse_entries(sweep: &mut Sweep) {
    sweep.case("one-column/small", |draft| {
        let (x, y) = (draft.sparse(&[2, 10, 10], &[3, 1], Values::Ordinary), any(draft, &[2, 10, 1]));
        draft.on("bmm", &x, json!({"y": y}));
    });
    for placement in [Arrangement::Contiguous.at(0), Arrangement::Expanded.at(1)] {
        sweep.case(format_args!("one-column/misaligned-batch/{placement}"), |draft| {
            draft.dtype = DType::F64;
            let one_hot = draft.sparse(&[3, 2779, 4], &[1], Values::Few);
            let (x, y) = (transposed(draft, &one_hot), draft.sample(&[3, 2779, 1], placement, Values::Ordinary));
            draft.on("bmm", &x, json!({"y": y}));
        });
    }
    sweep.case("duplicates/unsorted", |draft| {
        let x = coo(draft, &[3, 2], json!([2, 0, 2, 1, 0, 1, 0, 1]), json!([1, 2, 3, 5]));
        draft.on("values", &x, json!({}));
        draft.expect(json!([2, 5, 4]));
        let swapped = transposed(draft, &x);
        draft.on("indices", &swapped, json!({}));
        draft.expect(json!([0, 1, 1, 2, 0, 1]));
    });
    sweep.case("duplicates/many", |draft| {
        let (zero, values) =
            (draft.step("full", json!({"dtype": "i64", "shape": [1], "value": 0})), any(draft, &[100_000]));
        let indices = draft.on("expand", &zero, json!({"shape": [1, 100_000]}));
        let x = draft.step("sparse_coo", json!({"indices": indices, "values": values, "shape": [1]}));
        draft.on("values", &x, json!({}));
        let ones = full(draft, &[100_000], json!(1));
        let x = draft.step("sparse_coo", json!({"indices": indices, "values": ones, "shape": [1]}));
        draft.on("values", &x, json!({}));
        draft.expect(json!([100_000]));
    });
}

fn special_values(sweep: &mut Sweep) {
    let plant = |draft: &mut Draft, x: &str, at, value| {
        let element = narrow(draft, x, at, 1);
        draft.on("fill_", &element, json!({"value": value}));
    };
    for at in [0, 2500, 4999] {
        sweep.case(format_args!("nan/{at}"), |draft| {
            let x = any(draft, &[5000]);
            plant(draft, &x, at, json!("nan"));
            for (op, result) in [("sum", json!("0x7fc00000")), ("amin", json!("0x7fc00000")), ("argmax", json!(at))] {
                reduce(draft, op, &x);
                draft.expect(json!([result]));
            }
        });
    }
    sweep.case("ties/far-apart", |draft| {
        let x = any(draft, &[70_001]);
        [70_000, 3].into_iter().for_each(|at| plant(draft, &x, at, json!(1000)));
        reduce(draft, "argmax", &x);
        draft.expect(json!([3]));
    });
    sweep.case("ties/all-minus-infinity", |draft| {
        let x = full(draft, &[5001], json!("-inf"));
        for (op, result) in [("amax", json!("-inf")), ("argmax", json!(0))] {
            reduce(draft, op, &x);
            draft.expect(json!([result]));
        }
    });
    sweep.case("contraction", |draft| {
        // The product's last bit is lost to rounding, unless it is fused into the sum.
        let (a, c) = (tensor(draft, &[1], json!([4097])), tensor(draft, &[1], json!([-16_785_408])));
        let product = draft.on("mul", &a, json!({"y": a, "lazy": true}));
        draft.on("add", &product, json!({"y": c}));
        draft.expect(json!([0]));
    });
}

fn small_elements(sweep: &mut Sweep) {
    // What is shown is read with `to_vec`.
    sweep.case("bytes/read-back", |draft| {
        draft.dtype = DType::U8;
        let base = tensor(draft, &[16], (0..16).collect());
        let parts = (0..4).flat_map(|start| (1..=6).map(move |length| (start, length)));
        draft.case.show = parts.map(|(start, length)| narrow(draft, &base, start, length)).collect();
    });
    for step in [1, 2] {
        for start in 0..16 {
            sweep.case(format_args!("bytes/from-{start}/step-{step}"), |draft| {
                draft.dtype = DType::U8;
                for end in start + 1..=16 {
                    let base = tensor(draft, &[16], json!(vec![0; 16]));
                    let x = draft.on("slice", &base, json!({"dim": 0, "start": start, "end": end, "step": step}));
                    draft.on("fill_", &x, json!({"value": 255}));
                    let is_filled = |at: &usize| (start..end).contains(at) && (at - start).is_multiple_of(step);
                    holds(draft, &base, (0..16).map(|at| if is_filled(&at) { 255 } else { 0 }).collect());
                }
            });
        }
    }
}
