//! What holds a job back, once what tracing itself costs has been set aside.

use std::cmp::Reverse;

use cudatrace_trace::event::Modes;

use super::schema::{Bound, GpuUse};

/// What each mode adds to a launch call, and CUPTI to each kernel of a graph; see docs/performance.md.
const CUPTI_COST_NS: u64 = 1_490;
const EVENTS_COST_NS: u64 = 8_900;
const MARKS_COST_NS: u64 = 1_380;
const STACKS_COST_NS: u64 = 1_960;
const OPS_COST_NS: u64 = 5_300;
/// A launch comes with about one tensor, whose allocation and free each have a stack.
const TENSOR_STACKS: u64 = 2;
pub(super) const GRAPH_KERNEL_COST_NS: u64 = 2_450;

/// A longer gap is a pause of the host's, not the cost of getting a launch out.
pub(super) const PAUSE_NS: u64 = 1_000_000;
/// A launch takes some microseconds to reach an idle GPU. One that started sooner than this after
/// its call returned was still on its way, not waiting in a queue.
pub(super) const LAUNCH_LATENCY_NS: u64 = 10_000;

const GPU_BOUND_SHARE: f64 = 0.8;
/// The share of the time from which a kind of idleness is what holds the job back.
const LIMITING_SHARE: f64 = 0.25;
/// Beside such a one, the share from which another is worth acting on.
const NOTABLE_SHARE: f64 = 0.15;

pub(super) fn cost_of_a_call_ns(modes: &Modes, by_events: bool) -> u64 {
    let timing_ns = if by_events { EVENTS_COST_NS } else { CUPTI_COST_NS };
    let stacks = u64::from(modes.stacks) * (1 + u64::from(modes.ops) * TENSOR_STACKS);
    let marks_ns = u64::from(modes.marks) * MARKS_COST_NS / u64::from(modes.launches_to_a_mark());
    timing_ns + marks_ns + stacks * STACKS_COST_NS + u64::from(modes.ops) * OPS_COST_NS
}

/// The bound, and the kinds of time without kernels that are worth acting on, the largest first.
pub(super) fn judge(usage: &GpuUse) -> (Bound, Vec<Bound>) {
    if usage.own_share(usage.working_ns()) >= GPU_BOUND_SHARE && usage.own_share(usage.copying_ns) < LIMITING_SHARE {
        return (Bound::Gpu, Vec::new());
    }
    let idle = usage.own_idle();
    let ours_ns = usage.cost_in_calls_ns().min(idle.launching_ns);
    let untraced_ns = usage.working_ns() + idle.total_ns() - ours_ns;
    let share = |ns: u64| ns as f64 / untraced_ns.max(1) as f64;
    let mut kinds = [
        (Bound::Host, idle.paused_ns),
        (Bound::Queue, idle.queued_ns),
        (Bound::Launch, idle.launching_ns - ours_ns),
        (Bound::Copy, usage.copying_ns),
    ];
    kinds.sort_by_key(|&(_, ns)| Reverse(ns));
    let [(largest, largest_ns), (_, second_ns), ..] = kinds;
    if share(largest_ns) < LIMITING_SHARE {
        let looks_launch_bound = usage.own_share(idle.launching_ns) >= LIMITING_SHARE;
        return (if looks_launch_bound { Bound::LaunchOrTiming } else { Bound::Mixed }, Vec::new());
    }
    let causes = kinds.iter().filter(|&&(_, ns)| share(ns) >= NOTABLE_SHARE).map(|&(kind, _)| kind);
    (if share(second_ns) >= LIMITING_SHARE { Bound::Mixed } else { largest }, causes.collect())
}
