//! Places what the ranks' collectives show among the other findings: the rank that the others wait for comes first.

use std::collections::BTreeSet;
use std::sync::Arc;

use cudatrace_trace::read::Trace;

use super::ending::Standing;
use crate::collectives::{Comparison, Coverage, Problem};
use crate::findings::{Caveat, Finding, Kind};
use crate::fmt::{clipped, rank_list};
use crate::model::State;

const LONGEST_RANK_LIST: usize = 60;

/// Where a finding goes. Within one, findings keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Error,
    /// What is wrong with a rank that others wait for.
    Cause,
    Absence,
    StuckElsewhere,
    /// The absent rank may itself be waiting.
    WeakAbsence,
    Other,
    Waiting,
    Harmless,
}

/// Whether the calls explain why the job failed, or show that it did.
pub fn explains(comparison: &Comparison, standings: &[Standing]) -> bool {
    // When a whole job is killed at once, some ranks are always behind.
    let is_only_behind = |problem: &Problem| {
        problem.awaited.first().is_some_and(|&at| !problem.is_given_up && standings[at].stall().is_none())
            && standings.iter().all(|it| (it.state == State::Unfinished || !it.has_launched) && !it.is_explained)
    };
    comparison.problems.iter().any(|it| !it.finding.may_be_harmless && !is_only_behind(it))
}

/// `findings` are in order. `newcomer` is a guess at the kernel that keeps one rank from the others.
pub fn arrange(
    findings: Vec<Finding>,
    comparison: Comparison,
    standings: &[Standing],
    newcomer: Option<Finding>,
) -> Vec<Finding> {
    let is_explained = explains(&comparison, standings);
    let stuck: BTreeSet<_> = comparison.stuck.iter().map(|&at| Arc::as_ptr(&standings[at].process)).collect();
    let place = |it: &Finding| match it.kind {
        _ if it.may_be_harmless => Place::Harmless,
        _ if it.collective.is_some() => Place::Waiting,
        Kind::Unfinished | Kind::Stalled if !it.certain && stuck.contains(&Arc::as_ptr(&it.owner.0)) => Place::Waiting,
        Kind::Unfinished => Place::StuckElsewhere,
        Kind::Stalled | Kind::JobFailed if is_explained => Place::Other,
        Kind::Stalled | Kind::JobFailed => Place::StuckElsewhere,
        _ => Place::Error,
    };
    let mut placed = Vec::from_iter(findings.into_iter().map(|it| (place(&it), it)));
    let has_problem = comparison.problems.iter().any(|it| !it.finding.may_be_harmless && !it.is_weak);
    if !has_problem && placed.iter().all(|(place, _)| *place > Place::StuckElsewhere) {
        placed.extend(newcomer.map(|it| (Place::StuckElsewhere, it)));
    }
    for problem in comparison.problems {
        let place = match problem.awaited.first() {
            _ if problem.finding.may_be_harmless => Place::Harmless,
            None => Place::Error,
            Some(_) if problem.is_weak || !is_explained => Place::WeakAbsence,
            Some(_) => {
                promote_cause(&mut placed, &problem, standings);
                Place::Absence
            }
        };
        placed.push((place, problem.finding));
    }
    placed.sort_by_key(|(place, it)| (*place, if *place == Place::Error { it.unix_ns() } else { 0 }));
    fold_the_waiting(&mut placed, &comparison.coverage);
    placed.into_iter().map(|(_, finding)| finding).collect()
}

/// Puts first what is wrong with the ranks that a call waits for, where more is known than that they are absent.
fn promote_cause(placed: &mut Vec<(Place, Finding)>, problem: &Problem, standings: &[Standing]) {
    let is_any_left = standings.iter().any(|it| it.state != State::Unfinished && it.has_launched);
    let awaited: BTreeSet<_> = problem.awaited.iter().map(|&at| Arc::as_ptr(&standings[at].process)).collect();
    let standing = &standings[problem.awaited[0]];
    // The work that a rank leaves on the GPU when it is killed did not stop it.
    let has_died = standing.state == State::Unfinished && is_any_left;
    let mut is_found = false;
    for (place, own) in placed.iter_mut().filter(|(_, it)| awaited.contains(&Arc::as_ptr(&it.owner.0))) {
        let is_on_the_gpu = *place == Place::StuckElsewhere && own.kind == Kind::Unfinished && own.count > 0;
        if *place == Place::Error || is_on_the_gpu && !has_died {
            own.evidence.push(problem.consequence.clone());
            (*place, is_found) = (Place::Cause.min(*place), true);
        }
    }
    if let Some(cause) = standing.as_a_cause(&problem.consequence, is_any_left).filter(|_| !is_found) {
        placed.retain(|(_, it)| it.kind != cause.kind || !awaited.contains(&Arc::as_ptr(&it.owner.0)));
        placed.push((Place::Cause, Finding { count: awaited.len() as u64, ..cause }));
    }
}

/// Ranks that wait inside NCCL are a consequence, once something else is ahead of them.
fn fold_the_waiting(placed: &mut [(Place, Finding)], coverage: &Coverage) {
    let Some(((first_place, first), rest)) = placed.split_first_mut() else { return };
    let waiting = || rest.iter().filter(|(place, it)| *place == Place::Waiting && it.owner.0.key != first.owner.0.key);
    let ranks = Vec::from_iter(BTreeSet::from_iter(waiting().filter_map(|(_, it)| it.owner.0.rank)));
    match first_place {
        Place::Waiting
            if first.kind == Kind::Unfinished && coverage.missing().is_none() && coverage.unseen().is_none() =>
        {
            first.evidence.extend(coverage.compared().map(|calls| {
                format!(
                    "the ranks agree on {calls}, so the cause is likelier an earlier kernel on one rank, or the network"
                )
            }));
            return;
        }
        Place::Waiting | Place::Harmless => return,
        Place::StuckElsewhere if !ranks.is_empty() => {
            let (who, wait) =
                (clipped(&rank_list(&ranks), LONGEST_RANK_LIST), if ranks.len() == 1 { "waits" } else { "wait" });
            first.evidence.push(format!("{who} probably {wait} for it inside NCCL"));
        }
        _ => {}
    }
    rest.iter_mut().for_each(|(place, it)| it.is_consequence = *place == Place::Waiting);
}

/// What keeps the calls from being called alike. A rank that the launcher counts is reported as missing elsewhere.
pub fn caveats(coverage: &Coverage, trace: &Trace) -> Vec<Caveat> {
    let Some(source) = trace.sources.first() else { return Vec::new() };
    let is_told = !trace.missing_ranks.is_empty() || trace.is_part_of_a_job && source.process.world_size.is_some();
    let missing = coverage.missing().filter(|_| !is_told).map(|reason| (reason, !trace.is_part_of_a_job));
    let doubts = coverage.doubts().into_iter().map(|reason| (reason, true));
    let all = missing.into_iter().chain(doubts).chain(coverage.unseen().map(|reason| (reason, false)));
    all.map(|(reason, hides_failures)| Caveat { is_of_job: true, ..Caveat::new(source, reason, hides_failures) })
        .collect()
}
