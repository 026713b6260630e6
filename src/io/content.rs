//! Streams a dense array from a file to a device, and converts its dtype. Every format uses it.

use std::{
    fmt,
    io::{Read, Write},
};

use super::{
    stream::{Source, unreadable},
    upload::{PIECE, Upload},
};
use crate::{
    base::{
        dtype::{DType, Element, with_dtype},
        error::{Error, Result, bail, error},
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

/// What a file's header says of a dense array.
pub(super) struct Array {
    pub layout: Layout,
    pub stored: Stored,
    pub big_endian: bool,
}

/// The layout of a shape in Fortran's order.
pub(super) fn column_major(shape: &[usize]) -> Result<Layout> {
    let reversed: PerDim<_> = shape.iter().rev().copied().collect();
    Layout::of(&reversed)?.permute(&(0..reversed.len() as i128).rev().collect::<PerDim<_>>())
}

impl Array {
    /// Allocates the tensor, which a memory limit can refuse, and then reads the elements into it piece by piece.
    pub(super) fn load(self, source: Source<&mut dyn Read>, dtype: Option<DType>, device: &Device) -> Result<Tensor> {
        let Self { layout, stored, big_endian } = self;
        let (count, size, dtype) = (layout.numel(), stored.size(), dtype.unwrap_or(stored.dtype()));
        let len = count as u128 * size as u128;
        let ends_early =
            || error!(Format, "the file ends early: {stored} of shape {:?} takes {len} bytes", layout.shape());
        if len > source.left.into() {
            return Err(ends_early());
        }
        let (mut upload, mut piece) = (Upload::new(count, dtype, device)?, Vec::new());
        for first in (0..count).step_by(PIECE / size) {
            let wanted = PIECE.min((count - first).saturating_mul(size));
            piece.clear();
            piece.reserve_exact(wanted);
            if source.reader.take(wanted as u64).read_to_end(&mut piece).map_err(unreadable)? < wanted {
                return Err(ends_early());
            }
            if big_endian {
                piece.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
            if stored == Stored::Own(DType::Bool)
                && let Some(at) = piece.iter().position(|&byte| byte > 1)
            {
                bail!(Format, "element {} is the byte {}, which is no bool", first + at, piece[at]);
            }
            if stored == Stored::Own(dtype) {
                upload.extend(&piece)?;
                continue;
            }
            for (at, element) in (first..).zip(piece.chunks_exact(size)) {
                upload.push(
                    stored.value(element).to_bits(dtype).map_err(|error| error.at(format_args!("element {at}")))?,
                )?;
            }
        }
        upload.tensor(layout)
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
