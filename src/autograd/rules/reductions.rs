//! Reductions, running sums and softmax, of variables and of their expressions.

use std::sync::Arc;

use super::{groups, wide};
use crate::{
    autograd::{
        Input, Share, Step, Var, VarExpr,
        trace::{self, Traced},
    },
    base::{
        args::{Int, Ints},
        dtype::DType,
        error::Result,
        layout::PerDim,
    },
    ir::Primitive,
    observe::call::named,
    tensor::{
        Tensor,
        expr::{Across, Expr, Reduction},
        index::Reduce,
    },
};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Combine(Reduce),
    LogSumExp,
    /// These two have their correction.
    Var(usize),
    Std(usize),
    Norm(f64),
    Softmax,
    LogSoftmax,
    CumSum,
    CumProd,
}

/// One call, with the shape of its terms, the dimensions that it ran along, and the dtype that its rule computes in.
struct Along {
    kind: Kind,
    shape: PerDim<usize>,
    dims: PerDim<usize>,
    working: DType,
    across: Option<Arc<Across>>,
}

impl Kind {
    /// Whether the rule needs the terms, and whether it needs the result.
    fn needs(self) -> [bool; 2] {
        match self {
            Self::Combine(reduce) => [groups::reads_values(reduce); 2],
            Self::LogSumExp | Self::Std(_) | Self::Norm(_) => [true; 2],
            Self::Var(_) | Self::CumProd => [true, false],
            Self::Softmax | Self::LogSoftmax => [false, true],
            Self::CumSum => [false; 2],
        }
    }
}

impl Along {
    fn share(&self, g: &Tensor, x: Expr, out: Option<Tensor>) -> Result<Expr> {
        let (dims, across) = (&self.dims[..], self.across.as_ref());
        let count = across.map_or_else(|| dims.iter().map(|&dim| self.shape[dim]).product(), |across| across.count);
        let over = |terms: Expr| Reduction::new(terms, dims, true).map(|reduction| reduction.across(across));
        let (g, out) = (self.spread(g)?, out.map_or(Ok(0.into()), |out| self.spread(&out))?);
        let sum = |terms: Expr| over(terms.to_dtype(self.working))?.accumulate(Primitive::Add);
        let deviation = || Result::<_>::Ok(&x - over(x.clone())?.mean()?);
        Ok(match self.kind {
            Kind::Combine(Reduce::Mean) => g / count,
            Kind::Combine(reduce) => {
                let total = |term: groups::Term, by| match term(x.clone(), out.clone()) {
                    terms if by == Reduce::Prod => over(terms)?.accumulate(Primitive::Mul),
                    terms => sum(terms),
                };
                let totals = groups::totals(reduce, total)?;
                groups::share(reduce, g, [x, out], &totals)
            }
            Kind::LogSumExp => g * (x - out).exp(),
            Kind::Var(correction) => g * deviation()? * (2.0 / count.saturating_sub(correction) as f64),
            Kind::Std(correction) => {
                let share = g / &out * deviation()? / count.saturating_sub(correction);
                out.eq(0).where_cond(0, share)
            }
            Kind::Norm(1.0) => g * x.sign(),
            Kind::Norm(2.0) => out.clone().eq(0).where_cond(0, g * (x / out)),
            Kind::Norm(_) => {
                let is_greatest = x.clone().abs().eq(out);
                g / sum(is_greatest.clone())? * is_greatest.where_cond(x.sign(), 0)
            }
            Kind::Softmax => (&g - sum(&g * &out)?) * out,
            Kind::LogSoftmax => &g - out.exp() * sum(g.clone())?,
            Kind::CumSum | Kind::CumProd if dims.is_empty() => g,
            Kind::CumSum => self.sums_from_the_end(g)?.into(),
            // The first zero of a row gets the products without it, and the terms after it get nothing.
            Kind::CumProd => {
                let zeros = x.clone().eq(0).cumsum(dims[0])?.expr();
                let is_first = x.clone().eq(0).logical_and(zeros.clone().eq(1));
                let products = is_first.clone().where_cond(1, &x).cumprod(dims[0])?;
                let before = self.sums_from_the_end(zeros.clone().eq(0).where_cond(&g * &products, 0))?;
                let at_first = is_first.where_cond(self.sums_from_the_end(g * products)?, 0);
                zeros.eq(0).where_cond(before / x, at_first)
            }
        })
    }

    /// A tensor in the shape of the result, repeated over the terms.
    fn spread(&self, tensor: &Tensor) -> Result<Expr> {
        let missing = if tensor.rank() < self.shape.len() { &self.dims[..] } else { &[] };
        let kept = missing.iter().try_fold(tensor.alias(), |tensor, &dim| tensor.unsqueeze(dim))?;
        Ok(wide(&kept.expand(&self.shape[..])?))
    }

    fn sums_from_the_end(&self, terms: Expr) -> Result<Tensor> {
        let reversed = |tensor: &Tensor| tensor.slice(self.dims[0], None, None, -1);
        reversed(&terms.map_views(|tensor| reversed(&tensor.expand(&self.shape[..])?))?.cumsum(self.dims[0])?)
    }
}

