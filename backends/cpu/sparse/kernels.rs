//! The kernels of a sparse product. Each sums some pieces for a strip of columns, which stays in vector registers.

use std::ops::Range;

use crate::base::seam::seam;
use crate::{
    backends::cpu::{
        cache::prefetch,
        simd::{Baseline, Isa},
        stored::Stored,
        vector::{Lane, MOST_LANES, Vector, keep_in_order},
    },
    base::numerics::{BLOCK, Number},
    ir::Target,
};

/// How many entries ahead a wide strip prefetches the dense row.
const AHEAD: usize = 8;

/// Some pieces of one batch, and some columns. The pointers are to the first of those columns.
#[derive(Clone)]
pub(super) struct Strip<'a, T> {
    pub pieces: Range<usize>,
    pub starts: &'a [u32],
    pub targets: &'a [Target],
    /// The entries' columns and values. They are empty if term `e` is simply row `e` of `dense`.
    pub columns: &'a [u32],
    pub values: &'a [T],
    /// Row 0 of the dense operand, and its strides in elements.
    pub dense: *const u8,
    pub dense_strides: [isize; 2],
    /// The result and its strides in bytes. Rows are numbered through all batches, so this may point before the batch.
    pub out: *mut u8,
    pub out_strides: [isize; 2],
    /// Rounds or spreads sums as it stores them. It is `None` if they can be stored directly.
    pub scatter: Option<unsafe fn(*mut u8, isize, &[T])>,
    /// Slot 0 of the partial sums, and the elements in a slot.
    pub partials: *mut T,
    pub partials_pitch: usize,
    /// The columns from one vector to the next, in the kernels where that is not simply their lanes.
    pub step: usize,
    /// What a row with no term gives.
    pub neutral: T,
}

