//! The part of a process's events that a reader wants.

use std::ops::RangeInclusive;

use crate::event::LaunchId;

/// The launches with some ids, and the notes whose `next_id` is one of them.
#[derive(Clone, Debug)]
pub struct Excerpt {
    /// None is empty.
    spans: Vec<RangeInclusive<LaunchId>>,
}

impl Excerpt {
    pub fn whole() -> Self {
        Self::of([0..=LaunchId::MAX])
    }

    pub(super) fn of(spans: impl IntoIterator<Item = RangeInclusive<LaunchId>>) -> Self {
        Self { spans: spans.into_iter().filter(|span| !span.is_empty()).collect() }
    }

    /// The part of it among `ids`.
    pub fn within(&self, ids: RangeInclusive<LaunchId>) -> Self {
        Self::of(self.spans.iter().map(|span| *span.start().max(ids.start())..=*span.end().min(ids.end())))
    }

    pub fn first_id(&self) -> Option<LaunchId> {
        self.spans.iter().map(|span| *span.start()).min()
    }

    pub fn last_id(&self) -> Option<LaunchId> {
        self.spans.iter().map(|span| *span.end()).max()
    }

    pub(super) fn meets(&self, ids: RangeInclusive<LaunchId>) -> bool {
        self.spans.iter().any(|span| span.start().max(ids.start()) <= span.end().min(ids.end()))
    }
}
