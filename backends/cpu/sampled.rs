//! Sampled products of f32 or f64. The terms of a few entries are multiplied into the first-level cache, and then summed as rows.

use super::{
    Cpu,
    memory::{self, Shared},
    simd::{Isa, with_isa},
    totals::{Sum, neutral, totals},
    vector::Lane,
};
use crate::{
    base::numerics::CHUNK,
    ir::{Primitive, Sampled},
};

/// About how many terms are kept at a time.
const TERMS: usize = 2048;

/// The fewest entries at a time, since that many rows are summed side by side.
const FEWEST: usize = 4;

pub(super) fn run<T: Lane>(op: &Sampled<'_>, cpu: &Cpu) {
    with_isa!(cpu.simd, I => run_with::<I, T>(op, cpu))
}

fn run_with<I: Isa, T: Lane>(op: &Sampled<'_>, cpu: &Cpu) {
    let (dst, depth) = (memory::start::<T>(op.dst.buffer()), op.factors[0].layout().shape()[1]);
    let (chunks, together, zero) = (depth.div_ceil(CHUNK), (TERMS / depth).max(FEWEST), neutral::<T>(Primitive::Add));
    // SAFETY: earlier ops wrote both lists.
    let rows = op.rows.map(|list| unsafe { memory::items::<i32>(list) });
    let starts =
        op.factors.map(|view| Shared(memory::start::<T>(view.buffer()).0.wrapping_add(view.layout().offset())));
    let [pitches, steps] = [0, 1].map(|dim| op.factors.map(|view| view.layout().strides()[dim]));
    cpu.pool.share(op.dst.layout().numel(), depth, &|entries| {
        let (Shared(dst), [Shared(left), Shared(right)]) = ({ dst }, starts);
        let [mut terms, mut partial, mut sums] = [depth, chunks, 1].map(|each| vec![zero; together * each]);
        for first in entries.clone().step_by(together) {
            let count = together.min(entries.end - first);
            let (terms, partial, sums) =
                (&mut terms[..count * depth], &mut partial[..count * chunks], &mut sums[..count]);
            I::run(
                #[inline(always)]
                || {
                    for (entry, terms) in (first..).zip(terms.chunks_exact_mut(depth)) {
                        let row = |side: usize| rows[side][entry] as isize * pitches[side];
                        // SAFETY: each entry selects a row of each factor, which nothing writes.
                        unsafe {
                            let factors = [left.offset(row(0)), right.offset(row(1))];
                            // With constant steps, the compiler uses vectors.
                            if steps == [1, 1] {
                                multiply(terms, factors, [1, 1])
                            } else {
                                multiply(terms, factors, steps)
                            }
                        }
                    }
                },
            );
            totals::<I, T, Sum>(terms, depth, CHUNK, if chunks == 1 { sums } else { partial }, zero);
            if chunks > 1 {
                totals::<I, T, Sum>(partial, chunks, CHUNK, sums, zero);
            }
            // SAFETY: these entries are this task's alone.
            (first..).zip(sums).for_each(|(entry, sum)| unsafe { dst.add(entry).write(sum.canonical()) });
        }
    });
}

/// # Safety
/// Each factor has an element for every term, at its own step.
#[inline(always)]
unsafe fn multiply<T: Lane>(terms: &mut [T], [left, right]: [*mut T; 2], steps: [isize; 2]) {
    for (k, term) in (0..).zip(terms) {
        // SAFETY: the caller's promise.
        *term = unsafe { left.offset(k * steps[0]).read().mul(right.offset(k * steps[1]).read()) };
    }
}
