//! Tells a first step that is still starting up from those after it.

use std::ops::Range;

use foldhash::HashSet;

use crate::period::Pattern;
use crate::report::sample::Sample;

/// The steps that the first is compared with, and how many times it may prove to be warming up.
const STEPS_COMPARED: usize = 9;
const MOST_WARM_UPS: usize = 4;
const SHORTEST_WARM_UP_NS: u64 = 100_000;

/// Where warming up ends. A first step often launches the same kernels as the rest, but loads
/// or compiles them on the way: it is start-up if it has new kernels and takes twice as long.
pub(super) fn warm_from(pattern: Pattern, window: &[Sample]) -> usize {
    let mut seen = HashSet::default();
    let new: Vec<usize> = (0..window.len()).filter(|&at| seen.insert(window[at].kernel)).collect();
    let steps_from = |start: usize| {
        let mut steps = Vec::new();
        pattern.scan(&window[start..], |first, end, _| {
            if steps.len() <= STEPS_COMPARED {
                steps.push(start + first..start + end);
            }
        });
        steps
    };
    let length_ns = |step: &Range<usize>| {
        let last = &window[step.end - 1];
        last.time_ns.saturating_sub(window[step.start].time_ns) + u64::from(last.host_ns)
    };
    let (mut start, mut steps) = (0, steps_from(0));
    for _ in 0..MOST_WARM_UPS {
        let [first, later @ ..] = &steps[..] else {
            break;
        };
        let usual_ns = later.iter().map(length_ns).min().unwrap_or(u64::MAX);
        let is_slow = length_ns(first) / 2 > usual_ns.max(SHORTEST_WARM_UP_NS);
        let Some(last_new) = new.iter().rfind(|at| first.contains(at)).filter(|_| is_slow) else {
            break;
        };
        steps = steps_from(last_new + 1);
        if steps.len() < 2 {
            break;
        }
        start = last_new + 1;
    }
    start
}
