//! `lockstride run`: runs the cases of a file on one device, and prints a line of JSON for each.

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use lockstride::{
    DType, Device,
    conformance::internal::{Case, Data, Failure, Located, Scope, read_cases},
};
use serde::Serialize;
use serde_json::Value;

use crate::command::{Fatal, flags::Choice};

#[derive(clap::Args)]
pub struct Args {
    /// A file with one case a line, or one pretty-printed case
    file: PathBuf,
    /// Such as `cuda` or `wgpu:1`
    #[arg(long, value_name = "DEVICE", visible_alias = "backend", default_value = "cpu")]
    device: Choice,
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

pub fn run(args: &Args, out: &mut impl Write) -> Result<u8, Fatal> {
    let cases = read_cases(&args.file)?;
    let device = args.device.open()?;
    if let Some(folder) = &args.save {
        std::fs::create_dir_all(folder).map_err(|why| format!("{}: {why}", folder.display()))?;
    }
    let (mut out, mut failed) = (BufWriter::new(out), false);
    for (number, case) in cases.iter().enumerate() {
        let device = case.setting.map_or(Ok(device.clone()), |setting| setting.apply(&device))?;
        let folder = args.file.parent().unwrap_or(Path::new(""));
        let outcome = run_case(case, &device, folder, args.save.as_deref().map(|folder| (folder, number)));
        failed |= outcome.is_err();
        let line = Line { name: &case.name, outcome: outcome.unwrap_or_else(|error| Outcome::Failed { error }) };
        serde_json::to_writer(&mut out, &line).map_err(io::Error::from)?;
        writeln!(out)?;
        out.flush()?;
    }
    Ok(u8::from(failed))
}

fn run_case<'a>(
    case: &'a Case,
    device: &Device,
    folder: &Path,
    save: Option<(&Path, usize)>,
) -> Result<Outcome<'a>, Located> {
    let (mut scope, mut seconds) = (Scope::new(device, folder), BTreeMap::new());
    for (at, step) in case.steps.iter().enumerate() {
        seconds.extend(run_step(step, &mut scope, device).map_err(|failure| Located { step: at, failure })?);
    }
    let values: Result<_, _> = case.show.iter().map(|name| Ok((name.as_str(), show(&scope, name, save)?))).collect();
    Ok(Outcome::Ran { values: values.map_err(|failure| Located { step: case.steps.len(), failure })?, seconds })
}

/// Runs a step. If it is timed, returns the name of the value that it made or wrote to, and its median time.
fn run_step<'a>(step: &'a Value, scope: &mut Scope<'_>, device: &Device) -> Result<Option<(&'a str, f64)>, Failure> {
    let ran = scope.run(step)?;
    device.synchronize()?;
    let timed = |_| {
        let start = Instant::now();
        let _result = scope.evaluate(step)?;
        device.synchronize()?;
        Ok(start.elapsed().as_secs_f64())
    };
    let mut times = (0..ran.time).map(timed).collect::<Result<Vec<_>, Failure>>()?;
    times.sort_by(f64::total_cmp);
    Ok((!times.is_empty()).then(|| (ran.name, times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]))))
}

fn show(scope: &Scope<'_>, name: &str, save: Option<(&Path, usize)>) -> Result<Shown, Failure> {
    let tensor = scope.dense(name)?;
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
        storage: scope.owner(tensor).into(),
        elements,
    })
}
