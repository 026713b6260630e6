//! The layers of neural networks, which `lockstride.nn` exports.

use lockstride::{
    autograd::Var,
    nn::{self, AttentionOptions, ConvOptions, CrossEntropyOptions, LossReduction, PadMode, PoolOptions},
};

use crate::{
    array::Array,
    call::{functions, raise},
    operand::{Ints, Number},
    ops::index,
    random::Generator,
};

fn var(array: Option<&Array>) -> Option<&Var> {
    array.map(|array| &array.0)
}

/// Sets an option if it was given.
fn with<T>(options: T, given: Option<Ints>, set: impl FnOnce(T, &[i64]) -> T) -> T {
    match given {
        Some(values) => set(options, &values.0),
        None => options,
    }
}

fn conv([stride, padding, dilation]: [Option<Ints>; 3], groups: i64, fused: bool) -> ConvOptions {
    let options = with(ConvOptions::new().groups(groups).fused(fused), stride, |options, to| options.stride(to));
    with(with(options, padding, |options, to| options.padding(to)), dilation, |options, to| options.dilation(to))
}

fn pool([stride, padding, dilation]: [Option<Ints>; 3], ceil_mode: bool) -> PoolOptions {
    let options = with(PoolOptions::new().ceil_mode(ceil_mode), stride, |options, to| options.stride(to));
    with(with(options, padding, |options, to| options.padding(to)), dilation, |options, to| options.dilation(to))
}

