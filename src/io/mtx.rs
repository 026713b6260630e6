//! Reads Matrix Market files.

use std::borrow::Cow;

use super::content::{Arrangement, Content};
use crate::{
    error::{Error, Result, bail, error},
    host,
    layout::{self, PerDim},
    numerics::Number,
};

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Real,
    Integer,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
}

struct Banner {
    coordinate: bool,
    field: Field,
    symmetry: Symmetry,
}

pub(super) fn parse(file: &[u8]) -> Result<Content> {
    let text = decode(file).replace("\r\n", "\n");
    let mut lines =
        Lines { rest: text.trim_start_matches('\u{feff}').split(['\n', '\r']), number: 0, bytes: text.len() };
    let content = lines.banner().and_then(|banner| match banner.field {
        Field::Integer => lines.body(&banner, integer, i64::checked_neg),
        Field::Real | Field::Pattern => lines.body(&banner, real, |value| Some(-value)),
    });
    content.map_err(|error| error.at(format_args!("line {}", lines.number)))
}

/// Only comments can hold anything but ASCII, so their encoding does not matter. Windows tools write UTF-16.
fn decode(file: &[u8]) -> Cow<'_, str> {
    let unit = match file {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(file),
    };
    char::decode_utf16(file.as_chunks().0.iter().map(|&pair| unit(pair))).map(|c| c.unwrap_or('\u{fffd}')).collect()
}

struct Lines<'a> {
    rest: std::str::Split<'a, [char; 2]>,
    /// The line that an error is about.
    number: usize,
    bytes: usize,
}

