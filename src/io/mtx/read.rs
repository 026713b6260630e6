//! Reads the entries of a Matrix Market file to a device, for `io::load`.

use std::collections::HashSet;

use super::{
    Symmetry,
    header::{Field, Header, fields},
    lines::Lines,
};
use crate::{
    base::{
        dtype::DType,
        error::{Error, Result, bail, error},
        host,
        layout::Layout,
        literal::Literal,
        portion::Portion,
    },
    io::{
        Loaded, content,
        portion::Listed,
        quoted,
        stream::{Input, Source},
        upload::Upload,
    },
    runtime::Device,
    sparse::SparseTensor,
    tensor::{Tensor, index::dtype_for},
};

pub(in crate::io) fn read(source: Source<Input<'_>>, dtype: Option<DType>, device: &Device) -> Result<Loaded> {
    let (mut lines, header) = start(source, dtype)?;
    if !header.coordinate {
        return array(&mut lines, &header, device).map(Loaded::Dense).map_err(|error| at_line(&lines, error));
    }
    let [indices, values] =
        coordinates(&mut lines, &header, header.count, &|_| true, device).map_err(|error| at_line(&lines, error))?;
    SparseTensor::from_coo(&indices, &values, &header.shape[..]).map(Loaded::Sparse)
}

/// Reads one process's part of the entries, after a first pass that counts them.
///
/// A hash of each place picks its process. It is the same for the mirror image, so one process sees all entries that may clash.
pub(in crate::io) fn read_portion<'a>(
    open: &dyn Fn() -> Result<Source<Input<'a>>>,
    dtype: Option<DType>,
    portion: Portion,
    device: &Device,
) -> Result<Listed> {
    let mixed = |bits: u64, index: i64| (bits ^ index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
    let is_own = |[row, column]: [i64; 2]| {
        mixed(mixed(0, row.min(column)), row.max(column)) as u32 as usize % portion.size == portion.rank
    };
    let ((mut lines, header), mut count) = (start(open()?, dtype)?, 0);
    if !header.coordinate {
        bail!(Format, "the file holds a dense array");
    }
    let counted =
        each_line(&mut lines, &header, |line| entry(line, &header).map(|(place, _)| count += u64::from(is_own(place))));
    counted.map_err(|error| at_line(&lines, error))?;
    let (mut lines, header) = start(open()?, dtype)?;
    let [indices, values] =
        coordinates(&mut lines, &header, count, &is_own, device).map_err(|error| at_line(&lines, error))?;
    Ok(Listed { indices, values, shape: header.shape[..].into() })
}

fn start(source: Source<Input<'_>>, dtype: Option<DType>) -> Result<(Lines<'_>, Header)> {
    let mut lines = Lines::new(source)?;
    Header::read(&mut lines, dtype).map_err(|error| at_line(&lines, error)).map(|header| (lines, header))
}

fn at_line(lines: &Lines<'_>, error: Error) -> Error {
    error.at(format_args!("line {}", lines.number))
}

/// Passes each data line to `take`. There must be as many as the header promises.
fn each_line(
    lines: &mut Lines<'_>,
    &Header { count, .. }: &Header,
    mut take: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    for read in 0..count {
        let Some(line) = lines.next_data()? else {
            bail!(Format, "the file ends after {read} of the {count} entries that its sizes promise");
        };
        take(line)?;
    }
    match lines.next_data()? {
        Some(line) => bail!(Format, "{} follows the {count} entries that the sizes promise", quoted(line)),
        None => Ok(()),
    }
}

/// Reads a file in array format, which lists its columns in turn.
fn array(lines: &mut Lines<'_>, header: &Header, device: &Device) -> Result<Tensor> {
    let (&Header { symmetry, dtype, .. }, layout) = (header, content::column_major(&header.shape)?);
    let (mut upload, mut places) =
        (Upload::new(layout.numel(), dtype, device)?, symmetry.places(header.shape[0], header.shape[1]));
    let mut tops = Tops::new(if symmetry == Symmetry::General { 0 } else { header.shape[1] }, dtype)?;
    let start_column = |upload: &mut Upload<'_>, tops: &mut Tops, column: usize| {
        tops.send(column, upload)?;
        if symmetry == Symmetry::SkewSymmetric { upload.push(0) } else { Ok(()) }
    };
    each_line(lines, header, |line| {
        let (value, (row, column)) = (header.value(fields(line, &["value"])?[0])?, places.next().unwrap_or_default());
        if let Some(mirrored) = symmetry.mirror(value) {
            if row == symmetry.top(column) {
                start_column(&mut upload, &mut tops, column)?;
            }
            if row != column {
                tops.of(row)[column * dtype.size()..][..dtype.size()]
                    .copy_from_slice(&bits(mirrored, dtype)?.to_le_bytes()[..dtype.size()]);
            }
        }
        upload.push(bits(value, dtype)?)
    })?;
    // A skew-symmetric file lists nothing of its last column.
    if let (Symmetry::SkewSymmetric, Some(last)) = (symmetry, header.shape[1].checked_sub(1)) {
        start_column(&mut upload, &mut tops, last)?;
    }
    upload.tensor(layout)
}

/// The part of each column above the diagonal, which mirror images fill before that column's turn comes.
///
/// Columns are kept in bands that are large enough for the system to back only as they fill, and to take back once they are
/// sent. So the bands and the tensor together stay within about the tensor's size.
struct Tops {
    bands: Vec<Vec<u8>>,
    size: usize,
}

