//! Gathers and scatters by indices that are known to be valid, and conversions between coordinates and linear indices.

use super::{MAX_COUNT, dtype_for, list};
use crate::{
    base::{
        dtype::DType,
        error::Result,
        layout::{Layout, PerDim},
    },
    ir::{Indexed, Op},
    runtime::Device,
    tensor::{Tensor, expr::Expr},
};

impl Tensor {
    /// [`gather`](Self::gather) by an `index` that has this tensor's size in every other dimension.
    pub(crate) fn gathered(&self, dim: usize, index: &Self) -> Result<Self> {
        let result = Self::unwritten(Layout::of(index.shape())?, self.dtype(), self.device())?;
        self.exchange(dim, index, &result, false).map(|()| result)
    }

    /// The scatter that reverses [`gathered`](Self::gathered). It skips out-of-range indices, and no other may occur
    /// twice.
    pub(crate) fn scatter_distinct_(&self, dim: usize, index: &Self, source: &Self) -> Result<()> {
        self.exchange(dim, index, source, true)
    }

    /// [`index_select`](Self::index_select), without checking the indices.
    pub(crate) fn taken(&self, dim: usize, list: &Self) -> Result<Self> {
        self.gathered(dim, &self.along(dim, list)?)
    }

    /// The scatter that reverses [`taken`](Self::taken), with the rules of [`scatter_distinct_`](Self::scatter_distinct_).
    pub(crate) fn put_(&self, dim: usize, list: &Self, source: &Self) -> Result<()> {
        self.scatter_distinct_(dim, &self.along(dim, list)?, source)
    }

    /// Gathers the slice at each of `count` `coordinates` in the leading dimensions. A dimension of size 1 broadcasts.
    pub(crate) fn taken_at(&self, coordinates: &[Self], count: usize) -> Result<Self> {
        let [table, rows] = self.rows_at(coordinates, count)?;
        table.taken(0, &rows)
    }

    /// A view with one leading dimension, and the list of its rows that are the slices at these `coordinates`.
    pub(crate) fn rows_at(&self, coordinates: &[Self], count: usize) -> Result<[Self; 2]> {
        if let ([list], true) = (coordinates, self.rank() > 0 && self.shape()[0] > 1) {
            return Ok([self.alias(), list.alias()]);
        }
        let (dims, offset) = (self.layout().dims(), self.offset() as i128);
        let (leading, rest) = dims.split_at(coordinates.len());
        // The offset of an empty view means nothing.
        let span = if self.numel() == 0 { 0..0 } else { Layout::from_dims(leading, offset)?.span() };
        let moving = coordinates.iter().zip(leading).filter(|(_, (size, stride))| *size > 1 && *stride != 0);
        let terms: Vec<_> = moving.map(|(list, &(_, stride))| (list, stride as i64)).collect();
        let places = linear(&terms, (offset - span.start as i128) as i64, count, dtype_for(span.len()), self.device())?;
        let table: PerDim<_> = [(span.len() as i128, 1)].into_iter().chain(rest.iter().copied()).collect();
        Ok([self.with_layout(Layout::from_dims(&table, span.start as i128)?), places])
    }

    /// A list of indices for `dim`, repeated over this tensor's other dimensions.
    fn along(&self, dim: usize, list: &Self) -> Result<Self> {
        let mut dims: PerDim<_> = self.shape().iter().map(|&size| (size as i128, 0)).collect();
        dims[dim] = list.layout().dims()[0];
        Ok(list.with_layout(Layout::from_dims(&dims, list.offset() as i128)?))
    }

    /// [`gathered`](Self::gathered) from a table that lacks the dimensions before `dim`, and serves all of them.
    pub(crate) fn gathered_by_all(&self, dim: usize, index: &Self) -> Result<Self> {
        let result = Self::unwritten(Layout::of(index.shape())?, self.dtype(), self.device())?;
        self.exchange_with_all(dim, index, &result, false).map(|()| result)
    }

    /// [`exchange`](Self::exchange) with such a table. Where `usize` has 32 bits, a view that repeats it often has too many elements,
    /// and the work is then halved.
    pub(super) fn exchange_with_all(&self, dim: usize, index: &Self, other: &Self, scatters: bool) -> Result<()> {
        // An empty index may have any number of rows, so halving it need not end soon.
        if index.numel() == 0 {
            return Ok(());
        }
        let leading = &index.shape()[..dim];
        match (self.expand([leading, self.shape()].concat()), leading.iter().position(|&size| size > 1)) {
            (Err(_), Some(cut)) => {
                let mut halves = index.chunk(2, cut)?.into_iter().zip(other.chunk(2, cut)?);
                halves.try_for_each(|(index, other)| self.exchange_with_all(dim, &index, &other, scatters))
            }
            (table, _) => table?.exchange(dim, index, other, scatters),
        }
    }

    /// Gathers into `other`, or scatters from it. An index that is out of range moves nothing.
    pub(super) fn exchange(&self, dim: usize, index: &Self, other: &Self, scatters: bool) -> Result<()> {
        if index.numel() == 0 || self.numel() == 0 {
            return Ok(());
        }
        let [table, index, other] = [self, index, other].map(Self::operand);
        self.device().run(&Op::indexed(Indexed { table, dim, index, other, scatters }))
    }
}

/// `constant + Σ list · factor` for lists of `count` integers, wrapping in an i32 or i64 `dtype`.
pub(crate) fn linear(
    terms: &[(&Tensor, i64)],
    constant: i64,
    count: usize,
    dtype: DType,
    device: &Device,
) -> Result<Tensor> {
    let (result, mut sum) = (list(count, dtype, device)?, Expr::wrapped(constant, dtype));
    for &(list, factor) in terms {
        sum = sum + list.expr().to_dtype(dtype) * Expr::wrapped(factor, dtype);
    }
    result.assign(sum).map(|()| result)
}

/// Converts row-major linear indices, which are i32, to one list of coordinates per dimension of `shape`.
pub(crate) fn unravel(mut numbers: Tensor, shape: &[usize]) -> Result<Vec<Tensor>> {
    let mut coordinates = Vec::new();
    for &size in shape.iter().skip(1).rev() {
        let size = size.clamp(1, MAX_COUNT + 1);
        let beyond = numbers.expr().quotient(size).packed()?;
        let terms = [(&numbers, 1), (&beyond, -(size as i64))];
        coordinates.push(linear(&terms, 0, numbers.numel(), DType::I32, numbers.device())?);
        numbers = beyond;
    }
    coordinates.extend(shape.first().map(|_| numbers));
    coordinates.reverse();
    Ok(coordinates)
}
