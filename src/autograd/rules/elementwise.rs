//! The derivative of each elementwise function, with PyTorch's choice at ties and kinks.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LN_10};

use crate::{
    ir::{Formula, Func, Maths},
    tensor::expr::Expr,
};

/// One operand's share of the gradient.
#[derive(Clone, Copy)]
pub(crate) struct Derivative {
    /// The values that the formula reads, of `x`, `y`, `mask` and `out`. No others are saved.
    pub needs: &'static [&'static str],
    pub formula: fn(Expr, &[Expr]) -> Expr,
}

/// Makes a [`Derivative`] of a closure, whose parameters after the gradient name what it needs.
macro_rules! rule {
    (|$g:ident| $body:expr) => {
        Derivative { needs: &[], formula: |$g, _| $body }
    };
    (|$g:ident, $($need:ident),+| $body:expr) => {
        Derivative {
            needs: &[$(stringify!($need)),+],
            formula: |$g, saved| {
                let [$($need),+] = std::array::from_fn(|at| saved[at].clone());
                $body
            },
        }
    };
}

/// The rule of operand number `side`, or `None` if the result is constant wherever it is differentiable.
pub(crate) fn elementwise(func: Func, side: usize) -> Option<Derivative> {
    use Func::*;
    Some(match (func, side) {
        (Maths(function), _) => return maths(function, side),
        (Formula(function), _) => return formula(function, side),
        (To(dtype), _) if !dtype.is_float() => return None,
        (Add | To(_) | Canonical, _) | (Sub, 0) => rule!(|g| g),
        (Sub | Neg, _) => rule!(|g| -g),
        (Mul, 0) => rule!(|g, y| g * y),
        (Mul, _) => rule!(|g, x| g * x),
        (Div, 0) => rule!(|g, y| g / y),
        (Div, _) => rule!(|g, x, y| -g * (x / &y / y)),
        (Square, _) => rule!(|g, x| g * (x * 2)),
        (Sqrt, _) => rule!(|g, out| g / (out * 2)),
        (Abs, _) => rule!(|g, x| g * x.sign()),
        (Relu, _) => rule!(|g, out| out.le(0).where_cond(0, g)),
        (Maximum, 0) | (Minimum, 1..) => rule!(|g, x, y| shared(g, x, y)),
        (Maximum | Minimum, _) => rule!(|g, x, y| shared(g, y, x)),
        (AtLeast, 0) => rule!(|g, x, y| x.ge(y).where_cond(g, 0)),
        (AtLeast, _) => rule!(|g, x, y| x.lt(y).where_cond(g, 0)),
        (AtMost, 0) => rule!(|g, x, y| x.le(y).where_cond(g, 0)),
        (AtMost, _) => rule!(|g, x, y| x.gt(y).where_cond(g, 0)),
        (Where, 1) => rule!(|g, mask| mask.where_cond(g, 0)),
        (Where, _) => rule!(|g, mask| mask.where_cond(0, g)),
        (
            Eq | Ne | Lt | Le | Gt | Ge | LogicalAnd | LogicalOr | LogicalNot | IsNan | Sign | Floor | Ceil | Round,
            _,
        )
        | (Random | RowSum | RowMax | BitAnd | BitXor | ShiftRight | Reinterpret(_), _) => return None,
    })
}

/// All of `g` where `a` is above `b`, half of it at a tie, and none below.
fn shared(g: Expr, a: Expr, b: Expr) -> Expr {
    a.clone().lt(&b).where_cond(0, a.eq(b).where_cond(&g * 0.5, g))
}

/// The density of the standard normal distribution.
fn density(x: Expr) -> Expr {
    (x.square() * -0.5).exp() * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0)
}

fn one_minus(x: Expr) -> Expr {
    Expr::from(1) - x
}

fn maths(function: Maths, side: usize) -> Option<Derivative> {
    use Maths::*;
    Some(match (function, side) {
        (Exp, _) => rule!(|g, out| g * out),
        (Log, _) => rule!(|g, x| g / x),
        (Sin, _) => rule!(|g, x| g * x.cos()),
        (Cos, _) => rule!(|g, x| -g * x.sin()),
        (Tan, _) => rule!(|g, out| g * (out.square() + 1)),
        (Tanh, _) => rule!(|g, out| g * one_minus(out.square())),
        (Sigmoid, _) => rule!(|g, out| g * one_minus(out.clone()) * out),
        (Erf, _) => rule!(|g, x| g * ((-x.square()).exp() * FRAC_2_SQRT_PI)),
        (Phi, _) => rule!(|g, x| g * density(x)),
        (Pow, 0) => rule!(|g, x, y| y.clone().eq(0).where_cond(0, g * (&y * x.pow(&y - 1)))),
        (Pow, _) => rule!(|g, x, y, out| g * x.clone().eq(0).logical_and(y.ge(0)).where_cond(0, out * x.log())),
    })
}

