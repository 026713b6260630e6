//! The CPU's interpreter for scalar programs. It runs each step over many elements at a time, so that the step is one
//! SIMD loop and the values between steps stay in the first-level cache. `strided` and `small` call it.

use smallvec::SmallVec;

use super::{
    cache::prefetch_later_row,
    memory::{Staging, with_size},
    primitives::{self, Kernel},
    simd::Simd,
};
use crate::ir::{Function, Node, Primitive};

/// How many elements go through all steps before the next ones start. A program of few nodes takes twice as many.
const STRIP: usize = 512;

struct Step {
    kernel: Kernel,
    node: usize,
    operands: [usize; 4],
}

/// Where a node's values lie.
#[derive(Clone, Copy)]
struct Place {
    start: *mut u8,
    /// How many bytes `start` advances per element of a row. It is 0 for a register, which holds only the current
    /// strip.
    advance: usize,
    /// How many bytes `start` advances per row.
    pitch: isize,
}

/// A register that repeats one scalar.
struct Splat {
    scalar: usize,
    start: *mut u8,
    /// The size of an element, and how many the register has room for.
    size: usize,
    len: usize,
}

/// # Safety
/// `start` has room for `len` elements of `size` bytes.
unsafe fn splat(start: *mut u8, size: usize, len: usize, bits: u64) {
    // SAFETY: the caller's promise.
    with_size!(size, T => (0..len).for_each(|at| unsafe { start.cast::<T>().add(at).write(bits as T) }));
}

pub(super) struct Machine {
    steps: SmallVec<[Step; 4]>,
    places: SmallVec<[Place; 8]>,
    /// The number and the node of each input that is used.
    inputs: SmallVec<[(usize, usize); 4]>,
    /// The register of each scalar that is used.
    scalars: SmallVec<[Splat; 2]>,
    /// The node that holds the results.
    result: usize,
    strip: usize,
    /// Owns the registers.
    _registers: SmallVec<[Staging; 4]>,
    /// Holds the results if the caller gives no destination.
    results: Staging,
}

impl Machine {
    /// A machine for runs of up to `capacity` elements.
    pub(super) fn new(function: &Function, capacity: usize, simd: Simd) -> Self {
        let nodes = &function.program.nodes;
        let strip = capacity.clamp(1, if nodes.len() <= 4 { 2 * STRIP } else { STRIP });
        // A `Canonical` node is skipped if its operand's kernel already makes NaNs canonical.
        let holder = |at: usize| match &nodes[at].0 {
            Node::Apply(Primitive::Canonical, operands) if matches!(nodes[operands[0]].0, Node::Apply(inner, _) if primitives::is_canonical(inner)) => {
                operands[0]
            }
            _ => at,
        };
        let mut last_use = SmallVec::<[usize; 8]>::from_elem(0, nodes.len());
        for (at, (node, _)) in nodes.iter().enumerate() {
            if let Node::Apply(_, operands) = node {
                operands.iter().for_each(|&operand| last_use[holder(operand)] = at);
            }
        }

        let result = holder(nodes.len() - 1);
        let (mut steps, mut places, mut inputs) = (SmallVec::new(), SmallVec::<[Place; 8]>::new(), SmallVec::new());
        let mut scalars = SmallVec::new();
        // `written` has the steps whose registers may be used again once nothing reads them.
        let (mut registers, mut written) = (SmallVec::<[Staging; 4]>::new(), SmallVec::<[usize; 8]>::new());
        for (at, (node, dtype)) in nodes.iter().enumerate() {
            let mut register = |len: usize| {
                registers.push(Staging::default());
                Place {
                    start: registers.last_mut().expect("it was pushed").reserve(len * dtype.size()),
                    advance: 0,
                    pitch: 0,
                }
            };
            let (size, len) = (dtype.size(), if at == result { capacity } else { strip });
            let mut repeating = |bits: u64| {
                let place = register(len);
                // SAFETY: the register has room for `len` elements.
                unsafe { splat(place.start, size, len, bits) };
                place
            };
            let given_later = Place { start: std::ptr::null_mut(), advance: dtype.size(), pitch: 0 };
            places.push(match node {
                &Node::Input(input) => {
                    inputs.push((input, at));
                    given_later
                }
                &Node::Scalar(scalar) => {
                    let place = repeating(function.scalars[scalar]);
                    scalars.push(Splat { scalar, start: place.start, size, len });
                    place
                }
                &Node::Constant(bits) => repeating(bits),
                Node::Apply(..) if holder(at) != at => given_later,
                Node::Apply(primitive, operands) => {
                    let kernel = primitives::of_node(simd, *primitive, operands, nodes, *dtype);
                    let operands = std::array::from_fn(|which| holder(operands[which.min(operands.len() - 1)]));
                    steps.push(Step { kernel, node: at, operands });
                    if at == result {
                        given_later
                    } else {
                        let is_spare = |&old: &usize| nodes[old].1.size() == dtype.size() && last_use[old] < at;
                        let spare = written.iter().position(is_spare).map(|which| written.swap_remove(which));
                        written.push(at);
                        spare.map_or_else(|| register(strip), |old| places[old])
                    }
                }
            });
        }
        Self { steps, places, inputs, scalars, result, strip, _registers: registers, results: Staging::default() }
    }

    /// Gives the function's scalars new values, for runs of up to `most` elements.
    pub(super) fn set_scalars(&mut self, values: &[u64], most: usize) {
        for &Splat { scalar, start, size, len } in &self.scalars {
            // SAFETY: the register has room for `len` elements.
            unsafe { splat(start, size, len.min(most), values[scalar]) };
        }
    }

    /// Whether it computes anything, and does not just hand back an input or a number.
    pub(super) fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Computes `rows × len` packed results, and tells where they are: at `out` if that saves a copy, or else in memory
    /// that lasts until the next run.
    ///
    /// # Safety
    /// They are within the capacity. `input` gives as many packed rows of that input's dtype and the bytes from one to
    /// the next, and without steps there is one row. `out` has room for the results, and an input either coincides with
    /// it or lies apart from it.
    pub(super) unsafe fn run(
        &mut self,
        [rows, len]: [usize; 2],
        mut input: impl FnMut(usize) -> (*mut u8, isize),
        out: Option<*mut u8>,
    ) -> *mut u8 {
        let Self { steps, places, result, strip, .. } = self;
        let places = &mut places[..];
        for &(number, node) in &self.inputs {
            (places[node].start, places[node].pitch) = input(number);
        }
        let Some(last) = steps.last() else { return places[*result].start };
        let is_apart = |out: &*mut u8| last.operands.iter().all(|&operand| places[operand].start != *out);
        let pitch = len * places[*result].advance;
        let start = out.filter(is_apart).unwrap_or_else(|| self.results.reserve(rows * pitch));
        (places[*result].start, places[*result].pitch) = (start, pitch as isize);
        let steps = &steps[..];
        for row in 0..rows as isize {
            for Place { start, advance, pitch } in self.inputs.iter().map(|&(_, node)| places[node]) {
                prefetch_later_row(start.wrapping_offset(row * pitch), pitch, len * advance);
            }
            let mut first = 0;
            while first < len {
                let at = |node: usize| {
                    let Place { start, advance, pitch } = places[node];
                    start.wrapping_offset(row * pitch).wrapping_add(first * advance)
                };
                for &Step { kernel, node, operands: [a, b, c, d] } in steps {
                    // SAFETY: a step's place is none of its operands', and all hold this strip.
                    unsafe { kernel(at(node), [at(a), at(b), at(c), at(d)], (len - first).min(*strip)) };
                }
                first += *strip;
            }
        }
        start
    }
}
