//! Each primitive of the scalar language as a loop over packed elements.

use std::{marker::PhantomData, slice};

use half::{f16, slice::HalfFloatSliceExt};

use super::{
    interleaved::MathsKernel,
    memory::with_size,
    simd::{Isa, Simd, with_isa},
    stored::Stored,
};
use crate::{
    base::{
        dtype::{DType, Kind, with_dtype, with_number},
        numerics::{Number, random_below, random_bits},
    },
    ir::{Node, Primitive},
};

/// Writes `len` results from as many of each operand. The results overlap no operand.
pub(super) type Kernel = unsafe fn(*mut u8, [*mut u8; 4], usize);

/// A [`Kernel`] of one scalar expression, compiled for the instruction set `I`.
macro_rules! each {
    (|$($operand:ident: $type:ty),+| $result:expr) => {
        |out, [$($operand,)+ ..], len| {
            I::run(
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

/// Whether the kernel of a primitive makes its NaNs canonical, which costs less there than in a pass of its own.
///
/// A square root's kernel does not, since LLVM folds the test for NaN into a root that it can see.
pub(super) fn is_canonical(primitive: Primitive) -> bool {
    matches!(primitive, Primitive::Add | Primitive::Sub | Primitive::Mul | Primitive::Div | Primitive::Maths(_))
}

/// The kernel for a node of a program, whose result has the dtype `to`.
pub(super) fn of_node(
    simd: Simd,
    primitive: Primitive,
    operands: &[usize],
    nodes: &[(Node, DType)],
    to: DType,
) -> Kernel {
    if primitive == Primitive::Random && operands[1..].iter().all(|&at| matches!(nodes[at].0, Node::Scalar(_))) {
        return with_isa!(simd, I => one_draw::<I>);
    }
    kernel(simd, primitive, nodes[operands[0]].1, to)
}

/// `from` is the dtype of the first operand, and `to` that of the result.
pub(super) fn kernel(simd: Simd, primitive: Primitive, from: DType, to: DType) -> Kernel {
    with_isa!(simd, I => kernel_for::<I>(primitive, from, to))
}

fn kernel_for<I: Isa>(primitive: Primitive, from: DType, to: DType) -> Kernel {
    match primitive {
        Primitive::Add => with_number!(to, T => each!(|a: T, b: T| Number::add(a, b).canonical())),
        Primitive::Sub => with_number!(to, T => each!(|a: T, b: T| Number::sub(a, b).canonical())),
        Primitive::Mul => with_number!(to, T => each!(|a: T, b: T| Number::mul(a, b).canonical())),
        Primitive::Min => with_number!(to, T => each!(|a: T, b: T| a.least(b))),
        Primitive::Max => with_number!(to, T => each!(|a: T, b: T| a.greatest(b))),
        Primitive::Div => with_float!(to, T => each!(|a: T, b: T| (a / b).canonical())),
        Primitive::Sqrt => with_float!(to, T => each!(|a: T| a.sqrt())),
        Primitive::Floor => with_float!(to, T => each!(|a: T| a.floor())),
        Primitive::Ceil => with_float!(to, T => each!(|a: T| a.ceil())),
        Primitive::Round => with_float!(to, T => each!(|a: T| a.round_ties_even())),
        Primitive::Canonical => with_float!(to, T => each!(|a: T| a.canonical())),
        Primitive::Eq => with_number!(from, T => each!(|a: T, b: T| a == b)),
        Primitive::Lt => with_number!(from, T => each!(|a: T, b: T| a < b)),
        Primitive::Le => with_number!(from, T => each!(|a: T, b: T| a <= b)),
        Primitive::And => with_size!(to.size(), T => each!(|a: T, b: T| a & b)),
        Primitive::Or => with_size!(to.size(), T => each!(|a: T, b: T| a | b)),
        Primitive::Xor => with_size!(to.size(), T => each!(|a: T, b: T| a ^ b)),
        // An `if` would become a choice of which address to load, which is not vectorised.
        Primitive::Select => {
            with_size!(to.size(), T => each!(|mask: u8, a: T, b: T| b ^ ((a ^ b) & T::from(mask != 0).wrapping_neg())))
        }
        Primitive::ShiftLeft if to.size() == 4 => each!(|a: u32, count: u32| a << (count % 32)),
        Primitive::ShiftLeft => each!(|a: u64, count: u64| a << (count % 64)),
        Primitive::ShiftRight if to.size() == 4 => each!(|a: u32, count: u32| a >> (count % 32)),
        Primitive::ShiftRight => each!(|a: u64, count: u64| a >> (count % 64)),
        Primitive::Random => each_random,
        Primitive::Cast => cast::<I>(from, to),
        Primitive::Maths(function) => function.visit(MathsKernel::<I>(to, PhantomData)),
        Primitive::NativeFma => unreachable!("only wgpu's self-test has it"),
        Primitive::RowSum | Primitive::RowMax => unreachable!("the CPU runs such a formula pass by pass"),
        Primitive::QuickAdd | Primitive::QuickMul | Primitive::QuickDiv => {
            unreachable!("a maths function is compiled here, not interpreted")
        }
    }
}

/// # Safety
/// The contract of a [`Kernel`].
unsafe fn each_random(out: *mut u8, operands: [*mut u8; 4], len: usize) {
    for at in 0..len {
        // SAFETY: the caller's promise.
        unsafe {
            let [index, draw, seed, range] = operands.map(|operand| operand.cast::<u64>().add(at).read());
            put(out, at, random_below(index, draw, seed, range));
        }
    }
}

/// [`each_random`], where all elements share the draw, the seed and the range. The keys of Philox's rounds are then
/// computed once, and a range that is a power of two, as those of floats are, takes only a shift.
///
/// # Safety
/// The contract of a [`Kernel`], and `len` is not 0.
unsafe fn one_draw<I: Isa>(out: *mut u8, [indices, shared @ ..]: [*mut u8; 4], len: usize) {
    I::run(
        #[inline(always)]
        // SAFETY: the caller's promise.
        move || unsafe {
            let [draw, seed, range] = shared.map(|operand| operand.cast::<u64>().read());
            let index = |at: usize| indices.cast::<u64>().add(at).read();
            // A range that is a power of two takes only the top bits. Both halves of the strip advance together.
            let half = if range.is_power_of_two() { len / 2 } else { 0 };
            for at in 0..half {
                let [[_, first], [_, second]] = random_bits([index(at), index(half + at)], draw, seed);
                put(out, at, first >> 1 >> range.leading_zeros());
                put(out, half + at, second >> 1 >> range.leading_zeros());
            }
            for at in 2 * half..len {
                put(out, at, random_below(index(at), draw, seed, range));
            }
        },
    )
}

fn cast<I: Isa>(from: DType, to: DType) -> Kernel {
    use DType::{BF16, F16, F32, F64, I32, I64};
    match (from, to) {
        (_, I32) if from.working() == I32 => match (from.size(), from.kind() == Kind::Signed) {
            (1, false) => each!(|a: u8| i32::from(a)),
            (1, true) => each!(|a: i8| i32::from(a)),
            (_, false) => each!(|a: u16| i32::from(a)),
            (_, true) => each!(|a: i16| i32::from(a)),
        },
        (I32, _) if to.size() == 1 => each!(|a: i32| a as u8),
        (I32, _) if to.size() == 2 => each!(|a: i32| a as u16),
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
        (F16, F32) => each!(|a: f16| a.widen().canonical()),
        // `half` converts whole slices with the processor's own instructions.
        (F32, F16) => |out, [a, ..], len| {
            // SAFETY: the contract of a `Kernel`, and the results are given a value before they are a slice.
            let (out, a) = unsafe {
                out.write_bytes(0, len * size_of::<f16>());
                (slice::from_raw_parts_mut(out.cast::<f16>(), len), slice::from_raw_parts(a.cast::<f32>(), len))
            };
            out.convert_from_f32_slice(a);
            out.iter_mut().for_each(|value| *value = if value.is_nan() { f16::from_bits(0x7e00) } else { *value });
        },
        _ => unreachable!("the builder routes a cast from {from} to {to} through others"),
    }
}
