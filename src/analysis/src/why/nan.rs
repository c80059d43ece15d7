//! Finds where NaN first appears in the processes that were scanned.

use cudatrace_trace::event::{Event, LaunchId};
use cudatrace_trace::read::{Error, Source};

use crate::findings::nan::{InfInputFacts, NanFacts, NanOutcome, NanSource};
use crate::findings::{Caveat, Finding, Kind};
use crate::fmt::{after_launch, counted, number};
use crate::model::Options;
use crate::pass::Pass;
use crate::stacks::Symbolizer;
use crate::usage::step_of;
use crate::values::nan::{Cause, InfInput, Outbreak, Summary, Tracker};
use crate::values::{Coverage, Types};

/// Loss scaling halves its scale at each skip, so after this many in a row the scale is not what overflows.
const MOST_SKIPS: u64 = 32;

#[derive(Default)]
pub(super) struct Scanned {
    pub findings: Vec<Finding>,
    pub caveats: Vec<Caveat>,
    /// What was examined, for a verdict with no finding. `None` if nothing was.
    pub outcome: Option<String>,
}

pub(super) fn find(pass: Pass<'_>, symbolizer: &mut Symbolizer) -> Result<Scanned, Error> {
    let (mut scanned, mut total) = (Scanned::default(), Coverage::default());
    let sources = pass.trace.sources.iter().enumerate();
    for (index, source) in sources.filter(|(_, source)| !source.process.modes.scan.is_off()) {
        let (summary, coverage) = follow(pass, index, &mut scanned.caveats)?;
        total.merge(coverage);
        // Once NaN has begun to last, it is all about.
        let lasting = summary.firsts.get(&NanOutcome::Lasted).map_or(LaunchId::MAX, |(first, _)| first.work.id);
        for (&outcome, (outbreak, count)) in summary.firsts.iter().filter(|(_, (first, _))| first.work.id <= lasting) {
            let is_stuck = outcome == NanOutcome::Discarded && summary.skipped_at_end >= MOST_SKIPS;
            let is_serious = outcome == NanOutcome::Lasted || is_stuck;
            let step = if is_serious { step_of(pass, index, outbreak.work.id, symbolizer)? } else { None };
            let mut finding = describe(source, outbreak, outcome, step, symbolizer);
            finding.count = *count;
            if is_stuck {
                let skips = number(summary.skipped_at_end);
                finding.evidence.push(format!(
                    "loss scaling skipped each of the last {skips} steps, so a smaller scale does not cure it"
                ));
            } else if !is_serious {
                finding.summary = passing(outbreak, outcome, &summary, symbolizer);
                finding.may_be_harmless = true;
            }
            finding.reason = finding.evidence.join("; ");
            scanned.findings.push(finding);
        }
    }
    // One rank's NaN comes to all the others.
    let source = |it: &Finding| it.nan.as_ref().filter(|_| !it.may_be_harmless).map(|nan| nan.source);
    let is_second_hand = |it: &Finding| matches!(source(it), Some(NanSource::Collective | NanSource::Unscanned));
    if scanned.findings.iter().any(|it| source(it).is_some() && !is_second_hand(it)) {
        scanned.findings.retain(|it| !is_second_hand(it));
    }
    scanned.outcome = (total.launches > 0).then(|| outcome(total, !scanned.findings.is_empty()));
    Ok(scanned)
}

