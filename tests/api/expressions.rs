//! Tests of lazy, fused expressions.

use lockstride::{Backend, DType, Device, Expr, Tensor, f16};

use crate::{
    Outcome,
    support::{Float, assert_same_bits, random_values, special_values, vector},
};

crate::tests![
    fused_equals_unfused,
    nothing_is_rewritten,
    numbers_on_either_side,
    any_number_of_views,
    long_chains,
    heavy_functions,
    a_sum_over_all_pairs_needs_no_temporary,
    a_split_write_reads_first
];

fn fused_equals_unfused(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device) -> Outcome {
        let values = [special_values::<T>(), random_values(30, 1)].concat();
        let (x, y) = (vector(&values, device)?.unsqueeze(1)?, vector(&values, device)?);
        let fused = -((&x * &y + &x) / (&y - 0.1)).abs().sqrt().maximum(&x);
        let unfused = x.mul(&y)?.add(&x)?.div(y.sub(0.1)?)?.abs()?.sqrt()?.maximum(&x)?.neg()?;
        assert_same_bits(&fused.eval()?.to_vec::<T>()?, &unfused.to_vec()?, "elementwise");

        let ordinary = vector(&random_values::<T>(600, 2), device)?.view([100, 2, 3])?;
        let (corner, weights) = (ordinary.narrow(2, 0, 2)?, ordinary.as_strided([100, 1, 1], [5, 0, 0], 1)?);
        let unfused = corner.mul(&weights)?.sum(0, false)?;
        assert_same_bits(&(corner * weights).sum(0, false)?.to_vec::<T>()?, &unfused.to_vec()?, "inner products");
        Ok(())
    }
    check::<f32>(device)?;
    check::<f64>(device)?;
    check::<f16>(device)
}

/// Each of these is an identity of real numbers that some driver applies to floats.
#[allow(clippy::eq_op, reason = "`b - b` is not 0 for an infinity")]
fn nothing_is_rewritten(device: &Device) -> Outcome {
    fn check<T: Float>(device: &Device) -> Outcome {
        let values = [special_values::<T>(), random_values(10, 3)].concat();
        let (a, b) = (&vector(&values, device)?.unsqueeze(1)?, &vector(&values, device)?);
        let check = |expr: Expr, plain: fn(T, T) -> T| -> Outcome {
            let out = Tensor::zeros([values.len(); 2], T::DTYPE, device)?;
            out.assign(expr.clone())?;
            let want: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| plain(a, b))).collect();
            assert_same_bits(&out.to_vec()?, &want, expr);
            Ok(())
        };
        check((a + b) - a, |a, b| a.plus(b).minus(a))?;
        check(a * b + a * a, |a, b| a.times(b).plus(a.times(a)))?;
        check((a + 1.5) + 3.25, |a, _| a.plus(T::nearest(1.5)).plus(T::nearest(3.25)))?;
        check(a * 0.0 + (b - b), |a, b| a.times(T::default()).plus(b.minus(b)))?;
        check(a + 0.0, |a, _| a.plus(T::default()))?;
        check(a / 3.0, |a, _| a.over(T::nearest(3.)))?;
        check(a * b * 0.5 * 2.0, |a, b| a.times(b).times(T::nearest(0.5)).times(T::nearest(2.)))?;
        check(a.expr().to_dtype(DType::F32).to_dtype(T::DTYPE) * 1, |a, _| T::nearest((a.exact() as f32).into()))
    }
    let big = Tensor::full(1, 1e8f32, device)?;
    assert_eq!(((&big + 1) - &big).eval()?.to_vec::<f32>()?, [0.]);
    check::<f32>(device)?;
    check::<f64>(device)
}

fn numbers_on_either_side(device: &Device) -> Outcome {
    let x = vector(&[1f32, 4.], device)?;
    assert_eq!((1 - 2.0 / &x).eval()?.to_vec::<f32>()?, [-1., 0.5]);
    assert_eq!(x.gt(2)?.where_cond(Expr::from(7).to_dtype(DType::U8), 9)?.to_vec::<u8>()?, [9, 7]);
    assert_eq!(vector(&[1i64], device)?.add(i64::MAX - 1)?.to_vec::<i64>()?, [i64::MAX]);
    Ok(())
}

