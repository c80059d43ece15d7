//! The outcome of a comparison, and what qualifies it.

use std::fmt::{self, Write};

use cudatrace_trace::text::Escaped;
use serde::{Serialize, Serializer};

use crate::model::{ProcessModel, State, TraceGaps};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    /// Nothing failed, but too much is missing to pass.
    Inconclusive,
}

impl Verdict {
    pub(super) fn of(has_failed: bool, caveats: &[Caveat]) -> Self {
        match caveats.iter().any(|caveat| caveat.weight == Weight::Blocking) {
            _ if has_failed => Self::Fail,
            true => Self::Inconclusive,
            false => Self::Pass,
        }
    }
}

/// What went wrong in a process, whatever it launched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Faulted,
    /// It is gone, and this call never returned.
    EndedIn(String),
}

impl Trouble {
    pub fn of(model: &ProcessModel) -> Option<Self> {
        if model.has_faulted() {
            return Some(Self::Faulted);
        }
        let call = model.open_calls.last().filter(|_| model.state() == State::Unfinished)?;
        Some(Self::EndedIn(call.api.to_string()))
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Faulted => f.write_str("had a fault on the GPU"),
            Self::EndedIn(api) => write!(f, "never returned from {api}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Caveat {
    text: String,
    weight: Weight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Weight {
    Note,
    /// It says what a pass does not cover.
    Scope,
    /// It rules out a pass.
    Blocking,
}

impl Caveat {
    pub fn note(text: String) -> Self {
        Self { text, weight: Weight::Note }
    }

    pub fn scope(text: String) -> Self {
        Self { text, weight: Weight::Scope }
    }

    pub fn blocking(text: String) -> Self {
        Self { text, weight: Weight::Blocking }
    }

    /// One for each thing that the trace called `label` lacks.
    pub fn of_gaps(label: &str, gaps: &TraceGaps) -> Vec<Self> {
        let all = [
            (gaps.has_holes(), "is damaged or lost launches, so a launch that it lacks may yet have been made"),
            (gaps.has_evicted(), "lost its start to --keep, so only what was kept is compared"),
            (gaps.any(|gaps| gaps.unseen), "ran kernels that the host cannot see"),
        ];
        let found = all.into_iter().filter(|&(holds, _)| holds);
        let mut caveats = Vec::from_iter(found.map(|(_, text)| Self::blocking(format!("{label} {text}"))));
        // A log is cut down on purpose, as the baseline of a gate, so that does not rule out a pass.
        if gaps.any(|gaps| gaps.skips_ids) {
            caveats.push(Self::note(format!("{label} skips launch ids, as a log does that was cut down")));
        }
        caveats
    }
}

impl Serialize for Caveat {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

/// The caveat that belongs in the first line, since the verdict would mislead without it.
fn leading(verdict: Verdict, caveats: &[Caveat]) -> Option<usize> {
    let weight = match verdict {
        Verdict::Pass => Weight::Scope,
        Verdict::Inconclusive => Weight::Blocking,
        Verdict::Fail => return None,
    };
    caveats.iter().position(|caveat| caveat.weight == weight)
}

/// The first line. `finding` is escaped already, and empty where there was nothing to compare.
pub fn write_answer(out: &mut String, finding: &str, verdict: Verdict, caveats: &[Caveat]) -> fmt::Result {
    let Some(caveat) = leading(verdict, caveats).map(|at| Escaped(&caveats[at].text)) else {
        return writeln!(out, "{finding}.");
    };
    match verdict {
        Verdict::Inconclusive if finding.is_empty() => writeln!(out, "Inconclusive: {caveat}."),
        Verdict::Inconclusive => writeln!(out, "Inconclusive: {caveat}. {finding}."),
        Verdict::Pass | Verdict::Fail => writeln!(out, "{finding}; {caveat}."),
    }
}

/// The caveats that the first line did not give.
pub fn write_caveats(out: &mut String, verdict: Verdict, caveats: &[Caveat]) -> fmt::Result {
    let given = leading(verdict, caveats);
    for (_, caveat) in caveats.iter().enumerate().filter(|&(at, _)| Some(at) != given) {
        let label = if caveat.weight == Weight::Blocking { "Warning" } else { "Note" };
        writeln!(out, "{label}: {}.", Escaped(&caveat.text))?;
    }
    Ok(())
}
