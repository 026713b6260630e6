//! Reference values of the one-operand maths functions in f64, from other libraries.

use lockstride::{Result, Tensor};

pub type Function = (&'static str, fn(&Tensor) -> Result<Tensor>, fn(f64) -> f64);

pub const FUNCTIONS: [Function; 7] = [
    ("exp", Tensor::exp, f64::exp),
    ("log", Tensor::log, f64::ln),
    ("sin", Tensor::sin, f64::sin),
    ("cos", Tensor::cos, f64::cos),
    ("tanh", Tensor::tanh, f64::tanh),
    ("sigmoid", Tensor::sigmoid, sigmoid),
    ("erf", Tensor::erf, libm::erf),
];

fn sigmoid(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    if x < 0.0 { small / (1.0 + small) } else { 1.0 / (1.0 + small) }
}

/// The error in units of the last place that an f32 has at `exact`. A wrong sign, infinity or NaN is infinite.
pub fn ulps(got: f32, exact: f64) -> f64 {
    let nearest = exact as f32;
    if got.is_finite() && nearest.is_finite() && got.is_sign_negative() == exact.is_sign_negative() {
        let power = f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits()).max(f32::MIN_POSITIVE.into());
        return (f64::from(got) - exact).abs() / (power * f64::from(f32::EPSILON));
    }
    if got.to_bits() == nearest.to_bits() || (got.is_nan() && exact.is_nan()) { 0.0 } else { f64::INFINITY }
}

/// The functions that may be off by 3 ulp. Rust's own inverse hyperbolic functions are not accurate enough to judge them.
pub const FURTHER: [Function; 13] = [
    ("tan", Tensor::tan, f64::tan),
    ("asin", Tensor::asin, f64::asin),
    ("acos", Tensor::acos, f64::acos),
    ("atan", Tensor::atan, f64::atan),
    ("sinh", Tensor::sinh, f64::sinh),
    ("cosh", Tensor::cosh, f64::cosh),
    ("asinh", Tensor::asinh, libm::asinh),
    ("acosh", Tensor::acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("atanh", Tensor::atanh, libm::atanh),
    ("expm1", Tensor::expm1, f64::exp_m1),
    ("log1p", Tensor::log1p, f64::ln_1p),
    ("log2", Tensor::log2, f64::log2),
    ("log10", Tensor::log10, f64::log10),
];
