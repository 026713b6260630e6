//! The quick run: few cases that still reach every op and every family of kernels. A browser compiles shaders slowly.

use std::collections::HashSet;

use super::{
    case::Case,
    released::released,
    suites::{Suite, built_in},
};

/// The start of the name of one more case for each kernel family that small cases miss, and for the other kinds of arithmetic.
const EXTRA: &[&str] = &[
    "add/f16/",
    "mul/f64/",
    "mul/i64/",
    "sum/f64/",
    "sum/f32/long/",
    "contiguous/f32/2x33x31",
    "dense/f32/129x9x130",
    "dense/f32/1x1100x37",
    "sparse/f32/1x75",
    "sparse/f32/3x15",
    "sparse/f32/sampled/70",
    "scans/f32/3x1025",
    "rows/f32/softmax/19x16",
    "sorts/f32/2x512",
];

/// The ops of a case's steps, each with whether the case has a sparse tensor, since one name can stand for two ops.
fn ops(case: &Case) -> Vec<(String, bool)> {
    let names = case.steps.iter().filter_map(|step| step["op"].as_str());
    let is_sparse = names.clone().any(|op| op.starts_with("sparse_") || ["one_hot", "to_sparse"].contains(&op));
    names.map(|op| (op.into(), is_sparse && op == case.op())).collect()
}

/// The suites, cut down to the first case that has each op. Frozen cases are preferred, and among those the ones in f32.
pub fn quick(seed: u64) -> Vec<Suite> {
    let mut suites: Vec<_> = released().into_iter().chain(built_in(seed, false)).collect();
    suites.retain(|suite| suite.name != "pytorch");
    let all = || suites.iter().enumerate().flat_map(|(at, suite)| suite.cases.iter().map(move |case| (at, case)));
    let succeeds = |(_, case): &(usize, &Case)| case.expect.as_ref().is_none_or(|expect| expect["error"].is_null());
    let is_plain = |(_, case): &(usize, &Case)| case.name.contains("/f32/") && !case.name.contains("/long/");

    let mut reached = HashSet::new();
    let mut adds_an_op = |case| ops(case).into_iter().filter(|op| reached.insert(op.clone())).count() > 0;
    let extra = EXTRA.iter().filter_map(|start| all().filter(succeeds).find(|(_, case)| case.name.starts_with(start)));
    let chosen: HashSet<_> =
        (all().filter(is_plain).chain(all()).filter(succeeds).filter(|(_, case)| adds_an_op(case)))
            .chain(extra)
            .map(|(at, case)| (at, case.name.clone()))
            .collect();
    for (at, suite) in suites.iter_mut().enumerate() {
        suite.cases.retain(|case| chosen.contains(&(at, case.name.clone())));
        for case in &mut suite.cases {
            case.needs_one_variant = !EXTRA.iter().any(|start| case.name.starts_with(start));
        }
    }
    suites.retain(|suite| !suite.cases.is_empty());
    suites
}

#[test]
fn each_extra_case_exists() {
    let names: Vec<_> = quick(0).into_iter().flat_map(|suite| suite.cases).map(|case| case.name).collect();
    let missing = EXTRA.iter().filter(|&start| !names.iter().any(|name| name.starts_with(start)));
    assert_eq!(Vec::from_iter(missing), [&""; 0]);
}
