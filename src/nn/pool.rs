//! Pooling, as reductions over a view of the windows.

use super::{
    check_float, gradients,
    pad::padded,
    window::{Steps, Windows, as_images, pair, setters, shaped_as},
};
use crate::{
    autograd::TensorLike,
    base::{
        args::Ints,
        error::{Result, bail},
        literal::Literal,
    },
    tensor::{Tensor, expr::Expr},
};

/// The options of [`max_pool2d`], [`avg_pool2d`] and their forms for one dimension.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "options do nothing until a call is given them"]
pub struct PoolOptions {
    steps: Steps,
    ceil_mode: bool,
    leaves_out_padding: bool,
}

impl PoolOptions {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters!("the window's size");

    /// Whether a last window counts that hangs over the edge. By default it does not.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Whether an average counts the zeros of the padding, as it does by default.
    pub fn count_include_pad(self, include: bool) -> Self {
        Self { leaves_out_padding: !include, ..self }
    }

    fn windows(&self, images: &Tensor, size: &[i128], dims: usize) -> Result<Windows> {
        if size.is_empty() {
            bail!(Argument, "the window has no size");
        }
        let size = pair("window's size", size, dims, 1, [1; 2])?;
        let windows = self.steps.windows(images, dims, size, size, self.ceil_mode)?;
        if (0..2).any(|at| 2 * windows.padding[at] > size[at]) {
            bail!(
                Argument,
                "the padding {:?} must be at most half of the window, {:?}",
                &windows.padding[2 - dims..],
                &size[2 - dims..]
            );
        }
        Ok(windows)
    }
}

/// As [`max_pool2d`], where `x` is `[batch, channels, length]`.
#[track_caller]
pub fn max_pool1d<T: TensorLike>(x: &T, kernel_size: impl Ints, options: PoolOptions) -> Result<T> {
    greatest("max_pool1d", x, &kernel_size.list(), &options, 1)
}

/// The [`amax`](Tensor::amax) of each window of `x`, which is `[batch, channels, height, width]` or lacks the batch. The padding takes no
/// part. `kernel_size` is one number, or one for each dimension.
#[track_caller]
pub fn max_pool2d<T: TensorLike>(x: &T, kernel_size: impl Ints, options: PoolOptions) -> Result<T> {
    greatest("max_pool2d", x, &kernel_size.list(), &options, 2)
}

/// As [`avg_pool2d`], where `x` is `[batch, channels, length]`.
#[track_caller]
pub fn avg_pool1d<T: TensorLike>(x: &T, kernel_size: impl Ints, options: PoolOptions) -> Result<T> {
    average("avg_pool1d", x, &kernel_size.list(), &options, 1)
}

/// As [`max_pool2d`], with the mean of floats. The mean of a whole image is [`Tensor::mean`] over its last two dimensions.
#[doc(alias = "adaptive_avg_pool2d")]
#[track_caller]
pub fn avg_pool2d<T: TensorLike>(x: &T, kernel_size: impl Ints, options: PoolOptions) -> Result<T> {
    average("avg_pool2d", x, &kernel_size.list(), &options, 2)
}

#[track_caller]
fn greatest<T: TensorLike>(op: &'static str, x: &T, size: &[i128], options: &PoolOptions, dims: usize) -> Result<T> {
    x.device().call(op, || {
        let (images, dtype) = (as_images(x.value(), dims)?, x.dtype());
        let lowest =
            if dtype.is_float() { Literal::Float(f64::NEG_INFINITY) } else { Literal::Integer(dtype.range().0) };
        let windows = options.windows(&images, size, dims)?;
        let out = shaped_as(&windows.over(&images, Expr::literal(lowest))?.amax([2, 3], false)?, x.value(), dims)?;
        T::recorded(out, |out| Ok(gradients::max_pool(x.input(), out, windows, dims)))
    })
}

#[track_caller]
fn average<T: TensorLike>(op: &'static str, x: &T, size: &[i128], options: &PoolOptions, dims: usize) -> Result<T> {
    x.device().call(op, || {
        check_float(x.value())?;
        let images = as_images(x.value(), dims)?;
        let windows = options.windows(&images, size, dims)?;
        let (counts, unfolded) = (counts(&images, &windows, options)?, windows.over(&images, 0.into())?);
        let sums = unfolded.expr().to_dtype(x.dtype().working()).sum([2, 3], false)?;
        let out = shaped_as(&(sums / &counts).to_dtype(x.dtype()).packed()?, x.value(), dims)?;
        T::recorded(out, |_| Ok(gradients::avg_pool(x.input(), counts, windows, dims)))
    })
}

/// What the sum of each window is divided by.
fn counts(images: &Tensor, windows: &Windows, options: &PoolOptions) -> Result<Expr> {
    if images.numel() == 0 || (windows.overhang == [0; 2] && !options.leaves_out_padding) {
        return Ok(Expr::literal(Literal::Integer(windows.size[0] * windows.size[1])));
    }
    // Pooling an image of ones counts the elements of each window.
    let around = |amounts: [[i128; 2]; 2]| [[[0; 2]; 2], amounts].concat();
    let ones = Tensor::ones([&[1, 1], &images.shape()[2..]].concat(), images.dtype().working(), images.device())?;
    let ones = padded(&ones, &around(windows.padding.map(|amount| [amount; 2])), (!options.leaves_out_padding).into())?;
    let ones = padded(&ones, &around(windows.overhang.map(|amount| [0, amount])), 0.into())?;
    windows.inside(&ones)?.sum([2, 3], false).map(Expr::from)
}
