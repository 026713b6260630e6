//! Tests the maths functions against other libraries, and the ops that are built on them.

use lockstride::{Backend, DType, Device, ErrorKind as Kind, Generator, Tensor, bf16, f16};

use crate::{
    Outcome,
    common::Random,
    errors::refused,
    exact::{FUNCTIONS, FURTHER, ulps},
    support::{Float, assert_same_bits, special_values, vector},
};

crate::tests![
    f32_is_within_two_ulp,
    f64_is_within_two_ulp,
    further_functions_are_within_three_ulp,
    logarithms_of_powers_are_exact,
    gelu_is_accurate_beside_its_argument,
    pow_has_c99s_cases_and_exact_results,
    narrow_floats_go_through_f32,
    fusing_changes_no_bit,
    softmax_is_stable,
    normal_numbers,
    permutations,
    refusals,
];

fn samples(device: &Device) -> usize {
    if device.backend() == Backend::Cpu { 300_001 } else { 3001 }
}

/// The special values, then in turn any bits, ordinary numbers, those around the limits of `exp`, and those near 1.
fn inputs<T: Float>(len: usize, seed: u64) -> Vec<T> {
    let (mut random, limit) = (Random(seed), if size_of::<T>() == 4 { 105.0 } else { 750.0 });
    let drawn = |at: usize| {
        let signed = random.bits() as i64 as f64 / 2f64.powi(63);
        [
            T::from_bits(random.bits()),
            T::nearest(signed * 7.0),
            T::nearest(signed * limit),
            T::nearest(1.0 + signed / 9.0),
        ][at % 4]
    };
    special_values().into_iter().chain((0..).map(drawn)).take(len).collect()
}

/// Bases, and exponents that take them anywhere from 0 to infinity.
fn powers<T: Float>(len: usize) -> [Vec<T>; 2] {
    let bases = inputs::<T>(len, 1);
    let exponents = bases.iter().zip(inputs::<T>(len, 2).into_iter().skip(1).cycle());
    let exponents = exponents.map(|(base, target)| T::nearest(target.exact() / base.exact().abs().ln())).collect();
    [bases, exponents]
}

fn f32_is_within_two_ulp(device: &Device) -> Outcome {
    let x = [inputs::<f32>(samples(device), 1), vec![7.729_179e28, -1e-45]].concat();
    for (name, function, exact) in FUNCTIONS {
        for (&x, got) in x.iter().zip(function(&vector(&x, device)?)?.to_vec::<f32>()?) {
            assert!(ulps(got, exact(x.into())) <= 2.0, "{name}({x:e}) is {got:e}, not {:e}", exact(x.into()));
        }
    }
    let [x, y] = powers::<f32>(samples(device));
    for ((&x, &y), got) in x.iter().zip(&y).zip(vector(&x, device)?.pow(vector(&y, device)?)?.to_vec::<f32>()?) {
        assert!(ulps(got, f64::from(x).powf(y.into())) <= 2.0, "pow({x:e}, {y:e}) is {got:e}");
    }
    Ok(())
}

/// The other libraries have errors of their own here. `benches/accuracy.py` has an exact reference.
fn f64_is_within_two_ulp(device: &Device) -> Outcome {
    let is_near = |got: f64, want: f64| {
        let slack = if want.is_finite() && want != 0.0 { 2 } else { 0 };
        got.to_bits().abs_diff(want.to_bits()) <= slack || (got.is_nan() && want.is_nan())
    };
    let x = inputs::<f64>(samples(device), 1);
    for (name, function, exact) in FUNCTIONS {
        for (&x, got) in x.iter().zip(function(&vector(&x, device)?)?.to_vec::<f64>()?) {
            assert!(is_near(got, exact(x)), "{name}({x:e}) is {got:e}, not {:e}", exact(x));
        }
    }
    let [x, y] = powers::<f64>(samples(device));
    for ((&x, &y), got) in x.iter().zip(&y).zip(vector(&x, device)?.pow(vector(&y, device)?)?.to_vec::<f64>()?) {
        assert!(is_near(got, x.powf(y)), "pow({x:e}, {y:e}) is {got:e}");
    }
    // No f64 is closer to a multiple of π/2. The answer is mpmath's.
    assert!(is_near(vector(&[5.319_372_648_326_541e255], device)?.cos()?.item()?, -4.687_165_924_254_628e-19));
    Ok(())
}

