//! The ops of the case format, each mapped to the public API.

use std::path::{Path, PathBuf};

use lockstride::{
    DType, Device, SparseTensor, Tensor,
    io::{LoadOptions, Loaded},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{case::Failure, json};

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Op {
    Tensor { dtype: String, shape: Vec<i64>, data: Vec<Value> },
    Full { dtype: String, shape: Vec<i64>, value: Value },
    Arange { dtype: String, end: i64 },
    Load { path: PathBuf, dtype: Option<String>, key: Option<String> },
    View { x: String, shape: Vec<i64> },
    Reshape { x: String, shape: Vec<i64> },
    Expand { x: String, shape: Vec<i64> },
    Contiguous { x: String },
    Clone { x: String },
    Transpose { x: String, dim0: i64, dim1: i64 },
    Permute { x: String, dims: Vec<i64> },
    Movedim { x: String, source: Dims, destination: Dims },
    Narrow { x: String, dim: i64, start: i64, length: i64 },
    Slice { x: String, dim: i64, start: Option<isize>, end: Option<isize>, step: Option<i64> },
    Select { x: String, dim: i64, at: i64 },
    Squeeze { x: String, dim: Dims },
    Unsqueeze { x: String, dim: i64 },
    Flatten { x: String, start_dim: i64, end_dim: i64 },
    Diagonal { x: String, offset: i64, dim1: i64, dim2: i64 },
    Unfold { x: String, dim: i64, size: i64, step: i64 },
    AsStrided { x: String, shape: Vec<i64>, strides: Vec<i64>, offset: i64 },
    SparseCoo { indices: String, values: String, shape: Vec<i64> },
    Coalesce { x: String },
    Indices { x: String },
    Values { x: String },
    Bmm { x: String, y: String },
    Matmul { x: String, y: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a dimension or a list of dimensions")]
pub enum Dims {
    One(i64),
    Many(Vec<i64>),
}

impl Dims {
    fn list(&self) -> &[i64] {
        match self {
            Self::One(dim) => std::slice::from_ref(dim),
            Self::Many(dims) => dims,
        }
    }
}

pub enum Item {
    Dense(Tensor),
    Sparse(SparseTensor),
}

/// The values that a case has named so far, in order.
pub struct Scope<'a> {
    pub device: &'a Device,
    /// Where the case file lies.
    pub folder: &'a Path,
    pub items: Vec<(String, Item)>,
}

impl Scope<'_> {
    fn item(&self, name: &str) -> Result<&Item, Failure> {
        let found = self.items.iter().rfind(|(known, _)| known == name);
        found.map(|(_, item)| item).ok_or_else(|| Failure::case(format!("no earlier step defines `{name}`")))
    }

    pub fn dense(&self, name: &str) -> Result<&Tensor, Failure> {
        match self.item(name)? {
            Item::Dense(tensor) => Ok(tensor),
            Item::Sparse(_) => Err(Failure::case(format!("`{name}` is sparse, and a dense tensor is needed"))),
        }
    }

    fn sparse(&self, name: &str) -> Result<&SparseTensor, Failure> {
        match self.item(name)? {
            Item::Sparse(tensor) => Ok(tensor),
            Item::Dense(_) => Err(Failure::case(format!("`{name}` is dense, and a sparse tensor is needed"))),
        }
    }

    pub fn apply(&self, op: &Op) -> Result<Item, Failure> {
        let device = self.device;
        Ok(Item::Dense(match op {
            Op::Tensor { dtype, shape, data } => json::tensor(data, shape, dtype.parse()?, device)?,
            Op::Full { dtype, shape, value } => json::full(value, shape, dtype.parse()?, device)?,
            Op::Arange { dtype, end } => Tensor::arange(*end, dtype.parse()?, device)?,
            Op::Load { path, dtype, key } => return self.load(path, dtype.as_deref(), key.as_deref()),
            Op::View { x, shape } => self.dense(x)?.view(shape)?,
            Op::Reshape { x, shape } => self.dense(x)?.reshape(shape)?,
            Op::Expand { x, shape } => self.dense(x)?.expand(shape)?,
            Op::Contiguous { x } => self.dense(x)?.contiguous()?,
            Op::Clone { x } => self.dense(x)?.copy()?,
            Op::Transpose { x, dim0, dim1 } => match self.item(x)? {
                Item::Dense(x) => x.transpose(*dim0, *dim1)?,
                Item::Sparse(x) => return Ok(Item::Sparse(x.transpose(*dim0, *dim1)?)),
            },
            Op::Permute { x, dims } => self.dense(x)?.permute(dims)?,
            Op::Movedim { x, source, destination } => self.dense(x)?.movedim(source.list(), destination.list())?,
            Op::Narrow { x, dim, start, length } => self.dense(x)?.narrow(*dim, *start, *length)?,
            Op::Slice { x, dim, start, end, step } => self.dense(x)?.slice(*dim, *start, *end, step.unwrap_or(1))?,
            Op::Select { x, dim, at } => self.dense(x)?.select(*dim, *at)?,
            Op::Squeeze { x, dim } => self.dense(x)?.squeeze(dim.list())?,
            Op::Unsqueeze { x, dim } => self.dense(x)?.unsqueeze(*dim)?,
            Op::Flatten { x, start_dim, end_dim } => self.dense(x)?.flatten(*start_dim, *end_dim)?,
            Op::Diagonal { x, offset, dim1, dim2 } => self.dense(x)?.diagonal(*offset, *dim1, *dim2)?,
            Op::Unfold { x, dim, size, step } => self.dense(x)?.unfold(*dim, *size, *step)?,
            Op::AsStrided { x, shape, strides, offset } => self.dense(x)?.as_strided(shape, strides, *offset)?,
            Op::SparseCoo { indices, values, shape } => {
                return Ok(Item::Sparse(SparseTensor::from_coo(self.dense(indices)?, self.dense(values)?, shape)?));
            }
            // A sparse tensor is coalesced when it is built.
            Op::Coalesce { x } => return Ok(Item::Sparse(self.sparse(x)?.clone())),
            Op::Indices { x } => self.sparse(x)?.indices()?,
            Op::Values { x } => self.sparse(x)?.values()?,
            Op::Bmm { x, y } => self.sparse(x)?.bmm(self.dense(y)?)?,
            Op::Matmul { x, y } => self.sparse(x)?.matmul(self.dense(y)?)?,
        }))
    }

    fn load(&self, path: &Path, dtype: Option<&str>, key: Option<&str>) -> Result<Item, Failure> {
        let mut options = LoadOptions::new();
        if let Some(dtype) = dtype {
            options = options.dtype(dtype.parse::<DType>()?);
        }
        match (options.load(self.folder.join(path), self.device)?, key) {
            (_, Some(key)) => {
                Err(Failure::case(format!("{} holds one tensor, so it has no key `{key}`", path.display())))
            }
            (Loaded::Sparse(tensor), None) => Ok(Item::Sparse(tensor)),
            (other, None) => Ok(Item::Dense(other.into_dense()?)),
        }
    }
}
