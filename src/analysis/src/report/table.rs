//! The report for a terminal: the verdict, then the table.

use std::io::{self, Write};

use cudatrace_trace::text::Duration;

use super::schema::{By, Cause, CollectiveRow, Line, Report, Row, Topic};
use super::{collectives, labels};
use crate::fmt::{self, counted, mean_time, number, time, wrapped};

/// Less than this says too little of a kernel, so columns are dropped to keep it.
const NARROWEST_NAME: usize = 36;
const SUMMARY_ROWS: usize = 5;
const SUMMARY_CAUSES: usize = 3;
const TOPIC_WIDTH: usize = 7;
const SHARE_WIDTH: usize = 3;

/// The room that there is. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Screen {
    pub width: Option<usize>,
    pub rows: Option<usize>,
}

struct Column {
    /// The heading, and then a cell a row.
    cells: Vec<String>,
    /// Of the columns that may go when room is short, the highest goes first. 0 stays.
    spare: u8,
    is_text: bool,
}

impl Column {
    fn width(&self) -> usize {
        self.cells.iter().map(|cell| fmt::width(cell)).max().unwrap_or(0)
    }
}

pub fn write_text(out: &mut impl Write, report: &Report, screen: Screen) -> io::Result<()> {
    let (answer, evidence) = report.answer_and_evidence();
    write_lines(out, answer, screen.width)?;
    write_causes(out, &report.causes, screen.width)?;
    write_lines(out, evidence, screen.width)?;
    if report.rows().is_empty() {
        return Ok(());
    }
    if let Some(collectives) = report.collectives.as_ref().filter(|it| !it.rows.is_empty()) {
        writeln!(out)?;
        write_collectives(out, &collectives.rows, screen)?;
    }
    writeln!(out)?;
    let left_out = write_table(out, report, screen)?;
    if left_out > 0 {
        let more = counted(left_out, "more row");
        writeln!(out, "… and {more}; all are printed into a pipe, such as `| less`")?;
    }
    Ok(())
}

/// The few lines that `record` ends with.
pub fn write_summary(out: &mut impl Write, report: &Report, width: Option<usize>) -> io::Result<()> {
    let is_brief = |line: &&Line| matches!(line.topic, Topic::Trace | Topic::Step | Topic::Gpu);
    let mut brief = Vec::from_iter(report.verdict.iter().filter(is_brief));
    brief.dedup_by_key(|line| line.topic);
    write_lines(out, brief, width)?;
    write_causes(out, &report.causes[..report.causes.len().min(SUMMARY_CAUSES)], width)?;
    if !report.rows().is_empty() {
        let rows = Some(SUMMARY_ROWS);
        write_table(out, report, Screen { width, rows })?;
    }
    Ok(())
}

fn write_causes(out: &mut impl Write, causes: &[Cause], width: Option<usize>) -> io::Result<()> {
    for (at, cause) in causes.iter().enumerate() {
        // The shares line up on the right.
        let indent = SHARE_WIDTH.saturating_sub(cause.text.find(' ').unwrap_or(0));
        let heading = format!("{:1$}", if at == 0 { "Causes" } else { "" }, TOPIC_WIDTH + indent);
        write_line(out, &heading, &cause.text, width)?;
    }
    Ok(())
}

/// A topic that takes several lines is named once.
fn write_lines<'a>(
    out: &mut impl Write,
    lines: impl IntoIterator<Item = &'a Line>,
    width: Option<usize>,
) -> io::Result<()> {
    let mut last = None;
    for line in lines {
        let continues = last.replace(line.topic) == Some(line.topic) && line.topic != Topic::Note;
        write_line(out, if continues { "" } else { line.topic.heading() }, &line.text, width)?;
    }
    Ok(())
}

fn write_line(out: &mut impl Write, mut heading: &str, text: &str, width: Option<usize>) -> io::Result<()> {
    let indent = TOPIC_WIDTH.max(heading.len());
    for part in wrapped(text, width.map(|width| width.saturating_sub(indent))) {
        writeln!(out, "{:indent$}{part}", std::mem::take(&mut heading))?;
    }
    Ok(())
}

fn write_collectives(out: &mut impl Write, all: &[CollectiveRow], screen: Screen) -> io::Result<()> {
    let rows = &all[..all.len().min(screen.rows.map_or(usize::MAX, |_| SUMMARY_ROWS))];
    let column = |(heading, cells): (&str, Vec<Option<String>>)| Column {
        cells: std::iter::once(heading.to_owned())
            .chain(cells.into_iter().map(|it| it.unwrap_or("-".into())))
            .collect(),
        spare: 0,
        is_text: false,
    };
    let mut columns = Vec::from_iter(collectives::table(rows).into_iter().map(column));
    let names = columns.pop().map(|names| names.cells).unwrap_or_default();
    write_rows(out, &columns, names.iter().map(String::as_str))?;
    match all.len() - rows.len() {
        0 => Ok(()),
        more => writeln!(out, "… and {}", counted(more as u64, "more row")),
    }
}

