//! Says who holds each GPU's memory at the peak and at the end, and what grows each step.

mod report;
mod text;

use cudatrace_trace::event::LossKind;
use cudatrace_trace::read::{Error, Source};

pub use self::report::MemoryReport;
pub use self::text::to_text;
use crate::findings::{Caching, Caveat};
use crate::fmt::narrowing;
use crate::model::ProcessModel;
use crate::pass::Pass;
use crate::stacks::Symbolizer;
use crate::usage::{self, ProcessUsage};

pub fn memory(pass: Pass<'_>) -> Result<MemoryReport, Error> {
    let (mut processes, mut caveats, mut symbolizer) = (Vec::new(), Vec::new(), Symbolizer::default());
    for (index, source) in pass.trace.sources.iter().enumerate() {
        let mut caching = Caching::default();
        let (usage, model) = usage::measure(pass, index, None, &mut symbolizer, |model, it| caching.add(model, it))?;
        caveats.extend(caveats_of(source, &model, &usage, &caching).map(|reason| Caveat::new(source, reason, false)));
        if !usage.devices.is_empty() {
            processes.push(usage);
        }
    }
    caveats.extend(Caveat::of_missing_ranks(pass.trace));
    Ok(MemoryReport::new(processes, caveats, narrowing(pass.selection), pass.trace.sources.len()))
}

fn caveats_of(
    source: &Source,
    model: &ProcessModel,
    usage: &ProcessUsage,
    caching: &Caching,
) -> impl Iterator<Item = String> {
    let (modes, gaps) = (&source.process.modes, &model.gaps);
    let lacks_ops = gaps.losses.iter().any(|loss| loss.kind == LossKind::Ops);
    let fixed = [
        (gaps.evicted.is_some(), "--keep dropped the start of the run, which may have had a higher peak"),
        (gaps.may_lack_anything(), "part of the trace is missing, and with it perhaps allocations and frees"),
        (lacks_ops, "part of what --ops records is missing"),
        (!modes.stacks && !usage.devices.is_empty(), "to get your lines, record again with --stacks"),
    ];
    let hidden = caching.caveat(model, modes, "its tensors, so these are the blocks of its pool");
    hidden.into_iter().chain(fixed.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()))
}
