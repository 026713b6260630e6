//! Fused expressions.

use lockstride::{DType, Device, ErrorKind as Kind, Expr, Tensor, f16};

use crate::{
    Outcome,
    errors::refused,
    support::{Float, assert_same_bits, random_values, special_values, vector},
};

crate::tests![fused_equals_unfused, nothing_is_rewritten, numbers_on_either_side, limits];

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

fn limits(device: &Device) -> Outcome {
    let x = Tensor::arange(8, DType::I32, device)?;
    let sum_of =
        |views: usize| (1..views).try_fold(x.select(0, 0)?.expr(), |sum, at| x.select(0, at).map(|view| sum + view));
    assert_eq!(sum_of(6)?.eval()?.to_vec::<i32>()?, [15]);
    refused(sum_of(7)?.eval(), Kind::Limit, "eval", "reads 7 tensors, and the limit is 6");
    let counted = |numbers: i32| (0..numbers).fold(x.expr(), |sum, number| sum + number);
    assert_eq!(counted(32).amax(0, false)?.to_vec::<i32>()?, [503]);
    refused(counted(33).eval(), Kind::Limit, "eval", "33 scalars");
    refused((0..600).fold(x.expr(), |sum, _| sum + &x).eval(), Kind::Limit, "eval", "the limit is 512");
    refused((0..100_000).fold(x.expr(), |sum, _| sum.clone() + sum).eval(), Kind::Limit, "eval", "4096 terms");
    Ok(())
}
