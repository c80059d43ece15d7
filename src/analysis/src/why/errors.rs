//! The errors that a call returned on its own account, as against a fault of the GPU.

use std::collections::HashMap;
use std::sync::Arc;

use cudatrace_trace::event::{Alloc, Body, Event, Image, LaunchId, Memory, Note, Stack};
use cudatrace_trace::read::Error;

use super::query::{Query, Selected};
use super::refusal::{self, Refusals};
use super::{meanings, memory, rejection};
use crate::findings::{Finding, Kind, MAX_LAUNCHES, OwnedLaunch};
use crate::fmt::counted;
use crate::model::{OUT_OF_MEMORY, ProcessModel, UnsuccessfulCall, is_recoverable, is_routine};
use crate::stacks::{Symbolizer, is_cuda_library};

/// Of different errors in one process.
const MAX_GROUPS: usize = 1000;

/// What tells one error from another.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Key {
    /// `None` for an error that every call repeats.
    api: Option<Arc<str>>,
    status: Option<i32>,
    /// A kernel's index, or an image's number.
    about: Option<usize>,
    selected: bool,
}

#[derive(Debug)]
enum Subject {
    Launch(OwnedLaunch),
    Other(Body),
}

#[derive(Debug)]
struct Failure {
    call: UnsuccessfulCall,
    subject: Subject,
    stack: Option<Arc<Stack>>,
    /// What memory as it then stood says of it.
    cause: Option<String>,
}

#[derive(Debug)]
struct Group {
    /// The first; but of allocations the last, since the program got past those before it.
    shown: Failure,
    launches: Vec<LaunchId>,
    count: u64,
    last_next_id: LaunchId,
    last_ns: u64,
    /// PyTorch's allocator passed the last of them on as a refusal, which is then the finding.
    is_passed_on: bool,
}

/// Repeats of one error are one finding.
#[derive(Debug, Default)]
pub struct Errors {
    places: HashMap<Key, usize>,
    groups: Vec<Group>,
    pub overflowed: bool,
    /// When the last allocation that succeeded was made, of the GPU's memory and of any.
    last_gpu_allocation_ns: u64,
    last_allocation_ns: u64,
    has_spoiled_capture: bool,
    refusals: Refusals,
}

