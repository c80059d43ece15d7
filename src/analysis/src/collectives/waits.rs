//! Who waits for whom. It lets every rank's unfinished calls run as far as they can, and looks at what is left.

use std::collections::{BTreeMap, BTreeSet};

use cudatrace_trace::event::{CommunicatorAction, CommunicatorId};
use foldhash::{HashMap, HashSet};

use super::channel::{Channel, Member, Slot, Traffic};
use super::job::{Job, ProcessIndex, Reach};
use super::queue::Batch;
use crate::model::State;

/// Where all the members of something must come together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Meeting {
    Call(Channel, u64),
    Creation(CommunicatorId),
}

impl Meeting {
    pub fn communicator(self) -> CommunicatorId {
        match self {
            Self::Call(channel, _) => channel.communicator,
            Self::Creation(communicator) => communicator,
        }
    }
}

pub type Party = (Member, ProcessIndex);

/// Ranks that others wait for, and that wait for nobody.
#[derive(Debug)]
pub struct Absence {
    pub meeting: Meeting,
    pub absent: Vec<Party>,
    pub present: Vec<Party>,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    NeverEntered,
    /// It is not in what `--keep` has left.
    NotKept,
    /// They entered it, and died before it was known to have finished.
    DiedInside,
}

/// One step of a circle: this party waits here for the next one.
#[derive(Clone, Copy, Debug)]
pub struct Hop {
    pub meeting: Meeting,
    pub party: Party,
    pub awaited: Party,
    /// Nothing else could let it go on.
    pub is_sure: bool,
}

#[derive(Debug, Default)]
pub struct Waits {
    pub absences: Vec<Absence>,
    pub circle: Vec<Hop>,
    /// The processes that cannot go on.
    pub stuck: BTreeSet<ProcessIndex>,
}

/// A batch, or a process's call that makes a communicator.
struct Node {
    process: ProcessIndex,
    calls: Vec<(Meeting, Member, bool)>,
    after: Vec<usize>,
    before: Vec<usize>,
    unfinished_before: usize,
    unmet: usize,
}

#[derive(Default)]
struct Attendance {
    nodes: Vec<(usize, Member)>,
    /// How many of them have yet to begin.
    late: usize,
    is_impossible: bool,
}

struct Simulation<'a> {
    job: &'a Job,
    takes_dropped_for_absent: bool,
    nodes: Vec<Node>,
    meetings: HashMap<Meeting, Attendance>,
}

/// `mismatched` are calls on which the members disagree, which may never end.
pub fn find(job: &Job, mismatched: &[Meeting]) -> Waits {
    let run = |takes_dropped_for_absent| Simulation::run(job, mismatched, takes_dropped_for_absent).waits();
    let mut waits = run(false);
    let is_open = |waits: &Waits| waits.absences.is_empty() && waits.circle.is_empty();
    if is_open(&waits) && mismatched.is_empty() && job.accounts.iter().any(|account| account.is_cut) {
        waits = run(true);
    }
    if is_open(&waits) {
        waits.absences = left_over(job, mismatched);
    }
    if is_open(&waits) {
        waits.absences.extend(died_inside(job));
    }
    waits
}

impl<'a> Simulation<'a> {
    fn run(job: &'a Job, mismatched: &[Meeting], takes_dropped_for_absent: bool) -> Self {
        let mut this = Self { job, takes_dropped_for_absent, nodes: Vec::new(), meetings: HashMap::default() };
        (0..job.accounts.len()).for_each(|process| this.add_process(process));
        let mut least_reach = HashMap::default();
        for meeting in Vec::from_iter(this.meetings.keys().copied()) {
            let is_impossible = match meeting {
                Meeting::Call(channel, sequence) => {
                    let least = || job.members(channel).into_iter().map(|party| this.reach(channel, party)).min();
                    least_reach.entry(channel).or_insert_with(least).is_some_and(|least| least < sequence)
                }
                Meeting::Creation(_) => !this.absent_from(meeting).is_empty(),
            };
            this.meetings.entry(meeting).or_default().is_impossible = is_impossible || mismatched.contains(&meeting);
        }
        let mut begun = Vec::from_iter((0..this.nodes.len()).filter(|&node| this.nodes[node].unfinished_before == 0));
        while let Some(node) = begun.pop() {
            for (meeting, ..) in this.nodes[node].calls.clone() {
                this.arrive(meeting, &mut begun);
            }
        }
        this
    }

