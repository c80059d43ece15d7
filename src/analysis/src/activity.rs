//! What a process last did, and how long it usually goes without a CUDA call.

use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, Note, Stack};

use crate::model::{ProcessModel, UnsuccessfulCall};

/// A process is stalled once it has made no call for this long, and for this many times its longest pause.
pub const LEAST_STALL_NS: u64 = 5_000_000_000;
const PAUSES_IN_A_STALL: u64 = 4;

/// How long a process that is used to such pauses must be quiet to be stalled.
pub fn least_stall_ns(longest_pause_ns: u64) -> u64 {
    LEAST_STALL_NS.max(longest_pause_ns.saturating_mul(PAUSES_IN_A_STALL))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pause {
    pub length_ns: u64,
    pub since_ns: u64,
}

#[derive(Debug, Default)]
pub struct Activity {
    /// Graphs' kernels count, and captures do not.
    pub launches: u64,
    /// The last call that is not a launch, unless a launch came after it.
    last_api: Option<Arc<str>>,
    /// When the last call returned, or else began.
    pub last_ns: u64,
    /// Of the last call that had one, with Python's frames if any has had them.
    pub last_stack: Option<Arc<Stack>>,
    /// Of the calls that never returned and the first to return a fault, by when each began.
    stacks: Vec<(u64, Arc<Stack>)>,
    calls: u64,
    /// The longest pause since the count of calls last reached a power of two, and the longest of the
    /// doubling before. Together they cover the latter half of the calls or more, and so leave out start-up.
    pauses_ns: [u64; 2],
    /// The longest pause since the last launch. Until another comes, it may be the one that ended the job.
    pub trailing: Pause,
    /// The last graph launch has a stack, so its kernels' are those of their captures.
    has_replay_stack: bool,
}

impl Activity {
    #[inline]
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>) {
        if let Some(stack) = event.stack() {
            let is_it = |call: &UnsuccessfulCall| call.time_ns == event.time_ns();
            let is_wanted = model.fault.as_ref().is_some_and(is_it) || model.open_calls.last().is_some_and(is_it);
            if is_wanted && self.stacks.last().is_none_or(|last| last.0 != event.time_ns()) {
                self.stacks.push((event.time_ns(), stack.clone()));
            }
        }
        let host_ns = match event {
            Event::Launch(launch) => {
                self.launches += u64::from(!launch.captured);
                if launch.graph.is_some() {
                    return self.add_stack(launch.stack.filter(|_| !self.has_replay_stack));
                }
                self.last_api = None;
                launch.host_ns
            }
            Event::Note(note) => {
                if matches!(note.body, Body::GraphLaunch(_)) {
                    self.has_replay_stack = note.stack.is_some();
                }
                // A watchdog thread asks about events while the job stands still, and clean-up follows any end.
                let is_work = !matches!(note.body, Body::Query(_) | Body::Free(_) | Body::ContextEnd(_));
                let Some(call) = note.call.as_ref().filter(|_| is_work) else { return };
                self.last_api = Some(call.api.clone());
                call.host_ns
            }
        };
        self.add_stack(event.stack());
        if self.calls > 0 {
            let length_ns = event.time_ns().saturating_sub(self.last_ns);
            self.trailing = self.trailing.max(Pause { length_ns, since_ns: self.last_ns });
        }
        if matches!(event, Event::Launch(_) | Event::Note(Note { body: Body::GraphLaunch(_), .. })) {
            self.pauses_ns[0] = self.pauses_ns[0].max(std::mem::take(&mut self.trailing).length_ns);
        }
        self.last_ns = self.last_ns.max(event.time_ns().saturating_add(host_ns.unwrap_or(0)));
        self.calls += 1;
        if self.calls.is_power_of_two() {
            self.pauses_ns = [0, self.pauses_ns[0]];
        }
    }

    /// PyTorch's backward pass and its collectives run on threads that have no Python frames.
    fn add_stack(&mut self, stack: Option<&Arc<Stack>>) {
        if let Some(stack) = stack
            && (!stack.python.is_empty() || self.last_stack.as_ref().is_none_or(|last| last.python.is_empty()))
        {
            self.last_stack = Some(stack.clone());
        }
    }

    /// Where one of the model's open calls, or its fault, was made from.
    pub fn stack_of(&self, call: &UnsuccessfulCall) -> Option<&Arc<Stack>> {
        self.stacks.iter().find(|(time_ns, _)| *time_ns == call.time_ns).map(|(_, stack)| stack)
    }

    pub fn last_call(&self) -> Option<&str> {
        (self.calls > 0).then(|| self.last_api.as_deref().unwrap_or("a launch"))
    }

    pub fn was_last_a_launch(&self) -> bool {
        self.calls > 0 && self.last_api.is_none()
    }

    /// The longest that it has lately gone without a call, and then launched again.
    pub fn longest_pause_ns(&self) -> u64 {
        self.pauses_ns[0].max(self.pauses_ns[1])
    }
}
