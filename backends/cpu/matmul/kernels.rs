//! The register kernels of a dense product, each written once and compiled for every instruction set.

use crate::base::seam::seam;
use crate::{
    backends::cpu::{
        cache::{CACHE_LINE, prefetch},
        simd::{Isa, Simd, with_isa},
        vector::{COLUMNS, Lane, MOST_LANES, Vector, keep_in_order},
    },
    base::numerics::MATMUL_BLOCK,
};

/// The rows of a whole register tile. Rows of two vectors leave just enough of 16 registers for the operands, and rows
/// of four vectors just enough of 32.
pub(super) const ROWS: usize = 6;

/// How many vectors of sums the kernel for inner products keeps, so that their additions overlap.
const GROUPS: usize = 2;

/// The most inner products that one kernel call computes at once.
pub(super) const MOST_INNER: usize = GROUPS * MOST_LANES;

/// Rows of unit stride, which lie `pitch` elements apart.
pub(super) struct Rows<T> {
    pub start: *mut T,
    pub pitch: isize,
}

impl<T> Clone for Rows<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Rows<T> {}

impl<T> Rows<T> {
    /// The rows from this row and column on.
    #[inline(always)]
    pub(super) fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.start.wrapping_offset((row as isize).wrapping_mul(self.pitch)).wrapping_add(column), ..self }
    }
}

/// `sums += left × right` for a few rows, and for some panels of columns that are each one register tile wide.
#[derive(Clone, Copy)]
pub(super) struct Strip<T> {
    pub left: Rows<T>,
    /// The stride of `left` from one term to the next. If it is not 1, `left` is transposed and its rows are adjacent.
    pub left_step: isize,
    /// The first panel of the right factor.
    pub right: Rows<T>,
    pub sums: Rows<T>,
    pub depth: usize,
    pub panels: usize,
    /// The elements from one panel of `right` to the next.
    pub panel_step: usize,
    /// How many elements past each row of a panel to prefetch.
    pub ahead: isize,
    pub stage: Stage,
}

/// What the sums of a [`Strip`] hold.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// The total of the blocks so far, and these terms start a new block. With `is_first` the total starts from 0,
    /// whatever is in memory. With `is_last` a NaN is made canonical at the end.
    Blocks { is_first: bool, is_last: bool },
    /// The sum of one block so far, which these terms continue.
    WithinBlock,
}

/// The operands of several inner products, of at most one block each. Both factors are contiguous along the terms.
#[derive(Clone, Copy)]
pub(super) struct Inner<T> {
    /// A row for each product. With a pitch of 0 they share one. Otherwise the rows of both factors are consecutive
    /// blocks of one long product.
    pub left: Rows<T>,
    pub right: Rows<T>,
    pub depth: usize,
}

type StripKernel<T> = unsafe fn(&Strip<T>);

/// The kernels of one instruction set, dtype and way of rounding.
#[derive(Clone, Copy)]
pub(super) struct Kernels<T> {
    pub lanes: usize,
    /// The vectors in a row of a whole register tile.
    pub vectors: usize,
    /// The kernel for a register tile of 1, 2, 4 or 6 rows and 1, 2 or 4 vectors. With 16 registers, only tiles of 1
    /// and 2 rows can have 4 vectors.
    pub strip: fn(rows: usize, vectors: usize) -> StripKernel<T>,
    /// How many inner products `inner` computes.
    pub inner_products: usize,
    pub inner: unsafe fn(Inner<T>, &mut [T; MOST_INNER]),
    /// The kernel for at most one block of a single inner product.
    pub serial: fn(&[T], &[T]) -> T,
}

/// How a product's terms are rounded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    /// The product is rounded, and then the sum.
    Twice,
    Fused,
    /// The products are exact, so both ways give the same bits.
    Either,
}

impl<T: Lane> Kernels<T> {
    pub(super) fn new(simd: Simd, rounding: Rounding) -> Self {
        with_isa!(simd, I => {
            let is_fused = rounding == Rounding::Fused || (rounding == Rounding::Either && I::HAS_FMA);
            if const { T::IS_FLOAT } && is_fused { Self::of::<I, true>() } else { Self::of::<I, false>() }
        })
    }

