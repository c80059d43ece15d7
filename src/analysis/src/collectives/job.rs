//! The processes of one start of a job, joined by their communicators and channels.

use std::collections::{BTreeMap, BTreeSet};

use cudatrace_trace::event::CommunicatorId;

use super::channel::{Channel, Member, Traffic};
use super::ledger::{Account, Stretch};
use crate::fmt::{clipped, rank_list};

const LONGEST_RANK_LIST: usize = 60;

/// A place among a job's accounts.
pub type ProcessIndex = usize;

pub struct Job {
    pub accounts: Vec<Account>,
    pub rosters: BTreeMap<CommunicatorId, Roster>,
    /// Each in the order of its members.
    pub channels: BTreeMap<Channel, Vec<Part>>,
}

/// Who is in a communicator.
#[derive(Default)]
pub struct Roster {
    pub size: u32,
    pub processes: BTreeMap<u32, ProcessIndex>,
    /// Two processes have one rank in it, so it stands for several that cannot be told apart.
    pub is_ambiguous: bool,
    /// Each member has a rank of its own in the job, which is the one that the user knows it by.
    has_job_ranks: bool,
}

#[derive(Clone, Copy)]
pub struct Part {
    pub member: Member,
    pub process: ProcessIndex,
    pub stretch: Stretch,
}

/// How far a member has come on a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Reach {
    To(u64),
    /// `--keep` has left none of its calls there.
    Dropped,
    Unknown,
}

impl Job {
    pub fn new(mut accounts: Vec<Account>) -> Self {
        let (mut rosters, mut channels) = (BTreeMap::<_, Roster>::new(), BTreeMap::<_, Vec<Part>>::new());
        for (process, account) in accounts.iter_mut().enumerate() {
            for &(communicator, rank, size) in &account.ledger.memberships {
                let roster = rosters.entry(communicator).or_default();
                roster.is_ambiguous |= roster.processes.insert(rank, process).is_some();
                roster.size = roster.size.max(size);
            }
            for ((channel, member), stretch) in std::mem::take(&mut account.ledger.stretches) {
                channels.entry(channel).or_default().push(Part { member, process, stretch });
            }
        }
        for roster in rosters.values_mut() {
            let ranks = roster.processes.values().filter_map(|&process| accounts[process].process.rank);
            roster.has_job_ranks = BTreeSet::from_iter(ranks).len() == roster.processes.len();
        }
        channels.retain(|channel, _| !rosters[&channel.communicator].is_ambiguous);
        channels.values_mut().for_each(|parts| parts.sort_by_key(|part| part.member));
        Self { accounts, rosters, channels }
    }

    /// Those of a channel's members that were recorded, whether or not they have used it.
    pub fn members(&self, channel: Channel) -> Vec<(Member, ProcessIndex)> {
        let Some(roster) = self.rosters.get(&channel.communicator) else { return Vec::new() };
        let member = |rank, receives| Some((Member { rank, receives }, *roster.processes.get(&rank)?));
        match channel.traffic {
            Traffic::Pair { from, to } => [member(from, false), member(to, true)].into_iter().flatten().collect(),
            _ => roster.processes.keys().filter_map(|&rank| member(rank, false)).collect(),
        }
    }

    pub fn reach(&self, channel: Channel, member: Member, process: ProcessIndex) -> Reach {
        let parts = self.channels.get(&channel);
        let at = parts.map(|parts| (parts, parts.binary_search_by_key(&member, |part| part.member)));
        match (at, &self.accounts[process]) {
            (None, _) | (_, Account { is_lossy: true, .. }) => Reach::Unknown,
            (Some((parts, Ok(at))), _) => Reach::To(parts[at].stretch.last),
            (_, Account { is_cut: true, .. }) => Reach::Dropped,
            _ => Reach::To(0),
        }
    }

    /// The number that the user knows a communicator's rank by.
    pub fn label(&self, communicator: CommunicatorId, rank: u32) -> u32 {
        let roster = self.rosters.get(&communicator).filter(|roster| roster.has_job_ranks);
        roster.and_then(|roster| self.accounts[*roster.processes.get(&rank)?].process.rank).unwrap_or(rank)
    }

    pub fn labels(&self, communicator: CommunicatorId, ranks: impl IntoIterator<Item = u32>) -> Vec<u32> {
        Vec::from_iter(BTreeSet::from_iter(ranks.into_iter().map(|rank| self.label(communicator, rank))))
    }

    /// `communicator 3f2a9c1e (ranks 0-7)`
    pub fn title(&self, communicator: CommunicatorId) -> String {
        match self.rosters.get(&communicator) {
            Some(roster) if roster.has_job_ranks && roster.processes.len() == roster.size as usize => {
                format!("communicator {communicator} ({})", ranks_in_words(&self.labels(communicator, 0..roster.size)))
            }
            Some(roster) if !roster.has_job_ranks => format!("communicator {communicator} (by its own ranks)"),
            _ => format!("communicator {communicator}"),
        }
    }
}

pub fn ranks_in_words(ranks: &[u32]) -> String {
    clipped(&rank_list(ranks), LONGEST_RANK_LIST)
}
