//! The outcome of a comparison, and what qualifies it.

use std::fmt::{self, Write};

use cudatrace_trace::text::Escaped;
use serde::{Serialize, Serializer};

use crate::model::TraceGaps;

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
        match caveats.iter().any(|caveat| caveat.is_blocking) {
            _ if has_failed => Self::Fail,
            true => Self::Inconclusive,
            false => Self::Pass,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Caveat {
    pub text: String,
    /// It rules out a pass.
    pub is_blocking: bool,
}

impl Caveat {
    pub fn note(text: String) -> Self {
        Self { text, is_blocking: false }
    }

    pub fn blocking(text: String) -> Self {
        Self { text, is_blocking: true }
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

pub fn write_caveats(out: &mut String, caveats: &[Caveat]) -> fmt::Result {
    caveats.iter().try_for_each(|caveat| {
        let label = if caveat.is_blocking { "Warning" } else { "Note" };
        writeln!(out, "{label}: {}.", Escaped(&caveat.text))
    })
}
