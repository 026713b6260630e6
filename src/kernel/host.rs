//! The accessors through which a CPU body sees its arguments. Elements are read and written by relaxed atomics, which
//! cost no more than plain accesses, so no body can cause a data race.

use std::{
    fmt,
    marker::PhantomData,
    ops::Range,
    sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed},
};

use crate::{
    base::{
        dtype::{DType, Element},
        error::{Result, bail},
        layout::MAX_RANK,
        literal::bits_of,
    },
    ir::custom::{FAULT_SLOTS, Parameter, Role, Share},
};

/// The share of a launch's threads that one call of a CPU body runs, with the launch's arguments.
pub struct Work<'a> {
    pub(super) share: Share<'a>,
}

/// Each lookup fails unless the kernel has a parameter of that name, role, dtype and rank.
impl Work<'_> {
    /// The index of each thread of this share, in row-major order. A dimension that the launch lacks has index 0.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = [usize; 3]> + use<> {
        let ([_, rows, columns], first) = (self.size(), self.share.threads.start);
        let mut next = [first / columns / rows, first / columns % rows, first % columns];
        self.share.threads.clone().map(move |_| {
            let id @ [i, j, k] = next;
            next = match (j + 1 < rows, k + 1 < columns) {
                (_, true) => [i, j, k + 1],
                (true, false) => [i, j + 1, 0],
                (false, false) => [i + 1, 0, 0],
            };
            id
        })
    }

    /// The size of the whole launch, with ones for the dimensions that it lacks.
    pub fn size(&self) -> [usize; 3] {
        self.share.op.size
    }

    /// The value of a scalar.
    pub fn scalar<T: Element>(&self, name: &str) -> Result<T> {
        find(self.share.op.definition.scalars(), name, T::DTYPE, Role::Scalar)
            .map(|at| from_bits(self.share.op.scalars[at]))
    }

    /// An input of `RANK` dimensions.
    pub fn input<T: Element, const RANK: usize>(&self, name: &str) -> Result<Input<'_, T, RANK>> {
        self.tensor(name, Role::Input(RANK))
    }

    /// An output of `RANK` dimensions.
    pub fn output<T: Element, const RANK: usize>(&self, name: &str) -> Result<Output<'_, T, RANK>> {
        self.tensor(name, Role::Output(RANK)).map(Output)
    }

    /// For the library's own elementwise kernels: this share's elements of a contiguous vector that is as long as the launch.
    pub(crate) fn own_input<T: Element>(&self, name: &str) -> Result<*const [T]> {
        self.own(name, Role::Input(1)).map(<*mut [T]>::cast_const)
    }

    pub(crate) fn own_output<T: Element>(&self, name: &str) -> Result<*mut [T]> {
        self.own(name, Role::Output(1))
    }

    fn own<T: Element>(&self, name: &str, role: Role) -> Result<*mut [T]> {
        let (vector, threads) = (self.tensor::<T, 1>(name, role)?, &self.share.threads);
        assert!(threads.end <= vector.shape[0] && (vector.strides[0] == 1 || vector.shape[0] == 1));
        Ok(std::ptr::slice_from_raw_parts_mut(vector.buffer.wrapping_add(vector.offset + threads.start), threads.len()))
    }

    fn tensor<T: Element, const RANK: usize>(&self, name: &str, role: Role) -> Result<Input<'_, T, RANK>> {
        let at = find(self.share.op.definition.tensors(), name, T::DTYPE, role)?;
        let (layout, faults) = (self.share.op.tensors[at].layout(), self.share.faults);
        Ok(Input {
            buffer: self.share.buffers[at].cast(),
            offset: layout.offset(),
            span: layout.span(),
            shape: std::array::from_fn(|dim| layout.shape()[dim]),
            strides: std::array::from_fn(|dim| layout.strides()[dim]),
            faults: if faults.is_null() { faults } else { faults.wrapping_add(2 * FAULT_SLOTS * at) },
            work: PhantomData,
        })
    }
}

fn find<'a>(among: impl Iterator<Item = &'a Parameter>, name: &str, dtype: DType, role: Role) -> Result<usize> {
    let describe = |dtype, role| match role {
        Role::Input(rank) => format!("an input of {dtype} with {rank} dimensions"),
        Role::Output(rank) => format!("an output of {dtype} with {rank} dimensions"),
        Role::Scalar => format!("a scalar of {dtype}"),
    };
    match among.enumerate().find(|(_, parameter)| parameter.name == name) {
        Some((at, found)) if (found.dtype, found.role) == (dtype, role) => Ok(at),
        Some((_, found)) => {
            bail!(Argument, "`{name}` is {}, not {}", describe(found.dtype, found.role), describe(dtype, role))
        }
        None => bail!(Argument, "the CPU body asks for `{name}`, {}, which is no parameter", describe(dtype, role)),
    }
}

/// A tensor that a CPU body reads. See [`OutOfRange`](super::OutOfRange) for what a wrong index leads to.
pub struct Input<'a, T, const RANK: usize> {
    buffer: *mut T,
    offset: usize,
    span: Range<usize>,
    shape: [usize; RANK],
    strides: [isize; RANK],
    faults: *mut u32,
    work: PhantomData<&'a ()>,
}

// SAFETY: it touches its elements and its faults through atomics alone, and cannot outlive the device's lock.
unsafe impl<T: Element, const RANK: usize> Send for Input<'_, T, RANK> {}
// SAFETY: as above.
unsafe impl<T: Element, const RANK: usize> Sync for Input<'_, T, RANK> {}

