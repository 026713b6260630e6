//! The public `Optimizer`, with the settings of SGD and of Adam.

use std::fmt;

use super::{
    Parameters,
    update::{self, Adaptive, Descent, Formula, Momentum, SCALARS},
};
use crate::{
    autograd::Gradients,
    base::{
        dtype::DType,
        error::{Result, bail},
        layout::Layout,
    },
    kernel::{Argument, Kernel},
    observe::call::named,
    runtime::capture,
    tensor::{
        Tensor,
        expr::{Expr, Scalar},
    },
};

/// The settings of stochastic gradient descent.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "settings do nothing until an optimiser is given them"]
pub struct Sgd {
    learning_rate: f64,
    momentum: f64,
    nesterov: bool,
    weight_decay: f64,
}

impl Sgd {
    /// PyTorch's defaults: no momentum and no decay.
    pub const fn new(learning_rate: f64) -> Self {
        Self { learning_rate, momentum: 0.0, nesterov: false, weight_decay: 0.0 }
    }

    /// The share of the last step's direction that the next one keeps.
    pub const fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Whether the momentum is Nesterov's.
    pub const fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    /// The multiple of each parameter that is added to its gradient.
    pub const fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }
}

/// The settings of Adam (Kingma and Ba, 2015) and of AdamW (Loshchilov and Hutter, 2019).
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "settings do nothing until an optimiser is given them"]
pub struct Adam {
    learning_rate: f64,
    betas: [f64; 2],
    eps: f64,
    weight_decay: Option<f64>,
}

impl Adam {
    /// PyTorch's defaults: betas of 0.9 and 0.999, and an `eps` of 1e-8.
    pub const fn new(learning_rate: f64) -> Self {
        Self { learning_rate, betas: [0.9, 0.999], eps: 1e-8, weight_decay: None }
    }

    /// How much of the running means of the gradient and of its square each step keeps.
    pub const fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self { betas: [beta1, beta2], ..self }
    }

    /// What is added to the root of the mean square.
    pub const fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The weight decay. As in PyTorch, the default is 0 for Adam and 0.01 for AdamW.
    pub const fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }
}

/// Updates a set of [`Parameters`] in place, with one kernel for each. `docs/gradients.md` has the formulas.
///
/// All its state is on the device, and a step does not wait, so a whole step of training can be
/// [captured](crate::Device::capture). Parameters of f16 or bf16 are updated in f32, and have moments of f32.
///
/// Making one fails with [`Argument`](crate::ErrorKind::Argument) if there is no parameter, if a setting is negative or not
/// finite, or if a beta is not below 1.
pub struct Optimizer {
    pub(super) parameters: Parameters,
    /// The formula and its settings in words, which a checkpoint must match.
    pub(super) description: String,
    /// The formula's settings after the learning rate.
    settings: [f64; SCALARS - 1],
    learning_rate: Scalar,
    /// Each parameter's moments.
    pub(super) moments: Vec<Vec<Tensor>>,
    /// In f64: one minus each beta to the power of the number of steps, and that number.
    pub(super) progress: Tensor,
    betas: [f64; 2],
    kernels: Vec<(DType, Kernel)>,
}

impl Optimizer {
    /// Stochastic gradient descent, with momentum if the settings have any.
    #[track_caller]
    pub fn sgd(parameters: &Parameters, settings: Sgd) -> Result<Self> {
        let Sgd { learning_rate, momentum, nesterov, weight_decay } = settings;
        named("Optimizer::sgd", || {
            check(&[("weight decay", weight_decay), ("momentum", momentum)])?;
            let new = match (momentum > 0.0, nesterov) {
                (false, true) => bail!(Argument, "Nesterov's method needs a momentum above 0"),
                (false, false) => Self::new::<Descent>,
                (true, false) => Self::new::<Momentum<false>>,
                (true, true) => Self::new::<Momentum<true>>,
            };
            new(
                parameters,
                learning_rate,
                [weight_decay, momentum, 0.0, 0.0, 0.0, 0.0, 0.0],
                [0.0; 2],
                format!("momentum={momentum:?}"),
            )
        })
    }

    /// Adam, which adds the weight decay to the gradient.
    #[track_caller]
    pub fn adam(parameters: &Parameters, settings: Adam) -> Result<Self> {
        named("Optimizer::adam", || Self::adaptive::<Adaptive<false>>(parameters, settings, 0.0))
    }

    /// AdamW, which shrinks each parameter by its decay apart from the gradient.
    #[track_caller]
    pub fn adamw(parameters: &Parameters, settings: Adam) -> Result<Self> {
        named("Optimizer::adamw", || Self::adaptive::<Adaptive<true>>(parameters, settings, 0.01))
    }

    fn adaptive<F: Formula>(parameters: &Parameters, settings: Adam, usual_decay: f64) -> Result<Self> {
        let Adam { learning_rate, betas: betas @ [beta1, beta2], eps, weight_decay } = settings;
        let decay = weight_decay.unwrap_or(usual_decay);
        check(&[("weight decay", decay), ("eps", eps)])?;
        if !betas.iter().all(|beta| (0.0..1.0).contains(beta)) {
            bail!(Argument, "the betas are {betas:?}, and must be from 0 and below 1");
        }
        let words = format!("betas={beta1:?},{beta2:?} eps={eps:?}");
        Self::new::<F>(
            parameters,
            learning_rate,
            [decay, beta1, 1.0 - beta1, beta2, 1.0 - beta2, eps, 1.0],
            betas,
            words,
        )
    }

