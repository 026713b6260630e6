//! The public loading functions, which choose a reader by the file's extension.

use std::path::Path;

use super::{
    archive::Archive,
    content::Wanted,
    mtx, npy,
    npz::Npz,
    portion::{Listed, Slices},
    quoted,
    safetensors::Safetensors,
    scipy,
    stream::{Input, Source},
};
use crate::{
    base::{
        dtype::DType,
        error::{Error, ErrorKind, Result, bail},
        portion::Portion,
    },
    observe::call::named,
    runtime::Device,
    sparse::SparseTensor,
    tensor::Tensor,
};

/// The tensor that a file held.
#[derive(Debug)]
#[non_exhaustive]
pub enum Loaded {
    /// A dense array. Column-major data keeps its order in memory, and loads as a strided tensor.
    Dense(Tensor),
    /// From SciPy's sparse `.npz`, or a `.mtx` file in coordinate format, with any symmetry expanded.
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
    dtype: Wanted,
    key: Option<String>,
    skip_unreadable: bool,
}

impl LoadOptions {
    /// The defaults: keep the file's dtype. Matrix Market's `real` and `pattern` give f64, and `integer` i64.
    ///
    /// The exceptions are i8, i16 and u16, which load as i32, and u32 and u64, which load as i64. A u64 that does not
    /// fit is an error. [`widen_integers`](Self::widen_integers) turns that off.
    pub fn new() -> Self {
        Self::default()
    }

