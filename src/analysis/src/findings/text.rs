//! An answer, for people. Its first line is the answer itself, and evidence follows.

use std::collections::HashSet;
use std::fmt::{self, Write};

use cudatrace_trace::text::{Elapsed, Escaped};

use super::answer::{Answer, Caveat, Finding, Kind, LastCall};
use super::suspect::Suspect;
use crate::fmt::{counted, number, process_name, process_on_host, rank_list};
use crate::model::State;
use crate::stacks::Site;

/// This many findings are given in full, and twice as many more in a line each.
const IN_FULL: usize = 4;
const LAST_CALLS_SHOWN: usize = 16;

/// How much of an answer to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The first finding and its likeliest launch.
    Opening,
    Usual,
    All,
}

impl Detail {
    /// How many to give of things of which `usual` are usually given.
    pub(crate) fn at_most(self, usual: usize) -> usize {
        match self {
            Self::Opening => 1,
            Self::Usual => usual,
            Self::All => usize::MAX,
        }
    }
}

impl Answer {
    pub fn to_text(&self, detail: Detail) -> String {
        let mut out = String::new();
        let _ = self.write(&mut out, detail);
        out.truncate(out.trim_end().len());
        out + "\n"
    }

    fn write(&self, out: &mut String, detail: Detail) -> fmt::Result {
        if let Some(conclusion) = &self.conclusion {
            writeln!(out, "{}", Escaped(conclusion))?;
        }
        let is_survived = |it: &&Finding| it.kind == Kind::RecoveredCall && detail != Detail::All;
        let (survived, listed): (Vec<_>, Vec<_>) = self.findings.iter().partition(is_survived);
        let (weak, listed): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|it| is_weak_guess(it) && detail != Detail::All);
        let is_passing_nan = |it: &&Finding| it.kind == Kind::FirstNan && it.may_be_harmless && detail != Detail::All;
        let (passing, listed): (Vec<_>, Vec<_>) = listed.into_iter().partition(is_passing_nan);
        let (waiting, listed): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|it| it.is_consequence && detail != Detail::All);
        let (in_full, in_all) = (detail.at_most(IN_FULL), detail.at_most(3 * IN_FULL));
        let mut said = HashSet::new();
        for (at, finding) in listed.iter().take(in_all).enumerate() {
            if at <= in_full && !out.is_empty() {
                writeln!(out)?;
            }
            // How the whole command ended is no one process's doing.
            if self.processes > 1 && !(finding.kind == Kind::JobFailed && finding.command.is_some()) {
                write!(out, "{}: ", process_on_host(&finding.owner.0))?;
            }
            writeln!(out, "{}", Escaped(if leads_with_reason(finding) { &finding.reason } else { &finding.summary }))?;
            if at < in_full {
                write_details(out, finding, detail)?;
                write_lines(
                    out,
                    "",
                    finding.notes.iter().filter(|note| detail != Detail::Opening && said.insert(*note)),
                )?;
            }
        }
        if detail == Detail::Opening {
            return Ok(());
        }
        if let more @ 1.. = listed.len().saturating_sub(in_all) {
            writeln!(out, "and {} more, which --json lists", number(more as u64))?;
        }
        if !listed.is_empty() {
            writeln!(out)?;
        }
        if !waiting.is_empty() {
            writeln!(out, "note: --all describes {} inside NCCL", counted(waiting.len() as u64, "wait"))?;
        }
        write_survived(out, &survived)?;
        write_weak_guesses(out, &weak)?;
        for finding in passing {
            let owner = (self.processes > 1).then(|| format!(" ({})", process_on_host(&finding.owner.0)));
            writeln!(out, "note: {}{}", Escaped(&finding.summary), owner.unwrap_or_default())?;
        }
        let is_said = |caveat: &&Caveat| self.conclusion.as_ref().is_some_and(|it| it.contains(&caveat.reason));
        write_caveats(out, self.caveats.iter().filter(|caveat| !is_said(caveat)), self.processes)?;
        self.snapshot_command.iter().try_for_each(|it| writeln!(out, "to save it for `cudatrace rerun`: {it}"))
    }
}

