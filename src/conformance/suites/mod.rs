//! The built-in suites. Each op has one record, which generates its cases over dtypes, layouts and sizes.

mod corrections;
mod dense;
mod elementwise;
mod faults;
mod functions;
mod indexing;
mod invariance;
mod products;
mod reductions;
mod sparse;
mod views;
mod workgroups;

use std::{fmt::Display, path::PathBuf};

use serde_json::json;

pub use self::products::of_matrix;
use super::{
    case::Case,
    draft::Draft,
    sample::{Arrangement, Placement},
};
use crate::base::dtype::DType::{self, BF16, F16, F32, F64, I32, I64, U8};

/// Cases that are reported together.
pub struct Suite {
    pub name: String,
    /// The folder that paths in the cases are relative to.
    pub folder: PathBuf,
    pub cases: Vec<Case>,
}

impl Suite {
    /// A suite of the library's own cases.
    pub(super) fn own(name: &str, cases: impl Iterator<Item = Case>) -> Self {
        Self {
            name: name.into(),
            folder: PathBuf::new(),
            cases: cases.map(|case| Case { is_built_in: true, ..case }).collect(),
        }
    }
}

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

const ALL: &[DType] = DType::ALL;
const FLOATS: &[DType] = dtypes_where!(|dtype| dtype.fraction_bits().is_some());
const INTEGERS: &[DType] = dtypes_where!(|dtype| dtype.fraction_bits().is_none());
const NUMBERS: &[DType] = dtypes_where!(|dtype| !matches!(dtype, DType::Bool));
const WORKING: &[DType] = dtypes_where!(|dtype| !dtype.is_narrow());
const SPARSE_FACTORS: &[DType] = dtypes_where!(|dtype| !dtype.is_narrow_integer());
/// One dtype of each size, since only the size matters to a copy.
const SIZES: &[DType] = &[U8, F16, F32, F64];

/// A suite, an op, how to write its cases, the dtypes that it takes, and those that a quick run sweeps thoroughly.
///
/// The other dtypes must be refused. Ops that share their kernels' loops share one thorough sweep.
type Record = (&'static str, &'static str, fn(&mut Sweep), &'static [DType], &'static [DType]);

