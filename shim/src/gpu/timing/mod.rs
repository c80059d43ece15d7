//! GPU times for launches: from CUPTI where it is free, else from events. A thread of our own
//! collects them as the job runs, so that a killed job keeps all but its last moments.

mod buffers;
mod cupti;
mod events;
mod join;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use cudatrace_trace::event::{Body, LaunchId, Loss, LossKind, Shape};
use cudatrace_trace::settings::Timing;

use crate::cuda::{Context, Driver, Stream};
use crate::graph::Node;
use crate::registry::Known;
use crate::session::{self, Session};
use crate::{sys, thread};
use cupti::Cupti;
use events::Events;
pub use join::{Notice, Signature};

const COLLECT_INTERVAL: Duration = Duration::from_millis(200);

/// What a launch hands to the GPU.
pub enum Work<'a> {
    Kernel {
        id: LaunchId,
        known: &'a Known,
        shape: &'a Shape,
    },
    /// Its enabled nodes have the ids after `id`.
    Graph {
        id: LaunchId,
        nodes: &'a Arc<Vec<Node>>,
    },
}

/// A launch that is being timed.
pub enum Started {
    Cupti(LaunchId),
    Events(events::Pair),
}

enum Source {
    Cupti(Box<Cupti>),
    Events(Events),
    None,
}

pub struct Timer {
    wanted: Timing,
    is_starting: AtomicBool,
    source: OnceLock<Source>,
    /// Another tool is CUPTI's client.
    is_cupti_taken: AtomicBool,
    /// Held while collecting. True once the process is exiting, and the driver may be torn down.
    has_ended: Mutex<bool>,
    pauses: AtomicU32,
}

impl Timer {
    pub fn new(wanted: Timing) -> Self {
        Self {
            wanted,
            is_starting: AtomicBool::new(false),
            source: OnceLock::new(),
            is_cupti_taken: AtomicBool::new(false),
            has_ended: Mutex::new(false),
            pauses: AtomicU32::new(0),
        }
    }

    pub fn start(&'static self, session: &'static Session) {
        if self.is_starting.swap(true, AcqRel) {
            // Starting loads a library, and this thread may be holding the loader's lock.
            sys::wait_until(Duration::from_secs(5), || self.source.get().is_some());
            return;
        }
        let source = sys::uncancelled(|| self.choose(session));
        let has_source = !matches!(source, Source::None);
        let _ = self.source.set(source);
        if !has_source {
            return;
        }
        extern "C" fn at_exit() {
            let end = |session: &'static Session| session.gpu.timer.as_ref().inspect(|timer| timer.end(session));
            thread::local().shielded(|| session::existing().map(end));
        }
        // SAFETY: the handler is a plain function in a library that is never unloaded. Being
        // registered after CUDA's own, it runs before they tear it down.
        unsafe { libc::atexit(at_exit) };
        let collector = sys::signals::spawn(move || {
            while thread::local().shielded(|| self.collect_if_free(session)) == Some(true) {
                std::thread::sleep(COLLECT_INTERVAL);
            }
        });
        if let Err(error) = collector {
            tracing::warn!("GPU times are written only at exit, since no thread could be started: {error}");
        }
    }