impl Errors {
    /// After a fault of the GPU every call fails, so errors are taken only up to it.
    #[inline]
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>, selected: bool) {
        match (UnsuccessfulCall::of(event, selected), event) {
            (Some(call), _) if call.status.is_some() && model.fault.is_none() => self.add_error(model, call, event),
            (None, Event::Note(note @ Note { body: Body::Alloc(alloc), .. })) if alloc.is_tensor() => {
                self.add_tensor(note, alloc, selected);
            }
            (None, Event::Note(Note { body: Body::Alloc(alloc), time_ns, .. })) => {
                self.last_allocation_ns = *time_ns;
                if !matches!(alloc.memory, Memory::Pinned | Memory::Global) {
                    self.last_gpu_allocation_ns = *time_ns;
                }
            }
            _ => {}
        }
    }

    fn add_tensor(&mut self, note: &Note, alloc: &Alloc, selected: bool) {
        if alloc.address != 0 {
            return self.refusals.add_granted();
        }
        let is_behind_it = |it: &&mut Group| {
            it.last_next_id == note.next_id && !it.shown.call.is_launch && it.shown.call.error() == OUT_OF_MEMORY
        };
        let mut cause = None;
        for group in self.groups.iter_mut().filter(is_behind_it) {
            (group.is_passed_on, cause) = (true, Some(group.shown.call.clone()));
        }
        self.refusals.add(note, alloc, cause, selected);
    }

    fn add_error(&mut self, model: &ProcessModel, call: UnsuccessfulCall, event: Event<'_>) {
        let error = call.error();
        let is_echo = self.has_spoiled_capture && error == "cudaErrorStreamCaptureInvalidated";
        if is_echo || !call.is_launch && is_routine(&error) {
            return;
        }
        self.has_spoiled_capture |= meanings::is_about_capture(&error);
        let is_general = meanings::is_failure_to_start(&error);
        let about = match event {
            _ if is_general => None,
            Event::Launch(launch) => Some(launch.kernel().index),
            Event::Note(_) if is_recoverable(&error) => None,
            Event::Note(note) => image_of(&note.body).and_then(|image| Some(image.module? as usize)),
        };
        let api = Some(call.api.clone()).filter(|_| !is_general);
        let key = Key { api, status: call.status, about, selected: call.selected };
        if self.groups.len() >= MAX_GROUPS && !self.places.contains_key(&key) {
            self.overflowed = true;
            return;
        }
        let failure = || Failure::of(model, &call, event);
        let at = *self.places.entry(key).or_insert_with(|| {
            let (shown, launches) = (failure(), Vec::new());
            self.groups.push(Group { shown, launches, count: 0, last_next_id: 0, last_ns: 0, is_passed_on: false });
            self.groups.len() - 1
        });
        let group = &mut self.groups[at];
        // A retry follows at once, with no launch between, and is the same failure.
        if error == OUT_OF_MEMORY && !call.is_launch && call.next_id > group.last_next_id {
            group.shown = failure();
        }
        group.count += 1;
        (group.last_next_id, group.last_ns, group.is_passed_on) = (call.next_id, call.time_ns, false);
        if call.is_launch && group.launches.len() < MAX_LAUNCHES {
            group.launches.push(call.next_id);
        }
    }

    pub fn explain(&self, query: &Query<'_>, symbolizer: &mut Symbolizer) -> Result<Vec<Selected>, Error> {
        let mut findings = Vec::from_iter(self.refusals.explain(query, symbolizer)?);
        for group in self.groups.iter().filter(|group| !group.is_passed_on) {
            let is_survived = self.is_survived(group, query);
            if !(is_survived && group.shown.is_a_probe()) {
                findings.push((group.explain(query, is_survived, symbolizer)?, group.shown.call.selected));
            }
        }
        Ok(findings)
    }

    /// Whether the caller only asked, or had another way. A launch or a copy that the program went on without
    /// is lost work all the same.
    fn is_survived(&self, group: &Group, query: &Query<'_>) -> bool {
        let Group { shown, last_ns, .. } = group;
        let (error, command_end) = (shown.call.error(), query.model.command_end);
        let went_on = query.model.last_accepted.is_some_and(|it| it.id >= group.last_next_id);
        let has_failed = command_end.is_some_and(|end| !end.is_success());
        match &shown.subject {
            Subject::Launch(_) => went_on && shown.is_from_cuda_library() && !has_failed,
            _ if shown.call.is_launch || has_failed && meanings::is_about_capture(&error) => false,
            Subject::Other(body) if error == OUT_OF_MEMORY => {
                let is_pinned = matches!(body, Body::Alloc(Alloc { memory: Memory::Pinned, .. }));
                let got_more = if is_pinned { self.last_allocation_ns } else { self.last_gpu_allocation_ns } > *last_ns;
                if has_failed { went_on && got_more } else { went_on || got_more }
            }
            Subject::Other(Body::Load(_) | Body::Error(_)) if meanings::is_failure_to_start(&error) => {
                // A helper that asked whether there is a GPU, in a job that did its work in another process.
                went_on || command_end.is_some() && !has_failed && query.pass.trace.sources.len() > 1
            }
            Subject::Other(Body::Load(_) | Body::Error(_)) => {
                went_on || shown.is_from_cuda_library() && self.last_allocation_ns > *last_ns
            }
            // A job that can lose a rank makes a new communicator, and goes on.
            Subject::Other(_) if meanings::may_come_from_another_rank(&error) => {
                went_on && command_end.is_some() && !has_failed
            }
            Subject::Other(_) => went_on && is_recoverable(&error),
        }
    }
}

fn image_of(body: &Body) -> Option<&Image> {
    match body {
        Body::Load(image) | Body::Error(image) => Some(image),
        _ => None,
    }
}

impl Failure {
    fn of(model: &ProcessModel, call: &UnsuccessfulCall, event: Event<'_>) -> Self {
        let (subject, cause) = match event {
            Event::Launch(launch) => (Subject::Launch(OwnedLaunch::of(launch)), None),
            Event::Note(note) => (Subject::Other(note.body.clone()), rejection::of_note(&call.error(), note, model)),
        };
        Self { call: call.clone(), subject, stack: event.stack().cloned(), cause }
    }

