//! The few vector operations that the CPU's kernels are written in.
//!
//! With AVX2 and AVX-512, floats use the processor's own vector types. The rest are arrays, which the compiler
//! vectorises.

use crate::base::numerics::Number;

/// A number type, with its vectors of each width.
pub(super) trait Lane: Number {
    type Bits128: Vector<Self>;
    #[cfg(target_arch = "x86_64")]
    type Bits256: Vector<Self>;
    #[cfg(target_arch = "x86_64")]
    type Bits512: Vector<Self>;
}

/// The most lanes that any vector has.
pub(super) const MOST_LANES: usize = 16;

/// How many columns [`Vector::load_columns`] takes at once.
pub(super) const COLUMNS: usize = 4;

/// Stops the compiler from gathering the loads of successive terms into a vector, which costs more shuffles than it
/// saves. It emits no instruction.
#[inline(always)]
pub(super) fn keep_in_order() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// Each lane has the arithmetic of [`Number`]. A type is used only inside the [`Isa`](super::simd::Isa) that names it.
pub(super) trait Vector<T: Number>: Copy {
    const LANES: usize = size_of::<Self>() / size_of::<T>();

    /// Whether an instruction can read one number from memory for all of its lanes, as those of AVX-512 can.
    const SPLATS_OPERANDS: bool = size_of::<Self>() == 64;

    fn splat(value: T) -> Self;

    fn add(self, other: Self) -> Self;

    fn mul(self, other: Self) -> Self;

    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    fn least(self, other: Self) -> Self;

    fn greatest(self, other: Self) -> Self;

    /// `self` where it is greater, and otherwise `other`. That is quicker than [`greatest`](Self::greatest).
    fn greater(self, other: Self) -> Self;

    fn canonical(self) -> Self;

    /// [`add`](Self::add), with the sum in the register of `self`. Left to itself, the compiler moves the sums of a
    /// register tile about and spills some.
    #[inline(always)]
    fn add_in_place(self, other: Self) -> Self {
        self.add(other)
    }

    /// `self + a * b`, where the product is rounded first unless it is `FUSED`.
    #[inline(always)]
    fn add_product<const FUSED: bool>(self, a: Self, b: Self) -> Self {
        if FUSED { a.mul_add(b, self) } else { self.add_in_place(a.mul(b)) }
    }

    /// # Safety
    /// One element for each lane is readable.
    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// One element for each lane is writable.
    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// The first columns of a matrix that has a row for each lane, and whose rows lie `pitch` apart. All bits are kept.
    ///
    /// # Safety
    /// Those elements are readable.
    #[inline(always)]
    unsafe fn load_columns(from: *const T, pitch: isize) -> [Self; COLUMNS] {
        let mut columns = [Self::splat(T::ZERO); COLUMNS];
        for (at, column) in columns.iter_mut().enumerate() {
            let mut lanes = [T::ZERO; MOST_LANES];
            for (row, lane) in (0..).zip(&mut lanes[..Self::LANES]) {
                // SAFETY: the caller's promise.
                *lane = unsafe { from.offset(row * pitch).add(at).read() };
            }
            // SAFETY: the array has an element for each lane.
            *column = unsafe { Self::load(lanes.as_ptr()) };
        }
        columns
    }

    /// [`load_columns`](Self::load_columns) of the elementwise product of two such matrices.
    ///
    /// # Safety
    /// Those elements of both are readable.
    #[inline(always)]
    unsafe fn product_columns(left: *const T, right: *const T, pitch: isize) -> [Self; COLUMNS] {
        // SAFETY: the caller's promise.
        let (a, b) = unsafe { (Self::load_columns(left, pitch), Self::load_columns(right, pitch)) };
        [a[0].mul(b[0]), a[1].mul(b[1]), a[2].mul(b[2]), a[3].mul(b[3])]
    }
}

