//! Convolutions, as products of the weights with a few rows of unfolded windows at a time.

use super::{
    biased, check_parameter, gradients, parameter, summed_in, unrounded,
    window::{Steps, Windows, as_images, setters, shaped_as},
};
use crate::{
    autograd::TensorLike,
    base::{
        args::{Int, Ints},
        error::{Result, bail},
        layout::Layout,
    },
    tensor::Tensor,
};

/// The options of [`conv1d`] and [`conv2d`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "options do nothing until a call is given them"]
pub struct ConvOptions {
    steps: Steps,
    groups: Option<i128>,
    fused: bool,
}

impl ConvOptions {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    setters!("1");

    /// Into how many groups the channels fall, each of which is convolved by itself. The default is 1.
    pub fn groups(self, groups: impl Int) -> Self {
        Self { groups: Some(groups.wide()), ..self }
    }

    /// Whether the product is [fused](crate::MatmulOptions::fused), which is faster and has other bits.
    pub fn fused(self, fused: bool) -> Self {
        Self { fused, ..self }
    }
}

/// As [`conv2d`], where `x` is `[batch, channels, length]` and `weight` is `[outputs, channels / groups, size]`.
#[track_caller]
pub fn conv1d<'a, T: TensorLike>(x: &T, weight: &T, bias: impl Into<Option<&'a T>>, options: ConvOptions) -> Result<T> {
    convolution("conv1d", [x, weight], bias.into(), &options, 1)
}

/// The cross-correlation of `x`, which is `[batch, channels, height, width]` or lacks the batch, with a `weight` of
/// `[outputs, channels / groups, height, width]`. `bias` is `[outputs]`, and the result is contiguous.
///
/// It takes working memory for the padded input, and for the windows of a bounded number of results at a time. The weight is copied if
/// [`reshape`](Tensor::reshape) cannot make a row of each output's.
///
/// ```
/// use lockstride::{DType, Device, Tensor, nn};
///
/// let device = Device::best()?;
/// let (image, weight) = (Tensor::ones([1, 3, 3], DType::F32, &device)?, Tensor::ones([1, 1, 3, 3], DType::F32, &device)?);
/// let sums = nn::conv2d(&image, &weight, None, nn::ConvOptions::new().padding(1).stride([2, 1]))?;
/// assert_eq!(sums.to_vec::<f32>()?, [4., 6., 4., 4., 6., 4.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[track_caller]
pub fn conv2d<'a, T: TensorLike>(x: &T, weight: &T, bias: impl Into<Option<&'a T>>, options: ConvOptions) -> Result<T> {
    convolution("conv2d", [x, weight], bias.into(), &options, 2)
}

#[track_caller]
fn convolution<T: TensorLike>(
    op: &'static str,
    [x, weight]: [&T; 2],
    bias: Option<&T>,
    options: &ConvOptions,
    dims: usize,
) -> Result<T> {
    x.device().call(op, || {
        let (out, windows) = convolved(x.value(), weight.value(), bias.map(T::value), options, dims)?;
        let groups = options.groups.unwrap_or(1) as usize;
        let convolution = gradients::Convolution { windows, dims, groups, fused: options.fused };
        T::recorded(out, |_| Ok(convolution.rules(x.input(), weight.input(), bias.map(T::input))))
    })
}

fn convolved(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: &ConvOptions,
    dims: usize,
) -> Result<(Tensor, Windows)> {
    check_parameter("weight", weight, x)?;
    let (images, groups) = (as_images(x, dims)?, options.groups.unwrap_or(1));
    let [batch, channels] = [0, 1].map(|dim| images.shape()[dim]);
    let fits = |outputs: usize, own: usize| {
        (own as i128).checked_mul(groups) == Some(channels as i128) && outputs as i128 % groups == 0
    };
    let (outputs, size) = match *weight.shape() {
        _ if !(1..=i128::from(u32::MAX)).contains(&groups) => {
            bail!(Argument, "the number of groups is {groups}, and must be from 1 to {}", u32::MAX)
        }
        [outputs, own, width] if dims == 1 && fits(outputs, own) => (outputs, [1, width]),
        [outputs, own, height, width] if dims == 2 && fits(outputs, own) => (outputs, [height, width]),
        _ => bail!(
            Shape,
            "a weight of shape {:?} does not fit {channels} channels in {groups} groups: it must be [outputs, channels / groups] and {dims} \
             more, with as many outputs in each group",
            weight.shape()
        ),
    };
    let bias = parameter("bias", bias, &[outputs], x)?
        .map(|bias| bias.map_views(|bias| bias.view([outputs, 1, 1])))
        .transpose()?;
    let windows = options.steps.windows(&images, dims, size.map(|size| size as i128), [1; 2], false)?;
    let ([rows, columns], groups, terms) =
        (windows.count, groups as usize, weight.shape()[1..].iter().product::<usize>());
    let sums = Tensor::unwritten(Layout::of(&[batch, outputs, rows, columns])?, summed_in(x), x.device())?;
    let (unfolded, weight) = (windows.over(&images, 0.into())?, weight.reshape([groups, outputs / groups, terms])?);

    // A tile is part of a row, some rows or some images, so that its results are one run of each output.
    let positions = (4 * x.device().target().samples_at_once() / (groups * terms).max(1)).max(1);
    let even = |len: usize, most: usize| len.div_ceil(len.div_ceil(most.max(1)).max(1)).max(1);
    let tile = [
        even(batch, positions / rows.saturating_mul(columns)),
        even(rows, positions / columns),
        even(columns, positions),
    ];
    let cut = |tensor: Tensor, dims: [usize; 3], corner: [usize; 3]| {
        (0..3).try_fold(tensor, |tensor, at| tensor.slice(dims[at], corner[at], corner[at] + tile[at], 1))
    };
    for image in (0..batch).step_by(tile[0]).take_while(|_| outputs > 0) {
        for row in (0..rows).step_by(tile[1]) {
            for corner in (0..columns).step_by(tile[2]).map(|column| [image, row, column]) {
                let (own, out) = (cut(unfolded.alias(), [0, 4, 5], corner)?, cut(sums.alias(), [0, 2, 3], corner)?);
                let shape = |middle| [out.shape()[0], groups, middle, out.shape()[2] * out.shape()[3]];
                let matrix = own.view(shape(terms)).or_else(|_| own.expr().packed()?.view(shape(terms)))?;
                weight.matmul_into_with(
                    matrix,
                    &out.view(shape(outputs / groups))?,
                    unrounded(x).fused(options.fused),
                )?;
            }
        }
    }
    Ok((shaped_as(&biased(sums, bias, x)?, x, dims)?, windows))
}
