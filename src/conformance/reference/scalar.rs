//! The reference's interpreter for scalar programs, one value at a time. Values are bits, with the unused high ones
//! zero.

use half::{bf16, f16};

use crate::{
    base::{
        dtype::DType::{self, BF16, Bool, F16, F32, F64, I32, I64},
        numerics::random_below,
    },
    ir::{Function, Maths, Node, Primitive, Program},
};

pub(super) fn evaluate(function: &Function, inputs: &[u64]) -> u64 {
    run(&function.program, &function.scalars, inputs)
}

pub(super) fn run(Program { nodes, .. }: &Program, scalars: &[u64], inputs: &[u64]) -> u64 {
    let mut values = smallvec::SmallVec::<[u64; 32]>::new();
    for (node, dtype) in nodes {
        let value = match node {
            Node::Input(input) => inputs[*input],
            Node::Scalar(scalar) => scalars[*scalar],
            Node::Constant(bits) => *bits,
            Node::Apply(primitive, operands) => {
                let operand = |at: usize| values[operands[at]];
                let (width, float) = (8 * dtype.size() as u64, if dtype.size() == 4 { F32 } else { F64 });
                match primitive {
                    Primitive::And => operand(0) & operand(1),
                    Primitive::Xor => operand(0) ^ operand(1),
                    Primitive::Select => operand(if operand(0) != 0 { 1 } else { 2 }),
                    Primitive::ShiftRight => operand(0) >> (operand(1) % width),
                    Primitive::ShiftLeft => operand(0) << (operand(1) % width) & u64::MAX >> (64 - width),
                    Primitive::Or => operand(0) | operand(1),
                    Primitive::QuickAdd => apply(Primitive::Add, float, operand(0), operand(1)),
                    Primitive::QuickMul => apply(Primitive::Mul, float, operand(0), operand(1)),
                    Primitive::QuickDiv => apply(Primitive::Div, float, operand(0), operand(1)),
                    // This shares the backends' definition, so the API's tests judge its accuracy.
                    Primitive::Maths(function) => call(*function, *dtype, [operand(0), operand(operands.len() - 1)]),
                    Primitive::Cast => cast(operand(0), nodes[operands[0]].1, *dtype),
                    // This shares the CPU's code, so it is tested against Philox's published answers.
                    Primitive::Random => random_below(operand(0), operand(1), operand(2), operand(3)),
                    _ => apply(*primitive, nodes[operands[0]].1, operand(0), operand(operands.len() - 1)),
                }
            }
        };
        values.push(value);
    }
    values[nodes.len() - 1]
}

/// Evaluates a maths function. A function of one operand ignores the second.
pub(super) fn call(function: Maths, dtype: DType, operands: [u64; 2]) -> u64 {
    run(function.program(dtype), &[], &operands)
}

/// `a * b + c` in f32 or f64, rounded once.
pub(super) fn fused(dtype: DType, a: u64, b: u64, c: u64) -> u64 {
    match dtype {
        F32 => crate::base::numerics::Number::mul_add(
            f32::from_bits(a as u32),
            f32::from_bits(b as u32),
            f32::from_bits(c as u32),
        )
        .to_bits()
        .into(),
        _ => f64::from_bits(a).mul_add(f64::from_bits(b), f64::from_bits(c)).to_bits(),
    }
}

/// Arithmetic and comparisons in a working dtype. A primitive of one operand ignores `b`.
pub(super) fn apply(primitive: Primitive, dtype: DType, a: u64, b: u64) -> u64 {
    if !dtype.is_float() {
        let (a, b) = (dtype.integer(a), dtype.integer(b));
        let result = match primitive {
            Primitive::Add => a.wrapping_add(b),
            Primitive::Sub => a.wrapping_sub(b),
            Primitive::Mul => a.wrapping_mul(b),
            Primitive::Min => a.min(b),
            Primitive::Max => a.max(b),
            _ => return compare(primitive, a, b),
        };
        return cast(result as u64, I64, dtype);
    }
    // f64 has over twice f32's digits, so rounding its result again gives f32's correctly rounded one.
    let (a, b) = (float(a, dtype), float(b, dtype));
    let result = match primitive {
        Primitive::Add => a + b,
        Primitive::Sub => a - b,
        Primitive::Mul => a * b,
        Primitive::Div => a / b,
        Primitive::Min | Primitive::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Primitive::Min => std::cmp::min_by(a, b, f64::total_cmp),
        Primitive::Max => std::cmp::max_by(a, b, f64::total_cmp),
        Primitive::Sqrt => a.sqrt(),
        Primitive::Floor => a.floor(),
        Primitive::Ceil => a.ceil(),
        Primitive::Round => a.round_ties_even(),
        Primitive::Canonical => a,
        _ => return compare(primitive, a, b),
    };
    // LLVM would fold the test for NaN into a square root that it can see.
    rounded(std::hint::black_box(result), dtype)
}

fn compare<T: PartialOrd>(primitive: Primitive, a: T, b: T) -> u64 {
    u64::from(match primitive {
        Primitive::Eq => a == b,
        Primitive::Lt => a < b,
        Primitive::Le => a <= b,
        _ => unreachable!("the builder never applies {primitive:?} to this dtype"),
    })
}

fn float(bits: u64, dtype: DType) -> f64 {
    match dtype {
        F16 => f16::from_bits(bits as u16).into(),
        BF16 => bf16::from_bits(bits as u16).into(),
        F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

fn rounded(value: f64, dtype: DType) -> u64 {
    match (dtype, value.is_nan()) {
        (F16, true) => 0x7e00,
        (BF16, true) => 0x7fc0,
        (F32, true) => 0x7fc0_0000,
        (_, true) => 0x7ff8_0000_0000_0000,
        (F16, false) => f16::from_f32_const(value as f32).to_bits().into(),
        (BF16, false) => bf16::from_f32_const(value as f32).to_bits().into(),
        (F32, false) => (value as f32).to_bits().into(),
        (_, false) => value.to_bits(),
    }
}

pub(super) fn cast(bits: u64, from: DType, to: DType) -> u64 {
    match (from.is_float(), to) {
        (true, I32) => float(bits, from) as i32 as u32 as u64,
        (true, I64) => float(bits, from) as i64 as u64,
        (true, F16 | BF16 | F32 | F64) => rounded(float(bits, from), to),
        (false, F32) => (from.integer(bits) as f32).to_bits().into(),
        (false, F64) => (from.integer(bits) as f64).to_bits(),
        (false, _) if to != Bool && !to.is_float() => from.integer(bits) as u64 & u64::MAX >> (64 - to.bits()),
        _ => unreachable!("the builder never casts {from} straight to {to}"),
    }
}
