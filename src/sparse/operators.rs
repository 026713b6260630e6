//! Rust's operators on references to sparse tensors. They run at once, and so give a `Result`.
//!
//! An owned tensor has none, since `a.add(&b)` would then find the operator before the method, and consume `a`.

use super::SparseTensor;
use crate::tensor::expr::Expr;

/// Defines the operators of a sparse type, whose dense operands are anything that converts to `$expr`.
macro_rules! operators {
    ($sparse:ident, $expr:ident) => {
        $crate::sparse::operators! {
            $sparse:
            Add add [] &$sparse;
            Sub sub [] &$sparse;
            Mul mul [T: Into<$expr>] T;
            Div div [T: Into<$expr>] T;
        }

        #[doc = concat!("[`", stringify!($sparse), "::neg`].")]
        impl std::ops::Neg for &$sparse {
            type Output = $crate::base::error::Result<$sparse>;

            #[track_caller]
            fn neg(self) -> Self::Output {
                $sparse::neg(self)
            }
        }
    };
    ($sparse:ident: $($trait:ident $method:ident [$($generics:tt)*] $other:ty;)+) => {$(
        #[doc = concat!("[`", stringify!($sparse), "::", stringify!($method), "`].")]
        impl<$($generics)*> std::ops::$trait<$other> for &$sparse {
            type Output = $crate::base::error::Result<$sparse>;

            #[track_caller]
            fn $method(self, other: $other) -> Self::Output {
                $sparse::$method(self, other)
            }
        }
    )+};
}
pub(crate) use operators;

operators!(SparseTensor, Expr);
