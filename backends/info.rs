//! The public descriptions of backends and their devices.

use std::{fmt, str::FromStr};

use crate::base::error::{Error, Result, error};

/// A way to run ops. Every variant exists whatever the cargo features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Threads and SIMD on the host. It needs no driver.
    #[default]
    Cpu,
    /// WGSL shaders on Vulkan, Metal, DirectX 12, OpenGL or a browser's WebGPU.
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
        let unknown =
            || error!(Argument, "`{name}` is none of the backends cpu, wgpu, cuda").in_op("Backend::from_str");
        Self::ALL.iter().copied().find(|backend| backend.to_string() == name).ok_or_else(unknown)
    }
}

/// The kind of hardware that does a device's work.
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
    /// Its index in [`Device::list`](crate::Device::list).
    pub index: usize,
    /// What its driver calls it.
    pub name: String,
    /// The kind of hardware that does its work.
    pub kind: DeviceKind,
    /// The driver and its version, for people to read.
    pub driver: String,
    /// Whether the device is simulated, so that its times mean nothing.
    pub is_simulated: bool,
}

/// Prints as `wgpu:0 (its name)`.
impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({})", self.backend, self.index, self.name)
    }
}
