//! The rules of the layers, in the notation of `autograd::rules`. Those of attention, padding and the loss stand beside their ops,
//! whose steps they use.

use super::window::{Windows, as_images};
use crate::{
    autograd::{Input, Share, Step, as_rows, positions, product, wide},
    base::{error::Result, layout::PerDim},
    tensor::{Tensor, expr::Expr},
};

pub(super) fn linear(x: Input<'_>, weight: Input<'_>, bias: Option<Input<'_>>) -> Step {
    Step::default()
        .rule(x.source, [weight.value], |g, [weight]| product(g, weight, false))
        .rule(weight.source, [x.value], |g, [x]| product(&as_rows(g)?.t()?, &as_rows(x)?, false))
        .rule(bias.and_then(|bias| bias.source), [], |g, []| Ok(wide(g)))
}

pub(super) fn embedding(indices: &Tensor, weight: Input<'_>) -> Step {
    Step::default()
        .rule(weight.source, [indices], |g, [indices]| Ok(Share::slices(0, &indices.reshape(-1)?, as_rows(g)?)))
}

/// The rule of `layer_norm` if it `centres`, and otherwise of `rms_norm`, over the last `count` dimensions.
pub(super) fn norm(
    x: Input<'_>,
    count: usize,
    [weight, bias]: [Option<Input<'_>>; 2],
    eps: f64,
    centres: bool,
) -> Step {
    let rule = move |g: &Tensor, saved: &[Tensor], wanted: &[bool]| {
        let dims = PerDim::from_iter(g.rank() - count..g.rank());
        let (g, x, mean) = (wide(g), wide(&saved[0]), |terms: Expr| terms.mean(&dims[..], true));
        let centred = |terms: Expr| Result::<_>::Ok(if centres { &terms - mean(terms.clone())? } else { terms });
        let deviation = centred(x)?;
        let scale = (mean(deviation.clone().square())? + eps).rsqrt().eval()?;
        let (normal, h) = (deviation * &scale, saved[1..].iter().fold(g.clone(), |g, weight| g * wide(weight)));
        let of_x = || Result::<_>::Ok((centred(h.clone())? - &normal * mean(&h * &normal)?) * &scale);
        Ok(vec![wanted[0].then(of_x).transpose()?.map(Share::from), Some((g * &normal).into())])
    };
    let needs = Vec::from_iter([x].into_iter().chain(weight).map(|input| input.value));
    Step::default().joint(&[x.source, weight.and_then(|weight| weight.source)], &needs, Box::new(rule)).rule(
        bias.and_then(|bias| bias.source),
        [],
        |g, []| Ok(wide(g)),
    )
}

#[derive(Clone, Copy)]
pub(super) struct Convolution {
    pub windows: Windows,
    pub dims: usize,
    pub groups: usize,
    pub fused: bool,
}

impl Convolution {
    /// Each place in the window takes one product for each rule, so working memory is a few times that of the images.
    pub(super) fn rules(self, x: Input<'_>, weight: Input<'_>, bias: Option<Input<'_>>) -> Step {
        let (x_shape, weight_shape) = (PerDim::from_slice(x.value.shape()), PerDim::from_slice(weight.value.shape()));
        let of_x = move |g: &Tensor, [weight]: [&Tensor; 1]| {
            let (g, weight) = (as_images(g, self.dims)?, as_images(weight, self.dims)?);
            let ([batch, outputs, rows, columns], own) = (images_shape(g.shape(), 2), weight.shape()[1]);
            let by_groups = self.by_groups(&g)?;
            let share = |[i, j]: [usize; 2]| {
                let weight = weight.select(2, i)?.select(2, j)?.view([self.groups, outputs / self.groups, own])?;
                product(&weight.transpose(1, 2)?, &by_groups, self.fused)?
                    .view([self.groups * own, batch, rows, columns])?
                    .transpose(0, 1)
            };
            self.windows.added_up(&images_shape(&x_shape, self.dims), &g, share)?.view(&x_shape[..])
        };
        let of_weight = move |g: &Tensor, [x]: [&Tensor; 1]| {
            let (g, unfolded) =
                (self.by_groups(&as_images(g, self.dims)?)?, self.windows.over(&as_images(x, self.dims)?, 0.into())?);
            let share = Tensor::zeros(&weight_shape[..], g.dtype().working(), g.device())?;
            for [i, j] in self.windows.places().take_while(|_| share.numel() > 0) {
                let seen = self.by_groups(&unfolded.select(2, i)?.select(2, j)?)?;
                let place = as_images(&share, self.dims)?.select(2, i)?.select(2, j)?;
                place.assign(product(&g, &seen.transpose(1, 2)?, self.fused)?.view(place.shape())?)?;
            }
            Ok(share)
        };
        Step::default().rule(x.source, [weight.value], of_x).rule(weight.source, [x.value], of_weight).rule(
            bias.and_then(|bias| bias.source),
            [],
            move |g, []| wide(&as_images(g, self.dims)?).sum([0, 2, 3], false),
        )
    }

    /// Images as `[groups, channels of a group, batch · rows · columns]`.
    fn by_groups(self, images: &Tensor) -> Result<Tensor> {
        let shape = images.shape();
        images.transpose(0, 1)?.reshape([self.groups, shape[1] / self.groups, shape[0] * shape[2] * shape[3]])
    }
}

/// The shape that [`as_images`] gives.
fn images_shape(shape: &[usize], dims: usize) -> [usize; 4] {
    let from_the_end = |at: usize| shape.len().checked_sub(at).map_or(1, |dim| shape[dim]);
    [from_the_end(dims + 2), from_the_end(dims + 1), if dims == 2 { from_the_end(2) } else { 1 }, from_the_end(1)]
}

/// The first greatest element of each window gets its gradient.
pub(super) fn max_pool(x: Input<'_>, out: &Tensor, windows: Windows, dims: usize) -> Step {
    Step::default().rule(x.source, [x.value, out], move |g, [x, out]| {
        let (images, out) = (as_images(x, dims)?, as_images(out, dims)?.unsqueeze(2)?.unsqueeze(2)?);
        let (seen, from) = (
            windows.over(&images, 0.into())?.expr(),
            windows.over(&positions(images.shape(), x.device())?, (-1).into())?,
        );
        let wins = seen.clone().eq(out).logical_or(seen.isnan()).logical_and(from.expr().ge(0));
        // A dilated window may hold nothing but padding.
        let first = wins.where_cond(from, x.numel()).amin([2, 3], false)?;
        Share::some_elements(&first.masked_fill(first.expr().eq(x.numel()), -1)?, &as_images(g, dims)?)
    })
}

pub(super) fn avg_pool(x: Input<'_>, counts: Expr, windows: Windows, dims: usize) -> Step {
    let shape = PerDim::from_slice(x.value.shape());
    Step::default().rule(x.source, [], move |g, []| {
        let each = (wide(&as_images(g, dims)?) / &counts).eval()?;
        windows.added_up(&images_shape(&shape, dims), g, |_| Ok(each.alias()))?.view(&shape[..])
    })
}