    fn add_process(&mut self, process: ProcessIndex) {
        let ledger = &self.job.accounts[process].ledger;
        let (first, batches) = (self.nodes.len(), &ledger.queue.batches);
        for Batch { after, calls, .. } in batches {
            let place = |number: &u64| batches.binary_search_by_key(number, |batch| batch.number).ok();
            let calls = calls.iter().map(|call| {
                let Slot { channel, member, sequence } = call.slot;
                (Meeting::Call(channel, sequence), member, call.surely_blocks)
            });
            self.add_node(process, calls.collect(), after.iter().filter_map(place).map(|at| first + at).collect());
        }
        if let Some(creation) = ledger.creation.as_ref().filter(|_| self.job.accounts[process].state != State::Exited) {
            let communicator = creation.call.communicator;
            let own = ledger.memberships.iter().filter(|it| it.0 == communicator).map(|it| it.1).min();
            let call = own.map(|rank| (Meeting::Creation(communicator), Member { rank, receives: false }, true));
            call.into_iter().for_each(|call| self.add_node(process, vec![call], Vec::new()));
        }
    }

    fn add_node(&mut self, process: ProcessIndex, calls: Vec<(Meeting, Member, bool)>, after: Vec<usize>) {
        let node = self.nodes.len();
        for (meeting, member, _) in &calls {
            let attendance = self.meetings.entry(*meeting).or_default();
            attendance.nodes.push((node, *member));
            attendance.late += 1;
        }
        after.iter().for_each(|&earlier| self.nodes[earlier].before.push(node));
        let (unfinished_before, unmet) = (after.len(), calls.len());
        self.nodes.push(Node { process, calls, after, before: Vec::new(), unfinished_before, unmet });
    }

    fn arrive(&mut self, meeting: Meeting, begun: &mut Vec<usize>) {
        let Some(attendance) = self.meetings.get_mut(&meeting) else { return };
        attendance.late -= 1;
        for &(node, _) in attendance.nodes.iter().filter(|_| attendance.late == 0 && !attendance.is_impossible) {
            self.nodes[node].unmet -= 1;
            if self.nodes[node].unmet > 0 {
                continue;
            }
            for later in std::mem::take(&mut self.nodes[node].before) {
                self.nodes[later].unfinished_before -= 1;
                begun.extend((self.nodes[later].unfinished_before == 0).then_some(later));
            }
        }
    }

    fn reach(&self, channel: Channel, (member, process): Party) -> u64 {
        match self.job.reach(channel, member, process) {
            Reach::To(last) => last,
            Reach::Dropped if self.takes_dropped_for_absent => 0,
            Reach::Dropped | Reach::Unknown => u64::MAX,
        }
    }

    fn absent_from(&self, meeting: Meeting) -> Vec<Party> {
        let job = self.job;
        let channel = match meeting {
            Meeting::Call(channel, sequence) => {
                return job
                    .members(channel)
                    .into_iter()
                    .filter(|party| self.reach(channel, *party) < sequence)
                    .collect();
            }
            Meeting::Creation(communicator) => Channel { communicator, traffic: Traffic::Collectives },
        };
        let inside: HashSet<_> =
            self.meetings[&meeting].nodes.iter().map(|(node, _)| self.nodes[*node].process).collect();
        let creation = inside.iter().min().and_then(|&process| job.accounts[process].ledger.creation.as_ref());
        let members = job.members(channel);
        if creation.is_some_and(|creation| creation.call.action == CommunicatorAction::Split) {
            return members.into_iter().filter(|(_, process)| !inside.contains(process)).collect();
        }
        // Only where the communicator is the whole job is it known who should have joined.
        let roster = &job.rosters[&channel.communicator];
        let is_world = members.iter().all(|(member, process)| {
            let process = &job.accounts[*process].process;
            (process.rank, process.world_size) == (Some(member.rank), Some(roster.size))
        });
        let mut absent = BTreeMap::new();
        for (process, account) in job.accounts.iter().enumerate().filter(|_| is_world) {
            let rank = account.process.rank.filter(|rank| !roster.processes.contains_key(rank));
            absent.extend(
                rank.filter(|_| account.process.cuda_parent.is_none())
                    .map(|rank| (Member { rank, receives: false }, process)),
            );
        }
        absent.into_iter().collect()
    }

