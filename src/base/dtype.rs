//! The table of element types. The enum, the `Element` trait, the file formats' names, the ranges, the casts of narrow
//! integers and the conformance suites' lists all follow from it.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    str::FromStr,
};

use crate::base::error::{Error, Result, error};

/// Passes the table to `$then`, a macro of this module, after that macro's own arguments.
///
/// A row has the variant, its Rust type, its name, its kind, the dtype that it computes in, NumPy's code for it, and
/// the name of safetensors' variant for it.
macro_rules! dtype_table {
    ($then:ident { $($arguments:tt)* }) => {
        $crate::base::dtype::$then! {
            { $($arguments)* }
            /// `true` or `false`, one byte each.
            Bool, bool,       "bool", Bool,                        I32, Some("b1"), BOOL;
            /// 8-bit unsigned integers, which wrap.
            U8,   u8,         "u8",   Unsigned,                    I32, Some("u1"), U8;
            /// 32-bit signed integers, which wrap.
            I32,  i32,        "i32",  Signed,                      I32, Some("i4"), I32;
            /// 64-bit signed integers, which wrap.
            I64,  i64,        "i64",  Signed,                      I64, Some("i8"), I64;
            /// IEEE 754 half precision. It computes in f32.
            F16,  half::f16,  "f16",  Float { fraction_bits: 10 }, F32, Some("f2"), F16;
            /// The upper half of an f32. It computes in f32.
            BF16, half::bf16, "bf16", Float { fraction_bits: 7 },  F32, None,       BF16;
            /// IEEE 754 single precision.
            F32,  f32,        "f32",  Float { fraction_bits: 23 }, F32, Some("f4"), F32;
            /// IEEE 754 double precision.
            F64,  f64,        "f64",  Float { fraction_bits: 52 }, F64, Some("f8"), F64;
            /// 8-bit signed integers, which wrap.
            I8,   i8,         "i8",   Signed,                      I32, Some("i1"), I8;
            /// 16-bit signed integers, which wrap.
            I16,  i16,        "i16",  Signed,                      I32, Some("i2"), I16;
            /// 16-bit unsigned integers, which wrap.
            U16,  u16,        "u16",  Unsigned,                    I32, Some("u2"), U16;
            /// 32-bit unsigned integers, which wrap.
            U32,  u32,        "u32",  Unsigned,                    I32, Some("u4"), U32;
            /// 64-bit unsigned integers, which wrap.
            U64,  u64,        "u64",  Unsigned,                    I64, Some("u8"), U64;
        }
    };
}

/// How a dtype's bits stand for a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Bool,
    Unsigned,
    Signed,
    /// A sign, an exponent and a fraction, as in IEEE 754.
    Float {
        fraction_bits: u32,
    },
}

macro_rules! define_dtypes {
    ({} $(#[$doc:meta] $variant:ident, $type:ty, $name:literal, $kind:expr, $working:ident, $numpy:expr, $safetensors:ident;)+) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[$doc] $variant,)+
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            const fn bytes(self) -> usize {
                match self { $(Self::$variant => size_of::<$type>(),)+ }
            }

            pub(crate) const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            pub(crate) const fn kind(self) -> Kind {
                use Kind::*;
                match self { $(Self::$variant => $kind,)+ }
            }

            /// The dtype that this one computes in. Backends have arithmetic for i32, i64, f32 and f64 alone.
            pub(crate) const fn working(self) -> Self {
                match self { $(Self::$variant => Self::$working,)+ }
            }

            /// NumPy's code without the byte order, if NumPy has this dtype.
            pub(crate) const fn numpy_code(self) -> Option<&'static str> {
                match self { $(Self::$variant => $numpy,)+ }
            }

            pub(crate) const fn safetensors_code(self) -> safetensors::Dtype {
                match self { $(Self::$variant => safetensors::Dtype::$safetensors,)+ }
            }
        }

        $(impl Element for $type {
            const DTYPE: DType = DType::$variant;
        }

        impl sealed::Bytes for $type {
            fn bytes(items: &[Self]) -> &[u8] {
                bytemuck::cast_slice(items)
            }

            fn zeroed(len: usize) -> Result<Vec<Self>> {
                crate::base::host::zeroed(len)
            }
        })+
    };
}
use define_dtypes;
dtype_table!(define_dtypes {});

