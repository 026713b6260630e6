//! The built-in suites. Each op has one record, which generates its cases over dtypes, layouts and sizes.

mod composites;
mod corrections;
mod dense;
mod elementwise;
mod faults;
mod formulas;
mod functions;
mod gradients;
mod graphs;
mod indexing;
mod invariance;
#[cfg(test)]
mod manual;
mod networks;
mod products;
mod records;
mod reductions;
mod sparse;
mod views;
mod workgroups;

use std::{fmt::Display, path::PathBuf};

use serde_json::json;

pub use self::products::of_matrix;
use self::records::{ALL, RECORDS, Record, is_deep_only};
use super::{
    case::Case,
    draft::Draft,
    sample::{Arrangement, Placement},
};
use crate::base::dtype::DType;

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

/// Inputs chosen by `scripts/record-cases.py`, with PyTorch's results.
const RECORDED: &str = include_str!("recorded.jsonl");

/// The built-in suites for a seed. `deep` sweeps every op thoroughly in every dtype, and adds cases of gigabytes.
pub fn built_in(seed: u64, deep: bool) -> Vec<Suite> {
    let generated = RECORDS
        .chunk_by(|a, b| a.0 == b.0)
        .map(|records| Suite::own(records[0].0, records.iter().flat_map(|record| cases_of(record, seed, deep))));
    // A recorded case is named `op/dtype`, with `sparse-` before an op of the `graphs` suite.
    let is_left_out = |name: &str| {
        let (op, dtype) = name.split_once('/').map_or((name, None), |(op, dtype)| (op, dtype.parse().ok()));
        let (is_sparse, op) = (op.starts_with("sparse-"), op.trim_start_matches("sparse-"));
        let mut records = RECORDS.iter().filter(|record| record.1 == op && (record.0 == "graphs") == is_sparse);
        !deep && dtype.is_some_and(|dtype| records.any(|record| is_deep_only(record, dtype)))
    };
    let recorded = RECORDED.lines().map(|line| Case {
        needs_one_variant: true,
        ..serde_json::from_str(line).expect("the recorded cases are tested")
    });
    generated.chain([Suite::own("pytorch", recorded.filter(|case| !is_left_out(&case.name)))]).collect()
}

fn cases_of(record @ &(suite, op, write, dtypes, thorough): &Record, seed: u64, deep: bool) -> Vec<Case> {
    let is_op = !matches!(suite, "workgroups" | "invariance" | "faults" | "corrections" | "gradients")
        && !matches!(op, "lazy" | "out_dtype");
    let mut cases = Vec::new();
    for &dtype in
        ALL.iter().filter(|&dtype| (is_op || dtypes.contains(dtype)) && (deep || !is_deep_only(record, *dtype)))
    {
        let is_thorough = deep || thorough.contains(&dtype);
        let mut sweep = Sweep { op, dtype, is_thorough, is_deep: deep, seed, cases: Vec::new() };
        write(&mut sweep);
        if !dtypes.contains(&dtype) {
            sweep.cases.truncate(1);
            sweep.cases[0].same.clear();
            sweep.cases[0].expect = Some(json!({"error": {"kind": "dtype"}}));
        }
        // The kernels of these suites are the same on every kind of device.
        let needs_one_variant =
            !is_thorough || (matches!(suite, "indexing" | "formats" | "formulas" | "gradients") && !deep);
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
