//! What wgpu and CUDA share: the choice of kernel, the proof of alignment, and splitting for limits.
//!
//! A backend only compiles the [`Kernel`] and passes it the [`Launch`]'s windows and parameters.

mod custom;
pub(crate) mod custom_text;
pub(crate) mod emit;
mod fold;
mod indexed;
mod kernel;
mod map;
mod matmul;
mod parts;
mod sparse;
mod staging;
#[cfg(test)]
pub(crate) mod tests;
#[cfg(test)]
mod workload;

use std::{ops::Range, sync::Arc};

use smallvec::SmallVec;

pub(crate) use self::{
    custom::Variant,
    kernel::{BINS, GROUP, Kernel, OWN_SCALARS, Operand, Pattern},
};
use crate::{
    base::error::{Result, bail},
    ir::{Buffer, Op},
    plan::{Axis, Cursor},
};

/// The widest load and store, in bytes. Buffers and windows start on a multiple of it.
const WIDE: usize = 16;

/// A GPU unrolls its loops over a program, which a longer one neither needs nor has the registers for.
const MAX_UNROLLED_STEPS: usize = 24;

/// What the planner must know of a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The most bytes in one window.
    pub window_bytes: usize,
    /// Windows start on a multiple of this many bytes, itself a multiple of [`WIDE`].
    pub window_alignment: usize,
    /// The most workgroups in one launch.
    pub groups: u32,
    /// A GPU gains from shared memory and coalesced loads. A software driver pays dearly for barriers.
    pub gpu_shaped: bool,
}

/// The part of a buffer that a kernel sees. Positions in its parameters count from the window's start.
#[derive(Clone)]
pub(crate) struct Window<'a> {
    pub buffer: &'a Buffer,
    /// Empty if the kernel will not touch it.
    pub bytes: Range<usize>,
}

/// What a backend compiles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Code {
    Own(Arc<Kernel>),
    Custom(Arc<Variant>),
}

impl Code {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Own(kernel) => kernel.family(),
            Self::Custom(variant) => &variant.definition.name,
        }
    }

    #[cfg(test)]
    pub(crate) fn own(&self) -> Option<Arc<Kernel>> {
        if let Self::Own(kernel) = self { Some(Arc::clone(kernel)) } else { None }
    }
}

/// One run of a kernel over `groups` workgroups, numbered from `first_group`.
#[derive(Clone)]
pub(crate) struct Launch<'a> {
    pub code: Code,
    pub windows: SmallVec<[Window<'a>; 8]>,
    /// The fields of the kernel's `Params`, in order. WGSL takes their low 32 bits.
    pub params: Vec<i64>,
    pub first_group: u32,
    pub groups: u32,
}

/// What planning one op may ask of its device.
#[derive(Clone, Copy)]
pub(crate) struct Services<'a, 'b> {
    /// Allocates so many bytes. It is called once at most.
    pub scratch: &'b dyn Fn(usize) -> Result<&'a Buffer>,
    /// Reads a whole buffer.
    pub read: &'b dyn Fn(&Buffer, &mut [u8]) -> Result<()>,
}

#[cfg(feature = "wgpu")]
impl Services<'_, '_> {
    pub(crate) const FOR_A_MAP: Self = Self {
        scratch: &|_| unreachable!("a map needs no scratch memory"),
        read: &|_, _| unreachable!("nor does it read"),
    };
}

/// The launches that carry out `op`, in order. If any part is impossible, there are none.
pub(crate) fn plan<'a>(op: &Op<'a>, limits: &Limits, services: Services<'a, '_>) -> Result<Vec<Launch<'a>>> {
    let mut planner = Planner { limits: *limits, services, launches: Vec::new() };
    match op {
        Op::Map(map) => planner.map(map)?,
        Op::Reduce(reduce) => planner.reduce(reduce)?,
        Op::Scan(scan) => planner.scan(scan)?,
        Op::Softmax(_) => unreachable!("a device that runs kernels gets its formula"),
        Op::Matmul(matmul) => planner.matmul(matmul)?,
        Op::Indexed(indexed) => planner.indexed(indexed)?,
        Op::Search(search) => planner.search(search)?,
        Op::Tally(tally) => planner.tally(tally)?,
        Op::SparseProduct(product) => planner.sparse_product(product)?,
        Op::Custom(custom) => planner.custom(custom)?,
    }
    Ok(planner.launches)
}

struct Planner<'a, 'b> {
    limits: Limits,
    services: Services<'a, 'b>,
    launches: Vec<Launch<'a>>,
}

impl<'a> Planner<'a, '_> {
    /// Adds as many launches as `groups` workgroups need.
    fn repeat(&mut self, code: &Code, windows: &[Window<'a>], params: &[i64], groups: usize) -> Result<()> {
        let Ok(groups) = u32::try_from(groups) else {
            bail!(Limit, "the work needs {groups} workgroups, and the limit is {}", u32::MAX);
        };
        for first_group in (0..groups).step_by(self.limits.groups as usize) {
            let (code, groups) = (code.clone(), self.limits.groups.min(groups - first_group));
            self.launches.push(Launch { code, windows: windows.into(), params: params.into(), first_group, groups });
        }
        Ok(())
    }

    /// The bytes of the smallest window over a `span` of elements of `size` bytes.
    fn cover(&self, span: Range<usize>, size: usize) -> Range<usize> {
        if span.is_empty() {
            return 0..0;
        }
        let start = span.start * size;
        start - start % self.limits.window_alignment..span.end * size
    }

    /// A window over `bytes`, for an operand that cannot be split.
    fn window(&self, what: &str, buffer: &'a Buffer, bytes: Range<usize>) -> Result<Window<'a>> {
        if bytes.len() > self.limits.window_bytes {
            bail!(
                Limit,
                "{what} would span {} bytes, and this device binds at most {} bytes of a buffer at once",
                bytes.len(),
                self.limits.window_bytes
            );
        }
        Ok(Window { buffer, bytes })
    }
}

/// Whether every `width` neighbours along `fast` are one aligned unit of the operand at `place`.
///
/// `others` are its start and all its other strides: an aligned first batch says nothing about the second.
fn is_packed(place: usize, width: usize, fast: &Axis, others: impl IntoIterator<Item = Cursor>) -> bool {
    fast.strides.0[place] == 1 && others.into_iter().all(|cursor| cursor.0[place].unsigned_abs().is_multiple_of(width))
}

/// Where to cut a loop. A power of two keeps the second part as well aligned as the first.
fn half(size: usize) -> usize {
    size.next_power_of_two() / 2
}
