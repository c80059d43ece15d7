//! What is ordered before what, and so what is known to have finished.
//!
//! All work on a stream is a [`StreamOp`], whether it is a launch, a copy or a free. Each stream has a
//! clock of the work that it waits for. A wait, a query, a blocking copy or a mark shows that a stream
//! has come to some point, and so that all in its clock at that point has finished.

mod clock;
mod graph;
mod op;
#[cfg(test)]
mod simulation;
mod streams;

use std::collections::BTreeMap;

use cudatrace_trace::event::{Body, ContextEnd, Direction, Edge, LaunchId, LossKind, Note, StreamMark, Wait};
use foldhash::HashMap;

use self::clock::{Clock, Scope};
pub use self::graph::GraphOrder;
use self::op::{Ending, Point, Position};
pub use self::op::{StreamOp, Submission};
use self::streams::Streams;
use super::calls::{an_nccl_call, is_call_of};

/// The work that a call which succeeded shows to be over.
#[derive(Debug)]
pub(super) struct Proof {
    clock: Clock,
    by: Ending,
    device: Option<u32>,
    /// Its context ended, which takes work off the GPU and reports none of its faults.
    is_discarded: bool,
}

/// The furthest proofs so far.
#[derive(Debug, Default)]
pub(super) struct Finished {
    awaited: HashMap<Scope, (Point, Ending)>,
    discarded: HashMap<Scope, Point>,
    /// By device, the furthest id that any wait reached.
    last_wait_ids: BTreeMap<Option<u32>, LaunchId>,
}

impl Finished {
    pub fn add(&mut self, proof: &Proof) {
        for &(scope, point) in proof.clock.entries() {
            if proof.is_discarded {
                self.discarded.insert(scope, point);
                continue;
            }
            let known = self.awaited.entry(scope).or_insert((point, proof.by));
            if point > known.0 {
                *known = (point, proof.by);
            }
            let last_id = self.last_wait_ids.entry(proof.device).or_default();
            *last_id = point.reach.next_id.max(*last_id);
        }
    }

    fn points(&self, scope: Scope) -> impl Iterator<Item = &Point> {
        self.awaited.get(&scope).map(|it| &it.0).into_iter().chain(self.discarded.get(&scope))
    }
}

/// The last launch that a stream's mark says has finished, and the work that it came after.
#[derive(Debug)]
struct Mark {
    point: Point,
    clock: Clock,
}

#[derive(Debug, Default)]
pub struct Order {
    streams: Streams,
    graphs: HashMap<u32, GraphOrder>,
    pub(super) finished: Finished,
    /// By stream.
    marks: HashMap<u32, Mark>,
    /// Up to this stream, one that has no mark has finished its launches.
    retired_stream: Option<u32>,
    /// Of each such stream, its last launch.
    retired: HashMap<u32, Point>,
    /// What the marks prove. They were read after every event, so until the last this is empty.
    marked: HashMap<Scope, Point>,
    /// By device, the last launch that it was given.
    last_launches: BTreeMap<Option<u32>, Submission>,
}

