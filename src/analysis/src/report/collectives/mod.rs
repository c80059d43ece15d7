//! Profiles NCCL's calls over all the ranks: time, bytes, overlap with other kernels, and who comes last.

mod arrival;
mod overlap;
mod text;

use cudatrace_trace::event::{Body, Collective, Event, Launch, Operation};
use cudatrace_trace::read::Trace;
use cudatrace_trace::settings::Timing;
use foldhash::HashMap;

pub(super) use text::{lines, table};

use super::schema::{ArrivalSource, CollectiveRow, Collectives, ProcessReport};
use crate::model::Carriers;
use arrival::Sampler;
use overlap::Overlap;

/// Past this many rows, further sizes share one for their operation.
const MOST_ROWS: usize = 1024;

pub(super) struct CollectiveProfiler<'a> {
    trace: &'a Trace,
    rows: Rows,
    sampler: Sampler,
    kernels_without_calls: u64,
    /// These are of the process that is being read.
    process: usize,
    carriers: Carriers,
    overlap: Overlap,
    has_calls: bool,
    last_call_ns: u64,
}

#[derive(Default)]
struct Rows {
    all: Vec<CollectiveRow>,
    places: HashMap<(Operation, u32, Option<u64>), usize>,
}

impl Rows {
    fn place_of(&mut self, call: &Collective) -> usize {
        let (operation, ranks) = (call.operation, call.ranks);
        let has_room = self.all.len() < MOST_ROWS || self.places.contains_key(&(operation, ranks, Some(call.bytes())));
        let bytes = has_room.then(|| call.bytes());
        *self.places.entry((operation, ranks, bytes)).or_insert_with(|| {
            self.all.push(CollectiveRow { operation, ranks, bytes, ..CollectiveRow::default() });
            self.all.len() - 1
        })
    }
}

impl<'a> CollectiveProfiler<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let is_timed = trace.sources.iter().any(|source| source.process.modes.timing.is_of_every_launch());
        let sampler = Sampler::new(if is_timed { ArrivalSource::GpuDurations } else { ArrivalSource::HostClock });
        let (rows, carriers, overlap) = Default::default();
        Self {
            trace,
            rows,
            sampler,
            kernels_without_calls: 0,
            process: 0,
            carriers,
            overlap,
            has_calls: false,
            last_call_ns: 0,
        }
    }

    /// Call this after each of the trace's processes, in their order.
    pub fn end_process(&mut self) {
        std::mem::take(&mut self.overlap).finish(&mut self.rows.all);
        (self.process, self.carriers, self.has_calls) = (self.process + 1, Carriers::default(), false);
    }

    #[inline]
    pub fn add(&mut self, event: Event<'_>, selected: bool) {
        match event {
            Event::Launch(launch) => self.add_launch(launch, selected),
            Event::Note(note) => match &note.body {
                Body::Communicator(_) => self.has_calls = true,
                Body::Collective(call) => {
                    self.carriers.add(note, call);
                    self.has_calls = true;
                    if selected && call.sequence.is_some() {
                        self.add_call(call, note.time_ns);
                    }
                }
                _ => {}
            },
        }
    }

    fn add_call(&mut self, call: &Collective, time_ns: u64) {
        let at = self.rows.place_of(call);
        let row = &mut self.rows.all[at];
        (row.calls, row.total_bytes) = (row.calls + 1, row.total_bytes.saturating_add(call.bytes()));
        // All the collectives of a replay have its time.
        let is_new = std::mem::replace(&mut self.last_call_ns, time_ns) != time_ns;
        if self.sampler.source == ArrivalSource::HostClock && is_new {
            let process = &self.trace.sources[self.process].process;
            self.sampler.add_call(call, self.process, &process.host, process.start_unix_ns.saturating_add(time_ns));
        }
    }

    #[inline]
    fn add_launch(&mut self, launch: &Launch<'_>, selected: bool) {
        // Samples give no totals, overlap or arrivals.
        let gpu = launch.gpu.filter(|_| self.trace.sources[self.process].process.modes.timing != Timing::Sampled);
        let Some(calls) = self.carriers.carried_by(launch) else {
            if let Some(span) = gpu.filter(|_| self.has_calls) {
                self.overlap.add_compute(launch.device, span, &mut self.rows.all);
            }
            return;
        };
        self.kernels_without_calls += u64::from(selected && calls.is_empty() && !self.has_calls);
        let Some(span) = gpu.filter(|_| selected) else { return };
        let weight = |call: &Collective| call.bytes().max(1) as f64;
        let (whole, mut shares) = (calls.iter().map(weight).sum::<f64>(), Vec::with_capacity(calls.len()));
        let is_first = |call: &Collective| call.launches.is_empty() || call.launches.first == launch.id;
        for call in calls {
            let (at, share) = (self.rows.place_of(call), weight(call) / whole);
            let row = &mut self.rows.all[at];
            row.gpu_ns = row.gpu_ns.saturating_add((span.duration_ns() as f64 * share) as u64);
            if is_first(call) {
                (row.timed, row.timed_bytes) = (row.timed + 1, row.timed_bytes.saturating_add(call.bytes()));
            }
            shares.push((at, share));
        }
        if let Some(at) = calls.iter().position(|call| is_first(call) && arrival::ends_together(call)) {
            self.sampler.add_kernel(&calls[at], self.process, shares[at].0, span.duration_ns());
        }
        self.overlap.add_collective(launch.device, span, shares, &mut self.rows.all);
    }

    /// `None` for a job that did not use NCCL.
    pub fn finish(self, processes: &[ProcessReport]) -> Option<Collectives> {
        let mut rows = self.rows.all;
        for (at, share) in self.sampler.waiting_shares() {
            rows[at].waiting_ns = Some((rows[at].gpu_ns as f64 * share) as u64);
        }
        for row in &mut rows {
            let moving_ns = row.gpu_ns.saturating_sub(row.waiting_ns.unwrap_or(0));
            row.bytes_per_s = (moving_ns > 0).then(|| row.timed_bytes as f64 * 1e9 / moving_ns as f64);
            row.bus_bytes_per_s = row.bytes_per_s.map(|rate| rate * bus_factor(row.operation, row.ranks));
        }
        rows.sort_by_key(|row| std::cmp::Reverse((row.gpu_ns, row.total_bytes)));
        let (arrivals, kernels_without_calls) = (self.sampler.arrivals(processes), self.kernels_without_calls);
        (!rows.is_empty() || kernels_without_calls > 0).then_some(Collectives { rows, arrivals, kernels_without_calls })
    }
}

/// The bytes that cross a rank's link for each byte of the call, as nccl-tests counts them.
fn bus_factor(operation: Operation, ranks: u32) -> f64 {
    let others = f64::from(ranks.saturating_sub(1)) / f64::from(ranks.max(1));
    match operation {
        Operation::AllReduce => 2.0 * others,
        _ if operation.counts_a_share() => others,
        _ => 1.0,
    }
}
