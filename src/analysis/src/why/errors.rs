//! The errors that a call returned on its own account, as against a fault of the GPU.

use std::collections::HashMap;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, Image, LaunchId};
use cudatrace_trace::names::Names;
use cudatrace_trace::text::Bytes;

use super::query::{Query, Selected};
use super::rejection;
use crate::findings::{Finding, Kind, MAX_LAUNCHES, OwnedLaunch};
use crate::fmt::counted;
use crate::model::{ProcessModel, UnsuccessfulCall, an_ordering_call, not_a_cuda_call};
use crate::stacks::Symbolizer;

/// Of different errors in one process.
const MAX_GROUPS: usize = 1000;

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
    about: Option<usize>,
    selected: bool,
}

#[derive(Debug)]
enum Call {
    Launch(OwnedLaunch),
    Other(Body),
}

#[derive(Debug)]
struct Group {
    first: UnsuccessfulCall,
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
    /// After a fault of the GPU every call fails, so errors are taken only up to it.
    #[inline]
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>, selected: bool) {
        if let Some(call) = UnsuccessfulCall::of(event, selected)
            && call.status.is_some()
            && model.fault.is_none()
        {
            self.add_error(call, event);
        }
    }

    pub fn explain(&self, query: &Query<'_>, symbolizer: &mut Symbolizer) -> Vec<Selected> {
        self.groups.iter().map(|group| (group.explain(query, symbolizer), group.first.selected)).collect()
    }

    fn add_error(&mut self, call: UnsuccessfulCall, event: Event<'_>) {
        if !call.is_launch && is_routine(&call.error()) {
            return;
        }
        let key = Key {
            api: call.api.clone(),
            status: call.status,
            about: match event {
                Event::Launch(launch) => Some(launch.kernel().index),
                Event::Note(note) => image_of(&note.body)
                    .filter(|_| !is_recoverable(&call.error()))
                    .and_then(|image| Some(image.module? as usize)),
            },
            selected: call.selected,
        };
        if self.groups.len() >= MAX_GROUPS && !self.places.contains_key(&key) {
            self.overflowed = true;
            return;
        }
        let at = *self.places.entry(key).or_insert_with(|| {
            self.groups.push(Group {
                first: call.clone(),
                call: match event {
                    Event::Launch(launch) => Call::Launch(OwnedLaunch::of(launch)),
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
        group.last_next_id = call.next_id;
        if call.is_launch && group.launches.len() < MAX_LAUNCHES {
            group.launches.push(call.next_id);
        }
    }
}

fn image_of(body: &Body) -> Option<&Image> {
    match body {
        Body::Load(image) | Body::Error(image) => Some(image),
        _ => None,
    }
}

impl Group {
    fn explain(&self, query: &Query<'_>, symbolizer: &mut Symbolizer) -> Finding {
        let (model, error, id) = (&query.model, self.first.error(), self.first.next_id);
        let went_on = (model.last_accepted).is_some_and(|it| it.id >= self.last_next_id);
        let kind = if rejection::is_missing_code(&error) {
            Kind::NoCode
        } else if self.first.is_launch {
            Kind::RejectedLaunch
        } else if went_on && is_recoverable(&error) {
            Kind::RecoveredCall
        } else {
            Kind::FailedCall
        };
        let mut finding = query.finding(kind, &self.first);
        let (what, cause) = match &self.call {
            Call::Launch(launch) => {
                finding.suspects = vec![launch.describe(Vec::new(), symbolizer)];
                let cause = rejection::of_launch(&error, launch, &model.devices);
                (format!("launch #{id} was rejected"), cause)
            }
            Call::Other(body) => {
                let architectures = image_of(body).map_or(&[][..], |it| &it.architectures);
                let cause = rejection::of_call(&error, architectures, None, &model.devices);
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

#[deny(clippy::wildcard_enum_match_arm)]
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
        Body::Sync(_) | an_ordering_call!() | not_a_cuda_call!() => "the call failed".to_owned(),
    }
}