/// What the model feeds it.
impl Order {
    /// Takes any note, and returns what it proves, for the model to believe or not.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn add_note(&mut self, note: &Note, succeeded: bool) -> Option<Proof> {
        match &note.body {
            Body::Device(device) => drop(self.streams.devices.insert(device.device)),
            Body::Stream(stream) => self.streams.declare(stream),
            Body::Graph(graph) => drop(self.graphs.insert(graph.graph, GraphOrder::of(graph))),
            Body::Loss(loss) if matches!(loss.kind, LossKind::Unrecorded | LossKind::Damaged) => {
                self.streams.distrust_events();
            }
            Body::EventRecord(used) => self.streams.record_event(note, used, succeeded),
            Body::StreamCapture(capture) => self.streams.set_capturing(capture.stream, capture.edge == Edge::Start),
            Body::StreamWait(used) if succeeded => self.streams.wait_for_event(note, used),
            Body::Sync(wait) | Body::Query(wait) if succeeded => return Some(self.proof_of_wait(note, wait)),
            Body::ContextEnd(end) if succeeded => return Some(Self::proof_of_end(note, end)),
            // A copy of nothing may never reach its stream.
            Body::Copy(copy) if succeeded && copy.bytes > 0 => {
                let op = StreamOp::of_note(note, copy.stream, None);
                self.streams.enqueue(&op, Clock::default());
                // No other copy is sure to have happened when its call returns.
                if copy.blocking && copy.direction == Direction::DeviceToHost {
                    let clock = self.streams.of_stream(op.stream, op.through());
                    let device = self.device_of(op.stream);
                    return Some(Proof { clock, by: op.ending(), device, is_discarded: false });
                }
            }
            Body::Free(free) if succeeded => {
                if let Some(stream) = free.stream {
                    self.streams.enqueue(&StreamOp::of_note(note, stream, None), Clock::default());
                }
            }
            Body::StreamWait(_) | Body::Sync(_) | Body::Query(_) | Body::ContextEnd(_) => {}
            Body::Copy(_) | Body::Free(_) | Body::Alloc(_) | Body::Load(_) | Body::Error(_) | Body::Loss(_) => {}
            // A graph launch comes as a submission, and marks through `expect_marks`.
            Body::GraphLaunch(_) | Body::Marks(_) | Body::Fault(_) | Body::Library(_) | Body::Range(_) => {}
            Body::GpuTime(_) | Body::CopyTime(_) | Body::Scan(_) | Body::Stack(_) | Body::Operator(_) => {}
            Body::End | Body::CommandEnd(_) | Body::Communicator(_) | an_nccl_call!() | Body::Unknown => {}
        }
        None
    }

    /// A wait puts nothing on its stream, so one for the legacy stream is not promised to cover the blocking ones.
    fn proof_of_wait(&mut self, note: &Note, wait: &Wait) -> Proof {
        self.streams.devices.extend(wait.device);
        let now = Point::before(note);
        let is_for_event = wait.event.is_some() || is_call_of(note, "Event");
        // Another thread can launch between the readings of these two ids, and both come before the call.
        let is_for_all = !is_for_event && (wait.before_id >= note.next_id || self.knows_joins() && wait.before_id != 0);
        // An event may have been recorded before other calls, with no launch between them.
        let point = if is_for_all { now } else { Point { reach: Position::before_id(wait.before_id), ..now } };
        let clock = self.streams.of_event(note, wait).unwrap_or_else(|| match (wait.stream, wait.context) {
            (Some(stream), _) if is_for_all => self.streams.of_stream(stream, now),
            (Some(stream), _) => Clock::of(Scope::Stream(stream), point),
            (None, Some(context)) if is_for_event => Clock::of(Scope::Context(context), point),
            (None, Some(context)) => {
                let mut clock = self.streams.of_context(context, now);
                clock.add(Scope::Device(wait.device), point);
                clock
            }
            (None, None) => {
                let mut clock = Clock::of(Scope::Device(wait.device), point);
                for context in wait.device.into_iter().flat_map(|device| self.streams.contexts_of(device)) {
                    clock.add(Scope::Context(context), point);
                }
                clock
            }
        });
        Proof { clock, by: Ending::of(note), device: wait.device, is_discarded: false }
    }

    fn proof_of_end(note: &Note, end: &ContextEnd) -> Proof {
        let clock = end.context.map(|it| Clock::of(Scope::Context(it), Point::before(note))).unwrap_or_default();
        Proof { clock, by: Ending::of(note), device: end.device, is_discarded: true }
    }

    /// Takes the marks ahead of the events, so as to learn what the launches that they name came after.
    pub(super) fn expect_marks(&mut self, marks: &[StreamMark], retired_stream: Option<u32>) {
        self.retired_stream = retired_stream;
        for mark in marks {
            // This stands until its launch comes by, which it may not in a trace with gaps.
            let point = Point { reach: Position::after_id(mark.finished_id), tid: 0, time_ns: u64::MAX };
            self.marks.insert(mark.stream, Mark { point, clock: Clock::of(Scope::Stream(mark.stream), point) });
        }
    }

    #[inline]
    pub(super) fn add_submission(&mut self, submission: &Submission, is_accepted: bool) {
        let op = &submission.op;
        if is_accepted {
            self.streams.enqueue(op, Clock::default());
            self.last_launches.insert(op.device, *submission);
        }
        if let Some(mark) = self.marks.get_mut(&op.stream)
            && mark.point.reach == op.through().reach
        {
            *mark = Mark { point: op.through(), clock: self.streams.of_stream(op.stream, op.through()) };
        } else if self.retired_stream.is_some_and(|last| op.stream <= last) && !self.marks.contains_key(&op.stream) {
            self.retired.insert(op.stream, op.through());
        }
    }

    pub(super) fn apply_marks(&mut self) {
        self.marked.extend(self.retired.drain().map(|(stream, point)| (Scope::Stream(stream), point)));
        for &(scope, point) in self.marks.values().flat_map(|mark| mark.clock.entries()) {
            let known = self.marked.entry(scope).or_insert(point);
            *known = point.max(*known);
        }
    }
}

