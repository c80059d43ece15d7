//! The repeating step: the same kernels, in any order, launched again and again.
//!
//! A period is searched for in one window of launches and then followed through later ones, which
//! costs an addition a launch. When it stops fitting, the search begins again, and the period that
//! covered the most launches is the one reported.

mod warm_up;

use cudatrace_trace::event::LaunchId;

use super::durations::Durations;
use super::sample::{KernelRow, Phase, Sample};
use super::schema::{Calls, Clock, Step};
pub(super) use crate::period::WINDOW;
use crate::period::{FEWEST_REPEATS, LEAST_COVER, Launched, Pattern, SHORTEST_SEEN_TWICE, Threads};
use warm_up::warm_from;

/// While steps keep coming, windows are short enough to stay in the processor's cache.
const SHORT_WINDOW: usize = 1 << 10;
/// Each costs memory for its times and its GPU use.
const MOST_PATTERNS: usize = 32;
const MOST_EXACT_TIMES: usize = 1 << 16;
const MOST_BOUNDS: usize = 10_000;
const LONGEST_REST: u32 = 16;

impl Launched for Sample {
    #[inline]
    fn place(&self) -> (u32, u16, u8) {
        (self.kernel, self.node, self.device)
    }

    #[inline]
    fn thread(&self) -> u8 {
        self.thread
    }
}

/// The steps of one pattern that have been met.
#[derive(Debug)]
struct Tracked {
    pattern: Pattern,
    repeats: u64,
    launches: u64,
    /// The first step's first launch, and how many launches came before it.
    first: Option<(Sample, u64)>,
    bounds: Vec<(LaunchId, LaunchId)>,
    /// When the last step began on the host, and on the GPU.
    last_start: Option<(u64, Option<u64>)>,
    host_times: Durations,
    gpu_times: Durations,
    calls: Calls,
    waits: u64,
}

