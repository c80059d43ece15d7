//! The time that each call site has been charged, in one phase of a job.

use std::sync::Arc;

use cudatrace_trace::event::{LaunchId, Operator};
use foldhash::HashMap;

use super::suspect::Subject;
use crate::report::schema::CauseKind;

/// Past this many, operators and stacks are no longer told apart.
const MOST_ENTRIES: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub kind: CauseKind,
    pub subject: Subject,
    /// These two are 0 for none.
    pub stack: u32,
    pub op: u32,
}

/// An occasion is a step, or outside the steps the time from one launch to the next. Their numbers rise.
#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub total_ns: u64,
    /// The part of that in which the GPU may have been working, for all that the trace shows.
    pub unsure_ns: u64,
    pub count: u64,
    pub bytes: u64,
    pub first_id: LaunchId,
    pub occasions: u64,
    pub first_occasion: u64,
    pub last_occasion: u64,
    /// The most that one occasion was charged, and the last one's charge.
    pub largest_ns: u64,
    last_ns: u64,
    pub op: Option<Arc<Operator>>,
    /// Of a pause, the stack of the call before it.
    pub after_stack: u32,
}

impl Entry {
    pub fn charge(&mut self, ns: u64) {
        self.total_ns = self.total_ns.saturating_add(ns);
        self.last_ns = self.last_ns.saturating_add(ns);
        self.largest_ns = self.largest_ns.max(self.last_ns);
    }

    /// Counts one occurrence.
    pub fn occur(&mut self, occasion: u64, id: LaunchId, bytes: u64) {
        if self.occasions == 0 {
            (self.first_occasion, self.first_id) = (occasion, id);
        }
        if self.occasions == 0 || self.last_occasion != occasion {
            (self.occasions, self.last_occasion, self.last_ns) = (self.occasions + 1, occasion, 0);
        }
        self.count += 1;
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// Which occasions the two have in common is not kept, so they are taken to have as few as can be.
    pub fn merge(&mut self, other: Self) {
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.unsure_ns = self.unsure_ns.saturating_add(other.unsure_ns);
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.first_id = self.first_id.min(other.first_id);
        self.first_occasion = self.first_occasion.min(other.first_occasion);
        self.last_occasion = self.last_occasion.max(other.last_occasion);
        self.occasions = (self.occasions + other.occasions).min(self.last_occasion - self.first_occasion + 1);
        self.largest_ns = self.largest_ns.max(other.largest_ns);
    }

    /// The total, had its worst occasion been like the others.
    pub fn usual_ns(&self) -> u64 {
        let others_ns = self.total_ns - self.largest_ns;
        others_ns.saturating_add(others_ns / self.occasions.saturating_sub(1).max(1))
    }
}

/// Short gaps before launches.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Gaps {
    pub ns: u64,
    pub count: u64,
}

impl Gaps {
    #[inline]
    pub fn add(&mut self, other: Self) {
        (self.ns, self.count) = (self.ns.saturating_add(other.ns), self.count + other.count);
    }
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub entries: HashMap<Key, Entry>,
    /// The number of the current occasion, and how many there have been.
    pub occasion: u64,
    pub occasions: u64,
    /// The time that was examined, and the sum of the kernels' times in it.
    pub elapsed_ns: u64,
    pub kernels_ns: u64,
    /// The host's time in waits for the GPU.
    pub blocked_ns: u64,
    /// The launch calls, and the short gaps before them that no wait explains.
    pub launching: Gaps,
    pub launching_by_stack: HashMap<u32, Gaps>,
    pub first_id: Option<LaunchId>,
    pub launches: u64,
    /// Launches that came after one that the trace or the selection lacks.
    pub after_unseen: u64,
}

impl Ledger {
    /// The key under which `key` is kept, which is itself unless the ledger is full.
    pub fn place(&self, key: Key) -> Key {
        let has_room = self.entries.len() < MOST_ENTRIES || self.entries.contains_key(&key);
        if has_room { key } else { Key { stack: 0, op: 0, ..key } }
    }

    pub fn merge(mut self, other: Self) -> Self {
        for (key, entry) in other.entries {
            match self.entries.get_mut(&key) {
                Some(known) => known.merge(entry),
                None => drop(self.entries.insert(key, entry)),
            }
        }
        for (stack, gaps) in other.launching_by_stack {
            self.launching_by_stack.entry(stack).or_default().add(gaps);
        }
        self.launching.add(other.launching);
        self.elapsed_ns = self.elapsed_ns.saturating_add(other.elapsed_ns);
        self.kernels_ns = self.kernels_ns.saturating_add(other.kernels_ns);
        self.blocked_ns = self.blocked_ns.saturating_add(other.blocked_ns);
        self.first_id = self.first_id.into_iter().chain(other.first_id).min();
        self.launches += other.launches;
        self.after_unseen += other.after_unseen;
        self
    }
}