impl DType {
    /// The size of one element in bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.bytes()
    }

    /// Whether this is a floating-point type.
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float { .. })
    }

    /// Whether this dtype computes in a wider one.
    pub(crate) const fn is_narrow(self) -> bool {
        self.bytes() < self.working().bytes()
    }

    /// Whether this is u32 or u64. They compute on the same bits as i32 and i64, so their sums and products are right, but
    /// the working dtype orders them wrongly.
    pub(crate) const fn is_wide_unsigned(self) -> bool {
        matches!(self.kind(), Kind::Unsigned) && !self.is_narrow()
    }

    /// Whether this is bool, or an integer dtype that computes in a wider one.
    pub(crate) const fn is_narrow_integer(self) -> bool {
        self.is_narrow() && self.fraction_bits().is_none()
    }

    /// The number of bits that an element uses.
    pub(crate) const fn bits(self) -> u32 {
        if matches!(self, Self::Bool) { 1 } else { 8 * self.bytes() as u32 }
    }

    /// The number of stored bits in a float's significand, and `None` for any other dtype.
    pub(crate) const fn fraction_bits(self) -> Option<u32> {
        if let Kind::Float { fraction_bits } = self.kind() { Some(fraction_bits) } else { None }
    }

    /// The lowest and the highest value of a dtype that is not a float.
    pub(crate) const fn range(self) -> (i128, i128) {
        let count = 1 << self.bits();
        if matches!(self.kind(), Kind::Signed) { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }

    /// The bits of a float's positive infinity and of its canonical NaN, and `None` for any other dtype.
    pub(crate) const fn infinity_and_nan(self) -> Option<(u64, u64)> {
        let Some(fraction_bits) = self.fraction_bits() else { return None };
        let infinity = (1 << (self.bits() - 1)) - (1 << fraction_bits);
        Some((infinity, infinity | 1 << (fraction_bits - 1)))
    }

    /// The value of an element of a dtype that is not a float, from its bits. A u64 wraps.
    #[inline]
    pub(crate) const fn integer(self, bits: u64) -> i64 {
        let unused = 64 - self.bits();
        if matches!(self.kind(), Kind::Signed) { (bits << unused) as i64 >> unused } else { bits as i64 }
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
    use super::*;

    /// Keeps bytemuck's traits out of the public bounds.
    pub(crate) trait Bytes: Sized {
        fn bytes(items: &[Self]) -> &[u8];

        fn zeroed(len: usize) -> Result<Vec<Self>>;

        /// Lets `write` overwrite the items' bytes.
        fn fill(items: &mut [Self], write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()>
        where
            Self: Element,
        {
            // SAFETY: any bytes are a value of any element type but bool, and each bool is made 0 or 1 again before the
            // caller can see it.
            let bytes = unsafe { std::slice::from_raw_parts_mut(items.as_mut_ptr().cast::<u8>(), size_of_val(items)) };
            if Self::DTYPE != DType::Bool {
                return write(bytes);
            }
            let written = catch_unwind(AssertUnwindSafe(|| write(bytes)));
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            written.unwrap_or_else(|panic| resume_unwind(panic))
        }
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`. A list after a semicolon narrows the choice.
macro_rules! with_dtype {
    ({ $($arguments:tt)* } $(#[$doc:meta] $variant:ident, $type:ty, $($column:expr),+;)+) => {
        $crate::base::dtype::with_dtype!($($arguments)*; $($variant $type),+)
    };
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::base::dtype::dtype_table!(with_dtype { $dtype, $T => $body })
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

pub(crate) use {dtype_table, with_dtype, with_number};

#[test]
fn the_facts_that_follow_from_the_table_are_those_of_the_rust_types() {
    assert_eq!(DType::Bool.range(), (0, 1));
    assert_eq!(DType::U8.range(), (0, u8::MAX.into()));
    assert_eq!(DType::I64.range(), (i64::MIN.into(), i64::MAX.into()));
    assert_eq!([DType::I32.integer(0xffff_fffe), DType::U8.integer(0xfe)], [-2, 254]);
    assert_eq!(DType::F16.infinity_and_nan(), Some((half::f16::INFINITY.to_bits().into(), 0x7e00)));
    assert_eq!(DType::BF16.infinity_and_nan(), Some((half::bf16::INFINITY.to_bits().into(), 0x7fc0)));
    assert_eq!(DType::F32.infinity_and_nan(), Some((f32::INFINITY.to_bits().into(), 0x7fc0_0000)));
    assert_eq!(DType::F64.infinity_and_nan(), Some((f64::INFINITY.to_bits(), 0x7ff8 << 48)));
}
