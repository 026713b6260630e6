//! Tests that every cast is Rust's `as`, and that a cast to f16 or bf16 rounds once too.

use std::cmp::Ordering;

use lockstride::{DType, Device, ErrorKind, Expr, Scalar, Tensor, bf16, f16};

use crate::{
    Outcome,
    common::Random,
    support::{Float, Sample, assert_same_bits, special_values, vector},
};

crate::tests![from_floats, from_integers, numbers_round_as_casts_do, a_scalar_may_leave_its_dtype];

/// Checks the cast of `$values` to each other dtype. `$lift` takes a value to a type on which `as` works.
macro_rules! check_casts {
    ($values:expr, $device:expr, $lift:expr) => {{
        let (values, x) = (&$values, vector(&$values, $device)?);
        check(&x, values.iter().map(|&value| $lift(value) as u8))?;
        check(&x, values.iter().map(|&value| $lift(value) as i8))?;
        check(&x, values.iter().map(|&value| $lift(value) as u16))?;
        check(&x, values.iter().map(|&value| $lift(value) as i16))?;
        check(&x, values.iter().map(|&value| $lift(value) as u32))?;
        check(&x, values.iter().map(|&value| $lift(value) as i32))?;
        check(&x, values.iter().map(|&value| $lift(value) as u64))?;
        check(&x, values.iter().map(|&value| $lift(value) as i64))?;
        check(&x, values.iter().map(|&value| f64::nearest($lift(value) as f64)))?;
        let singles = values.iter().map(|&value| f64::from($lift(value) as f32));
        check(&x, singles.map(f32::nearest))?;
        // What f64 drops of a large integer says on which side of it the integer lies.
        let exact = || {
            values
                .iter()
                .map(|&value| ($lift(value) as f64, ($lift(value) as i128).cmp(&($lift(value) as f64 as i128))))
        };
        check(&x, exact().map(rounded::<f16>))?;
        check(&x, exact().map(rounded::<bf16>))?;
        let truths = x.to_dtype(lockstride::DType::Bool)?.to_vec::<bool>()?;
        assert!(truths.into_iter().eq(values.iter().map(|&value| $lift(value) as f64 != 0.)));
    }};
}

/// The nearest `T`, found by measuring the distance to the neighbours of a first guess. `side` breaks a tie.
fn rounded<T: Float>((value, side): (f64, Ordering)) -> T {
    let infinity = T::nearest(f64::INFINITY).bits();
    let (guess, sign) = (T::nearest(value.abs()).bits(), if value.is_sign_negative() { 0x8000 } else { 0 });
    if value.is_nan() {
        return T::from_bits(guess);
    }
    // For rounding, infinity stands one step above the greatest number.
    let at = |bits: u64| T::from_bits(bits).exact();
    let place = |bits: u64| if bits == infinity { 2.0 * at(bits - 1) - at(bits - 2) } else { at(bits) };
    let below = if place(guess) > value.abs() { guess - 1 } else { guess };
    if below == infinity {
        return T::from_bits(sign | infinity);
    }
    let side = if sign == 0 { side } else { side.reverse() };
    let from_middle = value.abs().total_cmp(&f64::midpoint(place(below), place(below + 1))).then(side);
    T::from_bits(sign | (below + u64::from(from_middle.is_gt() || (from_middle.is_eq() && below % 2 == 1))))
}

fn check<T: Sample>(x: &Tensor, want: impl Iterator<Item = T>) -> Outcome {
    let cast = x.to_dtype(T::DTYPE)?;
    if x.dtype() == T::DTYPE {
        assert!(cast.shares_storage(x));
    } else {
        assert_same_bits(&cast.to_vec()?, &want.collect::<Vec<_>>(), (x.dtype(), T::DTYPE));
    }
    Ok(())
}