functions! {
    /// `exp(x)` over its sum along an axis.
    #[pyo3(signature = (x, /, axis = -1), text_signature = "(x, /, axis=-1)")]
    fn softmax(x: &Array, axis: i64) -> Array { x.softmax(axis) }

    /// The logarithm of `softmax`.
    #[pyo3(signature = (x, /, axis = -1), text_signature = "(x, /, axis=-1)")]
    fn log_softmax(x: &Array, axis: i64) -> Array { x.log_softmax(axis) }

    /// `x @ weight.T + bias`. The weight may be in float16 or bfloat16 for a float32 `x`.
    #[pyo3(signature = (x, /, weight, bias = None))]
    fn linear(x: &Array, weight: &Array, bias: Option<&Array>) -> Array { nn::linear(&x.0, weight, var(bias)) }

    /// The rows of `weight` that `indices` names.
    #[pyo3(signature = (indices, /, weight))]
    fn embedding(indices: &Array, weight: &Array) -> Array { nn::embedding(&index(indices)?, &weight.0) }

    /// Zeroes each element with the probability `p`, and scales the others by `1 / (1 - p)`.
    #[pyo3(signature = (x, /, p, generator))]
    fn dropout(x: &Array, p: f64, generator: &Generator) -> Array { generator.with(|state| nn::dropout(&x.0, p, state)) }

    /// Gives the last axes, which have `normalized_shape`, a mean of 0 and a variance of 1, and then scales and shifts them.
    #[pyo3(signature = (x, /, normalized_shape, weight = None, bias = None, eps = 1e-5))]
    fn layer_norm(x: &Array, normalized_shape: Ints, weight: Option<&Array>, bias: Option<&Array>, eps: f64) -> Array {
        nn::layer_norm(&x.0, &normalized_shape.0[..], var(weight), var(bias), eps)
    }

    /// Divides the last axes, which have `normalized_shape`, by their root mean square, and then scales them.
    #[pyo3(signature = (x, /, normalized_shape, weight = None, *, eps))]
    fn rms_norm(x: &Array, normalized_shape: Ints, weight: Option<&Array>, eps: f64) -> Array {
        nn::rms_norm(&x.0, &normalized_shape.0[..], var(weight), eps)
    }

    /// The loss of `logits` against `target`. `reduction` is `"mean"`, `"sum"` or `"none"`.
    #[pyo3(
        signature = (logits, target, /, weight = None, *, ignore_index = -100, reduction = "mean", label_smoothing = 0.0),
        text_signature = "(logits, target, /, weight=None, *, ignore_index=-100, reduction='mean', label_smoothing=0.0)"
    )]
    fn cross_entropy(
        logits: &Array, target: &Array, weight: Option<&Array>, ignore_index: i64, reduction: &str, label_smoothing: f64,
    ) -> Array {
        let reduction = match reduction {
            "mean" => LossReduction::Mean,
            "sum" => LossReduction::Sum,
            "none" => LossReduction::None,
            _ => raise!(PyValueError, "the reduction must be \"mean\", \"sum\" or \"none\", not {reduction:?}"),
        };
        let options = CrossEntropyOptions::new().ignore_index(ignore_index).reduction(reduction).label_smoothing(label_smoothing);
        let options = weight.map(Array::untracked).transpose()?.map_or(options, |weight| options.weight(weight));
        nn::cross_entropy(&logits.0, &target.untracked().map(|_| index(target))??, options)
    }

    /// The convolution of `x`, of shape `[batch, channels, length]`. The stride and the dilation default to 1, and the padding to 0.
    #[pyo3(signature = (x, /, weight, bias = None, stride = None, padding = None, dilation = None, groups = 1, *, fused = false))]
    fn conv1d(
        x: &Array, weight: &Array, bias: Option<&Array>, stride: Option<Ints>, padding: Option<Ints>, dilation: Option<Ints>,
        groups: i64, fused: bool,
    ) -> Array {
        nn::conv1d(&x.0, weight, var(bias), conv([stride, padding, dilation], groups, fused))
    }

    /// The maximum of each window over the last axis. The stride defaults to the window's size.
    #[pyo3(signature = (x, /, kernel_size, stride = None, padding = None, dilation = None, ceil_mode = false))]
    fn max_pool1d(
        x: &Array, kernel_size: Ints, stride: Option<Ints>, padding: Option<Ints>, dilation: Option<Ints>, ceil_mode: bool,
    ) -> Array {
        nn::max_pool1d(&x.0, &kernel_size.0[..], pool([stride, padding, dilation], ceil_mode))
    }

    /// The mean of each window over the last axis. The stride defaults to the window's size.
    #[pyo3(signature = (x, /, kernel_size, stride = None, padding = None, ceil_mode = false, count_include_pad = true))]
    fn avg_pool1d(
        x: &Array, kernel_size: Ints, stride: Option<Ints>, padding: Option<Ints>, ceil_mode: bool, count_include_pad: bool,
    ) -> Array {
        nn::avg_pool1d(&x.0, &kernel_size.0[..], pool([stride, padding, None], ceil_mode).count_include_pad(count_include_pad))
    }

    /// The convolution of `x`, of shape `[batch, channels, height, width]`. The stride and the dilation default to 1, and the padding to 0.
    #[pyo3(signature = (x, /, weight, bias = None, stride = None, padding = None, dilation = None, groups = 1, *, fused = false))]
    fn conv2d(
        x: &Array, weight: &Array, bias: Option<&Array>, stride: Option<Ints>, padding: Option<Ints>, dilation: Option<Ints>,
        groups: i64, fused: bool,
    ) -> Array {
        nn::conv2d(&x.0, weight, var(bias), conv([stride, padding, dilation], groups, fused))
    }

    /// The maximum of each window over the last two axes. The stride defaults to the window's size.
    #[pyo3(signature = (x, /, kernel_size, stride = None, padding = None, dilation = None, ceil_mode = false))]
    fn max_pool2d(
        x: &Array, kernel_size: Ints, stride: Option<Ints>, padding: Option<Ints>, dilation: Option<Ints>, ceil_mode: bool,
    ) -> Array {
        nn::max_pool2d(&x.0, &kernel_size.0[..], pool([stride, padding, dilation], ceil_mode))
    }

    /// The mean of each window over the last two axes. The stride defaults to the window's size.
    #[pyo3(signature = (x, /, kernel_size, stride = None, padding = None, ceil_mode = false, count_include_pad = true))]
    fn avg_pool2d(
        x: &Array, kernel_size: Ints, stride: Option<Ints>, padding: Option<Ints>, ceil_mode: bool, count_include_pad: bool,
    ) -> Array {
        nn::avg_pool2d(&x.0, &kernel_size.0[..], pool([stride, padding, None], ceil_mode).count_include_pad(count_include_pad))
    }

    /// Pads the last axes, by a pair of `pads` each from the last one on. `mode` is `"constant"`, `"reflect"`, `"replicate"` or
    /// `"circular"`.
    #[pyo3(signature = (x, pads, /, mode = "constant", value = None))]
    fn pad(x: &Array, pads: Ints, mode: &str, value: Option<Number>) -> Array {
        match (mode, value) {
            ("constant", _) => nn::pad(&x.0, &pads.0[..], value.unwrap_or(Number::Int(0)).literal(x.dtype())),
            ("reflect", None) => nn::pad(&x.0, &pads.0[..], PadMode::Reflect),
            ("replicate", None) => nn::pad(&x.0, &pads.0[..], PadMode::Replicate),
            ("circular", None) => nn::pad(&x.0, &pads.0[..], PadMode::Circular),
            _ => raise!(PyValueError, "the mode must be \"constant\", or with no value \"reflect\", \"replicate\" or \"circular\""),
        }
    }

    /// Attention that does not store its scores.
    ///
    /// With `causal`, which is the position of the first query among the keys, a query sees no later key. `key_ranges` has the start and
    /// the end of each sequence's keys, so that padding changes no bit.
    #[pyo3(signature = (query, key, value, /, mask = None, *, causal = None, scale = None, key_ranges = None))]
    fn scaled_dot_product_attention(
        query: &Array, key: &Array, value: &Array, mask: Option<&Array>, causal: Option<Position>, scale: Option<f64>,
        key_ranges: Option<Vec<[usize; 2]>>,
    ) -> Array {
        let ranges = key_ranges.map(|ranges| Vec::from_iter(ranges.into_iter().map(|[start, end]| start..end)));
        let options = var(mask).into_iter().fold(AttentionOptions::new(), AttentionOptions::mask);
        let options = causal.into_iter().fold(options, |options, first| options.causal(first.0));
        let options = ranges.as_deref().into_iter().fold(options, AttentionOptions::key_ranges);
        nn::scaled_dot_product_attention(&query.0, key, value, scale.into_iter().fold(options, AttentionOptions::scale))
    }
}

/// A position. It is no bool, since PyTorch's `is_causal=True` would pass for 1.
struct Position(usize);

impl pyo3::FromPyObject<'_, '_> for Position {
    type Error = pyo3::PyErr;

    fn extract(object: pyo3::Borrowed<'_, '_, pyo3::PyAny>) -> pyo3::PyResult<Self> {
        if object.cast::<pyo3::types::PyBool>().is_ok() {
            raise!(
                PyTypeError,
                "`causal` is the position of the first query among the keys, such as 0, and not a bool"
            );
        }
        object.extract().map(Self)
    }
}
