//! Each primitive of the scalar language as a loop over packed elements.

use std::slice;

use half::{f16, slice::HalfFloatSliceExt};

use super::{memory::with_size, simd::vectorised};
use crate::{
    dtype::{DType, with_dtype, with_number},
    ir::{
        Primitive,
        maths::{Code, Visitor},
    },
    numerics::{Number, random_below},
};

/// Writes `len` results from as many of each operand. The results overlap no operand.
pub(super) type Kernel = unsafe fn(*mut u8, [*const u8; 4], usize);

/// A [`Kernel`] of one scalar expression, compiled for the processor's widest vectors.
macro_rules! each {
    (|$($operand:ident: $type:ty),+| $result:expr) => {
        |out, [$($operand,)+ ..], len| {
            vectorised(
                #[inline(always)]
                move || {
                    for at in 0..len {
                        // SAFETY: the contract of a `Kernel`.
                        $(let $operand = unsafe { $operand.cast::<$type>().add(at).read() };)+
                        let result = $result;
                        // SAFETY: as above.
                        unsafe { put(out, at, result) };
                    }
                },
            )
        }
    };
}

/// # Safety
/// `out` has room for element `at`.
#[inline(always)]
unsafe fn put<T>(out: *mut u8, at: usize, value: T) {
    // SAFETY: the caller's promise.
    unsafe { out.cast::<T>().add(at).write(value) }
}

macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_dtype!($dtype, $T => $body; F32 f32, F64 f64)
    };
}

/// `from` is the dtype of the first operand, and `to` that of the result.
pub(super) fn kernel(primitive: Primitive, from: DType, to: DType) -> Kernel {
    match primitive {
        Primitive::Add => with_number!(to, T => each!(|a: T, b: T| Number::add(a, b))),
        Primitive::Sub => with_number!(to, T => each!(|a: T, b: T| Number::sub(a, b))),
        Primitive::Mul => with_number!(to, T => each!(|a: T, b: T| Number::mul(a, b))),
        Primitive::Min => with_number!(to, T => each!(|a: T, b: T| a.least(b))),
        Primitive::Max => with_number!(to, T => each!(|a: T, b: T| a.greatest(b))),
        Primitive::Div => with_float!(to, T => each!(|a: T, b: T| a / b)),
        Primitive::Sqrt => with_float!(to, T => each!(|a: T| a.sqrt())),
        Primitive::Floor => with_float!(to, T => each!(|a: T| a.floor())),
        Primitive::Ceil => with_float!(to, T => each!(|a: T| a.ceil())),
        Primitive::Round => with_float!(to, T => each!(|a: T| a.round_ties_even())),
        Primitive::Canonical => with_float!(to, T => each!(|a: T| a.canonical())),
        Primitive::Eq => with_number!(from, T => each!(|a: T, b: T| a == b)),
        Primitive::Lt => with_number!(from, T => each!(|a: T, b: T| a < b)),
        Primitive::Le => with_number!(from, T => each!(|a: T, b: T| a <= b)),
        Primitive::And => with_size!(to.size(), T => each!(|a: T, b: T| a & b)),
        Primitive::Xor => with_size!(to.size(), T => each!(|a: T, b: T| a ^ b)),
        Primitive::Select => with_size!(to.size(), T => each!(|mask: u8, a: T, b: T| if mask != 0 { a } else { b })),
        Primitive::ShiftRight if to.size() == 4 => each!(|a: u32, count: u32| a >> (count % 32)),
        Primitive::ShiftRight => each!(|a: u64, count: u64| a >> (count % 64)),
        Primitive::Random => {
            each!(|index: u64, draw: u64, seed: u64, range: u64| random_below(index, draw, seed, range))
        }
        Primitive::Cast => cast(from, to),
        Primitive::Maths(function) => function.visit(Loop(to)),
        Primitive::Or | Primitive::ShiftLeft | Primitive::QuickAdd | Primitive::QuickMul | Primitive::QuickDiv => {
            unreachable!("a maths function is compiled here, not interpreted")
        }
    }
}

/// A whole maths function in one loop, so that its values stay in registers.
struct Loop(DType);

impl Visitor for Loop {
    type Output = Kernel;

    fn visit<C: Code>(self) -> Kernel {
        match self.0 {
            DType::F32 => each!(|a: u32, b: u32| C::of([a, b])),
            _ => each!(|a: u64, b: u64| C::of([a, b])),
        }
    }
}

fn cast(from: DType, to: DType) -> Kernel {
    use DType::{BF16, Bool, F16, F32, F64, I32, I64, U8};
    match (from, to) {
        (Bool | U8, I32) => each!(|a: u8| i32::from(a)),
        (I32, U8) => each!(|a: i32| a as u8),
        (I32, I64) => each!(|a: i32| i64::from(a)),
        (I32, F32) => each!(|a: i32| a as f32),
        (I64, I32) => each!(|a: i64| a as i32),
        (I64, F32) => each!(|a: i64| a as f32),
        (I64, F64) => each!(|a: i64| a as f64),
        (F32, I32) => each!(|a: f32| a as i32),
        (F32, F64) => each!(|a: f32| f64::from(a).canonical()),
        (F64, I64) => each!(|a: f64| a as i64),
        (F64, F32) => each!(|a: f64| (a as f32).canonical()),
        (BF16, F32) => each!(|a: u16| f32::from_bits(u32::from(a) << 16).canonical()),
        (F32, BF16) => each!(|a: f32| half::bf16::from_f32(a.canonical())),
        // `half` converts whole slices with the processor's own instructions.
        (F16, F32) => |out, [a, ..], len| {
            // SAFETY: the contract of a `Kernel`, and registers are initialised.
            let (out, a) = unsafe {
                (slice::from_raw_parts_mut(out.cast::<f32>(), len), slice::from_raw_parts(a.cast::<f16>(), len))
            };
            a.convert_to_f32_slice(out);
            out.iter_mut().for_each(|value| *value = value.canonical());
        },
        (F32, F16) => |out, [a, ..], len| {
            // SAFETY: as above.
            let (out, a) = unsafe {
                (slice::from_raw_parts_mut(out.cast::<f16>(), len), slice::from_raw_parts(a.cast::<f32>(), len))
            };
            out.convert_from_f32_slice(a);
            out.iter_mut().for_each(|value| *value = if value.is_nan() { f16::from_bits(0x7e00) } else { *value });
        },
        _ => unreachable!("the builder routes a cast from {from} to {to} through others"),
    }
}
