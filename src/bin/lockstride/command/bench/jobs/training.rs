//! Steps of training with autograd and an optimiser: the networks of the `train_gnn` example on dense features, and a small
//! transformer.

#[path = "../../../../../../examples/train_gnn/model.rs"]
#[allow(dead_code, reason = "only a step is timed")]
mod model;

use std::{cell::RefCell, path::Path};

use lockstride::{
    DType, Generator, MatmulOptions, Result, Tensor,
    autograd::Var,
    nn::{self, AttentionOptions, CrossEntropyOptions},
    train::{Adam, Optimizer, Parameters, clip_grad_norm},
};

pub use self::model::Model;
use self::model::{Features, Graph, Labelled};
use super::{beside_f64, gcn};
use crate::command::Fatal;
use crate::command::bench::workload::{Inputs, Problem};

/// The width of a transformer's heads.
const HEAD: usize = 64;

/// Copies of the weights, since training changes them.
fn parameters(names: &[String], weights: &[Tensor]) -> Result<Parameters> {
    let mut parameters = Parameters::new();
    for (name, weight) in names.iter().zip(weights) {
        _ = parameters.insert(name, weight.copy()?)?;
    }
    Ok(parameters)
}

/// One epoch, whose result is the loss.
pub fn on_a_graph(model: Model, file: Option<&Path>, small: bool) -> Result<Problem, Fatal> {
    let mut random = Inputs::new()?;
    let [features, labels, edges, train] = gcn::graph(file, small, &mut random)?;
    let classes = labels.to_dtype(DType::I64)?.index_select(0, &train)?;
    let sizes = [features.shape()[1], classes.amax((), false)?.item::<i64>()?.max(0) as usize + 1];
    let weights = model.parameters(sizes, &mut Generator::new(0), &random.cpu)?.detach();
    let names = Vec::from_iter(weights.iter().map(|(name, _)| name.to_owned()));
    let given = [
        ("features", features),
        ("edges", edges.to_dtype(DType::I64)?),
        ("train", train.to_dtype(DType::I64)?),
        ("classes", classes),
    ];
    let inputs = given.into_iter().chain(weights.iter().map(|(name, weight)| (name, weight.alias())));
    beside_f64(
        inputs.map(|(name, input)| (name.into(), input)).collect(),
        Box::new(move |inputs| {
            let [features, edges, nodes, classes] = std::array::from_fn(|at| inputs[at].alias());
            let (graph, train) = (Graph::new(&edges, Features::Dense(features))?, Labelled { nodes, classes });
            let parameters = parameters(&names, &inputs[4..])?;
            let (optimizer, generator) = (model.optimizer(&parameters)?, RefCell::new(Generator::new(1)));
            Ok(Box::new(move || {
                let loss = train.loss(&model.forward(&parameters, &graph, Some(&mut generator.borrow_mut()))?)?;
                optimizer.step(&loss.backward()?).map(|()| loss.value().alias())
            }))
        }),
    )
}

/// The loss of a GPT-like model that predicts each next token.
fn next_token_loss(parameters: &Parameters, layers: usize, tokens: &Tensor, options: MatmulOptions) -> Result<Var> {
    let pair = |name: &str| {
        Result::<_>::Ok((parameters.get(&format!("{name}.weight"))?, parameters.get(&format!("{name}.bias"))?))
    };
    let norm = |name: &str, x: &Var| {
        pair(name).and_then(|(weight, bias)| nn::layer_norm(x, weight.shape(), weight, bias, 1e-5))
    };
    let linear =
        |name: &str, x: Var| pair(name).and_then(|(weight, bias)| Ok(x.matmul_with(weight.t()?, options)? + bias));

    let (words, batch, len) = (parameters.get("words")?, tokens.size(0)?, tokens.size(1)? - 1);
    let mut x = nn::embedding(&tokens.narrow(1, 0, len)?, words)?.add(parameters.get("places")?)?;
    for layer in 0..layers {
        let name = |part: &str| format!("{layer}.{part}");
        let parts = linear(&name("attend"), norm(&name("norm1"), &x)?)?.eval()?;
        let parts = parts.view((batch, len, 3, -1, HEAD))?.permute([2, 0, 3, 1, 4])?.unbind(0)?;
        let mixed =
            nn::scaled_dot_product_attention(&parts[0], &parts[1], &parts[2], AttentionOptions::new().causal(0))?;
        x = (linear(&name("project"), mixed.transpose(1, 2)?.flatten(2, 3)?)? + x).eval()?;
        let hidden = linear(&name("widen"), norm(&name("norm2"), &x)?)?.gelu_tanh().eval()?;
        x = (linear(&name("narrow"), hidden)? + x).eval()?;
    }
    let logits = norm("norm", &x)?.flatten(0, 1)?.matmul_with(words.t()?, options)?;
    nn::cross_entropy(&logits, &tokens.narrow(1, 1, len)?.reshape(-1)?, CrossEntropyOptions::new())
}

/// One step of AdamW with clipping, whose result is the loss and the norm of its gradients.
pub fn transformer(small: bool, fused: bool) -> Result<Problem, Fatal> {
    let [layers, width, words, batch, len] = if small { [1, HEAD, 11, 1, 3] } else { [2, 256, 1024, 8, 128] };
    let (mut random, mut shapes) =
        (Inputs::new()?, vec![("words".to_owned(), vec![words, width]), ("places".into(), vec![len, width])]);
    let layer: [(&str, &[usize]); 6] = [
        ("norm1", &[1]),
        ("attend", &[3, 1]),
        ("project", &[1, 1]),
        ("norm2", &[1]),
        ("widen", &[4, 1]),
        ("narrow", &[1, 4]),
    ];
    let parts = (0..layers).flat_map(|at| layer.map(|(name, multiples)| (format!("{at}.{name}"), multiples)));
    for (name, multiples) in parts.chain([("norm".into(), &[1][..])]) {
        let shape = Vec::from_iter(multiples.iter().map(|multiple| multiple * width));
        shapes.extend([(format!("{name}.bias"), shape[..1].into()), (format!("{name}.weight"), shape)]);
    }
    let tokens = Tensor::from_slice(&random.below(words, batch * (len + 1))?, [batch, len + 1], &random.cpu)?;
    let (names, mut inputs) =
        (Vec::from_iter(shapes.iter().map(|(name, _)| name.clone())), vec![("tokens".into(), tokens)]);
    for (name, shape) in shapes {
        let scale = if name.contains("norm") { 1.0 } else { 0.05 };
        inputs.push((name, random.uniform(shape, DType::F32)?.mul(scale)?));
    }
    beside_f64(
        inputs,
        Box::new(move |inputs| {
            let parameters = parameters(&names, &inputs[1..])?;
            let (optimizer, tokens) = (Optimizer::adamw(&parameters, Adam::new(1e-4))?, inputs[0].alias());
            Ok(Box::new(move || {
                let loss = next_token_loss(&parameters, layers, &tokens, MatmulOptions::new().fused(fused))?;
                let gradients = loss.backward()?;
                let norm = clip_grad_norm(&parameters, &gradients, 1.0)?;
                optimizer.step(&gradients).and_then(|()| Tensor::stack(&[loss.value(), &norm], 0))
            }))
        }),
    )
}
