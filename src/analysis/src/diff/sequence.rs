//! The launches of one thread on one stream: the latest in memory, and the others in the spool.

use std::ops::Range;

use cudatrace_trace::event::Launch;
use cudatrace_trace::read::Error;
use foldhash::HashMap;

use super::catalog::ConfigId;
use super::digest::digest;
use super::spool::{Page, Room, Spool};
use super::stretch::{LaunchRef, Stretch};

/// A page is read whole, so it is short beside a window.
const PAGE_LAUNCHES: usize = 1 << 13;
/// However large the launches are, this many are taken to fit in memory.
const FEWEST_FITTING: usize = 64;

#[derive(Debug, Default)]
pub struct Sequence {
    pub stream: u32,
    /// Each with the places of its launches.
    pages: Vec<(Range<usize>, Page)>,
    /// The memory that those launches took.
    stored_bytes: usize,
    pub latest: Stretch,
    /// Of its launches in order, and of the same in any order.
    pub order_digest: u64,
    pub content_digest: u64,
}

impl Sequence {
    /// Takes a launch into the digests. `key` is the hash of its name, dimensions and scalars.
    #[inline]
    pub fn add_to_digests(&mut self, key: u64, config: ConfigId) {
        self.order_digest = digest((self.order_digest, key));
        self.content_digest = self.content_digest.wrapping_add(digest((key, config)));
    }

    pub fn push_copy(&mut self, launch: LaunchRef<'_>, spool: &mut Spool) -> Result<(), Error> {
        self.latest.push_copy(launch);
        if spool.room.is_filled_by(&self.latest) { self.store(spool) } else { Ok(()) }
    }

    pub fn len(&self) -> usize {
        self.stored_len() + self.latest.len()
    }

    fn stored_len(&self) -> usize {
        self.pages.last().map_or(0, |(places, _)| places.end)
    }

    /// How many launches like its own fit in `room`.
    pub fn fitting(&self, room: Room) -> usize {
        let each = (self.stored_bytes + self.latest.bytes()) / self.len().max(1);
        (room.bytes / each.max(1)).min(room.launches).max(FEWEST_FITTING)
    }

    /// Moves the latest launches out of memory.
    pub fn store(&mut self, spool: &mut Spool) -> Result<(), Error> {
        let (first, latest) = (self.stored_len(), std::mem::take(&mut self.latest));
        self.stored_bytes += latest.bytes();
        for start in (0..latest.len()).step_by(PAGE_LAUNCHES) {
            let end = latest.len().min(start + PAGE_LAUNCHES);
            self.pages.push((first + start..first + end, spool.write(&latest, start..end)?));
        }
        Ok(())
    }

    pub fn load(&self, places: Range<usize>, spool: &mut Spool) -> Result<Stretch, Error> {
        let within = |own: &Range<usize>| {
            let place = |at: usize| at.clamp(own.start, own.end) - own.start;
            place(places.start)..place(places.end)
        };
        let mut stretch = Stretch::default();
        let pages = &self.pages[self.pages.partition_point(|(own, _)| own.end <= places.start)..];
        for (own, page) in pages.iter().take_while(|(own, _)| !within(own).is_empty()) {
            spool.read(*page, within(own), &mut stretch)?;
        }
        for at in within(&(self.stored_len()..self.len())) {
            stretch.push_copy(self.latest.launch(at));
        }
        Ok(stretch)
    }

    pub fn for_each(&self, spool: &mut Spool, mut visit: impl FnMut(LaunchRef<'_>)) -> Result<(), Error> {
        for (places, _) in &self.pages {
            self.load(places.clone(), spool)?.launches().for_each(&mut visit);
        }
        self.latest.launches().for_each(visit);
        Ok(())
    }
}

/// A thread and a stream.
pub type SequenceKey = (u32, u32);

pub fn key_of(launch: &Launch<'_>) -> SequenceKey {
    (launch.tid, launch.stream)
}

/// A value for each sequence, in order of first use.
#[derive(Debug, Default)]
pub struct PerSequence<T> {
    values: Vec<(SequenceKey, T)>,
    indices: HashMap<SequenceKey, usize>,
    last: usize,
}

impl<T: Default> PerSequence<T> {
    #[inline]
    pub fn of(&mut self, launch: &Launch<'_>) -> &mut T {
        let key = key_of(launch);
        if self.values.get(self.last).is_none_or(|(last, _)| *last != key) {
            self.last = *self.indices.entry(key).or_insert_with(|| {
                self.values.push((key, T::default()));
                self.values.len() - 1
            });
        }
        &mut self.values[self.last].1
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.values.iter_mut().map(|(_, value)| value)
    }

    pub fn into_vec(self) -> Vec<(SequenceKey, T)> {
        self.values
    }
}
