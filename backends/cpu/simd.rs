//! Choosing vector instructions at run time, and prefetching.

/// Runs `work`, compiled for the processor's widest vectors. It and what it calls must be `#[inline(always)]`.
///
/// The `FnOnce` bound matters: any other closure is called through a shim that is not inlined, and
/// so gets only the baseline's instructions.
#[inline(always)]
pub(super) fn vectorised(work: impl FnOnce()) {
    pulp::Arch::new().dispatch(work);
}

pub(super) const CACHE_LINE: usize = 64;

/// Starts to load `bytes` from `start`, which may be any address.
///
/// The processor's own prefetcher starts anew in each page, and sees no pattern in short runs.
#[inline(always)]
pub(super) fn prefetch<T>(start: *const T, bytes: usize) {
    for line in (0..bytes).step_by(CACHE_LINE).map(|at| start.wrapping_byte_add(at)) {
        // SAFETY: a prefetch never faults, and every x86-64 has it.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast())
        };
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }
}
