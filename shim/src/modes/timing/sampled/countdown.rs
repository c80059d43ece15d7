//! Chooses which repeats of a kernel or a graph are timed.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The gaps between samples are random, so that they cannot fall in step with the job. Threads that share one may lose a count, which only moves a sample.
pub struct Countdown {
    to_skip: AtomicU32,
    samples: AtomicU32,
    seed: u32,
}

impl Countdown {
    pub fn new(to_skip: u32, seed: u32) -> Self {
        Self { to_skip: to_skip.into(), samples: 0.into(), seed }
    }

    /// Counts a repeat that goes untimed; false if this one is due.
    #[inline]
    pub fn skips(&self) -> bool {
        let left = self.to_skip.load(Relaxed).checked_sub(1);
        left.inspect(|&left| self.to_skip.store(left, Relaxed)).is_some()
    }

    /// A sample has been taken. In the long run one in `interval` is, but the gaps start short, for short runs.
    pub fn restart(&self, interval: u32) {
        self.restart_at(2_u32.saturating_pow(self.samples.load(Relaxed).saturating_add(1)).min(interval));
    }

    /// The next sample is `mean` repeats away, on average.
    pub fn restart_at(&self, mean: u32) {
        let samples = self.samples.fetch_add(1, Relaxed);
        let random = twox_hash::XxHash3_64::oneshot_with_seed(self.seed.into(), &samples.to_le_bytes());
        self.to_skip.store((random % u64::from(mean.max(1).saturating_mul(2) - 1)) as u32, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_come_at_the_interval_and_at_every_phase_of_a_step() {
        let countdown = Countdown::new(0, 7);
        let is_sample = |_: &u32| !countdown.skips() && (countdown.restart(64), true).1;
        let samples = Vec::from_iter((0..640_000).filter(is_sample));
        assert!((9_500..10_500).contains(&samples.len()) && samples[3] < 32, "{}", samples.len());
        for phase in 0..8 {
            let count = samples.iter().filter(|&&at| at % 8 == phase).count();
            assert!((1_100..1_400).contains(&count), "{count} at {phase}");
        }
    }
}
