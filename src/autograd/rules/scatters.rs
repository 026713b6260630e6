//! The ops that write or combine a source into a copy of a variable, by indices.

use super::{groups, positions, wide};
use crate::{
    autograd::{Share, Step, Var, VarExpr},
    base::{
        args::Int,
        error::Result,
        layout::{self, Layout},
    },
    observe::copies,
    tensor::{
        Tensor,
        expr::Expr,
        index::{self, Reduce},
    },
};

/// A `scatter_reduce` or an `index_reduce`, without its operands.
#[derive(Clone, Copy)]
pub(crate) struct Scatter {
    pub dim: usize,
    /// Whether each index stands for a slice, as in `index_reduce`.
    pub is_of_slices: bool,
    pub reduce: Reduce,
    pub include_self: bool,
}

impl Scatter {
    /// For each element of the source, the element of `tensor` that it went to.
    fn at(self, tensor: &Tensor, index: &Tensor) -> Result<Tensor> {
        if self.is_of_slices { tensor.index_select(self.dim, index) } else { tensor.gather(self.dim, index) }
    }

    /// The shares of the destination and of the source. `values` has those two and the result, if the rule reads them.
    pub(crate) fn shares(
        self,
        g: &Tensor,
        index: &Tensor,
        values: &[Tensor],
        wants_own: bool,
    ) -> Result<(Option<Expr>, Expr)> {
        let (working, at_source) = (g.dtype().working(), self.at(g, index)?);
        let (own, terms) = match values {
            [x, source, out] => (Some([wide(x), wide(out)]), Some([wide(source), wide(&self.at(out, index)?)])),
            _ => (None, None),
        };
        let [own, terms] = [own, terms].map(groups::values_or_none);
        let combined = |own: Expr, terms: Expr, by| {
            let stored = |like: &Tensor, values: Expr| {
                Tensor::generate(like.shape(), g.device(), |_| Ok(values.to_dtype(working)))
            };
            let (total, terms) = (stored(g, own)?, stored(&at_source, terms)?);
            match self.is_of_slices {
                true => total.index_reduce_(self.dim, index, &terms, by, self.include_self),
                false => total.scatter_reduce_(self.dim, index, &terms, by, self.include_self),
            }
            .map(|()| total)
        };
        let totals = groups::totals(self.reduce, |term, by| {
            let of = |[x, out]: [Expr; 2]| term(x, out);
            combined(of(own.clone()), of(terms.clone()), by)
        })?;
        let own = match groups::share(self.reduce, wide(g), own, &totals) {
            _ if !wants_own => None,
            share if self.include_self => Some(share),
            // Only an element that no index names is still its own.
            share => Some(combined(1.into(), 0.into(), Reduce::Sum)?.expr().eq(1).where_cond(share, 0)),
        };
        let totals = totals.iter().map(|total| self.at(total, index)).collect::<Result<Vec<_>>>()?;
        Ok((own, groups::share(self.reduce, wide(&at_source), terms, &totals)))
    }
}

impl Var {
    /// Records a scatter that gave `out`.
    fn combined(&self, how: Scatter, index: &Tensor, source: &Self, out: Tensor) -> Result<Self> {
        // The source of a scatter may be larger than its index, and one of a single element may lack its dimension.
        let mut source = source.clone();
        if how.is_of_slices && source.rank() != self.rank() {
            source = source.view(if self.rank() == 0 { &[][..] } else { &[1] })?;
        } else if !how.is_of_slices && source.shape() != index.shape() {
            let sizes = index.at_least_1d()?.shape().to_vec();
            source = source.view(source.value.at_least_1d()?.shape())?;
            source = (0..sizes.len())
                .try_fold(source, |source, dim| source.narrow(dim, 0, sizes[dim]))?
                .view(index.shape())?;
        }
        let needs = [index, &self.value, &source.value, &out];
        let rule = move |g: &Tensor, saved: &[Tensor], wanted: &[bool]| {
            let (own, source) = how.shares(g, &saved[0], &saved[1..], wanted[0])?;
            Ok(vec![own.map(Share::Whole), Some(source.into())])
        };
        let needs = &needs[..if groups::reads_values(how.reduce) { 4 } else { 1 }];
        Ok(Step::default().joint(&[self.source(), source.source()], needs, Box::new(rule)).giving(out))
    }

