//! Shrinks a failing case as far as it still fails, before the matrix saves it.

use std::{collections::BTreeSet, path::Path, time::Duration};

use web_time::Instant;

use serde_json::{Value as Json, json};

use super::{
    case::{Case, json::exactly},
    expect,
    observe::Observation,
    subject::{Flaw, Setting, Subject, Verdict, verdict},
};

const TIME_LIMIT: Duration = Duration::from_secs(15);

/// The fields that name earlier values.
const OPERANDS: [&str; 10] = ["x", "y", "mask", "index", "repeats", "pointers", "indices", "values", "left", "right"];

/// A sample of up to this many elements gets explicit data in place of its seed.
const SHORT: usize = 64;

/// Returns a smaller case in which `subject` differs from the reference, with the reference's result as its `expect`.
///
/// Gives `None` if the failure is not such a difference, or if the device no longer works at all.
pub(super) fn shrink(case: &Case, folder: &Path, subject: &Subject, setting: Setting) -> Option<(Case, Flaw)> {
    let (reference, deadline) = (Subject::reference(), Instant::now() + TIME_LIMIT);
    let attempt = |steps: Vec<Json>, may_be_refused: bool| {
        let case = Case { name: case.name.clone(), steps, setting: Some(setting), ..Case::default() };
        let (want, _) = reference.observe(&case, folder, Setting::default());
        if want.ending().is_some_and(|(_, kind)| !may_be_refused || matches!(kind, "case" | "io")) {
            return None;
        }
        let case = Case { expect: Some(expect::recorded(&want, None)), ..case };
        match verdict(&case, &subject.observe(&case, folder, setting).0, Some(&want), setting) {
            Verdict::Failed(flaw) => Some((case, want, flaw)),
            _ => None,
        }
    };
    if case.is_huge || attempt(Vec::new(), false).is_some() {
        return None;
    }
    let mut best = attempt(case.steps.clone(), true)?;
    // Resume the search where it last succeeded, since a change that did not help is seldom worth retrying at once.
    let mut next = 0;
    while Instant::now() < deadline {
        let (mut changes, may_be_refused) = (smaller(&best.0.steps, &best.1), best.1.error.is_some());
        let first = next.min(changes.len());
        changes.rotate_left(first);
        let (count, in_time) =
            (changes.len(), changes.into_iter().enumerate().take_while(|_| Instant::now() < deadline));
        let Some((at, better)) = { in_time }.find_map(|(at, steps)| Some((at, attempt(steps, may_be_refused)?))) else {
            break;
        };
        (best, next) = (better, (first + at) % count);
    }
    let (case, want, flaw) = best;
    let show = flaw.value.clone().or(want.values.last().map(|value| value.name.clone())).into_iter().collect();
    Some((Case { expect: Some(expect::recorded(&want, flaw.value.as_deref())), show, ..case }, flaw))
}

/// All candidate cases that are one simplification smaller, with the largest simplifications first.
fn smaller(steps: &[Json], values: &Observation) -> Vec<Vec<Json>> {
    let with = |at: usize, step: Json| [&steps[..at], &[step], &steps[at + 1..]].concat();
    let mut all: Vec<_> = (0..steps.len()).rev().map(|at| without(steps, at, None)).collect();
    for (at, step) in steps.iter().enumerate() {
        all.extend(step["x"].as_str().filter(|_| step["let"].is_string()).map(|x| without(steps, at, Some(x))));
        // A computed value becomes an input, which frees the steps that led to it.
        if let Some(value) = step["let"].as_str().filter(|_| step["x"].is_string()).and_then(|name| values.value(name))
        {
            let (dtype, shape) = (value.snapshot.dtype.name(), value.snapshot.layout.shape());
            for layout in ["contiguous", "transposed", "stepped", "reversed"] {
                all.push(with(at, json!({"let": step["let"], "op": "sample", "dtype": dtype, "shape": shape, "layout": layout, "seed": 0})));
            }
        }
    }
    for size in sizes(steps).into_iter().rev() {
        for less in lesser(size) {
            all.push(steps.iter().map(|step| resized(step, size, less)).collect());
        }
    }
    for (at, step) in
        steps.iter().enumerate().filter(|(_, step)| step["op"].as_str().is_some_and(|op| op.ends_with("sample")))
    {
        for field in ["layout", "offset"].into_iter().filter(|&field| !step[field].is_null()) {
            all.push(with(at, edited(step, |step| step.retain(|name, _| name != field))));
        }
        for field in ["shape", "lengths"] {
            for (dim, size) in step[field].as_array().into_iter().flatten().enumerate() {
                all.push(with(at, edited(step, |step| drop(step[field].as_array_mut().map(|list| list.remove(dim))))));
                all.extend(
                    lesser(size.as_u64().unwrap_or(0))
                        .into_iter()
                        .map(|less| with(at, edited(step, |step| step[field][dim] = less.into()))),
                );
            }
        }
        all.extend(written_out(step, values).map(|step| with(at, step)));
    }
    all.extend(
        steps.iter().enumerate().flat_map(|(at, step)| halves(step).into_iter().map(move |step| with(at, step))),
    );
    all
}

