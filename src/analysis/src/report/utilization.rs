//! Sweeps each device's kernels and copies in the order that they ran, for busy time and idle gaps.

use std::collections::VecDeque;

use super::bound::{GRAPH_KERNEL_COST_NS, LAUNCH_LATENCY_NS, PAUSE_NS, judge};
use super::host::HostLog;
use super::sample::{A_COPY, Phase, Sample};
use super::schema::{Gap, GpuUse};
use crate::model::Ranges;

/// How far a converted GPU time may lie before the call that launched the kernel.
const CLOCK_SLACK_NS: u64 = 1_000_000;
/// Kernels that are held back in case a later launch overtakes them on another stream.
const MOST_HELD: usize = 1 << 18;
const MOST_RUNS: usize = 8;

const FEWEST_KERNELS: u64 = 20;

#[derive(Clone, Debug, Default)]
struct Tally {
    usage: GpuUse,
    kernels: u64,
    /// Anything has run in this phase.
    has_begun: bool,
    /// A kernel or a copy was running.
    working_ns: u64,
    /// Kernels that came after a launch which is untimed or left out.
    after_unseen: u64,
    longest_ns: u64,
    /// The longest gap is new, and the host's part in it has not been looked up.
    unexplained: bool,
}

impl Tally {
    #[inline]
    fn add_gap(&mut self, from_ns: u64, next: &Sample) {
        let length_ns = next.start_ns - from_ns;
        if next.after_unseen {
            return self.usage.unknown_ns += length_ns;
        }
        let returned_ns = next.time_ns.saturating_add(next.host_ns.into());
        let queued = !next.is_call || returned_ns <= from_ns && next.start_ns - returned_ns >= LAUNCH_LATENCY_NS;
        // Timed, a replay's call takes microseconds for each kernel, and the GPU often waits for all of it.
        let ours_ns = match (next.in_graph, next.is_call) {
            (true, true) => returned_ns.min(next.start_ns).saturating_sub(next.time_ns.max(from_ns)),
            (true, false) => length_ns.min(GRAPH_KERNEL_COST_NS),
            (false, _) => 0,
        };
        let usage = &mut self.usage;
        let (idle_ns, in_graphs_ns) = match length_ns - ours_ns {
            _ if queued => (&mut usage.idle_queued_ns, &mut usage.in_graphs.queued_ns),
            ..PAUSE_NS => (&mut usage.idle_launching_ns, &mut usage.in_graphs.launching_ns),
            _ => (&mut usage.idle_paused_ns, &mut usage.in_graphs.paused_ns),
        };
        *idle_ns += length_ns;
        *in_graphs_ns += ours_ns;
        if length_ns > self.longest_ns {
            (self.longest_ns, self.unexplained) = (length_ns, true);
            let is_before_copy = next.kernel == A_COPY;
            self.usage.longest_gap =
                Some(Gap { start_ns: from_ns, length_ns, next_id: next.id, queued, is_before_copy, ..Gap::default() });
        }
    }

    fn merge(mut self, other: Self) -> Self {
        let (sum, part) = (&mut self.usage, other.usage);
        sum.busy_ns += part.busy_ns;
        sum.idle_queued_ns += part.idle_queued_ns;
        sum.idle_launching_ns += part.idle_launching_ns;
        sum.idle_paused_ns += part.idle_paused_ns;
        sum.unknown_ns += part.unknown_ns;
        sum.in_graphs.queued_ns += part.in_graphs.queued_ns;
        sum.in_graphs.launching_ns += part.in_graphs.launching_ns;
        sum.in_graphs.paused_ns += part.in_graphs.paused_ns;
        for (sum, part) in [(&mut sum.calls, part.calls), (&mut sum.graph_calls, part.graph_calls)] {
            sum.count += part.count;
            sum.host_ns += part.host_ns;
        }
        self.kernels += other.kernels;
        self.working_ns += other.working_ns;
        self.after_unseen += other.after_unseen;
        if other.longest_ns > self.longest_ns {
            sum.longest_gap = part.longest_gap;
            self.longest_ns = other.longest_ns;
        }
        self
    }
}

/// Kernels that wait their turn, earliest start first.
///
/// Each stream's kernels start in order, so a few sorted runs take nearly all of them without any
/// sorting. The last run takes what fits no other, and is sorted before it is read.
#[derive(Debug, Default)]
struct PendingKernels {
    runs: Vec<VecDeque<Sample>>,
    len: usize,
    is_unsorted: bool,
}

impl PendingKernels {
    #[inline]
    fn push(&mut self, sample: Sample) {
        let fits = |run: &VecDeque<Sample>| run.back().is_none_or(|last| last.start_ns <= sample.start_ns);
        let at = self.runs.iter().position(fits).unwrap_or_else(|| {
            if self.runs.len() < MOST_RUNS {
                self.runs.push(VecDeque::new());
            } else {
                self.is_unsorted = true;
            }
            self.runs.len() - 1
        });
        self.runs[at].push_back(sample);
        self.len += 1;
    }

    /// Hands out the kernels that started by `until_ns`, and any that there is no room for.
    fn release(&mut self, until_ns: u64, mut take: impl FnMut(&Sample)) {
        if let Some(run) = self.runs.last_mut().filter(|_| self.is_unsorted) {
            run.make_contiguous().sort_by_key(|sample| sample.start_ns);
            self.is_unsorted = false;
        }
        loop {
            let fronts = self.runs.iter().enumerate();
            let fronts = fronts.filter_map(|(at, run)| Some((run.front()?.start_ns, at)));
            match fronts.min() {
                Some((start_ns, at)) if start_ns <= until_ns || self.len > MOST_HELD => {
                    take(&self.runs[at][0]);
                    self.runs[at].pop_front();
                    self.len -= 1;
                }
                _ => return,
            }
        }
    }
}

