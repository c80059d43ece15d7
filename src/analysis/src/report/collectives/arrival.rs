//! Which rank comes to each collective last, and by how much.
//!
//! Ranks are read one after another, so each collective needs an entry until the last has been. Where there are
//! too many, a sample is kept, chosen by a hash so that every rank keeps the same ones.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use cudatrace_trace::event::{Collective, CommunicatorId, Operation};
use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::report::schema::{ArrivalSource, Arrivals, Lateness, ProcessReport};

const MOST_SAMPLES: usize = 1 << 15;
/// A straggler is last at least this often, costs this many times what the other ranks do on average, and takes
/// this share of the run.
const LEAST_TIMES_LAST: u64 = 3;
const TIMES_THE_OTHERS: f64 = 3.0;
const LEAST_SHARE: f64 = 0.02;

type Key = (CommunicatorId, u64);

pub struct Sampler {
    pub source: ArrivalSource,
    samples: HashMap<Key, Sample>,
    /// A collective is kept if its hash ends in this many zeros.
    level: u32,
}

/// A rank's *lead* is how long it was there before some moment that is the same for all.
struct Sample {
    missing_ranks: i64,
    ranks: u32,
    total_lead_ns: i128,
    least_lead_ns: i128,
    last_process: usize,
    row: usize,
    host: u64,
}

fn digest(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// Whether no rank can finish it before the last has begun.
pub fn ends_together(call: &Collective) -> bool {
    use Operation::{AllGather, AllReduce, AllToAll, ReduceScatter};
    matches!(call.operation, AllReduce | AllGather | ReduceScatter | AllToAll)
}

impl Sampler {
    pub fn new(source: ArrivalSource) -> Self {
        Self { source, samples: HashMap::default(), level: 0 }
    }

    pub fn add_kernel(&mut self, call: &Collective, process: usize, row: usize, duration_ns: u64) {
        if self.source == ArrivalSource::GpuDurations {
            self.add(call, process, row, 0, duration_ns.into());
        }
    }

    pub fn add_call(&mut self, call: &Collective, process: usize, host: &str, unix_ns: u64) {
        if call.peer.is_none() {
            self.add(call, process, 0, digest(host), -i128::from(unix_ns));
        }
    }

    fn add(&mut self, call: &Collective, process: usize, row: usize, host: u64, lead_ns: i128) {
        let key = (call.communicator, call.sequence.unwrap_or(0));
        if call.ranks < 2 || digest(key).trailing_zeros() < self.level {
            return;
        }
        let (ranks, missing_ranks) = (call.ranks, call.ranks.into());
        let new =
            Sample { missing_ranks, ranks, total_lead_ns: 0, least_lead_ns: lead_ns, last_process: process, row, host };
        let sample = self.samples.entry(key).or_insert(new);
        // Two hosts' clocks cannot be compared, so such a collective is never whole.
        sample.missing_ranks -= i64::from(sample.host == host);
        sample.total_lead_ns += lead_ns;
        if lead_ns < sample.least_lead_ns {
            (sample.least_lead_ns, sample.last_process) = (lead_ns, process);
        }
        if self.samples.len() > MOST_SAMPLES {
            self.level += 1;
            self.samples.retain(|key, _| digest(key).trailing_zeros() >= self.level);
        }
    }

    fn whole(&self) -> impl Iterator<Item = &Sample> {
        self.samples.values().filter(|sample| sample.missing_ranks == 0)
    }

    /// For each row that has samples, the share of its time that ranks waited for the last.
    pub fn waiting_shares(&self) -> impl Iterator<Item = (usize, f64)> + use<> {
        let mut sums = BTreeMap::<usize, (i128, i128)>::new();
        for sample in self.whole().filter(|_| self.source == ArrivalSource::GpuDurations) {
            let (waiting, whole) = sums.entry(sample.row).or_default();
            (*waiting, *whole) = (*waiting + sample.waiting_ns(), *whole + sample.total_lead_ns);
        }
        sums.into_iter().map(|(row, (waiting, whole))| (row, waiting as f64 / whole.max(1) as f64))
    }

    pub fn arrivals(&self, processes: &[ProcessReport]) -> Option<Arrivals> {
        let mut delays = BTreeMap::<usize, Vec<u64>>::new();
        for sample in self.whole() {
            let delay_ns = sample.waiting_ns() / i128::from(sample.ranks - 1);
            delays.entry(sample.last_process).or_default().push(delay_ns.try_into().unwrap_or(u64::MAX));
        }
        let one_in = 1 << self.level;
        let mut ranks = Vec::from_iter(delays.into_iter().map(|(at, delays)| lateness(&processes[at], delays, one_in)));
        ranks.sort_by_key(|it| std::cmp::Reverse((it.total_ns, it.last)));
        let (first, rest) = ranks.split_first()?;
        let others = processes.iter().filter(|it| it.totals.launches > 0).count().saturating_sub(1);
        let others_ns = rest.iter().map(|it| it.total_ns as f64).sum::<f64>() / others.max(1) as f64;
        let span_ns = processes.iter().map(|it| it.span_ns).max().unwrap_or(0);
        let has_straggler = others > 0
            && first.last >= LEAST_TIMES_LAST
            && first.total_ns as f64 >= (TIMES_THE_OTHERS * others_ns).max(LEAST_SHARE * span_ns as f64);
        Some(Arrivals { from: self.source, collectives: self.whole().count() as u64, one_in, has_straggler, ranks })
    }
}

impl Sample {
    /// Of all ranks together.
    fn waiting_ns(&self) -> i128 {
        self.total_lead_ns - self.least_lead_ns * i128::from(self.ranks)
    }
}

fn lateness(process: &ProcessReport, mut delays: Vec<u64>, one_in: u64) -> Lateness {
    delays.sort_unstable();
    let (last, longest) = (delays.len() as u64, delays.pop().unwrap_or(0));
    let total_ns = delays.iter().copied().fold(0, u64::saturating_add);
    let mut shorter_ns = 0_u64;
    let typical_ns = delays.into_iter().find(|&delay| {
        shorter_ns = shorter_ns.saturating_add(delay);
        shorter_ns > total_ns / 2
    });
    let (typical_ns, total_ns) = (typical_ns.unwrap_or(longest), total_ns.saturating_mul(one_in));
    Lateness { process: process.process.clone(), pid: process.pid, rank: process.rank, last, typical_ns, total_ns }
}
