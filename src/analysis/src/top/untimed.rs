//! The launches of a running process whose GPU times may be yet to come.

use std::collections::VecDeque;

use cudatrace_trace::event::LaunchId;

use super::busiest::Cell;
use super::recent::Slice;

#[derive(Debug, Default)]
pub struct Untimed {
    /// By id. A launch that has been given its time stays, without its place, until it is the oldest.
    launches: VecDeque<(LaunchId, Option<(Cell, Slice)>)>,
}

impl Untimed {
    /// Under sampled timing most launches never get a time, so past `most` the oldest are given up.
    #[inline]
    pub fn add(&mut self, id: LaunchId, cell: Cell, slice: Slice, most: usize) {
        while self.launches.front().is_some_and(|oldest| oldest.1.is_none() || self.launches.len() >= most) {
            self.launches.pop_front();
        }
        // One thread's call can return after a later one of another's has been read.
        let at = match self.launches.back() {
            Some(last) if last.0 > id => self.launches.partition_point(|launch| launch.0 < id),
            _ => self.launches.len(),
        };
        self.launches.insert(at, (id, Some((cell, slice))));
    }

    /// Where a launch was counted, unless it has been taken before.
    pub fn take(&mut self, id: LaunchId) -> Option<(Cell, Slice)> {
        let at = self.launches.binary_search_by_key(&id, |launch| launch.0).ok()?;
        self.launches[at].1.take()
    }
}
