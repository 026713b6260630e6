//! Dense products and contractions.

use super::wide;
use crate::{
    autograd::{
        FactorOf, Input, Step, Var, VarExpr,
        generic::{Records, multiply},
    },
    base::{
        args::{Held, Int, Ints, held},
        error::Result,
        few::sort_few,
        layout::{self, PerDim, Product},
    },
    observe::call::named,
    tensor::{MatmulOptions, Tensor},
};

/// `left × right`, with its sums left in the working dtype.
pub(crate) fn product(left: &Tensor, right: &Tensor, fused: bool) -> Result<Tensor> {
    left.matmul_with(right, MatmulOptions::new().fused(fused).out_dtype(left.dtype().working()))
}

/// A tensor of any rank above 0 as one matrix of its rows.
pub(crate) fn as_rows(tensor: &Tensor) -> Result<Tensor> {
    let (leading, last) = tensor.shape().split_at(tensor.rank() - 1);
    tensor.reshape([leading.iter().product(), last[0]])
}

impl Step {
    /// The rules of `x × y`.
    pub(crate) fn of_product(x: Input<'_>, y: Input<'_>, fused: bool) -> Result<Self> {
        let (left, right) = (x.value, y.value);
        let shapes @ Product { m, k, n, .. } = Product::of(left.shape(), right.shape())?;
        let (matrices, ranks) = (shapes.batch_of([m, n]), [left.rank(), right.rank()]);
        let (same, is_by_columns) = (matrices.clone(), ranks[1] == 2 && right.strides()[0] < right.strides()[1]);
        let of_left = move |g: &Tensor, [y]: [&Tensor; 1]| {
            let y = if ranks[1] == 1 { y.unsqueeze(0)? } else { y.transpose(-2, -1)? };
            product(&g.view(&same[..])?, &y, fused)
        };
        let of_right = move |g: &Tensor, [x]: [&Tensor; 1]| {
            let (g, x) = (g.view(&matrices[..])?, if ranks[0] == 1 { x.unsqueeze(0)? } else { x.alias() });
            match ranks[1] {
                // A factor that all batches share gets one product over all their rows.
                1 => product(&as_rows(&x)?.t()?, &as_rows(&g)?, fused)?.view(k),
                // The bits are the same, and the gradient lies in memory as the factor does.
                2 if is_by_columns => product(&as_rows(&g)?.t()?, &as_rows(&x)?, fused)?.t(),
                2 => product(&as_rows(&x)?.t()?, &as_rows(&g)?, fused),
                _ => product(&x.transpose(-2, -1)?, &g, fused),
            }
        };
        Ok(Self::default().rule(x.source, [right], of_left).rule(y.source, [left], of_right))
    }
}

/// Products. A [fused](MatmulOptions::fused) product has fused gradients.
impl Var {
    pub(in crate::autograd) fn times(&self, right: &Self, options: MatmulOptions) -> Result<Self> {
        self.device().atomically(|| {
            let out = self.value.matmul_with(&right.value, options)?;
            Ok(Step::of_product(self.input(), right.input(), options.fused)?.giving(out))
        })
    }

    /// As [`Tensor::matmul`].
    #[track_caller]
    pub fn matmul(&self, other: impl FactorOf<Self>) -> Result<Self> {
        multiply("matmul", self, &other, MatmulOptions::new())
    }

    /// As [`Tensor::matmul_with`].
    #[track_caller]
    pub fn matmul_with(&self, other: impl FactorOf<Self>, options: MatmulOptions) -> Result<Self> {
        multiply("matmul_with", self, &other, options)
    }

    /// As [`Tensor::bmm`].
    #[track_caller]
    pub fn bmm(&self, other: impl FactorOf<Self>) -> Result<Self> {
        multiply("bmm", self, &other, MatmulOptions::new())
    }

    /// As [`Tensor::bmm_with`].
    #[track_caller]
    pub fn bmm_with(&self, other: impl FactorOf<Self>, options: MatmulOptions) -> Result<Self> {
        multiply("bmm_with", self, &other, options)
    }

