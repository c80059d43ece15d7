//! Under `--keep`: the allocations and ranges that are open. They are written again now and then,
//! and before they close, so that whatever part of the recording remains can tell what was open at
//! its start.

use std::collections::BTreeMap;

use cudatrace_trace::event::{Body, Note};

use super::store::BLOCK_LEN;

/// About what a restated note takes.
const NOTE_LEN: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Range(u64),
    Alloc(u64),
}

pub struct Standing {
    /// With the number of chunks that had been sealed when each was first written.
    open: BTreeMap<Key, (Note, u64)>,
    seals: u64,
    next_restatement: u64,
    /// All that is open is restated within each quarter of the ring, in no more than a quarter of it.
    interval: u64,
    most_notes: usize,
}

impl Standing {
    pub fn new(keep: u64) -> Self {
        let interval = (keep / 4 / BLOCK_LEN as u64).max(1);
        let most_notes = (interval * BLOCK_LEN as u64 / NOTE_LEN) as usize;
        Self { open: BTreeMap::new(), seals: 0, next_restatement: interval, interval, most_notes }
    }

    pub fn open(&mut self, note: Note) {
        let key = match &note.body {
            Body::Alloc(alloc) => Key::Alloc(alloc.address),
            Body::Range(range) => Key::Range(range.range),
            _ => return,
        };
        self.open.insert(key, (note, self.seals));
    }

    /// Forgets what `closing` ends, and returns those of them that may be evicted before it is.
    pub fn close(&mut self, closing: &Body) -> Vec<Note> {
        let keys = match closing {
            Body::Free(free) => {
                Key::Alloc(free.address)..=Key::Alloc(free.address.saturating_add(free.bytes.unwrap_or(1).max(1) - 1))
            }
            Body::Range(range) => Key::Range(range.range)..=Key::Range(range.range),
            _ => return Vec::new(),
        };
        let keys: Vec<Key> = self.open.range(keys).map(|(&key, _)| key).collect();
        let closed = keys.iter().filter_map(|key| self.open.remove(key));
        closed.filter(|&(_, seals)| seals != self.seals).map(|(note, _)| note).collect()
    }

    /// What is due to be restated now; ranges and the largest allocations, if not all fit.
    pub fn after_seal(&mut self, can_restate: bool) -> Vec<Note> {
        self.seals += 1;
        if !can_restate || self.seals < self.next_restatement {
            return Vec::new();
        }
        let mut notes: Vec<&Note> = self.open.values().map(|(note, _)| note).collect();
        notes.sort_by_key(|note| if let Body::Alloc(alloc) = &note.body { u64::MAX - alloc.bytes } else { 0 });
        notes.truncate(self.most_notes);
        self.next_restatement = self.seals + self.interval + notes.len() as u64 * NOTE_LEN / BLOCK_LEN as u64;
        notes.into_iter().cloned().collect()
    }
}
