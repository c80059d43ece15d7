//! How much of a job's communication was compared, and why the rest was not.

use cudatrace_trace::event::CommunicatorId;
use foldhash::HashSet;

use super::channel::Traffic;
use super::job::{Job, Part, ranks_in_words};
use crate::fmt::counted;

/// A long list would be cut anyway.
const RANKS_NAMED: usize = 1024;

#[derive(Debug, Default)]
pub struct Coverage {
    /// Calls that at least two members hold, each counted once.
    pub collectives: u64,
    pub messages: u64,
    /// Some process recorded a call to NCCL.
    pub has_calls: bool,
    /// Members have come to different points, as in a job that runs or was killed.
    pub is_ragged: bool,
    /// The first communicator that lacks a member, in words, and how many do.
    missing: Option<(String, u64)>,
    ambiguous: u64,
    holes: bool,
    bare_kernels: u64,
    strangers: u64,
}

impl Coverage {
    pub(super) fn add(&mut self, job: &Job) {
        for (channel, parts) in &job.channels {
            match channel.traffic {
                Traffic::Collectives => self.collectives += held_by_two(parts),
                Traffic::Pair { .. } => self.messages += held_by_two(parts),
                Traffic::Order(_) => continue,
            }
            self.is_ragged |= parts.iter().any(|part| part.stretch.last != parts[0].stretch.last);
            self.holes |= parts.iter().any(|Part { stretch, process, .. }| {
                let account = &job.accounts[*process];
                let first = if account.is_cut { stretch.first } else { 1 };
                !account.is_lossy && stretch.count != stretch.last.saturating_sub(first).saturating_add(1)
            });
        }
        let in_use = HashSet::from_iter(job.channels.keys().map(|channel| channel.communicator));
        for (communicator, roster) in &job.rosters {
            self.ambiguous += u64::from(roster.is_ambiguous);
            if roster.processes.len() < roster.size as usize && !may_be_evicted(job, *communicator, &in_use) {
                let absent = (0..roster.size).filter(|rank| !roster.processes.contains_key(rank)).take(RANKS_NAMED);
                let words = || format!("{} of communicator {communicator}", ranks_in_words(&Vec::from_iter(absent)));
                self.missing.get_or_insert_with(|| (words(), 0)).1 += 1;
            }
        }
        for ledger in job.accounts.iter().map(|account| &account.ledger) {
            self.has_calls |= !ledger.memberships.is_empty() || ledger.strangers > 0;
            self.bare_kernels += ledger.bare_kernels;
            self.strangers += ledger.strangers;
        }
    }

    /// `16 collectives and 3 messages`, if any were compared.
    pub fn compared(&self) -> Option<String> {
        let parts = [(self.collectives, "collective"), (self.messages, "message")];
        let parts = Vec::from_iter(parts.iter().filter(|it| it.0 > 0).map(|&(count, noun)| counted(count, noun)));
        (!parts.is_empty()).then(|| parts.join(" and "))
    }

    /// That some rank of a communicator left no calls, so that it may be the one that broke the job.
    pub fn missing(&self) -> Option<String> {
        let (first, count) = self.missing.as_ref()?;
        let others = (*count > 1).then(|| format!(", nor all ranks of {}", counted(count - 1, "other communicator")));
        Some(format!("no recording has {first}{}", others.unwrap_or_default()))
    }

    /// Other reasons why the calls cannot be said to agree.
    pub fn doubts(&self) -> Vec<String> {
        let ambiguous = (self.ambiguous > 0).then(|| {
            let communicators = counted(self.ambiguous, "communicator");
            format!("two processes have the same rank in {communicators}, whose calls were therefore not compared")
        });
        ambiguous
            .into_iter()
            .chain(self.holes.then(|| "some collectives are missing from the trace".to_owned()))
            .collect()
    }

    /// What NCCL did that no recorded call describes.
    pub fn unseen(&self) -> Option<String> {
        if self.bare_kernels > 0 {
            let kernels = counted(self.bare_kernels, "kernel");
            let cause = if self.has_calls { "in a graph that was copied" } else { "when it is linked statically" };
            return Some(format!(
                "NCCL launched {kernels} with no recorded call, as {cause}, so those collectives' counts, types and \
                 roots were not compared"
            ));
        }
        let calls = counted(self.strangers, "collective");
        (self.strangers > 0).then(|| format!("{calls} on communicators whose making was not seen went uncompared"))
    }
}

/// Whether the members that a communicator lacks can be here, and have lost it to `--keep` since they destroyed it.
fn may_be_evicted(job: &Job, communicator: CommunicatorId, in_use: &HashSet<CommunicatorId>) -> bool {
    let roster = &job.rosters[&communicator];
    let members = || roster.processes.values().map(|&process| &job.accounts[process]);
    let cut_others =
        job.accounts.iter().filter(|it| it.is_cut).count().saturating_sub(members().filter(|it| it.is_cut).count());
    roster.processes.len() + cut_others >= roster.size as usize
        && (!in_use.contains(&communicator) || members().any(|it| it.ledger.ended.contains(&communicator)))
}

/// How many numbers lie in the stretches of two or more.
fn held_by_two(parts: &[Part]) -> u64 {
    let mut stretches =
        Vec::from_iter(parts.iter().map(|part| (part.stretch.first, part.stretch.last.saturating_add(1))));
    stretches.sort_unstable();
    let (mut total, mut counted_to, mut held_to) = (0_u64, 0, 0);
    for (start, end) in stretches {
        total = total.saturating_add(end.min(held_to).saturating_sub(start.max(counted_to)));
        (counted_to, held_to) = (counted_to.max(end.min(held_to)), held_to.max(end));
    }
    total
}
