//! `lockstride conform --merge`: reads the reports of many machines, and writes the table of what has been run.

use std::path::PathBuf;

use lockstride::conformance::internal::{Report, merge, released};

use crate::command::{Fatal, table::plain};

pub struct Merged {
    pub report: Report,
    pub markdown: String,
    /// The machines whose digests met no other machine's.
    pub alone: Vec<String>,
}

/// Each machine is named after its file.
pub fn read(paths: &[PathBuf]) -> Result<Merged, Fatal> {
    let named =
        |path: &PathBuf| Ok((path.file_stem().unwrap_or_default().to_string_lossy().into(), Report::read(path)?));
    let reports = paths.iter().map(named).collect::<Result<Vec<(String, _)>, Fatal>>()?;
    let ((merged, alone), release) = (merge(&reports), released().pop().expect("there is a release"));

    let mut table =
        String::from("| Kind | Device | Platform | Passed | Failed | Skipped | Digest of the frozen cases |\n");
    table += "|---|---|---|--:|--:|--:|---|\n";
    for (column, device) in merged.devices.iter().enumerate().skip(1) {
        let (number, id) = device.id.split_once('/').expect("a merged column is numbered");
        let report = &reports[number.parse::<usize>()? - 1].1;
        let Some(own) = report.devices.iter().position(|own| own.id == id) else { continue };
        let frozen =
            report.suites.iter().find(|suite| (&suite.name, suite.cases) == (&release.name, release.cases.len()));
        let digest = frozen.and_then(|suite| suite.results[own].digest.as_deref());
        let [passed, failed, skipped] = merged.totals(column).map(|count| count.to_string());
        let kind = device.kind.map_or("unknown", |kind| kind.label());
        let description = format!("{id} {}", report.devices[own].description);
        let cells = [kind, &description, &report.platform, &passed, &failed, &skipped, digest.unwrap_or("not all run")];
        table += &format!("| {} |\n", cells.map(text).join(" | "));
    }
    Ok(Merged { report: merged, markdown: table, alone: alone.into_iter().map(plain).collect() })
}

/// Escapes text for one cell of a Markdown table, since names come from files and drivers.
fn text(raw: &str) -> String {
    let escaped = |c: char| if "\\`*[<|&".contains(c) { format!("\\{c}") } else { c.into() };
    plain(raw).replace('\n', " ").chars().map(escaped).collect()
}
