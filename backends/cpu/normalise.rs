//! Normalises a few rows at a time, so that each row is read from memory and written to it once. This file shares the rows out and has the
//! norms, and `softmax.rs` has the rest.

use std::ops::Div;

use super::{
    Cpu,
    memory::{self, Staging},
    primitives::{self, Kernel},
    simd::{Isa, with_isa},
    softmax,
    strided::Reader,
    vector::Lane,
};
use crate::{
    base::{
        numerics::{CHUNK, LANES},
        seam::seam,
    },
    ir::{Maths, Normalisation, Normalise, Primitive},
    plan::{Nest, count},
};

/// The elements of the rows that go through the steps together.
const BATCH: usize = 4096;

/// What an element costs, in elements of a plain loop.
const COST: usize = 4;

pub(super) fn run<T: Lane + Div<Output = T>>(op: &Normalise<'_>, cpu: &Cpu, from_count: fn(usize) -> T) {
    seam!(path(format_args!("normalise by {:?}", op.by)));
    let (nest, len, dtype) = (Nest::in_row_major_order(op.terms), op.row_len, op.dst.dtype());
    let (rows, dst) = (count(&nest.outer) / len, memory::start::<u8>(op.dst.buffer()));
    let batch = (BATCH / len).clamp(1, rows);
    let kernel = |primitive, to| primitives::kernel(cpu.simd, primitive, T::DTYPE, to);
    let [exp, log, sqrt] =
        [Primitive::Maths(Maths::Exp), Primitive::Maths(Maths::Log), Primitive::Sqrt].map(|own| kernel(own, T::DTYPE));
    let log = (op.by == Normalisation::LogSoftmax).then_some(log);
    let narrow = (dtype != T::DTYPE).then(|| kernel(Primitive::Cast, dtype));
    // SAFETY: an earlier op wrote them, in this dtype.
    let parameters = unsafe { memory::items::<T>(op.parameters) };

    cpu.pool.share(rows.div_ceil(batch), batch * len * COST, &|batches| {
        let (mut reader, mut staging) = (Reader::new(op.terms, batch * len, cpu.simd), Staging::default());
        let (dst, mut sums) = (&dst, [batch * len.div_ceil(CHUNK), batch].map(|len| vec![T::ZERO; len]));
        let norm = Norm { parameters, count: from_count(len), one: from_count(1), sqrt };
        let mut means = vec![[T::ZERO; 2]; batch];
        let room = (batch * len).next_multiple_of(16);
        let buffers = staging.reserve(2 * room * size_of::<T>()).cast::<T>();
        for first in batches.map(|at| at * batch) {
            let range = first * len..rows.min(first + batch) * len;
            // SAFETY: the range lies inside the sources, and the destination's part of it is this task's alone. Each
            // buffer has room for it.
            unsafe {
                let out = dst.0.add(range.start * dtype.size());
                let terms = reader.read::<T>(&nest.outer, nest.start, range);
                let (shifted, weights) = (buffers, buffers.add(room));
                let results = if narrow.is_some() { weights } else { out.cast() };
                with_isa!(cpu.simd, I => match op.by.is_softmax() {
                    true => softmax::Rows { terms, len, shifted, weights, results }.normalise::<I>(exp, log, &mut sums),
                    false => norm.apply::<I>(terms, op.by == Normalisation::LayerNorm, results, &mut means, &mut sums),
                });
                narrow.inspect(|narrow| narrow(out, [results.cast(); 4], terms.len()));
            }
        }
    });
}

struct Norm<'a, T> {
    parameters: &'a [T],
    /// The length of a row.
    count: T,
    one: T,
    sqrt: Kernel,
}

impl<T: Lane + Div<Output = T>> Norm<'_, T> {
    /// `means` starts as zeros, and gets each row's mean and the mean of what that leaves. Taking off +0 changes no number.
    ///
    /// # Safety
    /// `results` has room for the terms, and no other thread uses it. The lists have room for each row.
    unsafe fn apply<I: Isa>(
        &self,
        terms: &[T],
        centres: bool,
        results: *mut T,
        means: &mut [[T; 2]],
        [roots, variances]: &mut [Vec<T>; 2],
    ) {
        let len = self.parameters.len() / 2;
        let (weights, biases, eps) =
            (&self.parameters[..len], &self.parameters[len..2 * len], self.parameters[2 * len]);
        // Each step takes all rows, so that one row's last additions overlap the next row's first.
        I::run(
            #[inline(always)]
            move || {
                for (row, [mean, _]) in terms.chunks_exact(len).zip(&mut *means).filter(|_| centres) {
                    *mean = sums(row, |term| [term])[0] / self.count;
                }
                for ((row, [mean, excess]), variance) in terms.chunks_exact(len).zip(&mut *means).zip(&mut *variances) {
                    let mean = *mean;
                    let [sum, squares] = sums(row, |term| [term.sub(mean), term.sub(mean).mul(term.sub(mean))]);
                    *excess = if centres { sum / self.count } else { T::ZERO };
                    *variance = (squares / self.count).sub(excess.mul(*excess)).greatest(T::ZERO).add(eps);
                }
                // SAFETY: the caller's promise.
                unsafe { (self.sqrt)(roots.as_mut_ptr().cast(), [variances.as_mut_ptr().cast(); 4], variances.len()) };
                for (row, terms) in terms.chunks_exact(len).enumerate() {
                    let ([mean, excess], scale) = (means[row], self.one / roots[row]);
                    for (at, ((&term, &weight), &bias)) in terms.iter().zip(weights).zip(biases).enumerate() {
                        let result = term.sub(mean).sub(excess).mul(scale).mul(weight).add(bias);
                        // SAFETY: the caller's promise.
                        unsafe { results.add(row * len + at).write(result.canonical()) };
                    }
                }
            },
        );
    }
}

/// The sums of `N` functions of a row's elements, in the order of a reduction. The row has at most a chunk of chunks.
#[inline(always)]
fn sums<T: Lane, const N: usize>(row: &[T], functions: impl Fn(T) -> [T; N]) -> [T; N] {
    let total = |lanes: &[T]| lanes.iter().fold(T::ZERO, |sum, &lane| sum.add(lane));
    let (mut of_chunks, mut totals) = ([[T::ZERO; LANES]; N], [T::ZERO; N]);
    for (number, chunk) in row.chunks(CHUNK).enumerate() {
        let ((rounds, rest), mut in_registers) = (chunk.as_chunks::<LANES>(), [[T::ZERO; LANES]; N]);
        for round in rounds {
            for (sum, lanes) in in_registers.iter_mut().enumerate() {
                for lane in 0..LANES {
                    lanes[lane] = lanes[lane].add(functions(round[lane])[sum]);
                }
            }
        }
        let mut all = in_registers;
        for (sum, lanes) in all.iter_mut().enumerate() {
            lanes.iter_mut().zip(rest).for_each(|(lane, &term)| *lane = lane.add(functions(term)[sum]));
            of_chunks[sum][number % LANES] = of_chunks[sum][number % LANES].add(total(lanes));
        }
    }
    for (sum, lanes) in totals.iter_mut().zip(&of_chunks) {
        *sum = total(&lanes[..row.len().div_ceil(CHUNK).min(LANES)]);
    }
    totals
}
