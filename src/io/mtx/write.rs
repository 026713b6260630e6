//! The public functions that write Matrix Market files.

use std::{
    io::{self, BufWriter, Write},
    path::Path,
};

use flate2::{Compression, write::GzEncoder};

use super::Symmetry;
use crate::{
    base::{
        dtype::DType,
        error::{Error, Result, bail},
        host,
        literal::Literal,
    },
    io::{content, stream},
    observe::call::named,
    sparse::SparseTensor,
    tensor::Tensor,
};

/// How to write a Matrix Market file. A path that ends in `.gz` gets a gzipped one.
///
/// Floats are written as `real`, with the digits that give back their exact value. Other dtypes are `integer`.
///
/// ```no_run
/// use lockstride::{Device, io::{self, MtxOptions, Symmetry}};
///
/// let graph = io::load("graph.npz", &Device::best()?)?.into_sparse()?;
/// MtxOptions::new().pattern(true).symmetry(Symmetry::Symmetric).save_sparse("graph.mtx.gz", &graph)?;
/// # Ok::<(), lockstride::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct MtxOptions {
    symmetry: Symmetry,
    pattern: bool,
}

impl MtxOptions {
    /// The defaults: every entry, with its value.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes only the lower triangle, after checking that the rest follows from it. For that check 0, -0 and
    /// an absent entry are equal, and so are all NaNs.
    #[must_use]
    pub fn symmetry(mut self, symmetry: Symmetry) -> Self {
        self.symmetry = symmetry;
        self
    }

    /// Writes only the coordinates of a sparse matrix's entries, including stored zeros. The entries load as ones.
    #[must_use]
    pub fn pattern(mut self, pattern: bool) -> Self {
        self.pattern = pattern;
        self
    }

