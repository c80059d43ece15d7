//! The errors that a call returned on its own account, as against a fault of the GPU.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, Image, LaunchId};
use cudatrace_trace::names::Names;
use cudatrace_trace::status;
use cudatrace_trace::text::{Bytes, Elapsed};

use super::survey::Attempt;
use super::{Selected, Subject, rejection};
use crate::findings::{Finding, Kept, Kind, MAX_LAUNCHES};
use crate::report::wording::counted;
use crate::stacks::Symbolizer;

/// Of different errors in one process.
const MAX_GROUPS: usize = 1000;

impl Attempt {
    /// The runtime's name for its error, which is the one that people have seen and search for.
    pub fn error(&self) -> Cow<'static, str> {
        let code = self.status.unwrap_or(0);
        match status::runtime_name(code) {
            Some(name) if !status::is_runtime(&self.api) => name.into(),
            _ => status::name(&self.api, code),
        }
    }

    /// A finding that begins with this call's error.
    pub fn finding(&self, kind: Kind, subject: &Subject<'_>) -> Finding {
        let (error, api, time) = (self.error(), &self.api, Elapsed(self.returned_ns));
        let summary = format!("{error}, first returned by {api} at {time}");
        Finding {
            error: Some(error.into_owned()),
            api: Some(api.to_string()),
            ..Finding::new(kind, &subject.source.process, self.returned_ns, summary)
        }
    }
}

/// Whether an error comes from work already on the GPU, and not from the call that returns it.
pub fn is_device_fault(error: &str) -> bool {
    is_hardware_fault(error)
        || matches!(
            error,
            "cudaErrorIllegalAddress"
                | "cudaErrorAssert"
                | "cudaErrorHardwareStackError"
                | "cudaErrorIllegalInstruction"
                | "cudaErrorMisalignedAddress"
                | "cudaErrorInvalidAddressSpace"
                | "cudaErrorInvalidPc"
                | "cudaErrorLaunchFailure"
                | "cudaErrorLaunchTimeout"
                | "cudaErrorTensorMemoryLeak"
        )
}

pub fn is_hardware_fault(error: &str) -> bool {
    matches!(error, "cudaErrorECCUncorrectable" | "cudaErrorNvlinkUncorrectable" | "cudaErrorContained")
}

/// Answers to questions, and what clean-up gets once the driver has shut down.
fn is_routine(error: &str) -> bool {
    matches!(error, "cudaErrorNotReady" | "cudaErrorCudartUnloading" | "cudaErrorPeerAccessAlreadyEnabled")
}

/// What libraries and caching allocators expect, and try something else after.
fn is_recoverable(error: &str) -> bool {
    matches!(
        error,
        "cudaErrorMemoryAllocation"
            | "cudaErrorSymbolNotFound"
            | "cudaErrorNotSupported"
            | "cudaErrorNotPermitted"
            | "cudaErrorHostMemoryAlreadyRegistered"
    )
}

/// What tells one error from another.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Key {
    api: Arc<str>,
    status: Option<i32>,
    /// A kernel's index, or an image's number.
    subject: Option<usize>,
    selected: bool,
}

#[derive(Debug)]
enum Call {
    Launch(Kept),
    Other(Body),
}

#[derive(Debug)]
struct Group {
    first: Attempt,
    call: Call,
    launches: Vec<LaunchId>,
    count: u64,
    last_next_id: LaunchId,
}

/// Repeats of one error are one finding.
#[derive(Debug, Default)]
pub struct Errors {
    places: HashMap<Key, usize>,
    groups: Vec<Group>,
    pub overflowed: bool,
}

