//! Where a thread stands in NCCL: the call that it is inside of, and its open group.

use cudatrace_trace::event::{Collective, LaunchId};

use crate::knowledge::nccl::{Communicator, Recent, Unbound};
use crate::knowledge::{Context, StreamHandle};
use crate::output::{CallSite, PendingRecord};

/// Of one call. The warm path may not allocate, so there is room for them beforehand.
const MOST_LAUNCHES: usize = 64;

#[derive(Default)]
pub struct NcclThread {
    /// The place on the stack of the hook that the thread is inside of; 0 for none.
    frame: usize,
    /// What that call has launched, each with its stream.
    launches: Vec<(LaunchId, u32)>,
    pub recent: Recent,
    /// The stream of the last call, with its deciding context and the epoch; and its number.
    pub last_stream: ((StreamHandle, Context, u64), u32),
    /// How many groups are open.
    pub depth: u32,
    /// The outermost one's number, once it holds a call.
    pub group: Option<u32>,
    /// The call in progress, or those that NCCL takes up when that group ends.
    pub queued: Vec<QueuedCall>,
    pub unbound: Vec<Unbound>,
}

pub struct QueuedCall {
    pub site: CallSite,
    pub collective: Collective,
    pub communicator: &'static Communicator,
    /// While NCCL is taking it up.
    pub record: Option<PendingRecord>,
}

impl NcclThread {
    /// False if the hook at `frame` is inside another: NCCL calls some of its own exports.
    #[inline]
    pub fn enter(&mut self, frame: usize) -> bool {
        if self.frame > frame {
            return false;
        }
        self.frame = frame;
        self.launches.clear();
        self.launches.reserve(MOST_LAUNCHES);
        true
    }

    #[inline]
    pub fn leave(&mut self) {
        self.frame = 0;
    }

    #[inline(always)]
    pub fn is_inside(&self) -> bool {
        self.frame != 0
    }

    /// Takes any launch of the thread.
    #[inline(always)]
    pub fn add_launch(&mut self, id: LaunchId, stream: impl FnOnce() -> u32) {
        if self.is_inside() && self.launches.len() < MOST_LAUNCHES {
            self.launches.push((id, stream()));
        }
    }

    /// Those of the last call.
    #[inline]
    pub fn launches(&self) -> &[(LaunchId, u32)] {
        &self.launches
    }
}
