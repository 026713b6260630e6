//! From ops to the work that backends do. [`Nest`] serves every backend; `gpu` serves wgpu and CUDA.

#[cfg_attr(
    not(any(feature = "wgpu", feature = "cuda")),
    allow(dead_code, unused_imports, reason = "no backend launches")
)]
pub(crate) mod gpu;
mod nest;

pub(crate) use nest::{Axis, Cursor, DATA, DST, EXTRA, Nest, count, locate};
