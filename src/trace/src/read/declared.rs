//! The notes that are not in any lane's order: the dictionary's, those that the header implies, and
//! those that a checkpoint saved from evicted chunks.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use super::cursor::Order;
use super::decode::records;
use super::index::Index;
use crate::event::{Body, LaunchId, Loss, LossKind, Note, StreamMark};
use crate::format::record::{Timed, kind};
use crate::format::{Checkpointed, flag, loss_reason};

/// The order of a note that comes after every launch.
const LAST: LaunchId = LaunchId::MAX;

#[derive(Debug, Default)]
pub(super) struct Declared {
    all: Vec<Note>,
    /// Those still to come, the next one last.
    due: Vec<(Order, Note)>,
    /// Launches up to this id and notes up to this time are incomplete, and so left out.
    evicted: Option<(LaunchId, u64)>,
    /// By stream, the marks whose launches are read all the same.
    pub unfinished: HashMap<u32, StreamMark>,
    /// How much of the index has been taken in.
    notes_seen: usize,
    damage_seen: usize,
    lost_seen: Option<u64>,
    end_seen: bool,
}

impl Declared {
    pub fn new(index: &Index) -> Self {
        let mut declared = Self::default();
        let (id, time_ns) = (index.header.evicted_id, index.header.evicted_ns);
        if index.dictionary.is_ring && time_ns != 0 {
            declared.evicted = Some((id, time_ns));
            let reason = "older launches were dropped to stay within --keep".to_owned();
            declared.add(0, Note::bare(Body::Loss(Loss { kind: LossKind::Evicted, count: Some(id), reason })));
            declared.due.extend(live_set(index, time_ns).map(|note| ((note.next_id, false, note.time_ns), note)));
        }
        declared
    }

    pub fn all(&self) -> &[Note] {
        &self.all
    }

    pub fn update(&mut self, index: &Index) {
        let loss = |kind, count, reason| Note::bare(Body::Loss(Loss { kind, count, reason }));
        for note in &index.dictionary.notes[self.notes_seen..] {
            let is_last = matches!(note.body, Body::Marks(_) | Body::Fault(_) | Body::End | Body::CommandEnd(_));
            self.add(if is_last { LAST } else { note.next_id }, note.clone());
        }
        for damage in &index.damage[self.damage_seen..] {
            self.add(0, loss(LossKind::Damaged, None, damage.clone()));
        }
        (self.notes_seen, self.damage_seen) = (index.dictionary.notes.len(), index.damage.len());

        let header = &index.header;
        // With no error, the count is of launches and replays that found the shim at work on their thread.
        // A live process will yet tell of them itself.
        if header.lost_errno == 0 && header.lost > 0 && !index.running && self.lost_seen.is_none() {
            self.lost_seen = Some(header.lost);
            let reason = format!(
                "{} launches or graph replays came after a signal had interrupted the recording of another call",
                header.lost
            );
            self.add(0, loss(LossKind::Unrecorded, None, reason));
        }
        if header.lost_errno != 0 && self.lost_seen.is_none_or(|seen| header.lost > seen) {
            let count = header.lost - self.lost_seen.replace(header.lost).unwrap_or(0);
            self.add(0, loss(LossKind::Unrecorded, Some(count), loss_reason(header.lost_errno)));
        }
        if header.ended_ns != 0 && !std::mem::replace(&mut self.end_seen, true) {
            self.add(LAST, Note { time_ns: header.ended_ns, ..Note::bare(Body::End) });
        }
        self.due.reverse();
        self.due.sort_by_key(|(order, _)| *order);
        self.due.reverse();
    }

    fn add(&mut self, next_id: LaunchId, note: Note) {
        self.all.push(note.clone());
        self.due.push(((next_id, false, note.time_ns), note));
    }

    /// The next note, if it comes before a record at `order`; `None` stands for the lanes' end.
    #[inline]
    pub fn take_before(&mut self, order: Option<Order>) -> Option<Note> {
        self.due.pop_if(|(own, _)| order.is_none_or(|order| *own <= order)).map(|(_, note)| note)
    }

    /// Whether the launch `id` is neither evicted nor behind a note that is still to come.
    #[inline]
    pub fn is_quiet_until(&self, id: LaunchId) -> bool {
        self.due.last().is_none_or(|(order, _)| id < order.0) && !self.was_evicted((id, true, 0))
    }

    /// Whether a launch or replay with these ids is one that the stream's mark has kept, or the last that it shows finished.
    pub fn is_unfinished(&self, stream: u32, ids: RangeInclusive<LaunchId>) -> bool {
        self.unfinished.get(&stream).is_some_and(|mark| mark.keeps(*ids.start()) || mark.finished_id == *ids.end())
    }

    /// The last launch that had been evicted when reading began.
    pub fn evicted_id(&self) -> Option<LaunchId> {
        self.evicted.map(|(id, _)| id)
    }

    #[inline]
    pub fn was_evicted(&self, (id, is_launch, time_ns): Order) -> bool {
        self.evicted.is_some_and(|(last_id, last_ns)| if is_launch { id <= last_id } else { time_ns <= last_ns })
    }
}

/// The allocations and ranges from before `evicted_ns` that were still open after it.
fn live_set(index: &Index, evicted_ns: u64) -> impl Iterator<Item = Note> {
    let mut notes = BTreeMap::new();
    let mut bytes = Vec::new();
    for chunk in index.lanes.values().flatten().filter(|chunk| chunk.header.flags & flag::CHECKPOINT != 0) {
        // The lane reports its own damage when it comes to it.
        let _ = index.load(chunk, &mut bytes);
        for (_, record) in records(&bytes).filter(|&(kind, _)| kind == kind::CHECKPOINT) {
            let json = record.get(size_of::<Timed>()..).unwrap_or_default();
            let Ok(Checkpointed::<Note> { note, checkpoint_ns }) = serde_json::from_slice(json) else {
                continue;
            };
            let key = match &note.body {
                Body::Alloc(alloc) => (alloc.address, alloc.is_tensor()),
                Body::Range(range) => (range.range, false),
                _ => continue,
            };
            if note.time_ns <= evicted_ns && evicted_ns < checkpoint_ns {
                notes.insert((note.time_ns, key), index.dictionary.resolved(note));
            }
        }
    }
    notes.into_values()
}
