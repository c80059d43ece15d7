//! The lines above the table. Each says only what the trace shows, and how it is known.

mod answer;
mod caveats;
mod gpu;
mod hints;

use cudatrace_trace::event::Direction;
use cudatrace_trace::text::{Duration, Elapsed, Escaped};

use super::collectives;
use super::names::GroupNames;
use super::schema::{ArrivalSource, Clock, Line, ProcessReport, Report, Step, Topic};
use crate::fmt::{self, counted, kernel_count, mean_time, number, percent, time};
use crate::model::TraceGaps;
use crate::pass::Pass;
pub(super) use gpu::main_gpu;

const LONGEST_MARKER: usize = 68;
/// What is left of 120 columns after a line's heading. A command is cut to fit, but keeps its start.
const LINE_WIDTH: usize = 113;
const SHORTEST_COMMAND: usize = 24;

pub(super) fn lines(report: &Report, pass: Pass<'_>, gaps: &TraceGaps, names: &GroupNames) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut say = |topic, text: String| lines.push(Line { topic, text });
    let active: Vec<&ProcessReport> = report.processes.iter().filter(|process| process.totals.launches > 0).collect();
    let Some((_, main)) = main_process(report) else {
        say(Topic::Trace, nothing(report, pass));
        caveats::say_all(report, gaps, &mut say);
        return lines;
    };
    let whose = if active.len() > 1 { format!(" ({})", main.name()) } else { String::new() };
    let mut on_nccl = report.collectives.iter().flat_map(|it| collectives::lines(it, active.len()));
    // Whatever bounds one rank, all go at the pace of a straggler.
    let arrivals = report.collectives.as_ref().and_then(|it| it.arrivals.as_ref());
    if arrivals.is_some_and(|it| it.has_straggler && it.from == ArrivalSource::GpuDurations) {
        on_nccl.next().into_iter().for_each(|line| say(Topic::Collectives, line));
    }
    say(Topic::Bound, answer::bound(main, &report.causes, pass).replacen(':', &format!("{whose}:"), 1));
    say(Topic::Trace, overview(report, main, active.len()));
    on_nccl.for_each(|line| say(Topic::Collectives, line));
    if active.len() > 1 {
        say(Topic::Ranks, comparison(&active));
        let name = main.name();
        say(
            Topic::Ranks,
            format!("The other lines are of {name} alone (--rank or --pid picks another); the table sums all."),
        );
    }
    let selection = pass.selection;
    let has_start = selection.since_ns.is_none() && selection.range.is_none() && !gaps.has_evicted();
    match &main.step {
        Some(step) => say_step(step, main, has_start, &mut say),
        None => say(Topic::Step, no_step(has_start)),
    }
    gpu::say_use(main, &mut say);
    if let Some(step) = &main.step {
        say(Topic::Host, calls_of_a_step(step));
    }
    say(Topic::Host, all_calls(main, selection.narrows_events()));
    answer::doubts(main).into_iter().for_each(|doubt| say(Topic::Note, doubt));
    caveats::say_all(report, gaps, &mut say);
    hints::all(report, main, pass, names).into_iter().for_each(|hint| say(Topic::Note, hint));
    lines
}

/// The process that the verdict is about, and its index: the first of those with most launches.
pub(super) fn main_process(report: &Report) -> Option<(usize, &ProcessReport)> {
    let processes = report.processes.iter().enumerate().rev();
    let active = processes.filter(|(_, process)| process.totals.launches > 0);
    active.max_by_key(|(_, process)| process.totals.launches)
}

fn nothing(report: &Report, pass: Pass<'_>) -> String {
    if let Some(flags) = report.narrowing.as_ref().filter(|_| pass.selection.narrows_events()) {
        format!("No launch matches {flags}.")
    } else if report.processes.is_empty() {
        "The trace is empty.".into()
    } else {
        "No kernel launch was recorded.".into()
    }
}

fn overview(report: &Report, main: &ProcessReport, processes: usize) -> String {
    let totals = report.totals;
    let kernels = kernel_count(report.kernels.len(), caveats::compilations(report).len());
    let under = report.narrowing.as_ref().map(|flags| format!("Under {flags}: ")).unwrap_or_default();
    let mut text = format!("{under}{} of {kernels}", counted(totals.launches, "launch"));
    let extras = [
        (totals.failed, format!("{} failed", number(totals.failed))),
        (totals.graph_launches, counted(totals.graph_launches, "graph replay")),
        (totals.captures, format!("{} left out", counted(totals.captures, "capture"))),
    ];
    let extras: Vec<&str> = extras.iter().filter(|it| it.0 > 0).map(|it| it.1.as_str()).collect();
    if !extras.is_empty() {
        text += &format!(" ({})", extras.join(", "));
    }
    if processes > 1 {
        return text + &format!(" in {}.", counted(processes as u64, "process"));
    }
    text += &format!(" over {}, in {}", Duration(main.span_ns), main.name());
    let program = fmt::program(&main.argv);
    // A script's folder would crowd out its name.
    let shorten = |word: &String| match word.rsplit_once('/') {
        Some((_, name)) if word.starts_with('/') && !name.is_empty() => format!("…/{name}"),
        _ => word.clone(),
    };
    let words = program.map(str::to_owned).into_iter().chain(main.argv.iter().skip(1).map(shorten));
    let command = words.collect::<Vec<_>>().join(" ");
    let room = LINE_WIDTH.saturating_sub(fmt::width(&text) + ": …".len()).max(SHORTEST_COMMAND);
    match fmt::head(&command, room) {
        "" => text + ".",
        whole if whole == command => format!("{text}: {}", Escaped(whole)),
        start => format!("{text}: {}…", Escaped(start.trim_end_matches([' ', '…']))),
    }
}

