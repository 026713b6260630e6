//! Making new tensors.

use super::Tensor;
use crate::{
    args::{Int, Ints},
    device::Device,
    dtype::{DType, Element, with_dtype},
    error::{Result, bail, named},
    host,
    layout::Layout,
    numerics::Number,
};

/// Each of these fails if the shape has a negative size or passes a limit, or if memory runs out.
impl Tensor {
    /// Copies `data`, which is in row-major order, to the device.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `shape` does not hold exactly `data.len()` elements.
    pub fn from_slice<T: Element>(data: &[T], shape: impl Ints, device: &Device) -> Result<Self> {
        named("from_slice", || {
            let layout = Layout::row_major(&shape.list())?;
            if layout.numel() != data.len() {
                bail!(Shape, "shape {:?} holds {} elements, not {}", layout.shape(), layout.numel(), data.len());
            }
            Ok(Self::from_buffer(device.upload(T::bytes(data))?, layout, T::DTYPE, device))
        })
    }

    /// A contiguous tensor with `value` everywhere. The type of `value` is its dtype.
    pub fn full<T: Element>(shape: impl Ints, value: T, device: &Device) -> Result<Self> {
        named("full", || {
            let shape = shape.list();
            let layout = Layout::row_major(&shape)?;
            let one = Self::from_slice(&[value], (), device)?;
            one.with_layout(one.layout.expand(&shape)?).copy_as(layout)
        })
    }

    /// A contiguous tensor of zeros.
    pub fn zeros(shape: impl Ints, dtype: DType, device: &Device) -> Result<Self> {
        named("zeros", || with_dtype!(dtype, T => Self::full(shape, T::ZERO, device)))
    }

    /// A contiguous tensor of ones.
    pub fn ones(shape: impl Ints, dtype: DType, device: &Device) -> Result<Self> {
        named("ones", || with_dtype!(dtype, T => Self::full(shape, T::from_i64(1), device)))
    }

    /// The integers from 0 up to but not including `end`, each cast to `dtype`.
    pub fn arange(end: impl Int, dtype: DType, device: &Device) -> Result<Self> {
        named("arange", || {
            let len = Layout::row_major(&[end.wide()])?.numel();
            with_dtype!(dtype, T => {
                Self::from_slice(&host::collect((0..len).map(|at| T::from_i64(at as i64)))?, len, device)
            })
        })
    }
}
