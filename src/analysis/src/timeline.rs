//! What everything that draws a timeline shares: one clock for all processes, and whole ranges.

use cudatrace_trace::event::{Body, Event, Launch, Note, Process};
use cudatrace_trace::read::{self, Trace};

use crate::model::{Options, Span};
use crate::pass::Pass;

/// When the first process began. A log may not say when its processes did.
pub(crate) fn origin_unix_ns(trace: &Trace) -> u64 {
    let starts = trace.sources.iter().map(|source| source.process.start_unix_ns);
    starts.filter(|&start| start != 0).min().unwrap_or(0)
}

/// What to add to a process's times. Between hosts it is as good as their clocks.
pub(crate) fn offset_ns(trace: &Trace, process: &Process) -> u64 {
    process.start_unix_ns.saturating_sub(origin_unix_ns(trace))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Item<'a> {
    Launch(&'a Launch<'a>),
    /// Never one end of a range.
    Note(&'a Note),
    Range(&'a Span),
}

/// Reads what is selected of a process. Each range comes once, when it ends; one that never does is
/// drawn up to the last event.
pub(crate) fn read<E: From<read::Error>>(
    pass: Pass<'_>,
    index: usize,
    mut visit: impl FnMut(Item<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut last_ns = 0;
    let model = pass.try_read(index, Options { ranges: true, ..Options::default() }, |model, event, selected| {
        if selected {
            last_ns = event.time_ns().max(last_ns);
        }
        match event {
            Event::Note(Note { body: Body::Range(_), .. }) => match model.ranges.just_ended() {
                Some(span) if span.selected => visit(Item::Range(span)),
                _ => Ok(()),
            },
            _ if !selected => Ok(()),
            Event::Launch(launch) => visit(Item::Launch(launch)),
            Event::Note(note) => visit(Item::Note(note)),
        }
    })?;
    let mut unended = model.ranges.open().rev().filter(|span| span.selected);
    unended.try_for_each(|span| visit(Item::Range(&span.clone().ending_at(last_ns))))
}
