//! Estimates how long a kernel runs, so that no launch and no submission outlasts a display driver's watchdog. Windows
//! resets a GPU after 2 seconds.
//!
//! The unit is the *step*: one operation of one thread, such as an addition. The weights are rough, and the capacities
//! leave a margin of about ten.

use super::{KernelKey, Method, Pattern};
use crate::{
    base::dtype::DType,
    ir::{Node, Primitive},
};

/// The steps of a load or a store, of a division or a square root, and of one draw from Philox.
const ACCESS: usize = 16;
const DIVISION: usize = 32;
const RANDOM: usize = 256;

/// The steps of a dense product's term. Its factors are loaded once for many terms.
const MULTIPLY_ADD: usize = 4;

/// The steps that one thread of a user's kernel is taken to have, since its body is opaque.
const CUSTOM: usize = 256;

/// The most steps in one launch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    steps: f64,
    /// How many steps one operation takes in a kernel without f64, and in one with it.
    slowdown: [usize; 2],
}

#[cfg_attr(
    not(all(feature = "wgpu", feature = "cuda", not(target_family = "wasm"))),
    allow(dead_code, reason = "each backend uses some")
)]
impl Capacity {
    /// For a device with no watchdog.
    pub(crate) const UNLIMITED: Self = Self::of(f64::INFINITY);

    /// About 0.2 seconds of a small discrete GPU at 700 billion steps a second, of an integrated one at 85 billion, and of
    /// a software driver at 10 billion.
    pub(crate) const DISCRETE: Self = Self::of((1u64 << 37) as f64);
    pub(crate) const INTEGRATED: Self = Self::of((1u64 << 34) as f64);
    pub(crate) const SOFTWARE: Self = Self { slowdown: [1, 2], ..Self::of((1u64 << 31) as f64) };

    /// Most GPUs have far fewer units for f64 than for f32.
    const fn of(steps: f64) -> Self {
        Self { steps, slowdown: [1, 16] }
    }

    /// The same device, if emulation makes one operation in f32, and one in f64, take at least this many steps.
    pub(crate) fn emulating(self, steps: [usize; 2]) -> Self {
        Self { slowdown: [0, 1].map(|at| self.slowdown[at].max(steps[at])), ..self }
    }

    /// The share of the capacity that a kernel takes, if it computes this many `terms`.
    pub(super) fn load(self, kernel: &KernelKey, terms: u64) -> f64 {
        let nodes = &kernel.term.nodes;
        let steps = |(node, dtype): &(Node, DType)| match node {
            Node::Apply(Primitive::Maths(function), _) => function.program(*dtype).nodes.len(),
            Node::Apply(Primitive::Div | Primitive::Sqrt, _) => DIVISION,
            Node::Apply(Primitive::Random, _) => RANDOM,
            _ => 1,
        };
        let (accesses, operations) = match kernel.pattern {
            Pattern::Matmul { method: Method::Thin, patch, .. } => (1, MULTIPLY_ADD * patch),
            Pattern::Matmul { .. } => (0, MULTIPLY_ADD),
            Pattern::Rows { .. } => (
                1 + kernel.sources.len(),
                kernel.finish.iter().flat_map(|formula| &formula.nodes).chain(nodes).map(steps).sum(),
            ),
            _ => (1 + kernel.sources.len(), nodes.iter().map(steps).sum()),
        };
        let slowdown = self.slowdown[usize::from(nodes.iter().any(|node| node.1 == DType::F64))];
        terms as f64 * (accesses * ACCESS + operations * slowdown) as f64 / self.steps
    }

    /// The share of the capacity that this many threads of a user's kernel take.
    pub(super) fn load_of_custom(self, threads: usize) -> f64 {
        threads as f64 * CUSTOM as f64 / self.steps
    }
}
