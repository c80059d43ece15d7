//! Divides the time from one launch to the next among the calls in it.
//!
//! Once all that was launched has finished, the GPU has nothing to do until the next launch, and that
//! time goes to whatever the host was doing. Without GPU times, all of the host's time does.

use cudatrace_trace::event::Direction;

use super::ledger::{Entry, Gaps, Key, Ledger};
use super::suspect::{Manner, Role, Subject, Suspect};
use crate::report::bound::{LAUNCH_LATENCY_NS, PAUSE_NS};
use crate::report::sample::{Phase, Sample};
use crate::report::schema::CauseKind;

/// A wait that comes this soon after a blocking copy is part of it, as in `.cpu()`.
const SAME_WAIT_NS: u64 = 100_000;

/// Had a wait not blocked, the host would be this far ahead, and the GPU spared as much idle time.
#[derive(Clone, Copy, Debug)]
struct Lead {
    key: Key,
    ns: u64,
}

/// Where the host and the GPU stand.
#[derive(Debug, Default)]
struct Progress {
    /// The end of the host's last call, and that call's stack.
    host_ns: u64,
    stack: u32,
    /// The end of all that the GPU has been given.
    gpu_ns: u64,
    lead: Option<Lead>,
}

#[derive(Debug, Default)]
pub(super) struct Accountant {
    /// What tracing adds to a launch call.
    pub call_cost_ns: u64,
    /// By phase.
    ledgers: Vec<Ledger>,
    progress: Progress,
    /// The last launch's phase, and whether it was timed.
    last: Option<(Phase, bool)>,
    /// The latest moment that a launch has reached: its end on the GPU, or else its call.
    reached_ns: u64,
    occasion: u64,
}

impl Accountant {
    pub fn new(call_cost_ns: u64) -> Self {
        Self { call_cost_ns, ..Self::default() }
    }

    /// Takes a launch, with the suspects since the one before it, unless some are missing.
    #[inline]
    pub fn add(&mut self, suspects: &[Suspect], launch: &Sample, next: Option<&Sample>, is_whole: bool) {
        let phase = launch.phase.index();
        if self.ledgers.len() <= phase {
            self.ledgers.resize_with(phase + 1, Ledger::default);
        }
        let ledger = &mut self.ledgers[phase];
        if launch.starts_step || launch.phase == Phase::OUTSIDE {
            self.occasion += 1;
        }
        ledger.launches += 1;
        ledger.after_unseen += u64::from(launch.after_unseen);
        let reached_ns = self.reached_ns.max(if launch.timed { launch.end_ns } else { launch.time_ns });
        let follows = self.last.replace((launch.phase, launch.timed)) == Some((launch.phase, launch.timed));
        let progress = &mut self.progress;
        if follows && is_whole && !launch.after_unseen {
            ledger.occasions += u64::from(std::mem::replace(&mut ledger.occasion, self.occasion) != self.occasion);
            ledger.elapsed_ns += reached_ns - self.reached_ns;
            ledger.kernels_ns = ledger.kernels_ns.saturating_add(launch.end_ns - launch.start_ns);
            ledger.first_id.get_or_insert(launch.id);
            let mut interval = Interval { ledger, progress, launch, short_ns: 0, last: None, has_waited: false };
            if !suspects.is_empty() {
                interval.add_all(suspects, next);
            }
            interval.end(self.call_cost_ns);
        } else {
            progress.lead = None;
        }
        self.reached_ns = reached_ns;
        progress.host_ns = progress.host_ns.max(launch.time_ns.saturating_add(launch.host_ns.into()));
        progress.stack = launch.stack;
        progress.gpu_ns = progress.gpu_ns.max(launch.end_ns);
    }

    pub fn into_ledger(self, phase: Option<Phase>) -> Ledger {
        let mut ledgers = self.ledgers.into_iter();
        let ledger = match phase {
            Some(phase) => ledgers.nth(phase.index()),
            None => ledgers.reduce(Ledger::merge),
        };
        ledger.unwrap_or_default()
    }
}

/// The time before one launch.
struct Interval<'a> {
    ledger: &'a mut Ledger,
    progress: &'a mut Progress,
    launch: &'a Sample,
    /// Idle time in stretches too short to be pauses, which nothing has been charged for yet.
    short_ns: u64,
    /// The last call, and the entry of that call if it was a load.
    last: Option<(Role, Option<Key>)>,
    has_waited: bool,
}