    fn of<I: Isa, const FUSED: bool>() -> Self {
        Self {
            lanes: I::Vector::<T>::LANES,
            vectors: I::REGISTERS / 8,
            strip: |rows, vectors| match (rows, vectors) {
                (1, 1) => strip::<I, T, FUSED, 1, 1>,
                (1, 2) => strip::<I, T, FUSED, 1, 2>,
                (1, _) => strip::<I, T, FUSED, 1, 4>,
                (2, 1) => strip::<I, T, FUSED, 2, 1>,
                (2, 2) => strip::<I, T, FUSED, 2, 2>,
                (2, _) => strip::<I, T, FUSED, 2, 4>,
                (4, 1) => strip::<I, T, FUSED, 4, 1>,
                (4, 2) => strip::<I, T, FUSED, 4, 2>,
                (4, _) if const { I::REGISTERS > 16 } => strip::<I, T, FUSED, 4, 4>,
                (ROWS, 1) => strip::<I, T, FUSED, ROWS, 1>,
                (ROWS, 2) => strip::<I, T, FUSED, ROWS, 2>,
                (ROWS, _) if const { I::REGISTERS > 16 } => strip::<I, T, FUSED, ROWS, 4>,
                _ => unreachable!("there is no tile of {rows} rows and {vectors} vectors"),
            },
            inner_products: GROUPS * <I::Transposing as Isa>::Vector::<T>::LANES,
            inner: inner::<I::Transposing, T, FUSED>,
            serial: serial::<I::Transposing, T, FUSED>,
        }
    }
}

/// # Safety
/// The strip has `R` rows and panels of `W` vectors, and no other thread uses its sums.
unsafe fn strip<I: Isa, T: Lane, const FUSED: bool, const R: usize, const W: usize>(strip: &Strip<T>) {
    seam!(path(format_args!("matmul of {R} rows and {W} vectors")));
    I::run(
        #[inline(always)]
        // SAFETY: the caller's promise.
        || unsafe { multiply::<T, I::Vector<T>, FUSED, R, W>(*strip) },
    )
}

/// Repeats `$body` for each `$row` and `$column` of a register tile. A closure might not be inlined.
macro_rules! each {
    ($row:ident in $rows:expr, $column:ident in $columns:expr => $body:expr) => {
        for $row in 0..$rows {
            for $column in 0..$columns {
                $body;
            }
        }
    };
}

/// # Safety
/// As for [`strip`].
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the numbers are places in memory too")]
unsafe fn multiply<T: Lane, V: Vector<T>, const FUSED: bool, const R: usize, const W: usize>(strip: Strip<T>) {
    let (Strip { left, left_step, depth, ahead, .. }, zero) = (strip, V::splat(T::ZERO));
    let (continues, is_first, is_last) = match strip.stage {
        Stage::Blocks { is_first, is_last } => (false, is_first, is_last),
        Stage::WithinBlock => (true, false, false),
    };
    // If the compiler saw how these are related, it would compute them from each other in the innermost loop.
    let rows: [_; R] = std::hint::black_box(std::array::from_fn(|row| left.from(row, 0).start));
    for panel in 0..strip.panels {
        let (mut right, sums) =
            (strip.right.from(0, panel * strip.panel_step), strip.sums.from(0, panel * W * V::LANES));
        let sum = |row: usize, vector: usize| sums.from(row, vector * V::LANES).start;
        // SAFETY: the caller's promise.
        unsafe {
            if is_first {
                (0..R).for_each(|row| prefetch(sum(row, 0), W * size_of::<V>()));
            }
            for term in (0..depth.div_ceil(MATMUL_BLOCK)).map(|block| block * MATMUL_BLOCK) {
                let (mut block, len) = ([[zero; W]; R], MATMUL_BLOCK.min(depth - term));
                if continues {
                    each!(row in R, vector in W => block[row][vector] = V::load(sum(row, vector)));
                }
                macro_rules! add_term {
                    ($row:ident => $left:expr, $pitch:expr) => {
                        let mut factors = [zero; W];
                        for vector in 0..W {
                            factors[vector] = V::load(right.start.add(vector * V::LANES));
                        }
                        for $row in 0..R {
                            for vector in 0..W {
                                // With a load of its own, each multiplication takes its factor straight from memory.
                                // Zen 4 needs that to keep its multipliers and its adders busy at once.
                                if V::SPLATS_OPERANDS && !FUSED {
                                    keep_in_order();
                                }
                                let factor = V::splat($left.read());
                                block[$row][vector] = block[$row][vector].add_product::<FUSED>(factor, factors[vector]);
                            }
                        }
                        right.start = right.start.wrapping_offset($pitch);
                        // Integer sums may be reordered, so the compiler would vectorise over the terms with gathers.
                        if !T::IS_FLOAT {
                            keep_in_order();
                        }
                    };
                }
                let pitch = (W * V::LANES) as isize;
                if left_step != 1 {
                    for at in term..term + len {
                        let column = left.start.offset(at as isize * left_step);
                        prefetch(column.wrapping_byte_add(2 * CACHE_LINE), 1);
                        add_term!(row => column.add(row), right.pitch);
                    }
                } else if R >= 4 && right.pitch == pitch && len == MATMUL_BLOCK {
                    // Most of a large product is here. A packed panel needs no prefetching and few other instructions.
                    for at in (0..MATMUL_BLOCK / 4).map(|four| term + 4 * four) {
                        add_term!(row => rows[row].add(at), pitch);
                        add_term!(row => rows[row].add(at + 1), pitch);
                        add_term!(row => rows[row].add(at + 2), pitch);
                        add_term!(row => rows[row].add(at + 3), pitch);
                    }
                } else {
                    for at in term..term + len {
                        prefetch(right.start.wrapping_offset(ahead), W * size_of::<V>());
                        add_term!(row => rows[row].add(at), right.pitch);
                    }
                }
                if is_first && term == 0 {
                    each!(row in R, vector in W => block[row][vector] = zero.add(block[row][vector]));
                } else if !continues {
                    each!(row in R, vector in W => block[row][vector] = V::load(sum(row, vector)).add(block[row][vector]));
                }
                if is_last && term + len == depth {
                    each!(row in R, vector in W => block[row][vector] = block[row][vector].canonical());
                }
                each!(row in R, vector in W => block[row][vector].store(sum(row, vector)));
            }
        }
    }
}

