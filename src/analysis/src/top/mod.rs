//! A running job as it stands: rates, steps, the busiest kernels, memory, and who is in trouble.
//!
//! A [`Watch`] keeps a model of each process and feeds it only what is new. It keeps sums over a window of
//! time, and no launch, so its memory does not grow with the length of the job.

mod busiest;
mod frame;
mod memory;
mod monitor;
mod recent;
mod schema;
mod step;
mod table;
mod text;
mod trouble;
mod untimed;
mod vitals;

use cudatrace_trace::read::{Selection, Trace};

use busiest::Busiest;
use monitor::{Monitor, Round};
use recent::Window;
pub use schema::*;
pub use text::{By, Line, Tone, View, lay_out, verdict};

/// A search for steps takes some megabytes, so only this many live processes have one.
const MOST_SEARCHES: usize = 16;
/// The launches that may wait for their GPU times, in all live processes together.
const MOST_UNTIMED: usize = 1 << 20;

pub struct Watch {
    selection: Selection,
    busiest: Busiest,
    /// By the place of their process in the trace.
    monitors: Vec<Monitor>,
    why_command: String,
}

impl Watch {
    /// Figures are of the last `window_ns`. `why_command` is what a frame tells the user to run.
    pub fn new(selection: Selection, window_ns: u64, why_command: String) -> Self {
        Self { selection, busiest: Busiest::new(Window::of(window_ns)), monitors: Vec::new(), why_command }
    }

    /// Reads what is new. `trace` is the same each time, but for sources added at its end. `progress`
    /// is told the share of the processes that have been read.
    pub fn refresh(&mut self, trace: &Trace, now_unix_ns: &dyn Fn() -> u64, progress: &dyn Fn(f64)) -> Frame {
        let live = trace.sources.len() - self.monitors.iter().filter(|monitor| monitor.is_closed()).count();
        self.monitors.resize_with(trace.sources.len(), Monitor::default);
        let mut searches = self.monitors.iter().filter(|monitor| monitor.searches()).count();
        for (at, (monitor, source)) in self.monitors.iter_mut().zip(&trace.sources).enumerate() {
            searches -= usize::from(monitor.searches());
            monitor.refresh(Round {
                source,
                selection: &self.selection,
                busiest: &mut self.busiest,
                now_unix_ns: now_unix_ns(),
                may_search: searches < MOST_SEARCHES,
                most_untimed: MOST_UNTIMED / live.max(1),
                progress: &|done| progress((at as f64 + done) / trace.sources.len() as f64),
            });
            searches += usize::from(monitor.searches());
        }
        frame::of(trace, &self.selection, &self.monitors, &mut self.busiest, &self.why_command)
    }
}
