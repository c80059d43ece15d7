//! Names the launch that faulted, was rejected or is stuck.
//!
//! A first pass over a process gives its errors, and its model says what has finished. Only after a
//! fault or a hang does a second gather the launches that could be the cause.

mod candidates;
mod dumped;
mod errors;
mod fault;
mod hang;
mod query;
mod rejection;
mod suspicion;

use cudatrace_trace::event::Event;
use cudatrace_trace::read::Error;

use crate::findings::{Answer, Caveat, Kind, Verdict};
use crate::fmt::counted;
use crate::model::Options;
use crate::pass::Pass;
use crate::stacks::Symbolizer;
use errors::Errors;
pub use query::Evidence;
use query::Query;

/// `evidence` has one entry for each of the trace's sources.
pub fn why(pass: Pass<'_>, evidence: &[Evidence]) -> Result<Answer, Error> {
    let trace = pass.trace;
    let (mut findings, mut caveats, mut launches) = (Vec::new(), Vec::new(), 0);
    let mut symbolizer = Symbolizer::default();
    for (index, (source, evidence)) in trace.sources.iter().zip(evidence).enumerate() {
        let (marks, dump) = (evidence.marks.clone(), evidence.fault.clone());
        let options = Options { submissions: true, marks, dump, ..Options::default() };
        let mut errors = Errors::default();
        let model = pass.read(index, options, |model, event, selected| {
            launches += u64::from(selected && matches!(event, Event::Launch(launch) if !launch.captured));
            errors.add(model, event, selected);
        })?;
        let query = Query { source, pass, index, evidence, model };
        let on_gpu = if query.model.has_faulted() {
            Some(fault::explain(&query, &mut symbolizer)?)
        } else {
            hang::explain(&query, &mut symbolizer)?
        };
        caveats.extend(caveats_of(&query, &errors, on_gpu.is_some()));
        let mut own = errors.explain(&query, &mut symbolizer);
        own.extend(on_gpu);
        if own.iter().any(|(_, selected)| !selected) {
            let reason = "the flags that narrow the trace leave out a finding";
            caveats.push(Caveat::new(source, reason, false));
        }
        findings.extend(own.into_iter().filter(|it| it.1).map(|it| it.0));
    }
    // A rank that waits for one that failed may have begun to wait first.
    findings.sort_by_key(|it| {
        let class = (it.may_be_harmless, it.kind == Kind::Unfinished);
        (class, it.unix_ns(), it.launches.first().copied())
    });
    let failed = findings.iter().any(|it| !it.may_be_harmless);
    let empty = launches == 0 || !trace.unreadable.is_empty();
    let verdict = Verdict::of(failed, empty, &caveats);
    let running = evidence.iter().any(|it| it.running_at_unix_ns.is_some());
    Ok(Answer {
        conclusion: conclusion(verdict, launches, running, trace.sources.len()),
        verdict,
        findings,
        caveats,
        processes: trace.sources.len(),
    })
}

fn conclusion(verdict: Verdict, launches: u64, running: bool, processes: usize) -> Option<String> {
    let mut scope = counted(launches, "launch");
    if processes > 1 {
        scope += &format!(" of {}", counted(processes as u64, "process"));
    }
    Some(match verdict {
        Verdict::Failed => return None,
        Verdict::Inconclusive if launches == 0 => "cannot tell: there is no launch".to_owned(),
        Verdict::Inconclusive => {
            format!("cannot tell: no failure in {scope}, but the trace leaves room for one")
        }
        Verdict::Clean if running => format!("healthy so far: no failure or hang in {scope}"),
        Verdict::Clean => format!("healthy: no failure or hang in {scope}"),
    })
}

/// `explained` says that a fault or a hang was found.
fn caveats_of(query: &Query<'_>, errors: &Errors, explained: bool) -> Vec<Caveat> {
    let Query { source, model, evidence, .. } = query;
    let mut caveats = Caveat::of_gaps(source, &model.gaps);
    caveats.extend(evidence.problems.iter().map(|problem| Caveat::new(source, problem, true)));
    let running = evidence.running_at_unix_ns.is_some();
    let mut add = |reason: &str, hides| caveats.push(Caveat::new(source, reason, hides));
    if errors.overflowed {
        add("there are more errors than are listed", false);
    }
    if explained || model.has_awaited_the_last_launch() {
        return caveats;
    } else if running && model.marks.is_none() {
        let reason = "without --marks, a hang shows only once the program blocks in a CUDA call";
        add(reason, false);
    } else if !running && model.ended_ns.is_none() && source.is_recording() {
        let reason = "the process was killed or crashed before its last launches were known \
                      to have finished; --marks would say whether they did";
        add(reason, true);
    } else if !running {
        let reason = "nothing waited for the last launches, so a fault in them would not show";
        add(reason, false);
    }
    caveats
}
