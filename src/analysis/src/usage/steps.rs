//! Finds a launch that comes once a step, so that memory can be compared at the same point of each.
//!
//! Such a launch recurs at even distances. So can one of an inner loop, and one that comes every hundredth step.
//! Many launches share the step's own count, so the outermost loop that has a fair share of them is taken.

use std::hash::BuildHasher;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, LaunchId, Note};
use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::lines::Lines;

/// Launches of further kinds are not followed.
const MOST_KINDS: usize = 1 << 16;
/// The first step sets things up, and it takes two more to show a trend.
const FEWEST_BEATS: u64 = 4;

/// The kind of launch that a step is counted by.
#[derive(Clone, Debug, Default)]
pub struct Beat {
    pub kind: u64,
    pub count: u64,
    pub call_site: Option<Arc<str>>,
    /// Its kernel, or its graph.
    pub name: String,
    /// It is part of a module's `forward`, so its loop may be that over a model's layers.
    pub may_be_a_layer: bool,
    first_id: LaunchId,
    last_id: LaunchId,
    last_gap: u64,
    /// The launches from its third time on, and those of them in a gap like the one before.
    judged: u64,
    even: u64,
}

impl Beat {
    /// Whether a launch comes after its last step.
    pub fn ends_before(&self, id: LaunchId) -> bool {
        self.last_id.saturating_add(self.last_gap) <= id
    }
}

/// The kind and id of a launch or a graph launch. A graph's kernels are part of theirs. It goes by the line and
/// not the whole stack, since a step is often called from one loop to warm up and then from another.
pub fn kind_of(event: Event<'_>, lines: &mut Lines<'_>) -> Option<(u64, LaunchId)> {
    let (what, id) = match event {
        Event::Launch(launch) if launch.graph.is_none() && !launch.captured => (Ok(launch.kernel().index), launch.id),
        Event::Note(Note { body: Body::GraphLaunch(graph), .. }) => (Err(graph.graph), graph.id),
        _ => return None,
    };
    let (line, op) = (lines.of(event.stack()), event.op().and_then(|op| op.outwards().last()));
    Some((FixedState::default().hash_one((what, line, op.map(|it| &it.name))), id))
}

/// Without Python's frames, only the backward pass and an optimizer's operators are known not to be.
fn may_be_in_a_module(event: Event<'_>) -> bool {
    match (event.stack().filter(|it| !it.python.is_empty()), event.op().and_then(|op| op.outwards().last())) {
        (Some(stack), _) => stack.python.iter().any(|frame| frame.function == "forward"),
        (None, Some(op)) => !["autograd::", "aten::_foreach", "aten::_fused"].iter().any(|it| op.name.starts_with(it)),
        (None, None) => false,
    }
}

#[derive(Clone, Default)]
pub struct Beats {
    kinds: HashMap<u64, Beat>,
    last_id: LaunchId,
}

impl Beats {
    pub fn add(&mut self, event: Event<'_>, lines: &mut Lines<'_>) {
        let Some((kind, id)) = kind_of(event, lines) else { return };
        self.last_id = id;
        if let Some(beat) = self.kinds.get_mut(&kind) {
            let gap = id.saturating_sub(beat.last_id);
            beat.count += 1;
            if beat.count >= FEWEST_BEATS {
                beat.judged += gap;
                beat.even += if gap.abs_diff(beat.last_gap) <= gap / 4 { gap } else { 0 };
            }
            (beat.last_id, beat.last_gap) = (id.max(beat.last_id), gap);
        } else if self.kinds.len() < MOST_KINDS {
            let name = match event {
                Event::Launch(launch) => launch.kernel().short_name().to_owned(),
                Event::Note(_) => "a graph".to_owned(),
            };
            let call_site = lines.of(event.stack()).cloned();
            let may_be_a_layer = may_be_in_a_module(event);
            let beat =
                Beat { kind, count: 1, call_site, name, may_be_a_layer, first_id: id, last_id: id, ..Beat::default() };
            self.kinds.insert(kind, beat);
        }
    }

    /// The kind of launch that each of a beat's steps begins with. It may come several times a step.
    pub fn opener(&self, beat: &Beat) -> Option<&Beat> {
        let is_in_loop =
            |it: &&Beat| it.count.is_multiple_of(beat.count) && it.last_id.saturating_add(beat.last_gap) > beat.last_id;
        self.kinds.values().filter(is_in_loop).min_by_key(|it| it.first_id)
    }

    /// The beat of the longest loop; or, if `prefers_last`, of the loop that was still going at the end.
    pub fn choose(self, prefers_last: bool) -> Option<Beat> {
        let is_even = |it: &Beat| it.count >= FEWEST_BEATS && it.even > it.judged / 2;
        let mut beats = Vec::from_iter(self.kinds.into_values().filter(is_even));
        let span = |it: &Beat| it.last_id - it.first_id;
        let is_going = |it: &Beat| self.last_id.saturating_sub(it.last_id) / 2 <= it.last_gap;
        if prefers_last && beats.iter().any(is_going) {
            beats.retain(is_going);
        } else {
            // A short loop, such as the one that sets up the weights, is no step.
            let first_id = beats.iter().map(|it| it.first_id).min()?;
            beats.retain(|it| span(it) >= self.last_id.saturating_sub(first_id) / 4);
        }
        let longest = beats.iter().map(span).max()?;
        beats.retain(|it| span(it) >= longest / 2);
        beats.sort_by_key(|it| (it.count, it.first_id));
        // The trace can end in the middle of a step, so counts that differ by one go together.
        let up_to = |count: u64| beats.partition_point(|it| it.count <= count);
        let votes = |beat: &Beat| up_to(beat.count + 1) - up_to(beat.count - 1);
        let most = beats.iter().map(votes).max()?;
        let outermost = beats.iter().find(|it| 4 * votes(it) >= most)?.count;
        beats.retain(|it| (outermost..=outermost + 1).contains(&it.count));
        let may_be_a_layer = beats.iter().all(|it| it.may_be_a_layer);
        beats.into_iter().min_by_key(|it| it.first_id).map(|beat| Beat { may_be_a_layer, ..beat })
    }
}
