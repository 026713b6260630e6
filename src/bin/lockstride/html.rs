//! A conformance report as one page, with no script and nothing to fetch.

use lockstride::conformance::internal::{Finding, Report};

use crate::table::{conclusion, heading, plain, replay, seconds, verdict};

const TEMPLATE: &str = include_str!("report.html");

/// Names come from files and drivers, and stay text.
fn text(raw: &str) -> String {
    plain(raw).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn page(report: &Report) -> String {
    let state = match report.failures() {
        0 if report.suites.iter().flat_map(|suite| &suite.results[1..]).all(|cell| cell.passed == 0) => "skipped",
        0 => "passed",
        _ => "failed",
    };
    let mut body =
        format!("<p class=\"verdict {state}\">{}</p>\n<p>{}</p>\n", text(&conclusion(report)), text(&heading(report)));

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
        body += &format!("<td><code>{}</code>\n", suite.results[0].digest.as_deref().unwrap_or(""));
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
    body.extend((!findings.is_empty()).then(|| format!("<h2>Findings</h2>\n{findings}")));
    TEMPLATE.replace("<!-- report -->\n", &body)
}

fn finding_of(Finding { case, skipped, message, file }: &Finding, device: &str) -> String {
    let class = if *skipped { "skipped" } else { "failed" };
    let replay = file
        .as_ref()
        .map(|file| format!("<p>Replay: <code>{}</code></p>", text(&replay(file, device))))
        .unwrap_or_default();
    format!("<section class=\"{class}\"><h4>{}</h4><pre>{}</pre>{replay}</section>\n", text(case), text(message))
}
