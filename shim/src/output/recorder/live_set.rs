//! Under `--keep`: the allocations and ranges that are open. A checkpoint writes them again now and then,
//! and before they close, so that whatever part of the recording remains can tell what was open at
//! its start.

use std::collections::BTreeMap;

use cudatrace_trace::event::{Body, Edge, Note};

use super::store::BLOCK_LEN;

/// About what a note in a checkpoint takes.
const NOTE_LEN: u64 = 256;
const MOST_RANGES: usize = 1024;
const RANGES_AT_EACH_END: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Range(u64),
    Alloc(u64),
    Tensor(u64),
}

pub struct LiveSet {
    /// With the number of chunks that had been sealed when each was first written.
    open: BTreeMap<Key, (Note, u64)>,
    seals: u64,
    next_checkpoint: u64,
    /// All that is open is written again within each quarter of the ring, in no more than a quarter of it.
    interval: u64,
    most_notes: usize,
    ranges_since_count: usize,
}

impl LiveSet {
    pub fn new(keep: u64) -> Self {
        let interval = (keep / 4 / BLOCK_LEN as u64).max(1);
        let most_notes = (interval * BLOCK_LEN as u64 / NOTE_LEN) as usize;
        Self { open: BTreeMap::new(), seals: 0, next_checkpoint: interval, interval, most_notes, ranges_since_count: 0 }
    }

    pub fn open(&mut self, note: Note) {
        let key = match &note.body {
            Body::Alloc(alloc) if alloc.is_tensor() => Key::Tensor(alloc.address),
            Body::Alloc(alloc) => Key::Alloc(alloc.address),
            Body::Range(range) => {
                self.make_room_for_a_range();
                Key::Range(range.range)
            }
            _ => return,
        };
        self.open.insert(key, (note, self.seals));
    }

    /// Ranges that are never ended must not pile up, or crowd the allocations out of a checkpoint. The outermost
    /// and the newest stay.
    fn make_room_for_a_range(&mut self) {
        self.ranges_since_count += 1;
        if self.ranges_since_count < RANGES_AT_EACH_END {
            return;
        }
        self.ranges_since_count = 0;
        let ranges = Vec::from_iter(self.open.range(Key::Range(0)..=Key::Range(u64::MAX)).map(|(&key, _)| key));
        let most = (self.most_notes / 4).min(MOST_RANGES);
        let surplus = ranges.iter().skip(RANGES_AT_EACH_END).take(ranges.len().saturating_sub(most));
        surplus.for_each(|key| drop(self.open.remove(key)));
    }

    /// Forgets what `closing` ends, and returns those of them that may be evicted before it is.
    pub fn close(&mut self, closing: &Body) -> Vec<Note> {
        let within = |keys| self.open.range(keys).map(|(&key, _)| key).collect();
        let keys: Vec<Key> = match closing {
            Body::Free(free) if free.tensor => within(Key::Tensor(free.address)..=Key::Tensor(free.address)),
            Body::Free(free) => {
                let last = free.address.saturating_add(free.bytes.unwrap_or(1).max(1) - 1);
                within(Key::Alloc(free.address)..=Key::Alloc(last))
            }
            Body::Range(range) if range.edge == Edge::End => within(Key::Range(range.range)..=Key::Range(range.range)),
            Body::ContextEnd(end) if end.context.is_some() => {
                let is_its = |note: &Note| matches!(&note.body, Body::Alloc(alloc) if alloc.context == end.context);
                self.open.iter().filter(|(_, (note, _))| is_its(note)).map(|(&key, _)| key).collect()
            }
            _ => return Vec::new(),
        };
        let closed = keys.iter().filter_map(|key| self.open.remove(key));
        closed.filter(|&(_, seals)| seals != self.seals).map(|(note, _)| note).collect()
    }

    /// What is due for a checkpoint now; ranges, the largest allocations and then the largest tensors, if not all fit.
    pub fn after_seal(&mut self, can_checkpoint: bool) -> Vec<Note> {
        self.seals += 1;
        if !can_checkpoint || self.seals < self.next_checkpoint {
            return Vec::new();
        }
        let mut notes: Vec<&Note> = self.open.values().map(|(note, _)| note).collect();
        notes.sort_by_key(|note| {
            if let Body::Alloc(alloc) = &note.body { (alloc.is_tensor(), u64::MAX - alloc.bytes) } else { (false, 0) }
        });
        notes.truncate(self.most_notes);
        self.next_checkpoint = self.seals + self.interval + notes.len() as u64 * NOTE_LEN / BLOCK_LEN as u64;
        notes.into_iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use cudatrace_trace::event::{Alloc, Free};

    use super::*;

    fn alloc(address: u64, bytes: u64) -> Note {
        Note::bare(Body::Alloc(Alloc { address, bytes, ..Alloc::default() }))
    }

    fn free(address: u64, bytes: Option<u64>) -> Body {
        Body::Free(Free { address, bytes, ..Free::default() })
    }

    #[test]
    fn a_free_repeats_only_allocations_from_an_earlier_chunk() {
        let mut live = LiveSet::new(1 << 30);
        live.open(alloc(0x1000, 16));
        live.open(alloc(0x2000, 16));
        live.after_seal(true);
        live.open(alloc(0x3000, 16));
        assert_eq!(live.close(&free(0x2000, Some(0x2000))), [alloc(0x2000, 16)]);
        assert_eq!(live.close(&free(0x1000, None)), [alloc(0x1000, 16)]);
        assert_eq!(live.close(&free(0x1000, None)), []);
    }

    #[test]
    fn a_checkpoint_that_cannot_hold_everything_keeps_the_largest() {
        let mut live = LiveSet::new(1);
        (1..=1000).for_each(|n| live.open(alloc(n << 20, n)));
        assert_eq!(live.after_seal(false), []);
        let due = live.after_seal(true);
        assert_eq!((due.len(), &due[0], &due[255]), (256, &alloc(1000 << 20, 1000), &alloc(745 << 20, 745)));
    }
}
