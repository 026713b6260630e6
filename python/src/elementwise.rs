//! The elementwise functions, and the operators that stand for them.

use std::ops::{Add, Div, Mul, Sub};

use lockstride::{
    DType, Expr, Tensor,
    autograd::{ExprLike, Var, VarExpr},
};
use pyo3::pyclass::CompareOp;

use crate::{
    array::Array,
    call::{Outcome, functions, raise},
    dtype::{self, DEFAULT_FLOAT},
    operand::{self, Number, Operand},
};

/// The dtypes in which a function computes.
#[derive(Clone, Copy)]
enum Domain {
    Same,
    Float,
    Bool,
}

impl Domain {
    fn given(self, dtype: DType) -> DType {
        match self {
            Self::Float if !dtype.is_float() => DEFAULT_FLOAT,
            Self::Bool => DType::Bool,
            _ => dtype,
        }
    }
}

/// A function of two operands, in the library's four forms. The eager ones give errors and profiles its name. The lazy ones take a
/// number on the left, or can be written in place.
pub struct Binary {
    domain: Domain,
    eager: fn(&Tensor, Expr) -> lockstride::Result<Tensor>,
    lazy: fn(Expr, Expr) -> Expr,
    tracked_eager: fn(&Var, VarExpr) -> lockstride::Result<Var>,
    tracked_lazy: fn(VarExpr, VarExpr) -> VarExpr,
}

/// The [`Binary`] that calls one of the library's methods.
macro_rules! binary {
    ($method:ident, $domain:ident) => {
        Binary {
            domain: Domain::$domain,
            eager: |a, b| Tensor::$method(a, b),
            lazy: |a, b| Expr::$method(a, b),
            tracked_eager: |a, b| Var::$method(a, b),
            tracked_lazy: |a, b| VarExpr::$method(a, b),
        }
    };
}

impl Binary {
    pub fn apply(&self, a: Operand<'_>, b: Operand<'_>) -> Outcome<Var> {
        let dtype = self.domain.given(a.common_dtype(b)?);
        Ok(match (a, b) {
            (Operand::Number(_), Operand::Number(_)) => raise!(PyTypeError, "at least one operand must be an array"),
            (Operand::Array(a), _) if a.dtype() == dtype && !a.requires_grad() && !b.requires_grad() => {
                Var::constant(&(self.eager)(a.value(), b.to_plain(dtype))?)
            }
            (Operand::Array(a), _) if a.dtype() == dtype => (self.tracked_eager)(a, b.to_expr(dtype))?,
            _ => (self.tracked_lazy)(a.to_expr(dtype), b.to_expr(dtype)).eval()?,
        })
    }

    /// The operator's form in place, such as `a += b`.
    pub fn update(&self, a: &Var, b: Operand<'_>) -> Outcome<()> {
        operand::check_untracked(a.requires_grad() || b.requires_grad())?;
        let (own, dtype) = (a.dtype(), self.domain.given(b.meeting(a.dtype())?));
        if dtype::kind(dtype) != dtype::kind(own) {
            raise!(PyTypeError, "the result is {}, and the array holds {}", dtype::name(dtype), dtype::name(own));
        }
        let result = (self.lazy)(Operand::Array(a).to_plain(dtype), b.to_plain(dtype));
        Ok(a.value().assign(if dtype == own { result } else { result.to_dtype(own) })?)
    }
}

