//! Reads and writes NumPy's `.npy` format, for single files and for the members of a `.npz`.
//!
//! The header is parsed here instead of by the npyz crate, which allocates the claimed length and multiplies the
//! claimed sizes unchecked.

use std::{
    io::{Read, Write},
    path::Path,
};

use super::content::Wanted;
use super::{
    content::{self, Array},
    quoted,
    stream::{self, Source},
};
use crate::{
    base::{
        dtype::DType,
        error::{Error, Result, bail, error},
        few::sort_few,
        layout::Layout,
    },
    observe::call::named,
    runtime::Device,
    tensor::Tensor,
};

const MAGIC: &[u8] = b"\x93NUMPY";

/// The longest header accepted: a hundred times NumPy's default limit.
const MAX_HEADER: usize = 1 << 20;

/// The element types that can be read, with NumPy's codes for them, without the byte order.
fn codes() -> impl Iterator<Item = (DType, &'static str)> {
    DType::ALL.iter().filter_map(|&dtype| Some((dtype, dtype.numpy_code()?)))
}

/// Writes a tensor as a row-major `.npy` file.
///
/// # Errors
/// [`Unsupported`](crate::ErrorKind::Unsupported) for bf16, which NumPy lacks, and those of [all saving](super).
#[track_caller]
pub fn save_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    named("save_npy", || stream::save(path.as_ref(), |out| write(out, tensor)))
}

pub(super) fn write(out: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let Some(code) = tensor.dtype().numpy_code() else {
        bail!(Unsupported, "NumPy has no {}; f32 holds its values exactly, and safetensors has it", tensor.dtype());
    };
    // An element of one byte has no byte order.
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    out.write_all(&preamble(&format!("{order}{code}"), tensor.shape())).map_err(Error::io)?;
    content::write_elements(out, tensor)
}

/// Writes a scalar of NumPy's `bytes_` type.
pub(super) fn write_text(out: &mut dyn Write, text: &str) -> Result<()> {
    out.write_all(&[&preamble(&format!("|S{}", text.len()), &[]), text.as_bytes()].concat()).map_err(Error::io)
}

/// The magic string, the version and the header, which precede the row-major elements.
fn preamble(code: &str, shape: &[usize]) -> Vec<u8> {
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // The format pads the header so that the data starts on a multiple of 64.
    let before = MAGIC.len() + 4;
    let width = (before + header.len() + 1).next_multiple_of(64) - before - 1;
    let header = format!("{header:width$}\n");
    [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat()
}

/// Reads one array. Trailing bytes are allowed, since NumPy can append arrays to one file and then reads the first.
pub(super) fn read(mut source: Source<&mut dyn Read>, dtype: Wanted, device: &Device) -> Result<Tensor> {
    let Header { code, big_endian, column_major, layout } = Header::read(&mut source)?;
    let Some((stored, _)) = codes().find(|(_, known)| *known == code) else {
        // NumPy's codes count bytes, so these are not the 16-bit floats that they seem to be.
        if matches!(&code[..], "f12" | "f16") {
            bail!(Unsupported, "NumPy's long double is unsupported; save the array after `astype(float)`");
        }
        let kind = match code.chars().next() {
            Some('c') => "complex ",
            Some('O') => "pickled object ",
            Some('S' | 'U') => "string ",
            _ => "",
        };
        let mut known: Vec<_> = codes().map(|(_, code)| code).collect();
        sort_few(&mut known, |&code| code);
        let known = known.join(", ");
        bail!(Unsupported, "the {kind}dtype {} is unsupported; these can be read: {known}", quoted(&code));
    };
    let layout = if column_major { content::column_major(layout.shape())? } else { layout };
    Array { layout, stored, big_endian }.load(source, dtype, device)
}

/// The value of a file that holds one short ASCII string, or `None` if it holds something else.
pub(super) fn read_text(mut source: Source<&mut dyn Read>) -> Result<Option<String>> {
    let header = Header::read(&mut source)?;
    let (width, count) = match header.code.split_at_checked(1) {
        Some(("S", count)) => (1, count),
        Some(("U", count)) => (4, count),
        _ => return Ok(None),
    };
    let (Ok(count), 1) = (count.parse::<u8>(), header.layout.numel()) else { return Ok(None) };
    let bytes = source.take(width * usize::from(count))?.ok_or_else(|| error!(Format, "the file ends early"))?;
    // Without its zero bytes, ASCII is the same in both widths and both byte orders.
    Ok(Some(bytes.into_iter().filter(|&byte| byte != 0).map(char::from).collect()))
}

struct Header {
    code: String,
    big_endian: bool,
    column_major: bool,
    layout: Layout,
}

impl Header {
    fn read(source: &mut Source<&mut dyn Read>) -> Result<Self> {
        if source.take(MAGIC.len())?.is_none_or(|start| start != MAGIC) {
            bail!(Format, "this is not a .npy file: it does not start with \\x93NUMPY");
        }
        let mut take = |len| source.take(len)?.ok_or_else(|| error!(Format, "the file ends inside its header"));
        let width = match take(2)?[0] {
            1 => 2,
            2 | 3 => 4,
            version => bail!(Unsupported, ".npy version {version} is unsupported"),
        };
        match crate::base::literal::bits_of(&take(width)?) as usize {
            len @ ..=MAX_HEADER => Self::parse(&String::from_utf8_lossy(&take(len)?)),
            len => bail!(Format, "the header claims {len} bytes, and the limit is {MAX_HEADER}"),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        // A header of the wrong length would shift every element, so its end is checked.
        if !(text.starts_with('{') && text.ends_with('\n') && text.trim_end().ends_with('}')) {
            bail!(Format, "the header is not a Python dict that ends its line; was the file copied as text?");
        }
        let (text, malformed) = (text.replace('"', "'"), |key: &str| error!(Format, "the header has no valid '{key}'"));
        let after = |key: &str| match text.split(&format!("'{key}'")).collect::<Vec<_>>()[..] {
            [_, rest] => Some(rest.trim_start().strip_prefix(':')?.trim_start()),
            _ => None,
        };

        let descr = after("descr").ok_or_else(|| malformed("descr"))?;
        if descr.starts_with('[') {
            bail!(Unsupported, "structured arrays are unsupported");
        }
        let string = descr.strip_prefix('\'').and_then(|rest| rest.split_once('\''));
        let (descr, _) = string.ok_or_else(|| malformed("descr"))?;
        let column_major = match after("fortran_order").and_then(|rest| rest.split([',', '}']).next()).map(str::trim) {
            Some("True") => true,
            Some("False") => false,
            _ => return Err(malformed("fortran_order")),
        };
        Ok(Self {
            code: descr.strip_prefix(['<', '>', '=', '|']).unwrap_or(descr).into(),
            big_endian: descr.starts_with('>'),
            column_major,
            layout: Layout::row_major(&after("shape").and_then(tuple).ok_or_else(|| malformed("shape"))?)?,
        })
    }
}

/// The Python tuple of sizes at the start of `text`. Python 2 wrote them as `3L`.
fn tuple(text: &str) -> Option<Vec<i128>> {
    let (items, _) = text.strip_prefix('(')?.split_once(')')?;
    let size = |item: &str| item.trim().trim_end_matches('L').parse().ok().filter(|&size| size >= 0);
    items.trim().split_terminator(',').map(size).collect()
}
