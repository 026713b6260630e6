//! CUDA graphs of kernel nodes, and the random order in which the simulator runs them.

use crate::{
    Launch,
    fault::{Result, bail},
};

#[derive(Clone, Default)]
pub struct Graph {
    /// Each node's launch, with the indices of the earlier nodes that it depends on.
    nodes: Vec<(Launch, Vec<usize>)>,
}

impl Graph {
    /// Adds a node, and returns its index.
    pub(crate) fn add(&mut self, launch: Launch, dependencies: Vec<usize>) -> Result<usize> {
        if dependencies.iter().any(|&node| node >= self.nodes.len()) {
            bail!(InvalidValue, "a dependency is no node of this graph");
        }
        self.nodes.push((launch, dependencies));
        Ok(self.nodes.len() - 1)
    }

    pub(crate) fn set(&mut self, node: usize, launch: Launch) -> Result<()> {
        let Some((own, _)) = self.nodes.get_mut(node) else { bail!(InvalidValue, "the node is not in this graph") };
        *own = launch;
        Ok(())
    }

    /// The launches in a random order that only respects the dependencies, so that a missing one shows.
    pub(crate) fn schedule(&self, random: &mut fastrand::Rng) -> Vec<Launch> {
        let mut times: Vec<u64> = Vec::new();
        for (_, dependencies) in &self.nodes {
            times.push(dependencies.iter().map(|&node| times[node]).max().unwrap_or(0) + random.u64(1..1000));
        }
        let mut order: Vec<_> = (0..times.len()).collect();
        order.sort_by_key(|&node| times[node]);
        order.into_iter().map(|node| self.nodes[node].0.clone()).collect()
    }
}
