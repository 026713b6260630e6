//! Prints the report of `lockstride conform` as text. The HTML page shares its wording.

use std::io::{self, Write};

use lockstride::conformance::internal::{Agreement, Cell, Comparison, Finding, Report};

/// How many findings of one suite on one device are printed. The JSON and the page have more.
const SHOWN: usize = 3;

/// Escapes control characters, since names come from files and drivers and must not control the terminal.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A cell's status, which is its CSS class, and its text.
pub fn verdict(cell: &Cell) -> (&'static str, String) {
    match *cell {
        Cell { failed: failed @ 1.., .. } => ("failed", format!("{failed} FAILED")),
        Cell { passed: 0, skipped: 0, .. } => ("absent", "-".into()),
        Cell { skipped: 0, .. } => ("passed", "ok".into()),
        Cell { passed: 0, .. } => ("skipped", "skipped".into()),
        Cell { passed, skipped, .. } => ("skipped", format!("{passed} ok, {skipped} skipped")),
    }
}

/// Each column's time, summed over the threads.
pub fn seconds(report: &Report) -> impl Iterator<Item = String> {
    (0..report.devices.len())
        .map(|column| format!("{:.1}", report.suites.iter().map(|suite| suite.results[column].seconds).sum::<f64>()))
}

/// The whole report's status, which is its CSS class, and its summary.
pub fn conclusion(report: &Report) -> (&'static str, String) {
    let devices: Vec<_> =
        (1..report.devices.len()).map(|column| (&report.devices[column], report.totals(column))).collect();
    let [passed, failed, skipped] = [0, 1, 2].map(|at| devices.iter().map(|(_, totals)| totals[at]).sum::<usize>());
    let checked: Vec<_> =
        devices.iter().filter(|(_, [passed, ..])| *passed > 0).map(|(column, _)| &column.id[..]).collect();
    let gaps = devices.iter().filter(|(column, [.., skipped])| column.unavailable.is_none() && *skipped > 0);
    let gaps: String =
        gaps.map(|(column, [.., skipped])| format!(" {} skipped {skipped} of the cases.", column.id)).collect();
    let (word, verdict) = match checked[..] {
        _ if report.totals(0)[1] > 0 => ("failed", "FAILED, on the reference too.".into()),
        _ if failed > 0 => ("failed", "FAILED.".into()),
        [] => ("skipped", "Nothing was checked on any device.".into()),
        [only] => (
            "passed",
            format!("Only one device ran, {only}. It has the reference's bits, but no two devices were compared."),
        ),
        _ => ("passed", format!("{} have the reference's bits.", checked.join(", "))),
    };
    let word = if word == "passed" && !gaps.is_empty() { "skipped" } else { word };
    (word, format!("{verdict}{gaps} {passed} passed, {failed} failed, {skipped} skipped."))
}

pub fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}\n", report.heading())?;
    for column in &report.devices {
        let absence = column.unavailable.as_ref().map(|why| format!(" skipped: {why}")).unwrap_or_default();
        writeln!(out, "{:<10} {}", plain(&column.id), plain((column.description.clone() + &absence).trim_start()))?;
    }

    let line = |name: &str, cases: String, cells: &mut dyn Iterator<Item = String>| {
        [plain(name), cases].into_iter().chain(cells).collect()
    };
    let mut lines: Vec<Vec<String>> =
        vec![line("suite", "cases".into(), &mut report.devices.iter().map(|column| plain(&column.id)))];
    lines.extend(report.suites.iter().map(|suite| {
        line(&suite.name, suite.cases.to_string(), &mut suite.results.iter().map(|cell| verdict(cell).1))
    }));
    lines.push(line("seconds", String::new(), &mut seconds(report)));
    let widths: Vec<_> =
        (0..lines[0].len()).map(|at| lines.iter().map(|line| line[at].chars().count()).fold(0, usize::max)).collect();
    writeln!(out)?;
    for line in lines {
        let cells: String =
            line[1..].iter().zip(&widths[1..]).map(|(cell, width)| format!("  {cell:>width$}")).collect();
        // Pad by hand, since a name may be longer than the 65,535 that a format's width allows.
        writeln!(out, "{}{}{cells}", line[0], " ".repeat(widths[0] - line[0].chars().count()))?;
    }

    for cell in report.suites.iter().flat_map(|suite| &suite.results) {
        for Finding { case, skipped, message, file, .. } in cell.findings.iter().take(SHOWN) {
            let (word, message) = (if *skipped { "skipped" } else { "FAILED" }, plain(message).replace('\n', "\n    "));
            writeln!(out, "\n{word} on {}: {}\n    {message}", plain(&cell.device), plain(case))?;
            file.iter().try_for_each(|file| writeln!(out, "    replay: {}", plain(&replay(file, &cell.device))))?;
        }
    }
    writeln!(out, "\n{}", plain(&conclusion(report).1))?;
    report.comparison.iter().try_for_each(|comparison| print_comparison(comparison, out))
}

pub fn replay(file: &str, device: &str) -> String {
    format!("lockstride conform {file} --device {}", if device == "reference" { "cpu" } else { device })
}

/// An agreement's CSS class, and its text.
pub fn agreement(agreement: Agreement) -> (&'static str, &'static str) {
    match agreement {
        Agreement::Same => ("passed", "the same"),
        Agreement::Different => ("failed", "DIFFERENT"),
        Agreement::Unknown => ("skipped", "cannot be compared"),
    }
}

/// The whole comparison's CSS class, and its summary.
pub fn outcome(comparison: &Comparison) -> (&'static str, String) {
    match (comparison.count(Agreement::Same), comparison.count(Agreement::Different)) {
        (_, 1..) => ("failed", "The machines DIFFER.".into()),
        (0, _) => ("skipped", "The reports cannot be compared.".into()),
        (same, _) => ("passed", format!("The machines agree on {same} of {} suites.", comparison.suites.len())),
    }
}

fn print_comparison(comparison: &Comparison, out: &mut impl Write) -> io::Result<()> {
    let devices = comparison.devices.iter().map(|column| format!("{:<10} {}\n", column.id, column.description));
    let suites = comparison
        .suites
        .iter()
        .map(|suite| format!("{:<12} {}: {}\n", suite.name, agreement(suite.agreement).1, suite.reason));
    let (devices, suites): (String, String) = (devices.collect(), suites.collect());
    writeln!(
        out,
        "{}",
        plain(&format!("\nCompared with {}:\n{devices}\n{suites}\n{}", comparison.other, outcome(comparison).1))
    )
}
