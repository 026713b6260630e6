//! Splits a program that is too large for one kernel into parts that run in turn.
//!
//! Each part stores the value of one node, and later parts read it as an input. Every node has a dtype and is rounded
//! to it whether or not it is stored, so splitting changes no bit.

use std::sync::Arc;

use super::{MAX_SOURCES, Node, Primitive, Program};

/// The most numbers in one part. The parameters of a launch have room for 8 more, which the formula of a variance takes.
const MAX_SCALARS: usize = 32;

/// An estimate of a program's compile cost. It also serves as a device's budget for one kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cost {
    /// The number of the program's own primitives. Here and in `inlined_steps`, a step on 64 bits counts twice.
    pub steps: usize,
    /// The number of its divisions and square roots, each of which is a long routine of integer steps in WGSL.
    pub divisions: usize,
    /// The number of primitives in the maths functions that it calls, which a compiler inlines.
    pub inlined_steps: usize,
}

/// The measures that decide whether a set of nodes fits one kernel: its cost, inputs and scalars.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    cost: Cost,
    inputs: usize,
    scalars: usize,
}

impl Size {
    pub(crate) fn of(program: &Program) -> Self {
        let mut size = Self::default();
        (0..program.nodes.len()).for_each(|node| size.add(program, node));
        // An input or a scalar that no node uses is bound all the same.
        Self { inputs: program.inputs.len(), scalars: program.scalars, ..size }
    }

    fn add(&mut self, program: &Program, node: usize) {
        match program.nodes[node] {
            (Node::Input(_), _) => self.inputs += 1,
            (Node::Scalar(_), _) => self.scalars += 1,
            (Node::Constant(_), _) => {}
            (Node::Apply(Primitive::Maths(function), _), dtype) => {
                self.cost.inlined_steps += function.program(dtype).nodes.len() * dtype.size() / 4
            }
            (Node::Apply(Primitive::Div | Primitive::Sqrt, _), _) => self.cost.divisions += 1,
            (Node::Apply(..), dtype) => self.cost.steps += dtype.size().div_ceil(4),
        }
    }

    pub(crate) fn fits(self, budget: Cost) -> bool {
        let Cost { steps, divisions, inlined_steps } = self.cost;
        let fits_budget =
            steps <= budget.steps && divisions <= budget.divisions && inlined_steps <= budget.inlined_steps;
        fits_budget && self.inputs <= MAX_SOURCES && self.scalars <= MAX_SCALARS
    }
}

/// Where an input of a part comes from.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// An input of the whole program.
    Input(usize),
    /// The result of an earlier part.
    Part(usize),
}

pub(crate) struct Part {
    pub program: Arc<Program>,
    pub inputs: Vec<Origin>,
    /// Which of the whole program's scalars it takes.
    pub scalars: Vec<usize>,
    /// The earlier parts whose results can be freed after this one, since no later part reads them.
    pub frees: Vec<usize>,
}

/// The parts of `program`, of which the last gives its result. Each fits `budget`, or is a single step.
///
/// The nodes are visited in order. While a node and its dependencies do not fit, its costliest operand becomes a part.
/// So the time is linear in the number of nodes.
pub(crate) fn split(program: &Program, budget: Cost) -> Vec<Part> {
    let count = program.nodes.len();
    let mut splitter = Splitter {
        program,
        part_of: vec![usize::MAX; count],
        parts_seen: vec![0; count],
        last_search: vec![0; count],
        searches: 0,
        parts: Vec::new(),
    };
    for node in 0..count {
        loop {
            splitter.parts_seen[node] = splitter.parts.len();
            if splitter.cone(node).1.fits(budget) {
                break;
            }
            let Some(operand) = splitter.costliest_operand(node) else { break };
            splitter.store(operand);
        }
    }
    splitter.store(count - 1);

    let (mut parts, mut is_read_later) = (splitter.parts, vec![false; count]);
    for Part { inputs, frees, .. } in parts.iter_mut().rev() {
        for &origin in inputs.iter() {
            if let Origin::Part(earlier) = origin
                && !std::mem::replace(&mut is_read_later[earlier], true)
            {
                frees.push(earlier);
            }
        }
    }
    parts
}

struct Splitter<'a> {
    program: &'a Program,
    /// For each node, the part that stores it, or `usize::MAX`.
    part_of: Vec<usize>,
    /// For each node, how many parts existed when it was found to fit. The node reads only those, so it still fits
    /// later.
    parts_seen: Vec<usize>,
    /// For each node, the number of the last search that visited it.
    last_search: Vec<usize>,
    searches: usize,
    parts: Vec<Part>,
}

impl Splitter<'_> {
    /// The part from which `root` reads `node`, if it does not compute it.
    fn stored_for(&self, root: usize, node: usize) -> Option<usize> {
        Some(self.part_of[node]).filter(|&part| part < self.parts_seen[root])
    }

    /// The nodes that a kernel for `root` would compute or read, and their size.
    fn cone(&mut self, root: usize) -> (Vec<usize>, Size) {
        self.searches += 1;
        let (mut nodes, mut size, mut next) = (vec![root], Size::default(), 0);
        while let Some(&node) = nodes.get(next) {
            next += 1;
            if self.stored_for(root, node).is_some() {
                size.inputs += 1;
                continue;
            }
            size.add(self.program, node);
            let Node::Apply(_, operands) = &self.program.nodes[node].0 else { continue };
            for &operand in operands {
                if std::mem::replace(&mut self.last_search[operand], self.searches) != self.searches {
                    nodes.push(operand);
                }
            }
        }
        (nodes, size)
    }

    /// The operand of `node` that is not stored yet and has the most work behind it.
    fn costliest_operand(&mut self, node: usize) -> Option<usize> {
        let nodes = &self.program.nodes;
        let Node::Apply(_, operands) = &nodes[node].0 else { return None };
        let mut computed = operands.clone();
        computed.retain(|&mut at| matches!(nodes[at].0, Node::Apply(..)) && self.part_of[at] == usize::MAX);
        computed.into_iter().max_by_key(|&at| {
            let (cone, size) = self.cone(at);
            cone.len() + size.cost.inlined_steps
        })
    }

    /// Adds the part that computes `root`.
    fn store(&mut self, root: usize) {
        let (mut cone, _) = self.cone(root);
        cone.sort_unstable();
        let mut program = Program { inputs: Default::default(), scalars: 0, nodes: Vec::new() };
        let (mut inputs, mut scalars) = (Vec::new(), Vec::new());
        for &at in &cone {
            let (node, dtype) = &self.program.nodes[at];
            let mut input = |origin| {
                inputs.push(origin);
                program.inputs.push(*dtype);
                Node::Input(inputs.len() - 1)
            };
            let node = match (self.stored_for(root, at), node) {
                (Some(part), _) => input(Origin::Part(part)),
                (None, &Node::Input(number)) => input(Origin::Input(number)),
                (None, &Node::Scalar(number)) => {
                    scalars.push(number);
                    Node::Scalar(scalars.len() - 1)
                }
                (None, &Node::Constant(bits)) => Node::Constant(bits),
                (None, Node::Apply(primitive, operands)) => {
                    let renumbered = operands.iter().map(|old| cone.partition_point(|node| node < old));
                    Node::Apply(*primitive, renumbered.collect())
                }
            };
            program.nodes.push((node, *dtype));
        }
        program.scalars = scalars.len();
        self.part_of[root] = self.parts.len();
        self.parts.push(Part { program: Arc::new(program), inputs, scalars, frees: Vec::new() });
    }
}
