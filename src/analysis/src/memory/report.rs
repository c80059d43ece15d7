//! The answer of `memory`. The field names are those of the JSON form.

use serde::Serialize;

use crate::findings::{Caveat, Verdict};
use crate::usage::ProcessUsage;

#[derive(Debug, Serialize)]
pub struct MemoryReport {
    /// The highest peak of any one process on any one GPU: of its tensors, or without them of its allocations.
    pub peak_bytes: u64,
    /// Those that had GPU memory.
    pub processes: Vec<ProcessUsage>,
    pub caveats: Vec<Caveat>,
    /// The flags that narrowed the trace.
    #[serde(skip)]
    pub(super) narrowing: Option<String>,
    #[serde(skip)]
    pub(super) processes_read: usize,
}

impl MemoryReport {
    pub(super) fn new(
        processes: Vec<ProcessUsage>,
        caveats: Vec<Caveat>,
        narrowing: Option<String>,
        processes_read: usize,
    ) -> Self {
        let devices = processes.iter().flat_map(|it| &it.devices);
        let peaks = devices.filter_map(|it| Some(it.tensors.as_ref().or(it.allocations.as_ref())?.peak.moment.bytes));
        Self { peak_bytes: peaks.max().unwrap_or(0), processes, caveats, narrowing, processes_read }
    }

    pub fn exit_code(&self) -> u8 {
        if self.processes.is_empty() { Verdict::Inconclusive } else { Verdict::Clean }.exit_code()
    }
}
