//! The report as one page that needs nothing else: answers, timeline and table.

mod answers;
mod curves;
mod layout;
mod origins;
mod packed;
mod rows;
mod steps;
mod tracks;

use std::io::Write;

use serde::Serialize;

use super::groups::Tables;
use super::schema::Report;
use super::verdict;
use crate::findings::Answer;
use crate::output::Error;
use crate::pass::Pass;
use crate::stacks::Package;
use answers::{Answers, Place};
use origins::Origins;
use rows::PageRow;
use tracks::Timeline;

const STYLE: &str = include_str!("page.css");
const BODY: &str = include_str!("page.html");
const SCRIPTS: [&str; 8] = [
    include_str!("data.js"),
    include_str!("rows.js"),
    include_str!("draw.js"),
    include_str!("detail.js"),
    include_str!("marks.js"),
    include_str!("timeline.js"),
    include_str!("table.js"),
    include_str!("main.js"),
];

/// What a page is made from. Other verbs' answers are handed in, since verbs do not know one another.
pub struct Page<'a> {
    pub report: &'a Report,
    /// Those that the report was summed in.
    pub tables: Tables,
    /// The installed packages that call sites may lie in.
    pub inside: &'a [Package],
    pub why: &'a Answer,
    /// The text of `memory`'s answer.
    pub memory: Option<&'a str>,
}

#[derive(Serialize)]
struct Data {
    heading: &'static str,
    shape_heading: &'static str,
    timed: bool,
    rows: Vec<PageRow>,
    /// The process that the verdict is about.
    main: Option<usize>,
    /// What the answers' buttons lead to, and which of those is the first failure.
    places: Vec<Place>,
    failure: Option<usize>,
    timeline: Timeline,
}

/// Reads the trace once more, for the timeline.
pub fn write_html(out: &mut impl Write, pass: Pass<'_>, page: Page<'_>) -> Result<(), Error> {
    let report = page.report;
    let main = verdict::main_process(report).map(|(index, _)| index);
    let Answers { html, places, failure } = Answers::of(report, main, page.why);
    let wanted = Vec::from_iter(places.iter().map(|place| place.process).chain(main));
    let (timeline, mut omissions) = Timeline::of(report, pass, &wanted, page.tables, Origins::new(page.inside))?;
    let data = Data {
        heading: report.by.heading(),
        shape_heading: rows::shape_heading(report),
        timed: report.totals.timed > 0,
        rows: rows::page_rows(report, &mut omissions),
        main,
        places,
        failure,
        timeline,
    };
    // The policy is what guarantees that the page fetches nothing.
    write!(
        out,
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; \
         script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <link rel=\"icon\" href=\"data:,\">\n\
         <title>cudatrace report</title>\n<style>\n{STYLE}</style>\n<main>\n{html}{}{}{BODY}</main>\n",
        page.memory.map(answers::holders).unwrap_or_default(),
        answers::omissions(&omissions),
    )?;
    // With no `<` in it, no name can end the element.
    let data = serde_json::to_string(&data).map_err(std::io::Error::from)?.replace('<', "\\u003c");
    writeln!(out, "<script id=\"data\" type=\"application/json\">{data}</script>")?;
    Ok(writeln!(out, "<script type=\"module\">\n{}</script>\n</html>", SCRIPTS.join("\n"))?)
}
