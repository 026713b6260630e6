//! Printing a tensor's values in PyTorch's style.

use std::fmt;

use super::Tensor;
use crate::{
    backends::Backend,
    base::{
        dtype::{DType, Element, with_dtype},
        error::Result,
        float_mode,
        layout::PerDim,
        literal::{self, Literal},
    },
    observe::copies,
};

/// Of a tensor with more elements than this, only [`EDGE`] at each end of each dimension are shown.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE: usize = 80;
const PRECISION: usize = 4;
/// The highest precision that is honoured. No f64 has more digits, and Rust panics on a width above 65,535.
const MAX_PRECISION: usize = 1100;
const PREFIX: &str = "tensor(";

/// Prints the values as PyTorch does, so it waits for the device. `{:.2}` sets the precision.
///
/// Only the elements shown are read, and that is never [recorded or forbidden](crate::copies) as a copy.
///
/// ```
/// # use lockstride::{Backend, DType, Device, Tensor};
/// # let device = Device::new(Backend::Cpu)?;
/// let x = Tensor::arange(4, DType::F64, &device)?.view([2, 2])?.div(2)?;
/// assert_eq!(x.to_string(), "tensor([[0.0000, 0.5000],\n        [1.0000, 1.5000]], dtype=f64)");
/// # Ok::<(), lockstride::Error>(())
/// ```
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut notes, _mode) = (Vec::new(), float_mode::standard());
        if self.device().backend() != Backend::Cpu {
            notes.push(format!("device='{}:{}'", self.device().backend(), self.device().info().index));
        }
        let is_empty = self.numel() == 0;
        if is_empty && self.rank() != 1 {
            notes.push(format!("size=({})", self.shape().iter().map(usize::to_string).collect::<Vec<_>>().join(", ")));
        }
        // The dtype is left out for f32, i64 and bool, which the printed values identify.
        if !(self.dtype() == DType::F32 || (matches!(self.dtype(), DType::I64 | DType::Bool) && !is_empty)) {
            notes.push(format!("dtype={}", self.dtype()));
        }
        // Print a failed read as text, since an error from `fmt` would make `to_string` panic.
        let body =
            self.body(f.precision().unwrap_or(PRECISION).min(MAX_PRECISION)).unwrap_or_else(|why| format!("<{why}>"));

        let mut text = format!("{PREFIX}{body}");
        let mut used = text.len() - text.rfind('\n').map_or(0, |at| at + 1) + 2;
        for note in notes {
            used += note.len() + 2;
            if used > LINE {
                used = PREFIX.len() + note.len();
                text += &format!(",\n{:1$}{note}", "", PREFIX.len());
            } else {
                text += &format!(", {note}");
            }
        }
        write!(f, "{text})")
    }
}

impl Tensor {
    fn body(&self, precision: usize) -> Result<String> {
        if self.numel() == 0 {
            return Ok("[]".into());
        }
        let is_cut: PerDim<_> = self.shape().iter().map(|&size| self.numel() > THRESHOLD && size > 2 * EDGE).collect();
        let values = copies::ignore(|| self.device().atomically(|| self.edges(&is_cut, 0)))?;
        let style = Style::of(&values, self.dtype(), precision);
        let cells: Vec<_> = values.iter().map(|&value| format!("{:>1$}", style.print(value), style.width)).collect();
        let dims: PerDim<_> = self
            .shape()
            .iter()
            .zip(is_cut)
            .map(|(&size, is_cut)| (if is_cut { 2 * EDGE } else { size }, is_cut))
            .collect();
        Ok(nested(&cells, &dims, PREFIX.len(), style.width))
    }

    /// Reads the elements to show, in row-major order. The dimensions before `dim` have already been cut to their
    /// edges.
    fn edges(&self, is_cut: &[bool], dim: usize) -> Result<Vec<Literal>> {
        fn read<T: Element>(tensor: &Tensor) -> Result<Vec<Literal>> {
            let literal = |element: &T| Literal::from_bits(literal::bits_of(T::bytes(&[*element])), T::DTYPE);
            Ok(tensor.to_vec::<T>()?.iter().map(literal).collect())
        }
        let Some(dim) = (dim..self.rank()).find(|&dim| is_cut[dim]) else {
            return with_dtype!(self.dtype(), T => read::<T>(self));
        };
        let end = |start: i64| self.narrow(dim, start, EDGE)?.edges(is_cut, dim + 1);
        let (head, tail) = (end(0)?, end(-(EDGE as i64))?);
        let run = head.len() / self.shape()[..dim].iter().product::<usize>();
        Ok(head.chunks(run).zip(tail.chunks(run)).flat_map(|(head, tail)| [head, tail].concat()).collect())
    }
}

/// One notation and one width for all the elements shown.
struct Style {
    dtype: DType,
    notation: Notation,
    precision: usize,
    width: usize,
}

#[derive(Clone, Copy)]
enum Notation {
    Whole,
    Fixed,
    Scientific,
}

impl Style {
    fn of(values: &[Literal], dtype: DType, precision: usize) -> Self {
        // Zeros, infinities and NaN do not affect the choice of notation or width.
        let telling =
            || values.iter().filter(|value| !dtype.is_float() || (value.to_f64().is_finite() && value.to_f64() != 0.0));
        let sizes = || telling().map(|value| value.to_f64().abs());
        let (least, most) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
        let notation = if most / least > 1000.0 || most > 1e8 || least < 1e-4 {
            Notation::Scientific
        } else if sizes().all(|size| size.fract() == 0.0) {
            Notation::Whole
        } else {
            Notation::Fixed
        };
        let style = Self { dtype, notation, precision, width: 1 };
        Self { width: telling().map(|&value| style.print(value).len()).max().unwrap_or(1), ..style }
    }

    fn print(&self, value: Literal) -> String {
        match (value, self.notation) {
            (Literal::Integer(value), _) if self.dtype == DType::Bool => ["False", "True"][value as usize].into(),
            (Literal::Integer(value), _) => value.to_string(),
            (Literal::Float(value), _) if !value.is_finite() => value.to_string().to_lowercase(),
            (Literal::Float(value), Notation::Whole) => format!("{value:.0}."),
            (Literal::Float(value), Notation::Fixed) => format!("{value:.0$}", self.precision),
            (Literal::Float(value), Notation::Scientific) => {
                let text = format!("{value:.0$e}", self.precision);
                let (digits, exponent) = text.split_once('e').unwrap_or_default();
                format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
            }
        }
    }
}

/// Nests row-major `cells` in brackets. Each of `dims` is a size, and whether its middle was left out.
fn nested(cells: &[String], dims: &[(usize, bool)], indent: usize, width: usize) -> String {
    let Some((&(size, is_cut), rest)) = dims.split_first() else { return cells.concat() };
    let mut parts: Vec<_> =
        cells.chunks(cells.len() / size).map(|part| nested(part, rest, indent + 1, width)).collect();
    if is_cut {
        parts.insert(EDGE, if rest.is_empty() { " ..." } else { "..." }.into());
    }
    if rest.is_empty() {
        parts = parts.chunks(((LINE - indent) / (width + 2)).max(1)).map(|line| line.join(", ")).collect();
    }
    format!("[{}]", parts.join(&format!(",{}{}", "\n".repeat(rest.len().max(1)), " ".repeat(indent + 1))))
}