    fn choose(&self, session: &'static Session) -> Source {
        let cupti = match self.wanted {
            Timing::Events => return Source::Events(Events::default()),
            _ if self.is_cupti_taken.load(Acquire) => Err("another profiler is using CUPTI".to_owned()),
            _ => Cupti::start(),
        };
        match cupti {
            Ok(cupti) => Source::Cupti(Box::new(cupti)),
            Err(why) if self.wanted == Timing::Cupti => {
                tracing::warn!("{why}, so launches get no GPU times");
                session.declare_loss(LossKind::GpuTimes, format!("{why}, so launches have no GPU times"));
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
    pub fn cupti(&self) -> Option<&Cupti> {
        match self.source.get()? {
            Source::Cupti(cupti) if !self.is_cupti_taken.load(Relaxed) => Some(cupti),
            _ => None,
        }
    }

    pub fn before(
        &self,
        session: &'static Session,
        driver: &Driver,
        stream: &Stream,
        work: Work<'_>,
    ) -> Option<Started> {
        match (self.source.get()?, work) {
            (Source::Cupti(_), Work::Kernel { id, known, shape }) => {
                let cupti = self.cupti()?;
                cupti.expect(id, Notice::Kernel(id, cupti.signature(stream, known, shape)));
                Some(Started::Cupti(id))
            }
            (Source::Cupti(_), Work::Graph { id, nodes }) => {
                self.cupti()?.expect(id, Notice::Graph(id, nodes.clone()));
                Some(Started::Cupti(id))
            }
            (Source::Events(events), Work::Kernel { id, .. }) => {
                // In a burst the collecting thread comes too seldom, and events would pile up.
                if events.is_collection_due() {
                    self.collect_if_free(session);
                }
                events.before(session, driver, stream, id).map(Started::Events)
            }
            (Source::Events(_), Work::Graph { .. }) => {
                session.declare_loss(
                    LossKind::GpuTimes,
                    "events cannot time the kernels inside a graph; that needs CUPTI",
                );
                None
            }
            (Source::None, _) => None,
        }
    }

    pub fn after(&self, driver: &Driver, stream: &Stream, started: &Started, last_id: LaunchId, succeeded: bool) {
        match (self.source.get(), started) {
            (Some(Source::Cupti(cupti)), &Started::Cupti(id)) if !succeeded => cupti.cancel(id..=last_id),
            (Some(Source::Events(events)), Started::Events(pair)) => events.after(driver, stream, *pair, succeeded),
            _ => {}
        }
    }

    /// False once there is no more to do.
    fn collect_if_free(&self, session: &'static Session) -> bool {
        let has_ended = sys::lock(&self.has_ended);
        if !*has_ended && self.pauses.load(Acquire) == 0 {
            self.collect(session, false);
        }
        !*has_ended
    }

    fn collect(&self, session: &'static Session, is_last: bool) {
        match (self.source.get(), session.cuda.driver()) {
            (Some(Source::Cupti(cupti)), Some(_)) => cupti.flush(session, is_last),
            (Some(Source::Events(events)), Some(driver)) => events.collect(session, driver),
            _ => {}
        }
    }

    pub fn pause(&self, session: &'static Session) {
        self.collect_if_free(session);
        self.pauses.fetch_add(1, AcqRel);
        // A collection that began before the pause is waited for.
        drop(sys::lock(&self.has_ended));
    }

    pub fn resume(&self) {
        self.pauses.fetch_sub(1, AcqRel);
    }

    pub fn forget_context(&self, session: &'static Session, context: Context) {
        self.pause(session);
        if let Some(Source::Events(events)) = self.source.get() {
            events.forget(context);
        }
        self.resume();
    }

    pub fn yield_cupti(&self, session: &'static Session) {
        self.is_cupti_taken.store(true, Release);
        if let Some(Source::Cupti(_)) = self.source.get() {
            self.end(session);
            session
                .declare_loss(LossKind::GpuTimes, "another profiler took CUPTI, so later launches have no GPU times");
        }
    }

    /// Collects what has finished. It does not wait for the rest, which might never finish.
    pub fn end(&self, session: &'static Session) {
        let mut has_ended = sys::lock(&self.has_ended);
        if std::mem::replace(&mut *has_ended, true) {
            return;
        }
        self.collect(session, true);
        let untimed = match self.source.get() {
            Some(Source::Cupti(cupti)) => cupti.stop(self.is_cupti_taken.load(Acquire)),
            Some(Source::Events(events)) => events.untimed(),
            _ => 0,
        };
        if untimed > 0 {
            let reason =
                "launches have no GPU time, because they had not finished when timing ended or none was reported";
            session.declare(Body::Loss(Loss {
                kind: LossKind::GpuTimes,
                count: Some(untimed),
                reason: reason.to_owned(),
            }));
        }
    }
}
