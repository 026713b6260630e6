//! The case format of `docs/cases.md`: reading and writing case files, and the errors of a case. `lockstride run` and
//! the conformance matrix both run cases through `Scope`.

mod composites;
mod creation;
mod fields;
mod gradient;
mod indexing;
pub(super) mod json;
mod networks;
mod ops;
mod scope;
pub(super) mod shards;
mod sparse;
mod writes;

use std::{
    io::{self, Read, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    json::Data,
    scope::{Item, Scope},
};
use super::subject::Setting;
use crate::base::{
    error::{LONGEST_MESSAGE, shortened},
    file,
};

/// A small program of calls on the public API.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    /// The steps, as raw JSON. Each is parsed only when it runs, so that a malformed step fails only its own case.
    pub steps: Vec<Value>,
    #[serde(default)]
    pub show: Vec<String>,
    /// Lists of values that must have the same bits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) same: Vec<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) expect: Option<Value>,
    /// The digest that all of its dense values must have, as a report of this case alone gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) digest: Option<String>,
    /// For a saved failure, the setting in which it was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setting: Option<Setting>,
    /// Whether the case is too large for the reference and for further settings, so that its `expect` alone judges it.
    #[serde(rename = "huge", default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_huge: bool,
    /// Whether one variant of each kernel is enough, as for a case about arithmetic. A software driver then need not
    /// compile a GPU's kernels for it too.
    #[serde(skip)]
    pub(super) needs_one_variant: bool,
    /// Whether it is the library's own, which the reference must be able to run.
    #[serde(skip)]
    pub(super) is_built_in: bool,
    /// Unknown fields. They are kept to be reported, because a misspelt `expect` would check nothing.
    #[serde(flatten)]
    pub(super) other: serde_json::Map<String, Value>,
}

impl Case {
    /// The op that it tests, which is the first part of its name.
    pub(super) fn op(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    /// Has the case also run with its operands in `count` shards.
    pub fn add_shards(&mut self, count: std::num::NonZeroU8) {
        self.setting.get_or_insert_default().shards = Some(count);
    }

    /// Writes the case with one step per line, and with absolute paths, so that the file works from any folder.
    pub fn write(&self, folder: &Path, out: &mut impl Write) -> io::Result<()> {
        let step = |step: &Value| {
            let mut step = step.clone();
            if let Some(path) = step["path"].as_str() {
                step["path"] = std::path::absolute(folder.join(path))?.to_string_lossy().into();
            }
            Ok(step.to_string())
        };
        let steps = self.steps.iter().map(step).collect::<io::Result<Vec<_>>>()?.join(",\n  ");
        let rest = serde_json::to_string(&Self { steps: Vec::new(), ..self.clone() })?;
        writeln!(out, "{}", rest.replacen(r#""steps":[],"#, &format!("\n \"steps\":[\n  {steps}],\n "), 1))
    }
}

/// A JSON file's bytes, without a byte-order mark.
pub(super) fn read_text(path: &Path) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file::text(file).read_to_end(&mut text));
    read.map(|_| text).map_err(|why| why.to_string())
}

/// Reads one case a line, or pretty-printed ones.
pub fn read(path: &Path) -> Result<Vec<Case>, String> {
    let located = |why: &dyn std::fmt::Display| format!("{}: {why}", path.display());
    let text = &read_text(path).map_err(|why| located(&why))?[..];
    let cases: Result<Vec<Case>, _> = serde_json::Deserializer::from_slice(text).into_iter().collect();
    let cases = cases.map_err(|why| {
        // Python's `json` writes these words bare, which JSON does not allow.
        let line = text.split(|&byte| byte == b'\n').nth(why.line().saturating_sub(1)).map(String::from_utf8_lossy);
        let is_bare = why.is_syntax() && line.is_some_and(|line| line.contains("NaN") || line.contains("Infinity"));
        located(&format_args!("{why}{}", if is_bare { r#"; write "nan", "inf" and "-inf" as strings"# } else { "" }))
    })?;
    if cases.is_empty() {
        return Err(located(&"the file holds no case"));
    }
    Ok(cases)
}

/// A failure with the index of its step. Showing the values counts as one step past the last.
#[derive(Serialize)]
pub struct Located {
    pub step: usize,
    #[serde(flatten)]
    pub failure: Failure,
}

/// Why a step failed.
#[derive(Clone, Serialize)]
pub struct Failure {
    pub kind: String,
    pub message: String,
}

impl Failure {
    /// The case itself is malformed.
    pub(super) fn case(message: impl std::fmt::Display) -> Self {
        Self { kind: "case".into(), message: shortened(message, LONGEST_MESSAGE) }
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self { kind: error.kind().to_string(), message: error.to_string() }
    }
}