/// `from 1 ms (rank 0) to 2 ms (rank 3)`, if two processes have the figure.
fn extremes(
    processes: &[&ProcessReport],
    figure: impl Fn(&ProcessReport) -> Option<f64>,
    show: impl Fn(f64) -> String,
) -> Option<String> {
    let mut known: Vec<_> = processes.iter().filter_map(|&it| Some((figure(it)?, it))).collect();
    known.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [(low, least), .., (high, most)] = known[..] else {
        return None;
    };
    Some(match (show(low), show(high)) {
        (low, high) if low == high && known.len() == processes.len() => format!("{low} in each"),
        (low, high) => format!("from {low} ({}) to {high} ({})", least.name(), most.name()),
    })
}

fn comparison(processes: &[&ProcessReport]) -> String {
    let launches = extremes(processes, |it| Some(it.totals.launches as f64), |it| number(it as u64));
    let step = extremes(processes, |it| Some(it.step.as_ref()?.time.median_ns), |it| time(it).to_string());
    let busy = extremes(
        processes,
        |it| gpu::main_gpu(it).filter(|gpu| !gpu.is_patchy).map(|gpu| gpu.share(gpu.busy_ns)),
        percent,
    );
    let parts = [("Launches", launches), ("median step", step), ("GPU busy", busy)];
    let parts = parts.into_iter().filter_map(|(what, range)| Some(format!("{what} {}", range?)));
    parts.collect::<Vec<_>>().join("; ") + "."
}

/// `has_start` says that nothing has left out the beginning of the run.
fn no_step(has_start: bool) -> String {
    let caution = if has_start { ", so the figures include start-up; --since or --range leaves that out" } else { "" };
    format!("None found{caution}.")
}

fn say_step(step: &Step, process: &ProcessReport, has_start: bool, say: &mut impl FnMut(Topic, String)) {
    let clock = match step.clock {
        Clock::Gpu => "",
        Clock::Host => " on the host",
    };
    let (median, least, most) = (time(step.time.median_ns), step.time.min_ns, step.time.max_ns);
    let about = if step.time.median_exact { "" } else { "~" };
    let length = match step.repeats {
        2 => format!("the first took {median}"),
        _ => format!("median {about}{median} ({} to {})", Duration(least), Duration(most)),
    };
    let text = format!(
        "{}{}{}, repeated {} times: {length}{clock}.",
        if step.marker.is_some() { "About " } else { "" },
        counted(step.launches, "launch"),
        if step.all_threads { "" } else { " by some of the threads" },
        number(step.repeats),
    );
    say(Topic::Step, text);
    if let Some(marker) = &step.marker {
        say(
            Topic::Step,
            format!("The kernels vary, so steps are cut at each {}.", fmt::clipped(marker, LONGEST_MARKER)),
        );
    }
    let mut outside = Vec::new();
    if step.startup_launches > 0 {
        let launches = counted(step.startup_launches, "launch");
        let what = if has_start { "Start-up" } else { "Before the first" };
        outside.push(format!("{what}: {launches}, until {}.", Elapsed(step.start_ns)));
    }
    let ran = process.totals.launches - process.totals.failed;
    let others = ran - step.startup_launches - step.covered;
    if others >= step.launches.max(ran / 100) {
        outside.push(format!("In no step: {} after that.", counted(others, "launch")));
    }
    if !outside.is_empty() {
        say(Topic::Step, outside.join(" "));
    }
}

fn calls_of_a_step(step: &Step) -> String {
    let per_step = |count: u64, noun: &str| match count as f64 / step.repeats as f64 {
        mean if (mean - mean.round()).abs() < 0.05 && (mean > 0.5 || count == 0) => counted(mean.round() as u64, noun),
        mean if mean < 0.1 => format!("under 0.1 {noun}s"),
        mean => format!("{mean:.1} {noun}s"),
    };
    format!(
        "A step has {} ({} in all) and {}.",
        per_step(step.calls.count, "launch call"),
        mean_time(step.calls.host_ns, step.repeats),
        per_step(step.waits, "blocking wait"),
    )
}

fn all_calls(process: &ProcessReport, is_narrowed: bool) -> String {
    let calls = [(process.launch_calls, "launch call"), (process.waits, "wait"), (process.loads, "load")];
    let mut parts: Vec<String> = calls
        .into_iter()
        .filter(|(calls, _)| calls.count > 0)
        .map(|(calls, noun)| format!("{} in {}", Duration(calls.host_ns), counted(calls.count, noun)))
        .collect();
    let copies = || process.copies.iter().filter(|sum| sum.direction != Direction::Memset);
    if copies().next().is_some() {
        parts.push(format!(
            "{} in {}",
            Duration(copies().map(|sum| sum.calls.host_ns).fold(0, u64::saturating_add)),
            counted(copies().map(|sum| sum.calls.count).sum(), "copy"),
        ));
    }
    if parts.is_empty() {
        return "The trace has no call's duration.".into();
    }
    format!("{}: {}.", if is_narrowed { "Selected" } else { "Whole trace" }, parts.join(", "))
}
