//! What a trace lacks, and so what cannot be concluded from it.

use std::collections::BTreeSet;

use cudatrace_trace::event::LossKind;
use cudatrace_trace::read::{Source, Trace};
use serde::{Serialize, Serializer};

use super::classify::Coverage;
use super::compare::Input;
use super::gate::Evidence;
use super::spelling::counted;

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
}

impl Serialize for Caveat {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

/// Ask after reading, which is when damage is found.
pub fn has_loss(trace: &Trace, kinds: &[LossKind]) -> bool {
    let mut losses = trace.sources.iter().flat_map(|source| source.losses());
    losses.any(|loss| kinds.contains(&loss.kind))
}

/// Whether launches are missing from unknown places, so that another trace's may have no partner.
pub fn has_holes(trace: &Trace) -> bool {
    !trace.unreadable.is_empty() || has_loss(trace, &[LossKind::Damaged, LossKind::Unrecorded])
}

pub fn of_losses(label: &str, trace: &Trace) -> impl Iterator<Item = Caveat> {
    let all = [
        (has_holes(trace), "is damaged or lost launches, so a launch that it lacks may yet have been made"),
        (has_loss(trace, &[LossKind::Evicted]), "lost its start to --keep, so only what was kept is compared"),
        (has_loss(trace, &[LossKind::Unseen]), "ran kernels that the host cannot see"),
    ];
    let found = all.into_iter().filter(|&(holds, _)| holds);
    found.map(move |(_, text)| Caveat::blocking(format!("{label} {text}")))
}

/// The `--kernel` filters that it was recorded with; `None` stands for a process that had none.
pub fn filters(trace: &Trace) -> BTreeSet<Option<&str>> {
    trace.sources.iter().map(|source| source.process.modes.kernel.as_deref()).collect()
}

/// Adds to `found` all that qualifies a comparison of two traces.
pub fn weigh(inputs: &[Input<'_>; 2], coverage: Coverage, found: &mut Vec<Caveat>) -> Evidence {
    let filters = inputs.each_ref().map(|input| filters(input.trace));
    let times = inputs.each_ref().map(|input| input.totals.time);
    let is_timed = times.iter().all(|time| time.timed > 0);
    let mut evidence = Evidence {
        coverage,
        has_holes: [false; 2],
        is_whole: true,
        is_fully_timed: true,
        knows_environment: inputs.iter().all(|input| input.totals.environment.is_known()),
    };
    for (side, (label, input)) in ["A", "B"].into_iter().zip(inputs).enumerate() {
        if input.processes == 0 {
            found.push(Caveat::blocking(format!("{label} has no launch to compare")));
        }
        found.extend(of_losses(label, input.trace));
        let is_running = input.trace.sources.iter().any(Source::is_running);
        if is_running {
            found.push(Caveat::blocking(format!("{label} is still being recorded")));
        }
        let filter = filters[side].iter().flatten().next();
        let is_narrower = filter.is_some() && filters[0] != filters[1];
        if let Some(filter) = filter.filter(|_| is_narrower) {
            found.push(Caveat::blocking(format!(
                "{label} was recorded with --kernel '{filter}', and the other was not"
            )));
        }
        evidence.has_holes[side] = has_holes(input.trace) || is_running || is_narrower;
        evidence.is_whole &= !evidence.has_holes[side] && !has_loss(input.trace, &[LossKind::Evicted]);
        if is_timed && times[side].untimed > 0 {
            evidence.is_fully_timed = false;
            found.push(Caveat::note(format!("{label} has no GPU time for {}", counted(times[side].untimed, "launch"))));
        }
    }
    if let Some(filter) = filters[0].iter().flatten().next().filter(|_| filters[0] == filters[1]) {
        found.push(Caveat::note(format!("both were recorded with --kernel '{filter}'")));
    }
    if is_timed && times[0].has_event_times != times[1].has_event_times {
        evidence.is_fully_timed = false;
        found.push(Caveat::note("one side was timed with events, which read a few microseconds long".to_owned()));
    }
    let unchecked = [
        (coverage.without_values, "scalars not compared, for lack of their values"),
        (coverage.without_code, "machine code not compared, for lack of a readable cubin"),
        (coverage.without_name, "kernels not told apart, for lack of their names"),
        (coverage.pooled, "order not compared, since threads shared the same work differently"),
    ];
    let unchecked = unchecked.into_iter().filter(|&(count, _)| count > 0);
    found.extend(unchecked.map(|(count, what)| Caveat::note(format!("{}: {what}", counted(count, "launch")))));
    evidence
}
