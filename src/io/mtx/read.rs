//! Reads Matrix Market files, for `io::load`.

use std::collections::HashSet;

use super::{Symmetry, lines::Lines};
use crate::{
    base::{
        dtype::DType,
        error::{Error, Result, bail, error},
        host,
        layout::{self, PerDim},
        literal::Literal,
    },
    io::{
        Loaded,
        content::{Content, Stored},
        quoted,
        stream::{Source, append},
    },
    runtime::Device,
    sparse::SparseTensor,
    tensor::Tensor,
};

pub(in crate::io) fn read(source: Source, dtype: Option<DType>, device: &Device) -> Result<Loaded> {
    let mut lines = Lines::new(source)?;
    let parsed = parse(&mut lines, dtype).map_err(|error| error.at(format_args!("line {}", lines.number)));
    let (Header { coordinate, dtype, shape, .. }, Entries { mut rows, columns, values, .. }) = parsed?;
    let upload =
        |shape| Content { shape, column_major: true, stored: Stored::Own(dtype), bytes: values }.upload(None, device);
    if !coordinate {
        return upload(shape).map(Loaded::Dense);
    }
    let count = rows.len();
    append(&mut rows, &columns)?;
    drop(columns);
    let indices = Tensor::from_slice(&rows, [2, count], device)?;
    drop(rows);
    SparseTensor::from_coo(&indices, &upload([count][..].into())?, &shape[..]).map(Loaded::Sparse)
}

fn parse(lines: &mut Lines, dtype: Option<DType>) -> Result<(Header, Entries)> {
    let header = Header::read(lines, dtype)?;
    let (mut entries, count) = (Entries::default(), header.count);
    for read in 0..count {
        let Some(line) = lines.next_data()? else {
            bail!(Format, "the file ends after {read} of the {count} entries that its sizes promise");
        };
        match header.coordinate {
            true => entries.add(line, &header)?,
            false => entries.add_value(line, &header)?,
        }
    }
    if let Some(line) = lines.next_data()? {
        bail!(Format, "{} follows the {count} entries that the sizes promise", quoted(line));
    }
    if !header.coordinate && header.symmetry != Symmetry::General {
        entries.values = unfold(&entries.values, &header)?;
    }
    Ok((header, entries))
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Real,
    Integer,
    Pattern,
}

struct Header {
    coordinate: bool,
    field: Field,
    symmetry: Symmetry,
    shape: PerDim<usize>,
    /// The number of data lines that follow the header.
    count: u64,
    /// The dtype that values are converted to as they are read, so that the error for one that does not fit has its
    /// line.
    dtype: DType,
}

impl Header {
    fn read(lines: &mut Lines, dtype: Option<DType>) -> Result<Self> {
        let (coordinate, field, symmetry) = banner(lines.next_text()?.unwrap_or_default())?;
        let line = lines.next_data()?.ok_or_else(|| error!(Format, "the file ends before its line of sizes"))?;
        let names: &[_] = if coordinate { &["rows", "columns", "entries"] } else { &["rows", "columns"] };
        let mut sizes = [0; 3];
        for ((size, word), name) in sizes.iter_mut().zip(fields(line, names)?).zip(names) {
            let parsed = word.parse::<i64>().ok().filter(|&size| size >= 0);
            *size = parsed.ok_or_else(|| error!(Format, "{} is no valid number of {name}", quoted(word)))?.into();
        }
        let [rows, columns, entries]: [i128; 3] = sizes;
        let count = match symmetry {
            Symmetry::Symmetric | Symmetry::SkewSymmetric if rows != columns => {
                bail!(Format, "a matrix with symmetry must be square, not {rows} by {columns}")
            }
            _ if coordinate => entries,
            Symmetry::General => rows * columns,
            Symmetry::Symmetric => rows * (rows + 1) / 2,
            Symmetry::SkewSymmetric => rows * (rows - 1) / 2,
        };
        if count > lines.max_len.into() {
            bail!(Format, "the sizes promise {count} entries, which a file of this length cannot hold");
        }
        let dtype = dtype.unwrap_or(if field == Field::Integer { DType::I64 } else { DType::F64 });
        Ok(Self { coordinate, field, symmetry, shape: layout::extents(&[rows, columns])?, count: count as u64, dtype })
    }

