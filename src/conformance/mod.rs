//! Checks that your own code gives the same bits on every layout and device.
//!
//! [`check`] does that on one machine, and [`Tensor::digest`](crate::Tensor::digest) between machines. The
//! library itself is checked by the `lockstride conform` command.

#![allow(missing_docs, missing_debug_implementations, reason = "only `check`'s items are public")]

mod case;
#[warn(missing_docs, missing_debug_implementations)]
mod check;
mod digests;
mod draft;
mod expect;
mod fuzz;
mod matrix;
mod observe;
mod reference;
mod report;
mod sample;
mod shrink;
mod snapshot;
mod subject;
mod suites;
#[cfg(test)]
mod tests;
mod watch;

pub use self::check::{Difference, Findings, Outputs, check, check_on};

/// For the `lockstride` command alone. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use super::{
        case::{Case, Data, Failure, Located, Scope, read as read_cases},
        matrix::Matrix,
        report::{Agreement, Cell, Column, Comparison, FORMAT, Finding, Report, Row, read_versioned},
        suites::{Suite, built_in, of_matrix},
    };

    pub use crate::units::{table, time};

    pub fn is_simulated(device: &crate::Device) -> bool {
        device.info().is_simulated()
    }

    /// Copies the storage of one tensor to that of another of its size, with no kernel of ours.
    pub fn copy_by_driver(from: &crate::Tensor, to: &crate::Tensor) -> crate::Result<()> {
        let (device, [from_buffer, to_buffer]) = (from.device(), [from, to].map(|tensor| tensor.operand().buffer()));
        assert!(device == to.device() && from.dtype() == to.dtype() && !from.shares_storage(to));
        assert!(from_buffer.bytes() == to_buffer.bytes() && to_buffer.bytes() > 0 && to.dtype().size() >= 4);
        device.executing(|executor| executor.copy(from_buffer, to_buffer))
    }

    /// A failed write leaves the old file whole.
    pub fn save(path: &std::path::Path, text: &str) -> Result<(), String> {
        let saved = crate::file::replace(path, |file| std::io::Write::write_all(file, text.as_bytes()));
        saved.map_err(|why| format!("{}: {why}", path.display()))
    }
}
