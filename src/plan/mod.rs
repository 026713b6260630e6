//! From ops to the work that backends do. [`Loops`] serves every backend; `gpu` serves wgpu and CUDA.

#[cfg(any(feature = "wgpu", feature = "cuda"))]
pub(crate) mod gpu;
mod loops;

pub(crate) use loops::{Axis, Loops};