macro_rules! lane_by_lane {
    ($($name:ident($this:ident $(, $other:ident)*) $result:expr;)+) => {$(
        #[inline(always)]
        fn $name(mut self $(, $other: Self)*) -> Self {
            for lane in 0..N {
                let ($this, $($other,)*) = (self[lane], $($other[lane],)*);
                self[lane] = $result;
            }
            self
        }
    )+};
}

impl<T: Number, const N: usize> Vector<T> for [T; N] {
    #[inline(always)]
    fn splat(value: T) -> Self {
        [value; N]
    }

    lane_by_lane! {
        add(a, b) a.add(b);
        mul(a, b) a.mul(b);
        mul_add(a, b, c) a.mul_add(b, c);
        least(a, b) a.least(b);
        greatest(a, b) a.greatest(b);
        greater(a, b) if a > b { a } else { b };
        canonical(a) a.canonical();
    }
}

macro_rules! lanes {
    ($($type:ty: $narrow:ty, $middle:ty, $wide:ty;)+) => {$(
        impl Lane for $type {
            type Bits128 = $narrow;
            #[cfg(target_arch = "x86_64")]
            type Bits256 = $middle;
            #[cfg(target_arch = "x86_64")]
            type Bits512 = $wide;
        }
    )+};
}
lanes! {
    i32: [i32; 4], [i32; 8], [i32; 16];
    i64: [i64; 2], [i64; 4], [i64; 8];
    f32: [f32; 4], std::arch::x86_64::__m256, std::arch::x86_64::__m512;
    f64: [f64; 2], std::arch::x86_64::__m256d, std::arch::x86_64::__m512d;
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::{asm, x86_64::*};

    use super::{COLUMNS, Vector};

    macro_rules! vector {
        (
            $vector:ty, $type:ty, $instruction:literal in $register:ident of $feature:literal:
            $splat:ident, $add:ident, $mul:ident, $mul_add:ident,
            $min:ident, $max:ident, $or:ident, $xor:ident,
            |$x:ident, $nan:ident| $canonical:expr $(, |$from:ident, $pitch:ident| $columns:expr)? $(; $method:item)?
        ) => {
            impl Vector<$type> for $vector {
                vector!(@method splat(value: $type) $splat(value));
                vector!(@method add(self, other: Self) $add(self, other));
                vector!(@method mul(self, other: Self) $mul(self, other));
                vector!(@method mul_add(self, factor: Self, addend: Self) $mul_add(self, factor, addend));
                vector!(@method least(self, other: Self) $or($min(self, other), $min(other, self)));
                vector!(@method greatest(self, other: Self) {
                    let sign = $splat(-0.0);
                    $xor($xor(self, sign).least($xor(other, sign)), sign)
                });
                vector!(@method greater(self, other: Self) $max(self, other));
                vector!(@method add_in_place(self, other: Self) {
                    #[target_feature(enable = $feature)]
                    #[inline]
                    fn add(mut sum: $vector, other: $vector) -> $vector {
                        // SAFETY: the instruction touches only these registers.
                        unsafe {
                            asm!(
                                concat!($instruction, " {0}, {0}, {1}"), inout($register) sum, in($register) other,
                                options(nomem, nostack, preserves_flags),
                            )
                        };
                        sum
                    }
                    add(self, other)
                });
                vector!(@method canonical(self) {
                    let ($x, $nan) = (self, $splat(crate::base::numerics::Number::canonical(<$type>::NAN)));
                    $canonical
                });
                $(
                    #[inline(always)]
                    unsafe fn load_columns($from: *const $type, $pitch: isize) -> [Self; COLUMNS] {
                        // SAFETY: the caller's promise, and as for the other methods.
                        unsafe { $columns }
                    }
                )?
                $($method)?
            }
        };
        (@method $name:ident($($parameters:tt)+) $body:expr) => {
            #[inline(always)]
            fn $name($($parameters)+) -> Self {
                // SAFETY: only an instruction set that has this instruction names this type.
                unsafe { $body }
            }
        };
    }

    // A load fills each half of a register from another row, so the shuffles never cross the halves.
    vector! { __m256, f32, "vaddps" in ymm_reg of "avx":
        _mm256_set1_ps, _mm256_add_ps, _mm256_mul_ps, _mm256_fmadd_ps,
        _mm256_min_ps, _mm256_max_ps, _mm256_or_ps, _mm256_xor_ps,
        |x, nan| _mm256_blendv_ps(x, nan, _mm256_cmp_ps::<_CMP_UNORD_Q>(x, x)),
        |from, pitch| {
            let lower = from.offset(4 * pitch);
            let a = _mm256_loadu2_m128(lower, from);
            let b = _mm256_loadu2_m128(lower.offset(pitch), from.offset(pitch));
            let c = _mm256_loadu2_m128(lower.offset(2 * pitch), from.offset(2 * pitch));
            let d = _mm256_loadu2_m128(lower.offset(3 * pitch), from.offset(3 * pitch));
            let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            [
                _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
            ]
        }
    }
    vector! { __m256d, f64, "vaddpd" in ymm_reg of "avx":
        _mm256_set1_pd, _mm256_add_pd, _mm256_mul_pd, _mm256_fmadd_pd,
        _mm256_min_pd, _mm256_max_pd, _mm256_or_pd, _mm256_xor_pd,
        |x, nan| _mm256_blendv_pd(x, nan, _mm256_cmp_pd::<_CMP_UNORD_Q>(x, x)),
        |from, pitch| {
            let (second, third, fourth) = (from.offset(pitch), from.offset(2 * pitch), from.offset(3 * pitch));
            let (a, b) = (_mm256_loadu2_m128d(third, from), _mm256_loadu2_m128d(fourth, second));
            let c = _mm256_loadu2_m128d(third.add(2), from.add(2));
            let d = _mm256_loadu2_m128d(fourth.add(2), second.add(2));
            [_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b), _mm256_unpacklo_pd(c, d), _mm256_unpackhi_pd(c, d)]
        };
        // A row is one vector, so it is quicker to multiply first and transpose once.
        #[inline(always)]
        unsafe fn product_columns(left: *const f64, right: *const f64, pitch: isize) -> [Self; COLUMNS] {
            // SAFETY: the caller's promise, and as for the other methods.
            unsafe {
                let mut rows = [Self::splat(0.0); 4];
                for (row, product) in (0..).zip(&mut rows) {
                    *product = Self::load(left.offset(row * pitch)).mul(Self::load(right.offset(row * pitch)));
                }
                let [a, b, c, d] = rows;
                let (ab_even, ab_odd) = (_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b));
                let (cd_even, cd_odd) = (_mm256_unpacklo_pd(c, d), _mm256_unpackhi_pd(c, d));
                [
                    _mm256_permute2f128_pd::<0x20>(ab_even, cd_even),
                    _mm256_permute2f128_pd::<0x20>(ab_odd, cd_odd),
                    _mm256_permute2f128_pd::<0x31>(ab_even, cd_even),
                    _mm256_permute2f128_pd::<0x31>(ab_odd, cd_odd),
                ]
            }
        }
    }
    vector! { __m512, f32, "vaddps" in zmm_reg of "avx512f":
        _mm512_set1_ps, _mm512_add_ps, _mm512_mul_ps, _mm512_fmadd_ps,
        _mm512_min_ps, _mm512_max_ps, _mm512_or_ps, _mm512_xor_ps,
        |x, nan| _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_UNORD_Q>(x, x), x, nan)
    }
    vector! { __m512d, f64, "vaddpd" in zmm_reg of "avx512f":
        _mm512_set1_pd, _mm512_add_pd, _mm512_mul_pd, _mm512_fmadd_pd,
        _mm512_min_pd, _mm512_max_pd, _mm512_or_pd, _mm512_xor_pd,
        |x, nan| _mm512_mask_blend_pd(_mm512_cmp_pd_mask::<_CMP_UNORD_Q>(x, x), x, nan)
    }
}
