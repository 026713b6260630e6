//! Tests the accessors and the `exact_` helpers of custom kernels, bit for bit.

use lockstride::{Element, bf16, f16, kernel::exact};

use super::*;
use crate::support::{Float, assert_same_bits, random_values, special_values};

/// Every other element of `y` comes from `x`, and the last is the scalar.
fn moved<T: Element + lockstride::kernel::Argument>(values: &[T], device: &Device) -> Result<Vec<T>> {
    let builder = Kernel::builder("shift").scalar("last", T::DTYPE).input("x", T::DTYPE, 1).output("y", T::DTYPE, 1);
    let builder = builder.cpu(|work| {
        let (last, x, y) = (work.scalar::<T>("last")?, work.input("x")?, work.output("y")?);
        work.ids().for_each(|[i, ..]| y.set([i], if i < x.size(0) { x.get([i]) } else { last }));
        Ok(())
    });
    let kernel = with_bodies(
        builder,
        "if id.x < x_size(0) { y_set(id.x, x_get(id.x)); } else { y_set(id.x, last); }",
        "y.set(id.x, id.x < x.size(0) ? x.get(id.x) : last);",
    )?;
    let (x, y) =
        (vector(values, device)?.narrow(0, 0, values.len() - 1)?, vector(&vec![values[0]; values.len() + 1], device)?);
    kernel.launch(values.len(), &[&values[values.len() - 1], &x, &y.slice(0, 1, None, 1)?])?;
    Ok(y.to_vec()?.split_off(1))
}

pub(super) fn every_dtype_moves_exactly(device: &Device) -> Outcome {
    macro_rules! each {
        ($($float:ty),+; $($integer:ty),+) => {
            $(
                let values = [special_values::<$float>(), random_values(5, 1)].concat();
                let canonical: Vec<_> = values.iter().map(|&x| if x.is_nan() { <$float>::nearest(f64::NAN) } else { x }).collect();
                assert_same_bits(&moved(&values, device)?, &canonical, stringify!($float));
            )+
            $(assert_eq!(moved(&random_values::<$integer>(301, 2), device)?, random_values::<$integer>(301, 2));)+
        };
    }
    each!(f16, bf16, f32, f64; u8, i8, u16, i16, u32, i32, u64, i64);
    let flags = [true, false, false, true, true, false, true];
    assert_eq!(moved(&flags, device)?, flags);
    Ok(())
}

fn helpers<T: Float + exact::Float>(names: &[&'static str], device: &Device) -> Outcome {
    let specials = special_values::<T>();
    let pairs = specials.iter().flat_map(|&a| specials.iter().step_by(5).map(move |&b| [a, b]));
    let values: Vec<_> = pairs.flatten().chain(random_values(200, 7)).collect();
    let (x, y) =
        (vector(&values, device)?.view((-1, 2))?, Tensor::zeros([names.len(), values.len() / 2], T::DTYPE, device)?);
    let (a, b) = (x.select(1, 0)?, x.select(1, 1)?);

    let own = names.to_vec();
    let builder = Kernel::builder("helpers").input("a", T::DTYPE, 1).input("b", T::DTYPE, 1).output("y", T::DTYPE, 2);
    let builder = builder.cpu(move |work| {
        let (a, b, y) = (work.input::<T, 1>("a")?, work.input::<T, 1>("b")?, work.output::<T, 2>("y")?);
        for ([i, ..], (row, &name)) in work.ids().flat_map(|id| own.iter().enumerate().map(move |name| (id, name))) {
            let (a, b) = (a.get([i]), b.get([i]));
            let value = match name {
                "add" => a.plus(b),
                "mul" => a.times(b),
                "div" => a.over(b),
                "minimum" => exact::minimum(a, b),
                "pow" => exact::pow(a, b),
                _ => exact::tanh(a),
            };
            y.set([row, i], value);
        }
        Ok(())
    });
    let body = |dot: char| {
        let line = |(row, name): (usize, &&str)| {
            let second = if *name == "tanh" { String::new() } else { format!(", b{dot}get(id.x)") };
            format!("y{dot}set({row}, id.x, exact_{name}_{}(a{dot}get(id.x){second}));\n", T::DTYPE)
        };
        names.iter().enumerate().map(line).collect::<String>()
    };
    with_bodies(builder, &body('_'), &body('.'))?.launch(a.numel(), &[&a, &b, &y])?;

    let cpu = Device::new(Backend::Cpu)?;
    let (a, b) = (a.to_device(&cpu)?, b.to_device(&cpu)?);
    for (row, &name) in names.iter().enumerate() {
        let want = match name {
            "add" => a.add(&b),
            "mul" => a.mul(&b),
            "div" => a.div(&b),
            "minimum" => a.minimum(&b),
            "pow" => a.pow(&b),
            _ => a.tanh(),
        };
        assert_same_bits::<T>(&y.select(0, row)?.to_vec()?, &want?.to_vec()?, (name, T::DTYPE));
    }
    Ok(())
}

pub(super) fn helpers_have_the_bits_of_ops(device: &Device) -> Outcome {
    helpers::<f32>(&["add", "mul", "div", "minimum", "tanh", "pow"], device)?;
    helpers::<f64>(&["add", "mul", "div", "minimum", "tanh"], device)?;

    // Literals must not let a compiler fold or reorder, and a comparison gives a bool.
    let builder = Kernel::builder("mixed").input("x", DType::F32, 0).output("y", DType::I64, 1).cpu(|work| {
        let (x, y) = (work.input::<f32, 0>("x")?.get([]), work.output::<i64, 1>("y")?);
        y.set([0], ((x + 1.0) - x) as i64);
        y.set([1], if x < 2e8 { (f64::from(x) * f64::from(x)) as i64 } else { 0 });
        Ok(())
    });
    let body = "y.set(0, exact_f32_to_i64(exact_sub_f32(exact_add_f32(x.get(), 1.0), x.get())));
        if (exact_lt_f32(x.get(), 2e8)) {
            y.set(1, exact_f64_to_i64(exact_mul_f64(exact_f32_to_f64(x.get()), exact_f32_to_f64(x.get()))));
        }";
    let y = vector(&[-1i64; 2], device)?;
    let kernel = with_bodies(builder, &body.replace(".get", "_get").replace(".set", "_set"), body)?;
    kernel.launch((), &[&Tensor::full((), 1e8f32, device)?, &y])?;
    assert_eq!(y.to_vec::<i64>()?, [0, 10i64.pow(16)]);
    Ok(())
}
