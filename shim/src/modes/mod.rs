//! The modes: optional work around each launch. None is on by default, and none knows of another.
//!
//! To add one, implement [`Mode`] in a module here, and name its type in [`All`].

mod chain;
mod collector;
mod fault_dump;
mod marks;
mod mode;
mod ops;
mod scan;
mod snapshot;
mod stacks;
mod timing;

use std::ops::RangeInclusive;
use std::sync::Once;

use cudatrace_trace::event::{LaunchId, Process, Transfer};

pub use mode::{Event, GraphUse, MemoryChange, PreparedLaunch, Splice, Subject, Tensor, WarmHook, Work};
pub use ops::{OpenOperators, Ops};
pub use scan::Scanner;

use crate::config::Config;
use crate::knowledge::{Context, Cuda, Stream};
use crate::output::{Annotations, Trace};
use crate::sys::leak;
use chain::chain;
use collector::Collector;
use mode::{Mode, Services, Submission};

/// Outermost first. Operators come before stacks, which take the forward frames from them. The scan, snapshots and marks come
/// before timing, so that no event pair times them.
type All = chain![
    Ops,
    stacks::Stacks,
    Scanner,
    snapshot::Snapshots,
    marks::Marks,
    timing::Timer,
    timing::Sampler,
    fault_dump::FaultDump
];

/// What the modes keep for each thread.
pub type PerThread = <All as Mode>::PerThread;
/// What is left for the modes to do once a launch's call has returned.
pub struct Pending(Option<<All as Mode>::Pending>);

/// The modes that are on.
pub struct Modes {
    all: Option<All>,
    services: Services,
}

impl Modes {
    /// Call this at start-up, while the process has one thread. Later calls do nothing.
    pub fn prepare_environment(config: &Config) {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| All::prepare_environment(config));
    }

    pub fn describe(process: &mut Process) {
        All::describe(process);
    }

    pub fn new(config: &Config, trace: &'static Trace, cuda: &'static Cuda) -> Self {
        let services = Services { trace, cuda, collector: leak(Collector::new(trace)) };
        Self { all: All::new(&config.modes, services), services }
    }

    /// What must run before each such launch on the warm path; `None` if a mode needs the general one.
    pub fn warm_hooks(&'static self, launch: &PreparedLaunch) -> Option<Box<[Box<dyn WarmHook>]>> {
        let mut hooks = Vec::new();
        self.all.as_ref().is_none_or(|all| all.allows_warm_path(launch, &mut hooks)).then(|| hooks.into())
    }

    /// PyTorch calls this mode itself.
    #[inline]
    pub fn ops<'a>(&self, thread: &'a mut PerThread) -> Option<(&Ops, &'a mut OpenOperators)> {
        Some((self.all.as_ref()?.outer()?, &mut thread.0))
    }

    /// It goes around copies too, which no other mode does.
    #[inline]
    pub fn scanner(&self) -> Option<&Scanner> {
        self.all.as_ref()?.inner()?.inner()?.outer()
    }

    pub fn annotate(&self, thread: &mut PerThread, subject: Subject) -> Annotations {
        let mut annotations = Annotations::default();
        if let Some(all) = &self.all {
            all.annotate(thread, subject, &mut annotations);
        }
        annotations
    }

    /// `ids` are a launch's own, or a graph launch's and those of its kernels.
    pub fn before(&self, ids: RangeInclusive<LaunchId>, stream: &Stream, work: Work<'_>) -> Pending {
        Pending(self.all.as_ref().and_then(|all| all.before(&self.submission(ids, stream, work)?)))
    }

    pub fn after(
        &self,
        pending: Pending,
        ids: RangeInclusive<LaunchId>,
        stream: &Stream,
        work: Work<'_>,
        succeeded: bool,
    ) {
        if let (Some(all), Pending(Some(pending))) = (&self.all, pending)
            && let Some(submission) = self.submission(ids, stream, work)
        {
            all.after(&submission, pending, succeeded);
        }
    }

    pub fn before_copy(&self, stream: &Stream, parts: &mut [Transfer]) {
        if let Some(all) = self.all.as_ref().filter(|_| stream.context != 0) {
            all.before_copy(stream, parts);
        }
    }

    #[inline]
    pub fn change_memory(&self, change: MemoryChange<'_>) {
        if let Some(all) = &self.all {
            all.change_memory(change);
        }
    }

    pub fn splice(&'static self, graph: usize, purpose: GraphUse) -> Option<Splice> {
        self.all.as_ref().filter(|_| graph != 0)?.splice(graph, purpose)
    }

    /// Without a driver and a context, nothing reaches the GPU.
    fn submission<'a>(
        &self,
        ids: RangeInclusive<LaunchId>,
        stream: &'a Stream,
        work: Work<'a>,
    ) -> Option<Submission<'a>> {
        let driver = self.services.cuda.driver.get().filter(|_| stream.context != 0)?;
        Some(Submission { ids, stream, driver, work })
    }

    pub fn notify(&'static self, event: Event) {
        if let Some(all) = &self.all {
            all.notify(event);
        }
    }

    /// Collects what has finished, and stays out of the driver until [`resume`](Self::resume).
    pub fn pause(&self) {
        self.services.collector.pause();
    }

    pub fn resume(&self) {
        self.services.collector.resume();
    }

    pub fn forget_context(&'static self, context: Context) {
        self.pause();
        self.notify(Event::ContextEnding(context));
        self.resume();
    }

    pub fn end(&'static self) {
        self.services.collector.end();
        self.notify(Event::Exit);
    }
}
