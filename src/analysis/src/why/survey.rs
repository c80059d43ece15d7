//! The first pass over a process.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use cudatrace_trace::event::{Blame, Body, Device, Event, Fault, LaunchId, Marks, Note, StreamMark};
use cudatrace_trace::read::Error;

use super::Evidence;
use super::errors::{self, Errors};
use super::finished::{Finished, Proof, Submission};
use crate::findings::Ids;
use crate::pass::Pass;

/// A thread is in one call at a time, so more open calls than this say nothing new.
const MAX_OPEN_CALLS: usize = 64;

/// A hooked call that failed or never returned.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub api: Arc<str>,
    pub status: Option<i32>,
    pub time_ns: u64,
    pub returned_ns: u64,
    /// The id of the launch that it made, or else of the next one.
    pub next_id: LaunchId,
    pub is_launch: bool,
    /// The stream that it was for, if it was for one.
    pub stream: Option<u32>,
    pub selected: bool,
}

impl Attempt {
    /// `None` for a call that succeeded, and for a graph's kernels, whose call is the graph launch.
    fn of(event: Event<'_>, selected: bool) -> Option<Self> {
        let (api, status, host_ns, next_id, is_launch, stream) = match event {
            Event::Launch(it) if it.status == Some(0) || it.graph.is_some() => return None,
            Event::Launch(it) => {
                let stream = Some(it.stream);
                (it.api.into(), it.status, it.host_ns, it.id, true, stream)
            }
            Event::Note(note) => {
                let call = note.call.as_ref().filter(|call| call.status != Some(0))?;
                let (next_id, stream) = match note.body {
                    Body::GraphLaunch(graph) => (graph.id, Some(graph.stream)),
                    Body::Copy(copy) => (note.next_id, Some(copy.stream)),
                    Body::Sync(wait) => (note.next_id, wait.stream),
                    _ => (note.next_id, None),
                };
                let is_launch = matches!(note.body, Body::GraphLaunch(_));
                let api = call.api.clone();
                (api, call.status, call.host_ns, next_id, is_launch, stream)
            }
        };
        Some(Self {
            api,
            status,
            time_ns: event.time_ns(),
            returned_ns: event.time_ns().saturating_add(host_ns.unwrap_or(0)),
            next_id,
            is_launch,
            stream,
            selected,
        })
    }
}

#[derive(Debug, Default)]
pub struct Survey {
    /// The first call to return a fault of the GPU. Every later call repeats it.
    pub fault: Option<Attempt>,
    pub dump: Option<Fault>,
    pub marks: Option<Marks>,
    pub errors: Errors,
    /// The calls that never returned, oldest first.
    pub open_calls: Vec<Attempt>,
    /// As it stood at the fault, if there was one.
    pub finished: Finished,
    pub devices: HashMap<u32, Device>,
    pub selected_launches: u64,
    /// The last launch that the GPU was given.
    pub last_accepted: Option<Submission>,
    pub last_ns: u64,
    pub ended_ns: Option<u64>,
    /// Where the GPU may have run on past its fault, the span in which the dump was written.
    pub dumped_ns: Option<Range<u64>>,
    pub ids: Ids,
    current: Submission,
}

impl Survey {
    pub fn of(pass: Pass<'_>, place: usize, evidence: &Evidence) -> Result<Self, Error> {
        let survey = Self::read(pass, place, evidence, false)?;
        match &survey.dump {
            Some(dump) if dump.blame != Blame::Warp || survey.fault.is_none() && !survey.was_aborted() => {
                Self::read(pass, place, evidence, true)
            }
            _ => Ok(survey),
        }
    }

    fn read(pass: Pass<'_>, place: usize, evidence: &Evidence, may_have_run_on: bool) -> Result<Self, Error> {
        let mut survey = Self { dump: evidence.fault.clone(), marks: evidence.marks.clone(), ..Self::default() };
        let source = &pass.trace.sources[place];
        for note in source.events(pass.selection)?.declared() {
            match &note.body {
                Body::Fault(fault) => survey.dump = Some((**fault).clone()),
                Body::Marks(marks) => survey.marks = Some(marks.clone()),
                _ => {}
            }
        }
        if may_have_run_on {
            survey.allow_for_a_swallowed_fault(source.process.start_unix_ns);
        }
        for mark in survey.marks.iter().flat_map(|marks| &marks.streams) {
            // Until its launch comes by, which it may not in a trace with gaps.
            let proof = Proof { before_id: mark.finished_id.saturating_add(1), tid: 0, time_ns: u64::MAX };
            survey.finished.marks.insert(mark.stream, proof);
        }
        pass.read_all(place, |event, selected| survey.take(event, selected))?;
        survey.drop_marks_from_after_the_fault();
        Ok(survey)
    }

