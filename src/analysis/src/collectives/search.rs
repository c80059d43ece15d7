//! Finds the first number at which the members of a channel differ.
//!
//! Members that hold the same numbers with the same sum agree, and cost nothing more. Any other channel is cut
//! into buckets, and its members are read again, one at a time, each leaving a sum for every bucket that it holds
//! whole. The first bucket with two sums is cut up in turn. So time is linear in the ranks, and memory is fixed.

use std::collections::{BTreeMap, BTreeSet};

use cudatrace_trace::event::Event;
use cudatrace_trace::read::{Error, Selection};
use foldhash::HashMap;

use super::channel::{Channel, Terms, Traffic};
use super::job::{Job, Part, ProcessIndex};
use crate::pass::Pass;

/// Of all channels together, and the bounds for one.
const BUCKETS: u64 = 1 << 17;
const LEAST_BUCKETS: u64 = 8;
const MOST_BUCKETS: u64 = 4096;
/// Of each kind of channel that differs, those that do so earliest are followed to their call.
const MOST_FOLLOWED: usize = 64;

struct Probe {
    /// Each bucket runs from one of these to just before the next.
    cuts: Vec<u64>,
    buckets: Vec<Bucket>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bucket {
    Empty,
    Sum(u64),
    Differs,
}

impl Probe {
    fn new(mut cuts: Vec<u64>, buckets: u64) -> Self {
        let (start, end) = (cuts.iter().copied().min().unwrap_or(0), cuts.iter().copied().max().unwrap_or(0));
        cuts.extend((start..end).step_by((end - start).div_ceil(buckets).max(1) as usize));
        cuts.sort_unstable();
        cuts.dedup();
        Self { buckets: vec![Bucket::Empty; cuts.len().saturating_sub(1)], cuts }
    }

    fn bucket_of(&self, sequence: u64) -> Option<usize> {
        self.cuts.partition_point(|&cut| cut <= sequence).checked_sub(1).filter(|&at| at < self.buckets.len())
    }

    fn first_difference(&self) -> Option<(u64, u64)> {
        let at = self.buckets.iter().position(|bucket| *bucket == Bucket::Differs)?;
        Some((self.cuts[at], self.cuts[at + 1]))
    }
}

/// Each channel whose members differ, with the number at which they first do.
pub fn first_differences(pass: Pass<'_>, job: &Job) -> Result<Vec<(Channel, u64)>, Error> {
    let ends = |part: &Part| [part.stretch.first, part.stretch.last.saturating_add(1)];
    let unsettled = job.channels.iter().filter(|(_, parts)| parts.iter().any(|part| part.stretch != parts[0].stretch));
    let mut due =
        Vec::from_iter(unsettled.map(|(channel, parts)| (*channel, Vec::from_iter(parts.iter().flat_map(ends)))));
    let mut found = Vec::new();
    while !due.is_empty() {
        let buckets = (BUCKETS / due.len() as u64).clamp(LEAST_BUCKETS, MOST_BUCKETS);
        let mut probes = HashMap::from_iter(due.drain(..).map(|(channel, cuts)| (channel, Probe::new(cuts, buckets))));
        let parts = probes.keys().flat_map(|channel| &job.channels[channel]);
        for process in BTreeSet::from_iter(parts.map(|part| part.process)) {
            read(pass, job, process, &mut probes)?;
        }
        let differing = probes.iter().filter_map(|(channel, probe)| Some((*channel, probe.first_difference()?)));
        for (channel, (start, end)) in earliest(job, differing) {
            if end - start == 1 { found.push((channel, start)) } else { due.push((channel, vec![start, end])) }
        }
    }
    Ok(found)
}

/// Channels have no common clock, so each difference is placed by how far along its channel it lies.
fn earliest(job: &Job, differing: impl Iterator<Item = (Channel, (u64, u64))>) -> Vec<(Channel, (u64, u64))> {
    let mut kinds = BTreeMap::<bool, Vec<_>>::new();
    for (channel, bucket) in differing {
        let last = job.channels[&channel].iter().map(|part| part.stretch.last).max().unwrap_or(0);
        let share = (u128::from(bucket.0) << 32) / u128::from(last.max(1));
        kinds.entry(matches!(channel.traffic, Traffic::Order(_))).or_default().push((share, channel, bucket));
    }
    kinds.values_mut().for_each(|all| all.sort_unstable());
    let kept = kinds.into_values().flat_map(|all| all.into_iter().take(MOST_FOLLOWED));
    kept.map(|(_, channel, bucket)| (channel, bucket)).collect()
}

fn read(pass: Pass<'_>, job: &Job, process: ProcessIndex, probes: &mut HashMap<Channel, Probe>) -> Result<(), Error> {
    let account = &job.accounts[process];
    let mut events = pass.trace.sources[account.index].events(&Selection::default())?;
    let (mut terms, mut partial) = (Terms::of_cut_trace(account.is_cut), HashMap::<_, (u64, u64)>::default());
    let mut visit = |event: Event<'_>| {
        let Event::Note(note) = event else { return };
        terms.add(note, |slot, term| {
            let Some(probe) = probes.get_mut(&slot.channel) else { return };
            let Some(at) = probe.bucket_of(slot.sequence) else { return };
            let key = (slot.channel, slot.member, at);
            let (count, sum) = partial.entry(key).or_default();
            (*count, *sum) = (*count + 1, sum.wrapping_add(term));
            if *count == probe.cuts[at + 1] - probe.cuts[at] {
                let (own, bucket) = (Bucket::Sum(*sum), &mut probe.buckets[at]);
                *bucket = if [Bucket::Empty, own].contains(bucket) { own } else { Bucket::Differs };
                partial.remove(&key);
            }
        });
    };
    while events.next(&mut visit).is_some() {}
    Ok(())
}
