//! Chooses the group that the others are held against, where there is evidence for one.

use cudatrace_trace::event::{Event, LaunchId};
use cudatrace_trace::read::{Error, Selection};
use foldhash::HashMap;

use super::divergence::{Divergence, find_divergence};
use super::profile::{LaunchHasher, Level, Profile};
use super::schema::Reference;

/// What was done only once before may be start-up work, and is no pattern.
const LEAST_PRECEDENTS: u64 = 2;
/// A job whose dimensions keep changing has endless successions, and no pattern among them.
const MOST_SUCCESSIONS: usize = 1 << 18;

/// `groups` has the largest first. Of two that are equally large, this moves the one that kept to
/// its pattern to the front.
pub fn choose_reference(
    groups: &mut [Vec<&Profile<'_>>],
    level: Level,
    selection: &Selection,
) -> Result<Option<Reference>, Error> {
    let (first, second) = match &*groups {
        [first, second, ..] if first.len() > second.len() => return Ok(Some(Reference::Majority)),
        [first, second] => (first[0], second[0]),
        _ => return Ok(None),
    };
    let Divergence::At { own: Some(in_second), reference: Some(in_first) } =
        find_divergence(second, first, level, selection)?
    else {
        return Ok(None);
    };
    match [precedents(first, in_first, level, selection)?, precedents(second, in_second, level, selection)?] {
        [Some(LEAST_PRECEDENTS..), Some(0)] => {}
        [Some(0), Some(LEAST_PRECEDENTS..)] => groups.swap(0, 1),
        _ => return Ok(None),
    }
    Ok(Some(Reference::Precedent))
}

/// How often a rank's thread had made the launch `id` after the kernel that it follows there. `None`
/// if that was not counted.
fn precedents(profile: &Profile<'_>, id: LaunchId, level: Level, selection: &Selection) -> Result<Option<u64>, Error> {
    let (mut events, mut hasher) = (profile.source.events(selection)?, LaunchHasher::default());
    let mut last_kernels = HashMap::<u32, u64>::default();
    let mut successions = HashMap::<(Option<u64>, u64), u64>::default();
    let mut identify = |event: Event<'_>| match event {
        Event::Launch(launch) if !launch.captured => Some((launch.tid, hasher.of(launch))),
        _ => None,
    };
    for (tid, launch) in std::iter::from_fn(|| events.next(&mut identify)).flatten() {
        let before = last_kernels.insert(tid, launch.at(Level::Kernels));
        let count = successions.entry((before, launch.at(level))).or_default();
        if launch.id == id {
            return Ok(Some(*count));
        }
        *count += 1;
        if successions.len() > MOST_SUCCESSIONS {
            break;
        }
    }
    Ok(None)
}
