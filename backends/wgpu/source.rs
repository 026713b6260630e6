//! Puts a kernel's WGSL together from the files in `shaders/`.
//!
//! WGSL has no generics, so a file names a type or an operand as `$name`, which is filled in here.

use crate::{
    backend::Arithmetic,
    dtype::DType,
    ir::Node,
    plan::gpu::{
        Dense, Kernel, Operand, Pattern,
        emit::{self, Dialect, bits},
    },
};

macro_rules! shaders {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../shaders/", $name, ".wgsl"))),+)
    };
}

/// How far a device's own float arithmetic is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Trust {
    pub f32: Arithmetic,
    pub f64: Arithmetic,
}

impl Trust {
    pub(super) const NONE: Self = Self { f32: Arithmetic::Integer, f64: Arithmetic::Integer };

    pub(super) fn of(self, dtype: DType) -> Arithmetic {
        if dtype == DType::F64 { self.f64 } else { self.f32 }
    }
}

const WGSL: Dialect = Dialect {
    head: |name, parameters, result| {
        let parameters: Vec<_> = parameters.iter().map(|(name, kind)| format!("{name}: {kind}")).collect();
        format!("fn {name}({}) -> {result}", parameters.join(", "))
    },
    bind: "let",
    context: "",
    lanes: |kind, items| format!("{kind}({items})"),
};

fn fill(template: &str, names: &[(&str, &dyn ToString)]) -> String {
    names.iter().fold(template.into(), |text, (name, value)| text.replace(name, &value.to_string()))
}

pub(super) fn source(kernel: &Kernel, trust: Trust) -> String {
    let native_f64 = trust.f64 != Arithmetic::Integer && computes_in_f64(kernel);
    let mut source = String::from(if native_f64 { "enable wgpu_f64;\n" } else { "" });
    source.extend(kernel.constants().iter().map(|(name, value)| format!("const {name} = {value}u;\n")));
    source += &format!("const f32_trust = trust_{};\nconst f64_trust = trust_{};\n", trust.f32, trust.f64);
    source += shaders!("launch", "units", "arithmetic/integer", "arithmetic/random", "arithmetic/casts");
    source += shaders!(
        "arithmetic/soft_f32",
        "arithmetic/soft_f64",
        "arithmetic/native_f32",
        "arithmetic/f32",
        "arithmetic/f64"
    );
    source += if native_f64 { shaders!("arithmetic/native_f64") } else { shaders!("arithmetic/no_native_f64") };

    let mut body = match kernel {
        Kernel::Dense(dense) => dense_body(dense),
        Kernel::SparseColumns { .. } => shaders!("pieces", "product", "sparse_columns").into(),
        Kernel::SparseStream { .. } => shaders!("pieces", "product", "sparse_stream").into(),
        Kernel::SparseMerge { .. } => shaders!("pieces", "sparse_merge").into(),
    };
    if let Some(dtype) = kernel.number() {
        body +=
            if dtype.is_float() { shaders!("arithmetic/number_float") } else { shaders!("arithmetic/number_integer") };
        let size = dtype.size();
        body = fill(
            &body,
            &[("$dtype", &dtype), ("$number", &bits(size)), ("$size", &size), ("$unit", &(size * kernel.width()))],
        );
    }
    source + &body
}

fn computes_in_f64(kernel: &Kernel) -> bool {
    let Kernel::Dense(dense) = kernel else { return kernel.number() == Some(DType::F64) };
    let mut nodes = dense.term.nodes.iter().chain(dense.finish.iter().flat_map(|finish| &finish.nodes));
    kernel.number() == Some(DType::F64) || nodes.any(|node| matches!(node, (Node::Apply(..), DType::F64)))
}

fn dense_body(dense: &Dense) -> String {
    let (term, result) = (bits(dense.term.result().size()), bits(dense.dst.size));
    let mut body = fill(shaders!("dense"), &[("$term", &term), ("$result", &result)]) + &emit::functions(dense, &WGSL);
    body += &operand("out", 0, dense.dst, dense.width);
    for (at, &source) in dense.sources.iter().enumerate() {
        let (name, place) = (format!("in{at}"), 1 + at);
        body += &match source {
            Some(source) => operand(&name, place, source, dense.width),
            None => fill(shaders!("operand/position"), &[("$name", &name), ("$place", &place)]),
        };
    }
    body + match dense.pattern {
        Pattern::Map { .. } => shaders!("map"),
        Pattern::Transpose => shaders!("transpose"),
        Pattern::ReduceSerial(_) => shaders!("fold", "reduce", "reduce_serial"),
        Pattern::ReduceLanes(_) => shaders!("fold", "reduce", "reduce_lanes"),
        Pattern::Scan => shaders!("fold", "scan"),
        Pattern::MatmulDirect => shaders!("matmul", "matmul_direct"),
        Pattern::MatmulTiled => shaders!("matmul", "matmul_tiled"),
    }
}

/// The binding and the accessors of one operand. That at place 0 is the destination.
fn operand(name: &str, place: usize, Operand { size, packed, written, window }: Operand, width: usize) -> String {
    let unit = if packed { size * width } else { size.max(4) };
    // Where threads share a word that one of them writes, all go through atomics.
    let template = match (written && size < 4 && !packed, place) {
        (_, 1..) if window == 0 => shaders!("operand/load"),
        (true, 0) => shaders!("operand/atomic", "operand/store_atomic"),
        (true, _) => shaders!("operand/atomic", "operand/load"),
        (false, 0) => shaders!("operand/plain", "operand/store"),
        (false, _) => shaders!("operand/plain", "operand/load"),
    };
    // One buffer cannot be bound both read-only and writable, even in separate ranges.
    let access = if written { "read_write" } else { "read" };
    let names: [(_, &dyn ToString); 9] = [
        ("$buffer", if window == 0 { &"out" } else { &name }),
        ("$name", &name),
        ("$place", &place),
        ("$binding", &(1 + window)),
        ("$access", &access),
        ("$packed", &packed),
        ("$unit", &unit),
        ("$size", &size),
        ("$bits", &bits(size)),
    ];
    fill(template, &names)
}
