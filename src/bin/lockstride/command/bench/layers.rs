//! Workloads of the layers of a language model, at the sizes of GPT-2.

use lockstride::{DType, Result, Tensor, nn};

use super::workload::{Inputs, Problem, Stage, Sum, Workload, values};

pub fn workloads(small: bool) -> Vec<Workload> {
    let [tokens, width, words] = if small { [8, 64, 1001] } else { [512, 768, 50_257] };
    vec![
        Workload::new("layer-norm", move || layer_norm(tokens, width)),
        Workload::new("gelu", move || gelu(tokens, 4 * width)),
        Workload::new("topk", move || topk(words)),
        Workload::new("cross-entropy", move || cross_entropy(tokens / 4, words)),
    ]
}

/// A problem whose inputs are read once, and whose results are each within a few roundings of 1 of `expected`.
fn problem(inputs: Vec<(&str, Tensor)>, call: fn(&[Tensor]) -> Result<Tensor>, expected: Vec<f64>) -> Problem {
    let stage: Stage = Box::new(move |inputs| Ok(Box::new(move || call(&inputs))));
    Problem {
        bytes: 4 * expected.len() + inputs.iter().map(|(_, input)| input.numel() * input.dtype().size()).sum::<usize>(),
        inputs: inputs.into_iter().map(|(name, input)| (name.into(), input)).collect(),
        stage,
        is_first: false,
        results: expected.len(),
        expected: Box::new(move |at| Sum { value: expected[at], magnitude: expected[at].abs().max(1.0) }),
    }
}

fn layer_norm(rows: usize, width: usize) -> Result<Problem> {
    let mut random = Inputs::new()?;
    let (x, xs) = random.floats([rows, width], DType::F32)?;
    let ((weight, weights), (bias, biases)) = (random.floats(width, DType::F32)?, random.floats(width, DType::F32)?);
    let mut expected = Vec::new();
    for row in xs.chunks(width) {
        let mean = row.iter().sum::<f64>() / width as f64;
        let deviation = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64 + 1e-5).sqrt();
        expected.extend((0..width).map(|at| (row[at] - mean) / deviation * weights[at] + biases[at]));
    }
    let call = |inputs: &[Tensor]| nn::layer_norm(&inputs[0], inputs[1].shape(), &inputs[1], &inputs[2], 1e-5);
    Ok(problem(vec![("x", x), ("weight", weight), ("bias", bias)], call, expected))
}

fn gelu(rows: usize, width: usize) -> Result<Problem> {
    let x = Inputs::new()?.uniform([rows, width], DType::F32)?.mul(3)?;
    // The integral of the normal density from 0 is that density times this series.
    let series = |x: f64| {
        (0..40).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 3)))).sum::<f64>()
    };
    let exact = |x: f64| x * (0.5 + series(x) * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt());
    let expected = values(&x)?.into_iter().map(exact).collect();
    Ok(problem(vec![("x", x)], |inputs| inputs[0].gelu(), expected))
}

fn topk(words: usize) -> Result<Problem> {
    let (x, mut xs) = Inputs::new()?.floats(words, DType::F32)?;
    xs.sort_by(|a, b| b.total_cmp(a));
    let exact = problem(vec![("x", x)], |inputs| Ok(inputs[0].topk(50, 0, true)?.0), xs[..50].into());
    Ok(Problem { expected: Box::new(move |at| Sum::exactly(xs[at])), ..exact })
}

fn cross_entropy(rows: usize, words: usize) -> Result<Problem> {
    let mut random = Inputs::new()?;
    let ((x, xs), classes) = (random.floats([rows, words], DType::F32)?, random.below(words, rows)?);
    let loss = |(row, &class): (&[f64], &i64)| row.iter().map(|x| x.exp()).sum::<f64>().ln() - row[class as usize];
    let mean = xs.chunks(words).zip(&classes).map(loss).sum::<f64>() / rows as f64;
    let call = |inputs: &[Tensor]| nn::cross_entropy(&inputs[0], &inputs[1], nn::CrossEntropyOptions::new());
    Ok(problem(vec![("x", x), ("target", Tensor::from_slice(&classes, rows, &random.cpu)?)], call, vec![mean]))
}
