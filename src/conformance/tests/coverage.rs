//! Tests that every op, every variant of a kernel and every path of the CPU backend has a default case.

use std::{collections::BTreeSet, path::Path};

use rayon::prelude::*;

use crate::{
    Backend, DType, Device,
    backends::{
        cpu::{self, Level, Simd},
        executor::Executor,
    },
    conformance::{
        quick::quick,
        reference::Reference,
        subject::{Setting, Subject},
        suites::{Suite, built_in},
    },
    ir::{Builder, Func, Node, Primitive, Program},
    plan::gpu::{KernelKey, Limits, Pattern},
    testing::{
        plans::{ROOMY, sums_in, watched},
        seam,
    },
};

fn source(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[test]
fn every_op_of_the_case_format_has_a_case() {
    let suites = built_in(0, false);
    let generated = suites.iter().filter(|suite| suite.name != "pytorch").flat_map(|suite| &suite.cases);
    let used: BTreeSet<_> = generated.flat_map(|case| &case.steps).filter_map(|step| step["op"].as_str()).collect();
    let code = ["ops", "creation", "writes", "indexing", "sparse", "composites", "networks"]
        .map(|file| source(&format!("src/conformance/case/{file}.rs")))
        .concat();
    let arms = code.lines().filter_map(|line| Some(line.trim().strip_prefix('"')?.split_once("\" =>")?.0));
    // `load` needs a file, which `--matrix` brings.
    assert_eq!(arms.filter(|&op| op != "load").chain(["grad"]).collect::<BTreeSet<_>>(), used);
}

/// The functions of `shaders/arithmetic/`, `kernels/arithmetic.cuh` and the CPU's `primitives.rs` that `program` calls.
fn calls(program: &Program) -> impl Iterator<Item = String> {
    program.nodes.iter().filter_map(|(node, to)| match node {
        Node::Apply(primitive @ (Primitive::And | Primitive::Or | Primitive::Xor | Primitive::Select), _) => {
            Some(format!("{primitive:?} {}", to.size()))
        }
        Node::Apply(primitive, operands) => Some(format!("{primitive:?} {} to {to}", program.nodes[operands[0]].1)),
        _ => None,
    })
}

/// The pieces of code that a kernel is put together from.
fn variants(kernel: &KernelKey) -> Vec<String> {
    let family = kernel.family();
    let mut found = vec![family.into()];
    found.extend(kernel.number().map(|dtype| format!("{family} in {dtype}")));
    found.extend((family == "sparse_columns" && kernel.width > 1).then(|| format!("{} packed", found[1])));
    found.extend(calls(&kernel.term).chain(kernel.finish.iter().flat_map(|finish| calls(finish))));
    if let Pattern::ReduceSerial(combine) | Pattern::ReduceLanes(combine) = kernel.pattern {
        found.push(format!("{family} by {combine:?}"));
        found.extend((kernel.width > 1).then(|| format!("{} packed, across: {}", found[1], kernel.across)));
    }
    found.extend((kernel.combine != Primitive::Add).then(|| format!("{family} by {:?}", kernel.combine)));
    if matches!(kernel.pattern, Pattern::Matmul { .. })
        && kernel.sources[0].map(|own| own.size) != kernel.sources[1].map(|own| own.size)
    {
        found.push(format!("{family} of two dtypes"));
    }
    match kernel.pattern {
        Pattern::Matmul { patch, is_fused, .. } => found.push(format!("{family} of {patch} rows, fused: {is_fused}")),
        Pattern::RadixScatter { has_subgroups } => found.push(format!("{family} with subgroups: {has_subgroups}")),
        Pattern::Rows { each, is_elementwise } => found.push(format!("rows of {each}, elementwise: {is_elementwise}")),
        _ => {}
    }
    if family == "transpose" {
        let tile = kernel.constants().into_iter().find(|&(name, _)| name == "TILE").unwrap().1;
        found
            .push(format!("tiles of {tile}, of every source: {}", kernel.transposed().count() == kernel.sources.len()));
    }
    found.push(format!("{family} of {} sources", kernel.sources.len()));
    for (verb, operand) in kernel.sources.iter().map(|&source| ("loads", source)).chain([("stores", Some(kernel.dst))])
    {
        let Some(operand) = operand else {
            found.push(format!("{family} of positions"));
            continue;
        };
        let how = if operand.packed {
            "packed"
        } else if kernel.width > 1 {
            "one by one"
        } else {
            "alone"
        };
        found.push(format!("{family} {verb} {} {how}", operand.size));
        found.extend(
            (verb == "loads" && operand.written)
                .then(|| format!("{family} loads from the destination's window {}", operand.window.min(1))),
        );
    }
    found
}

fn families() -> impl Iterator<Item = String> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels")).unwrap();
    files.filter_map(|file| Some(file.ok()?.file_name().to_str()?.strip_suffix(".cu")?.to_owned()))
}