fn formula(function: Formula, side: usize) -> Option<Derivative> {
    use Formula::*;
    Some(match (function, side) {
        (Expm1, _) => rule!(|g, out| g * (out + 1)),
        (Log1p, _) => rule!(|g, x| g / (x + 1)),
        (Log2, _) => rule!(|g, x| g / (x * LN_2)),
        (Log10, _) => rule!(|g, x| g / (x * LN_10)),
        (LogAddExp, 0) => rule!(|g, x, y| g * (x - y).sigmoid()),
        (LogAddExp, _) => rule!(|g, x, y| g * (y - x).sigmoid()),
        (Sinh, _) => rule!(|g, x| g * x.cosh()),
        (Cosh, _) => rule!(|g, x| g * x.sinh()),
        (Asinh, _) => rule!(|g, x| g / (x.square() + 1).sqrt()),
        (Acosh, _) => rule!(|g, x| g / (x.square() - 1).sqrt()),
        (Atanh, _) => rule!(|g, x| g / one_minus(x.square())),
        (Asin, _) => rule!(|g, x| g / one_minus(x.square()).sqrt()),
        (Acos, _) => rule!(|g, x| -g / one_minus(x.square()).sqrt()),
        (Atan, _) => rule!(|g, x| g / (x.square() + 1)),
        (Atan2, 0) => rule!(|g, x, y| over_squares(g * &y, x, y)),
        (Atan2, _) => rule!(|g, x, y| over_squares(-g * &x, x, y)),
        (Hypot, 0) => rule!(|g, x, out| g * (x / out)),
        (Hypot, _) => rule!(|g, y, out| g * (y / out)),
        (Gelu, _) => rule!(|g, x| g * (x.clone().apply(Func::Maths(Maths::Phi), []) + &x * density(x.clone()))),
        (GeluTanh, _) => rule!(|g, x| {
            let (factor, square) = (2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2, x.clone().square());
            let gate = (&x * (&square * (0.044_715 * factor) + factor)).sigmoid();
            g * gated(gate, x * (square * (3.0 * 0.044_715 * factor) + factor))
        }),
        (Silu, _) => rule!(|g, x| g * gated(x.clone().sigmoid(), x)),
        (Elu, 0) => rule!(|g, x, y| x.clone().le(0).where_cond(&g * y * x.exp(), g)),
        (Elu, _) => rule!(|g, x| x.clone().gt(0).where_cond(0, g * x.expm1())),
        (LeakyRelu, 0) => rule!(|g, x, y| x.gt(0).where_cond(&g, &g * y)),
        (LeakyRelu, _) => rule!(|g, x| x.clone().gt(0).where_cond(0, g * x)),
        (Reciprocal, _) => rule!(|g, out| -g * out.square()),
        (Rsqrt, _) => rule!(|g, out| g * -0.5 * (out.clone().square() * out)),
        (Remainder | Fmod | Nextafter, 0) => rule!(|g| g),
        (Remainder, _) => rule!(|g, x, y| -g * x.floor_divide(y)),
        (Fmod, _) => rule!(|g, x, y| -g * (x / y).trunc()),
        (Copysign, 0) => rule!(|g, x, out| g * (x.sign() * out.sign())),
        (Copysign | Nextafter | FloorDivide | Trunc | Signbit | IsFinite | LogicalXor, _)
        | (WholePower | BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseNot | ShiftLeft | ShiftRight, _) => return None,
    })
}

/// `value / (x² + y²)`, or 0 where that sum is 0.
fn over_squares(value: Expr, x: Expr, y: Expr) -> Expr {
    let squares = x.square() + y.square();
    squares.clone().eq(0).where_cond(0, value / squares)
}

/// The derivative of `x · sigmoid(u)`, from `gate = sigmoid(u)` and `slope = x · du/dx`.
fn gated(gate: Expr, slope: Expr) -> Expr {
    &gate * (slope * one_minus(gate.clone()) + 1)
}