/// One line a reason, however many of the trace's `processes` share it.
pub(crate) fn write_caveats<'a>(
    out: &mut String,
    caveats: impl Iterator<Item = &'a Caveat>,
    processes: usize,
) -> fmt::Result {
    let mut reasons: Vec<(&Caveat, u64)> = Vec::new();
    for caveat in caveats {
        match reasons.iter_mut().find(|known| known.0.reason == caveat.reason) {
            Some((.., others)) => *others += 1,
            None => reasons.push((caveat, 0)),
        }
    }
    for (caveat, others) in reasons {
        let owner = process_on_host(&caveat.owner.0);
        write!(out, "note: {}", Escaped(&caveat.reason))?;
        match others {
            0 if processes <= 1 || caveat.is_of_job => writeln!(out)?,
            0 => writeln!(out, " ({owner})")?,
            _ => writeln!(out, " ({owner} and {})", counted(others, "other"))?,
        }
    }
    Ok(())
}

/// Where a call failed or is stuck, the cause is the answer, and the call only how it showed.
fn leads_with_reason(finding: &Finding) -> bool {
    use Kind::{DeviceFault, FailedCall, NoCode, OutOfMemory, RecoveredCall, RejectedLaunch, Unfinished};
    matches!(
        finding.kind,
        DeviceFault | RejectedLaunch | NoCode | FailedCall | OutOfMemory | RecoveredCall | Unfinished
    )
}

fn write_lines<'a>(out: &mut String, indent: &str, lines: impl IntoIterator<Item = &'a String>) -> fmt::Result {
    lines.into_iter().filter(|line| !line.is_empty()).try_for_each(|line| writeln!(out, "{indent}{}", Escaped(line)))
}

fn write_details(out: &mut String, finding: &Finding, detail: Detail) -> fmt::Result {
    // The reason of a NaN is its evidence in one sentence.
    if !leads_with_reason(finding) && finding.kind != Kind::FirstNan {
        write_lines(out, "", [&finding.reason])?;
    }
    write_lines(out, "  ", &finding.evidence)?;
    let is_list = matches!(finding.kind, Kind::DeviceFault | Kind::Unfinished) && !finding.certain;
    for (at, suspect) in finding.suspects.iter().enumerate() {
        write_suspect(out, suspect, is_list, at == 0)?;
    }
    let unlisted = finding.count.saturating_sub(finding.suspects.len() as u64);
    if is_list && unlisted > 0 && detail != Detail::Opening {
        writeln!(
            out,
            "  and {} more{}",
            number(unlisted),
            if detail == Detail::All { "" } else { ", which --all lists" }
        )?;
    }
    if leads_with_reason(finding) {
        write_lines(out, "", [&finding.summary])?;
    }
    if let Some(site) = &finding.site {
        write_site(out, "  ", "called", site, finding.suspects.is_empty())?;
    }
    write_last_calls(out, &finding.last_calls, detail)
}

fn write_suspect(out: &mut String, suspect: &Suspect, in_list: bool, is_first: bool) -> fmt::Result {
    let indent = if in_list { "    " } else { "  " };
    if in_list {
        writeln!(out, "  #{} {}", suspect.id, suspect.call)?;
    } else {
        writeln!(out, "  {}", suspect.call)?;
    }
    write_lines(out, indent, &suspect.remarks)?;
    if let Some(operator) = &suspect.operator {
        let outermost = suspect.ops.first().filter(|&name| suspect.ops.last() != Some(name));
        let inside = outermost.map(|name| format!(", inside {name}")).unwrap_or_default();
        write_lines(out, indent, [&format!("for {operator}{inside}")])?;
    }
    if let Some(site) = &suspect.call_site {
        write_site(out, indent, if suspect.replay_site.is_some() { "captured" } else { "launched" }, site, is_first)?;
    }
    if let Some(place) = suspect.graph {
        let site = suspect.replay_site.as_ref().map(|site| format!(", from {}", Escaped(site)));
        writeln!(
            out,
            "{indent}node {} of graph {}, replay {}{}",
            place.node,
            place.id,
            place.replay,
            site.unwrap_or_default()
        )?;
    }
    Ok(())
}

