//! The verdict on how the GPU's time was used.

use cudatrace_trace::text::{Duration, Elapsed, Escaped};

use crate::fmt::{counted, percent};
use crate::report::schema::{Bound, Gap, GpuUse, ProcessReport, Topic};

const CALLS_NAMED: usize = 2;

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
        "{device} ran kernels {} of the time {when} ({busy} of {}).",
        part(gpu.busy_ns),
        Duration(gpu.known_ns()),
    );
    if gpu.bound != Bound::Gpu && !process.copies.is_empty() {
        text += " Copies and memsets do not count as busy.";
    }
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
