//! `lockstride bench --counts`: what one call of each workload does on the CUDA simulator.

use std::collections::HashSet;

use lockstride::{
    Device,
    internal::{count_to, table},
};
use serde::Deserialize;

use super::{measure, workload::Workload};
use crate::command::Fatal;

const SECTOR: f64 = 32.0;

/// The model of an H100 behind the estimate: its bytes and its instructions in a second, the threads that it needs to
/// reach them, and the seconds that a launch and a wait cost.
const BANDWIDTH: f64 = 3e12;
const INSTRUCTIONS: f64 = 3e13;
const ENOUGH_THREADS: f64 = 65_536.0;
const LAUNCH: f64 = 2e-6;
const WAIT: f64 = 1e-5;

const HEADINGS: [&str; 10] = [
    "workload",
    "launches",
    "kernels",
    "waits",
    "threads",
    "working",
    "sectors",
    "of needed",
    "instructions",
    "estimated µs",
];

const LEGEND: &str = "These are a simulator's counts for one call, in all and by kernel. Nothing was timed.
threads: those of the largest launch.
working: the instructions run, over those that would be if every thread kept up with the busiest of its block.
sectors: 32 bytes each, with no cache. `of needed` compares them with the same requests, perfectly coalesced.
instructions: PTX, summed over the threads.
estimated µs: a roofline ESTIMATE for an H100 from these counts, and no measurement.";

/// One line of the simulator's file: a launch, or a wait of the host.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    wait: bool,
    kernel: String,
    function: u64,
    threads: f64,
    sectors_loaded: f64,
    sectors_stored: f64,
    sectors_needed: f64,
    instructions: f64,
    turns_offered: f64,
}

impl Line {
    fn sectors(&self) -> f64 {
        self.sectors_loaded + self.sectors_stored
    }

    fn estimated_seconds(&self) -> f64 {
        let bound = (self.sectors() * SECTOR / BANDWIDTH).max(self.instructions / INSTRUCTIONS);
        if self.wait { WAIT } else { LAUNCH + bound * (ENOUGH_THREADS / self.threads).max(1.0) }
    }
}

/// The table of counts. It fails if a workload's result is wrong.
pub fn report<'a>(workloads: impl Iterator<Item = &'a Workload>, device: &Device) -> Result<String, Fatal> {
    if !count_to(device, "") {
        return Err(format!("only the CUDA simulator counts, and {device} is not it").into());
    }
    let mut rows = vec![HEADINGS.map(String::from).into()];
    for workload in workloads {
        let lines = count(workload, device).map_err(|why| format!("{}: {why}", workload.name))?;
        rows.push(cells(workload.name.clone(), &Vec::from_iter(&lines)));
        let mut seen = HashSet::new();
        for Line { kernel, .. } in lines.iter().filter(|line| !line.wait && seen.insert(&line.kernel)) {
            rows.push(cells(
                format!("  {kernel}"),
                &Vec::from_iter(lines.iter().filter(|line| line.kernel == *kernel)),
            ));
        }
    }
    Ok(format!("{}\n{LEGEND}", table(&rows, 1)))
}

fn count(workload: &Workload, device: &Device) -> Result<Vec<Line>, Fatal> {
    let (problem, file) = ((workload.make)()?, tempfile::NamedTempFile::new()?);
    let call = measure::stage(&problem, device)?;
    if !problem.is_first {
        _ = call()?;
    }
    device.synchronize()?;
    count_to(device, &file.path().to_string_lossy());
    let result = call().and_then(|result| device.synchronize().map(|()| result));
    count_to(device, "");
    measure::check(&problem, &result?.to_device(&Device::new(lockstride::Backend::Cpu)?)?)?;
    let mut lines =
        std::fs::read_to_string(file)?.lines().map(serde_json::from_str).collect::<Result<Vec<Line>, _>>()?;
    // The last wait is the one above.
    lines.pop_if(|line| line.wait);
    Ok(lines)
}

fn cells(name: String, lines: &[&Line]) -> Vec<String> {
    let total = |field: fn(&Line) -> f64| lines.iter().fold(0.0, |sum, line| sum + field(line));
    let launches = || lines.iter().filter(|line| !line.wait);
    vec![
        name,
        launches().count().to_string(),
        launches().map(|line| line.function).collect::<HashSet<_>>().len().to_string(),
        (lines.len() - launches().count()).to_string(),
        launches().map(|line| line.threads).fold(0.0, f64::max).to_string(),
        format!("{:.0}%", 100.0 * total(|line| line.instructions) / total(|line| line.turns_offered).max(1.0)),
        total(Line::sectors).to_string(),
        format!("{:.2}", total(Line::sectors) / total(|line| line.sectors_needed).max(1.0)),
        total(|line| line.instructions).to_string(),
        format!("{:.1}", 1e6 * total(Line::estimated_seconds)),
    ]
}