/// In f64, the other libraries' own errors are allowed for with one more.
fn further_functions_are_within_three_ulp(device: &Device) -> Outcome {
    let (singles, doubles) = (inputs::<f32>(samples(device), 1), inputs::<f64>(samples(device), 1));
    for (name, function, exact) in FURTHER {
        for (&x, got) in singles.iter().zip(function(&vector(&singles, device)?)?.to_vec::<f32>()?) {
            assert!(ulps(got, exact(x.into())) <= 3.0, "{name}({x:e}) is {got:e}, not {:e}", exact(x.into()));
        }
        for (&x, got) in doubles.iter().zip(function(&vector(&doubles, device)?)?.to_vec::<f64>()?) {
            let (want, slack) = (exact(x), if exact(x).is_finite() && exact(x) != 0.0 { 4 } else { 0 });
            let is_near = got.to_bits().abs_diff(want.to_bits()) <= slack || (got.is_nan() && want.is_nan());
            assert!(is_near, "{name}({x:e}) is {got:e}, not {want:e}");
        }
    }
    let special = special_values::<f32>();
    let pairs = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y)));
    let (x, y): (Vec<_>, Vec<_>) = pairs.chain(singles.iter().copied().zip(inputs(singles.len(), 2))).unzip();
    let (left, right) = (vector(&x, device)?, vector(&y, device)?);
    for (got, exact) in [(left.atan2(&right)?, libm::atan2 as fn(f64, f64) -> f64), (left.hypot(&right)?, libm::hypot)]
    {
        for ((&x, &y), got) in x.iter().zip(&y).zip(got.to_vec::<f32>()?) {
            assert!(ulps(got, exact(x.into(), y.into())) <= 3.0, "{x:e} and {y:e} give {got:e}");
        }
    }
    Ok(())
}

fn gelu_is_accurate_beside_its_argument(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device) -> Outcome {
        let x = inputs::<T>(samples(device), 1);
        for (x, got) in x.iter().map(|x| x.exact()).zip(vector(&x, device)?.gelu()?.to_vec::<T>()?) {
            // In f64, the reference has an error of its own.
            let (want, units) = (x * (0.5 * libm::erfc(-x / 2f64.sqrt())), if size_of::<T>() == 4 { 3.0 } else { 5.0 });
            let allowed =
                (units * x.abs().min(x.max(1.0)) * 0.5f64.powi(T::PRECISION as i32)).max(T::from_bits(1).exact());
            let is_near = got.bits() == T::nearest(want).bits() || (got.exact() - want).abs() <= allowed;
            assert!(is_near, "gelu({x:e}) is {got:?}, not {want:e}");
        }
        Ok(())
    }
    check::<f32>(device).and(check::<f64>(device))
}

fn logarithms_of_powers_are_exact(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device, twos: std::ops::Range<i32>, tens: i32) -> Outcome {
        let of = |numbers: &mut dyn Iterator<Item = f64>| Vec::from_iter(numbers.map(T::nearest));
        let powers = vector(&of(&mut twos.clone().map(|power| libm::ldexp(1.0, power))), device)?;
        assert_same_bits(&powers.log2()?.to_vec()?, &of(&mut twos.map(f64::from)), "log2");
        let powers = vector(&of(&mut (0..=tens).map(|power| 10f64.powi(power))), device)?;
        assert_same_bits(&powers.log10()?.to_vec()?, &of(&mut (0..=tens).map(f64::from)), "log10");
        Ok(())
    }
    check::<f32>(device, -149..128, 10).and(check::<f64>(device, -1074..1024, 22))
}

