//! Draws the results for `bench --svg`: a bar for each workload's share of the device's copy bandwidth.

use super::report::{Report, Row, seconds};
use crate::command::html::text;

const LINE: usize = 20;

/// The approximate width of a letter, in pixels.
const LETTER: usize = 7;

/// The length of the longest bar, and the room for its label.
const BARS: f64 = 420.0;
const LABEL: usize = 190;

pub fn draw(report: &Report) -> String {
    let share = |row: &Row| row.bytes_per_second().map(|speed| speed / report.copy_bytes_per_second);
    let scale = BARS / report.workloads.iter().filter_map(share).fold(1.0, f64::max);
    let heading = report.heading();
    let left = LETTER * (2 + report.workloads.iter().map(|row| row.name.chars().count()).max().unwrap_or(0));
    let width =
        heading.iter().map(|line| LETTER * (2 + line.chars().count())).fold(left + BARS as usize + LABEL, usize::max);
    let (top, full) = (LINE * (heading.len() + 2), left as f64 + scale);
    let height = top + LINE * (report.workloads.len() + 1);

    let mut body: String = (1..)
        .zip(&heading)
        .map(|(at, line)| format!("<text x='8' y='{}'>{}</text>\n", LINE * at, text(line)))
        .collect();
    body += &format!("<path d='M{full:.1} {top}V{}' stroke='#999' stroke-dasharray='4'/>\n", height - LINE);
    body += &format!("<text x='{full:.1}' y='{}' text-anchor='middle'>copy bandwidth</text>\n", top - 6);
    for (y, row) in (top..).step_by(LINE).zip(&report.workloads) {
        let (length, baseline) = (scale * share(row).unwrap_or(0.0), y + 14);
        let label = match (&row.timing, share(row)) {
            (Some(timing), Some(share)) => format!("{:.0}%, {} a call", 100.0 * share, seconds(timing.call.median)),
            (Some(timing), None) => format!("{} a call", seconds(timing.call.median)),
            (None, _) => "FAILED".into(),
        };
        body += &format!("<text x='{}' y='{baseline}' text-anchor='end'>{}</text>", left - 6, text(&row.name));
        body += &format!("<rect x='{left}' y='{}' width='{length:.1}' height='14' fill='#3b7dbd'/>", y + 3);
        body += &format!("<text x='{:.1}' y='{baseline}'>{label}</text>\n", left as f64 + length + 6.0);
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' font-family='sans-serif' font-size='12'>\n\
         <title>Each workload's share of the device's copy bandwidth</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}
