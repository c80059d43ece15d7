//! A progress bar on stderr, drawn only on a terminal and only for work that takes a while.

use std::cell::Cell;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const STEPS: u64 = 1000;
const QUIET_FOR: Duration = Duration::from_millis(300);
const BETWEEN_LINES: Duration = Duration::from_secs(5);

/// Clears itself when dropped.
pub struct Progress {
    bar: ProgressBar,
    began: Instant,
    /// When a line is next due in place of the bar.
    next_line: Cell<Option<Instant>>,
}

impl Progress {
    pub fn new(label: &'static str) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(STEPS), ProgressDrawTarget::stderr());
        let bar = bar.with_style(style).with_message(label).with_finish(ProgressFinish::AndClear);
        Self { bar, began: Instant::now(), next_line: Cell::new(None) }
    }

    /// With `has_lines`, it prints a line now and then where no bar can be drawn, as in a batch job's log.
    pub fn or_lines(self, has_lines: bool) -> Self {
        self.next_line.set((has_lines && self.bar.is_hidden()).then_some(self.began + BETWEEN_LINES));
        self
    }

    /// `done` runs from 0 to 1.
    pub fn set(&self, done: f64) {
        if self.began.elapsed() > QUIET_FOR {
            self.bar.set_position((done * STEPS as f64) as u64);
        }
        if self.next_line.get().is_some_and(|due| due <= Instant::now()) {
            self.next_line.set(Some(Instant::now() + BETWEEN_LINES));
            eprintln!("cudatrace: {}: {:.0}%", self.bar.message(), 100.0 * done);
        }
    }

    /// Runs `write` with the bar off the screen.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        if self.began.elapsed() > QUIET_FOR { self.bar.suspend(write) } else { write() }
    }
}
