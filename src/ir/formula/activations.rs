//! The activation functions of neural networks.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Value, exponential::expm1};

pub(super) fn gelu(x: Value<'_>) -> Value<'_> {
    x * x.phi()
}

/// `(1 + tanh u) / 2` is `1 / (1 + e^-2u)`, which is quicker and does not cancel.
pub(super) fn gelu_tanh(x: Value<'_>) -> Value<'_> {
    x / (((x * x * x * 0.044_715 + x) * (-2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).exp() + 1)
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
