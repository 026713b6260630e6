//! The elementwise functions that are formulas over the primitives and the maths functions, so that no backend knows of them.
//! [`Builder::apply`] lowers each for its dtype.
//!
//! A formula computes every case and selects. Its steps are ordinary arithmetic, which a guarded device checks, so they may
//! meet subnormals and infinities.

mod activations;
mod angles;
mod bits;
mod division;
mod exponential;
mod value;

use std::cell::RefCell;

use self::value::Value;
use super::Builder;
use crate::base::{
    dtype::DType,
    error::{Result, bail},
};

/// The dtypes that a formula takes.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    /// Floats. The formula gets them in their working dtype, and its result is rounded once.
    Floats,
    /// Floats as they are.
    FloatBits,
    /// Floats as for `Floats`, and integers as they are.
    Numbers,
    Integers,
    /// Integers and bool.
    Bits,
    All,
}

macro_rules! formulas {
    ($($variant:ident: $takes:ident = $module:ident::$name:ident($($operand:ident),+);)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Formula {
            $($variant),+
        }

        impl Formula {
            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($name)),+ }
            }

            fn takes(self) -> Takes {
                match self { $(Self::$variant => Takes::$takes),+ }
            }

            fn of<'a>(self, operands: [Value<'a>; 2]) -> Value<'a> {
                match self {$(
                    Self::$variant => {
                        let [$($operand,)+ ..] = operands;
                        $module::$name($($operand),+)
                    }
                )+}
            }
        }
    };
}

formulas! {
    Expm1: Floats = exponential::expm1(x);
    Log1p: Floats = exponential::log1p(x);
    Log2: Floats = exponential::log2(x);
    Log10: Floats = exponential::log10(x);
    LogAddExp: Floats = exponential::logaddexp(x, y);
    Sinh: Floats = exponential::sinh(x);
    Cosh: Floats = exponential::cosh(x);
    Asinh: Floats = exponential::asinh(x);
    Acosh: Floats = exponential::acosh(x);
    Atanh: Floats = exponential::atanh(x);
    Asin: Floats = angles::asin(x);
    Acos: Floats = angles::acos(x);
    Atan: Floats = angles::atan(x);
    Atan2: Floats = angles::atan2(y, x);
    Hypot: Floats = angles::hypot(x, y);
    Gelu: Floats = activations::gelu(x);
    GeluTanh: Floats = activations::gelu_tanh(x);
    Silu: Floats = activations::silu(x);
    Elu: Floats = activations::elu(x, alpha);
    LeakyRelu: Floats = activations::leaky_relu(x, slope);
    Reciprocal: Floats = division::reciprocal(x);
    Rsqrt: Floats = division::rsqrt(x);
    FloorDivide: Numbers = division::floor_divide(x, y);
    Remainder: Numbers = division::remainder(x, y);
    Fmod: Numbers = division::fmod(x, y);
    WholePower: Integers = bits::pow(x, y);
    BitwiseAnd: Bits = bits::bitwise_and(x, y);
    BitwiseOr: Bits = bits::bitwise_or(x, y);
    BitwiseXor: Bits = bits::bitwise_xor(x, y);
    BitwiseNot: Bits = bits::bitwise_not(x);
    ShiftLeft: Integers = bits::bitwise_left_shift(x, count);
    ShiftRight: Integers = bits::bitwise_right_shift(x, count);
    Copysign: FloatBits = bits::copysign(x, sign);
    Nextafter: FloatBits = bits::nextafter(x, y);
    Signbit: All = bits::signbit(x);
    IsFinite: All = bits::isfinite(x);
    Trunc: All = bits::trunc(x);
    LogicalXor: All = bits::logical_xor(x, y);
}

impl Formula {
    /// Whether it computes floats in their working dtype, and rounds the result.
    pub(crate) fn rounds(self) -> bool {
        matches!(self.takes(), Takes::Floats | Takes::Numbers)
    }

    /// Checks the dtype of the operands, which all have the same, and adds the formula's steps.
    pub(super) fn lower(self, builder: &mut Builder, operands: &[usize]) -> Result<usize> {
        let (dtype, name, takes) = (builder.dtype(operands[0]), self.name(), self.takes());
        let wanted = match takes {
            Takes::Floats | Takes::FloatBits => (!dtype.is_float()).then_some("floats"),
            Takes::Numbers => (dtype == DType::Bool).then_some("numbers"),
            Takes::Integers => (dtype.is_float() || dtype == DType::Bool).then_some("integers"),
            Takes::Bits => dtype.is_float().then_some("integers or bool"),
            Takes::All => None,
        };
        if let Some(wanted) = wanted {
            bail!(DType, "`{name}` takes {wanted}, not {dtype}; cast with `to_dtype`");
        }
        let shared = RefCell::new(std::mem::take(builder));
        let operands = [operands[0], operands[operands.len() - 1]].map(|node| Value { builder: &shared, node });
        let result = match self.rounds() && dtype.is_float() {
            true => self.of(operands.map(|operand| operand.to(dtype.working()))).canonical().to(dtype),
            false => self.of(operands),
        };
        let node = result.node;
        *builder = shared.into_inner();
        Ok(node)
    }
}