#[derive(Debug, Default)]
struct Device {
    held: PendingKernels,
    busy_until: Option<u64>,
    /// The same for kernels alone.
    kernels_until: u64,
    /// An untimed or unseen launch has come since the last timed one.
    unseen: bool,
    /// By phase.
    tallies: Vec<Tally>,
}

impl Device {
    /// Takes in the held kernels that started by `until_ns`.
    fn sweep(&mut self, until_ns: u64) {
        self.held.release(until_ns, |sample| {
            let phase = sample.phase.index();
            if self.tallies.len() <= phase {
                self.tallies.resize(phase + 1, Tally::default());
            }
            let busy_until = self.busy_until.unwrap_or(sample.start_ns);
            if sample.start_ns > busy_until {
                // The gap before the first step is part of start-up.
                let is_first = !self.tallies[phase].has_begun;
                let owner = if is_first { Phase::OUTSIDE.index() } else { phase };
                self.tallies[owner].add_gap(busy_until, sample);
            }
            let tally = &mut self.tallies[phase];
            tally.has_begun = true;
            tally.working_ns += sample.end_ns.saturating_sub(busy_until.max(sample.start_ns));
            self.busy_until = Some(busy_until.max(sample.end_ns));
            if sample.kernel == A_COPY {
                return;
            }
            tally.kernels += 1;
            tally.after_unseen += u64::from(sample.after_unseen);
            let calls = if sample.in_graph { &mut tally.usage.graph_calls } else { &mut tally.usage.calls };
            calls.count += u64::from(sample.is_call);
            calls.host_ns += u64::from(sample.host_ns);
            tally.usage.busy_ns += sample.end_ns.saturating_sub(self.kernels_until.max(sample.start_ns));
            self.kernels_until = self.kernels_until.max(sample.end_ns);
        });
    }
}

#[derive(Debug, Default)]
pub(super) struct Utilization {
    devices: Vec<Device>,
    /// Timed copies, each with the number of launches that came before it, until the next one has its phase.
    copies: VecDeque<(u64, Sample)>,
    launches: u64,
}

impl Utilization {
    /// Takes a copy that came after so many launches. False if there is no room for it.
    pub fn add_copy(&mut self, launches: u64, copy: Sample) -> bool {
        let has_room = self.copies.len() < MOST_HELD;
        if has_room {
            self.copies.push_back((launches, copy));
        }
        has_room
    }

    /// Holds the copies that came just before `next`. One beside an unseen launch is part of an unknown gap.
    #[cold]
    fn hold_copies(&mut self, next: &Sample) {
        while let Some(&(_, copy)) = self.copies.front().filter(|copy| copy.0 <= self.launches) {
            self.copies.pop_front();
            if let Some(device) = self.devices.get_mut(usize::from(copy.device)).filter(|device| !device.unseen) {
                device.held.push(Sample { phase: next.phase, id: next.id, ..copy });
            }
        }
    }

    /// `samples` are in the order of their launch.
    pub fn add(&mut self, samples: &[Sample], is_last: bool) {
        for sample in samples {
            let at = usize::from(sample.device);
            if self.devices.len() <= at {
                self.devices.resize_with(at + 1, Device::default);
            }
            if sample.after_unseen {
                self.devices.iter_mut().for_each(|device| device.unseen = true);
            }
            if self.copies.front().is_some_and(|copy| copy.0 <= self.launches) {
                self.hold_copies(sample);
            }
            self.launches += 1;
            let device = &mut self.devices[at];
            let after_unseen = std::mem::replace(&mut device.unseen, !sample.timed);
            if sample.timed {
                device.held.push(Sample { after_unseen, ..*sample });
            }
        }
        // No kernel starts before its launch, so nothing to come can start before this.
        let until_ns = match samples.last() {
            _ if is_last => u64::MAX,
            Some(last) => last.time_ns.saturating_sub(CLOCK_SLACK_NS),
            None => return,
        };
        for device in &mut self.devices {
            device.sweep(until_ns);
        }
    }

    /// Looks up what the host did in the gaps that have become the longest.
    pub fn explain_gaps(&mut self, host: &HostLog, ranges: &Ranges) {
        for tally in self.devices.iter_mut().flat_map(|device| &mut device.tallies) {
            if let (true, Some(gap)) = (std::mem::take(&mut tally.unexplained), &mut tally.usage.longest_gap) {
                host.explain(gap, ranges);
            }
        }
    }

    /// Each device's use during `phase`, or throughout.
    pub fn finish(self, phase: Option<Phase>, call_cost_ns: u64) -> Vec<GpuUse> {
        let usage = |(number, device): (u32, Device)| {
            let tally = match phase {
                Some(phase) => device.tallies.into_iter().nth(phase.index()),
                None => device.tallies.into_iter().reduce(Tally::merge),
            };
            let mut tally = tally.filter(|tally| tally.kernels > 0)?;
            tally.usage.device = number;
            tally.usage.copying_ns = tally.working_ns.saturating_sub(tally.usage.busy_ns);
            tally.usage.typical_timing_cost_ns =
                tally.usage.calls.count * call_cost_ns + tally.usage.in_graphs.total_ns();
            tally.usage.is_patchy = tally.after_unseen.saturating_sub(1) * 10 > tally.kernels;
            if tally.kernels >= FEWEST_KERNELS && !tally.usage.is_patchy {
                (tally.usage.bound, tally.usage.causes) = judge(&tally.usage);
            }
            Some(tally.usage)
        };
        (0..).zip(self.devices).filter_map(usage).collect()
    }
}
