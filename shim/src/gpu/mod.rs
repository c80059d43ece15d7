//! The modes that involve the GPU: timing, marks and fault dumps. None is on by default.

pub mod fault_dump;
mod marks;
mod timing;

use std::sync::Arc;

use cudatrace_trace::event::{GraphLaunch, LaunchId, Modes, Shape};
use cudatrace_trace::settings::Timing;

pub use marks::Mark;
pub use timing::Signature;

use crate::cuda::{Context, Stream};
use crate::graph::Node;
use crate::registry::Known;
use crate::session::Session;
use marks::Marks;
use timing::{Notice, Timer, Work};

pub struct Gpu {
    is_on: bool,
    timer: Option<Timer>,
    marks: Option<Marks>,
}

/// What is left to do for a launch once its call has returned.
pub struct Ticket {
    /// For a graph launch, that of its last kernel.
    last_id: LaunchId,
    stream: Arc<Stream>,
    timed: Option<timing::Started>,
}

impl Gpu {
    pub fn new(modes: &Modes) -> Self {
        let timer = (modes.timing != Timing::Off).then(|| Timer::new(modes.timing));
        Self { is_on: modes.marks || timer.is_some(), timer, marks: modes.marks.then(Marks::default) }
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// The program has begun to use the driver.
    pub fn start(&'static self, session: &'static Session) {
        self.timer.as_ref().inspect(|timer| timer.start(session));
    }

    /// What [`expect`](Self::expect) needs, where that is all that a launch needs of these modes.
    pub fn signature(&self, stream: &Stream, known: &Known, shape: &Shape) -> Option<Signature> {
        let cupti = self.timer.as_ref()?.cupti().filter(|_| self.marks.is_none() && stream.context != 0)?;
        Some(cupti.signature(stream, known, shape))
    }

    #[inline(never)]
    pub fn expect(&self, id: LaunchId, signature: &Signature) {
        self.timer.as_ref().and_then(Timer::cupti).inspect(|cupti| cupti.expect(id, Notice::Kernel(id, *signature)));
    }

    pub fn cancel(&self, id: LaunchId) {
        self.timer.as_ref().and_then(Timer::cupti).inspect(|cupti| cupti.cancel(id..=id));
    }

    /// Nothing is added to a capture: it would become part of the program's graph.
    pub fn before_launch(
        &self,
        session: &'static Session,
        id: LaunchId,
        stream: &Arc<Stream>,
        captured: bool,
        kernel: (&Known, &Shape),
    ) -> Option<Ticket> {
        (self.is_on && !captured)
            .then(|| self.ticket(session, id, stream, Work::Kernel { id, known: kernel.0, shape: kernel.1 }))?
    }

    pub fn before_replay(
        &self,
        session: &'static Session,
        launch: &GraphLaunch,
        stream: &Arc<Stream>,
        nodes: &Arc<Vec<Node>>,
    ) -> Option<Ticket> {
        self.is_on.then(|| {
            self.ticket(session, launch.id + u64::from(launch.kernels), stream, Work::Graph { id: launch.id, nodes })
        })?
    }

    fn ticket(
        &self,
        session: &'static Session,
        last_id: LaunchId,
        stream: &Arc<Stream>,
        work: Work<'_>,
    ) -> Option<Ticket> {
        let driver = session.cuda.driver().filter(|_| stream.context != 0)?;
        // Pinning memory can wait for running kernels, so it comes before the stream's first.
        self.marks.as_ref().inspect(|marks| marks.prepare(session, driver, stream));
        let timed = self.timer.as_ref().and_then(|timer| timer.before(session, driver, stream, work));
        Some(Ticket { last_id, stream: stream.clone(), timed })
    }

    pub fn after_launch(&self, session: &'static Session, ticket: &Ticket, succeeded: bool) {
        let Some(driver) = session.cuda.driver() else {
            return;
        };
        if let (Some(timer), Some(timed)) = (&self.timer, &ticket.timed) {
            timer.after(driver, &ticket.stream, timed, ticket.last_id, succeeded);
        }
        if let Some(Some(mark)) = ticket.stream.mark.get().filter(|_| succeeded) {
            mark.queue(session, driver, &ticket.stream, ticket.last_id);
        }
    }

    /// Collects what has finished, and stays out of the driver until [`resume`](Self::resume).
    pub fn pause(&self, session: &'static Session) {
        self.timer.as_ref().inspect(|timer| timer.pause(session));
    }

    pub fn resume(&self) {
        self.timer.as_ref().inspect(|timer| timer.resume());
    }

    pub fn forget_context(&self, session: &'static Session, context: Context) {
        self.timer.as_ref().inspect(|timer| timer.forget_context(session, context));
    }

    /// Another tool is about to take CUPTI's activity records, which have one client.
    pub fn yield_cupti(&self, session: &'static Session) {
        self.timer.as_ref().inspect(|timer| timer.yield_cupti(session));
    }

    pub fn end(&self, session: &'static Session) {
        self.timer.as_ref().inspect(|timer| timer.end(session));
        self.marks.as_ref().inspect(|marks| marks.end(session));
        fault_dump::warn_if_written(session);
    }
}
