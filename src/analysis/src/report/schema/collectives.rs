//! The time in NCCL's calls, and who arrives last at them.

use cudatrace_trace::event::Operation;
use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Collectives {
    /// Most GPU time first; without times, most bytes first.
    pub rows: Vec<CollectiveRow>,
    /// `None` unless all the ranks of some collective can be compared.
    pub arrivals: Option<Arrivals>,
    /// NCCL's kernels that no recorded call accounts for.
    pub kernels_without_calls: u64,
}

/// The calls of one operation and size. Counts and times are sums over the ranks.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CollectiveRow {
    pub operation: Operation,
    /// Of the communicator.
    pub ranks: u32,
    /// Of one call, over all ranks' shares. `None` in the row for sizes past those that are told apart.
    pub bytes: Option<u64>,
    pub calls: u64,
    pub total_bytes: u64,
    pub timed: u64,
    /// Calls that share a kernel share its time, by their bytes.
    pub gpu_ns: u64,
    /// The part of that in which another kernel ran on the same GPU.
    pub overlap_ns: u64,
    /// The part that went in waiting for the last rank, where that can be told.
    pub waiting_ns: Option<u64>,
    /// Bytes over the time that was not waiting; and that, scaled to what each link carries.
    pub bytes_per_s: Option<f64>,
    pub bus_bytes_per_s: Option<f64>,
    #[serde(skip)]
    pub timed_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct Arrivals {
    pub from: ArrivalSource,
    /// How many were compared.
    pub collectives: u64,
    /// They are one in so many, and totals are estimates if that is more than 1.
    pub one_in: u64,
    /// The first of `ranks` costs far more than any other, and a notable part of the run.
    pub has_straggler: bool,
    /// Those that were ever last, the costliest first.
    pub ranks: Vec<Lateness>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ArrivalSource {
    /// All ranks end a collective together, so the shortest kernel began last. No two clocks are compared.
    GpuDurations,
    /// When each rank made the call, where all are on one host.
    HostClock,
}

#[derive(Debug, Serialize)]
pub struct Lateness {
    pub process: String,
    pub pid: u32,
    pub rank: Option<u32>,
    /// How many it came to last.
    pub last: u64,
    /// How long after the others' mean. Half of the total comes from delays this long or longer.
    pub typical_ns: u64,
    /// Of all its delays but the longest, which is usually start-up.
    pub total_ns: u64,
}
