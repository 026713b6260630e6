//! Puts a kernel's WGSL together from the files in `shaders/`.
//!
//! WGSL has no generics, so a file names a type or an operand as `${name}`, which is filled in here.

use crate::{
    backends::Arithmetic,
    base::dtype::DType,
    ir::{Node, Primitive, Program},
    plan::gpu::{
        KernelKey, Method, Operand, Pattern,
        emit::{self, Dialect, bits},
        params,
    },
};

macro_rules! shaders {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../shaders/", $name, ".wgsl"))),+)
    };
}
pub(super) use shaders;

pub(super) const ENABLE_F64: &str = "enable wgpu_f64;\n";

/// How far a device's own float arithmetic is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Trust {
    pub f32: Arithmetic,
    pub f64: Arithmetic,
    /// Whether its `fma` rounds once, in f32 and in f64, for the values that those levels leave to it.
    pub fma: [bool; 2],
    /// Whether it takes SPIR-V, and keeps f32 operations apart where `NoContraction` asks for that.
    pub no_contraction: bool,
}

impl Trust {
    pub(super) const NONE: Self =
        Self { f32: Arithmetic::Integer, f64: Arithmetic::Integer, fma: [false; 2], no_contraction: false };

    /// Whether a kernel's main loop has `NoContraction` in place of barriers. It pays in the dense products that
    /// arithmetic limits, and the self-test's probe must be built as they are.
    pub(super) fn drops_barriers(self, kernel: &KernelKey) -> bool {
        let is_heavy =
            matches!(kernel.pattern, Pattern::Matmul { method: Method::Direct | Method::Tiled, is_fused: false, .. });
        self.no_contraction && kernel.term.result() == DType::F32 && (is_heavy || is_probe(kernel))
    }

    pub(super) fn of(self, dtype: DType) -> Arithmetic {
        if dtype == DType::F64 { self.f64 } else { self.f32 }
    }
}

pub(super) const WGSL: Dialect = Dialect {
    head: |name, parameters, result| {
        let parameters: Vec<_> = parameters.iter().map(|(name, kind)| format!("{name}: {kind}")).collect();
        format!("fn {name}({}){}{result}", parameters.join(", "), if result.is_empty() { "" } else { " -> " })
    },
    bind: "let",
    context: "",
    lanes: |kind, items| format!("{kind}({items})"),
};

/// Replaces each `${name}` that `names` lists, in one pass, so that a value is never taken for a placeholder.
/// The others stay, for a later call.
pub(super) fn fill(template: &str, names: &[(&str, &dyn ToString)]) -> String {
    let mut pieces = template.split("${");
    let mut text = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (name, rest) = piece.split_once('}').expect("a placeholder is closed");
        match names.iter().find(|(known, _)| *known == name) {
            Some((_, value)) => text.extend([&value.to_string(), rest]),
            None => text.extend(["${", piece]),
        }
    }
    text
}

