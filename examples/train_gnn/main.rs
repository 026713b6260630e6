//! Trains a graph neural network to classify nodes. A seed gives the same weights on every device, and so does a run that is
//! killed and then resumed on another.
//!
//! ```sh
//! cargo run --release --example train_gnn -- cora.npz --model gat --device cpu --seed 1
//! cargo run --release --example train_gnn -- --device wgpu --checkpoint run.safetensors
//! ```
//!
//! Built with `--features mpi`, it also runs under `mpiexec`, and a checkpoint resumes on any number of processes.

#[path = "../common/mod.rs"]
mod common;
mod data;
mod model;
mod sharded;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::Parser;
use lockstride::{
    Device, Generator, Result, Tensor,
    autograd::TensorLike,
    distributed::Group,
    train::{Checkpoint, Parameters},
};

use self::{
    data::Data,
    model::{Graph, Model},
    sharded::ShardedGraph,
};

type Failure = Box<dyn std::error::Error>;

#[derive(Parser)]
struct Args {
    /// An `.npz` of `features`, `labels`, `edges`, and the nodes to `train`, for `validation` and to `test`. Without one, a graph is
    /// generated
    graph: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "gcn")]
    model: Model,
    /// Such as `cpu`, `cuda` or `wgpu:1`
    #[arg(long, default_value = "best")]
    device: String,
    #[arg(long, default_value = "0")]
    seed: u64,
    /// How many epochs the whole run has [default: 200 for gcn, 600 for gat]
    #[arg(long)]
    epochs: Option<u64>,
    /// Save the run here after every ten epochs and at its end, and resume from this file if it exists
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

#[allow(clippy::large_enum_variant, reason = "a run holds only one network")]
enum Network {
    Whole(Graph),
    Sharded(ShardedGraph),
}

impl Network {
    fn forward<T: TensorLike>(
        &self,
        model: Model,
        parameters: &Parameters<T>,
        generator: Option<&mut Generator>,
    ) -> Result<T> {
        match self {
            Self::Whole(graph) => model.forward(parameters, graph, generator),
            Self::Sharded(graph) => graph.forward(model, parameters, generator),
        }
    }
}

fn run(args: &Args) -> Result<(), Failure> {
    match common::processes(|| args.device.parse())? {
        None => train(args, None, &mut io::stdout()),
        Some(group) if group.rank() == 0 => group.together(|| train(args, Some(&group), &mut io::stdout())),
        Some(group) => group.together(|| train(args, Some(&group), &mut io::sink())),
    }
}

fn train(args: &Args, group: Option<&Group>, out: &mut dyn Write) -> Result<(), Failure> {
    let (model, device, mut generator) = (args.model, &args.device.parse::<Device>()?, Generator::new(args.seed));
    let Data { graph, sizes, train, validation, test } = Data::new(args.graph.as_deref(), device)?;
    let network = match group {
        Some(group) => Network::Sharded(ShardedGraph::new(&graph, group)?),
        None => Network::Whole(graph),
    };
    let parameters = model.parameters(sizes, &mut generator.clone(), device)?;
    let (optimizer, weights) = (model.optimizer(&parameters)?, parameters.detach());
    // The weights of the best epoch so far. The same seed starts them equal to the others.
    let best = model.parameters(sizes, &mut generator, device)?.detach();
    let [least_loss, top_accuracy] = [Tensor::full((), f32::INFINITY, device)?, Tensor::full((), 0f32, device)?];

    let checkpoint = Checkpoint::new(&parameters)
        .optimizer(&optimizer)
        .tensor("least_loss", &least_loss)
        .tensor("top_accuracy", &top_accuracy);
    let checkpoint =
        best.iter().fold(checkpoint, |checkpoint, (name, weight)| checkpoint.tensor(format!("best.{name}"), weight));
    if let Some(path) = args.checkpoint.as_ref().filter(|path| path.exists()) {
        generator = checkpoint.load(path)?;
        if generator.seed() != args.seed {
            return Err(format!("{} is of a run with the seed {}", path.display(), generator.seed()).into());
        }
        writeln!(out, "resuming after epoch {}", optimizer.steps()?)?;
    }
    let (done, epochs) = (optimizer.steps()?, args.epochs.unwrap_or(if model == Model::Gcn { 200 } else { 600 }));
    if done > epochs {
        return Err(format!("the checkpoint is already past epoch {epochs}").into());
    }

    for epoch in done + 1..=epochs {
        let loss = train.loss(&network.forward(model, &parameters, Some(&mut generator))?)?;
        optimizer.step(&loss.backward()?)?;

        // As in the code of the attention paper, the best epoch leads in both the loss and the accuracy of the validation nodes.
        let logits = network.forward(model, &weights, None)?;
        let (held_out, accuracy) = (validation.loss(&logits)?, validation.accuracy(&logits)?);
        let is_best = held_out.expr().le(&least_loss).logical_and(accuracy.expr().ge(&top_accuracy)).eval()?;
        for ((_, best), (_, weight)) in best.iter().zip(weights.iter()) {
            best.masked_fill_(&is_best, weight)?;
        }
        least_loss.assign(least_loss.expr().minimum(held_out))?;
        top_accuracy.assign(top_accuracy.expr().maximum(&accuracy))?;

        if epoch % 10 == 0 || epoch == epochs {
            // All processes have the same state, so the first one saves it.
            let path = args.checkpoint.as_ref().filter(|_| group.is_none_or(|group| group.rank() == 0));
            path.iter().try_for_each(|path| checkpoint.save(path, &generator))?;
            writeln!(out, "epoch {epoch:4} loss {:.4} validation {:.3}", loss.item::<f32>()?, accuracy.item::<f32>()?)?;
        }
    }
    writeln!(out, "the last epoch's weights have the digest {}", parameters.digest()?)?;
    let accuracy = test.accuracy(&network.forward(model, &best, None)?)?.item::<f32>()?;
    Ok(writeln!(out, "accuracy {accuracy:.3} digest {}", best.digest()?)?)
}

fn main() -> ExitCode {
    run(&Args::parse()).inspect_err(|why| eprintln!("{why}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
