//! What a step looks like, how the best description is chosen, and how steps are picked out by it.

use std::ops::Range;

use foldhash::HashSet;

use super::find::{Marker, Occurrences, Period};
use crate::report::sample::Sample;

/// The busiest threads, which are tried alone and left out when all together show no period.
const THREADS_TRIED: usize = 3;
/// This many launches do not come twice by chance; fewer must come three times.
pub(super) const SHORTEST_SEEN_TWICE: usize = 30;
/// The steps that the first is compared with, and how many times it may prove to be warming up.
const STEPS_COMPARED: usize = 9;
const MOST_WARM_UPS: usize = 4;
const SHORTEST_WARM_UP_NS: u64 = 100_000;

/// A set of threads, a bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Threads(u64);

impl Threads {
    pub const ALL: Self = Self(u64::MAX);

    #[inline]
    pub fn has(self, sample: &Sample) -> bool {
        self.0 >> sample.thread & 1 != 0
    }
}

/// A random number for a kernel, its place in a graph and its device. Shapes are left out, since
/// they change with the batch or the sequence's length.
#[inline]
fn weight(sample: &Sample) -> u64 {
    let key = u64::from(sample.kernel) << 24 | u64::from(sample.node) << 8 | u64::from(sample.device);
    let mixed = (key + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pattern {
    /// These threads launch the same kernels in every step.
    Exact(Period, Threads),
    /// The kernels vary, as they do with dynamic shapes, but one comes at regular intervals.
    Marked(Marker),
}

impl Pattern {
    /// The best pattern of a window.
    pub fn of(window: &[Sample]) -> Option<Self> {
        let occurrences = Occurrences::of(window.iter().map(weight));
        let mut exact = occurrences.period().map(|(period, run)| (period, run, Threads::ALL));
        if exact.is_none_or(|(_, run, _)| run * 2 < window.len()) {
            // A thread that keeps its own pace, such as a data loader, blurs the others' step.
            let parts = subsets(window).into_iter().filter_map(|threads| {
                let own = window.iter().filter(|sample| threads.has(sample));
                let (period, run) = Occurrences::of(own.map(weight)).period()?;
                Some((period, run, threads))
            });
            exact = parts.chain(exact).max_by_key(|&(_, run, _)| run);
        }
        let twice = occurrences.last_stretch().filter(|period| {
            let is_longer = exact.is_none_or(|(_, run, _)| 2 * period.len > run);
            period.len >= SHORTEST_SEEN_TWICE
                && is_longer
                && Self::Exact(*period, Threads::ALL).cover(window) == 2 * period.len
        });
        let exact = twice.map(|period| (period, 2 * period.len, Threads::ALL)).or(exact);
        let Some((period, run, threads)) = exact else {
            return occurrences.marker().map(Self::Marked);
        };
        let exact = Self::Exact(period, threads);
        // Short runs are either layers of a step that varies, or whole steps with interruptions.
        let is_better = |marker: &Marker| {
            marker.len > 2 * period.len || exact.cover(window) * 5 < Self::Marked(*marker).cover(window) * 4
        };
        let marker = (run * 2 < window.len()).then(|| occurrences.marker()).flatten();
        Some(marker.filter(is_better).map_or(exact, Self::Marked))
    }

    pub fn threads(&self) -> Threads {
        match *self {
            Self::Exact(_, threads) => threads,
            Self::Marked(_) => Threads::ALL,
        }
    }

    /// Calls `found` with the start, the end and the launches of each step in the window.
    #[inline]
    pub fn scan(&self, window: &[Sample], found: impl FnMut(usize, usize, usize)) {
        match *self {
            Self::Exact(period, threads) => scan_exact(period, threads, window, found),
            Self::Marked(marker) => scan_marked(marker, window, found),
        }
    }

    /// Where warming up ends. A first step often launches the same kernels as the rest, but loads
    /// or compiles them on the way: it is start-up if it has new kernels and takes twice as long.
    pub fn warm_from(&self, window: &[Sample]) -> usize {
        let mut seen = HashSet::default();
        let new: Vec<usize> = (0..window.len()).filter(|&at| seen.insert(window[at].kernel)).collect();
        let steps_from = |start: usize| {
            let mut steps = Vec::new();
            self.scan(&window[start..], |first, end, _| {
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

    /// How many of the window's launches are in steps.
    pub fn cover(&self, window: &[Sample]) -> usize {
        let mut covered = 0;
        self.scan(window, |_, _, launches| covered += launches);
        covered
    }
}

/// The sets of threads worth searching apart from the rest.
fn subsets(window: &[Sample]) -> Vec<Threads> {
    let mut counts = [0usize; u64::BITS as usize];
    window.iter().for_each(|sample| counts[usize::from(sample.thread)] += 1);
    let mut busiest: Vec<usize> = (0..counts.len()).filter(|&at| counts[at] > 0).collect();
    busiest.sort_by_key(|&at| std::cmp::Reverse(counts[at]));
    let present: u64 = busiest.iter().map(|at| 1 << at).sum();
    let bits = busiest.iter().take(THREADS_TRIED).map(|at| 1u64 << at);
    let two_busiest = bits.clone().take(2).sum();
    let mut sets: Vec<u64> = bits.flat_map(|bit| [bit, present & !bit]).chain([two_busiest]).collect();
    sets.retain(|&set| set != 0 && set != present);
    sets.sort_unstable();
    sets.dedup();
    sets.into_iter().map(Threads).collect()
}

#[inline]
fn scan_exact(period: Period, threads: Threads, window: &[Sample], mut found: impl FnMut(usize, usize, usize)) {
    let (mut first, mut len, mut sum) = (0, 0, 0u64);
    for (at, sample) in window.iter().enumerate() {
        if !threads.has(sample) {
            first += usize::from(len == 0);
            continue;
        }
        (len, sum) = (len + 1, sum.wrapping_add(weight(sample)));
        if len < period.len {
            continue;
        }
        if sum == period.sum {
            found(first, at + 1, len);
            (first, len, sum) = (at + 1, 0, 0);
        } else {
            (len, sum) = (len - 1, sum.wrapping_sub(weight(&window[first])));
            first += 1;
            while first <= at && !threads.has(&window[first]) {
                first += 1;
            }
        }
    }
}

fn scan_marked(marker: Marker, window: &[Sample], mut found: impl FnMut(usize, usize, usize)) {
    let mut last = None;
    for at in (0..window.len()).filter(|&at| weight(&window[at]) == marker.weight) {
        if let Some(first) = last.replace(at).filter(|first| marker.fits(at - first)) {
            found(first, at, at - first);
        }
    }
}
