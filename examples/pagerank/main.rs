//! PageRank of the graph in a Matrix Market file, as one recorded step that is replayed until the ranks settle.
//!
//! ```sh
//! cargo run --release --example pagerank graph.mtx [cpu|wgpu|cuda]
//! ```
//!
//! An entry in row `i` and column `j` is a link from node `i` to node `j`. Its value is ignored. Built with `--features mpi`,
//! it also runs under `mpiexec`.

#[path = "../common/mod.rs"]
mod common;
mod sharded;

use std::{error::Error, process::ExitCode};

use lockstride::{DType, Device, Result, Tensor, copies, io};

const DAMPING: f64 = 0.85;
const TOLERANCE: f64 = 1e-10;

fn main() -> ExitCode {
    env_logger::init();
    run().inspect_err(|why| eprintln!("{why}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("usage: pagerank FILE.mtx [cpu|wgpu|cuda]")?;
    let backend = arguments.next();
    let open = || backend.as_ref().map_or_else(Device::best, |backend| Device::new(backend.parse()?));
    if let Some(group) = common::processes(open)? {
        return group.together(|| sharded::run(&path, &group));
    }
    let device = open()?;
    let links = io::load(&path, &device)?.into_sparse()?.to_dtype(DType::F64)?.with_values(1)?;
    let nodes = count_nodes(&path, links.shape())?;

    // Each node shares its rank among its links, or among all nodes if it has none.
    let degrees = links.sum(1, true)?;
    let (incoming, is_dead_end) = (links.div(&degrees)?.transpose(0, 1)?, degrees.squeeze(1)?.eq(0)?);
    let (rank, next) = (Tensor::full(nodes, 1.0 / nodes as f64, &device)?, Tensor::zeros(nodes, DType::F64, &device)?);
    let step = || -> Result<Tensor> {
        incoming.matmul_into(&rank, &next)?;
        let stranded = is_dead_end.expr().where_cond(&rank, 0).sum((), false)?;
        next.assign((&next + stranded / nodes) * DAMPING + (1.0 - DAMPING) / nodes as f64)?;
        let change = (&next - &rank).norm(1.0, (), false)?;
        rank.assign(&next).map(|()| change)
    };

    // The capture runs the first step, which compresses the matrix. Each replay then only queues the kernels again.
    let (mut recording, mut steps) = (device.capture(step)?, 1);
    let before = device.memory_stats().device_allocations;
    while recording.outputs().item::<f64>()? > TOLERANCE {
        copies::forbid(|| recording.replay())?;
        steps += 1;
    }
    let allocations = device.memory_stats().device_allocations - before;

    println!(
        "{nodes} nodes and {} links on {device}: {steps} steps with {allocations} device allocations",
        links.nnz()
    );
    Ok(print_ranks(&rank)?)
}

fn count_nodes(path: &str, shape: &[usize]) -> Result<usize, String> {
    match *shape {
        [rows, columns] if rows == columns && rows > 0 => Ok(rows),
        _ => Err(format!("{path}: a graph's matrix is square and has nodes, unlike {shape:?}")),
    }
}

fn print_ranks(rank: &Tensor) -> Result<()> {
    let (ranks, order) = rank.sort(0, true)?;
    for (node, rank) in
        order.slice(0, 0, 5, 1)?.to_vec::<i64>()?.into_iter().zip(ranks.slice(0, 0, 5, 1)?.to_vec::<f64>()?)
    {
        println!("node {:>8}  {rank:.8}", node + 1);
    }
    println!("digest {}", rank.digest()?);
    Ok(())
}
