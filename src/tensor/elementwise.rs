//! The public elementwise functions: eager on tensors, and lazy on expressions.

use super::Tensor;
use crate::{
    base::{dtype::DType, error::Result},
    ir::{Formula, Func, Maths},
    observe::call::named,
    tensor::expr::Expr,
};

macro_rules! eager {
    ($($(#[$doc:meta])* $name:ident($($other:ident)?) $func:ident$(($which:ident))?;)+) => {$(
        $(#[$doc])*
        pub fn $name(&self $(, $other: impl Into<Expr>)?) -> Result<Self> {
            named(stringify!($name), || self.expr().apply(Func::$func$(($func::$which))?, [$($other.into())?]).eval())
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
                self.apply(Func::$func$(($func::$which))?, [$($other.into())?])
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
    ///
    /// Two Rust numbers give f32 if either is a float, and otherwise i64. In an [`Expr`], a choice between two numbers takes the
    /// dtype of what it is combined with or assigned to, as one number does.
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
    /// This function, like every maths function here, is the library's own, with the same bits on every device. Each has C99's
    /// special cases, and `docs/numerics.md` gives its measured error.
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
    /// A number to a power. [`square`](Self::square) is about 20 times faster than `pow(2)`.
    ///
    /// A negative float gives NaN unless the exponent is whole. Integers wrap, and a negative exponent gives them 0 unless the
    /// base is ±1.
    pow(exponent) Maths(Pow);
    /// The product with itself.
    square() Square;
    /// `1 / x` of a float.
    reciprocal() Formula(Reciprocal);
    /// `1 / sqrt(x)` of a float, rounded after each step.
    rsqrt() Formula(Rsqrt);
    /// Rounds towards 0 to a whole number.
    trunc() Formula(Trunc);
    /// The quotient rounded down, as by Python's `//`. An integer divided by 0 gives 0.
    floor_divide(other) Formula(FloorDivide);
    /// The remainder of [`floor_divide`](Self::floor_divide), which has the sign of `other`. An integer divided by 0 leaves 0.
    remainder(other) Formula(Remainder);
    /// The exact remainder with this tensor's sign, as by Rust's `%`. An integer divided by 0 leaves 0.
    fmod(other) Formula(Fmod);
    /// `e^x - 1` of a float, which stays accurate near 0.
    expm1() Formula(Expm1);
    /// `log(1 + x)` of a float, which stays accurate near 0.
    log1p() Formula(Log1p);
    /// The base-2 logarithm of a float. It is exact for a power of 2.
    log2() Formula(Log2);
    /// The base-10 logarithm of a float. It is exact for a power of 10.
    log10() Formula(Log10);
    /// `log(e^x + e^y)` of floats, without overflow.
    logaddexp(other) Formula(LogAddExp);
    /// The tangent of a float of any size, in radians.
    tan() Maths(Tan);
    /// The inverse sine of a float, in radians.
    asin() Formula(Asin);
    /// The inverse cosine of a float, in radians.
    acos() Formula(Acos);
    /// The inverse tangent of a float, in radians.
    atan() Formula(Atan);
    /// The angle of the point whose ordinate is this float and whose abscissa is `other`, from -π to π.
    atan2(other) Formula(Atan2);
    /// `sqrt(x² + y²)` of floats, without overflow or underflow.
    hypot(other) Formula(Hypot);
    /// The hyperbolic sine of a float.
    sinh() Formula(Sinh);
    /// The hyperbolic cosine of a float.
    cosh() Formula(Cosh);
    /// The inverse hyperbolic sine of a float.
    asinh() Formula(Asinh);
    /// The inverse hyperbolic cosine of a float.
    acosh() Formula(Acosh);
    /// The inverse hyperbolic tangent of a float.
    atanh() Formula(Atanh);
    /// The Gaussian error linear unit of a float, `x · Φ(x)`.
    gelu() Formula(Gelu);
    /// [`gelu`](Self::gelu) as PyTorch computes it with `approximate="tanh"`, which GPT-2 uses.
    gelu_tanh() Formula(GeluTanh);
    /// `x / (1 + e^-x)` of a float, also called swish.
    silu() Formula(Silu);
    /// A positive float itself, and otherwise `alpha · (e^x - 1)`. PyTorch's default is 1.
    elu(alpha) Formula(Elu);
    /// A positive float itself, and otherwise its product with the slope. PyTorch's default is 0.01.
    leaky_relu(negative_slope) Formula(LeakyRelu);
    /// A float's bits with the sign of `other`. A NaN keeps its payload.
    copysign(other) Formula(Copysign);
    /// The next float in the direction of `other`.
    nextafter(other) Formula(Nextafter);
    /// Whether the sign bit is set, as bool. It is for -0.
    signbit() Formula(Signbit);
    /// Whether it is neither infinite nor NaN, as bool.
    isfinite() Formula(IsFinite);
    /// Whether exactly one of the two is not zero, as bool.
    logical_xor(other) Formula(LogicalXor);
    /// `&` of integers or bools.
    bitwise_and(other) Formula(BitwiseAnd);
    /// `|` of integers or bools.
    bitwise_or(other) Formula(BitwiseOr);
    /// `^` of integers or bools.
    bitwise_xor(other) Formula(BitwiseXor);
    /// `!` of an integer or a bool.
    bitwise_not() Formula(BitwiseNot);
    /// `<<` of an integer. A count that is negative, or not below the number of bits, gives 0.
    bitwise_left_shift(count) Formula(ShiftLeft);
    /// `>>` of an integer, which keeps its sign. A count that is negative, or not below the number of bits, gives 0 or -1.
    bitwise_right_shift(count) Formula(ShiftRight);
}
