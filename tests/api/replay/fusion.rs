//! Tests that a recording fuses elementwise ops where it may, and only there.

use lockstride::{DType, Device, Generator, Result, Scalar, Tensor, profile};

use crate::{Outcome, support::vector};

crate::tests![chains_become_few_kernels, a_result_that_is_needed_is_stored, random_programs];

/// Checks that a replay on new input gives what the closure does, and returns how many kernels it runs.
fn replayed_kernels(x: &Tensor, body: impl Fn(&Tensor) -> Result<Vec<Tensor>>) -> Result<u64> {
    let (input, eager_input) = (x.zeros_like()?, x.copy()?);
    let mut recording = x.device().capture(|| body(&input))?;
    input.copy_(x)?;
    let ((), profile) = profile::record(|| recording.replay().map(drop))?;
    input.copy_(x)?;
    let digests =
        |results: &[Tensor], input| results.iter().chain([input]).map(Tensor::digest).collect::<Result<Vec<_>>>();
    assert_eq!(digests(recording.replay()?, &input)?, digests(&body(&eager_input)?, &eager_input)?);
    Ok(crate::profile::kernels(&profile))
}

fn chains_become_few_kernels(device: &Device) -> Outcome {
    let x = vector(&[0.1f32, -7.0, f32::NAN, 1e-40], device)?;
    assert_eq!(replayed_kernels(&x, |x| Ok(vec![x.mul(0.3)?.add(x)?.to_dtype(DType::F16)?.abs()?]))?, 1);
    assert_eq!(replayed_kernels(&x, |x| x.add_(1).and_then(|()| x.mul_(3)).map(|()| vec![]))?, 1);
    // The sum takes the memory of the first temporary, which does not keep that alive.
    let summed = |x: &Tensor| {
        let scaled = x.add(1)?.mul(3)?;
        Ok(vec![scaled.unsqueeze(0)?.expand([2, 4])?.sum(0, false)?])
    };
    assert_eq!(replayed_kernels(&x, summed)?, 2);
    let whole = vector(&[1, 2, 3], device)?;
    let long = replayed_kernels(&whole, |x| Ok(vec![(0..150).try_fold(x.alias(), |sum, _| sum.add(x))?]))?;
    assert!((3..=4).contains(&long), "{long}");

    let (first, second) = (Scalar::new(1), Scalar::new(1));
    let mut recording = device.capture(|| whole.add(&first)?.mul(2)?.sub(&second))?;
    first.set(10).and(second.set(3))?;
    assert_eq!(recording.replay()?.to_vec::<i32>()?, [19, 21, 23]);
    Ok(())
}

fn a_result_that_is_needed_is_stored(device: &Device) -> Outcome {
    let x = Tensor::arange(4, DType::I32, device)?.view([2, 2])?;
    let kernels = |body: fn(&Tensor) -> Result<Vec<Tensor>>| replayed_kernels(&x, body);
    assert_eq!(kernels(|x| x.add(1).and_then(|output| Ok(vec![output.neg()?, output])))?, 2);
    assert_eq!(kernels(|x| x.add(1).and_then(|twice| Ok(vec![twice.neg()?, twice.mul(2)?])))?, 3);
    assert_eq!(kernels(|x| x.add(1).and_then(|both_ways| Ok(vec![both_ways.add(both_ways.t()?)?])))?, 2);
    assert_eq!(kernels(|x| x.add_(1).and_then(|()| Ok(vec![x.neg()?])))?, 2);
    // As one op, this would read elements that it has already written.
    assert_eq!(kernels(|x| x.assign(x.add(x.t()?)?.mul(3)?).map(|()| vec![]))?, 2);
    Ok(())
}

/// Programs of elementwise ops, writes and sums over a few variables, which reuse each other's memory in many ways.
fn random_programs(device: &Device) -> Outcome {
    let programs = if device.backend() == lockstride::Backend::Cpu { 2000 } else { 12 };
    let cpu = Device::new(lockstride::Backend::Cpu)?;
    let choices =
        Tensor::randint(0, 72, [programs, 8, 3], DType::I32, &mut Generator::new(5), &cpu)?.to_vec::<i32>()?;
    let x = Tensor::arange(9, DType::I32, device)?.view([3, 3])?;
    for program in choices.chunks(24) {
        replayed_kernels(&x, |x| {
            let (mut values, mut last) = (vec![x.alias(), x.neg()?, x.add(5)?], 2);
            for step in program.chunks(3) {
                let (other, target) = (values[step[1] as usize % 3].alias(), step[2] as usize % 3);
                let value = values[last].alias();
                values[target] = match step[0] % 8 {
                    0 | 1 => value.add(other)?,
                    2 => value.mul(3)?,
                    3 => value.sub(other.t()?)?,
                    4 => value.add_(other).map(|()| value)?,
                    5 => other.t()?.assign(value).map(|()| other)?,
                    6 => value.to_dtype(DType::F32)?.mul(0.5)?.to_dtype(DType::I32)?,
                    _ => value.add(other.amax(0, true)?)?,
                };
                last = target;
            }
            values.truncate(1 + program[0] as usize % 3);
            Ok(values)
        })?;
    }
    Ok(())
}
