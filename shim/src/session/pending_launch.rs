//! Launches whose calls have yet to return.

use std::sync::Arc;

use cudatrace_trace::event::LaunchId;

use super::launch_cache::Provisional;
use crate::modes::{self, PreparedLaunch};
use crate::output::{Annotations, LaunchRecord, PendingRecord};

/// Arguments end to end. Most launches' fit without an allocation.
pub type PackedArgs = smallvec::SmallVec<[u8; 128]>;

/// A launch that was left by `longjmp` is never taken back, and such launches must not pile up.
const MOST_PROVISIONAL: usize = 64;

pub struct PendingLaunch {
    pub id: LaunchId,
    pub launch: Arc<PreparedLaunch>,
    pub args: PackedArgs,
    pub annotations: Annotations,
    pub provisional: Option<Provisional>,
    /// `None` if the kernel filter leaves it out.
    pub begun: Option<(PendingRecord, modes::Pending)>,
}

impl PendingLaunch {
    pub fn record(&self) -> LaunchRecord<'_> {
        LaunchRecord { shape: &self.launch.record, args: &self.args, annotations: &self.annotations }
    }
}

/// Provisional launches wait here and not in their hook's frame, so that the driver's hook can reach them
/// with no pointer into a stack that `longjmp` may have left. Each is known by that frame's address.
#[derive(Default)]
pub struct ProvisionalLaunches(Vec<(usize, PendingLaunch)>);

impl ProvisionalLaunches {
    pub fn put(&mut self, frame: usize, launch: PendingLaunch) {
        if self.0.len() == MOST_PROVISIONAL {
            self.0.remove(0);
        }
        self.0.push((frame, launch));
    }

    pub fn take(&mut self, frame: usize) -> Option<PendingLaunch> {
        let at = self.0.iter().rposition(|(own, _)| *own == frame)?;
        Some(self.0.remove(at).1)
    }
}
