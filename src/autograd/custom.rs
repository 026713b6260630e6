//! The public `custom`: a function with a gradient of the user's own.

use std::sync::Arc;

use super::{Share, Step, TensorLike, backward::check_gradient, tape::Node};
use crate::{
    base::error::{Result, bail},
    observe::call::named,
    runtime::stamps::Stamp,
    tensor::Tensor,
};

/// Makes `output`, which you have computed from the values of `inputs` in any way, a function of them with your own gradient.
///
/// `backward` gets the output's gradient and the tensors in `saved`. It returns one item for each input: a gradient of that
/// input's shape and dtype, or `None` for no gradient. It may launch [kernels](crate::kernel), and must not write to what it
/// is given. Tensors that it takes from `saved`, and not from its own closure, are protected against writes and can be
/// [recomputed](super::recompute). For plain tensors, this only returns `output`.
///
/// ```
/// use lockstride::{Device, Result, Tensor, autograd::{self, TensorLike, Var}};
///
/// /// Rounds, and lets the gradient through where the input lies between -1 and 1.
/// fn quantise<T: TensorLike>(x: &T) -> Result<T> {
///     autograd::custom("quantise", &[x], x.value().round()?, &[x.value()], |gradient, saved| {
///         Ok(vec![Some(gradient.masked_fill(saved[0].expr().abs().gt(1), 0)?)])
///     })
/// }
///
/// let x = Var::new(Tensor::from_slice(&[0.3f32, 2.6], 2, &Device::best()?)?)?;
/// let gradients = quantise(&x)?.sum((), false)?.backward()?;
/// assert_eq!(gradients.get(&x).expect("the sum depends on it").to_vec::<f32>()?, [1., 0.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[doc(alias = "Function", alias = "custom_vjp")]
#[track_caller]
pub fn custom<T: TensorLike>(
    name: &'static str,
    inputs: &[&T],
    output: Tensor,
    saved: &[&Tensor],
    backward: impl Fn(&Tensor, &[Tensor]) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Result<T> {
    named(name, || {
        T::recorded(output, |_| {
            let sources = Vec::from_iter(inputs.iter().map(|input| input.input().source));
            let nodes = Vec::from_iter(sources.iter().map(|source| source.cloned()));
            let rule = move |gradient: &Tensor, saved: &[Tensor], _: &[bool]| {
                let stamps = Vec::from_iter(saved.iter().chain([gradient]).map(|given| Stamp::of(given.buffer())));
                let gradients = backward(gradient, saved)?;
                if !stamps.iter().all(Stamp::is_current) {
                    bail!(Gradient, "it wrote to the gradient or to a saved tensor, which other steps may share");
                }
                shares(gradients, &nodes)
            };
            Ok(Step::default().joint(&sources, saved, Box::new(rule)))
        })
    })
}

fn shares(gradients: Vec<Option<Tensor>>, inputs: &[Option<Arc<Node>>]) -> Result<Vec<Option<Share>>> {
    if gradients.len() != inputs.len() {
        bail!(Argument, "it gave {} gradients for {} inputs", gradients.len(), inputs.len());
    }
    for (at, pair) in gradients.iter().zip(inputs).enumerate() {
        if let (Some(gradient), Some(input)) = pair {
            check_gradient(gradient, input).map_err(|why| why.at(format_args!("input {at}")))?;
        }
    }
    Ok(gradients.into_iter().map(|gradient| gradient.map(Share::from)).collect())
}
