//! What the figures leave out, or must not be taken for.

use cudatrace_trace::event::LossKind;
use cudatrace_trace::text::Escaped;

use crate::fmt::{counted, number};
use crate::model::{State, TraceGaps};
use crate::report::groups::{NO_RANGE, NO_STACK};
use crate::report::schema::{By, ProcessReport, Report, Topic};

pub(super) fn say_all(report: &Report, gaps: &TraceGaps, say: &mut impl FnMut(Topic, String)) {
    let notes = [
        untimed(report, gaps),
        from_events(report),
        captures(report),
        in_state(report, State::Running, "Still running, so this is only the trace so far"),
        in_state(report, State::Unfinished, "No clean exit is recorded (killed, crashed or left by _exit or exec)"),
        losses(gaps),
        filtered(gaps),
        unreadable(gaps),
        approximate(report),
        ungrouped(report),
    ];
    for note in notes.into_iter().flatten() {
        say(Topic::Note, note);
    }
}

fn untimed(report: &Report, gaps: &TraceGaps) -> Option<String> {
    let totals = report.totals;
    let missing = totals.launches - totals.failed - totals.timed;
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
    Some(format!(
        "{which} are from events, not CUPTI. These typically read 3 to 6 us long, which inflates \
         short kernels and the busy share."
    ))
}

fn captures(report: &Report) -> Option<String> {
    let captures = report.totals.captures;
    (captures > 0).then(|| {
        format!(
            "Not counted as launches: {} into graphs. A captured kernel counts each time that its graph is replayed.",
            counted(captures, "capture")
        )
    })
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
    let mut losses = gaps.losses().filter(|loss| loss.kind != LossKind::GpuTimes);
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
    let of_rows = report.rows().iter().filter_map(|row| row.gpu);
    let of_steps = report.processes.iter().filter_map(|it| Some(it.step.as_ref()?.time));
    let any = of_rows.chain(of_steps).any(|spread| !spread.median_exact);
    any.then(|| "Medians of very many values (marked ~ in text) are within 0.1%, not exact.".into())
}

fn ungrouped(report: &Report) -> Option<String> {
    let advice = match (report.by, report.rows()) {
        (By::Line, [only]) if only.label.text == NO_STACK => {
            "These launches have no call stacks; `cudatrace record --stacks` records them."
        }
        (By::Range, [only]) if only.label.text == NO_RANGE => {
            "No launch is inside a range; mark some with NVTX, such as by torch.cuda.nvtx.range."
        }
        _ => return None,
    };
    Some(advice.into())
}
