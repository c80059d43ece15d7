//! Splits a run's time into parts that add up to it.

use cudatrace_trace::event::{Body, Launch, Note, TimeSource};
use serde::Serialize;

use super::changes::KernelName;
use super::origin::Origin;
use crate::model::{an_nccl_call, an_ordering_call, not_a_cuda_call};

/// Each moment goes to the first of kernels, loads and waits that was under way, else to the host gaps.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TimeSplit {
    pub elapsed_ns: u64,
    pub kernels_ns: u64,
    pub loads_ns: u64,
    pub waits_ns: u64,
    pub host_gaps_ns: u64,
    /// More than `kernels_ns` where kernels ran side by side.
    pub kernel_total_ns: u64,
    #[serde(skip)]
    pub timed: u64,
    #[serde(skip)]
    pub untimed: u64,
    #[serde(skip)]
    pub has_event_times: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct TimeChange {
    pub a: TimeSplit,
    pub b: TimeSplit,
    /// The greatest change first.
    pub kernels: Vec<KernelTime>,
    /// The same by the operator that the program called. Empty unless both sides have operators.
    pub ops: Vec<OperatorTime>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OperatorTime {
    /// The call site is where it takes longest, on the side where it takes longer.
    #[serde(flatten)]
    pub origin: Origin,
    pub a_ns: u64,
    pub b_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct KernelTime {
    #[serde(flatten)]
    pub kernel: KernelName,
    pub a_ns: u64,
    pub b_ns: u64,
    pub a_count: u64,
    pub b_count: u64,
}

/// A start and an end.
type Span = (u64, u64);

/// One process's.
#[derive(Debug, Default)]
pub struct ProcessTimes {
    kernels: Vec<Span>,
    loads: Vec<Span>,
    waits: Vec<Span>,
    extent: Option<Span>,
    untimed: u64,
    has_event_times: bool,
}

impl ProcessTimes {
    #[inline]
    pub fn launch(&mut self, launch: &Launch<'_>) {
        self.include((launch.time_ns, launch.time_ns));
        match launch.gpu {
            Some(gpu) => {
                let span = (gpu.start_ns, gpu.end_ns.max(gpu.start_ns));
                self.include(span);
                self.kernels.push(span);
                self.has_event_times |= gpu.source == TimeSource::Events;
            }
            None => self.untimed += u64::from(launch.status == Some(0)),
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn note(&mut self, note: &Note) {
        let Some(host_ns) = note.call.as_ref().and_then(|call| call.host_ns) else {
            return;
        };
        let span = (note.time_ns, note.time_ns.saturating_add(host_ns));
        match &note.body {
            Body::Load(_) => self.loads.push(span),
            Body::Sync(_) => self.waits.push(span),
            Body::Copy(copy) if copy.blocking => self.waits.push(span),
            // The rest of the time in calls counts as host gaps.
            Body::Copy(_) | Body::GraphLaunch(_) | Body::Alloc(_) | Body::Free(_) | Body::Error(_) => return,
            an_nccl_call!() | an_ordering_call!() | not_a_cuda_call!() => return,
        }
        self.include(span);
    }

    pub fn add_to(self, split: &mut TimeSplit) {
        let add = |total: &mut u64, ns: u64| *total = total.saturating_add(ns);
        split.timed += self.kernels.len() as u64;
        split.untimed += self.untimed;
        split.has_event_times |= self.has_event_times;
        for (start, end) in &self.kernels {
            add(&mut split.kernel_total_ns, end - start);
        }
        let (mut spans, mut covered) = (Vec::new(), 0);
        let parts = [
            (self.kernels, &mut split.kernels_ns),
            (self.loads, &mut split.loads_ns),
            (self.waits, &mut split.waits_ns),
        ];
        for (own, total) in parts {
            spans.extend(own);
            let before = std::mem::replace(&mut covered, merge(&mut spans));
            add(total, covered - before);
        }
        let elapsed = self.extent.map_or(0, |(start, end)| end - start);
        add(&mut split.elapsed_ns, elapsed);
        add(&mut split.host_gaps_ns, elapsed - covered);
    }

    #[inline]
    fn include(&mut self, (start, end): Span) {
        let extent = self.extent.get_or_insert((start, end));
        *extent = (extent.0.min(start), extent.1.max(end));
    }
}

/// Joins the spans that overlap, and gives the time that they cover.
fn merge(spans: &mut Vec<Span>) -> u64 {
    // The stable sort is linear on the sorted runs that these are.
    spans.sort();
    spans.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        if overlaps {
            kept.1 = kept.1.max(next.1);
        }
        overlaps
    });
    spans.iter().map(|(start, end)| end - start).sum()
}
