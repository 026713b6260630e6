//! Device memory, and strided views of it.

use std::{
    any::Any,
    ops::Range,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
        layout::Layout,
        sync::Mutex,
    },
    observe::call::Call,
};

/// A storage: an allocation on one device, or part of one. Dropping it is safe while queued work still uses it.
///
/// Clones have one identity, which [`is`](Self::is) compares, and share one [`Usage`].
#[derive(Clone)]
pub(crate) struct Buffer(Arc<Storage<dyn Any + Send + Sync>>);

struct Storage<Owner: ?Sized> {
    /// The storage's byte range within the allocation.
    bytes: Range<usize>,
    /// The backend's own object. Drivers refuse empty allocations, so an empty buffer has none.
    handle: Option<Arc<dyn Any + Send + Sync>>,
    place: Place,
    /// It is set if the memory is not the library's own.
    foreign: Option<Access>,
    usage: Usage,
    /// The owner that takes the memory back, such as the allocator. It is dropped after the handle.
    _owner: Owner,
}

/// Where an allocation lies, which tells whether a foreign storage overlaps another one.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// No other library can reach it.
    Private,
    /// The address of its first byte, on its device.
    Address(usize),
    /// A hash of the driver's object. Such a driver tracks whole objects, so all parts of one count as overlapping.
    #[cfg_attr(not(feature = "wgpu"), allow(dead_code, reason = "no backend has objects"))]
    Object(u64),
}

/// What the library may do with foreign memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Access {
    pub is_read_only: bool,
    /// The number of bytes at the storage's start that only serve to align it, and that no view may reach.
    pub margin: usize,
}

/// The runtime's bookkeeping for a storage. The runtime changes it only while it holds the device's lock.
#[derive(Default)]
pub(crate) struct Usage {
    /// The write counter: it rises whenever an op, an upload or a replay writes to the storage.
    pub writes: AtomicU64,
    /// The value of the device's write counter at this storage's last write. It orders writes to different storages.
    pub written_at: AtomicU64,
    /// The number of the capture that allocated it or wrote to it, while that capture is under way, and otherwise 0.
    pub capture: AtomicU64,
    /// Whether a capture allocated it, so that replays overwrite it.
    pub is_replayed: AtomicBool,
    /// How many of its clones are held by captures and recordings.
    pub recordings: AtomicUsize,
    /// Whether a stamp was ever taken of it. From then on, `writer` is the public call that last wrote to it.
    pub is_stamped: AtomicBool,
    pub writer: Mutex<Option<Call>>,
    /// Whether an application's own queued work may use it, so that ours must not be held back.
    pub is_shared: AtomicBool,
}

impl Buffer {
    pub(crate) fn new(bytes: usize, handle: impl Any + Send + Sync) -> Self {
        Self::at(Place::Private, bytes, handle)
    }

    pub(crate) fn at(place: Place, bytes: usize, handle: impl Any + Send + Sync) -> Self {
        Self::of(0..bytes, Some(Arc::new(handle)), place, None, ())
    }

    /// A new storage of no bytes.
    pub(crate) fn empty() -> Self {
        Self::of(0..0, None, Place::Private, None, ())
    }

    /// The same memory as a storage that `owner` keeps alive, and that may overlap any other.
    pub(crate) fn into_foreign(self, access: Access, owner: impl Any + Send + Sync) -> Self {
        let foreign = Self::of(self.0.bytes.clone(), self.0.handle.clone(), self.0.place, Some(access), owner);
        foreign.usage().is_shared.store(true, Relaxed);
        foreign
    }

