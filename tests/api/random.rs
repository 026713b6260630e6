//! Tests of seeded random numbers.

use lockstride::{Backend, DType, Device, ErrorKind as Kind, Generator, Result, Tensor};

use crate::{Outcome, errors::refused};

crate::tests![
    the_first_number_is_philoxs,
    every_backend_and_layout_agrees,
    values_are_uniform_and_in_range,
    a_failed_call_draws_nothing
];

/// With a counter and key of 0, the published answer's high words are 0x9b00dbd8 and 0xbc57ac4c.
fn the_first_number_is_philoxs(device: &Device) -> Outcome {
    let first = |dtype| Tensor::rand(1, dtype, &mut Generator::new(0), device)?.to_dtype(DType::F64)?.to_vec::<f64>();
    assert_eq!(first(DType::F32)?, [f64::from(0x9b00db) / 2f64.powi(24)]);
    assert_eq!(first(DType::F64)?, [(0x9b00dbd8_bc57ac4cu64 >> 11) as f64 / 2f64.powi(53)]);
    let word = Tensor::randint(0, 1i64 << 32, 1, DType::I64, &mut Generator::new(0), device)?;
    assert_eq!(word.to_vec::<i64>()?, [0x9b00dbd8]);
    Ok(())
}

fn every_backend_and_layout_agrees(device: &Device) -> Outcome {
    let draws = |device: &Device, strided: bool| -> Result<Vec<Vec<f64>>> {
        let mut generator = Generator::new(u64::MAX - 5);
        let draw = |&dtype: &DType| {
            let mut x = Tensor::zeros([40, 33], dtype, device)?;
            if strided {
                x = Tensor::zeros([33, 81], dtype, device)?.slice(1, -2, None, -2)?.transpose(0, 1)?;
            }
            if dtype.is_float() {
                x.uniform_(-3., 0.7, &mut generator)?
            } else {
                x.random_(0, 2, &mut generator)?
            }
            x.to_dtype(DType::F64)?.to_vec()
        };
        DType::ALL.iter().map(draw).collect()
    };
    let want = draws(&Device::new(Backend::Cpu)?, false)?;
    assert!(want[0] != want[1], "each call draws anew");
    assert!(draws(device, true)? == want);
    Ok(())
}

fn values_are_uniform_and_in_range(device: &Device) -> Outcome {
    let mut generator = Generator::new(1);
    let dice = Tensor::randint(-2, 4, 12_000, DType::I32, &mut generator, device)?.to_vec::<i32>()?;
    let counts = Vec::from_iter((-2..4).map(|face| dice.iter().filter(|&&value| value == face).count()));
    assert!(
        counts.iter().sum::<usize>() == 12_000 && counts.iter().all(|count| count.abs_diff(2000) < 200),
        "{counts:?}"
    );

    let wide = Tensor::randint(i64::MIN, i64::MAX, 1000, DType::I64, &mut generator, device)?.to_vec::<i64>()?;
    assert!(wide.iter().filter(|&&value| value < 0).count().abs_diff(500) < 80);

    // bf16 has only 256 and 258 here, and half of the values round to the end that is left out.
    let coarse = Tensor::zeros(1000, DType::BF16, device)?;
    coarse.uniform_(256., 258., &mut generator)?;
    assert_eq!(coarse.eq(256)?.all(0, false)?.to_vec::<bool>()?, [true]);
    Ok(())
}

fn a_failed_call_draws_nothing(device: &Device) -> Outcome {
    let (mut generator, x) = (Generator::new(1), Tensor::zeros(3, DType::F32, device)?);
    refused(Tensor::rand(1, DType::I32, &mut generator, device), Kind::DType, "rand", "`randint`");
    refused(Tensor::randint(0, 257, 1, DType::U8, &mut generator, device), Kind::Argument, "randint", "[0, 257)");
    refused(Tensor::randint(3, 3, 1, DType::I64, &mut generator, device), Kind::Argument, "randint", "[3, 3)");
    refused(x.random_(0, 2, &mut generator), Kind::DType, "random_", "`uniform_`");
    refused(x.uniform_(0., 1e39, &mut generator), Kind::Argument, "uniform_", "1e39");
    refused(x.expand([2, 3])?.uniform_(0., 1., &mut generator), Kind::Overlap, "uniform_", "share");
    assert_eq!(generator, Generator::new(1));
    Ok(())
}
