//! Compares each start of a job: finds what is wrong, reads the calls concerned, and words it.

use std::collections::{BTreeMap, BTreeSet};

use cudatrace_trace::read::Error;

use super::channel::Traffic;
use super::coverage::Coverage;
use super::job::Job;
use super::ledger::Account;
use super::ordering::{self, Inversion};
use super::sightings::Wanted;
use super::waits::{self, Meeting};
use super::words::{Problem, Wording};
use super::{absence, disagreement, search};
use crate::pass::Pass;
use crate::stacks::Symbolizer;

/// Of each kind, in one start of a job.
const MOST_PROBLEMS: usize = 16;

#[derive(Default)]
pub struct Comparison {
    /// Disagreements first, the earliest at the front; then circles; then absences.
    pub problems: Vec<Problem>,
    /// The places among the trace's sources of the processes that these keep from going on.
    pub stuck: BTreeSet<usize>,
    pub coverage: Coverage,
}

pub fn compare(pass: Pass<'_>, accounts: Vec<Account>, symbolizer: &mut Symbolizer) -> Result<Comparison, Error> {
    let (attempts, mut starts) = (pass.trace.attempts(), BTreeMap::<_, Vec<Account>>::new());
    for account in accounts {
        starts.entry((account.process.run.clone(), attempts[account.index])).or_default().push(account);
    }
    let mut comparison = Comparison::default();
    for job in starts.into_values().map(Job::new) {
        comparison.coverage.add(&job);
        comparison.add(pass, &mut Wording { job: &job, symbolizer })?;
    }
    Ok(comparison)
}

impl Comparison {
    fn add(&mut self, pass: Pass<'_>, words: &mut Wording<'_>) -> Result<(), Error> {
        let job = words.job;
        let (orders, calls): (Vec<_>, Vec<_>) =
            search::first_differences(pass, job)?.into_iter().partition(|it| matches!(it.0.traffic, Traffic::Order(_)));
        let mismatched = Vec::from_iter(calls.iter().map(|&(channel, sequence)| Meeting::Call(channel, sequence)));
        let mut waits = waits::find(job, &mismatched);
        // A rank that is gone is missed in many places, and one of them says it all.
        let mut named = BTreeSet::new();
        let suspicion = |(_, process): &waits::Party| job.accounts[*process].suspicion();
        waits.absences.iter_mut().for_each(|it| it.absent.sort_by_key(suspicion));
        waits.absences.sort_by_key(|it| suspicion(&it.absent[0]));
        waits.absences.retain(|it| it.absent.iter().filter(|(_, process)| named.insert(*process)).count() > 0);
        waits.absences.truncate(MOST_PROBLEMS);

        let mut wanted = Wanted::default();
        calls.iter().for_each(|&(channel, sequence)| disagreement::want(job, channel, sequence, &mut wanted));
        waits.absences.iter().for_each(|it| absence::want(it, &mut wanted));
        ordering::want_circle(&waits.circle, &mut wanted);
        let orders = orders.into_iter().filter(|_| waits.circle.is_empty());
        let inversions =
            Vec::from_iter(orders.filter_map(|(channel, at)| Inversion::want(job, channel, at, &mut wanted)));
        let sightings = wanted.read(pass, job)?;

        let mut found =
            Vec::from_iter(calls.iter().filter_map(|it| disagreement::explain(words, it.0, it.1, &sightings)));
        let mut wanted = Wanted::default();
        let parties = Vec::from_iter(inversions.iter().filter_map(|it| it.parties(job, &sightings, &mut wanted)));
        let (further, mut pairs) = (wanted.read(pass, job)?, BTreeSet::new());
        for parties in parties {
            if !pairs.contains(&parties.communicators())
                && let Some(problem) = parties.explain(words, &further)
            {
                pairs.insert(parties.communicators());
                found.push(problem);
            }
        }
        found.sort_by_key(|it| (it.finding.may_be_harmless, it.finding.unix_ns()));
        found.truncate(MOST_PROBLEMS);
        found.extend(ordering::explain_circle(words, &waits.circle, &sightings));
        found.extend(waits.absences.iter().map(|it| absence::explain(words, it, &sightings)));
        if found.iter().any(|it| !it.finding.may_be_harmless) {
            self.stuck.extend(waits.stuck.iter().map(|&process| job.accounts[process].index));
        }
        self.problems.extend(found);
        Ok(())
    }
}
