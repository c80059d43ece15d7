//! The verdict on how the GPU's time was used.

use cudatrace_trace::event::Direction;
use cudatrace_trace::text::{Duration, Escaped};

use crate::fmt::percent;
use crate::report::schema::{Bound, Copies, Gap, GpuUse, ProcessReport, Topic};

const CALLS_NAMED: usize = 2;
const TELLING_BYTES: u64 = 64 << 10;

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
        say(Topic::Gpu, format!("{device} ran these kernels for {busy} of {whole} {when}."));
        return say(
            Topic::Gpu,
            "Launches that are untimed or left out fall in the rest, so its idle time is not known.".into(),
        );
    }
    let copying = if gpu.copying_ns > 0 { format!(" and copies {}", part(gpu.copying_ns)) } else { String::new() };
    say(
        Topic::Gpu,
        format!("{device} ran kernels {}{copying} of {} {when}.", part(gpu.busy_ns), Duration(gpu.known_ns())),
    );
    if gpu.unknown_ns > 0 {
        let unknown = Duration(gpu.unknown_ns);
        say(Topic::Gpu, format!("Not counted: {unknown} around launches that are untimed or left out."));
    }
    let others = process.gpus.iter().filter(|other| other.device != gpu.device && !other.is_patchy);
    let others: Vec<String> =
        others.map(|other| format!("device {} {}", other.device, percent(other.share(other.busy_ns)))).collect();
    if !others.is_empty() {
        say(Topic::Gpu, format!("Others: {}.", others.join(", ")));
    }
    let rates = Vec::from_iter(process.copies.iter().filter_map(rate));
    if !rates.is_empty() {
        say(Topic::Gpu, format!("Copies in all: {}.", rates.join("; ")));
    }
    let Some(gap) = &gpu.longest_gap else { return };
    let lacks_copies = gpu.bound != Bound::Gpu && rates.is_empty() && !process.copies.is_empty();
    say(
        Topic::Idle,
        format!(
            "{} before the next launch was queued ({} in gaps of 1 ms or more), {} after{}.",
            part(gpu.idle_launching_ns + gpu.idle_paused_ns),
            part(gpu.idle_paused_ns),
            part(gpu.idle_queued_ns),
            if lacks_copies { "; untimed copies count as idle" } else { "" },
        ),
    );
    say(Topic::Gap, longest_gap(gap, process));
}

/// `to GPU 12 ms at 5.2 GB/s`, where such copies have times.
fn rate(copies: &Copies) -> Option<String> {
    let what = match copies.direction {
        Direction::HostToDevice => "to GPU",
        Direction::DeviceToHost => "from GPU",
        Direction::DeviceToDevice => "on GPU",
        Direction::Memset => "memsets",
        Direction::HostToHost | Direction::Unknown => "others",
    };
    let speed = match copies.bytes_per_second? / 1e9 {
        _ if copies.direction == Direction::Memset => String::new(),
        // The rate of small copies says nothing of the link.
        _ if copies.timed_bytes / copies.timed < TELLING_BYTES => String::new(),
        speed @ ..100.0 => format!(" at {speed:.1} GB/s"),
        speed => format!(" at {speed:.0} GB/s"),
    };
    Some(format!("{what} {}{speed}", Duration(copies.gpu_ns)))
}

fn longest_gap(gap: &Gap, process: &ProcessReport) -> String {
    let mut text = format!(
        "Longest {}, before {}#{}{}",
        Duration(gap.length_ns),
        if gap.is_before_copy { "a copy ahead of " } else { "" },
        gap.next_id,
        if gap.queued { " (already queued)" } else { "" },
    );
    let Some(calls) = &gap.host else {
        return text + "; the host's calls in it were too many to keep.";
    };
    let notable = calls.iter().filter(|share| share.calls.host_ns >= gap.length_ns / 10);
    let named = notable.take(CALLS_NAMED).map(|it| format!("{} in {}", Duration(it.calls.host_ns), Escaped(&it.api)));
    let mut parts = Vec::from_iter(named);
    let in_calls = calls.iter().map(|share| share.calls.host_ns).fold(0, u64::saturating_add);
    let rest = gap.length_ns.saturating_sub(in_calls);
    if rest >= gap.length_ns / 20 {
        // Quick launch calls are too many to keep. A long gap with no queue holds none, unless they
        // went to another device or into a graph.
        let went_elsewhere = process.gpus.len() > 1 || process.totals.captures > 0;
        let place = if gap.queued || went_elsewhere || rest < 1_000_000 {
            "launching or outside CUDA"
        } else {
            "outside traced calls"
        };
        parts.push(format!("{} {place}", Duration(rest)));
    }
    if parts.is_empty() {
        parts.push("in many different CUDA calls".into());
    }
    text += &format!(". Host: {}", parts.join(", "));
    if let Some(range) = &gap.range {
        text += &format!(", in range \"{}\"", Escaped(range));
    }
    text + "."
}
