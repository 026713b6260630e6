//! The fast path for elementwise ops on a few thousand packed elements, where the usual setup would take longer than
//! the work.
//!
//! They need no loop nest and no threads, and each program's [`Machine`] is kept for its next use.

use std::sync::Arc;

use super::{
    machine::Machine,
    memory::{self, Staging, with_size},
    simd::Simd,
};
use crate::{
    base::{cache::Cache, seam::seam},
    ir::{MAX_SOURCES, Map, Program, View},
};

/// The most elements of a small op.
const MOST: usize = 4096;

/// The most nodes in all kept programs. Each may have a register of up to 8 KiB.
const MOST_NODES: usize = 1024;

pub(super) struct SmallMaps {
    simd: Simd,
    /// The cached machines, by the address of their program. The cache holds the program, so its address is not reused.
    machines: Cache<usize, (Arc<Program>, Machine)>,
    /// A staging buffer for each source that repeats one element.
    repeated: [Staging; MAX_SOURCES],
}

// SAFETY: a machine's pointers lead to its own registers, or are set anew before each run.
unsafe impl Send for SmallMaps {}
// SAFETY: it has no method that takes `&self`.
unsafe impl Sync for SmallMaps {}

/// Whether the destination is small and packed, and each source is packed likewise or repeats one element.
pub(super) fn suits(op: &Map<'_>) -> bool {
    let is_simple = |view: View<'_>| view.layout().is_contiguous() || repeats(view);
    op.dst.layout().numel() <= MOST
        && op.dst.layout().is_contiguous()
        && op.values.sources.iter().all(|source| source.view().is_some_and(is_simple))
}

fn repeats(view: View<'_>) -> bool {
    view.layout().shape().iter().zip(view.layout().strides()).all(|(&size, &stride)| size == 1 || stride == 0)
}

fn first_element(view: View<'_>) -> *mut u8 {
    memory::start::<u8>(view.buffer()).0.wrapping_add(view.layout().offset() * view.dtype().size())
}

impl SmallMaps {
    pub(super) fn new(simd: Simd) -> Self {
        Self { simd, machines: Cache::new(MOST_NODES), repeated: Default::default() }
    }

    /// Runs an op that [`suits`] it.
    pub(super) fn run(&mut self, op: &Map<'_>) {
        let (function, key) = (op.values.function, [Arc::as_ptr(&op.values.function.program).addr()]);
        if let Some((_, machine)) = self.machines.get(&key) {
            return evaluate(op, machine, &mut self.repeated);
        }
        let mut machine = Machine::new(function, MOST, self.simd);
        evaluate(op, &mut machine, &mut self.repeated);
        self.machines.insert(&key, (Arc::clone(&function.program), machine), function.program.nodes.len());
    }
}

fn evaluate(op: &Map<'_>, machine: &mut Machine, repeated: &mut [Staging]) {
    let (len, out) = (op.dst.layout().numel(), first_element(op.dst));
    let input = |number: usize| {
        let view = op.values.sources[number].view().expect("a small op has no positions");
        seam!(path(format_args!("small map, of one repeated element: {}", !view.layout().is_contiguous())));
        if view.layout().is_contiguous() {
            return (first_element(view), 0);
        }
        let staged = repeated[number].reserve(len * view.dtype().size());
        with_size!(view.dtype().size(), T => {
            // SAFETY: the view has that element, and there is room for `len` copies of it.
            unsafe {
                let element = first_element(view).cast::<T>().read();
                (0..len).for_each(|at| staged.cast::<T>().add(at).write(element));
            }
        });
        (staged, 0)
    };
    machine.set_scalars(&op.values.function.scalars, len);
    // SAFETY: `len` is within the machine's capacity, each input has that many packed elements, and a source of a map
    // either coincides with its destination or lies apart from it.
    unsafe {
        let values = machine.run([1, len], input, Some(out));
        if values != out {
            out.copy_from_nonoverlapping(values, len * op.dst.dtype().size());
        }
    }
}
