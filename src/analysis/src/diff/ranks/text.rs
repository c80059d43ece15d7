//! The groups of ranks, for someone with a hung job.

use std::fmt::{self, Write};

use cudatrace_trace::text::Escaped;

use super::profile::{Activity, Level, ShownLaunch};
use super::schema::{DivergenceKind, Group, GroupDivergence, RankDiff, Reference};
use crate::diff::verdict::{write_answer, write_caveats};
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
        let mut answer = self.answer(&list);
        if let Some(flags) = self.narrowing.as_ref().filter(|_| !answer.is_empty()) {
            answer = format!("Under {flags}, {answer}");
        }
        write_answer(out, &answer, self.verdict, &self.caveats)?;
        self.collectives.iter().try_for_each(|calls| calls.write(out, shown))?;
        for group in self.groups.iter().take(shown) {
            write_group(out, group, &self.groups[0], &list)?;
        }
        if self.groups.len() > shown {
            writeln!(out, "\nand {}; --all shows them", counted((self.groups.len() - shown) as u64, "more group"))?;
        }
        let mut caveats = String::new();
        write_caveats(&mut caveats, self.verdict, &self.caveats)?;
        if !caveats.is_empty() {
            write!(out, "\n{caveats}")?;
        }
        Ok(())
    }

    /// NCCL's calls say more than the launches do, where there are any.
    fn answer(&self, list: &dyn Fn(&[u32]) -> String) -> String {
        let launches = self.finding(list);
        let Some(calls) = &self.collectives else { return launches };
        match (calls.failure(), &calls.agreed_so_far) {
            (Some(failure), _) => Escaped(&failure.summary).to_string(),
            (None, Some(agreed)) if self.has_roles && self.groups.len() > 1 => {
                let ranks = counted(self.groups.iter().map(|group| group.ranks.len() as u64).sum(), "rank");
                format!(
                    "{ranks} agree on {agreed} and reached exit, in {} roles that launch different kernels",
                    self.groups.len()
                )
            }
            (None, Some(agreed)) if !launches.is_empty() => format!("{launches}; they agree on {agreed}"),
            _ => launches,
        }
    }

    /// What the groups show, in one sentence; empty where there were not two ranks' launches to compare.
    fn finding(&self, list: &dyn Fn(&[u32]) -> String) -> String {
        let (reference, odd) = match &self.groups[..] {
            [] => return String::new(),
            [all] if all.ranks.len() == 1 || all.launches == 0 => return String::new(),
            [all] => return self.agreement(all, list),
            [reference, odd @ ..] => (reference, odd),
        };
        let mut odd_ranks: Vec<u32> = odd.iter().flat_map(|group| group.ranks.clone()).collect();
        odd_ranks.sort_unstable();
        let (others, first) = (list(&odd_ranks), list(&reference.ranks));
        let lags = |group: &Group| group.divergence.as_ref().is_some_and(|it| it.kind != DivergenceKind::Differs);
        if odd.iter().all(lags) && self.groups.iter().all(|group| group.is_running) {
            return format!(
                "{others} and {first} have come to different points of a job that still runs; if a second look \
                 shows the same, it is stuck there"
            );
        }
        let divergence = match odd {
            [only] => only.divergence.as_ref(),
            _ => None,
        };
        let own = divergence.and_then(|it| it.launch.as_ref());
        let place = own.map(|launch| format!(" at launch #{}", launch.id)).unwrap_or_default();
        match (self.reference_by, divergence.map(|it| it.kind)) {
            (Some(Reference::Majority), _) => format!("{others} left {first}{place}"),
            (Some(Reference::Precedent), _) => {
                format!("{others} left {first}{place}: there {first} kept to the earlier pattern, and {others} did not")
            }
            (None, Some(DivergenceKind::Stops)) => {
                format!("{first} made launches that {others} did not; nothing shows which is right")
            }
            (None, Some(DivergenceKind::Continues)) => {
                format!("{others} made launches that {first} did not; nothing shows which is right")
            }
            (None, Some(DivergenceKind::Differs)) => {
                format!("{first} and {others} part{place}; nothing shows which strayed")
            }
            (None, None) => format!(
                "{} launched in {} different ways, with no majority to show which strayed",
                counted((reference.ranks.len() + odd_ranks.len()) as u64, "rank"),
                self.groups.len()
            ),
        }
    }

    fn agreement(&self, all: &Group, list: &dyn Fn(&[u32]) -> String) -> String {
        let what = match self.compared {
            Level::Kernels => "kernels",
            Level::Dimensions => "kernels and dimensions",
        };
        let same = format!("{} launched the same {what} in the same order", counted(all.ranks.len() as u64, "rank"));
        let blocked = all.states.iter().filter(|state| matches!(state.what, Activity::Blocked(_)));
        let mut blocked: Vec<u32> = blocked.flat_map(|state| state.ranks.clone()).collect();
        blocked.sort_unstable();
        let mut free = all.ranks.clone();
        free.retain(|rank| blocked.binary_search(rank).is_err());
        if free.is_empty() {
            format!("{same}, and all were last seen blocked in a CUDA call, which `cudatrace why` looks into")
        } else if !blocked.is_empty() {
            format!("{same}, but a CUDA call blocks {} and not {}", list(&blocked), list(&free))
        } else if all.states.iter().any(|state| state.what == Activity::Unknown) {
            format!("{same}, though not all were seen to exit")
        } else if all.is_running {
            format!("{same} so far")
        } else {
            same
        }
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
    writeln!(out, "  {label:9} #{} {}", launch.id, launch.call)?;
    match &launch.call_site {
        Some(site) => writeln!(out, "  {:9} from {}", "", Escaped(site)),
        None => Ok(()),
    }
}
