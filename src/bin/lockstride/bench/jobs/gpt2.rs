//! GPT-2 (Radford et al., 2019): a prompt, and one step of decoding with a cache of keys and values.

use std::{collections::HashMap, path::Path};

use lockstride::{DType, Result, Tensor, io};

use super::{beside_f64, take};
use crate::Fatal;
use crate::bench::workload::{Inputs, Problem};

/// The width of an attention head, in every size of GPT-2.
const HEAD: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Prompt,
    Token,
}

struct Model {
    weights: HashMap<String, Tensor>,
}

impl Model {
    fn pair(&self, name: &str) -> [&Tensor; 2] {
        ["weight", "bias"].map(|part| &self.weights[&format!("{name}.{part}")])
    }

    fn layer_norm(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let ([weight, bias], centred) = (self.pair(name), x - x.mean(-1, true)?);
        let deviation = ((&centred * &centred).mean(-1, true)? + 1e-5).sqrt().eval()?;
        (centred / deviation * weight + bias).eval()
    }

    /// The bias is added lazily, so that it fuses with what follows.
    fn linear(&self, name: &str, x: &Tensor) -> Result<lockstride::Expr> {
        let [weight, bias] = self.pair(name);
        Ok(x.matmul(weight)? + bias)
    }

    /// The logits of the token that follows `tokens`, which are `[batch, len]` and start at position `first`.
    /// `cache` is `[layers, 2, batch, heads, first + len, HEAD]`.
    fn forward(&self, tokens: &Tensor, first: usize, cache: &Tensor) -> Result<Tensor> {
        let (embedding, device) = (&self.weights["wte.weight"], tokens.device());
        let ([batch, len], width) = ([0, 1].map(|dim| tokens.shape()[dim]), embedding.shape()[1]);
        let positions = Tensor::arange(first + len, DType::I32, device)?;
        let is_visible = positions.le(positions.narrow(0, first, len)?.unsqueeze(1)?)?;
        let x = embedding.index_select(0, &tokens.view(-1)?)?.view([batch, len, width])?;
        x.add_(self.weights["wpe.weight"].narrow(0, first, len)?)?;

        for layer in 0..cache.shape()[0] {
            let (name, cache) = (|part: &str| format!("h.{layer}.{part}"), cache.select(0, layer)?);
            let parts = self.linear(&name("attn.c_attn"), &self.layer_norm(&name("ln_1"), &x)?)?.eval()?;
            let parts = parts.view([batch, len, 3, width / HEAD, HEAD])?.permute([2, 0, 3, 1, 4])?;
            cache.narrow(3, first, len)?.assign(parts.narrow(0, 1, 2)?)?;
            let scores = parts.select(0, 0)?.matmul(&cache.select(0, 0)?.transpose(2, 3)?)?;
            let attention =
                is_visible.expr().where_cond(scores * (HEAD as f64).powf(-0.5), f64::NEG_INFINITY).softmax(-1)?;
            let mixed = attention.matmul(&cache.select(0, 1)?)?.transpose(1, 2)?.reshape([batch, len, width])?;
            x.add_(self.linear(&name("attn.c_proj"), &mixed)?)?;

            let h = self.linear(&name("mlp.c_fc"), &self.layer_norm(&name("ln_2"), &x)?)?;
            let gelu = &h * 0.5 * (((&h + &h * &h * &h * 0.044_715) * 0.797_884_560_802_865_4).tanh() + 1.0);
            x.add_(self.linear(&name("mlp.c_proj"), &gelu.eval()?)?)?;
        }
        self.layer_norm("ln_f", &x.select(1, -1)?)?.matmul(&embedding.t()?)
    }
}

/// The name and the shape of each weight.
fn shapes([layers, width, words, positions]: [usize; 4]) -> Vec<(String, Vec<usize>)> {
    let mut all = vec![("wte.weight".into(), vec![words, width]), ("wpe.weight".into(), vec![positions, width])];
    let layer: [(&str, &[usize]); 6] = [
        ("ln_1", &[1]),
        ("attn.c_attn", &[1, 3]),
        ("attn.c_proj", &[1, 1]),
        ("ln_2", &[1]),
        ("mlp.c_fc", &[1, 4]),
        ("mlp.c_proj", &[4, 1]),
    ];
    let parts = (0..layers).flat_map(|at| layer.map(|(name, multiples)| (format!("h.{at}.{name}"), multiples)));
    for (name, multiples) in parts.chain([("ln_f".into(), &[1][..])]) {
        let shape: Vec<_> = multiples.iter().map(|multiple| multiple * width).collect();
        all.extend([(format!("{name}.bias"), shape[shape.len() - 1..].into()), (format!("{name}.weight"), shape)]);
    }
    all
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
            let model = Model { weights: names.iter().cloned().zip(inputs).collect() };
            let cache = model.weights["cache"].copy()?;
            Ok(Box::new(move || model.forward(&model.weights["tokens"], first, &cache)))
        }),
    )
}
