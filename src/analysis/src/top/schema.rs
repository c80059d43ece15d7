//! One frame. Its JSON form is an interface; names in it are the traced program's text, and sentences are escaped.

use std::sync::Arc;

use cudatrace_trace::event::CommandEnd;
use serde::Serialize;

use crate::findings::Owner;
use crate::model::State;

#[derive(Debug, Serialize)]
pub struct Frame {
    /// The first trouble, or else what was examined.
    pub summary: String,
    /// What to run, if the job is in trouble.
    pub why_command: Option<String>,
    /// How the command ended, where `record` saw it.
    pub command: Option<CommandEnd>,
    /// What the figures lack.
    pub notes: Vec<String>,
    pub missing_ranks: Vec<u32>,
    pub window_ns: u64,
    /// All that have been read.
    pub launches: u64,
    /// Of the running processes together.
    pub launches_per_second: Option<f64>,
    /// That of the median process.
    pub step: Option<Step>,
    /// Those in trouble first.
    pub processes: Vec<ProcessRow>,
    pub ranked_by: Ranking,
    pub kernels: Vec<Busy>,
    pub operators: Vec<Busy>,
}

#[derive(Debug, Serialize)]
pub struct ProcessRow {
    #[serde(flatten)]
    pub owner: Owner,
    pub host: String,
    pub state: State,
    pub trouble: Option<Trouble>,
    pub launches: u64,
    pub launches_per_second: Option<f64>,
    pub step: Option<Step>,
    pub memory: Option<MemoryUse>,
    pub last_call: Option<LastCall>,
}

/// In the order in which they are listed: what is likeliest to be the cause of the others comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TroubleKind {
    Fault,
    Error,
    Died,
    Stalled,
    Stuck,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Trouble {
    pub kind: TroubleKind,
    /// When it began, on the process's clock.
    pub time_ns: u64,
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Step {
    /// From one step's first launch call to the next one's.
    pub time_ns: u64,
    pub launches: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Counted {
    Tensors,
    Allocations,
}

/// On all of a process's GPUs together.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct MemoryUse {
    pub of: Counted,
    pub bytes: u64,
    pub peak_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct LastCall {
    /// A kernel's name for a launch that returned, and otherwise the call's.
    pub name: String,
    /// The innermost range around a launch.
    pub range: Option<Arc<str>>,
    pub returned: bool,
    /// When it returned, or else began.
    pub time_ns: u64,
    /// How long ago that was, if the process is running.
    pub age_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ranking {
    GpuTime,
    Launches,
}

/// A kernel or an operator, in the window.
#[derive(Debug, Serialize)]
pub struct Busy {
    /// `None` for the launches outside any operator.
    pub name: Option<Arc<str>>,
    pub launches: u64,
    /// How many of them have a GPU time.
    pub timed: u64,
    pub gpu_ns: Option<u64>,
    /// Launches without a time are counted at their kernel's mean.
    pub is_estimate: bool,
}
