//! The rows of the two tables as text.

use cudatrace_trace::text::{Bytes, Duration, Elapsed};

use super::schema::{Busy, Counted, LastCall, ProcessRow, Ranking, TroubleKind};
use crate::fmt::{clipped, number, percent, time, width};
use crate::model::State;

const UNKNOWN: &str = "-";
const LONGEST_HOST: usize = 20;
/// In less room than this, the last call matters more than the host and the peak.
const WIDE: usize = 100;

/// A heading and its rows. Every column but the last is as wide as its widest cell.
pub struct Table {
    /// For each column but the last, whether it holds numbers, which go to the right.
    numeric: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// The last cell of each row is a traced program's text, which is escaped here and cut to fit.
    pub fn lines(&self, room: Option<usize>) -> impl Iterator<Item = String> {
        let widest = |column: usize| self.rows.iter().map(|row| width(&row[column])).max().unwrap_or(0);
        let widths = Vec::from_iter((0..self.numeric.len()).map(widest));
        self.rows.iter().map(move |row| {
            let mut line = String::new();
            for ((cell, &is_numeric), column_width) in row.iter().zip(&self.numeric).zip(&widths) {
                let padding = " ".repeat(column_width - width(cell));
                line.extend(if is_numeric { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
            }
            let left = room.map_or(usize::MAX, |room| room.saturating_sub(width(&line)));
            line + &clipped(&row[self.numeric.len()], left)
        })
    }
}

pub fn rate(per_second: f64) -> String {
    if per_second > 0.0 && per_second < 10.0 { format!("{per_second:.1}") } else { number(per_second.round() as u64) }
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or(UNKNOWN.to_owned(), |value| value.to_string())
}

pub fn processes(all: &[ProcessRow], shown: &[ProcessRow], room: Option<usize>) -> Table {
    let is_wide = room.is_none_or(|room| room >= WIDE);
    let has_tensors = all.iter().any(|row| row.memory.is_some_and(|it| it.of == Counted::Tensors));
    // Processes that count different things cannot share a heading, so the others' cells say so.
    let memory = |row: &ProcessRow| {
        let it = row.memory?;
        let is_odd = has_tensors && it.of == Counted::Allocations;
        Some(format!("{}{}", Bytes(it.bytes), if is_odd { " alloc." } else { "" }))
    };
    type Column<'a> = (bool, &'a str, bool, &'a dyn Fn(&ProcessRow) -> String);
    let columns: [Column<'_>; 8] = [
        (all.iter().any(|row| row.owner.0.rank.is_some()), "rank", true, &|row| or_unknown(row.owner.0.rank)),
        (true, "pid", true, &|row| row.owner.0.pid.to_string()),
        (is_wide && all.iter().any(|row| row.host != all[0].host), "host", false, &|row| {
            clipped(&row.host, LONGEST_HOST)
        }),
        (true, "state", false, &|row| state(row).to_owned()),
        (true, "launches/s", true, &|row| or_unknown(row.launches_per_second.map(rate))),
        (true, "step", true, &|row| or_unknown(row.step.map(|step| Duration(step.time_ns)))),
        (true, if has_tensors { "tensors" } else { "allocated" }, true, &|row| or_unknown(memory(row))),
        (is_wide, "peak", true, &|row| or_unknown(row.memory.map(|it| Bytes(it.peak_bytes)))),
    ];
    let columns = || columns.iter().filter(|column| column.0);
    let heading = columns().map(|column| column.1).chain(["last call"]).map(str::to_owned).collect();
    let cells = |row: &ProcessRow| {
        columns().map(|column| column.3(row)).chain([or_unknown(row.last_call.as_ref().map(last_call))]).collect()
    };
    Table {
        numeric: columns().map(|column| column.2).collect(),
        rows: std::iter::once(heading).chain(shown.iter().map(cells)).collect(),
    }
}

/// Trouble is in capitals, so that it shows without colour.
fn state(row: &ProcessRow) -> &'static str {
    match (row.trouble.as_ref().map(|it| it.kind), row.state) {
        (Some(TroubleKind::Fault), _) => "FAULT",
        (Some(TroubleKind::Error), _) => "ERROR",
        (Some(TroubleKind::Died), _) => "DIED",
        (Some(TroubleKind::Stalled), _) => "STALLED",
        (Some(TroubleKind::Stuck), _) => "STUCK",
        (None, state) => state_name(state),
    }
}

pub fn state_name(state: State) -> &'static str {
    match state {
        State::Running => "running",
        State::Exited => "exited",
        State::Unfinished => "unfinished",
    }
}

fn last_call(call: &LastCall) -> String {
    let range = call.range.as_ref().map(|range| format!(" in {range}")).unwrap_or_default();
    match (call.age_ns, call.returned) {
        // It was made while the file was being read.
        (Some(0), true) => format!("now: {}{range}", call.name),
        (Some(age_ns), true) => format!("{} ago: {}{range}", Duration(age_ns), call.name),
        (Some(age_ns), false) => format!("for {}: {}", Duration(age_ns), call.name),
        (None, true) => format!("{}: {}{range}", Elapsed(call.time_ns), call.name),
        (None, false) => format!("{}: inside {}", Elapsed(call.time_ns), call.name),
    }
}

/// The first `count` of the rows, each with its share of all of them.
pub fn busiest(rows: &[Busy], count: usize, ranking: Ranking, noun: &str) -> Table {
    let is_timed = ranking == Ranking::GpuTime;
    let measure = |row: &Busy| if is_timed { row.gpu_ns } else { Some(row.launches) };
    let total: f64 = rows.iter().filter_map(measure).map(|value| value as f64).sum();
    let cells = |row: &Busy| {
        let share = or_unknown(measure(row).map(|value| percent(value as f64 / total.max(1.0))));
        let mark = if row.is_estimate { "~" } else { "" };
        let gpu_time = or_unknown(row.gpu_ns.map(|ns| format!("{mark}{}", Duration(ns))));
        let mean = or_unknown(row.gpu_ns.map(|ns| time(ns as f64 / row.launches as f64)));
        [share, gpu_time, mean, number(row.launches), row.name.as_deref().unwrap_or("(no operator)").to_owned()]
    };
    let heading = ["share", "GPU time", "a launch", "launches", noun].map(str::to_owned);
    let chosen = |cells: [String; 5]| {
        let mut cells = Vec::from(cells);
        cells.drain(1..if is_timed { 1 } else { 3 });
        cells
    };
    let rows = Vec::from_iter(std::iter::once(heading).chain(rows.iter().take(count).map(cells)).map(chosen));
    Table { numeric: vec![true; rows[0].len() - 1], rows }
}
