//! Tests that dense products follow the summation order of `docs/numerics.md` in every layout.

use lockstride::{DType, Device, ErrorKind, MatmulOptions, Tensor, copies, f16};

use crate::{
    Outcome,
    common::Random,
    errors::refused,
    support::{
        Float, Sample, assert_same_bits, each_dtype, gather, left_to_right, random_values, special_values, sum, vector,
    },
};

crate::tests![
    sizes_around_every_edge,
    every_layout,
    tiny_and_non_finite_values,
    small_dtypes,
    vectors_and_batches,
    into_a_view,
    fused_terms_round_once,
    fused_sums_keep_the_order,
    a_sparse_factor_is_not_fused
];

const FUSED: MatmulOptions = MatmulOptions::new().fused(true);

/// The dense order, as `docs/numerics.md` words it.
fn dense_sum<T: Sample>(terms: &[T]) -> T {
    sum(&Vec::from_iter(
        terms.chunks(4096).map(|chunk| left_to_right(&Vec::from_iter(chunk.chunks(64).map(left_to_right)))),
    ))
}

/// Both are `[B, ., .]` views of `storage`.
fn check<T: Sample>(storage: &[T], a: &Tensor, b: &Tensor) -> Outcome {
    let (m, k, n) = (a.shape()[1], a.shape()[2], b.shape()[2]);
    let (rows, columns) = (gather(storage, a), gather(storage, &b.transpose(1, 2)?));
    let mut want = Vec::new();
    for (at, row) in rows.chunks(k).enumerate() {
        for column in columns[at / m * n * k..].chunks(k).take(n) {
            want.push(dense_sum(&Vec::from_iter(row.iter().zip(column).map(|(&a, &b)| a.times(b)))));
        }
    }
    assert_same_bits(&a.bmm(b)?.to_vec()?, &want, (a, b));
    Ok(())
}

fn check_sizes<T: Sample>(storage: &[T], device: &Device, sizes: &[[usize; 3]]) -> Outcome {
    let flat = vector(storage, device)?;
    sizes.iter().try_for_each(|&[m, k, n]| {
        check(storage, &flat.as_strided([1, m, k], [0, k, 1], 0)?, &flat.as_strided([1, k, n], [0, n, 1], 5)?)
    })
}

fn sizes_around_every_edge(device: &Device) -> Outcome {
    let sizes = [
        [1, 1, 1],
        [3, 63, 5],
        [4, 64, 4],
        [7, 65, 29],
        [16, 17, 16],
        [65, 130, 63],
        [97, 3, 257],
        [5, 4096, 2],
        [2, 4097, 3],
        [1, 140_000, 1],
    ];
    check_sizes(&random_values::<f32>(140_005, 1), device, &sizes)
}

fn every_layout(device: &Device) -> Outcome {
    fn layouts<T: Sample>(device: &Device) -> Outcome {
        let storage = random_values::<T>(3000, 2);
        let flat = vector(&storage, device)?;
        for side in [5, 18] {
            let views = [
                flat.as_strided([2, side, side], [700, side + 1, 1], 1)?,
                flat.as_strided([2, side, side], [0, 1, side], 2)?,
                flat.as_strided([2, side, side], [1, 0, 3], 3)?.slice(2, None, None, -1)?,
            ];
            views.iter().try_for_each(|a| views.iter().try_for_each(|b| check(&storage, a, b)))?;
        }
        Ok(())
    }
    each_dtype!(layouts(device))
}

/// 4,096 terms are the most that one thread takes, here with every sum done a second time on a guarded device.
fn tiny_and_non_finite_values(device: &Device) -> Outcome {
    fn scaled<T: Float>(device: &Device, scale: f64) -> Outcome {
        let mut storage: Vec<_> =
            random_values::<f64>(17_000, 3).into_iter().map(|value| T::nearest(value * scale)).collect();
        check_sizes(&storage, device, &[[4, 4096, 4], [17, 70, 18]])?;
        (storage[3], storage[100], storage[200]) =
            (T::nearest(f64::INFINITY), T::nearest(f64::NAN), T::nearest(1. / scale));
        check_sizes(&storage, device, &[[3, 70, 2], [17, 20, 18]])
    }
    scaled::<f32>(device, 1e-22)?;
    scaled::<f64>(device, 1e-157)
}

fn small_dtypes(device: &Device) -> Outcome {
    check_sizes(&random_values::<u8>(700, 4), device, &[[3, 9, 5], [17, 20, 19]])?;
    let halves = vector(&random_values::<f16>(5000, 5), device)?.mul(0.01)?;
    for (a, b) in [(halves.view([50, 100])?, halves.view([100, 50])?), (halves.alias(), halves.alias())] {
        let through_f32 = a.to_dtype(DType::F32)?.matmul(&b.to_dtype(DType::F32)?)?.to_dtype(DType::F16)?;
        assert_same_bits(&a.matmul(&b)?.to_vec::<f16>()?, &through_f32.to_vec()?, "f16");
    }
    Ok(())
}

fn vectors_and_batches(device: &Device) -> Outcome {
    let x = Tensor::arange(8, DType::I32, device)?.view([2, 2, 2])?;
    let v = vector(&[1, 10], device)?;
    for (a, b, shape, want) in [
        (&v, &v, &[][..], &[101][..]),
        (&x, &v, &[2, 2], &[10, 32, 54, 76]),
        (&v, &x, &[2, 2], &[20, 31, 64, 75]),
        (
            &x.view([2, 2, 1, 1, 2])?.narrow(1, 0, 1)?,
            &x.view([4, 2, 1])?,
            &[2, 1, 4, 1, 1],
            &[1, 3, 5, 7, 5, 23, 41, 59],
        ),
        (&x.narrow(2, 0, 0)?, &x.narrow(1, 0, 0)?, &[2, 2, 2], &[0; 8]),
        (&x.narrow(1, 0, 0)?, &x, &[2, 0, 2], &[]),
    ] {
        let out = a.matmul(b)?;
        assert_eq!((out.shape(), &out.to_vec::<i32>()?[..]), (shape, want));
    }
    let storage = random_values::<f32>(65_536 * 12, 6);
    let many = vector(&storage, device)?.view([65_536, 3, 4])?;
    check(&storage, &many, &many.narrow(1, 1, 1)?.transpose(1, 2)?)
}

