//! Names the launch that faulted, was rejected or is stuck.
//!
//! A first pass over a process finds its errors and what is known to have finished. Only after a
//! fault or a hang does a second gather the launches that could be the cause.

mod candidates;
mod dumped;
mod errors;
mod fault;
mod finished;
mod hang;
mod rejection;
mod survey;
mod suspicion;

use cudatrace_trace::event::{Fault, Marks};
use cudatrace_trace::read::{Error, Source};

use crate::findings::{Answer, Caveat, Finding, Gaps, Kind, Verdict};
use crate::pass::Pass;
use crate::report::wording::counted;
use crate::stacks::Symbolizer;
use survey::Survey;

/// What is known of a process from outside its trace.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// If the process is alive, when that was seen, which was before its trace is read.
    pub running_at_unix_ns: Option<u64>,
    /// These two stand in for notes that the trace does not hold yet.
    pub marks: Option<Marks>,
    pub fault: Option<Fault>,
    /// Of a running process, the streams whose marks moved while they were watched.
    pub moving_streams: Vec<u32>,
    /// What could not be read, and why.
    pub problems: Vec<String>,
}

/// One process under study.
struct Subject<'a> {
    source: &'a Source,
    pass: Pass<'a>,
    /// Of `source` in the trace.
    place: usize,
    evidence: &'a Evidence,
    survey: Survey,
    gaps: Gaps,
}

/// `evidence` has one entry for each of the trace's sources.
pub fn why(pass: Pass<'_>, evidence: &[Evidence]) -> Result<Answer, Error> {
    let trace = pass.trace;
    let (mut findings, mut caveats, mut launches) = (Vec::new(), Vec::new(), 0);
    let mut symbolizer = Symbolizer::default();
    for (place, (source, evidence)) in trace.sources.iter().zip(evidence).enumerate() {
        let survey = Survey::of(pass, place, evidence)?;
        let subject = Subject { source, pass, place, evidence, gaps: Gaps::of(source, survey.ids), survey };
        let on_gpu = if subject.survey.has_faulted() {
            Some(fault::explain(&subject, &mut symbolizer)?)
        } else {
            hang::explain(&subject, &mut symbolizer)?
        };
        caveats.extend(subject.caveats(on_gpu.is_some()));
        let mut own = errors::explain(&subject, &mut symbolizer);
        own.extend(on_gpu);
        if own.iter().any(|(_, selected)| !selected) {
            let reason = "the flags that narrow the trace leave out a finding";
            caveats.push(Caveat::new(source, reason, false));
        }
        findings.extend(own.into_iter().filter(|it| it.1).map(|it| it.0));
        launches += subject.survey.selected_launches;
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

/// A finding, and whether the flags that narrow the trace keep it.
type Selected = (Finding, bool);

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

impl Subject<'_> {
    fn caveats(&self, explained: bool) -> Vec<Caveat> {
        let (source, survey) = (self.source, &self.survey);
        let mut caveats: Vec<_> = self.gaps.caveats(source).collect();
        let problems = self.evidence.problems.iter();
        caveats.extend(problems.map(|problem| Caveat::new(source, problem, true)));
        let running = self.evidence.running_at_unix_ns.is_some();
        let mut add = |reason: &str, hides| caveats.push(Caveat::new(source, reason, hides));
        if survey.errors.overflowed {
            add("there are more errors than are listed", false);
        }
        if explained || survey.has_seen_the_last_launch_finish() {
            return caveats;
        } else if running && survey.marks.is_none() {
            let reason = "without --marks, a hang shows only once the program blocks in a CUDA call";
            add(reason, false);
        } else if !running && survey.ended_ns.is_none() && source.is_recording() {
            let reason = "the process was killed or crashed before its last launches were known \
                          to have finished; --marks would say whether they did";
            add(reason, true);
        } else if !running {
            let reason = "nothing waited for the last launches, so a fault in them would not show";
            add(reason, false);
        }
        caveats
    }
}
