//! Sparse tensors.

mod compress;
mod entries;
mod product;

use std::{fmt, sync::Arc};

use parking_lot::Mutex;

use self::entries::Entries;
pub(crate) use self::entries::check_dtype;
use crate::{
    args::{Int, Ints},
    copies::{self, Reason},
    device::Device,
    dtype::{DType, with_number},
    error::{Result, bail, named},
    host,
    ir::Compressed,
    layout::{self, Layout, PerDim},
    numerics::Number,
    tensor::Tensor,
};

/// The most entries in a sparse tensor, and the most rows or columns in a product.
const MAX_COUNT: usize = i32::MAX as usize;

/// An immutable tensor that stores only some of its entries. Cloning it is cheap.
///
/// It owns its data, with duplicates summed. Its transposes share that data, and the compressed form
/// that a product needs is built on first use and kept. Batches may differ in their number of entries.
///
/// ```
/// use lockstride::{Backend, Device, SparseTensor, Tensor};
///
/// let device = Device::new(Backend::Cpu)?;
/// // Three rows fall into groups 1, 0 and 1.
/// let indices = Tensor::from_slice(&[0i64, 0, 0, 0, 1, 2, 1, 0, 1], [3, 3], &device)?;
/// let one_hot = SparseTensor::from_coo(&indices, &Tensor::full(3, 1f64, &device)?, [1, 3, 2])?;
///
/// let x = Tensor::from_slice(&[10f64, 20., 30.], [1, 3, 1], &device)?;
/// assert_eq!(one_hot.transpose(1, 2)?.bmm(&x)?.to_vec::<f64>()?, [20., 40.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[derive(Clone)]
pub struct SparseTensor {
    shared: Arc<Shared>,
    shape: PerDim<usize>,
    /// Dimension `d` of this tensor is dimension `order[d]` of the shared entries.
    order: PerDim<usize>,
}

struct Shared {
    entries: Arc<Entries>,
    device: Device,
    /// The compressed form of each order of dimensions that a product has used.
    compressed: Mutex<Vec<(PerDim<usize>, Arc<Compressed>)>>,
}