impl<'a> Lines<'a> {
    fn next_text(&mut self) -> Option<&'a str> {
        let (skipped, line) = self.rest.by_ref().map(str::trim).enumerate().find(|(_, line)| !line.is_empty())?;
        self.number += skipped + 1;
        Some(line)
    }

    fn next_data(&mut self) -> Option<&'a str> {
        std::iter::from_fn(|| self.next_text()).find(|line| !line.starts_with('%'))
    }

    fn banner(&mut self) -> Result<Banner> {
        let line = self.next_text().unwrap_or_default();
        self.number = self.number.max(1);
        let lower = line.to_ascii_lowercase();
        let words: Vec<_> = lower.split_whitespace().collect();
        let ["%%matrixmarket" | "%matrixmarket", object, format, field, symmetry] = words[..] else {
            bail!(Format, "expected `%%MatrixMarket matrix FORMAT FIELD SYMMETRY`, found {}", quoted(line));
        };
        let unknown =
            |word: &str, known: &str| error!(Format, "the banner says {} where it needs {known}", quoted(word));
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
            "skew-symmetric" => Symmetry::Skew,
            _ => return Err(unknown(symmetry, "`general`, `symmetric` or `skew-symmetric`")),
        };
        Ok(Banner { coordinate, field, symmetry })
    }

    /// The shape, and the number of lines that follow.
    fn sizes(&mut self, banner: &Banner) -> Result<(PerDim<usize>, usize)> {
        let line = self.next_data().ok_or_else(|| error!(Format, "the file ends before its line of sizes"))?;
        let names: &[_] = if banner.coordinate { &["rows", "columns", "entries"] } else { &["rows", "columns"] };
        let mut sizes = [0; 3];
        for ((size, word), name) in sizes.iter_mut().zip(fields(line, names)?).zip(names) {
            let parsed = word.parse::<i64>().ok().filter(|&size| size >= 0);
            *size = parsed.ok_or_else(|| error!(Format, "{} is no valid number of {name}", quoted(word)))?.into();
        }
        let [rows, columns, entries]: [i128; 3] = sizes;
        let count = match banner.symmetry {
            Symmetry::Symmetric | Symmetry::Skew if rows != columns => {
                bail!(Format, "a matrix with symmetry must be square, not {rows} by {columns}")
            }
            _ if banner.coordinate => entries,
            Symmetry::General => rows * columns,
            Symmetry::Symmetric => rows * (rows + 1) / 2,
            Symmetry::Skew => rows * (rows - 1) / 2,
        };
        // Checked before any memory is taken for them.
        if count > self.bytes as i128 {
            bail!(Format, "the sizes promise {count} entries, which a file of {} bytes cannot hold", self.bytes);
        }
        Ok((layout::extents(&[rows, columns])?, count as usize))
    }

    fn body<T: Number>(
        &mut self,
        banner: &Banner,
        parse: fn(&str) -> Result<T>,
        negate: fn(T) -> Option<T>,
    ) -> Result<Content> {
        let (shape, count) = self.sizes(banner)?;
        let mirror = |value: T| match banner.symmetry {
            Symmetry::General => Ok(None),
            Symmetry::Symmetric => Ok(Some(value)),
            Symmetry::Skew => negate(value).map(Some).ok_or_else(|| error!(Format, "{value:?} has no negative in i64")),
        };
        let mut next = |read: usize, names| match self.next_data() {
            Some(line) => fields(line, names),
            None => bail!(Format, "the file ends after {read} of the {count} entries that its sizes promise"),
        };

        let (arrangement, values) = if banner.coordinate {
            let room = if banner.symmetry == Symmetry::General { count } else { 2 * count };
            let (mut rows, mut columns) = (host::with_capacity(2 * room)?, host::with_capacity(room)?);
            let mut values = host::with_capacity(room)?;
            let is_pattern = banner.field == Field::Pattern;
            let names: &[_] = if is_pattern { &["row", "column"] } else { &["row", "column", "value"] };
            for read in 0..count {
                let [row, column, value] = next(read, names)?;
                let (row, column) = (index(row, "row", shape[0])?, index(column, "column", shape[1])?);
                let value = parse(if is_pattern { "1" } else { value })?;
                let mirrored = if row == column { None } else { mirror(value)?.map(|value| (column, row, value)) };
                for (row, column, value) in [(row, column, value)].into_iter().chain(mirrored) {
                    rows.push(row);
                    columns.push(column);
                    values.push(value);
                }
            }
            rows.extend(columns);
            (Arrangement::Coordinates(rows), values)
        } else {
            let height = shape[0];
            let mut values = host::zeroed(height * shape[1])?;
            let top = |column| match banner.symmetry {
                Symmetry::General => 0,
                Symmetry::Symmetric => column,
                Symmetry::Skew => column + 1,
            };
            let places = (0..shape[1]).flat_map(|column| (top(column)..height).map(move |row| (row, column)));
            for (read, (row, column)) in places.take(count).enumerate() {
                let value = parse(next(read, &["value"])?[0])?;
                values[column * height + row] = value;
                if let Some(mirrored) = mirror(value)? {
                    values[row * height + column] = mirrored;
                }
            }
            (Arrangement::ColumnMajor, values)
        };
        if let Some(line) = self.next_data() {
            bail!(Format, "{} follows the {count} entries that the sizes promise", quoted(line));
        }
        Ok(Content { shape, arrangement, dtype: T::DTYPE, values: host::collect(T::bytes(&values).iter().copied())? })
    }
}

/// One word per name, and no more: a spare word may be a decimal comma's other half, or an imaginary part.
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

fn real(word: &str) -> Result<f64> {
    // Fortran writes `1.5D+03`.
    word.parse()
        .or_else(|_| word.replace(['D', 'd'], "e").parse())
        .map_err(|_| not_a(word, "real number such as -1.5e3"))
}

fn integer(word: &str) -> Result<i64> {
    word.parse().map_err(|_| not_a(word, "whole number that fits i64"))
}

fn not_a(word: &str, what: &str) -> Error {
    error!(Format, "{} is not a {what}", quoted(word))
}

/// The start of some text from the file, safe to print.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(60).collect::<String>())
}