fn any_number_of_views(device: &Device) -> Outcome {
    let values = random_values::<f32>(40 * 5, 4);
    let rows = vector(&values, device)?.view([40, 5])?.split(1, 0)?;
    let (mut lazy, mut eager) = (rows[0].expr(), rows[0].alias());
    for (at, row) in rows.iter().enumerate() {
        (lazy, eager) = (lazy * row + at, eager.mul(row)?.add(at)?);
    }
    assert_eq!(lazy.clone().eval()?.digest()?, eager.digest()?);
    assert_eq!(lazy.clone().sum(1, false)?.digest()?, eager.sum(1, false)?.digest()?);
    assert_eq!(lazy.clone().cumsum(1)?.digest()?, eager.cumsum(1)?.digest()?);
    assert_eq!(lazy.softmax(1)?.digest()?, eager.softmax(1)?.digest()?);
    Ok(())
}

fn long_chains(device: &Device) -> Outcome {
    let values = random_values::<f32>(9, 5);
    let x = vector(&values, device)?;
    let want: Vec<_> = values.iter().map(|&x| (0..500).fold(x, |sum, _| sum + x)).collect();
    assert_same_bits(&(0..500).fold(x.expr(), |sum, _| sum + &x).eval()?.to_vec::<f32>()?, &want, "500 additions");

    // Without sharing, this would have 2^100 terms.
    let squared = (0..100).fold(Tensor::arange(4, DType::I64, device)?.expr(), |e, _| &e * &e + 1);
    let want = (0..4).map(|x| (0..100).fold(x, |e: i64, _| e.wrapping_mul(e).wrapping_add(1)));
    assert_eq!(squared.eval()?.to_vec::<i64>()?, want.collect::<Vec<_>>());

    // Building, printing, running and dropping it must not recurse.
    let depth = if device.backend() == Backend::Cpu { 100_000 } else { 2000 };
    let zero = Tensor::zeros(2, DType::I32, device)?;
    let deep = (0..depth).fold(zero.expr(), |sum, _| 1 + sum);
    assert_eq!(format!("{deep:?}").matches("Add").count(), depth as usize);
    assert_eq!(deep.eval()?.to_vec::<i32>()?, [depth; 2]);
    Ok(())
}

fn heavy_functions(device: &Device) -> Outcome {
    let (base, exponent) = (vector(&[0.5f64, 1.25, 3.0], device)?, vector(&[1.5f64, 0.75, -0.5], device)?);
    let lazy = (0..5).fold(base.expr(), |power, _| power.pow(&exponent));
    let eager = (0..5).try_fold(base.alias(), |power, _| power.pow(&exponent))?;
    assert_eq!(lazy.eval()?.digest()?, eager.digest()?);
    let angles = base.to_dtype(DType::F32)?;
    let eager = (0..17).try_fold(angles.alias(), |angle, _| angle.sin())?;
    assert_eq!((0..17).fold(angles.expr(), |angle, _| angle.sin()).eval()?.digest()?, eager.digest()?);
    Ok(())
}

/// Early and late parts both read the destination, in place and reversed.
fn a_split_write_reads_first(device: &Device) -> Outcome {
    let (x, others) = (Tensor::arange(6, DType::I64, device)?, Tensor::arange(120, DType::I64, device)?.split(6, 0)?);
    let mixed = |x: &Tensor| -> lockstride::Result<Expr> {
        let reversed = x.slice(0, None, None, -1)?;
        Ok(others.iter().fold(x * &reversed, |sum, other| sum * 3 + other + x) - reversed)
    };
    let want = mixed(&x.copy()?)?.eval()?;
    x.assign(mixed(&x)?)?;
    assert_eq!(x.to_vec::<i64>()?, want.to_vec::<i64>()?);
    let first = (0..20).fold(0, |sum, at| sum * 3 + 6 * at) - 5;
    assert_eq!(x.select(0, 0)?.item::<i64>()?, first);
    Ok(())
}

/// The terms would take 64 MiB, and have more divisions than wgpu usually puts in one kernel.
fn a_sum_over_all_pairs_needs_no_temporary(device: &Device) -> Outcome {
    // The simulator would take many minutes.
    if device.info().is_simulated {
        return Ok(());
    }
    let ones = Tensor::ones(4096, DType::F32, device)?;
    let terms = (0..7).fold(&ones * &ones.unsqueeze(1)?, |term, at| term / if at % 2 == 0 { 2.0 } else { 0.5 });
    let (sums, profile) = lockstride::profile::record(|| terms.sum(1, false))?;
    assert_eq!((sums.to_vec::<f32>()?, crate::profile::kernels(&profile)), (vec![2048.0; 4096], 2));
    Ok(())
}
