//! The first line, which says what holds the job back, and the notes that qualify it.

use cudatrace_trace::settings::Timing;

use super::gpu::main_gpu;
use crate::fmt::{listed, mean_time, percent};
use crate::pass::Pass;
use crate::report::schema::{Bound, Cause, GpuUse, ProcessReport};

const STEPS_TO_TRUST: u64 = 5;
const MOST_OF_THE_TIME: f64 = 0.5;
/// Less than this share of the time changes no figure by much.
const NOTABLE_COST: f64 = 0.05;

pub(super) fn bound(process: &ProcessReport, causes: &[Cause], pass: Pass<'_>) -> String {
    let Some(gpu) = main_gpu(process) else {
        // A host that waits for the GPU in every step, and yet spends most of it elsewhere, is not running ahead.
        let keeps_pace = process.step.as_ref().is_some_and(|step| step.waits + 1 >= step.repeats);
        if let Some(first) = causes.first().filter(|first| keeps_pace && first.share >= MOST_OF_THE_TIME) {
            return format!("Likely held up by the host: the first cause takes {} of its time.", percent(first.share));
        }
        let source = pass.trace.sources.iter().find(|it| it.process.key == process.process);
        let timing = source.map_or(Timing::Off, |source| source.process.modes.timing);
        return if timing == Timing::Sampled {
            "Unknown: samples give each kernel's time and not the GPU's gaps, which --timing takes.".into()
        } else if timing != Timing::Off || process.totals.timed > 0 {
            "Unknown: timing was on, but these launches have no GPU time.".into()
        } else {
            "Unknown without GPU times, which `cudatrace record --timing -- CMD` takes.".into()
        };
    };
    let (busy, launching) =
        (percent(gpu.own_share(gpu.working_ns())), percent(gpu.own_share(gpu.own_idle().launching_ns)));
    let time = if graphs_cost_much(gpu) { "the time that is not timing's own cost" } else { "the time" };
    let work = if gpu.copying_ns > 0 { "kernels and copies" } else { "kernels" };
    let parts = gpu.causes.iter().enumerate().map(|(at, &cause)| {
        let (ns, what) = part(gpu, cause);
        let of = if at == 0 { format!("of {time} goes ") } else { String::new() };
        format!("{} {of}to {what}", percent(gpu.own_share(ns)))
    });
    let parts = listed(&Vec::from_iter(parts));
    match gpu.bound {
        Bound::Unknown => "Unknown: too few launches, or too many of them untimed or left out.".into(),
        Bound::Gpu if graphs_cost_much(gpu) => format!("Likely GPU-bound: {work} fill {busy} of {time}."),
        Bound::Gpu => format!("GPU-bound: {work} fill {busy} of {time}."),
        Bound::Launch => format!("Launch-bound: {parts}."),
        Bound::Host => format!("Held up by the host: {parts}."),
        Bound::Copy => format!("Copy-bound: {parts}."),
        Bound::Queue => format!("Not held up by launching: {parts}."),
        Bound::LaunchOrTiming => format!(
            "Perhaps launch-bound: {launching} of {time} goes to short waits for a launch, but tracing could have \
             tipped it."
        ),
        Bound::Mixed if gpu.causes.len() > 1 => format!("More than one cause: {parts}."),
        Bound::Mixed => format!("No one limit stands out: {work} fill {busy} of {time}, and no kind of gap a quarter."),
    }
}

fn part(gpu: &GpuUse, cause: Bound) -> (u64, &'static str) {
    let idle = gpu.own_idle();
    match cause {
        Bound::Host => (idle.paused_ns, "host pauses of 1 ms or more"),
        Bound::Queue => (idle.queued_ns, "gaps with the next launch already queued"),
        Bound::Copy => (gpu.copying_ns, "copies with no kernel running"),
        _ => (idle.launching_ns, "short waits for a launch"),
    }
}

fn graphs_cost_much(gpu: &GpuUse) -> bool {
    gpu.share(gpu.in_graphs.total_ns()) >= NOTABLE_COST
}

/// What could change the answer: too few steps, gaps of unknown cause, and what tracing itself cost.
pub(super) fn doubts(process: &ProcessReport) -> Vec<String> {
    let Some(gpu) = main_gpu(process).filter(|gpu| gpu.bound != Bound::Unknown) else { return Vec::new() };
    let mut notes = Vec::new();
    if process.step.as_ref().is_some_and(|step| step.repeats < STEPS_TO_TRUST) {
        notes.push("So few steps may still be warming up.".into());
    }
    if gpu.bound == Bound::Queue {
        notes.push(
            "The trace does not show why; copies with no GPU time, waits for other streams and other processes look alike."
                .into(),
        );
    }
    if graphs_cost_much(gpu) {
        notes.push(format!(
            "Timing slows graph replays ({} a call here) by up to {} of the time; Bound leaves that out.",
            mean_time(gpu.graph_calls.host_ns, gpu.graph_calls.count),
            percent(gpu.share(gpu.in_graphs.total_ns())),
        ));
    }
    let in_calls = gpu.share(gpu.cost_in_calls_ns().min(gpu.own_idle().launching_ns));
    if in_calls >= NOTABLE_COST || gpu.bound == Bound::LaunchOrTiming {
        notes.push(format!(
            "Tracing typically adds {} a launch (not measured here), or {} of the time; record with no flags to compare.",
            mean_time(gpu.cost_in_calls_ns(), gpu.calls.count),
            percent(in_calls),
        ));
    }
    notes
}
