//! The results that numerics version 2 corrected. Each expected value is the exact one, rounded once.

use serde_json::{Value as Json, json};

use super::Sweep;
use crate::conformance::draft::joined;

pub(super) fn of_numerics_2(sweep: &mut Sweep) {
    let mut count = 0;
    let mut add = |dtype: &str, data: Json, op: &str, fields: Json, expected: Json| {
        count += 1;
        sweep.case(format_args!("{count}/{op}/{dtype}"), |draft| {
            let shape = [data.as_array().map_or(0, Vec::len)];
            let x = draft.step("tensor", json!({"dtype": dtype, "shape": shape, "data": data}));
            draft.on(op, &x, fields);
            draft.expect(expected);
        });
    };
    let value = |value: Json| json!({"value": value});

    add("f16", json!([0.01, 0]), "mul", value(json!(65536)), json!([655.5, 0]));
    add("f16", json!([35008]), "div", value(json!(70000)), json!([0.5]));
    add("f16", json!([60000, 0]), "mul", value(json!(1e-8)), json!([0.0006, 0]));
    add("f16", json!([0.001, 0]), "div", value(json!(1e-7)), json!([10008, 0]));
    add("f16", json!([-65504, 0]), "add", value(json!(70000)), json!([4496, "inf"]));
    add("f16", json!(["inf", 65504]), "gt", value(json!(70000)), json!([true, false]));
    add("bf16", json!([2f64.powi(127), 0]), "mul", value(json!(2f64.powi(-140))), json!([2f64.powi(-13), 0]));
    // Any other number is still rounded to the dtype first. At f32, these would give 1023.5 and false.
    add("f16", json!([1024]), "mul", value(json!(0.99976)), json!([1024]));
    add("f16", json!([0]), "eq", value(json!(1e-9)), json!([true]));

    let over_all = |fields| joined(json!({"dims": [0], "keepdim": false}), fields);
    let (sample, population) = (over_all(json!({"correction": 1})), over_all(json!({"correction": 0})));
    for (element, copies) in [(1_700_001_280.0, 1000), (0.1, 8), (3e38, 7), (1e-30, 999)] {
        add("f32", json!(vec![element; copies]), "std", sample.clone(), json!([0]));
    }
    add("f64", json!(vec![0.1; 1001]), "var", sample.clone(), json!([0]));
    // The mean of these neighbours is no f32.
    add("f32", json!([1_700_001_280, 1_700_001_408]), "var", population.clone(), json!([4096]));
    add("f32", json!([3e38, 2e38, 3e38]), "var", population.clone(), json!(["inf"]));
    add("f32", json!(["inf", "inf"]), "var", population, json!(["nan"]));
    add("f32", json!([5]), "var", sample, json!(["nan"]));

    for (dtype, power) in [("f32", 100), ("f32", -100), ("f32", -149), ("bf16", 120), ("f64", 1000), ("f64", -1000)] {
        let times = |factor: f64| factor * 2f64.powi(power);
        add(dtype, json!([times(3.0), times(-4.0)]), "norm", over_all(json!({"p": 2})), json!([times(5.0)]));
    }
    add("f32", json!([1, "inf"]), "norm", over_all(json!({"p": 2})), json!(["inf"]));

    // Each lies just off a tie, on which a first rounding to f32 or to f64 would land.
    let [to_f16, to_bf16] = ["f16", "bf16"].map(|dtype| json!({"dtype": dtype}));
    let above = |half_unit: i32| 1.0 + 2f64.powi(half_unit) + 2f64.powi(-30);
    add("f64", json!([above(-11), 65519.999, -above(-11)]), "to_dtype", to_f16, json!([1.0009766, 65504, -1.0009766]));
    add("f64", json!([above(-8)]), "to_dtype", to_bf16.clone(), json!([1.0078125]));
    for (dtype, power) in [("i32", 30), ("i64", 30), ("i64", 62)] {
        let (near, rounded) = ((1i64 << power) + (1 << (power - 8)) + 1, (1i64 << power) + (1 << (power - 7)));
        add(dtype, json!([near, -near]), "to_dtype", to_bf16.clone(), json!([rounded, -rounded]));
    }

    for (op, number, truth) in [
        ("lt", 256, true),
        ("gt", -1, true),
        ("eq", 256, false),
        ("ne", -256, true),
        ("le", -1, false),
        ("ge", 300, false),
    ] {
        add("u8", json!([0, 255]), op, value(json!(number)), json!([truth, truth]));
    }
    add("i32", json!([i32::MIN, i32::MAX]), "lt", value(json!(1i64 << 31)), json!([true, true]));
    add("i64", json!([i64::MIN, i64::MAX]), "lt", value(json!("inf")), json!([true, true]));
}
