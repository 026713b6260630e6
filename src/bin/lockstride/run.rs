//! `lockstride run`.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use lockstride::{Backend, Device};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    Fatal,
    case::{self, Case, Failure},
    json,
    step::{Item, Op, Scope},
};

#[derive(clap::Args)]
pub struct Args {
    /// A file with one case a line, or one pretty-printed case
    file: PathBuf,
    /// cpu, wgpu or cuda
    #[arg(long, default_value_t)]
    backend: Backend,
    /// Which of the backend's devices, as `lockstride devices` numbers them
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    device: usize,
    /// Write each shown value to DIR/<case number>-<name>.npy instead of printing its data
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
}

/// The fields that any step may have.
#[derive(Deserialize)]
struct Common {
    #[serde(rename = "let")]
    name: String,
    #[serde(default)]
    time: u32,
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<ExitCode, Fatal> {
    let cases = case::read(&args.file)?;
    let device = Device::with_index(args.backend, args.device)?;
    if let Some(folder) = &args.save {
        std::fs::create_dir_all(folder).map_err(|why| format!("{}: {why}", folder.display()))?;
    }
    let mut failed = false;
    for (number, case) in cases.iter().enumerate() {
        let scope = Scope { device: &device, folder: args.file.parent().unwrap_or(Path::new("")), items: Vec::new() };
        let line = run_case(case, scope, args.save.as_deref().map(|folder| (folder, number))).unwrap_or_else(
            |(step, Failure { kind, message })| {
                failed = true;
                json!({"name": case.name, "error": {"step": step, "kind": kind, "message": message}})
            },
        );
        writeln!(out, "{line}")?;
    }
    Ok(ExitCode::from(u8::from(failed)))
}

/// A failure comes with its step. Showing the values counts as one step past the last.
fn run_case(case: &Case, mut scope: Scope<'_>, save: Option<(&Path, usize)>) -> Result<Value, (usize, Failure)> {
    let mut seconds = Map::new();
    for (at, step) in case.steps.iter().enumerate() {
        run_step(step, &mut scope, &mut seconds).map_err(|failure| (at, failure))?;
    }
    let values: Result<Map<_, _>, _> =
        case.show.iter().map(|name| Ok((name.clone(), show(&scope, name, save)?))).collect();
    let mut line = json!({"name": case.name});
    line["values"] = values.map_err(|failure| (case.steps.len(), failure))?.into();
    if !seconds.is_empty() {
        line["seconds"] = seconds.into();
    }
    Ok(line)
}

fn run_step(step: &Value, scope: &mut Scope<'_>, seconds: &mut Map<String, Value>) -> Result<(), Failure> {
    let op = Op::deserialize(step).map_err(Failure::case)?;
    let Common { name, time } = Common::deserialize(step).map_err(Failure::case)?;
    // A name becomes part of a path under `--save`.
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Failure::case(format!("{name:?} is no name: use letters, digits and _")));
    }
    let timed = || -> Result<(Item, f64), Failure> {
        let start = Instant::now();
        let item = scope.apply(&op)?;
        scope.device.synchronize()?;
        Ok((item, start.elapsed().as_secs_f64()))
    };
    let (item, _) = timed()?;
    let mut times = (0..time).map(|_| Ok(timed()?.1)).collect::<Result<Vec<_>, Failure>>()?;
    if !times.is_empty() {
        times.sort_by(f64::total_cmp);
        seconds.insert(name.clone(), times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]).into());
    }
    scope.items.push((name, item));
    Ok(())
}

fn show(scope: &Scope<'_>, name: &str, save: Option<(&Path, usize)>) -> Result<Value, Failure> {
    let tensor = scope.dense(name)?;
    let storage =
        scope.items.iter().find(|(_, item)| matches!(item, Item::Dense(other) if other.shares_storage(tensor)));
    let mut shown = json!({
        "dtype": tensor.dtype().to_string(),
        "shape": tensor.shape(),
        "strides": tensor.strides(),
        "offset": tensor.offset(),
        "contiguous": tensor.is_contiguous(),
        "storage": storage.map_or(name, |(first, _)| first),
    });
    match save {
        Some((folder, number)) => {
            let path = folder.join(format!("{number}-{name}.npy"));
            lockstride::io::save_npy(&path, tensor)?;
            shown["file"] = path.to_string_lossy().into();
        }
        None => shown["data"] = json::data(tensor)?,
    }
    Ok(shown)
}
