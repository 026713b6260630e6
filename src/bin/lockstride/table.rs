//! A conformance report as text.

use std::io::{self, Write};

use lockstride::conformance::internal::{Agreement, Cell, Finding, Report};

/// How many findings of one suite on one device are printed. The JSON and the page have more.
const SHOWN: usize = 3;

/// Names come from files and drivers, and must not steer the terminal.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A word for the whole cell, and its text.
pub fn verdict(cell: &Cell) -> (&'static str, String) {
    match *cell {
        Cell { failed: failed @ 1.., .. } => ("failed", format!("{failed} FAILED")),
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

pub fn heading(report: &Report) -> String {
    let Report { lockstride, numerics, platform, seed, deep, .. } = report;
    format!(
        "lockstride {lockstride}, numerics version {numerics}, {platform}, seed {seed}{}",
        if *deep { ", deep" } else { "" }
    )
}

pub fn conclusion(report: &Report) -> String {
    let on_devices = || report.suites.iter().flat_map(|suite| &suite.results[1..]);
    let (passed, skipped) =
        on_devices().fold((0, 0), |(passed, skipped), cell| (passed + cell.passed, skipped + cell.skipped));
    let present: Vec<_> = report.devices[1..].iter().filter(|column| column.unavailable.is_none()).collect();
    let verdict = match (report.failures(), &present[..]) {
        (1.., _) => "FAILED.".into(),
        _ if passed == 0 => "Nothing was checked on any device.".into(),
        (_, [only]) => {
            format!("Only one device ran, {}. It has the reference's bits, but no two devices were compared.", only.id)
        }
        (_, all) => format!("The {} devices have the reference's bits.", all.len()),
    };
    format!("{verdict} {passed} passed, {} failed, {skipped} skipped.", report.failures())
}

pub fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}\n", heading(report))?;
    for column in &report.devices {
        let absence = column.unavailable.as_ref().map(|why| format!(" skipped: {why}")).unwrap_or_default();
        writeln!(out, "{:<10} {}", column.id, plain((column.description.clone() + &absence).trim_start()))?;
    }

    let line = |name: &str, cases: String, cells: &mut dyn Iterator<Item = String>| {
        [plain(name), cases].into_iter().chain(cells).collect()
    };
    let mut lines: Vec<Vec<String>> =
        vec![line("suite", "cases".into(), &mut report.devices.iter().map(|column| column.id.clone()))];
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
        // A format's width is at most 65,535, and a name's is not.
        writeln!(out, "{}{}{cells}", line[0], " ".repeat(widths[0] - line[0].chars().count()))?;
    }

    for cell in report.suites.iter().flat_map(|suite| &suite.results) {
        for Finding { case, skipped, message, file } in cell.findings.iter().take(SHOWN) {
            let (word, message) = (if *skipped { "skipped" } else { "FAILED" }, plain(message).replace('\n', "\n    "));
            writeln!(out, "\n{word} on {}: {}\n    {message}", cell.device, plain(case))?;
            file.iter().try_for_each(|file| writeln!(out, "    replay: {}", plain(&replay(file, &cell.device))))?;
        }
    }
    writeln!(out, "\n{}", conclusion(report))
}

pub fn replay(file: &str, device: &str) -> String {
    match device.split_once(':') {
        Some((backend, index)) => format!("lockstride run {file} --backend {backend} --device {index}"),
        None => format!("lockstride conform {file}"),
    }
}

pub fn print_comparison(other: &Report, agreements: &[(&str, Agreement)], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "\nCompared with {}:", plain(&heading(other)))?;
    for column in other.devices.iter().skip(1).filter(|column| column.unavailable.is_none()) {
        writeln!(out, "{}", plain(&format!("{:<10} {}", column.id, column.description)))?;
    }
    writeln!(out)?;
    let mut counts = [0; 3];
    for (suite, agreement) in agreements {
        let (kind, text) = match agreement {
            Agreement::Same => (0, "the same".into()),
            Agreement::Different(why) => (1, format!("DIFFERENT: {why}")),
            Agreement::Unknown(why) => (2, format!("cannot be compared: {why}")),
        };
        counts[kind] += 1;
        writeln!(out, "{}", plain(&format!("{suite:<12} {text}")))?;
    }
    match counts {
        [_, different, _] if different > 0 => writeln!(out, "\nThe machines DIFFER."),
        [0, ..] => writeln!(out, "\nThe reports cannot be compared."),
        [same, _, unknown] => writeln!(out, "\nThe machines agree on {same} of {} suites.", same + unknown),
    }
}
