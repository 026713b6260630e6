//! Products with a sparse factor or a sparse result. Both factors get a gradient.

use super::{
    SparseVar, on,
    patterns::{numbers, places},
};
use crate::{
    autograd::{
        Share, Step, Var, as_rows,
        rules::{Scatter, positions},
        wide,
    },
    base::{
        error::Result,
        layout::{PerDim, Product},
    },
    observe::call::named,
    sparse::SparseTensor,
    tensor::{MatmulOptions, Tensor, expr::Expr, index::Reduce},
};

/// `sparse × dense` in a backward pass, with both factors and the gradient as batches of matrices.
struct Matrices {
    a: SparseTensor,
    /// The shape of the result as matrices, and the number of terms.
    shapes: Product,
    /// The dense dimensions in another order: the sparse factor's own batches, the rows, the batches that share it, and the columns.
    order: PerDim<usize>,
}

impl Matrices {
    fn new(a: &SparseTensor, dense: &[usize]) -> Result<Self> {
        let shapes = Product::of(a.shape(), dense)?;
        let a = if a.rank() == 1 { SparseTensor::stack(&[a], 0)? } else { a.clone() };
        let batches = shapes.batch.len();
        let is_own = |&dim: &usize| (dim + a.rank()).checked_sub(batches + 2).is_some_and(|own| a.shape()[own] != 1);
        let (own, shared): (PerDim<_>, PerDim<_>) = (0..batches).partition(is_own);
        Ok(Self { order: own.into_iter().chain([batches]).chain(shared).chain([batches + 1]).collect(), a, shapes })
    }

    fn gradient(&self, g: &Tensor) -> Result<Tensor> {
        g.view(&self.shapes.batch_of([self.shapes.m, self.shapes.n])[..])
    }

    fn dense(&self, x: &Tensor) -> Result<Tensor> {
        if x.rank() == 1 { x.unsqueeze(1)? } else { x.alias() }
            .expand(&self.shapes.batch_of([self.shapes.k, self.shapes.n])[..])
    }

    /// Dense matrices in the sparse factor's batches. The batches that share that factor become more columns.
    fn folded(&self, matrices: &Tensor) -> Result<Tensor> {
        let (moved, rows) = (matrices.permute(&self.order[..])?, matrices.rank() - 2);
        let after = self.order.iter().position(|&dim| dim == rows).map_or(0, |at| at + 1);
        let matrix = [matrices.shape()[rows], moved.shape()[after..].iter().product()];
        moved.reshape([&self.a.shape()[..self.a.rank() - 2], &matrix].concat())
    }

    /// The shares of the stored values and of the dense factor. Either is left out unless it is `wanted`.
    fn shares(&self, g: &Tensor, x: Option<&Tensor>, reduce: Reduce, wanted: &[bool]) -> Result<[Option<Tensor>; 2]> {
        let (mut g, x) = (self.gradient(g)?, x.map(|x| self.dense(x)).transpose()?);
        if reduce == Reduce::Mean {
            let counts = on(&self.a, Expr::from(1).to_dtype(g.dtype().working()))?.sum(-1, true)?;
            g = (wide(&g) / counts.expr().maximum(1)).to_dtype(g.dtype()).eval()?;
        }
        match x {
            Some(x) if !matches!(reduce, Reduce::Sum | Reduce::Mean) => self.by_terms(&g, &x, reduce),
            x => {
                let sampled =
                    |x: Tensor| self.a.sampled_matmul(&self.folded(&g)?, &self.folded(&x)?.transpose(-2, -1)?);
                let of_values = x.filter(|_| wanted[0]).map(sampled).transpose()?.map(|share| share.stored().alias());
                Ok([of_values, wanted[1].then(|| self.a.transpose(-2, -1)?.matmul(&g)).transpose()?])
            }
        }
    }

    /// The shares where the terms were not summed. It lists them, as one row for each entry. The first of equal extremes wins.
    fn by_terms(&self, g: &Tensor, x: &Tensor, reduce: Reduce) -> Result<[Option<Tensor>; 2]> {
        let (a, last, working) = (&self.a, self.a.rank() - 1, g.dtype().working());
        let lines = |dim: usize| {
            let (lists, sizes): (Vec<_>, Vec<_>) =
                (0..last - 1).chain([dim]).map(|dim| (a.coordinates(dim).alias(), a.shape()[dim])).unzip();
            numbers(&lists, &sizes, a.nnz(), a)
        };
        let (rows, columns) = (lines(last - 1)?, lines(last)?);
        let flat = |matrices: &Tensor| as_rows(&self.folded(matrices)?)?.to_dtype(working);
        let (flat_g, flat_x, values) = (flat(g)?, flat(x)?, wide(&a.stored().unsqueeze(1)?));
        let factors = flat_x.taken(0, &columns)?;
        let (terms, zeros) = ((&values * &factors).eval()?, flat_g.zeros_like()?);
        let out = zeros.index_reduce(0, &rows, &terms, reduce, false)?;
        let of_terms = if reduce == Reduce::Prod {
            let scatter = Scatter { dim: 0, is_of_slices: true, reduce, include_self: false };
            scatter.shares(&flat_g, &rows, &[zeros, terms, out], false)?.1
        } else {
            let entries = positions(&[a.nnz(), 1], a.device())?;
            let is_extreme = terms.expr().eq(out.taken(0, &rows)?).logical_or(terms.expr().isnan());
            let extremes = is_extreme.where_cond(&entries, a.nnz()).eval()?;
            let firsts = zeros.to_dtype(entries.dtype())?.index_reduce(0, &rows, &extremes, Reduce::Amin, false)?;
            entries.expr().eq(firsts.taken(0, &rows)?).where_cond(flat_g.taken(0, &rows)?, 0)
        };
        let of_dense = flat_x.zeros_like()?.index_add(0, &columns, &(&of_terms * values).eval()?)?;
        let of_dense = of_dense
            .view(x.permute(&self.order[..])?.shape())?
            .movedim(Vec::from_iter(0..x.rank()), &self.order[..])?;
        Ok([Some((of_terms * factors).sum(1, false)?), Some(of_dense)])
    }
}

