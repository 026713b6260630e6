//! The public dense `Tensor`: the handle, its accessors and its copies. The submodules add its other methods.

mod arrange;
mod contract;
mod create;
pub(crate) mod digest;
mod display;
mod elementwise;
pub(crate) mod expr;
pub(crate) mod index;
mod matmul;
#[cfg(feature = "ndarray")]
mod ndarray;
pub(crate) mod random;
mod sampling;
mod shorthand;
mod transfer;
mod views;
mod workspace;
mod write;

use std::fmt;

pub(crate) use self::matmul::sealed;
pub use self::{
    matmul::{Factor, MatmulOptions},
    workspace::Workspace,
};
use crate::{
    base::{dtype::DType, error::Result, layout::Layout},
    ir::{Buffer, View},
    observe::{
        call::named,
        copies::{self, Reason},
    },
    runtime::Device,
};

/// A strided view of elements on a device. Names and meanings are PyTorch's.
///
/// It is not `Clone`, which would mean a copy to a PyTorch user and a cheap handle to a Rust user.
/// Call [`copy`](Self::copy) or [`alias`](Self::alias).
///
/// ```
/// use lockstride::{Backend, Device, ErrorKind, Tensor};
///
/// let device = Device::new(Backend::Cpu)?;
/// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
/// let y = x.transpose(0, 1)?;
/// assert_eq!(y.strides(), [1, 3]);
/// assert_eq!(y.view([6]).unwrap_err().kind(), ErrorKind::View);
///
/// let z = y.reshape([-1])?;
/// assert!(!z.shares_storage(&x)); // it had to copy
/// assert_eq!(z.to_vec::<f32>()?, [1., 4., 2., 5., 3., 6.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[must_use = "only the calls whose names end in `_`, and `assign`, change a tensor in place"]
pub struct Tensor {
    /// The storage. Every view holds a clone, so the number of clones tells whether any other view is alive.
    buffer: Buffer,
    layout: Layout,
    dtype: DType,
    device: Device,
}

impl Tensor {
    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// How many elements apart the neighbours along each dimension lie. May be 0 or negative.
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    /// Where the first element lies in the storage, in elements.
    #[doc(alias = "storage_offset")]
    pub fn offset(&self) -> usize {
        self.layout.offset()
    }

    /// The shape, the strides and the offset together.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The number of dimensions.
    #[doc(alias = "dim", alias = "ndim")]
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.layout.numel()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The device that holds the elements.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether the elements are adjacent and in row-major order.
    ///
    /// The offset and the strides of size-1 dimensions do not matter, and an empty tensor is contiguous.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// Whether both are views of one storage, whether or not they have an element in common.
    pub fn shares_storage(&self, other: &Self) -> bool {
        self.buffer.is(&other.buffer)
    }

    /// Whether it views [foreign memory](crate::interop) that may not be written. Its [`copy`](Self::copy) may be.
    pub fn is_read_only(&self) -> bool {
        self.buffer.is_read_only()
    }

    /// Another handle to the same elements.
    pub fn alias(&self) -> Self {
        self.with_layout(self.layout.clone())
    }

    /// Exists only to warn. Without it, `clone` on a `&Tensor` would silently copy the reference, and not the elements.
    #[doc(hidden)]
    #[deprecated(note = "call `copy` for new storage, or `alias` for another handle")]
    #[allow(clippy::should_implement_trait)]
    #[track_caller]
    pub fn clone(&self) -> Result<Self> {
        self.copy()
    }

    /// A copy in new storage, with no gaps and with its dimensions in the same order in memory.
    ///
    /// # Errors
    /// If the device has no room for it.
    #[doc(alias = "clone")]
    #[track_caller]
    pub fn copy(&self) -> Result<Self> {
        named("copy", || self.copy_as(self.layout.to_dense(), Reason::Requested))
    }

    /// An alias if the tensor [is contiguous](Self::is_contiguous), and otherwise a row-major copy.
    ///
    /// # Errors
    /// If the device has no room for the copy.
    #[track_caller]
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() {
            return Ok(self.alias());
        }
        named("contiguous", || self.copy_as(self.layout.to_row_major(), Reason::NotContiguous))
    }

    /// A text picture of where the elements lie in the storage. It reads no element, and is small for any size.
    ///
    /// ```
    /// # use lockstride::{Backend, DType, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let x = Tensor::zeros([2, 4], DType::F32, &device)?.narrow(1, 1, 2)?.transpose(0, 1)?;
    /// assert_eq!(x.explain_layout(), "\
    /// f32, shape [2, 2] with strides [1, 4] and offset 1: not contiguous
    /// 4 in all, at positions 1 to 6 of 8; row-major order visits runs of 1
    /// 0 | . 0 2 .
    /// 4 | . 1 3 .
    /// (each position has its element's row-major number, . for none, or * for several)");
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    pub fn explain_layout(&self) -> String {
        format!("{}, {}", self.dtype(), self.layout.picture(self.capacity()))
    }

    /// The number of elements in the storage.
    fn capacity(&self) -> usize {
        self.buffer.bytes() / self.dtype().size()
    }

    /// Whether it is contiguous and has every element of its storage, which is the library's own.
    pub(crate) fn fills_storage(&self) -> bool {
        self.is_contiguous() && self.numel() == self.capacity() && self.buffer.foreign().is_none()
    }

    /// A tensor over `buffer`, which holds every element of `layout`.
    pub(crate) fn from_buffer(buffer: Buffer, layout: Layout, dtype: DType, device: &Device) -> Self {
        Self { buffer, layout, dtype, device: device.clone() }
    }

    /// A new tensor with a dense `layout`, all of which must be written before it is read or handed out.
    pub(crate) fn unwritten(layout: Layout, dtype: DType, device: &Device) -> Result<Self> {
        Ok(Self::from_buffer(device.allocate(layout.numel(), dtype.size())?, layout, dtype, device))
    }

    /// A new tensor with a dense `layout`. Unless it is empty, `fill` must write all of it.
    pub(crate) fn produce(
        layout: Layout,
        dtype: DType,
        device: &Device,
        fill: impl FnOnce(View<'_>) -> Result<()>,
    ) -> Result<Self> {
        let tensor = Self::unwritten(layout, dtype, device)?;
        if tensor.numel() > 0 {
            fill(tensor.operand())?;
        }
        Ok(tensor)
    }

    pub(crate) fn operand(&self) -> View<'_> {
        View::new(&self.buffer, &self.layout, self.dtype())
    }

    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self::from_buffer(self.buffer.clone(), layout, self.dtype, &self.device)
    }

    pub(crate) fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub(crate) fn copy_as(&self, layout: Layout, reason: Reason) -> Result<Self> {
        copies::make(reason, self.dtype(), [&self.layout, &layout], || {
            self.expr().compile(None)?.produce(layout.clone(), self.device())
        })
    }
}

/// Shows the layout and not the elements, so it never waits for the device.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .field("offset", &self.offset())
            .field("device", self.device())
            .finish()
    }
}
