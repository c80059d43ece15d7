//! The repeating step: the same kernels, in any order, launched again and again.
//!
//! A period is searched for in one window of launches and then followed through later ones, which
//! costs an addition a launch. When it stops fitting, the search begins again, and the period that
//! covered the most launches is the one reported.

mod find;

use cudatrace_trace::event::LaunchId;

use super::durations::Durations;
use super::process::Sample;
use super::{Calls, Clock, Step};
use find::Period;

const FEWEST_REPEATS: u64 = 3;
/// A period that covers less than one launch in this many is a detail, not the job's step.
const LEAST_COVER: u64 = 5;
/// Each costs memory for its times and its GPU use.
const MOST_PATTERNS: usize = 32;
const MOST_EXACT_TIMES: usize = 1 << 16;
/// The busiest threads, which are tried alone and left out when all together show no period.
const THREADS_TRIED: usize = 3;
const LONGEST_REST: u32 = 16;

/// Which pattern's steps a launch falls among.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Phase(u8);

impl Phase {
    pub const OUTSIDE: Self = Self(0);

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A set of threads, a bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Threads(u64);

impl Threads {
    const ALL: Self = Self(u64::MAX);

    #[inline]
    fn has(self, sample: &Sample) -> bool {
        self.0 >> sample.thread & 1 != 0
    }
}

/// A random number for a kernel, its place in a graph and its device. Shapes are left out, since
/// they change with the batch or the sequence's length.
#[inline]
fn weight(sample: &Sample) -> u64 {
    let key =
        u64::from(sample.kernel) << 24 | u64::from(sample.node) << 8 | u64::from(sample.device);
    let mixed = (key + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32)
        .wrapping_mul(0xd6e8_feb8_6659_fd93)
        .rotate_left(29)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Pattern {
    period: Period,
    threads: Threads,
}

impl Pattern {
    /// The best pattern of a window.
    fn of(window: &[Sample]) -> Option<Self> {
        let search = |threads: Threads| {
            let own = window.iter().filter(|sample| threads.has(sample));
            let (period, covered) = find::period(own.map(weight))?;
            Some((Self { period, threads }, covered))
        };
        let whole = search(Threads::ALL);
        let mut counts = [0usize; u64::BITS as usize];
        window
            .iter()
            .for_each(|sample| counts[usize::from(sample.thread)] += 1);
        let mut busiest: Vec<usize> = (0..counts.len()).filter(|&at| counts[at] > 0).collect();
        busiest.sort_by_key(|&at| std::cmp::Reverse(counts[at]));
        let covered = whole.map_or(0, |(_, covered)| covered);
        if busiest.len() < 2 || covered * 2 >= window.len() {
            return whole.map(|(pattern, _)| pattern);
        }
        // A thread that keeps its own pace, such as a data loader, blurs the others' step.
        let bits = busiest.iter().take(THREADS_TRIED).map(|at| 1u64 << at);
        let two_busiest = bits.clone().take(2).sum();
        let subsets = bits.flat_map(|bit| [bit, !bit]).chain([two_busiest]);
        let parts = subsets.filter_map(|bits| search(Threads(bits)));
        let best = parts.chain(whole).max_by_key(|&(_, covered)| covered);
        best.map(|(pattern, _)| pattern)
    }

    /// Calls `found` with each stretch of the window that is one step.
    #[inline]
    fn scan(&self, window: &[Sample], mut found: impl FnMut(usize, usize)) {
        let (mut first, mut len, mut sum) = (0, 0, 0u64);
        for (at, sample) in window.iter().enumerate() {
            if !self.threads.has(sample) {
                first += usize::from(len == 0);
                continue;
            }
            (len, sum) = (len + 1, sum.wrapping_add(weight(sample)));
            if len < self.period.len {
                continue;
            }
            if sum == self.period.sum {
                found(first, at + 1);
                (first, len, sum) = (at + 1, 0, 0);
            } else {
                (len, sum) = (len - 1, sum.wrapping_sub(weight(&window[first])));
                first += 1;
                while first <= at && !self.threads.has(&window[first]) {
                    first += 1;
                }
            }
        }
    }

    /// How many of the window's launches are in steps.
    fn cover(&self, window: &[Sample]) -> usize {
        let mut steps = 0;
        self.scan(window, |_, _| steps += 1);
        steps * self.period.len
    }
}

/// The steps of one pattern that have been met.
#[derive(Debug)]
struct Followed {
    pattern: Pattern,
    repeats: u64,
    /// The first step's first launch, and how many launches came before it.
    first: Option<(Sample, u64)>,
    later_id: LaunchId,
    last_start: Option<Sample>,
    host_times: Durations,
    gpu_times: Durations,
    calls: Calls,
    waits: u64,
}

impl Followed {
    #[inline]
    fn add(&mut self, step: &[Sample], launches_before: u64) {
        let start = step[0];
        self.repeats += 1;
        if self.repeats <= FEWEST_REPEATS {
            self.later_id = start.id;
        }
        self.first.get_or_insert((start, launches_before));
        if let Some(last) = self.last_start.replace(start) {
            self.host_times
                .add(start.time_ns.saturating_sub(last.time_ns));
            if start.timed && last.timed {
                self.gpu_times
                    .add(start.start_ns.saturating_sub(last.start_ns));
            }
        }
        for sample in step
            .iter()
            .filter(|sample| self.pattern.threads.has(sample))
        {
            self.calls.count += u64::from(sample.is_call);
            self.calls.host_ns += u64::from(sample.host_ns);
            self.waits += u64::from(sample.waits);
        }
    }

    fn launches(&self) -> u64 {
        self.repeats * self.pattern.period.len as u64
    }
}

#[derive(Debug, Default)]
pub(super) struct Steps {
    followed: Vec<Followed>,
    current: Option<usize>,
    /// The current pattern covered most of the last window.
    fitted: bool,
    /// Launches in the windows so far.
    settled: u64,
    /// Searching is slow, so each search that gains nothing is followed by a longer rest.
    rest: u32,
    rested: u32,
}

impl Steps {
    /// Sets the phase of the window's launches. Returns how many are settled: the rest may be the
    /// beginning of a step, and must begin the next window.
    pub fn mark(&mut self, window: &mut [Sample], is_last: bool) -> usize {
        let had_fitted = self.fitted;
        if !had_fitted {
            self.search(window);
        }
        let mut reached = self.follow(window, 0);
        if had_fitted && reached < window.len() / 2 {
            // The job has moved on to something else.
            self.search(&window[reached..]);
            reached = self.follow(window, reached);
        }
        let settled = if is_last {
            window.len()
        } else {
            reached.max(window.len() / 2)
        };
        self.settled += settled as u64;
        settled
    }

    /// Takes in the current pattern's steps from `start` on, and returns where the last one ends.
    fn follow(&mut self, window: &mut [Sample], start: usize) -> usize {
        let Some(at) = self.current else { return start };
        let (followed, window) = (&mut self.followed[at], &mut window[start..]);
        let (pattern, launches) = (followed.pattern, followed.launches());
        // Whatever comes between two steps belongs to their phase.
        let (mut from, mut to) = (followed.last_start.map(|_| 0), 0);
        pattern.scan(window, |first, end| {
            followed.add(&window[first..end], self.settled + (start + first) as u64);
            (from, to) = (from.or(Some(first)), end);
        });
        for sample in &mut window[from.unwrap_or(0)..to] {
            sample.phase = Phase(at as u8 + 1);
        }
        followed.host_times.fold_above(MOST_EXACT_TIMES);
        followed.gpu_times.fold_above(MOST_EXACT_TIMES);
        self.fitted = (followed.launches() - launches) * 2 >= window.len() as u64;
        start + to
    }

    fn search(&mut self, window: &[Sample]) {
        if self.rested < self.rest {
            self.rested += 1;
            return;
        }
        let known = self
            .current
            .map_or(0, |at| self.followed[at].pattern.cover(window));
        let better = Pattern::of(window).filter(|pattern| pattern.cover(window) > known);
        let place = better.and_then(|pattern| self.place_of(pattern));
        let gained = better.is_some_and(|pattern| pattern.cover(window) * 2 >= window.len());
        self.rest = if gained {
            0
        } else {
            (self.rest * 2 + 1).min(LONGEST_REST)
        };
        self.rested = 0;
        if let Some(at) = place {
            // The time since this pattern was last followed is no step's.
            self.followed[at].last_start = None;
            self.current = place;
        }
    }

    fn place_of(&mut self, pattern: Pattern) -> Option<usize> {
        let known = self
            .followed
            .iter()
            .position(|known| known.pattern == pattern);
        if known.is_some() || self.followed.len() == MOST_PATTERNS {
            return known;
        }
        self.followed.push(Followed {
            pattern,
            repeats: 0,
            first: None,
            later_id: 0,
            last_start: None,
            host_times: Durations::default(),
            gpu_times: Durations::default(),
            calls: Calls::default(),
            waits: 0,
        });
        Some(self.followed.len() - 1)
    }

    pub fn finish(self) -> Option<(Phase, Step)> {
        let patterns = self.followed.into_iter().enumerate();
        let (at, best) = patterns.max_by_key(|(_, followed)| followed.launches())?;
        if best.repeats < FEWEST_REPEATS || best.launches() * LEAST_COVER < self.settled {
            return None;
        }
        let (first, startup_launches) = best.first?;
        // The host can run far ahead of the GPU, so its clock is the second choice.
        let (clock, times) = if best.gpu_times.count() * 2 >= best.host_times.count() {
            (Clock::Gpu, best.gpu_times)
        } else {
            (Clock::Host, best.host_times)
        };
        let step = Step {
            launches: best.pattern.period.len as u64,
            repeats: best.repeats,
            first_id: first.id,
            start_ns: first.time_ns,
            startup_launches,
            later_id: best.later_id,
            time: times.spread()?,
            clock,
            calls: best.calls,
            waits: best.waits,
            all_threads: best.pattern.threads == Threads::ALL,
        };
        Some((Phase(at as u8 + 1), step))
    }
}
