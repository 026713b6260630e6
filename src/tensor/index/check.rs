//! Checks a user's indices on the device, before anything is read or written through them.

use std::sync::Arc;

use super::MAX_COUNT;
use crate::{
    base::{
        args::Int,
        dtype::{DType, Element, with_dtype},
        error::{Result, bail},
        layout::{Layout, PerDim},
        literal::{self, Literal},
    },
    ir::Primitive,
    runtime::checks,
    tensor::{
        Tensor,
        expr::{Expr, Reduction},
    },
};

pub(crate) fn check_count(count: impl Int, what: &str) -> Result<()> {
    let count = count.wide();
    if count > MAX_COUNT as i128 {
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

/// The first index, in row-major order, at which a bool expression of this shape is true. Waits for the device.
pub(crate) async fn first_where(mask: Expr, shape: &[usize]) -> Result<Option<PerDim<usize>>> {
    let layout = Layout::of(shape)?;
    if layout.numel() == 0 {
        return Ok(None);
    }
    let places = mask.where_cond(Expr::position(layout.clone()), i64::MAX);
    let first: i64 =
        Reduction::new(places.clone(), (), false)?.run(places, Primitive::Min, |least| least)?.item_async().await?;
    let index = |(&size, &stride): (&usize, &isize)| first as usize / stride as usize % size;
    Ok((first < i64::MAX).then(|| shape.iter().zip(layout.strides()).map(index).collect()))
}

/// Reads one element, for a message.
pub(crate) async fn number_at(tensor: &Tensor, place: &[usize]) -> Result<Literal> {
    async fn bits<T: Element>(element: &Tensor) -> Result<u64> {
        Ok(literal::bits_of(T::bytes(&[element.item_async::<T>().await?])))
    }
    let element = place.iter().try_fold(tensor.alias(), |rest, &at| rest.select(0, at))?;
    Ok(Literal::from_bits(with_dtype!(tensor.dtype(), T => bits::<T>(&element).await)?, tensor.dtype()))
}

/// An index that is out of range.
pub(crate) struct Outlier {
    pub place: PerDim<usize>,
    pub value: Literal,
}

impl Outlier {
    /// Finds the first of the i32 or i64 `indices` that is negative, or not below `size`. Waits for the device.
    pub(crate) async fn first(indices: &Tensor, size: usize) -> Result<Option<Self>> {
        if indices.numel() == 0 {
            return Ok(None);
        }
        let distinct = indices.with_layout(indices.layout().unexpanded());
        let top = indices.dtype().range().0;
        // With the sign bit flipped, a negative index is above every other. One maximum is much cheaper than finding a place.
        let flipped = distinct.expr().bit_xor(top as i64);
        let worst = Reduction::new(flipped.clone(), (), false)?
            .run(flipped, Primitive::Max, |worst| worst.to_dtype(DType::I64))?;
        if i128::from(worst.item_async::<i64>().await?) - top < (size as i128).min(-top) {
            return Ok(None);
        }
        let wide = distinct.expr().to_dtype(DType::I64);
        let is_outside = wide.clone().lt(0).logical_or(wide.ge(size));
        let Some(place) = first_where(is_outside, distinct.shape()).await? else { return Ok(None) };
        Ok(Some(Self { value: number_at(indices, &place).await?, place }))
    }
}

/// Indices into one dimension of a tensor, all of which lie inside it.
pub(crate) struct Checked {
    pub indices: Tensor,
    /// If the check is deferred, whether the user's own indices were valid, as a bool on the device.
    pub were_valid: Option<Expr>,
}

impl Checked {
    /// Checks `indices` for dimension `dim` of `table`, and waits for the verdict unless checks are deferred.
    pub(crate) async fn new(table: &Tensor, dim: usize, indices: &Tensor) -> Result<Self> {
        if !checks::are_deferred() || indices.numel() == 0 {
            return Self::at_once(table, dim, indices).await;
        }
        Self::deferred(table.shape(), dim, Self::size(table, dim, indices)?, indices).await
    }

    /// Checks the device and the dtype of `indices`, and gives the bound on them.
    fn size(table: &Tensor, dim: usize, indices: &Tensor) -> Result<usize> {
        table.device().check_same(indices.device())?;
        check_dtype(indices, "indices")?;
        Ok(table.shape().get(dim).copied().unwrap_or(1))
    }

    /// As [`new`](Self::new), for an op that waits anyway.
    pub(super) async fn at_once(table: &Tensor, dim: usize, indices: &Tensor) -> Result<Self> {
        let (shape, size) = (table.shape(), Self::size(table, dim, indices)?);
        if let Some(Outlier { place, value }) = Outlier::first(indices, size).await? {
            bail!(
                Index,
                "index {value}, at {place:?}, is outside dimension {dim} of shape {shape:?}, whose size is {size}"
            );
        }
        Ok(Self { indices: indices.alias(), were_valid: None })
    }

    /// Defers the check: records the worst index for the next wait to judge, and clamps all indices so that the op
    /// stays inside its table.
    ///
    /// The worst is the greatest as an unsigned number, so a negative one counts as too large.
    async fn deferred(shape: &[usize], dim: usize, size: usize, indices: &Tensor) -> Result<Self> {
        if size == 0 {
            bail!(Index, "every index is outside dimension {dim} of shape {shape:?}, whose size is 0");
        }
        let (device, key) = (indices.device(), [&[dim], shape].concat());
        let record = checks::record(device, &key, || {
            let shape = shape.to_vec();
            let decode = move |record: &[u8]| match bytemuck::pod_read_unaligned::<i64>(record) {
                worst if (0..size as i64).contains(&worst) => Ok(()),
                worst => {
                    bail!(Index, "index {worst} is outside dimension {dim} of shape {shape:?}, whose size is {size}")
                }
            };
            Ok((Tensor::zeros((), DType::I64, device)?.buffer().clone(), Arc::new(decode)))
        });
        let record = Tensor::from_buffer(record.await?, Layout::of(&[])?, DType::I64, device);

        // With the sign bit flipped, the order of i64 is that of u64.
        let flipped = |value: Expr| value.to_dtype(DType::I64).bit_xor(i64::MIN);
        let distinct = indices.with_layout(indices.layout().unexpanded());
        let terms = flipped(distinct.expr());
        let worst = Reduction::new(terms.clone(), (), false)?.run(terms, Primitive::Max, |worst| worst)?;
        record.assign(flipped(flipped(record.expr()).maximum(&worst)))?;
        let last = (size as i128 - 1).min(indices.dtype().range().1) as i64;
        let clamped = distinct.expr().clamp(0, last).packed()?.expand(indices.shape())?;
        Ok(Self { indices: clamped, were_valid: Some(worst.expr().lt(size as i64 ^ i64::MIN)) })
    }
}
