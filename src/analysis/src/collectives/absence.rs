//! A call that some members made and others never did.

use cudatrace_trace::status;
use cudatrace_trace::text::Elapsed;

use super::channel::Slot;
use super::job::ranks_in_words;
use super::ledger::Account;
use super::sightings::{Sightings, Wanted};
use super::waits::{Absence, Evidence, Meeting, Party};
use super::words::{Problem, Wording, agreeing, side_in_words};
use crate::findings::{self, Finding, Kind, Mismatch, Side};
use crate::model::State;

/// The call that a party made there, if it is a numbered one.
pub fn slot_at(meeting: Meeting, (member, _): Party) -> Option<Slot> {
    let Meeting::Call(channel, sequence) = meeting else { return None };
    Some(Slot { channel, member, sequence })
}

/// The last call that the first absent member did make on the channel.
fn last_made(absence: &Absence) -> Option<Slot> {
    let slot = slot_at(absence.meeting, absence.absent[0]).filter(|_| absence.evidence == Evidence::NeverEntered)?;
    Some(Slot { sequence: slot.sequence.checked_sub(1)?, ..slot })
}

pub fn want(absence: &Absence, wanted: &mut Wanted) {
    let made = slot_at(absence.meeting, absence.present[0]).map(|slot| (absence.present[0].1, slot));
    for (process, slot) in made.into_iter().chain(last_made(absence).map(|slot| (absence.absent[0].1, slot))) {
        wanted.add(process, slot);
    }
}

/// Names what `parties` came to, and gives their side of it and a line of evidence, as far as those are known.
pub fn describe(
    words: &mut Wording<'_>,
    meeting: Meeting,
    parties: &[Party],
    sightings: &Sightings,
) -> (String, Option<Side>, Option<String>) {
    let ranks = || parties.iter().map(|(member, _)| member.rank);
    if let Meeting::Call(channel, sequence) = meeting {
        let seen = slot_at(meeting, parties[0]).and_then(|slot| sightings.get(&slot));
        let side = seen.map(|seen| words.side(ranks(), seen));
        let line = side.as_ref().map(side_in_words);
        return (words.call(channel, sequence, seen), side, line);
    }
    let Some(creation) = &words.job.accounts[parties[0].1].ledger.creation else { return Default::default() };
    let site = creation.stack.as_ref().and_then(|stack| words.symbolizer.call_site(stack));
    let line = format!(
        "{}: {} at {}{}",
        ranks_in_words(&words.job.labels(meeting.communicator(), ranks())),
        creation.api,
        Elapsed(creation.time_ns),
        site.map(|site| format!(", from {site}")).unwrap_or_default()
    );
    (creation.api.to_string(), None, Some(line))
}

pub fn explain(words: &mut Wording<'_>, absence: &Absence, sightings: &Sightings) -> Problem {
    let (job, Absence { meeting, absent, present, evidence }) = (words.job, absence);
    let communicator = meeting.communicator();
    let [odd_ranks, waiting] =
        [absent, present].map(|it| job.labels(communicator, it.iter().map(|(member, _)| member.rank)));
    let (who, others, account) = (ranks_in_words(&odd_ranks), ranks_in_words(&waiting), &job.accounts[absent[0].1]);
    let (call, side, line) = describe(words, *meeting, present, sightings);
    let is_alive = account.state == State::Running;
    let is_any_alive = present.iter().any(|(_, process)| job.accounts[*process].state == State::Running);
    let has_left = account.state == State::Exited || account.ledger.ended.contains(&communicator);
    let is_blocked = account.open_call.as_ref().is_some_and(|api| !status::is_nccl(api)) && !account.has_faulted;
    let is_weak = is_blocked && !account.ledger.queue.batches.is_empty() && is_alive == is_any_alive;
    let did = match evidence {
        Evidence::NeverEntered if is_weak && !is_alive => "had not yet come to",
        Evidence::NeverEntered if is_alive && !has_left => agreeing(&odd_ranks, "has not entered", "have not entered"),
        Evidence::NeverEntered => "never entered",
        Evidence::NotKept => "probably never entered",
        Evidence::DiedInside => "may never have finished",
    };
    let site =
        side.as_ref().and_then(|side| side.call_site.as_ref()).map(|site| format!(" at {site}")).unwrap_or_default();
    let summary = format!("{who} {did} {call} of {}, which {others} entered{site}", job.title(communicator));
    let mut finding = Finding::new(Kind::CollectiveMismatch, &account.process, account.last_work_ns, summary);
    let first = ranks_in_words(&[job.label(communicator, absent[0].0.rank)]);
    finding.reason = format!("{first} {}", standing(account));
    finding.evidence.extend(line);
    let last = last_made(absence).and_then(|slot| Some((slot, sightings.get(&slot)?)));
    let last = last.map(|(slot, seen)| (slot.sequence, words.side([slot.member.rank], seen)));
    finding
        .evidence
        .extend(last.as_ref().map(|(number, side)| format!("{}; that is its last, #{number}", side_in_words(side))));
    if let Some((_, since_ns)) = account.ledger.open_group {
        finding.evidence.push(format!("{first} has not ended the group that it began at {}", Elapsed(since_ns)));
    }
    if *evidence == Evidence::NotKept {
        finding.evidence.push(format!("--keep has left none of the calls of {first} on that communicator"));
    }
    finding.count = absent.len() as u64;
    finding.certain = *evidence == Evidence::NeverEntered && has_left;
    finding.mismatch = Some(Mismatch {
        problem: findings::Problem::NeverEntered,
        communicator,
        sequence: slot_at(*meeting, present[0]).map(|slot| slot.sequence),
        differs_in: Vec::new(),
        odd_ranks,
        sides: side.into_iter().chain(last.map(|it| it.1)).collect(),
    });
    let seen = slot_at(*meeting, present[0]).and_then(|slot| sightings.get(&slot));
    let wait = match is_any_alive {
        true => agreeing(&waiting, "waits", "wait"),
        false => agreeing(&waiting, "was left waiting", "were left waiting"),
    };
    // A server's ranks may keep a receive open for as long as they are idle.
    finding.may_be_harmless =
        !account.is_still && present.iter().all(|(_, process)| job.accounts[*process].open_call.is_none());
    if is_weak {
        finding.reason += "; its own last collective is not known to have finished, so it may be waiting too";
        finding
            .notes
            .extend((!is_alive).then(|| "when a whole job is killed at once, some ranks are always behind".to_owned()));
    }
    Problem {
        is_weak,
        is_given_up: present.iter().any(|(_, process)| job.accounts[*process].ledger.ended.contains(&communicator)),
        awaited: absent.iter().map(|(_, process)| job.accounts[*process].index).collect(),
        consequence: format!("{others} {wait} for it in {call}"),
        ..Problem::of(finding, seen.is_none_or(|seen| seen.is_selected))
    }
}

fn standing(account: &Account) -> String {
    match (account.state, &account.open_call) {
        _ if account.has_faulted => "had a fault on the GPU".to_owned(),
        (State::Exited, _) => "reached exit without it; if it failed, its own output should say why".to_owned(),
        (State::Running, Some(api)) => format!("is alive, and inside {api}"),
        (State::Running, None) if account.is_still => "is alive, and in no CUDA call".to_owned(),
        (State::Running, None) => "is alive and was launching a moment ago, so it may only be late".to_owned(),
        (State::Unfinished, Some(api)) => format!("was killed or crashed inside {api}"),
        (State::Unfinished, None) => "was killed or crashed, in no CUDA call".to_owned(),
    }
}
