//! Tests that elementwise functions give the same bits as plain Rust.

use lockstride::{Device, Result, Tensor, bf16, f16};

use crate::{
    Outcome,
    common::Random,
    support::{Float, Sample, assert_same_bits, special_values, vector},
};

crate::tests![
    a_million_f32,
    a_million_f64,
    halves,
    comparing_and_rounding,
    integers,
    whole_quotients_powers_and_shifts,
    float_remainders_are_exact,
    bools,
    payloads_survive_moves,
    broadcasting
];

/// Every pair of special values, `count` pairs of arbitrary bits, and a quarter as many that are close
/// together, so that they cancel, tie, or give subnormal results.
fn pairs<T: Float>(count: usize) -> (Vec<T>, Vec<T>) {
    let (special, mut random) = (special_values::<T>(), Random(1));
    let mut pairs: Vec<_> = special.iter().flat_map(|&a| special.iter().map(move |&b| (a, b))).collect();
    pairs.extend((0..count).map(|_| (T::from_bits(random.bits()), T::from_bits(random.bits()))));
    let sign = 1u64 << (8 * size_of::<T>() - 1);
    for at in 0..count / 4 {
        let a = match at % 4 {
            0 => random.bits() >> (62 - T::PRECISION),
            1 => T::random(&mut random).bits() & !0 << random.below(T::PRECISION as usize),
            _ => random.bits(),
        };
        let near = if at % 8 < 4 { a } else { T::random(&mut random).bits() };
        let b = near
            ^ random.bits() >> (58 - T::PRECISION) >> random.below(T::PRECISION as usize + 6)
            ^ random.bits() & sign;
        pairs.push((T::from_bits(a), T::from_bits(b)));
    }
    // A multiple of 4, so that the wide kernels run.
    pairs.truncate(pairs.len() / 4 * 4);
    pairs.into_iter().unzip()
}

struct Operands<T> {
    host: (Vec<T>, Vec<T>),
    device: (Tensor, Tensor),
}

impl<T: Sample> Operands<T> {
    fn new(host: (Vec<T>, Vec<T>), device: &Device) -> Result<Self> {
        Ok(Self { device: (vector(&host.0, device)?, vector(&host.1, device)?), host })
    }

    #[track_caller]
    fn check(&self, op: fn(&Tensor, &Tensor) -> Result<Tensor>, plain: impl Fn(T, T) -> T) -> Outcome {
        let got = op(&self.device.0, &self.device.1)?.to_vec::<T>()?;
        assert_eq!(got.len(), self.host.0.len());
        for ((&a, &b), got) in self.host.0.iter().zip(&self.host.1).zip(got) {
            assert_same_bits(&[got], &[plain(a, b)], (T::DTYPE, a, b));
        }
        Ok(())
    }

    fn check_comparisons(&self) -> Outcome {
        type Both<T> = (fn(&Tensor, &Tensor) -> Result<Tensor>, fn(&T, &T) -> bool);
        let comparisons: [Both<T>; 6] = [
            (|a, b| a.eq(b), T::eq),
            (|a, b| a.ne(b), T::ne),
            (|a, b| a.lt(b), T::lt),
            (|a, b| a.le(b), T::le),
            (|a, b| a.gt(b), T::gt),
            (|a, b| a.ge(b), T::ge),
        ];
        for (at, (op, plain)) in comparisons.into_iter().enumerate() {
            let want = self.host.0.iter().zip(&self.host.1).map(|(a, b)| plain(a, b));
            assert!(
                op(&self.device.0, &self.device.1)?.to_vec::<bool>()?.into_iter().eq(want),
                "comparison {at} of {}",
                T::DTYPE
            );
        }
        Ok(())
    }
}

fn ieee<T: Float>(device: &Device, count: usize) -> Outcome {
    let operands = Operands::new(pairs::<T>(count), device)?;
    operands.check(|a, b| a.add(b), T::plus)?;
    operands.check(|a, b| a.sub(b), T::minus)?;
    operands.check(|a, b| a.mul(b), T::times)?;
    operands.check(|a, b| a.div(b), T::over)?;
    operands.check(|a, _| a.sqrt(), |a, _| a.root())
}

fn a_million_f32(device: &Device) -> Outcome {
    ieee::<f32>(device, 1_000_000)
}

fn a_million_f64(device: &Device) -> Outcome {
    ieee::<f64>(device, 1_000_000)
}

fn halves(device: &Device) -> Outcome {
    ieee::<f16>(device, 40_000)?;
    ieee::<bf16>(device, 40_000)
}

