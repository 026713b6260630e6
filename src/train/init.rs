//! The public `Init`: seeded first values for weights.

use crate::{
    base::{
        args::Ints,
        dtype::DType,
        error::{Result, bail},
        layout::Layout,
    },
    observe::call::named,
    runtime::Device,
    tensor::{Tensor, random::Generator},
};

/// A distribution for a weight's first values, as in `torch.nn.init`.
///
/// A weight is `[outputs, inputs, ..]`. Its *fan-in* is the product of its sizes without the outputs, and its *fan-out* that
/// without the inputs. For another gain, multiply the tensor by it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// Uniform within ± this bound.
    Uniform(f64),
    /// Normal around 0, with this standard deviation.
    Normal(f64),
    /// Uniform within `±sqrt(6 / (fan-in + fan-out))`, after Glorot and Bengio.
    #[doc(alias = "glorot")]
    XavierUniform,
    /// Normal with the deviation `sqrt(2 / (fan-in + fan-out))`.
    XavierNormal,
    /// Uniform within `±sqrt(6 / fan-in)`, after He and others, for a layer before a ReLU.
    KaimingUniform,
    /// Normal with the deviation `sqrt(2 / fan-in)`.
    KaimingNormal,
    /// Uniform within `±sqrt(1 / fan-in)`, which PyTorch's linear and convolutional layers start with.
    FanInUniform,
}

impl Init {
    /// A contiguous tensor of floats, from [`Tensor::uniform_`] or [`Tensor::normal_`]. It advances the generator by one draw.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if the distribution needs fans and the shape has fewer than two dimensions, and otherwise
    /// as for those two calls.
    #[track_caller]
    pub fn tensor(self, shape: impl Ints, dtype: DType, generator: &mut Generator, device: &Device) -> Result<Tensor> {
        named("Init::tensor", || {
            let tensor = Tensor::unwritten(Layout::row_major(&shape.list())?, dtype, device)?;
            let root = |numerator: f64, counts_outputs: bool| match *tensor.shape() {
                [outputs, inputs, ref rest @ ..] => {
                    let fan = (inputs + if counts_outputs { outputs } else { 0 }) * rest.iter().product::<usize>();
                    Ok((numerator / fan.max(1) as f64).sqrt())
                }
                ref shape => bail!(Shape, "{self:?} needs a shape [outputs, inputs, ..], not {shape:?}"),
            };
            let scale = match self {
                Self::Uniform(scale) | Self::Normal(scale) => scale,
                Self::XavierUniform => root(6.0, true)?,
                Self::XavierNormal => root(2.0, true)?,
                Self::KaimingUniform => root(6.0, false)?,
                Self::KaimingNormal => root(2.0, false)?,
                Self::FanInUniform => root(1.0, false)?,
            };
            match self {
                Self::Normal(_) | Self::XavierNormal | Self::KaimingNormal => tensor.normal_(0.0, scale, generator)?,
                _ => tensor.uniform_(-scale, scale, generator)?,
            }
            Ok(tensor)
        })
    }
}
