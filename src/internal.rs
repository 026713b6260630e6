//! Helpers that only the `lockstride` command may use. They are not public API, and any release may change them.

#![allow(missing_docs)]

pub use crate::base::units::{table, time};

/// Copies one tensor's storage to another's of the same size, with the driver's own copy instead of one of our kernels.
pub fn copy_by_driver(from: &crate::Tensor, to: &crate::Tensor) -> crate::Result<()> {
    let (device, [from_buffer, to_buffer]) = (from.device(), [from, to].map(|tensor| tensor.operand().buffer()));
    assert!(device == to.device() && from.dtype() == to.dtype() && !from.shares_storage(to));
    assert!(from_buffer.bytes() == to_buffer.bytes() && to_buffer.bytes() > 0 && to.dtype().size() >= 4);
    device.with_driver(|driver| driver.copy(from_buffer, to_buffer))
}

/// Writes a text file. A failed write leaves the old file intact.
pub fn save(path: &std::path::Path, text: &str) -> Result<(), String> {
    let saved = crate::base::file::replace(path, |file| std::io::Write::write_all(file, text.as_bytes()));
    saved.map_err(|why| format!("{}: {why}", path.display()))
}

/// Has a simulated device write what it counts to a file, or stop with an empty `path`. Returns whether it does so.
#[cfg_attr(any(not(feature = "cuda"), target_family = "wasm"), expect(unused_variables))]
pub fn count_to(device: &crate::Device, path: &str) -> bool {
    #[cfg(all(feature = "cuda", not(target_family = "wasm")))]
    if device.info().is_simulated {
        return crate::backends::cuda::count_on_the_simulator(path);
    }
    false
}
