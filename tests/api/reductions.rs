//! Tests that reductions and prefix sums follow the summation orders of `docs/numerics.md` in every layout.

use lockstride::{DType, Device, Result, Tensor, bf16, f16};

use crate::{
    Outcome,
    support::{Float, Sample, assert_same_bits, gather, left_to_right, random_values, reduction, sum, vector},
};

crate::tests![
    sums_around_every_edge,
    sums_over_any_dimensions,
    sums_that_are_subnormal_or_cancel,
    squares_of_every_size,
    result_dtypes,
    nan_and_ties,
    statistics,
    over_nothing,
    running_sums,
];

/// The terms of each result, when `view` of `storage` is reduced over `dims`.
fn terms_of<T: Copy>(storage: &[T], view: &Tensor, dims: &[usize]) -> Result<Vec<Vec<T>>> {
    let last = view.movedim(dims, Vec::from_iter(view.rank() - dims.len()..view.rank()))?;
    Ok(gather(storage, &last).chunks(dims.iter().map(|&dim| view.shape()[dim]).product()).map(Vec::from).collect())
}

fn check_sum<T: Sample>(storage: &[T], view: &Tensor, dims: &[usize]) -> Outcome {
    let want: Vec<_> = terms_of(storage, view, dims)?.iter().map(|terms| sum(terms)).collect();
    assert_same_bits(&view.sum(dims, false)?.to_vec()?, &want, (view, dims));
    Ok(())
}

fn sums_around_every_edge(device: &Device) -> Outcome {
    let storage = random_values::<f32>((1 << 20) + 1, 1);
    let flat = vector(&storage, device)?;
    for terms in [1, 2, 31, 32, 33, 64, 1023, 1024, 1025, 2049] {
        for outputs in [1, 17] {
            check_sum(&storage, &flat.as_strided([outputs, terms], [terms, 1], 1)?, &[1])?;
            check_sum(&storage, &flat.as_strided([outputs, terms], [1, outputs], 2)?, &[1])?;
        }
    }
    check_sum(&storage, &flat.as_strided([40, 1030], [1030, 1], 0)?, &[0])?;
    check_sum(&storage, &flat, &[0])
}

fn sums_over_any_dimensions(device: &Device) -> Outcome {
    let storage = random_values::<f64>(3 * 20 * 41, 2);
    let x = vector(&storage, device)?.view([3, 20, 41])?;
    let stepped = x.slice(2, None, None, -2)?.permute([2, 0, 1])?;
    for view in [x.alias(), x.permute([1, 2, 0])?, stepped, x.narrow(1, 4, 1)?.expand([3, 50, 41])?] {
        for mask in 1..8 {
            check_sum(&storage, &view, &Vec::from_iter((0..3).filter(|dim| mask >> dim & 1 == 1)))?;
        }
    }
    assert_eq!((x.sum([0, -1], true)?.shape(), x.sum((), false)?.rank()), (&[1, 20, 1][..], 0));
    Ok(())
}

fn sums_that_are_subnormal_or_cancel(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device, scale: f64) -> Outcome {
        let storage: Vec<_> =
            random_values::<f64>(6000, 3).into_iter().map(|value| T::nearest(value * scale)).collect();
        let x = vector(&storage, device)?.view([3, 2000])?;
        check_sum(&storage, &x, &[0])?;
        check_sum(&storage, &x, &[1])?;
        check_cumsum(&storage, &x, 1)
    }
    check::<f32>(device, 1e-40)?;
    check::<f64>(device, 1e-310)?;
    assert_same_bits(&vector(&[1e8f32, 1., -1e8], device)?.sum(0, false)?.to_vec()?, &[0f32], "cancelling");
    assert_same_bits(&vector(&[-0f32], device)?.sum(0, false)?.to_vec()?, &[0f32], "sums start from +0");
    Ok(())
}

