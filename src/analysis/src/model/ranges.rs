//! The NVTX ranges that are open. Which of them is around a launch is the reader's to say, since
//! `--range` selects by that.

use std::collections::BTreeMap;
use std::sync::Arc;

use cudatrace_trace::event::{Edge, Note, Range};

/// A program can leave any number of ranges open, so past this many the oldest is taken to have ended.
const MOST_OPEN: usize = 1 << 16;

/// A range from its start to its end.
#[derive(Clone, Debug)]
pub struct Span {
    pub name: Arc<str>,
    /// The thread that began it.
    pub tid: u32,
    /// Pushed and popped, so it nests with the thread's others.
    pub nests: bool,
    /// Whether the selection keeps its start.
    pub selected: bool,
    pub start_ns: u64,
    /// `u64::MAX` while it is open.
    pub end_ns: u64,
}

impl Span {
    pub fn ending_at(self, end_ns: u64) -> Self {
        Self { end_ns: end_ns.max(self.start_ns), ..self }
    }
}

#[derive(Debug, Default)]
pub struct Ranges {
    /// By the number that pairs a start with its end.
    open: BTreeMap<u64, Span>,
    ended: Option<Span>,
}

impl Ranges {
    pub(super) fn add_edge(&mut self, note: &Note, range: &Range, selected: bool) {
        let ended = match range.edge {
            Edge::End => self.open.remove(&range.range),
            Edge::Start => {
                let (name, tid, nests) = (range.name.clone(), note.tid, range.thread);
                let span = Span { name, tid, nests, selected, start_ns: note.time_ns, end_ns: u64::MAX };
                self.open.insert(range.range, span);
                if self.open.len() > MOST_OPEN { self.open.pop_first().map(|(_, span)| span) } else { None }
            }
        };
        self.ended = ended.map(|span| span.ending_at(note.time_ns));
    }

    /// The oldest first.
    pub fn open(&self) -> impl DoubleEndedIterator<Item = &Span> {
        self.open.values()
    }

    /// While the current event is an edge of a range, the range that it ended.
    pub fn just_ended(&self) -> Option<&Span> {
        self.ended.as_ref()
    }
}