fn comparing_and_rounding(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device) -> Outcome {
        let operands = Operands::new(pairs::<T>(8000), device)?;
        let unary = |plain: fn(f64) -> f64| move |a: T, _| T::nearest(plain(a.exact()));
        let pick = |wanted| {
            move |a: T, b: T| match (a.exact(), b.exact()) {
                (a, b) if a.is_nan() || b.is_nan() => T::nearest(f64::NAN),
                (x, y) => [b, a][usize::from(x.total_cmp(&y) == wanted)],
            }
        };
        operands.check(|a, b| a.minimum(b), pick(std::cmp::Ordering::Less))?;
        operands.check(|a, b| a.maximum(b), pick(std::cmp::Ordering::Greater))?;
        operands.check(|a, _| a.floor(), unary(f64::floor))?;
        operands.check(|a, _| a.ceil(), unary(f64::ceil))?;
        operands.check(|a, _| a.round(), unary(f64::round_ties_even))?;
        operands.check(|a, _| a.sign(), unary(|a| f64::from(i8::from(a > 0.) - i8::from(a < 0.))))?;
        operands.check_comparisons()
    }
    check::<f32>(device)?;
    check::<f64>(device)?;
    check::<f16>(device)
}

fn integers(device: &Device) -> Outcome {
    fn check<T: Sample + Ord>(device: &Device) -> Outcome {
        let (top, mut random) = (1u64 << (8 * size_of::<T>() - 1), Random(2));
        let edges = [0, 1, !0, top, top - 1, 0xffff_ffff, 1 << 32];
        let values: Vec<_> = edges.into_iter().chain((0..25).map(|_| random.bits())).map(T::from_bits).collect();
        let operands = Operands::new(values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip(), device)?;
        let zero = T::default();
        operands.check(|a, b| a.add(b), T::plus)?;
        operands.check(|a, b| a.sub(b), T::minus)?;
        operands.check(|a, b| a.mul(b), T::times)?;
        operands.check(|a, b| a.minimum(b), Ord::min)?;
        operands.check(|a, b| a.maximum(b), Ord::max)?;
        operands.check(|a, _| a.neg(), |a, _| zero.minus(a))?;
        operands.check(|a, _| a.abs(), |a, _| if a < zero { zero.minus(a) } else { a })?;
        operands.check(|a, _| a.sign(), |a, _| T::from_bits(a.cmp(&zero) as i64 as u64))?;
        operands.check_comparisons()
    }
    check::<u8>(device).and(check::<u16>(device)).and(check::<u32>(device)).and(check::<u64>(device))?;
    check::<i8>(device).and(check::<i16>(device)).and(check::<i32>(device)).and(check::<i64>(device))
}

fn whole_quotients_powers_and_shifts(device: &Device) -> Outcome {
    macro_rules! check {
        ($($int:ty),+) => {$({
            let mut random = Random(3);
            let edges = [0, 1, 2, 3, !0, !1, <$int>::MIN, <$int>::MAX, <$int>::MAX - 1, <$int>::BITS as $int, <$int>::BITS as $int - 1];
            let drawn = (0..90).map(|at| (random.bits() as $int >> random.below(<$int>::BITS as usize)) ^ [0, !0][at % 2]);
            let values: Vec<$int> = edges.into_iter().chain(drawn).collect();
            let mut pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect();
            // Multiples and their neighbours are where an estimate of the quotient goes wrong.
            let multiples = pairs.iter().filter_map(|&(a, b)| Some((a.checked_mul(b)?, b)));
            pairs.extend(Vec::from_iter(multiples.flat_map(|(product, b)| [(product, b), (product.wrapping_sub(1), b)])));
            let operands = Operands::<$int>::new(pairs.into_iter().unzip(), device)?;

            let floor = |a: i128, b: i128| (a * b.signum()).checked_div_euclid(b.abs()).unwrap_or(0);
            operands.check(|a, b| a.floor_divide(b), |a, b| floor(a.into(), b.into()) as $int)?;
            operands.check(|a, b| a.fmod(b), |a, b| a.checked_rem(b).unwrap_or(0))?;
            operands.check(
                |a, b| a.remainder(b),
                |a, b| if b == 0 { 0 } else { a.wrapping_sub((floor(a.into(), b.into()) as $int).wrapping_mul(b)) },
            )?;
            operands.check(
                |a, b| a.pow(b),
                |a, b| match (i128::from(b) < 0, i128::from(a).abs()) {
                    (true, 0 | 2..) => 0,
                    _ => (0..<$int>::BITS).rfold(1, |power: $int, bit| power.wrapping_mul(power).wrapping_mul([1, a][(b >> bit & 1) as usize])),
                },
            )?;
            let count = |b: $int| u32::try_from(i128::from(b)).unwrap_or(u32::MAX);
            operands.check(|a, b| a.bitwise_left_shift(b), |a, b| a.unbounded_shl(count(b)))?;
            operands.check(|a, b| a.bitwise_right_shift(b), |a, b| a.unbounded_shr(count(b)))?;
            operands.check(|a, b| a.bitwise_and(b), |a, b| a & b)?;
            operands.check(|a, b| a.bitwise_or(b), |a, b| a | b)?;
            operands.check(|a, b| a.bitwise_xor(b), |a, b| a ^ b)?;
            operands.check(|a, _| a.bitwise_not(), |a, _| !a)?;
        })+};
    }
    check!(u8, i8, u16, i16, u32, i32, u64, i64);
    Ok(())
}

