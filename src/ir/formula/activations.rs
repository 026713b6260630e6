//! The activation functions of neural networks, in the forms that PyTorch computes.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Value, exponential::expm1};

pub(super) fn gelu(x: Value<'_>) -> Value<'_> {
    x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1)
}

pub(super) fn gelu_tanh(x: Value<'_>) -> Value<'_> {
    x * 0.5 * (((x * x * x * 0.044_715 + x) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).tanh() + 1)
}

pub(super) fn silu(x: Value<'_>) -> Value<'_> {
    x / ((-x).exp() + 1)
}

pub(super) fn elu<'a>(x: Value<'a>, alpha: Value<'a>) -> Value<'a> {
    x.gt(0).select(x, expm1(x) * alpha)
}

pub(super) fn leaky_relu<'a>(x: Value<'a>, slope: Value<'a>) -> Value<'a> {
    x.gt(0).select(x, x * slope)
}
