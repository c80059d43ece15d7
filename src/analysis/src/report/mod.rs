//! The launch-level profile: where the time went, in one pass and in bounded memory.
//!
//! Each launch goes into the tables of [`groups`], and as a small sample into a window of its
//! process. A full window is searched for the repeating step and swept for GPU idle gaps.

mod bound;
mod csv;
mod durations;
mod groups;
mod host;
mod html;
mod labels;
mod profiler;
mod sample;
mod schema;
mod step;
mod table;
mod utilization;
mod verdict;

use cudatrace_trace::event::Event;
use cudatrace_trace::read;

pub use csv::write_csv;
pub use html::write_html;
pub use schema::*;
pub use table::{Screen, write_summary, write_text};

use crate::fmt::narrowing;
use crate::model::{Options, TraceGaps};
use crate::pass::Pass;
use groups::Tables;
use profiler::Profiler;

impl Report {
    pub fn of(pass: Pass<'_>, by: By) -> Result<Self, read::Error> {
        let mut tables = Tables::new(by);
        let (mut processes, mut gaps) = (Vec::new(), TraceGaps::new(pass.trace));
        let mut has_unsuccessful_call = false;
        for (index, source) in pass.trace.sources.iter().enumerate() {
            let mut profiler = Profiler::new(&source.process);
            tables.begin(&source.process);
            let options = Options { ranges: true, ..Options::default() };
            let model = pass.read(index, options, |model, event, selected| match event {
                Event::Launch(_) if !selected => {}
                Event::Launch(launch) if launch.captured => profiler.capture(launch),
                Event::Launch(launch) => profiler.launch(model, launch, tables.add(launch)),
                Event::Note(note) => profiler.note(model, note, selected),
            })?;
            gaps.add(&model.gaps);
            has_unsuccessful_call |= model.has_unsuccessful_call;
            processes.push(profiler.finish(&model, &|row| tables.kernel_name(row)));
        }
        let (kernels, groups) = tables.finish();
        let mut report = Self {
            verdict: Vec::new(),
            totals: processes.iter().map(|process| process.totals).sum(),
            by,
            narrowing: narrowing(pass.selection),
            missing_ranks: gaps.missing_ranks.clone(),
            kernels,
            groups,
            processes,
            has_unsuccessful_call,
        };
        report.verdict = verdict::lines(&report, pass, &gaps);
        Ok(report)
    }
}
