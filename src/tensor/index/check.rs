//! Checks a user's indices on the device, before anything is read or written through them.

use super::MAX_COUNT;
use crate::{
    base::{
        dtype::{DType, Element, with_dtype},
        error::{Result, bail},
        layout::{Layout, PerDim},
        literal::{self, Literal},
    },
    ir::Primitive,
    tensor::{
        Tensor,
        expr::{Expr, Reduction},
    },
};

pub(crate) fn check_count(count: usize, what: &str) -> Result<()> {
    if count > MAX_COUNT {
        bail!(Limit, "{count} {what} pass the limit of {MAX_COUNT}");
    }
    Ok(())
}

pub(crate) fn check_dtype(indices: &Tensor, what: &str) -> Result<()> {
    if !matches!(indices.dtype(), DType::I32 | DType::I64) {
        bail!(DType, "{what} must be i32 or i64, not {}", indices.dtype());
    }
    Ok(())
}

/// The first place, in row-major order, at which a bool expression of this shape is true. Waits for the device.
pub(crate) fn first_where(mask: Expr, shape: &[usize]) -> Result<Option<PerDim<usize>>> {
    let layout = Layout::of(shape)?;
    if layout.numel() == 0 {
        return Ok(None);
    }
    let places = mask.where_cond(Expr::position(layout.clone()), i64::MAX);
    let first: i64 = Reduction::new(places.clone(), (), false)?.run(places, Primitive::Min, |least| least)?.item()?;
    let index = |(&size, &stride): (&usize, &isize)| first as usize / stride as usize % size;
    Ok((first < i64::MAX).then(|| shape.iter().zip(layout.strides()).map(index).collect()))
}

/// Reads one element, for a message.
pub(crate) fn number_at(tensor: &Tensor, place: &[usize]) -> Result<Literal> {
    fn bits<T: Element>(element: &Tensor) -> Result<u64> {
        Ok(literal::bits_of(T::bytes(&[element.item::<T>()?])))
    }
    let element = place.iter().try_fold(tensor.alias(), |rest, &at| rest.select(0, at))?;
    Ok(Literal::from_bits(with_dtype!(tensor.dtype(), T => bits::<T>(&element))?, tensor.dtype()))
}

/// An index that is out of range.
pub(crate) struct Outlier {
    pub place: PerDim<usize>,
    pub value: Literal,
}

impl Outlier {
    /// The first of some i32 or i64 that is negative, or not below `size`. Waits for the device.
    pub(crate) fn first(indices: &Tensor, size: usize) -> Result<Option<Self>> {
        let distinct = indices.with_layout(indices.layout().unexpanded());
        let wide = distinct.expr().to_dtype(DType::I64);
        let place = first_where(wide.clone().lt(0).logical_or(wide.ge(size)), distinct.shape())?;
        place.map(|place| Ok(Self { value: number_at(indices, &place)?, place })).transpose()
    }
}