impl Step {
    /// The rule of a reduction of which `terms` are one shard.
    pub(crate) fn of_reduction_across(
        kind: Kind,
        terms: Input<'_>,
        dims: &[usize],
        out: &Tensor,
        across: Arc<Across>,
    ) -> Self {
        let (x, [needs_x, needs_out]) = (terms.value, kind.needs());
        let along = Along {
            kind,
            shape: x.shape().into(),
            dims: dims.into(),
            working: x.dtype().working(),
            across: Some(across),
        };
        let rule = move |g: &Tensor, saved: &[Tensor], _: &[bool]| {
            Ok(vec![Some(
                along.share(g, saved.first().map_or(0.into(), wide), saved.get(1).map(Tensor::alias))?.into(),
            )])
        };
        Self::default().joint(
            &[terms.source],
            &[x, out][..usize::from(needs_x) + usize::from(needs_out)],
            Box::new(rule),
        )
    }
}

impl VarExpr {
    /// Runs `forward` on the expression with the dimensions that the user's `dims` stand for.
    #[track_caller]
    fn along(
        self,
        op: &'static str,
        kind: Kind,
        dims: impl Ints,
        forward: &dyn Fn(Expr, &[usize]) -> Result<Tensor>,
    ) -> Result<Var> {
        named(op, || {
            let shape = self.0.compile(None)?.shape;
            let dims = Reduction::dims_of(dims, &shape)?;
            self.recorded_along(kind, dims, forward)
        })
    }

    fn recorded_along(
        &self,
        kind: Kind,
        dims: PerDim<usize>,
        forward: &dyn Fn(Expr, &[usize]) -> Result<Tensor>,
    ) -> Result<Var> {
        let Some(device) = trace::tracked_on(&self.0) else {
            return forward(self.0.clone(), &dims).map(|out| Step::default().giving(out));
        };
        device.atomically(|| {
            let (out, mut terms) = (forward(self.0.clone(), &dims)?, Traced::of(&self.0, None, device)?);
            let Some(node) = terms.node.clone() else { return Ok(Step::default().giving(out)) };
            let ([needs_x, needs_out], working) = (kind.needs(), node.dtype.working());
            let x = if needs_x { terms.for_saving(&node)?.to_dtype(working) } else { 0.into() };
            let along = Along { kind, shape: terms.shape, dims, working, across: None };
            let rule = move |g: &Expr, saved: &[Expr], _: &[bool]| {
                let out = saved.get(1).map(|out| out.clone().into_tensor()).transpose()?;
                Ok(vec![Some(Share::Whole(along.share(&g.clone().into_tensor()?, saved[0].clone(), out)?))])
            };
            let needs = [x].into_iter().chain(needs_out.then(|| out.expr())).collect();
            Ok(Step::default().lazy(&[Some(&node)], needs, Box::new(rule)).giving(out))
        })
    }
}

/// Defines each reduction on variables and on their expressions.
macro_rules! reductions {
    ($($name:ident($($before:ident)?; $($after:ident)?) = $kind:expr;)+) => {
        /// Reductions. Equal extremes share their gradient evenly.
        impl Var {$(
            #[doc = concat!("As [`Tensor::", stringify!($name), "`].")]
            #[track_caller]
            pub fn $name(&self, $($before: impl Into<f64>,)? dims: impl Ints, $($after: usize,)? keepdim: bool) -> Result<Var> {
                self.expr().$name($($before,)? dims, $($after,)? keepdim)
            }
        )+}

        /// Reductions that compute the expression as they go.
        impl VarExpr {$(
            #[doc = concat!("As [`Expr::", stringify!($name), "`].")]
            #[track_caller]
            pub fn $name(self, $($before: impl Into<f64>,)? dims: impl Ints, $($after: usize,)? keepdim: bool) -> Result<Var> {
                $(let $before: f64 = $before.into();)?
                self.along(stringify!($name), $kind, dims, &|x, dims| x.$name($($before,)? dims, $($after,)? keepdim))
            }
        )+}
    };
}

reductions! {
    sum(;) = Kind::Combine(Reduce::Sum);
    prod(;) = Kind::Combine(Reduce::Prod);
    mean(;) = Kind::Combine(Reduce::Mean);
    amax(;) = Kind::Combine(Reduce::Amax);
    amin(;) = Kind::Combine(Reduce::Amin);
    logsumexp(;) = Kind::LogSumExp;
    var(; correction) = Kind::Var(correction);
    std(; correction) = Kind::Std(correction);
    norm(p;) = Kind::Norm(p);
}

/// Defines each op whose result has the shape of its terms, and each reduction that has no gradient.
macro_rules! others {
    ($($name:ident $kind:ident),+; $($constant:ident),+) => {
        impl Var {
            $(
                #[doc = concat!("As [`Tensor::", stringify!($name), "`].")]
                #[track_caller]
                pub fn $name(&self, dim: impl Int) -> Result<Var> {
                    self.expr().$name(dim)
                }
            )+
            $(
                #[doc = concat!("[`Tensor::", stringify!($constant), "`] of the value.")]
                #[track_caller]
                pub fn $constant(&self, dims: impl Ints, keepdim: bool) -> Result<Tensor> {
                    self.value.$constant(dims, keepdim)
                }
            )+
        }

        impl VarExpr {
            $(
                #[doc = concat!("As [`Expr::", stringify!($name), "`].")]
                #[track_caller]
                pub fn $name(self, dim: impl Int) -> Result<Var> {
                    self.along(stringify!($name), Kind::$kind, dim, &|x, _| x.$name(dim))
                }
            )+
            $(
                #[doc = concat!("[`Expr::", stringify!($constant), "`] of the values.")]
                #[track_caller]
                pub fn $constant(self, dims: impl Ints, keepdim: bool) -> Result<Tensor> {
                    self.0.$constant(dims, keepdim)
                }
            )+
        }
    };
}
others!(softmax Softmax, log_softmax LogSoftmax, cumsum CumSum, cumprod CumProd; argmax, argmin, any, all, count_nonzero);