fn float_remainders_are_exact(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device) -> Outcome {
        let operands = Operands::new(pairs::<T>(20_000), device)?;
        operands.check(|a, b| a.fmod(b), |a, b| T::nearest(libm::fmod(a.exact(), b.exact())))?;
        operands.check(|a, _| a.trunc(), |a, _| T::nearest(a.exact().trunc()))?;
        let sign = 1 << (8 * size_of::<T>() - 1);
        operands.check(|a, b| a.copysign(b), |a, b| T::from_bits(a.bits() & !sign | b.bits() & sign))
    }
    check::<f32>(device).and(check::<f64>(device)).and(check::<bf16>(device))?;
    Operands::new(pairs::<f64>(400), device)?.check(|a, b| a.nextafter(b), |a, b| f64::nearest(libm::nextafter(a, b)))
}

fn bools(device: &Device) -> Outcome {
    let (a, b) = (vector(&[false, false, true, true], device)?, vector(&[false, true, false, true], device)?);
    let truth = |result: Result<Tensor>| {
        result?.to_vec::<bool>().map(|values| values.into_iter().map(u8::from).collect::<Vec<_>>())
    };
    assert_eq!([truth(a.logical_or(&b))?, truth(a.add(&b))?], [[0, 1, 1, 1]; 2]);
    assert_eq!([truth(a.logical_and(&b))?, truth(a.mul(&b))?], [[0, 0, 0, 1]; 2]);
    assert_eq!([truth(a.logical_not())?, truth(a.lt(&b))?], [[1, 1, 0, 0], [0, 1, 0, 0]]);
    let x = vector(&[0., -0., 1e-45, f32::NAN], device)?;
    assert_eq!([truth(x.logical_not())?, truth(x.isnan())?], [[1, 1, 0, 0], [0, 0, 0, 1]]);
    Ok(())
}

fn payloads_survive_moves(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device) -> Outcome {
        let (operands, sign) = (Operands::new(pairs::<T>(400), device)?, 1 << (8 * size_of::<T>() - 1));
        operands.check(|a, _| a.neg(), |a, _| T::from_bits(a.bits() ^ sign))?;
        operands.check(|a, _| a.abs(), |a, _| T::from_bits(a.bits() & !sign))?;
        operands.check(|a, b| b.gt(0)?.where_cond(a, b), |a, b| if b > T::default() { a } else { b })
    }
    check::<f32>(device)?;
    check::<f64>(device)?;
    check::<bf16>(device)
}

fn broadcasting(device: &Device) -> Outcome {
    let x = vector(&[1, 2, 3, 4, 5, 6], device)?.view([2, 3])?;
    let outer = x.narrow(1, 0, 1)?.mul(x.select(0, 1)?.slice(0, None, None, -1)?)?;
    assert_eq!((outer.shape(), outer.to_vec::<i32>()?), (&[2, 3][..], vec![6, 5, 4, 24, 20, 16]));
    // A scalar view at an offset, then the operand that decides the result's order.
    let shifted = x.select(0, 1)?.select(0, 1)?.sub(x.transpose(0, 1)?)?;
    assert_eq!((shifted.strides(), shifted.to_vec::<i32>()?), (&[1, 3][..], vec![4, 1, 3, 0, 2, -1]));
    assert_eq!(x.narrow(1, 0, 0)?.add(x.narrow(1, 0, 1)?)?.shape(), [2, 0]);
    Ok(())
}
