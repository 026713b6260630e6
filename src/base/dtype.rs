//! Element types, at run time and at compile time.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    str::FromStr,
};

use crate::base::error::{Error, Result, error};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `true` or `false`, one byte each.
    Bool,
    /// 8-bit unsigned integers, which wrap.
    U8,
    /// 32-bit signed integers, which wrap.
    I32,
    /// 64-bit signed integers, which wrap.
    I64,
    /// IEEE 754 half precision. It computes in f32.
    F16,
    /// The upper half of an f32. It computes in f32.
    BF16,
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 double precision.
    F64,
}

impl DType {
    /// Every dtype.
    pub const ALL: &[Self] = &[Self::Bool, Self::U8, Self::I32, Self::I64, Self::F16, Self::BF16, Self::F32, Self::F64];

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        with_dtype!(self, T => size_of::<T>())
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The dtype that this one computes in. Backends have arithmetic for these four alone.
    pub(crate) fn working(self) -> Self {
        match self {
            Self::Bool | Self::U8 => Self::I32,
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            error!(Argument, "`{name}` is none of the dtypes {}", known.join(", ")).in_op("DType::from_str")
        })
    }
}

/// A Rust type that a tensor can hold.
#[allow(private_bounds, reason = "it is sealed")]
pub trait Element: sealed::Bytes + Copy + Send + Sync + fmt::Debug + 'static {
    /// The dtype that stands for this type.
    const DTYPE: DType;
}

mod sealed {
    /// Keeps bytemuck's traits out of the public bounds.
    pub(crate) trait Bytes: Sized {
        fn bytes(items: &[Self]) -> &[u8];

        fn zeroed(len: usize) -> crate::Result<Vec<Self>>;

        /// Lets `write` overwrite the items' bytes.
        fn fill(items: &mut [Self], write: impl FnOnce(&mut [u8]) -> crate::Result<()>) -> crate::Result<()>;
    }
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),+) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bytes for $type {
            fn bytes(items: &[Self]) -> &[u8] {
                bytemuck::cast_slice(items)
            }

            fn zeroed(len: usize) -> Result<Vec<Self>> {
                crate::base::host::zeroed(len)
            }

            fn fill(items: &mut [Self], write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
                write(bytemuck::cast_slice_mut(items))
            }
        }
    )+};
}
elements!(u8 => U8, i32 => I32, i64 => I64, half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Bytes for bool {
    fn bytes(items: &[Self]) -> &[u8] {
        bytemuck::cast_slice(items)
    }

    fn zeroed(len: usize) -> Result<Vec<Self>> {
        crate::base::host::zeroed(len)
    }

    fn fill(items: &mut [Self], write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        // SAFETY: a bool is one byte, and each is made 0 or 1 again before the caller can see it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(items.as_mut_ptr().cast::<u8>(), items.len()) };
        let written = catch_unwind(AssertUnwindSafe(|| write(bytes)));
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        written.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`.
macro_rules! with_dtype {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_dtype!($dtype, $T => $body; Bool bool, U8 u8, I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::base::dtype::DType::$variant => {
                type $T = $type;
                $body
            })+
            #[allow(unreachable_patterns, reason = "the list may be complete")]
            other => unreachable!("{other} was ruled out"),
        }
    };
}

/// As [`with_dtype`], for a dtype that is its own [`working`](DType::working) one.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::base::dtype::with_dtype!($dtype, $T => $body; I32 i32, I64 i64, F32 f32, F64 f64)
    };
}

pub(crate) use {with_dtype, with_number};
