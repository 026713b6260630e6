//! Sparse tensors, which users and the file readers build, written over the indexing steps of `tensor::index`.
//!
//! This file has the handle, its accessors, and the ops that keep its pattern.

mod algebra;
mod batches;
mod build;
mod by_sparse;
mod convert;
mod join;
mod memo;
mod operators;
mod order;
mod pattern;
mod product;
mod reduce;

pub use self::convert::Compressed;
pub(crate) use self::{operators::operators, product::check_factors};
use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use self::{
    memo::{CONSTANT, Memo, Version},
    pattern::Pattern,
};
use crate::{
    base::{
        args::{Int, Ints},
        dtype::DType,
        error::{Result, bail},
        few::sort_few,
        future::complete,
        layout::{self, Layout, PerDim},
    },
    observe::{
        call::named,
        copies::{self, Reason},
    },
    runtime::{Device, capture, named_async},
    tensor::{Tensor, expr::Expr, index},
};

/// An immutable tensor that stores only some of its entries. Cloning it is cheap.
///
/// It owns its data, on its device, with duplicates summed. Its transposes share that data, and the compressed form
/// that a product needs is built on first use and kept. Batches may differ in their number of entries, of which
/// there can be 2^31 - 1 in all. Memory follows that number, whatever the shape.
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
#[must_use = "no call changes a sparse tensor in place"]
pub struct SparseTensor {
    pattern: Arc<Pattern>,
    values: Values,
    shape: PerDim<usize>,
    /// Dimension `d` of this tensor is dimension `order[d]` of the pattern.
    order: PerDim<usize>,
}

struct Values {
    /// The values in the pattern's own order. They fill a whole buffer.
    stored: Tensor,
    /// Cached copies in the working dtype, one for each order of dimensions that a product or a sum has used.
    compressed: Arc<Memo<PerDim<usize>, Tensor>>,
}

impl SparseTensor {
    fn new(pattern: Pattern, values: Tensor) -> Self {
        let (shape, order) = (pattern.shape.clone(), (0..pattern.shape.len()).collect());
        Self { pattern: Arc::new(pattern), values: Values::new(values), shape, order }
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
        self.pattern.count
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.values.stored.dtype()
    }

    /// The device that holds the entries.
    pub fn device(&self) -> &Device {
        &self.pattern.device
    }

