//! Tensors in files: Matrix Market (`.mtx`, `.mtx.gz`), NumPy and SciPy (`.npy`, `.npz`), and `.safetensors`.
//!
//! ```no_run
//! use lockstride::{DType, Device, io};
//!
//! let device = Device::best()?;
//! let matrix = io::LoadOptions::new().dtype(DType::F32).load("graph.mtx", &device)?.into_sparse()?;
//! let features = io::LoadOptions::new().key("features").load("nodes.npz", &device)?.into_dense()?;
//! io::save_npy("result.npy", &matrix.matmul(&features)?)?;
//! # Ok::<(), lockstride::Error>(())
//! ```
//!
//! Saving takes any layout on any device, and waits for that device. A file that cannot be written gives an
//! [`Io`](crate::ErrorKind::Io) error. After any error, the file that was there before is whole.

mod archive;
mod content;
mod load;
mod mtx;
mod npy;
mod npz;
mod safetensors;
mod scipy;
mod stream;

pub use self::{
    load::{LoadOptions, Loaded, load, load_all},
    mtx::{MtxOptions, Symmetry, save_mtx, save_sparse_mtx},
    npy::save_npy,
    npz::save_npz,
    safetensors::save_safetensors,
    scipy::{SparseFormat, save_sparse_npz},
};

/// The start of some text from a file, safe to print.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(100).collect::<String>())
}