fn follow(pass: Pass<'_>, index: usize, caveats: &mut Vec<Caveat>) -> Result<(Summary, Coverage), Error> {
    let (source, mut types, mut has_unscanned) = (&pass.trace.sources[index], Types::default(), false);
    let first = pass.read(index, Options::default(), |_, event, _| {
        types.add(event);
        has_unscanned |=
            matches!(event, Event::Launch(it) if it.buffers.is_none() && it.status == Some(0) && !it.captured);
    })?;
    let gaps = &first.gaps;
    let has_holes =
        has_unscanned || gaps.evicted.is_some() || gaps.filter.is_some() || gaps.unseen || gaps.may_lack_anything();
    let (mut tracker, mut coverage) = (Tracker::new(&types, has_holes), Coverage::default());
    pass.read(index, Options { submissions: true, ..Options::with_tensors() }, |model, event, selected| {
        tracker.add(model, event, selected);
        if let (Event::Launch(launch), true) = (event, selected) {
            coverage.add(launch, |buffer| tracker.is_typed(buffer));
        }
    })?;
    let summary = tracker.finish();
    caveats.extend(coverage.unread(gaps).into_iter().map(|reason| Caveat::new(source, reason, false)));
    if coverage.untyped > 0 && !summary.firsts.contains_key(&NanOutcome::Lasted) {
        let launches = counted(coverage.untyped, "launch");
        let reason =
            format!("{launches} wrote only to buffers of no known type, where NaN cannot be told from other bytes");
        caveats.push(Caveat::new(source, reason, false));
    }
    if summary.has_left_out {
        caveats.push(Caveat::new(source, "the flags that narrow the trace leave out a launch that made NaN", false));
    }
    Ok((summary, coverage))
}

fn outcome(coverage: Coverage, has_passing_nan: bool) -> String {
    let nan = if has_passing_nan { "no NaN that lasted" } else { "no NaN" };
    match coverage.checked {
        0 => "the scan could check none of their results for NaN".to_owned(),
        all if all == coverage.launches => format!("the scan found {nan} in their results"),
        some => format!("the scan found {nan} in the results of the {} that it could check", number(some)),
    }
}

fn describe(
    source: &Source,
    outbreak: &Outbreak,
    outcome: NanOutcome,
    step: Option<u64>,
    symbolizer: &mut Symbolizer,
) -> Finding {
    let Outbreak { work, cause, buffer, .. } = outbreak;
    let step = step.map(|step| format!(", step {step}")).unwrap_or_default();
    let (place, name) = (work.place(), work.name(symbolizer));
    let (nan_source, summary) = match cause {
        Cause::Computed | Cause::Filled => (NanSource::Computed, format!("NaN first appears in {place}{step}: {name}")),
        Cause::Stale(..) => (NanSource::Uninitialized, format!("NaN first appears in {place}{step}: {name}")),
        Cause::Host => (NanSource::Host, format!("NaN first comes from the host, in {place}{step}: {name}")),
        Cause::Collective => {
            (NanSource::Collective, format!("NaN first comes from a collective, in {place}{step}: {name}"))
        }
        Cause::Unscanned(_) => (NanSource::Unscanned, format!("NaN is first seen before {place}{step}: {name}")),
    };
    let is_sure = matches!(cause, Cause::Computed | Cause::Filled | Cause::Host) && outbreak.doubt.get().is_none();
    let inf_inputs = outbreak.inf_inputs.iter().map(|input| InfInputFacts {
        buffer: input.buffer.as_ref().map(|it| it.facts()),
        first_written_by: input.sources.iter().filter(|it| it.launch.is_some()).map(|it| it.id).collect(),
    });
    let (buffer, backward, inf_inputs) = (buffer.facts(), work.is_backward(), Vec::from_iter(inf_inputs));
    let earlier = inf_inputs.iter().flat_map(|input| input.first_written_by.iter().rev().copied());
    Finding {
        certain: is_sure && outcome == NanOutcome::Lasted,
        launches: work.launch.iter().map(|it| it.id).chain(earlier).collect(),
        evidence: evidence(source, outbreak, symbolizer),
        suspects: work.launch.iter().map(|it| it.describe(Vec::new(), symbolizer)).collect(),
        site: work.site(symbolizer).filter(|_| work.launch.is_none()),
        nan: Some(NanFacts { source: nan_source, buffer, backward, inf_inputs, outcome }),
        ..Finding::new(Kind::FirstNan, &source.process, work.time_ns, summary)
    }
}

