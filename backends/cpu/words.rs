//! Vectors of f32 bits for the maths functions on x86-64.
//!
//! Unlike a loop that the compiler vectorises, they look up a short table with one permutation, and can tell that no
//! lane has a special case. A flag is a lane of ones.

use std::arch::x86_64::*;

use crate::ir::{Primitive, maths::Word};

macro_rules! word {
    (
        $vector:ty: $splat:ident, $to_floats:ident, $to_bits:ident, $($float:ident $float_op:ident),+;
        $($primitive:ident $op:expr),+; $($method:item)+
    ) => {
        // SAFETY, for each method: only an instruction set that has these instructions names this type.
        #[allow(clippy::undocumented_unsafe_blocks)]
        impl Word for $vector {
            const BITS: u32 = 32;
            const SET: u64 = u64::MAX;

            #[inline(always)]
            fn constant(self, bits: u64) -> Self {
                unsafe { $splat(bits as i32) }
            }

            #[inline(always)]
            fn apply(self, primitive: Primitive, other: Self) -> Self {
                let is_shift = matches!(primitive, Primitive::ShiftLeft | Primitive::ShiftRight);
                let other = if is_shift { Self::and(other, self.constant(31)) } else { other };
                unsafe {
                    match primitive {
                        $(Primitive::$float => $to_bits($float_op($to_floats(self), $to_floats(other))),)+
                        $(Primitive::$primitive => $op(self, other),)+
                        _ => unreachable!("no function uses it"),
                    }
                }
            }

            $(#[inline(always)] $method)+
        }
    };
}

trait Helpers: Sized {
    fn and(self, other: Self) -> Self;
    fn equal_to(self, other: Self) -> Self;
    fn less_than(self, other: Self) -> Self;
}

macro_rules! helpers {
    ($vector:ty: $($name:ident($a:ident, $b:ident) $body:expr;)+) => {
        impl Helpers for $vector {$(
            #[inline(always)]
            fn $name(self, $b: Self) -> Self {
                let $a = self;
                // SAFETY: as for a word's methods.
                unsafe { $body }
            }
        )+}
    };
}

helpers! { __m256i:
    and(a, b) _mm256_and_si256(a, b);
    equal_to(a, b) _mm256_cmpeq_epi32(a, b);
    less_than(a, b) _mm256_cmpgt_epi32(b, a);
}

helpers! { __m512i:
    and(a, b) _mm512_and_si512(a, b);
    equal_to(a, b) _mm512_movm_epi32(_mm512_cmpeq_epi32_mask(a, b));
    less_than(a, b) _mm512_movm_epi32(_mm512_cmplt_epi32_mask(a, b));
}

/// A table of up to 16 words, filled with zeros.
#[inline(always)]
fn padded(table: &[u64]) -> [u32; 16] {
    let mut words = [0; 16];
    for at in 0..table.len() {
        words[at] = table[at] as u32;
    }
    words
}

word! { __m256i: _mm256_set1_epi32, _mm256_castsi256_ps, _mm256_castps_si256,
    QuickAdd _mm256_add_ps, QuickMul _mm256_mul_ps, QuickDiv _mm256_div_ps;
    Add _mm256_add_epi32, Sub _mm256_sub_epi32, Mul _mm256_mullo_epi32, And Self::and, Or _mm256_or_si256,
    Xor _mm256_xor_si256, ShiftLeft _mm256_sllv_epi32, ShiftRight _mm256_srlv_epi32, Eq Self::equal_to, Lt Self::less_than;

    fn select(self, if_set: Self, if_clear: Self) -> Self {
        unsafe { _mm256_blendv_epi8(if_clear, if_set, self) }
    }

    fn pick(self, table: &[u64]) -> Self {
        unsafe {
            let [low, high] = std::mem::transmute::<[u32; 16], [Self; 2]>(padded(table));
            let (low, high) = (_mm256_permutevar8x32_epi32(low, self), _mm256_permutevar8x32_epi32(high, self));
            if table.len() <= 8 { low } else { self.less_than(self.constant(8)).select(low, high) }
        }
    }

    fn is_known_clear(self) -> bool {
        unsafe { _mm256_movemask_epi8(self) == 0 }
    }
}

word! { __m512i: _mm512_set1_epi32, _mm512_castsi512_ps, _mm512_castps_si512,
    QuickAdd _mm512_add_ps, QuickMul _mm512_mul_ps, QuickDiv _mm512_div_ps;
    Add _mm512_add_epi32, Sub _mm512_sub_epi32, Mul _mm512_mullo_epi32, And Self::and, Or _mm512_or_si512,
    Xor _mm512_xor_si512, ShiftLeft _mm512_sllv_epi32, ShiftRight _mm512_srlv_epi32, Eq Self::equal_to, Lt Self::less_than;

    fn select(self, if_set: Self, if_clear: Self) -> Self {
        unsafe { _mm512_mask_blend_epi32(_mm512_movepi32_mask(self), if_clear, if_set) }
    }

    fn pick(self, table: &[u64]) -> Self {
        unsafe { _mm512_permutexvar_epi32(self, std::mem::transmute::<[u32; 16], Self>(padded(table))) }
    }

    fn is_known_clear(self) -> bool {
        unsafe { _mm512_movepi32_mask(self) == 0 }
    }
}
