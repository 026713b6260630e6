//! The public `Workspace`: one allocation that serves tensors of changing shape.

use std::fmt;

use super::Tensor;
use crate::{
    base::{
        args::Ints,
        dtype::DType,
        error::{Result, bail},
        layout::Layout,
    },
    observe::call::named,
    runtime::Device,
};

/// Memory for the largest shape, from which one contiguous tensor at a time is taken without allocating.
///
/// ```
/// use lockstride::{Backend, DType, Device, ErrorKind, Workspace};
///
/// let mut workspace = Workspace::new([100, 100, 100], DType::F32, &Device::new(Backend::Cpu)?)?;
/// for shape in [[3, 80, 17], [100, 2, 45]] {
///     let x = workspace.take(shape)?; // a packed prefix, not a strided corner
///     x.fill_(1)?;
///     assert_eq!(x.sum((), false)?.item::<f32>()?, x.numel() as f32);
///     assert_eq!(workspace.take(shape).unwrap_err().kind(), ErrorKind::InUse); // `x` is still alive
/// }
/// # Ok::<(), lockstride::Error>(())
/// ```
pub struct Workspace {
    whole: Tensor,
}

impl Workspace {
    /// Allocates as many elements as `shape` holds, and sets them to zero.
    ///
    /// # Errors
    /// As for [`Tensor::zeros`].
    pub fn new(shape: impl Ints, dtype: DType, device: &Device) -> Result<Self> {
        named("Workspace::new", || Ok(Self { whole: Tensor::zeros(shape, dtype, device)? }))
    }

    /// A contiguous tensor over the first elements, of any rank. They hold what was last written to them.
    ///
    /// Work that is still queued on the previous tensor runs first, and does not keep that tensor alive.
    ///
    /// # Errors
    /// [`Limit`](crate::ErrorKind::Limit) if `shape` holds more than the [`capacity`](Self::capacity).
    /// [`InUse`](crate::ErrorKind::InUse) while the previous tensor, a view of it, or an [`Expr`](crate::Expr) or a
    /// [`Recording`](crate::Recording) that uses it is alive.
    pub fn take(&mut self, shape: impl Ints) -> Result<Tensor> {
        named("Workspace::take", || {
            let layout = Layout::row_major(&shape.list())?;
            if layout.numel() > self.capacity() {
                let (shape, need, capacity) = (layout.shape(), layout.numel(), self.capacity());
                bail!(Limit, "shape {shape:?} needs {need} elements, and the workspace's capacity is {capacity}");
            }
            if self.whole.buffer.clones() > 1 {
                bail!(
                    InUse,
                    "the tensor taken before is still alive, or a view, an expression or a recording that uses it is. \
                     Drop those first; `copy` keeps their values"
                );
            }
            Ok(self.whole.with_layout(layout))
        })
    }

    /// The most elements that a tensor from it can have.
    pub fn capacity(&self) -> usize {
        self.whole.numel()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.whole.dtype()
    }

    /// The device that holds the memory.
    pub fn device(&self) -> &Device {
        self.whole.device()
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace")
            .field("dtype", &self.dtype())
            .field("capacity", &self.capacity())
            .field("device", self.device())
            .finish()
    }
}