/// Removes a step. Later steps that use its result use `instead`, or are removed too.
fn without(steps: &[Json], at: usize, instead: Option<&str>) -> Vec<Json> {
    let (mut gone, mut kept) = (vec![&steps[at]["let"]], steps[..at].to_vec());
    for step in &steps[at + 1..] {
        let uses: Vec<_> =
            OPERANDS.into_iter().filter(|&field| step[field].is_string() && gone.contains(&&step[field])).collect();
        let joins_it = step["xs"].as_array().is_some_and(|parts| parts.iter().any(|part| gone.contains(&part)));
        match instead {
            _ if joins_it => gone.push(&step["let"]),
            None if !uses.is_empty() => gone.push(&step["let"]),
            _ => kept.push(edited(step, |step| uses.iter().for_each(|&field| step[field] = instead.into()))),
        }
    }
    kept
}

fn edited(step: &Json, edit: impl FnOnce(&mut serde_json::Map<String, Json>)) -> Json {
    let mut step = step.clone();
    step.as_object_mut().map(edit);
    step
}

fn sizes(steps: &[Json]) -> BTreeSet<u64> {
    steps.iter().filter_map(|step| step["shape"].as_array()).flatten().filter_map(Json::as_u64).collect()
}

fn lesser(size: u64) -> BTreeSet<u64> {
    [1, size / 2, size - size / 4, size.saturating_sub(1)].into_iter().filter(|less| (1..size).contains(less)).collect()
}

/// Replaces `size` by `less` in a step's shape. It is applied to every step, so that operands still fit each other.
fn resized(step: &Json, size: u64, less: u64) -> Json {
    edited(step, |step| {
        let sizes = step.get_mut("shape").and_then(Json::as_array_mut).into_iter().flatten();
        sizes.filter(|each| **each == size).for_each(|each| *each = less.into());
    })
}

/// A short sample with its elements in place of its seed.
fn written_out(step: &Json, values: &Observation) -> Option<Json> {
    let snapshot = &values.value(step["let"].as_str().filter(|_| step["data"].is_null())?)?.snapshot;
    let distinct = Some(snapshot.layout.unexpanded()).filter(|layout| layout.numel() <= SHORT)?;
    let data: Json = distinct.positions().map(|at| exactly(snapshot.at(at), snapshot.dtype)).collect();
    Some(edited(step, |step| {
        step.retain(|field, _| !matches!(&field[..], "seed" | "values" | "below"));
        step.insert("data".into(), data);
    }))
}

/// For a vector with explicit data, one step with each half of its elements.
fn halves(step: &Json) -> Vec<Json> {
    let data = step["data"].as_array().filter(|data| data.len() > 1 && step["shape"] == json!([data.len()]));
    let parts = data.into_iter().flat_map(|data| data.chunks(data.len().div_ceil(2)));
    parts
        .map(|part| {
            edited(step, |step| step.extend([("shape".into(), json!([part.len()])), ("data".into(), part.into())]))
        })
        .collect()
}