fn required() -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for family in families() {
        for dtype in ["i32", "i64", "f32", "f64"] {
            let sums = sums_in(&family).iter().any(|own| own.name() == dtype);
            all.extend(sums.then(|| format!("{family} in {dtype}")));
            all.extend((family == "sparse_columns").then(|| format!("{family} in {dtype} packed")));
            let packed = [false, true].map(|across| format!("{family} in {dtype} packed, across: {across}"));
            all.extend(packed.into_iter().filter(|_| family.starts_with("reduce")));
        }
        all.extend(
            ["Add", "Mul", "Min", "Max"]
                .map(|combine| format!("{family} by {combine}"))
                .into_iter()
                .filter(|_| family.starts_with("reduce")),
        );
        all.insert(family);
    }
    for (size, verb) in [1, 2, 4, 8].into_iter().flat_map(|size| [(size, "loads"), (size, "stores")]) {
        all.extend(["packed", "one by one", "alone"].map(|how| format!("map {verb} {size} {how}")));
        all.extend(["transpose", "indexed"].map(|family| format!("{family} {verb} {size} alone")));
    }
    all.extend(["map", "reduce_serial", "scan"].map(|family| format!("{family} of 6 sources")));
    all.extend(["map", "reduce_serial", "reduce_lanes"].map(|family| format!("{family} of positions")));
    all.extend(["sparse_columns", "sparse_stream", "sparse_merge"].map(|family| format!("{family} stores 2 alone")));
    all.extend(["loads 2 packed", "stores 2 packed", "stores 4 one by one"].map(|how| format!("sparse_columns {how}")));
    for family in ["reduce_serial", "reduce_lanes"] {
        all.extend(["1 packed", "2 packed", "4 one by one"].map(|how| format!("{family} loads {how}")));
    }
    all.extend(
        [(16, false), (32, false), (32, true)].map(|(tile, all)| format!("tiles of {tile}, of every source: {all}")),
    );
    for shift in ["ShiftLeft", "ShiftRight"] {
        all.extend(["i32 to i32", "i64 to i64"].map(|dtypes| format!("{shift} {dtypes}")));
    }
    all.extend(
        ["scan by Mul", "sparse_serial by Mul", "sparse_serial by Max", "sparse_merge by Max", "sparse_merge by Min"]
            .map(String::from),
    );
    all.extend(["direct", "tiled", "thin"].map(|method| format!("matmul_{method} of two dtypes")));
    all.extend([0, 1].map(|window| format!("map loads from the destination's window {window}")));
    for choice in [false, true] {
        let patches = [("direct", 4), ("tiled", 4), ("tiled", 8), ("thin", 1), ("thin", 8)];
        all.extend(patches.map(|(method, patch)| format!("matmul_{method} of {patch} rows, fused: {choice}")));
        all.extend([8, 16].map(|each| format!("rows of {each}, elementwise: {choice}")));
        all.insert(format!("radix_scatter with subgroups: {choice}"));
    }
    all.extend([4, 8].map(|size| format!("radix_scatter loads {size} alone")));

    // Whatever any function of any dtype is lowered to.
    use Func::*;
    let binary =
        [Add, Sub, Mul, Div, Minimum, Maximum, Eq, Ne, Lt, Le, Gt, Ge, LogicalAnd, LogicalOr].map(|func| (func, 2));
    let unary = [LogicalNot, Neg, Abs, Sign, Sqrt, Floor, Ceil, Round, IsNan]
        .into_iter()
        .chain(DType::ALL.iter().map(|&to| To(to)));
    let binary =
        binary.into_iter().chain(crate::ir::Maths::ALL.iter().map(|&function| (Maths(function), function.operands())));
    for (func, count) in unary.map(|func| (func, 1)).chain(binary).chain([(Where, 3), (Random, 4)]) {
        for &dtype in DType::ALL.iter().filter(|&&dtype| func != Random || dtype == DType::I64) {
            let mut builder = Builder::default();
            let inputs: Vec<_> = (0..count)
                .map(|at| builder.input(if func == Where && at == 0 { DType::Bool } else { dtype }))
                .collect();
            if let Ok(result) = builder.apply(func, &inputs) {
                all.extend(calls(&builder.finish(result).program));
            }
        }
    }
    all
}

