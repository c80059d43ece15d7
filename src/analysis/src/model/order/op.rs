//! Work on a stream, and the points among a process's calls that it can be held against.

use cudatrace_trace::event::{GraphLaunch, Launch, LaunchId, Note};

use crate::model::calls::returned_ns;

/// A place among a process's calls. Ids order the launches, and time orders the calls between two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub next_id: LaunchId,
    time_ns: u64,
}

impl Position {
    /// After every launch below `next_id`, and before whatever call followed the last of them.
    pub fn before_id(next_id: LaunchId) -> Self {
        Self { next_id, time_ns: 0 }
    }

    pub fn after_id(id: LaunchId) -> Self {
        Self::before_id(id.saturating_add(1))
    }
}

/// The calls up to `reach`, as the thread `tid` saw them at `time_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point {
    pub reach: Position,
    pub time_ns: u64,
    pub tid: u32,
}

impl Point {
    pub fn before(note: &Note) -> Self {
        Self { reach: Position { next_id: note.next_id, time_ns: note.time_ns }, time_ns: note.time_ns, tid: note.tid }
    }

    /// A position is taken before the driver is called, so another thread's work from an earlier one is
    /// surely ahead only if its call had returned.
    pub fn covers(&self, op: &StreamOp) -> bool {
        op.end <= self.reach && self.follows(op.ending())
    }

    /// Whether a call that is earlier in the trace was over by this point.
    pub fn follows(&self, call: Ending) -> bool {
        call.tid == self.tid || call.returned_ns.is_some_and(|ns| ns <= self.time_ns)
    }
}

/// Who made a call, and when it returned.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ending {
    pub tid: u32,
    /// `None` if it never did.
    pub returned_ns: Option<u64>,
}

impl Ending {
    pub fn of(note: &Note) -> Self {
        Self { tid: note.tid, returned_ns: returned_ns(note) }
    }
}

/// Work that one call put on a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamOp {
    pub stream: u32,
    pub device: Option<u32>,
    pub tid: u32,
    pub time_ns: u64,
    /// `None` if the call never returned.
    returned_ns: Option<u64>,
    /// Just after the call.
    end: Position,
}

impl StreamOp {
    /// The work of a call that takes no id, such as a copy or a stream-ordered free.
    pub fn of_note(note: &Note, stream: u32, device: Option<u32>) -> Self {
        let end = Position { next_id: note.next_id, time_ns: note.time_ns.saturating_add(1) };
        Self { stream, device, tid: note.tid, time_ns: note.time_ns, returned_ns: returned_ns(note), end }
    }

    pub(super) fn ending(&self) -> Ending {
        Ending { tid: self.tid, returned_ns: self.returned_ns }
    }

    /// The calls before this one, and this one.
    pub(super) fn through(&self) -> Point {
        Point { reach: self.end, time_ns: self.time_ns, tid: self.tid }
    }

    /// The same, but for other calls at the very same time, which may have come after it.
    pub(super) fn point(&self) -> Point {
        Point { reach: Position { time_ns: self.end.time_ns.saturating_sub(1), ..self.end }, ..self.through() }
    }
}

/// A launch, or a graph launch with all of its kernels.
#[derive(Clone, Copy, Debug, Default)]
pub struct Submission {
    pub id: LaunchId,
    pub last_id: LaunchId,
    pub op: StreamOp,
}

impl Submission {
    #[inline]
    pub(in crate::model) fn of_launch(launch: &Launch<'_>) -> Self {
        let op = StreamOp {
            stream: launch.stream,
            device: launch.device,
            tid: launch.tid,
            time_ns: launch.time_ns,
            returned_ns: launch.status.map(|_| launch.time_ns.saturating_add(launch.host_ns.unwrap_or(0))),
            end: Position::after_id(launch.id),
        };
        Self { id: launch.id, last_id: launch.id, op }
    }

    pub(in crate::model) fn of_graph(note: &Note, graph: &GraphLaunch) -> Self {
        let last_id = graph.id.saturating_add(graph.kernels.into());
        let op = StreamOp { end: Position::after_id(last_id), ..StreamOp::of_note(note, graph.stream, graph.device) };
        Self { id: graph.id, last_id, op }
    }

    #[inline]
    pub(in crate::model) fn holds(&self, id: LaunchId) -> bool {
        (self.id..=self.last_id).contains(&id)
    }
}