impl SparseTensor {
    /// Builds a tensor from coordinates: `indices` is `[rank, entries]`, i32 or i64, and `values` is
    /// `[entries]`, i32, i64, f32 or f64. Entries come in any order, and duplicates add up.
    ///
    /// This waits for the device, because the entries are checked and sorted on the host.
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index), naming the entry, if an index lies outside `shape`.
    /// Also if the shapes do not fit, or the two tensors are on different devices.
    #[track_caller]
    pub fn from_coo(indices: &Tensor, values: &Tensor, shape: impl Ints) -> Result<Self> {
        named("from_coo", || {
            let shape = layout::extents(&shape.list())?;
            indices.device().check_same(values.device())?;
            if values.rank() != 1 || indices.shape() != [shape.len(), values.numel()] {
                bail!(
                    Shape,
                    "shape {shape:?} needs indices of shape [{}, n] and values of shape [n], not {:?} and {:?}",
                    shape.len(),
                    indices.shape(),
                    values.shape()
                );
            }
            entries::check_count(values.numel())?;
            check_dtype(values.dtype())?;
            let coordinates = match indices.dtype() {
                DType::I64 => indices.to_vec()?,
                DType::I32 => host::collect(indices.to_vec::<i32>()?.into_iter().map(i64::from))?,
                other => bail!(DType, "indices must be i32 or i64, not {other}"),
            };
            copies::make(
                Reason::Requested,
                values.dtype(),
                [values.layout(), &values.layout().to_row_major()],
                || with_number!(values.dtype(), T => Self::from_host(&coordinates, &values.to_vec::<T>()?, &shape, values.device())),
            )
        })
    }

    /// `coordinates` is row-major `[shape.len(), values.len()]`.
    pub(crate) fn from_host<T: Number>(
        coordinates: &[i64],
        values: &[T],
        shape: &[usize],
        device: &Device,
    ) -> Result<Self> {
        let entries = Entries::coalesce(coordinates, values, shape)?;
        let shared =
            Arc::new(Shared { entries: Arc::new(entries), device: device.clone(), compressed: Mutex::default() });
        Ok(Self { shared, shape: shape.into(), order: (0..shape.len()).collect() })
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of stored entries. Duplicates count once, and stored zeros count.
    pub fn nnz(&self) -> usize {
        self.shared.entries.len()
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.shared.entries.dtype()
    }

    /// The device on which its products run.
    pub fn device(&self) -> &Device {
        &self.shared.device
    }

    /// The same tensor with its products on `device`. The entries are shared, and travel at the first product.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        let shared =
            Shared { entries: Arc::clone(&self.shared.entries), device: device.clone(), compressed: Mutex::default() };
        Ok(Self { shared: Arc::new(shared), ..self.clone() })
    }

    /// Swaps two dimensions, without touching the entries.
    ///
    /// # Errors
    /// [`Dim`](crate::ErrorKind::Dim) if a dimension is out of range.
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Result<Self> {
        named("transpose", || {
            let (dim0, dim1) =
                (layout::wrap_dim(dim0.wide(), self.rank())?, layout::wrap_dim(dim1.wide(), self.rank())?);
            let mut swapped = self.clone();
            if dim0 != dim1 {
                swapped.shape.swap(dim0, dim1);
                swapped.order.swap(dim0, dim1);
            }
            Ok(swapped)
        })
    }

    /// A new i64 tensor `[rank, nnz]` of the entries' coordinates, sorted row-major.
    ///
    /// # Errors
    /// If memory runs out.
    #[track_caller]
    pub fn indices(&self) -> Result<Tensor> {
        named("indices", || {
            let (entries, layout) = (&self.shared.entries, Layout::of(&[self.rank(), self.nnz()])?);
            let sorted = entries.sorted_by(&self.order)?;
            let mut coordinates = host::with_capacity(self.rank() * self.nnz())?;
            for &dim in &self.order {
                coordinates.extend(sorted.iter().map(|&entry| entries.along(dim)[entry as usize]));
            }
            copies::make(Reason::Requested, DType::I64, [&layout; 2], || {
                Tensor::from_slice(&coordinates, layout.shape(), self.device())
            })
        })
    }

    /// A new tensor `[nnz]` of the entries' values, in the order of [`indices`](Self::indices).
    ///
    /// # Errors
    /// If memory runs out.
    #[track_caller]
    pub fn values(&self) -> Result<Tensor> {
        named("values", || {
            let entries = &self.shared.entries;
            let buffer = self.copying(Reason::Requested, || {
                self.device().upload(&entries.values_of(&entries.sorted_by(&self.order)?)?)
            })?;
            Ok(Tensor::from_buffer(buffer, Layout::of(&[self.nnz()])?, self.dtype(), self.device()))
        })
    }

    /// Makes a copy of the values.
    fn copying<T>(&self, reason: Reason, copy: impl FnOnce() -> Result<T>) -> Result<T> {
        copies::make(reason, self.dtype(), [&Layout::of(&[self.nnz()])?; 2], copy)
    }

    fn compressed(&self) -> Result<Arc<Compressed>> {
        // Held while building, so that threads that arrive together do the work once.
        let mut forms = self.shared.compressed.lock();
        if let Some((_, form)) = forms.iter().find(|(order, _)| *order == self.order) {
            return Ok(Arc::clone(form));
        }
        let form = Arc::new(
            self.copying(Reason::Compress, || compress::compress(&self.shared.entries, &self.order, self.device()))?,
        );
        forms.push((self.order.clone(), Arc::clone(&form)));
        Ok(form)
    }
}

impl fmt::Debug for SparseTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SparseTensor")
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .field("nnz", &self.nnz())
            .field("device", self.device())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Backend;

    #[test]
    fn transposes_made_apart_share_one_compressed_form() {
        let device = Device::new(Backend::Cpu).unwrap();
        let g = SparseTensor::from_host(&[0, 1, 2], &[1f32], &[1, 2, 3], &device).unwrap();
        let form = |g: SparseTensor| g.compressed().unwrap();
        let transposed = form(g.transpose(1, 2).unwrap());
        assert!(Arc::ptr_eq(&transposed, &form(g.transpose(-1, -2).unwrap())));
        assert!(!Arc::ptr_eq(&transposed, &form(g)));
    }
}
