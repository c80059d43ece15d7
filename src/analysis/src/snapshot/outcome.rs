//! What some runs of a snapshot's launch show.

use std::fmt::{self, Display};

use cudatrace_trace::snapshot::{REFUSED, Snapshot};
use cudatrace_trace::status;
use cudatrace_trace::text::{Duration, Escaped};
use serde::Serialize;

use super::comparison::Comparison;
use super::{Buffer, Call};
use crate::fmt::counted;

/// One that ran to its end.
#[derive(Clone, Debug)]
pub struct Run {
    pub kernel_ns: Option<u64>,
    /// Of all that it left in the buffers.
    pub hash: u64,
    /// One for each buffer; none if the original left no result.
    pub comparisons: Vec<Comparison>,
    /// The first address beside the buffers that it wrote to.
    pub stray_write: Option<u64>,
}

impl Run {
    pub fn differs(&self) -> bool {
        self.comparisons.iter().any(|it| it.different > 0)
    }
}

/// What ended the runs early.
#[derive(Clone, Debug)]
pub enum Stop {
    Unrestorable(String),
    Refused(i32),
    Faulted(i32),
    /// After so many nanoseconds.
    TimedOut(u64),
}

#[derive(Clone, Debug, Default)]
pub struct Trials {
    pub runs: Vec<Run>,
    pub stop: Option<Stop>,
    /// The user gave it other code, arguments or dimensions.
    pub is_edited: bool,
    /// Its result changed with the bytes beside its buffers.
    pub reads_beside: bool,
    /// What is not as it was for the original, and may or may not matter.
    pub doubts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Same,
    /// It was changed, and now ends where the original did not.
    Finished,
    Different,
    NotDeterministic,
    Fault,
    Refused,
    TimeOut,
    NotRestored,
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Same | Self::Finished => 0,
            Self::NotRestored => 3,
            _ => 1,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub verdict: Verdict,
    summary: String,
    id: u64,
    call: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    runs: usize,
    distinct_results: usize,
    kernel_ns: Vec<u64>,
    buffers: Vec<BufferOutcome>,
    notes: Vec<String>,
}

#[derive(Debug, Serialize)]
struct BufferOutcome {
    name: String,
    role: String,
    /// By the original.
    changed: bool,
    #[serde(flatten)]
    comparison: Comparison,
}

