//! A launch, cut down to what is kept of it for a window.

use cudatrace_trace::event::LaunchId;

/// A place in the table of kernels, the same for a kernel in every process.
pub(super) type KernelRow = u32;

/// Stands for the kernel in the sample of a copy or a memset, which only the GPU sweep is given.
pub(super) const A_COPY: KernelRow = KernelRow::MAX;

/// What the step search and the GPU sweep need of a launch that reached the GPU.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub id: LaunchId,
    pub time_ns: u64,
    /// Valid if `timed`.
    pub start_ns: u64,
    pub end_ns: u64,
    /// How long its call took, if `is_call`. A graph launch's call goes to its first kernel.
    pub host_ns: u32,
    pub kernel: KernelRow,
    /// The number of its call's stack; 0 for none.
    pub stack: u32,
    /// Its place in its graph, wrapped; 0 outside one.
    pub node: u16,
    /// Threads are numbered by first launch, and all after the 63rd count as one.
    pub thread: u8,
    pub device: u8,
    /// Blocking waits since the last sample.
    pub waits: u8,
    pub phase: Phase,
    pub timed: bool,
    pub is_call: bool,
    pub in_graph: bool,
    /// Launches that the trace or the selection lacks came just before it.
    pub after_unseen: bool,
    pub starts_step: bool,
}

/// Which pattern's steps a launch falls among.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Phase(u8);

impl Phase {
    pub const OUTSIDE: Self = Self(0);

    pub fn of_pattern(index: usize) -> Self {
        Self(index as u8 + 1)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}
