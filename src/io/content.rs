//! Streams a dense array from a file to a device, and converts its dtype. Every format uses it.

use std::io::{Read, Write};

use super::{
    portion::Slices,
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

/// Which of a file's elements are loaded, and as which dtype.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Wanted {
    pub dtype: Option<DType>,
    /// Unless this is set, five integer dtypes are widened, as released programs expect.
    pub keeps_integers: bool,
    pub slices: Option<Slices>,
}

impl Wanted {
    fn given(self, stored: DType) -> DType {
        self.dtype.unwrap_or(match stored {
            DType::I8 | DType::I16 | DType::U16 if !self.keeps_integers => DType::I32,
            DType::U32 | DType::U64 if !self.keeps_integers => DType::I64,
            _ => stored,
        })
    }
}

impl From<DType> for Wanted {
    fn from(dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..Self::default() }
    }
}

/// The value of an element, from its little-endian bytes.
pub(super) fn value(element: &[u8], dtype: DType) -> Literal {
    Literal::from_bits(literal::bits_of(element), dtype)
}

/// Fails if `bytes` are those of bools, from element `first` on, and one is neither 0 nor 1.
pub(super) fn check_bools(stored: DType, bytes: &[u8], first: usize) -> Result<()> {
    if stored == DType::Bool
        && let Some(at) = bytes.iter().position(|&byte| byte > 1)
    {
        bail!(Format, "element {} is the byte {}, which is no bool", first + at, bytes[at]);
    }
    Ok(())
}

/// What a file's header says of a dense array.
pub(super) struct Array {
    pub layout: Layout,
    pub stored: DType,
    pub big_endian: bool,
}

/// The layout of a shape in Fortran's order.
pub(super) fn column_major(shape: &[usize]) -> Result<Layout> {
    let reversed: PerDim<_> = shape.iter().rev().copied().collect();
    Layout::of(&reversed)?.permute(&(0..reversed.len() as i128).rev().collect::<PerDim<_>>())
}

impl Array {
    /// Allocates the tensor, which a memory limit can refuse, and then reads the elements into it piece by piece.
    pub(super) fn load(self, source: Source<&mut dyn Read>, wanted: Wanted, device: &Device) -> Result<Tensor> {
        let Self { layout: whole, stored, big_endian } = self;
        let (size, dtype) = (stored.size(), wanted.given(stored));
        let len = whole.numel() as u128 * size as u128;
        let ends_early =
            || error!(Format, "the file ends early: {stored} of shape {:?} takes {len} bytes", whole.shape());
        if len > source.left.into() {
            return Err(ends_early());
        }
        let (layout, mut reader): (_, Box<dyn Read>) = match wanted.slices {
            Some(slices) => {
                slices.of(&whole, stored, source.reader).map(|(layout, runs)| (layout, Box::new(runs) as _))?
            }
            None => (whole.clone(), Box::new(source.reader)),
        };
        let count = layout.numel();
        let (mut upload, mut piece) = (Upload::new(count, dtype, device)?, Vec::new());
        for first in (0..count).step_by(PIECE / size) {
            let wanted = PIECE.min((count - first).saturating_mul(size));
            piece.clear();
            piece.reserve_exact(wanted);
            if reader.by_ref().take(wanted as u64).read_to_end(&mut piece).map_err(unreadable)? < wanted {
                return Err(ends_early());
            }
            if big_endian {
                piece.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
            check_bools(stored, &piece, first)?;
            if stored == dtype {
                upload.extend(&piece)?;
                continue;
            }
            for (at, element) in (first..).zip(piece.chunks_exact(size)) {
                upload.push(
                    value(element, stored).to_bits(dtype).map_err(|error| error.at(format_args!("element {at}")))?,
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