    pub fn has_faulted(&self) -> bool {
        self.fault.is_some() || self.dump.is_some()
    }

    /// Whether the driver ended the process over its dump.
    pub fn was_aborted(&self) -> bool {
        self.ended_ns.is_none() && self.dump.as_ref().is_some_and(|dump| dump.aborts)
    }

    pub fn mark(&self, stream: u32) -> Option<&StreamMark> {
        let mut marks = self.marks.iter().flat_map(|marks| &marks.streams);
        marks.find(|mark| mark.stream == stream)
    }

    pub fn has_seen_the_last_launch_finish(&self) -> bool {
        // A wait on another stream counts: streams are joined by events, which are not recorded.
        self.last_accepted.is_none_or(|it| it.last_id < self.finished.last_wait_id || self.finished.by_marks(&it))
    }

    fn take(&mut self, event: Event<'_>, selected: bool) {
        self.ids.take(event);
        let attempt = Attempt::of(event, selected);
        if let Some(work) = Submission::of(event, &self.current) {
            self.current = work;
            if attempt.is_none() {
                self.last_accepted = Some(work);
            }
            if let Some(proof) = self.finished.marks.get_mut(&work.stream)
                && proof.before_id - 1 == work.last_id
            {
                (proof.tid, proof.time_ns) = (work.tid, work.time_ns);
            }
        }
        self.last_ns = self.last_ns.max(event.time_ns());
        match event {
            Event::Launch(it) => self.selected_launches += u64::from(selected && !it.captured),
            Event::Note(note) => self.take_note(note),
        }
        let Some(attempt) = attempt else { return };
        if attempt.status.is_none() {
            if self.open_calls.len() < MAX_OPEN_CALLS {
                self.open_calls.push(attempt);
            }
        } else if errors::is_device_fault(&attempt.error()) {
            self.fault.get_or_insert(attempt);
        } else if self.fault.is_none() {
            self.errors.add(attempt, event);
        }
    }

    fn take_note(&mut self, note: &Note) {
        match &note.body {
            Body::Device(device) => drop(self.devices.insert(device.device, device.clone())),
            Body::End => self.ended_ns = Some(note.time_ns),
            // A program can reset the device and go on; what succeeds then proves nothing.
            _ if self.fault.is_none() && self.is_before_the_dump(note) => self.finished.apply(note),
            _ => {}
        }
    }

    /// Under `skip_abort` the driver lets the GPU go on after its dump. Unless the kernel faults again,
    /// the error is then lost: later marks are written and waits succeed. And where the faulting warp
    /// had exited, the next kernel may have begun before the GPU was stopped.
    fn allow_for_a_swallowed_fault(&mut self, start_unix_ns: u64) {
        const SECOND_NS: u64 = 1_000_000_000;
        let own_clock = |unix_s: u64| (unix_s * SECOND_NS).saturating_sub(start_unix_ns);
        let second = self.dump.as_ref().and_then(|dump| dump.unix_s).map(u64::from);
        self.dumped_ns = Some(second.map_or(0..u64::MAX, |it| own_clock(it)..own_clock(it + 1)));
        self.marks = None;
    }

    fn is_before_the_dump(&self, note: &Note) -> bool {
        let host_ns = note.call.as_ref().and_then(|call| call.host_ns);
        let returned_ns = note.time_ns.saturating_add(host_ns.unwrap_or(0));
        self.dumped_ns.as_ref().is_none_or(|span| returned_ns < span.start)
    }

    fn drop_marks_from_after_the_fault(&mut self) {
        let (Some(fault), Some(marks)) = (&self.fault, &self.marks) else {
            return;
        };
        if (marks.streams.iter()).any(|mark| mark.finished_id >= fault.next_id) {
            self.marks = None;
            self.finished.marks.clear();
        }
    }
}
