//! What each thread keeps.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cudatrace_trace::settings::Milestone;

use super::launch_cache::LaunchCache;
use super::nccl_thread::NcclThread;
use super::pending_launch::ProvisionalLaunches;
use crate::knowledge::legacy::ThreadSetups;
use crate::knowledge::ranges::PushedRanges;
use crate::knowledge::{Cuda, Stream, StreamHandle, ThreadStreams};
use crate::loader::route::Routes;
use crate::milestone;
use crate::modes::{self, Event, Modes};
use crate::output::{ThreadWriter, Trace};
use crate::sys::Set;
use crate::sys::fork::Epoch;

/// It outlives its thread, and passes to another. Calls that nest all use the same one.
pub struct ThreadState {
    pub epoch: Epoch,
    /// The epoch's value when the caches were last known to be good.
    pub cached_in: u64,
    pub trace: &'static Trace,
    pub cuda: &'static Cuda,
    pub modes: &'static Modes,
    pub writer: ThreadWriter,
    pub launches: LaunchCache,
    pub routes: Routes,
    /// Key, handle and context of each alias that the registry has from this thread. Some libraries
    /// ask for a kernel's handle again before every launch.
    pub aliases: Set<[usize; 3]>,
    pub for_modes: modes::PerThread,
    pub os_thread: OsThreadState,
}

/// What ends with the thread.
#[derive(Default)]
pub struct OsThreadState {
    pub streams: ThreadStreams,
    pub legacy: ThreadSetups,
    pub ranges: PushedRanges,
    pub provisional: ProvisionalLaunches,
    pub nccl: NcclThread,
}

impl ThreadState {
    pub(super) fn new(epoch: Epoch, trace: &'static Trace, cuda: &'static Cuda, modes: &'static Modes) -> Self {
        let (launches, routes, aliases, for_modes, os_thread) = Default::default();
        let writer = ThreadWriter::new(trace);
        Self { epoch, cached_in: 0, trace, cuda, modes, writer, launches, routes, aliases, for_modes, os_thread }
    }

    #[inline(always)]
    pub(super) fn is_current(&self) -> bool {
        self.cached_in == self.epoch.get()
    }

    pub(super) fn clear_caches(&mut self) {
        // An inherited epoch reads 0, which must never count as current.
        self.cached_in = self.epoch.get().max(1);
        self.routes.clear();
        self.launches.clear();
        self.os_thread.streams.clear_cache();
        self.aliases.clear();
    }

    pub fn stream(&mut self, handle: StreamHandle) -> Arc<Stream> {
        self.cuda.streams.get(&mut self.os_thread.streams, handle, handle.deciding_context(self.cuda.driver))
    }

    /// The first driver function that the program calls shows which library is its driver.
    #[inline]
    pub fn notice_driver(&self, function: usize) {
        if !self.cuda.driver.is_announced.load(Relaxed) {
            self.adopt_driver(function);
        }
    }

    #[cold]
    fn adopt_driver(&self, function: usize) {
        milestone::reach(Milestone::Driver);
        let is_new = self.cuda.driver.adopt(function);
        self.modes.notify(Event::DriverReady);
        if is_new {
            self.epoch.advance();
        }
        self.cuda.driver.is_announced.store(true, Relaxed);
    }
}