    /// NCCL asks after its kernels for every GPU, and PyTorch tries for kinds of memory. A refusal is no news.
    fn is_a_probe(&self) -> bool {
        let asks_for_a_feature = matches!(self.subject, Subject::Other(Body::Error(_)))
            && matches!(&*self.call.error(), "cudaErrorNotSupported" | "cudaErrorNotPermitted");
        asks_for_a_feature || self.is_from_cuda_library() && !self.call.is_launch
    }

    fn is_from_cuda_library(&self) -> bool {
        let object = match &self.subject {
            Subject::Launch(launch) => launch.shape.kernel.facts.object.as_deref(),
            Subject::Other(body) => image_of(body).and_then(|image| image.object.as_deref()),
        };
        object.is_some_and(is_cuda_library)
    }

    /// What failed, and why where that is known.
    fn in_words(&self, query: &Query<'_>) -> String {
        let (error, devices) = (self.call.error(), &query.model.devices);
        let (what, cause) = match &self.subject {
            Subject::Launch(launch) => {
                (format!("launch #{} was rejected", launch.id), rejection::of_launch(&error, launch, devices))
            }
            // Which call a runtime makes first means nothing to its user.
            Subject::Other(Body::Error(_)) if meanings::is_failure_to_start(&error) => {
                ("CUDA could not start".to_owned(), meanings::of(&error).map(str::to_owned))
            }
            Subject::Other(body) => {
                let architectures = image_of(body).map_or(&[][..], |it| &it.architectures);
                let cause = self.cause.clone().or_else(|| rejection::of_call(&error, architectures, None, devices));
                (rejection::failure_of(&self.call.api, body), cause)
            }
        };
        let inherited = matches!(&*error, "cudaErrorInitializationError" | "cudaErrorDeviceUninitialized");
        match (query.source.process.cuda_parent.filter(|_| inherited), cause) {
            (Some(parent), _) => format!(
                "{what}: this process is a fork of pid {parent}, which had already initialised CUDA; fork before \
                 the first CUDA call, or start workers with spawn"
            ),
            (None, Some(cause)) => format!("{what}: {cause}"),
            (None, None) => format!("{what}: {error}"),
        }
    }
}

impl Group {
    fn explain(&self, query: &Query<'_>, is_survived: bool, symbolizer: &mut Symbolizer) -> Result<Finding, Error> {
        let Failure { call, subject, stack, .. } = &self.shown;
        let (error, alloc) = match subject {
            Subject::Other(Body::Alloc(alloc)) => (call.error(), Some(alloc)),
            _ => (call.error(), None),
        };
        let kind = match &*error {
            _ if is_survived => Kind::RecoveredCall,
            error if meanings::is_missing_code(error) => Kind::NoCode,
            _ if call.is_launch => Kind::RejectedLaunch,
            OUT_OF_MEMORY if alloc.is_none_or(|it| memory::wrapped(it.bytes).is_none()) => Kind::OutOfMemory,
            _ => Kind::FailedCall,
        };
        let mut finding = query.opening(kind, call);
        finding.reason = self.shown.in_words(query);
        match subject {
            Subject::Launch(launch) => finding.suspects = vec![launch.describe(Vec::new(), symbolizer)],
            Subject::Other(_) => finding.site = stack.as_ref().and_then(|stack| symbolizer.site(stack)),
        }
        if self.count > 1 {
            finding.summary += &format!("; it was returned {}", counted(self.count - 1, "more time"));
        }
        if kind == Kind::OutOfMemory {
            refusal::add_holders(query, call.time_ns, alloc, &mut finding, symbolizer)?;
        }
        if !is_survived && !meanings::is_failure_to_start(&error) {
            finding.notes.extend(query.record_again(None));
        }
        Ok(Finding {
            collective: meanings::may_come_from_another_rank(&error).then(|| call.api.to_string()),
            certain: !is_survived,
            may_be_harmless: is_survived,
            launches: self.launches.clone(),
            count: self.count,
            ..finding
        })
    }
}