    fn is_unmet(&self, meeting: Meeting) -> bool {
        self.meetings[&meeting].late > 0 || self.meetings[&meeting].is_impossible
    }

    fn waits(&self) -> Waits {
        let accounts = &self.job.accounts;
        // Nodes that have begun and cannot end, and the oldest such of each process.
        let fronts =
            (0..self.nodes.len()).filter(|&at| self.nodes[at].unfinished_before == 0 && self.nodes[at].unmet > 0);
        let (mut oldest, mut present) = (BTreeMap::new(), BTreeMap::<Meeting, Vec<Party>>::new());
        for at in fronts {
            let Node { process, calls, .. } = &self.nodes[at];
            oldest.entry(*process).or_insert(at);
            let unmet = calls.iter().filter(|call| self.is_unmet(call.0));
            unmet.for_each(|(meeting, member, _)| present.entry(*meeting).or_default().push((*member, *process)));
        }
        let stuck = BTreeSet::from_iter(oldest.keys().copied());
        // A process may leave a call behind and then die or stall, and so not be waiting for it.
        let is_any_blocked = stuck.iter().any(|&process| accounts[process].open_call.is_some());
        let is_any_alive = stuck.iter().any(|&process| accounts[process].state == State::Running);
        oldest.retain(|&process, _| {
            let account = &accounts[process];
            !account.has_faulted
                && account.open_call.is_some() == is_any_blocked
                && (account.state == State::Running) == is_any_alive
        });
        let absent: BTreeMap<_, _> = present.keys().map(|&meeting| (meeting, self.absent_from(meeting))).collect();
        let mut absences = Vec::new();
        for (meeting, present) in present {
            let here: HashSet<_> = present.iter().map(|(_, process)| *process).collect();
            let is_awaited = here.iter().any(|process| oldest.contains_key(process) && accounts[*process].is_still);
            let is_cause = |(_, process): &Party| {
                let is_over =
                    accounts[*process].state != State::Running && here.iter().any(|it| oldest.contains_key(it));
                (is_awaited || is_over) && (!oldest.contains_key(process) || here.contains(process))
            };
            let absent = Vec::from_iter(absent[&meeting].iter().copied().filter(is_cause));
            if !absent.is_empty() {
                absences.push(self.first_missed(Absence {
                    meeting,
                    absent,
                    present,
                    evidence: Evidence::NeverEntered,
                }));
            }
        }
        oldest.retain(|&process, _| accounts[process].is_still);
        Waits { absences, circle: self.circle(&oldest, &absent), stuck }
    }

    /// The others may have run far ahead of the first call that was missed.
    fn first_missed(&self, absence: Absence) -> Absence {
        let Meeting::Call(channel, _) = absence.meeting else { return absence };
        let reach = |party: &Party| self.job.reach(channel, party.0, party.1);
        let known = absence
            .absent
            .iter()
            .filter_map(|party| if let Reach::To(last) = reach(party) { Some(last) } else { None });
        match known.max() {
            Some(last) => Absence { meeting: Meeting::Call(channel, last + 1), ..absence },
            None => Absence { evidence: Evidence::NotKept, ..absence },
        }
    }

    /// Follows who waits for whom from each of `oldest`, until that comes back on itself.
    fn circle(&self, oldest: &BTreeMap<ProcessIndex, usize>, absent: &BTreeMap<Meeting, Vec<Party>>) -> Vec<Hop> {
        let mut awaited = HashMap::<Meeting, Option<(Party, usize, bool)>>::default();
        let mut next = |node: usize| {
            let Node { process, calls, .. } = &self.nodes[node];
            calls.iter().filter(|call| self.is_unmet(call.0)).find_map(|&(meeting, member, surely_blocks)| {
                let find = || self.awaited_at(meeting, oldest, absent.get(&meeting)?);
                let (awaited, front, is_held) = (*awaited.entry(meeting).or_insert_with(find))?;
                Some((Hop { meeting, party: (member, *process), awaited, is_sure: surely_blocks && is_held }, front))
            })
        };
        let mut walks = HashMap::default();
        for &start in oldest.values() {
            let (mut path, mut at) = (Vec::new(), Some(start));
            while let Some(node) = at {
                if let Some(&(walk, step)) = walks.get(&node) {
                    if walk == start && step < path.len() {
                        return path.split_off(step);
                    }
                    break;
                }
                walks.insert(node, (start, path.len()));
                at = next(node).map(|(hop, front)| (path.push(hop), front).1);
            }
        }
        Vec::new()
    }

