//! The same iteration on several processes, none of which ever holds the whole graph.

use std::error::Error;

use lockstride::{
    DType, Result, Tensor,
    distributed::{Group, Sharded, ShardedSparse},
    io::LoadOptions,
};

use super::{DAMPING, TOLERANCE, count_nodes, print_ranks};

pub fn run(path: &str, group: &Group) -> Result<(), Box<dyn Error>> {
    let links = ShardedSparse::load(path, 0, &LoadOptions::new(), group)?
        .map(|own| own.to_dtype(DType::F64)?.with_values(1))?;
    let nodes = count_nodes(path, links.shape())?;
    let incoming = links.map(|own| own.div(own.sum(1, true)?))?.t()?;

    // The vectors have the cuts of the product's result, so only the product's halo moves in a step.
    let rank = incoming.map_to_dense(|own| Tensor::full(own.shape()[0], 1.0 / nodes as f64, group.device()))?;
    let is_dead_end = rank.zip(&links.map_to_dense(|own| own.sum(1, false))?, |_, degrees| degrees.eq(0))?;
    drop(links);
    let step = |rank: &Sharded| -> Result<(Sharded, f64)> {
        let stranded = is_dead_end.zip(rank, |is_dead_end, rank| is_dead_end.where_cond(rank, 0))?.sum((), false)?;
        let next = incoming
            .matmul(rank)?
            .map(|own| ((own + &stranded / nodes) * DAMPING + (1.0 - DAMPING) / nodes as f64).eval())?;
        let change = next.zip(rank, |next, rank| next.sub(rank))?.norm(1.0, (), false)?;
        Ok((next, change.item()?))
    };

    let ((mut rank, mut change), mut steps) = (step(&rank)?, 1);
    let before = group.bytes_sent();
    while change > TOLERANCE {
        (rank, change) = step(&rank)?;
        steps += 1;
    }
    let (sent, rank) = ((group.bytes_sent() - before) / (steps - 1).max(1), rank.to_whole()?);
    if group.rank() == 0 {
        println!(
            "{nodes} nodes on {} processes: {steps} steps, in each of which this one sent {sent} bytes",
            group.size()
        );
        print_ranks(&rank)?;
    }
    Ok(())
}