/// The rows of one suite must be adjacent.
const RECORDS: &[Record] = &[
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
    ("functions", "pow", functions::elementwise, FLOATS, &[]),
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

/// Inputs chosen by `scripts/record-cases.py`, with PyTorch's results.
const RECORDED: &str = include_str!("recorded.jsonl");

/// The built-in suites for a seed. `deep` sweeps every op thoroughly in every dtype, and adds cases of gigabytes.
pub fn built_in(seed: u64, deep: bool) -> Vec<Suite> {
    let generated = RECORDS
        .chunk_by(|a, b| a.0 == b.0)
        .map(|records| Suite::own(records[0].0, records.iter().flat_map(|record| cases_of(record, seed, deep))));
    let left_out: Vec<_> = (RECORDS.iter())
        .flat_map(|record| {
            ALL.iter()
                .filter(|&&dtype| !deep && is_deep_only(record, dtype))
                .map(|dtype| format!("{}/{dtype}", record.1))
        })
        .collect();
    let recorded = RECORDED.lines().map(|line| Case {
        needs_one_variant: true,
        ..serde_json::from_str(line).expect("the recorded cases are tested")
    });
    generated.chain([Suite::own("pytorch", recorded.filter(|case| !left_out.contains(&case.name)))]).collect()
}

/// Whether a dtype is left to a deep run. Each op in each dtype is a kernel to compile, and f16 and bf16 differ
/// only by their casts, as do bool and u8. So a quick run gives an op one of each pair.
fn is_deep_only(&(suite, op, _, dtypes, thorough): &Record, dtype: DType) -> bool {
    // A maths function is slow to compile, and in f16 and bf16 it is only the f32 function between two casts. Ops that
    // are built on them are slower still.
    match (suite, op, dtype) {
        ("functions", "exp" | "softmax", F16) | ("functions", "pow", BF16) => return false,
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

fn cases_of(record @ &(suite, op, write, dtypes, thorough): &Record, seed: u64, deep: bool) -> Vec<Case> {
    let is_op = !matches!(suite, "workgroups" | "invariance" | "faults" | "corrections") && op != "lazy";
    let mut cases = Vec::new();
    for &dtype in
        ALL.iter().filter(|&dtype| (is_op || dtypes.contains(dtype)) && (deep || !is_deep_only(record, *dtype)))
    {
        let is_thorough = deep || thorough.contains(&dtype);
        let mut sweep = Sweep { op, dtype, is_thorough, is_deep: deep, seed, cases: Vec::new() };
        write(&mut sweep);
        if !dtypes.contains(&dtype) {
            sweep.cases.truncate(1);
            sweep.cases[0].expect = Some(json!({"error": {"kind": "dtype"}}));
        }
        // The kernels of these suites are the same on every kind of device.
        let needs_one_variant = !is_thorough || (matches!(suite, "indexing" | "formats") && !deep);
        cases.extend(
            sweep
                .cases
                .into_iter()
                .map(|case| Case { needs_one_variant: case.needs_one_variant && !deep || needs_one_variant, ..case }),
        );
    }
    cases
}

/// The cases of one op in one dtype.
struct Sweep {
    op: &'static str,
    dtype: DType,
    /// Whether to cross every boundary of size and alignment, each of which may be another kernel to compile.
    is_thorough: bool,
    is_deep: bool,
    seed: u64,
    cases: Vec<Case>,
}

impl Sweep {
    /// Adds a case. Unless it expects an error, none of its steps may fail.
    fn case(&mut self, name: impl Display, write: impl FnOnce(&mut Draft)) {
        let mut draft = self.draft(&name);
        write(&mut draft);
        self.keep(draft);
    }

    // These two are not generic, so that they are not compiled again for each closure.
    #[inline(never)]
    fn draft(&self, name: &dyn Display) -> Draft {
        Draft::new(
            format!("{}/{}/{name}", self.op, self.dtype).replace(", ", "x").replace(['[', ']'], ""),
            self.seed,
            self.dtype,
        )
    }

    #[inline(never)]
    fn keep(&mut self, draft: Draft) {
        self.cases.push(draft.case);
    }

    /// Every arrangement, with offsets that together cover 0 to 3.
    fn placements(&self) -> Vec<Placement> {
        (0..).zip(Arrangement::ALL).map(|(at, arrangement)| arrangement.at(at % 4)).collect()
    }

    /// `shape` in every placement, then with size-1 dimensions, and empty. Odd sizes keep them all to one compiled
    /// kernel.
    fn operands(&self, shape: [usize; 3]) -> Vec<(Vec<usize>, Placement)> {
        let odd = [
            (vec![1, shape[1], 1], Arrangement::Stepped.at(1)),
            (vec![shape[0], 0, shape[2]], Arrangement::Transposed.at(2)),
        ];
        self.placements().into_iter().map(|placement| (shape.into(), placement)).chain(odd).collect()
    }

    /// Shapes and placements on each side of every width, run, tile, workgroup and window of an elementwise kernel.
    fn boundaries(&self) -> Vec<(Vec<usize>, Placement)> {
        use Arrangement::{Aligned, Contiguous, Expanded, Padded, Permuted, Reversed, Stepped, Transposed};
        let mut all = Vec::new();
        if !self.is_thorough {
            return all;
        }
        for offset in 0..=16 / self.dtype.size() {
            all.extend([Contiguous, Padded, Aligned].map(|rows| (vec![3, 32], rows.at(offset))));
        }
        all.extend(around(&[4, 16, 64, 256, 1024, 2048, 4096]).map(|len| (vec![len], Aligned.at(0))));
        all.extend(
            around(&[8, 32, 64])
                .zip([65, 33, 8, 64, 7, 31, 32, 63, 9])
                .map(|(rows, columns)| (vec![2, rows, columns], Transposed.at(0))),
        );
        all.extend([
            (vec![3, 1025], Reversed.at(1)),
            (vec![65, 3, 33], Permuted.at(0)),
            (vec![5, 64], Expanded.at(0)),
            (vec![33, 130], Expanded.at(0)),
            (vec![3, 32], Stepped.at(0)),
            (vec![3, 2, 3, 2, 2, 3, 2, 3], Permuted.at(1)),
            (vec![(1 << 16) + 3], Aligned.at(0)),
            (vec![36_001 / self.dtype.size()], Stepped.at(1)),
            (vec![531 / self.dtype.size(), 130], Transposed.at(3)),
        ]);
        all
    }
}

/// Each size, with its neighbours.
fn around(sizes: &[usize]) -> impl Iterator<Item = usize> {
    sizes.iter().flat_map(|&size| [size - 1, size, size + 1])
}
