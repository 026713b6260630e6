//! The gradient of a term that was combined with the others of its group. Reductions, scatters and their sparse forms differ
//! only in which terms make a group.

use crate::{
    base::error::Result,
    tensor::{Tensor, expr::Expr, index::Reduce},
};

/// A function of a term and its group's result. It gives a number or a bool, which the caller casts to a float.
pub(crate) type Term = fn(Expr, Expr) -> Expr;

/// Whether the rule reads the terms and the result, which must then be saved.
pub(crate) fn reads_values(reduce: Reduce) -> bool {
    !matches!(reduce, Reduce::Sum | Reduce::Mean)
}

/// What the rule must know of each group. `total` combines a function of the terms over each.
pub(crate) fn totals(reduce: Reduce, total: impl Fn(Term, Reduce) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    Ok(match reduce {
        Reduce::Sum => vec![],
        Reduce::Mean => vec![total(|_, _| 1.into(), Reduce::Sum)?],
        Reduce::Amax | Reduce::Amin => vec![total(|x, out| x.eq(out), Reduce::Sum)?],
        Reduce::Prod => {
            vec![total(|x, _| x.eq(0), Reduce::Sum)?, total(|x, _| x.clone().eq(0).where_cond(1, x), Reduce::Prod)?]
        }
    })
}

/// The share of the term `x`, from the gradient, the result and the [`totals`] of its group. Equal extremes share evenly.
pub(crate) fn share(reduce: Reduce, g: Expr, [x, out]: [Expr; 2], totals: &[Tensor]) -> Expr {
    match (reduce, totals) {
        (Reduce::Mean, [count]) => g / count,
        (Reduce::Amax | Reduce::Amin, [ties]) => g / ties * x.eq(out).where_cond(1, 0),
        // The product of the other terms, found without dividing by 0.
        (Reduce::Prod, [zeros, rest]) => {
            let (alone, beside) = (zeros.expr().eq(1).where_cond(rest, 0), zeros.expr().eq(0).where_cond(rest / &x, 0));
            g * x.eq(0).where_cond(alone, beside)
        }
        _ => g,
    }
}

/// The saved terms and result, or placeholders if the rule [reads](reads_values) neither.
pub(crate) fn values_or_none(values: Option<[Expr; 2]>) -> [Expr; 2] {
    values.unwrap_or_else(|| [0.into(), 0.into()])
}
