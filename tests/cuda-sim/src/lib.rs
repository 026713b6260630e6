//! A stand-in for `libcuda.so` that interprets the PTX which real NVRTC produced.
//!
//! It is test equipment: see `docs/testing.md` for what it checks and what it cannot.
//!
//! | Module | Job |
//! |---|---|
//! | [`driver`] | the C entry points |
//! | `gpu` | one device: modules, streams, launch limits and sticky faults |
//! | `graph` | kernel nodes and their dependencies |
//! | `ptx` | from a cubin or PTX text to decoded kernels |
//! | `exec` | threads, barriers, shuffles and memory traffic |
//! | `memory` | lazy pages that know who wrote and read each byte |

pub mod driver;
mod exec;
mod fault;
mod gpu;
mod graph;
mod memory;
mod ptx;
mod settings;

pub use fault::{Fault, Status};
pub use gpu::{Command, Gpu, Launch};
pub use settings::Settings;
