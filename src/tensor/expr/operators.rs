//! Rust's operators, which build expressions.

use std::ops;

use super::{Expr, Scalar};
use crate::{ir::Func, tensor::Tensor};

macro_rules! operators {
    ($($trait:ident $method:ident),+) => {$(
        operators!(@tensor $trait $method: Expr, &Expr, Tensor, &Tensor, &Scalar);
    )+};
    (@tensor $trait:ident $method:ident: $($type:ty),+) => {$(
        impl<R: Into<Expr>> ops::$trait<R> for $type {
            type Output = Expr;

            fn $method(self, other: R) -> Expr {
                Expr::from(self).apply(Func::$trait, [other.into()])
            }
        }

        // One float and one integer type on the left, so that a literal there needs no suffix.
        operators!(@number $trait $method $type: f64, i64);
    )+};
    (@number $trait:ident $method:ident $type:ty: $($number:ty),+) => {$(
        impl ops::$trait<$type> for $number {
            type Output = Expr;

            fn $method(self, other: $type) -> Expr {
                Expr::from(self).apply(Func::$trait, [other.into()])
            }
        }
    )+};
}
operators!(Add add, Sub sub, Mul mul, Div div);

macro_rules! negations {
    ($($type:ty),+) => {$(
        impl ops::Neg for $type {
            type Output = Expr;

            fn neg(self) -> Expr {
                Expr::from(self).apply(Func::Neg, [])
            }
        }
    )+};
}
negations!(Expr, &Expr, Tensor, &Tensor);
