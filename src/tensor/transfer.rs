//! The public calls that move elements between devices, and to and from the host.

use std::ops::Range;

use super::Tensor;
use crate::{
    backends::executor::WORD,
    base::{
        dtype::Element,
        error::{Result, bail},
        future::complete,
        layout::Layout,
    },
    observe::{
        call::named,
        copies::{self, Reason},
    },
    runtime::{Device, named_async},
};

/// Transfers. They take any layout, and move no more elements than the view has. The repeated elements of an expanded
/// view move only once.
///
/// A view that is not one packed run of memory is gathered or scattered on its device, which
/// [counts as a copy](crate::copies). Reading waits for the device. It is an error if `T` is not the tensor's dtype.
impl Tensor {
    /// The elements in row-major order.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        complete(self.to_vec_async())
    }

    /// The `async` form of [`to_vec`](Self::to_vec).
    #[track_caller]
    pub fn to_vec_async<T: Element>(&self) -> impl Future<Output = Result<Vec<T>>> {
        named_async("to_vec", async move {
            self.check_host::<T>(self.numel())?;
            let mut elements = T::zeroed(self.numel())?;
            self.read_elements(&mut elements).await?;
            Ok(elements)
        })
    }

    /// The only element.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if there are more or none.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        complete(self.item_async())
    }

    /// The `async` form of [`item`](Self::item).
    #[track_caller]
    pub fn item_async<T: Element>(&self) -> impl Future<Output = Result<T>> {
        named_async("item", async move {
            match self.numel() {
                1 => Ok(self.to_vec_async().await?[0]),
                numel => bail!(Shape, "shape {:?} holds {numel} elements, not 1; `to_vec` reads them", self.shape()),
            }
        })
    }

    /// Reads the elements into `out` in row-major order.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `out` has another number of elements.
    #[track_caller]
    pub fn copy_to_slice<T: Element>(&self, out: &mut [T]) -> Result<()> {
        complete(self.copy_to_slice_async(out))
    }

    /// The `async` form of [`copy_to_slice`](Self::copy_to_slice).
    #[track_caller]
    pub fn copy_to_slice_async<T: Element>(&self, out: &mut [T]) -> impl Future<Output = Result<()>> {
        named_async("copy_to_slice", self.read_elements(out))
    }

    /// Writes `data`, which is in row-major order, through this view.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `data` has another number of elements, and
    /// [`Overlap`](crate::ErrorKind::Overlap) if two indices share an element.
    #[track_caller]
    pub fn copy_from_slice<T: Element>(&self, data: &[T]) -> Result<()> {
        named("copy_from_slice", || {
            self.check_host::<T>(data.len())?;
            self.check_write(T::DTYPE, self.shape())?;
            let packed = self.layout.to_row_major();
            if self.can_receive(&packed) {
                return self.device().write(&self.buffer, self.bytes().start, T::bytes(data));
            }
            self.through_temporary(&packed, || Self::from_slice(data, self.shape(), self.device()))
        })
    }

    /// The same values on `device`, or an alias if they are there already.
    ///
    /// The strides are kept, those of an expanded view too, unless the view spans more positions than it has elements.
    /// Then the dimensions keep their order in memory. [`copy_`](Self::copy_) moves values into an existing tensor.
    ///
    /// ```
    /// use lockstride::{Backend, DType, Device, Tensor};
    ///
    /// let table = Tensor::arange(12, DType::I32, &Device::new(Backend::Cpu)?)?.view([3, 4])?;
    /// let column = table.select(1, 2)?.to_device(&Device::best()?)?; // three elements travel
    /// assert_eq!(column.to_vec::<i32>()?, [2, 6, 10]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[doc(alias = "to", alias = "cpu", alias = "cuda")]
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if device == self.device() { Ok(self.alias()) } else { complete(self.to_device_async(device)) }
    }

    /// The `async` form of [`to_device`](Self::to_device).
    #[track_caller]
    pub fn to_device_async(&self, device: &Device) -> impl Future<Output = Result<Self>> {
        named_async("to_device", async move {
            if device == self.device() {
                return Ok(self.alias());
            }
            let compact = self.compact()?;
            let layouts = [&compact.layout, &compact.layout.rebased()];
            copies::make_async(Reason::Requested, self.dtype(), layouts, compact.sent_to(device)).await
        })
    }

    /// `copy_` from another device.
    pub(super) fn receive(&self, source: &Self) -> Result<()> {
        self.check_write(source.dtype(), source.shape())?;
        if self.numel() == 0 {
            return Ok(());
        }
        let source = source.compact()?.expand(self.shape())?;
        if self.can_receive(&source.layout) {
            return complete(source.send(self));
        }
        self.through_temporary(&source.layout.rebased(), || complete(source.sent_to(self.device())))
    }

    fn check_host<T: Element>(&self, len: usize) -> Result<()> {
        if T::DTYPE != self.dtype() {
            bail!(DType, "the tensor holds {}, not {}", self.dtype(), T::DTYPE);
        }
        if len != self.numel() {
            bail!(Shape, "shape {:?} holds {} elements, and the slice {len}", self.shape(), self.numel());
        }
        Ok(())
    }

    /// The part of the buffer from the first element to the last.
    pub(super) fn bytes(&self) -> Range<usize> {
        let (span, size) = (self.layout.span(), self.dtype().size());
        span.start * size..span.end * size
    }

    async fn read_elements<T: Element>(&self, out: &mut [T]) -> Result<()> {
        self.check_host::<T>(out.len())?;
        if self.is_contiguous() {
            return self.read(out).await;
        }
        let packed = self.layout.to_row_major();
        if self.layout.unexpanded().numel().min(self.layout.span().len()) == self.numel() {
            return self.copy_as(packed, Reason::Transfer)?.read(out).await;
        }
        // The view repeats elements, so download a compact form and expand it on the host.
        let compact = self.compact()?;
        copies::make_async(Reason::Transfer, T::DTYPE, [&compact.layout, &packed], async {
            let (mut run, layout) = (T::zeroed(compact.layout.span().len())?, compact.layout.rebased());
            compact.read(&mut run).await?;
            let (len, stride) = (self.shape()[self.rank() - 1], layout.strides()[self.rank() - 1]);
            for (row, start) in out.chunks_exact_mut(len).zip(layout.select(-1, 0)?.positions()) {
                (0..).zip(row).for_each(|(at, element)| *element = run[start.wrapping_add_signed(at * stride)]);
            }
            Ok(())
        })
        .await
    }

    async fn read<T: Element>(&self, out: &mut [T]) -> Result<()> {
        T::fill(out, self.device().reader(&self.buffer, self.bytes()).await?)
    }

    /// The same values in a view that spans no more positions than it has distinct elements. It gathers them if need
    /// be.
    fn compact(&self) -> Result<Self> {
        let distinct = self.layout.unexpanded();
        if distinct.span().len() <= distinct.numel() {
            return Ok(self.alias());
        }
        let dense = distinct.to_dense();
        self.with_layout(distinct).copy_as(dense, Reason::Transfer)?.expand(self.shape())
    }

    /// Whether bytes laid out as `layout` can be written straight to this view, which must not overlap itself.
    fn can_receive(&self, layout: &Layout) -> bool {
        let Range { start, end } = self.bytes();
        let is_whole_words = start.is_multiple_of(WORD) && (end.is_multiple_of(WORD) || end == self.buffer.bytes());
        let is_alike =
            self.layout.span().len() == self.numel() && self.layout.rebased().coincides_with(&layout.rebased());
        self.numel() == 0 || (is_whole_words && is_alike)
    }

    /// Calls `arrive` to put a temporary with `layout` on this device, and copies that temporary into this view.
    fn through_temporary(&self, layout: &Layout, arrive: impl FnOnce() -> Result<Self>) -> Result<()> {
        copies::make(Reason::Transfer, self.dtype(), [layout, &self.layout], || self.assign(arrive()?))
    }

    async fn sent_to(&self, device: &Device) -> Result<Self> {
        let buffer = device.allocate(self.bytes().len(), 1)?;
        let sent = Self::from_buffer(buffer, self.layout.rebased(), self.dtype(), device);
        self.send(&sent).await.map(|()| sent)
    }

    /// Copies this view's bytes over those of `other`, which is on another device.
    async fn send(&self, other: &Self) -> Result<()> {
        self.device().send(&self.buffer, self.bytes(), other.device(), &other.buffer, other.bytes().start).await
    }
}
