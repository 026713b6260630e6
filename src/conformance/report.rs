//! The JSON report of `lockstride conform`, and the comparison of two reports.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::subject::Setting;
use crate::{DeviceInfo, DeviceKind, NUMERICS_VERSION};

/// The version of the JSON. A later release reads every earlier one. Format 1 lacks [`Row::ops`], [`Report::quick`] and
/// [`Column::kind`].
pub const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub lockstride: String,
    pub numerics: u32,
    pub platform: String,
    pub seed: u64,
    pub deep: bool,
    #[serde(default)]
    pub quick: bool,
    /// The columns, starting with the reference.
    pub devices: Vec<Column>,
    pub suites: Vec<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Column {
    /// `reference`, a device such as `wgpu:0`, or a backend that has none.
    pub id: String,
    pub description: String,
    /// It is `None` for the reference, and where nothing ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// Why nothing ran on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

/// What a column is evidence of, from the strongest to the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Gpu,
    Cpu,
    /// A GPU driver that runs on the CPU.
    Software,
    /// A simulated GPU, or a CPU under an emulator.
    Simulated,
}

impl Kind {
    pub(super) fn of(info: &DeviceInfo) -> Self {
        match info.kind {
            _ if info.is_simulated => Self::Simulated,
            DeviceKind::Gpu => Self::Gpu,
            DeviceKind::Cpu => Self::Cpu,
            DeviceKind::Software => Self::Software,
        }
    }

    /// The kind that a description of format 1 tells. The simulator had that word in its name.
    fn described(description: &str) -> Option<Self> {
        let marks =
            [("simulat", Self::Simulated), ("[gpu;", Self::Gpu), ("[cpu;", Self::Cpu), ("[software;", Self::Software)];
        marks.into_iter().find(|(mark, _)| description.to_lowercase().contains(mark)).map(|(_, kind)| kind)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Gpu => "real GPU",
            Self::Cpu => "real CPU",
            Self::Software => "software driver",
            Self::Simulated => "simulated",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub cases: usize,
    /// A hash of the cases themselves. Digests can be compared only where this is equal.
    pub fingerprint: String,
    /// One per device.
    pub results: Vec<Cell>,
    /// The results op by op, if the suite is frozen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<OpDigests>,
    /// The lines that `digests.txt` should have for this suite.
    #[serde(skip)]
    pub pins: String,
    /// The ops with a case whose result may differ from that of numerics version 1.
    #[serde(skip)]
    pub corrected_ops: BTreeSet<String>,
}

/// What the frozen cases of one op gave.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpDigests {
    pub name: String,
    /// The digest of the cases themselves, which a filter can change.
    pub fingerprint: String,
    /// The digest of their results, on each device that ran all of them.
    pub digests: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cell {
    pub device: String,
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    pub seconds: f64,
    /// A hash of all the results, or `None` if a case was skipped.
    pub digest: Option<String>,
    /// The first failures and skips.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub case: String,
    pub skipped: bool,
    pub message: String,
    /// The path of a case file that shows the failure, shrunk as far as possible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The setting in which the case failed.
    #[serde(skip)]
    pub setting: Setting,
}

impl Finding {
    pub(super) fn new(case: &str, message: String) -> Self {
        Self { case: case.into(), skipped: false, message, file: None, setting: Setting::default() }
    }
}

/// The result of comparing a report with another.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    /// The other report's release and platform.
    pub other: String,
    pub devices: Vec<Column>,
    pub suites: Vec<Compared>,
}

#[derive(Serialize, Deserialize)]
pub struct Compared {
    pub name: String,
    pub agreement: Agreement,
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Agreement {
    Same,
    Different,
    Unknown,
}

impl Comparison {
    pub fn count(&self, agreement: Agreement) -> usize {
        self.suites.iter().filter(|suite| suite.agreement == agreement).count()
    }
}

/// Reads JSON that must say that it has this `format`, or an earlier one.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, what: &str, format: u32) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let parse = |text: &[u8]| match serde_json::from_slice(text).map_err(|why| format!("this is no {what}: {why}"))? {
        Versioned { format: found } if !(1..=format).contains(&found) => {
            Err(format!("the {what} has format {found}, and this lockstride reads up to {format}; update it"))
        }
        _ => serde_json::from_slice(text).map_err(|why| format!("the {what} is damaged: {why}")),
    };
    super::case::read_text(path).and_then(|text| parse(&text)).map_err(|why| format!("{}: {why}", path.display()))
}

impl Report {
    /// This release's report of the default cases.
    pub fn new(platform: String, devices: Vec<Column>, suites: Vec<Row>) -> Self {
        let (lockstride, numerics) = (env!("CARGO_PKG_VERSION").into(), NUMERICS_VERSION);
        let (seed, deep, quick, comparison) = Default::default();
        Self { format: FORMAT, lockstride, numerics, platform, seed, deep, quick, devices, suites, comparison }
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let mut report: Self = read_versioned(path, "report", FORMAT)?;
        let is_sound = |cell: &Cell| {
            u32::try_from(cell.passed | cell.failed | cell.skipped).is_ok()
                && cell.findings.len() <= cell.failed + cell.skipped
        };
        let is_whole = |row: &Row| row.results.len() == report.devices.len() && row.results.iter().all(is_sound);
        if report.devices.is_empty() || !report.suites.iter().all(is_whole) {
            return Err(format!("{}: the report is damaged: its results do not fit its devices", path.display()));
        }
        for column in report.devices.iter_mut().filter(|column| column.unavailable.is_none()) {
            column.kind = column.kind.or_else(|| Kind::described(&column.description));
        }
        Ok(report)
    }

