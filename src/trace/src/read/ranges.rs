//! Which ranges are open around an event.
//!
//! A thread is inside the ranges that it pushed and those opened for the whole process. A thread
//! that has never pushed one, such as PyTorch's autograd thread, is taken to work for the others,
//! and is inside theirs.

use std::collections::HashSet;
use std::sync::Arc;

use crate::event::{Edge, Range};

/// Ranges that are never closed must not make every look-up slow; the oldest are forgotten.
const MOST_OPEN: usize = 4096;

#[derive(Debug)]
struct OpenRange {
    number: u64,
    name: Arc<str>,
    /// The thread that pushed it.
    owner: Option<u32>,
    wanted: bool,
}

#[derive(Debug, Default)]
pub(super) struct Ranges {
    /// Oldest first.
    open: Vec<OpenRange>,
    pushers: HashSet<u32>,
}

impl Ranges {
    /// `wanted` is the text that the selection looks for in names.
    pub fn apply(&mut self, tid: u32, range: &Range, wanted: Option<&str>) {
        if range.edge == Edge::End {
            if let Some(at) = self.open.iter().rposition(|open| open.number == range.range) {
                self.open.remove(at);
            }
            return;
        }
        if range.thread {
            self.pushers.insert(tid);
        }
        if self.open.len() == MOST_OPEN {
            self.open.drain(..MOST_OPEN / 2);
        }
        self.open.push(OpenRange {
            number: range.range,
            name: range.name.clone(),
            owner: range.thread.then_some(tid),
            wanted: wanted.is_some_and(|text| range.name.contains(text)),
        });
    }

    #[inline]
    pub fn innermost(&self, tid: u32) -> Option<&Arc<str>> {
        self.around(tid).next().map(|open| &open.name)
    }

    pub fn is_in_wanted(&self, tid: u32) -> bool {
        self.around(tid).any(|open| open.wanted)
    }

    #[inline]
    fn around(&self, tid: u32) -> impl Iterator<Item = &OpenRange> {
        let applies = move |owner| owner == tid || !self.pushers.contains(&tid);
        self.open.iter().rev().filter(move |open| open.owner.is_none_or(applies))
    }
}
