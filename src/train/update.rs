//! The formula of each optimiser, and the kernel that applies it to one parameter and its moments in a single pass.
//!
//! A formula is written once, over [`Number`]. On floats it is the CPU's body, and on [`Code`] it writes the bodies for wgpu and CUDA.

use std::ops::{Add, Div, Mul, Sub};

use half::{bf16, f16};

use crate::{
    base::{
        dtype::{DType, Element},
        error::Result,
        numerics,
    },
    kernel::{BodyResult, Builder, Kernel, OutOfRange, Work},
};

pub(super) trait Number:
    Clone + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn sqrt(self) -> Self;
}

/// The values of one element: the parameter, its gradient, and as many moments as the formula has.
type Values<N> = [N; 4];

/// The kernel's names for the [`Values`].
const NAMES: [&str; 4] = ["parameter", "gradient", "first", "second"];

/// A formula's settings, with the learning rate first, and then its two factors from the device.
type Settings<N> = [N; SCALARS + 2];

pub(super) const SCALARS: usize = 8;

/// The kernel's names for the [`Settings`].
const SETTINGS: Settings<&str> = ["k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7", "factor1", "factor2"];

pub(super) trait Formula: 'static {
    const NAME: &str;
    const MOMENTS: usize;

    /// The new values. The gradient among them is ignored. A decay of 0 is left out, so that an infinite parameter stays so.
    fn apply<N: Number>(values: Values<N>, settings: Settings<N>, decays: bool) -> Values<N>;
}

/// The gradient `g` with the weight decay of the parameter `p`.
#[inline(always)]
fn decayed<N: Number>(g: N, p: &N, decay: N, decays: bool) -> N {
    if decays { g + decay * p.clone() } else { g }
}

pub(super) struct Descent;

impl Formula for Descent {
    const NAME: &str = "sgd";
    const MOMENTS: usize = 0;

    #[inline(always)]
    fn apply<N: Number>([p, g, m, v]: Values<N>, [rate, decay, ..]: Settings<N>, decays: bool) -> Values<N> {
        let g = decayed(g, &p, decay, decays);
        [p - rate * g.clone(), g, m, v]
    }
}

pub(super) struct Momentum<const IS_NESTEROV: bool>;

impl<const IS_NESTEROV: bool> Formula for Momentum<IS_NESTEROV> {
    const NAME: &str = if IS_NESTEROV { "sgd_nesterov" } else { "sgd_momentum" };
    const MOMENTS: usize = 1;

    #[inline(always)]
    fn apply<N: Number>([p, g, m, v]: Values<N>, [rate, decay, momentum, ..]: Settings<N>, decays: bool) -> Values<N> {
        let g = decayed(g, &p, decay, decays);
        let m = momentum.clone() * m + g.clone();
        [p - rate * if IS_NESTEROV { g.clone() + momentum * m.clone() } else { m.clone() }, g, m, v]
    }
}

pub(super) struct Adaptive<const IS_DECOUPLED: bool>;

impl<const IS_DECOUPLED: bool> Formula for Adaptive<IS_DECOUPLED> {
    const NAME: &str = if IS_DECOUPLED { "adamw" } else { "adam" };
    const MOMENTS: usize = 2;

    /// `rest1` and `rest2` are one minus each beta. The factors undo the bias of `m`, and that of the root of `v`.
    #[inline(always)]
    fn apply<N: Number>([p, g, m, v]: Values<N>, settings: Settings<N>, decays: bool) -> Values<N> {
        let [rate, decay, beta1, rest1, beta2, rest2, eps, one, factor1, factor2] = settings;
        let (g, p) =
            if IS_DECOUPLED { (g, p * (one - rate.clone() * decay)) } else { (decayed(g, &p, decay, decays), p) };
        let (m, v) = (beta1 * m + rest1 * g.clone(), beta2 * v + rest2 * g.clone() * g.clone());
        [p - rate * factor1 * (m.clone() / (v.clone().sqrt() * factor2 + eps)), g, m, v]
    }
}

/// The kernel for parameters of `dtype`. It takes vectors of the [`Values`], the vector of factors, and the scalars.
pub(super) fn kernel<F: Formula>(dtype: DType, decays: bool) -> Result<Kernel> {
    let body = match dtype {
        DType::F16 => on_the_cpu::<F, f16>,
        DType::BF16 => on_the_cpu::<F, bf16>,
        DType::F32 => on_the_cpu::<F, f32>,
        _ => on_the_cpu::<F, f64>,
    };
    let code = |text: String| Code { text, dtype: dtype.working() };
    let results =
        F::apply(NAMES.map(|name| code(format!("old_{name}"))), SETTINGS.map(|name| code(name.into())), decays);
    described(F::NAME, F::MOMENTS, dtype, results).cpu(move |work| body(work, decays)).build()
}

