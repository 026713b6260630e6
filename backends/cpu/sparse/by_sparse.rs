//! Sparse × sparse, row by row with a sum for every column (Gustavson, 1978).

use std::{mem, ops::Range, slice};

use super::levels::Levels;
use crate::{
    backends::cpu::{
        Cpu,
        memory::{self, Shared},
        pool,
        totals::Sum,
    },
    base::{
        error::Result,
        host,
        numerics::{BLOCK, Number},
        seam::seam,
        sync::Mutex,
    },
    ir::{CompressedRows, SparseBySparse},
};

/// The entries and rows of the left factor in one task.
const ENTRIES_PER_TASK: usize = 512;

struct Matrix<'a, T> {
    starts: &'a [u32],
    columns: &'a [u32],
    values: &'a [T],
}

impl<'a, T> Matrix<'a, T> {
    /// # Safety
    /// The lists are written, and the values are `T`s.
    unsafe fn new(rows: CompressedRows<'a>) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                starts: memory::items(rows.starts),
                columns: memory::items(rows.entries.columns),
                values: memory::items(rows.entries.values),
            }
        }
    }

    fn row(&self, row: usize) -> Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    /// # Safety
    /// The matrix has this row.
    #[inline(always)]
    unsafe fn entries(&self, row: usize) -> Range<usize> {
        // SAFETY: the caller's promise.
        unsafe { *self.starts.get_unchecked(row) as usize..*self.starts.get_unchecked(row + 1) as usize }
    }
}

pub(in crate::backends::cpu) fn run<T: Number>(op: &SparseBySparse<'_>, cpu: &Cpu) -> Result<()> {
    seam!(path(format_args!("sparse by sparse, filling: {}", op.fills())));
    // SAFETY: earlier ops wrote all of these lists, and the values are read only if they are of the destination's dtype.
    let ([left, right], starts) =
        unsafe { (op.factors.map(|rows| Matrix::<T>::new(rows)), memory::items::<u32>(op.starts)) };
    if !op.fills() {
        let dst = memory::start::<u32>(op.dst.buffer());
        // A column's stamp is one more than the last row that had it.
        return for_rows(&left, cpu, &|| host::zeroed::<u32>(op.width), |stamps, range| {
            let (Shared(dst), stamps) = ({ dst }, &mut stamps[..]);
            for row in range {
                let (stamp, mut count) = (row as u32 + 1, 0);
                // SAFETY: each column of the left factor is a row of the right one, whose columns are below the width. The destination
                // has an i32 for each row, and this one is this task's alone.
                unsafe {
                    for &inner in &left.columns[left.row(row)] {
                        for &column in right.columns.get_unchecked(right.entries(inner as usize)) {
                            count += u32::from(mem::replace(stamps.get_unchecked_mut(column as usize), stamp) != stamp);
                        }
                    }
                    dst.add(row).write(count);
                }
            }
        });
    }
    let (dst, [rows, columns]) = (memory::start::<T>(op.dst.buffer()), op.coordinates.map(memory::start::<u32>));
    let masks = Masks::of(&right)?;
    for_rows(&left, cpu, &|| Row::new(op.width, right.columns.len()), |state, range| {
        let (Shared(dst), Shared(rows), Shared(columns)) = ({ dst }, { rows }, { columns });
        for row in range.clone() {
            // SAFETY: the counting step found as many entries in this row, and their places are this task's alone.
            let emit = move |at: usize, column: usize, sum: T| unsafe {
                rows.add(at).write(row as u32);
                columns.add(at).write(column as u32);
                dst.add(at).write(sum);
            };
            let (own, first) = (left.row(row), starts[row] as usize);
            let entries = (&left.columns[own.clone()], &left.values[own]);
            // A column gets at most one term from each entry of the left row, so a short row need not count them.
            // SAFETY: each column of the left factor is a row of the right one, whose columns are below the width.
            unsafe {
                match entries.0.len() > BLOCK {
                    true => state.multiply::<true>(entries, &right, &masks, first, emit),
                    false => state.multiply::<false>(entries, &right, &masks, first, emit),
                }
            }
        }
        let [start, end] = [range.start, range.end].map(|row| starts[row] as usize);
        // SAFETY: this task has just written them.
        let sums = unsafe { slice::from_raw_parts_mut(dst.add(start), end - start) };
        sums.iter_mut().for_each(|sum| *sum = sum.canonical());
    })
}

/// Shares the rows among the threads, each of which has a state of its own.
fn for_rows<T: Sync, S: Send>(
    left: &Matrix<'_, T>,
    cpu: &Cpu,
    state: &dyn Fn() -> Result<S>,
    work: impl Fn(&mut S, Range<usize>) + Sync,
) -> Result<()> {
    let rows = left.starts.len() - 1;
    let tasks = (left.columns.len() + rows).div_ceil(ENTRIES_PER_TASK);
    let threads = if tasks > 1 { cpu.pool.threads() } else { 1 };
    let states = (0..threads).map(|_| state().map(|state| Apart(Mutex::new(state)))).collect::<Result<Vec<_>>>()?;
    let first_row = |task: usize| {
        let (mut low, mut high) = (0, rows);
        while low < high {
            let middle = low.midpoint(high);
            if left.starts[middle] as usize + middle < task * ENTRIES_PER_TASK {
                low = middle + 1
            } else {
                high = middle
            }
        }
        low
    };
    cpu.pool
        .run(tasks, &|task| work(&mut states[pool::thread_number()].0.lock(), first_row(task)..first_row(task + 1)));
    Ok(())
}

