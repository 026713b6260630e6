//! A parsed file on its way to a device.

use super::Loaded;
use crate::{
    device::Device,
    dtype::{DType, with_dtype},
    error::{Result, bail},
    host,
    layout::PerDim,
    numerics::Number,
    sparse::SparseTensor,
    tensor::Tensor,
};

pub(super) struct Content {
    pub shape: PerDim<usize>,
    pub arrangement: Arrangement,
    pub values: Values,
}

pub(super) enum Arrangement {
    RowMajor,
    ColumnMajor,
    /// Row-major `[rank, entries]`.
    Coordinates(Vec<i64>),
}

pub(super) enum Values {
    I32(Vec<i32>),
    I64(Vec<i64>),
    F32(Vec<f32>),
    F64(Vec<f64>),
}

impl Content {
    pub(super) fn upload(&self, dtype: Option<DType>, device: &Device) -> Result<Loaded> {
        match &self.values {
            Values::I32(values) => self.convert(values, dtype, device, |&value| Exact::Integer(value.into())),
            Values::I64(values) => self.convert(values, dtype, device, |&value| Exact::Integer(value)),
            Values::F32(values) => self.convert(values, dtype, device, |&value| Exact::Float(value.into())),
            Values::F64(values) => self.convert(values, dtype, device, |&value| Exact::Float(value)),
        }
    }

    fn convert<S: Number>(
        &self,
        values: &[S],
        dtype: Option<DType>,
        device: &Device,
        exact: fn(&S) -> Exact,
    ) -> Result<Loaded> {
        let Some(dtype) = dtype.filter(|&dtype| dtype != S::DTYPE) else { return self.build(values, device) };
        if let Some(at) = values.iter().position(|value| !exact(value).fits(dtype)) {
            bail!(DType, "value {at} is {:?}, which {dtype} cannot hold", values[at]);
        }
        with_dtype!(dtype, T => self.build(&host::collect(values.iter().map(|value| exact(value).cast::<T>()))?, device))
    }

    fn build<T: Number>(&self, values: &[T], device: &Device) -> Result<Loaded> {
        Ok(match &self.arrangement {
            Arrangement::RowMajor => Loaded::Dense(Tensor::from_slice(values, &self.shape[..], device)?),
            Arrangement::ColumnMajor => {
                let reversed: Vec<_> = self.shape.iter().rev().copied().collect();
                let dims: Vec<_> = (0..reversed.len()).rev().collect();
                Loaded::Dense(Tensor::from_slice(values, reversed, device)?.permute(dims)?)
            }
            Arrangement::Coordinates(at) => Loaded::Sparse(SparseTensor::from_host(at, values, &self.shape, device)?),
        })
    }
}

/// A value of any dtype, without loss.
#[derive(Clone, Copy)]
enum Exact {
    Integer(i64),
    Float(f64),
}

impl Exact {
    fn fits(self, dtype: DType) -> bool {
        let limit = 1i128 << (8 * dtype.size() - 1);
        match self {
            _ if dtype.is_float() => true,
            Self::Integer(value) => (-limit..limit).contains(&value.into()),
            Self::Float(value) => value.fract() == 0.0 && (-limit..limit).contains(&(value as i128)),
        }
    }

    fn cast<T: Number>(self) -> T {
        match self {
            Self::Integer(value) => T::from_i64(value),
            Self::Float(value) => T::from_f64(value),
        }
    }
}
