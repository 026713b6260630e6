//! Choosing vector instructions at run time.

/// Runs `work`, compiled for the processor's widest vectors. It and what it calls must be `#[inline(always)]`.
///
/// The `FnOnce` bound matters: any other closure is called through a shim that is not inlined, and
/// so gets only the baseline's instructions.
#[inline(always)]
pub(super) fn vectorised(work: impl FnOnce()) {
    pulp::Arch::new().dispatch(work);
}
