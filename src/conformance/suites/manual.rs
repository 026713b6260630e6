//! Writes the manual's page of ops from the records of the suites, and holds `docs/ops.md` to it.

use serde_json::Value as Json;

use super::{
    gradients::PROGRAMS,
    records::{RECORDS, Record},
};
use crate::{base::dtype::DType, conformance::tests::assert_committed};

const INTRODUCTION: &str = "\
# All ops

This page is generated from the records of the [conformance suites](conformance.md#the-suites), which run each op in the dtypes that are listed and
require an error for any other. Every op runs on every backend, with the same bits. The names are Rust's. `cargo doc --open` has the signatures, and
[one table](pytorch.md#names-in-python-and-in-cases) has the names that differ in Python and in cases.

- The *floats* are f16, bf16, f32 and f64. The *integers* have 8 to 64 bits, signed or unsigned. The *numbers* are both, and *all* adds bool.
- A *gradient* is [checked against finite differences](gradients.md#how-they-are-checked). A call whose name ends in `_` writes in place, and has none even where its row does.
- Some calls have no record of their own: `eye`, [transfers](memory.md#transfers), and a few [conversions of sparse tensors](sparse.md#building-and-converting).
";

/// Each heading, with the suites whose ops it lists.
const SECTIONS: &[(&str, &[&str])] = &[
    ("Views and copies", &["views", "copies", "casts"]),
    ("New tensors and writes", &["creation", "writes"]),
    ("Elementwise functions", &["elementwise", "functions", "formulas"]),
    ("Reductions and products", &["reductions", "matmul"]),
    ("Indexing, sorting and composed ops", &["indexing", "composites"]),
    ("Layers, in `nn`", &["networks"]),
    ("Sparse tensors", SPARSE),
];
const SPARSE: &[&str] = &["formats", "sparse", "graphs"];

/// The suites that test a property of ops which other suites list.
const OTHERS: &[&str] = &["gradients", "workgroups", "invariance", "faults", "corrections"];

/// The suite under whose heading a reader would look for the op.
fn listed_with(&(suite, op, ..): &Record) -> &'static str {
    match (suite, op) {
        (_, "randn" | "normal_" | "randperm" | "linspace" | "full_like" | "ones_like" | "zeros_like") => "creation",
        ("functions", "softmax" | "log_softmax") => "reductions",
        _ => suite,
    }
}

/// The Rust calls that a record stands for, where they are not just its name, and the op of a case that has their gradient.
fn calls(op: &'static str) -> (&'static str, &'static str) {
    match op {
        "lazy" | "out_dtype" => ("", op),
        "tensor" => ("from_slice from_vec", op),
        "full" => ("full zeros ones", op),
        "narrow" => ("narrow split chunk", op),
        "clone" => ("copy", op),
        "copy_" => ("copy_ assign", op),
        "where" => ("where_cond masked_fill", op),
        "gelu" => ("gelu gelu_tanh", op),
        "vecdot" => ("vecdot dot", op),
        "matmul_" => ("matmul_into", op),
        "unique" => ("unique unique_all", op),
        "index_add_" => ("index_add index_add_", "index_add"),
        "index_put_" => ("index_put index_put_", "index_put"),
        "sparse_coo" => ("from_coo values coalesce transpose permute", op),
        "sparse_csr" => ("from_csr", op),
        "sparse_csc" => ("from_csc", op),
        "to_sparse" => ("to_sparse to_dense", op),
        "matmul_reduce" | "sparse_matmul" => (op, "matmul"),
        _ => (op, op),
    }
}

fn has_gradient(op: &str, is_sparse: bool) -> bool {
    let steps = |line| serde_json::from_str::<Vec<Json>>(line).unwrap();
    let mut programs = PROGRAMS.lines().filter(|line| line.contains("sparse") == is_sparse);
    // The program of `floor` shows that a step function gives a constant.
    !op.ends_with('_') && op != "floor" && programs.any(|line| steps(line).iter().any(|step| step["op"] == op))
}

/// A list of dtypes, with a word for each whole class.
fn described(dtypes: &[DType]) -> String {
    type Class = (&'static str, fn(DType) -> bool);
    let classes: [Class; 4] = [
        ("all", |_| true),
        ("numbers", |dtype| dtype != DType::Bool),
        ("floats", |dtype| dtype.is_float()),
        ("integers", |dtype| dtype != DType::Bool && !dtype.is_float()),
    ];
    let (mut words, mut rest) = (Vec::new(), dtypes.to_vec());
    for (word, has) in classes {
        if DType::ALL.iter().all(|&dtype| !has(dtype) || rest.contains(&dtype)) {
            words.push(word);
            rest.retain(|&dtype| !has(dtype));
        }
    }
    words.extend(rest.iter().map(|dtype| dtype.name()));
    words.join(", ")
}

fn row(&(suite, op, _, dtypes, _): &Record) -> Option<String> {
    let (names, in_a_case) = calls(op);
    let names = Vec::from_iter(names.split_whitespace().map(|name| {
        let api = include_str!("../../../docs/public-api.txt");
        assert!(["(", "<"].iter().any(|next| api.contains(&format!("pub fn {name}{next}"))), "{name} is not public");
        format!("`{name}`")
    }));
    let gradient = if has_gradient(in_a_case, SPARSE.contains(&suite)) { "yes" } else { "no" };
    (!names.is_empty()).then(|| format!("| {} | {} | {gradient} |\n", names.join(", "), described(dtypes)))
}

#[test]
fn the_manual_lists_every_op() {
    let is_known = |suite| OTHERS.contains(&suite) || SECTIONS.iter().any(|(_, suites)| suites.contains(&suite));
    assert_eq!(RECORDS.iter().map(|record| record.0).find(|&suite| !is_known(suite)), None);
    let mut page = INTRODUCTION.to_owned();
    for (heading, suites) in SECTIONS {
        let mut rows =
            Vec::from_iter(RECORDS.iter().filter(|record| suites.contains(&listed_with(record))).filter_map(row));
        rows.sort();
        page += &format!("\n## {heading}\n\n| Calls | Dtypes | Gradient |\n|---|---|---|\n{}", rows.concat());
    }
    assert_committed("docs/ops.md", &page);
}
