//! Turns an op into launches of kernels, for wgpu and CUDA alike: it picks the kernel, proves alignment, and splits the
//! work for the device's limits.
//!
//! The runtime calls [`plan`] when its plan cache has no match. A backend only compiles a launch's [`Code`], and passes
//! it the bindings and the parameters.

mod custom;
pub(crate) mod custom_text;
pub(crate) mod emit;
mod fold;
mod indexed;
mod kernel;
mod launch;
mod load;
mod map;
mod matmul;
pub(crate) mod params;
mod parts;
mod radix;
mod sampled;
mod sparse;
mod staging;
mod tiles;

use std::ops::Range;

#[cfg(feature = "conformance")]
pub(crate) use self::kernel::SHARED_BYTES;
pub(crate) use self::{
    custom::Variant,
    kernel::{BINS, GROUP, KernelKey, LONGEST_ROW_BYTES, Method, Operand, Pattern},
    launch::{Binding, Code, Launch},
    load::Capacity,
    tiles::Tiles,
};
use crate::{
    base::{
        error::{Result, bail},
        seam::seam,
    },
    ir::{Buffer, Function, Op, Parts, split::Cost},
    plan::{Axis, Cursor, Plan},
};

/// The widest load and store, in bytes. Buffers and windows start on a multiple of it.
const WIDE: usize = 16;

/// The longest program whose loops are unrolled. A longer one gains nothing from that, and would run out of registers.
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
    /// The most work in one launch, and in one submission of several.
    pub capacity: Capacity,
    /// Whether to pick the kernels that suit a GPU, which gains from shared memory and coalesced loads. A software
    /// driver pays dearly for their barriers.
    pub gpu_shaped: bool,
    /// The shared memory of one workgroup.
    pub shared_bytes: usize,
    /// Whether its kernels may use the operations of a subgroup, or warp.
    pub has_subgroups: bool,
    /// Whether its own f32 multiply-add rounds once.
    pub has_fma: bool,
    pub tiles: Tiles,
    /// The most work that its compiler should get in one kernel.
    pub budget: Cost,
}

/// For each of some windows, the index of the one whose binding it uses.
type Leaders = smallvec::SmallVec<[usize; 8]>;

/// The part of a buffer that a kernel sees. Positions in its parameters count from the window's start.
#[derive(Clone)]
struct Window<'a> {
    buffer: &'a Buffer,
    /// Empty if the kernel will not touch it.
    bytes: Range<usize>,
}

/// An op is split for its time into no more launches than this, since each takes 2 KiB. That many run for an hour.
const MAX_TIMED_LAUNCHES: usize = 1 << 14;

/// Plans `op`, given its [`Parts`]. If any launch is impossible, the whole plan fails.
///
/// It gives `None` if a sparse product must be split, and the lists of its pieces have not been fetched yet.
pub(crate) fn plan(op: &Op<'_>, parts: &Parts<'_>, limits: &Limits) -> Result<Option<Plan>> {
    // A placeholder that is only compared by identity. The runtime allocates the real scratch buffer for each
    // submission.
    let scratch = &Buffer::new(usize::MAX, ());
    let (buffers, functions, plan) = (&parts.buffers[..], &parts.functions[..], Plan::interpreted(parts));
    let mut planner = Planner { limits: *limits, buffers, functions, scratch, plan, lacks_lists: false };
    let planned = match op {
        Op::Map(map) => planner.map(map),
        Op::Reduce(reduce) => planner.reduce(reduce),
        Op::Scan(scan) => planner.scan(scan),
        Op::Normalise(_) | Op::Least(_) | Op::Accumulate(_) | Op::SparseBySparse(_) => {
            unreachable!("a device that runs kernels gets the steps of these")
        }
        Op::Rows(fold) => planner.rows(fold),
        Op::RadixPass(pass) => planner.radix_pass(pass),
        Op::Sampled(product) => planner.sampled(product),
        Op::Matmul(matmul) => planner.matmul(matmul),
        Op::Indexed(indexed) => planner.indexed(indexed),
        Op::Search(search) => planner.search(search),
        Op::DigitHistogram(histogram) => planner.histogram(histogram),
        Op::SparseProduct(product) => planner.sparse_product(product),
        Op::Custom(custom) => planner.custom(custom),
    };
    if planner.lacks_lists {
        return Ok(None);
    }
    seam!(plan(&mut planner.plan));
    planned.map(|()| Some(planner.plan))
}

struct Planner<'a, 'b> {
    limits: Limits,
    /// The op's buffers by slot, and its functions in the order of their numbers.
    buffers: &'b [&'b Buffer],
    functions: &'b [&'b Function],
    scratch: &'a Buffer,
    plan: Plan,
    lacks_lists: bool,
}

