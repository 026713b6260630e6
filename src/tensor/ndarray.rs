//! Conversions to and from `ndarray`.

use ndarray::{Array, ArrayRef, Dimension, IxDyn};

use super::Tensor;
use crate::{
    base::{
        dtype::Element,
        error::{Result, bail, error},
        host,
        layout::Layout,
    },
    observe::call::named,
    runtime::Device,
};

/// Conversions to and from [`ndarray`] 0.17, with the cargo feature of that name.
///
/// ```
/// use lockstride::{Device, Tensor};
/// use ndarray::{Array2, array};
///
/// let a = array![[1f32, 2., 3.], [4., 5., 6.]];
/// let x = Tensor::from_ndarray(&a.t(), &Device::best()?)?;
/// assert_eq!(x.strides(), [1, 3]); // still column-major
///
/// let gram: Array2<f32> = x.transpose(0, 1)?.matmul(&x)?.to_ndarray()?;
/// assert_eq!(gram, array![[14., 32.], [32., 77.]]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl Tensor {
    /// Copies an array or a view of one to the device.
    ///
    /// An array that is a single run of memory, in any order, is uploaded as that run and keeps its strides. Any other
    /// is first gathered on the host, and arrives contiguous.
    ///
    /// # Errors
    /// [`Limit`](crate::ErrorKind::Limit) for more than [`MAX_RANK`](crate::MAX_RANK) dimensions, or
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    pub fn from_ndarray<T: Element, D: Dimension>(array: &ArrayRef<T, D>, device: &Device) -> Result<Self> {
        named("from_ndarray", || {
            let (shape, strides) = (array.shape(), array.strides());
            Layout::of(shape)?;
            let Some(run) = array.as_slice_memory_order().filter(|run| !run.is_empty()) else {
                return Self::from_slice(&host::collect(array.iter().copied())?, shape, device);
            };
            let distances: Vec<_> = strides.iter().map(|stride| stride.unsigned_abs()).collect();
            let forwards = Self::from_slice(run, run.len(), device)?.as_strided(shape, distances, 0)?;
            let mut backwards = (0..shape.len()).filter(|&dim| strides[dim] < 0);
            backwards.try_fold(forwards, |view, dim| view.slice(dim, None, None, -1))
        })
    }

    /// The elements as a row-major array, read as by [`to_vec`](Self::to_vec).
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) if `T` is not the tensor's dtype, and [`Shape`](crate::ErrorKind::Shape) if
    /// `D` is not its rank. [`ArrayD`](ndarray::ArrayD) takes any rank.
    #[track_caller]
    pub fn to_ndarray<T: Element, D: Dimension>(&self) -> Result<Array<T, D>> {
        named("to_ndarray", || {
            let shape = self.shape();
            if let Some(rank) = D::NDIM.filter(|&rank| rank != shape.len()) {
                bail!(Shape, "shape {shape:?} does not have the {rank} dimensions of the array");
            }
            let array = Array::from_shape_vec(IxDyn(shape), self.to_vec()?).and_then(Array::into_dimensionality);
            array.map_err(|why| error!(Limit, "ndarray cannot hold shape {shape:?}: {why}"))
        })
    }
}