    fn value(&self, word: &str) -> Result<Literal> {
        let integer = || word.parse::<i64>().map(|value| Literal::Integer(value.into()));
        match self.field {
            Field::Pattern => Ok(Literal::Integer(1)),
            Field::Integer => integer().map_err(|_| not_a(word, "whole number that fits i64")),
            // Parse the digits exactly: going through f64 could lose the last ones, or round a fraction to an integer.
            Field::Real if !self.dtype.is_float() => match (real(word)?, whole(word)) {
                (_, Some(whole)) => Ok(Literal::Integer(whole)),
                (_, None) => bail!(DType, "{} cannot hold {} exactly", self.dtype, quoted(word)),
            },
            Field::Real => real(word),
        }
    }
}

/// Parses the first line. Returns whether the format is `coordinate`, the field and the symmetry.
fn banner(line: &str) -> Result<(bool, Field, Symmetry)> {
    let lower = line.to_ascii_lowercase();
    let words: Vec<_> = lower.split_whitespace().collect();
    let ["%%matrixmarket" | "%matrixmarket", object, format, field, symmetry] = words[..] else {
        bail!(Format, "expected `%%MatrixMarket matrix FORMAT FIELD SYMMETRY`, found {}", quoted(line));
    };
    let unknown = |word: &str, known: &str| error!(Format, "the banner says {} where it needs {known}", quoted(word));
    match object {
        "matrix" => {}
        "vector" => bail!(Unsupported, "`vector` files are unsupported; store it as a matrix of one column"),
        _ => return Err(unknown(object, "`matrix`")),
    }
    let coordinate = match format {
        "coordinate" => true,
        "array" => false,
        _ => return Err(unknown(format, "`coordinate` or `array`")),
    };
    let field = match field {
        "real" | "double" => Field::Real,
        "integer" | "unsigned-integer" => Field::Integer,
        "pattern" if coordinate => Field::Pattern,
        "complex" | "string" => bail!(Unsupported, "{field} values are unsupported"),
        _ => return Err(unknown(field, "`real`, `integer` or, with coordinates, `pattern`")),
    };
    let symmetry = match symmetry {
        "general" => Symmetry::General,
        "symmetric" | "hermitian" => Symmetry::Symmetric,
        "skew-symmetric" => Symmetry::SkewSymmetric,
        _ => return Err(unknown(symmetry, "`general`, `symmetric` or `skew-symmetric`")),
    };
    Ok((coordinate, field, symmetry))
}

/// The entries read so far. Memory grows with the lines that are read, not with the sizes that the header claims.
#[derive(Default)]
struct Entries {
    rows: Vec<i64>,
    columns: Vec<i64>,
    values: Vec<u8>,
    /// Whether the file's first entry off the diagonal was below it.
    lower: Option<bool>,
    /// The off-diagonal coordinates that the file has listed. It stays empty while they are all in one triangle.
    listed: HashSet<(i64, i64)>,
}

impl Entries {
    /// Takes a line of a file in array format. With symmetry, each value is followed by its mirror image.
    fn add_value(&mut self, line: &str, header: &Header) -> Result<()> {
        let value = header.value(fields(line, &["value"])?[0])?;
        [value].into_iter().chain(header.symmetry.mirror(value)).try_for_each(|value| self.push(value, header.dtype))
    }

    /// Takes a line of a file in coordinate format.
    fn add(&mut self, line: &str, header: &Header) -> Result<()> {
        let names: &[_] = if header.field == Field::Pattern { &["row", "column"] } else { &["row", "column", "value"] };
        let [row, column, value] = fields(line, names)?;
        let (row, column) = (index(row, "row", header.shape[0])?, index(column, "column", header.shape[1])?);
        let value = header.value(value)?;
        // As in SciPy, a value on the diagonal stays even in a skew-symmetric file.
        let mirrored = header.symmetry.mirror(value).filter(|_| row != column);
        if mirrored.is_some() {
            self.check_unmirrored(row, column)?;
        }
        for (row, column, value) in [(row, column, value)].into_iter().chain(mirrored.map(|value| (column, row, value)))
        {
            append(&mut self.rows, &[row])?;
            append(&mut self.columns, &[column])?;
            self.push(value, header.dtype)?;
        }
        Ok(())
    }