fn write_site(out: &mut String, indent: &str, verb: &str, site: &Site, with_frames: bool) -> fmt::Result {
    writeln!(out, "{indent}{verb} from {}", Escaped(&site.line))?;
    write_lines(out, &format!("{indent}  "), site.around.iter().filter(|_| with_frames))
}

/// Ranks that stand at the same place share a line, so that the odd one among thousands shows.
fn write_last_calls(out: &mut String, calls: &[LastCall], detail: Detail) -> fmt::Result {
    let mut groups: Vec<Vec<&LastCall>> = Vec::new();
    for call in calls {
        let is_alike = |it: &LastCall| {
            (it.state, &it.api, it.returned, &it.call_site) == (call.state, &call.api, call.returned, &call.call_site)
                && it.owner.0.rank.zip(call.owner.0.rank).is_some_and(|(a, b)| a != b)
        };
        match groups.iter_mut().find(|group| calls.len() > LAST_CALLS_SHOWN / 2 && is_alike(group[0])) {
            Some(group) => group.push(call),
            None => groups.push(vec![call]),
        }
    }
    groups.sort_by_key(Vec::len);
    let shown = if detail == Detail::All { usize::MAX } else { LAST_CALLS_SHOWN };
    for group in groups.iter().take(shown) {
        let LastCall { owner, state, api, returned, time_ns, call_site } = group[0];
        let ranks: Vec<_> = group.iter().filter_map(|it| it.owner.0.rank).collect();
        let who = if group.len() > 1 { rank_list(&ranks) } else { process_name(owner.0.rank, owner.0.pid) };
        let state = match state {
            State::Running => "is alive",
            State::Exited => "reached exit",
            State::Unfinished => "ended without reaching exit",
        };
        let Some(api) = api else {
            writeln!(out, "  {who} {state}, and made no CUDA call")?;
            continue;
        };
        let (api, time) = (Escaped(api), Elapsed(*time_ns));
        match returned {
            true => write!(out, "  {who} {state}; its last CUDA call was {api} at {time}")?,
            false => write!(out, "  {who} {state}, inside {api} since {time}")?,
        }
        match call_site {
            Some(site) => writeln!(out, "; last line: {}", Escaped(site))?,
            None => writeln!(out)?,
        }
    }
    match groups.iter().skip(shown).map(Vec::len).sum::<usize>() {
        0 => Ok(()),
        more => writeln!(out, "  and {}, which --all lists", counted(more as u64, "more process")),
    }
}

fn write_survived(out: &mut String, survived: &[&Finding]) -> fmt::Result {
    let mut reasons: Vec<&str> = Vec::new();
    for finding in survived.iter().rev() {
        if !reasons.contains(&finding.reason.as_str()) {
            reasons.push(&finding.reason);
        }
    }
    let calls = counted(survived.iter().map(|it| it.count).sum(), "failed call");
    match reasons[..] {
        [] => Ok(()),
        [only] => writeln!(out, "note: the program went on after {calls}: {}", Escaped(only)),
        [last, ..] => {
            writeln!(out, "note: the program went on after {calls}, which --all lists; the last: {}", Escaped(last))
        }
    }
}

/// Healthy jobs give `check` many of these.
fn is_weak_guess(finding: &Finding) -> bool {
    use Kind::{EscapedCapture, FreedPointer, FreedTensor, Race, UnknownPointer};
    finding.may_be_harmless
        && matches!(finding.kind, FreedPointer | UnknownPointer | EscapedCapture | FreedTensor | Race)
}

fn write_weak_guesses(out: &mut String, weak: &[&Finding]) -> fmt::Result {
    let Some(first) = weak.first() else { return Ok(()) };
    let (guesses, summary) = (counted(weak.len() as u64, "weak guess"), first.summary.split([';', ',']).next());
    let summary = Escaped(summary.unwrap_or_default());
    writeln!(out, "note: --all lists {guesses}, of a sort that healthy jobs give; the first: {summary}")
}
