//! Elements that a kernel widens as it loads them, and rounds as it stores them.

use half::{bf16, f16};

use super::vector::{Lane, MOST_LANES, Vector};
use crate::base::numerics::Number;

pub(super) trait Stored: Copy + Send + Sync {
    type Number: Lane;

    /// Converts to the working dtype. The bits of a NaN are unspecified.
    fn widen(self) -> Self::Number;

    /// Rounds a sum to this dtype. A NaN comes out canonical.
    fn narrow(sum: Self::Number) -> Self;

    /// A vector of widened elements.
    ///
    /// # Safety
    /// One element for each lane is readable.
    #[inline(always)]
    unsafe fn load<V: Vector<Self::Number>>(from: *const Self) -> V {
        let mut lanes = [Self::Number::ZERO; MOST_LANES];
        // SAFETY: the caller's promise, and the array has an element for each lane.
        unsafe {
            for (at, lane) in lanes[..V::LANES].iter_mut().enumerate() {
                *lane = from.add(at).read().widen();
            }
            V::load(lanes.as_ptr())
        }
    }
}

impl<T: Lane> Stored for T {
    type Number = Self;

    #[inline(always)]
    fn widen(self) -> Self {
        self
    }

    #[inline(always)]
    fn narrow(sum: Self) -> Self {
        sum.canonical()
    }

    #[inline(always)]
    unsafe fn load<V: Vector<Self>>(from: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load(from) }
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
