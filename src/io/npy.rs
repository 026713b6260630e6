//! Reads and writes NumPy's `.npy` format.
//!
//! The header is read here because npyz trusts it: it allocates the claimed length and multiplies the
//! claimed sizes unchecked.

use std::io::{self, Write};

use super::content::{Arrangement, Content, Values};
use crate::{
    dtype::DType,
    error::{Result, bail, error},
    host,
    layout::Layout,
};

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's name for a dtype, without the byte order.
fn code(dtype: DType) -> &'static str {
    match dtype {
        DType::I32 => "i4",
        DType::I64 => "i8",
        DType::F32 => "f4",
        DType::F64 => "f8",
    }
}

pub(super) fn parse(file: &[u8]) -> Result<Content> {
    let (header, data) = split(file)?;
    let header = String::from_utf8_lossy(header);
    let malformed = |key: &str| error!(Format, "the header has no valid '{key}'");
    let after = |key: &str| {
        let (_, rest) = header.split_once(&format!("'{key}'")).or_else(|| header.split_once(&format!("\"{key}\"")))?;
        Some(rest.trim_start().strip_prefix(':')?.trim_start())
    };

    let descr = after("descr").ok_or_else(|| malformed("descr"))?;
    if descr.starts_with('[') {
        bail!(Unsupported, "structured arrays are unsupported");
    }
    let quoted = descr.strip_prefix(['\'', '"']).and_then(|rest| rest.split_once(['\'', '"']));
    let (descr, _) = quoted.ok_or_else(|| malformed("descr"))?;
    let Some(&dtype) = DType::ALL.iter().find(|&&dtype| code(dtype) == descr.trim_start_matches(['<', '>', '=', '|']))
    else {
        let kind = if descr.contains('c') { "complex " } else { "" };
        let known: Vec<_> = DType::ALL.iter().map(|&dtype| code(dtype)).collect();
        bail!(Unsupported, "the {kind}dtype {descr:?} is unsupported; these can be read: {}", known.join(", "));
    };
    let arrangement = match after("fortran_order") {
        Some(value) if value.starts_with("True") => Arrangement::ColumnMajor,
        Some(value) if value.starts_with("False") => Arrangement::RowMajor,
        _ => return Err(malformed("fortran_order")),
    };
    let layout = Layout::row_major(&after("shape").and_then(tuple).ok_or_else(|| malformed("shape"))?)?;

    // NumPy appends arrays to one file and reads the first, so spare bytes are no fault.
    let Some(data) = layout.numel().checked_mul(dtype.size()).and_then(|bytes| data.get(..bytes)) else {
        bail!(Format, "the file ends early: {} bytes do not hold {dtype} of shape {:?}", data.len(), layout.shape());
    };
    let swapped = descr.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' });
    let values = match dtype {
        DType::I32 => Values::I32(elements(data, swapped)?),
        DType::I64 => Values::I64(elements(data, swapped)?),
        DType::F32 => Values::F32(elements(data, swapped)?),
        DType::F64 => Values::F64(elements(data, swapped)?),
    };
    Ok(Content { shape: layout.shape().into(), arrangement, values })
}

/// The header's text, and what follows it.
fn split(file: &[u8]) -> Result<(&[u8], &[u8])> {
    let parts = match file.strip_prefix(MAGIC) {
        None => bail!(Format, "this is not a .npy file: it does not start with \\x93NUMPY"),
        Some(&[1, _, a, b, ref rest @ ..]) => rest.split_at_checked(u16::from_le_bytes([a, b]).into()),
        Some(&[2 | 3, _, a, b, c, d, ref rest @ ..]) => {
            rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
        }
        Some(&[version @ (0 | 4..), ..]) => bail!(Unsupported, ".npy version {version} is unsupported"),
        Some(_) => None,
    };
    parts.ok_or_else(|| error!(Format, "the file ends inside its header"))
}

/// The Python tuple of integers at the start of `text`. Python 2 wrote them as `3L`.
fn tuple(text: &str) -> Option<Vec<i128>> {
    let (items, _) = text.strip_prefix('(')?.split_once(')')?;
    items.trim().split_terminator(',').map(|item| item.trim().trim_end_matches('L').parse().ok()).collect()
}

fn elements<T: bytemuck::Pod>(data: &[u8], swapped: bool) -> Result<Vec<T>> {
    let mut elements = host::zeroed(data.len() / size_of::<T>())?;
    let bytes = bytemuck::cast_slice_mut(&mut elements);
    bytes.copy_from_slice(data);
    if swapped {
        bytes.chunks_exact_mut(size_of::<T>()).for_each(<[u8]>::reverse);
    }
    Ok(elements)
}

pub(super) fn write(file: &mut impl Write, dtype: DType, shape: &[usize], data: &[u8]) -> io::Result<()> {
    let order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({sizes})}}", code(dtype));
    // The format pads the header so that the data starts on a multiple of 64.
    let before = MAGIC.len() + 4;
    let width = (before + header.len() + 1).next_multiple_of(64) - before - 1;
    let header = format!("{header:width$}\n");
    file.write_all(&[MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat())?;
    file.write_all(data)
}
