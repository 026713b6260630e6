//! The public constructors of dense tensors.

use super::Tensor;
use crate::{
    base::{
        args::{Int, Ints},
        dtype::{DType, Element},
        error::{Result, bail},
        layout::Layout,
    },
    observe::call::named,
    runtime::Device,
    tensor::expr::Expr,
};

/// Each of these fails if the shape has a negative size or exceeds a limit, or if memory runs out.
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
        named("full", || Self::generate(shape, device, |_| Ok(Expr::element(value))))
    }

    /// A contiguous tensor of zeros.
    pub fn zeros(shape: impl Ints, dtype: DType, device: &Device) -> Result<Self> {
        named("zeros", || Self::generate(shape, device, |_| Ok(Expr::from(0).to_dtype(dtype))))
    }

    /// A contiguous tensor of ones.
    pub fn ones(shape: impl Ints, dtype: DType, device: &Device) -> Result<Self> {
        named("ones", || Self::generate(shape, device, |_| Ok(Expr::from(1).to_dtype(dtype))))
    }

    /// The integers from 0 up to but not including `end`, each [cast](Self::to_dtype) to `dtype`.
    pub fn arange(end: impl Int, dtype: DType, device: &Device) -> Result<Self> {
        named("arange", || Self::generate(end, device, |index| Ok(index.to_dtype(dtype))))
    }

    /// A vector of `steps` evenly spaced numbers from `start` to `end`, with both ends exact.
    ///
    /// As in PyTorch, the first half counts up from `start` and the second down from `end`. They are computed in f64 and then
    /// [cast](Self::to_dtype) to `dtype`.
    pub fn linspace(start: f64, end: f64, steps: impl Int, dtype: DType, device: &Device) -> Result<Self> {
        named("linspace", || {
            Self::generate(steps, device, |index| {
                let last = steps.wide() as i64 - 1;
                // Halving first keeps the distance between the ends finite.
                let (step, at) = ((end / 2.0 - start / 2.0) / last.max(1) as f64, index.clone().to_dtype(DType::F64));
                let (up, down) = (&at * step * 2.0 + start, (at - last) * step * 2.0 + end);
                Ok((index * 2).lt(last.max(1)).where_cond(up, down).to_dtype(dtype))
            })
        })
    }

    /// A contiguous tensor whose elements are a function of their row-major index.
    pub(crate) fn generate(
        shape: impl Ints,
        device: &Device,
        element: impl FnOnce(Expr) -> Result<Expr>,
    ) -> Result<Self> {
        let layout = Layout::row_major(&shape.list())?;
        element(Expr::position(layout.clone()))?.compile(None)?.produce(layout, device)
    }
}
