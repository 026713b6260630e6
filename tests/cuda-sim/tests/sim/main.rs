//! Proves that each of the simulator's checks fires, with small kernels from real NVRTC.

mod api;
mod checks;
#[path = "../../../common.rs"]
mod common;
mod instructions;
mod rig;
mod traffic;