/// A kernel, the columns that it takes, and the `step` that it needs.
pub(super) struct Choice<T> {
    pub kernel: unsafe fn(&Strip<'_, T>),
    pub width: usize,
    pub step: usize,
}

/// The kernel for the next of `left` columns, of `all`. If it is wider than `left`, it overlaps the strip before.
pub(super) fn choose<I: Isa, S: Stored, const HAS_ENTRIES: bool>(
    [left, all]: [usize; 2],
    [row_stride, column_stride]: [isize; 2],
) -> Choice<S::Number> {
    let vectors = || {
        in_vectors::<I, S, HAS_ENTRIES>(left, all)
            .or_else(|| in_vectors::<I::Transposing, S, HAS_ENTRIES>(left, all))
            .or_else(|| in_vectors::<Baseline, S, HAS_ENTRIES>(left, all))
    };
    (column_stride == 1).then(vectors).flatten().unwrap_or_else(|| {
        let kernel = match left {
            1 if row_stride == 1 => sum::<Baseline, S, [S::Number; 1], 1, HAS_ENTRIES, true>,
            1 => sum::<Baseline, S, [S::Number; 1], 1, HAS_ENTRIES, false>,
            2 => sum::<Baseline, S, [S::Number; 1], 2, HAS_ENTRIES, false>,
            3 => sum::<Baseline, S, [S::Number; 1], 3, HAS_ENTRIES, false>,
            _ => sum::<Baseline, S, [S::Number; 1], 4, HAS_ENTRIES, false>,
        };
        Choice { kernel, width: left.min(4), step: 1 }
    })
}

fn in_vectors<I: Isa, S: Stored, const HAS_ENTRIES: bool>(left: usize, all: usize) -> Option<Choice<S::Number>> {
    let lanes = I::Vector::<S::Number>::LANES;
    let (kernel, width): (unsafe fn(&Strip<'_, _>), _) = match left / lanes {
        _ if all < lanes => return None,
        8.. => (sum::<I, S, I::Vector<S::Number>, 8, HAS_ENTRIES, false>, 8 * lanes),
        4.. => (sum::<I, S, I::Vector<S::Number>, 4, HAS_ENTRIES, false>, 4 * lanes),
        // The two vectors may overlap.
        _ if left > lanes => (sum::<I, S, I::Vector<S::Number>, 2, HAS_ENTRIES, false>, left.min(2 * lanes)),
        _ => (sum::<I, S, I::Vector<S::Number>, 1, HAS_ENTRIES, false>, lanes),
    };
    Some(Choice { kernel, width, step: width - lanes })
}

/// Sums `W` vectors of columns. With `IS_COLUMN`, the dense operand is one packed column.
///
/// # Safety
/// The strip's entries, rows and columns exist, and no other thread has its pieces.
unsafe fn sum<
    I: Isa,
    S: Stored,
    V: Vector<S::Number>,
    const W: usize,
    const HAS_ENTRIES: bool,
    const IS_COLUMN: bool,
>(
    strip: &Strip<'_, S::Number>,
) {
    seam!(path(format_args!("sparse strip of {W}, in vectors: {}, packed: {IS_COLUMN}", V::LANES > 1)));
    let mut strip = strip.clone();
    I::run(
        #[inline(always)]
        move || {
            // The compiler makes use of what is constant here.
            if IS_COLUMN {
                strip.dense_strides[0] = 1;
            }
            if V::LANES > 1 {
                strip.dense_strides[1] = 1;
            }
            if V::LANES == 1 || W > 2 {
                strip.step = V::LANES;
            }
            // SAFETY: the caller's promise.
            unsafe {
                match strip {
                    // A narrow strip has so little work in each row that looking for a target shows.
                    Strip { targets: [], scatter: None, .. } if W * V::LANES == 1 => {
                        Strip { targets: &[], scatter: None, ..strip }.sum_pieces::<S, V, W, HAS_ENTRIES>()
                    }
                    _ => strip.sum_pieces::<S, V, W, HAS_ENTRIES>(),
                }
            }
        },
    )
}

impl<T: Lane> Strip<'_, T> {
    /// # Safety
    /// As for [`sum`].
    #[inline(always)]
    unsafe fn sum_pieces<S: Stored<Number = T>, V: Vector<T>, const W: usize, const HAS_ENTRIES: bool>(self) {
        let zeros = [V::splat(T::ZERO); W];
        let mut at = self.starts[self.pieces.start] as usize;
        for (piece, &end) in self.pieces.clone().zip(&self.starts[self.pieces.start + 1..=self.pieces.end]) {
            let (end, mut earlier) = (end as usize, None);
            // SAFETY: the terms are the piece's own, and no other piece has its target.
            unsafe {
                if end - at > BLOCK {
                    let mut total = zeros;
                    while end - at > BLOCK {
                        total = add(total, self.block::<S, V, W, HAS_ENTRIES>(at, BLOCK));
                        at += BLOCK;
                    }
                    earlier = Some(total);
                }
                let last = self.block::<S, V, W, HAS_ENTRIES>(at, end - at);
                self.store(piece, if let Some(earlier) = earlier { add(earlier, last) } else { last });
            }
            at = end;
        }
    }

    /// The sum of up to one block of terms.
    ///
    /// # Safety
    /// They are terms of this strip.
    #[inline(always)]
    unsafe fn block<S: Stored<Number = T>, V: Vector<T>, const W: usize, const HAS_ENTRIES: bool>(
        &self,
        first: usize,
        len: usize,
    ) -> [V; W] {
        let ([row_stride, column_stride], dense) = (self.dense_strides, self.dense.cast::<S>());
        let mut sum = [V::splat(T::ZERO); W];
        // SAFETY: the caller's promise, and each entry's column was checked against the dense operand's rows.
        unsafe {
            let row = |at: usize| {
                let row = if HAS_ENTRIES { *self.columns.get_unchecked(at) as usize } else { at };
                dense.offset(row as isize * row_stride)
            };
            macro_rules! add_term {
                ($at:expr) => {
                    let (row, value) = (row($at), if HAS_ENTRIES { *self.values.get_unchecked($at) } else { T::ZERO });
                    for vector in 0..W {
                        let factor = S::load::<V>(row.offset((vector * self.step) as isize * column_stride));
                        sum[vector] = sum[vector].add(if HAS_ENTRIES { V::splat(value).mul(factor) } else { factor });
                    }
                    keep_in_order();
                };
            }
            // A short row of a narrow strip takes one jump out of written-out code, which is predicted better than a
            // loop.
            macro_rules! written_out {
                ($($at:literal)+) => {{
                    const { assert!([$($at),+].len() == BLOCK) };
                    $(
                        if len == $at {
                            return sum;
                        }
                        add_term!(first + $at);
                    )+
                }};
            }
            if W <= 2 && HAS_ENTRIES && const { size_of::<S>() > 2 } {
                written_out!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
                return sum;
            }
            let ahead = if first + BLOCK + AHEAD <= self.columns.len() { AHEAD } else { 0 };
            for at in first..first + len {
                if HAS_ENTRIES && W * V::LANES * size_of::<S>() > 64 {
                    prefetch(row(at + ahead), W * V::LANES * size_of::<S>());
                }
                add_term!(at);
            }
        }
        sum
    }

    /// # Safety
    /// No other thread has this piece.
    #[inline(always)]
    pub(super) unsafe fn store<V: Vector<T>, const W: usize>(&self, piece: usize, sums: [V; W]) {
        let [row_stride, column_stride] = self.out_strides;
        let row = |row: usize| self.out.wrapping_offset(row_stride.wrapping_mul(row as isize));
        let (place, scatter) = match self.targets.get(piece) {
            None => (row(piece), self.scatter),
            Some(&Target { row: number, slot: Target::FINAL }) => (row(number as usize), self.scatter),
            Some(&Target { slot, .. }) => {
                (self.partials.wrapping_add(slot as usize * self.partials_pitch).cast(), None)
            }
        };
        // SAFETY: the caller's promise.
        unsafe {
            let Some(scatter) = scatter else {
                for (vector, sum) in sums.into_iter().enumerate() {
                    sum.canonical().store(place.cast::<T>().add(vector * self.step));
                }
                return;
            };
            let mut packed = [[std::mem::MaybeUninit::<T>::uninit(); MOST_LANES]; W];
            let packed = packed.as_mut_ptr().cast::<T>();
            for (vector, sum) in sums.into_iter().enumerate() {
                sum.store(packed.add(vector * self.step));
            }
            scatter(place, column_stride, std::slice::from_raw_parts(packed, (W - 1) * self.step + V::LANES));
        }
    }
}

/// Rounds sums to a narrow dtype, or stores them `stride` bytes apart.
///
/// # Safety
/// As many elements are this thread's to write.
pub(super) unsafe fn scatter<S: Stored>(place: *mut u8, stride: isize, sums: &[S::Number]) {
    for (lane, &sum) in (0..).zip(sums) {
        // SAFETY: the caller's promise.
        unsafe { place.offset(lane * stride).cast::<S>().write(S::narrow(sum)) };
    }
}

#[inline(always)]
fn add<T: Number, V: Vector<T>, const W: usize>(mut sums: [V; W], terms: [V; W]) -> [V; W] {
    for vector in 0..W {
        sums[vector] = sums[vector].add(terms[vector]);
    }
    sums
}
