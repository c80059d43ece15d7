//! Puts the processes' figures together, and says what they amount to.

use std::collections::BTreeMap;

use cudatrace_trace::event::{CommandEnd, LossKind, Process};
use cudatrace_trace::read::{Selection, Source, Trace};
use cudatrace_trace::text::Escaped;

use super::busiest::Busiest;
use super::monitor::Monitor;
use super::schema::{Frame, ProcessRow, Ranking};
use crate::fmt::{counted, narrowing, process_name};
use crate::model::{State, TraceGaps};

pub fn of(trace: &Trace, selection: &Selection, monitors: &[Monitor], busiest: &mut Busiest, why: &str) -> Frame {
    let pairs = || trace.sources.iter().zip(monitors);
    let mut processes = Vec::from_iter(pairs().map(|(source, monitor)| monitor.row(source, busiest)));
    let notes = notes(trace, selection, pairs().zip(&processes));
    processes.sort_by_key(|row| {
        let process = &row.owner.0;
        let trouble = row.trouble.as_ref().map(|it| (it.kind, process.start_unix_ns.saturating_add(it.time_ns)));
        (trouble.is_none(), trouble, row.state != State::Running, process.rank.is_none(), process.rank, process.pid)
    });
    let running = || processes.iter().filter(|row| row.state == State::Running);
    let is_live = running().next().is_some();
    // Each host may have a command of its own, and one that ended well says nothing of the others.
    let ends = monitors.iter().filter_map(|monitor| monitor.model.command_end);
    let command = ends.min_by_key(|end| (end.is_success(), end.unix_ns)).filter(|end| !is_live || !end.is_success());
    let is_in_trouble = processes.iter().any(|row| row.trouble.is_some()) || command.is_some_and(|it| !it.is_success());
    let stepping = processes.iter().filter(|row| !is_live || row.state == State::Running);
    let mut steps = Vec::from_iter(stepping.filter_map(|row| row.step));
    steps.sort_unstable();
    let launches = processes.iter().map(|row| row.launches).sum();
    let (kernels, operators) = busiest.tables();
    Frame {
        summary: summary(&processes, launches, command, is_live),
        why_command: is_in_trouble.then(|| why.to_owned()),
        command,
        notes,
        missing_ranks: trace.missing_ranks.clone(),
        window_ns: busiest.window.length_ns(),
        launches,
        launches_per_second: running().filter_map(|row| row.launches_per_second).reduce(|sum, rate| sum + rate),
        step: steps.get(steps.len() / 2).copied(),
        ranked_by: if kernels.iter().any(|row| row.timed > 0) { Ranking::GpuTime } else { Ranking::Launches },
        processes,
        kernels,
        operators,
    }
}

fn summary(processes: &[ProcessRow], launches: u64, command: Option<CommandEnd>, is_live: bool) -> String {
    let mut troubled = processes.iter().filter_map(|row| Some((&row.owner.0, row.trouble.as_ref()?)));
    let ending = command.map(|end| format!("the command {end}"));
    let Some((process, first)) = troubled.next() else {
        let absent = if is_live { "GPU fault, failed launch or stall so far" } else { "GPU fault or failed launch" };
        let seen = format!("no {absent} in {}", counted(launches, "launch"));
        return match ending {
            Some(ending) => format!("{ending}; {seen}; results and collectives are not examined"),
            None if is_live => format!("{seen}; results and collectives are not examined"),
            None => format!("{seen}; the exit code, results and collectives are not examined"),
        };
    };
    let mut summary = format!("{}: {}", name(process), first.summary);
    if let others @ 1.. = troubled.count() as u64 {
        summary += &format!("; {} in trouble", counted(others, "more process"));
    }
    summary.extend(ending.map(|ending| format!("; {ending}")));
    summary
}

fn name(process: &Process) -> String {
    process_name(process.rank, process.pid)
}

/// What holds for many processes is said once.
fn notes<'a>(
    trace: &Trace,
    selection: &Selection,
    all: impl Iterator<Item = ((&'a Source, &'a Monitor), &'a ProcessRow)>,
) -> Vec<String> {
    let mut shared = BTreeMap::<&str, (String, u64)>::new();
    for ((source, monitor), row) in all {
        let gaps = &monitor.model.gaps;
        let is_open_ended =
            !source.is_recording() && monitor.model.state() == State::Unfinished && monitor.model.command_end.is_none();
        let failed = monitor.failures.launch.as_ref().filter(|&it| Some(it) != row.trouble.as_ref());
        let failed = failed.filter(|_| !monitor.model.has_faulted()).map(|it| &*it.summary);
        let lost = gaps.losses.iter().find(|it| matches!(it.kind, LossKind::Unrecorded | LossKind::Damaged));
        let own = [
            (failed.is_some(), "had a launch fail", failed),
            (monitor.problem.is_some(), "is no longer read", monitor.problem.as_deref()),
            (monitor.failures.survived.is_some(), "went on after an error", monitor.failures.survived.as_deref()),
            (
                gaps.may_lack_anything(),
                "lacks launches or calls, so a stall or an error may not show",
                lost.map(|it| &*it.reason),
            ),
            (gaps.filter.is_some(), "was recorded with --kernel, so other kernels and a stall do not show", None),
            (monitor.has_missed(), "had launches and calls dropped by --keep before they were read", None),
            (gaps.unseen, "runs kernels that the host cannot see, which are not counted", None),
            (is_open_ended, "is read from a log, which does not show whether it still runs", None),
        ];
        for (_, what, detail) in own.into_iter().filter(|it| it.0) {
            let detail = detail.map(|detail| format!(": {}", Escaped(detail))).unwrap_or_default();
            shared.entry(what).or_insert_with(|| (format!("{} {what}{detail}", name(&source.process)), 0)).1 += 1;
        }
    }
    let mut notes = Vec::from_iter(TraceGaps::new(trace).missing_ranks_text());
    notes.extend(
        trace.unreadable.first().map(|error| with_others(format!("left out {error}"), trace.unreadable.len() as u64)),
    );
    notes.extend(shared.into_values().map(|(first, count)| with_others(first, count)));
    notes.extend(narrowing(selection).map(|flags| format!("only what {flags} keeps is counted")));
    notes
}

fn with_others(first: String, count: u64) -> String {
    if count > 1 { format!("{first}; likewise {}", counted(count - 1, "other")) } else { first }
}