impl<'a> Planner<'a, '_> {
    /// Adds as many launches as `groups` workgroups with this total [`load`](Launch::load) need. The submission's
    /// `numbers` go into the parameters, starting at `first_number_field`.
    fn repeat(
        &mut self,
        code: &Code,
        windows: &[Window<'a>],
        params: &[i64],
        (first_number_field, numbers): (usize, &[usize]),
        (groups, load): (usize, f64),
    ) -> Result<()> {
        let Ok(groups) = u32::try_from(groups) else {
            bail!(Limit, "the work needs {groups} workgroups, and the limit is {}", u32::MAX);
        };
        let binding = |Window { buffer, bytes }: &Window<'_>| Binding {
            slot: self.buffers.iter().position(|known| known.is(buffer)).unwrap_or(self.buffers.len()),
            bytes: bytes.clone(),
        };
        let room = MAX_TIMED_LAUNCHES.saturating_sub(self.plan.launches.len()).max(1);
        let most = ((f64::from(groups) / load) as u32).max(groups.div_ceil(room as u32)).clamp(1, self.limits.groups);
        for first_group in (0..groups).step_by(most as usize) {
            let own = most.min(groups - first_group);
            self.plan.launches.push(Launch {
                code: code.clone(),
                bindings: windows.iter().map(binding).collect(),
                params: params.into(),
                numbers: numbers.into(),
                first_number_field,
                first_group,
                groups: own,
                load: load * f64::from(own) / f64::from(groups),
            });
        }
        Ok(())
    }

    /// Where the scalars of `function` lie among a submission's numbers. The planner's own functions have none.
    fn numbers_of(&self, function: &Function) -> Range<usize> {
        let earlier = self.functions.iter().take_while(|known| !std::ptr::eq(**known, function));
        let first = earlier.map(|known| known.program.scalars).sum();
        first..first + function.program.scalars
    }

    /// The bytes of the smallest window over a `span` of elements of `size` bytes.
    fn cover(&self, span: Range<usize>, size: usize) -> Range<usize> {
        if span.is_empty() {
            return 0..0;
        }
        let start = span.start * size;
        start - start % self.limits.window_alignment..span.end * size
    }

    /// A window over all of a buffer, which the op's author has made sure fits a binding.
    fn whole(&self, buffer: &'a Buffer) -> Result<Window<'a>> {
        self.window("a list", buffer, 0..buffer.bytes())
    }

    /// Makes the written windows that overlap in one buffer equal, since a browser refuses to bind both. Returns, for each
    /// window, the first that is now the same, which the kernel must use in its place.
    ///
    /// It returns `None`, having changed nothing, if such a window would exceed a binding.
    fn merge(&self, windows: &mut [Window<'a>], is_written: impl Fn(&Buffer) -> bool) -> Option<Leaders> {
        let (mut leaders, mut merged): (Leaders, _) = ((0..windows.len()).collect(), windows.to_vec());
        // A merged window may reach one that its parts did not, so each merge starts the search again.
        while let Some((first, later)) =
            (0..windows.len()).flat_map(|later| (0..later).map(move |first| (first, later))).find(|&(first, later)| {
                let [a, b] = [first, later].map(|at| &merged[at]);
                let overlap = a.bytes.start.max(b.bytes.start) < a.bytes.end.min(b.bytes.end);
                overlap && leaders[first] != leaders[later] && a.buffer.is(b.buffer) && is_written(a.buffer)
            })
        {
            let (both, [a, b]) = ([leaders[first], leaders[later]], [first, later].map(|at| merged[at].bytes.clone()));
            for (leader, window) in leaders.iter_mut().zip(&mut merged).filter(|(leader, _)| both.contains(leader)) {
                (*leader, window.bytes) = (both[0].min(both[1]), a.start.min(b.start)..a.end.max(b.end));
            }
        }
        let fits = merged
            .iter()
            .zip(&*windows)
            .all(|(new, old)| new.bytes.len() <= self.limits.window_bytes.max(old.bytes.len()));
        fits.then(|| windows.clone_from_slice(&merged)).map(|()| leaders)
    }

    /// A window over `bytes` that will not be split further. If it exceeds a binding, the error calls it `what`.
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

/// Whether the operand at `place` can take `width` neighbours along `fast` in one aligned load or store.
///
/// `others` holds its start and all its other strides, since an aligned first batch says nothing about the second.
fn is_packed(place: usize, width: usize, fast: &Axis, others: impl IntoIterator<Item = Cursor>) -> bool {
    fast.strides.0[place] == 1 && others.into_iter().all(|cursor| cursor.0[place].unsigned_abs().is_multiple_of(width))
}

/// Where to cut a loop. A power of two keeps the second part as well aligned as the first.
fn half(size: usize) -> usize {
    size.next_power_of_two() / 2
}
