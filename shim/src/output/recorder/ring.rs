//! Under `--keep`: the places of the file that can be written again, and which is next.

use std::collections::VecDeque;
use std::sync::Weak;

use cudatrace_trace::event::LaunchId;

use crate::output::interface::{ChunkLaunches, Keeper};
use crate::output::timeline::Timeline;

/// The blocks that come on top of the size, so that even the smallest keeps something.
pub const SPARE_BLOCKS: usize = 4;

/// How far the process has come. Once a chunk is evicted, readers drop all that came before its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Horizon {
    pub last_id: LaunchId,
    pub time_ns: u64,
}

impl Horizon {
    pub fn now(timeline: &Timeline) -> Self {
        Self { last_id: timeline.next_id() - 1, time_ns: timeline.clock.now_ns() }
    }
}

/// What a sealed chunk holds, as far as that decides when it may go.
pub enum Contents {
    /// With how far the process had come when the chunk was full.
    Records(ChunkLaunches, Horizon),
    /// They are in use for as long as this has an owner.
    Definitions(Weak<()>),
}

struct Place {
    offset: u64,
    horizon: Horizon,
    launches: ChunkLaunches,
}

pub struct Ring {
    /// How many blocks lanes and `queue` may take between them.
    pub budget: usize,
    pub keeper: Option<&'static dyn Keeper>,
    /// Oldest first.
    queue: VecDeque<Place>,
    /// Definitions that are in use. They join the queue once they are not, behind every record that needs them.
    leased: Vec<(u64, Weak<()>)>,
    /// Chunks with launches that have not finished, and their places.
    held: Vec<ChunkLaunches>,
    held_offsets: Vec<u64>,
}

impl Ring {
    pub fn new(blocks: usize) -> Self {
        let (queue, leased, held, held_offsets) = Default::default();
        Self { budget: blocks + SPARE_BLOCKS, keeper: None, queue, leased, held, held_offsets }
    }

    pub fn add(&mut self, offset: u64, contents: Contents, now: impl Fn() -> Horizon) {
        match contents {
            Contents::Records(launches, horizon) => {
                self.queue.push_back(Place {
                    offset,
                    horizon,
                    launches: ChunkLaunches { last_id: horizon.last_id, ..launches },
                });
            }
            Contents::Definitions(lease) => {
                // The horizon is read once the lease has been seen to end, so that it lies beyond the last use.
                for (offset, _) in self.leased.extract_if(.., |(_, lease)| lease.strong_count() == 0) {
                    self.queue.push_back(Place { offset, horizon: now(), launches: ChunkLaunches::NONE });
                }
                self.leased.push((offset, lease));
            }
        }
    }

    /// A place to write over, unless the file is to grow; and what readers must drop from now on.
    pub fn take_place(&mut self, lanes: usize) -> (Option<u64>, Option<Horizon>) {
        if let Some(at) = self.keeper.and_then(|keeper| self.held.iter().position(|chunk| keeper.lets_go(chunk))) {
            self.held.remove(at);
            return (Some(self.held_offsets.remove(at)), None);
        }
        let is_full = lanes + self.queue.len() >= self.budget && self.queue.len() >= SPARE_BLOCKS;
        let Some(oldest) = is_full.then(|| self.queue.pop_front()).flatten() else { return (None, None) };
        if self.keeper.is_some_and(|keeper| keeper.holds_back(&oldest.launches, &self.held)) {
            self.held.push(oldest.launches);
            self.held_offsets.push(oldest.offset);
            return (None, Some(oldest.horizon));
        }
        (Some(oldest.offset), Some(oldest.horizon))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// Seals a chunk at that time, in a file of `len` places, and returns the horizon that it cost.
    fn seal(ring: &mut Ring, len: &mut u64, contents: Contents, time_ns: u64) -> Option<u64> {
        let (place, horizon) = ring.take_place(0);
        let offset = place.unwrap_or(*len);
        *len = (*len).max(offset + 1);
        ring.add(offset, contents, || Horizon { last_id: 0, time_ns });
        horizon.map(|horizon| horizon.time_ns)
    }

    #[test]
    fn definitions_go_only_with_the_records_from_before_their_end() {
        let (mut ring, mut len, lease) = (Ring::new(0), 0, Arc::new(()));
        seal(&mut ring, &mut len, Contents::Definitions(Arc::downgrade(&lease)), 1);
        for time_ns in 2..100 {
            seal(&mut ring, &mut len, Contents::Definitions(Weak::new()), time_ns);
        }
        assert!(ring.leased.iter().any(|&(offset, _)| offset == 0) && len <= 6, "{len} places");

        drop(lease);
        seal(&mut ring, &mut len, Contents::Definitions(Weak::new()), 100);
        assert!(ring.queue.iter().any(|place| place.offset == 0 && place.horizon.time_ns == 100));
    }
}
