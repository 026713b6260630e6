//! Benchmark results: their JSON format, their table, and the comparison of two runs.

use std::{path::Path, time::Duration};

use lockstride::{
    Device, DeviceKind,
    conformance::internal::read_versioned,
    internal::{table, time},
};
use serde::{Deserialize, Serialize};

/// The version of the JSON. Later releases must go on reading every earlier version.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Report {
    format: u32,
    lockstride: String,
    platform: String,
    device: String,
    name: String,
    kind: String,
    driver: String,
    small: bool,
    /// The bytes that the driver's own copy reads and writes in a second.
    pub copy_bytes_per_second: f64,
    pub workloads: Vec<Row>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The most memory that a timed call allocates at once, its result included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<usize>,
    /// Absent if the result was wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// A workload's times, in seconds.
#[derive(Serialize, Deserialize)]
pub struct Timing {
    pub first: f64,
    /// A call's time by the host's clock, until the device is idle again.
    pub call: Spread,
    /// The kernels' time by the device's clock, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Spread>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    lower_quartile: f64,
    upper_quartile: f64,
    samples: usize,
}

impl Spread {
    /// The median and quartiles of `times`, which must not be empty.
    pub fn of(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let last = times.len() - 1;
        let quartile = |which: usize| times[last * which / 4].midpoint(times[(last * which).div_ceil(4)]);
        Self { median: quartile(2), lower_quartile: quartile(1), upper_quartile: quartile(3), samples: times.len() }
    }
}

pub fn seconds(seconds: f64) -> String {
    Duration::try_from_secs_f64(seconds).map_or("?".into(), time)
}

impl Row {
    /// The bytes moved, divided by the kernels' time if that is known, and otherwise by the call's.
    pub fn bytes_per_second(&self) -> Option<f64> {
        let Timing { call, kernels, .. } = self.timing.as_ref().filter(|_| self.bytes > 0)?;
        Some(self.bytes as f64 / kernels.as_ref().unwrap_or(call).median).filter(|speed| speed.is_finite())
    }
}

impl Report {
    pub fn new(device: &Device, small: bool, copy_bytes_per_second: f64) -> Self {
        Self {
            format: FORMAT,
            lockstride: env!("CARGO_PKG_VERSION").into(),
            platform: format!("{} {}", std::env::consts::ARCH, std::env::consts::OS),
            device: format!("{}:{}", device.backend(), device.info().index),
            name: device.info().name.clone(),
            kind: device.info().kind.to_string(),
            driver: device.info().driver.clone(),
            small,
            copy_bytes_per_second,
            workloads: Vec::new(),
        }
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        read_versioned(path, "file of benchmark results", FORMAT)
    }

    pub fn heading(&self) -> Vec<String> {
        let Self { lockstride, platform, device, name, driver, .. } = self;
        let has_no_clock = self.workloads.iter().flat_map(|row| &row.timing).any(|timing| timing.kernels.is_none());
        let remarks = [
            (
                self.kind == DeviceKind::Software.to_string(),
                "This driver runs on the CPU, so its times say nothing about a GPU.",
            ),
            (has_no_clock, "It has no timestamps, so GB/s is over the whole call."),
            (self.small, "The inputs are small, so these times are mostly overhead."),
        ];
        let facts = [
            format!("lockstride {lockstride}, {platform}, {device} ({name}), {driver}"),
            format!("The device's own copy moves {:.1} GB/s.", self.copy_bytes_per_second / 1e9),
        ];
        facts
            .into_iter()
            .chain(remarks.into_iter().filter(|(holds, _)| *holds).map(|(_, remark)| remark.into()))
            .collect()
    }

    pub fn table(&self) -> String {
        let cells = |row: &Row| {
            let (mut cells, speed) = (vec![String::new(); 8], row.bytes_per_second());
            if let Some(Timing { first, call, kernels }) = &row.timing {
                cells[1] = seconds(call.median);
                cells[2] = format!("±{:.0}%", 50.0 * (call.upper_quartile - call.lower_quartile) / call.median);
                cells[3] = kernels.as_ref().map_or("?".into(), |kernels| seconds(kernels.median));
                cells[4] = seconds(*first);
                cells[5].extend(speed.map(|speed| format!("{:.2}", speed / 1e9)));
                cells[6].extend(speed.map(|speed| format!("{:.0}%", 100.0 * speed / self.copy_bytes_per_second)));
            }
            cells[0].clone_from(&row.name);
            cells[7].extend(row.failure.as_ref().map(|why| format!("FAILED: {why}")));
            cells
        };
        let head = ["Workload", "Call", "Spread", "Kernels", "First call", "GB/s", "Of copy", ""].map(String::from);
        let rows: Vec<_> = [head.into()].into_iter().chain(self.workloads.iter().map(cells)).collect();
        format!("{}\n\n{}", self.heading().join("\n"), table(&rows, 1))
    }

    pub fn verdicts(&self) -> String {
        let verdict = |row: &Row| {
            vec![row.name.clone(), row.failure.as_ref().map_or("ok".into(), |why| format!("FAILED: {why}"))]
        };
        format!(
            "{} ({})\n{}",
            self.device,
            self.name,
            table(&self.workloads.iter().map(verdict).collect::<Vec<_>>(), 1)
        )
    }

    pub fn compared_with(&self, old: &Self) -> Result<String, String> {
        if self.small != old.small {
            return Err("only one of the two was run with `--small`, so their work differs".into());
        }
        let (mut rows, mut logs) =
            (vec![["Workload", "Old", "New", "Speed", ""].map(String::from).to_vec()], Vec::new());
        let find = |report: &'_ Self, name: &str| report.workloads.iter().position(|row| row.name == name);
        for Row { name, .. } in
            self.workloads.iter().chain(old.workloads.iter().filter(|row| find(self, &row.name).is_none()))
        {
            let both = [old, self].map(|report| find(report, name).map(|at| &report.workloads[at]));
            let calls = both.map(|row| Some(&row?.timing.as_ref()?.call));
            let mut cells = vec![name.clone()];
            cells.extend(both.iter().zip(calls).map(|(row, call)| match (row, call) {
                (_, Some(call)) => seconds(call.median),
                (Some(_), None) => "failed".into(),
                (None, _) => "absent".into(),
            }));
            if let ([Some(before), Some(after)], [Some(old), Some(new)]) = (both, calls) {
                // If the interquartile ranges overlap, the difference could be noise.
                let change = match (new.upper_quartile < old.lower_quartile, new.lower_quartile > old.upper_quartile) {
                    (true, _) => "faster",
                    (_, true) => "slower",
                    _ => "within the spread",
                };
                let bits = if before.digest == after.digest { "" } else { ", and the results differ" };
                logs.push((old.median / new.median).ln());
                cells.extend([format!("{:.2}×", old.median / new.median), format!("{change}{bits}")]);
            }
            rows.push(cells);
        }
        if logs.is_empty() {
            return Err("no workload has a time in both".into());
        }
        let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
        let [old, new] = [old, self].map(|report| report.heading().join(" "));
        Ok(format!("Old: {old}\nNew: {new}\n\n{}\n\nThe geometric mean of the speeds is {mean:.2}×.", table(&rows, 1)))
    }
}
