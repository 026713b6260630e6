//! What a backend is: its name, its devices, and the trait that runs the IR on one of them.

use std::{any::Any, fmt, ops::Range, str::FromStr, time::Duration};

use crate::{
    call::named,
    dtype::DType,
    error::{Error, Result, error},
    host,
    ir::{Buffer, Op},
    plan::gpu::{Launch, Limits},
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

impl DeviceInfo {
    /// Whether it is the CUDA simulator of this project's tests, whose times mean nothing.
    pub(crate) fn is_simulated(&self) -> bool {
        self.name.contains("(cuda-sim)")
    }
}

/// Prints as `wgpu:0 (its name)`.
impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({})", self.backend, self.index, self.name)
    }
}

/// wgpu moves memory in whole words of this many bytes.
pub(crate) const WORD: usize = 4;

/// A long transfer goes through host memory in pieces of this many bytes.
pub(crate) const TRANSFER: usize = 16 << 20;

/// Takes each piece of a transfer, with the number of bytes before it.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Result<()>;

/// A backend's own handle on the start and the end of some queued work.
pub(crate) type Stopwatch = Box<dyn Any + Send>;

/// The most that one thread leaves unread on a device. More would fill CUDA's queue, and a launch would wait.
pub(crate) const MAX_STOPWATCHES: usize = 128;

/// One open device. Calls take effect in the order in which they are made.
///
/// Sizes are never 0, ranges lie inside their buffers, and buffers come from this executor.
pub(crate) trait Executor: Send {
    /// How it computes in a float dtype.
    fn arithmetic(&self, _dtype: DType) -> Arithmetic {
        Arithmetic::Native
    }

    /// What the planner must know of it, if it runs kernels.
    fn limits(&self) -> Option<Limits> {
        None
    }

    /// Whether it hands its work to another device, whose lock it then takes.
    fn is_stand_in(&self) -> bool {
        false
    }

    /// A buffer of unspecified content, aligned to at least 16 bytes.
    fn allocate(&mut self, bytes: usize) -> Result<Buffer>;

    /// Queues a write. The range starts on a [`WORD`], and ends on one or at the end of the buffer.
    fn write(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()>;

    /// Waits for queued work, then reads.
    fn read(&mut self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()>;

    /// As `read`, in pieces of whole words but for the last. A backend can then lend its own memory.
    fn stream(&mut self, buffer: &Buffer, bytes: Range<usize>, sink: Sink<'_>) -> Result<()> {
        let mut piece = host::zeroed(bytes.len().min(TRANSFER))?;
        (0..bytes.len()).step_by(TRANSFER).try_for_each(|done| {
            let piece = &mut piece[..TRANSFER.min(bytes.len() - done)];
            self.read(buffer, bytes.start + done, piece)?;
            sink(done, piece)
        })
    }

    /// Queues the driver's own copy of a whole buffer, which benchmarks take as their yardstick.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command has benchmarks"))]
    fn copy(&mut self, _from: &Buffer, _to: &Buffer) -> Result<()> {
        Err(error!(Unsupported, "this device has no copy of its own"))
    }

    /// Queues an op. A backend that has `limits` gets the launches that carry it out.
    fn run(&mut self, op: &Op<'_>, launches: &[Launch<'_>]) -> Result<()>;

    /// Does now what `run` would do at the first launch of a kernel. Tells whether there was anything to do.
    fn compile(&mut self, _launch: &Launch<'_>) -> Result<bool> {
        Ok(false)
    }

    /// As `run`, between two timestamps if the device has them.
    fn run_timed(&mut self, op: &Op<'_>, launches: &[Launch<'_>]) -> Result<Option<Stopwatch>> {
        self.run(op, launches).map(|()| None)
    }

    /// Waits for queued work, and tells when each of some stopwatches ran, from the start of the first.
    fn read_times(&mut self, _stopwatches: Vec<Stopwatch>) -> Result<Vec<Range<Duration>>> {
        Ok(Vec::new())
    }

    /// Waits for queued work, and reports any fault in it.
    fn wait(&mut self) -> Result<()>;
}