fn pow_has_c99s_cases_and_exact_results(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device) -> Outcome {
        let table = |x: &[T], y: &[T]| vector(x, device)?.unsqueeze(1)?.pow(vector(y, device)?)?.to_vec::<T>();
        let special = special_values::<T>();
        for (at, got) in table(&special, &special)?.into_iter().enumerate() {
            let (x, y) = (special[at / special.len()].exact(), special[at % special.len()].exact());
            // The C library makes an exception for a signalling NaN, which C99 does not.
            let want = T::nearest(if x == 1.0 || y == 0.0 { 1.0 } else { x.powf(y) });
            let slack = u64::from(want.exact().is_finite() && ![0.0, 1.0].contains(&want.exact().abs()));
            assert!(got.bits().abs_diff(want.bits()) <= slack, "pow({x:e}, {y:e}) is {got:?}, not {want:?}");
        }
        let whole = |numbers: std::ops::Range<i32>| Vec::from_iter(numbers.map(|number| T::nearest(number.into())));
        let want = (-255..256i64).flat_map(|x| (0..4).map(move |y| T::nearest(x.pow(y) as f64)));
        assert_same_bits(&table(&whole(-255..256), &whole(0..4))?, &Vec::from_iter(want), "whole powers");
        let want = (-149..128).map(|y| T::nearest(2f64.powi(y)));
        assert_same_bits(&table(&whole(2..3), &whole(-149..128))?, &Vec::from_iter(want), "powers of 2");
        let squares = Vec::from_iter((1..2000).map(|root| T::nearest(f64::from(root * root))));
        assert_same_bits(&table(&squares, &[T::nearest(0.5)])?, &whole(1..2000), "roots");
        Ok(())
    }
    check::<f32>(device).and(check::<f64>(device))
}

fn narrow_floats_go_through_f32(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device) -> Outcome {
        let step = if device.backend() == Backend::Cpu { 1 } else { 67 };
        let x = vector(&Vec::from_iter((0..1 << 16).step_by(step).map(T::from_bits)), device)?;
        for (name, function, _) in FUNCTIONS.into_iter().chain(FURTHER) {
            let want = function(&x.to_dtype(DType::F32)?)?.to_dtype(T::DTYPE)?;
            assert_same_bits::<T>(&function(&x)?.to_vec()?, &want.to_vec()?, name);
        }
        Ok(())
    }
    check::<f16>(device).and(check::<bf16>(device))
}

fn fusing_changes_no_bit(device: &Device) -> Outcome {
    let x = vector(&inputs::<f32>(1001, 3), device)?;
    let gelu = (&x * 0.5) * ((&x * 0.5f64.sqrt()).erf() + 1);
    let apart = x.mul(0.5)?.mul(x.mul(0.5f64.sqrt())?.erf()?.add(1)?)?;
    assert_same_bits::<f32>(&gelu.clone().tanh().eval()?.to_vec()?, &apart.tanh()?.to_vec()?, "a chain");
    let finite = vector(&[-1f32, 0.3, 2.], device)?;
    assert_eq!(finite.expr().exp().relu().sum((), false)?.item::<f32>()?, finite.exp()?.sum((), false)?.item::<f32>()?);
    assert_same_bits(&vector(&[-2f32, -0., 3., f32::NAN], device)?.relu()?.to_vec()?, &[0., -0., 3., f32::NAN], "relu");
    assert_eq!(vector(&[-2, 3], device)?.relu()?.to_vec::<i32>()?, [0, 3]);
    Ok(())
}

fn softmax_is_stable(device: &Device) -> Outcome {
    let mut random = Random(1);
    let data =
        Vec::from_iter((0..3 * 1100).map(|at| (random.real().clamp(-30., 30.) + [0., 1e4, -1e4][at % 3]) as f32));
    let x = Tensor::from_slice(&data, [1100, 3], device)?;
    let (weights, logs) = (x.softmax(0)?.to_vec::<f32>()?, x.log_softmax(-2)?.to_vec::<f32>()?);
    for column in 0..3 {
        let own = || data.iter().skip(column).step_by(3).map(|&value| f64::from(value));
        let most = own().fold(f64::MIN, f64::max);
        let total = own().map(|value| (value - most).exp()).sum::<f64>().ln();
        for (at, want) in (column..).step_by(3).zip(own().map(|value| value - most - total)) {
            assert!(
                (f64::from(logs[at]) - want).abs() < 1e-5 && (f64::from(weights[at]) / want.exp() - 1.0).abs() < 1e-5
            );
        }
    }
    assert_same_bits(&x.transpose(0, 1)?.softmax(1)?.transpose(0, 1)?.to_vec()?, &weights, "any layout");

    let (inf, nan) = (f32::INFINITY, f32::NAN);
    let rows = Tensor::from_slice(&[5., -inf, -inf, -inf, inf, 0., nan, 0., 0., -200.], [5, 2], device)?;
    assert_same_bits(&rows.softmax(1)?.to_vec()?, &[1., 0., nan, nan, nan, nan, nan, nan, 1., 0.], "softmax");
    assert_same_bits(
        &rows.log_softmax(1)?.to_vec()?,
        &[0., -inf, nan, nan, nan, nan, nan, nan, 0., -200.],
        "log_softmax",
    );
    assert_eq!(Tensor::full((), 3f32, device)?.softmax(0)?.item::<f32>()?, 1.);
    assert_eq!(rows.narrow(1, 0, 0)?.log_softmax(1)?.shape(), [5, 0]);
    // The sum of these weights passes f16's range.
    let flat = Tensor::zeros(1 << 16, DType::F16, device)?.softmax(0)?;
    assert_eq!(flat.select(0, 7)?.item::<f16>()?.to_f64(), 0.5f64.powi(16));
    Ok(())
}

