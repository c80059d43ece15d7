//! The time of a process's latest steps.

use std::collections::VecDeque;

use cudatrace_trace::event::Launch;

use super::busiest::KernelRow;
use super::schema::Step;
use crate::period::{FEWEST_REPEATS, LEAST_COVER, Launched, Pattern, WINDOW};

/// The time is the median of this many steps.
const STEPS_TIMED: usize = 15;
const THREADS_TOLD_APART: usize = u64::BITS as usize - 1;

#[derive(Clone, Copy, Debug)]
struct Sample {
    time_ns: u64,
    kernel: KernelRow,
    node: u16,
    device: u8,
    thread: u8,
}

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

#[derive(Debug, Default)]
pub struct StepSearch {
    /// The latest launches.
    samples: VecDeque<Sample>,
    threads: Vec<u32>,
    pattern: Option<Pattern>,
    /// How many samples the last search saw, and how many have come since.
    searched: usize,
    added: usize,
    /// `None` once a launch has come since it was worked out.
    answer: Option<Option<Step>>,
}

impl StepSearch {
    #[inline]
    pub fn add(&mut self, launch: &Launch<'_>, kernel: KernelRow) {
        let thread = self.threads.iter().position(|&tid| tid == launch.tid).unwrap_or(self.threads.len());
        if thread == self.threads.len() && thread < THREADS_TOLD_APART {
            self.threads.push(launch.tid);
        }
        if self.samples.len() == WINDOW {
            self.samples.pop_front();
        }
        let (node, device) = (launch.graph.map_or(0, |place| place.node as u16), launch.device.unwrap_or(0) as u8);
        self.samples.push_back(Sample { time_ns: launch.time_ns, kernel, node, device, thread: thread as u8 });
        (self.added, self.answer) = (self.added + 1, None);
    }

    /// Launches are missing here, so no step may reach across.
    pub fn break_off(&mut self) {
        self.samples.clear();
        (self.searched, self.added) = (0, 0);
    }

    /// `None` unless a step was still repeating within `window_ns` of the last launch.
    pub fn step(&mut self, window_ns: u64) -> Option<Step> {
        *self.answer.get_or_insert_with(|| {
            let samples = self.samples.make_contiguous();
            let step = self.pattern.and_then(|pattern| latest(pattern, samples, window_ns));
            // Searching is slow, and so waits for enough that is new. Even a pattern that fits is tried against
            // a longer stretch, since it may be one layer of the real step.
            let enough = if step.is_some() { self.searched } else { self.searched / 8 };
            if self.added < enough {
                return step;
            }
            (self.pattern, self.searched, self.added) = (Pattern::of(samples), samples.len(), 0);
            latest(self.pattern?, samples, window_ns)
        })
    }
}

fn latest(pattern: Pattern, samples: &[Sample], window_ns: u64) -> Option<Step> {
    // Each step's first launch time, and how many launches it has.
    let (mut steps, mut covered, mut ended_ns) = (VecDeque::new(), 0, 0);
    pattern.scan(samples, |first, end, launches| {
        if steps.len() > STEPS_TIMED {
            steps.pop_front();
        }
        steps.push_back((samples[first].time_ns, launches as u64));
        (covered, ended_ns) = (covered + launches as u64, samples[end - 1].time_ns);
    });
    if (steps.len() as u64) < FEWEST_REPEATS || covered * LEAST_COVER < samples.len() as u64 {
        return None;
    }
    let pairs = steps.make_contiguous().windows(2);
    let mut timed =
        Vec::from_iter(pairs.map(|it| Step { time_ns: it[1].0.saturating_sub(it[0].0), launches: it[0].1 }));
    timed.sort_unstable();
    let median = timed[(timed.len() - 1) / 2];
    let idle_ns = samples.last()?.time_ns.saturating_sub(ended_ns);
    (idle_ns <= window_ns.max(median.time_ns.saturating_mul(2))).then_some(median)
}
