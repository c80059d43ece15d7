//! A frame as lines of text, for a terminal of some size or for a pipe.

use cudatrace_trace::text::{Bytes, Duration};

use super::schema::{Counted, Frame, Ranking};
use super::table::{self, rate, state_name};
use crate::fmt::{counted, number, wrapped};
use crate::model::State;

/// How many rows each table has where the height sets no limit.
const PROCESSES_IN_A_PIPE: usize = 64;
const BUSIEST_IN_A_PIPE: usize = 20;
/// The lines that the tables take beside their rows: two blank ones, two headings and a title.
const AROUND_THE_ROWS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Kernel,
    Operator,
}

#[derive(Clone, Copy, Debug)]
pub struct View {
    pub by: By,
    /// `None` is no limit.
    pub width: Option<usize>,
    pub height: Option<usize>,
    /// How many processes are scrolled past.
    pub skipped: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Note,
    Trouble,
}

#[derive(Debug)]
pub struct Line {
    pub tone: Tone,
    pub text: String,
}

/// The summary, and the command to run if there is trouble.
pub fn verdict(frame: &Frame, width: Option<usize>) -> Vec<Line> {
    let tone = if frame.why_command.is_some() { Tone::Trouble } else { Tone::Plain };
    let command = frame.why_command.as_ref().map(|command| Line { tone, text: format!("run: {command}") });
    paragraph(tone, &frame.summary, width).chain(command).collect()
}

fn paragraph(tone: Tone, text: &str, width: Option<usize>) -> impl Iterator<Item = Line> {
    wrapped(text, width).into_iter().map(move |line| Line { tone, text: line.into_owned() })
}

/// What matters most comes first, so a small window can cut off the rest. `view.skipped` is brought within the table.
pub fn lay_out(frame: &Frame, view: &mut View) -> Vec<Line> {
    let mut lines = verdict(frame, view.width);
    lines.extend(paragraph(Tone::Plain, &totals(frame), view.width));
    for note in &frame.notes {
        lines.extend(paragraph(Tone::Note, &format!("note: {note}"), view.width));
    }
    let (busy, noun) = match view.by {
        By::Kernel => (&frame.kernels, "kernel"),
        By::Operator => (&frame.operators, "operator"),
    };
    let all = &frame.processes;
    let room = view.height.map(|height| height.saturating_sub(lines.len() + AROUND_THE_ROWS));
    let most = room.map_or(PROCESSES_IN_A_PIPE, |room| room - busy.len().min(room / 2));
    // A line says that there are more.
    let count = if all.len() <= most { all.len() } else { most.saturating_sub(1).max(1) };
    view.skipped = view.skipped.min(all.len() - count);
    let shown = &all[view.skipped..][..count];
    let plain = |text| Line { tone: Tone::Plain, text };

    lines.push(plain(String::new()));
    let tones = shown.iter().map(|row| if row.trouble.is_some() { Tone::Trouble } else { Tone::Plain });
    let table = table::processes(all, shown, view.width);
    lines.extend([Tone::Heading].into_iter().chain(tones).zip(table.lines(view.width)).map(Line::from));
    if count < all.len() {
        let [first, last, total] = [view.skipped + 1, view.skipped + count, all.len()].map(|it| number(it as u64));
        lines.push(plain(format!("processes {first} to {last} of {total}, those in trouble first")));
    }

    lines.push(plain(String::new()));
    let rows = view.height.map_or(BUSIEST_IN_A_PIPE, |height| height.saturating_sub(lines.len() + 2));
    if busy.is_empty() {
        let has_launches = !frame.kernels.is_empty();
        lines.push(plain(if has_launches { "no operators: they need `record --ops`" } else { "no launch yet" }.into()));
        return lines;
    }
    let measure = match frame.ranked_by {
        Ranking::GpuTime if busy.iter().take(rows).any(|row| row.is_estimate) => "GPU time (~ is an estimate)",
        Ranking::GpuTime => "GPU time",
        Ranking::Launches => "launches (no GPU times)",
    };
    let (all_of_them, window) = (counted(busy.len() as u64, noun), Duration(frame.window_ns));
    lines.push(plain(format!("{all_of_them} by {measure}, in the {window} up to the last launch")));
    let table = table::busiest(busy, rows, frame.ranked_by, noun);
    let tones = [Tone::Heading].into_iter().chain(std::iter::repeat(Tone::Plain));
    lines.extend(tones.zip(table.lines(view.width)).map(Line::from));
    lines
}

impl From<(Tone, String)> for Line {
    fn from((tone, text): (Tone, String)) -> Self {
        Self { tone, text }
    }
}

/// `3 running, 1 exited; 41,200 launches/s; step 24.1 ms (331 launches); 12.5 GiB of tensors`
fn totals(frame: &Frame) -> String {
    let in_state = |state| frame.processes.iter().filter(move |row| row.state == state);
    let counts = [State::Running, State::Exited, State::Unfinished].map(|state| (state, in_state(state).count()));
    let counts =
        counts.iter().filter(|it| it.1 > 0).map(|&(it, count)| format!("{} {}", number(count as u64), state_name(it)));
    let mut parts = vec![format!("processes: {}", Vec::from_iter(counts).join(", "))];
    parts.extend(frame.launches_per_second.map(|it| format!("{} launches/s", rate(it))));
    parts.extend(frame.step.map(|it| format!("step {} ({})", Duration(it.time_ns), counted(it.launches, "launch"))));
    for (of, what) in [(Counted::Tensors, "of tensors"), (Counted::Allocations, "allocated")] {
        let held = in_state(State::Running).filter_map(|row| row.memory).filter(|it| it.of == of);
        parts.extend(held.map(|it| it.bytes).reduce(u64::saturating_add).map(|sum| format!("{} {what}", Bytes(sum))));
    }
    parts.join("; ")
}