    fn new<F: Formula>(
        parameters: &Parameters,
        rate: f64,
        settings: [f64; SCALARS - 1],
        betas: [f64; 2],
        words: String,
    ) -> Result<Self> {
        capture::refuse("each replay would set the optimiser's state to zeros again. Make it before the capture")?;
        check(&[("learning rate", rate)])?;
        let Some((_, first)) = parameters.iter().next() else { bail!(Argument, "there is no parameter") };
        let (mut moments, mut kernels) = (Vec::new(), Vec::<(DType, Kernel)>::new());
        for (_, parameter) in parameters.iter() {
            let zeros = |_| Tensor::zeros(parameter.shape(), parameter.dtype().working(), parameter.device());
            moments.push((0..F::MOMENTS).map(zeros).collect::<Result<_>>()?);
            if kernels.iter().all(|(dtype, _)| *dtype != parameter.dtype()) {
                kernels.push((parameter.dtype(), update::kernel::<F>(parameter.dtype(), settings[0] > 0.0)?));
            }
        }
        let (learning_rate, progress) = (Scalar::new(rate), Tensor::zeros(3, DType::F64, first.device())?);
        let description = format!("{} {words} weight_decay={:?}", F::NAME, settings[0]);
        Ok(Self {
            parameters: parameters.clone(),
            description,
            settings,
            learning_rate,
            moments,
            progress,
            betas,
            kernels,
        })
    }

    /// Takes one step. A parameter that has no gradient stays as it is, and so do its moments. All parameters share one count of
    /// steps, where PyTorch keeps one for each.
    ///
    /// # Errors
    /// [`Gradient`](crate::ErrorKind::Gradient) if no parameter has a gradient.
    #[track_caller]
    pub fn step(&self, gradients: &Gradients) -> Result<()> {
        self.progress.device().call("step", || {
            let gradients = self.parameters.gradients(gradients)?;
            let by_place = |count: usize, [first, second, third]: [Expr; 3]| {
                let at = Expr::position(Layout::of(&[count])?);
                Result::<_>::Ok(at.clone().eq(0).where_cond(first, at.eq(1).where_cond(second, third)))
            };
            let ([beta1, beta2], old) = (self.betas, &self.progress);
            old.assign(by_place(3, [old * beta1 + (1.0 - beta1), old * beta2 + (1.0 - beta2), old + 1])?)?;
            let biases = self.progress.narrow(0, 0, 2)?.expr();
            let factors = by_place(2, [biases.clone(), biases.clone().sqrt(), biases])?.reciprocal();
            for (dtype, kernel) in &self.kernels {
                let factors = factors.clone().to_dtype(dtype.working()).eval()?;
                for (((_, parameter), gradient), moments) in self.parameters.iter().zip(&gradients).zip(&self.moments) {
                    if let Some(gradient) = gradient.filter(|gradient| gradient.dtype() == *dtype) {
                        self.update(
                            kernel,
                            &Vec::from_iter([parameter.value(), gradient].into_iter().chain(moments)),
                            &factors,
                        )?;
                    }
                }
            }
            Ok(())
        })
    }

    /// Launches the kernel once, or in parts for a parameter that is larger than a binding.
    fn update(&self, kernel: &Kernel, tensors: &[&Tensor], factors: &Tensor) -> Result<()> {
        let (len, limits) = (tensors[0].numel(), factors.device().target().limits());
        let most = limits
            .map_or(usize::MAX, |limits| (limits.window_bytes - limits.window_alignment) / factors.dtype().size());
        let most = most.min(i32::MAX as usize);
        for start in (0..len).step_by(most) {
            let count = most.min(len - start);
            let parts =
                tensors.iter().map(|tensor| tensor.view(-1)?.narrow(0, start, count)).collect::<Result<Vec<_>>>()?;
            let mut arguments = Vec::from_iter(parts.iter().chain([factors]).map(|tensor| tensor as &dyn Argument));
            arguments.push(&self.learning_rate);
            arguments.extend(self.settings.iter().map(|setting| setting as &dyn Argument));
            kernel.launch(count, &arguments)?;
        }
        Ok(())
    }

    /// The learning rate of the next step.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate.get().to_f64()
    }

    /// Changes the learning rate for later steps, and for later replays of a captured one.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if it is negative or not finite, and [`Capture`](crate::ErrorKind::Capture) inside a
    /// capture.
    pub fn set_learning_rate(&self, learning_rate: f64) -> Result<()> {
        named("set_learning_rate", || {
            check(&[("learning rate", learning_rate)]).and_then(|()| self.learning_rate.set(learning_rate))
        })
    }

    /// How many steps it has taken, replayed ones too. It waits for the device.
    pub fn steps(&self) -> Result<u64> {
        named("steps", || Ok(self.progress.select(0, 2)?.item::<f64>()? as u64))
    }
}

pub(super) fn check(settings: &[(&str, f64)]) -> Result<()> {
    match settings.iter().find(|(_, value)| !(0.0..f64::INFINITY).contains(value)) {
        Some((name, value)) => bail!(Argument, "the {name} is {value:?}, and must be finite and not negative"),
        None => Ok(()),
    }
}

/// Shows no state, so it never waits for the device.
impl fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Optimizer")
            .field("formula", &self.description)
            .field("learning_rate", &self.learning_rate())
            .field("parameters", &self.moments.len())
            .finish_non_exhaustive()
    }
}
