//! Writes a launch with no lock, allocation or system call.

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::format::record::kind;

use super::lane::{Lane, Order};
use crate::output::interface::{Moment, PendingRecord, RecordPlace, StoredShape};

/// A lane that is mapped.
pub struct WarmWriter<'a>(pub(super) &'a mut Lane);

/// A warm launch that has begun.
#[derive(Clone, Copy)]
pub struct WarmRecord {
    pub id: LaunchId,
    ticks: u64,
    place: RecordPlace,
}

impl WarmWriter<'_> {
    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        self.0.clock.ticks()
    }

    #[inline(always)]
    pub fn has_room(&self, args_len: usize) -> bool {
        self.0.encoder.has_room(args_len)
    }

    /// Call this only if there is room. `pack` lays out the arguments; if it cannot, nothing is written, and the
    /// error is the id that the launch has taken.
    #[inline(always)]
    pub fn begin_launch(
        &mut self,
        stored: &mut StoredShape,
        ticks: u64,
        args_len: usize,
        pack: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<WarmRecord, LaunchId> {
        let lane = &mut *self.0;
        // Before any store to the chunk: an atomic add waits for those, and they miss the cache.
        let id = lane.timeline.take_ids(1);
        lane.write_shape(stored, id);
        let stamp = lane.stamp(Order::at(id), ticks);
        let (open, room) = lane.encoder.timed(kind::LAUNCH, stored.record.slot, stamp, args_len);
        if !pack(room) {
            lane.encoder.void(open);
            return Err(id);
        }
        lane.launches += 1;
        lane.commit_mapped();
        Ok(WarmRecord { id, ticks, place: lane.hold(open) })
    }

    /// For a launch that succeeded. `None` if its record is no longer in this lane.
    #[inline(always)]
    pub fn end_launch(&mut self, record: &WarmRecord, next_args_len: usize) -> Option<()> {
        let lane = &mut *self.0;
        if lane.chunk != record.place.chunk {
            return None;
        }
        lane.finish_mapped(record.place.open, 0, record.ticks);
        lane.prefetch(next_args_len);
        Some(())
    }
}

impl From<WarmRecord> for PendingRecord {
    fn from(record: WarmRecord) -> Self {
        Self { began: Moment { time: record.ticks, next_id: record.id }, place: Some(record.place) }
    }
}
