//! Runs a scalar program over many elements at a time, so that each step is one SIMD loop and the
//! values between steps stay in the cache.

use std::ops::Range;

use super::{
    blocks::Blocks,
    memory::{self, with_size},
    primitives::{self, Kernel},
};
use crate::{
    ir::{Function, Node, Source, View},
    plan::{Axis, Cursor, DST},
};

/// Room for up to a fixed number of elements of any dtype.
type Register = Vec<u64>;

fn register(capacity: usize, size: usize) -> Register {
    vec![0; (capacity * size).div_ceil(8)]
}

struct Step {
    kernel: Kernel,
    node: usize,
    operands: [usize; 4],
}

pub(super) struct Machine {
    steps: Vec<Step>,
    /// Where each node's values lie.
    values: Vec<*mut u8>,
    /// The node of each input that is used, by the input's number.
    inputs: Vec<(usize, usize)>,
    /// Owns what `values` point to.
    _registers: Vec<Register>,
    capacity: usize,
}

impl Machine {
    pub(super) fn new(function: &Function, capacity: usize) -> Self {
        let nodes = &function.program.nodes;
        let (mut steps, mut values, mut inputs, mut registers) =
            (Vec::new(), Vec::<*mut u8>::new(), Vec::new(), Vec::new());
        let mut fresh = |size| {
            registers.push(register(capacity, size));
            registers.last_mut().map_or(std::ptr::null_mut(), |register| register.as_mut_ptr().cast::<u8>())
        };
        let mut last_use = vec![0; nodes.len()];
        for (at, (node, _)) in nodes.iter().enumerate() {
            if let Node::Apply(_, operands) = node {
                operands.iter().for_each(|&operand| last_use[operand] = at);
            }
        }
        // The steps whose registers nothing will read again.
        let mut spare = Vec::new();
        for (at, (node, dtype)) in nodes.iter().enumerate() {
            let mut splat = |bits: u64| {
                let start = fresh(dtype.size());
                // SAFETY: the register has room for `capacity` elements.
                with_size!(dtype.size(), T => unsafe { std::slice::from_raw_parts_mut(start.cast::<T>(), capacity).fill(bits as T) });
                start
            };
            let place = match node {
                &Node::Input(input) => {
                    inputs.push((input, at));
                    std::ptr::null_mut()
                }
                &Node::Scalar(scalar) => splat(function.scalars[scalar]),
                &Node::Constant(bits) => splat(bits),
                Node::Apply(primitive, operands) => {
                    let kernel = primitives::kernel(*primitive, nodes[operands[0]].1, *dtype);
                    steps.push(Step {
                        kernel,
                        node: at,
                        operands: std::array::from_fn(|which| operands[which.min(operands.len() - 1)]),
                    });
                    let reused =
                        spare.iter().position(|&old: &usize| nodes[old].1.size() == dtype.size() && last_use[old] < at);
                    let place = reused.map_or_else(|| fresh(dtype.size()), |which| values[spare.swap_remove(which)]);
                    spare.push(at);
                    place
                }
            };
            values.push(place);
        }
        Self { steps, values, inputs, _registers: registers, capacity }
    }

    /// The packed results, which last until the next run.
    ///
    /// # Safety
    /// `input` gives `len` packed elements of that input's dtype.
    pub(super) unsafe fn run(&mut self, len: usize, mut input: impl FnMut(usize) -> *mut u8) -> *mut u8 {
        assert!(len <= self.capacity);
        for &(number, node) in &self.inputs {
            self.values[node] = input(number);
        }
        for Step { kernel, node, operands } in &self.steps {
            // SAFETY: a step's register is none of its operands', and all hold `len` elements.
            unsafe { kernel(self.values[*node], operands.map(|operand| self.values[operand].cast_const()), len) };
        }
        self.values[self.values.len() - 1]
    }
}

/// Evaluates a function of strided sources, a range of a loop nest at a time.
pub(super) struct Reader<'a> {
    machine: Machine,
    sources: &'a [Source<'a>],
    /// The sources' place in a cursor.
    first_place: usize,
    /// For sources that are not packed as they lie.
    staging: Vec<Register>,
    blocks: Blocks,
}

impl<'a> Reader<'a> {
    pub(super) fn new(function: &Function, sources: &'a [Source<'a>], first_place: usize, capacity: usize) -> Self {
        let staging = vec![Register::new(); sources.len()];
        Self { machine: Machine::new(function, capacity), sources, first_place, staging, blocks: Blocks::default() }
    }

    /// The packed values of `range`, which last until the next call.
    ///
    /// # Safety
    /// The range lies inside the sources, and no other thread writes those elements.
    pub(super) unsafe fn read(&mut self, axes: &[Axis], start: Cursor, range: Range<usize>) -> *mut u8 {
        let Self { machine, sources, first_place, staging, blocks } = self;
        let (len, capacity) = (range.len(), machine.capacity);
        blocks.select(axes, start, range);
        let input = |number: usize| {
            let (place, view) = (*first_place + number, sources[number].view());
            let size = view.map_or(8, |view| view.dtype().size());
            let buffer = view.map(|view| memory::start::<u8>(view.buffer()).0);
            if let Some((buffer, at)) = buffer.zip(blocks.packed(place)) {
                return buffer.wrapping_offset(at * size as isize);
            }
            let staged = &mut staging[number];
            if staged.is_empty() {
                *staged = register(capacity, size);
            }
            match buffer {
                // SAFETY: the caller's promise, and `run` has checked the length against the capacity.
                Some(buffer) => unsafe { blocks.transfer::<false>(place, size, buffer, staged.as_mut_ptr().cast()) },
                None => blocks.positions(place, staged),
            }
            staged.as_mut_ptr().cast()
        };
        // SAFETY: `input` gives the range's elements.
        unsafe { machine.run(len, input) }
    }

    /// Writes `values` to the places in `dst` of the range that was last read.
    ///
    /// # Safety
    /// They lie inside `dst`, no other thread uses them, and `values` has as many of its dtype.
    pub(super) unsafe fn write(&self, dst: View<'_>, values: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.blocks.transfer::<true>(DST, dst.dtype().size(), memory::start(dst.buffer()).0, values) }
    }
}

/// Applies an op's last step to packed results, and puts them in their places.
pub(super) struct Writer<'a> {
    finish: Machine,
    dst: View<'a>,
    blocks: Blocks,
}

impl<'a> Writer<'a> {
    pub(super) fn new(finish: &Function, dst: View<'a>, capacity: usize) -> Self {
        Self { finish: Machine::new(finish, capacity), dst, blocks: Blocks::default() }
    }

    /// # Safety
    /// As many elements from `first` lie inside the destination, and no other thread uses them. `T` is
    /// the input of the last step.
    pub(super) unsafe fn write<T>(&mut self, axes: &[Axis], start: Cursor, first: usize, results: &mut [T]) {
        self.blocks.select(axes, start, first..first + results.len());
        // SAFETY: the caller's promise.
        unsafe {
            let finished = self.finish.run(results.len(), |_| results.as_mut_ptr().cast());
            self.blocks.transfer::<true>(DST, self.dst.dtype().size(), memory::start(self.dst.buffer()).0, finished);
        }
    }
}
