//! The public reductions and running sums of a sharded tensor. The formulas are those of one device, over the sums of `sums`.

use std::sync::Arc;

use super::{Sharded, sharded::whole, split::Split, sums};
use crate::{
    autograd::{ReductionKind as Kind, Step, TensorLike},
    base::{
        args::{Int, Ints, dims_or_all, held},
        dtype::DType,
        error::{Result, bail},
        layout::{self, Layout, PerDim},
    },
    ir::Primitive,
    tensor::{
        Tensor,
        expr::{Across, Expr, Reduction, scanned_in, summed},
        index::Reduce,
    },
};

/// Defines each reduction by the kind of its gradient, if it has one, and by its formula.
macro_rules! reductions {
    ($($name:ident($($before:ident)?; $($after:ident)?) -> $result:ty = $kind:expr, |$this:ident| $body:expr;)+) => {
        /// Reductions over dimensions that include the split one, whose results are whole. For other dimensions, use [`map`](Self::map).
        ///
        /// The terms of a float sum that are computed or widened first take as much working memory as a shard.
        impl<T: TensorLike> Sharded<T> {$(
            #[doc = concat!("As [`Tensor::", stringify!($name), "`].")]
            #[track_caller]
            pub fn $name(&self, $($before: impl Into<f64>,)? dims: impl Ints, $($after: usize,)? keepdim: bool) -> Result<$result> {
                $(let $before: f64 = $before.into();)?
                let dims = dims_or_all(dims, self.shape().len());
                self.group().call(stringify!($name), &(self, &dims, $($before,)? $($after,)? keepdim), || {
                    self.reduced(&Reduction::dims_of(held(dims.clone()), self.shape())?, keepdim, $kind, &|$this| $body)
                })
            }
        )+}
    };
}

reductions! {
    sum(;) -> T = Some(Kind::Combine(Reduce::Sum)), |this| this.accumulate(Primitive::Add);
    prod(;) -> T = Some(Kind::Combine(Reduce::Prod)), |this| this.accumulate(Primitive::Mul);
    mean(;) -> T = Some(Kind::Combine(Reduce::Mean)), |this| this.mean();
    amax(;) -> T = Some(Kind::Combine(Reduce::Amax)), |this| this.extreme(Primitive::Max);
    amin(;) -> T = Some(Kind::Combine(Reduce::Amin)), |this| this.extreme(Primitive::Min);
    logsumexp(;) -> T = Some(Kind::LogSumExp), |this| this.logsumexp();
    var(; correction) -> T = Some(Kind::Var(correction)), |this| this.variance(correction, |variance| variance);
    std(; correction) -> T = Some(Kind::Std(correction)), |this| this.variance(correction, Expr::sqrt);
    norm(p;) -> T = Some(Kind::Norm(p)), |this| this.norm(p);
    argmax(;) -> Tensor = None, |this| this.index_of(Primitive::Max);
    argmin(;) -> Tensor = None, |this| this.index_of(Primitive::Min);
    any(;) -> Tensor = None, |this| this.truth(Primitive::Max);
    all(;) -> Tensor = None, |this| this.truth(Primitive::Min);
    count_nonzero(;) -> Tensor = None, |this| this.count_nonzero();
}

impl<T: TensorLike> Sharded<T> {
    /// As [`Tensor::cumsum`], along any dimension. The result has the same cuts.
    #[track_caller]
    pub fn cumsum(&self, dim: impl Int) -> Result<Self> {
        self.group().call("cumsum", &(self, dim.wide()), || {
            let (dim, split) = (layout::dim_of(dim.wide(), self.shape())?, self.split.clone());
            if dim != self.split_dim() {
                return Ok(Self::new(split, self.local.cumsum(dim)?));
            }
            let reversed =
                split.with_ranges(|rank| split.len() - split.ranges[rank].end..split.len() - split.ranges[rank].start);
            let from_the_end = move |g: &Tensor, []: [&Tensor; 0]| {
                let flipped = |tensor: &Tensor| tensor.slice(dim, None, None, -1);
                reversed.group.call("cumsum", &reversed, || flipped(&running(&reversed, &flipped(g)?, Primitive::Add)?))
            };
            let out = running(&split, self.local.value(), Primitive::Add)?;
            Ok(Self::new(
                split,
                T::recorded(out, |_| Ok(Step::default().rule(self.local.input().source, [], from_the_end)))?,
            ))
        })
    }

    fn reduced<R: TensorLike>(
        &self,
        dims: &[usize],
        keepdim: bool,
        kind: Option<Kind>,
        formula: &dyn Fn(Reduction) -> Result<Tensor>,
    ) -> Result<R> {
        let across = across(&self.split, dims)?;
        let out = formula(Reduction::new(self.local.value().expr(), dims, keepdim)?.across(Some(&across)))?;
        let rule =
            |out: &Tensor| kind.map(|kind| Step::of_reduction_across(kind, self.local.input(), dims, out, across));
        R::recorded(out, |out| Ok(rule(out).unwrap_or_default())).map(whole)
    }
}

impl Sharded {
    /// As [`Tensor::cumprod`], along any dimension. The result has the same cuts.
    #[track_caller]
    pub fn cumprod(&self, dim: impl Int) -> Result<Self> {
        self.group().call("cumprod", &(self, dim.wide()), || {
            let is_split = layout::dim_of(dim.wide(), self.shape())? == self.split_dim();
            let out =
                if is_split { running(&self.split, &self.local, Primitive::Mul)? } else { self.local.cumprod(dim)? };
            Ok(Self::new(self.split.clone(), out))
        })
    }
}

/// How a reduction over `dims` reaches the terms of the other members.
fn across(split: &Split, dims: &[usize]) -> Result<Arc<Across>> {
    if !dims.contains(&split.dim) {
        bail!(Dim, "dimensions {dims:?} leave out the split one, {}; reduce them inside `map`", split.dim);
    }
    let terms =
        PerDim::from_iter((0..split.shape.len()).map(|dim| if dims.contains(&dim) { split.shape[dim] } else { 1 }));
    let (terms, own, dims) = (Layout::of(&terms)?, split.clone(), dims.to_vec());
    let total = move |terms: Expr, combine| own.group.jointly("sum", || sums::reduce(&own, terms, &dims, combine));
    Ok(Arc::new(Across { count: terms.numel(), numbers: split.part_of_layout(&terms)?, total: Box::new(total) }))
}

fn running(split: &Split, local: &Tensor, combine: Primitive) -> Result<Tensor> {
    let (result, working): (DType, _) = (summed(local.dtype()), scanned_in(local.dtype(), combine));
    let (rows, terms) = split.as_matrix(&local.to_dtype(working)?, &[split.dim])?;
    let sums = sums::scan(&rows, &terms, combine, false)?.reshape(local.movedim(split.dim, 0)?.shape())?;
    sums.movedim(0, split.dim)?.to_dtype(result)?.contiguous()
}