fn result_dtypes(device: &Device) -> Outcome {
    assert_eq!(Tensor::full(300, true, device)?.sum(0, false)?.to_vec::<i64>()?, [300]);
    assert_eq!(Tensor::full(3, i32::MIN, device)?.sum(0, false)?.to_vec::<i64>()?, [-3 << 31]);
    assert_eq!(Tensor::full(9, 255u8, device)?.prod(0, false)?.to_vec::<i64>()?, [255i64.wrapping_pow(9)]);
    assert_eq!(vector(&[3u8, 200, 7], device)?.amax(0, false)?.to_vec::<u8>()?, [200]);
    assert_eq!(vector(&[true, false, true], device)?.cumsum(0)?.to_vec::<i64>()?, [1, 1, 2]);
    // In their own precision these would stop at 2048 and at 256.
    assert_eq!(Tensor::full(5000, f16::ONE, device)?.sum(0, false)?.to_vec::<f16>()?, [f16::from_f32(5000.)]);
    assert_eq!(Tensor::full(512, bf16::ONE, device)?.cumsum(0)?.to_vec::<bf16>()?[511], bf16::from_f32(512.));
    let x = vector(&[0f32, 2., 0., 0., 1., f32::NAN], device)?.view([3, 2])?;
    assert_eq!(
        [x.any(1, false)?.to_vec::<bool>()?, x.all(1, false)?.to_vec()?],
        [[true, false, true], [false, false, true]]
    );
    Ok(())
}

fn nan_and_ties(device: &Device) -> Outcome {
    let places = |x: &Tensor| {
        Ok::<_, lockstride::Error>([x.argmax(0, false)?.to_vec::<i64>()?[0], x.argmin(0, false)?.to_vec()?[0]])
    };
    for at in [0, 2500, 4999] {
        let mut values = random_values::<f32>(5000, 4);
        (values[4999], values[at]) = (f32::NAN, f32::from_bits(0xffc1_2345));
        let x = vector(&values, device)?;
        for result in [x.amax(0, false)?, x.amin(0, false)?, x.sum(0, false)?] {
            assert_eq!(result.to_vec::<f32>()?[0].to_bits(), 0x7fc0_0000);
        }
        assert_eq!(places(&x)?, [at as i64; 2]);
    }
    let mut values = vec![0f32; 70_001];
    (values[0], values[3], values[70_000]) = (0., 5., 5.);
    values[1] = -0.;
    let x = vector(&values, device)?;
    assert_eq!((places(&x)?, x.amin(0, false)?.to_vec::<f32>()?[0].to_bits()), ([3, 0], 1 << 31));
    let lowest = Tensor::full(40, f32::NEG_INFINITY, device)?;
    assert_eq!((places(&lowest)?, lowest.amax(0, false)?.to_vec::<f32>()?), ([0, 0], vec![f32::NEG_INFINITY]));
    let grid = vector(&[1i64, 9, 3, 9, i64::MIN, 2], device)?.view([2, 3])?.transpose(0, 1)?;
    assert_eq!([grid.argmax((), false)?.to_vec::<i64>()?, grid.argmin(1, true)?.to_vec()?], [vec![1], vec![0, 1, 1]]);
    Ok(())
}

fn statistics(device: &Device) -> Outcome {
    let storage: Vec<_> = random_values::<f32>(2 * 1500, 5).into_iter().map(|value| 1. + value / 5000.).collect();
    let x = vector(&storage, device)?.view([1500, 2])?;
    let check = |result: Result<Tensor>, plain: fn(&[f32]) -> f32| -> Outcome {
        assert_same_bits(
            &result?.to_vec()?,
            &Vec::from_iter(terms_of(&storage, &x, &[0])?.iter().map(|terms| plain(terms))),
            "",
        );
        Ok(())
    };
    fn squares(terms: &[f32], centre: f32) -> f32 {
        sum(&Vec::from_iter(terms.iter().map(|term| (term - centre) * (term - centre))))
    }
    fn corrected(terms: &[f32]) -> f32 {
        let mean = sum(terms) / 1500.;
        let drift = sum(&Vec::from_iter(terms.iter().map(|term| term - mean)));
        squares(terms, mean) - drift * (drift / 1500.)
    }
    check(x.mean(0, false), |terms| sum(terms) / 1500.)?;
    check(x.prod(0, false), |terms| reduction(terms, 1., f32::times))?;
    check(x.var(0, 1, false), |terms| corrected(terms) / 1499.)?;
    check(x.std(0, 0, false), |terms| (corrected(terms) / 1500.).sqrt())?;
    check(x.norm(2., 0, false), |terms| squares(terms, 0.).sqrt())?;
    check(x.neg()?.norm(1., 0, false), sum)?;
    check(x.neg()?.norm(f64::INFINITY, 0, false), |terms| terms.iter().copied().fold(0., f32::max))
}

