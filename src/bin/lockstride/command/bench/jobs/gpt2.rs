//! The GPT-2 of the `generate` example: a prompt, and one step of decoding with a cache of keys and values.

#[path = "../../../../../../examples/generate/model.rs"]
#[allow(dead_code, reason = "only a step is timed")]
mod model;

use std::path::Path;

use lockstride::{DType, Result, Tensor, io};

use self::model::{Gpt2, HEAD, shapes};
use super::{beside_f64, take};
use crate::command::Fatal;
use crate::command::bench::workload::{Inputs, Problem};

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Prompt,
    Token,
}

/// Without a file, the model has random weights and the sizes of distilgpt2.
pub fn problem(file: Option<&Path>, small: bool, batch: usize, work: Work) -> Result<Problem, Fatal> {
    let mut random = Inputs::new()?;
    let mut sizes = if small { [1, 2 * HEAD, 50, 16] } else { [6, 768, 50_257, 1024] };
    let mut inputs = Vec::new();
    if let Some(file) = file {
        let arrays = io::load_all(file, &random.cpu)?;
        let words = take(&arrays, file, "wte.weight", &[None; 2])?;
        let positions = take(&arrays, file, "wpe.weight", &[None; 2])?;
        let layers = arrays.iter().filter(|(name, _)| name.ends_with(".ln_1.weight")).count();
        sizes = [layers, words.shape()[1], words.shape()[0], positions.shape()[0]];
        if !sizes[1].is_multiple_of(HEAD) {
            return Err(format!("{} has the width {}, which is no multiple of {HEAD}", file.display(), sizes[1]).into());
        }
        for (name, shape) in shapes(sizes) {
            let weight = take(&arrays, file, &name, &Vec::from_iter(shape.into_iter().map(Some)))?;
            inputs.push((name, weight.to_dtype(DType::F32)?));
        }
    } else {
        for (name, shape) in shapes(sizes) {
            let scale = if name.contains("ln_") { 1.0 } else { 0.05 };
            inputs.push((name, random.uniform(shape, DType::F32)?.mul(scale)?));
        }
    }
    let [layers, width, words, positions] = sizes;
    let (first, len) = if work == Work::Prompt { (0, positions.div_ceil(2)) } else { (positions / 8, 1) };
    let tokens = Tensor::from_slice(&random.below(words, batch * len)?, [batch, len], &random.cpu)?;
    let cache = random.uniform([layers, 2, batch, width / HEAD, first + len, HEAD], DType::F32)?;
    inputs.extend([("tokens".into(), tokens), ("cache".into(), cache)]);

    let names: Vec<_> = inputs.iter().map(|(name, _)| name.clone()).collect();
    beside_f64(
        inputs,
        Box::new(move |inputs| {
            let model = Gpt2 { weights: names.iter().cloned().zip(inputs).collect() };
            let cache = model.weights["cache"].copy()?;
            Ok(Box::new(move || model.forward(&model.weights["tokens"], &vec![0; batch], &cache)))
        }),
    )
}
