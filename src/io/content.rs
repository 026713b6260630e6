//! A parsed file on its way to a device.

use super::Loaded;
use crate::{
    device::Device,
    dtype::DType,
    error::Result,
    host,
    layout::{Layout, PerDim},
    literal::{self, Literal},
    sparse::SparseTensor,
    tensor::Tensor,
};

pub(super) struct Content {
    pub shape: PerDim<usize>,
    pub arrangement: Arrangement,
    pub dtype: DType,
    pub values: Vec<u8>,
}

pub(super) enum Arrangement {
    RowMajor,
    ColumnMajor,
    /// Row-major `[rank, entries]`.
    Coordinates(Vec<i64>),
}

impl Content {
    pub(super) fn convert(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self);
        }
        let mut values = host::with_capacity(self.values.len() / self.dtype.size() * dtype.size())?;
        for (at, value) in self.values.chunks_exact(self.dtype.size()).enumerate() {
            let bits = Literal::from_bits(literal::bits_of(value), self.dtype).to_bits(dtype);
            values.extend(&bits.map_err(|error| error.at(format_args!("value {at}")))?.to_le_bytes()[..dtype.size()]);
        }
        Ok(Self { dtype, values, ..self })
    }

    pub(super) fn upload(self, device: &Device) -> Result<Loaded> {
        let layout = match &self.arrangement {
            Arrangement::RowMajor => Layout::of(&self.shape)?,
            Arrangement::ColumnMajor => {
                let reversed: PerDim<_> = self.shape.iter().rev().copied().collect();
                Layout::of(&reversed)?.permute(&(0..reversed.len() as i128).rev().collect::<PerDim<_>>())?
            }
            Arrangement::Coordinates(coordinates) => {
                let count = self.values.len() / self.dtype.size();
                let indices = Tensor::from_slice(coordinates, [self.shape.len(), count], device)?;
                let values =
                    Tensor::from_buffer(device.upload(&self.values)?, Layout::of(&[count])?, self.dtype, device);
                return SparseTensor::from_coo(&indices, &values, &self.shape[..]).map(Loaded::Sparse);
            }
        };
        Ok(Loaded::Dense(Tensor::from_buffer(device.upload(&self.values)?, layout, self.dtype, device)))
    }
}
