//! What is ordered before what, and so what is known to have finished.
//!
//! All work on a stream is a [`StreamOp`], whether it is a launch, a copy or a free. All evidence of
//! the GPU's progress is a proof that a stream or a device has come past some position in the process's
//! calls. [`Order::has_finished`] holds the one against the other.

use std::collections::BTreeSet;

use cudatrace_trace::event::{Direction, GraphLaunch, Launch, LaunchId, Note, StreamMark, Transfer, Wait};
use foldhash::HashMap;

use super::calls::{is_call_of, returned_ns};

/// A point among a process's calls. Ids order the launches, and time orders the calls between two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    next_id: LaunchId,
    time_ns: u64,
}

impl Position {
    /// After every launch below `next_id`, and before whatever call followed the last of them.
    fn before_id(next_id: LaunchId) -> Self {
        Self { next_id, time_ns: 0 }
    }

    fn after_id(id: LaunchId) -> Self {
        Self::before_id(id.saturating_add(1))
    }

    fn of(note: &Note) -> Self {
        Self { next_id: note.next_id, time_ns: note.time_ns }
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
    pub(super) fn of_launch(launch: &Launch<'_>) -> Self {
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

    pub(super) fn of_graph(note: &Note, graph: &GraphLaunch) -> Self {
        let last_id = graph.id.saturating_add(graph.kernels.into());
        let op = StreamOp { end: Position::after_id(last_id), ..StreamOp::of_note(note, graph.stream, graph.device) };
        Self { id: graph.id, last_id, op }
    }

    #[inline]
    pub(super) fn holds(&self, id: LaunchId) -> bool {
        (self.id..=self.last_id).contains(&id)
    }
}

/// The GPU has come past `reach`, as the thread `tid` saw the calls at `time_ns`.
#[derive(Clone, Copy, Debug)]
struct Proof {
    reach: Position,
    tid: u32,
    time_ns: u64,
}

impl Proof {
    /// A position is taken before the driver is called, so another thread's work from an earlier one is
    /// surely ahead only if its call had returned.
    fn covers(&self, op: &StreamOp) -> bool {
        op.end <= self.reach && (op.tid == self.tid || op.returned_ns.is_some_and(|ns| ns <= self.time_ns))
    }
}

/// The work that a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scope {
    Stream(u32),
    Device(Option<u32>),
}

/// The furthest proof for each stream and device.
#[derive(Debug, Default)]
pub struct Order {
    waits: HashMap<Scope, Proof>,
    /// By stream, from the last launch that its mark says has finished.
    marks: HashMap<u32, Proof>,
    /// The marks were read after every event, so until the last they prove nothing.
    marks_apply: bool,
    devices: BTreeSet<u32>,
    last_wait_id: LaunchId,
}

impl Order {
    pub(super) fn add_device(&mut self, device: u32) {
        self.devices.insert(device);
    }

    /// Takes a wait that succeeded.
    pub(super) fn add_wait(&mut self, note: &Note, wait: &Wait) {
        // An event may have been recorded before other calls, with no launch between them.
        let is_for_all = wait.before_id == note.next_id && !is_call_of(note, "Event");
        let reach = if is_for_all { Position::of(note) } else { Position::before_id(wait.before_id) };
        self.devices.extend(wait.device);
        self.prove(wait.stream.map_or(Scope::Device(wait.device), Scope::Stream), reach, note);
    }

    /// Takes a copy that succeeded.
    pub(super) fn add_copy(&mut self, note: &Note, copy: &Transfer) {
        // No other copy is sure to have happened when its call returns.
        if copy.blocking && copy.direction == Direction::DeviceToHost && copy.bytes > 0 {
            self.prove(Scope::Stream(copy.stream), Position::of(note), note);
        }
    }

    fn prove(&mut self, scope: Scope, reach: Position, by: &Note) {
        let proof = Proof { reach, tid: by.tid, time_ns: by.time_ns };
        let known = self.waits.entry(scope).or_insert(proof);
        if reach >= known.reach {
            *known = proof;
        }
        self.last_wait_id = self.last_wait_id.max(reach.next_id);
    }

    /// Takes the marks ahead of the events, so as to learn who made the launches that they name.
    pub(super) fn expect_marks(&mut self, marks: &[StreamMark]) {
        for mark in marks {
            // This stands until its launch comes by, which it may not in a trace with gaps.
            let proof = Proof { reach: Position::after_id(mark.finished_id), tid: 0, time_ns: u64::MAX };
            self.marks.insert(mark.stream, proof);
        }
    }

    #[inline]
    pub(super) fn add_submission(&mut self, Submission { op, .. }: &Submission) {
        if let Some(proof) = self.marks.get_mut(&op.stream)
            && proof.reach == op.end
        {
            (proof.tid, proof.time_ns) = (op.tid, op.time_ns);
        }
    }

    pub(super) fn apply_marks(&mut self) {
        self.marks_apply = true;
    }

    pub fn has_finished(&self, op: &StreamOp) -> bool {
        self.proofs(op.stream, op.device).any(|proof| proof.covers(op))
    }

    /// Whether all of a stream's launches up to `id` have finished, the unrecorded ones too.
    pub fn stream_is_past(&self, stream: u32, device: Option<u32>, id: LaunchId) -> bool {
        self.proofs(stream, device).any(|proof| proof.reach.next_id > id)
    }

    pub fn device_is_past(&self, device: u32, id: LaunchId) -> bool {
        self.waits.get(&Scope::Device(Some(device))).is_some_and(|proof| proof.reach.next_id > id)
    }

    /// Whether a wait for any stream at all reached past the launch `id`. Events that join streams are
    /// not recorded, so this makes it likely, and never certain, that the launch has finished.
    pub fn precedes_a_wait(&self, id: LaunchId) -> bool {
        id < self.last_wait_id
    }

    /// The thread that made the last launch which the stream's mark says has finished.
    pub fn marked_thread(&self, stream: u32) -> Option<u32> {
        self.mark(stream).map(|proof| proof.tid)
    }

    fn mark(&self, stream: u32) -> Option<&Proof> {
        self.marks.get(&stream).filter(|_| self.marks_apply)
    }

    fn proofs(&self, stream: u32, device: Option<u32>) -> impl Iterator<Item = &Proof> {
        // Where a call's device is not recorded, as a copy's is not, it is known if there is only one.
        let is_implied = device.is_none() && self.devices.len() == 1;
        let implied = if is_implied { Some(Scope::Device(self.devices.first().copied())) } else { None };
        let scopes = [Scope::Stream(stream), Scope::Device(device)].into_iter().chain(implied);
        scopes.filter_map(|scope| self.waits.get(&scope)).chain(self.mark(stream))
    }
}
