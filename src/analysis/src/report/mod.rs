//! The launch-level profile: where the time went, in one pass and in bounded memory.
//!
//! Each launch goes into the tables of [`groups`], and as a small sample into a window of its
//! process. A full window is searched for the repeating step and swept for GPU idle gaps.

mod csv;
mod durations;
mod groups;
mod host;
mod html;
mod labels;
mod model;
mod occupancy;
mod process;
mod step;
mod table;
mod verdict;
pub(crate) mod wording;

use cudatrace_trace::event::Event;
use cudatrace_trace::read;

pub use csv::write_csv;
pub use groups::By;
pub use html::write_html;
pub use model::*;
pub use table::{Screen, write_summary, write_text};

use crate::pass::Pass;
use groups::Tables;
use process::Profiler;

impl Report {
    pub fn of(pass: Pass<'_>, by: By) -> Result<Self, read::Error> {
        let mut tables = Tables::new(by);
        let mut processes = Vec::new();
        for (place, source) in pass.trace.sources.iter().enumerate() {
            let mut profiler = Profiler::new(&source.process);
            tables.begin(&source.process);
            pass.read(place, |event| {
                match event {
                    Event::Launch(launch) if launch.captured => profiler.capture(launch),
                    Event::Launch(launch) => profiler.launch(launch, tables.add(launch)),
                    Event::Note(note) => profiler.note(note),
                }
                Ok::<(), read::Error>(())
            })?;
            processes.push(profiler.finish(source, &|row| tables.kernel_name(row)));
        }
        let (kernels, groups) = tables.finish();
        let mut report = Self {
            verdict: Vec::new(),
            totals: processes.iter().map(|process| process.totals).sum(),
            by,
            kernels,
            groups,
            processes,
        };
        report.verdict = verdict::lines(&report, pass);
        Ok(report)
    }
}
