//! Checks that your own code gives the same bits on every layout and device.
//!
//! [`check`] does that on one machine, and [`Tensor::digest`](crate::Tensor::digest) between machines. The
//! library itself is checked by the `lockstride conform` command.

#![allow(missing_docs, missing_debug_implementations, reason = "only `check`'s items are public")]

mod case;
#[warn(missing_docs, missing_debug_implementations)]
mod check;
mod corrections;
mod digests;
mod draft;
mod expect;
mod fuzz;
mod matrix;
mod merge;
mod observe;
mod quick;
pub(crate) mod reference;
mod released;
mod replay;
mod report;
pub(crate) mod rerun;
mod sample;
mod shrink;
mod snapshot;
mod subject;
mod suites;
#[cfg(test)]
mod tests;
mod watch;

pub use self::check::{Difference, Findings, Outputs, check, check_on};

/// Items that only the `lockstride` command and the conformance page may use. They are not public API, and any release may change them.
#[doc(hidden)]
pub mod internal {
    pub use super::{
        case::{Case, Data, Failure, Located, Scope, read as read_cases},
        matrix::Matrix,
        merge::merge,
        quick::quick,
        released::released,
        report::{Agreement, Cell, Column, Comparison, FORMAT, Finding, Kind, Report, Row, read_versioned},
        rerun::unblocked,
        suites::{Suite, built_in, of_matrix},
    };
}