    /// As [`Tensor::dot`].
    #[track_caller]
    pub fn dot(&self, other: &Self) -> Result<Self> {
        self.bilinear("dot", other, |x, y| x.dot(y), |g, y, _| Ok([g.alias(), y.alias()]))
    }

    /// As [`Tensor::outer`].
    #[track_caller]
    pub fn outer(&self, other: &Self) -> Result<Self> {
        self.bilinear(
            "outer",
            other,
            |x, y| x.outer(y),
            |g, y, is_left| Ok([if is_left { g.t()? } else { g.alias() }, y.unsqueeze(1)?]),
        )
    }

    /// As [`Tensor::vecdot`].
    #[track_caller]
    pub fn vecdot(&self, other: &Self, dim: impl Int) -> Result<Self> {
        let along = Held(dim.wide());
        self.bilinear("vecdot", other, |x, y| x.vecdot(y, dim), move |g, y, _| Ok([g.unsqueeze(along)?, y.alias()]))
    }

    /// An op in which an operand's share is the elementwise product of two views, of the gradient and of the other operand.
    /// `views` gives those, and is told whether the share is the left operand's.
    #[track_caller]
    fn bilinear(
        &self,
        op: &'static str,
        other: &Self,
        forward: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
        views: impl Fn(&Tensor, &Tensor, bool) -> Result<[Tensor; 2]> + Copy + Send + Sync + 'static,
    ) -> Result<Self> {
        self.device().call(op, || {
            let (out, share) = (forward(&self.value, &other.value)?, |[g, y]: [Tensor; 2]| wide(&g) * wide(&y));
            Ok(Step::default()
                .rule(self.source(), [&other.value], move |g, [y]| views(g, y, true).map(share))
                .rule(other.source(), [&self.value], move |g, [x]| views(g, x, false).map(share))
                .giving(out))
        })
    }

    /// As [`Tensor::tensordot`].
    #[track_caller]
    pub fn tensordot(&self, other: &Self, dims: impl Ints, other_dims: impl Ints) -> Result<Self> {
        let lists = [dims.list(), other_dims.list()];
        self.device().call("tensordot", || {
            let out = self.value.tensordot(&other.value, held(lists[0].clone()), held(lists[1].clone()))?;
            let summed =
                [layout::distinct_dims(&lists[0], self.shape())?, layout::distinct_dims(&lists[1], other.shape())?];
            let kept_of =
                |rank: usize, summed: &[usize]| PerDim::from_iter((0..rank).filter(|dim| !summed.contains(dim)));
            let (kept, mut step) =
                ([kept_of(self.rank(), &summed[0]), kept_of(other.rank(), &summed[1])], Step::default());
            for (own, [x, y]) in [[self, other], [other, self]].into_iter().enumerate() {
                let first = if own == 0 { kept[0].len() } else { 0 };
                let (of_g, of_y) = (Vec::from_iter(first..first + kept[1 - own].len()), kept[1 - own].clone());
                // The share has this operand's kept dimensions, and then its summed ones in the other operand's order.
                let mut pairs = Vec::from_iter(summed[1 - own].iter().zip(&summed[own]));
                sort_few(&mut pairs, |&pair| pair);
                let order = Vec::from_iter(kept[own].iter().chain(pairs.into_iter().map(|(_, dim)| dim)).copied());
                step = step.rule(x.source(), [&y.value], move |g, [y]| {
                    g.tensordot(y, &of_g, &of_y[..])?.movedim(Vec::from_iter(0..order.len()), &order)
                });
            }
            Ok(step.giving(out))
        })
    }

    /// As [`Tensor::trace`].
    #[track_caller]
    pub fn trace(&self) -> Result<Self> {
        named("trace", || self.diagonal(0, -2, -1)?.sum(-1, false))
    }
}

impl VarExpr {
    /// As [`Expr::matmul`](crate::Expr::matmul).
    #[track_caller]
    pub fn matmul(self, other: impl FactorOf<Var>) -> Result<Var> {
        named("matmul", || self.into_var()?.matmul(other))
    }
}
