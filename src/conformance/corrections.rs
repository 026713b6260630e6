//! What numerics version 2 corrected, so that frozen cases and reports from version 1 can still be judged.

use serde::Deserialize;
use serde_json::Value;

use super::case::{Case, json};
use crate::base::{
    dtype::DType,
    literal::{Conversion, Literal},
};

/// The frozen cases whose results changed, as `scripts/list-corrections.py` wrote them.
const LISTED: &str = include_str!("../../releases/corrections-2.jsonl");

/// A frozen case's new digest. Its line also has each changed element's old, new and exact value.
#[derive(Deserialize)]
pub(super) struct Correction {
    pub name: String,
    pub digest: String,
}

pub(super) fn listed() -> Vec<Correction> {
    LISTED.lines().map(|line| serde_json::from_str(line).expect("the corrections are tested")).collect()
}

/// Whether a case has a step that version 2 computes in another way than version 1.
pub(super) fn may_change(case: &Case) -> bool {
    let has = |step: &Value, dtype: DType| step["dtype"] == dtype.name();
    let halves =
        || [DType::F16, DType::BF16].into_iter().filter(|&dtype| case.steps.iter().any(|step| has(step, dtype)));
    // Version 1 rounded every number to f32, and then to the dtype.
    let differs = |value: &Value, dtype: DType, conversion: Conversion| {
        json::number(value, dtype).is_ok_and(|number| {
            let old = Literal::Float(f64::from(number.to_f64() as f32)).to_bits(dtype);
            old.and_then(|bits| Literal::from_bits(bits, dtype).to_bits(conversion.dtype())).ok()
                != conversion.apply(number).ok()
        })
    };
    let converts_anew = |step: &Value, dtype| {
        let mut elements = step["data"].as_array().into_iter().flatten().chain([&step["low"], &step["high"]]);
        differs(&step["value"], dtype, Conversion::Factor(dtype))
            || elements.any(|element| differs(element, dtype, Conversion::To(dtype)))
    };
    case.steps.iter().any(|step| match step["op"].as_str() {
        Some("var" | "std" | "norm") => true,
        Some("to_dtype" | "load" | "arange") => halves().any(|dtype| has(step, dtype)),
        _ => halves().any(|dtype| converts_anew(step, dtype)),
    })
}
