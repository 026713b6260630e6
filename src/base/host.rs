//! Host vectors whose size the user controls: running out of memory is an error, not an abort.

use crate::base::error::{Error, Result, error};

pub(crate) fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| exhausted::<T>(len))
}

pub(crate) fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| exhausted::<T>(len))?;
    Ok(items)
}

pub(crate) fn collect<T>(source: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut items = with_capacity(source.len())?;
    items.extend(source);
    Ok(items)
}

pub(crate) fn exhausted<T>(len: usize) -> Error {
    error!(OutOfMemory, "the host cannot allocate {} bytes", len as u128 * size_of::<T>() as u128)
}

/// Fails unless the host could allocate `bytes` now. It guards code that aborts or crashes when an allocation fails.
pub(crate) fn check_room(bytes: usize) -> Result<()> {
    // The memory is never touched, so this costs only address space. `black_box` keeps the compiler from eliding it.
    with_capacity::<u8>(bytes).map(|room| drop(std::hint::black_box(room)))
}
