//! Tensors in files: Matrix Market (`.mtx`) and NumPy (`.npy`).
//!
//! ```no_run
//! use lockstride::{DType, Device, io};
//!
//! let device = Device::best()?;
//! let matrix = io::LoadOptions::new().dtype(DType::F32).load("graph.mtx", &device)?.into_sparse()?;
//! let features = io::load("features.npy", &device)?.into_dense()?;
//! io::save_npy("result.npy", &matrix.matmul(&features)?)?;
//! # Ok::<(), lockstride::Error>(())
//! ```

mod content;
mod mtx;
mod npy;

use std::{io::Write, path::Path};

use crate::{
    device::Device,
    dtype::{DType, Element, with_dtype},
    error::{Result, bail, error, named},
    file,
    sparse::SparseTensor,
    tensor::Tensor,
};

/// What a file held.
#[derive(Debug)]
#[non_exhaustive]
pub enum Loaded {
    /// From a `.npy` file, or a `.mtx` file in array format. Column-major data stays so, as a strided tensor.
    Dense(Tensor),
    /// From a `.mtx` file in coordinate format, with any symmetry expanded.
    Sparse(SparseTensor),
}

impl Loaded {
    /// The dense tensor.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if the file held a sparse one.
    pub fn into_dense(self) -> Result<Tensor> {
        named("into_dense", || match self {
            Self::Dense(tensor) => Ok(tensor),
            Self::Sparse(tensor) => bail!(Format, "the file held a sparse tensor of shape {:?}", tensor.shape()),
        })
    }

    /// The sparse tensor.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if the file held a dense one.
    pub fn into_sparse(self) -> Result<SparseTensor> {
        named("into_sparse", || match self {
            Self::Sparse(tensor) => Ok(tensor),
            Self::Dense(tensor) => bail!(Format, "the file held a dense tensor of shape {:?}", tensor.shape()),
        })
    }
}

/// How to [`load`] a file.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    dtype: Option<DType>,
}

impl LoadOptions {
    /// The defaults: keep the file's dtype. Matrix Market's `real` and `pattern` give f64, and `integer` i64.
    pub fn new() -> Self {
        Self::default()
    }

    /// Converts the values to `dtype`, before any duplicates are summed. Floats are rounded, and a
    /// value that an integer dtype cannot hold exactly is an error.
    #[must_use]
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// Reads a file, whose extension names its format.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if it cannot be read, [`Format`](crate::ErrorKind::Format) with the
    /// line and the cause if it is malformed, and [`Unsupported`](crate::ErrorKind::Unsupported) for
    /// other formats and for values such as complex numbers.
    pub fn load(&self, path: impl AsRef<Path>, device: &Device) -> Result<Loaded> {
        let path = path.as_ref();
        let load = || {
            let parse = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
                Some("mtx") => mtx::parse,
                Some("npy") => npy::parse,
                _ => bail!(Unsupported, "only .mtx and .npy files can be read"),
            };
            let content = parse(&std::fs::read(path).map_err(|why| error!(Io, "{why}"))?)?;
            let dtype = self.dtype.unwrap_or(content.dtype);
            content.convert(dtype)?.upload(device)
        };
        named("load", || load().map_err(|error| error.at(path.display())))
    }
}

/// Reads a file with the default [`LoadOptions`].
///
/// # Errors
/// As for [`LoadOptions::load`].
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Loaded> {
    LoadOptions::new().load(path, device)
}

/// Writes a tensor of any layout as a row-major `.npy` file. Waits for the device.
///
/// # Errors
/// [`Io`](crate::ErrorKind::Io) if the file cannot be written. An existing one is then left whole.
/// [`Unsupported`](crate::ErrorKind::Unsupported) for bf16, which NumPy lacks.
#[track_caller]
pub fn save_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    fn save<T: Element>(path: &Path, tensor: &Tensor) -> Result<()> {
        let (preamble, data) = (npy::preamble(T::DTYPE, tensor.shape())?, tensor.to_vec::<T>()?);
        file::replace(path, |file| file.write_all(&preamble).and_then(|()| file.write_all(T::bytes(&data))))
            .map_err(|why| error!(Io, "{}: {why}", path.display()))
    }
    named("save_npy", || with_dtype!(tensor.dtype(), T => save::<T>(path.as_ref(), tensor)))
}