/// What verbs ask it.
impl Order {
    /// Whether `op` is no longer on the GPU: it is known to have finished, or its context has ended.
    pub fn has_finished(&self, op: &StreamOp) -> bool {
        self.points(op.stream, op.device).any(|point| point.covers(op))
    }

    /// Whether CUDA guarantees that `earlier` finishes before `later` starts. Ask it during a pass, of the
    /// current event's work: the model keeps only what the latest work on each stream waits for.
    pub fn is_before(&self, earlier: &StreamOp, later: &StreamOp) -> bool {
        let now = later.point();
        if earlier == later || !now.covers(earlier) {
            return false;
        }
        earlier.stream == later.stream
            || self.streams.scopes_of(earlier.stream, earlier.device).any(|scope| {
                let by_host = self.finished.awaited.get(&scope).filter(|(_, wait)| now.follows(*wait));
                let by_stream = self.streams.awaited_by(later).filter_map(|clock| clock.get(scope));
                by_stream.chain(by_host.map(|it| &it.0)).any(|point| point.covers(earlier))
            })
    }

    /// The work that was last put on `stream`.
    pub fn latest(&self, stream: u32) -> Option<&StreamOp> {
        self.streams.latest(stream)
    }

    /// `None` if the trace does not hold the graph's edges.
    pub fn graph(&self, graph: u32) -> Option<&GraphOrder> {
        self.graphs.get(&graph)
    }

    pub fn device_of(&self, stream: u32) -> Option<u32> {
        self.streams.device_of(stream)
    }

    pub fn context_of(&self, stream: u32) -> Option<u32> {
        self.streams.facts(stream)?.context
    }

    /// Whether the trace records what joins its streams. Those of cudatrace's first release do not.
    pub fn knows_joins(&self) -> bool {
        self.streams.are_declared
    }

    /// How many streams have been declared or used.
    pub fn stream_count(&self) -> usize {
        self.streams.count()
    }

    /// Whether all of a stream's launches up to `id` have finished, the unrecorded ones too.
    pub fn stream_is_past(&self, stream: u32, device: Option<u32>, id: LaunchId) -> bool {
        self.points(stream, device).any(|point| point.reach.next_id > id)
    }

    pub fn device_is_past(&self, device: u32, id: LaunchId) -> bool {
        let is_past = |scope| self.finished.points(scope).any(|point| point.reach.next_id > id);
        let mut contexts = self.streams.contexts_of(device).peekable();
        match contexts.peek() {
            Some(_) => contexts.all(|context| is_past(Scope::Context(context))),
            None => is_past(Scope::Device(Some(device))),
        }
    }

    /// Whether the trace does not record what joins its streams, and on every device a wait for some stream
    /// reached past the launch `id`. That makes it likely, and never certain, that the launch has finished.
    pub fn precedes_a_wait(&self, id: LaunchId) -> bool {
        let mut devices = self.last_launches.keys().peekable();
        devices.peek().is_some() && devices.all(|&device| self.precedes_a_wait_on(device, id))
    }

    fn precedes_a_wait_on(&self, device: Option<u32>, id: LaunchId) -> bool {
        let is_same = |other: Option<u32>| other == device || self.streams.devices.len() <= 1;
        let mut waits = self.finished.last_wait_ids.iter();
        !self.knows_joins() && waits.any(|(&other, &reached)| is_same(other) && id < reached)
    }

    /// Whether something waited for the last launch of each device, so that a fault in it would have shown.
    pub(super) fn has_awaited_the_last_launches(&self) -> bool {
        self.last_launches.iter().all(|(&device, Submission { last_id, op, .. })| {
            let scopes = self.streams.scopes_of(op.stream, device);
            self.precedes_a_wait_on(device, *last_id)
                || scopes.flat_map(|scope| self.awaited_points(scope)).any(|point| point.covers(op))
        })
    }

    /// The thread that made the last launch which the stream's mark says has finished, if the trace has that launch.
    pub fn marked_thread(&self, stream: u32) -> Option<u32> {
        self.marks.get(&stream).filter(|_| !self.marked.is_empty()).map(|mark| mark.point.tid).filter(|&tid| tid != 0)
    }

    fn points(&self, stream: u32, device: Option<u32>) -> impl Iterator<Item = &Point> {
        let scopes = self.streams.scopes_of(stream, device);
        scopes.flat_map(|scope| self.awaited_points(scope).chain(self.finished.discarded.get(&scope)))
    }

    fn awaited_points(&self, scope: Scope) -> impl Iterator<Item = &Point> {
        self.finished.awaited.get(&scope).map(|it| &it.0).into_iter().chain(self.marked.get(&scope))
    }
}
