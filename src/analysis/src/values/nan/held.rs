//! What is known of each buffer between the launches that reach it.

use std::rc::Rc;

use cudatrace_trace::event::{Buffer, Contents, Counts, Dtype, LaunchId, Operator, Skipped};

use super::outbreak::{InfSource, Outbreak, Sighting, Taint};
use crate::model::ProcessModel;
use crate::values::{Extents, Types, User, Work, types};

/// A buffer is held to have no more outbreaks, or sources of Inf, than these.
pub(super) const MOST_SOURCES: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Held {
    /// What the last launch took it for.
    pub dtype: Option<Dtype>,
    /// It is a tensor that kernels take for different types, as they do a library's workspace, so none holds for all of it.
    pub is_arena: bool,
    /// At its last scan, and which launch that was for; `None` once a copy has written to it.
    pub scanned: Option<(Counts, LaunchId)>,
    pub taint: Taint,
    pub inf_sources: Vec<InfSource>,
    pub stale: Option<Stale>,
    /// Of a workspace: the one call of an operator for which it passes its contents on.
    pub call: Option<u64>,
    pub user: Option<User>,
}

/// NaN that are probably stale bytes.
#[derive(Clone, Debug, Default)]
pub(super) struct Stale {
    /// What last wrote to the rest of the buffer.
    pub writer: Option<Rc<Work>>,
}

/// One buffer of the current launch.
pub(super) struct Reached<'a> {
    pub buffer: &'a Buffer,
    pub dtype: Option<Dtype>,
    pub before: Option<Counts>,
    pub after: Option<Counts>,
    pub held: Held,
    /// It holds NaN that no scanned work put there. With the launch that last found it without.
    pub unexplained: Option<Option<LaunchId>>,
    /// Nothing orders the launch behind the last that reached it, so this scan may be the earlier one. It is worked out
    /// only where there is NaN.
    pub is_in_a_race: bool,
}

impl<'a> Reached<'a> {
    /// Takes out what is known of a buffer, and brings that in line with what the scan before the launch found.
    /// `races_with` says whether nothing orders the launch behind an earlier one.
    pub fn take(
        buffers: &mut Extents<Held>,
        buffer: &'a Buffer,
        types: &Types,
        call: u64,
        has_holes: bool,
        races_with: impl Fn(User) -> bool,
    ) -> Self {
        let mut parts = buffers.take(buffer.address..buffer.end());
        parts.retain(|(_, held)| !buffer.new && held.call.is_none_or(|own| own == call));
        let is_known = !parts.is_empty();
        let mut held = match &mut parts[..] {
            [(span, held)] if *span == (buffer.address..buffer.end()) => std::mem::take(held),
            parts => {
                parts.iter_mut().for_each(|(_, held)| held.taint.is_accounted_for = true);
                let outbreaks = outbreaks_of(parts.iter().flat_map(|(_, held)| &held.taint.outbreaks));
                let inf_sources = inf_sources_of(parts.iter().flat_map(|(_, held)| &held.inf_sources));
                Held { taint: Taint { outbreaks, is_accounted_for: false }, inf_sources, ..Held::default() }
            }
        };
        let given = types.of(buffer);
        let is_retyped = std::mem::replace(&mut held.dtype, given) != given && held.user.is_some();
        held.is_arena |= is_retyped && buffer.tensor;
        let dtype = given.filter(|_| !held.is_arena);
        let [before, after] = [buffer.before, buffer.after].map(|side| types::counts(side?, dtype?));
        let has_nan = [before, after].iter().flatten().any(|it| it.nan > 0) || !held.taint.outbreaks.is_empty();
        let is_in_a_race = has_nan && held.user.is_some_and(races_with);
        let mut unexplained = None;
        if let Some(before) = before {
            held.inf_sources.retain(|_| before.inf > 0);
            match held.scanned {
                _ if before.nan == 0 => (held.taint, held.stale) = Default::default(),
                _ if !held.taint.outbreaks.is_empty() => {}
                Some((last, id)) if last.nan == 0 && !is_retyped && !is_in_a_race => unexplained = Some(Some(id)),
                None if !is_known && !buffer.new && has_holes => unexplained = Some(None),
                _ => drop(held.stale.get_or_insert_default()),
            }
        }
        Self { buffer, dtype, before, after, held, unexplained, is_in_a_race }
    }

    /// What it held may have gone into the launch's results.
    pub fn is_input(&self) -> bool {
        !(self.buffer.new && self.buffer.is_changed())
    }

    pub fn holds_nan(&self) -> bool {
        self.after.is_some_and(|after| after.nan > 0)
    }

    /// A resized tensor is known only by its block, whose last bytes it leaves as they were.
    pub fn may_hold_only_a_stale_end(&self) -> bool {
        /// PyTorch's blocks are multiples of this.
        const ROUNDING: u64 = 512;
        let (Some(before), Some(after)) = (self.buffer.before, self.buffer.after) else { return false };
        let size = self.dtype.and_then(Dtype::element_bytes).unwrap_or(ROUNDING);
        let has_no_more = after.counts.nan <= before.counts.nan && after.canonical_nan <= before.canonical_nan;
        let fits = self.buffer.bytes.is_multiple_of(ROUNDING) && u64::from(after.counts.nan) * size < ROUNDING;
        self.buffer.new && self.buffer.tensor && has_no_more && fits
    }

    /// Stale bytes can hold more NaN than a launch then writes, but few of them are canonical.
    pub fn has_gained_nan(&self) -> bool {
        let is_canonical = |side: Option<Contents>| side.is_some_and(|it| it.canonical_nan == it.counts.nan);
        let is_renewed =
            self.held.stale.is_some() && is_canonical(self.buffer.after) && !is_canonical(self.buffer.before);
        let before = self.before.map_or(0, |before| before.nan);
        self.buffer.is_changed() && self.after.is_some_and(|after| after.nan > before || after.nan > 0 && is_renewed)
    }

    /// It was not read, or not as a type, so it may now hold whatever came in.
    pub fn may_hold_anything(&self) -> bool {
        let is_unread = matches!(self.buffer.skipped, Some(Skipped::Workspace | Skipped::TooLarge));
        self.after.is_none() && (self.buffer.is_changed() || is_unread)
    }

    pub fn sighting(&self, counts: Counts, model: &ProcessModel, op: Option<&Operator>) -> Sighting {
        Sighting::of(self.buffer, self.dtype.unwrap_or(Dtype::UNKNOWN), counts, model, op)
    }
}

pub(super) fn outbreaks_of<'a>(all: impl Iterator<Item = &'a Rc<Outbreak>>) -> Vec<Rc<Outbreak>> {
    union(all, |outbreak| outbreak.work.id)
}

pub(super) fn inf_sources_of<'a>(all: impl Iterator<Item = &'a InfSource>) -> Vec<InfSource> {
    union(all, |work| work.id)
}

/// In order and without repeats. Of many it keeps the earliest, and the latest, so that old ones cannot hide that.
fn union<'a, T: 'a>(all: impl Iterator<Item = &'a Rc<T>>, id: impl Fn(&T) -> LaunchId) -> Vec<Rc<T>> {
    let mut all = Vec::from_iter(all.cloned());
    all.sort_by_key(|it| (id(it), Rc::as_ptr(it)));
    all.dedup_by(|a, b| Rc::ptr_eq(a, b));
    if all.len() > MOST_SOURCES {
        all.drain(MOST_SOURCES - 1..all.len() - 1);
    }
    all
}
