//! A strided copy, which transposes in vector registers where that is faster.

use super::{
    cache::{CACHE_LINE, prefetch_later_row, prefetch_to_second_level},
    simd::{Isa, Simd, with_isa},
    vector::{COLUMNS, Lane, Vector},
};
use crate::base::seam::seam;

/// How many cache lines ahead a transposition prefetches each row of its source.
const AHEAD: usize = 4;

/// A loop of a copy: its size, and its strides in the destination and in the source.
pub(super) type Loop = (usize, isize, isize);

/// Copies over two loops, the faster first.
///
/// # Safety
/// Every element of the loops is readable from `src` and writable from `dst`.
pub(super) unsafe fn copy<T: Copy>(simd: Simd, dst: *mut T, src: *const T, loops: [Loop; 2]) {
    let crossed = [loops, [loops[1], loops[0]]]
        .into_iter()
        .find(|&[(.., from), (_, to, row_from)]| (from, to) == (1, 1) && row_from != 0);
    // SAFETY: the caller's promise. The transposed part and the two edges cover the loops.
    unsafe {
        let Some([(len, to, _), (rows, _, row_from)]) = crossed.filter(|_| loops[0].0.min(loops[1].0) >= COLUMNS)
        else {
            return by_rows(dst, src, loops);
        };
        seam!(path(format_args!("transposition of {} bytes", size_of::<T>())));
        // Floats stand in for any element of their size, since moving them keeps all bits.
        let (sizes, pitches) = ([len, rows], [to, row_from]);
        let [wide, high] = match size_of::<T>() {
            4 => {
                with_isa!(simd, I => in_vectors::<<I as Isa>::Transposing, f32>(dst.cast(), src.cast(), sizes, pitches))
            }
            8 => {
                with_isa!(simd, I => in_vectors::<<I as Isa>::Transposing, f64>(dst.cast(), src.cast(), sizes, pitches))
            }
            _ => in_squares(dst, src, sizes, pitches),
        };
        let right = [(high, 1, row_from), (len - wide, to, 1)];
        by_rows(dst.wrapping_offset(wide as isize * to), src.wrapping_add(wide), right);
        let below = [(len, to, 1), (rows - high, 1, row_from)];
        by_rows(dst.wrapping_add(high), src.wrapping_offset(high as isize * row_from), below);
    }
}

/// # Safety
/// As for [`copy`].
unsafe fn by_rows<T: Copy>(dst: *mut T, src: *const T, [(len, to, from), (rows, row_to, row_from)]: [Loop; 2]) {
    for row in (0..rows as isize).take_while(|_| len > 0) {
        // SAFETY: each pointer is to an element of the loops.
        unsafe {
            let (dst, src) = (dst.offset(row * row_to), src.offset(row * row_from));
            let each = |to: isize, from: isize| {
                (0..len as isize).for_each(|at| dst.offset(at * to).write(src.offset(at * from).read()))
            };
            // With constant strides, the compiler makes a vector loop of each.
            match (to, from) {
                (1, 1) => {
                    prefetch_later_row(src, row_from.wrapping_mul(size_of::<T>() as isize), len * size_of::<T>());
                    dst.copy_from(src, len)
                }
                (1, -1) => each(1, -1),
                (1, 0) => {
                    let value = src.read();
                    (0..len).for_each(|at| dst.add(at).write(value));
                }
                _ => each(to, from),
            }
        }
    }
}

/// Transposes in vector registers: `dst[column * dst_pitch + row] = src[row * src_pitch + column]`. It covers the
/// columns and rows that fill whole vectors, and returns their counts. It finishes a square of cache lines at a time,
/// since lines a power of two apart evict each other.
///
/// # Safety
/// As for [`copy`].
unsafe fn in_vectors<I: Isa, T: Lane>(
    dst: *mut T,
    src: *const T,
    [columns, rows]: [usize; 2],
    [dst_pitch, src_pitch]: [isize; 2],
) -> [usize; 2] {
    let (lanes, line) = (I::Vector::<T>::LANES, CACHE_LINE / size_of::<T>());
    let [wide, high] = [columns - columns % COLUMNS, rows - rows % lanes];
    I::run(
        #[inline(always)]
        move || {
            for top in (0..high).step_by(line) {
                for left in (0..wide).step_by(line) {
                    for row in (0..line.min(high - top) / lanes).map(|at| (top + at * lanes) as isize) {
                        for row in row..row + lanes as isize {
                            prefetch_to_second_level(
                                src.wrapping_offset(row * src_pitch).wrapping_add(left + AHEAD * line),
                            );
                        }
                        for column in (0..line.min(wide - left) / COLUMNS).map(|at| (left + at * COLUMNS) as isize) {
                            // SAFETY: these rows and columns lie inside the loops.
                            unsafe {
                                let from = src.offset(row * src_pitch + column);
                                for (column, vector) in (column..).zip(I::Vector::<T>::load_columns(from, src_pitch)) {
                                    vector.store(dst.offset(column * dst_pitch + row));
                                }
                            }
                        }
                    }
                }
            }
        },
    );
    [wide, high]
}

/// [`in_vectors`] for elements of one or two bytes.
///
/// # Safety
/// As for [`copy`].
unsafe fn in_squares<T: Copy>(
    dst: *mut T,
    src: *const T,
    sizes: [usize; 2],
    [dst_pitch, src_pitch]: [isize; 2],
) -> [usize; 2] {
    let whole @ [wide, high] = sizes.map(|size| size - size % COLUMNS);
    for row in (0..high as isize).step_by(COLUMNS) {
        for column in (0..wide as isize).step_by(COLUMNS) {
            // SAFETY: the square lies inside the loops.
            unsafe {
                let square: [[T; COLUMNS]; COLUMNS] = std::array::from_fn(|down| {
                    src.offset((row + down as isize) * src_pitch + column).cast::<[T; COLUMNS]>().read()
                });
                for across in 0..COLUMNS {
                    let to = dst.offset((column + across as isize) * dst_pitch + row);
                    to.cast::<[T; COLUMNS]>().write(square.map(|row| row[across]));
                }
            }
        }
    }
    whole
}
