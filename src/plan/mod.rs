//! From ops to the work that backends do. [`Nest`] serves every backend; `gpu` serves wgpu and CUDA.

#[cfg(any(feature = "wgpu", feature = "cuda"))]
pub(crate) mod gpu;
mod nest;

pub(crate) use nest::{Axis, Cursor, DST, EXTRA, Nest, count};
