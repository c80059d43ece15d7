//! Says what went wrong with a job: the launch that faulted, was rejected or is stuck, or else how it ended.
//!
//! A first pass over a process gives its errors, and its model says what has finished. Only after a
//! fault or a hang does a second gather the launches that could be the cause.

mod addresses;
mod alone;
mod blame;
mod candidates;
mod copies;
mod dumped;
mod ending;
mod errors;
mod eviction;
mod fault;
mod hang;
mod meanings;
mod memory;
mod nan;
mod newcomers;
mod novelty;
mod occupancy;
mod query;
mod refusal;
mod rejection;
mod sign;
mod suspicion;
mod symptom;

use std::collections::BTreeSet;

use cudatrace_trace::event::Event;
use cudatrace_trace::read::{Error, Source};

use crate::activity::Activity;
use crate::collectives::{self, Ledger};
use crate::findings::{Answer, Caveat, Detail, Finding, Kind, Verdict};
use crate::fmt::counted;
use crate::model::{Options, State};
use crate::pass::Pass;
use crate::stacks::Symbolizer;
use ending::Standing;
use errors::Errors;
use newcomers::{FirstLaunches, Newcomers};
pub use query::Evidence;
use query::Query;

const LEFT_OUT: &str = "the flags that narrow the trace leave out a finding";

/// `evidence` has one entry for each of the trace's sources.
pub fn why(pass: Pass<'_>, evidence: &[Evidence], detail: Detail) -> Result<Answer, Error> {
    let trace = pass.trace;
    let (mut findings, mut caveats, mut standings, mut launches) = (Vec::new(), Vec::new(), Vec::new(), 0);
    let (mut symbolizer, mut accounts, mut newcomers) = (Symbolizer::default(), Vec::new(), Newcomers::default());
    for (index, (source, evidence)) in trace.sources.iter().zip(evidence).enumerate() {
        let (marks, dump) = (evidence.marks.clone(), evidence.fault.clone());
        let options = Options { submissions: true, unfinished: true, marks, dump, ..Options::with_tensors() };
        let (mut errors, mut activity) = (Errors::default(), Activity::default());
        let (mut ledger, mut firsts) = (Ledger::default(), FirstLaunches::default());
        let model = pass.read(index, options, |model, event, selected| {
            launches += u64::from(selected && matches!(event, Event::Launch(launch) if !launch.captured));
            errors.add(model, event, selected);
            activity.add(model, event);
            ledger.add(model, event);
            firsts.add(model, event);
        })?;
        accounts.push(ledger.close(
            pass,
            index,
            &model,
            evidence.running_at_unix_ns,
            !evidence.moving_streams.is_empty(),
        ));
        newcomers.add(&source.process, &model, firsts);
        let query = Query { source, pass, index, evidence, detail, model, activity };
        let mut own = errors.explain(&query, &mut symbolizer)?;
        own.extend(match query.model.has_faulted() {
            true => Some(fault::explain(&query, &mut symbolizer)?),
            false => hang::explain(&query, &mut symbolizer)?,
        });
        standings.push(Standing::of(&query, own.iter().any(|it| !it.0.may_be_harmless), &mut symbolizer));
        caveats.extend(caveats_of(&query, &errors, &own));
        findings.extend(own.into_iter().filter(|it| it.1).map(|it| it.0));
    }
    let scanned = nan::find(pass, &mut symbolizer)?;
    let serious = || findings.iter().filter(|it| !it.may_be_harmless);
    let mut comparison = collectives::compare(pass, accounts, &mut symbolizer)?;
    if comparison.problems.extract_if(.., |it| !it.is_selected).count() > 0 {
        caveats.push(Caveat { is_of_job: true, ..Caveat::new(&trace.sources[0], LEFT_OUT, false) });
    }
    let is_in_the_calls = blame::explains(&comparison, &standings);
    let is_unexplained = !is_in_the_calls && !standings.iter().any(|it| it.is_explained);
    let are_all_waiting = serious().count() > 0 && serious().all(|it| it.collective.is_some());
    findings.extend(match ending::stalled(&standings) {
        None if is_unexplained => ending::failed(&standings),
        None if are_all_waiting && !is_in_the_calls => ending::deserted(&standings),
        stalled => stalled,
    });
    findings.extend(scanned.findings);
    sort(&mut findings);
    let gaps_in_calls = blame::caveats(&comparison.coverage, trace);
    let agreed =
        comparison.coverage.compared().filter(|_| comparison.problems.iter().all(|it| it.finding.may_be_harmless));
    let calls = CallsExamined { agreed, unseen: comparison.coverage.unseen() };
    if comparison.coverage.has_calls {
        let newcomer = are_all_waiting.then(|| newcomers.suspect(&mut symbolizer)).flatten();
        findings = blame::arrange(findings, comparison, &standings, newcomer);
    } else {
        hang::compare_collectives(&mut findings);
    }

    let first = findings.first().filter(|it| !it.may_be_harmless).map(|it| it.kind);
    let is_open = matches!(first, None | Some(Kind::JobFailed | Kind::Stalled));
    if is_open {
        let has_survivor = standings.iter().any(|it| it.state != State::Unfinished);
        let sources = trace.sources.iter().zip(&standings);
        caveats
            .extend(sources.filter_map(|(source, standing)| caveat_on_its_end(source, standing, first, has_survivor)));
    }
    let is_of_ranks = matches!(first, Some(Kind::Unfinished | Kind::CollectiveMismatch));
    if is_open || is_of_ranks {
        caveats.extend(Caveat::of_missing_ranks(trace).or_else(|| ranks_left_out(pass)));
        caveats.extend(gaps_in_calls);
    }
    let is_any_stuck = findings.iter().any(|it| it.kind == Kind::Unfinished);
    if matches!(first, Some(Kind::JobFailed | Kind::Stalled)) || is_of_ranks && is_any_stuck && standings.len() > 1 {
        findings[0].last_calls = ending::last_calls(&standings);
    }
    if matches!(first, None | Some(Kind::FirstNan)) {
        caveats.extend(scanned.caveats);
    }
    let verdict = match first {
        Some(Kind::JobFailed) if is_unexplained => Verdict::Inconclusive,
        _ => Verdict::of(first.is_some(), launches == 0 || !trace.unreadable.is_empty(), &caveats),
    };
    let conclusion =
        first.is_none().then(|| conclusion(verdict, launches, &standings, &caveats, calls, scanned.outcome));
    let snapshot_command = findings.first().and_then(alone::command);
    Ok(Answer { snapshot_command, conclusion, verdict, findings, caveats, processes: trace.sources.len() })
}

