//! One thing that costs a job its time.

use cudatrace_trace::event::LaunchId;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub kind: CauseKind,
    /// One line for people, with the share and the call site. Names in it are escaped already.
    pub text: String,
    pub call_site: Option<String>,
    /// The operator that the program called there.
    pub op: Option<String>,
    /// Of the steps' time, from 0 to 1. Two causes can share a moment, if mending either would save it.
    pub share: f64,
    pub total_ns: u64,
    pub count: u64,
    /// A launch at or just after its first occurrence.
    pub first_id: Option<LaunchId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    /// The host is in no CUDA call for long.
    HostPause,
    BlockingWait,
    PageableCopy,
    /// Other copies that no kernel runs beside.
    Copy,
    /// A kernel's name comes again with other code.
    Recompile,
    ModuleLoad,
    /// Calls that allocate and free.
    Allocation,
    LaunchOverhead,
    /// A kernel that only rearranges a tensor.
    LayoutCopy,
    /// A kernel that takes far longer than its inputs' size explains.
    SlowKernel,
    /// A long kernel that leaves most of the GPU unused.
    SmallGrid,
}
