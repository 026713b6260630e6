//! The type that formulas are written in: a node of the program being built, with Rust's operators.

use std::{cell::RefCell, ops};

use crate::{
    base::{dtype::DType, literal::Literal},
    ir::{
        Builder, Func, Maths, Node, Primitive,
        maths::tables::{self, Tables},
    },
};

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub builder: &'a RefCell<Builder>,
    pub node: usize,
}

/// A value, or a Rust number that takes the dtype of the value that it meets.
pub(super) trait Operand<'a> {
    fn beside(self, other: Value<'a>) -> Value<'a>;
}

impl<'a> Operand<'a> for Value<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other.with_bits(Literal::Float(self).to_bits(other.dtype()).expect("a formula's constant fits its dtype"))
    }
}

/// An integer wraps.
impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        if other.dtype().is_float() { (self as f64).beside(other) } else { other.with_bits(self as u64) }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident = |$a:ident, $b:ident| $body:expr;)+) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Value<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let ($a, $b) = (self, other.beside(self));
                $body
            }
        }
    )+};
}
// The shifts are logical ones, of an i32 or an i64.
operators! {
    Add add = |a, b| a.apply(Func::Add, &[b]);
    Sub sub = |a, b| a.apply(Func::Sub, &[b]);
    Mul mul = |a, b| a.apply(Func::Mul, &[b]);
    Div div = |a, b| a.apply(Func::Div, &[b]);
    BitAnd bitand = |a, b| a.primitive(Primitive::And, b);
    BitOr bitor = |a, b| a.primitive(Primitive::Or, b);
    BitXor bitxor = |a, b| a.primitive(Primitive::Xor, b);
    Shl shl = |a, b| a.primitive(Primitive::ShiftLeft, b);
    Shr shr = |a, b| a.primitive(Primitive::ShiftRight, b);
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Func::Neg, &[])
    }
}

macro_rules! functions {
    ($($name:ident($($other:ident)?) $func:expr;)+) => {$(
        pub(super) fn $name(self $(, $other: impl Operand<'a>)?) -> Self {
            self.apply($func, &[$($other.beside(self))?])
        }
    )+};
}

impl<'a> Value<'a> {
    functions! {
        abs() Func::Abs;
        sqrt() Func::Sqrt;
        floor() Func::Floor;
        ceil() Func::Ceil;
        round() Func::Round;
        isnan() Func::IsNan;
        exp() Func::Maths(Maths::Exp);
        log() Func::Maths(Maths::Log);
        phi() Func::Maths(Maths::Phi);
        min(other) Func::Minimum;
        max(other) Func::Maximum;
        eq(other) Func::Eq;
        ne(other) Func::Ne;
        lt(other) Func::Lt;
        gt(other) Func::Gt;
        ge(other) Func::Ge;
    }

    // None of these is inlined, since the formulas call them hundreds of times.
    #[inline(never)]
    fn apply(self, func: Func, others: &[Self]) -> Self {
        let operands: Vec<_> = [self].iter().chain(others).map(|value| value.node).collect();
        Self { node: self.builder.borrow_mut().apply(func, &operands).expect("a formula's dtypes fit"), ..self }
    }

    #[inline(never)]
    fn primitive(self, primitive: Primitive, other: Self) -> Self {
        let dtype = self.dtype();
        Self { node: self.builder.borrow_mut().primitive(primitive, &[self.node, other.node], dtype), ..self }
    }

    /// A constant of the same dtype, with as many of these low bits as that has.
    #[inline(never)]
    pub(super) fn with_bits(self, bits: u64) -> Self {
        let dtype = self.dtype();
        Self { node: self.builder.borrow_mut().bits(bits & u64::MAX >> (64 - dtype.bits()), dtype), ..self }
    }

    #[inline(never)]
    pub(super) fn dtype(self) -> DType {
        self.builder.borrow().dtype(self.node)
    }

    pub(super) fn like(self, number: impl Operand<'a>) -> Self {
        number.beside(self)
    }

    pub(super) fn to(self, dtype: DType) -> Self {
        self.apply(Func::To(dtype), &[])
    }

    pub(super) fn reinterpret(self, dtype: DType) -> Self {
        self.apply(Func::Reinterpret(dtype), &[])
    }

    pub(super) fn canonical(self) -> Self {
        let is_already = matches!(self.builder.borrow().step(self.node), Node::Apply(Primitive::Canonical, _));
        if is_already { self } else { self.apply(Func::Canonical, &[]) }
    }

    /// Chooses by this bool.
    pub(super) fn select(self, if_true: impl Operand<'a>, if_false: Self) -> Self {
        self.apply(Func::Where, &[if_true.beside(if_false), if_false])
    }

    /// A float's bits as a signed integer.
    pub(super) fn bits(self) -> Self {
        self.reinterpret([DType::I16, DType::I32, DType::I64][self.dtype().size().ilog2() as usize - 1])
    }

    /// `single` for an f32, and `double` for an f64.
    pub(super) fn by_width<T>(self, single: T, double: T) -> T {
        if self.dtype() == DType::F32 { single } else { double }
    }

    pub(super) fn tables(self) -> &'static Tables {
        self.by_width(&tables::F32, &tables::F64)
    }

    /// Evaluates a polynomial by Horner's rule. The constant coefficient comes first.
    pub(super) fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&last, rest) = coefficients.split_last().expect("it has a term");
        rest.iter().rfold(self.like(last), |value, &coefficient| value * self + coefficient)
    }

    /// `x + x³ · P(x²)`, where `square` is `x²`.
    pub(super) fn odd_series(self, square: Self, coefficients: &[f64]) -> Self {
        self * square * square.polynomial(coefficients) + self
    }
}

/// 2 to a power that a normal f64 holds.
pub(super) fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}
