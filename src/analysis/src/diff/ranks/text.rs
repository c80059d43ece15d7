//! The groups of ranks, for someone with a hung job.

use std::fmt::{self, Write};

use cudatrace_trace::text::Escaped;

use super::profile::{Activity, ShownLaunch};
use super::schema::{DivergenceKind, Group, GroupDivergence, RankDiff};
use crate::diff::verdict::{Verdict, write_caveats};
use crate::fmt::{clipped, counted, rank_list};

const GROUPS: usize = 4;
const LIST_WIDTH: usize = 60;

impl RankDiff {
    /// `in_full` shows every group.
    pub fn text(&self, in_full: bool) -> String {
        let mut out = String::new();
        self.write(&mut out, in_full).expect("a string takes any text");
        out
    }

    fn write(&self, out: &mut String, in_full: bool) -> fmt::Result {
        let (shown, width) = if in_full { (usize::MAX, usize::MAX) } else { (GROUPS, LIST_WIDTH) };
        let list = |ranks: &[u32]| clipped(&rank_list(ranks), width);
        if let [reference, odd @ ..] = &self.groups[..] {
            let mut odd: Vec<u32> = odd.iter().flat_map(|group| group.ranks.clone()).collect();
            odd.sort_unstable();
            let all = counted((reference.ranks.len() + odd.len()) as u64, "rank");
            match odd[..] {
                [] => writeln!(out, "{all}, one sequence of launches")?,
                _ => writeln!(
                    out,
                    "{all}, {} sequences of launches: {} left {}",
                    self.groups.len(),
                    list(&odd),
                    list(&reference.ranks)
                )?,
            }
            for group in self.groups.iter().take(shown) {
                write_group(out, group, reference, &list)?;
            }
            if self.groups.len() > shown {
                writeln!(out, "\nand {}; --all shows them", counted((self.groups.len() - shown) as u64, "more group"))?;
            }
            if !self.caveats.is_empty() {
                writeln!(out)?;
            }
        }
        write_caveats(out, &self.caveats)?;
        if self.verdict == Verdict::Inconclusive {
            writeln!(out, "Inconclusive: too much is missing to be sure.")?;
        }
        Ok(())
    }
}

fn write_group(out: &mut String, group: &Group, reference: &Group, list: &dyn Fn(&[u32]) -> String) -> fmt::Result {
    write!(out, "\n{}: {}", list(&group.ranks), counted(group.launches, "launch"))?;
    if group.cut > 0 {
        write!(out, " after #{}", group.cut)?;
    }
    if group.ranks.len() > 1 {
        write!(out, ", shown for rank {}", group.ranks[0])?;
    }
    writeln!(out)?;
    if let Some(divergence) = &group.divergence {
        write_divergence(out, divergence, group, reference)?;
    }
    for (at, launch) in group.last_launches.iter().enumerate() {
        write_launch(out, if at == 0 { "last:" } else { "" }, launch)?;
    }
    for state in &group.states {
        let who = if group.states.len() > 1 { list(&state.ranks) + " " } else { String::new() };
        match &state.what {
            Activity::Blocked(call) => writeln!(out, "  {who}blocked in {}", Escaped(call))?,
            Activity::Exited => writeln!(out, "  {who}exited")?,
            Activity::Running => writeln!(out, "  {who}running, in no CUDA call")?,
            Activity::Unknown => writeln!(out, "  {who}in no CUDA call, and not seen to exit")?,
        }
    }
    Ok(())
}

fn write_divergence(out: &mut String, divergence: &GroupDivergence, group: &Group, reference: &Group) -> fmt::Result {
    let others = rank_list(&reference.ranks[..1]);
    let expected_id = divergence.expected.as_ref().map(|launch| launch.id);
    let has_gone_on = expected_id.is_some_and(|id| id <= group.last_id);
    match (divergence.kind, &divergence.launch) {
        (DivergenceKind::Stops, _) if group.last_id == 0 => writeln!(out, "  stops before its first launch")?,
        (DivergenceKind::Stops, _) if has_gone_on => {
            writeln!(out, "  stops on one thread and stream, without a launch that {others} made")?
        }
        (DivergenceKind::Stops, _) => writeln!(out, "  stops after launch #{}", group.last_id)?,
        (DivergenceKind::Differs, Some(launch)) => writeln!(out, "  differs at launch #{}", launch.id)?,
        (DivergenceKind::Continues, Some(launch)) => {
            writeln!(out, "  continues at launch #{}, where {others} has no more on that thread and stream", launch.id)?
        }
        (DivergenceKind::Differs, None) => writeln!(out, "  differs")?,
        (DivergenceKind::Continues, None) => {
            writeln!(out, "  continues after launch #{}, the last of {others}", reference.last_id)?
        }
    }
    if let Some(launch) = &divergence.launch {
        write_launch(out, "here:", launch)?;
    }
    match &divergence.expected {
        Some(launch) => write_launch(out, &format!("{others}:"), launch),
        None if divergence.launch.is_none() => {
            writeln!(out, "  too little of both is kept to compare them there")
        }
        None => Ok(()),
    }
}

fn write_launch(out: &mut String, label: &str, launch: &ShownLaunch) -> fmt::Result {
    writeln!(out, "  {label:9} #{} {}", launch.id, launch.call)
}
