//! The sliding windows of convolutions and pooling. One dimension is taken as two, of which the first has size 1.

use super::pad::padded;
use crate::{
    base::{
        args::{Wide, usize_or_max},
        error::{Result, bail},
        layout::Layout,
    },
    tensor::{Tensor, expr::Expr},
};

/// The largest size, stride, padding or dilation of a window, which keeps their products from overflowing.
const MOST: i128 = u32::MAX as i128;

/// A user's settings, each with one number for all dimensions or one for each. An empty list stands for the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Steps {
    pub stride: Wide,
    pub padding: Wide,
    pub dilation: Wide,
}

/// Defines the setters of an options struct that has `steps`.
macro_rules! setters {
    ($default_stride:literal) => {
        #[doc = concat!("How far the window moves: one number, or one for each dimension. The default is ", $default_stride, ".")]
        pub fn stride(mut self, stride: impl Ints) -> Self {
            self.steps.stride = stride.list();
            self
        }

        /// What is added at both ends of each dimension. The default is 0.
        pub fn padding(mut self, padding: impl Ints) -> Self {
            self.steps.padding = padding.list();
            self
        }

        /// How far apart the elements of a window lie. The default is 1.
        pub fn dilation(mut self, dilation: impl Ints) -> Self {
            self.steps.dilation = dilation.list();
            self
        }
    };
}
pub(super) use setters;

/// A setting for the height and the width, from a user's list for `dims` dimensions. It is at least `least`.
pub(super) fn pair(name: &str, given: &[i128], dims: usize, least: i128, default: [i128; 2]) -> Result<[i128; 2]> {
    if given.iter().any(|number| !(least..=MOST).contains(number)) {
        bail!(Argument, "the {name} is {given:?}, and must be from {least} to {MOST}");
    }
    Ok(match (given, dims) {
        ([], _) => default,
        (&[width], 1) => [least, width],
        (&[both], _) => [both; 2],
        (&[height, width], 2) => [height, width],
        _ => bail!(Argument, "the {name} is {given:?}, and must be one number, or one for each of {dims} dimensions"),
    })
}

/// Views `x` as `[batch, channels, height, width]`. It has `dims` dimensions after its channels, and may lack the batch.
pub(super) fn as_images(x: &Tensor, dims: usize) -> Result<Tensor> {
    let batched = match x.rank().checked_sub(dims) {
        Some(1) => x.unsqueeze(0)?,
        Some(2) => x.alias(),
        _ => bail!(
            Shape,
            "shape {:?} must be a batch, the channels and {dims} more, where the batch may be left out",
            x.shape()
        ),
    };
    if dims == 1 { batched.unsqueeze(2) } else { Ok(batched) }
}

/// Views new `images` with the dimensions that the user's `x` has.
pub(super) fn shaped_as(images: &Tensor, x: &Tensor, dims: usize) -> Result<Tensor> {
    let batched = if dims == 1 { images.select(2, 0)? } else { images.alias() };
    if batched.rank() > x.rank() { batched.select(0, 0) } else { Ok(batched) }
}

/// The windows over one size of image. Each field has the height and then the width.
#[derive(Clone, Copy)]
pub(super) struct Windows {
    pub size: [i128; 2],
    stride: [i128; 2],
    pub padding: [i128; 2],
    dilation: [i128; 2],
    /// The number of windows.
    pub count: [usize; 2],
    /// How far the last window reaches past the padding, where it is allowed to.
    pub overhang: [i128; 2],
}

impl Steps {
    /// With `overhangs`, a last window counts as long as it starts before the padding at the end.
    pub(super) fn windows(
        &self,
        images: &Tensor,
        dims: usize,
        size: [i128; 2],
        default_stride: [i128; 2],
        overhangs: bool,
    ) -> Result<Windows> {
        let (stride, padding) =
            (pair("stride", &self.stride, dims, 1, default_stride)?, pair("padding", &self.padding, dims, 0, [0; 2])?);
        let (dilation, mut count, mut overhang) = (pair("dilation", &self.dilation, dims, 1, [1; 2])?, [0; 2], [0; 2]);
        for at in 0..2 {
            let (len, reach) = (images.shape()[2 + at] as i128, dilation[at] * (size[at] - 1) + 1);
            let spare = len + 2 * padding[at] - reach;
            let mut last = (spare + if overhangs { stride[at] - 1 } else { 0 }).div_euclid(stride[at]);
            last -= i128::from(overhangs && last * stride[at] >= len + padding[at]);
            if last < 0 || size[at] == 0 || len == 0 {
                bail!(
                    Shape,
                    "a window that covers {reach} does not fit a dimension of size {len} with padding {}",
                    padding[at]
                );
            }
            (count[at], overhang[at]) = (usize_or_max(last + 1), (last * stride[at] - spare).max(0));
        }
        Ok(Windows { size, stride, padding, dilation, count, overhang })
    }
}

impl Windows {
    /// The windows over `images`, padded with `value`, as `[batch, channels, window height, window width, rows, columns]`.
    pub(super) fn over(&self, images: &Tensor, value: Expr) -> Result<Tensor> {
        let amounts = [0, 1].map(|at| [self.padding[at], self.padding[at] + self.overhang[at]]);
        self.inside(&if amounts == [[0; 2]; 2] {
            images.alias()
        } else {
            padded(images, &[[[0; 2]; 2], amounts].concat(), value)?
        })
    }

    /// The reverse of [`over`](Self::over): zeros in the `shape` of the images, to which `share` is added for each place in
    /// the window, in row-major order. A share is `[batch, channels, rows, columns]`.
    pub(super) fn added_up(
        &self,
        shape: &[usize],
        like: &Tensor,
        share: impl Fn([usize; 2]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let [height, width] = [0, 1].map(|at| shape[2 + at] + (2 * self.padding[at] + self.overhang[at]) as usize);
        let padded = Tensor::zeros([shape[0], shape[1], height, width], like.dtype().working(), like.device())?;
        let unfolded = self.inside(&padded)?;
        for [i, j] in self.places().take_while(|_| padded.numel() > 0) {
            unfolded.select(2, i)?.select(2, j)?.add_(share([i, j])?)?;
        }
        padded.narrow(2, self.padding[0] as usize, shape[2])?.narrow(3, self.padding[1] as usize, shape[3])
    }

    /// The places in a window, in row-major order.
    pub(super) fn places(&self) -> impl Iterator<Item = [usize; 2]> {
        let [height, width] = self.size.map(|size| size as usize);
        (0..height).flat_map(move |i| (0..width).map(move |j| [i, j]))
    }

    /// As [`over`](Self::over), for images that have their padding.
    pub(super) fn inside(&self, padded: &Tensor) -> Result<Tensor> {
        let dims = padded.layout().dims();
        let within = [0, 1].map(|at| (self.size[at], dims[2 + at].1 * self.dilation[at]));
        let across = [0, 1].map(|at| (self.count[at] as i128, dims[2 + at].1 * self.stride[at]));
        Ok(padded.with_layout(Layout::from_dims(&[&dims[..2], &within, &across].concat(), padded.offset() as i128)?))
    }
}
