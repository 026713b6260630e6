//! Sparse × sparse, row by row with a sum for every column (Gustavson, 1978).

use std::ops::Range;

use crate::{
    backends::cpu::{
        Cpu,
        memory::{self, Shared},
        pool,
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

/// The entries of the left factor in one task.
const ENTRIES_PER_TASK: usize = 1024;

/// The levels of the sparse summation order above the first, for up to 2^31 terms.
const LEVELS: usize = 7;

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
}

/// One thread's state for the columns of a row. It is all zeros between rows, except `counts` while counting.
struct Row<T> {
    /// The sum of each column's last block of terms.
    sums: Vec<T>,
    /// How many terms each column has had. While counting, one more than the last row that had the column.
    counts: Vec<u32>,
    /// For each column with a whole block, one more than its place in `earlier`.
    places: Vec<u32>,
    /// The unfinished sum at each higher level of the order.
    earlier: Vec<[T; LEVELS]>,
    /// A bit for each column that has a term, and a bit for each word of those that is not zero.
    marks: Vec<u64>,
    words: Vec<u64>,
}

pub(in crate::backends::cpu) fn run<T: Number>(op: &SparseBySparse<'_>, cpu: &Cpu) -> Result<()> {
    seam!(path(format_args!("sparse by sparse, filling: {}", op.fills())));
    // SAFETY: earlier ops wrote all of these lists, and the values are read only if they are of the destination's dtype.
    let ([left, right], starts) =
        unsafe { (op.factors.map(|rows| Matrix::<T>::new(rows)), memory::items::<u32>(op.starts)) };
    let (dst, columns) = (memory::start::<T>(op.dst.buffer()), memory::start::<u32>(op.columns));
    let tasks = (left.columns.len() + op.rows()).div_ceil(ENTRIES_PER_TASK);
    let mut states = Vec::new();
    for _ in 0..if tasks > 1 { cpu.pool.threads() } else { 1 } {
        states.push(Mutex::new(Row::<T>::new(op.width, op.fills())?));
    }
    let first_row = |task: usize| {
        let (mut low, mut high) = (0, op.rows());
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
    cpu.pool.run(tasks, &|task| {
        let (mut state, Shared(dst), Shared(columns)) = (states[pool::thread_number()].lock(), { dst }, { columns });
        for row in first_row(task)..first_row(task + 1) {
            let Some(&first) = starts.get(row) else {
                // SAFETY: the destination has an i32 for each row, and this one is this task's alone.
                unsafe { dst.cast::<u32>().add(row).write(state.count(row, &left, &right)) };
                continue;
            };
            let mut at = first as usize;
            state.multiply(row, &left, &right, |column, sum| {
                // SAFETY: the counting step found as many entries in this row, and their places are this task's alone.
                unsafe { (columns.add(at).write(column as u32), dst.add(at).write(sum.canonical())) };
                at += 1;
            });
        }
    });
    Ok(())
}

impl<T: Number> Row<T> {
    fn new(width: usize, fills: bool) -> Result<Self> {
        let len = if fills { width } else { 0 };
        Ok(Self {
            sums: host::zeroed(len)?,
            counts: host::zeroed(width)?,
            places: host::zeroed(len)?,
            earlier: Vec::new(),
            marks: host::zeroed(len.div_ceil(64))?,
            words: host::zeroed(len.div_ceil(64 * 64))?,
        })
    }

    /// The number of entries in one row of the product.
    fn count(&mut self, row: usize, left: &Matrix<'_, T>, right: &Matrix<'_, T>) -> u32 {
        let (stamp, stamps, mut count) = (row as u32 + 1, &mut self.counts[..], 0);
        for &inner in &left.columns[left.row(row)] {
            for &column in &right.columns[right.row(inner as usize)] {
                count += u32::from(std::mem::replace(&mut stamps[column as usize], stamp) != stamp);
            }
        }
        count
    }

    /// Computes one row of the product, and gives `emit` each column and its sum in rising order.
    fn multiply(&mut self, row: usize, left: &Matrix<'_, T>, right: &Matrix<'_, T>, mut emit: impl FnMut(usize, T)) {
        let (own, mut reach) = (left.row(row), [usize::MAX, 0]);
        // A column gets at most one term from each entry of the left row, so a short row need not count them.
        let is_long = own.len() > BLOCK;
        for (&inner, &factor) in left.columns[own.clone()].iter().zip(&left.values[own]) {
            let entries = right.row(inner as usize);
            let (columns, values) = (&right.columns[entries.clone()], &right.values[entries]);
            let (Some(&first), Some(&last)) = (columns.first(), columns.last()) else { continue };
            reach = [reach[0].min(first as usize), reach[1].max(last as usize)];
            for (&column, &value) in columns.iter().zip(values) {
                let (column, word) = (column as usize, column as usize / 64);
                self.words[word / 64] |= 1 << (word % 64);
                self.marks[word] |= 1 << (column % 64);
                self.sums[column] = self.sums[column].add(factor.mul(value));
                if is_long {
                    self.counts[column] += 1;
                    if (self.counts[column] as usize).is_multiple_of(BLOCK) {
                        self.close_block(column);
                    }
                }
            }
        }
        for group in reach[0] / (64 * 64)..=reach[1] / (64 * 64) {
            for word in set_bits(std::mem::take(&mut self.words[group])).map(|bit| 64 * group + bit) {
                for column in set_bits(std::mem::take(&mut self.marks[word])).map(|bit| 64 * word + bit) {
                    let mut sum = std::mem::replace(&mut self.sums[column], T::ZERO);
                    if is_long && std::mem::take(&mut self.counts[column]) as usize >= BLOCK {
                        let levels = &self.earlier[std::mem::take(&mut self.places[column]) as usize - 1];
                        sum = levels.iter().fold(sum, |last, &level| level.add(last));
                    }
                    emit(column, sum);
                }
            }
        }
        self.earlier.clear();
    }

    /// Adds a column's whole block to the level above, and that level to the next if it is then whole too.
    #[inline(never)]
    fn close_block(&mut self, column: usize) {
        if self.places[column] == 0 {
            self.earlier.push([T::ZERO; LEVELS]);
            self.places[column] = self.earlier.len() as u32;
        }
        let (mut sum, mut blocks) =
            (std::mem::replace(&mut self.sums[column], T::ZERO), self.counts[column] as usize / BLOCK);
        for level in &mut self.earlier[self.places[column] as usize - 1] {
            *level = level.add(sum);
            if !blocks.is_multiple_of(BLOCK) {
                break;
            }
            (sum, blocks) = (std::mem::replace(level, T::ZERO), blocks / BLOCK);
        }
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}
