//! Tensors in files: Matrix Market (`.mtx` or `.mm`, also with `.gz` or `.bz2`), NumPy and SciPy (`.npy`, `.npz`), and `.safetensors`.
//!
//! ```
//! use lockstride::{DType, Device, io};
//!
//! let (device, folder) = (Device::best()?, tempfile::tempdir()?);
//! let (mtx, npy) = (folder.path().join("graph.mtx"), folder.path().join("degrees.npy"));
//! std::fs::write(&mtx, "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 1\n")?;
//!
//! let graph = io::LoadOptions::new().dtype(DType::F32).load(mtx, &device)?.into_sparse()?;
//! io::save_npy(&npy, &graph.sum(1, false)?)?;
//! assert_eq!(io::load(npy, &device)?.into_dense()?.to_vec::<f32>()?, [2., 1., 1.]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Saving takes any layout on any device, and waits for that device. A file that cannot be written gives an
//! [`Io`](crate::ErrorKind::Io) error. After any error, the file that was there before is intact.

mod archive;
mod content;
mod error_latch;
mod load;
mod mtx;
mod npy;
mod npz;
mod portion;
mod safetensors;
mod scipy;
mod stream;
mod upload;

pub use self::{
    load::{LoadOptions, Loaded, load, load_all},
    mtx::{MtxOptions, Symmetry, save_mtx, save_sparse_mtx},
    npy::save_npy,
    npz::save_npz,
    safetensors::{map_safetensors, save_safetensors},
    scipy::{SparseFormat, save_sparse_npz},
};

pub(crate) use self::safetensors::{Notes, load_with_notes, save_with_notes};

/// The start of some text from a file, safe to print.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(100).collect::<String>())
}
