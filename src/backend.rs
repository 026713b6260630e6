//! What a backend is: its name, its devices, and the trait that runs the IR on one of them.

use std::{fmt, str::FromStr};

use crate::{
    dtype::DType,
    error::{Error, Result, error, named},
    ir::{Buffer, Op},
};

/// A way to run ops. Every variant exists whatever the cargo features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Threads and SIMD on the host. It needs no driver.
    #[default]
    Cpu,
    /// WGSL shaders on Vulkan, Metal, DirectX 12 or OpenGL.
    Wgpu,
    /// CUDA kernels, compiled at run time by NVRTC.
    Cuda,
}

impl Backend {
    /// Every backend, whether or not this machine has it.
    pub const ALL: &[Self] = &[Self::Cpu, Self::Wgpu, Self::Cuda];
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Wgpu => "wgpu",
            Self::Cuda => "cuda",
        })
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        named("Backend::from_str", || {
            let found = Self::ALL.iter().copied().find(|backend| backend.to_string() == name);
            found.ok_or_else(|| error!(Argument, "`{name}` is none of the backends cpu, wgpu, cuda"))
        })
    }
}

/// What does a device's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's processors.
    Cpu,
    /// A GPU, as far as its driver tells.
    Gpu,
    /// A GPU driver that runs on the host's processors, such as lavapipe.
    Software,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::Software => "software",
        })
    }
}

/// How a device gets the exact results of floating-point arithmetic. The bits are the same in each case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arithmetic {
    /// Its own addition and multiplication are right for all values.
    Native,
    /// They are right for ordinary values. Integer code takes over for tiny, huge and non-finite ones.
    Guarded,
    /// It lacks the type, or gets it wrong, so integer code does everything.
    Integer,
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Guarded => "guarded",
            Self::Integer => "integer",
        })
    }
}

/// A device that can be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend that found it.
    pub backend: Backend,
    /// Its place in [`Device::list`](crate::Device::list).
    pub index: usize,
    /// What its driver calls it.
    pub name: String,
    /// What does its work.
    pub kind: DeviceKind,
    /// The driver and its version, for people to read.
    pub driver: String,
}

/// Prints as `wgpu:0 (its name)`.
impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({})", self.backend, self.index, self.name)
    }
}

/// One open device. Calls take effect in the order in which they are made.
///
/// Sizes are never 0, ranges lie inside their buffers, and buffers come from this executor.
pub(crate) trait Executor: Send {
    /// How it computes in a float dtype.
    fn arithmetic(&self, _dtype: DType) -> Arithmetic {
        Arithmetic::Native
    }

    /// A buffer of unspecified content, aligned to at least 16 bytes.
    fn allocate(&mut self, bytes: usize) -> Result<Buffer>;

    /// Writes to a new buffer. The range starts on a multiple of 4 bytes, and ends on one or at the end.
    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()>;

    /// Waits for queued work, then reads.
    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()>;

    /// Queues an op.
    fn run(&mut self, op: &Op<'_>) -> Result<()>;

    /// Waits for queued work, and reports any fault in it.
    fn wait(&mut self) -> Result<()>;
}
