//! Whether an amount grows from step to step.

/// An amount as it stood at each step. Only a step at which it has changed needs to be added.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    last: u64,
    highest: u64,
    /// As it stood at the first step that is judged.
    base: u64,
    /// The judged steps at which it was higher than ever, and the last of them.
    highs: u64,
    last_high: u64,
    has_fallen: bool,
}

/// The steps that are judged, numbered from 0: the latter half, which leaves out warming up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub first: u64,
    pub last: u64,
}

impl Window {
    pub fn of(steps: u64) -> Self {
        let last = steps.saturating_sub(1);
        Self { first: last / 2, last }
    }

    pub fn steps(self) -> u64 {
        self.last - self.first
    }
}

impl Trend {
    pub fn add(&mut self, step: u64, amount: u64, window: Window) {
        if step <= window.first {
            self.base = amount;
        } else if amount > self.highest {
            (self.highs, self.last_high) = (self.highs + 1, step);
        } else {
            self.has_fallen |= amount < self.last;
        }
        (self.last, self.highest) = (amount, self.highest.max(amount));
    }

    /// Batches of varying size set a record now and then. A leak sets one at most steps, or else never gives back.
    pub fn grows(&self, window: Window) -> bool {
        let is_recent = window.last.saturating_sub(self.last_high) <= window.steps() / 2;
        self.highs >= 2 && is_recent && (3 * self.highs >= 2 * window.steps() || !self.has_fallen)
    }

    pub fn is_level(&self) -> bool {
        self.last == self.base && !self.has_fallen
    }

    pub fn rise_a_step(&self, window: Window) -> u64 {
        self.last.saturating_sub(self.base).div_ceil(window.steps().max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rise(amounts: &[u64]) -> Option<u64> {
        let (mut trend, window) = (Trend::default(), Window::of(amounts.len() as u64));
        (0..).zip(amounts).for_each(|(step, &amount)| trend.add(step, amount, window));
        trend.grows(window).then(|| trend.rise_a_step(window))
    }

    #[test]
    fn a_leak_grows_and_warming_up_or_noise_does_not() {
        assert_eq!(rise(&[0, 50, 60, 70]), Some(10));
        assert_eq!(rise(&[0, 0, 0, 9, 9, 9, 18, 18, 18, 27, 27, 27, 36]), Some(3));
        assert_eq!(rise(&[0, 50, 60, 60, 60, 60]), None);
        assert_eq!(rise(&[5, 3, 6, 2, 5, 7, 1, 4, 8]), None);
        assert_eq!(rise(&[1, 1, 1, 1, 1, 1, 1, 2, 3, 3, 3, 3, 3]), None);
    }
}
