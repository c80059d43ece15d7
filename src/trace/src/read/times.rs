//! Folds GPU times, which were written later and out of order, into their launches and copies.

use std::collections::{HashMap, HashSet, VecDeque};

use super::decode::{fields, records};
use super::index::{Chunk, Index};
use crate::event::{GpuSpan, LaunchId, Loss, TimeSource};
use crate::format::record::{self, kind};
use crate::format::{block, flag};

/// Holds only the chunks that reach back to the launch being read.
#[derive(Debug, Default)]
pub(super) struct Times {
    /// Latest first.
    unread: Vec<Chunk>,
    /// The lane and sequence number of each sealed chunk that has been listed.
    listed: HashSet<(u32, u64)>,
    /// By id.
    ahead: VecDeque<(LaunchId, GpuSpan)>,
    /// By number.
    copies: HashMap<u64, GpuSpan>,
    pub bytes_read: u64,
}

impl Times {
    pub fn update(&mut self, index: &Index) {
        let chunks = index.lanes.values().flatten().filter(|chunk| chunk.header.flags & flag::TIMES != 0);
        self.unread.retain(|chunk| chunk.header.kind == block::SEALED);
        for chunk in chunks {
            if chunk.header.kind == block::LANE || self.listed.insert((chunk.header.lane, chunk.header.sequence)) {
                self.unread.push(chunk.clone());
            }
        }
        self.unread.sort_by_key(|chunk| std::cmp::Reverse(chunk.header.first_id));
    }

    /// Ids must be asked for in rising order.
    #[inline(always)]
    pub fn take(&mut self, id: LaunchId, index: &Index, losses: &mut Vec<Loss>) -> Option<GpuSpan> {
        self.read_up_to(id, index, losses);
        loop {
            let &(timed, span) = self.ahead.front().filter(|(timed, _)| *timed <= id)?;
            self.ahead.pop_front();
            if timed == id {
                return Some(span);
            }
        }
    }

    pub fn take_copy(
        &mut self,
        number: u64,
        next_id: LaunchId,
        index: &Index,
        losses: &mut Vec<Loss>,
    ) -> Option<GpuSpan> {
        self.read_up_to(next_id, index, losses);
        self.copies.remove(&number)
    }

    #[inline(always)]
    fn read_up_to(&mut self, id: LaunchId, index: &Index, losses: &mut Vec<Loss>) {
        while let Some(chunk) = self.unread.pop_if(|chunk| chunk.header.first_id <= id) {
            self.read(&chunk, id, index, losses);
        }
    }

    #[cold]
    fn read(&mut self, chunk: &Chunk, from: LaunchId, index: &Index, losses: &mut Vec<Loss>) {
        let mut bytes = Vec::new();
        if let Err(error) = index.load(chunk, &mut bytes) {
            losses.push(error.into());
        }
        self.bytes_read += chunk.header.used;
        let of_kind = |wanted| records(&bytes).filter(move |&(kind, _)| kind == wanted).map(|(_, record)| &record[4..]);
        let copies = of_kind(kind::COPY_TIME).filter_map(fields::<record::CopyTime>);
        self.copies.extend(copies.filter_map(|time| Some((time.timing.number.get(), time.timing.span()?))));
        for time in of_kind(kind::GPU_TIME).filter_map(fields::<record::Time>) {
            let source = if time.from_events == 0 { TimeSource::Cupti } else { TimeSource::Events };
            if time.id.get() >= from {
                let span = GpuSpan { start_ns: time.start_ns.get(), end_ns: time.end_ns.get(), source };
                self.ahead.push_back((time.id.get(), span));
            }
        }
        self.ahead.make_contiguous().sort_by_key(|&(id, _)| id);
    }
}
