//! The model itself: it hands each event to the parts that it bears on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cudatrace_trace::event::{
    Blame, Body, CommandEnd, ContextEnd, Device, Event, Fault, Launch, LaunchId, Marks, Note, StreamMark,
};
use cudatrace_trace::read::{Events, Source};
use serde::Serialize;

use super::calls::{UnsuccessfulCall, an_nccl_call, an_ordering_call, returned_ns};
use super::gaps::Gaps;
use super::memory::AddressSpace;
use super::order::{Finished, Order, Proof, Submission};
use super::ranges::Ranges;
use super::tensors::Tensors;

/// A thread is in one call at a time, so only a damaged trace has more open than this.
const MOST_OPEN_CALLS: usize = 4096;

/// The parts that cost time or memory are off until a verb asks for them.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Follow each launch onto its stream, for [`ProcessModel::submission`] and for the marks.
    pub submissions: bool,
    pub memory: bool,
    /// Follow the tensors inside that memory too.
    pub tensors: bool,
    pub ranges: bool,
    /// Leave memory as it stood at this time.
    pub memory_until_ns: Option<u64>,
    /// Read the launches that the marks show to be unfinished, though `--keep` has dropped all around them.
    pub unfinished: bool,
    /// These two stand in for notes that the trace does not hold yet.
    pub marks: Option<Marks>,
    pub dump: Option<Fault>,
}

/// Where a process stands at the end of its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Exited,
    Running,
    /// Neither seen to exit nor known to be alive: killed, crashed, or read from a log.
    Unfinished,
}

/// What is known of one process. Verbs are given it to read, and only events change it.
#[derive(Debug, Default)]
pub struct ProcessModel {
    pub devices: BTreeMap<u32, Device>,
    /// By name, the versions that were loaded.
    pub libraries: BTreeMap<String, BTreeSet<Option<String>>>,
    /// As it stood at the fault, if there was one.
    pub order: Order,
    pub memory: AddressSpace,
    pub tensors: Tensors,
    pub ranges: Ranges,
    pub gaps: Gaps,
    pub has_unsuccessful_call: bool,
    /// The calls that never returned, oldest first.
    pub open_calls: Vec<UnsuccessfulCall>,
    /// The first call to return a fault of the GPU. Every later call repeats it.
    pub fault: Option<UnsuccessfulCall>,
    pub dump: Option<Fault>,
    /// Where the GPU may have run on past its fault, the span in which the dump was written.
    pub dumped_ns: Option<Range<u64>>,
    /// `None` too where they cannot be trusted.
    pub marks: Option<Marks>,
    /// The last launch that the GPU was given.
    pub last_accepted: Option<Submission>,
    pub last_ns: u64,
    /// When it reached `exit`.
    pub ended_ns: Option<u64>,
    /// How the command ended, where `record` saw it.
    pub command_end: Option<CommandEnd>,
    is_alive: bool,
    options: Options,
    /// The last submission, and whether the current event began it.
    current: (Submission, bool),
    before_dump: Option<BeforeDump>,
    /// Of the latest launch, once there are tensors.
    pub(super) given: Given,
}

/// When a launch was given its arguments.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Given {
    #[default]
    Now,
    /// It is a graph's kernel, made by this captured launch if that is known.
    AtCapture(Option<LaunchId>),
}

/// What the waits had proved by the time that a fault dump was written.
///
/// Under `skip_abort` the driver lets the GPU go on after its dump. Unless the kernel faults again,
/// the error is then lost: later marks are written and waits succeed. And where the faulting warp had
/// exited, the next kernel may have begun before the GPU was stopped. Whether either may have happened
/// shows only at the end, so this is kept beside the whole of what has finished until then.
#[derive(Debug)]
struct BeforeDump {
    dumped_ns: Range<u64>,
    finished: Finished,
}

impl BeforeDump {
    fn new(dump: &Fault, start_unix_ns: u64) -> Self {
        const SECOND_NS: u64 = 1_000_000_000;
        let own_clock = |unix_s: u64| (unix_s * SECOND_NS).saturating_sub(start_unix_ns);
        let second = dump.unix_s.map(u64::from);
        Self {
            dumped_ns: second.map_or(0..u64::MAX, |it| own_clock(it)..own_clock(it + 1)),
            finished: Finished::default(),
        }
    }
}

impl Options {
    /// Memory, and the tensors in it.
    pub fn with_tensors() -> Self {
        Self { memory: true, tensors: true, ..Self::default() }
    }
}

impl ProcessModel {
    pub fn new(mut options: Options) -> Self {
        Self { marks: options.marks.take(), dump: options.dump.take(), options, ..Self::default() }
    }