    pub fn heading(&self) -> String {
        let Self { lockstride, numerics, platform, seed, .. } = self;
        let depth =
            [(self.deep, ", deep"), (self.quick, ", quick")].into_iter().find(|(is, _)| *is).unwrap_or_default().1;
        format!("lockstride {lockstride}, numerics version {numerics}, {platform}, seed {seed}{depth}")
    }

    /// The cases that passed, failed and were skipped in one column.
    pub fn totals(&self, column: usize) -> [usize; 3] {
        let cells = self.suites.iter().map(|suite| &suite.results[column]);
        cells.fold([0; 3], |[passed, failed, skipped], cell| {
            [passed + cell.passed, failed + cell.failed, skipped + cell.skipped]
        })
    }

    pub fn has_failed(&self) -> bool {
        (0..self.devices.len()).any(|column| self.totals(column)[1] > 0)
    }

    /// For each suite in either report, whether the devices of both gave the same results.
    pub fn compare(&self, other: &Self) -> Comparison {
        let only_there = other.suites.iter().filter(|theirs| self.suite(&theirs.name).is_none());
        let compared = |Row { name, .. }: &Row| {
            let (agreement, reason) = match (self.suite(name), other.suite(name)) {
                (Some(ours), Some(theirs)) => ours.compare(theirs, [self.numerics, other.numerics]),
                _ => (Agreement::Unknown, "only one side ran it".into()),
            };
            Compared { name: name.clone(), agreement, reason }
        };
        let devices = other.devices.iter().skip(1).filter(|column| column.unavailable.is_none()).cloned().collect();
        Comparison {
            other: other.heading(),
            devices,
            suites: self.suites.iter().chain(only_there).map(compared).collect(),
        }
    }

    fn suite(&self, name: &str) -> Option<&Row> {
        self.suites.iter().find(|suite| suite.name == name)
    }
}

impl Row {
    /// Adds the devices of another run of the same cases.
    pub fn join(&mut self, other: Self) {
        self.results.extend(other.results.into_iter().skip(1));
        self.ops.iter_mut().zip(other.ops).for_each(|(ours, theirs)| ours.digests.extend(theirs.digests));
    }

    /// It takes the numerics versions of this row and of the other. A difference that a correction explains is no disagreement.
    fn compare(&self, other: &Self, [this_version, that_version]: [u32; 2]) -> (Agreement, String) {
        let differs = |ours: &&OpDigests| {
            let theirs = other.ops.iter().filter(|theirs| theirs.fingerprint == ours.fingerprint);
            let mut theirs = theirs.flat_map(|theirs| theirs.digests.values());
            theirs.any(|theirs| ours.digests.values().any(|ours| ours != theirs))
        };
        let is_older = that_version < this_version;
        let (corrected, differing): (Vec<_>, Vec<_>) = (self.ops.iter().filter(differs).map(|op| &op.name[..]))
            .partition(|op| is_older && self.corrected_ops.contains(*op));
        if !differing.is_empty() {
            return (Agreement::Different, format!("these ops differ: {}", differing.join(", ")));
        }
        if self.fingerprint != other.fingerprint {
            return (Agreement::Unknown, "the cases differ: use the same release, seed, depth and filter".into());
        }
        // A digest covers only the default setting, so check for failures separately.
        for (row, side) in [(self, "here"), (other, "there")] {
            if let Some(cell) = row.results.iter().find(|cell| cell.failed > 0) {
                return (Agreement::Different, format!("{} {side} failed {} cases", cell.device, cell.failed));
            }
        }
        // The reference alone would say nothing of either machine's devices.
        let [ours, theirs] =
            [self, other].map(|row| Vec::from_iter(row.results.iter().skip(1).filter(|cell| cell.digest.is_some())));
        let names = |cells: &[&Cell]| cells.iter().map(|cell| &cell.device[..]).collect::<Vec<_>>().join(", ");
        let mut pairs = ours.iter().flat_map(|ours| theirs.iter().map(move |theirs| (ours, theirs)));
        let versions = format!("numerics version {this_version} meets {that_version}");
        match pairs.find(|(ours, theirs)| ours.digest != theirs.digest) {
            Some(_) if !corrected.is_empty() => (
                Agreement::Same,
                format!("but for what numerics version {this_version} corrected: {}", corrected.join(", ")),
            ),
            // What a later version corrects is not known here, but frozen cases are the same in every release.
            _ if that_version > this_version && self.ops.is_empty() => (Agreement::Unknown, versions),
            Some(_) if is_older && self.ops.is_empty() && !self.corrected_ops.is_empty() => {
                (Agreement::Unknown, format!("{versions}, and a correction may explain the difference"))
            }
            Some((ours, theirs)) => {
                (Agreement::Different, format!("{} here differs from {} there", ours.device, theirs.device))
            }
            None if ours.is_empty() || theirs.is_empty() => {
                (Agreement::Unknown, "one side has no device that ran all of it".into())
            }
            None => (Agreement::Same, format!("{} here, and {} there", names(&ours), names(&theirs))),
        }
    }
}
