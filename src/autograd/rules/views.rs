//! Views and copies of variables, and joining them. No rule here reads a value, so none saves a tensor.

use std::borrow::Borrow;

use super::positions;
use crate::{
    autograd::{Share, Step, Var},
    base::{
        args::{Held, Int, Ints, SliceBound, dims_or_all, held},
        error::Result,
        layout::{self, Layout, PerDim},
    },
    observe::call::named,
    runtime::Device,
    tensor::Tensor,
};

/// A view call, which is also applied to layouts that have no storage of their own.
type View<'a, T = Tensor> = &'a dyn Fn(&Tensor) -> Result<T>;

impl Var {
    /// An op that keeps the elements in row-major order.
    #[track_caller]
    fn regrouped(&self, op: &'static str, forward: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let shape = PerDim::from_slice(self.shape());
        self.linear_map(op, forward, move |g| g.reshape(&shape[..]))
    }

    /// A view that reorders the dimensions. Applied to the sizes 0, 1, 2 and so on, it tells where each one goes.
    #[track_caller]
    fn permuted(&self, op: &'static str, view: View<'_>) -> Result<Self> {
        named(op, || {
            let (out, dims) = (view(&self.value)?, Vec::from_iter(0..self.rank()));
            let order = view(&self.value.with_layout(Layout::of(&dims)?))?.shape().to_vec();
            Ok(Step::default().rule(self.source(), [], move |g, []| g.movedim(&dims, &order)).giving(out))
        })
    }

    /// Views that each show some elements once. A view's gradient is added through the same view of the whole's.
    #[track_caller]
    fn parts(&self, op: &'static str, views: View<'_, Vec<Tensor>>) -> Result<Vec<Self>> {
        named(op, || {
            let (outs, places) = (views(&self.value)?, views(&self.value.with_layout(self.layout().to_row_major()))?);
            let part = |(out, place): (Tensor, Tensor)| {
                let place = place.layout().clone();
                let rule = move |g: &Tensor, []: [&Tensor; 0]| {
                    let (place, g) = (place.clone(), g.alias());
                    Ok(Share::part(move |sum| sum.with_layout(place).add_(g)))
                };
                Step::default().rule(self.source(), [], rule).giving(out)
            };
            Ok(outs.into_iter().zip(places).map(part).collect())
        })
    }

    #[track_caller]
    fn part(&self, op: &'static str, view: View<'_>) -> Result<Self> {
        Ok(self.parts(op, &|x| Ok(vec![view(x)?]))?.remove(0))
    }
}

/// Views. An element that a view shows several times gets the sum of their gradients.
impl Var {
    /// As [`Tensor::view`].
    #[track_caller]
    pub fn view(&self, shape: impl Ints) -> Result<Self> {
        self.regrouped("view", |x| x.view(shape))
    }

    /// As [`Tensor::reshape`].
    #[track_caller]
    pub fn reshape(&self, shape: impl Ints) -> Result<Self> {
        self.regrouped("reshape", |x| x.reshape(shape))
    }

    /// As [`Tensor::flatten`].
    #[track_caller]
    pub fn flatten(&self, start_dim: impl Int, end_dim: impl Int) -> Result<Self> {
        self.regrouped("flatten", |x| x.flatten(start_dim, end_dim))
    }

    /// As [`Tensor::squeeze`].
    #[track_caller]
    pub fn squeeze(&self, dims: impl Ints) -> Result<Self> {
        self.regrouped("squeeze", |x| x.squeeze(dims))
    }

    /// As [`Tensor::unsqueeze`].
    #[track_caller]
    pub fn unsqueeze(&self, dim: impl Int) -> Result<Self> {
        self.regrouped("unsqueeze", |x| x.unsqueeze(dim))
    }

    /// As [`Tensor::expand`].
    #[track_caller]
    pub fn expand(&self, shape: impl Ints) -> Result<Self> {
        self.linear_map("expand", |x| x.expand(shape), |g| Ok(g.alias()))
    }

    /// As [`Tensor::transpose`].
    #[track_caller]
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Result<Self> {
        self.permuted("transpose", &|x| x.transpose(dim0, dim1))
    }

    /// As [`Tensor::t`].
    #[track_caller]
    pub fn t(&self) -> Result<Self> {
        self.linear_map("t", Tensor::t, Tensor::t)
    }

