//! Remembers what the host did lately, to say what it was doing during a gap on the GPU.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use cudatrace_trace::event::{Body, Edge, Note};

use super::{Calls, Gap, HostShare};

/// A gap is looked up within a window or two of launches, which seldom hold more than this.
const MOST_KEPT: usize = 1 << 18;
const MOST_OPEN_RANGES: usize = 4096;
/// A shorter range cannot explain a gap that is worth explaining.
const SHORTEST_RANGE_NS: u64 = 10_000;

#[derive(Debug)]
struct Stretch {
    name: Arc<str>,
    start_ns: u64,
    end_ns: u64,
}

impl Stretch {
    fn overlap_ns(&self, gap: &Gap) -> u64 {
        let end_ns = self.end_ns.min(gap.start_ns + gap.length_ns);
        end_ns.saturating_sub(self.start_ns.max(gap.start_ns))
    }
}

#[derive(Debug, Default)]
pub(super) struct HostLog {
    calls: VecDeque<Stretch>,
    /// Calls that ended by this time may have been dropped.
    forgotten_ns: u64,
    open_ranges: BTreeMap<u64, Stretch>,
    ranges: VecDeque<Stretch>,
}

impl HostLog {
    pub fn call(&mut self, api: &Arc<str>, start_ns: u64, host_ns: u64) {
        if self.calls.len() == MOST_KEPT {
            let dropped_ns = self.calls.pop_front().map_or(0, |call| call.end_ns);
            self.forgotten_ns = self.forgotten_ns.max(dropped_ns);
        }
        self.calls.push_back(Stretch { name: api.clone(), start_ns, end_ns: start_ns.saturating_add(host_ns) });
    }

    pub fn note(&mut self, note: &Note) {
        match (&note.body, &note.call) {
            (Body::Range(range), _) if range.edge == Edge::Start => {
                if self.open_ranges.len() == MOST_OPEN_RANGES {
                    self.open_ranges.pop_first();
                }
                let open = Stretch { name: range.name.clone(), start_ns: note.time_ns, end_ns: u64::MAX };
                self.open_ranges.insert(range.range, open);
            }
            (Body::Range(range), _) => self.close_range(range.range, note.time_ns),
            (_, Some(call)) => self.call(&call.api, note.time_ns, call.host_ns.unwrap_or(0)),
            _ => {}
        }
    }

    fn close_range(&mut self, number: u64, end_ns: u64) {
        let open = self.open_ranges.remove(&number);
        let is_long = |open: &Stretch| end_ns.saturating_sub(open.start_ns) >= SHORTEST_RANGE_NS;
        if let Some(open) = open.filter(is_long) {
            if self.ranges.len() == MOST_KEPT {
                self.ranges.pop_front();
            }
            self.ranges.push_back(Stretch { end_ns, ..open });
        }
    }

    /// Fills in the gap's calls and range.
    pub fn explain(&self, gap: &mut Gap) {
        let ranges = self.ranges.iter().chain(self.open_ranges.values());
        let covering = ranges.filter(|range| range.overlap_ns(gap) > gap.length_ns / 2);
        let shortest = covering.min_by_key(|range| range.end_ns - range.start_ns);
        gap.range = shortest.map(|range| range.name.to_string());
        if gap.start_ns < self.forgotten_ns {
            return;
        }
        let mut by_api: BTreeMap<&str, Calls> = BTreeMap::new();
        for call in self.calls.iter().filter(|call| call.overlap_ns(gap) > 0) {
            by_api.entry(&call.name).or_default().add(call.overlap_ns(gap));
        }
        let share = |(api, calls): (&str, Calls)| HostShare { api: api.to_owned(), calls };
        let mut shares: Vec<HostShare> = by_api.into_iter().map(share).collect();
        shares.sort_by_key(|share| std::cmp::Reverse(share.calls.host_ns));
        gap.host = Some(shares);
    }
}