    /// The same tensor on `device`. Compressed forms are built there anew.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if device == self.device() { Ok(self.clone()) } else { complete(self.to_device_async(device)) }
    }

    /// The `async` form of [`to_device`](Self::to_device).
    #[track_caller]
    pub fn to_device_async(&self, device: &Device) -> impl Future<Output = Result<Self>> {
        named_async("to_device", async move {
            if device == self.device() {
                return Ok(self.clone());
            }
            let mut moved = Vec::new();
            for list in &self.pattern.coordinates {
                moved.push(list.to_device_async(device).await?);
            }
            let pattern = Arc::new(Pattern::new(&self.pattern.shape, self.nnz(), moved, device)?);
            Ok(Self { pattern, ..self.holding(self.values.stored.to_device_async(device).await?) })
        })
    }

    /// Swaps two dimensions, without touching the entries.
    ///
    /// # Errors
    /// [`Dim`](crate::ErrorKind::Dim) if a dimension is out of range.
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Result<Self> {
        named("transpose", || {
            let (dim0, dim1) = (layout::dim_of(dim0.wide(), &self.shape)?, layout::dim_of(dim1.wide(), &self.shape)?);
            let swap = |dim| {
                if dim == dim0 {
                    dim1
                } else if dim == dim1 {
                    dim0
                } else {
                    dim
                }
            };
            Ok(self.reordered((0..self.rank()).map(swap)))
        })
    }

    /// A matrix's transpose. A vector or a scalar stays as it is, and a higher rank is an error.
    pub fn t(&self) -> Result<Self> {
        named("t", || match self.rank() {
            0..=2 => self.transpose(0, -1),
            _ => bail!(Shape, "shape {:?} is not that of a matrix; `transpose(-2, -1)` takes a batch", self.shape),
        })
    }

    /// Reorders the dimensions, without touching the entries: dimension `i` of the result is `dims[i]` of this tensor.
    pub fn permute(&self, dims: impl Ints) -> Result<Self> {
        named("permute", || match dims.list() {
            dims if dims.len() == self.rank() => Ok(self.reordered(layout::distinct_dims(&dims, &self.shape)?)),
            dims => bail!(Dim, "{dims:?} must name each of the {} dimensions of shape {:?}", self.rank(), self.shape),
        })
    }

    /// A new i64 tensor `[rank, nnz]` of the entries' coordinates, sorted row-major.
    #[track_caller]
    pub fn indices(&self) -> Result<Tensor> {
        self.device().call("indices", || {
            let layout = Layout::of(&[self.rank(), self.nnz()])?;
            copies::make(Reason::Requested, DType::I64, [&layout; 2], || {
                let indices = Tensor::unwritten(layout.clone(), DType::I64, self.device())?;
                for dim in 0..self.rank() {
                    indices.select(0, dim)?.assign(self.sorted(self.coordinates(dim))?.expr().to_dtype(DType::I64))?;
                }
                Ok(indices)
            })
        })
    }

    /// A new tensor `[nnz]` of the entries' values, in the order of [`indices`](Self::indices).
    #[track_caller]
    pub fn values(&self) -> Result<Tensor> {
        self.device().call("values", || {
            self.copying(Reason::Requested, self.dtype(), || match self.sorted(&self.values.stored)? {
                same if same.shares_storage(&self.values.stored) => same.expr().packed(),
                new => Ok(new),
            })
        })
    }

    /// A tensor with new values on the same pattern, whose sorting and compressed forms are shared and not built again.
    ///
    /// `values` is a vector of any dtype in the order of [`values`](Self::values), an expression that gives one, or
    /// a Rust number for every entry.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let matrix = Tensor::from_slice(&[0f32, 4., 9., 0.], [2, 2], &device)?.to_sparse()?;
    /// let roots = matrix.with_values(matrix.values()?.expr().sqrt())?;
    /// assert_eq!(roots.to_dense()?.to_vec::<f32>()?, [0., 2., 3., 0.]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[track_caller]
    pub fn with_values(&self, values: impl Into<Expr>) -> Result<Self> {
        let values = values.into();
        self.device().call("with_values", || {
            let dtype = values.compile(Some(self.dtype()))?.dtype();
            self.copying(Reason::Requested, dtype, || {
                let sorted = index::list(self.nnz(), dtype, self.device())?;
                sorted.assign(values)?;
                self.holding_sorted(sorted)
            })
        })
    }

    /// Applies an elementwise function to the stored values, on the same pattern. Absent entries stay absent, whatever it makes of 0.
    ///
    /// ```
    /// # use lockstride::{Backend, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let matrix = Tensor::from_slice(&[0f32, -4., 9., 0.], [2, 2], &device)?.to_sparse()?;
    /// assert_eq!(matrix.map_values(|x| x.abs().sqrt() + 1)?.to_dense()?.to_vec::<f32>()?, [0., 3., 4., 0.]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if the function reads another tensor of several elements. [`mul`](Self::mul) and
    /// [`with_values`](Self::with_values) take those.
    #[track_caller]
    pub fn map_values(&self, function: impl FnOnce(Expr) -> Expr) -> Result<Self> {
        let stored = &self.values.stored;
        let values = function(stored.expr());
        self.device().call("map_values", || {
            let values = values.map_views(|read| match read.numel() {
                _ if read.shares_storage(stored) => Ok(read.alias()),
                1 => read.view(()),
                _ => bail!(
                    Shape,
                    "the function reads a tensor of shape {:?}, and may read only its argument and scalars",
                    read.shape()
                ),
            })?;
            let list = index::list(self.nnz(), values.compile(Some(self.dtype()))?.dtype(), self.device())?;
            list.assign(values).map(|()| self.holding(list))
        })
    }

    /// The same pattern with new values, which are in this tensor's row-major order.
    fn holding_sorted(&self, sorted: Tensor) -> Result<Self> {
        if self.pattern.is_sorted(&self.order) {
            return Ok(self.holding(sorted));
        }
        let result = self.holding(self.unsorted(&sorted)?);
        result.values.compressed.keep(&self.order, result.values.version(), sorted.to_dtype(sorted.dtype().working())?);
        Ok(result)
    }

    /// Casts each value as [`Tensor::to_dtype`] does, on the same pattern.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        self.values.stored.to_dtype(dtype).map(|values| self.holding(values))
    }

    /// The values in the pattern's own order, which transposing does not change.
    pub(crate) fn stored(&self) -> &Tensor {
        &self.values.stored
    }

    /// Whether the stored values of both belong to the same entries.
    pub(crate) fn shares_entries(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pattern, &other.pattern) && self.order == other.order
    }

    /// The same pattern with new values, which are in its own order and fill their storage.
    pub(crate) fn holding(&self, values: Tensor) -> Self {
        Self { values: Values::new(values), ..self.clone() }
    }

    /// A pattern of another `shape`, with this tensor's order of dimensions. Its `coordinates` must be those of some of these entries
    /// in their stored order, renumbered in a way that keeps it. Its values mean nothing until [`holding`](Self::holding) replaces them.
    pub(crate) fn on_entries(&self, shape: &[usize], coordinates: Vec<Tensor>) -> Result<Self> {
        let count = coordinates[0].numel();
        if count == self.nnz() && shape == self.shape() {
            return Ok(self.clone());
        }
        let mut stored = Vec::from_iter(self.order.iter().zip(shape.iter().copied().zip(coordinates)));
        sort_few(&mut stored, |(dim, _)| **dim);
        let (sizes, lists): (PerDim<_>, _) = stored.into_iter().map(|(_, along)| along).unzip();
        let (pattern, none) =
            (Pattern::new(&sizes, count, lists, self.device())?, index::list(0, self.dtype(), self.device())?);
        Ok(Self::new(pattern, none).reordered(self.order.iter().copied()))
    }

    fn reordered(&self, dims: impl IntoIterator<Item = usize>) -> Self {
        let (shape, order) = dims.into_iter().map(|dim| (self.shape[dim], self.order[dim])).unzip();
        Self { shape, order, ..self.clone() }
    }

    /// Each entry's index along `dim`, in the pattern's own order.
    pub(crate) fn coordinates(&self, dim: usize) -> &Tensor {
        &self.pattern.coordinates[self.order[dim]]
    }

    pub(crate) fn all_coordinates(&self) -> Vec<Tensor> {
        (0..self.rank()).map(|dim| self.coordinates(dim).alias()).collect()
    }

    /// Permutes a per-entry list from the pattern's own order to this tensor's row-major order.
    pub(crate) fn sorted(&self, list: &Tensor) -> Result<Tensor> {
        self.pattern.sorted(&self.order, list)
    }

    /// The inverse of [`sorted`](Self::sorted).
    pub(crate) fn unsorted(&self, sorted: &Tensor) -> Result<Tensor> {
        let Some(places) = self.pattern.places(&self.order)? else { return Ok(sorted.alias()) };
        let list = index::list(self.nnz(), sorted.dtype(), self.device())?;
        list.put_(0, &places, sorted).map(|()| list)
    }

    /// The values in this tensor's row-major order and in the working dtype. If that needs a copy, the copy is cached.
    fn compressed_values(&self) -> Result<Tensor> {
        let (stored, working) = (&self.values.stored, self.dtype().working());
        if self.pattern.is_sorted(&self.order) && stored.dtype() == working {
            return Ok(stored.alias());
        }
        let build = || self.copying(Reason::Compress, working, || self.sorted(stored)?.to_dtype(working));
        Ok(self.values.compressed.get(&self.order, self.values.version(), build)?.alias())
    }

    /// Runs `copy`, and reports it as a copy of this tensor's values.
    fn copying<T>(&self, reason: Reason, dtype: DType, copy: impl FnOnce() -> Result<T>) -> Result<T> {
        copying(reason, dtype, self.nnz(), copy)
    }
}

