//! Loading and saving, which `lockstride.io` exports.

use std::path::PathBuf;

use lockstride::{
    Tensor,
    io::{self, LoadOptions, Loaded, MtxOptions, SparseFormat, Symmetry},
};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    array::Array,
    call::{Outcome, functions, raise},
    device::Choice,
    dtype::DType,
    sparse::{Either, Factor, SparseArray},
};

/// Arrays by name, which are a dict in Python.
struct Named(Vec<(String, Tensor)>);

impl FromPyObject<'_, '_> for Named {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let item = |item: PyResult<Bound<'_, PyAny>>| {
            let (name, array): (String, Py<Array>) = item?.extract()?;
            Ok((name, array.get().value().alias()))
        };
        object.call_method0("items")?.try_iter()?.map(item).collect::<PyResult<_>>().map(Self)
    }
}

impl<'py> IntoPyObject<'py> for Named {
    type Target = PyDict;
    type Output = Bound<'py, PyDict>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        pyo3::types::IntoPyDict::into_py_dict(self.0.into_iter().map(|(name, tensor)| (name, Array::from(tensor))), py)
    }
}

pub fn options(dtype: Option<DType>) -> LoadOptions {
    dtype.into_iter().fold(LoadOptions::new().widen_integers(false), |options, dtype| options.dtype(dtype.0))
}

fn either(loaded: Loaded) -> Outcome<Either> {
    match loaded {
        Loaded::Sparse(tensor) => Ok(tensor.into()),
        dense => Ok(dense.into_dense()?.into()),
    }
}

functions! {
    /// The dense or sparse array in a Matrix Market, `.npy`, `.npz` or `.safetensors` file. `key` picks one of several.
    #[pyo3(signature = (path, /, *, key = None, dtype = None, device = None))]
    fn load(path: PathBuf, key: Option<String>, dtype: Option<DType>, device: Option<Choice>) -> Either {
        either(key.into_iter().fold(options(dtype), LoadOptions::key).load(path, &Choice::or_cpu(device)?)?)
    }

    /// All arrays of an `.npz` or `.safetensors` file. `skip_unreadable` leaves out those of other types, such as texts.
    #[pyo3(signature = (path, /, *, dtype = None, device = None, skip_unreadable = false))]
    fn load_all(path: PathBuf, dtype: Option<DType>, device: Option<Choice>, skip_unreadable: bool) -> Named {
        options(dtype).skip_unreadable(skip_unreadable).load_all(path, &Choice::or_cpu(device)?).map(Named)
    }

    /// Read-only arrays on the CPU over a mapped `.safetensors` file. Nothing may change the file in place while they live.
    #[pyo3(signature = (path, /))]
    fn map_safetensors(path: PathBuf) -> Named {
        // SAFETY: as with Python's own `mmap`, the caller keeps the file as it is.
        unsafe { io::map_safetensors(path) }.map(Named)
    }

    /// Writes one array in NumPy's format. As with all saving, a failure leaves the old file intact.
    #[pyo3(signature = (path, x, /))]
    fn save_npy(path: PathBuf, x: &Array) -> () { io::save_npy(path, x.value()) }

    /// Writes a dict of arrays in NumPy's format.
    #[pyo3(signature = (path, arrays, /))]
    fn save_npz(path: PathBuf, arrays: Named) -> () { io::save_npz(path, arrays.0) }

    /// Writes a dict of arrays as safetensors.
    #[pyo3(signature = (path, arrays, /))]
    fn save_safetensors(path: PathBuf, arrays: Named) -> () { io::save_safetensors(path, arrays.0) }

    /// Writes a sparse array as `scipy.sparse.save_npz` does. `format` is `"csr"`, `"csc"` or `"coo"`.
    #[pyo3(signature = (path, x, /, *, format = "csr"))]
    fn save_sparse_npz(path: PathBuf, x: &SparseArray, format: &str) -> () {
        let format = match format {
            "csr" => SparseFormat::Csr,
            "csc" => SparseFormat::Csc,
            "coo" => SparseFormat::Coo,
            _ => raise!(PyValueError, "the format must be \"csr\", \"csc\" or \"coo\", not {format:?}"),
        };
        io::save_sparse_npz(path, x.0.value(), format)
    }

    /// Writes a dense or sparse matrix as Matrix Market. `symmetry` is `"general"`, `"symmetric"` or `"skew-symmetric"`.
    #[pyo3(signature = (path, x, /, *, symmetry = "general", pattern = false))]
    fn save_mtx(path: PathBuf, x: Factor<'_>, symmetry: &str, pattern: bool) -> () {
        let options = MtxOptions::new().pattern(pattern).symmetry(match symmetry {
            "general" => Symmetry::General,
            "symmetric" => Symmetry::Symmetric,
            "skew-symmetric" => Symmetry::SkewSymmetric,
            _ => raise!(PyValueError, "the symmetry must be \"general\", \"symmetric\" or \"skew-symmetric\", not {symmetry:?}"),
        });
        match x {
            Factor::Dense(x) => options.save(path, x.value()),
            Factor::Sparse(x) => options.save_sparse(path, x.value()),
        }
    }
}