fn into_a_view(device: &Device) -> Outcome {
    let flat = vector(&random_values::<f32>(20_000, 7), device)?;
    for k in [0, 9, 4097] {
        let (a, b) = (flat.as_strided([2, 17, k], [7, 3, 1], 0)?, flat.as_strided([k, 18], [2, 5], 1)?);
        let table = Tensor::ones([18, 17, 2, 2], DType::F32, device)?;
        let out = table.select(3, 1)?.permute([2, 1, 0])?.slice(1, None, None, -1)?;
        copies::forbid(|| a.matmul_into(&b, &out))?;
        assert_same_bits(&out.to_vec::<f32>()?, &a.matmul(&b)?.to_vec()?, k);
        assert_eq!(table.select(3, 0)?.to_vec::<f32>()?, [1.; 18 * 17 * 2]);
    }

    let x = Tensor::arange(4, DType::I32, device)?.view([2, 2])?;
    refused(x.matmul_into(&x, &x.select(0, 0)?), ErrorKind::Shape, "matmul_into", "`out` has [2]");
    refused(x.matmul_into(&x, &x.to_dtype(DType::I64)?), ErrorKind::DType, "matmul_into", "i64");
    refused(x.matmul_into(&x, &x.select(0, 0)?.expand([2, 2])?), ErrorKind::Overlap, "matmul_into", "share");
    refused(copies::forbid(|| x.matmul_into(&x, &x)), ErrorKind::Copy, "matmul_into", "overlap");
    x.matmul_into(&x, &x)?;
    assert_eq!(x.to_vec::<i32>()?, [2, 3, 6, 11]);
    Ok(())
}

/// `[c, a] · [1, b]` is `fma(a, b, c)`: for special values, for any bits, and for sums that nearly cancel.
fn fused_terms_round_once(device: &Device) -> Outcome {
    fn triples<T: Float>(device: &Device, fma: fn(T, T, T) -> T) -> Outcome {
        let (special, mut random, mut all) = (special_values::<T>(), Random(7), Vec::new());
        for _ in 0..4000 {
            let [a, b, c] = [(); 3].map(|()| T::from_bits(random.bits()));
            let [x, y, z] = [(); 3].map(|()| T::random(&mut random));
            let near = |a: T, b: T, off: u64| T::from_bits(T::nearest(-a.times(b).exact()).bits() ^ off);
            all.extend([[a, b, c], [x, y, z], [a, y, c], [a, b, near(a, b, 0)], [x, y, near(x, y, c.bits() % 8)]]);
            all.extend([[(); 3].map(|()| special[random.below(special.len())]), [x, y, T::from_bits(c.bits() >> 6)]]);
        }
        let (zero, one) = (T::nearest(0.), T::nearest(1.));
        let left = vector(&Vec::from_iter(all.iter().flat_map(|&[a, _, c]| [c, a])), device)?.view([-1, 1, 2])?;
        let right = vector(&Vec::from_iter(all.iter().flat_map(|&[_, b, _]| [one, b])), device)?.view([-1, 2, 1])?;
        let want = Vec::from_iter(all.iter().map(|&[a, b, c]| zero.plus(fma(a, b, zero.plus(c)))));
        assert_same_bits(&left.bmm_with(&right, FUSED)?.to_vec()?, &want, T::DTYPE);
        Ok(())
    }
    triples(device, f32::mul_add)?;
    triples(device, f64::mul_add)
}

fn fused_sums_keep_the_order(device: &Device) -> Outcome {
    let storage = random_values::<f32>(30_000, 8);
    let flat = vector(&storage, device)?;
    for [m, k, n] in [[17, 130, 19], [1, 9000, 2]] {
        let (a, b) = (flat.as_strided([m, k], [k, 1], 0)?, flat.as_strided([k, n], [1, k], 5)?);
        let want = Vec::from_iter((0..m * n).map(|at| {
            let pairs = Vec::from_iter(storage[at / n * k..].iter().zip(&storage[5 + at % n * k..]).take(k));
            let block = |pairs: &[(&f32, &f32)]| pairs.iter().fold(0., |sum, (a, b)| a.mul_add(**b, sum));
            sum(&Vec::from_iter(
                pairs.chunks(4096).map(|chunk| left_to_right(&Vec::from_iter(chunk.chunks(64).map(block)))),
            ))
        }));
        assert_same_bits(&a.matmul_with(&b, FUSED)?.to_vec()?, &want, (m, k, n));
        assert_ne!(a.matmul(&b)?.to_vec::<f32>()?, want);
        let out = Tensor::zeros([n, m], DType::F32, device)?.t()?;
        a.matmul_into_with(&b, &out, FUSED)?;
        assert_same_bits(&out.to_vec()?, &want, "into a view");
    }
    Ok(())
}

fn a_sparse_factor_is_not_fused(device: &Device) -> Outcome {
    let x = Tensor::ones([2, 2], DType::F32, device)?;
    refused(x.matmul_with(&x.to_sparse()?, FUSED), ErrorKind::Unsupported, "matmul_with", "fused");
    assert_eq!(x.matmul_with(&x.to_sparse()?, MatmulOptions::new())?.to_vec::<f32>()?, [2.; 4]);
    Ok(())
}