impl Interval<'_> {
    #[inline(never)]
    fn add_all(&mut self, suspects: &[Suspect], next: Option<&Sample>) {
        let recompiled = suspects.iter().find_map(|suspect| match suspect.role {
            Role::Recompiled(row) => Some((CauseKind::Recompile, Subject::Kernel(row), suspect)),
            _ => None,
        });
        let mut load = None;
        for call in suspects {
            match call.role {
                Role::Recompiled(_) => continue,
                Role::Waste(kind, subject) => {
                    self.add_waste(kind, subject, call, next);
                    continue;
                }
                Role::Load => {
                    let (kind, subject, at) = recompiled.unwrap_or((CauseKind::ModuleLoad, Subject::None, call));
                    let key = *load.get_or_insert_with(|| self.occur(kind, subject, at));
                    // A compiler makes no CUDA call, so its time is the stretch before the load.
                    self.charge_host(key, self.idle_ns(self.progress.host_ns, call.end_ns));
                }
                Role::Copy(direction, manner, gpu) => {
                    self.pass_to(call.start_ns, call.stack, Subject::Copy(direction));
                    self.add_copy(call, direction, manner, gpu);
                }
                Role::Wait => {
                    self.pass_to(call.start_ns, call.stack, Subject::None);
                    self.add_wait(call, call.end_ns);
                }
                Role::Allocate | Role::Free => {
                    self.pass_to(call.start_ns, call.stack, Subject::None);
                    self.add_allocation(call);
                }
            }
            self.last = Some((call.role, load.filter(|_| call.role == Role::Load)));
            self.progress.host_ns = self.progress.host_ns.max(call.end_ns);
            self.progress.stack = call.stack;
        }
    }

    /// How much of a span of the host's the GPU had nothing to do in; without GPU times, all of it.
    #[inline]
    fn idle_ns(&self, start_ns: u64, end_ns: u64) -> u64 {
        let idle_from_ns = if self.launch.timed { self.progress.gpu_ns } else { 0 };
        end_ns.min(self.launch.time_ns).saturating_sub(start_ns.max(idle_from_ns).max(self.progress.host_ns))
    }

    /// Accounts for the host's time from its last call to the next, which is about `subject`.
    #[inline]
    fn pass_to(&mut self, start_ns: u64, stack: u32, subject: Subject) {
        match (self.idle_ns(0, start_ns), self.last) {
            (ns, Some((_, Some(load)))) => self.charge_host(load, ns),
            (ns @ ..PAUSE_NS, _) => self.short_ns += ns,
            (ns, _) => self.add_pause(ns, stack, subject),
        }
    }

    #[cold]
    fn add_pause(&mut self, ns: u64, stack: u32, subject: Subject) {
        let is_telling = stack == 0 || subject == Subject::Copy(Direction::HostToDevice);
        let subject = if is_telling { subject } else { Subject::None };
        let key = self.ledger.place(Key { kind: CauseKind::HostPause, subject, stack, op: 0 });
        let entry = self.ledger.entries.entry(key).or_default();
        entry.occur(self.ledger.occasion, self.launch.id, 0);
        entry.after_stack = self.progress.stack;
        self.charge_host(key, ns);
        // The pause would have cost nothing behind a full queue, so it counts against the wait as well.
        self.spend_lead(ns);
    }

    fn add_copy(&mut self, call: &Suspect, direction: Direction, manner: Manner, gpu: Option<(u64, u64)>) {
        if manner == Manner::Pageable {
            // The call first waits for the stream. What is left of it moves 1 GB/s at the least.
            let from_ns = call.start_ns.max(call.end_ns.saturating_sub(call.bytes));
            let copying_ns = self.idle_ns(from_ns, call.end_ns);
            let key = self.occur(CauseKind::PageableCopy, Subject::Copy(direction), call);
            self.entry(key).charge(copying_ns);
            let blocked_ns = (call.end_ns - call.start_ns).saturating_sub(copying_ns);
            self.block(key, blocked_ns);
        } else if manner == Manner::Blocking {
            self.add_wait(call, gpu.map_or(call.end_ns, |(start_ns, _)| start_ns.min(call.end_ns)));
        }
        let Some((start_ns, end_ns)) = gpu else { return };
        if manner != Manner::Pageable && self.launch.timed {
            let alone_ns = end_ns.min(self.launch.start_ns).saturating_sub(start_ns.max(self.progress.gpu_ns));
            let key = self.occur(CauseKind::Copy, Subject::Copy(direction), call);
            self.entry(key).charge(alone_ns);
        }
        self.progress.gpu_ns = self.progress.gpu_ns.max(end_ns);
    }

    /// After `until_ns` the call is no longer waiting, but copying.
    fn add_wait(&mut self, call: &Suspect, until_ns: u64) {
        let key = self.occur(CauseKind::BlockingWait, Subject::None, call);
        let follows_copy = matches!(self.last, Some((Role::Copy(_, Manner::Blocking | Manner::Pageable, _), _)));
        if call.role == Role::Wait && follows_copy && call.start_ns.saturating_sub(self.progress.host_ns) < SAME_WAIT_NS
        {
            self.entry(key).count -= 1;
        }
        let idle_ns = if self.launch.timed { self.idle_ns(call.start_ns, until_ns) } else { 0 };
        // In a loop that only waits, the time between the waits is theirs too.
        let between_ns = if self.has_waited { std::mem::take(&mut self.short_ns) } else { 0 };
        self.entry(key).charge(idle_ns + between_ns);
        self.block(key, until_ns.saturating_sub(call.start_ns).saturating_sub(idle_ns));
    }

    fn add_allocation(&mut self, call: &Suspect) {
        let key = self.occur(CauseKind::Allocation, Subject::None, call);
        let may_be_waiting = call.role == Role::Free && !self.launch.timed && !self.has_waited;
        let idle_ns = if may_be_waiting { 0 } else { self.idle_ns(call.start_ns, call.end_ns) };
        self.charge_host(key, idle_ns);
        if call.role == Role::Free {
            self.block(key, call.end_ns - call.start_ns - idle_ns);
        }
    }

    fn add_waste(&mut self, kind: CauseKind, subject: Subject, suspect: &Suspect, next: Option<&Sample>) {
        let (start_ns, end_ns) = (self.launch.start_ns, self.launch.end_ns);
        let middle_ns = start_ns.midpoint(end_ns);
        let has_company =
            self.progress.gpu_ns > middle_ns || next.is_some_and(|it| it.timed && it.start_ns < middle_ns);
        // Other streams' kernels can use what a small grid leaves.
        if kind != CauseKind::SmallGrid || !has_company {
            let key = self.occur(kind, subject, suspect);
            self.entry(key).charge(end_ns - start_ns);
        }
    }

    /// Accounts for the rest, up to the launch's start.
    #[inline]
    fn end(mut self, call_cost_ns: u64) {
        let launch = self.launch;
        if !launch.is_call {
            return;
        }
        self.pass_to(launch.time_ns, launch.stack, Subject::Kernel(launch.kernel));
        if !launch.timed {
            // Only up to the first launch after a wait is the GPU known to be idle.
            self.spend_lead(self.short_ns.saturating_sub(call_cost_ns));
            return self.progress.lead = None;
        }
        // A replay's call is slow because it is timed, and another that takes long is loading its kernel.
        if !launch.in_graph && u64::from(launch.host_ns) < PAUSE_NS {
            let arrived_ns = launch.time_ns.saturating_add(u64::from(launch.host_ns) + LAUNCH_LATENCY_NS);
            self.short_ns += launch.start_ns.min(arrived_ns).saturating_sub(launch.time_ns.max(self.progress.gpu_ns));
        }
        let gap = Gaps { ns: self.short_ns - self.spend_lead(self.short_ns.saturating_sub(call_cost_ns)), count: 1 };
        self.ledger.launching.add(gap);
        if launch.stack != 0 && gap.ns > 0 {
            self.ledger.launching_by_stack.entry(launch.stack).or_default().add(gap);
        }
    }

    /// Notes that a call has emptied the queue, after blocking for so long.
    fn block(&mut self, key: Key, ns: u64) {
        self.ledger.blocked_ns = self.ledger.blocked_ns.saturating_add(ns);
        // Of several waits in a row, the one that blocked longest lost the lead.
        let earlier = self.progress.lead.filter(|_| self.has_waited).unwrap_or(Lead { key, ns: 0 });
        let key = if earlier.ns > ns { earlier.key } else { key };
        (self.progress.lead, self.has_waited) = (Some(Lead { key, ns: earlier.ns.saturating_add(ns) }), true);
    }

    /// Charges the last wait with as much of some idle time as it caused, and returns that.
    #[inline]
    fn spend_lead(&mut self, idle_ns: u64) -> u64 {
        let Some(lead) = self.progress.lead.as_mut().filter(|lead| lead.ns > 0 && idle_ns > 0) else { return 0 };
        let (key, ns) = (lead.key, lead.ns.min(idle_ns));
        lead.ns -= ns;
        self.entry(key).charge(ns);
        ns
    }

    fn occur(&mut self, kind: CauseKind, subject: Subject, suspect: &Suspect) -> Key {
        let op = suspect.op.as_ref().map_or(0, |op| op.id);
        let key = self.ledger.place(Key { kind, subject, stack: suspect.stack, op });
        let entry = self.ledger.entries.entry(key).or_default();
        entry.occur(self.ledger.occasion, self.launch.id, suspect.bytes);
        if key.op != 0 && entry.op.is_none() {
            entry.op.clone_from(&suspect.op);
        }
        key
    }

    /// Charges the host's time, which without GPU times is known to be idle time only after a wait.
    fn charge_host(&mut self, key: Key, ns: u64) {
        let unsure_ns = if self.launch.timed || self.has_waited { 0 } else { ns };
        let entry = self.entry(key);
        entry.charge(ns);
        entry.unsure_ns = entry.unsure_ns.saturating_add(unsure_ns);
    }

    fn entry(&mut self, key: Key) -> &mut Entry {
        self.ledger.entries.entry(key).or_default()
    }
}
