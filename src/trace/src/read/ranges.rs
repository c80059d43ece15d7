//! Which ranges are open around an event.
//!
//! A thread is inside the ranges that it pushed and those opened for the whole process. A thread
//! that has never pushed one, such as PyTorch's autograd thread, is taken to work for the others,
//! and is inside theirs. The ranges that NVIDIA's libraries push around their own calls count for neither.

use std::collections::HashSet;
use std::sync::Arc;

use crate::event::{Edge, Range};

/// Ranges that are never closed must not make every look-up slow; the oldest are forgotten.
const MOST_OPEN: usize = 4096;

const LIBRARY_PREFIXES: [&str; 3] = ["cub::", "thrust::", "nccl"];

#[derive(Debug)]
struct OpenRange {
    number: u64,
    name: Arc<str>,
    /// The thread that pushed it.
    owner: Option<u32>,
    is_a_librarys: bool,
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
        let is_a_librarys = LIBRARY_PREFIXES.iter().any(|prefix| range.name.starts_with(prefix));
        if range.thread && !is_a_librarys {
            self.pushers.insert(tid);
        }
        if self.open.len() == MOST_OPEN {
            self.open.drain(..MOST_OPEN / 2);
        }
        self.open.push(OpenRange {
            number: range.range,
            name: range.name.clone(),
            owner: range.thread.then_some(tid),
            is_a_librarys,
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
        let is_lent = move |open: &OpenRange| !open.is_a_librarys && !self.pushers.contains(&tid);
        self.open.iter().rev().filter(move |open| open.owner.is_none_or(|owner| owner == tid || is_lent(open)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_calls_a_library_still_works_for_the_others() {
        let mut ranges = Ranges::default();
        for (tid, range, name) in [(1, 1, "step"), (2, 2, "cub::DeviceRadixSort"), (3, 3, "loader")] {
            ranges.apply(tid, &Range { name: name.into(), edge: Edge::Start, range, thread: true }, Some("step"));
        }
        assert_eq!([1, 2, 3].map(|tid| ranges.is_in_wanted(tid)), [true, true, false]);
        assert_eq!(Vec::from_iter(ranges.around(4).map(|open| &*open.name)), ["loader", "step"]);
    }
}
