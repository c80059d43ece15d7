//! How a device's time was used.

use cudatrace_trace::event::LaunchId;
use serde::Serialize;

use super::calls::Calls;

/// How one device's time divides. Busy, copying and the three kinds of idle time do not overlap.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GpuUse {
    pub device: u32,
    pub model: Option<String>,
    /// At least one kernel was running.
    pub busy_ns: u64,
    /// A copy or a memset was running, and no kernel. Those with no GPU time count as idle.
    pub copying_ns: u64,
    /// The next launch was queued already.
    pub idle_queued_ns: u64,
    /// It was not, in gaps of under a millisecond and in longer ones.
    pub idle_launching_ns: u64,
    pub idle_paused_ns: u64,
    /// Gaps in which a launch that is untimed or left out may have run.
    pub unknown_ns: u64,
    pub longest_gap: Option<Gap>,
    pub bound: Bound,
    /// The kinds of time without kernels that are large enough to act on, the largest first.
    pub causes: Vec<Bound>,
    /// What tracing may have added: its typical cost for each launch call, and all of `in_graphs`.
    pub typical_timing_cost_ns: u64,
    /// The parts of the three kinds of idle time that timing a graph's kernels may have caused.
    #[serde(skip)]
    pub in_graphs: IdleTime,
    /// The launch calls for one kernel, and those for a graph.
    #[serde(skip)]
    pub calls: Calls,
    #[serde(skip)]
    pub graph_calls: Calls,
    /// So many launches are untimed or left out that shares of the rest would mislead.
    #[serde(skip)]
    pub is_patchy: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct IdleTime {
    pub queued_ns: u64,
    pub launching_ns: u64,
    pub paused_ns: u64,
}

impl IdleTime {
    pub fn total_ns(&self) -> u64 {
        self.queued_ns + self.launching_ns + self.paused_ns
    }
}

impl GpuUse {
    /// The idle time that is the program's own, if timing caused all that it may have in graphs.
    pub fn own_idle(&self) -> IdleTime {
        IdleTime {
            queued_ns: self.idle_queued_ns - self.in_graphs.queued_ns,
            launching_ns: self.idle_launching_ns - self.in_graphs.launching_ns,
            paused_ns: self.idle_paused_ns - self.in_graphs.paused_ns,
        }
    }

    /// A share of the time that is left without [`in_graphs`](Self::in_graphs).
    pub fn own_share(&self, ns: u64) -> f64 {
        ns as f64 / (self.known_ns() - self.in_graphs.total_ns()).max(1) as f64
    }

    /// What tracing typically adds to the launch calls that are not for a graph, in all.
    pub fn cost_in_calls_ns(&self) -> u64 {
        self.typical_timing_cost_ns - self.in_graphs.total_ns()
    }

    pub fn idle_ns(&self) -> u64 {
        self.idle_queued_ns + self.idle_launching_ns + self.idle_paused_ns
    }

    pub fn working_ns(&self) -> u64 {
        self.busy_ns + self.copying_ns
    }

    /// The time that shares are of.
    pub fn known_ns(&self) -> u64 {
        self.working_ns() + self.idle_ns()
    }

    pub fn share(&self, ns: u64) -> f64 {
        ns as f64 / self.known_ns().max(1) as f64
    }
}

/// What holds the job back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// Kernels fill the time, or would without what timing adds to graphs.
    Gpu,
    Launch,
    /// It looks launch-bound, by no more than tracing could have caused.
    LaunchOrTiming,
    /// Long pauses on the host.
    Host,
    /// Gaps with the next launch already queued.
    Queue,
    /// Copies and memsets that no kernel runs beside.
    Copy,
    /// Several causes weigh alike, or none stands out.
    Mixed,
    /// Too few launches, or too many unseen.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Gap {
    pub start_ns: u64,
    pub length_ns: u64,
    /// The launch that ended it; if a copy did, the launch after that.
    pub next_id: LaunchId,
    pub queued: bool,
    /// The calls that overlapped it, longest first. `None` if they were too many to keep.
    pub host: Option<Vec<HostShare>>,
    /// The shortest range that covers most of it.
    pub range: Option<String>,
    #[serde(skip)]
    pub is_before_copy: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct HostShare {
    pub api: String,
    #[serde(flatten)]
    pub calls: Calls,
}
