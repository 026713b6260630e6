//! The plainest reading of each IR op, as a backend that all others are compared with.
//!
//! It uses neither the planner nor any backend's code, and spells out the numbers of `docs/numerics.md` itself.

mod scalar;

use parking_lot::RwLock;
use smallvec::SmallVec;

use self::scalar::{apply, evaluate};
use crate::{
    backend::Executor,
    dtype::DType,
    error::Result,
    host,
    ir::{Buffer, Elementwise, Fold, Map, Matmul, Op, Primitive, Reduce, Scan, SparseProduct, View},
    layout::{Layout, PerDim},
    plan::gpu::Launch,
};

pub(super) struct Reference;

impl Executor for Reference {
    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::new(bytes, RwLock::new(host::zeroed::<u8>(bytes)?)))
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        let (memory, start) = memory(buffer);
        memory.write()[start + offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        let (memory, start) = memory(buffer);
        data.copy_from_slice(&memory.read()[start + offset..][..data.len()]);
        Ok(())
    }

    fn run(&mut self, op: &Op<'_>, _: &[Launch<'_>]) -> Result<()> {
        match op {
            Op::Map(op) => map(op),
            Op::Reduce(op) => reduce(op),
            Op::Scan(op) => scan(op),
            Op::Matmul(op) => matmul(op),
            Op::SparseProduct(op) => sparse_product(op),
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}

fn memory(buffer: &Buffer) -> (&RwLock<Vec<u8>>, usize) {
    buffer.handle().expect("an empty buffer is never touched")
}

fn load(buffer: &Buffer, dtype: DType, at: usize) -> u64 {
    let ((memory, start), size, mut bits) = (memory(buffer), dtype.size(), [0; 8]);
    bits[..size].copy_from_slice(&memory.read()[start + at * size..][..size]);
    u64::from_le_bytes(bits)
}

fn store(buffer: &Buffer, dtype: DType, at: usize, bits: u64) {
    let ((memory, start), size) = (memory(buffer), dtype.size());
    memory.write()[start + at * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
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
    for output in 0..outputs {
        for block in 0..count.div_ceil(32) {
            let carry = if count > 32 { load(op.carries, dtype, block * outputs + output) } else { 0 };
            let mut running = 0;
            for term in (block * 32..count).take(32) {
                let (index, before) = (index_of(terms.shape, dims, output, term), running);
                running = apply(Primitive::Add, dtype, running, value(terms, &index));
                let sum = apply(Primitive::Add, dtype, carry, if op.exclusive { before } else { running });
                store(dst.buffer(), dst.dtype(), position(dst.layout(), &index), evaluate(finish, &[sum]));
            }
        }
    }
}

fn matmul(&Matmul { dst, operands: [left, right], widen, finish }: &Matmul<'_>) {
    let (dtype, last) = (widen.program.result(), left.layout().rank() - 1);
    let mut shape = PerDim::from_slice(left.layout().shape());
    let depth = std::mem::replace(&mut shape[last], right.layout().shape()[last]);
    let outputs: usize = shape.iter().product();
    for output in 0..outputs {
        let factor = |operand, dim: usize, k| {
            let mut index = index_of(&shape, &[], output, 0);
            index[dim] = k;
            evaluate(widen, &[element(operand, &index)])
        };
        let term = |k| apply(Primitive::Mul, dtype, factor(left, last, k), factor(right, last - 1, k));
        let terms: Vec<_> = (0..depth).map(term).collect();
        for (number, chunk) in terms.chunks(4096).enumerate() {
            let sum = left_to_right(dtype, chunk.chunks(64).map(|block| left_to_right(dtype, block.iter().copied())));
            store(dst.buffer(), dst.dtype(), number * outputs + output, evaluate(finish, &[sum]));
        }
    }
}

/// Sums each row whole, whatever pieces and rounds the other backends use.
fn sparse_product(op: &SparseProduct<'_>) {
    fn sum(dtype: DType, terms: &[u64]) -> u64 {
        if terms.len() <= 16 {
            return left_to_right(dtype, terms.iter().copied());
        }
        sum(dtype, &terms.chunks(16).map(|block| sum(dtype, block)).collect::<Vec<_>>())
    }
    let (matrix, pieces, columns) = (op.matrix, &op.matrix.rounds[0], op.columns());
    let (dtype, [batches, rows, _]) = (matrix.dtype, matrix.shape);
    let mut entries = vec![Vec::new(); batches * rows];
    for (piece, ends) in pieces.starts.host.windows(2).enumerate() {
        entries[pieces.targets.host.get(piece).map_or(piece, |target| target.row as usize)].extend(ends[0]..ends[1]);
    }
    for (row, entries) in entries.iter().enumerate() {
        for column in 0..columns {
            let term = |&entry: &u32| {
                let inner = load(&matrix.columns, DType::I32, entry as usize) as usize;
                let factor = element(op.dense, &[row / rows, inner, column]);
                apply(Primitive::Mul, dtype, load(&matrix.values, dtype, entry as usize), factor)
            };
            store(op.out, dtype, row * columns + column, sum(dtype, &entries.iter().map(term).collect::<Vec<_>>()));
        }
    }
}
