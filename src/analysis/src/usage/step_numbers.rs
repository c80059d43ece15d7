//! Which step of a job's loop a launch belongs to.

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::read::Error;

use super::lines::Lines;
use super::steps::{Beats, kind_of};
use crate::model::Options;
use crate::pass::Pass;
use crate::stacks::Symbolizer;

/// From 0, as a loop counts. `None` where there is no loop, or its start was dropped, or the launch is outside it.
pub(crate) fn step_of(
    pass: Pass<'_>,
    index: usize,
    id: LaunchId,
    symbolizer: &mut Symbolizer,
) -> Result<Option<u64>, Error> {
    let (mut beats, mut lines) = (Beats::default(), Lines::new(symbolizer));
    let gaps = pass.read(index, Options::default(), |_, event, _| beats.add(event, &mut lines))?.gaps;
    let is_whole = gaps.evicted.is_none() && !gaps.may_lack_anything();
    let beat = beats.clone().choose(false).filter(|beat| is_whole && !beat.may_be_a_layer && !beat.ends_before(id));
    let Some((opener, steps)) = beat.and_then(|beat| Some((beats.opener(&beat)?, beat.count))) else {
        return Ok(None);
    };
    let mut begun = 0_u64;
    pass.read(index, Options::default(), |_, event, _| {
        begun += u64::from(kind_of(event, &mut lines).is_some_and(|(kind, own)| kind == opener.kind && own <= id));
    })?;
    Ok(begun.checked_sub(1).map(|before| before / (opener.count / steps)))
}