/// The first failure first. A rank that waits for another may have begun to wait before that one failed, and
/// one that is in a collective waits for whichever is not.
fn sort(findings: &mut [Finding]) {
    findings.sort_by_key(|it| {
        let class = match it.kind {
            Kind::Unfinished if it.collective.is_some() => 3,
            Kind::Stalled | Kind::JobFailed => 2,
            Kind::Unfinished => 1,
            _ => 0,
        };
        (it.may_be_harmless, class, it.unix_ns(), it.launches.first().copied())
    });
}

/// What a verdict with no finding says of NCCL's calls.
struct CallsExamined {
    agreed: Option<String>,
    unseen: Option<String>,
}

/// The answer where nothing was found. `values` says what a scan examined.
fn conclusion(
    verdict: Verdict,
    launches: u64,
    standings: &[Standing],
    caveats: &[Caveat],
    calls: CallsExamined,
    values: Option<String>,
) -> String {
    let mut scope = format!("no CUDA failure or hang in {}", counted(launches, "launch"));
    if standings.iter().any(|it| it.has_evicted) && verdict != Verdict::Inconclusive {
        scope = format!("no CUDA failure or hang in the {} that --keep left", counted(launches, "launch"));
    }
    if standings.len() > 1 {
        scope += &format!(" of {}", counted(standings.len() as u64, "process"));
    }
    scope.extend(calls.agreed.map(|calls| format!(", whose {calls} agree")));
    let unseen = calls.unseen.map(|unseen| format!("; {unseen}")).unwrap_or_default();
    let ending = match verdict {
        _ if launches == 0 => return "cannot tell: there is no launch".to_owned(),
        Verdict::Inconclusive => {
            let is_shared =
                |own: &Caveat| caveats.iter().filter(|it| it.reason == own.reason).count() == standings.len();
            let doubt = caveats.iter().find(|it| it.hides_failures).filter(|it| it.is_of_job || is_shared(it));
            return format!(
                "cannot tell: {scope}, but {}",
                doubt.map_or("the trace leaves room for one", |it| &it.reason)
            );
        }
        _ if standings.iter().any(|it| it.state == State::Running) => " so far",
        _ if standings.iter().all(|it| it.command_end.is_some_and(|end| end.is_success())) => {
            ", and the command exited with 0"
        }
        _ if values.is_some() => " (the exit code was not examined)",
        _ => {
            return format!(
                "{scope}{unseen}; the exit code and the results were not examined (--scan finds NaN; `cudatrace check` looks at pointers and races)"
            );
        }
    };
    let unexamined = "the results were not examined (--scan finds NaN; `cudatrace check` looks at pointers and races)";
    format!("{scope}{ending}{unseen}; {}", values.as_deref().unwrap_or(unexamined))
}

