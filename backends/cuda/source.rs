//! Puts a kernel's CUDA C++ together from the files in `kernels/`.

use crate::plan::gpu::{
    KernelKey, Method, Operand, Pattern,
    emit::{self, Dialect, bits},
    params,
};

/// `#line` makes compiler errors, profilers and sanitizers name the real file and line.
macro_rules! kernels {
    ($($name:literal),+) => {
        concat!($("#line 1 \"kernels/", $name, "\"\n", include_str!(concat!("../../kernels/", $name))),+)
    };
}
pub(super) use kernels;

pub(super) const CUDA: Dialect = Dialect {
    head: |name, parameters, result| {
        let parameters: String = parameters.iter().map(|(name, kind)| format!(", {kind} {name}")).collect();
        let result = if result.is_empty() { "void" } else { result };
        format!("FUNCTION {result} {name}(const Params& params{parameters})")
    },
    bind: "auto",
    context: "params, ",
    lanes: |kind, items| format!("{kind}{{{{{items}}}}}"),
};

/// The source, whose entry point has the name of the kernel's family.
pub(super) fn source(kernel: &KernelKey) -> String {
    let mut source: String =
        kernel.constants().iter().map(|(name, value)| format!("#define {name} {value}u\n")).collect();
    source += &format!("#define NAME {}\n", kernel.family());
    source += kernels!("launch.cuh", "arithmetic.cuh");
    if let Some(dtype) = kernel.number() {
        source += &format!("#define DTYPE {dtype}\nusing Number = {};\n", bits(dtype.size()));
        let (combine, identity) = kernel.combination();
        source += &format!("#define COMBINE {combine}_\nconstexpr Number IDENTITY = {identity:#x}ull;\n");
        source += kernels!("number.cuh");
    }
    source + &body(kernel)
}

fn body(kernel: &KernelKey) -> String {
    let operand = |place: usize, operand: Option<Operand>| match operand {
        Some(Operand { size, packed, window, .. }) => format!("Operand<{place}, {window}, {size}, {packed}>"),
        None => format!("Position<{place}>"),
    };
    let mut body =
        format!("using Term = {};\nusing Result = {};\n", bits(kernel.term.result().size()), bits(kernel.dst.size));
    for (name, value) in params::names(kernel.pattern) {
        body += &format!("constexpr {} {name} = {value};\n", if value > i32::MAX as usize { "u32" } else { "int" });
    }
    body += &params::cuda();
    body += kernels!("dense.cuh");
    body += if kernel.transposed().next().is_some() { kernels!("transposed_tile.cuh") } else { "" };
    body += &format!("#line 1 \"generated\"\n#define store {}::store\n", operand(0, Some(kernel.dst)));
    for (at, &source) in kernel.sources.iter().enumerate() {
        let (own, is_transposed) = (operand(1 + at, source), kernel.transposed().any(|transposed| transposed == at));
        body += &match is_transposed {
            true => format!(
                "#define load_in{at} TransposedTile<{own}>::load\n#define stage_in{at} TransposedTile<{own}>::stage\n"
            ),
            false => format!("using In{at} = {own};\n#define load_in{at} In{at}::load\n"),
        };
    }
    body += if let Pattern::Rows { .. } = kernel.pattern { "using Totals = const Number*;\n" } else { "" };
    body += &emit::functions(kernel, &CUDA);
    body + match kernel.pattern {
        Pattern::Map { .. } => kernels!("map.cu"),
        Pattern::Transpose { .. } => kernels!("transpose.cu"),
        Pattern::ReduceSerial(_) => kernels!("fold.cuh", "reduce.cuh", "reduce_serial.cu"),
        Pattern::ReduceLanes(_) => kernels!("fold.cuh", "reduce.cuh", "reduce_lanes.cu"),
        Pattern::Scan => kernels!("fold.cuh", "scan.cu"),
        Pattern::ScanTiled => kernels!("fold.cuh", "scan_tiled.cu"),
        Pattern::Rows { .. } => kernels!("rows.cu"),
        Pattern::Matmul { method: Method::Direct, .. } => kernels!("matmul.cuh", "patch.cuh", "matmul_direct.cu"),
        Pattern::Matmul { method: Method::Tiled, .. } => kernels!("matmul.cuh", "patch.cuh", "matmul_tiled.cu"),
        Pattern::Matmul { method: Method::Thin, .. } => kernels!("matmul.cuh", "matmul_thin.cu"),
        Pattern::RadixCount => kernels!("fold.cuh", "radix_count.cu"),
        Pattern::RadixScatter { has_subgroups: true } => {
            kernels!("fold.cuh", "prefix_by_warps.cuh", "radix_scatter.cu")
        }
        Pattern::RadixScatter { has_subgroups: false } => {
            kernels!("fold.cuh", "prefix_by_runs.cuh", "radix_scatter.cu")
        }
        Pattern::Sampled => kernels!("sampled.cu"),
        Pattern::Indexed => kernels!("indexed.cu"),
        Pattern::Search => kernels!("search.cu"),
        Pattern::Histogram => kernels!("fold.cuh", "histogram.cu"),
        Pattern::SparseSerial => kernels!("pieces.cuh", "product.cuh", "piece_sums.cuh", "sparse_serial.cu"),
        Pattern::SparseColumns => kernels!("pieces.cuh", "product.cuh", "balance.cuh", "sparse_columns.cu"),
        Pattern::SparseStream => kernels!("pieces.cuh", "product.cuh", "balance.cuh", "sparse_stream.cu"),
        Pattern::SparseMerge => kernels!("pieces.cuh", "piece_sums.cuh", "sparse_merge.cu"),
    }
}