/// Returns how many rows did not fit.
fn write_table(out: &mut impl Write, report: &Report, screen: Screen) -> io::Result<u64> {
    let all = report.rows();
    let rows = &all[..all.len().min(screen.rows.unwrap_or(usize::MAX))];
    let mut columns = columns(report, rows);
    let room = |columns: &[Column]| {
        let used: usize = columns.iter().map(|column| column.width() + 2).sum();
        screen.width.unwrap_or(usize::MAX).saturating_sub(used)
    };
    let longest = rows.iter().map(|row| fmt::width(&row.label.text)).max().unwrap_or(0);
    while room(&columns) < longest.min(NARROWEST_NAME) {
        match columns.iter().map(|column| column.spare).max() {
            Some(most @ 1..) => columns.retain(|column| column.spare != most),
            _ => break,
        }
    }
    let name_width = room(&columns).max(NARROWEST_NAME * 2 / 3);
    let names = labels::fit(rows, name_width, report.by == By::Shape);
    let heading = report.by.heading();
    write_rows(out, &columns, std::iter::once(heading).chain(names.iter().map(String::as_str)))?;
    Ok((all.len() - rows.len()) as u64)
}

/// `names` is the last column, with its heading.
fn write_rows<'a>(out: &mut impl Write, columns: &[Column], names: impl Iterator<Item = &'a str>) -> io::Result<()> {
    let widths: Vec<usize> = columns.iter().map(Column::width).collect();
    for (at, name) in names.enumerate() {
        for (column, &width) in columns.iter().zip(&widths) {
            match &column.cells[at] {
                cell if column.is_text => write!(out, "{cell:width$}  ")?,
                cell => write!(out, "{cell:>width$}  ")?,
            }
        }
        writeln!(out, "{name}")?;
    }
    Ok(())
}

fn columns(report: &Report, rows: &[Row]) -> Vec<Column> {
    let mut columns = Vec::new();
    let mut add = |heading: &str, spare, cell: &dyn Fn(&Row) -> Option<String>| {
        let cells = rows.iter().map(|row| cell(row).unwrap_or("-".into()));
        columns.push(Column {
            cells: std::iter::once(heading.to_owned()).chain(cells).collect(),
            spare,
            is_text: heading == "Shape",
        });
    };
    let totals = report.totals;
    let is_timed = totals.timed > 0;
    let tenths = |share: f64| format!("{:.1}%", share * 100.0);
    if is_timed {
        add("Share", 0, &|row| row.share.map(tenths));
        add("Total", 0, &|row| {
            let about = if row.estimated > 0 { "~" } else { "" };
            Some(format!("{about}{}", Duration(row.gpu?.total_ns)))
        });
        if rows.iter().any(|row| row.copy_ns.is_some()) {
            add("Copies", 1, &|row| Some(Duration(row.copy_ns?).to_string()));
        }
    } else {
        add("Share", 1, &|row| Some(tenths(row.count as f64 / totals.launches as f64)));
    }
    add("Count", 0, &|row| Some(number(row.count)));
    if totals.failed > 0 {
        add("Failed", 0, &|row| Some(number(row.failed)));
    }
    if is_timed {
        if totals.timed + totals.failed < totals.launches {
            add("Timed", 1, &|row| Some(number(row.timed)));
        }
        add("Mean", 2, &|row| Some(time(row.gpu?.mean_ns).to_string()));
        add("Median", 0, &|row| {
            let about = if row.gpu?.median_exact { "" } else { "~" };
            Some(format!("{about}{}", time(row.gpu?.median_ns)))
        });
        add("Min", 3, &|row| Some(Duration(row.gpu?.min_ns).to_string()));
        add("Max", 3, &|row| Some(Duration(row.gpu?.max_ns).to_string()));
    } else {
        add("Host time", 0, &|row| (row.calls > 0).then(|| Duration(row.host_ns).to_string()));
        add("Per call", 2, &|row| (row.calls > 0).then(|| mean_time(row.host_ns, row.calls).to_string()));
    }
    if report.by == By::Shape || report.by == By::Kernel && !is_timed {
        add("Shape", 0, &|row| Some(row.shape_text()));
    }
    columns
}
