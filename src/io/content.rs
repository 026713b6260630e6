//! Holds a dense array on the host between a file and a device, and converts its dtype. Every format uses it.

use std::{fmt, io::Write};

use crate::{
    base::{
        dtype::{DType, Element, with_dtype},
        error::{Error, Result, bail},
        host,
        layout::{Layout, PerDim},
        literal::{self, Literal},
    },
    runtime::Device,
    tensor::Tensor,
};

/// The type of the elements in a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stored {
    Own(DType),
    I8,
    I16,
    U16,
    U32,
    U64,
}

impl Stored {
    pub(super) fn size(self) -> usize {
        match self {
            Self::Own(dtype) => dtype.size(),
            Self::I8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::U32 => 4,
            Self::U64 => 8,
        }
    }

    /// The dtype that it loads as, unless the user names one.
    pub(super) fn dtype(self) -> DType {
        match self {
            Self::Own(dtype) => dtype,
            Self::I8 | Self::I16 | Self::U16 => DType::I32,
            Self::U32 | Self::U64 => DType::I64,
        }
    }

    pub(super) fn value(self, element: &[u8]) -> Literal {
        let bits = literal::bits_of(element);
        match self {
            Self::Own(dtype) => Literal::from_bits(bits, dtype),
            Self::I8 => Literal::Integer((bits as i8).into()),
            Self::I16 => Literal::Integer((bits as i16).into()),
            Self::U16 | Self::U32 | Self::U64 => Literal::Integer(bits.into()),
        }
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(dtype) => dtype.fmt(f),
            Self::I8 | Self::I16 => write!(f, "i{}", 8 * self.size()),
            Self::U16 | Self::U32 | Self::U64 => write!(f, "u{}", 8 * self.size()),
        }
    }
}

/// A dense array as a file holds it.
pub(super) struct Content {
    pub shape: PerDim<usize>,
    pub column_major: bool,
    pub stored: Stored,
    /// The elements, little-endian. There are exactly as many as the shape needs.
    pub bytes: Vec<u8>,
}

impl Content {
    /// The bytes of the elements as `dtype`.
    fn convert(self, dtype: DType) -> Result<Vec<u8>> {
        if self.stored == Stored::Own(DType::Bool)
            && let Some(at) = self.bytes.iter().position(|&byte| byte > 1)
        {
            bail!(Format, "element {at} is the byte {}, which is no bool", self.bytes[at]);
        }
        if self.stored == Stored::Own(dtype) {
            return Ok(self.bytes);
        }
        let elements = self.bytes.chunks_exact(self.stored.size());
        let mut bytes = host::with_capacity(elements.len() * dtype.size())?;
        for (at, element) in elements.enumerate() {
            let bits =
                self.stored.value(element).to_bits(dtype).map_err(|error| error.at(format_args!("element {at}")));
            bytes.extend_from_slice(&bits?.to_le_bytes()[..dtype.size()]);
        }
        Ok(bytes)
    }

    pub(super) fn upload(self, dtype: Option<DType>, device: &Device) -> Result<Tensor> {
        let dtype = dtype.unwrap_or(self.stored.dtype());
        let layout = if self.column_major {
            let reversed: PerDim<_> = self.shape.iter().rev().copied().collect();
            Layout::of(&reversed)?.permute(&(0..reversed.len() as i128).rev().collect::<PerDim<_>>())?
        } else {
            Layout::of(&self.shape)?
        };
        Ok(Tensor::from_buffer(device.upload(&self.convert(dtype)?)?, layout, dtype, device))
    }
}

/// Reads a tensor's elements in row-major order, and calls `borrow` with their bytes.
pub(super) fn with_bytes<R>(tensor: &Tensor, borrow: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
    fn bytes<T: Element>(elements: &[T]) -> &[u8] {
        T::bytes(elements)
    }
    with_dtype!(tensor.dtype(), T => borrow(bytes(&tensor.to_vec::<T>()?)))
}

pub(super) fn write_elements(out: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    with_bytes(tensor, |bytes| out.write_all(bytes).map_err(Error::io))
}
