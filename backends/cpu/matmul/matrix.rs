//! A strided matrix of any dtype, and its moves to and from the packed rows that the kernels take.

use super::kernels::Rows;
use crate::backends::cpu::{
    cache::{CACHE_LINE, prefetch},
    copy::copy,
    memory::with_size,
    primitives::Kernel,
    simd::Simd,
};

/// A block of an operand, or of the result.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub start: *mut u8,
    /// The bytes of an element.
    pub size: usize,
    /// The numbers of rows and columns. `strides` has the stride of each, in elements.
    pub shape: [usize; 2],
    pub strides: [isize; 2],
    /// For a narrow dtype, the cast of an operand to the working dtype, or of a result from it.
    pub cast: Option<Kernel>,
    pub simd: Simd,
}

impl Matrix {
    /// The block of at most `shape` that starts at `corner`.
    pub(super) fn block(self, corner: [usize; 2], shape: [usize; 2]) -> Self {
        let offset = corner[0] as isize * self.strides[0] + corner[1] as isize * self.strides[1];
        let shape = [0, 1].map(|dim| shape[dim].min(self.shape[dim] - corner[dim]));
        Self { start: self.start.wrapping_offset(offset * self.size as isize), shape, ..self }
    }

    pub(super) fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// Whether each row is packed.
    pub(super) fn has_packed_rows(&self) -> bool {
        self.strides[1] == 1 || self.shape[1] == 1
    }

    /// Its rows, if a kernel can use them as they lie.
    pub(super) fn in_place<T>(&self) -> Option<Rows<T>> {
        (self.cast.is_none() && self.has_packed_rows())
            .then(|| Rows { start: self.start.cast(), pitch: self.strides[0] })
    }

    /// Its rows as they lie, or else a copy of them in `room`.
    ///
    /// # Safety
    /// `T` is the working dtype, and `room` and `staging` each hold [`padded`] rows of it.
    pub(super) unsafe fn rows<T>(&self, room: *mut T, staging: *mut u8) -> Rows<T> {
        self.in_place().unwrap_or_else(|| {
            let rows = Rows { start: room, pitch: padded::<T>(self.shape[1]) as isize };
            // SAFETY: the caller's promise.
            unsafe { self.load(rows, staging) };
            rows
        })
    }

    /// Copies it to `to`, in the working dtype.
    ///
    /// # Safety
    /// `T` is the working dtype, `to` has its shape, and `staging` holds as many elements.
    pub(super) unsafe fn load<T>(&self, to: Rows<T>, staging: *mut u8) {
        let [rows, columns] = self.shape;
        // SAFETY: the caller's promise.
        unsafe {
            let Some(widen) = self.cast else { return self.transfer(to.start.cast(), to.pitch, false) };
            let (from, pitch) = if self.has_packed_rows() {
                (self.start, self.strides[0])
            } else {
                self.transfer(staging, columns as isize, false);
                (staging, columns as isize)
            };
            for row in 0..rows {
                let from = from.offset(row as isize * pitch * self.size as isize);
                widen(to.from(row, 0).start.cast(), [from; 4], columns);
            }
        }
    }

    /// Copies `from` to it, in its own dtype.
    ///
    /// # Safety
    /// As for [`load`](Self::load), and no other thread uses its elements.
    pub(super) unsafe fn store<T>(&self, from: Rows<T>, staging: *mut u8) {
        let [rows, columns] = self.shape;
        // SAFETY: the caller's promise.
        unsafe {
            let Some(narrow) = self.cast else { return self.transfer(from.start.cast(), from.pitch, true) };
            for row in 0..rows {
                narrow(staging.add(row * columns * self.size), [from.from(row, 0).start.cast(); 4], columns);
            }
            self.transfer(staging, columns as isize, true);
        }
    }

    /// Copies it to panels that are `width` columns wide and lie `step` elements apart. The last is padded with zeros.
    ///
    /// # Safety
    /// As for [`load`](Self::load), and `to` holds the panels.
    pub(super) unsafe fn pack<T: Copy>(&self, to: *mut T, width: usize, step: usize, staging: *mut u8) {
        let ([rows, columns], pitch) = (self.shape, width as isize);
        // SAFETY: the caller's promise.
        unsafe {
            let mut done = 0;
            if self.has_packed_rows() {
                done = columns / width;
                let deal = match width * size_of::<T>() {
                    32 => deal::<32>,
                    64 => deal::<64>,
                    _ => deal::<256>,
                };
                for row in 0..rows {
                    // A narrow row is widened first.
                    let from = self.block([row, 0], [1, columns]).rows::<T>(staging.cast(), staging);
                    prefetch(
                        self.start.wrapping_offset(
                            (row as isize + 4).wrapping_mul(self.strides[0]).wrapping_mul(self.size as isize),
                        ),
                        columns * self.size,
                    );
                    deal(to.add(row * width).cast(), step * size_of::<T>(), from.start.cast(), done);
                }
            }
            for panel in done..columns.div_ceil(width) {
                let (to, from) = (to.add(panel * step), self.block([0, panel * width], [rows, width]));
                if from.shape[1] < width {
                    to.write_bytes(0, rows * width);
                }
                from.load(Rows { start: to, pitch }, staging);
            }
        }
    }

    /// Copies its elements as they are to packed rows, or with `is_store` from them.
    ///
    /// # Safety
    /// `rows` has its shape.
    unsafe fn transfer(&self, rows: *mut u8, pitch: isize, is_store: bool) {
        let (across, down) = ((self.shape[1], 1, self.strides[1]), (self.shape[0], pitch, self.strides[0]));
        let loops = if across.0 < 4 && down.0 > across.0 { [down, across] } else { [across, down] };
        // SAFETY: the caller's promise.
        with_size!(self.size, T => unsafe {
            match is_store {
                true => copy::<T>(self.simd, self.start.cast(), rows.cast(), loops.map(|(len, to, from)| (len, from, to))),
                false => copy::<T>(self.simd, rows.cast(), self.start.cast(), loops),
            }
        })
    }
}

/// The pitch for packed rows of `len` elements: an odd number of cache lines, so that rows do not evict each other.
pub(super) fn padded<T>(len: usize) -> usize {
    let line = CACHE_LINE / size_of::<T>();
    (len.div_ceil(line) | 1) * line
}

/// Distributes one row over `panels` panels, which lie `step` bytes apart.
///
/// # Safety
/// All of those bytes exist.
unsafe fn deal<const BYTES: usize>(to: *mut u8, step: usize, from: *const u8, panels: usize) {
    for panel in 0..panels {
        // SAFETY: the caller's promise.
        unsafe { to.add(panel * step).copy_from_nonoverlapping(from.add(panel * BYTES), BYTES) };
    }
}
