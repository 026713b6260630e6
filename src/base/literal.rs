//! A number that has no dtype yet, and the bits that it gets in one.

use half::{bf16, f16};

use crate::base::{
    dtype::DType,
    error::{Result, bail},
    numerics::Number,
};

/// The bits of an f64 below its 13 leading digits. To *round to odd* is to clear them, and to set the bit above if any was
/// set. The result fits f32, and rounding it to f16 or bf16 gives what rounding the f64 would.
pub(crate) const BELOW_STICKY: u64 = (1 << 40) - 1;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Literal {
    Integer(i128),
    Float(f64),
}

/// An element's bytes as the low bits of a word.
pub(crate) fn bits_of(element: &[u8]) -> u64 {
    element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

impl Literal {
    /// The exact value of an element.
    pub(crate) fn from_bits(bits: u64, dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self::Float(f16::from_bits(bits as u16).into()),
            DType::BF16 => Self::Float(bf16::from_bits(bits as u16).into()),
            DType::F32 => Self::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Self::Float(f64::from_bits(bits)),
            DType::U64 => Self::Integer(bits.into()),
            _ => Self::Integer(dtype.integer(bits).into()),
        }
    }

    pub(crate) fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value as an integer, if it is whole. One beyond i128, such as infinity, saturates.
    fn whole(self) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(value),
            Self::Float(value) => (value.trunc() == value).then_some(value as i128),
        }
    }

    /// An f32 that rounds to the same f16 or bf16 as the value itself. See [`BELOW_STICKY`].
    fn to_odd(self) -> f32 {
        let value = match self {
            Self::Float(value) => value,
            Self::Integer(value) => {
                let dropped = (1 << (value.unsigned_abs() | 1).ilog2().saturating_sub(f32::MANTISSA_DIGITS)) - 1;
                ((value | ((value & dropped) + dropped)) & !dropped) as f64
            }
        };
        let bits = value.to_bits();
        (f64::from_bits((bits | ((bits & BELOW_STICKY) + BELOW_STICKY)) & !BELOW_STICKY) as f32).canonical()
    }

    /// Rounds to a float dtype, once, as a cast would. Any other dtype must hold the value exactly.
    pub(crate) fn to_bits(self, dtype: DType) -> Result<u64> {
        let (lowest, highest) = dtype.range();
        Ok(match (dtype, self.whole()) {
            (DType::F16, _) => f16::from_f32(self.to_odd()).to_bits().into(),
            (DType::BF16, _) => bf16::from_f32(self.to_odd()).to_bits().into(),
            (DType::F32, _) => match self {
                Self::Integer(value) => (value as f32).to_bits().into(),
                Self::Float(value) => (value as f32).canonical().to_bits().into(),
            },
            (DType::F64, _) => self.to_f64().canonical().to_bits(),
            (_, Some(value)) if (lowest..=highest).contains(&value) => bits_of(&value.to_le_bytes()[..dtype.size()]),
            _ => bail!(DType, "{dtype} cannot hold {self} exactly"),
        })
    }
}

/// How a number becomes a scalar argument of a kernel. It depends on what the number meets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Conversion {
    /// As [`Literal::to_bits`] does.
    To(DType),
    /// To f32, for arithmetic in f16 or bf16. The number is first rounded to that dtype, unless it would overflow there.
    Operand(DType),
    /// The same for `mul` and `div`, where a number that would become zero or subnormal is not rounded either.
    Factor(DType),
    /// To f32 without that first rounding, for a parameter of a function of f16 or bf16.
    Parameter(DType),
    /// To the nearest value of an integer dtype, for a comparison. The number must be whole.
    Clamped(DType),
    /// To an i32: -1 if the number is below the range of an integer dtype, 1 if it is above, and otherwise 0.
    Side(DType),
}

impl Conversion {
    /// The dtype of the argument.
    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::To(dtype) | Self::Clamped(dtype) => dtype,
            Self::Operand(_) | Self::Factor(_) | Self::Parameter(_) => DType::F32,
            Self::Side(_) => DType::I32,
        }
    }

    pub(crate) fn apply(self, number: Literal) -> Result<u64> {
        let converted = match (self, number.whole()) {
            (Self::Operand(dtype) | Self::Factor(dtype), _) => {
                let bits = number.to_bits(dtype)?;
                let rounded = Literal::from_bits(bits, dtype);
                let is_tiny = bits & !(1 << (dtype.bits() - 1)) < 1 << dtype.fraction_bits().unwrap_or_default();
                if rounded.to_f64().is_infinite() || (is_tiny && self == Self::Factor(dtype)) {
                    number
                } else {
                    rounded
                }
            }
            (Self::Clamped(dtype), Some(whole)) => Literal::Integer(whole.clamp(dtype.range().0, dtype.range().1)),
            (Self::Side(dtype), whole) => {
                let side = whole.map(|whole| whole.cmp(&whole.clamp(dtype.range().0, dtype.range().1)) as i128);
                Literal::Integer(side.unwrap_or(0))
            }
            _ => number,
        };
        converted.to_bits(self.dtype())
    }
}

impl std::fmt::Display for Literal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