fn normal_numbers(device: &Device) -> Outcome {
    let len = samples(device);
    for dtype in [DType::F32, DType::F64] {
        let drawn = Tensor::randn(len, dtype, &mut Generator::new(5), device)?.to_dtype(DType::F64)?.to_vec::<f64>()?;
        let mut sorted = drawn.clone();
        sorted.sort_by(f64::total_cmp);
        let gap = |(at, x): (usize, &f64)| (0.5 + 0.5 * libm::erf(x / 2f64.sqrt()) - at as f64 / len as f64).abs();
        // Kolmogorov and Smirnov's statistic passes 1.95 once in a thousand times.
        assert!(sorted.iter().enumerate().map(gap).fold(0.0, f64::max) * (len as f64).sqrt() < 1.95);
        assert!(drawn.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>().abs() < 4.0 * (len as f64).sqrt());
    }
    let (strided, generator) = (Tensor::zeros([5, 3], DType::F32, device)?.transpose(0, 1)?, &mut Generator::new(5));
    strided.normal_(1.0, 3.0, generator)?;
    let packed = Tensor::randn([3, 5], DType::F32, &mut Generator::new(5), device)?;
    assert_same_bits::<f32>(&strided.to_vec()?, &(&packed * 3 + 1).eval()?.to_vec()?, "any layout");
    assert_ne!(Tensor::randn([3, 5], DType::F32, generator, device)?.to_vec::<f32>()?, packed.to_vec::<f32>()?);
    Ok(())
}

fn permutations(device: &Device) -> Outcome {
    let generator = &mut Generator::new(1);
    let mut shuffled = Tensor::randperm(1001, DType::I32, generator, device)?.to_vec::<i32>()?;
    assert!((450..550).contains(&shuffled.windows(2).filter(|pair| pair[0] < pair[1]).count()));
    shuffled.sort_unstable();
    assert_eq!(shuffled, Vec::from_iter(0..1001));
    let mut counts = std::collections::HashMap::<_, u32>::new();
    for _ in 0..600 {
        *counts.entry(Tensor::randperm(3, DType::I64, generator, device)?.to_vec::<i64>()?).or_default() += 1;
    }
    assert!(counts.len() == 6 && counts.values().all(|count| (65..135).contains(count)), "{counts:?}");
    Ok(())
}

fn refusals(device: &Device) -> Outcome {
    let (whole, x, generator) = (vector(&[1, 2], device)?, vector(&[1f32], device)?, &mut Generator::new(1));
    for (name, function, _) in FUNCTIONS.into_iter().chain(FURTHER) {
        refused(function(&whole), Kind::DType, name, &format!("`{name}` takes floats, not i32; cast"));
    }
    refused(whole.pow(0.5), Kind::DType, "pow", "cannot hold 0.5");
    refused(x.bitwise_and(&x), Kind::DType, "bitwise_and", "takes integers or bool, not f32");
    refused(whole.softmax(0), Kind::DType, "softmax", "cast");
    refused(x.log_softmax(1), Kind::Dim, "log_softmax", "dimension 1");
    refused(Tensor::randn(1, DType::U8, generator, device), Kind::DType, "randn", "not u8");
    refused(x.normal_(0.0, -1.0, generator), Kind::Argument, "normal_", "-1.0");
    refused(x.normal_(1e39, 1.0, generator), Kind::Argument, "normal_", "finite in f32");
    refused(Tensor::randperm(3, DType::F32, generator, device), Kind::DType, "randperm", "not f32");
    refused(Tensor::randperm(-1, DType::I64, generator, device), Kind::Shape, "randperm", "negative");
    refused(Tensor::randperm(1u64 << 31, DType::I64, generator, device), Kind::Limit, "randperm", "2147483648");
    assert_eq!(*generator, Generator::new(1), "a refused call draws nothing");
    Ok(())
}
