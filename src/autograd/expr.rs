//! The public `VarExpr`, and the elementwise methods and operators of variables. An expression of variables is an ordinary one
//! whose tensors carry their nodes as tags.

use std::{fmt, ops};

use half::{bf16, f16};

use super::{
    Step, Var,
    trace::{self, Traced},
};
use crate::{
    base::{dtype::DType, error::Result},
    ir::Func,
    observe::call::named,
    tensor::{
        Tensor,
        expr::{Expr, Scalar, Tag, Term},
    },
};

/// Elementwise work on variables that has not run yet, as an [`Expr`] is on tensors. It runs fused, and so do its gradients.
///
/// Variables, tensors, expressions and numbers all convert to one. It converts to nothing, since that would drop its gradient.
#[derive(Clone)]
#[must_use = "an expression does nothing until it is evaluated or reduced"]
pub struct VarExpr(pub(super) Expr);

/// Calls a macro with the names of the elementwise functions of one operand, and then with those of two.
macro_rules! elementwise_names {
    ($then:ident $($before:tt)*) => {
        $then! {
            $($before)*
            [
                logical_not abs sign sqrt floor ceil round isnan isinf relu exp log sin cos tanh sigmoid erf square reciprocal
                rsqrt trunc expm1 log1p log2 log10 tan asin acos atan sinh cosh asinh acosh atanh gelu gelu_tanh silu signbit
                isfinite bitwise_not
            ]
            [
                minimum maximum eq ne lt le gt ge logical_and logical_or logical_xor pow floor_divide remainder fmod logaddexp
                atan2 hypot elu leaky_relu copysign nextafter bitwise_and bitwise_or bitwise_xor bitwise_left_shift
                bitwise_right_shift
            ]
        }
    };
}
pub(super) use elementwise_names;

macro_rules! eager_and_lazy {
    ([$($unary:ident)+] [$($binary:ident)+]) => {
        /// Elementwise functions. One whose result changes only in steps, such as a comparison or `floor`, gives a constant.
        impl Var {
            $(
                #[doc = concat!("As [`Tensor::", stringify!($unary), "`].")]
                #[track_caller]
                pub fn $unary(&self) -> Result<Self> {
                    self.expr().$unary().eval_as(stringify!($unary))
                }
            )+
            $(
                #[doc = concat!("As [`Tensor::", stringify!($binary), "`].")]
                #[track_caller]
                pub fn $binary(&self, other: impl Into<VarExpr>) -> Result<Self> {
                    self.expr().$binary(other).eval_as(stringify!($binary))
                }
            )+
        }

        /// Elementwise functions that add a step to the expression.
        impl VarExpr {
            $(
                #[doc = concat!("As [`Expr::", stringify!($unary), "`].")]
                pub fn $unary(self) -> Self {
                    Self(self.0.$unary())
                }
            )+
            $(
                #[doc = concat!("As [`Expr::", stringify!($binary), "`].")]
                pub fn $binary(self, other: impl Into<Self>) -> Self {
                    Self(self.0.$binary(other.into().0))
                }
            )+
        }
    };
}
elementwise_names!(eager_and_lazy);

impl VarExpr {
    /// As [`Expr::eval`].
    #[track_caller]
    pub fn eval(self) -> Result<Var> {
        self.eval_as("eval")
    }

    /// As [`Expr::to_dtype`].
    pub fn to_dtype(self, dtype: DType) -> Self {
        Self(self.0.to_dtype(dtype))
    }

    /// As [`Expr::where_cond`].
    pub fn where_cond(self, if_true: impl Into<Self>, if_false: impl Into<Self>) -> Self {
        Self(self.0.where_cond(if_true.into().0, if_false.into().0))
    }

    /// As [`Expr::clamp`].
    pub fn clamp(self, min: impl Into<Self>, max: impl Into<Self>) -> Self {
        Self(self.0.clamp(min.into().0, max.into().0))
    }

    /// The same expression of constants.
    pub fn detach(self) -> Self {
        Self(self.0.map_views(|tensor| Ok(tensor.alias())).expect("nothing in it fails"))
    }

    /// Whether it reads a variable that requires a gradient.
    pub fn requires_grad(&self) -> bool {
        trace::tracked_on(&self.0).is_some()
    }

    #[track_caller]
    fn eval_as(self, op: &'static str) -> Result<Var> {
        named(op, || self.recorded(|| self.0.clone().eval()))
    }

    /// Runs `evaluate`, which gives this expression's values in some layout, and puts the expression on the tape.
    pub(super) fn recorded(&self, evaluate: impl FnOnce() -> Result<Tensor>) -> Result<Var> {
        let Some(device) = trace::tracked_on(&self.0) else { return evaluate().map(|value| Var { value, node: None }) };
        device.atomically(|| {
            let value = evaluate()?;
            Ok(Var { node: Traced::of(&self.0, Some(&value), device)?.node, value })
        })
    }

    /// The variable itself if the expression is a bare one, and otherwise its evaluated result.
    pub(super) fn into_var(self) -> Result<Var> {
        match self.0.term() {
            Term::Tensor(tensor, tag) => Ok(Var { value: tensor.alias(), node: trace::node_of(tag) }),
            _ => self.eval(),
        }
    }

