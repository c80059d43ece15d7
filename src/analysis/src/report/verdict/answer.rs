//! The first line, which says what holds the job back, and the note on what tracing itself cost.

use cudatrace_trace::settings::Timing;

use super::gpu::main_gpu;
use crate::fmt::{listed, mean_time, percent};
use crate::pass::Pass;
use crate::report::schema::{Bound, GpuUse, ProcessReport};

const STEPS_TO_TRUST: u64 = 5;
/// Less than this share of the time changes no figure by much.
const NOTABLE_COST: f64 = 0.05;

pub(super) fn bound(process: &ProcessReport, pass: Pass<'_>) -> String {
    let Some(gpu) = main_gpu(process) else {
        let source = pass.trace.sources.iter().find(|it| it.process.key == process.process);
        let was_on = source.is_some_and(|source| source.process.modes.timing != Timing::Off);
        return if was_on || process.totals.timed > 0 {
            "Unknown: timing was on, but these launches have no GPU time.".into()
        } else {
            "Unknown without GPU times, which `cudatrace record --timing -- CMD` takes.".into()
        };
    };
    let (busy, launching) = (percent(gpu.own_share(gpu.busy_ns)), percent(gpu.own_share(gpu.own_idle().launching_ns)));
    let time = if graphs_cost_much(gpu) { "the time that is not timing's own cost" } else { "the time" };
    let waits = listed(&Vec::from_iter(gpu.causes.iter().map(|&cause| wait(gpu, cause))));
    let idle = format!(
        "the GPU spends {waits}{}",
        if graphs_cost_much(gpu) { ", with timing's own cost left out" } else { "" }
    );
    let mut text = match gpu.bound {
        Bound::Unknown => return "Unknown: too few launches, or too many of them untimed or left out.".into(),
        Bound::Gpu if graphs_cost_much(gpu) => format!("Likely GPU-bound: kernels fill {busy} of {time}."),
        Bound::Gpu => format!("GPU-bound: kernels fill {busy} of {time}."),
        Bound::Launch => format!("Launch-bound: {idle}."),
        Bound::Host => format!("Held up by the host: {idle}."),
        Bound::Queue => format!(
            "Not held up by launching: {idle}. The trace does not show why; copies, waits for other streams, \
             other processes and the GPU's own gap between kernels all look like this."
        ),
        Bound::LaunchOrTiming => format!(
            "Perhaps launch-bound: the GPU waits {launching} of {time} in short gaps for the next launch, but \
             tracing could have caused enough of that to tip it."
        ),
        Bound::Mixed if gpu.causes.len() > 1 => format!("More than one cause: {idle}."),
        Bound::Mixed => {
            format!("No one limit stands out: kernels fill {busy} of {time}, and no kind of gap a quarter.")
        }
    };
    if process.step.as_ref().is_some_and(|step| step.repeats < STEPS_TO_TRUST) {
        text += " So few steps may still be warming up.";
    }
    text
}

fn wait(gpu: &GpuUse, cause: Bound) -> String {
    let idle = gpu.own_idle();
    let (ns, how) = match cause {
        Bound::Host => (idle.paused_ns, "waiting out the host's pauses of 1 ms or more"),
        Bound::Queue => (idle.queued_ns, "idle with the next launch already queued"),
        _ => (idle.launching_ns, "in short waits for the next launch"),
    };
    format!("{} of the time {how}", percent(gpu.own_share(ns)))
}

fn graphs_cost_much(gpu: &GpuUse) -> bool {
    gpu.share(gpu.in_graphs.total_ns()) >= NOTABLE_COST
}

/// `None` where tracing cost too little to change the answer.
pub(super) fn own_cost(process: &ProcessReport) -> Option<String> {
    let gpu = main_gpu(process).filter(|gpu| gpu.bound != Bound::Unknown)?;
    let mut parts = Vec::new();
    if graphs_cost_much(gpu) {
        parts.push(format!(
            "Timing slows graph replays, whose calls took {} on average here. Up to {} of the time is the GPU \
             waiting for that, which Bound leaves out and the other lines include.",
            mean_time(gpu.graph_calls.host_ns, gpu.graph_calls.count),
            percent(gpu.share(gpu.in_graphs.total_ns())),
        ));
    }
    let in_calls = gpu.share(gpu.cost_in_calls_ns().min(gpu.own_idle().launching_ns));
    if in_calls >= NOTABLE_COST || gpu.bound == Bound::LaunchOrTiming {
        parts.push(format!(
            "Tracing in these modes typically adds {} a launch call (not measured here), which could be {} of the \
             time; calls here took {} on average.",
            mean_time(gpu.cost_in_calls_ns(), gpu.calls.count),
            percent(in_calls),
            mean_time(gpu.calls.host_ns, gpu.calls.count),
        ));
    }
    (!parts.is_empty()).then(|| parts.join(" ") + " Record with no flags for the step's own time.")
}