    /// As [`Tensor::permute`].
    #[track_caller]
    pub fn permute(&self, dims: impl Ints) -> Result<Self> {
        let dims = held(dims.list());
        self.permuted("permute", &|x| x.permute(&dims))
    }

    /// As [`Tensor::movedim`].
    #[track_caller]
    pub fn movedim(&self, source: impl Ints, destination: impl Ints) -> Result<Self> {
        let (source, destination) = (held(source.list()), held(destination.list()));
        self.permuted("movedim", &|x| x.movedim(&source, &destination))
    }

    /// As [`Tensor::narrow`].
    #[track_caller]
    pub fn narrow(&self, dim: impl Int, start: impl Int, length: impl Int) -> Result<Self> {
        self.part("narrow", &|x| x.narrow(dim, start, length))
    }

    /// As [`Tensor::slice`].
    #[track_caller]
    pub fn slice(&self, dim: impl Int, start: impl SliceBound, end: impl SliceBound, step: impl Int) -> Result<Self> {
        let (start, end) = (start.bound(), end.bound());
        self.part("slice", &|x| Ok(x.with_layout(x.layout().slice(dim.wide(), start, end, step.wide())?)))
    }

    /// As [`Tensor::select`].
    #[track_caller]
    pub fn select(&self, dim: impl Int, index: impl Int) -> Result<Self> {
        self.part("select", &|x| x.select(dim, index))
    }

    /// As [`Tensor::diagonal`].
    #[track_caller]
    pub fn diagonal(&self, offset: impl Int, dim1: impl Int, dim2: impl Int) -> Result<Self> {
        self.part("diagonal", &|x| x.diagonal(offset, dim1, dim2))
    }

    /// As [`Tensor::split`].
    #[track_caller]
    pub fn split(&self, size: impl Int, dim: impl Int) -> Result<Vec<Self>> {
        self.parts("split", &|x| x.split(size, dim))
    }

    /// As [`Tensor::chunk`].
    #[track_caller]
    pub fn chunk(&self, chunks: impl Int, dim: impl Int) -> Result<Vec<Self>> {
        self.parts("chunk", &|x| x.chunk(chunks, dim))
    }

    /// As [`Tensor::unbind`].
    #[track_caller]
    pub fn unbind(&self, dim: impl Int) -> Result<Vec<Self>> {
        self.parts("unbind", &|x| x.unbind(dim))
    }

    /// As [`Tensor::unfold`].
    #[track_caller]
    pub fn unfold(&self, dim: impl Int, size: impl Int, step: impl Int) -> Result<Self> {
        self.moved("unfold", &|x| x.unfold(dim, size, step))
    }

    /// As [`Tensor::as_strided`]. What the result shows of the storage outside this variable is constant. Indices of this
    /// variable that share an element share its gradient evenly.
    #[track_caller]
    pub fn as_strided(&self, shape: impl Ints, strides: impl Ints, offset: impl Int) -> Result<Self> {
        named("as_strided", || {
            let out = self.value.as_strided(shape, strides, offset)?;
            let layouts = [self.layout().clone(), out.layout().clone()];
            let rule = move |g: &Tensor, []: [&Tensor; 0]| {
                let len = layouts.iter().map(|layout| layout.span().end).max().unwrap_or(0);
                let ([own, shown], all) = (&layouts, positions(&[len], g.device())?);
                let in_storage = |layout: &Layout, terms: &Tensor| {
                    let sums = Tensor::zeros(len, g.dtype(), g.device())?;
                    sums.index_add_(0, &all.with_layout(layout.clone()).reshape(-1)?, &terms.reshape(-1)?)?;
                    Result::<_>::Ok(sums.with_layout(own.clone()))
                };
                Ok(in_storage(shown, g)? / in_storage(own, &Tensor::ones(own.shape(), g.dtype(), g.device())?)?)
            };
            Ok(Step::default().rule(self.source(), [], rule).giving(out))
        })
    }

    /// As [`Tensor::broadcast_tensors`].
    #[track_caller]
    pub fn broadcast_tensors(variables: &[impl Borrow<Self>]) -> Result<Vec<Self>> {
        let (variables, values) = with_values(variables);
        named("broadcast_tensors", || {
            let outs = Tensor::broadcast_tensors(&values)?;
            variables.iter().zip(outs).map(|(x, out)| x.expand(out.shape())).collect()
        })
    }

