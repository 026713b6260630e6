//! `lockstride run`.

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use lockstride::{Backend, DType, Device};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Fatal,
    case::{self, Case, Failure},
    fields::Fields,
    json::Data,
    step::{Item, Scope},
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

/// One line of output.
#[derive(Serialize)]
struct Line<'a> {
    name: &'a str,
    #[serde(flatten)]
    outcome: Outcome<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome<'a> {
    Ran {
        values: BTreeMap<&'a str, Shown>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        seconds: BTreeMap<&'a str, f64>,
    },
    Failed {
        error: Located,
    },
}

/// Showing the values counts as one step past the last.
#[derive(Serialize)]
struct Located {
    step: usize,
    #[serde(flatten)]
    failure: Failure,
}

#[derive(Serialize)]
struct Shown {
    dtype: String,
    shape: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
    contiguous: bool,
    storage: String,
    #[serde(flatten)]
    elements: Elements,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Elements {
    Data(Data),
    File(String),
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<ExitCode, Fatal> {
    let cases = case::read(&args.file)?;
    let device = Device::with_index(args.backend, args.device)?;
    if let Some(folder) = &args.save {
        std::fs::create_dir_all(folder).map_err(|why| format!("{}: {why}", folder.display()))?;
    }
    let (mut out, mut failed) = (BufWriter::new(out), false);
    for (number, case) in cases.iter().enumerate() {
        let scope = Scope { device: &device, folder: args.file.parent().unwrap_or(Path::new("")), items: Vec::new() };
        let outcome = run_case(case, scope, args.save.as_deref().map(|folder| (folder, number)));
        failed |= outcome.is_err();
        let line = Line { name: &case.name, outcome: outcome.unwrap_or_else(|error| Outcome::Failed { error }) };
        serde_json::to_writer(&mut out, &line).map_err(io::Error::from)?;
        writeln!(out)?;
        out.flush()?;
    }
    Ok(ExitCode::from(u8::from(failed)))
}

fn run_case<'a>(case: &'a Case, mut scope: Scope<'_>, save: Option<(&Path, usize)>) -> Result<Outcome<'a>, Located> {
    let mut seconds = BTreeMap::new();
    for (at, step) in case.steps.iter().enumerate() {
        seconds.extend(run_step(step, &mut scope).map_err(|failure| Located { step: at, failure })?);
    }
    let values: Result<_, _> = case.show.iter().map(|name| Ok((name.as_str(), show(&scope, name, save)?))).collect();
    Ok(Outcome::Ran { values: values.map_err(|failure| Located { step: case.steps.len(), failure })?, seconds })
}

/// Gives the median time of a timed step, under the name of what it made or wrote to.
fn run_step<'a>(step: &'a Value, scope: &mut Scope<'_>) -> Result<Option<(&'a str, f64)>, Failure> {
    let step = Fields::new(step)?;
    let (op, repeats): (&str, Option<u32>) = (step.get("op")?, step.optional("time")?);
    let name: &str = step.get(if op.ends_with('_') { "x" } else { "let" })?;
    // A name becomes part of a path under `--save`.
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Failure::case(format!("{name:?} is no name: use letters, digits and _")));
    }
    let timed = || -> Result<(Option<Item>, f64), Failure> {
        let start = Instant::now();
        let item = scope.apply(op, &step)?;
        scope.device.synchronize()?;
        Ok((item, start.elapsed().as_secs_f64()))
    };
    let (item, _) = timed()?;
    step.finish()?;
    let mut times = (0..repeats.unwrap_or(0)).map(|_| Ok(timed()?.1)).collect::<Result<Vec<_>, Failure>>()?;
    times.sort_by(f64::total_cmp);
    scope.items.extend(item.map(|item| (name.into(), item)));
    Ok((!times.is_empty()).then(|| (name, times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]))))
}

fn show(scope: &Scope<'_>, name: &str, save: Option<(&Path, usize)>) -> Result<Shown, Failure> {
    let tensor = scope.dense(name)?;
    let storage =
        scope.items.iter().find(|(_, item)| matches!(item, Item::Dense(other) if other.shares_storage(tensor)));
    let elements = match save {
        Some((folder, number)) => {
            let path = folder.join(format!("{number}-{name}.npy"));
            // NumPy has no bf16, and f32 holds its values exactly.
            let dtype = if tensor.dtype() == DType::BF16 { DType::F32 } else { tensor.dtype() };
            lockstride::io::save_npy(&path, &tensor.to_dtype(dtype)?)?;
            Elements::File(path.to_string_lossy().into())
        }
        None => Elements::Data(Data::of(tensor)?),
    };
    Ok(Shown {
        dtype: tensor.dtype().to_string(),
        shape: tensor.shape().into(),
        strides: tensor.strides().into(),
        offset: tensor.offset(),
        contiguous: tensor.is_contiguous(),
        storage: storage.map_or(name, |(first, _)| first).into(),
        elements,
    })
}