    /// Refuses an entry whose mirror image is listed too. A full matrix under a symmetric banner would load doubled.
    fn check_unmirrored(&mut self, row: i64, column: i64) -> Result<()> {
        let is_first = self.listed.is_empty();
        if is_first && *self.lower.get_or_insert(row > column) == (row > column) {
            return Ok(());
        }
        let more = if is_first { self.rows.len() } else { 1 };
        self.listed.try_reserve(more).map_err(|_| host::exhausted::<(i64, i64)>(self.listed.len() + more))?;
        if is_first {
            let places = self.rows.iter().copied().zip(self.columns.iter().copied());
            self.listed.extend(places.filter(|(row, column)| row != column && Some(row > column) == self.lower));
        }
        if self.listed.contains(&(column, row)) {
            let (row, column) = (row + 1, column + 1);
            bail!(
                Format,
                "entries {row} {column} and {column} {row} are both listed; a file with both triangles must say `general`"
            );
        }
        self.listed.insert((row, column));
        Ok(())
    }

    fn push(&mut self, value: Literal, dtype: DType) -> Result<()> {
        // `to_bits` drops the sign of a NaN, which is the one part of it that text can keep.
        let is_negative_nan = matches!(value, Literal::Float(value) if value.is_nan() && value.is_sign_negative());
        let bits = value.to_bits(dtype)? | u64::from(is_negative_nan) << (8 * dtype.size() - 1);
        append(&mut self.values, &bits.to_le_bytes()[..dtype.size()])
    }
}

/// Builds the full column-major matrix from pairs of a value and its mirror image.
fn unfold(pairs: &[u8], header: &Header) -> Result<Vec<u8>> {
    let (side, size) = (header.shape[0], header.dtype.size());
    let mut matrix = host::zeroed(side * side * size)?;
    for ((row, column), pair) in header.symmetry.places(side, side).zip(pairs.chunks_exact(2 * size)) {
        matrix[(column * side + row) * size..][..size].copy_from_slice(&pair[..size]);
        matrix[(row * side + column) * size..][..size].copy_from_slice(&pair[size..]);
    }
    Ok(matrix)
}

/// Splits a line into exactly one word per name. An extra word is an error, since it may be the other half of a number
/// with a decimal comma, or an imaginary part.
fn fields<'a>(line: &'a str, names: &[&str]) -> Result<[&'a str; 3]> {
    let mut words = line.split_whitespace();
    let found = std::array::from_fn(|at| if at < names.len() { words.next().unwrap_or_default() } else { "" });
    if found[names.len() - 1].is_empty() || words.next().is_some() {
        bail!(Format, "expected `{}`, found {}", names.join(" "), quoted(line));
    }
    Ok(found)
}

fn index(word: &str, name: &str, size: usize) -> Result<i64> {
    match word.parse::<i64>() {
        Ok(index) if (1..=size as i64).contains(&index) => Ok(index - 1),
        _ => bail!(Format, "{name} {} is not a whole number from 1 to {size}", quoted(word)),
    }
}

fn real(word: &str) -> Result<Literal> {
    // Fortran writes `1.5D+03`.
    let value = word.parse().or_else(|_| word.replace(['D', 'd'], "e").parse());
    value.map(Literal::Float).map_err(|_| not_a(word, "real number such as -1.5e3"))
}

/// The value of a valid real number, if that is exactly an integer.
fn whole(word: &str) -> Option<i128> {
    let (mantissa, exponent) = word.split_once(['e', 'E', 'd', 'D']).unwrap_or((word, "0"));
    let (before, after) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{before}{after}");
    match digits.trim_end_matches('0') {
        "" | "+" | "-" => Some(0),
        kept => {
            let zeros = exponent.parse::<i64>().ok()?.checked_add(before.len() as i64 - kept.len() as i64)?;
            kept.parse::<i128>().ok()?.checked_mul(10i128.checked_pow(zeros.try_into().ok()?)?)
        }
    }
}

fn not_a(word: &str, what: &str) -> Error {
    error!(Format, "{} is not a {what}", quoted(word))
}