    /// Takes what a trace says ahead of its events, and which bears on how they are to be taken.
    pub(crate) fn begin(&mut self, events: &mut Events) {
        self.is_alive = events.is_running();
        for note in events.declared() {
            // A stream is declared during its first call, whose own note can come first.
            if matches!(note.body, Body::Marks(_) | Body::Fault(_) | Body::Loss(_) | Body::Stream(_)) {
                self.add_body(note, true);
            }
        }
        if let Some(marks) = &self.marks {
            self.order.expect_marks(&marks.streams, marks.retired_stream);
        }
        if self.options.unfinished {
            events.keep_unfinished(self.stream_marks());
        }
        self.before_dump = self.dump.as_ref().map(|dump| BeforeDump::new(dump, events.process().start_unix_ns));
    }

    /// Takes whether a process that is being followed is still alive.
    pub(crate) fn resume(&mut self, events: &Events) {
        self.is_alive = events.is_running();
    }

    /// Takes the next event. Every event counts, whether or not the selection keeps it.
    #[inline(always)]
    pub fn apply(&mut self, event: Event<'_>, selected: bool) {
        // The command can outlive the process by any time.
        if !matches!(event, Event::Note(Note { body: Body::CommandEnd(_), .. })) {
            self.last_ns = self.last_ns.max(event.time_ns());
        }
        self.current.1 = false;
        match event {
            Event::Launch(launch) => self.add_launch(launch),
            Event::Note(note) => self.add_note(note, selected),
        }
        if let Some(call) = UnsuccessfulCall::of(event, selected) {
            self.add_unsuccessful(call);
        }
    }

    #[inline(always)]
    fn add_launch(&mut self, launch: &Launch<'_>) {
        self.gaps.add_id(launch.id);
        // A graph's kernels belong to the graph launch before them.
        if self.follows_launches() && !launch.captured && !self.current.0.holds(launch.id) {
            self.submit(Submission::of_launch(launch), launch.status == Some(0));
        }
        if !self.tensors.is_empty() {
            self.bind_tensors(launch);
        }
    }

    /// A graph keeps addresses, so what they stood for is noted at the capture.
    #[inline(never)]
    fn bind_tensors(&mut self, launch: &Launch<'_>) {
        self.given = if launch.graph.is_some() { Given::AtCapture(self.capture_of(launch)) } else { Given::Now };
        if launch.captured {
            let arguments = launch.arguments().filter_map(|argument| argument.bytes);
            let words = arguments.flat_map(|bytes| bytes.as_chunks::<8>().0).map(|word| u64::from_le_bytes(*word));
            let tensors = words.filter_map(|address| Some((address, self.tensors.live_at(address)?.clone())));
            self.tensors.add_captured(launch.id, tensors.collect());
        }
    }

    /// The captured launch that made a graph's kernel.
    pub fn capture_of(&self, launch: &Launch<'_>) -> Option<LaunchId> {
        let place = launch.graph?;
        self.order.graph(place.id)?.capture_of(place.node)
    }

    #[inline(never)]
    fn add_note(&mut self, note: &Note, selected: bool) {
        self.gaps.add_next_id(note.next_id);
        self.memory.changes.clear();
        self.add_body(note, selected);
    }

    /// This is where a kind of note gets its meaning.
    #[deny(clippy::wildcard_enum_match_arm)]
    fn add_body(&mut self, note: &Note, selected: bool) {
        let succeeded = note.call.as_ref().is_none_or(|call| call.status == Some(0));
        let changes_memory =
            succeeded && self.options.memory && self.options.memory_until_ns.is_none_or(|ns| note.time_ns <= ns);
        if changes_memory && self.options.tensors {
            self.add_to_tensors(note);
        }
        if let Some(proof) = self.order.add_note(note, succeeded) {
            self.prove(note, &proof);
        }
        match &note.body {
            Body::Device(device) => drop(self.devices.insert(device.device, device.clone())),
            Body::Library(library) => {
                self.libraries.entry(library.name.clone()).or_default().insert(library.version.clone());
            }
            Body::GraphLaunch(graph) => {
                self.gaps.add_id(graph.id);
                if self.follows_launches() {
                    self.submit(Submission::of_graph(note, graph), succeeded);
                }
            }
            // A tensor is no call to CUDA, and leaves the allocation around it alone.
            Body::Alloc(alloc) if alloc.is_tensor() => {}
            Body::Free(free) if free.tensor => {}
            Body::Alloc(alloc) if changes_memory => self.memory.allocate(note, alloc),
            Body::Free(free) if changes_memory => self.memory.free(note, free),
            Body::ContextEnd(ContextEnd { context: Some(context), .. }) if changes_memory => {
                self.memory.end_context(note, *context)
            }
            Body::Range(range) if self.options.ranges => self.ranges.add_edge(note, range, selected),
            Body::Alloc(_) | Body::Free(_) | Body::Range(_) => {}
            Body::Loss(loss) => self.gaps.add_loss(note, loss),
            Body::Marks(marks) => self.marks = Some(marks.clone()),
            Body::Fault(dump) => self.dump = Some((**dump).clone()),
            Body::End => self.ended_ns = Some(note.time_ns),
            Body::CommandEnd(end) => self.command_end = Some(*end),
            // Only the outcome of these calls matters, and that is taken for every note.
            Body::Load(_) | Body::Error(_) | an_nccl_call!() => {}
            // It means something only beside the other ranks'.
            Body::Communicator(_) => {}
            // These bear only on the order.
            Body::Sync(_) | Body::Copy(_) | Body::Stream(_) | Body::Graph(_) | an_ordering_call!() => {}
            // The reader folds these into launches, or drops them.
            Body::GpuTime(_)
            | Body::CopyTime(_)
            | Body::Scan(_)
            | Body::Stack(_)
            | Body::Operator(_)
            | Body::Unknown => {}
        }
    }