    /// Converts the values to `dtype`, before any duplicates are summed. Floats are rounded, and a
    /// value that an integer dtype cannot hold exactly is an error.
    #[must_use]
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype.dtype = Some(dtype);
        self
    }

    /// Whether i8, i16, u16, u32 and u64 load as i32 or i64, which they do by default. With `false` they keep their dtype.
    #[must_use]
    pub fn widen_integers(mut self, widen: bool) -> Self {
        self.dtype.keeps_integers = !widen;
        self
    }

    /// Reads only the array of this name from a `.npz` or `.safetensors` file. A file of one array needs no key.
    #[must_use]
    pub fn key(mut self, name: impl Into<String>) -> Self {
        self.key = Some(name.into());
        self
    }

    /// Whether [`load_all`](Self::load_all) leaves out an array that is malformed, or that no tensor can hold, such as
    /// one of strings. Each is logged as a warning. By default such an array fails the call.
    #[must_use]
    pub fn skip_unreadable(mut self, skip: bool) -> Self {
        self.skip_unreadable = skip;
        self
    }

    /// Reads one tensor from a file, whose extension names its format.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if it cannot be read, [`Format`](crate::ErrorKind::Format) with the
    /// place and the cause if it is malformed, and [`Unsupported`](crate::ErrorKind::Unsupported) for
    /// other formats and for values such as complex numbers. [`Argument`](crate::ErrorKind::Argument),
    /// listing the file's names, if the [`key`](Self::key) is none of them, or is needed and missing.
    #[track_caller]
    pub fn load(&self, path: impl AsRef<Path>, device: &Device) -> Result<Loaded> {
        let path = path.as_ref();
        named("load", || self.one(path, &|| Source::open(path), device).map_err(|error| error.at(path.display())))
    }

    /// Reads the arrays of a `.npz` or `.safetensors` file with their names, in the order in which it lists them.
    ///
    /// # Errors
    /// As for [`load`](Self::load), and [`Argument`](crate::ErrorKind::Argument) for a file that holds one
    /// tensor without a name, as SciPy's sparse `.npz` does.
    #[track_caller]
    pub fn load_all(&self, path: impl AsRef<Path>, device: &Device) -> Result<Vec<(String, Tensor)>> {
        let path = path.as_ref();
        named("load_all", || self.all(path, &|| Source::open(path), device).map_err(|error| error.at(path.display())))
    }

    /// As [`load`](Self::load), from the content of a file with this `name`. Only its extension matters.
    ///
    /// ```
    /// # let device = lockstride::Device::best()?;
    /// let text = b"%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n";
    /// let graph = lockstride::io::LoadOptions::new().load_bytes("graph.mtx", text, &device)?.into_sparse()?;
    /// assert_eq!(graph.nnz(), 1);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn load_bytes(&self, name: &str, bytes: &[u8], device: &Device) -> Result<Loaded> {
        let open = || Ok(Source::of_bytes(bytes));
        named("load_bytes", || self.one(name.as_ref(), &open, device).map_err(|error| error.at(name)))
    }

    /// As [`load_all`](Self::load_all), from the content of a file with this `name`.
    #[track_caller]
    pub fn load_all_bytes(&self, name: &str, bytes: &[u8], device: &Device) -> Result<Vec<(String, Tensor)>> {
        let open = || Ok(Source::of_bytes(bytes));
        named("load_all_bytes", || self.all(name.as_ref(), &open, device).map_err(|error| error.at(name)))
    }

    /// One process's slices along `dim` of a dense array.
    pub(crate) fn load_slices(&self, path: &Path, dim: i128, portion: Portion, device: &Device) -> Result<Tensor> {
        let slices = Some(Slices { dim, portion, used: None });
        Self { dtype: Wanted { slices, ..self.dtype }, ..self.clone() }.load(path, device)?.into_dense()
    }

    /// One process's part of the entries of a sparse tensor.
    pub(crate) fn load_entries(&self, path: &Path, portion: Portion, device: &Device) -> Result<Listed> {
        let read = || match (Format::of(path)?, &self.key) {
            (_, Some(key)) => bail!(Argument, "a sparse tensor has no name, so it has no key {}", quoted(key)),
            (Format::Mtx, None) => mtx::read_portion(&|| Source::open(path), self.dtype.dtype, portion, device),
            (Format::Npz, None) => {
                scipy::read_portion(&mut Npz::open(Source::open(path)?)?, self.dtype, portion, device)
            }
            _ => bail!(Format, "a file of this format holds no sparse tensor"),
        };
        read().map_err(|error| error.at(path.display()))
    }

    fn one<'a>(&self, path: &Path, open: &dyn Fn() -> Result<Source<Input<'a>>>, device: &Device) -> Result<Loaded> {
        let (format, mut source) = (Format::of(path)?, open()?);
        let mut archive: Box<dyn Archive> = match (format, &self.key) {
            (Format::Mtx | Format::Npy, Some(key)) => {
                bail!(Argument, "the file holds one tensor without a name, so it has no key {}", quoted(key))
            }
            (Format::Mtx, None) if self.dtype.slices.is_some() => {
                bail!(Unsupported, "only a sparse Matrix Market file can be loaded in parts, by `ShardedSparse::load`")
            }
            (Format::Mtx, None) => return mtx::read(source, self.dtype.dtype, device),
            (Format::Npy, None) => return npy::read(source.lend(), self.dtype, device).map(Loaded::Dense),
            (Format::Npz, key) => {
                let mut npz = Npz::open(source)?;
                if let (None, Some(format)) = (key, scipy::format(&mut npz)?) {
                    if self.dtype.slices.is_some() {
                        bail!(Format, "the file holds a sparse tensor, which `ShardedSparse::load` reads");
                    }
                    return scipy::read(&mut npz, &format, self.dtype, device).map(Loaded::Sparse);
                }
                Box::new(npz)
            }
            (Format::Safetensors, _) => Box::new(Safetensors::open(source)?),
        };
        let at = archive.choose(self.key.as_deref())?;
        archive.tensor(at, self.dtype, device).map(Loaded::Dense)
    }

    fn all<'a>(
        &self,
        path: &Path,
        open: &dyn Fn() -> Result<Source<Input<'a>>>,
        device: &Device,
    ) -> Result<Vec<(String, Tensor)>> {
        let (format, source) = (Format::of(path)?, open()?);
        let mut archive: Box<dyn Archive> = match format {
            Format::Mtx | Format::Npy => bail!(Argument, "the file holds one tensor without a name; `load` reads it"),
            Format::Npz => {
                let mut npz = Npz::open(source)?;
                if self.key.is_none() && scipy::format(&mut npz)?.is_some() {
                    bail!(Argument, "the file holds one sparse tensor; `load` reads it");
                }
                Box::new(npz)
            }
            Format::Safetensors => Box::new(Safetensors::open(source)?),
        };
        let wanted = match &self.key {
            Some(key) => archive.choose(Some(key)).map(|at| at..at + 1)?,
            None => 0..archive.names().len(),
        };
        let (has_others, mut tensors) = (wanted.len() > 1, Vec::new());
        let is_unreadable = |why: &Error| {
            matches!(why.kind(), ErrorKind::Unsupported | ErrorKind::Format | ErrorKind::DType | ErrorKind::Limit)
        };
        for at in wanted {
            match archive.tensor(at, self.dtype, device) {
                Err(why) if is_unreadable(&why) && self.skip_unreadable => {
                    log::warn!("skipping in {}: {}", path.display(), why.message())
                }
                Err(why) if is_unreadable(&why) && has_others => {
                    let way_out = "`LoadOptions::skip_unreadable` gives the other arrays, and `key` one of them";
                    return Err(Error::new(why.kind(), format_args!("{}. {way_out}", why.message())));
                }
                tensor => tensors.push((archive.names()[at].clone(), tensor?)),
            }
        }
        Ok(tensors)
    }
}

/// Reads one tensor from a file, with the default [`LoadOptions`].
///
/// # Errors
/// As for [`LoadOptions::load`].
#[track_caller]
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Loaded> {
    LoadOptions::new().load(path, device)
}

/// Reads every named array of a `.npz` or `.safetensors` file, with the default [`LoadOptions`].
///
/// # Errors
/// As for [`LoadOptions::load_all`].
#[track_caller]
pub fn load_all(path: impl AsRef<Path>, device: &Device) -> Result<Vec<(String, Tensor)>> {
    LoadOptions::new().load_all(path, device)
}

enum Format {
    Mtx,
    Npy,
    Npz,
    Safetensors,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        Ok(match name.rsplit_once('.') {
            Some((_, "mtx" | "mm")) => Self::Mtx,
            Some((stem, "gz" | "bz2")) if stem.ends_with(".mtx") || stem.ends_with(".mm") => Self::Mtx,
            Some((_, "npy")) => Self::Npy,
            Some((_, "npz")) => Self::Npz,
            Some((_, "safetensors")) => Self::Safetensors,
            _ => bail!(Unsupported, "only .mtx, .mtx.gz, .mtx.bz2, .mm, .npy, .npz and .safetensors files can be read"),
        })
    }
}