    /// The empty buffer that stands for an operand which an op does not have.
    pub(crate) fn none() -> &'static Self {
        static NONE: LazyLock<Buffer> = LazyLock::new(Buffer::empty);
        &NONE
    }

    fn of(
        bytes: Range<usize>,
        handle: Option<Arc<dyn Any + Send + Sync>>,
        place: Place,
        foreign: Option<Access>,
        owner: impl Any + Send + Sync,
    ) -> Self {
        Self(Arc::new(Storage { bytes, handle, place, foreign, usage: Usage::default(), _owner: owner }))
    }

    /// A new storage over a range of this one's bytes, which must start on a multiple of the window alignment. The new
    /// storage keeps alive what `owner` makes of this buffer.
    ///
    /// Ops assume that distinct storages do not overlap, so only one part of an allocation may be an operand.
    pub(crate) fn part<T: Any + Send + Sync>(self, bytes: Range<usize>, owner: impl FnOnce(Self) -> T) -> Self {
        assert!(bytes.end <= self.bytes());
        let start = self.0.bytes.start;
        Self::of(
            start + bytes.start..start + bytes.end,
            self.0.handle.clone(),
            self.0.place,
            self.0.foreign,
            owner(self),
        )
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.bytes.len()
    }

    /// The backend's own object and this buffer's byte offset in it, or `None` if the buffer is empty.
    pub(crate) fn handle<H: Any>(&self) -> Option<(&H, usize)> {
        let handle = self.0.handle.as_ref()?;
        Some((handle.downcast_ref().expect("operands were checked to be on one device"), self.0.bytes.start))
    }

    pub(crate) fn foreign(&self) -> Option<Access> {
        self.0.foreign
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.0.foreign.is_some_and(|access| access.is_read_only)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.is_read_only() {
            bail!(ReadOnly, "the destination is foreign memory that is read-only; write to a `copy` of it");
        }
        Ok(())
    }

    /// The address of its first byte, if its device has addresses.
    pub(crate) fn address(&self) -> Option<usize> {
        if let Place::Address(start) = self.0.place { Some(start + self.0.bytes.start) } else { None }
    }

    /// Whether these `bytes` may be among those of another storage on the same device. Only foreign memory can be.
    pub(crate) fn aliases(&self, bytes: Range<usize>, other: &Self, others: Range<usize>) -> bool {
        if self.foreign().or(other.foreign()).is_none() || bytes.is_empty() || others.is_empty() {
            return false;
        }
        match (self.address().zip(other.address()), self.0.place, other.0.place) {
            (Some((a, b)), ..) => a + bytes.start < b + others.end && b + others.start < a + bytes.end,
            (_, Place::Object(a), Place::Object(b)) => a == b,
            _ => false,
        }
    }

    /// A number that no other live storage has.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    /// The number of clones of this buffer, itself included.
    pub(crate) fn clones(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    /// The number of its clones that no capture or recording holds.
    pub(crate) fn handles(&self) -> usize {
        self.clones().saturating_sub(self.usage().recordings.load(Relaxed))
    }

    pub(crate) fn usage(&self) -> &Usage {
        &self.0.usage
    }
}

/// A strided view whose elements are known to lie inside its buffer.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    buffer: &'a Buffer,
    layout: &'a Layout,
    dtype: DType,
}

impl<'a> View<'a> {
    pub(crate) fn new(buffer: &'a Buffer, layout: &'a Layout, dtype: DType) -> Self {
        // Kernels do not check bounds, so their safety rests on this.
        assert!(layout.span().end <= buffer.bytes() >> dtype.size().ilog2());
        Self { buffer, layout, dtype }
    }

    pub(crate) fn buffer(&self) -> &'a Buffer {
        self.buffer
    }

    pub(crate) fn layout(&self) -> &'a Layout {
        self.layout
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn shares_buffer(&self, other: &Buffer) -> bool {
        self.buffer.is(other)
    }

    /// Whether the two have no element in common.
    pub(super) fn is_apart_from(&self, other: View<'_>) -> bool {
        !self.shares_buffer(other.buffer) || other.layout.numel() == 0 || !other.layout.may_overlap(self.layout)
    }

    /// Whether this view can be a new result: it has elements, is contiguous from offset 0, and its buffer is none of
    /// `sources`.
    pub(super) fn is_fresh<'b>(&self, sources: impl IntoIterator<Item = &'b Buffer>) -> bool {
        let numel = self.layout.numel();
        let is_packed = numel > 0 && self.layout.is_contiguous() && self.layout.offset() == 0;
        is_packed && !sources.into_iter().any(|source| self.shares_buffer(source))
    }
}
