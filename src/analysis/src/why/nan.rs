//! Finds where NaN first appears in the processes that were scanned.

use cudatrace_trace::read::Error;

use crate::findings::{Caveat, Finding};
use crate::pass::Pass;
use crate::stacks::Symbolizer;

#[derive(Default)]
pub(super) struct Scanned {
    pub findings: Vec<Finding>,
    pub caveats: Vec<Caveat>,
    /// What was examined, for a verdict with no finding. `None` if nothing was.
    pub outcome: Option<String>,
}

pub(super) fn find(_: Pass<'_>, _: &mut Symbolizer) -> Result<Scanned, Error> {
    Ok(Scanned::default())
}
