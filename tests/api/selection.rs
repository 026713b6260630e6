//! Tests the ops that pick elements: `topk`, `multinomial` and `searchsorted`.

use lockstride::{Backend, DType, Device, ErrorKind as Kind, Generator, Tensor};

use crate::{
    Outcome,
    common::Random,
    errors::refused,
    support::{special_values, vector},
};

crate::tests![topk_is_the_start_of_a_sort, multinomial_follows_its_weights, searchsorted_counts, refusals];

fn topk_is_the_start_of_a_sort(device: &Device) -> Outcome {
    let (special, mut random) = (special_values::<f32>(), Random(1));
    // The first row has many ties, the second a few special values, and the third its greatest elements at the end.
    let value = |at: usize| match at % 3 {
        0 => random.below(9) as f32,
        1 if random.below(40) == 0 => special[random.below(special.len())],
        1 => random.real() as f32,
        _ => at as f32,
    };
    let x = Tensor::from_slice(&Vec::from_iter((0..3 * 2051).map(value)), [2051, 3], device)?;
    for largest in [false, true] {
        let (values, indices) = x.sort(0, largest)?;
        for k in [0, 1, 50, 2051] {
            let (got, places) = x.topk(k, 0, largest)?;
            assert_eq!(places.to_vec::<i64>()?, indices.narrow(0, 0, k)?.to_vec::<i64>()?, "{k}, {largest}");
            assert_eq!(got.digest()?, values.narrow(0, 0, k)?.digest()?);
        }
    }
    Ok(())
}

fn multinomial_follows_its_weights(device: &Device) -> Outcome {
    // Every 32nd weight is 0, which is where a running sum of floats would move by a rounding.
    let (count, generator) = (if device.backend() == Backend::Cpu { 400_000 } else { 4000 }, &mut Generator::new(1));
    let weights =
        Vec::from_iter((0..96).map(|at| if at % 32 == 0 || at == 95 { 0.0 } else { 0.1 * (1 + at % 3) as f32 }));
    let (x, total) = (vector(&weights, device)?, f64::from(weights.iter().sum::<f32>()));
    let firsts = x.expand([count / 10, 96])?.multinomial(1, false, generator)?;
    for drawn in [x.multinomial(count, true, generator)?, firsts] {
        let mut counts = [0.0; 96];
        drawn.to_vec::<i64>()?.into_iter().for_each(|index| counts[index as usize] += 1.0);
        let expected = weights.iter().map(|&weight| f64::from(weight) / total * drawn.numel() as f64);
        let deviation = |(got, want): (f64, f64)| if got == want { 0.0 } else { (got - want).powi(2) / want };
        // With 91 degrees of freedom, Pearson's statistic passes 139 once in a thousand times. A drawn 0 makes it infinite.
        assert!(counts.into_iter().zip(expected).map(deviation).sum::<f64>() < 139.0);
    }
    let extremes = vector(&[0., f32::MAX, 1e-45, 0., f32::MAX], device)?;
    assert_eq!(extremes.multinomial(3, false, generator)?.sort(0, false)?.0.to_vec::<i64>()?, [1, 2, 4]);
    assert_eq!(extremes.multinomial(99, true, generator)?.unique()?.to_vec::<i64>()?, [1, 4]);
    Ok(())
}

fn searchsorted_counts(device: &Device) -> Outcome {
    let (mut random, sought) = (Random(1), Vec::from_iter(-1..22));
    for len in [0, 1, 2, 7, 8, 9, 100] {
        let mut sorted = Vec::from_iter((0..len).map(|_| random.below(20) as i32));
        sorted.sort_unstable();
        for right in [false, true] {
            let want = sought.iter().map(|&value| sorted.partition_point(|&own| own < value + i32::from(right)) as i64);
            assert_eq!(
                vector(&sorted, device)?.searchsorted(&vector(&sought, device)?, right)?.to_vec::<i64>()?,
                Vec::from_iter(want)
            );
        }
    }
    Ok(())
}

fn refusals(device: &Device) -> Outcome {
    let (x, generator) = (vector(&[1f32, 0., -2.], device)?, &mut Generator::new(1));
    refused(x.topk(4, 0, true), Kind::Argument, "topk", "4 elements");
    refused(x.multinomial(1, true, generator), Kind::Argument, "multinomial", "-2.0, at [2]");
    refused(x.abs()?.multinomial(3, false, generator), Kind::Argument, "multinomial", "too few positive");
    assert_eq!(*generator, Generator::new(1), "a refused call draws nothing");
    refused(x.index(&[&vector(&[-4], device)?]), Kind::Index, "index", "index -4");
    refused(x.index(&[&Tensor::ones(2, DType::Bool, device)?]), Kind::Shape, "index", "mask of shape [2]");
    refused(x.index_put_(&[&vector(&[0, 3], device)?], 9, false), Kind::Index, "index_put_", "index 3");
    assert_eq!(x.to_vec::<f32>()?, [1., 0., -2.]);
    Ok(())
}