impl Tops {
    const BAND: usize = 128;

    fn new(columns: usize, dtype: DType) -> Result<Self> {
        let band = |number: usize| host::zeroed(Self::BAND * (number + 1) * Self::BAND * dtype.size());
        Ok(Self { bands: (0..columns.div_ceil(Self::BAND)).map(band).collect::<Result<_>>()?, size: dtype.size() })
    }

    fn of(&mut self, column: usize) -> &mut [u8] {
        let band = &mut self.bands[column / Self::BAND];
        let start = band.len() / Self::BAND * (column % Self::BAND);
        &mut band[start..][..column * self.size]
    }

    fn send(&mut self, column: usize, upload: &mut Upload<'_>) -> Result<()> {
        upload.extend(self.of(column))?;
        if column % Self::BAND == Self::BAND - 1 {
            self.bands[column / Self::BAND] = Vec::new();
        }
        Ok(())
    }
}

/// The row and the column on a line of a file in coordinate format, and the text of its value.
fn entry<'a>(line: &'a str, header: &Header) -> Result<([i64; 2], &'a str)> {
    let names: &[_] = if header.field == Field::Pattern { &["row", "column"] } else { &["row", "column", "value"] };
    let [row, column, value] = fields(line, names)?;
    Ok(([index(row, "row", header.shape[0])?, index(column, "column", header.shape[1])?], value))
}

/// Reads a file in coordinate format, and gives the indices and the values of the entries on the `count` lines that it `keeps`.
fn coordinates(
    lines: &mut Lines<'_>,
    header: &Header,
    mut count: u64,
    keeps: &dyn Fn([i64; 2]) -> bool,
    device: &Device,
) -> Result<[Tensor; 2]> {
    let per_line = if header.symmetry == Symmetry::General { 1 } else { 2 };
    let capacity = usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(per_line);
    let mut places = Upload::new(capacity.saturating_mul(2), dtype_for(header.shape[0].max(header.shape[1])), device)?;
    let (mut values, mut triangles) = (Upload::new(capacity, header.dtype, device)?, Triangles::default());
    each_line(lines, header, |line| {
        let (place @ [row, column], value) = entry(line, header)?;
        if !keeps(place) {
            return Ok(());
        }
        count = count.checked_sub(1).ok_or_else(|| error!(Format, "the file changed while it was read"))?;
        let value = header.value(value)?;
        // As in SciPy, a value on the diagonal stays even in a skew-symmetric file.
        let mirrored = header.symmetry.mirror(value).filter(|_| row != column);
        if mirrored.is_some() {
            triangles.check(row, column, &places)?;
        }
        [(row, column, value)].into_iter().chain(mirrored.map(|value| (column, row, value))).try_for_each(
            |(row, column, value)| {
                places.push(row as u64)?;
                places.push(column as u64)?;
                values.push(bits(value, header.dtype)?)
            },
        )
    })?;
    let count = values.len();
    Ok([places.tensor(content::column_major(&[2, count])?)?, values.tensor(Layout::of(&[count])?)?])
}

/// Refuses an entry whose mirror image is listed too. A full matrix under a symmetric banner would load doubled.
#[derive(Default)]
struct Triangles {
    /// Whether the file's first entry off the diagonal was below it.
    lower: Option<bool>,
    /// The off-diagonal coordinates that the file has listed. It stays empty while they are all in one triangle.
    listed: HashSet<[i64; 2]>,
}

impl Triangles {
    /// `earlier` has the row and the column of each entry so far.
    fn check(&mut self, row: i64, column: i64, earlier: &Upload<'_>) -> Result<()> {
        let is_first = self.listed.is_empty();
        if is_first && *self.lower.get_or_insert(row > column) == (row > column) {
            return Ok(());
        }
        let more = if is_first { earlier.len() / 4 + 1 } else { 1 };
        self.listed.try_reserve(more).map_err(|_| host::exhausted::<[i64; 2]>(self.listed.len() + more))?;
        if is_first {
            let places =
                earlier.tensor(Layout::of(&[earlier.len()])?)?.expr().to_dtype(DType::I64).packed()?.to_vec::<i64>()?;
            self.listed.extend(
                places.as_chunks().0.iter().filter(|[row, column]| row != column && Some(row > column) == self.lower),
            );
        }
        if self.listed.contains(&[column, row]) {
            let (row, column) = (row + 1, column + 1);
            bail!(
                Format,
                "entries {row} {column} and {column} {row} are both listed; a file with both triangles must say `general`"
            );
        }
        self.listed.insert([row, column]);
        Ok(())
    }
}

/// `Literal::to_bits` drops the sign of a NaN, which is the one part of it that text can keep.
fn bits(value: Literal, dtype: DType) -> Result<u64> {
    let is_negative_nan = matches!(value, Literal::Float(value) if value.is_nan() && value.is_sign_negative());
    Ok(value.to_bits(dtype)? | u64::from(is_negative_nan) << (8 * dtype.size() - 1))
}

fn index(word: &str, name: &str, size: usize) -> Result<i64> {
    match word.parse::<i64>() {
        Ok(index) if (1..=size as i64).contains(&index) => Ok(index - 1),
        _ => bail!(Format, "{name} {} is not a whole number from 1 to {size}", quoted(word)),
    }
}
