//! A progress bar on stderr, drawn only on a terminal and only for work that takes a while.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const STEPS: u64 = 1000;
const QUIET_FOR: Duration = Duration::from_millis(300);

/// Clears itself when dropped.
pub struct Progress {
    bar: ProgressBar,
    began: Instant,
}

impl Progress {
    pub fn new(label: &'static str) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(STEPS), ProgressDrawTarget::stderr());
        let bar = bar.with_style(style).with_message(label).with_finish(ProgressFinish::AndClear);
        Self { bar, began: Instant::now() }
    }

    /// `done` runs from 0 to 1.
    pub fn set(&self, done: f64) {
        if self.began.elapsed() > QUIET_FOR {
            self.bar.set_position((done * STEPS as f64) as u64);
        }
    }

    /// Runs `write` with the bar off the screen.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.began.elapsed() > QUIET_FOR { self.bar.suspend(write) } else { write() }
    }
}