/// Defines each function from its name, the library's method, its domain and its description.
macro_rules! elementwise {
    (
        unary { $($unary:ident $method:ident $domain:ident $what:literal;)+ }
        binary { $($binary:ident $binary_method:ident $binary_domain:ident $binary_what:literal;)+ }
        $($others:tt)+
    ) => {
        /// The functions of two operands, by name.
        #[allow(non_upper_case_globals)]
        pub mod binary {
            use super::*;
            $(pub const $binary: Binary = binary!($binary_method, $binary_domain);)+
        }

        functions! {
            $(
                #[doc = concat!($what, " of each element.")]
                #[pyo3(signature = (x, /))]
                fn $unary(x: &Array) -> Array { x.to_dtype(Domain::$domain.given(x.dtype()))?.$method() }
            )+
            $(
                #[doc = concat!($binary_what, ", element by element. The operands broadcast, and one may be a number.")]
                #[pyo3(signature = (x1, x2, /))]
                fn $binary(x1: Operand<'_>, x2: Operand<'_>) -> Array { binary::$binary.apply(x1, x2) }
            )+
            $($others)+
        }
    };
}

elementwise! {
    unary {
        abs abs Same "The absolute value";
        acos acos Float "The inverse cosine";
        acosh acosh Float "The inverse hyperbolic cosine";
        asin asin Float "The inverse sine";
        asinh asinh Float "The inverse hyperbolic sine";
        atan atan Float "The inverse tangent";
        atanh atanh Float "The inverse hyperbolic tangent";
        bitwise_invert bitwise_not Same "The bitwise complement";
        ceil ceil Same "The ceiling";
        cos cos Float "The cosine";
        cosh cosh Float "The hyperbolic cosine";
        erf erf Float "The error function";
        exp exp Float "The exponential";
        expm1 expm1 Float "`exp(x) - 1`";
        floor floor Same "The floor";
        gelu_tanh gelu_tanh Float "The approximation of GELU by `tanh`";
        gelu gelu Float "The Gaussian error linear unit";
        isfinite isfinite Same "The test for being finite";
        isinf isinf Same "The test for an infinity";
        isnan isnan Same "The test for NaN";
        log log Float "The natural logarithm";
        log10 log10 Float "The logarithm to base 10";
        log1p log1p Float "`log(1 + x)`";
        log2 log2 Float "The logarithm to base 2";
        logical_not logical_not Bool "The logical negation";
        negative neg Same "The negation";
        reciprocal reciprocal Float "`1 / x`";
        relu relu Same "`maximum(x, 0)`";
        round round Same "The nearest integer, with ties to even,";
        rsqrt rsqrt Float "`1 / sqrt(x)`";
        sigmoid sigmoid Float "The logistic function";
        signbit signbit Float "The sign bit";
        silu silu Float "`x * sigmoid(x)`";
        sin sin Float "The sine";
        sinh sinh Float "The hyperbolic sine";
        sqrt sqrt Float "The square root";
        square square Same "The square";
        tan tan Float "The tangent";
        tanh tanh Float "The hyperbolic tangent";
        trunc trunc Same "The integer part";
    }
    binary {
        add add Same "The sum";
        atan2 atan2 Float "The angle of the point `(x2, x1)`";
        bitwise_and bitwise_and Same "The bitwise and";
        bitwise_left_shift bitwise_left_shift Same "`x1 << x2`";
        bitwise_or bitwise_or Same "The bitwise or";
        bitwise_right_shift bitwise_right_shift Same "`x1 >> x2`";
        bitwise_xor bitwise_xor Same "The bitwise exclusive or";
        copysign copysign Float "The magnitude of `x1` with the sign of `x2`";
        divide div Float "The quotient";
        equal eq Same "`x1 == x2`";
        fmod fmod Same "The remainder with the sign of `x1`";
        greater gt Same "`x1 > x2`";
        greater_equal ge Same "`x1 >= x2`";
        hypot hypot Float "The length of the vector `(x1, x2)`";
        less lt Same "`x1 < x2`";
        less_equal le Same "`x1 <= x2`";
        logaddexp logaddexp Float "`log(exp(x1) + exp(x2))`";
        logical_and logical_and Bool "The logical and";
        logical_or logical_or Bool "The logical or";
        logical_xor logical_xor Bool "The logical exclusive or";
        maximum maximum Same "The larger value, or NaN if either is NaN";
        minimum minimum Same "The smaller value, or NaN if either is NaN";
        multiply mul Same "The product";
        nextafter nextafter Float "The next float after `x1` towards `x2`";
        not_equal ne Same "`x1 != x2`";
        pow pow Same "`x1` to the power `x2`";
        remainder remainder Same "The remainder with the sign of `x2`";
        subtract sub Same "The difference";
    }

    /// The sign of each element, which is NaN for NaN.
    #[pyo3(signature = (x, /))]
    fn sign(x: &Array) -> Array { x.expr().isnan().where_cond(x.value(), x.expr().sign()).eval() }

    /// The floor of the quotient, element by element. The operands broadcast, and one may be a number.
    #[pyo3(signature = (x1, x2, /))]
    fn floor_divide(x1: Operand<'_>, x2: Operand<'_>) -> Array { floor_division(x1.common_dtype(x2)?).apply(x1, x2) }

    /// Takes `x1` where `condition` is true, and `x2` elsewhere.
    #[pyo3(name = "where", signature = (condition, x1, x2, /))]
    fn choose(condition: &Array, x1: Operand<'_>, x2: Operand<'_>) -> Array {
        let dtype = x1.common_dtype(x2)?;
        condition.to_dtype(DType::Bool)?.where_cond(x1.to_expr(dtype).to_dtype(dtype), x2.to_expr(dtype))
    }

    /// Limits each element to the range from `min` to `max`. The result has the dtype of `x`.
    #[pyo3(signature = (x, /, min = None, max = None))]
    fn clip(x: &Array, min: Option<Operand<'_>>, max: Option<Operand<'_>>) -> Array {
        match [min, max].map(|bound| bound.map(|bound| within(bound, x.dtype()).to_expr(x.dtype()))) {
            [Some(min), Some(max)] => x.clamp(min, max),
            [Some(min), None] => x.maximum(min),
            [None, Some(max)] => x.minimum(max),
            [None, None] => x.copy(),
        }
    }

    /// The exponential linear unit of each element.
    #[pyo3(signature = (x, /, alpha = 1.0))]
    fn elu(x: &Array, alpha: f64) -> Array { x.elu(alpha) }

    /// Multiplies each negative element by `negative_slope`.
    #[pyo3(signature = (x, /, negative_slope = 0.01))]
    fn leaky_relu(x: &Array, negative_slope: f64) -> Array { x.leaky_relu(negative_slope) }
}

