//! The flag that would show what this report cannot.

use cudatrace_trace::event::{LossKind, Modes};
use cudatrace_trace::settings::Timing;
use cudatrace_trace::text::Escaped;

use crate::fmt::{clipped, listed};
use crate::pass::Pass;
use crate::report::names::{GroupNames, NO_MODULE, NO_OPERATOR, NO_PYTHON, NO_RANGE, NO_STACK};
use crate::report::schema::{By, ProcessReport, Report, Row};

/// A row with less of the time, or of the launches, is not worth splitting.
const LARGE_ROW: f64 = 0.2;
const SITE_WIDTH: usize = 48;

pub(super) fn all(report: &Report, main: &ProcessReport, pass: Pass<'_>, names: &GroupNames) -> Vec<String> {
    let Some(source) = pass.trace.sources.iter().find(|it| it.process.key == main.process) else { return Vec::new() };
    let modes = &source.process.modes;
    let hints = [
        distortion(modes),
        ungrouped(report, main, modes),
        unmet(names),
        library(report, names),
        causes(report, main, modes),
    ];
    hints.into_iter().flatten().collect()
}

fn is_large(report: &Report, row: &Row) -> bool {
    row.share.unwrap_or(row.count as f64 / report.totals.launches as f64) >= LARGE_ROW
}

fn ungrouped(report: &Report, main: &ProcessReport, modes: &Modes) -> Option<String> {
    let only = if let [only] = report.rows() { only.label.text.as_str() } else { "" };
    let lacks_python = report.rows().iter().any(|row| row.label.text == NO_PYTHON && is_large(report, row));
    let loss = main.losses.iter().find(|loss| loss.kind == LossKind::Ops);
    let advice = match (report.by, only, loss) {
        (By::Line, NO_STACK, _) => "These launches have no call stacks; `cudatrace record --stacks` records them.",
        (By::Module, NO_STACK, _) => {
            "These launches have no call stacks; `cudatrace record --ops --stacks` gives modules."
        }
        (By::Range, NO_RANGE, _) => {
            "No launch is inside a range; mark some with NVTX, such as by torch.cuda.nvtx.range."
        }
        (By::Op | By::Module, _, Some(loss)) => {
            return Some(format!("--ops left something out: {}.", Escaped(&loss.reason)));
        }
        (By::Op, NO_OPERATOR, _) if modes.ops => {
            "No launch is inside a PyTorch operator; --by line or --by kernel may tell more."
        }
        (By::Op, NO_OPERATOR, _) => "These launches have no operators; `cudatrace record --ops` records PyTorch's.",
        (By::Module, NO_MODULE | NO_PYTHON, _) => "No launch has a Python function called forward on its stack.",
        (By::Module, ..) if lacks_python && !modes.ops => {
            "The backward pass has no Python frames; `cudatrace record --ops --stacks` gives it the forward pass's."
        }
        _ => return None,
    };
    Some(advice.into())
}

fn unmet(names: &GroupNames) -> Option<String> {
    let unmet = Vec::from_iter(names.unmet.iter().map(|package| Escaped(&package.name).to_string()));
    (names.has_met_a_stack && !unmet.is_empty())
        .then(|| format!("--inside: no call stack passes through an installed package called {}.", listed(&unmet)))
}

/// Where a whole model of some library lands on one of the user's lines.
fn library(report: &Report, names: &GroupNames) -> Option<String> {
    let mut large = report.rows().iter().filter(|row| is_large(report, row));
    let (site, library) = large.find_map(|row| names.libraries.get_key_value(&row.label.text))?;
    Some(format!("`--inside {}` splits the row of {}.", Escaped(library), clipped(site, SITE_WIDTH)))
}

fn distortion(modes: &Modes) -> Option<String> {
    let flag = if modes.snapshot.is_some() { "--snapshot" } else { (!modes.scan.is_off()).then_some("--scan")? };
    Some(format!("These times include the work of {flag}, which shows as idle time; record without it to profile."))
}

fn causes(report: &Report, main: &ProcessReport, modes: &Modes) -> Option<String> {
    let lacks_lines = !modes.stacks && report.causes.iter().all(|cause| cause.call_site.is_none());
    let is_in_pytorch =
        report.causes.iter().flat_map(|cause| &cause.call_site).any(|site| site.starts_with("libtorch"));
    let text = match (main.totals.timed > 0 && modes.timing != Timing::Sampled, lacks_lines) {
        _ if report.causes.is_empty() => return None,
        (true, false) if is_in_pytorch && !modes.ops => {
            "`cudatrace record --ops --stacks` gives the backward pass its lines."
        }
        (true, false) => return None,
        (true, true) => "`cudatrace record --stacks` gives each cause its line; for PyTorch, add --ops.",
        (false, false) => "Without --timing the causes' shares are of the host's time, and the GPU may work meanwhile.",
        (false, true) => "Without --timing the causes' shares are of the host's time; --stacks gives each its line.",
    };
    Some(text.into())
}
