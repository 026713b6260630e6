//! Rust's operators on references to sparse tensors. They run at once, and so give a `Result`.
//!
//! An owned tensor has none, since `a.add(&b)` would then find the operator before the method, and consume `a`.

use std::ops;

use super::SparseTensor;
use crate::{base::error::Result, tensor::expr::Expr};

macro_rules! operators {
    ($($trait:ident $method:ident [$($generics:tt)*] $other:ty;)+) => {$(
        #[doc = concat!("[`SparseTensor::", stringify!($method), "`].")]
        impl<$($generics)*> ops::$trait<$other> for &SparseTensor {
            type Output = Result<SparseTensor>;

            #[track_caller]
            fn $method(self, other: $other) -> Self::Output {
                SparseTensor::$method(self, other)
            }
        }
    )+};
}
operators! {
    Add add [] &SparseTensor;
    Sub sub [] &SparseTensor;
    Mul mul [T: Into<Expr>] T;
    Div div [T: Into<Expr>] T;
}

/// [`SparseTensor::neg`].
impl ops::Neg for &SparseTensor {
    type Output = Result<SparseTensor>;

    fn neg(self) -> Self::Output {
        SparseTensor::neg(self)
    }
}
