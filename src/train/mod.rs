//! What training needs besides [gradients](crate::autograd): a named set of parameters, their first values, optimisers and
//! checkpoints. A run gives the same weights on every device, and goes on from a checkpoint on any other.
//!
//! ```
//! use lockstride::train::{Adam, Init, Optimizer, Parameters};
//! use lockstride::{DType, Device, Generator, Tensor, autograd::Var, nn};
//!
//! let (device, mut generator, mut parameters) = (Device::best()?, Generator::new(1), Parameters::new());
//! let weight = parameters.insert("weight", Init::XavierUniform.tensor([1, 2], DType::F32, &mut generator, &device)?)?;
//! let optimizer = Optimizer::adam(&parameters, Adam::new(0.1))?;
//!
//! let x = Var::constant(&Tensor::from_slice(&[1f32, 0., 0., 1.], [2, 2], &device)?);
//! let wanted = Tensor::from_slice(&[2f32, -3.], [2, 1], &device)?;
//! for _ in 0..200 {
//!     let loss = (nn::linear(&x, &weight, None)? - &wanted).square().mean((), false)?;
//!     optimizer.step(&loss.backward()?)?;
//! }
//! assert_eq!(weight.round()?.to_vec::<f32>()?, [2., -3.]);
//! # Ok::<(), lockstride::Error>(())
//! ```

mod checkpoint;
mod clip;
mod init;
mod optimizer;
mod parameters;
mod update;

pub use self::{
    checkpoint::Checkpoint,
    clip::{clip_grad_norm, clip_grad_value},
    init::Init,
    optimizer::{Adam, Optimizer, Sgd},
    parameters::Parameters,
};