fn evidence(source: &Source, outbreak: &Outbreak, symbolizer: &mut Symbolizer) -> Vec<String> {
    let Outbreak { cause, buffer, inf_inputs, fate, .. } = outbreak;
    let (nan, holder) = (number(buffer.counts.nan.into()), buffer.in_words());
    let hidden = match (&source.process.modes.kernel, source.process.modes.keep) {
        (Some(_), _) => "; record without --kernel to find it",
        (_, Some(_)) => "; record with a larger --keep, or stop the job at its first NaN",
        _ => "",
    };
    let mut lines = Vec::from_iter(match cause {
        Cause::Computed if inf_inputs.is_empty() => {
            Some("its inputs were finite, so look for 0/0, a root or a logarithm of a negative number, or an overflow inside it".to_owned())
        }
        Cause::Computed | Cause::Host => None,
        Cause::Filled => Some("it writes NaN as a constant".to_owned()),
        Cause::Collective => Some("this rank's own inputs held none, so look at the other ranks".to_owned()),
        Cause::Stale(input, writer) => {
            let since = match writer {
                Some(writer) => format!("that may be stale bytes, or the work of {}", writer.title(symbolizer)),
                None => format!("that no scanned launch had written{hidden}"),
            };
            Some(format!("its input, {}, held {} NaN {since}", input.in_words(), number(input.counts.nan.into())))
        }
        Cause::Unscanned(Some(last)) => Some(format!(
            "{holder} held {nan} NaN by then, and none after launch #{last}; what wrote them was not scanned{hidden}"
        )),
        Cause::Unscanned(None) => Some(format!(
            "{holder} held {nan} NaN when it was first scanned; what wrote them is not in the trace{hidden}"
        )),
    });
    for InfInput { buffer, sources } in inf_inputs {
        lines.push(match buffer {
            Some(input) => format!("its input, {}, held {} Inf", input.in_words(), number(input.counts.inf.into())),
            None => "the inputs of its operator held Inf".to_owned(),
        });
        for (at, work) in sources.iter().rev().enumerate() {
            let those = match (at, sources.len()) {
                (_, 1) => "those",
                (0, _) => "some",
                _ => "others",
            };
            lines.push(match work.launch {
                Some(_) => {
                    format!("{those} were first written by {}, whose inputs were finite", work.title(symbolizer))
                }
                None => format!("{those} came from the host, in {}", work.title(symbolizer)),
            });
        }
        lines.extend(sources.is_empty().then(|| format!("no scanned launch is known to have written those{hidden}")));
    }
    let mut effects =
        Vec::from_iter((!matches!(cause, Cause::Unscanned(_))).then(|| format!("it left {nan} NaN in {holder}")));
    effects.extend(
        Some(fate.spread.get()).filter(|&it| it > 0).map(|it| format!("{} passed NaN on", counted(it, "launch"))),
    );
    effects.extend(fate.host_after.get().map(|id| format!("it reached the host {}", after_launch(id))));
    lines.extend((!effects.is_empty()).then(|| effects.join("; ")));
    lines.extend(outbreak.doubt.get().map(|doubt| format!("it may have begun elsewhere: {doubt}")));
    lines
}

/// One line for NaN that did no harm.
fn passing(outbreak: &Outbreak, outcome: NanOutcome, summary: &Summary, symbolizer: &mut Symbolizer) -> String {
    let first = outbreak.work.title(symbolizer);
    match (outcome, &outbreak.cause) {
        (NanOutcome::Discarded, _) if summary.skipped == 0 => {
            format!("the trace ends with NaN in gradients that loss scaling had yet to check; it began in {first}")
        }
        (NanOutcome::Discarded, _) => format!(
            "NaN stayed in gradients that loss scaling threw away, in {} of {}; the first began in {first}",
            number(summary.skipped),
            counted(summary.steps, "step")
        ),
        (NanOutcome::Replaced, _) => {
            format!("launch #{} replaced the NaN that began in {first}", outbreak.fate.replaced_by.get().unwrap_or(0))
        }
        (_, Cause::Stale(..)) => format!(
            "NaN in memory that nothing had written, probably padding, was read by {first}; none of it reached the host"
        ),
        (_, Cause::Unscanned(_)) => format!("nothing computed with the NaN that was first seen before {first}"),
        _ => format!("nothing computed with the NaN that was put there by {first}"),
    }
}
