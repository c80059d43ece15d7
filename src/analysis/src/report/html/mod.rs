//! The report as one page that needs nothing else: verdict, timeline and table.

mod packed;
mod tracks;

use std::io::Write;

use cudatrace_trace::text::Escaped;
use serde::Serialize;

use super::labels;
use super::schema::{By, DurationStats, Report, Row};
use crate::fmt::{counted, number};
use crate::output::Error;
use crate::pass::Pass;
use tracks::Timeline;

const STYLE: &str = include_str!("page.css");
const BODY: &str = include_str!("page.html");
const SCRIPTS: [&str; 4] =
    [include_str!("data.js"), include_str!("draw.js"), include_str!("timeline.js"), include_str!("table.js")];

/// With the timeline's own limit, these keep the page under 20 MB.
const MOST_ROWS: usize = 2000;
const LONGEST_LABEL: usize = 120;
const WHOLE_NAME_BYTES: usize = 1 << 20;

#[derive(Serialize)]
struct Data<'a> {
    heading: &'static str,
    timed: bool,
    rows: Vec<PageRow<'a>>,
    timeline: Timeline,
}

#[derive(Serialize)]
struct PageRow<'a> {
    label: String,
    /// What the timeline calls it, if it is a kernel.
    kernel: Option<&'a str>,
    name: Option<String>,
    shape: String,
    count: u64,
    failed: u64,
    share: Option<f64>,
    #[serde(flatten)]
    gpu: Option<DurationStats>,
    host_ns: Option<u64>,
}

/// Reads the trace once more, for the timeline.
pub fn write_html(out: &mut impl Write, report: &Report, pass: Pass<'_>) -> Result<(), Error> {
    let (timeline, mut omissions) = Timeline::of(report, pass)?;
    let rows = page_rows(report, &mut omissions);
    let data = Data { heading: report.by.heading(), timed: report.totals.timed > 0, rows, timeline };
    let verdict = report.verdict.iter().map(|line| {
        let (topic, text) = (line.topic.heading(), escaped(&line.text));
        format!("<dt>{topic}</dt><dd class=\"{topic}\">{text}</dd>\n")
    });
    let omissions = omissions.iter().map(|text| format!("<li>{}</li>\n", escaped(text)));
    let (before, rest) = BODY.split_once("<!--verdict-->").expect("the page has the place");
    let (between, after) = rest.split_once("<!--omissions-->").expect("the page has the place");
    // The policy is what guarantees that the page fetches nothing.
    write!(
        out,
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; \
         script-src 'unsafe-inline'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>cudatrace report</title>\n<style>\n{STYLE}</style>\n{before}{}{between}{}{after}",
        verdict.collect::<String>(),
        omissions.collect::<String>(),
    )?;
    // With no `<` in it, no name can end the element.
    let data = serde_json::to_string(&data).map_err(std::io::Error::from)?.replace('<', "\\u003c");
    writeln!(out, "<script id=\"data\" type=\"application/json\">{data}</script>")?;
    Ok(writeln!(out, "<script type=\"module\">\n{}</script>\n</html>", SCRIPTS.join("\n"))?)
}

fn page_rows<'a>(report: &'a Report, omissions: &mut Vec<String>) -> Vec<PageRow<'a>> {
    let all = report.rows();
    let rows = &all[..all.len().min(MOST_ROWS)];
    let is_kernel = matches!(report.by, By::Kernel | By::Shape);
    let (mut name_bytes, mut unnamed) = (0, 0);
    let page_row = |(row, label): (&'a Row, String)| {
        let name = row.name.as_deref().map(|name| Escaped(name).to_string());
        // What a name takes once its brackets and quotes are escaped.
        name_bytes += name.as_ref().map_or(0, |name| name.len() + 5 * name.matches(['<', '"', '\\']).count());
        unnamed += u64::from(name_bytes > WHOLE_NAME_BYTES);
        PageRow {
            label,
            kernel: is_kernel.then_some(&row.label.text),
            name: name.filter(|_| name_bytes <= WHOLE_NAME_BYTES),
            shape: if is_kernel { row.shape_text() } else { String::new() },
            count: row.count,
            failed: row.failed,
            share: row.share,
            gpu: row.gpu,
            host_ns: (row.calls > 0).then_some(row.host_ns),
        }
    };
    let labels = labels::fit(rows, LONGEST_LABEL, report.by == By::Shape);
    let page_rows = rows.iter().zip(labels).map(page_row).collect();
    if all.len() > rows.len() {
        let (shown, all) = (number(MOST_ROWS as u64), number(all.len() as u64));
        omissions.push(format!("The table has the first {shown} of {all} rows; --json and --csv have all."));
    }
    if unnamed > 0 {
        omissions.push(format!("Whole names are left out of the table's last {}.", counted(unnamed, "row")));
    }
    page_rows
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
