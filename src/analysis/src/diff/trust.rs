//! What cannot be concluded from two traces, given what they lack.

use super::changes::{Kind, Summary};
use super::classify::Coverage;
use super::process::Totals;
use super::structs::LARGEST_STRUCT;
use super::verdict::{Caveat, Trouble};
use crate::fmt::counted;

/// How far the two traces can be trusted.
#[derive(Clone, Copy, Debug)]
pub struct Trust {
    pub coverage: Coverage,
    /// Launches may be missing from A; from B.
    pub has_holes: [bool; 2],
    /// Totals cover the whole of both runs.
    pub is_whole: bool,
    /// Every launch has a time, taken in the same way on both sides.
    pub is_fully_timed: bool,
    pub knows_environment: bool,
    pub is_fully_scanned: bool,
}

impl Trust {
    /// Whether a change of this kind could be nothing but a hole in a trace.
    pub fn explains(&self, kind: Kind) -> bool {
        match kind {
            Kind::Added => self.has_holes[0],
            Kind::Removed => self.has_holes[1],
            Kind::Process => self.has_holes.contains(&true),
            _ => false,
        }
    }
}

/// Adds to `found` all that qualifies a comparison of two traces.
pub fn weigh(inputs: &[Totals; 2], coverage: Coverage, found: &mut Vec<Caveat>) -> Trust {
    let filters = inputs.each_ref().map(|input| input.gaps.filters());
    let times = inputs.each_ref().map(|input| input.time);
    let is_timed = times.iter().all(|time| time.timed > 0);
    let mut trust = Trust {
        coverage,
        has_holes: [false; 2],
        is_whole: true,
        is_fully_timed: true,
        knows_environment: inputs.iter().all(|input| input.environment.is_known()),
        is_fully_scanned: inputs
            .iter()
            .all(|input| input.scanned_processes == input.processes && input.unread.is_empty()),
    };
    for (side, (label, input)) in ["A", "B"].into_iter().zip(inputs).enumerate() {
        if input.processes == 0 {
            found.push(Caveat::blocking(format!("{label} has no launch to compare")));
        }
        found.extend(Caveat::of_gaps(label, &input.gaps));
        if input.is_running {
            found.push(Caveat::blocking(format!("{label} is still being recorded")));
        }
        let filter = filters[side].iter().flatten().next();
        let is_narrower = filter.is_some() && filters[0] != filters[1];
        if let Some(filter) = filter.filter(|_| is_narrower) {
            found.push(Caveat::blocking(format!(
                "{label} was recorded with --kernel '{filter}', and the other was not"
            )));
        }
        trust.has_holes[side] = input.gaps.has_holes() || input.is_running || is_narrower;
        trust.is_whole &= !trust.has_holes[side] && !input.gaps.has_evicted();
        if input.is_sampled {
            found.push(Caveat::note(format!(
                "{label}'s GPU times are samples, and are not compared; --timing takes all"
            )));
        }
        if is_timed && times[side].untimed > 0 {
            trust.is_fully_timed = false;
            found.push(Caveat::note(format!("{label} has no GPU time for {}", counted(times[side].untimed, "launch"))));
        }
    }
    if let Some(filter) = filters[0].iter().flatten().next().filter(|_| filters[0] == filters[1]) {
        found.push(Caveat::note(format!("both were recorded with --kernel '{filter}'")));
    }
    if is_timed && times[0].has_event_times != times[1].has_event_times {
        trust.is_fully_timed = false;
        found.push(Caveat::note("one side was timed with events, which read a few microseconds long".to_owned()));
    }
    found.extend(missing_ranks(inputs));
    found.extend(endings(inputs));
    let unchecked = [
        (coverage.without_name, "kernels not told apart, for lack of their names"),
        (coverage.pooled, "order not compared, since threads shared the same work differently"),
    ];
    found.extend(notes(unchecked));
    trust
}

/// What the launches that are listed as unpaired might be instead.
pub fn unsearched(coverage: Coverage, summary: &Summary) -> Option<Caveat> {
    let text = "the runs are long and differ widely, so they were matched a part at a time: a launch that lies far from its partner may be listed as removed and added";
    coverage.may_hide_pairs(summary).then(|| Caveat::note(text.to_owned()))
}

/// What could yet differ where nothing that was compared has failed.
pub fn unexamined(inputs: &[Totals; 2], coverage: Coverage, has_structs: bool) -> Vec<Caveat> {
    let in_both = |count: fn(&Totals) -> u64| count(&inputs[0]).min(count(&inputs[1]));
    let without_values = inputs[0].without_values.max(inputs[1].without_values);
    let mut found = Vec::from_iter(notes([
        (without_values, "arguments not compared, for lack of their values"),
        (coverage.without_code, "machine code not compared, for lack of a readable cubin"),
    ]));
    let (launches, what, remedy) = if has_structs {
        let what = format!("structs of over {LARGEST_STRUCT} bytes");
        (in_both(|it| it.with_large_structs), what, "`cudatrace show --json` gives their bytes")
    } else {
        (in_both(|it| it.with_opaques), "structs and untyped arguments".to_owned(), "--structs compares them")
    };
    if launches > 0 {
        found.push(Caveat::scope(format!("the {what} of {} were not compared: {remedy}", counted(launches, "launch"))));
    }
    found
}

/// Which results were not compared, where a scan would lead one to think that they were.
pub fn unscanned([a, b]: &[Totals; 2]) -> Vec<Caveat> {
    let sides = [("A", a, b), ("B", b, a)].into_iter();
    let of_side = |(label, own, other): (&str, &Totals, &Totals)| match (own.scanned_processes, other.scanned_processes)
    {
        (0, 0) | (1.., 0) => Vec::new(),
        (0, _) => vec![format!("results were not compared, since {label} was not recorded with --scan")],
        _ => Vec::from_iter(own.unread.iter().filter_map(|clause| match other.unread.contains(clause) {
            true => (label == "A").then(|| format!("not all results were compared: in each run, {clause}")),
            false => Some(format!("not all results were compared: in {label}, {clause}")),
        })),
    };
    sides.flat_map(of_side).map(Caveat::note).collect()
}

fn notes(counts: [(u64, &str); 2]) -> impl Iterator<Item = Caveat> {
    let counts = counts.into_iter().filter(|&(count, _)| count > 0);
    counts.map(|(count, what)| Caveat::note(format!("{}: {what}", counted(count, "launch"))))
}

/// A rank that only one side lacks is a change, and one that both lack is what the user chose to compare.
fn missing_ranks([a, b]: &[Totals; 2]) -> Vec<Caveat> {
    match [a, b].map(|input| input.gaps.missing_ranks_text()) {
        [Some(a), Some(b)] if a == b => vec![Caveat::note(format!("in both, {a}"))],
        texts => {
            let sides = ["A", "B"].into_iter().zip(texts);
            sides.filter_map(|(label, text)| Some(Caveat::note(format!("in {label}, {}", text?)))).collect()
        }
    }
}

/// Equal launches do not make a run that broke the same as one that did not.
fn endings([a, b]: &[Totals; 2]) -> Vec<Caveat> {
    let text = |who: &str, trouble: &Trouble| format!("{who} {trouble}, which `cudatrace why` looks into");
    match (&a.trouble, &b.trouble) {
        (Some(a), Some(b)) if a == b => vec![Caveat::note(text("each run", a))],
        (a, b) => {
            let sides = [("A", a), ("B", b)].into_iter();
            sides.filter_map(|(label, trouble)| Some(Caveat::blocking(text(label, trouble.as_ref()?)))).collect()
        }
    }
}
