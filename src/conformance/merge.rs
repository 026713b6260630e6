//! Merges the reports of many machines into one matrix, and compares their digests.

use std::collections::HashMap;

use super::report::{Cell, Column, Finding, Report, Row};

/// One report with a column for each device that ran in any of `reports`, which come with the names of their machines. Real
/// devices come first.
///
/// Suites share a row if they have the same cases and numerics version. A device fails there if its digest is not the row's
/// first. The names of the machines whose digests met no other machine's are returned too.
pub fn merge(reports: &[(String, Report)]) -> (Report, Vec<&str>) {
    let mut columns: Vec<_> = (reports.iter().enumerate())
        .flat_map(|(at, (_, report))| (1..report.devices.len()).map(move |column| (at, column)))
        .filter(|&(at, column)| reports[at].1.devices[column].unavailable.is_none())
        .collect();
    columns.sort_by_key(|&(at, column)| reports[at].1.devices[column].kind);
    let described = |&(at, column): &(usize, usize)| {
        let (machine, Report { platform, devices, .. }) = &reports[at];
        let Column { id, description, kind, .. } = &devices[column];
        let label = kind.map_or("unknown", |kind| kind.label());
        let description = format!("{label}: {description}, on {platform} ({machine})");
        Column { id: format!("{}/{id}", at + 1), description, kind: *kind, unavailable: None }
    };
    let devices: Vec<_> = reports[0].1.devices[..1].iter().cloned().chain(columns.iter().map(described)).collect();

    let (mut keys, mut rows) = (Vec::new(), Vec::<Row>::new());
    // For each row, its first digest and the report that has it.
    let (mut standards, mut was_compared) = (HashMap::new(), vec![false; reports.len()]);
    for (at, (machine, report)) in reports.iter().enumerate() {
        for suite in &report.suites {
            // Each run of the fuzzer has programs of its own, and no fingerprint.
            let key = (&suite.name, &suite.fingerprint, report.numerics, suite.fingerprint.is_empty().then_some(at));
            let number = keys.iter().position(|known| *known == key).unwrap_or_else(|| {
                let blank = devices[1..].iter().map(|column| Cell { device: column.id.clone(), ..Cell::default() });
                let results = suite.results[..1].iter().cloned().chain(blank).collect();
                let is_taken = keys.iter().any(|known: &(&String, _, _, _)| *known.0 == suite.name);
                let name = if is_taken { format!("{} (as on {machine})", suite.name) } else { suite.name.clone() };
                keys.push(key);
                rows.push(Row { name, results, ops: Vec::new(), ..suite.clone() });
                rows.len() - 1
            });
            let row = &mut rows[number];
            if suite.results[0].failed > 0 {
                row.results[0] = suite.results[0].clone();
            }
            for (merged, &(_, column)) in (1..).zip(&columns).filter(|(_, (report, _))| *report == at) {
                let mut cell = Cell { device: devices[merged].id.clone(), ..suite.results[column].clone() };
                if let (Some(digest), 0) = (&suite.results[column].digest, cell.failed) {
                    let &mut (standard, first) = standards.entry(number).or_insert((digest, at));
                    if first != at {
                        (was_compared[first], was_compared[at]) = (true, true);
                    }
                    if digest != standard {
                        let message = format!(
                            "its results have the digest {digest}, and those of {} {standard}",
                            reports[first].0
                        );
                        (cell.passed, cell.failed, cell.findings) =
                            (0, cell.passed.max(1), vec![Finding::new("*", message)]);
                    }
                }
                row.results[merged] = cell;
            }
        }
    }
    // A failure's file is on its own machine.
    rows.iter_mut()
        .flat_map(|row| &mut row.results)
        .flat_map(|cell| &mut cell.findings)
        .for_each(|found| found.file = None);
    let alone = reports.iter().zip(was_compared).filter(|(_, was_compared)| !was_compared);
    (
        Report::new(format!("{} reports", reports.len()), devices, rows),
        alone.map(|((machine, _), _)| &machine[..]).collect(),
    )
}
