//! ResNet-18 (He et al., 2016) on one image, with random weights.

use std::collections::HashMap;

use lockstride::{
    DType, Expr, Result, Tensor,
    nn::{self, ConvOptions, PoolOptions},
};

use super::beside_f64;
use crate::command::{
    Fatal,
    bench::workload::{Inputs, Problem},
};

struct Model {
    weights: HashMap<String, Tensor>,
    is_fused: bool,
}

impl Model {
    /// A convolution and its batch norm, which stays lazy so that it fuses with what follows.
    fn conv(&self, name: &str, x: &Tensor, stride: usize) -> Result<Expr> {
        let (weight, norm) =
            (&self.weights[name], self.weights[&format!("{name}.norm")].unsqueeze(-1)?.unsqueeze(-1)?.unbind(0)?);
        let options = ConvOptions::new().stride(stride).padding(weight.size(-1)? / 2).fused(self.is_fused);
        let [mean, variance, scale, shift] = [0, 1, 2, 3].map(|at| &norm[at]);
        Ok((nn::conv2d(x, weight, None, options)? - mean) * (scale * (variance + 1e-5).rsqrt()).eval()? + shift)
    }

    fn forward(&self, image: &Tensor) -> Result<Tensor> {
        let mut x =
            nn::max_pool2d(&self.conv("stem", image, 2)?.relu().eval()?, 3, PoolOptions::new().stride(2).padding(1))?;
        for block in 0..8 {
            let (name, stride) = (|part: &str| format!("{block}.{part}"), stride_of(block));
            let inner = self.conv(&name("first"), &x, stride)?.relu().eval()?;
            let shortcut =
                if stride == 1 { x.expr() } else { self.conv(&name("shortcut"), &x, stride)?.eval()?.into() };
            x = (self.conv(&name("second"), &inner, 1)? + shortcut).relu().eval()?;
        }
        nn::linear(&x.mean([2, 3], false)?, &self.weights["fc.weight"], &self.weights["fc.bias"])
    }
}

fn stride_of(block: usize) -> usize {
    if block > 0 && block.is_multiple_of(2) { 2 } else { 1 }
}

pub fn problem(small: bool, is_fused: bool) -> Result<Problem, Fatal> {
    let (mut random, [side, width, classes]) = (Inputs::new()?, if small { [32, 2, 10] } else { [224, 64, 1000] });
    let mut convolutions = vec![("stem".to_owned(), [width, 3, 7, 7])];
    for block in 0..8 {
        let (outputs, stride) = (width << (block / 2), stride_of(block));
        convolutions.push((format!("{block}.first"), [outputs, outputs / stride, 3, 3]));
        convolutions.push((format!("{block}.second"), [outputs, outputs, 3, 3]));
        convolutions.extend((stride > 1).then(|| (format!("{block}.shortcut"), [outputs, outputs / stride, 1, 1])));
    }
    let mut inputs = Vec::new();
    for (name, shape @ [outputs, channels, height, width]) in convolutions {
        let norm = random.uniform([4, outputs], DType::F32)?.mul(0.2)?;
        norm.narrow(0, 1, 2)?.add_(1)?;
        let weight = random.uniform(shape, DType::F32)?.mul((4.0 / (channels * height * width) as f64).sqrt())?;
        inputs.extend([(format!("{name}.norm"), norm), (name, weight)]);
    }
    for (name, shape) in
        [("fc.weight", &[classes, 8 * width][..]), ("fc.bias", &[classes]), ("image", &[1, 3, side, side])]
    {
        inputs.push((name.into(), random.uniform(shape, DType::F32)?));
    }
    let names: Vec<_> = inputs.iter().map(|(name, _)| name.clone()).collect();
    beside_f64(
        inputs,
        Box::new(move |inputs| {
            let model = Model { weights: names.iter().cloned().zip(inputs).collect(), is_fused };
            Ok(Box::new(move || model.forward(&model.weights["image"])))
        }),
    )
}
