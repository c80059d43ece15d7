//! Members of a channel that made different calls under one number: who is odd, and in what.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cudatrace_trace::event::{Collective, Operation};

use super::channel::{Channel, Slot, signature};
use super::job::{Job, ranks_in_words};
use super::sightings::{Sighting, Sightings, Wanted};
use super::words::{Problem, Wording, agreeing, at_site, side_in_words};
use crate::findings::{self, Finding, Mismatch};
use crate::fmt::{counted, listed};

const SIDES_SHOWN: usize = 6;
/// What was done only once before may be start-up work, and is no pattern.
const LEAST_PRECEDENTS: usize = 2;
/// How many calls are read from the first that differs on.
const LOOK_AHEAD: u64 = 4;
const LONGEST_CONTEXT: usize = 256;

/// Members that made the same call, the lowest first.
type Camp<'a> = Vec<(Slot, &'a Sighting)>;

pub fn want(job: &Job, channel: Channel, sequence: u64, wanted: &mut Wanted) {
    let parts = &job.channels[&channel];
    let holders = parts.iter().filter(|part| part.stretch.last >= sequence);
    // Before the first difference all have one history, and this one has most of it.
    let longest = holders.clone().min_by_key(|part| part.stretch.first).map(|part| part.member);
    for part in holders {
        let slot = Slot { channel, member: part.member, sequence };
        wanted.add(part.process, slot).has_history = Some(part.member) == longest;
        for ahead in 1..LOOK_AHEAD {
            wanted.add(part.process, slot.later(ahead));
        }
    }
}

