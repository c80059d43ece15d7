//! Remembers what the host did lately, to say what it was doing during a gap on the GPU.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::schema::{Calls, Gap, HostShare};
use crate::model::{Ranges, Span};

/// A gap is looked up within a window or two of launches, which seldom hold more than this.
const MOST_KEPT: usize = 1 << 18;
/// A shorter range cannot explain a gap that is worth explaining.
const SHORTEST_RANGE_NS: u64 = 10_000;

#[derive(Debug)]
struct HostCall {
    api: Arc<str>,
    start_ns: u64,
    end_ns: u64,
}

fn overlap_ns(gap: &Gap, start_ns: u64, end_ns: u64) -> u64 {
    end_ns.min(gap.start_ns + gap.length_ns).saturating_sub(start_ns.max(gap.start_ns))
}

#[derive(Debug, Default)]
pub(super) struct HostLog {
    calls: VecDeque<HostCall>,
    /// Calls that ended by this time may have been dropped.
    forgotten_ns: u64,
    /// Those that have ended.
    ranges: VecDeque<Span>,
}

impl HostLog {
    pub fn call(&mut self, api: &Arc<str>, start_ns: u64, host_ns: u64) {
        if self.calls.len() == MOST_KEPT {
            let dropped_ns = self.calls.pop_front().map_or(0, |call| call.end_ns);
            self.forgotten_ns = self.forgotten_ns.max(dropped_ns);
        }
        self.calls.push_back(HostCall { api: api.clone(), start_ns, end_ns: start_ns.saturating_add(host_ns) });
    }

    pub fn range(&mut self, span: &Span) {
        if span.selected && span.end_ns - span.start_ns >= SHORTEST_RANGE_NS {
            if self.ranges.len() == MOST_KEPT {
                self.ranges.pop_front();
            }
            self.ranges.push_back(span.clone());
        }
    }

    /// Fills in the gap's calls and range.
    pub fn explain(&self, gap: &mut Gap, ranges: &Ranges) {
        let ranges = self.ranges.iter().chain(ranges.open().filter(|range| range.selected));
        let covering = ranges.filter(|range| overlap_ns(gap, range.start_ns, range.end_ns) > gap.length_ns / 2);
        let shortest = covering.min_by_key(|range| range.end_ns - range.start_ns);
        gap.range = shortest.map(|range| range.name.to_string());
        if gap.start_ns < self.forgotten_ns {
            return;
        }
        let mut by_api: BTreeMap<&str, Calls> = BTreeMap::new();
        for call in self.calls.iter() {
            if let ns @ 1.. = overlap_ns(gap, call.start_ns, call.end_ns) {
                by_api.entry(&call.api).or_default().add(ns);
            }
        }
        let share = |(api, calls): (&str, Calls)| HostShare { api: api.to_owned(), calls };
        let mut shares: Vec<HostShare> = by_api.into_iter().map(share).collect();
        shares.sort_by_key(|share| std::cmp::Reverse(share.calls.host_ns));
        gap.host = Some(shares);
    }
}
