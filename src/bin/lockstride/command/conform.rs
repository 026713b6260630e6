//! `lockstride conform`: chooses the suites and the devices, runs the conformance matrix and writes its report.

use std::{
    io::Write,
    num::NonZero,
    path::PathBuf,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use lockstride::{
    Backend, Device,
    conformance::internal::{Agreement, Kind, Matrix, Report, Suite, built_in, of_matrix, quick, read_cases, released},
    internal::save,
};

use crate::command::{
    Fatal,
    flags::{Choice, check_outputs, passes},
    html, merge, table,
};

/// The default limit on workers. Cases fall into only a few groups that share no kernels, so more would mostly wait.
const MOST_JOBS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Case files to check, in place of the built-in suites
    files: Vec<PathBuf>,
    /// Check products of your own sparse matrix, in place of the built-in suites
    #[arg(long, value_name = "FILE")]
    matrix: Vec<PathBuf>,
    /// Run random programs for this long, in place of the built-in suites
    #[arg(long, value_name = "SECONDS")]
    fuzz: Option<u32>,
    /// Run these built-in suites
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    suite: Vec<String>,
    /// Run only the cases whose names contain one of these, such as `sum/f32`
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    filter: Vec<String>,
    /// Run only on these, such as `cuda` or `wgpu:1`. Each must be present
    #[arg(long, value_name = "DEVICE", value_delimiter = ',', visible_alias = "backend")]
    device: Vec<Choice>,
    /// Fail unless these backends or devices take part
    #[arg(long, value_name = "DEVICE", value_delimiter = ',')]
    require: Vec<Choice>,
    /// Draw other values and other programs [default: 0, or that of the report to compare with]
    #[arg(long)]
    seed: Option<u64>,
    /// Sweep every op over every size in every dtype, and exceed the devices' real limits
    #[arg(long)]
    deep: bool,
    /// Run one case for each op and each family of kernels, as the conformance page does
    #[arg(long, conflicts_with = "deep")]
    quick: bool,
    /// Also run every case with its operands split into this many shards
    #[arg(long, value_name = "N", conflicts_with = "fuzz")]
    shards: Option<NonZero<u8>>,
    /// Draw one matrix of these reports, compare their digests, and run nothing
    #[arg(long, value_name = "REPORT", num_args = 1.., conflicts_with_all = [
        "files", "matrix", "fuzz", "suite", "filter", "device", "require", "seed", "deep", "quick", "shards", "compare", "list", "export",
    ])]
    merge: Vec<PathBuf>,
    /// With `--merge`, write a Markdown table with a line for each device
    #[arg(long, value_name = "FILE", requires = "merge")]
    markdown: Option<PathBuf>,
    /// Tell whether this machine agrees with the one that wrote this report
    #[arg(long, value_name = "REPORT")]
    compare: Option<PathBuf>,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the report as a page that needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Where to write failing cases
    #[arg(long, value_name = "DIR", default_value = "lockstride-failures")]
    failures: PathBuf,
    /// How many threads run cases [default: the processors, up to 4]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<u8>>,
    /// List the suites and their numbers of cases, and run nothing
    #[arg(long)]
    list: bool,
    /// Write the built-in cases to a file, one a line, and run nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["files", "matrix", "fuzz", "json", "html", "compare"])]
    export: Option<PathBuf>,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<u8, Fatal> {
    check_outputs(
        args.files.iter().chain(&args.matrix).chain(&args.compare).chain(&args.merge),
        args.json.iter().chain(&args.html).chain(&args.export).chain(&args.markdown),
    )?;
    if !args.merge.is_empty() {
        let merge::Merged { report, markdown, alone } = merge::read(&args.merge)?;
        args.markdown.iter().try_for_each(|path| save(path, &markdown))?;
        publish(&report, args, out)?;
        if args.merge.len() > 1 && !alone.is_empty() {
            writeln!(out, "These have no suite with the same cases as another report: {}.", alone.join(", "))?;
        }
        let has_passed = (1..report.devices.len()).any(|column| report.totals(column)[0] > 0);
        let is_empty = !has_passed || (args.merge.len() > 1 && alone.len() == args.merge.len());
        return Ok(if report.has_failed() { 1 } else { 2 * u8::from(is_empty) });
    }
    let other = args.compare.as_deref().map(Report::read).transpose()?;
    let seed = args.seed.or(other.as_ref().map(|other| other.seed)).unwrap_or(0);
    let deep = args.deep || other.as_ref().is_some_and(|other| other.deep);
    let is_quick = !deep && (args.quick || other.as_ref().is_some_and(|other| other.quick));
    let suites = suites(args, seed, deep, is_quick)?;
    if args.list {
        suites.iter().try_for_each(|suite| writeln!(out, "{} {}", suite.name, suite.cases.len()))?;
        return Ok(0);
    }
    if let Some(path) = &args.export {
        let lines = suites.iter().flat_map(|suite| &suite.cases).map(|case| Ok(serde_json::to_string(case)? + "\n"));
        save(path, &lines.collect::<Result<String, Fatal>>()?)?;
        return Ok(0);
    }
    let matrix = devices(args)?;

    let bar = |length, unit| {
        let style = ProgressStyle::with_template(&format!("{{bar:30}} {{pos}}/{{len}} {unit} {{wide_msg}}"));
        style.map(|style| ProgressBar::new(length).with_style(style))
    };
    let cases = bar(suites.iter().map(|suite| suite.cases.len() as u64).sum(), "cases")?;
    let mut rows = matrix.run(&suites, &|name| {
        cases.set_message(table::plain(name));
        cases.inc(1);
    });
    cases.finish_and_clear();
    if let Some(seconds) = args.fuzz {
        let (time, start) = (bar(seconds.into(), "seconds")?, Instant::now());
        rows.push(matrix.fuzz(seed, Duration::from_secs(seconds.into()), &|name| {
            time.set_message(name.to_owned());
            time.set_position(start.elapsed().as_secs());
        }));
        time.finish_and_clear();
    }

    let platform = format!("{} {}", std::env::consts::ARCH, std::env::consts::OS);
    let mut report = Report { seed, deep, quick: is_quick, ..Report::new(platform, matrix.columns().into(), rows) };
    // A program cannot tell that it is emulated, so `scripts/run-on` says so.
    if let Ok(emulator) = std::env::var("LOCKSTRIDE_EMULATOR") {
        report.platform += &format!(" under {emulator}");
        report.devices.iter_mut().filter_map(|column| column.kind.as_mut()).for_each(|kind| *kind = Kind::Simulated);
    }
    report.comparison = other.map(|other| report.compare(&other));
    publish(&report, args, out)?;

    let compared = |agreement| report.comparison.as_ref().map(|comparison| comparison.count(agreement));
    if report.has_failed() || compared(Agreement::Different) > Some(0) {
        return Ok(1);
    }
    let checked = || {
        (1..report.devices.len())
            .filter(|&column| report.totals(column)[0] > 0)
            .map(|column| &report.devices[column].id)
    };
    if let Some(choice) = args.device.iter().chain(&args.require).find(|choice| !checked().any(|id| choice.takes(id))) {
        return Err(format!("{choice} is required, and every case was skipped on it").into());
    }
    Ok(if checked().count() == 0 || compared(Agreement::Same) == Some(0) { 2 } else { 0 })
}

