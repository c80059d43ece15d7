//! What a reader that follows a running process cannot learn from its events.

use std::sync::Arc;

use super::Events;
use crate::event::{GpuSpan, LaunchId};
use crate::format::block;

impl Events {
    /// The name and start of each call that following waits for. Ask once the events have run out.
    pub fn open_calls(&self) -> impl Iterator<Item = (&Arc<str>, u64)> {
        self.dry.iter().filter_map(|&at| {
            let cursor = &self.cursors[at];
            Some((cursor.open_call(&self.index)?, cursor.head.time_ns))
        })
    }

    /// Whether `--keep` has dropped launches that come after those read so far.
    pub fn is_overtaken(&self) -> bool {
        self.index.header.evicted_id > self.reached.0
    }

    /// The GPU times that came after their launches, up to `last_id`, had been read. Ask after following
    /// and before reading on, which would drop them. A time may be given more than once.
    pub fn late_times(&mut self, last_id: LaunchId) -> impl Iterator<Item = (LaunchId, GpuSpan)> {
        self.times.take_late(last_id, &self.index, &mut self.found)
    }

    /// Forgets where the chunks that have been read lie, which would otherwise grow with the recording.
    /// Call it once the events have run out.
    pub fn forget_read(&mut self) {
        for chunks in self.index.lanes.values_mut() {
            let sealed = chunks.iter().take_while(|chunk| chunk.header.kind == block::SEALED).count();
            // The last one stays, since its lane may still hold it too.
            chunks.drain(..sealed.saturating_sub(1));
        }
    }
}