    /// Writes a dense matrix in array format.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if it is not a matrix, or has a symmetry and is not square.
    /// [`Argument`](crate::ErrorKind::Argument), naming an entry, if it lacks the symmetry, and for a pattern.
    /// Also those of [all saving](crate::io).
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>, matrix: &Tensor) -> Result<()> {
        named("save_mtx", || save_text(path.as_ref(), |out| self.array(out, matrix)))
    }

    /// Writes a sparse matrix in coordinate format.
    ///
    /// # Errors
    /// As for [`save`](Self::save), except that only a skew-symmetric pattern is refused.
    #[track_caller]
    pub fn save_sparse(&self, path: impl AsRef<Path>, matrix: &SparseTensor) -> Result<()> {
        named("save_sparse_mtx", || save_text(path.as_ref(), |out| self.coordinates(out, matrix)))
    }

    fn array(&self, out: &mut dyn Write, matrix: &Tensor) -> Result<()> {
        if self.pattern {
            bail!(Argument, "only a sparse matrix can be written as a pattern");
        }
        let ((rows, columns), dtype) = (self.sides(matrix.shape())?, matrix.dtype());
        content::with_bytes(matrix, |bytes| {
            let value = |row: usize, column: usize| element(bytes, dtype, row * columns + column);
            if self.symmetry != Symmetry::General {
                let mut lower = Symmetry::Symmetric.places(rows, columns);
                lower.try_for_each(|(row, column)| {
                    self.check(row, column, value(row, column), Some(value(column, row)))
                })?;
            }
            writeln!(out, "{}\n{rows} {columns}", self.banner("array", dtype)).map_err(Error::io)?;
            let mut places = self.symmetry.places(rows, columns);
            places.try_for_each(|(row, column)| end_line(out, value(row, column))).map_err(Error::io)
        })
    }

    fn coordinates(&self, out: &mut dyn Write, matrix: &SparseTensor) -> Result<()> {
        if self.pattern && self.symmetry == Symmetry::SkewSymmetric {
            bail!(Argument, "a pattern has no signs, so it cannot be skew-symmetric");
        }
        let ((rows, columns), dtype) = (self.sides(matrix.shape())?, matrix.dtype());
        let places = {
            let indices = matrix.indices()?.to_vec::<i64>()?;
            let (rows, columns) = indices.split_at(matrix.nnz());
            host::collect(rows.iter().zip(columns).map(|(&row, &column)| (row as usize, column as usize)))?
        };
        content::with_bytes(&matrix.values()?, |bytes| {
            let value = |at| if self.pattern { Literal::Integer(1) } else { element(bytes, dtype, at) };
            if self.symmetry != Symmetry::General {
                for (at, &(row, column)) in places.iter().enumerate() {
                    self.check(row, column, value(at), places.binary_search(&(column, row)).ok().map(value))?;
                }
            }
            let mut kept = places.iter().enumerate().filter(|&(_, &(row, column))| row >= self.symmetry.top(column));
            let (banner, count) = (self.banner("coordinate", dtype), kept.clone().count());
            writeln!(out, "{banner}\n{rows} {columns} {count}").map_err(Error::io)?;
            kept.try_for_each(|(at, (row, column))| match self.pattern {
                true => writeln!(out, "{} {}", row + 1, column + 1),
                false => write!(out, "{} {} ", row + 1, column + 1).and_then(|()| end_line(out, value(at))),
            })
            .map_err(Error::io)
        })
    }

    fn sides(&self, shape: &[usize]) -> Result<(usize, usize)> {
        match *shape {
            [rows, columns] if rows == columns || self.symmetry == Symmetry::General => Ok((rows, columns)),
            [_, _] => bail!(Shape, "a {} matrix must be square, not of shape {shape:?}", self.symmetry.name()),
            _ => bail!(Shape, "Matrix Market holds matrices, not shape {shape:?}"),
        }
    }

    fn banner(&self, format: &str, dtype: DType) -> String {
        let field = match (self.pattern, dtype.is_float()) {
            (true, _) => "pattern",
            (false, true) => "real",
            (false, false) => "integer",
        };
        format!("%%MatrixMarket matrix {format} {field} {}", self.symmetry.name())
    }

    /// Checks an entry against the one across the diagonal.
    fn check(&self, row: usize, column: usize, value: Literal, across: Option<Literal>) -> Result<()> {
        let name = self.symmetry.name();
        if row == column && self.symmetry == Symmetry::SkewSymmetric && value.to_f64() != 0.0 {
            bail!(Argument, "the matrix is not {name}: entry [{row}, {column}] on its diagonal is {value}");
        }
        let agrees = match (self.symmetry.mirror(value), across) {
            (_, None) => value.to_f64() == 0.0,
            (Some(Literal::Integer(a)), Some(Literal::Integer(b))) => a == b,
            (Some(Literal::Float(a)), Some(Literal::Float(b))) => a == b || a.is_nan() && b.is_nan(),
            _ => false,
        };
        if !agrees {
            let value = if self.pattern { "present".into() } else { value.to_string() };
            let across = across.map_or("absent".into(), |across| across.to_string());
            bail!(
                Argument,
                "the matrix is not {name}: entry [{row}, {column}] is {value}, and [{column}, {row}] is {across}"
            );
        }
        Ok(())
    }
}

/// Writes a dense matrix as a Matrix Market file in array format, with the default [`MtxOptions`].
///
/// # Errors
/// As for [`MtxOptions::save`].
#[track_caller]
pub fn save_mtx(path: impl AsRef<Path>, matrix: &Tensor) -> Result<()> {
    MtxOptions::new().save(path, matrix)
}

/// Writes a sparse matrix as a Matrix Market file in coordinate format, with the default [`MtxOptions`].
///
/// # Errors
/// As for [`MtxOptions::save_sparse`].
#[track_caller]
pub fn save_sparse_mtx(path: impl AsRef<Path>, matrix: &SparseTensor) -> Result<()> {
    MtxOptions::new().save_sparse(path, matrix)
}

fn save_text(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    stream::save(path, |out| {
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            return write(out);
        }
        // The encoder is slow on the few bytes that formatting hands it at a time.
        let mut text = BufWriter::new(GzEncoder::new(out, Compression::default()));
        write(&mut text)?;
        text.into_inner().map_err(Error::io)?.try_finish().map_err(Error::io)
    })
}

fn element(bytes: &[u8], dtype: DType, at: usize) -> Literal {
    content::value(&bytes[at * dtype.size()..][..dtype.size()], dtype)
}

/// Writes a value and ends the line. Every float is written as the f64 that it equals: the shortest digits of an f32
/// would be a different number to a reader that parses f64, and in one case even round to a different f32.
fn end_line(out: &mut dyn Write, value: Literal) -> io::Result<()> {
    match value {
        Literal::Float(value) if value.is_nan() => {
            writeln!(out, "{}nan", if value.is_sign_negative() { "-" } else { "" })
        }
        _ => writeln!(out, "{value}"),
    }
}
