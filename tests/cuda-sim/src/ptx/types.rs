//! PTX's fundamental types.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    /// Also stands for untyped bits, and for a predicate as one bit.
    Unsigned(u32),
    Signed(u32),
    F16,
    BF16,
    F32,
    F64,
}

impl Type {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let bits = || name[1..].parse().ok().filter(|bits| matches!(bits, 8 | 16 | 32 | 64));
        Some(match name {
            "pred" => Self::Unsigned(1),
            "f16" => Self::F16,
            "bf16" => Self::BF16,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ if name.starts_with(['u', 'b']) => Self::Unsigned(bits()?),
            _ if name.starts_with('s') => Self::Signed(bits()?),
            _ => return None,
        })
    }

    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Unsigned(bits) | Self::Signed(bits) => bits,
            Self::F16 | Self::BF16 => 16,
            Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    pub(super) fn is_float(self) -> bool {
        !matches!(self, Self::Unsigned(_) | Self::Signed(_))
    }

    /// The integer in the low bits of a slot.
    pub(crate) fn integer(self, slot: u64) -> i128 {
        let spare = 64 - self.bits();
        match self {
            Self::Signed(_) => ((slot << spare) as i64 >> spare).into(),
            _ => (slot << spare >> spare).into(),
        }
    }

    /// The float in the low bits of a slot, widened exactly.
    pub(super) fn float(self, slot: u64) -> f64 {
        match self {
            Self::F16 => half::f16::from_bits(slot as u16).into(),
            Self::BF16 => half::bf16::from_bits(slot as u16).into(),
            Self::F32 => f32::from_bits(slot as u32).into(),
            _ => f64::from_bits(slot),
        }
    }
}
