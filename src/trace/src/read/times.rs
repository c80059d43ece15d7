//! Folds GPU times and scans, which were written later and out of order, into their launches and copies.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::decode::{fields, records};
use super::index::{Chunk, Index};
use crate::event::{Buffer, GpuSpan, LaunchId, Loss, TimeSource, Transfer};
use crate::format::record::{self, kind};
use crate::format::{block, flag, scan};

/// Holds only the chunks that reach back to the launch being read.
#[derive(Debug, Default)]
pub(super) struct Times {
    /// Latest first.
    unread: Vec<Chunk>,
    /// The lane and sequence number of each sealed chunk that has been listed, and is still in the index.
    listed: HashSet<(u32, u64)>,
    /// By id.
    ahead: VecDeque<(LaunchId, GpuSpan)>,
    /// By number.
    copies: HashMap<u64, GpuSpan>,
    scans: BTreeMap<LaunchId, Vec<Buffer>>,
    /// By number.
    copy_scans: HashMap<u64, Buffer>,
    pub bytes_read: u64,
}

impl Times {
    pub fn update(&mut self, index: &Index) {
        let chunks = index.lanes.values().flatten().filter(|chunk| chunk.header.flags & flag::TIMES != 0);
        self.unread.retain(|chunk| chunk.header.kind == block::SEALED);
        let listed_before = std::mem::take(&mut self.listed);
        for chunk in chunks {
            let key = (chunk.header.lane, chunk.header.sequence);
            if chunk.header.kind == block::LANE || self.listed.insert(key) && !listed_before.contains(&key) {
                self.unread.push(chunk.clone());
            }
        }
        self.unread.sort_by_key(|chunk| std::cmp::Reverse(chunk.header.first_id));
    }

    /// Ids must be asked for in rising order.
    #[inline(always)]
    pub fn take(&mut self, id: LaunchId, index: &Index, losses: &mut Vec<Loss>) -> Option<GpuSpan> {
        self.read_up_to(id, index, losses);
        if !self.scans.is_empty() {
            self.drop_scans_before(id);
        }
        loop {
            let &(timed, span) = self.ahead.front().filter(|(timed, _)| *timed <= id)?;
            self.ahead.pop_front();
            if timed == id {
                return Some(span);
            }
        }
    }

    /// The times up to `id` that were not there when their launches asked. Those of copies are dropped.
    pub fn take_late(
        &mut self,
        id: LaunchId,
        index: &Index,
        losses: &mut Vec<Loss>,
    ) -> impl Iterator<Item = (LaunchId, GpuSpan)> + use<'_> {
        self.copies.clear();
        self.copy_scans.clear();
        while let Some(chunk) = self.unread.pop_if(|chunk| chunk.header.first_id <= id) {
            self.read(&chunk, 0, index, losses);
        }
        self.drop_scans_before(id);
        self.ahead.drain(..self.ahead.partition_point(|&(timed, _)| timed <= id))
    }

    /// Of the launch whose time was last asked for.
    #[inline(always)]
    pub fn buffers(&self, id: LaunchId) -> Option<&[Buffer]> {
        if self.scans.is_empty() { None } else { self.scans.get(&id).map(Vec::as_slice) }
    }

    #[inline(never)]
    fn drop_scans_before(&mut self, id: LaunchId) {
        while let Some(oldest) = self.scans.first_entry().filter(|oldest| *oldest.key() < id) {
            oldest.remove();
        }
    }

    pub fn complete_copy(&mut self, copy: &mut Transfer, next_id: LaunchId, index: &Index, losses: &mut Vec<Loss>) {
        if let Some(number) = copy.number {
            self.read_up_to(next_id, index, losses);
            copy.gpu = copy.gpu.or(self.copies.remove(&number));
            copy.buffer = self.copy_scans.remove(&number);
        }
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
        for scan in of_kind(kind::SCAN).filter_map(scan::decode) {
            match scan.copy {
                Some(number) => self.copy_scans.extend(scan.buffers.first().map(|&buffer| (number, buffer))),
                None if scan.id >= from => drop(self.scans.insert(scan.id, scan.buffers)),
                None => {}
            }
        }
        self.ahead.make_contiguous().sort_by_key(|&(id, _)| id);
    }
}
