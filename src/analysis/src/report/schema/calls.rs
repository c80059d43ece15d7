//! Sums of the host's calls.

use cudatrace_trace::event::{Direction, Transfer};
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Calls {
    pub count: u64,
    pub host_ns: u64,
}

impl Calls {
    #[inline]
    pub(in crate::report) fn add(&mut self, host_ns: u64) {
        self.count += 1;
        self.host_ns = self.host_ns.saturating_add(host_ns);
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Copies {
    pub direction: Direction,
    pub bytes: u64,
    #[serde(flatten)]
    pub calls: Calls,
    /// Those that have a GPU time, their bytes, and that time.
    pub timed: u64,
    pub timed_bytes: u64,
    pub gpu_ns: u64,
    /// Over the timed ones.
    pub bytes_per_second: Option<f64>,
}

impl Copies {
    pub(in crate::report) fn add(&mut self, copy: &Transfer, host_ns: u64) {
        self.bytes = self.bytes.saturating_add(copy.bytes);
        self.calls.add(host_ns);
        if let Some(span) = copy.gpu {
            self.timed += 1;
            self.timed_bytes = self.timed_bytes.saturating_add(copy.bytes);
            self.gpu_ns = self.gpu_ns.saturating_add(span.duration_ns());
            self.bytes_per_second = (self.gpu_ns > 0).then(|| self.timed_bytes as f64 * 1e9 / self.gpu_ns as f64);
        }
    }
}