/// Prints the report and writes its files. It tries every file before it fails, so that one failed write does not lose the run.
fn publish(report: &Report, args: &Args, out: &mut impl Write) -> Result<(), Fatal> {
    let files = [(&args.json, serde_json::to_string_pretty(report)? + "\n"), (&args.html, html::page(report))];
    let saved = files.map(|(path, text)| path.iter().try_for_each(|path| save(path, &text)));
    table::print(report, out)?;
    Ok(saved.into_iter().try_for_each(|saved| saved)?)
}

fn suites(args: &Args, seed: u64, deep: bool, is_quick: bool) -> Result<Vec<Suite>, Fatal> {
    let mut suites = Vec::new();
    if !args.suite.is_empty() || (args.files.is_empty() && args.matrix.is_empty() && args.fuzz.is_none()) {
        suites = if is_quick { quick(seed) } else { built_in(seed, deep).into_iter().chain(released()).collect() };
        if let Some(name) = args.suite.iter().find(|&name| suites.iter().all(|suite| suite.name != *name)) {
            let known: Vec<_> = suites.iter().map(|suite| &suite.name[..]).collect();
            return Err(format!("{name:?} is none of the suites {}", known.join(", ")).into());
        }
        suites.retain(|suite| args.suite.is_empty() || args.suite.contains(&suite.name));
    }
    for path in &args.files {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        suites.push(Suite { name, folder: path.parent().unwrap_or(path).into(), cases: read_cases(path)? });
    }
    for path in &args.matrix {
        suites.push(of_matrix(path, seed)?);
    }
    if let Some(count) = args.shards {
        suites.iter_mut().flat_map(|suite| &mut suite.cases).for_each(|case| case.add_shards(count));
    }
    // Files with the same name from different folders get distinct names in the report.
    for at in 0..suites.len() {
        while suites[..at].iter().any(|earlier| earlier.name == suites[at].name) {
            suites[at].name += " again";
        }
    }
    if !args.filter.is_empty() {
        suites.iter_mut().for_each(|suite| suite.cases.retain(|case| passes(&args.filter, &case.name)));
        suites.retain(|suite| !suite.cases.is_empty());
        if suites.is_empty() {
            return Err(format!("no case has {:?} in its name", args.filter.join(" or ")).into());
        }
    }
    Ok(suites)
}

fn devices(args: &Args) -> Result<Matrix, Fatal> {
    let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
    let jobs = args.jobs.map_or(processors.min(MOST_JOBS), |jobs| jobs.get().into());
    let mut matrix = Matrix::new(jobs, Some(args.failures.clone()));
    let chosen = || args.device.iter().chain(&args.require);
    for &backend in
        Backend::ALL.iter().filter(|&&backend| args.device.is_empty() || chosen().any(|choice| choice.0 == backend))
    {
        match Device::list(backend) {
            Ok(found) => {
                let is_chosen = |index| {
                    args.device.is_empty() || chosen().any(|choice| choice.takes(&format!("{backend}:{index}")))
                };
                found.iter().filter(|info| is_chosen(info.index)).for_each(|info| matrix.add(info));
            }
            Err(why) => matrix.add_absent(backend.to_string(), String::new(), why.to_string()),
        }
    }
    for &choice @ Choice(backend, _) in chosen() {
        let columns =
            || matrix.columns().iter().filter(|column| choice.takes(&column.id) || column.id == backend.to_string());
        if columns().all(|column| column.unavailable.is_some()) {
            let why = columns().find_map(|column| column.unavailable.as_deref()).unwrap_or("see `lockstride devices`");
            return Err(format!("{choice} is required, and absent: {why}").into());
        }
    }
    Ok(matrix)
}
