//! Strided and sparse tensors that give the same bits on the CPU, on wgpu and on CUDA.
//!
//! Open a [`Device`], put a [`Tensor`] or a [`SparseTensor`] on it, and call methods that have
//! PyTorch's names and meanings. Work is queued, and reading a result waits for it.
//! The ops that wait have `async` forms too, which is what a browser needs.
//! [`autograd`] computes gradients, [`train`] has optimisers and checkpoints, and [`distributed`] splits tensors among processes.
//!
//! ```
//! use lockstride::{Device, SparseTensor, Tensor};
//!
//! let device = Device::best()?;
//! // [[0, 2], [3, 0]]
//! let indices = Tensor::from_slice(&[0i64, 1, 1, 0], [2, 2], &device)?;
//! let matrix = SparseTensor::from_coo(&indices, &Tensor::from_slice(&[2f32, 3.], 2, &device)?, [2, 2])?;
//!
//! let table = Tensor::from_slice(&[1f32, 10., 2., 20.], [2, 2], &device)?;
//! let column = table.select(1, 1)?; // a strided view, read in place
//! assert_eq!(matrix.matmul(&column)?.to_vec::<f32>()?, [40., 30.]);
//! # Ok::<(), lockstride::Error>(())
//! ```
//!
//! # Cargo features
//!
//! No feature but `mpi` needs a toolkit or an SDK to build. To leave out the command and its dependencies, set
//! `default-features = false` and list the features that you need.
//!
//! | Feature | Adds | Default |
//! |---|---|---|
//! | `wgpu` | [`Backend::Wgpu`] | yes |
//! | `cuda` | [`Backend::Cuda`] | yes |
//! | `conformance` | the `conformance` module, which checks your own code | yes |
//! | `cli` | the `lockstride` command | yes |
//! | `mpi` | `distributed::Group::mpi`. Building it takes an MPI library and libclang. | no |
//! | `ndarray` | `Tensor::from_ndarray` and `Tensor::to_ndarray` | no |
//! | `wgpu-31` | `interop::wgpu_31`, which shares an application's own device and buffers of that version of wgpu | no |
//!
//! # Stability
//!
//! A program that works with one release works with every later one, and gets the same bits unless a wrong result was
//! corrected. That covers the command's flags and JSON fields, and files that were saved. It does not cover the wording
//! of messages and tables, the names of the library's own kernels, the variable `LOCKSTRIDE_TILES`, or hidden items. A limit such as [`MAX_RANK`] may
//! rise.
//!
//! The only types of other crates in the API are `half` 2's [`f16`](struct@f16) and [`bf16`], `ndarray` 0.17's
//! arrays, and wgpu 31's handles.

#![warn(missing_docs, missing_debug_implementations)]

// Elements pass between the host and GPUs as bytes.
const _: () = assert!(cfg!(target_endian = "little"), "lockstride needs a little-endian target");

pub mod autograd;
#[path = "../backends/mod.rs"]
mod backends;
mod base;
#[cfg(feature = "conformance")]
pub mod conformance;
pub mod distributed;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod internal;
pub mod interop;
pub mod io;
mod ir;
pub mod kernel;
pub mod nn;
mod observe;
mod plan;
pub mod profile;
mod runtime;
mod sparse;
mod tensor;
#[cfg(test)]
mod testing;
pub mod train;

pub use backends::{Arithmetic, Backend, DeviceInfo, DeviceKind};
pub use base::{
    args::{Int, Ints, SliceBound},
    dtype::{DType, Element},
    error::{Error, ErrorKind, Result},
    layout::{Layout, MAX_RANK},
    numerics::NUMERICS_VERSION,
};
pub use half::{bf16, f16};
pub use observe::copies;
pub use runtime::{Device, MemoryStats, Recording, Ticket, defer_checks, interruptible};
pub use sparse::{Compressed, SparseTensor};
pub use tensor::{
    Factor, MatmulOptions, Tensor, Workspace,
    digest::Digest,
    expr::{Expr, Scalar, ScalarValue},
    index::{PreparedIndex, Reduce, Unique},
    random::Generator,
};

/// Runs the manual's code as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/tutorials/inference.md")]
#[doc = include_str!("../docs/tensors.md")]
#[doc = include_str!("../docs/pytorch.md")]
#[doc = include_str!("../docs/sparse.md")]
#[doc = include_str!("../docs/networks.md")]
#[doc = include_str!("../docs/training.md")]
#[doc = include_str!("../docs/distributed.md")]
#[doc = include_str!("../docs/memory.md")]
#[doc = include_str!("../docs/interop.md")]
#[doc = include_str!("../docs/replay.md")]
#[doc = include_str!("../docs/files.md")]
#[doc = include_str!("../docs/profiling.md")]
#[doc = include_str!("../docs/platforms.md")]
#[cfg_attr(feature = "conformance", doc = include_str!("../docs/conformance.md"))]
#[cfg_attr(feature = "conformance", doc = include_str!("../docs/kernels.md"))]
struct Manual;
