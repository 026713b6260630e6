//! `lockstride bench`: chooses the workloads, runs them on one device and writes the results.

mod chart;
mod counts;
mod dense;
mod graphs;
mod indexed;
mod jobs;
mod layers;
mod measure;
mod products;
mod report;
mod sparse;
mod workload;

use std::{io::Write, path::PathBuf, time::Duration};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lockstride::{Device, internal::save};

use self::{report::Report, workload::Workload};
use crate::command::{
    Fatal,
    flags::{Choice, check_outputs, passes},
    table::plain,
};

#[derive(clap::Args)]
pub struct Args {
    /// Such as `cpu` or `wgpu:1` [default: the fastest present]
    #[arg(long, value_name = "DEVICE", visible_alias = "backend")]
    device: Option<Choice>,
    /// Also time products of your own sparse matrix
    #[arg(long, value_name = "FILE")]
    matrix: Vec<PathBuf>,
    #[command(flatten)]
    files: jobs::Files,
    /// Run only the workloads whose names contain one of these, such as `sum/`
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    filter: Vec<String>,
    /// Run only the workload with this name
    #[arg(long, value_name = "NAME", conflicts_with = "filter")]
    only: Option<String>,
    /// How long to repeat each workload
    #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = seconds)]
    seconds: Duration,
    /// Use far smaller inputs, to try it out
    #[arg(long)]
    small: bool,
    /// Check each result and time nothing, which a simulator can do too
    #[arg(long, conflicts_with_all = ["json", "svg"])]
    check_only: bool,
    /// Count each workload's launches, threads, memory traffic and instructions on the CUDA simulator, and time nothing
    #[arg(long, conflicts_with_all = ["json", "svg", "export", "check_only"])]
    counts: bool,
    /// Write the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write them as a chart
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write the inputs and the result of that one workload as safetensors, for a peer
    #[arg(long, value_name = "FILE", requires = "only")]
    export: Option<PathBuf>,
    /// List the workloads, and run nothing
    #[arg(long, conflicts_with_all = ["json", "svg", "export"])]
    list: bool,
    /// Compare two files of results, and run nothing
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], exclusive = true)]
    compare: Vec<PathBuf>,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "it takes a number from 0 to 3600".into())
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<u8, Fatal> {
    if let [old, new] = &args.compare[..] {
        writeln!(out, "{}", plain(&Report::read(new)?.compared_with(&Report::read(old)?)?))?;
        return Ok(0);
    }
    let jobs::Files { model, graph, system } = &args.files;
    check_outputs(
        args.matrix.iter().chain(model).chain(graph).chain(system),
        args.json.iter().chain(&args.svg).chain(&args.export),
    )?;
    let workloads = chosen(args)?;
    if args.list {
        workloads.iter().try_for_each(|workload| writeln!(out, "{}", plain(&workload.name)))?;
        return Ok(0);
    }
    let device = args.device.map_or_else(Device::best, Choice::open)?;
    let bar = ProgressBar::new(workloads.len() as u64).with_finish(ProgressFinish::AndClear);
    bar.set_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?);
    let in_turn = bar.wrap_iter(workloads.iter()).inspect(|workload| bar.set_message(plain(&workload.name)));
    if args.counts {
        writeln!(out, "{}", plain(&counts::report(in_turn, &device)?))?;
        return Ok(0);
    }
    if device.info().is_simulated && !args.check_only {
        return Err(format!(
            "{device} is a simulator, whose times are no speed. `--check-only` and `--counts` run on it"
        )
        .into());
    }

    let budget = (!args.check_only).then_some(args.seconds);
    let bandwidth = budget.map(|budget| measure::copy_bandwidth(&device, args.small, budget)).transpose()?;
    let mut report = Report::new(&device, args.small, bandwidth.unwrap_or_default());
    for workload in in_turn {
        report.workloads.push(measure::run(workload, &device, budget, args.export.as_deref()));
    }

    // Try every file before reporting an error, so that one failed write does not lose the run.
    let files = [(&args.json, serde_json::to_string_pretty(&report)? + "\n"), (&args.svg, chart::draw(&report))];
    let saved = files.map(|(path, text)| path.iter().try_for_each(|path| save(path, &text)));
    writeln!(out, "{}", plain(&if args.check_only { report.verdicts() } else { report.table() }))?;
    saved.into_iter().try_for_each(|saved| saved)?;
    Ok(u8::from(report.workloads.iter().any(|row| row.failure.is_some())))
}

fn chosen(args: &Args) -> Result<Vec<Workload>, Fatal> {
    let mut all = sparse::workloads(args.small);
    for path in &args.matrix {
        let own = sparse::of_file(path)?;
        if all.iter().any(|known| known.name == own[0].name) {
            return Err(format!("{}: another matrix has the same name", path.display()).into());
        }
        all.extend(own);
    }
    all.extend(dense::workloads(args.small));
    all.extend(indexed::workloads(args.small));
    all.extend(products::workloads(args.small));
    all.extend(layers::workloads(args.small));
    all.extend(jobs::workloads(&args.files, args.small));
    all.retain(|Workload { name, .. }| args.only.as_ref().map_or(passes(&args.filter, name), |only| only == name));
    if all.is_empty() {
        return Err("no workload has such a name; `--list` shows them".into());
    }
    Ok(all)
}
