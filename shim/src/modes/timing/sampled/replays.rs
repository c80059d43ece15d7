//! Times some graph replays, in short windows for which CUPTI is switched on.
//!
//! A graph goes on writing its kernels' ends to the same places after CUPTI has been switched off, so a record that is
//! read later has some other replay's end. A window therefore lasts until the record of its first replay has been read,
//! and only what has been read by then is kept.
//!
//! The switch is the whole process's, and a record does not say which replay it is of. So it is thrown only while no
//! thread is in a replay's call, and every replay in a window is expected to have records.

use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{LaunchId, LossKind};

use super::countdown::Countdown;
use crate::knowledge::graphs::Node;
use crate::modes::collector::LateSource;
use crate::modes::mode::{Services, Submission};
use crate::modes::timing::cupti::{self, Cupti};
use crate::modes::timing::start::Started;
use crate::output::{LateResult, Time};
use crate::sys::guard::without_cancellation;
use crate::sys::{self, Set};

/// In replays: the pause after a window is this many times as long as that was.
const PAUSE_TO_WINDOW: u32 = 128;
/// Switching costs as much for a small graph, so a pause has at least this many kernels.
const LEAST_KERNELS_IN_A_PAUSE: u32 = 1 << 15;
/// The records of a window with so many kernels are not coming.
const MOST_KERNELS_IN_A_WINDOW: u32 = 1 << 22;

pub struct Replays {
    services: Services,
    /// Or why there is none.
    cupti: Started<Result<Cupti, String>>,
    state: Mutex<State>,
}

struct State {
    window: Option<Window>,
    pause: Countdown,
    /// The last window's records have yet to be read, and could be taken for those of the next.
    has_stale_records: bool,
    /// The graphs that have opened a window. Each does once, so that none goes without a sample.
    sampled: Set<u32>,
    /// How many threads are in a replay's call.
    in_calls: u32,
    /// Why there can be no more windows.
    stopped: Option<String>,
}

struct Window {
    /// Of the last kernel of its first replay.
    awaited_id: LaunchId,
    first_id: LaunchId,
    replays: u32,
    kernels: u32,
    is_over: bool,
}

impl Replays {
    pub fn new(services: Services) -> Self {
        let state = State {
            window: None,
            pause: Countdown::new(0, 0),
            has_stale_records: false,
            sampled: Set::default(),
            in_calls: 0,
            stopped: None,
        };
        Self { services, cupti: Started::default(), state: Mutex::new(state) }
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
        // The collecting thread comes too seldom to keep a window short.
        if sys::lock(&self.state).window.as_ref().is_some_and(|it| it.is_over || it.replays.is_power_of_two()) {
            self.services.collector.collect();
        }
        let mut state = sys::lock(&self.state);
        if let Some(why) = &state.stopped {
            let reason = format!("{why}, so the kernels of graphs have no GPU times");
            self.services.trace.warn_once(&reason);
            self.services.trace.declare_loss(LossKind::GpuTimes, reason);
            return None;
        }
        let (cupti, id) = (self.cupti()?, *submission.ids.start());
        // Switching on may allocate, which would spoil another thread's capture.
        let may_switch =
            state.in_calls == 0 && !state.has_stale_records && !self.services.cuda.streams.is_any_capturing();
        if state.window.is_none()
            && (!state.pause.skips() || !state.sampled.contains(&graph))
            && may_switch
            && let Some(awaited_id) = last_kernel(id, nodes)
        {
            state.stopped = without_cancellation(|| cupti.record_kernels(true)).err();
            let window = Window { awaited_id, first_id: id, replays: 0, kernels: 0, is_over: false };
            state.window = state.stopped.is_none().then_some(window);
            state.sampled.insert(graph);
        }
        state.in_calls += 1;
        let Some(window) = &mut state.window else { return Some(false) };
        (window.replays, window.kernels) = (window.replays + 1, window.kernels.saturating_add(nodes.len() as u32));
        window.is_over |= window.kernels >= MOST_KERNELS_IN_A_WINDOW;
        cupti.expect_graph(id, nodes.clone(), submission.stream.device_number().unwrap_or(0));
        Some(true)
    }

    pub fn after(&self, submission: &Submission<'_>, is_timed: bool, succeeded: bool) {
        if let Some(cupti) = self.cupti().filter(|_| is_timed && !succeeded) {
            cupti.cancel(submission.ids.clone());
        }
        sys::lock(&self.state).in_calls -= 1;
    }

    pub fn forget(&self, graph: u32) {
        sys::lock(&self.state).sampled.remove(&graph);
    }

    /// Another tool is about to become CUPTI's client.
    pub fn hand_over(&self) {
        sys::lock(&self.state).stopped = Some(cupti::TAKEN.to_owned());
        self.services.collector.remove(self);
    }
}

/// The id of the last kernel that the trace has of the replay `id`.
fn last_kernel(id: LaunchId, nodes: &[Node]) -> Option<LaunchId> {
    let running = nodes.iter().filter(|node| node.record.node.enabled).zip(id + 1..);
    running.filter(|(node, _)| !node.kernel.is_hidden).map(|(_, id)| id).last()
}

impl LateSource for Replays {
    fn collect(&self, is_last: bool) -> Vec<LateResult> {
        let Some(cupti) = self.cupti().filter(|_| self.services.cuda.driver.get().is_some()) else {
            return Vec::new();
        };
        // Only this closes a window, so one that is open afterwards has been open ever since its first replay.
        let mut times = cupti.flush(self.services.trace, is_last);
        let state = &mut *sys::lock(&self.state);
        let first_id = state.window.as_ref().map_or(LaunchId::MAX, |window| window.first_id);
        times.retain(|time| matches!(time, Time::OfLaunch(time) if time.id > first_id));
        if let Some(window) = &mut state.window {
            window.is_over |= times.iter().any(|time| matches!(time, Time::OfLaunch(it) if it.id >= window.awaited_id));
        }
        if is_last {
            cupti.stop(state.stopped.is_some());
        } else if let Some(window) = state.window.as_ref().filter(|window| window.is_over && state.in_calls == 0)
            && without_cancellation(|| cupti.record_kernels(false)).is_ok()
        {
            let times_as_long = PAUSE_TO_WINDOW.max(LEAST_KERNELS_IN_A_PAUSE / window.kernels.max(1));
            state.pause.restart_at(window.replays.saturating_mul(times_as_long));
            state.window = None;
        }
        state.has_stale_records = state.window.is_none() && cupti.is_waiting();
        times.into_iter().map(LateResult::GpuTime).collect()
    }
}