/// Special values, then the neighbours of each integer's limits, then values of every size whose low
/// bits are at or beside a tie.
fn floats<T: Float>() -> Vec<T> {
    let mut random = Random(1);
    let limits = [255., 65_504., 65_520., f32::MAX.into()]
        .into_iter()
        .chain([-150, -25, 7, 8, 15, 16, 31, 32, 63, 64].map(|power| 2f64.powi(power)));
    let limits = limits.flat_map(|limit| [limit, -limit]).map(|limit| T::nearest(limit).bits());
    let ties = (0..12_000).map(|_| {
        let value = T::nearest(random.real() * 2f64.powi(random.below(320) as i32 - 170));
        (value.bits() & !0 << random.below(T::PRECISION as usize)).wrapping_add(random.below(3) as u64).wrapping_sub(1)
    });
    let near = limits.flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]);
    special_values().into_iter().chain(near.chain(ties).map(T::from_bits)).collect()
}

fn from_floats(device: &Device) -> Outcome {
    check_casts!(floats::<f32>(), device, std::convert::identity::<f32>);
    check_casts!(floats::<f64>(), device, std::convert::identity::<f64>);
    check_casts!(Vec::from_iter((0..=u16::MAX).map(f16::from_bits)), device, f16::to_f32_const);
    check_casts!(Vec::from_iter((0..=u16::MAX).map(bf16::from_bits)), device, bf16::to_f32_const);
    Ok(())
}

fn from_integers(device: &Device) -> Outcome {
    let mut random = Random(2);
    let ties = (0..8000).map(|_| {
        ((random.bits() as i64 >> random.below(64)) & !0 << random.below(41)).wrapping_add(random.below(3) as i64 - 1)
    });
    let longs: Vec<_> = [0, i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into()].into_iter().chain(ties).collect();
    check_casts!(longs, device, std::convert::identity::<i64>);
    check_casts!(Vec::from_iter(longs.iter().map(|&long| long as i32)), device, std::convert::identity::<i32>);
    check_casts!(Vec::from_iter(longs.iter().map(|&long| long as u64)), device, std::convert::identity::<u64>);
    check_casts!(Vec::from_iter(longs.iter().map(|&long| long as u32)), device, std::convert::identity::<u32>);
    check_casts!(Vec::from_iter(longs.iter().map(|&long| long as i16)), device, std::convert::identity::<i16>);
    check_casts!(Vec::from_iter(longs.iter().map(|&long| long as u16)), device, std::convert::identity::<u16>);
    check_casts!(Vec::from_iter(-128..=127i8), device, std::convert::identity::<i8>);
    check_casts!(Vec::from_iter(0..=255u8), device, std::convert::identity::<u8>);
    check_casts!([false, true], device, u8::from);
    Ok(())
}

fn numbers_round_as_casts_do(device: &Device) -> Outcome {
    let [half, brain] = [DType::F16, DType::BF16].map(|dtype| Tensor::zeros(1, dtype, device).unwrap());
    for value in floats::<f64>().into_iter().step_by(41) {
        half.fill_(value)?;
        assert_same_bits(&half.to_vec()?, &[rounded::<f16>((value, Ordering::Equal))], value);
    }
    for (value, bits) in
        [((1i64 << 62) + (1 << 54) + 1, 0x5e81), (-(1 << 62) - (1 << 54), 0xde80), (257, 0x4380), (i64::MIN, 0xdf00)]
    {
        brain.fill_(value)?;
        assert_eq!(brain.item::<bf16>()?.to_bits(), bits, "{value}");
    }
    Ok(())
}

fn a_scalar_may_leave_its_dtype(device: &Device) -> Outcome {
    let (bytes, half, number) = (vector(&[0u8, 255], device)?, vector(&[f16::from_f32(0.25)], device)?, Scalar::new(1));
    let mut recording = device.capture(|| Ok((Expr::from(&number).gt(&bytes).eval()?, half.mul(&number)?)))?;
    for (value, above) in [(255, [true, false]), (256, [true; 2]), (-1, [false; 2]), (1 << 17, [true; 2])] {
        number.set(value)?;
        let (mask, product) = recording.replay()?;
        assert_eq!((mask.to_vec::<bool>()?, product.item::<f16>()?.to_f32()), (above.into(), value as f32 / 4.));
    }
    crate::errors::refused(bytes.lt(0.5), ErrorKind::DType, "lt", "cannot hold 0.5");
    crate::errors::refused((&bytes + 256).lt(256).eval(), ErrorKind::DType, "eval", "cannot hold 256");
    Ok(())
}