/// The kernel's parameters, and its bodies for GPUs.
fn described(name: &str, moments: usize, dtype: DType, results: Values<Code>) -> Builder {
    let (working, names) = (dtype.working(), &NAMES[..2 + moments]);
    let builder = Kernel::builder(name).output(NAMES[0], dtype, 1).input(NAMES[1], dtype, 1);
    let builder =
        names[2..].iter().fold(builder, |builder, &name| builder.output(name, working, 1)).input("factors", working, 1);
    let builder = SETTINGS[..SCALARS].iter().fold(builder, |builder, &name| builder.scalar(name, working));
    // The two languages differ only in how they declare a value and name an accessor.
    let text = |declare: &str, dot: char| {
        let loads = names.iter().map(|name| format!("{declare} old_{name} = {name}{dot}get(id.x);\n"));
        let factors = (0..2).map(|at| format!("{declare} {} = factors{dot}get({at}u);\n", SETTINGS[SCALARS + at]));
        let stores = names.iter().zip(&results).filter(|(name, _)| **name != NAMES[1]);
        loads
            .chain(factors)
            .chain(stores.map(|(name, result)| format!("{name}{dot}set(id.x, {});\n", result.text)))
            .collect::<String>()
    };
    let builder = builder.out_of_range(OutOfRange::Ignore).wgsl(text("let", '_'));
    // SAFETY: the body uses the accessors alone, and each thread writes only its own elements.
    unsafe { builder.cuda(text("auto", '.')) }
}

/// A dtype of parameters, with the one that they are updated in.
trait Stored: Element + Into<Self::Working> {
    type Working: Element + Number + numerics::Number + Default;

    fn rounded(value: Self::Working) -> Self;
}

macro_rules! stored {
    ($($type:ty: $working:ty, $round:expr;)+) => {$(
        impl Stored for $type {
            type Working = $working;

            #[inline(always)]
            fn rounded(value: $working) -> Self {
                $round(value)
            }
        }
    )+};
}
stored! {
    f16: f32, f16::from_f32;
    bf16: f32, bf16::from_f32;
    f32: f32, f32::from;
    f64: f64, f64::from;
}

fn on_the_cpu<F: Formula, T: Stored>(work: &Work<'_>, decays: bool) -> BodyResult {
    let (factors, mut settings) = (work.input::<T::Working, 1>("factors")?, Settings::<T::Working>::default());
    for (at, setting) in settings.iter_mut().enumerate() {
        *setting =
            SETTINGS[..SCALARS].get(at).map_or_else(|| Ok(factors.get([at - SCALARS])), |name| work.scalar(name))?;
    }
    // SAFETY: no two of the tensors overlap, each is taken once, and every share takes only its own elements.
    let (parameter, gradient) = unsafe { (&mut *work.own_output::<T>(NAMES[0])?, &*work.own_input::<T>(NAMES[1])?) };
    let (len, mut moments): (_, [&mut [T::Working]; 2]) = (parameter.len(), Default::default());
    for (moment, name) in moments.iter_mut().zip(&NAMES[2..]).take(F::MOMENTS) {
        // SAFETY: as above.
        *moment = unsafe { &mut *work.own_output(name)? };
    }
    // With lengths that it can see, the compiler makes this loop SIMD.
    let [first, second] = moments;
    let (gradient, first) = (&gradient[..len], &mut first[..if F::MOMENTS > 0 { len } else { 0 }]);
    let second = &mut second[..if F::MOMENTS > 1 { len } else { 0 }];
    for at in 0..len {
        let [m, v] = [first.get(at), second.get(at)].map(|moment| moment.copied().unwrap_or_default());
        let [p, _, m, v] = F::apply([parameter[at].into(), gradient[at].into(), m, v], settings, decays);
        parameter[at] = T::rounded(numerics::Number::canonical(p));
        first.get_mut(at).into_iter().for_each(|first| *first = numerics::Number::canonical(m));
        second.get_mut(at).into_iter().for_each(|second| *second = numerics::Number::canonical(v));
    }
    Ok(())
}

impl Number for f32 {
    #[inline(always)]
    fn sqrt(self) -> Self {
        self.sqrt()
    }
}

impl Number for f64 {
    #[inline(always)]
    fn sqrt(self) -> Self {
        self.sqrt()
    }
}

/// An expression of the kernels' exact helpers, which WGSL and CUDA spell alike.
#[derive(Clone)]
struct Code {
    text: String,
    dtype: DType,
}

macro_rules! operators {
    ($($trait:ident $method:ident),+) => {$(
        impl $trait for Code {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self { text: format!("exact_{}_{}({}, {})", stringify!($method), self.dtype, self.text, other.text), ..self }
            }
        }
    )+};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Number for Code {
    fn sqrt(self) -> Self {
        Self { text: format!("exact_sqrt_{}({})", self.dtype, self.text), ..self }
    }
}
