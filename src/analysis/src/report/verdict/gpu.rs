//! The verdict on how the GPU's time was used, and on what holds the job back.

use cudatrace_trace::settings::Timing;
use cudatrace_trace::text::{Duration, Elapsed, Escaped};

use crate::fmt::{counted, mean_time, percent};
use crate::pass::Pass;
use crate::report::schema::{Bound, Gap, GpuUse, ProcessReport, Topic};

const CALLS_NAMED: usize = 2;
const STEPS_TO_TRUST: u64 = 5;

/// The device that the detailed lines are about.
pub fn main_gpu(process: &ProcessReport) -> Option<&GpuUse> {
    process.gpus.iter().rev().max_by_key(|gpu| gpu.busy_ns)
}

pub(super) fn say_use(process: &ProcessReport, say: &mut impl FnMut(Topic, String)) {
    let Some(gpu) = main_gpu(process) else { return };
    let part = |ns| percent(gpu.share(ns));
    let when = match process.step {
        Some(_) => "during the steps",
        None => "from its first kernel to its last",
    };
    let model = gpu.model.as_deref().map(|model| format!(" ({})", Escaped(model)));
    let device = format!("Device {}{}", gpu.device, model.unwrap_or_default());
    let (busy, whole) = (Duration(gpu.busy_ns), Duration(gpu.known_ns() + gpu.unknown_ns));
    if gpu.is_patchy {
        return say(
            Topic::Gpu,
            format!(
                "{device} ran these kernels for {busy} of {whole} {when}. Launches that are untimed \
                 or left out fall in the rest, so how much of it was idle is not known."
            ),
        );
    }
    let mut text = format!(
        "{device} ran kernels {} of the time {when} ({busy} of {}). Copies and memsets do not count as busy.",
        part(gpu.busy_ns),
        Duration(gpu.known_ns()),
    );
    if gpu.unknown_ns > 0 {
        let unknown = Duration(gpu.unknown_ns);
        text += &format!(" Not counted: {unknown} around launches that are untimed or left out.");
    }
    let others = process.gpus.iter().filter(|other| other.device != gpu.device && !other.is_patchy);
    let others: Vec<String> =
        others.map(|other| format!("device {} {}", other.device, percent(other.share(other.busy_ns)))).collect();
    if !others.is_empty() {
        text += &format!(" Others: {}.", others.join(", "));
    }
    say(Topic::Gpu, text);
    let Some(gap) = &gpu.longest_gap else { return };
    say(
        Topic::Idle,
        format!(
            "{} before the next launch was queued ({} in gaps of 1 ms or more), and {} with it already queued.",
            part(gpu.idle_launching_ns + gpu.idle_paused_ns),
            part(gpu.idle_paused_ns),
            part(gpu.idle_queued_ns),
        ),
    );
    say(Topic::Gap, longest_gap(gap, process));
}

fn longest_gap(gap: &Gap, process: &ProcessReport) -> String {
    let mut text = format!(
        "The longest was {} at {}, before #{} {}{}.",
        Duration(gap.length_ns),
        Elapsed(gap.start_ns),
        gap.next_id,
        Escaped(&gap.next_kernel),
        if gap.queued { ", which was already queued" } else { "" },
    );
    let Some(calls) = &gap.host else {
        return text + " The host's calls in it were too many to keep.";
    };
    let notable = calls.iter().filter(|share| share.calls.host_ns >= gap.length_ns / 20);
    let mut parts: Vec<String> = notable
        .take(CALLS_NAMED)
        .map(|share| {
            let mut part = format!("{} in {}", Duration(share.calls.host_ns), Escaped(&share.api));
            if share.calls.count > 1 {
                part += &format!(" ({})", counted(share.calls.count, "call"));
            }
            part
        })
        .collect();
    let in_calls = calls.iter().map(|share| share.calls.host_ns).fold(0, u64::saturating_add);
    let rest = gap.length_ns.saturating_sub(in_calls);
    if rest >= gap.length_ns / 20 {
        // Quick launch calls are too many to keep. A long gap with no queue holds none, unless they
        // went to another device or into a graph.
        let went_elsewhere = process.gpus.len() > 1 || process.totals.captures > 0;
        let place = if gap.queued || went_elsewhere || rest < 1_000_000 {
            "launching or outside the traced CUDA calls"
        } else {
            "outside the traced CUDA calls"
        };
        parts.push(format!("{} {place}", Duration(rest)));
    }
    if parts.is_empty() {
        parts.push("it in many different CUDA calls".into());
    }
    text += &format!(" The host spent {}", parts.join(", "));
    if let Some(range) = &gap.range {
        text += &format!(", in range \"{}\"", Escaped(range));
    }
    text + "."
}