pub fn explain(words: &mut Wording<'_>, channel: Channel, sequence: u64, sightings: &Sightings) -> Option<Problem> {
    let mut camps = BTreeMap::<u64, Camp<'_>>::new();
    for part in &words.job.channels[&channel] {
        let slot = Slot { channel, member: part.member, sequence };
        if let Some(seen) = sightings.get(&slot) {
            camps.entry(signature(&seen.call)).or_default().push((slot, seen));
        }
    }
    let mut camps = Vec::from_iter(camps.into_values());
    camps.sort_by_key(|camp| (Reverse(camp.len()), camp[0].0.member));
    let history = &camps.iter().flatten().map(|it| it.1).max_by_key(|seen| seen.history.len())?.history;
    let basis = choose_reference(&mut camps, history)?;
    let sides = Vec::from_iter(camps.iter().map(|camp| words.side(camp.iter().map(|it| it.0.member.rank), camp[0].1)));
    let (usual, odd) = (camps[0][0], camps[1][0]);
    let odd_ranks = words.job.labels(channel.communicator, camps[1..].iter().flatten().map(|it| it.0.member.rank));
    let (who, others) = (ranks_in_words(&odd_ranks), ranks_in_words(&sides[0].ranks));

    let differences = differences(&odd.1.call, &usual.1.call);
    let fields = Vec::from_iter(differences.iter().map(|it| it.0));
    let [own, theirs] = [1, 2].map(|side| {
        Vec::from_iter(differences.iter().map(|it| if side == 1 { it.1.as_str() } else { it.2.as_str() })).join(" ")
    });
    let call = words.call(channel, sequence, Some(usual.1).filter(|_| fields != ["operation"]));
    let summary = format!(
        "{who} {} with {others} on the {} of {call} of {}: {own}{} against {theirs}",
        agreeing(&odd_ranks, "disagrees", "disagree"),
        listed(&fields),
        words.job.title(channel.communicator),
        at_site(&sides[1]),
    );
    let mut reason = match basis {
        Basis::Majority => format!("most ranks agree, so {who} {} the odd one out", agreeing(&odd_ranks, "is", "are")),
        Basis::Precedent => format!("{others} kept to the earlier pattern there, and {who} did not"),
        Basis::None => "nothing shows which side is right".to_owned(),
    };
    let operations = [usual, odd].map(|(_, seen)| seen.call.operation);
    let shift = shift(words.job, [usual, odd], history, sightings);
    reason.extend(shift.map(|shift| shift.in_words([&others, &who], operations, basis)));
    let mut evidence = Vec::from_iter(sides.iter().take(SIDES_SHOWN).map(side_in_words));
    evidence.extend(
        sides
            .len()
            .checked_sub(SIDES_SHOWN)
            .filter(|&more| more > 0)
            .map(|more| format!("and {}, which --json lists", counted(more as u64, "more side"))),
    );
    let mismatch = Mismatch {
        problem: findings::Problem::Differs,
        communicator: channel.communicator,
        sequence: Some(sequence),
        differs_in: fields,
        odd_ranks: if basis == Basis::None { Vec::new() } else { odd_ranks },
        sides,
    };
    let mut finding =
        Finding { certain: true, reason, evidence, mismatch: Some(mismatch), ..words.finding_at(odd.1, summary) };
    finding.notes.push("NCCL does not check this: the job hangs, or goes on with wrong data".to_owned());
    Some(Problem::of(finding, camps.iter().flatten().any(|it| it.1.is_selected)))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Basis {
    Majority,
    Precedent,
    None,
}

/// Moves the camp that is likeliest right to the front. `None` if there is only one.
fn choose_reference(camps: &mut [Camp<'_>], history: &[u64]) -> Option<Basis> {
    if camps.get(1)?.len() < camps[0].len() {
        return Some(Basis::Majority);
    }
    let largest = camps.iter().take_while(|camp| camp.len() == camps[0].len());
    let mut fits = Vec::from_iter(largest.enumerate().map(|(at, camp)| (fit(history, signature(&camp[0].1.call)), at)));
    fits.sort_unstable_by_key(|&fit| Reverse(fit));
    let [((best, precedents), at), ((second, _), _), ..] = fits[..] else { return None };
    if best == second || precedents < LEAST_PRECEDENTS {
        return Some(Basis::None);
    }
    camps[..=at].rotate_right(1);
    Some(Basis::Precedent)
}

/// The longest run of the latest calls that `next` has followed before, and how often it followed the very last.
fn fit(history: &[u64], next: u64) -> (usize, usize) {
    let context = |at: usize| {
        let pairs = history[..at].iter().rev().zip(history.iter().rev());
        pairs.take(LONGEST_CONTEXT).take_while(|(then, now)| then == now).count()
    };
    let contexts = (0..history.len()).filter(|&at| history[at] == next).map(context).filter(|&length| length > 0);
    contexts.fold((0, 0), |(longest, count), length| (longest.max(length), count + 1))
}

/// Each field that differs, with its two values. Other operations have other fields, so nothing more is said of them.
fn differences(a: &Collective, b: &Collective) -> Vec<(&'static str, String, String)> {
    let fields = |call: &Collective| {
        [
            ("operation", if call.peer.is_some() { String::new() } else { call.operation.to_string() }),
            ("count", call.count.to_string()),
            ("dtype", call.dtype.to_string()),
            ("reduction", call.reduction.map(|it| it.to_string()).unwrap_or_default()),
            ("root", call.root.map(|it| it.to_string()).unwrap_or_default()),
        ]
    };
    let pairs = fields(a).into_iter().zip(fields(b)).map(|((name, a), (_, b))| (name, a, b));
    let mut differing = Vec::from_iter(pairs.filter(|(_, a, b)| a != b));
    if differing.first().is_some_and(|first| first.0 == "operation") {
        differing.truncate(1);
    }
    differing
}

/// Says so where one side's calls from here on are the other's, shifted or swapped.
fn shift(job: &Job, sides: [(Slot, &Sighting); 2], history: &[u64], sightings: &Sightings) -> Option<Shift> {
    let [usual, odd] = sides.map(|(slot, _)| {
        let onwards = (0..LOOK_AHEAD).map_while(|ahead| sightings.get(&slot.later(ahead)));
        Vec::from_iter(onwards.map(|seen| signature(&seen.call)))
    });
    let [usual_last, odd_last] = sides.map(|(slot, seen)| job.reach(slot.channel, slot.member, seen.process));
    let agree = |a: &[u64], b: &[u64]| a.iter().zip(b).all(|(a, b)| a == b);
    Some(match (&usual[..], &odd[..]) {
        ([a, b, usual @ ..], [c, d, odd @ ..]) if (a, b) == (d, c) && agree(usual, odd) => Shift::Swapped,
        ([_, usual @ ..], odd) if odd_last < usual_last && agree(usual, odd) => Shift::LeftOut,
        (usual, [_, odd @ ..]) if odd_last > usual_last && agree(usual, odd) => Shift::Added,
        // Each has waited for its call, so only earlier steps show what comes next.
        (&[usual], &[odd]) if history.windows(2).any(|pair| pair == [usual, odd]) => Shift::LeftOut,
        _ => return None,
    })
}

/// What the odd side did.
enum Shift {
    Swapped,
    LeftOut,
    Added,
}

impl Shift {
    /// Each pair is of the usual side, and then the odd one.
    fn in_words(&self, [others, who]: [&str; 2], [usual, odd]: [Operation; 2], basis: Basis) -> String {
        match (self, basis) {
            (Self::Swapped, _) => "; the next call is the other way round, so the two may be swapped".to_owned(),
            (Self::LeftOut, Basis::None) => format!("; {who} may have left out that {usual}, or {others} added it"),
            (Self::LeftOut, _) => format!("; {who} probably left out that {usual}, and went on to the next call"),
            (Self::Added, Basis::None) => format!("; {others} may have left out that {odd}, or {who} added it"),
            (Self::Added, _) => format!("; that {odd} is probably one that only {who} made"),
        }
    }
}
