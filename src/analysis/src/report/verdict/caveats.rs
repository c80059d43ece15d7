//! What the figures leave out, or must not be taken for.

use std::collections::BTreeMap;

use cudatrace_trace::event::LossKind;
use cudatrace_trace::names::stable_symbol;
use cudatrace_trace::text::Escaped;

use crate::fmt::{counted, number, percent};
use crate::model::{State, TraceGaps, is_collective};
use crate::report::schema::{ProcessReport, Report, Row, Topic};

/// A few kernels of one name are usual: one for each alignment, or each source file.
const MANY_COMPILATIONS: usize = 5;
const NOTABLE_COLLECTIVES: f64 = 0.2;

pub(super) fn say_all(report: &Report, gaps: &TraceGaps, say: &mut impl FnMut(Topic, String)) {
    let notes = [
        faulted(report),
        gaps.missing_ranks_text().map(|text| format!("The job is not whole, since {text}.")),
        sampled(report),
        untimed(report, gaps),
        from_events(report),
        collectives(report),
        recompiled(report),
        in_state(report, State::Running, "Still running, so this is only the trace so far"),
        in_state(report, State::Unfinished, "No clean exit (killed, crashed, _exit or exec)"),
        losses(gaps),
        filtered(gaps),
        unreadable(gaps),
        approximate(report),
    ];
    for note in notes.into_iter().flatten() {
        say(Topic::Note, note);
    }
}

fn sampled(report: &Report) -> Option<String> {
    let (timed, all) = (number(report.totals.timed), counted(report.totals.launches, "launch"));
    let text =
        format!("Totals, means and shares are estimates from {timed} of {all}; the other times are the samples'.");
    (report.is_sampled && report.totals.timed > 0).then_some(text)
}

fn untimed(report: &Report, gaps: &TraceGaps) -> Option<String> {
    let totals = report.totals;
    let estimated: u64 = report.kernels.iter().map(|row| row.estimated).sum();
    let missing = totals.launches - totals.failed - totals.timed - estimated;
    let reason = gaps.losses().find(|loss| loss.kind == LossKind::GpuTimes);
    let reason = reason.map(|loss| format!(" The trace says: {}.", Escaped(&loss.reason)));
    (missing > 0 && (totals.timed > 0 || reason.is_some())).then(|| {
        format!(
            "No GPU time for {} of {}, so totals are too low by their time.{}",
            number(missing),
            counted(totals.launches - totals.failed, "launch"),
            reason.unwrap_or_default()
        )
    })
}

fn from_events(report: &Report) -> Option<String> {
    let which = match report.totals.timed_by_events {
        0 => return None,
        all if all == report.totals.timed => "GPU times".to_owned(),
        some => format!("{} of the GPU times", number(some)),
    };
    Some(match report.is_sampled {
        true => format!("{which} are from events, and can inflate a kernel of under 4 us by up to about 3 us."),
        false => format!(
            "{which} are from events, which read 2 to 15 us long and so inflate short kernels and the busy share."
        ),
    })
}

/// By name, the rows of the kernels that have it. `diff` counts names alike.
pub(super) fn compilations(report: &Report) -> BTreeMap<Option<String>, Vec<&Row>> {
    let mut rows = BTreeMap::<_, Vec<&Row>>::new();
    for row in &report.kernels {
        rows.entry(row.symbol.as_deref().map(stable_symbol)).or_default().push(row);
    }
    rows
}

fn recompiled(report: &Report) -> Option<String> {
    let named = compilations(report).into_iter().filter(|(symbol, _)| symbol.is_some());
    let rows = named.map(|(_, rows)| rows).max_by_key(Vec::len).filter(|rows| rows.len() >= MANY_COMPILATIONS)?;
    Some(format!(
        "{} kernels have the name {}: a just-in-time compiler makes one for each constant and configuration.",
        number(rows.len() as u64),
        Escaped(&rows[0].label.text),
    ))
}

fn collectives(report: &Report) -> Option<String> {
    let rows = report.kernels.iter().filter(|row| is_collective(&row.label.text));
    let share: f64 = rows.filter_map(|row| row.share).sum();
    (share >= NOTABLE_COLLECTIVES).then(|| {
        format!(
            "NCCL's kernels take {} of the GPU time, and count as busy while they wait for other ranks.",
            percent(share)
        )
    })
}

fn faulted(report: &Report) -> Option<String> {
    let process = report.processes.iter().find(|process| process.has_faulted)?;
    Some(format!("The GPU faulted in {}; `cudatrace why` looks into it.", process.name()))
}

fn in_state(report: &Report, state: State, what: &str) -> Option<String> {
    let found: Vec<&ProcessReport> = report.processes.iter().filter(|it| it.state == state).collect();
    let stuck = found.iter().find(|process| process.stuck_in.is_some());
    let first = stuck.or(found.first())?;
    let mut text = format!("{what}: {}", first.name());
    if let Some(api) = &first.stuck_in {
        text += &format!(", last seen inside {}", Escaped(api));
    }
    if found.len() > 1 {
        text += &format!(", and {} more", found.len() - 1);
    }
    Some(text + ".")
}

fn losses(gaps: &TraceGaps) -> Option<String> {
    let mut losses =
        gaps.losses().filter(|loss| !matches!(loss.kind, LossKind::GpuTimes | LossKind::Ops | LossKind::Scan));
    let reason = match losses.next() {
        Some(first) => &first.reason,
        None if gaps.any(|gaps| gaps.skips_ids) => "ids are missing, as in a log that was cut down",
        None => return None,
    };
    let more = match losses.count() {
        0 => String::new(),
        more => format!(" (and {})", counted(more as u64, "other loss")),
    };
    Some(format!("The trace lacks some launches: {}{more}.", Escaped(reason)))
}

fn filtered(gaps: &TraceGaps) -> Option<String> {
    let filter = gaps.filters().into_iter().flatten().next()?;
    Some(format!("Only kernels that match \"{}\" were recorded.", Escaped(filter)))
}

fn unreadable(gaps: &TraceGaps) -> Option<String> {
    let files = gaps.unreadable_files as u64;
    (files > 0).then(|| format!("Left out: {} of the recording.", counted(files, "unreadable file")))
}

fn approximate(report: &Report) -> Option<String> {
    let of_rows = report.rows().iter().filter(|row| row.timed > 0).filter_map(|row| row.gpu);
    let of_steps = report.processes.iter().filter_map(|it| Some(it.step.as_ref()?.time));
    let any = of_rows.chain(of_steps).any(|spread| !spread.median_exact);
    any.then(|| "Medians of very many values (marked ~ in text) are within 0.1%, not exact.".into())
}
