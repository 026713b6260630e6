//! Workloads that are whole jobs, written as a user would write them. Each runs on a generated input of the real one's
//! size, and also on a real one if the user names a file.

mod cg;
mod gcn;
mod gpt2;
mod resnet;
mod training;

use std::path::{Path, PathBuf};

use lockstride::{DType, Result, Tensor};

use super::workload::{Problem, Stage, Sum, Workload, stem, values};
use crate::command::Fatal;

/// The real inputs that the user has named.
#[derive(clap::Args)]
pub struct Files {
    /// Also time this GPT-2 model, given as safetensors
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,
    /// Also time graph networks on this graph: an `.npz` of `features`, `labels`, `edges` and `train`
    #[arg(long, value_name = "FILE")]
    pub graph: Option<PathBuf>,
    /// Also time conjugate gradients on this symmetric positive definite matrix
    #[arg(long, value_name = "FILE")]
    pub system: Option<PathBuf>,
}

/// Makes a problem from a file, or else from generated inputs. The bool is `--small`.
type Job = fn(Option<&Path>, bool) -> Result<Problem, Fatal>;

pub fn workloads(files: &Files, small: bool) -> Vec<Workload> {
    let jobs: [(&str, Job, _); 11] = [
        ("gpt2/prompt", |file, small| gpt2::problem(file, small, 1, gpt2::Work::Prompt), &files.model),
        ("gpt2/token", |file, small| gpt2::problem(file, small, 1, gpt2::Work::Token), &files.model),
        ("gpt2/8-tokens", |file, small| gpt2::problem(file, small, 8, gpt2::Work::Token), &files.model),
        ("resnet-18", |_, small| resnet::problem(small, false), &None),
        ("resnet-18/fused", |_, small| resnet::problem(small, true), &None),
        ("gcn/epoch", gcn::problem, &files.graph),
        ("train/gcn", |file, small| training::on_a_graph(training::Model::Gcn, file, small), &files.graph),
        ("train/gat", |file, small| training::on_a_graph(training::Model::Gat, file, small), &files.graph),
        ("train/transformer", |_, small| training::transformer(small, false), &None),
        ("train/transformer/fused", |_, small| training::transformer(small, true), &None),
        ("cg/50-steps", cg::problem, &files.system),
    ];
    let mut all = Vec::new();
    for (name, job, file) in jobs {
        all.push(Workload { name: name.into(), make: Box::new(move || job(None, small)) });
        all.extend(file.clone().map(|file| Workload {
            name: format!("{name}/{}", stem(&file)),
            make: Box::new(move || job(Some(&file), small)),
        }));
    }
    all
}

/// A job in f32, whose result must be near that of the same job in f64 on the CPU.
fn beside_f64(inputs: Vec<(String, Tensor)>, stage: Stage) -> Result<Problem, Fatal> {
    let widened = |(_, input): &(_, Tensor)| match input.dtype() {
        DType::F32 => input.to_dtype(DType::F64),
        _ => Ok(input.alias()),
    };
    let expected = values(&stage(inputs.iter().map(widened).collect::<Result<_>>()?)?()?)?;
    Ok(near(inputs, stage, expected, 8.0))
}

/// A problem whose result must be near `expected`. The tolerance is `growth` times that of a sum as large as the
/// largest result.
fn near(inputs: Vec<(String, Tensor)>, stage: Stage, expected: Vec<f64>, growth: f64) -> Problem {
    let magnitude = growth * expected.iter().map(|value| value.abs()).max_by(f64::total_cmp).unwrap_or(0.0);
    Problem {
        bytes: inputs.iter().map(|(_, input)| input.numel() * input.dtype().size()).sum(),
        inputs,
        stage,
        is_first: false,
        results: expected.len(),
        expected: Box::new(move |at| Sum { value: expected[at], magnitude }),
    }
}

/// The array called `name`, of those that `file` holds. It must have this shape, where `None` is any size but 0.
fn take(arrays: &[(String, Tensor)], file: &Path, name: &str, shape: &[Option<usize>]) -> Result<Tensor, Fatal> {
    let found = arrays.iter().find(|(own, _)| own.strip_prefix("transformer.").unwrap_or(own) == name);
    let (_, array) = found.ok_or_else(|| format!("{} has no array {name:?}", file.display()))?;
    let fits = |(&size, wanted): (&usize, &Option<usize>)| wanted.map_or(size > 0, |wanted| size == wanted);
    if array.shape().len() == shape.len() && array.shape().iter().zip(shape).all(fits) {
        return Ok(array.alias());
    }
    let wanted: Vec<_> = shape.iter().map(|size| size.map_or("1 or more".into(), |size| size.to_string())).collect();
    Err(format!("{name:?} in {} has the shape {:?}, not [{}]", file.display(), array.shape(), wanted.join(", ")).into())
}
