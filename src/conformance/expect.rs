//! Checks a case's own claims against a run: its `expect`, its lists of values that are the `same`, and its `digest`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{
    case::{Case, json},
    digests,
    observe::{Observation, Value},
};
use crate::base::literal::Literal;

/// A line of `lockstride run`, with only the fields to be checked. Unknown fields are refused, since a misspelt one
/// would check nothing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expect {
    #[serde(default)]
    values: BTreeMap<String, Expected>,
    error: Option<ExpectedError>,
    #[serde(rename = "name")]
    _name: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExpectedError {
    step: Option<usize>,
    kind: Option<String>,
    /// Ignored, since the wording of messages may change.
    #[serde(rename = "message")]
    _message: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    dtype: Option<String>,
    shape: Option<Vec<usize>>,
    strides: Option<Vec<isize>>,
    offset: Option<usize>,
    contiguous: Option<bool>,
    storage: Option<String>,
    data: Option<Vec<Json>>,
    atol: Option<f64>,
    rtol: Option<f64>,
}

/// The first of the case's own claims that does not hold.
pub(super) fn unmet(case: &Case, found: &Observation) -> Option<String> {
    if let Some(field) = case.other.keys().find(|&field| field != "comment") {
        return Some(format!("a case has no field {field:?}; `comment` takes any remark"));
    }
    let expect = match case.expect.as_ref().map(Expect::deserialize).transpose() {
        Ok(expect) => expect,
        Err(why) => return Some(format!("the field `expect` is malformed: {why}")),
    };
    let error = expect.as_ref().and_then(|expect| expect.error.as_ref());
    let ends_rightly = match (found.ending(), error) {
        // A case that could not be run proves nothing by failing alike everywhere.
        (Some((_, kind @ ("case" | "io"))), _) if error.is_none_or(|error| error.kind.as_deref() != Some(kind)) => {
            false
        }
        (Some((step, kind)), Some(error)) => {
            error.step.is_none_or(|want| want == step) && error.kind.as_ref().is_none_or(|want| want == kind)
        }
        (ending, error) => ending.is_none() && error.is_none(),
    };
    if !ends_rightly {
        let wanted = error.and(case.expect.as_ref()).map(|expect| format!("the error {}", expect["error"]));
        return Some(format!(
            "{}, and {} was expected",
            found.describe_ending(),
            wanted.as_deref().unwrap_or("no error")
        ));
    }

    let value = |name: &str| found.value(name).ok_or_else(|| format!("there is no dense value `{name}`"));
    let mut named = case.same.iter().flatten().chain(case.show.iter().filter(|_| error.is_none()));
    if let Some(missing) = named.find_map(|name| value(name).err()) {
        return Some(missing);
    }
    let expected = expect
        .iter()
        .flat_map(|expect| &expect.values)
        .map(|(name, want)| Ok(want.unmet(value(name)?).map(|why| format!("`{name}` is not as expected: {why}"))));
    let same = case.same.iter().flat_map(|names| names.windows(2)).map(|pair| {
        let difference = value(&pair[1])?.snapshot.differs_in_value(&value(&pair[0])?.snapshot);
        Ok(difference.map(|why| format!("`{}` is not the same as `{}`: {why}", pair[1], pair[0])))
    });
    expected.chain(same).find_map(|unmet: Result<_, String>| unmet.unwrap_or_else(Some)).or_else(|| {
        let (want, got) = (case.digest.as_ref()?, digests::joined([found.digest()].into_iter()));
        (got != *want).then(|| format!("its values have the digest {got}, not {want}"))
    })
}

impl Expected {
    fn unmet(&self, Value { owner, snapshot, .. }: &Value) -> Option<String> {
        fn field<T: PartialEq + std::fmt::Debug>(name: &str, got: T, want: Option<T>) -> Option<String> {
            want.filter(|want| *want != got).map(|want| format!("`{name}` is {got:?}, not {want:?}"))
        }
        let (dtype, layout) = (snapshot.dtype, &snapshot.layout);
        let telling = |strides: &[isize]| -> Vec<_> {
            (0..)
                .zip(strides)
                .map(|(dim, &stride)| if layout.shape().get(dim).is_none_or(|&size| size > 1) { stride } else { 0 })
                .collect()
        };
        let wrong = field("dtype", dtype.name(), self.dtype.as_deref())
            .or_else(|| field("shape", layout.shape(), self.shape.as_deref()))
            .or_else(|| field("strides", telling(layout.strides()), self.strides.as_deref().map(telling)))
            .or_else(|| field("offset", layout.offset(), self.offset))
            .or_else(|| field("contiguous", layout.is_contiguous(), self.contiguous))
            .or_else(|| field("storage", owner, self.storage.as_ref()))
            .or_else(|| field("the length of data", layout.numel(), self.data.as_ref().map(Vec::len)));
        wrong.or_else(|| {
            snapshot.elements().zip(self.data.as_ref()?).enumerate().find_map(|(number, (got, text))| {
                let want = match json::bits(text, dtype) {
                    Ok(bits) => bits,
                    Err(why) => return Some(why.message),
                };
                let [a, b] = [got, want].map(|bits| Literal::from_bits(bits, dtype).to_f64());
                let is_tolerant = self.atol.or(self.rtol).is_some() && b.is_finite();
                let is_close =
                    is_tolerant && (a - b).abs() <= self.atol.unwrap_or(0.0) + self.rtol.unwrap_or(0.0) * b.abs();
                (got != want && !is_close && !(text == "nan" && a.is_nan()))
                    .then(|| snapshot.wrong_element(number, got, want))
            })
        })
    }
}

/// An `expect` that records what was found: the error, or else the named value if it is short.
pub(super) fn recorded(found: &Observation, name: Option<&str>) -> Json {
    if let Some((step, kind)) = found.ending() {
        return json!({"error": {"step": step, "kind": kind}});
    }
    let shown = name.and_then(|name| found.value(name)).filter(|value| value.snapshot.layout.numel() <= 256);
    let values = shown.map(|Value { name, snapshot, .. }| {
        let data: Vec<_> = snapshot.elements().map(|bits| json::exactly(bits, snapshot.dtype)).collect();
        (name.clone(), json!({"dtype": snapshot.dtype.name(), "shape": snapshot.layout.shape(), "data": data}))
    });
    json!({"values": serde_json::Map::from_iter(values)})
}