impl Outcome {
    pub fn of(snapshot: &Snapshot, call: &Call, buffers: &[Buffer<'_>], trials: &Trials) -> Self {
        let (before, runs) = (&snapshot.before, &trials.runs);
        let mut notes = Vec::from_iter(trials.doubts.iter().chain(&before.omissions).cloned());
        let distinct_results = std::collections::HashSet::<u64>::from_iter(runs.iter().map(|run| run.hash)).len();
        let (verdict, summary) = judge(snapshot, buffers, trials, distinct_results, notes.first());
        notes.retain(|note| !summary.contains(note));
        notes.extend(before.expected_kernel.iter().map(|it| format!("this is not {it}, which was asked for")));
        let shown = runs.iter().find(|run| run.differs()).or(runs.first());
        let buffers =
            buffers.iter().zip(shown.iter().flat_map(|run| &run.comparisons)).map(|(it, own)| BufferOutcome {
                name: it.name.clone(),
                role: it.role.clone(),
                changed: it.was_changed() == Some(true),
                comparison: own.clone(),
            });
        let error = match trials.stop {
            Some(Stop::Faulted(code) | Stop::Refused(code)) => Some(status::name("cuda", code).into_owned()),
            _ => None,
        };
        let kernel_ns = runs.iter().filter_map(|run| run.kernel_ns).collect();
        let (id, call, runs, buffers) = (before.id, call.text(), runs.len(), buffers.collect());
        Self { verdict, summary, id, call, error, runs, distinct_results, kernel_ns, buffers, notes }
    }
}

fn judge(
    snapshot: &Snapshot,
    buffers: &[Buffer<'_>],
    trials: &Trials,
    distinct_results: usize,
    doubt: Option<&String>,
) -> (Verdict, String) {
    let (original, name) = (snapshot.after.as_ref().map(|after| after.status), |code| status::name("cuda", code));
    let ending = match original {
        None => "the original was not seen to end".to_owned(),
        Some(0) => "the original ran to its end".to_owned(),
        Some(REFUSED) => "the original was refused".to_owned(),
        Some(code) => format!("the original faulted with {}", name(code)),
    };
    let unfaithful = |why: String| (Verdict::NotRestored, format!("it cannot be run alone faithfully: {why}"));
    // Where the user has changed nothing, a doubt may be all that is behind a difference.
    let blame = |verdict, what: String| match doubt.filter(|_| !trials.is_edited) {
        Some(doubt) => unfaithful(format!("{what}, but {doubt}")),
        None => (verdict, what),
    };
    let (runs, stray) = (counted(trials.runs.len() as u64, "run"), trials.runs.iter().find_map(|run| run.stray_write));
    match (&trials.stop, original) {
        (Some(Stop::Unrestorable(why)), _) => unfaithful(why.clone()),
        (&Some(Stop::Refused(code)), _) => {
            (Verdict::Refused, format!("the driver refuses it with {}; {ending}", name(code)))
        }
        (&Some(Stop::Faulted(code)), _) if original == Some(code) => {
            (Verdict::Fault, format!("it faults with {}, as the original did", name(code)))
        }
        (&Some(Stop::Faulted(code)), Some(0)) if !trials.is_edited => {
            let cause = "so it goes outside its buffers, or follows a pointer that the snapshot missed";
            blame(Verdict::Fault, format!("it faults with {} though {ending}, {cause}", name(code)))
        }
        (&Some(Stop::Faulted(code)), _) => (Verdict::Fault, format!("it faults with {}; {ending}", name(code))),
        (&Some(Stop::TimedOut(limit)), _) => {
            (Verdict::TimeOut, format!("it did not end in {}, which is --time-limit; {ending}", Duration(limit)))
        }
        (None, _) if stray.is_some() => {
            let what = format!("it writes to {:#x}, outside all that the snapshot holds", stray.unwrap_or_default());
            if trials.is_edited { (Verdict::Different, what) } else { unfaithful(what) }
        }
        (None, _) if distinct_results > 1 => {
            (Verdict::NotDeterministic, format!("it is not deterministic: {runs} gave {distinct_results} results"))
        }
        (None, Some(0)) if trials.reads_beside && !trials.is_edited => {
            unfaithful("its result depends on memory beside its buffers, which the snapshot does not hold".to_owned())
        }
        (None, Some(0)) if trials.runs.iter().any(Run::differs) => {
            let cause = if trials.is_edited { "" } else { "; it may depend on timing, or on another stream's work" };
            blame(Verdict::Different, format!("its result differs from the original's, the same way in {runs}{cause}"))
        }
        (None, Some(0)) => {
            let changed = buffers.iter().filter(|it| it.was_changed() == Some(true)).count();
            let all = counted(buffers.len() as u64, "buffer");
            (Verdict::Same, format!("the same bytes as the original in {runs}, which changed {changed} of its {all}"))
        }
        (None, _) if trials.is_edited => {
            (Verdict::Finished, format!("it now runs to its end; {ending}, so there is no result to compare"))
        }
        (None, None) => unfaithful(format!("it runs to its end, but {ending}, so there is no result to compare")),
        (None, Some(_)) => blame(Verdict::Different, format!("it runs to its end, though {ending}")),
    }
}

impl Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}\n  #{} {}", Escaped(&self.summary), self.id, self.call)?;
        for it in self.buffers.iter().filter(|it| it.changed || it.comparison.different > 0) {
            writeln!(out, "  {} ({}): {}", it.name, it.role, it.comparison.in_words())?;
        }
        if let Some((least, most)) = self.kernel_ns.iter().min().zip(self.kernel_ns.iter().max()) {
            let range = if least == most { String::new() } else { format!(" to {}", Duration(*most)) };
            writeln!(out, "  it took {}{range}, between two events", Duration(*least))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "note: {}", Escaped(note)))
    }
}