/// What a process's trace lacks, unless its findings stand whatever that is.
fn caveats_of(query: &Query<'_>, errors: &Errors, own: &[(Finding, bool)]) -> Vec<Caveat> {
    let Query { source, model, evidence, .. } = query;
    let is_settled = own.iter().any(|(finding, selected)| finding.certain && *selected);
    let mut gaps = model.gaps.clone();
    // The conclusion says which part was examined.
    gaps.evicted.take_if(|_| eviction::hides_no_hang(model));
    let mut caveats = if is_settled { Vec::new() } else { Caveat::of_gaps(source, &gaps) };
    caveats.extend(evidence.problems.iter().map(|problem| Caveat::new(source, problem, true)));
    if errors.overflowed {
        caveats.push(Caveat::new(source, "there are more errors than are listed", false));
    }
    if own.iter().any(|(_, selected)| !selected) {
        caveats.push(Caveat::new(source, LEFT_OUT, false));
    }
    caveats
}

/// What the end of a process's trace leaves open. `first` is the kind of the job's first finding, and
/// `has_survivor` says that some process is alive or reached `exit`.
fn caveat_on_its_end(source: &Source, standing: &Standing, first: Option<Kind>, has_survivor: bool) -> Option<Caveat> {
    let (has_marks, shared) = (source.process.modes.marks, source.process.modes.launches_to_a_mark());
    let (reason, hides_failures) = match (standing.state, standing.long_pause(), &standing.growth) {
        _ if standing.is_explained => return None,
        (State::Running, Some(quiet), _) if first.is_none() => {
            (format!("there has been no CUDA call for {quiet}"), false)
        }
        // A forked helper leaves by `_exit`, which says nothing against a job that otherwise ends well.
        (State::Unfinished, ..) if first.is_none() && standing.command_end.is_none() => (
            "the trace does not show that the process reached exit, so it may be stuck or have been killed".to_owned(),
            !has_survivor || standing.left_work && source.is_recording(),
        ),
        _ if !standing.left_work => return None,
        (State::Running, ..) if has_marks && shared == 1 => return None,
        (State::Running, ..) if has_marks => {
            let last = counted(u64::from(shared) - 1, "launch");
            (format!("a hang in a stream's last {last} shows only once the program blocks in a CUDA call"), false)
        }
        (State::Running, ..) => {
            ("without --marks, a hang on the GPU shows only once the program blocks in a CUDA call".to_owned(), false)
        }
        (State::Unfinished, ..)
            if source.is_recording() && standing.command_end.is_none_or(|end| !end.is_success()) =>
        {
            let flag = if shared > 1 { "--marks=1" } else { "--marks" };
            (format!("its last launches are not known to have finished; {flag} would say whether they did"), true)
        }
        // That is how a framework's own out-of-memory error looks, and nothing says that the job ended well.
        (_, _, Some((growth, _))) if standing.command_end.is_none() && first.is_none() => {
            let reason = format!("it may have run out of memory: it left in mid-step while {growth}");
            (reason + "; its exit code is not in the trace", true)
        }
        _ => ("nothing waited for the last launches, so a fault in them would not show".to_owned(), false),
    };
    Some(Caveat::new(source, reason, hides_failures))
}

/// The user chose some of the ranks, by a flag or by naming one file.
fn ranks_left_out(pass: Pass<'_>) -> Option<Caveat> {
    let sources = &pass.trace.sources;
    let (source, size) = sources.iter().find_map(|source| Some((source, source.process.world_size?)))?;
    let present: BTreeSet<_> = sources.iter().filter_map(|source| source.process.rank).collect();
    let reason = format!("only {} of the job's {size} ranks were examined", present.len());
    (1..size as usize)
        .contains(&present.len())
        .then(|| Caveat { is_of_job: true, ..Caveat::new(source, reason, false) })
}
