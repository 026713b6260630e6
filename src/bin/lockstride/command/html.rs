//! Renders the report of `lockstride conform` as one HTML page, with no script and nothing to fetch.

use lockstride::conformance::internal::{Comparison, Finding, Report};

use crate::command::table::{agreement, conclusion, outcome, plain, replay, seconds, verdict};

const TEMPLATE: &str = include_str!("report.html");

/// Escapes text for HTML, since names come from files and drivers.
pub fn text(raw: &str) -> String {
    plain(raw).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn page(report: &Report) -> String {
    let verdicts = report.comparison.iter().map(outcome).chain([conclusion(report)]);
    let mut body: String =
        verdicts.map(|(class, verdict)| format!("<p class=\"verdict {class}\">{}</p>\n", text(&verdict))).collect();
    body += &format!("<p>{}</p>\n", text(&report.heading()));

    body += "<div class=\"wide\"><table>\n<tr><th>Suite<th>Cases";
    body.extend(report.devices.iter().map(|column| format!("<th>{}", text(&column.id))));
    body += "<th>Digest\n";
    let mut findings = String::new();
    for (row, suite) in report.suites.iter().enumerate() {
        body += &format!("<tr><th>{}<td>{}", text(&suite.name), suite.cases);
        for (column, cell) in suite.results.iter().enumerate() {
            let (class, mut label) = verdict(cell);
            if !cell.findings.is_empty() {
                label = format!("<a href=\"#at-{row}-{column}\">{label}</a>");
                findings +=
                    &format!("<h3 id=\"at-{row}-{column}\">{} on {}</h3>\n", text(&suite.name), text(&cell.device));
                findings.extend(cell.findings.iter().map(|finding| finding_of(finding, &cell.device)));
                let more = cell.failed + cell.skipped - cell.findings.len();
                findings.extend((more > 0).then(|| format!("<p>And {more} more.</p>\n")));
            }
            body += &format!("<td class=\"{class}\">{label}");
        }
        body += &format!("<td><code>{}</code>\n", text(suite.results[0].digest.as_deref().unwrap_or("")));
    }
    body += "<tr class=\"times\"><th>Seconds<td>";
    body.extend(seconds(report).map(|seconds| format!("<td>{seconds}")));

    body += "<td>\n</table></div>\n<h2>Devices</h2>\n<dl>\n";
    for column in &report.devices {
        let absence = column
            .unavailable
            .as_ref()
            .map(|why| format!(" <strong>Skipped:</strong> {}", text(why)))
            .unwrap_or_default();
        body += &format!("<dt>{}<dd>{}{absence}\n", text(&column.id), text(&column.description));
    }
    body += "</dl>\n";
    body.extend(report.comparison.iter().map(comparison_of));
    body.extend((!findings.is_empty()).then(|| format!("<h2>Findings</h2>\n{findings}")));
    TEMPLATE.replace("<!-- report -->\n", &body)
}

fn comparison_of(comparison: &Comparison) -> String {
    let devices =
        comparison.devices.iter().map(|column| format!("<dt>{}<dd>{}\n", text(&column.id), text(&column.description)));
    let suites = comparison.suites.iter().map(|suite| {
        let (class, word) = agreement(suite.agreement);
        format!("<tr><th>{}<td class=\"{class}\">{word}<td>{}\n", text(&suite.name), text(&suite.reason))
    });
    let (other, devices, suites): (_, String, String) = (text(&comparison.other), devices.collect(), suites.collect());
    format!(
        "<h2>Compared with</h2>\n<p>{other}</p>\n<dl>\n{devices}</dl>\n<div class=\"wide\"><table>\n{suites}</table></div>\n"
    )
}

fn finding_of(Finding { case, skipped, message, file, .. }: &Finding, device: &str) -> String {
    let class = if *skipped { "skipped" } else { "failed" };
    let replay = file
        .as_ref()
        .map(|file| format!("<p>Replay: <code>{}</code></p>", text(&replay(file, device))))
        .unwrap_or_default();
    format!("<section class=\"{class}\"><h4>{}</h4><pre>{}</pre>{replay}</section>\n", text(case), text(message))
}
