//! Gathers, scatters, searches and histograms.

use std::slice;

use super::{
    Cpu,
    blocks::Blocks,
    copy::copy,
    memory::{self, Shared, with_size},
    strided::Reader,
};
use crate::base::seam::seam;
use crate::{
    base::dtype::DType,
    ir::{DigitHistogram, Indexed, Search},
    plan::{DATA, DST, Nest, count},
};

/// How many digits are computed at a time.
const RUN: usize = 2048;

/// A lookup may miss the cache, so it costs this many elements of a plain loop.
const LOOKUP_COST: usize = 2;

/// Up to this many bytes, one thread scatters faster than several.
const CONTENDED: usize = 1 << 20;

/// The cost of a binary search, in elements of a linear pass.
const SEARCH_COST: usize = 32;

pub(super) fn run(op: &Indexed<'_>, cpu: &Cpu) {
    with_size!(op.table.dtype().size(), T => match op.index.dtype() {
        DType::I32 => shuffle::<T, i32>(op, cpu),
        _ => shuffle::<T, i64>(op, cpu),
    })
}

fn shuffle<T: Copy + Send, I: Copy + Send + Into<i64>>(op: &Indexed<'_>, cpu: &Cpu) {
    let nest = Nest::of_indexed(op);
    let (ends, index) =
        (op.ends().map(|view| memory::start::<T>(view.buffer())), memory::start::<I>(op.index.buffer()));
    let (size, [to_step, from_step]) = (nest.inner[0].size, [DST, DATA].map(|place| nest.inner[0].strides.0[place]));
    let total = count(&nest.outer);
    // Threads that scatter elements over a small table would keep taking its cache lines from each other.
    let is_contended = op.scatters && nest.outer[0].strides.0[1] != 0 && total * size_of::<T>() <= CONTENDED;
    cpu.pool.share(total.div_ceil(if is_contended { total } else { 1 }), LOOKUP_COST, &|range| {
        let range = if is_contended { 0..total } else { range };
        let ([Shared(dst), Shared(data)], Shared(index), mut blocks) = (ends, { index }, Blocks::default());
        blocks.select(&nest.outer, nest.start, range);
        for (at, row) in blocks.rows() {
            let [to, along, from] = [DST, 1, DATA].map(|place| row.strides.0[place]);
            seam!(path(if along == 0 { "indexed by rows" } else { "indexed by elements" }));
            // SAFETY: the nest lies inside the views for every index below `size`, and no element of the destination
            // is named twice.
            unsafe {
                let (dst, index, data) = (dst.offset(at.0[DST]), index.offset(at.0[1]), data.offset(at.0[DATA]));
                let found = |number: isize| {
                    let found: i64 = index.offset(number * along).read().into();
                    ((found as u64) < size as u64).then_some(found as isize)
                };
                if along == 0 {
                    if let Some(found) = found(0) {
                        let loops = [(row.size, to, from), (1, 0, 0)];
                        copy(cpu.simd, dst.offset(found * to_step), data.offset(found * from_step), loops);
                    }
                    continue;
                }
                let each = |[to, to_step, from, from_step]: [isize; 4]| {
                    for number in 0..row.size as isize {
                        if let Some(found) = found(number) {
                            let element = data.offset(number * from + found * from_step).read();
                            dst.offset(number * to + found * to_step).write(element);
                        }
                    }
                };
                // Gathering and scattering lists are most of a sort, and constant strides halve their instructions.
                match [to, to_step, from, from_step] {
                    [1, 0, 0, 1] => each([1, 0, 0, 1]),
                    [0, 1, 1, 0] => each([0, 1, 1, 0]),
                    strides => each(strides),
                }
            }
        }
    });
}

pub(super) fn search(op: &Search<'_>, cpu: &Cpu) {
    let (dst, rising) = (memory::start::<u32>(op.dst.buffer()), memory::start::<u32>(op.rising.buffer()));
    // SAFETY: the view is packed, and nothing writes to it.
    let rising =
        unsafe { slice::from_raw_parts(rising.0.add(op.rising.layout().offset()), op.rising.layout().numel()) };
    cpu.pool.share(op.dst.layout().numel(), LOOKUP_COST, &|range| {
        let (Shared(dst), first) = ({ dst }, op.first + range.start);
        let below = |number: usize| rising.partition_point(|&item| (item as usize) < number);
        let (low, high) = (below(first), below(first + range.len() - 1));
        // SAFETY: the range is this task's alone, and its elements are given a value before they are a slice.
        let counts = unsafe {
            dst.add(range.start).write_bytes(0, range.len());
            slice::from_raw_parts_mut(dst.add(range.start), range.len())
        };
        let is_sparse = high - low > SEARCH_COST * counts.len();
        seam!(path(format_args!("binary search: {is_sparse}")));
        if is_sparse {
            return (first..).zip(counts).for_each(|(number, count)| *count = below(number) as u32);
        }
        // Each element writes its rank at the next number, and the last of equal elements wins. A running maximum then
        // fills the gaps, so no branch is needed.
        for (passed, &item) in (low as u32 + 1..).zip(&rising[low..high]) {
            counts[item as usize + 1 - first] = passed;
        }
        counts.iter_mut().fold(low as u32, |before, count| {
            *count = before.max(*count);
            *count
        });
    });
}

pub(super) fn histogram(op: &DigitHistogram<'_>, cpu: &Cpu) {
    let (nest, chunks, len) = (Nest::of_histogram(op), op.chunks(), op.digits.shape[1]);
    // SAFETY: an earlier op wrote all of them.
    let (dst, starts) = (memory::start::<u32>(op.dst.buffer()), unsafe { memory::items::<u32>(op.starts) });
    cpu.pool.share(op.digits.shape[0] * chunks, op.chunk.min(len), &|items| {
        let mut reader = Reader::new(op.digits, RUN.min(len), cpu.simd);
        let (Shared(dst), mut counters) = ({ dst }, vec![0u32; op.bins]);
        let mask = counters.len() - 1;
        for item in items {
            let (row, chunk) = (item / chunks, item % chunks);
            let place = |bin: usize| (row * op.bins + bin) * chunks + chunk;
            (0..).zip(&mut counters).for_each(|(bin, counter)| *counter = starts.get(place(bin)).copied().unwrap_or(0));
            let (start, end) = (nest.start.step(nest.outer[0].strides, row), len.min((chunk + 1) * op.chunk));
            for first in (chunk * op.chunk..end).step_by(RUN) {
                let run = first..end.min(first + RUN);
                // SAFETY: the run lies inside the sources, which nothing writes, and the digits are i32.
                let digits: &[u32] = unsafe { reader.read(&nest.inner, start, run.clone()) };
                if !op.ranks() {
                    digits.iter().for_each(|&digit| counters[digit as usize & mask] += 1);
                    continue;
                }
                for (at, &digit) in run.zip(digits) {
                    let counter = &mut counters[digit as usize & mask];
                    // SAFETY: this chunk's ranks are this task's alone.
                    unsafe { dst.add(row * len + at).write(*counter) };
                    *counter += 1;
                }
            }
            if !op.ranks() {
                // SAFETY: so are its counts.
                (0..).zip(&counters).for_each(|(bin, &count)| unsafe { dst.add(place(bin)).write(count) });
            }
        }
    });
}