fn squares_of_every_size(device: &Device) -> Outcome {
    // A broadcast expression whose rows are constant. The sums of the largest overflow.
    let sizes: Vec<_> = (0..277).map(|at| (1.37 * 2f64.powi(at - 149)) as f32).collect();
    let column = vector(&sizes, device)?.unsqueeze(1)?;
    for count in [3, 1000, 1031] {
        let variances = (&column * Tensor::ones(count, DType::F32, device)?).var(1, 1, false)?;
        assert_same_bits(&variances.to_vec()?, &[0f32; 277], count);
    }
    // Scaling by a power of two changes no rounding, so every row must have the digits of the plain formula.
    let powers: Vec<_> = (0..240).map(|at| 2f32.powi(at - 120)).collect();
    let row = vector(&[1.1f32, -0.7, 1.9, 0.3, 1.0], device)?;
    let norms = (vector(&powers, device)?.unsqueeze(1)? * &row).norm(2, 1, false)?;
    let plain = (&row * &row).sum(0, false)?.item::<f32>()?.sqrt();
    assert_same_bits(&norms.to_vec()?, &Vec::from_iter(powers.iter().map(|power| plain * power)), "norm");
    Ok(())
}

fn over_nothing(device: &Device) -> Outcome {
    let none = Tensor::zeros([2, 0], DType::F32, device)?;
    assert_eq!([none.sum(1, false)?.to_vec::<f32>()?, none.prod(1, false)?.to_vec()?], [[0.; 2], [1.; 2]]);
    assert_eq!([none.any(1, false)?.to_vec::<bool>()?, none.all(1, false)?.to_vec()?], [[false; 2], [true; 2]]);
    assert!(none.mean(1, false)?.to_vec::<f32>()?[0].is_nan() && none.var(1, 1, false)?.to_vec::<f32>()?[1].is_nan());
    assert_eq!(
        [none.amax(0, true)?.shape(), none.argmax(0, true)?.shape(), none.cumsum(1)?.shape()],
        [[1, 0], [1, 0], [2, 0]]
    );
    let scalar = Tensor::full((), 3i32, device)?;
    for (result, want) in [(scalar.sum(0, false)?, 3), (scalar.cumsum(-1)?, 3), (scalar.argmax((), true)?, 0)] {
        assert_eq!((result.rank(), result.to_vec::<i64>()?), (0, vec![want]));
    }
    Ok(())
}

/// The scan order, as `docs/numerics.md` words it. `own` is 1 if a running sum includes its own term.
fn scanned<T: Sample>(terms: &[T], own: usize) -> Vec<T> {
    let carries = if terms.len() > 32 {
        scanned(&Vec::from_iter(terms.chunks(32).map(left_to_right)), 0)
    } else {
        vec![T::default()]
    };
    (0..terms.len()).map(|at| carries[at / 32].plus(left_to_right(&terms[at / 32 * 32..at + own]))).collect()
}

fn check_cumsum<T: Sample>(storage: &[T], view: &Tensor, dim: usize) -> Outcome {
    let want: Vec<_> = terms_of(storage, view, &[dim])?.iter().flat_map(|terms| scanned(terms, 1)).collect();
    assert_same_bits(&view.cumsum(dim)?.movedim(dim, -1)?.to_vec()?, &want, (view, dim));
    Ok(())
}

fn running_sums(device: &Device) -> Outcome {
    let storage = random_values::<f32>(40_000, 6);
    let flat = vector(&storage, device)?;
    for len in [1, 32, 33, 1024, 1025, 33_000] {
        check_cumsum(&storage, &flat.narrow(0, 1, len)?, 0)?;
    }
    let x = flat.narrow(0, 0, 2 * 70 * 35)?.view([2, 70, 35])?;
    for view in [x.alias(), x.permute([2, 0, 1])?.slice(2, None, None, -1)?, x.narrow(1, 0, 1)?.expand([2, 40, 35])?] {
        (0..3).try_for_each(|dim| check_cumsum(&storage, &view, dim))?;
    }
    Ok(())
}
