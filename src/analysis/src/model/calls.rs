//! The calls that failed or never returned.

use std::borrow::Cow;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, Launch, LaunchId, Note};
use cudatrace_trace::status;

/// A pattern for the notes that describe no call to CUDA, so that a match on those that do can be
/// exhaustive and still short. A new kind of note joins this list, or gets an arm in each such match.
macro_rules! not_a_cuda_call {
    () => {
        Body::Device(_)
            | Body::Library(_)
            | Body::Stream(_)
            | Body::Graph(_)
            | Body::Communicator(_)
            | Body::Range(_)
            | Body::Loss(_)
            | Body::GpuTime(_)
            | Body::CopyTime(_)
            | Body::Scan(_)
            | Body::Stack(_)
            | Body::Operator(_)
            | Body::Marks(_)
            | Body::Fault(_)
            | Body::End
            | Body::CommandEnd(_)
            | Body::Unknown
    };
}
pub(crate) use not_a_cuda_call;

/// A pattern for the calls that give the GPU no work and do not block, and only bear on its order.
macro_rules! an_ordering_call {
    () => {
        Body::Query(_) | Body::EventRecord(_) | Body::StreamWait(_) | Body::StreamCapture(_) | Body::ContextEnd(_)
    };
}
pub(crate) use an_ordering_call;

/// A pattern for NCCL's calls. What they give the GPU is recorded apart, as launches and copies.
macro_rules! an_nccl_call {
    () => {
        Body::Collective(_) | Body::Group(_) | Body::CommunicatorCall(_)
    };
}
pub(crate) use an_nccl_call;

/// A hooked call that failed or never returned.
#[derive(Clone, Debug)]
pub struct UnsuccessfulCall {
    pub api: Arc<str>,
    /// `None` if it never returned.
    pub status: Option<i32>,
    pub time_ns: u64,
    pub returned_ns: u64,
    /// The id of the launch that it made, or else of the next one.
    pub next_id: LaunchId,
    pub is_launch: bool,
    /// The stream that it can block on, if it is for one.
    pub stream: Option<u32>,
    pub selected: bool,
}

impl UnsuccessfulCall {
    /// `None` for a call that succeeded, and for a graph's kernels, whose call is the graph launch.
    #[inline]
    pub fn of(event: Event<'_>, selected: bool) -> Option<Self> {
        match event {
            Event::Launch(launch) if launch.status == Some(0) || launch.graph.is_some() => None,
            Event::Launch(launch) => Some(Self::of_launch(launch, selected)),
            Event::Note(note) => Self::of_note(note, selected),
        }
    }

    #[cold]
    fn of_launch(launch: &Launch<'_>, selected: bool) -> Self {
        Self {
            api: launch.api.into(),
            status: launch.status,
            time_ns: launch.time_ns,
            returned_ns: launch.time_ns.saturating_add(launch.host_ns.unwrap_or(0)),
            next_id: launch.id,
            is_launch: true,
            stream: Some(launch.stream),
            selected,
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn of_note(note: &Note, selected: bool) -> Option<Self> {
        let call = note.call.as_ref().filter(|call| call.status != Some(0))?;
        let (launch_id, stream) = match &note.body {
            Body::GraphLaunch(graph) => (Some(graph.id), Some(graph.stream)),
            Body::Copy(copy) => (None, Some(copy.stream)),
            Body::Sync(wait) => (None, wait.stream),
            // These can block on any stream, even in their stream-ordered forms.
            Body::Alloc(_) | Body::Free(_) | Body::Load(_) | Body::Error(_) => (None, None),
            // Its own call has returned, and the end of its group has not.
            Body::Collective(collective) if collective.group.is_some() && call.status.is_none() => return None,
            an_nccl_call!() | an_ordering_call!() | not_a_cuda_call!() => (None, None),
        };
        Some(Self {
            api: call.api.clone(),
            status: call.status,
            time_ns: note.time_ns,
            returned_ns: returned_ns(note).unwrap_or(note.time_ns),
            next_id: launch_id.unwrap_or(note.next_id),
            is_launch: launch_id.is_some(),
            stream,
            selected,
        })
    }

    /// The runtime's name for its error, which is the one that people have seen and search for.
    pub fn error(&self) -> Cow<'static, str> {
        let code = self.status.unwrap_or(0);
        match status::runtime_name(code) {
            Some(name) if !status::is_runtime(&self.api) && !status::is_nccl(&self.api) => name.into(),
            _ => status::name(&self.api, code),
        }
    }

    /// Whether its error comes from work already on the GPU, and not from the call itself.
    pub fn is_device_fault(&self) -> bool {
        status::is_fatal(&self.error())
    }
}

pub const OUT_OF_MEMORY: &str = "cudaErrorMemoryAllocation";

/// Answers to questions, and what clean-up gets once the driver has shut down.
pub fn is_routine(error: &str) -> bool {
    matches!(error, "cudaErrorNotReady" | "cudaErrorCudartUnloading" | "cudaErrorPeerAccessAlreadyEnabled")
}

/// What libraries and caching allocators expect of any call, and try something else after.
pub fn is_recoverable(error: &str) -> bool {
    matches!(
        error,
        OUT_OF_MEMORY
            | "cudaErrorSymbolNotFound"
            | "cudaErrorNotSupported"
            | "cudaErrorNotPermitted"
            | "cudaErrorHostMemoryAlreadyRegistered"
    )
}

pub fn is_hardware_fault(error: &str) -> bool {
    matches!(error, "cudaErrorECCUncorrectable" | "cudaErrorNvlinkUncorrectable" | "cudaErrorContained")
}

/// When a note's call returned; `None` if it never did. A note without a call takes no time.
pub(super) fn returned_ns(note: &Note) -> Option<u64> {
    match &note.call {
        Some(call) => call.status.map(|_| note.time_ns.saturating_add(call.host_ns.unwrap_or(0))),
        None => Some(note.time_ns),
    }
}

/// Whether the name of a note's call holds `word`.
pub(super) fn is_call_of(note: &Note, word: &str) -> bool {
    note.call.as_ref().is_some_and(|call| call.api.contains(word))
}
