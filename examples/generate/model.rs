//! GPT-2 (Radford et al., 2019), with a cache of keys and values. The benchmarks and the tests use this file too.

use std::collections::HashMap;

use lockstride::{
    DType, Generator, Result, Tensor,
    nn::{self, AttentionOptions},
};

/// The width of an attention head, in every size of GPT-2.
pub const HEAD: usize = 64;

/// A seeded sample is drawn from this many of the likeliest tokens.
const CANDIDATES: usize = 50;

pub struct Gpt2 {
    /// Those of [`shapes`], by name.
    pub weights: HashMap<String, Tensor>,
}

/// The name and the shape of each weight.
pub fn shapes([layers, width, words, positions]: [usize; 4]) -> Vec<(String, Vec<usize>)> {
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

impl Gpt2 {
    fn pair(&self, name: &str) -> [&Tensor; 2] {
        ["weight", "bias"].map(|part| &self.weights[&format!("{name}.{part}")])
    }

    fn norm(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.pair(name);
        nn::layer_norm(x, weight.shape(), weight, bias, 1e-5)
    }

    /// GPT-2 stores its weights as `[in, out]`.
    fn linear(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.pair(name);
        nn::linear(x, &weight.t()?, bias)
    }

    /// The logits of the token after `tokens`, which are `[batch, len]`. Each sequence starts with its number of `pads`.
    ///
    /// `cache` is `[layers, 2, batch, heads, seen, HEAD]`, and these tokens take the last `len` of the places that are seen.
    pub fn forward(&self, tokens: &Tensor, pads: &[usize], cache: &Tensor) -> Result<Tensor> {
        let (batch, len, seen) = (tokens.size(0)?, tokens.size(1)?, cache.size(4)?);
        let (first, words) = (seen - len, &self.weights["wte.weight"]);
        let places: Vec<_> =
            pads.iter().flat_map(|&pad| (first..seen).map(move |at| at.saturating_sub(pad) as i64)).collect();
        let x = nn::embedding(tokens, words)?;
        x.add_(nn::embedding(&Tensor::from_slice(&places, [batch, len], x.device())?, &self.weights["wpe.weight"])?)?;

        let ranges: Vec<_> = pads.iter().map(|&pad| pad..seen).collect();
        let options = AttentionOptions::new().causal(first).key_ranges(&ranges);
        for (layer, cache) in cache.unbind(0)?.iter().enumerate() {
            let name = |part: &str| format!("h.{layer}.{part}");
            let parts = self.linear(&name("attn.c_attn"), &self.norm(&name("ln_1"), &x)?)?;
            let parts = parts.view((batch, len, 3, -1, HEAD))?.permute([2, 0, 3, 1, 4])?;
            cache.narrow(3, first, len)?.assign(parts.narrow(0, 1, 2)?)?;
            let mixed = nn::scaled_dot_product_attention(
                &parts.select(0, 0)?,
                &cache.select(0, 0)?,
                &cache.select(0, 1)?,
                options,
            )?;
            x.add_(self.linear(&name("attn.c_proj"), &mixed.transpose(1, 2)?.flatten(2, 3)?)?)?;

            let hidden = self.linear(&name("mlp.c_fc"), &self.norm(&name("ln_2"), &x)?)?;
            x.add_(self.linear(&name("mlp.c_proj"), &hidden.gelu_tanh()?)?)?;
        }
        nn::linear(&self.norm("ln_f", &x.select(1, -1)?)?, words, None)
    }

    /// Continues each prompt by `count` tokens: the likeliest ones, or a sample if there is a seed. Returns the new tokens of each, and
    /// the logits that they came from, as `[batch, count, words]`.
    pub fn generate(&self, prompts: &[Vec<i64>], count: usize, seed: Option<u64>) -> Result<(Tensor, Tensor)> {
        let (words, batch) = (&self.weights["wte.weight"], prompts.len());
        let longest = prompts.iter().map(Vec::len).max().unwrap_or(0);
        let pads: Vec<_> = prompts.iter().map(|prompt| longest - prompt.len()).collect();
        let padded: Vec<_> =
            prompts.iter().zip(&pads).flat_map(|(prompt, &pad)| [vec![0; pad], prompt.clone()].concat()).collect();
        let layers = self.weights.keys().filter(|name| name.ends_with(".ln_1.weight")).count();
        let cache = Tensor::zeros(
            [layers, 2, batch, words.size(1)? / HEAD, longest + count, HEAD],
            words.dtype(),
            words.device(),
        )?;
        // With a generator of its own, a sequence draws the same numbers in any batch.
        let mut generators = vec![seed.map(Generator::new); batch];

        let tokens = Tensor::zeros([batch, count], DType::I64, words.device())?;
        let (mut last, mut history) = (Tensor::from_slice(&padded, [batch, longest], words.device())?, Vec::new());
        for step in 0..count {
            let logits = self.forward(&last, &pads, &cache.narrow(4, 0, longest + step)?)?;
            last = tokens.narrow(1, step, 1)?;
            for (row, generator) in generators.iter_mut().enumerate() {
                let (best, ids) = logits.select(0, row)?.topk(CANDIDATES, -1, true)?;
                let token = match generator {
                    Some(generator) => ids.index(&[&best.softmax(-1)?.multinomial(1, true, generator)?])?,
                    None => ids.narrow(0, 0, 1)?,
                };
                last.select(0, row)?.assign(token)?;
            }
            history.push(logits);
        }
        Ok((tokens, Tensor::stack(&history, 1)?))
    }
}
