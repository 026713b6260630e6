//! The instruction sets that kernels are compiled for, and the choice among them when a device opens.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256i, __m512i};
use std::{fmt, str::FromStr};

use super::vector::{Lane, Vector};
use crate::{
    base::error::{Error, Result, error},
    ir::maths::Word,
};

/// An instruction set, from the narrowest vectors to the widest. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "conformance", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "lowercase"))]
pub(crate) enum Level {
    /// What every processor of the target has, such as SSE2 on x86-64.
    Baseline,
    Neon,
    /// AVX2, with FMA and F16C.
    Avx2,
    /// AVX-512, with the F, BW, DQ and VL subsets.
    Avx512,
}

impl Level {
    pub(crate) const ALL: [Self; 4] = [Self::Baseline, Self::Neon, Self::Avx2, Self::Avx512];

    pub(crate) fn is_supported(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            Self::Baseline => true,
            Self::Neon => cfg!(all(target_arch = "aarch64", target_feature = "neon")),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c") && has!("bmi1") && has!("bmi2"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                Self::Avx2.is_supported() && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl")
            }
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx2 | Self::Avx512 => false,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|level| level.to_string() == name);
        found.ok_or_else(|| error!(Argument, "{name:?} is none of baseline, neon, avx2 and avx512"))
    }
}

/// A level that this processor has. Holding one is what makes it safe to run that level's instructions.
#[derive(Clone, Copy)]
pub(crate) struct Simd(Level);

impl Simd {
    /// The widest level that the processor has, up to `LOCKSTRIDE_SIMD`.
    pub(crate) fn from_env() -> Result<Self> {
        let Some(name) = std::env::var_os("LOCKSTRIDE_SIMD").filter(|name| !name.is_empty()) else {
            return Ok(Self::up_to(Level::Avx512));
        };
        name.to_string_lossy().parse().map(Self::up_to).map_err(|why: Error| why.at("LOCKSTRIDE_SIMD"))
    }

    /// The widest level that the processor has, up to `cap`.
    pub(crate) fn up_to(cap: Level) -> Self {
        Self(Level::ALL.into_iter().rfind(|level| *level <= cap && level.is_supported()).unwrap_or(Level::Baseline))
    }

    pub(crate) fn level(self) -> Level {
        self.0
    }
}

/// An instruction set as a type, so that a kernel is written once and compiled for each.
///
/// Only [`with_isa`] names these types, and it names only the one that a [`Simd`] proves to be present.
pub(super) trait Isa: 'static {
    /// The number of vector registers.
    const REGISTERS: usize;
    /// Whether a fused multiply-add is one instruction.
    const HAS_FMA: bool;

    type Vector<T: Lane>: Vector<T>;

    /// What the f32 maths functions compute on: a vector, or one element of a loop that the compiler vectorises.
    type Word: Word;

    /// The instruction set for kernels that transpose. Memory bounds them, so 256 bits are enough.
    type Transposing: Isa;

    /// Runs `work`, compiled for this instruction set. It and what it calls must be `#[inline(always)]`.
    ///
    /// The `FnOnce` bound matters: any other closure is called through a shim that is not inlined, and
    /// so gets only the baseline's instructions.
    fn run<R>(work: impl FnOnce() -> R) -> R;
}

macro_rules! isa {
    ($name:ident: $registers:literal, $has_fma:literal, $vector:ident, $word:ty, $transposing:ident $(, $features:literal)?) => {
        pub(super) enum $name {}

        impl Isa for $name {
            const REGISTERS: usize = $registers;
            const HAS_FMA: bool = $has_fma;
            type Vector<T: Lane> = T::$vector;
            type Word = $word;
            type Transposing = $transposing;

            #[inline(always)]
            fn run<R>(work: impl FnOnce() -> R) -> R {
                $(#[target_feature(enable = $features)])?
                #[inline]
                unsafe fn compiled<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                // SAFETY: `with_isa` has named this type, so the processor has these features.
                unsafe { compiled(work) }
            }
        }
    };
}

isa!(Baseline: 16, false, Bits128, u32, Baseline);
#[cfg(target_arch = "aarch64")]
isa!(Neon: 32, true, Bits128, u32, Neon);
#[cfg(target_arch = "x86_64")]
isa!(Avx2: 16, true, Bits256, __m256i, Avx2, "avx2,fma,f16c,bmi1,bmi2");
#[cfg(target_arch = "x86_64")]
isa!(Avx512: 32, true, Bits512, __m512i, Avx2, "avx2,fma,f16c,bmi1,bmi2,avx512f,avx512bw,avx512dq,avx512vl");

/// Evaluates `$body` with `$I` naming the [`Isa`] of a [`Simd`].
macro_rules! with_isa {
    ($simd:expr, $I:ident => $body:expr) => {
        with_isa!(@arms $simd.level(), $I, $body; "aarch64" Neon, "x86_64" Avx2, "x86_64" Avx512)
    };
    (@arms $level:expr, $I:ident, $body:expr; $($arch:literal $name:ident),+) => {
        match $level {
            $(
                #[cfg(target_arch = $arch)]
                $crate::backends::cpu::simd::Level::$name => {
                    type $I = $crate::backends::cpu::simd::$name;
                    $body
                }
            )+
            _ => {
                type $I = $crate::backends::cpu::simd::Baseline;
                $body
            }
        }
    };
}
pub(super) use with_isa;
