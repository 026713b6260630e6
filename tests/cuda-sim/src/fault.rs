//! The simulator's error type: a CUDA status with a message.

use std::{ffi::CStr, fmt};

macro_rules! statuses {
    ($($variant:ident = $code:literal $name:literal,)+) => {
        /// The `CUresult` values that the simulator gives.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Status {
            $($variant = $code,)+
        }

        impl Status {
            pub(crate) fn name_of(code: u32) -> Option<&'static CStr> {
                match code {
                    $($code => Some($name),)+
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    InvalidValue = 1 c"CUDA_ERROR_INVALID_VALUE",
    OutOfMemory = 2 c"CUDA_ERROR_OUT_OF_MEMORY",
    NotInitialized = 3 c"CUDA_ERROR_NOT_INITIALIZED",
    InvalidDevice = 101 c"CUDA_ERROR_INVALID_DEVICE",
    InvalidImage = 200 c"CUDA_ERROR_INVALID_IMAGE",
    InvalidContext = 201 c"CUDA_ERROR_INVALID_CONTEXT",
    NoBinaryForGpu = 209 c"CUDA_ERROR_NO_BINARY_FOR_GPU",
    InvalidPtx = 218 c"CUDA_ERROR_INVALID_PTX",
    UnsupportedPtxVersion = 222 c"CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
    InvalidHandle = 400 c"CUDA_ERROR_INVALID_HANDLE",
    NotFound = 500 c"CUDA_ERROR_NOT_FOUND",
    NotReady = 600 c"CUDA_ERROR_NOT_READY",
    IllegalAddress = 700 c"CUDA_ERROR_ILLEGAL_ADDRESS",
    LaunchOutOfResources = 701 c"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
    LaunchTimeout = 702 c"CUDA_ERROR_LAUNCH_TIMEOUT",
    MisalignedAddress = 716 c"CUDA_ERROR_MISALIGNED_ADDRESS",
    LaunchFailed = 719 c"CUDA_ERROR_LAUNCH_FAILED",
    NotSupported = 801 c"CUDA_ERROR_NOT_SUPPORTED",
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub status: Status,
    pub message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Fault>;

impl Fault {
    /// Puts `place` before the message.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

macro_rules! fault {
    ($status:ident, $($message:tt)+) => {
        $crate::fault::Fault { status: $crate::fault::Status::$status, message: format!($($message)+) }
    };
}

macro_rules! bail {
    ($($fault:tt)+) => {
        return Err($crate::fault::fault!($($fault)+))
    };
}

pub(crate) use {bail, fault};
