//! What the floating-point instructions compute, with NVIDIA's NaNs.
//!
//! Only forms that round to nearest are known. An approximate or flushing form is refused, and so is
//! an `add` or `mul` with no rounding mode, which ptxas may fuse.

use std::cmp::Ordering;

use super::{Function, Type};

/// An f32 result that is NaN has these bits, whatever the operands were.
pub(super) fn single(result: f32) -> u64 {
    if result.is_nan() { 0x7fff_ffff } else { result.to_bits().into() }
}

/// An f64 result that is NaN keeps the payload of an operand, if one is NaN.
pub(super) fn double(result: f64, operands: &[f64]) -> u64 {
    const QUIET: u64 = 1 << 51;
    if !result.is_nan() {
        return result.to_bits();
    }
    operands.iter().find(|operand| operand.is_nan()).map_or(0xfff8 << 48, |nan| nan.to_bits() | QUIET)
}

pub(super) fn function(name: &[&str], ty: Type) -> Option<Function> {
    // Writes one expression for both precisions.
    macro_rules! rounded {
        (|$($operand:ident),+| $result:expr) => {
            match ty {
                Type::F32 => Box::new(|[$($operand,)+ ..]: [u64; 4]| {
                    $(let $operand = f32::from_bits($operand as u32);)+
                    single($result)
                }),
                Type::F64 => Box::new(|[$($operand,)+ ..]: [u64; 4]| {
                    $(let $operand = f64::from_bits($operand);)+
                    double($result, &[$($operand),+])
                }),
                _ => return None,
            }
        };
    }
    Some(match name {
        ["add", "rn"] => rounded!(|a, b| a + b),
        ["sub", "rn"] => rounded!(|a, b| a - b),
        ["mul", "rn"] => rounded!(|a, b| a * b),
        ["div", "rn"] => rounded!(|a, b| a / b),
        ["rcp", "rn"] => rounded!(|a| 1.0 / a),
        ["sqrt", "rn"] => rounded!(|a| a.sqrt()),
        ["fma", "rn"] => rounded!(|a, b, c| a.mul_add(b, c)),
        ["neg"] => rounded!(|a| -a),
        ["abs"] => rounded!(|a| a.abs()),
        // A NaN operand is ignored, and -0 is less than +0.
        ["min"] => rounded!(|a, b| if b.is_nan() || (!a.is_nan() && a.total_cmp(&b).is_le()) { a } else { b }),
        ["max"] => rounded!(|a, b| if b.is_nan() || (!a.is_nan() && a.total_cmp(&b).is_ge()) { a } else { b }),
        ["setp", comparison] => {
            let (ordered, if_nan) =
                comparison.strip_suffix('u').map_or((*comparison, false), |ordered| (ordered, true));
            let (holds, if_nan): (fn(Ordering) -> bool, _) = match ordered {
                "eq" => (Ordering::is_eq, if_nan),
                "ne" => (Ordering::is_ne, if_nan),
                "lt" => (Ordering::is_lt, if_nan),
                "le" => (Ordering::is_le, if_nan),
                "gt" => (Ordering::is_gt, if_nan),
                "ge" => (Ordering::is_ge, if_nan),
                "num" => (|_| true, false),
                "nan" => (|_| false, true),
                _ => return None,
            };
            Box::new(move |[a, b, ..]| ty.float(a).partial_cmp(&ty.float(b)).map_or(if_nan, holds).into())
        }
        _ => return None,
    })
}