/// Runs `copy`, and reports it as a copy of `count` values.
fn copying<T>(reason: Reason, dtype: DType, count: usize, copy: impl FnOnce() -> Result<T>) -> Result<T> {
    copies::make(reason, dtype, [&Layout::of(&[count])?; 2], copy)
}

/// [`copying`], for a copy that waits for the device.
async fn copying_async<T>(dtype: DType, count: usize, copy: impl Future<Output = Result<T>>) -> Result<T> {
    copies::make_async(Reason::Requested, dtype, [&Layout::of(&[count])?; 2], copy).await
}

impl Values {
    fn new(stored: Tensor) -> Self {
        Self { stored, compressed: Arc::default() }
    }

    /// The version under which forms of these values are cached. Values change only if a capture made them. A form is
    /// then valid until the next write, and each capture builds its own, so that its replays rebuild it.
    fn version(&self) -> Version {
        let usage = self.stored.buffer().usage();
        if usage.is_replayed.load(Relaxed) { [1 + usage.writes.load(Relaxed), capture::number()] } else { CONSTANT }
    }
}

/// A clone is a view of the stored values, so a replay that would overwrite them can tell that it is alive.
impl Clone for Values {
    fn clone(&self) -> Self {
        Self { stored: self.stored.alias(), compressed: Arc::clone(&self.compressed) }
    }
}

/// Shows no entry, so it never waits for the device.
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

/// Prints the indices and the values as [tensors print](Tensor#impl-Display-for-Tensor), so it waits for the device.
impl fmt::Display for SparseTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sparse(")?;
        for (name, part) in copies::ignore(|| [("indices", self.indices()), ("values", self.values())]) {
            // An error from `fmt` would make `to_string` panic.
            let text = match (part, f.precision()) {
                (Ok(part), Some(precision)) => format!("{part:.precision$}"),
                (Ok(part), None) => part.to_string(),
                (Err(why), _) => format!("<{why}>"),
            };
            let indent = format!("\n{:1$}", "", "sparse(=".len() + name.len());
            write!(f, "{name}={},\n       ", text.replace('\n', &indent))?;
        }
        write!(f, "size={:?}, nnz={})", self.shape(), self.nnz())
    }
}
