//! The ops whose result is made of copies of a variable's elements.
//!
//! Most share one rule. The same op on a tensor of positions tells which element each copy came from, and the gradients of
//! the copies are added up at those positions.

use crate::{
    autograd::{Share, Step, Var, tape::Source},
    base::{
        args::{Int, Ints, held},
        dtype::DType,
        error::Result,
        layout::{self, Layout},
    },
    observe::{call::named, copies},
    runtime::Device,
    tensor::{Tensor, expr::Expr, index},
};

/// Each element's row-major number.
pub(crate) fn positions(shape: &[usize], device: &Device) -> Result<Tensor> {
    Tensor::generate(shape, device, |at| Ok(at.to_dtype(index::dtype_for(Layout::of(shape)?.numel()))))
}

impl Share {
    /// Adds slice `i` of `g` to slice `index[i]` along `dim`.
    pub(crate) fn slices(dim: usize, index: &Tensor, g: Tensor) -> Self {
        let index = index.alias();
        Self::part(move |sum| sum.index_add_(dim, &index, &g))
    }

    /// Adds each element of `g` to the element with the row-major number that `from` has in the same place.
    pub(crate) fn elements(from: &Tensor, g: &Tensor) -> Result<Self> {
        let (from, g) = (from.reshape(-1)?, g.reshape(-1)?);
        Ok(Self::part(move |sum| if sum.numel() > 0 { sum.view(-1)?.index_add_(0, &from, &g) } else { Ok(()) }))
    }

    /// As [`elements`](Self::elements), where a number of -1 stands for no element.
    pub(crate) fn some_elements(from: &Tensor, g: &Tensor) -> Result<Self> {
        Self::elements(&from.maximum(0)?, &g.masked_fill(from.expr().lt(0), 0)?)
    }
}

impl Step {
    /// Adds the rule of an operand of this `shape`, whose elements `op` copies.
    pub(crate) fn moving(
        self,
        input: Source<'_>,
        (shape, device): (&[usize], &Device),
        op: &dyn Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        if input.is_none() {
            return Ok(self);
        }
        let from = copies::ignore(|| op(&positions(shape, device)?))?;
        Ok(self.rule(input, [&from], |g, [from]| Share::elements(from, g)))
    }
}

impl Var {
    /// The public call `name`, which is `op` on the value.
    #[track_caller]
    pub(crate) fn moved(&self, name: &'static str, op: &dyn Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.device().call(name, || self.with_moves(op(&self.value)?, op))
    }

    fn with_moves(&self, out: Tensor, op: &dyn Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Step::default().moving(self.source(), (self.shape(), self.device()), op)?.giving(out))
    }

    /// Records a choice of elements along `dim`, with their indices.
    fn chosen(&self, dim: impl Int, (values, indices): (Tensor, Tensor)) -> Result<(Self, Tensor)> {
        Ok((self.with_moves(values, &|x| x.gather(dim, &indices))?, indices))
    }
}

/// Indexing, repeating and sorting. An element that is taken several times gets the sum of their gradients.
impl Var {
    /// As [`Tensor::index_select`].
    #[track_caller]
    pub fn index_select(&self, dim: impl Int, index: &Tensor) -> Result<Self> {
        self.device().call("index_select", || {
            let (out, dim) = (self.value.index_select(dim, index)?, layout::dim_of(dim.wide(), self.shape())?);
            Ok(Step::default()
                .rule(self.source(), [index], move |g, [index]| Ok(Share::slices(dim, index, g.alias())))
                .giving(out))
        })
    }

    /// As [`Tensor::gather`].
    #[track_caller]
    pub fn gather(&self, dim: impl Int, index: &Tensor) -> Result<Self> {
        self.moved("gather", &|x| x.gather(dim, index))
    }

    /// As [`Tensor::take_along_dim`].
    #[track_caller]
    pub fn take_along_dim(&self, index: &Tensor, dim: impl Int) -> Result<Self> {
        self.moved("take_along_dim", &|x| x.take_along_dim(index, dim))
    }

    /// As [`Tensor::index`].
    #[track_caller]
    pub fn index<'a>(&self, indices: &[impl Into<Option<&'a Tensor>> + Copy]) -> Result<Self> {
        let indices: Vec<Option<&Tensor>> = indices.iter().map(|&index| index.into()).collect();
        let mut given = indices.iter().enumerate().filter_map(|(dim, index)| Some((dim, (*index)?)));
        match (given.next(), given.next()) {
            // One list selects whole slices, so its rule needs no position for each element of a large table.
            (Some((dim, index)), None) if index.dtype() != DType::Bool && self.requires_grad() => {
                self.device().call("index", || {
                    let out = self.value.index(&indices)?;
                    let list = copies::ignore(|| self.value.wrapped(dim, index)?.reshape(-1))?;
                    let mut shape = self.shape().to_vec();
                    shape[dim] = list.numel();
                    let rule =
                        move |g: &Tensor, [list]: [&Tensor; 1]| Ok(Share::slices(dim, list, g.reshape(&shape[..])?));
                    Ok(Step::default().rule(self.source(), [&list], rule).giving(out))
                })
            }
            _ => self.moved("index", &|x| x.index(&indices)),
        }
    }

    /// As [`Tensor::masked_select`].
    #[track_caller]
    pub fn masked_select(&self, mask: &Tensor) -> Result<Self> {
        self.moved("masked_select", &|x| x.masked_select(mask))
    }

    /// As [`Tensor::repeat`].
    #[track_caller]
    pub fn repeat(&self, repeats: impl Ints) -> Result<Self> {
        let repeats = held(repeats.list());
        self.moved("repeat", &|x| x.repeat(&repeats))
    }

    /// As [`Tensor::tile`].
    #[track_caller]
    pub fn tile(&self, repeats: impl Ints) -> Result<Self> {
        let repeats = held(repeats.list());
        self.moved("tile", &|x| x.tile(&repeats))
    }

    /// As [`Tensor::repeat_interleave`].
    #[track_caller]
    pub fn repeat_interleave(&self, repeats: impl Into<Expr>, dim: impl Int) -> Result<Self> {
        let repeats = repeats.into();
        // The counts may lie on another device, so this one is not locked.
        named("repeat_interleave", || {
            let op = |x: &Tensor| x.repeat_interleave(&repeats, dim);
            self.with_moves(op(&self.value)?, &op)
        })
    }

    /// As [`Tensor::roll`].
    #[track_caller]
    pub fn roll(&self, shifts: impl Ints, dims: impl Ints) -> Result<Self> {
        let (shifts, dims) = (shifts.list(), held(dims.list()));
        let (forth, back) = (held(shifts.clone()), held(shifts.iter().map(|shift| -shift).collect()));
        self.linear_map("roll", |x| x.roll(forth, &dims), {
            let dims = dims.clone();
            move |g| g.roll(&back, &dims)
        })
    }

    /// As [`Tensor::sort`].
    #[track_caller]
    pub fn sort(&self, dim: impl Int, descending: bool) -> Result<(Self, Tensor)> {
        self.device().call("sort", || self.chosen(dim, self.value.sort(dim, descending)?))
    }

    /// As [`Tensor::topk`].
    #[track_caller]
    pub fn topk(&self, k: impl Int, dim: impl Int, largest: bool) -> Result<(Self, Tensor)> {
        self.device().call("topk", || self.chosen(dim, self.value.topk(k, dim, largest)?))
    }

    crate::autograd::of_the_value! {
        Tensor:
        argsort(dim: impl Int, descending: bool) -> Result<Tensor>;
        nonzero() -> Result<Tensor>;
    }
}
