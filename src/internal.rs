//! For the `lockstride` command alone. Any release may change it.

#![allow(missing_docs)]

pub use crate::base::units::{table, time};

/// Copies the storage of one tensor to that of another of its size, with no kernel of ours.
pub fn copy_by_driver(from: &crate::Tensor, to: &crate::Tensor) -> crate::Result<()> {
    let (device, [from_buffer, to_buffer]) = (from.device(), [from, to].map(|tensor| tensor.operand().buffer()));
    assert!(device == to.device() && from.dtype() == to.dtype() && !from.shares_storage(to));
    assert!(from_buffer.bytes() == to_buffer.bytes() && to_buffer.bytes() > 0 && to.dtype().size() >= 4);
    device.with_driver(|driver| driver.copy(from_buffer, to_buffer))
}

/// A failed write leaves the old file whole.
pub fn save(path: &std::path::Path, text: &str) -> Result<(), String> {
    let saved = crate::base::file::replace(path, |file| std::io::Write::write_all(file, text.as_bytes()));
    saved.map_err(|why| format!("{}: {why}", path.display()))
}