/// Keeps the threads' states in different cache lines.
#[repr(align(128))]
struct Apart<T>(T);

/// A matrix's pattern as bits, so that one step marks up to 32 neighbouring columns.
struct Masks {
    starts: Vec<u32>,
    /// The number of a run of 32 columns, and the bits of those that the row has. The first pair is unused.
    pairs: Vec<[u32; 2]>,
}

impl Masks {
    fn of<T>(matrix: &Matrix<'_, T>) -> Result<Self> {
        let (mut starts, mut pairs, mut at) =
            (host::with_capacity(matrix.starts.len())?, host::zeroed(matrix.columns.len() + 1)?, 0);
        starts.push(1);
        for row in 0..matrix.starts.len() - 1 {
            let [mut run, mut bits] = [u32::MAX, 0];
            for &column in &matrix.columns[matrix.row(row)] {
                let is_new = mem::replace(&mut run, column / 32) != run;
                bits = std::hint::select_unpredictable(is_new, 0, bits) | 1 << (column % 32);
                at += usize::from(is_new);
                pairs[at] = [run, bits];
            }
            starts.push(at as u32 + 1);
        }
        Ok(Self { starts, pairs })
    }
}

/// One thread's state for the columns of a row. It is all zeros between rows.
struct Row<T> {
    /// The sum of each column's last block of terms.
    sums: Vec<T>,
    /// How many terms each column has had.
    counts: Vec<u32>,
    levels: Levels<T>,
    /// A bit for each column that has a term, and a bit for each word of those that is not zero.
    marks: Vec<u64>,
    words: Vec<u64>,
}

impl<T: Number> Row<T> {
    fn new(width: usize, most_terms: usize) -> Result<Self> {
        Ok(Self {
            sums: host::zeroed(width)?,
            counts: host::zeroed(width)?,
            levels: Levels::new(width, 1, most_terms, T::ZERO)?,
            marks: host::zeroed(width.div_ceil(64))?,
            // The spare words keep this short list out of another thread's cache line.
            words: host::zeroed(width.div_ceil(64 * 64) + 16)?,
        })
    }

    /// Computes the product of one row with `right`, and gives `emit` each column and its sum in rising order, numbered from `at`.
    ///
    /// # Safety
    /// Each of `inners` is a row of `right`, each column of that is below the width, and `masks` are its own.
    #[inline(never)]
    unsafe fn multiply<const IS_LONG: bool>(
        &mut self,
        (inners, factors): (&[u32], &[T]),
        right: &Matrix<'_, T>,
        masks: &Masks,
        mut at: usize,
        emit: impl Fn(usize, usize, T),
    ) {
        let (sums, counts, marks, words) =
            (&mut self.sums[..], &mut self.counts[..], &mut self.marks[..], &mut self.words[..]);
        let mut reach = [u32::MAX, 0];
        // SAFETY: the caller's promise.
        unsafe {
            for inner in inners.iter().map(|&inner| inner as usize) {
                let [start, end] = [inner, inner + 1].map(|at| *masks.starts.get_unchecked(at) as usize);
                for &[run, bits] in masks.pairs.get_unchecked(start..end) {
                    let word = run as usize / 2;
                    *marks.get_unchecked_mut(word) |= u64::from(bits) << (run % 2 * 32);
                    *words.get_unchecked_mut(word / 64) |= 1 << (word % 64);
                    reach = [reach[0].min(run), reach[1].max(run)];
                }
            }
            for (&inner, &factor) in inners.iter().zip(factors) {
                let entries = right.entries(inner as usize);
                let mut terms =
                    right.columns.get_unchecked(entries.clone()).iter().zip(right.values.get_unchecked(entries));
                // The innermost loop has no call, so that it keeps its values in registers.
                let mut add = |(&column, &value): (&u32, &T), sums: &mut [T]| {
                    let (sum, count) =
                        (sums.get_unchecked_mut(column as usize), counts.get_unchecked_mut(column as usize));
                    *sum = sum.add(factor.mul(value));
                    if IS_LONG {
                        *count += 1;
                    }
                    (IS_LONG && (*count as usize).is_multiple_of(BLOCK)).then_some([column as usize, *count as usize])
                };
                while let Some([column, count]) = terms.find_map(|term| add(term, sums)) {
                    self.levels.carry::<Sum>(column, count, slice::from_mut(&mut sums[column]));
                }
            }
            for (group, used) in
                words.iter_mut().enumerate().take(reach[1] as usize / 128 + 1).skip(reach[0] as usize / 128)
            {
                for word in set_bits(mem::take(used)).map(|bit| 64 * group + bit) {
                    for column in set_bits(mem::take(marks.get_unchecked_mut(word))).map(|bit| 64 * word + bit) {
                        let mut sum = [mem::replace(sums.get_unchecked_mut(column), T::ZERO)];
                        if IS_LONG && let count @ BLOCK.. = mem::take(counts.get_unchecked_mut(column)) as usize {
                            self.levels.finish::<Sum>(column, count, &mut sum);
                        }
                        emit(at, column, sum[0]);
                        at += 1;
                    }
                }
            }
        }
        self.levels.clear();
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}
