//! Tests that the maths functions give the same bits on a device that flushes subnormals, so that they need no guards.

use super::{Maths, Word};
use crate::{
    base::dtype::DType,
    ir::{Node, Primitive, Program},
    testing::Random,
};

/// Runs a program. With `bending` it simulates the worst guarded device, which flushes subnormals to 0 and gives
/// garbage for values that are not finite.
fn run<W: Word + Into<u64>>(program: &Program, inputs: [W; 2], bending: bool) -> W {
    let zero = inputs[0].constant(0);
    let (sign, exponent) = if W::BITS == 32 { (1 << 31, 0xff << 23) } else { (1 << 63, 0x7ff << 52) };
    let bent = |value: W| match value.into() {
        _ if !bending => value,
        bits if bits & exponent == 0 => zero.constant(bits & sign),
        bits if bits & exponent == exponent => zero.constant(0x4123_4567_4123_4567),
        _ => value,
    };
    let mut values: Vec<W> = Vec::with_capacity(program.nodes.len());
    for (node, _) in &program.nodes {
        values.push(match node {
            Node::Input(input) => inputs[*input],
            Node::Constant(bits) => zero.constant(*bits),
            Node::Apply(Primitive::Select, at) => values[at[0]].select(values[at[1]], values[at[2]]),
            Node::Apply(quick @ (Primitive::QuickAdd | Primitive::QuickMul | Primitive::QuickDiv), at) => {
                bent(bent(values[at[0]]).apply(*quick, bent(values[at[1]])))
            }
            Node::Apply(primitive, at) => values[at[0]].apply(*primitive, values[at[1]]),
            Node::Scalar(_) => unreachable!("a maths function has none"),
        });
    }
    values[values.len() - 1]
}

fn check<W: Word + Into<u64>>(zero: W, dtype: DType, fraction: u32, is_nan: fn(W) -> bool) {
    let (mut random, exponents) = (Random(1), 1u64 << (W::BITS - fraction));
    // Every sign and exponent, with the least, the greatest and random fractions.
    let draw = |exponent: u64, turn: u64, random: &mut Random| {
        zero.constant(
            exponent << fraction
                | [0, 1, u64::MAX, random.bits() >> random.below(40), random.bits()][turn.min(4) as usize]
                    & ((1 << fraction) - 1),
        )
    };
    for &function in Maths::ALL {
        for at in 0..(5 * exponents).max(30_000) {
            // The second half of the inputs concentrates on where results become subnormal.
            let middling = exponents / 4 - 3 + at % 13 + at % 2 * exponents / 2;
            let x = draw(if at < 5 * exponents { at % exponents } else { middling }, at / exponents, &mut random);
            let y =
                draw(if at % 3 == 0 { random.bits() % exponents } else { middling }, random.bits() % 8, &mut random);
            let [got, want] = [true, false].map(|bending| run(function.program(dtype), [x, y], bending));
            assert!(
                got.into() == want.into() || (is_nan(got) && is_nan(want)),
                "{function:?} of {:x?}",
                [x, y].map(W::into)
            );
        }
    }
}

#[test]
fn no_result_depends_on_a_subnormal_or_infinite_step() {
    check(0u32, DType::F32, 23, |bits| f32::from_bits(bits).is_nan());
    check(0u64, DType::F64, 52, |bits| f64::from_bits(bits).is_nan());
}
