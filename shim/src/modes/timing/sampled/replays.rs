//! Times some graph replays, with CUPTI switched on just for their calls.
//!
//! The switch is the whole process's, and a record does not say which replay it is of. So it is thrown only while no
//! thread is in a replay's call, and every replay that is made while it is on is timed.

use std::sync::{Arc, Mutex};

use cudatrace_trace::event::LossKind;

use super::countdown::Countdown;
use crate::knowledge::graphs::Node;
use crate::modes::collector::LateSource;
use crate::modes::mode::{Services, Submission};
use crate::modes::timing::cupti::{self, Cupti};
use crate::modes::timing::join::untimed_loss;
use crate::modes::timing::start::Started;
use crate::output::LateResult;
use crate::sys::guard::without_cancellation;
use crate::sys::{self, Map};

/// In replays of one graph. Switching costs as much for a small graph, so that has at least `KERNELS_BETWEEN` between.
const INTERVAL: u32 = 128;
const KERNELS_BETWEEN: u32 = 1 << 15;

pub struct Replays {
    services: Services,
    /// Or why there is none.
    cupti: Started<Result<Cupti, String>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By graph.
    countdowns: Map<u32, Countdown>,
    /// How many threads are in a replay's call, and whether those replays are timed.
    in_calls: u32,
    is_on: bool,
    /// Why no more can be.
    stopped: Option<String>,
}

impl Replays {
    pub fn new(services: Services) -> Self {
        Self { services, cupti: Started::default(), state: Mutex::default() }
    }

    pub fn start(&'static self) {
        let attach = || {
            let stopped = sys::lock(&self.state).stopped.clone();
            stopped.map_or_else(Cupti::attach, Err)
        };
        match self.cupti.start(attach) {
            Some(Ok(_)) => self.services.collector.add(self),
            Some(Err(why)) => sys::lock(&self.state).stopped = Some(why.clone()),
            None => {}
        }
    }

    fn cupti(&self) -> Option<&Cupti> {
        self.cupti.get()?.as_ref().ok()
    }

    /// Whether the replay is timed. Either way [`after`](Self::after) must follow, unless this is `None`.
    pub fn before(&self, submission: &Submission<'_>, nodes: &Arc<Vec<Node>>) -> Option<bool> {
        let graph = nodes.first()?.graph;
        let mut state = sys::lock(&self.state);
        if let Some(why) = &state.stopped {
            let reason = format!("{why}, so the kernels of graphs have no GPU times");
            self.services.trace.warn_once(&reason);
            self.services.trace.declare_loss(LossKind::GpuTimes, reason);
            return None;
        }
        let cupti = self.cupti()?;
        let State { countdowns, in_calls, is_on, stopped } = &mut *state;
        let countdown = countdowns.entry(graph).or_insert_with(|| Countdown::new(0, graph));
        // Switching on may allocate, which would spoil another thread's capture.
        let may_switch = *in_calls == 0 && !self.services.cuda.streams.is_any_capturing();
        if !countdown.skips() && (*is_on || may_switch) {
            countdown.restart(INTERVAL.max(KERNELS_BETWEEN / nodes.len() as u32));
            if !*is_on {
                *stopped = without_cancellation(|| cupti.record_kernels(true)).err();
                *is_on = stopped.is_none();
            }
        }
        *in_calls += 1;
        if *is_on {
            let device = submission.stream.device_number().unwrap_or(0);
            cupti.expect_graph(*submission.ids.start(), nodes.clone(), device);
        }
        Some(*is_on)
    }

    pub fn after(&self, submission: &Submission<'_>, is_timed: bool, succeeded: bool) {
        let Some(cupti) = self.cupti() else { return };
        if is_timed && !succeeded {
            cupti.cancel(submission.ids.clone());
        }
        let mut state = sys::lock(&self.state);
        state.in_calls -= 1;
        if state.in_calls == 0 && state.is_on {
            state.is_on = without_cancellation(|| cupti.record_kernels(false)).is_err();
        }
    }

    pub fn forget(&self, graph: u32) {
        sys::lock(&self.state).countdowns.remove(&graph);
    }

    /// Another tool is about to become CUPTI's client.
    pub fn hand_over(&self) {
        let mut state = sys::lock(&self.state);
        (state.stopped, state.is_on) = (Some(cupti::TAKEN.to_owned()), false);
        drop(state);
        self.services.collector.remove(self);
    }
}

impl LateSource for Replays {
    fn collect(&self, is_last: bool) -> Vec<LateResult> {
        let Some(cupti) = self.cupti().filter(|_| self.services.cuda.driver.get().is_some()) else {
            return Vec::new();
        };
        let times = cupti.flush(self.services.trace, is_last).into_iter().map(LateResult::GpuTime);
        let stop = || {
            let is_handing_over = sys::lock(&self.state).stopped.is_some();
            untimed_loss(cupti.stop(is_handing_over))
        };
        times.chain(is_last.then(stop).flatten()).collect()
    }
}