    /// Records an `op` that replaced some elements with those of `source`. Run on positions, it tells which value won each.
    fn replaced(&self, source: &Self, out: Tensor, op: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Self> {
        if !self.requires_grad() && !source.requires_grad() {
            return Ok(Step::default().giving(out));
        }
        let none = Expr::from(-1).to_dtype(index::dtype_for(source.numel()));
        let none = Tensor::generate((), self.device(), |_| Ok(none))?.expand(self.shape())?;
        let winners = copies::ignore(|| op(&none, &positions(source.shape(), self.device())?))?;
        Ok(Step::default()
            .rule(self.source(), [&winners], |g, [winners]| Ok(winners.expr().lt(0).where_cond(g, 0)))
            .rule(source.source(), [&winners], |g, [winners]| Share::some_elements(winners, g))
            .giving(out))
    }

    /// A source as a variable. A number takes this one's dtype, and is repeated over `shape`.
    fn as_source(&self, source: VarExpr, shape: &[usize]) -> Result<Self> {
        let compiled = source.0.compile(Some(self.dtype()))?;
        compiled.tensors().try_for_each(|tensor| self.device().check_same(tensor.device()))?;
        match source.0.is_number() {
            true => Ok(Self::constant(&compiled.produce(Layout::of(&[])?, self.device())?.expand(shape)?)),
            false if source.requires_grad() => source.into_var(),
            false => match source.0.as_tensor() {
                Some(tensor) => Ok(Self::constant(tensor)),
                None => Ok(Self::constant(&compiled.produce(Layout::of(&compiled.shape)?, compiled.device()?)?)),
            },
        }
    }
}

/// Scatters, each on a copy. Of several values that replace one element, only the winner gets a gradient. Equal extremes
/// share theirs evenly.
impl Var {
    /// As [`Tensor::scatter`].
    #[track_caller]
    pub fn scatter(&self, dim: impl Int, index: &Tensor, source: impl Into<VarExpr>) -> Result<Self> {
        let source = source.into();
        self.device().call("scatter", || {
            let (source, op) =
                (self.as_source(source, index.shape())?, |x: &Tensor, y: &Tensor| x.scatter(dim, index, y));
            self.replaced(&source, op(&self.value, &source.value)?, &op)
        })
    }

    /// As [`Tensor::scatter_add`].
    #[track_caller]
    pub fn scatter_add(&self, dim: impl Int, index: &Tensor, source: impl Into<VarExpr>) -> Result<Self> {
        let source = source.into();
        self.device().call("scatter_add", || self.scatter_reduce(dim, index, source, Reduce::Sum, true))
    }

    /// As [`Tensor::scatter_reduce`].
    #[track_caller]
    pub fn scatter_reduce(
        &self,
        dim: impl Int,
        index: &Tensor,
        source: impl Into<VarExpr>,
        reduce: Reduce,
        include_self: bool,
    ) -> Result<Self> {
        let source = source.into();
        self.device().call("scatter_reduce", || {
            let source = self.as_source(source, index.shape())?;
            let out = self.value.scatter_reduce(dim, index, &source.value, reduce, include_self)?;
            let dim = layout::dim_of(dim.wide(), self.shape())?;
            self.combined(Scatter { dim, is_of_slices: false, reduce, include_self }, index, &source, out)
        })
    }

    /// As [`Tensor::index_add`].
    #[track_caller]
    pub fn index_add(&self, dim: impl Int, index: &Tensor, source: &Self) -> Result<Self> {
        self.device().call("index_add", || {
            let out = self.value.index_add(dim, index, &source.value)?;
            let dim = layout::dim_of(dim.wide(), self.shape())?;
            self.combined(
                Scatter { dim, is_of_slices: true, reduce: Reduce::Sum, include_self: true },
                index,
                source,
                out,
            )
        })
    }

    /// As [`Tensor::index_reduce`].
    #[track_caller]
    pub fn index_reduce(
        &self,
        dim: impl Int,
        index: &Tensor,
        source: &Self,
        reduce: Reduce,
        include_self: bool,
    ) -> Result<Self> {
        self.device().call("index_reduce", || {
            let out = self.value.index_reduce(dim, index, &source.value, reduce, include_self)?;
            let dim = layout::dim_of(dim.wide(), self.shape())?;
            self.combined(Scatter { dim, is_of_slices: true, reduce, include_self }, index, source, out)
        })
    }

    /// As [`Tensor::index_put`].
    #[track_caller]
    pub fn index_put<'a>(
        &self,
        indices: &[impl Into<Option<&'a Tensor>> + Copy],
        values: impl Into<VarExpr>,
        accumulate: bool,
    ) -> Result<Self> {
        let (indices, values) =
            (Vec::<Option<&Tensor>>::from_iter(indices.iter().map(|&index| index.into())), values.into());
        self.device().call("index_put", || {
            let (values, op) =
                (self.as_source(values, &[])?, |x: &Tensor, y: &Tensor| x.index_put(&indices, y, accumulate));
            let out = op(&self.value, &values.value)?;
            if !accumulate {
                return self.replaced(&values, out, &op);
            }
            let mut step = Step::default().rule(self.source(), [], |g, []| Ok(g.alias()));
            if values.requires_grad() {
                let to = copies::ignore(|| positions(self.shape(), self.device())?.index(&indices))?;
                let to = (to.rank()..values.rank()).try_fold(to, |to, _| to.unsqueeze(0))?;
                step = step
                    .rule(values.source(), [&to], |g, [to]| g.reshape(-1)?.taken(0, &to.view(-1)?)?.view(to.shape()));
            }
            Ok(step.giving(out))
        })
    }
}
