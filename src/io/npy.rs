//! Reads and writes NumPy's `.npy` format.
//!
//! The header is read here because npyz trusts it: it allocates the claimed length and multiplies the
//! claimed sizes unchecked.

use super::content::{Arrangement, Content};
use crate::{
    dtype::DType,
    error::{Result, bail, error},
    host,
    layout::Layout,
};

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's names for dtypes, without the byte order. It has none for bf16.
const CODES: [(DType, &str); 7] = [
    (DType::Bool, "b1"),
    (DType::U8, "u1"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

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
    let Some(&(dtype, _)) = CODES.iter().find(|(_, code)| *code == descr.trim_start_matches(['<', '>', '=', '|']))
    else {
        let kind = if descr.contains('c') { "complex " } else { "" };
        bail!(
            Unsupported,
            "the {kind}dtype {descr:?} is unsupported; these can be read: {}",
            CODES.map(|(_, code)| code).join(", ")
        );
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
    if let Some(at) = data.iter().position(|&byte| dtype == DType::Bool && byte > 1) {
        bail!(Format, "element {at} is the byte {}, which is no bool", data[at]);
    }
    let mut values = host::collect(data.iter().copied())?;
    if descr.starts_with('>') {
        values.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Ok(Content { shape: layout.shape().into(), arrangement, dtype, values })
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

/// What comes before the row-major elements in a file.
pub(super) fn preamble(dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
    let Some((_, code)) = CODES.iter().find(|(known, _)| *known == dtype) else {
        bail!(Unsupported, "NumPy has no {dtype}; f32 holds its values exactly");
    };
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // The format pads the header so that the data starts on a multiple of 64.
    let before = MAGIC.len() + 4;
    let width = (before + header.len() + 1).next_multiple_of(64) - before - 1;
    let header = format!("{header:width$}\n");
    Ok([MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat())
}