/// A bound of `clip`, where an integer that `dtype` cannot hold becomes the nearest one that it can.
fn within(bound: Operand<'_>, dtype: DType) -> Operand<'_> {
    match (bound, dtype::integer_range(dtype)) {
        (Operand::Number(Number::Int(value)), Some(range)) => {
            Operand::Number(Number::Int(value.clamp(*range.start(), *range.end())))
        }
        _ => bound,
    }
}

/// The floor division of this dtype. For an infinite operand the standard wants the plain quotient, where the library follows
/// Python.
pub fn floor_division(dtype: DType) -> Binary {
    fn of_floats<T, E: ExprLike<T>>(a: E, b: E) -> E {
        let is_plain = a.clone().maximum(b.clone()).maximum(-a.clone().minimum(b.clone())).isinf();
        is_plain.where_cond((a.clone() / b.clone()).floor(), a.floor_divide(b))
    }
    if !dtype.is_float() {
        return binary!(floor_divide, Same);
    }
    Binary {
        domain: Domain::Same,
        eager: |a, b| of_floats(a.expr(), b).eval(),
        lazy: of_floats,
        tracked_eager: |a, b| of_floats(a.expr(), b).eval(),
        tracked_lazy: of_floats,
    }
}

pub fn comparison(op: CompareOp) -> Binary {
    match op {
        CompareOp::Lt => binary::less,
        CompareOp::Le => binary::less_equal,
        CompareOp::Eq => binary::equal,
        CompareOp::Ne => binary::not_equal,
        CompareOp::Gt => binary::greater,
        CompareOp::Ge => binary::greater_equal,
    }
}
