//! The op that runs a user's own kernel. `crate::kernel` builds it.

use std::{ops::Range, panic::Location, sync::Arc};

use super::{Buffer, Numbers, Op, View};
use crate::base::{dtype::DType, error::Result, layout::MAX_RANK};

/// The most tensor parameters of a kernel. With the fault table, they fill the 8 bindings that every WebGPU device has.
pub(crate) const MAX_TENSORS: usize = 7;

/// The fault table's slots per tensor: one for each dimension, and one for raw offsets. A slot is two words: whether an
/// access was out of range, and the largest such index. A maximum does not depend on the order of threads.
pub(crate) const FAULT_SLOTS: usize = MAX_RANK + 1;

/// The index of the fault table's last word, which is set if the driver cut a loop short.
pub(crate) const CUT_SHORT: usize = 2 * FAULT_SLOTS * MAX_TENSORS;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Parameter {
    pub name: String,
    pub dtype: DType,
    pub role: Role,
}

/// How a kernel uses a parameter. Tensor parameters carry their rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Input(usize),
    Output(usize),
    Scalar,
}

impl Parameter {
    pub(crate) fn rank(&self) -> Option<usize> {
        match self.role {
            Role::Input(rank) | Role::Output(rank) => Some(rank),
            Role::Scalar => None,
        }
    }

    pub(crate) fn is_output(&self) -> bool {
        matches!(self.role, Role::Output(_))
    }
}

/// Source code, and the location of the Rust call that supplied it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Text {
    pub code: String,
    pub origin: &'static Location<'static>,
}

/// A kernel's source in one language.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Texts {
    pub header: Option<Text>,
    pub body: Option<Text>,
}

/// Everything about a kernel that its compilation depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Definition {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub workgroup: Option<[usize; 3]>,
    /// Whether the kernel records out-of-range indices in the fault table.
    pub reports: bool,
    pub wgsl: Texts,
    pub cuda: Texts,
}

impl Definition {
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| parameter.role != Role::Scalar)
    }

    pub(crate) fn scalars(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| parameter.role == Role::Scalar)
    }
}

/// A range of a launch's threads, numbered row-major, which one call of the CPU body runs.
pub(crate) struct Share<'a> {
    pub op: &'a Custom<'a>,
    pub threads: Range<usize>,
    /// The start of each tensor's buffer. Other shares use the same elements at the same time.
    pub buffers: &'a [*mut u8],
    /// The fault table, or null if the kernel does not report faults.
    pub faults: *mut u32,
}

/// A kernel's CPU body. It may panic, since a user wrote it.
pub(crate) type Body = Arc<dyn Fn(Share<'_>) -> Result<()> + Send + Sync>;

/// A launch of a user's kernel, with one thread for each index below `size`. No output overlaps another tensor.
pub(crate) struct Custom<'a> {
    pub definition: &'a Arc<Definition>,
    pub size: [usize; 3],
    pub tensors: &'a [View<'a>],
    pub scalars: &'a Numbers,
    /// The fault table. It may be empty if the kernel does not report faults, and then loops go unchecked too.
    pub faults: &'a Buffer,
    pub host: &'a Body,
}

impl<'a> Op<'a> {
    pub(crate) fn custom(op: Custom<'a>) -> Self {
        let given = op.tensors.iter().map(|view| (view.dtype(), Some(view.layout().rank())));
        assert!(given.eq(op.definition.tensors().map(|tensor| (tensor.dtype, tensor.rank()))));
        assert!(op.tensors.len() <= MAX_TENSORS && op.scalars.len() == op.definition.scalars().count());
        let workgroup = op.definition.workgroup.unwrap_or([1; 3]);
        assert!(op.size.iter().zip(workgroup).all(|(&size, side)| size > 0 && size.is_multiple_of(side)));
        let table = (CUT_SHORT + 1) * size_of::<u32>();
        assert!(op.faults.bytes() == table || (op.faults.bytes() == 0 && !op.definition.reports));
        Self::Custom(op)
    }
}