#[inline(always)]
fn add_product<I: Isa, T: Lane, const FUSED: bool>(sum: T, a: T, b: T) -> T {
    match FUSED {
        true if I::HAS_FMA => a.native_mul_add(b, sum),
        true => a.mul_add(b, sum),
        false => sum.add(a.mul(b)),
    }
}

fn serial<I: Isa, T: Lane, const FUSED: bool>(left: &[T], right: &[T]) -> T {
    I::run(
        #[inline(always)]
        || {
            let mut sum = T::ZERO;
            for (&a, &b) in left.iter().zip(right) {
                sum = add_product::<I, T, FUSED>(sum, a, b);
            }
            sum
        },
    )
}

/// Computes several inner products, one per SIMD lane, so the factors are transposed as they are loaded.
///
/// # Safety
/// Both factors have as many rows as [`Kernels::inner_products`] says.
unsafe fn inner<I: Isa, T: Lane, const FUSED: bool>(block: Inner<T>, sums: &mut [T; MOST_INNER]) {
    seam!(path(format_args!("inner products, with a shared row: {}", block.left.pitch == 0)));
    I::run(
        #[inline(always)]
        // SAFETY: the caller's promise.
        move || unsafe {
            match block.left.pitch {
                0 => add_columns::<T, I::Vector<T>, FUSED, true>(block, sums),
                _ => add_columns::<T, I::Vector<T>, FUSED, false>(block, sums),
            }
            for term in block.depth - block.depth % COLUMNS..block.depth {
                for (row, sum) in sums.iter_mut().enumerate().take(GROUPS * I::Vector::<T>::LANES) {
                    let (a, b) = (block.left.from(row, term).start.read(), block.right.from(row, term).start.read());
                    *sum = add_product::<I, T, FUSED>(*sum, a, b);
                }
            }
        },
    )
}

/// Sums the terms in whole groups of [`COLUMNS`], and leaves the rest to the caller.
///
/// # Safety
/// As for [`inner`].
#[inline(always)]
unsafe fn add_columns<T: Lane, V: Vector<T>, const FUSED: bool, const SHARED: bool>(
    Inner { left, right, depth }: Inner<T>,
    sums: &mut [T; MOST_INNER],
) {
    let mut block = [V::splat(T::ZERO); GROUPS];
    // With a constant pitch, one register addresses all rows.
    let [left, right] =
        [left, right].map(|rows| if SHARED { rows } else { Rows { pitch: MATMUL_BLOCK as isize, ..rows } });
    // SAFETY: the caller's promise.
    unsafe {
        for term in (0..depth / COLUMNS).map(|at| at * COLUMNS) {
            if !SHARED {
                let rows = GROUPS * V::LANES;
                prefetch(left.from(rows, term * rows).start, COLUMNS * rows * size_of::<T>());
                prefetch(right.from(rows, term * rows).start, COLUMNS * rows * size_of::<T>());
            }
            for (group, sum) in block.iter_mut().enumerate() {
                let (left, right) = (left.from(group * V::LANES, term), right.from(group * V::LANES, term));
                if !SHARED && !FUSED {
                    for products in V::product_columns(left.start, right.start, right.pitch) {
                        *sum = sum.add(products);
                    }
                    continue;
                }
                let b = V::load_columns(right.start, right.pitch);
                let a = if SHARED { b } else { V::load_columns(left.start, left.pitch) };
                for at in 0..COLUMNS {
                    let a = if SHARED { V::splat(left.start.add(at).read()) } else { a[at] };
                    *sum = sum.add_product::<FUSED>(a, b[at]);
                }
            }
        }
        for (group, sum) in block.into_iter().enumerate() {
            sum.store(sums.as_mut_ptr().add(group * V::LANES));
        }
    }
}