    /// A member that has not come to a meeting, the node that keeps it away, and whether that is certain.
    fn awaited_at(
        &self,
        meeting: Meeting,
        oldest: &BTreeMap<ProcessIndex, usize>,
        absent: &[Party],
    ) -> Option<(Party, usize, bool)> {
        let is_late = |(node, _): &&(usize, Member)| {
            self.nodes[*node].unfinished_before > 0 && oldest.contains_key(&self.nodes[*node].process)
        };
        if let Some(&(mut node, member)) = self.meetings[&meeting].nodes.iter().find(is_late) {
            while let Some(&earlier) = self.nodes[node].after.iter().find(|&&earlier| self.nodes[earlier].unmet > 0) {
                node = earlier;
            }
            return Some(((member, self.nodes[node].process), node, true));
        }
        let is_here =
            |process| self.meetings[&meeting].nodes.iter().any(|(node, _)| self.nodes[*node].process == process);
        let party = *absent.iter().find(|(_, process)| oldest.contains_key(process) && !is_here(*process))?;
        let is_held = self.job.accounts[party.1].open_call.is_some() && !self.takes_dropped_for_absent;
        Some((party, oldest[&party.1], is_held))
    }
}

/// Calls that ended, or were given up, though a member that is now gone never made them.
fn left_over(job: &Job, mismatched: &[Meeting]) -> Vec<Absence> {
    let is_explained = |channel| mismatched.iter().any(|it| matches!(it, Meeting::Call(own, _) if *own == channel));
    let of_channel = |&channel: &Channel| {
        let reach = |party: Party| match job.reach(channel, party.0, party.1) {
            Reach::To(last) => Some((party, last)),
            Reach::Dropped | Reach::Unknown => None,
        };
        let reaches = Vec::from_iter(job.members(channel).into_iter().filter_map(reach));
        let is_gone = |party: Party| job.accounts[party.1].state != State::Running;
        let least = reaches.iter().filter(|it| is_gone(it.0)).map(|it| it.1).min()?;
        let present = Vec::from_iter(reaches.iter().filter(|it| it.1 > least).map(|it| it.0));
        let absent = reaches.iter().filter(|it| it.1 == least && is_gone(it.0)).map(|it| it.0).collect();
        let meeting = Meeting::Call(channel, least.saturating_add(1));
        (!present.is_empty()).then_some(Absence { meeting, absent, present, evidence: Evidence::NeverEntered })
    };
    let channels = job.channels.keys().filter(|it| !matches!(it.traffic, Traffic::Order(_)) && !is_explained(**it));
    channels.filter_map(of_channel).collect()
}

/// A call that live ranks still wait in, with a member that was killed after entering it.
fn died_inside(job: &Job) -> Option<Absence> {
    let is_waiting =
        |process: ProcessIndex| job.accounts[process].state == State::Running && job.accounts[process].is_still;
    let waiting = (0..job.accounts.len()).filter(|&process| is_waiting(process));
    let calls = waiting.flat_map(|process| &job.accounts[process].ledger.queue.batches).flat_map(|batch| &batch.calls);
    let mut seen = HashSet::default();
    calls.filter(|call| seen.insert(call.slot.channel)).find_map(|call| {
        let Slot { channel, sequence, .. } = call.slot;
        let (mut absent, mut present) = (job.members(channel), job.members(channel));
        absent.retain(|(_, process)| job.accounts[*process].state == State::Unfinished);
        present.retain(|(_, process)| is_waiting(*process));
        let meeting = Meeting::Call(channel, sequence);
        (!absent.is_empty()).then_some(Absence { meeting, absent, present, evidence: Evidence::DiedInside })
    })
}