/// A tensor that a CPU body writes, and may read.
pub struct Output<'a, T, const RANK: usize>(Input<'a, T, RANK>);

/// Evaluates `$body` with `$atomic` bound to an atomic view of the element at `$pointer`.
macro_rules! atomically {
    ($pointer:expr, $atomic:ident => $body:expr) => {
        atomically!($pointer, $atomic => $body; 1 AtomicU8, 2 AtomicU16, 4 AtomicU32, _ AtomicU64)
    };
    ($pointer:expr, $atomic:ident => $body:expr; $($size:tt $type:ident),+) => {
        match size_of::<T>() {$(
            $size => {
                // SAFETY: the element lies in the tensor's span and is aligned to its size. The device is locked for
                // as long as the `Work` lives, and all shares use atomics of this size.
                let $atomic = unsafe { $type::from_ptr($pointer.cast()) };
                $body
            }
        )+}
    };
}

impl<T: Element, const RANK: usize> Input<'_, T, RANK> {
    /// The size of a dimension, or 1 beyond the last.
    #[inline]
    pub fn size(&self, dim: usize) -> usize {
        self.shape.get(dim).copied().unwrap_or(1)
    }

    /// How many elements apart the neighbours along a dimension lie, or 0 beyond the last.
    #[inline]
    pub fn stride(&self, dim: usize) -> isize {
        self.strides.get(dim).copied().unwrap_or(0)
    }

    /// The element at `index`.
    #[inline]
    pub fn get(&self, index: [usize; RANK]) -> T {
        self.load(self.position(index))
    }

    /// The element `offset` positions from the first, for a body that applies the strides itself.
    #[inline]
    pub fn at(&self, offset: isize) -> T {
        let position = Some(self.offset.wrapping_add_signed(offset)).filter(|position| self.span.contains(position));
        if position.is_none() {
            note(self.faults, MAX_RANK, offset.clamp(i32::MIN as isize, i32::MAX as isize) as u32);
        }
        self.load(position)
    }

    #[inline]
    fn position(&self, index: [usize; RANK]) -> Option<usize> {
        if let Some(dim) = (0..RANK).find(|&dim| index[dim] >= self.shape[dim]) {
            // Wrap a negative index to 32 bits, so that it is reported as it is on a GPU.
            let wrapped = i32::try_from(index[dim] as isize).map(|index| index as u32);
            note(self.faults, dim, wrapped.or(u32::try_from(index[dim])).unwrap_or(u32::MAX));
            return None;
        }
        Some(
            (0..RANK).fold(self.offset, |at, dim| at.wrapping_add(index[dim].wrapping_mul(self.strides[dim] as usize))),
        )
    }

    #[inline]
    #[allow(clippy::useless_conversion, reason = "it widens every other size")]
    fn load(&self, position: Option<usize>) -> T {
        from_bits(position.map_or(0, |at| atomically!(self.buffer.add(at), element => element.load(Relaxed).into())))
    }
}

impl<T: Element, const RANK: usize> Output<'_, T, RANK> {
    /// As [`Input::size`].
    #[inline]
    pub fn size(&self, dim: usize) -> usize {
        self.0.size(dim)
    }

    /// As [`Input::stride`].
    #[inline]
    pub fn stride(&self, dim: usize) -> isize {
        self.0.stride(dim)
    }

    /// As [`Input::get`].
    #[inline]
    pub fn get(&self, index: [usize; RANK]) -> T {
        self.0.get(index)
    }

    /// As [`Input::at`].
    #[inline]
    pub fn at(&self, offset: isize) -> T {
        self.0.at(offset)
    }

    /// Writes the element at `index`. A NaN is stored as the canonical one.
    #[inline]
    pub fn set(&self, index: [usize; RANK], value: T) {
        let bits = canonical(bits_of(T::bytes(&[value])), T::DTYPE);
        if let Some(at) = self.0.position(index) {
            atomically!(self.0.buffer.add(at), element => element.store(bits as _, Relaxed));
        }
    }
}

#[cold]
fn note(faults: *mut u32, slot: usize, index: u32) {
    for (word, value) in [1, index].into_iter().enumerate().filter(|_| !faults.is_null()) {
        // SAFETY: the slot is one of this tensor's in the table, which all shares use through atomics.
        unsafe { AtomicU32::from_ptr(faults.add(2 * slot + word)) }.fetch_max(value, Relaxed);
    }
}

#[inline]
fn from_bits<T: Element>(bits: u64) -> T {
    let bits = if T::DTYPE == DType::Bool { u64::from(bits != 0) } else { bits };
    // SAFETY: an element is its low bytes, and every such pattern is now a value.
    unsafe { std::mem::transmute_copy(&bits) }
}

#[inline]
fn canonical(bits: u64, dtype: DType) -> u64 {
    let Some((infinity, quiet)) = dtype.infinity_and_nan() else { return bits };
    if bits & (u64::MAX >> infinity.leading_zeros()) > infinity { quiet } else { bits }
}

impl fmt::Debug for Work<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").field("threads", &self.share.threads).field("size", &self.size()).finish_non_exhaustive()
    }
}

impl<T, const RANK: usize> fmt::Debug for Input<'_, T, RANK> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("shape", &self.shape).field("strides", &self.strides).finish_non_exhaustive()
    }
}

impl<T, const RANK: usize> fmt::Debug for Output<'_, T, RANK> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Output").field(&self.0).finish()
    }
}
