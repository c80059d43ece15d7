//! The outlines of all of a process's chunks, with which an excerpt is read without the other launches.
//!
//! Every chunk's checksum is tested, so that a reader of a part knows of the same losses as a reader of the whole.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::excerpt::Excerpt;
use super::index::{Chunk, Index};
use super::outline::{self, Extent, Outline, Summary, holds};
use super::{Selection, parallel};
use crate::event::LaunchId;
use crate::format::{block, flag};

/// Less than this is read sooner than a thread starts to pay.
const BYTES_A_THREAD: u64 = 4 << 20;

/// It keeps the process's file open, and stands for it as it was when surveyed.
#[derive(Debug)]
pub struct Survey {
    index: Index,
    /// In the order of the index's lanes and their chunks.
    outlines: Vec<Outline>,
}

impl Survey {
    /// The outlines take at most `room` bytes; a chunk whose outline does not fit is read whole.
    pub(super) fn of(index: Index, room: usize) -> Option<Self> {
        let chunks = Vec::from_iter(index.lanes.values().flatten());
        let room = AtomicUsize::new(room);
        let outlines = parallel::map(&chunks, (index.chunk_bytes() / BYTES_A_THREAD) as usize, |chunk, payload| {
            let mut outline = outline_of(&index, chunk, payload)?;
            outline.records.take_if(|it| room.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(it.len())).is_err());
            Some(outline)
        });
        Some(Self { outlines: outlines.into_iter().collect::<Option<_>>()?, index })
    }

    /// No launch or note has a greater id.
    pub fn last_id(&self) -> LaunchId {
        self.event_chunks().map(|(_, summary)| summary.extent.last_id).max().unwrap_or(0)
    }

    /// One that holds the launches `ids`, or all if there are none, as far as they are within the selection's
    /// times. A graph launch's id brings its kernels.
    pub fn excerpt(&self, ids: &[RangeInclusive<LaunchId>], selection: &Selection) -> Excerpt {
        let kernels = self.event_chunks().map(|(_, summary)| summary.longest_replay).max().unwrap_or(0);
        let named = match ids {
            [] => Excerpt::whole(),
            _ => Excerpt::of(ids.iter().map(|span| *span.start()..=span.end().saturating_add(kernels.into()))),
        };
        match (selection.since_ns, selection.until_ns) {
            (None, None) => named,
            (since, until) => named.within(self.between(since.unwrap_or(0), until.unwrap_or(u64::MAX)).ids()),
        }
    }

    /// The same with all that comes before it, if that holds a stream-ordered free. Whether such a free happens
    /// before a launch on another stream can hang on any launch or wait between them.
    pub fn with_order_of_frees(&self, excerpt: Excerpt) -> Excerpt {
        let before = Excerpt::of(excerpt.last_id().map(|last| 0..=last));
        let mut summaries = self.event_chunks().map(|(_, summary)| summary);
        let has_one = summaries.any(|it| it.holds & holds::ORDERED_FREE != 0 && before.meets(it.extent.ids()));
        if has_one { before } else { excerpt }
    }

    fn between(&self, since_ns: u64, until_ns: u64) -> Extent {
        let meets = |extent: &Extent| extent.first_ns <= until_ns && since_ns <= extent.last_ns;
        let (mut found, mut records) = (Extent::EMPTY, Vec::new());
        for (chunk, Summary { extent, .. }) in self.event_chunks().filter(|(_, summary)| meets(&summary.extent)) {
            // The one chunk of a thread that seldom calls CUDA can span the whole job, so its parts are looked at.
            let is_inside = since_ns <= extent.first_ns && extent.last_ns <= until_ns;
            let add = |part: &Extent| {
                if meets(part) {
                    found.add(part);
                }
            };
            if is_inside
                || self.index.load(chunk, &mut records).is_err()
                || outline::for_each_extent(&records, add).is_none()
            {
                found.add(extent);
            }
        }
        found
    }

    fn event_chunks(&self) -> impl Iterator<Item = (&Chunk, &Summary)> {
        let chunks = self.index.lanes.values().flatten().zip(self.outlines.iter().map(|outline| &outline.summary));
        chunks.filter(|(chunk, _)| chunk.header.flags & flag::TIMES == 0)
    }

    /// An index in which only the chunks that `excerpt` meets are sure to be whole.
    pub(super) fn index_for(&self, excerpt: &Excerpt) -> Index {
        let (mut index, mut outlines) = (self.index.clone(), &self.outlines[..]);
        let (last_id, nothing) = (excerpt.last_id(), Arc::<[u8]>::default());
        for chunks in index.lanes.values_mut() {
            let own = outlines.split_off(..chunks.len()).unwrap_or_default();
            // A gap is reported at the last record before it.
            let mut is_over =
                chunks.windows(2).all(|it| it[0].header.sequence.wrapping_add(1) == it[1].header.sequence);
            for (chunk, Outline { summary, records }) in chunks.iter_mut().zip(own).rev() {
                let is_times = chunk.header.flags & flag::TIMES != 0;
                let first_id = if is_times { chunk.header.first_id } else { summary.extent.first_id };
                is_over &= Some(first_id) > last_id && summary.holds & holds::ALWAYS_READ == 0;
                // An unsealed chunk may yet grow, and a reader then goes on from its place in it.
                if chunk.header.kind == block::SEALED && !excerpt.meets(summary.extent.ids()) {
                    chunk.copy = if is_over { Some(nothing.clone()) } else { records.clone() };
                }
            }
        }
        index
    }
}

/// `payload` is scratch space.
fn outline_of(index: &Index, chunk: &Chunk, payload: &mut Vec<u8>) -> Option<Outline> {
    if chunk.header.flags & flag::ZSTD != 0
        && index.load_stored(chunk.offset, chunk.header, payload)
        && let Some(outline) = Outline::from_frame(payload)
    {
        return Some(outline);
    }
    index.load(chunk, payload).ok()?;
    Outline::of(payload, payload.len() / 2)
}
