//! What everything that draws a timeline shares: one clock for all processes, and whole ranges.

use std::collections::BTreeMap;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Edge, Event, Launch, Note, Process};
use cudatrace_trace::read::{self, Trace};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::text;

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

/// `python, rank 3, pid 4242`
pub(crate) fn title(process: &Process) -> String {
    let program = process.argv.first().and_then(|path| path.rsplit('/').next());
    let rank = process.rank.map(|rank| format!("rank {rank}"));
    let parts = [program.map(str::to_owned), rank, Some(format!("pid {}", process.pid))];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// A note's line in a log, less the id, time and process that it begins with.
pub(crate) fn describe(note: &Note) -> String {
    let mut line = String::new();
    text::write_note(&mut line, &Process::default(), note);
    line.split_once("] ").map_or(&*line, |(_, rest)| rest).trim_end().to_owned()
}

/// A launch as text shows it, in two parts: `<<<grid, block>>>`, and the arguments between the
/// parentheses. They borrow from `buffer`.
pub(crate) fn call_parts<'a>(buffer: &'a mut String, launch: &Launch<'_>) -> (&'a str, &'a str) {
    const JOINT: &str = ">>>(";
    buffer.clear();
    text::write_call(buffer, launch, NameStyle::Short, &mut |_, _, _| {});
    // The name may hold anything, so it is passed over by its length.
    let name_len = text::Escaped(launch.kernel().short_name()).to_string().len();
    let call = &buffer[name_len..buffer.len() - 1];
    let arguments_at = call.find(JOINT).expect("a call has its dimensions") + JOINT.len();
    (&call[..arguments_at - 1], &call[arguments_at..])
}

/// A range from its start to its end, or to the last event if it has none.
#[derive(Debug)]
pub(crate) struct Span {
    pub name: Arc<str>,
    /// The thread that began it.
    pub tid: u32,
    /// Pushed and popped, so it nests with the thread's others.
    pub nests: bool,
    pub start_ns: u64,
    pub end_ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Item<'a> {
    Launch(&'a Launch<'a>),
    /// Never one end of a range.
    Note(&'a Note),
    Range(&'a Span),
}

/// Reads a process like [`Pass::read`], giving each range once, when it ends.
pub(crate) fn read<E: From<read::Error>>(
    pass: Pass<'_>,
    place: usize,
    mut visit: impl FnMut(Item<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let (mut open, mut last_ns) = (BTreeMap::new(), 0);
    let ended = |span: Span, end_ns: u64| Span { end_ns: end_ns.max(span.start_ns), ..span };
    pass.read(place, |event| {
        last_ns = event.time_ns().max(last_ns);
        let note = match event {
            Event::Launch(launch) => return visit(Item::Launch(launch)),
            Event::Note(note) => note,
        };
        let Body::Range(range) = &note.body else {
            return visit(Item::Note(note));
        };
        if range.edge == Edge::End {
            let span = open.remove(&range.range).map(|span| ended(span, note.time_ns));
            return span.map_or(Ok(()), |span| visit(Item::Range(&span)));
        }
        let span = Span {
            name: range.name.clone(),
            tid: note.tid,
            nests: range.thread,
            start_ns: note.time_ns,
            end_ns: note.time_ns,
        };
        open.insert(range.range, span);
        Ok(())
    })?;
    let mut unended = open.into_values().rev().map(|span| ended(span, last_ns));
    unended.try_for_each(|span| visit(Item::Range(&span)))
}
