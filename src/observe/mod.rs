//! Tracks what a thread is doing for its user: the public call that it is in, and the copies that this call makes.
//!
//! The runtime and the tensor layers write here, so that errors, copy reports and profiles can name the user's call.

pub(crate) mod call;
pub mod copies;
