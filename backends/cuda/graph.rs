//! A recording on CUDA: a graph with one chain of kernel nodes, which one call of the driver launches.

use std::{ptr, sync::Arc};

use cudarc::driver::sys;

use super::{
    driver::Context,
    launcher::{Function, Launcher},
};
use crate::{base::error::Result, plan::Submission};

pub(super) struct Graph {
    context: Arc<Context>,
    /// The graph that `executable` was instantiated from. It is kept because a node's parameters are changed through
    /// it.
    template: sys::CUgraph,
    executable: sys::CUgraphExec,
    /// The kernel nodes of each step, and their kernels, which the graph keeps loaded.
    nodes: Vec<Vec<(sys::CUgraphNode, Arc<Function>)>>,
}

// SAFETY: a graph belongs to its context and not to a thread, and it is used only under its device's lock.
unsafe impl Send for Graph {}
// SAFETY: as above.
unsafe impl Sync for Graph {}

impl Graph {
    /// Builds and instantiates the graph of `steps`, whose kernels must already be loaded.
    pub(super) fn new(context: &Arc<Context>, launcher: &Launcher, steps: &[Submission<'_>]) -> Result<Self> {
        let (template, executable) = (ptr::null_mut(), ptr::null_mut());
        let mut graph = Self { context: Arc::clone(context), template, executable, nodes: Vec::new() };
        // SAFETY: the pointer is valid.
        context.enter("cuGraphCreate", || unsafe { sys::cuGraphCreate(&mut graph.template, 0) }.result())?;
        context.enter("cuGraphAddKernelNode", || {
            let mut last = Vec::new();
            for &step in steps {
                let mut nodes = Vec::new();
                for launch in &step.plan.launches {
                    let mut node = ptr::null_mut();
                    // SAFETY: the pointers are valid, and the driver copies the parameters.
                    let add = |params: &_| unsafe {
                        sys::cuGraphAddKernelNode_v2(&mut node, graph.template, last.as_ptr(), last.len(), params)
                    };
                    let function = launcher.loaded.get(&launch.code);
                    function.describe(step, launch, add).result()?;
                    last = vec![node];
                    nodes.push((node, Arc::clone(function)));
                }
                graph.nodes.push(nodes);
            }
            Ok(())
        })?;
        // SAFETY: the pointer is valid, and the graph is alive.
        let instantiate =
            || unsafe { sys::cuGraphInstantiateWithFlags(&mut graph.executable, graph.template, 0) }.result();
        context.enter("cuGraphInstantiate", instantiate)?;
        Ok(graph)
    }

    /// Updates the parameters of the `changed` steps, and launches the graph. A launch that is already queued keeps its
    /// old parameters.
    pub(super) fn launch(&self, changed: &[(usize, Submission<'_>)]) -> Result<()> {
        self.context.enter("cuGraphLaunch", || {
            for &(at, step) in changed {
                for (launch, (node, function)) in step.plan.launches.iter().zip(&self.nodes[at]) {
                    // SAFETY: the node is this graph's, and the driver copies the parameters.
                    function.describe(step, launch, |params| unsafe {
                        sys::cuGraphExecKernelNodeSetParams_v2(self.executable, *node, params).result()
                    })?;
                }
            }
            // SAFETY: as for each launch. The recording keeps the buffers, and they are freed in stream order.
            unsafe { sys::cuGraphLaunch(self.executable, self.context.stream) }.result()
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: nothing uses them again, and the driver keeps a graph until its queued launches are done.
        let destroyed = self.context.enter("cuGraphDestroy", || unsafe {
            if !self.executable.is_null() {
                sys::cuGraphExecDestroy(self.executable).result()?;
            }
            if self.template.is_null() { Ok(()) } else { sys::cuGraphDestroy(self.template).result() }
        });
        // A fault that gets here is sticky, so the next call reports it.
        if let Err(why) = destroyed {
            log::debug!("{why}");
        }
    }
}
