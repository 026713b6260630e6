//! The frozen cases, which carry the digests that each release gave. Every later release must give the same.

use std::path::PathBuf;

use super::{case::Case, suites::Suite};

/// Each release's suite, as `scripts/freeze-cases.py` wrote it.
const RELEASES: &[(&str, &str)] = &[("release-0.1", include_str!("../../releases/0.1/cases.jsonl"))];

/// One suite for each release. They are the same for every seed and depth.
pub fn released() -> Vec<Suite> {
    let case = |line: &str| {
        let case: Case = serde_json::from_str(line).expect("the frozen cases are tested");
        // Only the long sums can depend on which variant of a kernel runs.
        Case { needs_one_variant: !case.name.contains("/long/"), ..case }
    };
    let suite = |&(name, lines): &(&str, &str)| Suite {
        name: name.into(),
        folder: PathBuf::new(),
        cases: lines.lines().map(case).collect(),
    };
    RELEASES.iter().map(suite).collect()
}
