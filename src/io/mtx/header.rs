//! Parses the header of a Matrix Market file, and the values that it announces.

use super::{Symmetry, lines::Lines};
use crate::{
    base::{
        dtype::DType,
        error::{Error, Result, bail, error},
        layout::{self, PerDim},
        literal::Literal,
    },
    io::quoted,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Real,
    Integer,
    Pattern,
}

pub(super) struct Header {
    pub coordinate: bool,
    pub field: Field,
    pub symmetry: Symmetry,
    pub shape: PerDim<usize>,
    /// The number of data lines that follow the header.
    pub count: u64,
    /// The dtype that values are converted to as they are read, so that the error for one that does not fit has its
    /// line.
    pub dtype: DType,
}

impl Header {
    pub(super) fn read(lines: &mut Lines<'_>, dtype: Option<DType>) -> Result<Self> {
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

    pub(super) fn value(&self, word: &str) -> Result<Literal> {
        // R writes 100000 as `1e+05`, even in a file of integers.
        let spelt_as_real = || real(word).ok().and_then(|_| i64::try_from(whole(word)?).ok());
        let integer = || word.parse().ok().or_else(spelt_as_real).map(|value: i64| Literal::Integer(value.into()));
        match self.field {
            Field::Pattern => Ok(Literal::Integer(1)),
            Field::Integer => integer().ok_or_else(|| not_a(word, "whole number that fits i64")),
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

/// Splits a line into exactly one word per name. An extra word is an error, since it may be the other half of a number
/// with a decimal comma, or an imaginary part.
pub(super) fn fields<'a>(line: &'a str, names: &[&str]) -> Result<[&'a str; 3]> {
    let mut words = line.split_whitespace();
    let found = std::array::from_fn(|at| if at < names.len() { words.next().unwrap_or_default() } else { "" });
    if found[names.len() - 1].is_empty() || words.next().is_some() {
        bail!(Format, "expected `{}`, found {}", names.join(" "), quoted(line));
    }
    Ok(found)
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
