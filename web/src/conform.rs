//! Runs the conformance matrix, one device after the other, so that the CPU's results show while the GPU still opens.

use lockstride::{
    Device,
    conformance::internal::{Case, Finding, Matrix, Report, Row, Suite, quick, released},
};
use serde_json::json;
use wasm_bindgen::prelude::*;

use crate::{BACKENDS, reason, tell};

/// Runs the quick cases or else all frozen ones, and gives the report. `browser` becomes part of its platform.
#[wasm_bindgen]
pub async fn conform(is_quick: bool, browser: String) -> Result<String, JsError> {
    let suites = if is_quick { quick(0) } else { released() };
    let sizes: Vec<_> = suites.iter().map(|suite| json!({"name": suite.name, "cases": suite.cases.len()})).collect();
    tell(&json!({"type": "suites", "suites": sizes}));

    let (mut columns, mut rows) = (Matrix::new(1, None).columns().to_vec(), Vec::<Row>::new());
    for backend in BACKENDS {
        let mut matrix = Matrix::new(1, None);
        match Device::new_async(backend).await {
            Ok(device) => matrix.add_open(&device),
            Err(why) => matrix.add_absent(backend.to_string(), String::new(), reason(&why)),
        }
        let column = matrix.columns()[1].clone();
        for (at, suite) in suites.iter().enumerate() {
            let progress = |case: &Case, findings: &[Option<&Finding>]| {
                if column.unavailable.is_none() {
                    // A frozen digest that the reference misses is a failure too.
                    tell_of(case, suite, &backend.to_string(), findings[1].or(findings[0]));
                }
            };
            let row = matrix.run_async(suite, progress).await;
            match rows.get_mut(at) {
                Some(earlier) => earlier.join(row),
                None => rows.push(row),
            }
        }
        columns.push(column);
    }
    let report = Report { quick: is_quick, ..Report::new(format!("wasm32 {browser}"), columns, rows) };
    Ok(serde_json::to_string_pretty(&report)? + "\n")
}

fn tell_of(case: &Case, suite: &Suite, backend: &str, finding: Option<&Finding>) {
    let finding = finding.map(|finding| {
        let (mut failing, mut file) = (case.clone(), Vec::new());
        failing.setting = Some(finding.setting);
        failing.write(&suite.folder, &mut file).expect("a built-in case names no file");
        json!({"skipped": finding.skipped, "message": finding.message, "file": String::from_utf8_lossy(&file)})
    });
    tell(&json!({"type": "case", "suite": suite.name, "backend": backend, "name": case.name, "finding": finding}));
}
