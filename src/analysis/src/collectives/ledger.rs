//! What one pass keeps of a process's collectives. Its size does not depend on the length of the trace.

use std::sync::Arc;

use cudatrace_trace::event::{
    Body, CommunicatorAction, CommunicatorCall, CommunicatorId, Edge, Event, Note, Process, Stack,
};
use foldhash::{HashMap, HashSet};

use super::channel::{Channel, Member, Slot, Terms};
use super::queue::Queue;
use crate::model::{Carriers, ProcessModel, State};
use crate::pass::Pass;

/// A live process waits once it has been this long in one call, or this long without launching.
const BLOCKED_NS: u64 = 1_000_000_000;
const QUIET_NS: u64 = 5_000_000_000;

/// What a trace holds of one member's calls on one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub first: u64,
    pub last: u64,
    pub count: u64,
    pub sum: u64,
}

/// A call that makes a communicator, and has not returned.
#[derive(Clone, Debug)]
pub struct Creation {
    pub call: CommunicatorCall,
    pub api: Arc<str>,
    pub time_ns: u64,
    pub stack: Option<Arc<Stack>>,
}

#[derive(Debug, Default)]
pub struct Ledger {
    terms: Terms,
    pub(super) stretches: HashMap<(Channel, Member), Stretch>,
    /// Each communicator, with a rank that the process has in it, and its size.
    pub(super) memberships: HashSet<(CommunicatorId, u32, u32)>,
    /// Those that it has begun to finalize, revoke, destroy or abort.
    pub(super) ended: HashSet<CommunicatorId>,
    pub(super) queue: Queue,
    pub(super) creation: Option<Creation>,
    /// The last that was made inside a group, which does the work at its end.
    grouped_creation: Option<Creation>,
    /// When the group began that has yet to be ended.
    pub(super) open_group: Option<(u32, u64)>,
    carriers: Carriers,
    /// NCCL's kernels that no recorded call accounts for.
    pub(super) bare_kernels: u64,
    /// Calls on communicators whose making was not seen.
    pub(super) strangers: u64,
    /// NCCL refused one of its calls, as it does once a peer is gone.
    has_failed_call: bool,
    last_work_ns: u64,
}

/// A process's ledger, with how the process stands.
#[derive(Debug)]
pub struct Account {
    /// Of its source in the trace.
    pub(super) index: usize,
    pub(super) process: Arc<Process>,
    pub(super) ledger: Ledger,
    pub(super) state: State,
    pub(super) open_call: Option<Arc<str>>,
    pub(super) has_faulted: bool,
    /// It is gone, or has launched nothing for a while.
    pub(super) is_still: bool,
    pub(super) is_cut: bool,
    pub(super) is_lossy: bool,
    pub(super) last_work_ns: u64,
}

impl Ledger {
    #[inline]
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>) {
        match event {
            Event::Launch(launch) => {
                self.last_work_ns = launch.time_ns;
                // `--keep` can drop a call and leave its kernel.
                let may_be_orphan =
                    || model.gaps.evicted.is_some() && self.stretches.is_empty() && !self.memberships.is_empty();
                self.bare_kernels += u64::from(self.carriers.is_bare(launch) && !may_be_orphan());
            }
            Event::Note(note) => self.add_note(model, note),
        }
    }

    fn add_note(&mut self, model: &ProcessModel, note: &Note) {
        let is_pending = note.call.as_ref().is_some_and(|call| call.status.is_none());
        match &note.body {
            Body::Communicator(it) => drop(self.memberships.insert((it.communicator, it.rank, it.ranks))),
            Body::CommunicatorCall(call) => self.add_communicator_call(note, call, is_pending),
            Body::Group(it) if it.edge == Edge::Start => self.open_group = Some((it.group, note.time_ns)),
            Body::Group(it) => {
                self.open_group.take_if(|(group, _)| *group == it.group);
                let creation = self.grouped_creation.take_if(|creation| creation.call.group == Some(it.group));
                self.creation = creation.filter(|_| is_pending).or(self.creation.take());
            }
            Body::Collective(call) => {
                self.carriers.add(note, call);
                self.last_work_ns = self.last_work_ns.max(note.time_ns);
                self.strangers += u64::from(call.ranks == 0);
                if let Some(slot) = Slot::of(call) {
                    self.memberships.insert((call.communicator, call.rank, call.ranks));
                    self.queue.add(&model.order, note, call, slot);
                }
            }
            _ => return,
        }
        self.has_failed_call |= note.failure().is_some();
        self.terms.is_cut = model.gaps.evicted.is_some();
        self.terms.add(note, |Slot { channel, member, sequence }, term| {
            let empty = Stretch { first: sequence, last: sequence, count: 0, sum: 0 };
            let stretch = self.stretches.entry((channel, member)).or_insert(empty);
            (stretch.first, stretch.last) = (stretch.first.min(sequence), stretch.last.max(sequence));
            (stretch.count, stretch.sum) = (stretch.count + 1, stretch.sum.wrapping_add(term));
        });
    }

    fn add_communicator_call(&mut self, note: &Note, call: &CommunicatorCall, is_pending: bool) {
        use CommunicatorAction::{Abort, Destroy, Finalize, Init, Revoke, Split};
        self.ended.extend(matches!(call.action, Finalize | Revoke | Destroy | Abort).then_some(call.communicator));
        let waits_for_all = matches!(call.action, Init | Split);
        let Some(api) = note.call.as_ref().filter(|_| waits_for_all).map(|it| it.api.clone()) else { return };
        let creation = Some(Creation { call: *call, api, time_ns: note.time_ns, stack: note.stack.clone() });
        if is_pending {
            self.creation = creation;
        } else if call.group.is_some() {
            self.grouped_creation = creation;
        }
    }

    /// `running_at_unix_ns` is a time before the pass at which the process was seen alive, and `is_moving` says that
    /// its GPU was then seen to get on.
    pub fn close(
        mut self,
        pass: Pass<'_>,
        index: usize,
        model: &ProcessModel,
        running_at_unix_ns: Option<u64>,
        is_moving: bool,
    ) -> Account {
        let process = pass.trace.sources[index].process.clone();
        let now_ns = running_at_unix_ns.filter(|_| model.ended_ns.is_none());
        let now_ns = now_ns.map(|unix_ns| unix_ns.saturating_sub(process.start_unix_ns));
        let state = if now_ns.is_some() { State::Running } else { model.state() };
        let open_call = model.open_calls.first().filter(|_| state != State::Exited);
        let since_ns = self.last_work_ns.max(open_call.map_or(0, |call| call.time_ns));
        let patience_ns = if open_call.is_some() { BLOCKED_NS } else { QUIET_NS };
        self.queue.finish(&model.order);
        Account {
            index,
            process,
            state,
            open_call: open_call.map(|call| call.api.clone()),
            has_faulted: model.has_faulted(),
            is_still: state != State::Running
                || !is_moving && now_ns.is_some_and(|now| now.saturating_sub(since_ns) >= patience_ns),
            is_cut: model.gaps.evicted.is_some(),
            is_lossy: model.gaps.may_lack_anything(),
            last_work_ns: self.last_work_ns,
            ledger: self,
        }
    }
}

impl Account {
    /// Of ranks that are all absent, the one with the least is likeliest to have held the others up.
    pub(super) fn suspicion(&self) -> impl Ord + use<> {
        let last_work_unix_ns = self.process.start_unix_ns.saturating_add(self.last_work_ns);
        (!self.has_faulted, self.ledger.has_failed_call, last_work_unix_ns)
    }
}
