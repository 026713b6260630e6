//! One launch of a kernel, as a plan holds it and a backend runs it.

use std::{ops::Range, sync::Arc};

use smallvec::SmallVec;

use super::{KernelKey, Variant, params};
use crate::base::seam::seam;

/// Identifies the code that a backend compiles: one of the library's kernels, or a user's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Code {
    Own(Arc<KernelKey>),
    Custom(Arc<Variant>),
}

impl Code {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Own(kernel) => kernel.family(),
            Self::Custom(variant) => &variant.definition.name,
        }
    }

    /// Logs generated source at trace level and returns it. Every source passes through here on its way to a compiler.
    #[cfg_attr(not(test), allow(unused_mut))]
    pub(crate) fn traced(mut source: String) -> String {
        seam!(source(&mut source));
        log::trace!(target: "lockstride::source", "{source}");
        source
    }
}

/// A window of the buffer in one slot. Positions in the parameters count from the window's start.
#[derive(Clone)]
pub(crate) struct Binding {
    pub slot: usize,
    /// Empty if the kernel will not touch it.
    pub bytes: Range<usize>,
}

/// One run of a kernel over `groups` workgroups, numbered from `first_group`.
#[derive(Clone)]
pub(crate) struct Launch {
    pub code: Code,
    pub bindings: SmallVec<[Binding; 8]>,
    /// The fields of the kernel's `Params`, in order, with zeros where the numbers go.
    pub params: Vec<i64>,
    /// The indices of the submission's numbers that this launch takes. They fill two fields each, from
    /// `first_number_field`.
    pub numbers: Vec<usize>,
    pub first_number_field: usize,
    pub first_group: u32,
    pub groups: u32,
    /// Its estimated work, as a share of the device's [`Capacity`](super::Capacity).
    #[cfg_attr(not(feature = "wgpu"), allow(dead_code, reason = "CUDA submits each launch by itself"))]
    pub load: f64,
}

impl Launch {
    /// The fields of the kernel's `Params`, given a submission's numbers. WGSL takes the low 32 bits of each.
    pub(crate) fn fields(&self, numbers: &[u64]) -> SmallVec<[i64; 256]> {
        let mut fields = SmallVec::from_slice(&self.params);
        let values = self.numbers.iter().flat_map(|&number| params::halves(numbers[number]));
        fields[self.first_number_field..].iter_mut().zip(values).for_each(|(field, value)| *field = value);
        fields
    }
}
