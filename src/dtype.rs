//! Element types, at run time and at compile time.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result, error, named};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit signed integers, which wrap.
    I32,
    /// 64-bit signed integers, which wrap.
    I64,
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 double precision.
    F64,
}

impl DType {
    /// Every dtype.
    pub const ALL: &[Self] = &[Self::I32, Self::I64, Self::F32, Self::F64];

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        with_dtype!(self, T => size_of::<T>())
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::I32 => "i32",
            Self::I64 => "i64",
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
        named("DType::from_str", || {
            Self::ALL.iter().copied().find(|dtype| dtype.name() == name).ok_or_else(|| {
                let known: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
                error!(DType, "`{name}` is none of the dtypes {}", known.join(", "))
            })
        })
    }
}

/// A Rust type that a tensor can hold.
pub trait Element: sealed::Bytes + Copy + Send + Sync + fmt::Debug + 'static {
    /// The dtype that stands for this type.
    const DTYPE: DType;
}

mod sealed {
    /// Keeps bytemuck's traits out of the public bounds.
    pub trait Bytes: Sized {
        fn bytes(items: &[Self]) -> &[u8];

        /// A vector of `len` items whose bytes `fill` writes.
        fn filled(len: usize, fill: impl FnOnce(&mut [u8]) -> crate::Result<()>) -> crate::Result<Vec<Self>>;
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

            fn filled(len: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Vec<Self>> {
                let mut items = crate::host::zeroed(len)?;
                fill(bytemuck::cast_slice_mut(&mut items))?;
                Ok(items)
            }
        }
    )+};
}
elements!(i32 => I32, i64 => I64, f32 => F32, f64 => F64);

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`.
macro_rules! with_dtype {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_dtype!(@arms $dtype, $T, $body, I32 i32, I64 i64, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype {$(
            $crate::dtype::DType::$variant => {
                type $T = $type;
                $body
            }
        )+}
    };
}
pub(crate) use with_dtype;
