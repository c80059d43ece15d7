//! GPU times: for launches and copies from CUPTI where it is free, else for launches from events.

mod buffers;
mod copies;
mod cupti;
mod events;
mod join;
mod records;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use cudatrace_trace::event::{self, Body, Loss, LossKind, Transfer};
use cudatrace_trace::settings::{Timing, var};

use super::collector::LateSource;
use super::mode::{Event, Mode, PreparedLaunch, Services, Submission, WarmHook, Work};
use crate::config::{self, Config};
use crate::knowledge::Stream;
use crate::loader::objects;
use crate::output::{LateResult, Time};
use crate::sys;
use crate::sys::guard::without_cancellation;
use cupti::Cupti;
use events::Events;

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
    is_starting: AtomicBool,
    source: OnceLock<Source>,
    /// Another tool is CUPTI's client.
    is_cupti_taken: AtomicBool,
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
        let (is_starting, source, is_cupti_taken) = Default::default();
        let timer = Self { services, wanted: settings.timing, is_starting, source, is_cupti_taken };
        (settings.timing != Timing::Off).then_some(timer)
    }

    fn allows_warm_path(&'static self, launch: &PreparedLaunch, hooks: &mut Vec<WarmHook>) -> bool {
        let Some(cupti) = self.cupti().filter(|_| launch.stream.context != 0) else {
            return false;
        };
        let signature = cupti.signature(launch);
        hooks.push(Box::new(move |id| {
            if let Some(cupti) = self.cupti() {
                cupti.expect_kernel(id, signature);
            }
        }));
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
        let mut results: Vec<_> = times.into_iter().map(LateResult::GpuTime).collect();
        if untimed > 0 {
            let reason =
                "launches have no GPU time, because they had not finished when timing ended or none was reported";
            let loss = Loss { kind: LossKind::GpuTimes, count: Some(untimed), reason: reason.to_owned() };
            results.push(LateResult::Note(Body::Loss(loss).into()));
        }
        results
    }
}

impl Timer {
    fn start(&'static self) {
        if self.is_starting.swap(true, AcqRel) {
            // Starting loads a library, and this thread may be holding the loader's lock.
            sys::wait_until(Duration::from_secs(5), || self.source.get().is_some());
            return;
        }
        if !matches!(self.source.get_or_init(|| without_cancellation(|| self.choose())), Source::None) {
            self.services.collector.add(self);
        }
    }

    fn choose(&self) -> Source {
        let cupti = match self.wanted {
            Timing::Events => return Source::Events(Events::default()),
            _ if self.is_cupti_taken.load(Acquire) => Err("another profiler is using CUPTI".to_owned()),
            _ => Cupti::start(),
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
