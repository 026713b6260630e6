//! Prefetches, and non-temporal stores that bypass the caches.

pub(super) const CACHE_LINE: usize = 64;

/// Starts to load `bytes` from `start`, which may be any address.
///
/// The processor's own prefetcher starts anew in each page, and sees no pattern in short runs.
#[inline(always)]
pub(super) fn prefetch<T>(start: *const T, bytes: usize) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        let line = start.wrapping_byte_add(line * CACHE_LINE);
        // SAFETY: a prefetch never faults, and every x86-64 has it.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast())
        };
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }
}

/// Starts to load one line into the second-level cache alone. In the first, lines a power of two apart would evict each
/// other before they are read.
#[inline(always)]
pub(super) fn prefetch_to_second_level<T>(line: *const T) {
    // SAFETY: as for `prefetch`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast())
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

/// Prefetches the start of a later row, in a loop over rows of `bytes` that lie `pitch` bytes apart.
#[inline(always)]
pub(super) fn prefetch_later_row<T>(row: *const T, pitch: isize, bytes: usize) {
    // The processor follows packed rows, and the rest of a long one, by itself.
    if pitch.unsigned_abs() > bytes {
        prefetch(row.wrapping_byte_offset(pitch.wrapping_mul(4)), bytes.min(16 * CACHE_LINE));
    }
}

/// Copies `bytes` without bringing the destination into the cache, which saves reading its old contents.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`]. [`finish_streaming`] is called before anything else uses the destination.
pub(super) unsafe fn stream(to: *mut u8, from: *const u8, bytes: usize) {
    let head = to.align_offset(CACHE_LINE).min(bytes);
    let end = if cfg!(target_arch = "x86_64") { bytes - (bytes - head) % CACHE_LINE } else { head };
    // SAFETY: the caller's promise. Whole lines start on a line, and every x86-64 has these instructions.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        #[cfg(target_arch = "x86_64")]
        for line in (head..end).step_by(CACHE_LINE) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            for at in [line, line + 16, line + 32, line + 48] {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
    }
}

/// Orders this thread's calls of [`stream`] before its later writes.
pub(super) fn finish_streaming() {
    // SAFETY: every x86-64 has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}
