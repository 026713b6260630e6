//! The table of the built-in suites' ops, and which of their dtypes a quick run takes.

use super::{
    Sweep, composites, corrections, dense, elementwise, faults, formulas, functions, gradients, graphs, indexing,
    invariance, networks, products, reductions, sparse, views, workgroups,
};
use crate::base::dtype::DType::{self, BF16, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

/// The dtypes that pass a test, as a constant list in the order of `DType::ALL`.
macro_rules! dtypes_where {
    (|$dtype:ident| $test:expr) => {{
        const FOUND: ([DType; ALL.len()], usize) = {
            let (mut found, mut count, mut at) = ([F32; ALL.len()], 0, 0);
            while at < ALL.len() {
                let $dtype = ALL[at];
                found[count] = $dtype;
                count += $test as usize;
                at += 1;
            }
            (found, count)
        };
        FOUND.0.split_at(FOUND.1).0
    }};
}

pub(super) const ALL: &[DType] = DType::ALL;
const FLOATS: &[DType] = dtypes_where!(|dtype| dtype.fraction_bits().is_some());
const INTEGERS: &[DType] = dtypes_where!(|dtype| dtype.fraction_bits().is_none());
const NUMBERS: &[DType] = dtypes_where!(|dtype| !matches!(dtype, DType::Bool));
const COUNTS: &[DType] = dtypes_where!(|dtype| dtype.fraction_bits().is_none() && !matches!(dtype, DType::Bool));
const WORKING: &[DType] = dtypes_where!(|dtype| dtype as usize == dtype.working() as usize);
const SPARSE_FACTORS: &[DType] = dtypes_where!(|dtype| !dtype.is_narrow_integer() && !dtype.is_wide_unsigned());
/// One dtype of each size, since only the size matters to a copy.
const SIZES: &[DType] = &[U8, F16, F32, F64];

/// A suite, an op, how to write its cases, the dtypes that it takes, and those that a quick run sweeps thoroughly.
///
/// The other dtypes must be refused. In the suites of composed ops, a quick run has only the last list of dtypes. Ops that share their kernels' loops share one thorough sweep.
pub(super) type Record = (&'static str, &'static str, fn(&mut Sweep), &'static [DType], &'static [DType]);

/// The rows of one suite must be adjacent.
pub(super) const RECORDS: &[Record] = &[
    ("views", "view", views::regrouping, ALL, &[F32]),
    ("views", "reshape", views::regrouping, ALL, &[F32]),
    ("views", "flatten", views::plain, ALL, &[F32]),
    ("views", "expand", views::plain, ALL, &[F32]),
    ("views", "transpose", views::plain, ALL, &[F32]),
    ("views", "permute", views::plain, ALL, &[F32]),
    ("views", "movedim", views::plain, ALL, &[F32]),
    ("views", "narrow", views::plain, ALL, &[F32]),
    ("views", "slice", views::plain, ALL, &[F32]),
    ("views", "select", views::plain, ALL, &[F32]),
    ("views", "squeeze", views::plain, ALL, &[F32]),
    ("views", "unsqueeze", views::plain, ALL, &[F32]),
    ("views", "diagonal", views::plain, ALL, &[F32]),
    ("views", "unfold", views::plain, ALL, &[F32]),
    ("views", "as_strided", views::plain, ALL, &[F32]),
    ("copies", "contiguous", elementwise::copy, ALL, SIZES),
    ("copies", "clone", elementwise::copy, ALL, &[]),
    ("creation", "tensor", elementwise::creation, ALL, &[]),
    ("creation", "full", elementwise::creation, ALL, &[U8]),
    ("creation", "arange", elementwise::creation, ALL, &[I32]),
    ("creation", "rand", elementwise::creation, FLOATS, &[]),
    ("creation", "randint", elementwise::creation, INTEGERS, &[]),
    ("elementwise", "add", elementwise::binary, ALL, &[U8, F32]),
    ("elementwise", "sub", elementwise::binary, NUMBERS, &[]),
    ("elementwise", "mul", elementwise::binary, ALL, &[F64]),
    ("elementwise", "div", elementwise::binary, FLOATS, &[]),
    ("elementwise", "minimum", elementwise::binary, ALL, &[]),
    ("elementwise", "maximum", elementwise::binary, ALL, &[]),
    ("elementwise", "eq", elementwise::binary, ALL, &[]),
    ("elementwise", "ne", elementwise::binary, ALL, &[]),
    ("elementwise", "lt", elementwise::binary, ALL, &[]),
    ("elementwise", "le", elementwise::binary, ALL, &[]),
    ("elementwise", "gt", elementwise::binary, ALL, &[]),
    ("elementwise", "ge", elementwise::binary, ALL, &[]),
    ("elementwise", "logical_and", elementwise::binary, ALL, &[]),
    ("elementwise", "logical_or", elementwise::binary, ALL, &[]),
    ("elementwise", "logical_not", elementwise::unary, ALL, &[]),
    ("elementwise", "neg", elementwise::unary, NUMBERS, &[]),
    ("elementwise", "abs", elementwise::unary, ALL, &[]),
    ("elementwise", "sign", elementwise::unary, ALL, &[]),
    ("elementwise", "sqrt", elementwise::unary, FLOATS, &[]),
    ("elementwise", "floor", elementwise::unary, ALL, &[]),
    ("elementwise", "ceil", elementwise::unary, ALL, &[]),
    ("elementwise", "round", elementwise::unary, ALL, &[]),
    ("elementwise", "isnan", elementwise::unary, ALL, &[]),
    ("elementwise", "where", elementwise::binary, ALL, &[]),
    ("elementwise", "lazy", elementwise::fused, NUMBERS, &[F32]),
    ("functions", "exp", functions::elementwise, FLOATS, &[F32]),
    ("functions", "log", functions::elementwise, FLOATS, &[]),
    ("functions", "sin", functions::elementwise, FLOATS, &[]),
    ("functions", "cos", functions::elementwise, FLOATS, &[]),
    ("functions", "tanh", functions::elementwise, FLOATS, &[]),
    ("functions", "sigmoid", functions::elementwise, FLOATS, &[]),
    ("functions", "erf", functions::elementwise, FLOATS, &[]),
    ("functions", "pow", functions::elementwise, NUMBERS, &[]),
    ("functions", "tan", functions::elementwise, FLOATS, &[]),
    ("functions", "relu", elementwise::unary, ALL, &[]),
    ("functions", "softmax", functions::softmax, FLOATS, &[]),
    ("functions", "log_softmax", functions::softmax, FLOATS, &[]),
    ("functions", "randn", functions::random, FLOATS, &[]),
    ("functions", "normal_", functions::random, FLOATS, &[]),
    ("functions", "randperm", functions::random, &[I32, I64], &[]),
    ("casts", "to_dtype", elementwise::cast, ALL, &[F16]),
    ("writes", "copy_", elementwise::write, ALL, &[U8, F32]),
    ("writes", "fill_", elementwise::write, ALL, &[F16]),
    ("writes", "masked_fill_", elementwise::write, ALL, &[]),
    ("writes", "add_", elementwise::write, ALL, &[F16]),
    ("writes", "sub_", elementwise::write, NUMBERS, &[]),
    ("writes", "mul_", elementwise::write, ALL, &[]),
    ("writes", "div_", elementwise::write, FLOATS, &[]),
    ("writes", "uniform_", elementwise::write, FLOATS, &[]),
    ("writes", "random_", elementwise::write, INTEGERS, &[]),
    ("reductions", "sum", reductions::reduction, ALL, &[I64, F32, F64]),
    ("reductions", "prod", reductions::reduction, ALL, &[F32]),
    ("reductions", "mean", reductions::reduction, FLOATS, &[]),
    ("reductions", "amax", reductions::reduction, ALL, &[I32]),
    ("reductions", "amin", reductions::reduction, ALL, &[F32]),
    ("reductions", "argmax", reductions::reduction, ALL, &[F32]),
    ("reductions", "argmin", reductions::reduction, ALL, &[]),
    ("reductions", "any", reductions::reduction, ALL, &[]),
    ("reductions", "all", reductions::reduction, ALL, &[]),
    ("reductions", "var", reductions::reduction, FLOATS, &[]),
    ("reductions", "std", reductions::reduction, FLOATS, &[]),
    ("reductions", "norm", reductions::reduction, FLOATS, &[]),
    ("reductions", "cumsum", reductions::scan, ALL, &[F16, F32]),
    ("matmul", "matmul", dense::product, NUMBERS, WORKING),
    ("matmul", "bmm", dense::product, NUMBERS, &[]),
    ("matmul", "matmul_", dense::product_into, NUMBERS, &[F16, F32]),
    ("indexing", "index_select", indexing::selection, ALL, &[F16]),
    ("indexing", "gather", indexing::selection, ALL, &[F32]),
    ("indexing", "index_add_", indexing::accumulation, ALL, &[F32]),
    ("indexing", "nonzero", indexing::support, ALL, &[U8]),
    ("indexing", "cat", indexing::joining, ALL, &[]),
    ("indexing", "stack", indexing::joining, ALL, &[]),
    ("indexing", "repeat", indexing::repetition, ALL, &[U8]),
    ("indexing", "repeat_interleave", indexing::repetition, ALL, &[U8]),
    ("indexing", "flip", indexing::repetition, ALL, &[]),
    ("indexing", "sort", indexing::sorting, ALL, &[]),
    ("indexing", "argsort", indexing::sorting, ALL, &[U8]),
    ("indexing", "unique", indexing::distinct, ALL, &[F64]),
    ("formats", "sparse_coo", sparse::building, ALL, WORKING),
    ("formats", "sparse_csr", sparse::compressed, ALL, &[F32]),
    ("formats", "sparse_csc", sparse::compressed, ALL, &[]),
    ("formats", "to_sparse", sparse::dense, ALL, &[F32]),
    ("formats", "one_hot", sparse::codes, NUMBERS, &[F64]),
    ("formats", "select", sparse::parts, ALL, &[F32]),
    ("formats", "stack", sparse::parts, ALL, &[F32]),
    ("formats", "block_diag", sparse::parts, ALL, &[F32]),
    ("formats", "with_values", sparse::arithmetic, ALL, &[F32]),
    ("formats", "mul", sparse::arithmetic, ALL, &[F32]),
    ("formats", "div", sparse::arithmetic, FLOATS, &[]),
    ("formats", "add", sparse::arithmetic, ALL, &[F32]),
    ("formats", "sub", sparse::arithmetic, NUMBERS, &[]),
    ("formats", "diagonal", sparse::arithmetic, ALL, &[F32]),
    ("formats", "sum", sparse::arithmetic, ALL, &[F32]),
    ("sparse", "bmm", products::sparse, SPARSE_FACTORS, WORKING),
    ("sparse", "matmul", products::sparse, SPARSE_FACTORS, &[]),
    ("sparse", "matmul_", products::mixed, SPARSE_FACTORS, &[F16, F32]),
    ("sparse", "sampled_matmul", products::sampled, SPARSE_FACTORS, &[F32]),
    ("formulas", "expm1", formulas::unary, FLOATS, &[F32]),
    ("formulas", "log1p", formulas::unary, FLOATS, &[F32]),
    ("formulas", "log2", formulas::unary, FLOATS, &[F32]),
    ("formulas", "log10", formulas::unary, FLOATS, &[F32]),
    ("formulas", "asin", formulas::unary, FLOATS, &[F32]),
    ("formulas", "acos", formulas::unary, FLOATS, &[F32]),
    ("formulas", "atan", formulas::unary, FLOATS, &[F32]),
    ("formulas", "sinh", formulas::unary, FLOATS, &[F32]),
    ("formulas", "cosh", formulas::unary, FLOATS, &[F32]),
    ("formulas", "asinh", formulas::unary, FLOATS, &[F32]),
    ("formulas", "acosh", formulas::unary, FLOATS, &[F32]),
    ("formulas", "atanh", formulas::unary, FLOATS, &[F32]),
    ("formulas", "gelu", formulas::unary, FLOATS, &[F32, F64]),
    ("formulas", "silu", formulas::unary, FLOATS, &[F32]),
    ("formulas", "elu", formulas::unary, FLOATS, &[F32]),
    ("formulas", "leaky_relu", formulas::unary, FLOATS, &[F32]),
    ("formulas", "reciprocal", formulas::unary, FLOATS, &[F32]),
    ("formulas", "rsqrt", formulas::unary, FLOATS, &[F32]),
    ("formulas", "square", formulas::unary, ALL, &[F32]),
    ("formulas", "trunc", formulas::unary, ALL, &[F32]),
    ("formulas", "isfinite", formulas::unary, ALL, &[F32]),
    ("formulas", "signbit", formulas::unary, ALL, &[F32]),
    ("formulas", "bitwise_not", formulas::unary, INTEGERS, &[I16]),
    ("formulas", "logaddexp", formulas::binary, FLOATS, &[F32]),
    ("formulas", "hypot", formulas::binary, FLOATS, &[F32]),
    ("formulas", "atan2", formulas::binary, FLOATS, &[F32, F64]),
    ("formulas", "copysign", formulas::binary, FLOATS, &[F16]),
    ("formulas", "nextafter", formulas::binary, FLOATS, &[F16]),
    ("formulas", "floor_divide", formulas::binary, NUMBERS, &[F32, I64]),
    ("formulas", "remainder", formulas::binary, NUMBERS, &[F32, I8]),
    ("formulas", "fmod", formulas::binary, NUMBERS, &[F64, U32]),
    ("formulas", "logical_xor", formulas::binary, ALL, &[F32]),
    ("formulas", "bitwise_and", formulas::binary, INTEGERS, &[I32]),
    ("formulas", "bitwise_or", formulas::binary, INTEGERS, &[I32]),
    ("formulas", "bitwise_xor", formulas::binary, INTEGERS, &[I32]),
    ("formulas", "bitwise_left_shift", formulas::binary, COUNTS, &[I32]),
    ("formulas", "bitwise_right_shift", formulas::binary, COUNTS, &[I64]),
    ("composites", "scatter", composites::scatter, ALL, &[F32]),
    ("composites", "scatter_add", composites::scatter, ALL, &[F32]),
    ("composites", "scatter_", composites::scatter, ALL, &[F32]),
    ("composites", "scatter_add_", composites::scatter, ALL, &[F32]),
    ("composites", "scatter_reduce", composites::scatter, ALL, &[F32]),
    ("composites", "scatter_reduce_", composites::scatter, ALL, &[F32]),
    ("composites", "index_reduce", composites::scatter, ALL, &[F32]),
    ("composites", "index_reduce_", composites::scatter, ALL, &[F32, U64]),
    ("composites", "index", composites::advanced, ALL, &[F32]),
    ("composites", "index_put_", composites::advanced, ALL, &[F32]),
    ("composites", "masked_select", composites::advanced, ALL, &[F32]),
    ("composites", "take_along_dim", composites::advanced, ALL, &[F32]),
    ("composites", "topk", composites::ordered, ALL, &[F32]),
    ("composites", "searchsorted", composites::ordered, ALL, &[F32]),
    ("composites", "isin", composites::ordered, ALL, &[F32]),
    ("composites", "multinomial", composites::multinomial, FLOATS, &[F32]),
    ("composites", "linspace", composites::plain, ALL, &[F32]),
    ("composites", "full_like", composites::plain, ALL, &[F32]),
    ("composites", "ones_like", composites::plain, ALL, &[F32]),
    ("composites", "zeros_like", composites::plain, ALL, &[F32]),
    ("composites", "isinf", composites::plain, ALL, &[F32]),
    ("composites", "triu", composites::plain, ALL, &[F32]),
    ("composites", "tril", composites::plain, ALL, &[F32]),
    ("composites", "clamp", composites::plain, ALL, &[F32]),
    ("composites", "t", composites::plain, ALL, &[F32]),
    ("composites", "tile", composites::plain, ALL, &[F32]),
    ("composites", "roll", composites::plain, ALL, &[F32]),
    ("composites", "unbind", composites::plain, ALL, &[F32]),
    ("composites", "meshgrid", composites::plain, ALL, &[F32]),
    ("composites", "broadcast_tensors", composites::plain, ALL, &[F32]),
    ("composites", "diff", composites::plain, ALL, &[F32]),
    ("composites", "count_nonzero", composites::plain, ALL, &[F32]),
    ("composites", "cumprod", composites::plain, ALL, &[F32, I64]),
    ("composites", "logsumexp", composites::plain, FLOATS, &[F32]),
    ("composites", "tensordot", composites::plain, NUMBERS, &[F32]),
    ("composites", "vecdot", composites::plain, NUMBERS, &[F32]),
    ("composites", "outer", composites::plain, ALL, &[F32]),
    ("composites", "trace", composites::plain, ALL, &[F32]),
    ("composites", "out_dtype", composites::widened, &[U8, F16, BF16, I8, I16, U16], &[F16, I8]),
    ("networks", "linear", networks::weighted, NUMBERS, &[F32]),
    ("networks", "conv1d", networks::weighted, NUMBERS, &[F32]),
    ("networks", "conv2d", networks::weighted, NUMBERS, &[F32]),
    ("networks", "embedding", networks::plain, ALL, &[F32]),
    ("networks", "pad", networks::plain, ALL, &[F32]),
    ("networks", "layer_norm", networks::plain, FLOATS, &[F32]),
    ("networks", "rms_norm", networks::plain, FLOATS, &[F32]),
    ("networks", "dropout", networks::plain, FLOATS, &[F32]),
    ("networks", "cross_entropy", networks::plain, FLOATS, &[F32]),
    ("networks", "max_pool1d", networks::pooling, ALL, &[F32]),
    ("networks", "max_pool2d", networks::pooling, ALL, &[F32]),
    ("networks", "avg_pool1d", networks::pooling, FLOATS, &[F32]),
    ("networks", "avg_pool2d", networks::pooling, FLOATS, &[F32]),
    ("networks", "scaled_dot_product_attention", networks::attention, FLOATS, &[F32]),
    ("graphs", "amax", graphs::rows, ALL, &[F32]),
    ("graphs", "amin", graphs::rows, ALL, &[F32]),
    ("graphs", "mean", graphs::rows, FLOATS, &[F32]),
    ("graphs", "softmax", graphs::rows, FLOATS, &[F32]),
    ("graphs", "log_softmax", graphs::rows, FLOATS, &[F32]),
    ("graphs", "t", graphs::rows, ALL, &[F32]),
    ("graphs", "index_select", graphs::rows, ALL, &[F32]),
    ("graphs", "map_values", graphs::rows, ALL, &[F32]),
    ("graphs", "with_batched_values", graphs::rows, ALL, &[F32]),
    ("graphs", "matmul_reduce", graphs::aggregated, SPARSE_FACTORS, &[F32]),
    ("graphs", "sparse_matmul", graphs::by_sparse, SPARSE_FACTORS, &[F32]),
    ("gradients", "grad", gradients::of_every_op, FLOATS, &[F32]),
    ("workgroups", "dense", workgroups::dense_products, &[I32, I64, F16, F32, F64], ALL),
    ("workgroups", "sparse", workgroups::sparse_products, WORKING, ALL),
    ("workgroups", "scans", workgroups::scans, WORKING, ALL),
    ("workgroups", "rows", workgroups::rows, &[F16, F32, F64], ALL),
    ("workgroups", "sorts", workgroups::sorts, &[F16, F32, F64], ALL),
    ("invariance", "layouts", invariance::layouts, &[F32, F64], &[F32]),
    ("invariance", "pieces", invariance::pieces, &[F32, F64], &[]),
    ("faults", "faults", faults::known, &[F32], &[F32]),
    ("corrections", "corrections", corrections::of_numerics_2, &[F32], &[]),
];

/// Whether a dtype is left to a deep run. Each op in each dtype is a kernel to compile, and f16 and bf16 differ
/// only by their casts, as do bool and u8. So a quick run gives an op one of each pair.
pub(super) fn is_deep_only(&(suite, op, _, dtypes, thorough): &Record, dtype: DType) -> bool {
    if matches!(suite, "formulas" | "composites" | "networks" | "graphs" | "gradients") {
        return if dtypes.contains(&dtype) { !thorough.contains(&dtype) } else { !matches!(dtype, DType::Bool | F32) };
    }
    // These differ from i32 and i64 only in their casts and their order.
    if matches!(dtype, I8 | I16 | U16 | U32 | U64) {
        return !matches!(
            (suite, op, dtype),
            ("casts", ..)
                | ("elementwise", "lt", U32)
                | ("elementwise", "maximum", U64)
                | ("reductions", "amax", U32)
                | ("indexing", "argsort", I16)
        );
    }
    // A maths function is slow to compile, and in f16 and bf16 it is only the f32 function between two casts. Ops that
    // are built on them are slower still.
    match (suite, op, dtype) {
        ("functions", "exp" | "softmax", F16) | ("functions", "pow", BF16) => return false,
        ("functions", "pow", U8 | I64) => return true,
        ("functions", "relu", _) => return dtype.size() < 4,
        ("functions", "normal_", F64) | ("functions", _, F16 | BF16) => return true,
        _ => {}
    }
    let takes_turn = op.bytes().fold(false, |is_odd, byte| is_odd ^ (byte % 2 == 1));
    let pairs = if takes_turn { [[F16, BF16], [U8, DType::Bool]] } else { [[BF16, F16], [DType::Bool, U8]] };
    let has_a_stand_in = pairs.iter().any(|&[taken, left]| dtype == left && dtypes.contains(&taken));
    matches!(suite, "elementwise" | "writes" | "reductions" | "indexing" | "formats")
        && has_a_stand_in
        && dtypes.contains(&dtype)
        && !thorough.contains(&dtype)
}