/// The start of every shader: its constants, the launch's uniform and the arithmetic helpers.
pub(super) fn prelude(constants: &[(&str, usize)], trust: Trust, computes_in_f64: bool) -> String {
    let native_f64 = trust.f64 != Arithmetic::Integer && computes_in_f64;
    let mut source = String::from(if native_f64 { ENABLE_F64 } else { "" });
    source.extend(constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")));
    source += &format!("const f32_trust = trust_{};\nconst f64_trust = trust_{};\n", trust.f32, trust.f64);
    source += shaders!("launch", "units/elements", "arithmetic/integer", "arithmetic/random", "arithmetic/casts");
    source += shaders!(
        "arithmetic/soft_f32",
        "arithmetic/soft_f64",
        "arithmetic/native_f32",
        "arithmetic/f32",
        "arithmetic/f64"
    );
    source += if native_f64 { shaders!("arithmetic/native_f64") } else { shaders!("arithmetic/no_native_f64") };
    source += shaders!("arithmetic/lean_f64");
    let code = |float, integer| if trust.of(float) == Arithmetic::Integer { integer } else { "native" };
    source
        + &fill(
            shaders!("arithmetic/quick"),
            &[("single", &code(DType::F32, "soft")), ("double", &code(DType::F64, "lean"))],
        )
}

/// The WGSL of one of the library's kernels. With `in_u64`, wide loads and stores are made of 64-bit integers.
pub(super) fn source(kernel: &KernelKey, trust: Trust, in_u64: bool) -> String {
    let programs = kernel.finish.iter().chain([&kernel.term]).map(|program| &**program);
    let source = prelude(&kernel.constants(), trust, kernel.number() == Some(DType::F64) || computes_in_f64(programs));
    let mut body = body(kernel, trust);
    let is_double = kernel.term.result() == DType::F64;
    let has_fma = kernel.is_fused() && trust.fma[usize::from(is_double)];
    if trust.drops_barriers(kernel) {
        body += shaders!("arithmetic/uncontracted_f32");
        body += if is_probe(kernel) { shaders!("arithmetic/uncontracted_probe") } else { "" };
    } else if is_probe(kernel) || has_fma {
        body += if is_double { shaders!("arithmetic/native_fma_f64") } else { shaders!("arithmetic/native_fma_f32") };
    }
    if let Some(dtype) = kernel.number() {
        body +=
            if dtype.is_float() { shaders!("arithmetic/number_float") } else { shaders!("arithmetic/number_integer") };
        let fma = if has_fma { "nativefma" } else { "soft_fma" };
        let ((combine, bits_of_identity), is_wide) = (kernel.combination(), dtype.size() == 8);
        let (low, high) = (bits_of_identity as u32, bits_of_identity >> 32);
        let identity = if is_wide { format!("vec2({low}u, {high}u)") } else { format!("{low}u") };
        body += &fill(shaders!("arithmetic/folded"), &[("combine", &combine), ("identity", &identity)]);
        body = fill(&body, &[("dtype", &dtype), ("number", &bits(dtype.size())), ("fma", &fma)]);
    }
    source + if in_u64 { shaders!("units/of_u64") } else { shaders!("units/of_u32") } + &body
}

/// Whether it is the self-test's, which alone applies the device's multiply-add by itself.
fn is_probe(kernel: &KernelKey) -> bool {
    kernel.term.nodes.iter().any(|node| matches!(node.0, Node::Apply(Primitive::NativeFma, _)))
}

pub(super) fn computes_in_f64<'a>(programs: impl Iterator<Item = &'a Program>) -> bool {
    programs.flat_map(|program| &program.nodes).any(|node| matches!(node, (Node::Apply(..), DType::F64)))
}

