//! GPU times: for launches and copies from CUPTI where it is free, else for launches from events.

mod buffers;
mod copies;
mod cupti;
mod events;
mod join;
mod records;
mod sampled;
mod start;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cudatrace_trace::event::{self, LaunchId, LossKind, Transfer};
use cudatrace_trace::settings::{Timing, var};

use super::collector::LateSource;
use super::mode::{Event, Mode, PreparedLaunch, Services, Submission, WarmHook, WarmHooks, Work};
use crate::config::{self, Config};
use crate::knowledge::Stream;
use crate::loader::objects;
use crate::output::{LateResult, Time};
use cupti::Cupti;
use events::Events;
use join::{Signature, untimed_loss};
pub use sampled::Sampler;
use start::Started;

/// A launch that is being timed.
pub enum PendingTime {
    Cupti,
    Events(events::Pair),
}

enum Source {
    Cupti(Box<Cupti>),
    Events(Events),
    None,
}

pub struct Timer {
    services: Services,
    wanted: Timing,
    source: Started<Source>,
    /// Another tool is CUPTI's client.
    is_cupti_taken: AtomicBool,
}

/// Tells CUPTI's reader of each repeat of a launch.
struct Expectation(&'static Timer, Signature);

impl WarmHook for Expectation {
    fn begin(&self, id: LaunchId) {
        if let Some(cupti) = self.0.cupti() {
            cupti.expect_kernel(id, self.1);
        }
    }
}

impl Mode for Timer {
    type PerThread = ();
    type Pending = PendingTime;

    /// A timed trace has the program's NVTX ranges too.
    fn prepare_environment(config: &Config) {
        if config.modes.timing != Timing::Off
            && config::value(var::NVTX_INJECTION).is_none()
            && let Some(path) = objects::own_path()
        {
            config::export(var::NVTX_INJECTION, path.as_os_str());
        }
    }

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        let (source, is_cupti_taken) = Default::default();
        let timer = Self { services, wanted: settings.timing, source, is_cupti_taken };
        settings.timing.is_of_every_launch().then_some(timer)
    }

    fn allows_warm_path(&'static self, launch: &PreparedLaunch, hooks: &mut WarmHooks) -> bool {
        let Some(cupti) = self.cupti().filter(|_| launch.stream.context != 0) else {
            return false;
        };
        hooks.push(Box::new(Expectation(self, cupti.signature(launch))));
        true
    }

    fn before(&self, submission: &Submission<'_>) -> Option<PendingTime> {
        let id = *submission.ids.start();
        match (self.source.get()?, submission.work) {
            (Source::Cupti(_), Work::Kernel { launch, .. }) => {
                let cupti = self.cupti()?;
                cupti.expect_kernel(id, cupti.signature(launch));
                Some(PendingTime::Cupti)
            }
            (Source::Cupti(_), Work::Graph(nodes)) => {
                self.cupti()?.expect_graph(id, nodes.clone(), submission.stream.device_number().unwrap_or(0));
                Some(PendingTime::Cupti)
            }
            (Source::Events(events), Work::Kernel { .. }) => {
                // In a burst the collecting thread comes too seldom, and events would pile up.
                if events.is_collection_due() {
                    self.services.collector.collect();
                }
                events.before(self.services.trace, submission.driver, submission.stream, id).map(PendingTime::Events)
            }
            (Source::Events(_), Work::Graph(_)) => {
                let reason = "events cannot time the kernels inside a graph; that needs CUPTI";
                self.services.trace.declare_loss(LossKind::GpuTimes, reason);
                None
            }
            (Source::None, _) => None,
        }
    }

    fn after(&self, submission: &Submission<'_>, pending: PendingTime, succeeded: bool) {
        match (self.source.get(), pending) {
            (Some(Source::Cupti(cupti)), PendingTime::Cupti) if !succeeded => cupti.cancel(submission.ids.clone()),
            (Some(Source::Events(events)), PendingTime::Events(pair)) => {
                events.after(submission.driver, submission.stream, pair, succeeded);
            }
            _ => {}
        }
    }

    fn before_copy(&self, stream: &Stream, parts: &mut [Transfer]) {
        if let Some(cupti) = self.cupti() {
            cupti.expect_copy(stream, parts, self.services.trace.next_id());
        }
    }

    fn notify(&'static self, event: Event) {
        match (event, self.source.get()) {
            (Event::DriverReady, _) => self.start(),
            (Event::WarmLaunchFailed(id), Some(Source::Cupti(cupti))) => cupti.cancel(id..=id),
            (Event::CopyReturned { first, count, succeeded }, Some(Source::Cupti(cupti))) => {
                cupti.end_copy(first..first + count, succeeded);
            }
            (Event::ContextEnding(context), Some(Source::Events(events))) => events.forget(context),
            (Event::CuptiTaken, _) => self.yield_cupti(),
            _ => {}
        }
    }
}

impl LateSource for Timer {
    fn collect(&self, is_last: bool) -> Vec<LateResult> {
        let times = match (self.source.get(), self.services.cuda.driver.get()) {
            (Some(Source::Cupti(cupti)), Some(_)) => cupti.flush(self.services.trace, is_last),
            (Some(Source::Events(events)), Some(driver)) => {
                events.collect(driver).into_iter().map(Time::OfLaunch).collect()
            }
            _ => Vec::new(),
        };
        let untimed = match self.source.get().filter(|_| is_last) {
            Some(Source::Cupti(cupti)) => cupti.stop(self.is_cupti_taken.load(Acquire)),
            Some(Source::Events(events)) => events.untimed(),
            _ => 0,
        };
        times.into_iter().map(LateResult::GpuTime).chain(untimed_loss(untimed)).collect()
    }
}

impl Timer {
    fn start(&'static self) {
        if self.source.start(|| self.choose()).is_some_and(|source| !matches!(source, Source::None)) {
            self.services.collector.add(self);
        }
    }

    fn choose(&self) -> Source {
        let cupti = match self.wanted {
            Timing::Events => return Source::Events(Events::default()),
            _ if self.is_cupti_taken.load(Acquire) => Err(cupti::TAKEN.to_owned()),
            _ => Cupti::attach().and_then(Cupti::record_everything),
        };
        match cupti {
            Ok(cupti) => Source::Cupti(Box::new(cupti)),
            Err(why) if self.wanted == Timing::Cupti => {
                tracing::warn!("{why}, so launches get no GPU times");
                self.services.trace.declare_loss(LossKind::GpuTimes, format!("{why}, so launches have no GPU times"));
                Source::None
            }
            Err(why) => {
                tracing::warn!("{why}; timing with events, which read a few microseconds long");
                Source::Events(Events::default())
            }
        }
    }

    /// While it is the source of times.
    #[inline]
    fn cupti(&self) -> Option<&Cupti> {
        match self.source.get()? {
            Source::Cupti(cupti) if !self.is_cupti_taken.load(Relaxed) => Some(cupti),
            _ => None,
        }
    }

    fn yield_cupti(&self) {
        self.is_cupti_taken.store(true, Release);
        if let Some(Source::Cupti(_)) = self.source.get() {
            self.services.collector.remove(self);
            let reason = "another profiler took CUPTI, so later launches have no GPU times";
            self.services.trace.declare_loss(LossKind::GpuTimes, reason);
        }
    }
}
