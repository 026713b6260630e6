//! Tests that every cast is Rust's `as`, with f16 and bf16 going through f32.

use lockstride::{Device, Tensor, bf16, f16};

use crate::{
    Outcome,
    common::Random,
    support::{Float, Sample, assert_same_bits, special_values, vector},
};

crate::tests![from_floats, from_integers];

/// Checks the cast of `$values` to each other dtype. `$lift` takes a value to a type on which `as` works.
macro_rules! check_casts {
    ($values:expr, $device:expr, $lift:expr) => {{
        let (values, x) = (&$values, vector(&$values, $device)?);
        check(&x, values.iter().map(|&value| $lift(value) as u8))?;
        check(&x, values.iter().map(|&value| $lift(value) as i32))?;
        check(&x, values.iter().map(|&value| $lift(value) as i64))?;
        check(&x, values.iter().map(|&value| f64::nearest($lift(value) as f64)))?;
        let singles = values.iter().map(|&value| f64::from($lift(value) as f32));
        check(&x, singles.clone().map(f32::nearest))?;
        check(&x, singles.clone().map(f16::nearest))?;
        check(&x, singles.map(bf16::nearest))?;
        let truths = x.to_dtype(lockstride::DType::Bool)?.to_vec::<bool>()?;
        assert!(truths.into_iter().eq(values.iter().map(|&value| $lift(value) as f64 != 0.)));
    }};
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
    let limits =
        [255., 256., 65_504., 65_520., 2f64.powi(31), 2f64.powi(63), 2f64.powi(-25), 2f64.powi(-150), f32::MAX.into()];
    let limits = limits.into_iter().flat_map(|limit| [limit, -limit]).map(|limit| T::nearest(limit).bits());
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
    check_casts!(Vec::from_iter(0..=255u8), device, std::convert::identity::<u8>);
    check_casts!([false, true], device, u8::from);
    Ok(())
}
