//! A call or a launch that may be to blame for some time.

use std::sync::Arc;

use cudatrace_trace::event::{Direction, Event, Operator};

use crate::report::sample::KernelRow;
use crate::report::schema::CauseKind;

#[derive(Clone, Debug)]
pub(super) struct Suspect {
    pub role: Role,
    /// Of the call.
    pub start_ns: u64,
    pub end_ns: u64,
    /// 0 for none.
    pub stack: u32,
    pub op: Option<Arc<Operator>>,
    /// What it copies or reads, where that is known.
    pub bytes: u64,
}

impl Suspect {
    pub fn new(role: Role, event: Event<'_>, host_ns: u64, bytes: u64) -> Self {
        let (start_ns, stack) = (event.time_ns(), event.stack().map_or(0, |stack| stack.id));
        Self { role, start_ns, end_ns: start_ns.saturating_add(host_ns), stack, op: event.op().cloned(), bytes }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Wait,
    /// With its start and end on the GPU, if it has them.
    Copy(Direction, Manner, Option<(u64, u64)>),
    Load,
    Allocate,
    /// It waits for the GPU first.
    Free,
    /// The launch is the first of new code under the name of this earlier kernel.
    Recompiled(KernelRow),
    /// The launch's own GPU time is in question.
    Waste(CauseKind, Subject),
}

/// How a copy holds up the thread that makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Manner {
    Queued,
    Blocking,
    /// It is large, and the host's side is not pinned, so the thread itself moves the bytes.
    Pageable,
}

/// What a cause is about, besides its call site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    None,
    Kernel(KernelRow),
    Copy(Direction),
    /// cuDNN's conversions between NCHW and NHWC.
    Channels,
    /// A kernel that adds into places that indices choose.
    Scatter(KernelRow),
    /// A kernel, and the blocks of its grid.
    Grid(KernelRow, u8),
}

impl Subject {
    pub fn kernel(self) -> Option<KernelRow> {
        match self {
            Self::Kernel(row) | Self::Scatter(row) | Self::Grid(row, _) => Some(row),
            Self::None | Self::Copy(_) | Self::Channels => None,
        }
    }
}