pub(super) fn say_bound(process: &ProcessReport, pass: Pass<'_>, say: &mut impl FnMut(Topic, String)) {
    let Some(gpu) = main_gpu(process) else {
        let source = pass.trace.sources.iter().find(|it| it.process.key == process.process);
        let was_on = source.is_some_and(|source| source.process.modes.timing != Timing::Off);
        let text = if was_on || process.totals.timed > 0 {
            "Unknown: timing was on, but these launches have no GPU time."
        } else {
            "Unknown without GPU times. For kernel times, busy share and idle gaps, run \
             `cudatrace record --timing -- CMD`."
        };
        return say(Topic::Bound, text.into());
    };
    let part = |ns| percent(gpu.share(ns));
    let launching = part(gpu.idle_launching_ns);
    let finding = match gpu.bound {
        Bound::Unknown => {
            let text = "Unknown: too few launches, or too many of them untimed or left out.";
            return say(Topic::Bound, text.into());
        }
        Bound::Gpu => format!("Not launch-bound: kernels fill {} of the time.", part(gpu.busy_ns)),
        Bound::Launch => format!(
            "Launch-bound: for {launching} of the time the GPU waits, in short gaps, for the host's next launch."
        ),
        Bound::LaunchOrTiming => format!(
            "Perhaps launch-bound: for {launching} of the time the GPU waits, in short gaps, for the \
             host's next launch, but timing could have caused enough of that to tip it."
        ),
        Bound::Host => format!(
            "PendingKernels up by the host more than by launching: pauses of 1 ms or more take {}, short gaps {launching}.",
            part(gpu.idle_paused_ns)
        ),
        Bound::Queue => format!(
            "Not held up by the host: most idle time has the next launch queued ({}). The trace does not \
             show why; copies, waits for other streams, other processes and the GPU's own gap between \
             kernels all look like this.",
            part(gpu.idle_queued_ns)
        ),
        Bound::Mixed => format!(
            "No one limit stands out: kernels fill {}, and short gaps before launches {launching}.",
            part(gpu.busy_ns)
        ),
    };
    let caution = match &process.step {
        Some(step) if step.repeats < STEPS_TO_TRUST => " So few steps may still be warming up.",
        _ => "",
    };
    say(Topic::Bound, finding + caution + &timing_cost(gpu, process));
}

fn timing_cost(gpu: &GpuUse, process: &ProcessReport) -> String {
    let mut text = String::new();
    if gpu.calls.count > 0 {
        text = format!(
            " Timing itself typically adds {} a launch call (an H100 figure, not measured here), \
             which would be {} of this time",
            mean_time(gpu.typical_timing_cost_ns, gpu.calls.count),
            percent(gpu.share(gpu.typical_timing_cost_ns).min(1.0)),
        );
        if gpu.calls.host_ns > 0 {
            text += &format!("; calls here took {} on average", mean_time(gpu.calls.host_ns, gpu.calls.count));
        }
        text += ".";
    }
    if process.totals.graph_launches > 0 {
        text += " What it adds inside a graph replay is not included.";
    }
    text
}
