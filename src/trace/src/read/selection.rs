//! The flags that narrow a trace.

use std::ops::RangeInclusive;

use crate::event::{Body, Kernel, Note, Process};
use crate::names::Filter;

/// An empty list or a `None` keeps everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub run: RunChoice,
    pub pids: Vec<RangeInclusive<u32>>,
    pub ranks: Vec<RangeInclusive<u32>>,
    pub kernel: Option<Filter>,
    pub streams: Vec<RangeInclusive<u32>>,
    /// On each process's own clock, inclusive.
    pub since_ns: Option<u64>,
    pub until_ns: Option<u64>,
    /// Keeps what happens inside a range whose name contains this.
    pub range: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RunChoice {
    #[default]
    Newest,
    All,
    Named(String),
}

impl Selection {
    /// Whether it can leave out any of a process's launches.
    pub fn narrows_events(&self) -> bool {
        self.kernel.is_some()
            || !self.streams.is_empty()
            || self.since_ns.is_some()
            || self.until_ns.is_some()
            || self.range.is_some()
    }

    pub(super) fn keeps_process(&self, process: &Process) -> bool {
        listed(&self.pids, process.pid) && self.keeps_rank(process.rank.unwrap_or(0))
    }

    pub(super) fn keeps_rank(&self, rank: u32) -> bool {
        listed(&self.ranks, rank)
    }

    pub(super) fn keeps_kernel(&self, kernel: &Kernel) -> bool {
        self.kernel.as_ref().is_none_or(|filter| kernel.matches(filter))
    }

    pub(super) fn keeps_moment(&self, time_ns: u64, stream: Option<u32>) -> bool {
        self.since_ns.is_none_or(|since| time_ns >= since)
            && self.until_ns.is_none_or(|until| time_ns <= until)
            && stream.is_none_or(|stream| listed(&self.streams, stream))
    }

    /// What describes the process as a whole, or what the trace lacks, is always kept.
    pub(super) fn keeps_note(&self, note: &Note, in_range: bool) -> bool {
        let stream = match &note.body {
            Body::Device(_)
            | Body::Library(_)
            | Body::Loss(_)
            | Body::Marks(_)
            | Body::Fault(_)
            | Body::End
            | Body::CommandEnd(_) => {
                return true;
            }
            Body::Graph(_) | Body::Communicator(_) => return true,
            Body::Collective(collective) => Some(collective.stream),
            Body::Stream(stream) => return listed(&self.streams, stream.stream),
            Body::GraphLaunch(launch) => Some(launch.stream),
            Body::Copy(copy) => Some(copy.stream),
            Body::Sync(wait) | Body::Query(wait) => wait.stream,
            Body::EventRecord(used) | Body::StreamWait(used) => used.stream,
            Body::StreamCapture(capture) => Some(capture.stream),
            // Memory is for every stream to use, whichever one allocated or freed it.
            Body::Alloc(_) | Body::Free(_) | Body::ContextEnd(_) => None,
            Body::Load(_)
            | Body::Error(_)
            | Body::Range(_)
            | Body::CommunicatorCall(_)
            | Body::Group(_)
            | Body::GpuTime(_)
            | Body::CopyTime(_)
            | Body::Scan(_)
            | Body::Stack(_)
            | Body::Operator(_)
            | Body::Unknown => None,
        };
        in_range && self.keeps_moment(note.time_ns, stream)
    }
}

fn listed(list: &[RangeInclusive<u32>], value: u32) -> bool {
    list.is_empty() || list.iter().any(|span| span.contains(&value))
}
