//! The result of a run, as it is saved, and whether two of them agree.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// Of the JSON. A later release reads every earlier one.
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub lockstride: String,
    pub numerics: u32,
    pub platform: String,
    pub seed: u64,
    pub deep: bool,
    /// The reference first.
    pub devices: Vec<Column>,
    pub suites: Vec<Row>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Column {
    /// `reference`, a device such as `wgpu:0`, or a backend that has none.
    pub id: String,
    pub description: String,
    /// Why nothing ran on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub cases: usize,
    /// Of the cases themselves. Digests can be compared only where this is equal.
    pub fingerprint: String,
    /// One per device.
    pub results: Vec<Cell>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cell {
    pub device: String,
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    pub seconds: f64,
    /// Of all results, unless a case was skipped.
    pub digest: Option<String>,
    /// The first failures and skips.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub case: String,
    pub skipped: bool,
    pub message: String,
    /// A case file that shows the failure, made as small as it would go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

/// What two reports say of one suite.
#[derive(Debug, PartialEq)]
pub enum Agreement {
    Same,
    Different(String),
    Unknown(String),
}

impl Report {
    pub fn read(path: &Path) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let parse =
            |text: &[u8]| match serde_json::from_slice(text).map_err(|why| format!("this is no report: {why}"))? {
                Versioned { format: FORMAT } => {
                    serde_json::from_slice(text).map_err(|why| format!("the report is damaged: {why}"))
                }
                Versioned { format } => {
                    Err(format!("the report has format {format}, and this lockstride reads {FORMAT}; update it"))
                }
            };
        super::case::read_text(path).and_then(|text| parse(&text)).map_err(|why| format!("{}: {why}", path.display()))
    }

    pub fn failures(&self) -> usize {
        self.suites.iter().flat_map(|suite| &suite.results).map(|cell| cell.failed).sum()
    }

    /// For each of this report's suites, whether every device of both gave the same results.
    pub fn compare(&self, other: &Self) -> Vec<(&str, Agreement)> {
        let agreement = |ours: &Row| {
            if self.numerics != other.numerics {
                return Agreement::Unknown(format!("numerics version {} meets {}", self.numerics, other.numerics));
            }
            let Some(theirs) = other.suites.iter().find(|theirs| theirs.name == ours.name) else {
                return Agreement::Unknown("the other report lacks this suite".into());
            };
            if ours.fingerprint != theirs.fingerprint {
                return Agreement::Unknown("the cases differ: use the same release, seed, depth and filter".into());
            }
            // The reference alone would say nothing of either machine's devices.
            let digests = |row: &Row| -> Vec<_> {
                let devices = row.results.iter().filter(|cell| cell.device != "reference");
                devices.filter_map(|cell| Some((cell.device.clone(), cell.digest.clone()?))).collect()
            };
            let (ours, theirs) = (digests(ours), digests(theirs));
            let mut pairs = ours.iter().flat_map(|ours| theirs.iter().map(move |theirs| (ours, theirs)));
            match pairs.find(|(ours, theirs)| ours.1 != theirs.1) {
                Some((ours, theirs)) => {
                    Agreement::Different(format!("{} here differs from {} there", ours.0, theirs.0))
                }
                None if ours.is_empty() || theirs.is_empty() => {
                    Agreement::Unknown("one side has no device that ran all of it".into())
                }
                None => Agreement::Same,
            }
        };
        self.suites.iter().map(|suite| (&suite.name[..], agreement(suite))).collect()
    }
}
