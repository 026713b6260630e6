//! Parses and decodes PTX into the kernels that the interpreter runs.

mod convert;
mod decode;
mod float;
mod image;
mod integer;
mod parse;
mod scope;
mod types;

use std::sync::Arc;

pub(crate) use self::{image::Image, parse::parse, types::Type};

pub(crate) struct Module {
    /// The PTX ISA version, as major and minor.
    pub version: (u32, u32),
    /// The compute capability that it was compiled for.
    pub target: u32,
    pub kernels: Vec<Arc<Kernel>>,
}

#[derive(Default)]
pub(crate) struct Kernel {
    pub name: String,
    pub param_bytes: usize,
    /// From `__launch_bounds__`.
    pub max_threads: Option<u32>,
    pub shared: Vec<Shared>,
    /// The initial values of a thread's slots. Constants have slots too, so that every operand is a slot.
    pub slots: Vec<u64>,
    pub code: Vec<Instruction>,
}

pub(crate) struct Shared {
    pub name: String,
    pub address: u64,
    pub bytes: u64,
}

/// An index into a thread's slots. A slot's bits beyond the type that wrote it are unspecified.
pub(crate) type Slot = usize;

/// The special registers, which take the first slots, with `.x`, `.y` and `.z` each.
pub(crate) const SPECIAL: [&str; 4] = ["%tid", "%ntid", "%ctaid", "%nctaid"];

pub(crate) struct Instruction {
    /// A predicate, and the value that it must have.
    pub guard: Option<(Slot, bool)>,
    pub op: Op,
    /// The source text, for fault reports.
    pub text: String,
}

/// The meaning of an instruction that only reads and writes registers.
pub(crate) type Function = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;

pub(crate) enum Op {
    Compute {
        dst: Slot,
        src: [Slot; 4],
        function: Function,
    },
    /// Splits a register into equal parts of `bits`, lowest first.
    Unpack {
        dst: Vec<Slot>,
        src: Slot,
        bits: u32,
    },
    Load(Access),
    Store(Access),
    /// Loads the old value, and stores a function of that and of `operand`.
    Atomic {
        access: Access,
        operand: Slot,
        function: Function,
    },
    Branch(usize),
    Barrier,
    Shuffle(Shuffle),
    Exit,
    Trap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Param,
    Global,
    Shared,
}

pub(crate) struct Access {
    pub space: Space,
    pub non_coherent: bool,
    pub ty: Type,
    /// One per element of the vector.
    pub values: Vec<Slot>,
    pub base: Slot,
    pub offset: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

pub(crate) struct Shuffle {
    pub mode: ShuffleMode,
    pub dst: Slot,
    /// The predicate that is set to whether the source lane was in range.
    pub in_range: Option<Slot>,
    pub value: Slot,
    pub lane: Slot,
    pub clamp: Slot,
    pub members: Slot,
}