/// Swaps the last two dimensions of anything but a vector.
fn swapped(tensor: &Tensor) -> Result<Tensor> {
    tensor.transpose(-1, -(tensor.rank().clamp(1, 2) as i64))
}

impl SparseVar {
    /// The rules of `self × dense`, or of `dense × self` if `is_right`. The latter is the transpose of `selfᵀ × denseᵀ`.
    fn product_rules(&self, dense: &Var, reduce: Reduce, is_right: bool) -> Result<Step> {
        let (a, x) = match is_right {
            true => (self.value.transpose(-1, -(self.rank().min(2) as i64))?, swapped(&dense.value)?),
            false => (self.value.clone(), dense.value.alias()),
        };
        let (shape, is_matrix) = (PerDim::from_slice(x.shape()), self.rank() > 1 && dense.rank() > 1);
        let rule = move |g: &Tensor, saved: &[Tensor], wanted: &[bool]| {
            let g = if is_right && is_matrix { swapped(g)? } else { g.alias() };
            let wanted = [wanted[usize::from(is_right)], wanted[usize::from(!is_right)]];
            let [of_values, of_dense] = Matrices::new(&a, &shape)?.shares(&g, saved.get(1), reduce, &wanted)?;
            let of_dense = of_dense.map(|share| match shape.len() {
                1 => share.squeeze(-1),
                _ if is_right => swapped(&share),
                _ => Ok(share),
            });
            let mut shares = vec![of_values.map(Share::from), of_dense.transpose()?.map(Share::from)];
            shares.rotate_left(usize::from(is_right));
            Ok(shares)
        };
        let mut inputs = [self.stored.source(), dense.source()];
        inputs.rotate_left(usize::from(is_right));
        let reads_dense = self.requires_grad() || !matches!(reduce, Reduce::Sum | Reduce::Mean);
        Ok(Step::default().joint(&inputs, &[&self.stored.value, &x][..1 + usize::from(reads_dense)], Box::new(rule)))
    }

    pub(in crate::autograd) fn as_right_factor(&self, left: &Var, options: MatmulOptions) -> Result<Var> {
        left.device().atomically(|| {
            let out = left.value.matmul_with(&self.value, options)?;
            Ok(self.product_rules(left, Reduce::Sum, true)?.giving(out))
        })
    }

    /// As [`SparseTensor::matmul`].
    #[track_caller]
    pub fn matmul(&self, dense: &Var) -> Result<Var> {
        self.device().call("matmul", || {
            let out = self.value.matmul(&dense.value)?;
            Ok(self.product_rules(dense, Reduce::Sum, false)?.giving(out))
        })
    }

    /// As [`SparseTensor::bmm`].
    #[track_caller]
    pub fn bmm(&self, dense: &Var) -> Result<Var> {
        named("bmm", || Product::check_batched(self.shape(), dense.shape()).and_then(|()| self.matmul(dense)))
    }

    /// As [`SparseTensor::matmul_reduce`]. The first of equal extremes gets the whole gradient. For an extreme or a product, the
    /// backward pass takes working memory for every term.
    #[track_caller]
    pub fn matmul_reduce(&self, dense: &Var, reduce: Reduce) -> Result<Var> {
        self.device().call("matmul_reduce", || {
            let out = self.value.matmul_reduce(&dense.value, reduce)?;
            Ok(self.product_rules(dense, reduce, false)?.giving(out))
        })
    }

    /// As [`SparseTensor::sampled_matmul`].
    #[track_caller]
    pub fn sampled_matmul(&self, left: &Var, right: &Var) -> Result<Self> {
        self.device().call("sampled_matmul", || {
            let out = self.value.sampled_matmul(&left.value, &right.value)?;
            let [by_rows, by_columns] = [self.value.clone(), self.value.transpose(-2, -1)?];
            Ok(Step::default()
                .rule(left.source(), [&right.value], move |g, [y]| on(&by_rows, g)?.matmul(&swapped(y)?))
                .rule(right.source(), [&left.value], move |g, [x]| swapped(&on(&by_columns, g)?.matmul(x)?))
                .giving_sparse(out))
        })
    }

    /// As [`SparseTensor::sparse_matmul`]. Its backward pass waits for the device too.
    #[track_caller]
    pub fn sparse_matmul(&self, other: &Self) -> Result<Self> {
        self.device().call("sparse_matmul", || {
            let (out, mut step) = (self.value.sparse_matmul(&other.value)?, Step::default());
            for (is_left, [x, y]) in [(true, [self, other]), (false, [other, self])] {
                let (own, transposed, result) = (x.value.clone(), y.value.transpose(-2, -1)?, out.clone());
                step = step.rule(x.stored.source(), [&y.stored.value], move |g, _| {
                    let g = on(&result, g)?;
                    let all = if is_left { g.sparse_matmul(&transposed)? } else { transposed.sparse_matmul(&g)? };
                    Share::some_elements(&places(&own, &all.all_coordinates(), all.nnz())?, all.stored())
                });
            }
            Ok(step.giving_sparse(out))
        })
    }
}
