//! The launch-level profile: where the time went, in one pass and in bounded memory.
//!
//! Each launch goes into the tables of [`groups`], and as a small sample into a window of its
//! process. A full window is searched for the repeating step, swept for GPU idle gaps, and
//! charged to [`causes`].

mod bound;
mod causes;
mod collectives;
mod csv;
mod durations;
mod estimate;
mod groups;
mod host;
mod html;
mod labels;
mod names;
mod profiler;
mod sample;
mod schema;
mod step;
mod table;
mod utilization;
mod verdict;

use cudatrace_trace::event::{Body, Event, Transfer};
use cudatrace_trace::read;
use cudatrace_trace::settings::Timing;

pub use csv::write_csv;
pub use groups::Tables;
pub use html::{Page, write_html};
pub use schema::*;
pub use table::{Screen, write_summary, write_text};

use crate::fmt::narrowing;
use crate::model::{Options, TraceGaps};
use crate::pass::Pass;
use crate::stacks::Package;
use collectives::CollectiveProfiler;
use names::GroupNames;
use profiler::Profiler;

impl Report {
    pub fn of(pass: Pass<'_>, by: By) -> Result<Self, read::Error> {
        Ok(Self::looking_inside(pass, by, &[])?.0)
    }

    /// A report whose call sites may lie in these installed packages, and the tables that its page needs.
    pub fn looking_inside(pass: Pass<'_>, by: By, packages: &[Package]) -> Result<(Self, Tables), read::Error> {
        let mut tables = Tables::new(by, GroupNames::new(packages));
        let (mut processes, mut gaps) = (Vec::new(), TraceGaps::new(pass.trace));
        let mut has_unsuccessful_call = false;
        // Only that of the first process with most launches is kept, which the verdict is about.
        let (mut evidence, mut most_launches) = (None, 0);
        let mut collectives = CollectiveProfiler::new(pass.trace);
        for (index, source) in pass.trace.sources.iter().enumerate() {
            let mut profiler = Profiler::new(&source.process);
            tables.begin(&source.process);
            let options = Options { ranges: true, ..Options::default() };
            let model = pass.read(index, options, |model, event, selected| {
                collectives.add(event, selected);
                match event {
                    Event::Launch(_) if !selected => {}
                    Event::Launch(launch) if launch.captured => profiler.capture(launch),
                    Event::Launch(launch) => profiler.launch(model, launch, tables.add(launch)),
                    Event::Note(note) => {
                        profiler.note(model, note, selected);
                        if let (Body::Copy(Transfer { gpu: Some(span), .. }), true) = (&note.body, selected) {
                            tables.add_copy(note, span.duration_ns());
                        }
                    }
                }
            })?;
            collectives.end_process();
            gaps.add(&model.gaps);
            has_unsuccessful_call |= model.has_unsuccessful_call;
            let (process, found) = profiler.finish(&model, &|row| tables.kernel_name(row));
            found.stacks().for_each(|stack| tables.names.meet(stack));
            if process.totals.launches > most_launches {
                (evidence, most_launches) = (Some(found), process.totals.launches);
            }
            processes.push(process);
        }
        let (kernels, groups) = tables.finish();
        let mut report = Self {
            verdict: Vec::new(),
            causes: Vec::new(),
            totals: processes.iter().map(|process| process.totals).sum(),
            by,
            narrowing: narrowing(pass.selection),
            missing_ranks: gaps.missing_ranks.clone(),
            kernels,
            groups,
            collectives: collectives.finish(&processes),
            processes,
            has_unsuccessful_call,
            is_sampled: pass.trace.sources.iter().any(|source| source.process.modes.timing == Timing::Sampled),
        };
        if let Some((evidence, (_, main))) = evidence.zip(verdict::main_process(&report)) {
            report.causes = evidence.into_causes(verdict::main_gpu(main), &mut tables.names.symbolizer);
        }
        report.verdict = verdict::lines(&report, pass, &gaps, &tables.names);
        Ok((report, tables))
    }
}
