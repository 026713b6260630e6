//! The public elementwise functions: eager on tensors, and lazy on expressions.

use super::Tensor;
use crate::{
    base::{dtype::DType, error::Result},
    ir::{Func, Maths},
    observe::call::named,
    tensor::expr::Expr,
};

macro_rules! eager {
    ($($(#[$doc:meta])* $name:ident($($other:ident)?) $func:ident$(($which:ident))?;)+) => {$(
        $(#[$doc])*
        pub fn $name(&self $(, $other: impl Into<Expr>)?) -> Result<Self> {
            named(stringify!($name), || self.expr().apply(Func::$func$((Maths::$which))?, [$($other.into())?]).eval())
        }
    )+};
}

macro_rules! eager_and_lazy {
    ($($(#[$doc:meta])* $name:ident($($other:ident)?) $func:ident$(($which:ident))?;)+) => {
        /// More elementwise functions, under the same rules.
        impl Tensor {
            eager!($($(#[$doc])* $name($($other)?) $func$(($which))?;)+);
        }

        /// Elementwise functions that add a step to the expression.
        impl Expr {$(
            #[doc = concat!("The lazy form of [`Tensor::", stringify!($name), "`].")]
            pub fn $name(self $(, $other: impl Into<Self>)?) -> Self {
                self.apply(Func::$func$((Maths::$which))?, [$($other.into())?])
            }
        )+}
    };
}

/// Elementwise functions. `other` is a tensor, a Rust number or an [`Expr`].
///
/// They read any layout in place and broadcast, and their result is laid out as by [`Expr::eval`].
/// Shapes that do not broadcast, and dtypes or devices that differ, are errors.
impl Tensor {
    /// Starts a lazy expression, whose steps run fused.
    pub fn expr(&self) -> Expr {
        self.into()
    }

    /// Casts each element. If the dtype is already `dtype`, this is an alias.
    ///
    /// Floats round to nearest, once. Floats become integers as by
    /// Rust's `as`: they truncate and saturate, and NaN gives 0. Integers wrap, and any non-zero is `true`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self.alias()) } else { named("to_dtype", || self.expr().to_dtype(dtype).eval()) }
    }

    /// PyTorch's `where`, with this bool tensor as the mask.
    #[doc(alias = "where")]
    pub fn where_cond(&self, if_true: impl Into<Expr>, if_false: impl Into<Expr>) -> Result<Self> {
        named("where_cond", || self.expr().where_cond(if_true, if_false).eval())
    }

    eager! {
        /// The sum. Integers wrap, and for bool it is "or".
        add(other) Add;
        /// The difference. Integers wrap, and bool is refused.
        sub(other) Sub;
        /// The product. Integers wrap, and for bool it is "and".
        mul(other) Mul;
        /// The correctly rounded quotient of floats.
        div(other) Div;
        /// The negation. A NaN keeps its payload, and bool is refused.
        neg() Neg;
    }
}

eager_and_lazy! {
    /// The lesser of the two. It is NaN if either is, and -0 is less than +0.
    minimum(other) Minimum;
    /// The greater of the two. It is NaN if either is, and +0 is greater than -0.
    maximum(other) Maximum;
    /// `==`, as bool. NaN equals nothing, and -0 equals +0.
    eq(other) Eq;
    /// `!=`, as bool.
    ne(other) Ne;
    /// `<`, as bool.
    lt(other) Lt;
    /// `<=`, as bool.
    le(other) Le;
    /// `>`, as bool.
    gt(other) Gt;
    /// `>=`, as bool.
    ge(other) Ge;
    /// Whether both are not zero, as bool.
    logical_and(other) LogicalAnd;
    /// Whether either is not zero, as bool.
    logical_or(other) LogicalOr;
    /// Whether it is zero, as bool.
    logical_not() LogicalNot;
    /// The magnitude. A NaN keeps its payload, and the lowest integer wraps to itself.
    abs() Abs;
    /// -1, 0 or 1. Both zeros and NaN give +0.
    sign() Sign;
    /// The correctly rounded square root of floats.
    sqrt() Sqrt;
    /// Rounds down to a whole number.
    floor() Floor;
    /// Rounds up to a whole number.
    ceil() Ceil;
    /// Rounds to the nearest whole number, and ties to the even one.
    round() Round;
    /// Whether it is NaN, as bool.
    isnan() IsNan;
    /// 0 in place of each negative number. -0 and NaN keep their bits.
    relu() Relu;
    /// e to the power of a float.
    ///
    /// This function, `log`, `sin`, `cos`, `tanh`, `sigmoid`, `erf` and `pow` are the library's own, with the same bits
    /// on every device. They are within 2 ulp over the whole range, and have C99's special cases.
    exp() Maths(Exp);
    /// The natural logarithm of a float: -∞ for either zero, and NaN for a negative number.
    log() Maths(Log);
    /// The sine of a float of any size, in radians.
    sin() Maths(Sin);
    /// The cosine of a float of any size, in radians.
    cos() Maths(Cos);
    /// The hyperbolic tangent of a float.
    tanh() Maths(Tanh);
    /// `1 / (1 + e^-x)` of a float.
    sigmoid() Maths(Sigmoid);
    /// The error function of a float.
    erf() Maths(Erf);
    /// A float to a power. A negative base gives NaN unless the exponent is whole. `x * x` is a much faster square.
    pow(exponent) Maths(Pow);
}
