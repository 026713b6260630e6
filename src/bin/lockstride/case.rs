//! Case files, and what can go wrong in a case.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Fatal;

/// A small program of calls on the public API.
#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    /// Each is interpreted in its turn, so that a malformed step fails only its own case.
    pub steps: Vec<Value>,
    #[serde(default)]
    pub show: Vec<String>,
}

/// Reads one case a line, or pretty-printed ones.
pub fn read(path: &Path) -> Result<Vec<Case>, Fatal> {
    let located = |why: &dyn std::fmt::Display| format!("{}: {why}", path.display());
    let file = std::fs::read(path).map_err(|why| located(&why))?;
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = file[..] {
        return Err(located(&"the file is UTF-16; save it as UTF-8").into());
    }
    let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
    let cases: Result<Vec<Case>, _> = serde_json::Deserializer::from_slice(text).into_iter().collect();
    let cases = cases.map_err(|why| {
        // Python's `json` writes these words bare, which JSON does not allow.
        let line = text.split(|&byte| byte == b'\n').nth(why.line().saturating_sub(1)).map(String::from_utf8_lossy);
        let is_bare = why.is_syntax() && line.is_some_and(|line| line.contains("NaN") || line.contains("Infinity"));
        located(&format_args!("{why}{}", if is_bare { r#"; write "nan", "inf" and "-inf" as strings"# } else { "" }))
    })?;
    if cases.is_empty() {
        return Err(located(&"the file holds no case").into());
    }
    Ok(cases)
}

/// Why a step failed.
#[derive(Serialize)]
pub struct Failure {
    pub kind: String,
    pub message: String,
}

impl Failure {
    /// The case itself is malformed.
    pub fn case(message: impl ToString) -> Self {
        Self { kind: "case".into(), message: message.to_string() }
    }
}

impl From<lockstride::Error> for Failure {
    fn from(error: lockstride::Error) -> Self {
        Self { kind: error.kind().to_string(), message: error.to_string() }
    }
}