    fn add_to_tensors(&mut self, note: &Note) {
        match &note.body {
            Body::Alloc(alloc) if alloc.is_tensor() => self.tensors.allocate(note, alloc, &mut self.memory),
            Body::Alloc(alloc) => self.tensors.forget_within(alloc),
            Body::Free(free) if free.tensor => self.tensors.free(note, free.address, &mut self.memory),
            Body::Copy(copy) => copy.to.into_iter().for_each(|address| self.tensors.add_copy_to(address)),
            Body::StreamCapture(capture) => self.tensors.add_capture_edge(note, capture, self.memory.allocations),
            _ => {}
        }
    }

    /// Whether a stream-ordered free comes before a launch is a question of order too.
    #[inline(always)]
    fn follows_launches(&self) -> bool {
        self.options.submissions || self.options.memory
    }

    #[inline]
    fn submit(&mut self, submission: Submission, is_accepted: bool) {
        self.current = (submission, true);
        self.order.add_submission(&submission, is_accepted);
        if is_accepted {
            self.last_accepted = Some(submission);
        }
    }

    /// Lets a call that succeeded show how far the GPU had come, where it can be believed.
    fn prove(&mut self, note: &Note, proof: &Proof) {
        // A program can reset the device and go on; what succeeds then proves nothing.
        if self.fault.is_some() {
            return;
        }
        self.order.finished.add(proof);
        if let Some(before) = &mut self.before_dump
            && returned_ns(note).is_some_and(|ns| ns < before.dumped_ns.start)
        {
            before.finished.add(proof);
        }
    }

    #[cold]
    fn add_unsuccessful(&mut self, call: UnsuccessfulCall) {
        self.has_unsuccessful_call = true;
        if call.status.is_none() {
            if self.open_calls.len() < MOST_OPEN_CALLS {
                self.open_calls.push(call);
            }
        } else if self.fault.is_none() && call.is_device_fault() {
            self.fault = Some(call);
        }
    }

    /// Settles what only the whole trace can tell.
    pub(crate) fn finish(&mut self, source: &Source) {
        self.gaps.finish(source, self.is_alive);
        let has_stopped = self.dump.as_ref().is_some_and(|dump| dump.blame == Blame::Warp)
            && (self.fault.is_some() || self.was_aborted());
        if let Some(before) = self.before_dump.take().filter(|_| !has_stopped) {
            (self.order.finished, self.dumped_ns, self.marks) = (before.finished, Some(before.dumped_ns), None);
        }
        // Marks from after the fault were written once the device had been reset.
        if let Some(fault) = &self.fault
            && self.stream_marks().iter().any(|mark| mark.finished_id >= fault.next_id)
        {
            self.marks = None;
        }
        if self.marks.is_some() {
            self.order.apply_marks();
        }
    }

    /// The launch or graph launch that the current event is. A graph's kernels are none of their own.
    #[inline]
    pub fn submission(&self) -> Option<&Submission> {
        let (submission, is_new) = &self.current;
        is_new.then_some(submission)
    }

    /// A forked child can keep the lock that shows its parent to be alive, so a recorded exit comes first.
    pub fn state(&self) -> State {
        match self.ended_ns {
            Some(_) => State::Exited,
            None if self.is_alive => State::Running,
            None => State::Unfinished,
        }
    }

    pub fn has_faulted(&self) -> bool {
        self.fault.is_some() || self.dump.is_some()
    }

    /// Whether the driver ended the process over its dump.
    pub fn was_aborted(&self) -> bool {
        self.ended_ns.is_none() && self.dump.as_ref().is_some_and(|dump| dump.aborts)
    }

    pub fn stream_marks(&self) -> &[StreamMark] {
        self.marks.as_ref().map_or(&[], |marks| &marks.streams)
    }

    pub fn mark(&self, stream: u32) -> Option<&StreamMark> {
        self.stream_marks().iter().find(|mark| mark.stream == stream)
    }

    /// Whether anything waited for the last launch of each device, so that a fault in it would have shown.
    pub fn has_awaited_the_last_launch(&self) -> bool {
        self.order.has_awaited_the_last_launches()
    }
}
