//! The reference backend: the simplest implementation of each IR op, which all other backends are compared with.
//!
//! It uses neither the planner nor any backend's code, and has its own copies of the constants in `docs/numerics.md`.

mod fused_ops;
mod host_ops;
mod scalar;

use std::ops::Range;

use smallvec::SmallVec;

use self::scalar::{apply, cast, evaluate, fused};
use crate::{
    backends::executor::{self, Driver, HostExecutor, Properties, Sink},
    base::{
        dtype::DType,
        error::Result,
        host,
        layout::{Layout, PerDim},
        sync::Mutex,
    },
    ir::{
        Buffer, DigitHistogram, Elementwise, Fold, Indexed, Map, Matmul, Op, Primitive, Reduce, Scan, Search,
        SparseProduct, Sums, View,
    },
};

pub(crate) struct Reference;

impl Driver for Reference {
    fn properties(&self) -> Properties {
        Properties::HOST
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::new(bytes, Mutex::new(host::zeroed::<u8>(bytes)?)))
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        let (memory, start) = memory(buffer);
        memory.lock()[start + offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        let (memory, start) = memory(buffer);
        data.copy_from_slice(&memory.lock()[start + offset..][..data.len()]);
        Ok(())
    }

    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        executor::stream_by_reading(self, buffer, bytes, sink)
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) -> Result<()> {
        self.stream(from, 0..to.bytes(), &mut |done, piece| Self.write(to, done, piece))
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

impl HostExecutor for Reference {
    fn run(&mut self, op: &Op<'_>) -> Result<()> {
        match op {
            Op::Map(op) => map(op),
            Op::Reduce(op) => reduce(op),
            Op::Scan(op) => scan(op),
            Op::Normalise(op) => host_ops::normalise(op),
            Op::Least(op) => host_ops::least(op),
            Op::Accumulate(op) => host_ops::accumulate(op),
            Op::Rows(fold) => fused_ops::rows(fold),
            Op::RadixPass(op) => fused_ops::radix_pass(op),
            Op::Sampled(op) => fused_ops::sampled(op),
            Op::Matmul(op) => matmul(op),
            Op::Indexed(op) => indexed(op),
            Op::Search(op) => search(op),
            Op::DigitHistogram(op) => histogram(op),
            Op::SparseProduct(op) => sparse_product(op),
            Op::SparseBySparse(op) => host_ops::sparse_by_sparse(op),
            Op::Custom(_) => unreachable!("no case has a kernel of its own"),
        }
        Ok(())
    }
}

fn memory(buffer: &Buffer) -> (&Mutex<Vec<u8>>, usize) {
    buffer.handle().expect("an empty buffer is never touched")
}

fn load(buffer: &Buffer, dtype: DType, at: usize) -> u64 {
    let ((memory, start), size, mut bits) = (memory(buffer), dtype.size(), [0; 8]);
    bits[..size].copy_from_slice(&memory.lock()[start + at * size..][..size]);
    u64::from_le_bytes(bits)
}

fn store(buffer: &Buffer, dtype: DType, at: usize, bits: u64) {
    let ((memory, start), size) = (memory(buffer), dtype.size());
    memory.lock()[start + at * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
}

fn position(layout: &Layout, index: &[usize]) -> usize {
    let steps = index.iter().zip(layout.strides()).map(|(&index, stride)| index as isize * stride);
    (layout.offset() as isize + steps.sum::<isize>()) as usize
}

fn element(view: View<'_>, index: &[usize]) -> u64 {
    load(view.buffer(), view.dtype(), position(view.layout(), index))
}

fn value(values: &Elementwise<'_>, index: &[usize]) -> u64 {
    let inputs = values.sources.iter().map(|source| match source.view() {
        Some(view) => element(view, index),
        None => position(source.layout(), index) as u64,
    });
    evaluate(values.function, &inputs.collect::<SmallVec<[_; 8]>>())
}

/// The index whose row-major numbers are `term` over `dims`, and `output` over the other dimensions.
fn index_of(shape: &[usize], dims: &[usize], mut output: usize, mut term: usize) -> PerDim<usize> {
    let mut index = PerDim::from_elem(0, shape.len());
    for dim in (0..shape.len()).rev() {
        let number = if dims.contains(&dim) { &mut term } else { &mut output };
        index[dim] = *number % shape[dim];
        *number /= shape[dim];
    }
    index
}

/// The numbers of outputs, and of terms in each.
fn counts(Fold { terms, dims, .. }: &Fold<'_>) -> (usize, usize) {
    let count: usize = dims.iter().map(|&dim| terms.shape[dim]).product();
    (terms.shape.iter().product::<usize>() / count, count)
}

fn left_to_right(dtype: DType, terms: impl IntoIterator<Item = u64>) -> u64 {
    terms.into_iter().fold(0, |sum, term| apply(Primitive::Add, dtype, sum, term))
}

fn map(Map { dst, values }: &Map<'_>) {
    for number in 0..dst.layout().numel() {
        let index = index_of(values.shape, &[], number, 0);
        store(dst.buffer(), dst.dtype(), position(dst.layout(), &index), value(values, &index));
    }
}

fn reduce(op: &Reduce<'_>) {
    let (Fold { dst, terms, dims, finish }, (outputs, count)) = (&op.fold, counts(&op.fold));
    let combine = |a, b| apply(op.combine, terms.function.program.result(), a, b);
    for output in 0..outputs {
        for chunk in 0..count.div_ceil(op.chunk) {
            let mut lanes = [op.neutral; 32];
            for (at, term) in (chunk * op.chunk..count).take(op.chunk).enumerate() {
                lanes[at % 32] = combine(lanes[at % 32], value(terms, &index_of(terms.shape, dims, output, term)));
            }
            let total = lanes.into_iter().fold(op.neutral, combine);
            store(dst.buffer(), dst.dtype(), chunk * outputs + output, evaluate(finish, &[total]));
        }
    }
}

fn scan(op: &Scan<'_>) {
    let (Fold { dst, terms, dims, finish }, (outputs, count)) = (&op.fold, counts(&op.fold));
    let dtype = terms.function.program.result();
    let (add, start) = (|a, b| apply(op.combine, dtype, a, b), neutral(op.combine, dtype));
    for (output, span) in (0..outputs).flat_map(|output| (0..count.div_ceil(op.span)).map(move |span| (output, span))) {
        let carry = if op.carries.bytes() > 0 { load(op.carries, dtype, span * outputs + output) } else { start };
        let mut earlier_blocks = start;
        for first in (span * op.span..count).take(op.span).step_by(32) {
            let mut running = start;
            for term in (first..count).take(32) {
                let (index, before) = (index_of(terms.shape, dims, output, term), running);
                running = add(running, value(terms, &index));
                let sum = add(add(carry, earlier_blocks), if op.gives == Sums::Exclusive { before } else { running });
                let place =
                    if op.gives == Sums::Totals { span * outputs + output } else { position(dst.layout(), &index) };
                store(dst.buffer(), dst.dtype(), place, evaluate(finish, &[sum]));
            }
            earlier_blocks = add(earlier_blocks, running);
        }
    }
}

/// A sum in the order of a reduction.
fn sum(dtype: DType, terms: &[u64]) -> u64 {
    if terms.len() > 1024 {
        return sum(dtype, &terms.chunks(1024).map(|chunk| sum(dtype, chunk)).collect::<Vec<_>>());
    }
    left_to_right(dtype, (0..32).map(|lane| left_to_right(dtype, terms.iter().copied().skip(lane).step_by(32))))
}

fn matmul(&Matmul { dst, operands: [left, right], widen, finish, is_fused }: &Matmul<'_>) {
    let (dtype, last) = (widen.program.result(), left.layout().rank() - 1);
    let (depth, outputs) = (left.layout().shape()[last], dst.layout().numel());
    for output in 0..outputs {
        let index = index_of(dst.layout().shape(), &[], output, 0);
        let factor = |operand: View<'_>, dim: usize, k| {
            let mut index = index.clone();
            index[dim] = k;
            let bits = element(operand, &index);
            if operand.dtype() == dtype { bits } else { evaluate(widen, &[bits]) }
        };
        let terms: Vec<_> = (0..depth).map(|k| [factor(left, last, k), factor(right, last - 1, k)]).collect();
        let add_term = |sum, &[a, b]: &[u64; 2]| match is_fused {
            true => fused(dtype, a, b, sum),
            false => apply(Primitive::Add, dtype, sum, apply(Primitive::Mul, dtype, a, b)),
        };
        for (number, chunk) in terms.chunks(4096).enumerate() {
            let sum = left_to_right(dtype, chunk.chunks(64).map(|block| block.iter().fold(0, add_term)));
            let place = number * outputs + position(dst.layout(), &index);
            store(dst.buffer(), dst.dtype(), place, evaluate(finish, &[sum]));
        }
    }
}

fn indexed(op: &Indexed<'_>) {
    let (shape, [dst, source]) = (op.index.layout().shape(), op.ends());
    for number in 0..op.index.layout().numel() {
        let plain = index_of(shape, &[], number, 0);
        let mut looked_up = plain.clone();
        looked_up[op.dim] = op.index.dtype().integer(element(op.index, &plain)) as usize;
        if looked_up[op.dim] < op.table.layout().shape()[op.dim] {
            let (to, from) = if op.scatters { (&looked_up, &plain) } else { (&plain, &looked_up) };
            store(dst.buffer(), dst.dtype(), position(dst.layout(), to), element(source, from));
        }
    }
}

fn search(&Search { dst, rising, first }: &Search<'_>) {
    let mut below = 0;
    for at in 0..dst.layout().numel() {
        while below < rising.layout().numel() && element(rising, &[below]) < (first + at) as u64 {
            below += 1;
        }
        store(dst.buffer(), dst.dtype(), at, below as u64);
    }
}

fn histogram(op: &DigitHistogram<'_>) {
    let (len, chunks) = (op.digits.shape[1], op.chunks());
    for row in 0..op.digits.shape[0] {
        for chunk in 0..chunks {
            let (mut counts, place) = (vec![0; op.bins], |bin| (row * op.bins + bin) * chunks + chunk);
            for at in (chunk * op.chunk..len).take(op.chunk) {
                let bin = value(&op.digits, &[row, at]) as usize % op.bins;
                if op.ranks() {
                    let rank = load(op.starts, DType::I32, place(bin)) + counts[bin];
                    store(op.dst.buffer(), DType::I32, row * len + at, rank);
                }
                counts[bin] += 1;
            }
            for bin in (0..op.bins).filter(|_| !op.ranks()) {
                store(op.dst.buffer(), DType::I32, place(bin), counts[bin]);
            }
        }
    }
}

/// The bits of the neutral element of `combine`.
fn neutral(combine: Primitive, dtype: DType) -> u64 {
    let (sign, infinity) = (1 << (dtype.bits() - 1), dtype.infinity_and_nan().map(|(infinity, _)| infinity));
    match combine {
        Primitive::Add => 0,
        Primitive::Mul => cast(1, DType::I64, dtype),
        Primitive::Min => infinity.unwrap_or(sign - 1),
        _ => sign | infinity.unwrap_or(0),
    }
}

/// Combines terms in the sparse order.
fn in_sparse_order(combine: Primitive, dtype: DType, terms: &[u64]) -> u64 {
    if terms.len() <= 16 {
        return terms.iter().fold(neutral(combine, dtype), |sum, &term| apply(combine, dtype, sum, term));
    }
    in_sparse_order(
        combine,
        dtype,
        &Vec::from_iter(terms.chunks(16).map(|block| in_sparse_order(combine, dtype, block))),
    )
}

/// Sums each row whole, whatever pieces and rounds the other backends use.
fn sparse_product(op: &SparseProduct<'_>) {
    let (dtype, pieces, shape) = (op.number(), &op.rounds[0], op.dst.layout().shape());
    let word = |buffer, at| load(buffer, DType::I32, at) as usize;
    let mut entries = vec![Vec::new(); op.rows()];
    for piece in 0..pieces.count() {
        let row = if pieces.is_split() { word(&pieces.targets.buffer, 2 * piece) } else { piece };
        entries[row].extend(word(&pieces.starts.buffer, piece)..word(&pieces.starts.buffer, piece + 1));
    }
    for output in 0..op.dst.layout().numel() {
        let index = index_of(shape, &[], output, 0);
        let term = |&entry: &usize| {
            let mut index = index.clone();
            index[op.dim] = op.entries.map_or(entry, |entries| word(entries.columns, entry));
            let factor = evaluate(op.widen, &[element(op.dense, &index)]);
            op.entries
                .filter(|entries| entries.values.bytes() > 0)
                .map_or(factor, |entries| apply(Primitive::Mul, dtype, load(entries.values, dtype, entry), factor))
        };
        let total =
            in_sparse_order(op.combine, dtype, &entries[output / op.columns()].iter().map(term).collect::<Vec<_>>());
        store(op.dst.buffer(), op.dst.dtype(), position(op.dst.layout(), &index), evaluate(op.finish, &[total]));
    }
}