    /// The same expression, with each variable or tensor replaced by what `replace` returns for it.
    pub(super) fn map_vars(&self, replace: impl Fn(&Var) -> Result<Var>) -> Result<Self> {
        let mapped = self.0.fold(|term, operands: &[Expr]| match term.term() {
            Term::Tensor(..) => Ok(replace(&Self(term.clone()).into_var()?)?.expr().0),
            &Term::Apply(func, _) => Ok(Expr::of(Term::Apply(func, operands.into()))),
            _ => Ok(term.clone()),
        });
        mapped.map(Self)
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),+) => {$(
        impl Var {
            #[doc = concat!("As [`Tensor::", stringify!($method), "`].")]
            #[track_caller]
            pub fn $method(&self, other: impl Into<VarExpr>) -> Result<Self> {
                ops::$trait::$method(self, other).eval_as(stringify!($method))
            }
        }

        arithmetic!(@variable $trait $method: VarExpr, &VarExpr, Var, &Var);
    )+};
    (@variable $trait:ident $method:ident: $($type:ty),+) => {$(
        impl<R: Into<VarExpr>> ops::$trait<R> for $type {
            type Output = VarExpr;

            fn $method(self, other: R) -> VarExpr {
                VarExpr(VarExpr::from(self).0.apply(Func::$trait, [other.into().0]))
            }
        }

        arithmetic!(@number $trait $method $type: f64, i64);
    )+};
    (@number $trait:ident $method:ident $type:ty: $($number:ty),+) => {$(
        impl ops::$trait<$type> for $number {
            type Output = VarExpr;

            fn $method(self, other: $type) -> VarExpr {
                ops::$trait::$method(VarExpr::from(self), other)
            }
        }
    )+};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);

macro_rules! negations {
    ($($type:ty),+) => {$(
        impl ops::Neg for $type {
            type Output = VarExpr;

            fn neg(self) -> VarExpr {
                VarExpr(-VarExpr::from(self).0)
            }
        }
    )+};
}
negations!(VarExpr, &VarExpr, Var, &Var);

impl Var {
    /// Starts a lazy expression, whose steps run fused.
    pub fn expr(&self) -> VarExpr {
        self.clone().into()
    }

    /// As [`Tensor::neg`].
    #[track_caller]
    pub fn neg(&self) -> Result<Self> {
        (-self).eval_as("neg")
    }

    /// As [`Tensor::to_dtype`]. A cast to integers gives a constant.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self.clone()) } else { self.expr().to_dtype(dtype).eval_as("to_dtype") }
    }

    /// As [`Tensor::where_cond`], with this bool variable as the mask.
    #[track_caller]
    pub fn where_cond(&self, if_true: impl Into<VarExpr>, if_false: impl Into<VarExpr>) -> Result<Self> {
        self.expr().where_cond(if_true, if_false).eval_as("where_cond")
    }

    /// As [`Tensor::masked_fill`].
    #[track_caller]
    pub fn masked_fill(&self, mask: impl Into<VarExpr>, value: impl Into<VarExpr>) -> Result<Self> {
        mask.into().where_cond(value, self).eval_as("masked_fill")
    }

    /// As [`Tensor::clamp`].
    #[track_caller]
    pub fn clamp(&self, min: impl Into<VarExpr>, max: impl Into<VarExpr>) -> Result<Self> {
        self.expr().clamp(min, max).eval_as("clamp")
    }

    /// As [`Tensor::zeros_like`]. The result is a constant.
    pub fn zeros_like(&self) -> Result<Self> {
        self.value.zeros_like().map(|zeros| Step::default().giving(zeros))
    }

    /// As [`Tensor::ones_like`]. The result is a constant.
    pub fn ones_like(&self) -> Result<Self> {
        self.value.ones_like().map(|ones| Step::default().giving(ones))
    }

    /// As [`Tensor::full_like`]. The result is a constant.
    pub fn full_like(&self, value: impl Into<Expr>) -> Result<Self> {
        self.value.full_like(value).map(|full| Step::default().giving(full))
    }
}

impl From<Var> for VarExpr {
    fn from(Var { value, node }: Var) -> Self {
        Self(Expr::of(Term::Tensor(value, node.map(|node| node as Tag))))
    }
}

impl From<&Var> for VarExpr {
    fn from(variable: &Var) -> Self {
        variable.expr()
    }
}

impl From<&Self> for VarExpr {
    fn from(expr: &Self) -> Self {
        expr.clone()
    }
}

macro_rules! constants {
    ($($type:ty),+) => {$(
        impl From<$type> for VarExpr {
            fn from(constant: $type) -> Self {
                Self(constant.into())
            }
        }
    )+};
}
constants!(Tensor, &Tensor, Expr, &Expr, Scalar, &Scalar);
constants!(bool, u8, i8, i16, u16, i32, u32, i64, u64, isize, usize, f16, bf16, f32, f64);

/// Shows the steps in postfix order.
impl fmt::Debug for VarExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Var{:?}", self.0)
    }
}
