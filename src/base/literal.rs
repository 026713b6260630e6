//! A number that has no dtype yet, and the bits that it gets in one.

use half::{bf16, f16};

use crate::base::{
    dtype::DType,
    error::{Result, bail},
    numerics::Number,
};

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
            _ => Self::Integer(dtype.integer(bits).into()),
        }
    }

    pub(crate) fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// Rounds to a float dtype as a cast would. Any other dtype must hold the value exactly.
    pub(crate) fn to_bits(self, dtype: DType) -> Result<u64> {
        let (single, whole) = match self {
            Self::Integer(value) => (value as f32, Some(value)),
            Self::Float(value) => ((value as f32).canonical(), (value.fract() == 0.0).then_some(value as i128)),
        };
        let (lowest, highest) = dtype.range();
        Ok(match (dtype, whole) {
            (DType::F16, _) => f16::from_f32(single).to_bits().into(),
            (DType::BF16, _) => bf16::from_f32(single).to_bits().into(),
            (DType::F32, _) => single.to_bits().into(),
            (DType::F64, _) => self.to_f64().canonical().to_bits(),
            (_, Some(value)) if (lowest..=highest).contains(&value) => bits_of(&value.to_le_bytes()[..dtype.size()]),
            _ => bail!(DType, "{dtype} cannot hold {self} exactly"),
        })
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
