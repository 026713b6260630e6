//! Tests the `generate` example's model, with small random weights.

#[path = "../../examples/generate/model.rs"]
mod model;

use lockstride::{Backend, DType, Device, Generator, Result, Tensor};

use self::model::{Gpt2, HEAD, shapes};
use crate::Outcome;

crate::tests![a_sample_is_the_same_on_any_device_and_in_any_batch];

fn random_model(device: &Device) -> Result<Gpt2> {
    let (cpu, mut generator) = (Device::new(Backend::Cpu)?, Generator::new(1));
    let weight = |(name, shape): (String, Vec<usize>)| {
        Ok((name, Tensor::randn(shape, DType::F32, &mut generator, &cpu)?.mul(0.3)?.to_device(device)?))
    };
    Ok(Gpt2 { weights: shapes([2, 2 * HEAD, 300, 16]).into_iter().map(weight).collect::<Result<_>>()? })
}

fn a_sample_is_the_same_on_any_device_and_in_any_batch(device: &Device) -> Outcome {
    let (on_the_cpu, model) = (random_model(&Device::new(Backend::Cpu)?)?, random_model(device)?);
    let sample = |model: &Gpt2, prompts: &[Vec<i64>], row: usize| {
        let (tokens, logits) = model.generate(prompts, 3, Some(7))?;
        Result::<_>::Ok((tokens.select(0, row)?.to_vec::<i64>()?, logits.select(0, row)?.digest()?))
    };
    let (prompt, alike, longer) = (vec![5, 299], vec![17, 0], vec![1, 2, 3, 4, 5]);
    let want = sample(&on_the_cpu, std::slice::from_ref(&prompt), 0)?;
    assert_eq!(sample(&model, std::slice::from_ref(&prompt), 0)?, want, "alone");
    assert_eq!(sample(&model, &[prompt.clone(), alike.clone()], 0)?, want, "in a batch");
    assert_eq!(sample(&model, &[longer, prompt.clone()], 1)?, want, "padded on the left");
    assert_ne!(sample(&on_the_cpu, &[alike], 0)?.1, want.1);

    // A prompt that ends with the first two new tokens needs no cache to reach the third.
    let (_, stepwise) = on_the_cpu.generate(std::slice::from_ref(&prompt), 3, Some(7))?;
    let (_, at_once) = model.generate(&[[&prompt[..], &want.0[..2]].concat()], 1, None)?;
    assert_eq!(at_once.digest()?, stepwise.narrow(1, 2, 1)?.digest()?);
    Ok(())
}
