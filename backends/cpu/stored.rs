//! Elements that a kernel widens as it loads them, and rounds as it stores them.

use half::{bf16, f16};

use crate::numerics::Number;

pub(super) trait Stored: Copy + Send + Sync {
    type Number: Number;

    /// The bits of a NaN are unspecified.
    fn widen(self) -> Self::Number;

    /// A NaN comes out canonical.
    fn narrow(sum: Self::Number) -> Self;
}

impl<T: Number> Stored for T {
    type Number = Self;

    #[inline(always)]
    fn widen(self) -> Self {
        self
    }

    #[inline(always)]
    fn narrow(sum: Self) -> Self {
        sum.canonical()
    }
}

impl Stored for bf16 {
    type Number = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(sum: f32) -> Self {
        Self::from_f32(sum.canonical())
    }
}

impl Stored for f16 {
    type Number = f32;

    /// Without a branch or a call, so that it vectorises, which `half`'s own does not.
    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, magnitude) = (u32::from(self.to_bits() & 0x8000) << 16, u32::from(self.to_bits() & 0x7fff));
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        let rebiased = (magnitude << 13) + if magnitude < 0x7c00 { 112 << 23 } else { 224 << 23 };
        f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { rebiased })
    }

    #[inline(never)]
    fn narrow(sum: f32) -> Self {
        Self::from_f32(sum.canonical())
    }
}

#[test]
fn every_f16_widens_exactly() {
    for half in (0..=u16::MAX).map(f16::from_bits) {
        assert_eq!(half.widen().canonical().to_bits(), half.to_f32().canonical().to_bits());
    }
}
