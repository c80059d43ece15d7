//! Ranks that come to the same calls in different orders: stuck in a circle, or past it by luck.

use std::collections::BTreeSet;

use cudatrace_trace::event::CommunicatorId;

use super::absence::{describe, slot_at};
use super::channel::{BatchKey, Channel, Member, Slot, Traffic};
use super::job::{Job, ProcessIndex, ranks_in_words};
use super::queue::surely_blocks;
use super::sightings::{Sighting, Sightings, Wanted};
use super::waits::{Hop, Meeting};
use super::words::{Problem, Wording, call_in_words};
use crate::findings::{self, Finding, Kind, Mismatch};
use crate::fmt::counted;

const HOPS_SHOWN: usize = 8;

pub fn want_circle(circle: &[Hop], wanted: &mut Wanted) {
    for hop in circle.iter().take(HOPS_SHOWN) {
        slot_at(hop.meeting, hop.party).map(|slot| wanted.add(hop.party.1, slot));
    }
}

pub fn explain_circle(words: &mut Wording<'_>, circle: &[Hop], sightings: &Sightings) -> Option<Problem> {
    let (job, first) = (words.job, circle.first()?);
    let label = |hop: &Hop, member: Member| job.label(hop.meeting.communicator(), member.rank);
    let (mut sides, mut evidence, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for hop in circle.iter().take(HOPS_SHOWN) {
        let (call, side, line) = describe(words, hop.meeting, &[hop.party], sightings);
        let (own, awaited) = (label(hop, hop.party.0), label(hop, hop.awaited.0));
        let detail = side.as_ref().map(call_in_words).or(line).map(|it| format!(": {it}")).unwrap_or_default();
        let communicator = job.title(hop.meeting.communicator());
        evidence.push(format!("rank {own} waits for rank {awaited} in {call} of {communicator}{detail}"));
        calls.push(format!("rank {own} in {call}"));
        sides.extend(side);
    }
    evidence.extend(
        (circle.len() > HOPS_SHOWN)
            .then(|| format!("and {}", counted((circle.len() - HOPS_SHOWN) as u64, "more rank"))),
    );
    let ranks = Vec::from_iter(BTreeSet::from_iter(circle.iter().map(|hop| label(hop, hop.party.0))));
    let communicators = Vec::from_iter(BTreeSet::from_iter(circle.iter().map(|hop| hop.meeting.communicator())));
    let who = ranks_in_words(&ranks);
    let summary = match (&communicators[..], &calls[..]) {
        ([a, b], [_, _]) => format!("{who} use communicators {a} and {b} in opposite orders, and wait for each other"),
        (_, [a, b]) => format!("{who} wait for each other: {a}, and {b}"),
        _ => format!("{who} wait for one another in a circle"),
    };
    let certain = circle.iter().all(|hop| hop.is_sure);
    let is_p2p = |hop: &Hop| matches!(hop.meeting, Meeting::Call(Channel { traffic: Traffic::Pair { .. }, .. }, _));
    let reason = match (circle.iter().all(is_p2p), certain) {
        (true, _) => "a send or a receive can block until its peer comes to it; those that cross belong in one group",
        (false, true) => "each waits in a call that the next can reach only after its own",
        (false, false) => "each is probably waiting in a call that the next can reach only after its own",
    };
    let seen = slot_at(first.meeting, first.party).and_then(|slot| sightings.get(&slot));
    let account = &job.accounts[first.party.1];
    let finding = match seen {
        Some(seen) => words.finding_at(seen, summary),
        None => Finding::new(Kind::CollectiveMismatch, &account.process, account.last_work_ns, summary),
    };
    let mismatch = order_mismatch(first.meeting.communicator(), seen, sides);
    let finding = Finding { certain, reason: reason.to_owned(), evidence, mismatch, ..finding };
    Some(Problem::of(finding, seen.is_none_or(|seen| seen.is_selected)))
}

fn order_mismatch(
    communicator: CommunicatorId,
    seen: Option<&Sighting>,
    sides: Vec<findings::Side>,
) -> Option<Mismatch> {
    let sequence = seen.and_then(|seen| seen.call.sequence);
    Some(Mismatch {
        problem: findings::Problem::Order,
        communicator,
        sequence,
        differs_in: Vec::new(),
        odd_ranks: Vec::new(),
        sides,
    })
}

/// The members of an order channel came to one collective with different counts of the other communicator's.
pub struct Inversion {
    /// Each member's call there.
    calls: Vec<(Slot, ProcessIndex)>,
    other: CommunicatorId,
}

/// The two collectives as one rank has them, and all the ranks that have them so.
struct Party {
    own: Slot,
    other: Slot,
    ranks: Vec<u32>,
}

/// Those that took the other communicator's collective first, and those that took it second.
pub struct Parties([Party; 2]);

impl Inversion {
    pub fn want(job: &Job, channel: Channel, sequence: u64, wanted: &mut Wanted) -> Option<Self> {
        let Traffic::Order(other) = channel.traffic else { return None };
        let own = Channel { traffic: Traffic::Collectives, ..channel };
        let holders =
            job.channels[&channel].iter().filter(|it| (it.stretch.first..=it.stretch.last).contains(&sequence));
        let calls = Vec::from_iter(holders.map(|it| (Slot { channel: own, member: it.member, sequence }, it.process)));
        calls.iter().for_each(|&(slot, process)| wanted.add(process, slot).counts_of.push(other));
        Some(Self { calls, other })
    }

    /// Finds the collective that some had made by then and others had not, and asks for it.
    pub fn parties(&self, job: &Job, sightings: &Sightings, wanted: &mut Wanted) -> Option<Parties> {
        let count = |slot: &Slot| Some(sightings.get(slot)?.counts.iter().find(|it| it.0 == self.other)?.1);
        let least = self.calls.iter().filter_map(|(slot, _)| count(slot)).min()?;
        let mut party = |is_ahead: bool| {
            let members = self.calls.iter().filter(|(slot, _)| count(slot).is_some_and(|it| (it > least) == is_ahead));
            let &(own, process) = members.clone().next()?;
            let channel = Channel { communicator: self.other, traffic: Traffic::Collectives };
            let (member, _) = job.members(channel).into_iter().find(|it| it.1 == process)?;
            let other = Slot { channel, member, sequence: least.saturating_add(1) };
            wanted.add(process, own);
            wanted.add(process, other);
            Some(Party { own, other, ranks: members.map(|(slot, _)| slot.member.rank).collect() })
        };
        Some(Parties([party(true)?, party(false)?]))
    }
}

impl Parties {
    /// The same for the two channels that show one inversion.
    pub fn communicators(&self) -> BTreeSet<CommunicatorId> {
        [self.0[0].own, self.0[0].other].map(|slot| slot.channel.communicator).into()
    }

    /// `None` unless both made both calls, each in a fixed order.
    pub fn explain(&self, words: &mut Wording<'_>, sightings: &Sightings) -> Option<Problem> {
        let [ahead, behind] = &self.0;
        let in_order = |first, second| {
            let (first, second): (&Sighting, &Sighting) = (sightings.get(first)?, sightings.get(second)?);
            let are_together = BatchKey::of(&first.call).is_some_and(|key| BatchKey::of(&second.call) == Some(key));
            let are_ordered = first.tid == second.tid || first.call.stream == second.call.stream;
            (first.position < second.position && are_ordered && !are_together).then_some([first, second])
        };
        let pairs = [in_order(&ahead.other, &ahead.own)?, in_order(&behind.own, &behind.other)?];
        let communicator = ahead.own.channel.communicator;
        let ranks = [ahead, behind].map(|party| words.job.labels(communicator, party.ranks.iter().copied()));
        let (mut sides, mut evidence) = (Vec::new(), Vec::new());
        for (pair, ranks) in pairs.iter().zip(&ranks) {
            for (seen, when) in pair.iter().zip(["first", "then"]) {
                let side = findings::Side { ranks: ranks.clone(), ..words.side([], seen) };
                let (number, title) = (seen.call.sequence.unwrap_or(0), words.job.title(seen.call.communicator));
                evidence.push(format!(
                    "{}, {when} #{number} of {title}: {}",
                    ranks_in_words(ranks),
                    call_in_words(&side)
                ));
                sides.push(side);
            }
        }
        let blocks =
            pairs.iter().all(|[first, second]| first.call.stream == second.call.stream && surely_blocks(&first.call));
        let odd = usize::from(ranks[1].len() <= ranks[0].len());
        let summary = format!(
            "{} and {} use communicators {communicator} and {} in opposite orders",
            ranks_in_words(&ranks[odd]),
            ranks_in_words(&ranks[1 - odd]),
            ahead.other.channel.communicator
        );
        let reason = match blocks {
            true => "each has the two on one stream, so neither can come to the one that the other waits in",
            false => {
                "that gets through only while the GPU runs the two side by side; NCCL asks for one order on every rank"
            }
        };
        let mut mismatch = order_mismatch(pairs[odd][0].call.communicator, Some(pairs[odd][0]), sides)?;
        mismatch.odd_ranks.extend(ranks[odd].iter().filter(|_| ranks[0].len() != ranks[1].len()));
        let finding = Finding {
            certain: blocks,
            may_be_harmless: !blocks,
            reason: reason.to_owned(),
            evidence,
            mismatch: Some(mismatch),
            ..words.finding_at(pairs[odd][0], summary)
        };
        Some(Problem::of(finding, pairs.iter().flatten().any(|seen| seen.is_selected)))
    }
}