#[test]
fn every_kernel_variant_has_a_case_on_a_gpu_and_on_a_software_driver() {
    let (suites, info) = (built_in(0, false), Device::list(Backend::Cpu).unwrap().remove(0));
    [true, false].into_par_iter().for_each(|gpu_shaped| {
        let (executor, log) = watched(Executor::Host(Box::new(Reference)), Limits { gpu_shaped, ..ROOMY });
        let subject = Subject::new(&info, executor);
        for suite in &suites {
            suite.cases.iter().for_each(|case| drop(subject.judge(case, &suite.folder, None)));
        }
        let reached: BTreeSet<_> = log.lock().kernels.iter().flat_map(|kernel| variants(kernel)).collect();
        assert_eq!(required().difference(&reached).collect::<Vec<_>>(), [""; 0], "with gpu_shaped: {gpu_shaped}");
    });
}

#[test]
fn the_quick_run_has_every_op_and_every_family_of_kernels() {
    let ops = |suites: &[Suite]| {
        let steps = suites
            .iter()
            .filter(|suite| suite.name != "pytorch")
            .flat_map(|suite| &suite.cases)
            .flat_map(|case| &case.steps);
        BTreeSet::from_iter(steps.filter_map(|step| step["op"].as_str()).map(String::from))
    };
    let (suites, info) = (quick(0), Device::list(Backend::Cpu).unwrap().remove(0));
    assert_eq!(ops(&built_in(0, false)).difference(&ops(&suites)).collect::<Vec<_>>(), [""; 0]);

    // These are the limits of a browser's software driver, which also runs a GPU's kernels for some cases.
    let limits = Limits { gpu_shaped: false, has_subgroups: false, ..ROOMY };
    let (executor, log) = watched(Executor::Host(Box::new(Reference)), limits);
    let subject = Subject::new(&info, executor);
    suites.iter().for_each(|suite| suite.cases.iter().for_each(|case| drop(subject.judge(case, &suite.folder, None))));
    let reached: BTreeSet<_> = log.lock().kernels.iter().map(|kernel| kernel.family().to_owned()).collect();
    assert_eq!(BTreeSet::from_iter(families()).difference(&reached).collect::<Vec<_>>(), [""; 0]);
}

/// The CPU has the same primitives and cases as the kernels, so this checks only its own paths.
#[test]
fn every_path_of_the_cpu_backend_has_a_case_at_each_level() {
    let (suites, info) = (built_in(0, false), Device::list(Backend::Cpu).unwrap().remove(0));
    for level in Level::ALL.into_iter().filter(|level| level.is_supported()) {
        let alone = Subject::new(&info, cpu::open(1, Simd::up_to(level)).unwrap());
        let reached = seam::paths_of(|| {
            for suite in &suites {
                suite.cases.iter().for_each(|case| drop(alone.observe(case, &suite.folder, Setting::default())));
            }
        });
        assert_eq!(cpu_paths(level).symmetric_difference(&reached).collect::<Vec<_>>(), [""; 0], "with {level}");
    }
}

fn cpu_paths(level: Level) -> BTreeSet<String> {
    let mut paths =
        BTreeSet::from(["map in runs", "map in tiles", "indexed by rows", "indexed by elements"].map(String::from));
    let choices = [
        "reduce by Add, across",
        "reduce by Mul, across",
        "reduce by Min, across",
        "reduce by Max, across",
        "scan, across",
        "sources read by rows",
        "small map, of one repeated element",
        "accumulate, single numbers",
        "binary search",
        "sparse by sparse, filling",
        "sparse fold of 1, in vectors",
        "matmul Packed, in place",
        "matmul Streamed, in place",
        "matmul Inner, in place",
        "matmul reads across the left factor",
        "inner products, with a shared row",
        "sparse panels, whole ones",
        "sparse strip of 1, in vectors: false, packed",
    ];
    paths.extend(choices.iter().flat_map(|choice| [false, true].map(|answer| format!("{choice}: {answer}"))));
    paths.extend(["Softmax", "LogSoftmax", "LayerNorm", "RmsNorm"].map(|by| format!("normalise by {by}")));
    paths.extend([1, 2, 4, 8].map(|size| format!("transposition of {size} bytes")));
    for rows in [1, 2, 4, 6] {
        let is_wide = rows <= 2 || matches!(level, Level::Neon | Level::Avx512);
        let widths = [1, 2].into_iter().chain(is_wide.then_some(4));
        paths.extend(widths.map(|vectors| format!("matmul of {rows} rows and {vectors} vectors")));
    }
    paths.insert("sparse fold of 4, in vectors: true".into());
    paths.extend([2, 3, 4].map(|width| format!("sparse strip of {width}, in vectors: false, packed: false")));
    paths.extend([1, 2, 4, 8].map(|width| format!("sparse strip of {width}, in vectors: true, packed: false")));
    paths
}
