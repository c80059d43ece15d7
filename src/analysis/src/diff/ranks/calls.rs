//! What the ranks' calls to NCCL add to a comparison of their launches.

use std::fmt::{self, Write};

use cudatrace_trace::read::Trace;
use cudatrace_trace::text::Escaped;
use serde::Serialize;

use crate::collectives::Comparison;
use crate::diff::verdict::Caveat;
use crate::findings::Finding;

#[derive(Debug, Serialize)]
pub struct Calls {
    /// How many collectives, and how many messages between two ranks, were compared.
    compared: u64,
    messages: u64,
    /// As `why` gives them.
    findings: Vec<Finding>,
    /// Such as `16 collectives`, if every rank was there to the end, and all agree.
    #[serde(skip)]
    pub agreed: Option<String>,
    /// No call is at odds with another, as far as the ranks have come.
    #[serde(skip)]
    pub agreed_so_far: Option<String>,
}

impl Calls {
    /// `None` where no call was recorded.
    pub fn of(comparison: Comparison, trace: &Trace, caveats: &mut Vec<Caveat>) -> Option<Self> {
        let Comparison { problems, coverage, .. } = comparison;
        let missing = coverage.missing().filter(|_| trace.missing_ranks.is_empty());
        let weigh = if trace.is_part_of_a_job { Caveat::note } else { Caveat::blocking };
        caveats.extend(missing.map(weigh).into_iter().chain(coverage.doubts().into_iter().map(Caveat::blocking)));
        caveats.extend(coverage.unseen().map(Caveat::scope));
        let findings = Vec::from_iter(problems.into_iter().filter(|it| it.is_selected).map(|it| it.finding));
        let agreed_so_far = coverage.compared().filter(|_| findings.iter().all(|it| it.may_be_harmless));
        let agreed = agreed_so_far.clone().filter(|_| !coverage.is_ragged && coverage.unseen().is_none());
        let (compared, messages) = (coverage.collectives, coverage.messages);
        coverage.has_calls.then_some(Self { compared, messages, findings, agreed, agreed_so_far })
    }

    /// The first that a healthy job would not show.
    pub fn failure(&self) -> Option<&Finding> {
        self.findings.iter().find(|it| !it.may_be_harmless)
    }

    /// The summary of the [`failure`](Self::failure) is the answer, and is not given again.
    pub fn write(&self, out: &mut String, most: usize) -> fmt::Result {
        for finding in self.findings.iter().take(most) {
            if self.failure().is_none_or(|first| !std::ptr::eq(first, finding)) {
                writeln!(out, "\n{}.", Escaped(&finding.summary))?;
            }
            let mut lines = [&finding.reason].into_iter().chain(&finding.evidence).chain(&finding.notes);
            lines.try_for_each(|line| writeln!(out, "  {}", Escaped(line)))?;
        }
        Ok(())
    }
}
