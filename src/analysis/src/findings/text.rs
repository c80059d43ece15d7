//! An answer, for people.

use std::fmt::{self, Write};

use cudatrace_trace::text::Escaped;

use super::answer::{Answer, Finding, Kind, Owner};
use super::suspect::Suspect;
use crate::fmt::{counted, number, process_on_host};

/// This many findings are given in full, and as many again in a line each.
const IN_FULL: usize = 8;
const PYTHON_FRAMES: usize = 6;

impl Answer {
    pub fn to_text(&self) -> String {
        let mut out = String::new();
        let _ = self.write(&mut out);
        out.truncate(out.trim_end().len());
        out + "\n"
    }

    fn write(&self, out: &mut String) -> fmt::Result {
        for (at, finding) in self.findings.iter().take(2 * IN_FULL).enumerate() {
            if self.processes > 1 {
                write!(out, "{}: ", process_on_host(&finding.owner.0))?;
            }
            writeln!(out, "{}", Escaped(&finding.summary))?;
            if at < IN_FULL {
                write_details(out, finding)?;
                writeln!(out)?;
            }
        }
        if let more @ 1.. = self.findings.len().saturating_sub(2 * IN_FULL) {
            writeln!(out, "and {} more, which --json lists", number(more as u64))?;
        }
        if self.findings.len() > IN_FULL {
            writeln!(out)?;
        }
        if let Some(conclusion) = &self.conclusion {
            writeln!(out, "{conclusion}")?;
        }
        self.write_caveats(out)
    }

    /// One line a reason, however many ranks share it.
    fn write_caveats(&self, out: &mut String) -> fmt::Result {
        let mut reasons: Vec<(&str, &Owner, u64)> = Vec::new();
        for caveat in &self.caveats {
            match reasons.iter_mut().find(|known| known.0 == caveat.reason) {
                Some((.., others)) => *others += 1,
                None => reasons.push((&caveat.reason, &caveat.owner, 0)),
            }
        }
        for (reason, owner, others) in reasons {
            let owner = process_on_host(&owner.0);
            write!(out, "note: {}", Escaped(reason))?;
            match others {
                0 if self.processes == 1 => writeln!(out)?,
                0 => writeln!(out, " ({owner})")?,
                _ => writeln!(out, " ({owner} and {})", counted(others, "other"))?,
            }
        }
        Ok(())
    }
}

fn write_details(out: &mut String, finding: &Finding) -> fmt::Result {
    if !finding.reason.is_empty() {
        writeln!(out, "{}", Escaped(&finding.reason))?;
    }
    let has_candidates = matches!(finding.kind, Kind::DeviceFault | Kind::Unfinished);
    let is_list = has_candidates && !finding.certain;
    for suspect in &finding.suspects {
        write_suspect(out, suspect, is_list)?;
    }
    let unlisted = finding.count.saturating_sub(finding.suspects.len() as u64);
    if is_list && unlisted > 0 {
        writeln!(out, "  and {} more", number(unlisted))?;
    }
    for note in &finding.notes {
        writeln!(out, "{}", Escaped(note))?;
    }
    Ok(())
}

fn write_suspect(out: &mut String, suspect: &Suspect, in_list: bool) -> fmt::Result {
    let indent = if in_list { "    " } else { "  " };
    if in_list {
        writeln!(out, "  #{} {}", suspect.id, suspect.call)?;
    } else {
        writeln!(out, "  {}", suspect.call)?;
    }
    if let Some(place) = suspect.graph {
        let (node, graph, replay) = (place.node, place.id, place.replay);
        writeln!(out, "{indent}node {node} of graph {graph}, replay {replay}")?;
    }
    for remark in &suspect.remarks {
        writeln!(out, "{indent}{}", Escaped(remark))?;
    }
    if let Some(site) = &suspect.call_site {
        writeln!(out, "{indent}launched from {}", Escaped(site))?;
    }
    for frame in suspect.python.iter().take(PYTHON_FRAMES) {
        if !in_list {
            writeln!(out, "    {}", Escaped(frame))?;
        }
    }
    Ok(())
}
