//! The matrix shows only that devices agree on a gradient. These tests show that it is right, and that `grad` follows a case's steps.

use std::path::Path;

use serde_json::{Value as Json, json};

use crate::{
    Backend, Device,
    conformance::{
        case::{Case, Failure, Scope},
        subject::{Setting, Subject, Verdict, verdict},
        suites::built_in,
    },
};

fn every_layout(dtype: &str) -> Vec<Case> {
    let suite = built_in(0, true).into_iter().find(|suite| suite.name == "gradients").unwrap();
    suite.cases.into_iter().filter(|case| case.name.starts_with(&format!("grad/{dtype}/"))).collect()
}

/// The elements of the value `name` after the steps.
fn after(steps: &[Json], name: &Json) -> Result<Vec<f64>, Failure> {
    let device = Device::new(Backend::Cpu)?;
    let mut scope = Scope::new(&device, Path::new(""));
    steps.iter().try_for_each(|step| scope.run(step).map(drop))?;
    Ok(scope.dense(name.as_str().unwrap())?.to_vec()?)
}

#[test]
fn every_gradient_in_f64_is_its_finite_difference() {
    const STEP: f64 = 1e-6;
    let mut checked = 0;
    for Case { name, steps, .. } in every_layout("f64").into_iter().filter(|case| !case.name.ends_with("/sparse")) {
        // The steps of the first layout, which is the contiguous one.
        let end = steps.iter().position(|step| step["op"] == "grad").unwrap();
        for last in (end..steps.len()).take_while(|&at| steps[at]["op"] == "grad") {
            let (grad, mut moved) = (&steps[last], steps[..end].to_vec());
            let input = moved.iter().position(|step| step["let"] == grad["wrt"]).unwrap();
            let gradient = after(&steps[..=last], &grad["let"]).unwrap_or_else(|why| panic!("{name}: {}", why.message));
            for (at, found) in gradient.into_iter().enumerate() {
                let centre = steps[input]["data"][at].as_f64().unwrap();
                let [above, below, loss] = [STEP, -STEP, 0.0].map(|step| {
                    moved[input]["data"][at] = json!(centre + step);
                    after(&moved, &grad["of"]).ok().unwrap()[0]
                });
                let difference = (above - below) / (2.0 * STEP);
                let slack = 1e-6 * difference.abs() + 1e-8 * (1.0 + loss.abs());
                assert!(
                    (found - difference).abs() <= slack,
                    "{name}, element {at} of {}: {found}, not {difference}",
                    grad["wrt"]
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 5000, "{checked}");
}

#[test]
fn every_gradient_has_the_same_bits_in_every_layout() {
    let reference = Subject::reference();
    for case in every_layout("f16") {
        let found = reference.observe(&case, Path::new(""), Setting::default()).0;
        if let Verdict::Failed(flaw) = verdict(&case, &found, None, Setting::default()) {
            panic!("{}: {}", case.name, flaw.message);
        }
    }
}

#[test]
fn grad_follows_writes_and_refuses_what_it_cannot_follow() {
    let start = [
        json!({"let": "x", "op": "tensor", "dtype": "f64", "shape": [2], "data": [3, 5]}),
        json!({"let": "c", "op": "tensor", "dtype": "f64", "shape": [2], "data": [10, 100]}),
        json!({"let": "y", "op": "mul", "x": "x", "y": "c"}),
    ];
    let outcome = |steps: Json, wrt: &str| {
        let end = [
            json!({"let": "l", "op": "sum", "x": "y", "dims": [], "keepdim": false}),
            json!({"let": "g", "op": "grad", "of": "l", "wrt": wrt}),
        ];
        after(&[&start[..], steps.as_array().unwrap(), &end].concat(), &json!("g")).map_err(|why| why.kind)
    };
    let (view, fill) = (
        json!({"let": "v", "op": "select", "x": "y", "dim": 0, "at": 0}),
        |name| json!({"op": "fill_", "x": name, "value": 1}),
    );
    let second = json!([{"let": "s", "op": "sum", "x": "y", "dims": [], "keepdim": false}, {"let": "y", "op": "grad", "of": "s", "wrt": "c"}]);
    for (steps, wrt, want) in [
        (json!([]), "x", Ok(vec![10., 100.])),
        (json!([]), "y", Ok(vec![1., 1.])),
        (json!([{"let": "u", "op": "unique", "x": "x"}]), "u", Ok(vec![0., 0.])),
        (json!([{"let": "u", "op": "unique", "x": "x"}]), "x", Ok(vec![10., 100.])),
        (json!([{"op": "mul_", "x": "y", "y": "x"}]), "x", Ok(vec![60., 1000.])),
        (json!([{"op": "copy_", "x": "y", "y": "x"}]), "x", Ok(vec![1., 1.])),
        (json!([fill("y")]), "x", Ok(vec![0., 0.])),
        (json!([fill("c")]), "x", Err("gradient")),
        (json!([fill("x")]), "x", Err("gradient")),
        (json!([fill("x"), {"let": "y", "op": "square", "x": "x"}]), "x", Ok(vec![2., 2.])),
        (json!([view, fill("v")]), "x", Err("unsupported")),
        (json!([{"let": "y", "op": "unique", "x": "x"}]), "x", Err("unsupported")),
        (second, "x", Err("unsupported")),
        (json!([{"let": "i", "op": "arange", "dtype": "i32", "end": 2}]), "i", Err("dtype")),
        (json!([]), "absent", Err("case")),
    ] {
        assert_eq!(outcome(steps.clone(), wrt), want.map_err(String::from), "{steps} by {wrt}");
    }
}
