//! A strided copy, which transposes in squares where that is faster.

use super::simd::{CACHE_LINE, prefetch};

/// The side of a square that is transposed in registers.
const SQUARE: usize = 4;

/// How many rows ahead a copy prefetches, and the most bytes of each.
const AHEAD: isize = 8;
const RUN_UP: usize = 1024;

/// Copies over two loops, the faster first, each as a size and the strides of `dst` and `src`.
///
/// # Safety
/// Every element of the loops is readable from `src` and writable from `dst`.
pub(super) unsafe fn copy<T: Copy>(
    dst: *mut T,
    src: *const T,
    loops @ [(len, to, from), (rows, row_to, row_from)]: [(usize, isize, isize); 2],
) {
    let crossed = [loops, [loops[1], loops[0]]].into_iter().find(|[(.., from), (_, to, _)]| (*from, *to) == (1, 1));
    if let Some([(len, to, _), (rows, _, row_from)]) = crossed.filter(|_| len.min(rows) >= SQUARE) {
        let [wide, high] = [len, rows].map(|size| size - size % SQUARE);
        // SAFETY: these three cover the loops.
        return unsafe {
            transpose(dst, src, [wide, high], to, row_from);
            copy(
                dst.wrapping_offset(wide as isize * to),
                src.wrapping_add(wide),
                [(high, 1, row_from), (len - wide, to, 1)],
            );
            copy(
                dst.wrapping_add(high),
                src.wrapping_offset(high as isize * row_from),
                [(len, to, 1), (rows - high, 1, row_from)],
            );
        };
    }
    for row in 0..rows as isize {
        // SAFETY: each pointer is to an element of the loops.
        unsafe {
            let (dst, src) = (dst.offset(row * row_to), src.offset(row * row_from));
            let each = |to: isize, from: isize| {
                (0..len as isize).for_each(|at| dst.offset(at * to).write(src.offset(at * from).read()))
            };
            // With constant strides, the compiler makes a vector loop of each.
            match (to, from) {
                (1, 1) => {
                    if row_from.unsigned_abs() > len {
                        prefetch(
                            src.wrapping_offset(row_from.wrapping_mul(AHEAD / 2)),
                            RUN_UP.min(len * size_of::<T>()),
                        );
                    }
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

/// `dst[column * dst_pitch + row] = src[row * src_pitch + column]`, in whole squares.
///
/// # Safety
/// As for [`copy`].
unsafe fn transpose<T: Copy>(
    dst: *mut T,
    src: *const T,
    [columns, rows]: [usize; 2],
    dst_pitch: isize,
    src_pitch: isize,
) {
    #[cfg(test)]
    crate::probe::reach(format_args!("squares of {} bytes", size_of::<T>()));
    let row_at = |row: isize, column: usize| src.wrapping_offset(row.wrapping_mul(src_pitch)).wrapping_add(column);
    for row in (0..rows as isize).step_by(SQUARE) {
        for column in (0..columns).step_by(SQUARE) {
            if (column * size_of::<T>()).is_multiple_of(CACHE_LINE) {
                (0..SQUARE as isize).for_each(|down| prefetch(row_at(row + AHEAD + down, column), 1));
            }
            // SAFETY: the square lies inside the loops.
            unsafe {
                let square =
                    std::array::from_fn(|down| row_at(row + down as isize, column).cast::<[T; SQUARE]>().read());
                for (across, turned) in (column as isize..).zip(turned(square)) {
                    dst.offset(across * dst_pitch + row).cast::<[T; SQUARE]>().write(turned);
                }
            }
        }
    }
}

#[inline(always)]
fn turned<T: Copy>(square: [[T; SQUARE]; SQUARE]) -> [[T; SQUARE]; SQUARE] {
    // The compiler would move these one by one.
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 4 {
        use std::{arch::x86_64::_MM_TRANSPOSE4_PS, mem::transmute_copy};
        // SAFETY: the sizes agree, every x86-64 has these shuffles, and they keep all bits.
        unsafe {
            let mut rows: [_; SQUARE] = transmute_copy(&square);
            let [a, b, c, d] = &mut rows;
            _MM_TRANSPOSE4_PS(a, b, c, d);
            return transmute_copy(&rows);
        }
    }
    std::array::from_fn(|column| square.map(|row| row[column]))
}