impl Errors {
    pub fn add(&mut self, attempt: Attempt, event: Event<'_>) {
        if !attempt.is_launch && is_routine(&attempt.error()) {
            return;
        }
        let key = Key {
            api: attempt.api.clone(),
            status: attempt.status,
            subject: match event {
                Event::Launch(launch) => Some(launch.kernel().index),
                Event::Note(note) => image_of(&note.body)
                    .filter(|_| !is_recoverable(&attempt.error()))
                    .and_then(|image| Some(image.module? as usize)),
            },
            selected: attempt.selected,
        };
        if self.groups.len() >= MAX_GROUPS && !self.places.contains_key(&key) {
            self.overflowed = true;
            return;
        }
        let at = *self.places.entry(key).or_insert_with(|| {
            self.groups.push(Group {
                first: attempt.clone(),
                call: match event {
                    Event::Launch(launch) => Call::Launch(Kept::of(launch)),
                    Event::Note(note) => Call::Other(note.body.clone()),
                },
                launches: Vec::new(),
                count: 0,
                last_next_id: 0,
            });
            self.groups.len() - 1
        });
        let group = &mut self.groups[at];
        group.count += 1;
        group.last_next_id = attempt.next_id;
        if attempt.is_launch && group.launches.len() < MAX_LAUNCHES {
            group.launches.push(attempt.next_id);
        }
    }
}

fn image_of(body: &Body) -> Option<&Image> {
    match body {
        Body::Load(image) | Body::Error(image) => Some(image),
        _ => None,
    }
}

pub fn explain(subject: &Subject<'_>, symbolizer: &mut Symbolizer) -> Vec<Selected> {
    let groups = subject.survey.errors.groups.iter();
    groups.map(|group| (group.explain(subject, symbolizer), group.first.selected)).collect()
}

impl Group {
    fn explain(&self, subject: &Subject<'_>, symbolizer: &mut Symbolizer) -> Finding {
        let (survey, error, id) = (&subject.survey, self.first.error(), self.first.next_id);
        let went_on = (survey.last_accepted).is_some_and(|it| it.id >= self.last_next_id);
        let kind = if rejection::is_missing_code(&error) {
            Kind::NoCode
        } else if self.first.is_launch {
            Kind::RejectedLaunch
        } else if went_on && is_recoverable(&error) {
            Kind::RecoveredCall
        } else {
            Kind::FailedCall
        };
        let mut finding = self.first.finding(kind, subject);
        let (what, cause) = match &self.call {
            Call::Launch(launch) => {
                finding.suspects = vec![launch.describe(Vec::new(), symbolizer)];
                let cause = rejection::of_launch(&error, launch, &survey.devices);
                (format!("launch #{id} was rejected"), cause)
            }
            Call::Other(body) => {
                let architectures = image_of(body).map_or(&[][..], |it| &it.architectures);
                let cause = rejection::of_call(&error, architectures, None, &survey.devices);
                (failure_of(body), cause)
            }
        };
        finding.reason = cause.map_or(what.clone(), |cause| format!("{what}: {cause}"));
        if self.count > 1 {
            let repeats = counted(self.count - 1, "more time");
            finding.notes.push(format!("it was returned {repeats}"));
        }
        if kind == Kind::RecoveredCall {
            let note = "launches succeeded afterwards, so the program probably recovered";
            finding.notes.push(note.to_owned());
        }
        Finding {
            certain: kind != Kind::RecoveredCall,
            may_be_harmless: kind == Kind::RecoveredCall,
            launches: self.launches.clone(),
            count: self.count,
            ..finding
        }
    }
}

fn failure_of(body: &Body) -> String {
    match body {
        Body::GraphLaunch(it) => format!("launch #{} of graph {} was rejected", it.id, it.graph),
        Body::Alloc(alloc) => format!("{} could not be allocated", Bytes(alloc.bytes)),
        Body::Free(free) => format!("{:#x} could not be freed", free.address),
        Body::Copy(copy) => format!("{} could not be copied or set", Bytes(copy.bytes)),
        Body::Load(image) | Body::Error(image) => {
            let from = image.object.as_ref().map(|it| format!(" from {it}"));
            let from = from.unwrap_or_default();
            match (&image.symbol, image.module, body) {
                (Some(symbol), ..) => {
                    format!("the kernel or global {}{from} could not be looked up", Names::of(symbol).short)
                }
                (None, None, Body::Error(_)) => "the call failed".to_owned(),
                _ => format!("an image{from} could not be loaded"),
            }
        }
        _ => "the call failed".to_owned(),
    }
}