fn body(kernel: &KernelKey, trust: Trust) -> String {
    let (term, result) = (bits(kernel.term.result().size()), bits(kernel.dst.size));
    let word =
        |place| if kernel.has_place(place) { format!("(*words)[{}][{}]", place / 4, place % 4) } else { "0u".into() };
    let words: [String; 8] = std::array::from_fn(word);
    let cursor = format!("Cursor(vec4({}), vec4({}))", words[..4].join(", "), words[4..].join(", "));
    let mut body: String =
        params::names(kernel.pattern).map(|(name, value)| format!("const {name} = {value}u;\n")).collect();
    body += &params::wgsl();
    body += &fill(shaders!("dense"), &[("term", &term), ("result", &result), ("cursor", &cursor)]);
    body += &emit::functions(kernel, &WGSL);
    body += &operand(["out"; 2], 0, kernel.dst, kernel.width);
    // The name of each window's binding, which is that of the first operand in it.
    let mut bindings = vec![String::from("out")];
    for (at, &source) in kernel.sources.iter().enumerate() {
        let (name, place, is_transposed) =
            (format!("in{at}"), 1 + at, kernel.transposed().any(|transposed| transposed == at));
        let Some(source) = source else {
            body += &fill(shaders!("operand/position"), &[("name", &name), ("place", &place)]);
            continue;
        };
        let own = if is_transposed { format!("global_{name}") } else { name.clone() };
        bindings.extend((source.window == bindings.len()).then(|| own.clone()));
        body += &operand([&own, &bindings[source.window]], place, source, kernel.width);
        if is_transposed {
            body += &fill(shaders!("operand/transposed_tile"), &[("name", &name), ("bits", &bits(source.size))]);
        }
    }
    if let Pattern::Matmul { method, patch, is_fused } = kernel.pattern {
        let terms = if is_fused {
            shaders!("arithmetic/soft_fma", "arithmetic/terms_fused")
        } else {
            shaders!("arithmetic/terms_rounded")
        };
        body += &fill(
            terms,
            &[("term", &if trust.drops_barriers(kernel) { "uncontracted_f32" } else { "quick_plus_times" })],
        );
        body += &if method == Method::Thin { String::new() } else { unrolled(shaders!("patch"), patch) };
    }
    let key = bits(kernel.sources.first().copied().flatten().map_or(4, |source| source.size));
    let own = match kernel.pattern {
        Pattern::Map { .. } => shaders!("map"),
        Pattern::Transpose { .. } => shaders!("transpose"),
        Pattern::ReduceSerial(_) => shaders!("fold", "reduce", "reduce_serial"),
        Pattern::ReduceLanes(_) => shaders!("fold", "reduce", "reduce_lanes"),
        Pattern::Scan => shaders!("fold", "scan"),
        Pattern::ScanTiled => shaders!("fold", "scan_tiled"),
        Pattern::Rows { .. } => shaders!("rows"),
        Pattern::Matmul { method: Method::Direct, patch, .. } => &unrolled(shaders!("matmul", "matmul_direct"), patch),
        Pattern::Matmul { method: Method::Tiled, patch, .. } => &unrolled(shaders!("matmul", "matmul_tiled"), patch),
        Pattern::Matmul { method: Method::Thin, patch, .. } => &unrolled(shaders!("matmul", "matmul_thin"), patch),
        Pattern::RadixCount => shaders!("fold", "radix_count"),
        Pattern::RadixScatter { has_subgroups: true } => shaders!("fold", "prefix_by_subgroups", "radix_scatter"),
        Pattern::RadixScatter { has_subgroups: false } => shaders!("fold", "prefix_by_runs", "radix_scatter"),
        Pattern::Sampled => shaders!("sampled"),
        Pattern::Indexed => shaders!("indexed"),
        Pattern::Search => shaders!("search"),
        Pattern::Histogram => shaders!("fold", "histogram"),
        Pattern::SparseSerial if kernel.combine != Primitive::Add => {
            shaders!("pieces", "product", "unscreened_block", "piece_sums", "sparse_serial")
        }
        Pattern::SparseSerial => shaders!("pieces", "product", "screened_block", "piece_sums", "sparse_serial"),
        Pattern::SparseColumns => shaders!("pieces", "product", "screened_block", "balance", "sparse_columns"),
        Pattern::SparseStream => shaders!("pieces", "product", "balance", "sparse_stream"),
        Pattern::SparseMerge => shaders!("pieces", "piece_sums", "sparse_merge"),
    };
    body + &fill(own, &[("key", &key)])
}

/// Repeats each line that has `${each}` for the numbers below `count`. A driver might not unroll a loop, and lavapipe 22
/// limits a thread's iterations.
fn unrolled(template: &str, count: usize) -> String {
    let repeated = |line| (0..count).map(move |at| fill(line, &[("each", &format!("{at}u"))]));
    template
        .split_inclusive('\n')
        .flat_map(|line| repeated(line).take(if line.contains("${each}") { count } else { 1 }))
        .collect()
}

/// The accessors of one operand, and the binding that it lies in unless an earlier operand has that. The operand at place 0
/// is the destination.
fn operand(
    [name, buffer]: [&str; 2],
    place: usize,
    Operand { size, packed, written, window }: Operand,
    width: usize,
) -> String {
    let unit = if packed { size * width } else { size.max(4) };
    // Where threads share a word that one of them writes, all go through atomics.
    let template = match (written && size < 4 && !packed, place) {
        _ if name != buffer => shaders!("operand/load"),
        (true, 0) => shaders!("operand/atomic", "operand/store_atomic"),
        (true, _) => shaders!("operand/atomic", "operand/load"),
        (false, 0) => shaders!("operand/plain", "operand/store"),
        (false, _) => shaders!("operand/plain", "operand/load"),
    };
    // One buffer cannot be bound both read-only and writable, even in separate ranges.
    let access = if written { "read_write" } else { "read" };
    let names: [(_, &dyn ToString); 9] = [
        ("buffer", &buffer),
        ("name", &name),
        ("place", &place),
        ("binding", &(1 + window)),
        ("access", &access),
        ("packed", &packed),
        ("unit", &unit),
        ("size", &size),
        ("bits", &bits(size)),
    ];
    fill(template, &names)
}
