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

/// Spans are summed up and let go of once there are this many.
const MOST_SPANS: usize = 1 << 16;
/// No span is expected to start this long before a call that came ahead of it in the trace.
const DISORDER_NS: u64 = 100_000_000;

/// One process's.
#[derive(Debug, Default)]
pub struct ProcessTimes {
    /// Of kernels, loads and waits: the spans after `settled_ns`, and the time that they were given before it.
    spans: [Vec<Span>; 3],
    settled: [u64; 3],
    settled_ns: u64,
    /// How many spans were left when they were last summed up.
    left: usize,
    extent: Option<Span>,
    kernel_total_ns: u64,
    timed: u64,
    untimed: u64,
    has_event_times: bool,
}

/// Places in [`ProcessTimes::spans`].
const KERNELS: usize = 0;
const LOADS: usize = 1;
const WAITS: usize = 2;

impl ProcessTimes {
    #[inline]
    pub fn launch(&mut self, launch: &Launch<'_>) {
        self.include((launch.time_ns, launch.time_ns));
        match launch.gpu {
            Some(gpu) => {
                let span = (gpu.start_ns, gpu.end_ns.max(gpu.start_ns));
                self.add(KERNELS, span, launch.time_ns);
                self.kernel_total_ns = self.kernel_total_ns.saturating_add(span.1 - span.0);
                self.timed += 1;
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
        let part = match &note.body {
            Body::Load(_) => LOADS,
            Body::Sync(_) => WAITS,
            Body::Copy(copy) if copy.blocking => WAITS,
            // The rest of the time in calls counts as host gaps.
            Body::Copy(_) | Body::GraphLaunch(_) | Body::Alloc(_) | Body::Free(_) | Body::Error(_) => return,
            an_nccl_call!() | an_ordering_call!() | not_a_cuda_call!() => return,
        };
        self.add(part, span, note.time_ns);
    }

    pub fn add_to(mut self, split: &mut TimeSplit) {
        let add = |total: &mut u64, ns: u64| *total = total.saturating_add(ns);
        self.settle(u64::MAX);
        split.timed += self.timed;
        split.untimed += self.untimed;
        split.has_event_times |= self.has_event_times;
        add(&mut split.kernel_total_ns, self.kernel_total_ns);
        add(&mut split.kernels_ns, self.settled[KERNELS]);
        add(&mut split.loads_ns, self.settled[LOADS]);
        add(&mut split.waits_ns, self.settled[WAITS]);
        let elapsed = self.extent.map_or(0, |(start, end)| end - start);
        add(&mut split.elapsed_ns, elapsed);
        add(&mut split.host_gaps_ns, elapsed - self.settled.iter().sum::<u64>());
    }

    /// `now_ns` is the time of the call that the span belongs to.
    #[inline]
    fn add(&mut self, part: usize, span: Span, now_ns: u64) {
        self.include(span);
        self.spans[part].push((span.0.max(self.settled_ns), span.1.max(self.settled_ns)));
        let spans = &self.spans[part];
        if spans.len() >= MOST_SPANS.max(2 * self.left) {
            // The later half stays, in case the GPU's clock has drifted behind the host's.
            self.settle(spans[spans.len() / 2].0.min(now_ns.saturating_sub(DISORDER_NS)));
        }
    }

    /// Gives out every moment before `until_ns`.
    #[cold]
    fn settle(&mut self, until_ns: u64) {
        let (mut early, mut covered) = (Vec::new(), 0);
        for (spans, total) in self.spans.iter_mut().zip(&mut self.settled) {
            spans.retain_mut(|(start, end)| {
                early.extend((*start < until_ns).then_some((*start, until_ns.min(*end))));
                *start = until_ns.max(*start);
                start < end
            });
            let before = std::mem::replace(&mut covered, merge(&mut early));
            *total += covered - before;
        }
        self.settled_ns = self.settled_ns.max(until_ns);
        self.left = self.spans.iter().map(Vec::len).max().unwrap_or(0);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_is_split_exactly_with_few_spans_held() {
        const STEPS: u64 = 200_000;
        let mut times = ProcessTimes::default();
        // One load spans the first half. In each step two kernels overlap, and a wait outlasts them.
        times.add(LOADS, (0, 5000 * STEPS), 0);
        for now in (0..STEPS).map(|step| 10_000 * step) {
            times.add(KERNELS, (now + 2000, now + 5000), now);
            times.add(KERNELS, (now + 1000, now + 3000), now);
            times.add(WAITS, (now + 4000, now + 7000), now);
            assert!(times.spans[KERNELS].len() < 2 * MOST_SPANS);
        }
        let mut split = TimeSplit::default();
        times.add_to(&mut split);
        let expected = [4000 * STEPS, 3000 * STEPS, 1000 * STEPS, 2000 * STEPS - 3000];
        assert_eq!([split.kernels_ns, split.loads_ns, split.waits_ns, split.host_gaps_ns], expected);
    }
}