    /// As [`Tensor::meshgrid`].
    #[track_caller]
    pub fn meshgrid(vectors: &[impl Borrow<Self>]) -> Result<Vec<Self>> {
        let (vectors, values) = with_values(vectors);
        named("meshgrid", || {
            let grid = |(dim, (x, out)): (usize, (&&Self, Tensor))| {
                x.linear_map("meshgrid", |_| Ok(out), move |g| g.movedim(dim, -1))
            };
            vectors.iter().zip(Tensor::meshgrid(&values)?).enumerate().map(grid).collect()
        })
    }
}

fn with_values(variables: &[impl Borrow<Var>]) -> (Vec<&Var>, Vec<&Tensor>) {
    variables.iter().map(|variable| (variable.borrow(), variable.borrow().value())).unzip()
}

/// Copies.
impl Var {
    /// As [`Tensor::copy`].
    #[track_caller]
    pub fn copy(&self) -> Result<Self> {
        self.regrouped("copy", Tensor::copy)
    }

    /// As [`Tensor::contiguous`].
    #[track_caller]
    pub fn contiguous(&self) -> Result<Self> {
        self.regrouped("contiguous", Tensor::contiguous)
    }

    /// As [`Tensor::to_device`]. The gradient moves back.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let home = self.device().clone();
        self.linear_map("to_device", |x| x.to_device(device), move |g| g.to_device(&home))
    }

    /// As [`Tensor::flip`].
    #[track_caller]
    pub fn flip(&self, dims: impl Ints) -> Result<Self> {
        let dims = held(dims_or_all(dims, self.rank()));
        let flip = move |x: &Tensor| x.flip(&dims);
        self.linear_map("flip", flip.clone(), flip)
    }

    /// As [`Tensor::triu`].
    #[track_caller]
    pub fn triu(&self, diagonal: impl Int) -> Result<Self> {
        let diagonal = Held(diagonal.wide());
        self.linear_map("triu", |x| x.triu(diagonal), move |g| g.triu(diagonal))
    }

    /// As [`Tensor::tril`].
    #[track_caller]
    pub fn tril(&self, diagonal: impl Int) -> Result<Self> {
        let diagonal = Held(diagonal.wide());
        self.linear_map("tril", |x| x.tril(diagonal), move |g| g.tril(diagonal))
    }

    /// As [`Tensor::diff`].
    #[track_caller]
    pub fn diff(&self, n: impl Int, dim: impl Int) -> Result<Self> {
        let (shape, along) = (PerDim::from_slice(self.shape()), dim.wide());
        self.linear_map(
            "diff",
            |x| x.diff(n, dim),
            move |g| {
                let (dim, mut g) = (layout::dim_of(along, &shape)?, g.alias());
                while g.numel() > 0 && g.shape()[dim] < shape[dim] {
                    let (mut longer, len) = (shape.clone(), g.shape()[dim]);
                    longer[dim] = len + 1;
                    let share = Tensor::zeros(&longer[..], g.dtype(), g.device())?;
                    share.narrow(dim, 1, len)?.assign(&g).and_then(|()| share.narrow(dim, 0, len)?.sub_(&g))?;
                    g = share;
                }
                if g.numel() > 0 { Ok(g) } else { Tensor::zeros(&shape[..], g.dtype(), g.device()) }
            },
        )
    }

    /// As [`Tensor::cat`].
    #[track_caller]
    pub fn cat(variables: &[impl Borrow<Self>], dim: impl Int) -> Result<Self> {
        let (variables, values) = with_values(variables);
        named("cat", || {
            let out = Tensor::cat(&values, dim)?;
            let (dim, mut step, mut start) = (layout::dim_of(dim.wide(), out.shape())?, Step::default(), 0);
            for x in variables {
                let len = x.shape()[dim];
                step = step.rule(x.source(), [], move |g, []| g.narrow(dim, start, len));
                start += len;
            }
            Ok(step.giving(out))
        })
    }

    /// As [`Tensor::stack`].
    #[track_caller]
    pub fn stack(variables: &[impl Borrow<Self>], dim: impl Int) -> Result<Self> {
        let (variables, values) = with_values(variables);
        named("stack", || {
            let out = Tensor::stack(&values, dim)?;
            let dim = layout::dim_of(dim.wide(), out.shape())?;
            let rule = |step: Step, (at, x): (usize, &Self)| step.rule(x.source(), [], move |g, []| g.select(dim, at));
            Ok(variables.into_iter().enumerate().fold(Step::default(), rule).giving(out))
        })
    }
}
