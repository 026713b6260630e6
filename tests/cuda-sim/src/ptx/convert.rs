//! What `cvt` computes.

use super::{
    Function,
    Type::{self, BF16, F16, F32, F64, Signed, Unsigned},
    float::{double, single},
};

pub(super) fn function(modifiers: &[&str], to: Type, from: Type) -> Option<Function> {
    // Exact, except from f64 to f32, which rounds to nearest.
    let float = move |value: f64| if to == F32 { single(value as f32) } else { double(value, &[value]) };
    let half = move |value: f32| match to {
        _ if value.is_nan() => 0x7fff,
        F16 => half::f16::from_f32(value).to_bits(),
        _ => half::bf16::from_f32(value).to_bits(),
    };
    Some(match (modifiers, to, from) {
        // A register wider than the type gets the type's own extension.
        ([], Unsigned(_) | Signed(_), Unsigned(_) | Signed(_)) => {
            Box::new(move |[a, ..]| to.integer(from.integer(a) as u64) as u64)
        }
        (["rn"], F32, Unsigned(_) | Signed(_)) => Box::new(move |[a, ..]| single(from.integer(a) as f32)),
        (["rn"], F64, Unsigned(_) | Signed(_)) => Box::new(move |[a, ..]| (from.integer(a) as f64).to_bits()),
        ([], F32, F16 | BF16) | ([], F64, F32) | (["rn"], F32, F64) => Box::new(move |[a, ..]| float(from.float(a))),
        (["rn"], F16 | BF16, F32) => Box::new(move |[a, ..]| half(f32::from_bits(a as u32)).into()),
        ([mode], F32 | F64, _) if to == from => {
            let round = rounding(mode)?;
            Box::new(move |[a, ..]| float(round(from.float(a))))
        }
        ([mode], Unsigned(bits) | Signed(bits), F32 | F64) => {
            let round = rounding(mode)?;
            let lowest = if to == Signed(bits) { -1i128 << (bits - 1) } else { 0 };
            // Values saturate. NaN gives 0, or the top bit alone if either side has 64 bits.
            let nan = if from == F64 || bits == 64 { 1 << (bits - 1) } else { 0 };
            Box::new(move |[a, ..]| match from.float(a) {
                value if value.is_nan() => nan,
                value => (round(value) as i128).clamp(lowest, lowest + (1 << bits) - 1) as u64,
            })
        }
        _ => return None,
    })
}

fn rounding(mode: &str) -> Option<fn(f64) -> f64> {
    match mode {
        "rni" => Some(f64::round_ties_even),
        "rzi" => Some(f64::trunc),
        "rmi" => Some(f64::floor),
        "rpi" => Some(f64::ceil),
        _ => None,
    }
}