impl Tracked {
    #[inline]
    fn add(&mut self, step: &[Sample], launches_before: u64) {
        let start = &step[0];
        let gpu_ns = start.timed.then_some(start.start_ns);
        self.repeats += 1;
        if self.bounds.len() < MOST_BOUNDS {
            self.first.get_or_insert((*start, launches_before));
            self.bounds.push((start.id, step[step.len() - 1].id));
        }
        if let Some((last_ns, last_gpu_ns)) = self.last_start.replace((start.time_ns, gpu_ns)) {
            self.host_times.add(start.time_ns.saturating_sub(last_ns));
            if let Some((gpu_ns, last_gpu_ns)) = gpu_ns.zip(last_gpu_ns) {
                self.gpu_times.add(gpu_ns.saturating_sub(last_gpu_ns));
            }
        }
        let threads = self.pattern.threads();
        for sample in step.iter().filter(|sample| threads.has(*sample)) {
            self.calls.count += u64::from(sample.is_call);
            self.calls.host_ns += u64::from(sample.host_ns);
            self.waits += u64::from(sample.waits);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Steps {
    tracked: Vec<Tracked>,
    current: Option<usize>,
    /// The current pattern covered most of the last window.
    fitted: bool,
    short_window: Option<usize>,
    /// Launches in the windows so far.
    settled: u64,
    /// Searching is slow, so each search that gains nothing is followed by a longer rest.
    rest: u32,
    rested: u32,
    /// Where the steps just found begin. It is kept only for its room.
    starts: Vec<usize>,
}

impl Steps {
    /// Sets the phase of the window's launches. Returns how many are settled: the rest may be the
    /// beginning of a step, and must begin the next window.
    pub fn mark(&mut self, window: &mut [Sample], is_last: bool) -> usize {
        if window.len() < WINDOW && !is_last {
            let reached = self.follow(window, 0);
            // Something else has come. Only a whole window can show whether it is an interruption.
            self.short_window = self.short_window.filter(|_| self.fitted);
            self.fitted = true;
            self.settled += reached as u64;
            return reached;
        }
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
        let settled = if is_last { window.len() } else { reached.max(window.len() / 2) };
        let fitting = self.current.filter(|_| self.fitted).map(|at| &self.tracked[at]);
        self.short_window = fitting.map(|it| SHORT_WINDOW.max(4 * (it.launches / it.repeats.max(1)) as usize));
        self.settled += settled as u64;
        settled
    }

    /// How many launches the next window should have.
    pub fn window_len(&self) -> usize {
        self.short_window.map_or(WINDOW, |len| len.min(WINDOW))
    }

    /// Takes in the current pattern's steps from `start` on, and returns where the last one ends.
    fn follow(&mut self, window: &mut [Sample], start: usize) -> usize {
        let Some(at) = self.current else { return start };
        let tracked = &mut self.tracked[at];
        let warm = (tracked.repeats == 0).then(|| warm_from(tracked.pattern, &window[start..]));
        let start = start + warm.unwrap_or(0);
        let window = &mut window[start..];
        let (pattern, launches) = (tracked.pattern, tracked.launches);
        // Whatever comes between two steps belongs to their phase.
        let (mut from, mut to) = (tracked.last_start.map(|_| 0), 0);
        pattern.scan(window, |first, end, launches| {
            self.starts.push(first);
            tracked.launches += launches as u64;
            tracked.add(&window[first..end], self.settled + (start + first) as u64);
            (from, to) = (from.or(Some(first)), end);
        });
        for sample in &mut window[from.unwrap_or(0)..to] {
            sample.phase = Phase::of_pattern(at);
        }
        for first in self.starts.drain(..) {
            window[first].starts_step = true;
        }
        tracked.host_times.fold_above(MOST_EXACT_TIMES);
        tracked.gpu_times.fold_above(MOST_EXACT_TIMES);
        self.fitted = (tracked.launches - launches) * 2 >= window.len() as u64;
        start + to
    }

    fn search(&mut self, window: &[Sample]) {
        if self.rested < self.rest {
            self.rested += 1;
            return;
        }
        let known = self.current.map_or(0, |at| self.tracked[at].pattern.cover(window));
        let better = Pattern::of(window).filter(|pattern| pattern.cover(window) > known);
        let place = better.and_then(|pattern| self.place_of(pattern));
        let gained = better.is_some_and(|pattern| pattern.cover(window) * 2 >= window.len());
        self.rest = if gained { 0 } else { (self.rest * 2 + 1).min(LONGEST_REST) };
        self.rested = 0;
        if let Some(at) = place {
            // The time since this pattern was last followed is no step's.
            self.tracked[at].last_start = None;
            self.current = place;
        }
    }

    fn place_of(&mut self, pattern: Pattern) -> Option<usize> {
        let known = self.tracked.iter().position(|known| known.pattern == pattern);
        if known.is_some() || self.tracked.len() == MOST_PATTERNS {
            return known;
        }
        self.tracked.push(Tracked {
            pattern,
            repeats: 0,
            launches: 0,
            first: None,
            bounds: Vec::new(),
            last_start: None,
            host_times: Durations::default(),
            gpu_times: Durations::default(),
            calls: Calls::default(),
            waits: 0,
        });
        Some(self.tracked.len() - 1)
    }

    pub fn finish(self, kernel_name: &dyn Fn(KernelRow) -> String) -> Option<(Phase, Step)> {
        let patterns = self.tracked.into_iter().enumerate();
        let (at, best) = patterns.max_by_key(|(_, tracked)| tracked.launches)?;
        let is_long = best.launches >= 2 * SHORTEST_SEEN_TWICE as u64;
        if best.repeats < FEWEST_REPEATS - u64::from(is_long) || best.launches * LEAST_COVER < self.settled {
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
            launches: (best.launches + best.repeats / 2) / best.repeats,
            covered: best.launches,
            marker: matches!(best.pattern, Pattern::Marked(_)).then(|| kernel_name(first.kernel)),
            repeats: best.repeats,
            first_id: first.id,
            start_ns: first.time_ns,
            startup_launches,
            bounds: best.bounds,
            time: times.stats()?,
            clock,
            calls: best.calls,
            waits: best.waits,
            all_threads: best.pattern.threads() == Threads::ALL,
        };
        Some((Phase::of_pattern(at), step))
    }
}
