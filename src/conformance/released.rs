//! The frozen cases, which carry the digests that each release gave. Every later release must give the same, unless a
//! wrong result has been corrected.

use super::{case::Case, corrections, suites::Suite};

/// Each release's suite, as `scripts/freeze-cases.py` wrote it.
const RELEASES: &[(&str, &str)] = &[("release-0.1", include_str!("../../releases/0.1/cases.jsonl"))];

/// One suite for each release. They are the same for every seed and depth.
pub fn released() -> Vec<Suite> {
    let corrections = corrections::listed();
    let case = |line: &str| {
        let case: Case = serde_json::from_str(line).expect("the frozen cases are tested");
        let corrected = corrections.iter().find(|correction| correction.name == case.name);
        let digest = corrected.map(|correction| correction.digest.clone()).or(case.digest);
        // Only the long sums can depend on which variant of a kernel runs.
        Case { needs_one_variant: !case.name.contains("/long/"), digest, ..case }
    };
    RELEASES.iter().map(|(name, lines)| Suite::own(name, lines.lines().map(case))).collect()
}
