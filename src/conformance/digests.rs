//! Hashes cases and their results, and compares the reference's results with the committed `digests.txt`, so that no
//! result's bits change unnoticed.

use std::path::Path;

use sha2::{Digest, Sha256};

use super::{
    case::Case,
    report::{Finding, Row},
    suites::Suite,
};
use crate::tensor::digest::hex;

/// A line for each op of each default suite: their names, the cases' fingerprint, and the results' digest.
/// Ops have lines of their own so that adding cases for one leaves the others pinned.
pub(super) const COMMITTED: &str = include_str!("digests.txt");

pub(super) fn joined(digests: impl Iterator<Item = [u8; 32]>) -> String {
    hex(&digests.fold(Sha256::new(), Sha256::chain_update).finalize()[..12])
}

/// A hash of the cases, and of the files that they load.
pub(super) fn fingerprint<'a>(cases: impl IntoIterator<Item = &'a Case>, folder: &Path) -> String {
    joined(cases.into_iter().map(|case| {
        let mut hash = Sha256::new_with_prefix(serde_json::to_vec(&(&case.name, &case.steps)).unwrap_or_default());
        let paths = case.steps.iter().filter_map(|step| step["path"].as_str());
        paths.for_each(|path| hash.update(std::fs::read(folder.join(path)).unwrap_or_default()));
        hash.finalize().into()
    }))
}

/// Checks the reference's `digests`, one per case, against the committed ones. The reference runs on this machine too,
/// so it needs checking itself.
pub(super) fn hold_to_committed(row: &mut Row, suite: &Suite, digests: impl Iterator<Item = [u8; 32]>) {
    let op_of = |case: &Case| if suite.name == "pytorch" { "all" } else { case.op() }.to_owned();
    let results: Vec<_> = suite.cases.iter().zip(digests).collect();
    let cell = &mut row.results[0];
    let was_clean = cell.passed == suite.cases.len();
    for of_op in results.chunk_by(|a, b| op_of(a.0) == op_of(b.0)) {
        let (op, digest) = (op_of(of_op[0].0), joined(of_op.iter().map(|result| result.1)));
        let key = format!("{} {op} {} ", suite.name, fingerprint(of_op.iter().map(|result| result.0), &suite.folder));
        if let Some(committed) = COMMITTED.lines().find_map(|line| line.strip_prefix(&key))
            && (was_clean && committed != digest)
        {
            let message = format!("the results have the digest {digest}, and those of this release {committed}");
            cell.findings.push(Finding::new(&format!("{op}/*"), message));
            (cell.passed, cell.failed) = (cell.passed - of_op.len(), cell.failed + of_op.len());
        }
        row.pins += &format!("{key}{digest}\n");
    }
}
