//! The case format's ops of the `nn` module.

use super::{Failure, Item, Scope, fields::Fields, json};
use crate::{
    DType, Expr, Generator,
    autograd::TensorLike,
    nn::{self, AttentionOptions, ConvOptions, CrossEntropyOptions, LossReduction, PadMode, PoolOptions},
};

/// Gives the options of a convolution or a pooling the step's stride, padding and dilation.
macro_rules! with_steps {
    ($options:expr, $step:expr) => {
        $options
            .stride($step.optional_ints("stride")?)
            .padding($step.optional_ints("padding")?)
            .dilation($step.optional_ints("dilation")?)
    };
}

impl<T: TensorLike> Scope<'_, T> {
    /// Runs one of these ops. Returns `None` for any other.
    pub(super) fn network(&self, op: &str, step: &Fields<'_>) -> Result<Option<Item<T>>, Failure> {
        let (x, optional) = (|| self.tensor(step, "x"), |field| self.optional_tensor(step, field));
        let (weight, size, shape) = (
            || self.tensor(step, step.second("weight")),
            || step.ints("kernel_size"),
            || step.ints("normalized_shape"),
        );
        Ok(Some(Item::Dense(match op {
            "linear" => nn::linear(x()?, weight()?, optional("bias")?)?,
            "embedding" => nn::embedding(self.constant(step, "x")?, weight()?)?,
            "layer_norm" => nn::layer_norm(
                x()?,
                shape()?,
                optional("weight")?,
                optional("bias")?,
                step.optional("eps")?.unwrap_or(1e-5),
            )?,
            "rms_norm" => {
                let least = if x()?.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
                nn::rms_norm(x()?, shape()?, optional("weight")?, step.optional("eps")?.unwrap_or(least))?
            }
            "dropout" => {
                let (p, is_training) = (step.optional("p")?.unwrap_or(0.5), step.optional("training")?.unwrap_or(true));
                nn::dropout(x()?, if is_training { p } else { 0.0 }, &mut Generator::new(step.or_default("seed")?))?
            }
            "cross_entropy" => {
                let weight = step.optional("weight")?.map(|name| self.plain(name)).transpose()?;
                let options = weight.into_iter().fold(loss_options(step)?, CrossEntropyOptions::weight);
                nn::cross_entropy(x()?, self.constant(step, step.second("target"))?, options)?
            }
            "conv1d" => nn::conv1d(x()?, weight()?, optional("bias")?, conv_options(step)?)?,
            "conv2d" => nn::conv2d(x()?, weight()?, optional("bias")?, conv_options(step)?)?,
            "max_pool1d" => nn::max_pool1d(x()?, size()?, pool_options(step)?)?,
            "max_pool2d" => nn::max_pool2d(x()?, size()?, pool_options(step)?)?,
            "avg_pool1d" => nn::avg_pool1d(x()?, size()?, pool_options(step)?)?,
            "avg_pool2d" => nn::avg_pool2d(x()?, size()?, pool_options(step)?)?,
            "pad" => {
                use PadMode::{Circular, Reflect, Replicate};
                let modes = [
                    ("constant", None),
                    ("reflect", Some(Reflect)),
                    ("replicate", Some(Replicate)),
                    ("circular", Some(Circular)),
                ];
                let (x, pads) = (x()?, step.ints("pad")?);
                match step.choice("mode", &modes)? {
                    Some(mode) => nn::pad(x, pads, mode)?,
                    None => nn::pad(
                        x,
                        pads,
                        Expr::literal(json::number(step.optional_value("value").unwrap_or(&0.into()), x.dtype())?),
                    )?,
                }
            }
            "scaled_dot_product_attention" => {
                let ranges: Option<Vec<[usize; 2]>> = step.optional("key_ranges")?;
                let ranges = ranges.map(|ranges| Vec::from_iter(ranges.into_iter().map(|[start, end]| start..end)));
                let first = step.optional("first")?.or(step.or_default::<bool>("is_causal")?.then_some(0));
                let options = first.into_iter().fold(AttentionOptions::new(), AttentionOptions::causal);
                let options = step.optional("scale")?.into_iter().fold(options, AttentionOptions::scale);
                let options = ranges.as_deref().into_iter().fold(options, AttentionOptions::key_ranges);
                let options = optional("attn_mask")?.into_iter().fold(options, AttentionOptions::mask);
                nn::scaled_dot_product_attention(
                    x()?,
                    self.tensor(step, step.second("key"))?,
                    self.tensor(step, "value")?,
                    options,
                )?
            }
            _ => return Ok(None),
        })))
    }
}

fn loss_options<'a>(step: &Fields<'_>) -> Result<CrossEntropyOptions<'a>, Failure> {
    let reductions = [("mean", LossReduction::Mean), ("sum", LossReduction::Sum), ("none", LossReduction::None)];
    let options = CrossEntropyOptions::new()
        .reduction(step.choice("reduction", &reductions)?)
        .label_smoothing(step.or_default("label_smoothing")?);
    Ok(step.optional("ignore_index")?.into_iter().fold(options, CrossEntropyOptions::ignore_index))
}

fn conv_options(step: &Fields<'_>) -> Result<ConvOptions, Failure> {
    Ok(with_steps!(ConvOptions::new(), step)
        .groups(step.optional("groups")?.unwrap_or(1i64))
        .fused(step.or_default("fused")?))
}

fn pool_options(step: &Fields<'_>) -> Result<PoolOptions, Failure> {
    let include_pad = step.optional("count_include_pad")?.unwrap_or(true);
    Ok(with_steps!(PoolOptions::new(), step).ceil_mode(step.or_default("ceil_mode")?).count_include_pad(include_pad))
}
