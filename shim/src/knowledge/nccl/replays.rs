//! The collectives of an executable graph, which count again at each replay.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use cudatrace_trace::event::{CapturedCollective, Collective, GraphCollectives, GraphPlace, LaunchId, LossKind};

use super::captures::{CapturedCall, Captures};
use super::communicator::Communicator;
use crate::output::{Definition, Lease, ReplayedCollectives, Trace};
use crate::sys::Map;

/// A replay's record has a word for each, and must fit a chunk.
const MOST_COUNTERS: usize = 4096;

/// What one executable graph holds.
#[derive(Default)]
pub struct GraphCalls {
    /// For each of its nodes, the captured launch that made it.
    captures: Vec<Option<LaunchId>>,
    list: Option<Arc<List>>,
    /// `list` is of the graph as it stands.
    is_current: bool,
}

#[derive(Default)]
struct List {
    stored: GraphCollectives,
    shares: Vec<Share>,
    lease: Lease,
}

/// The calls of a graph that one counter numbers.
struct Share {
    communicator: &'static Communicator,
    first: Collective,
    calls: u64,
}

/// A replay's collectives, numbered.
pub struct Replayed {
    list: Arc<List>,
    counters: Vec<u64>,
}

impl GraphCalls {
    /// Takes the captured launches that made the nodes from `first` on.
    pub fn set_captures(&mut self, first: usize, captures: impl ExactSizeIterator<Item = Option<LaunchId>>) {
        let end = first + captures.len();
        self.captures.resize(self.captures.len().max(end), None);
        self.captures.splice(first..end, captures);
        self.notice_change();
    }

    pub fn notice_change(&mut self) {
        self.is_current = false;
    }

    /// Numbers the collectives of a replay, if it has any. `enabled` says which of the nodes run.
    pub fn replay(
        &mut self,
        enabled: impl Iterator<Item = bool>,
        captures: &Captures,
        trace: &'static Trace,
    ) -> Option<Replayed> {
        static LISTS: AtomicU32 = AtomicU32::new(0);
        if !std::mem::replace(&mut self.is_current, true) && captures.has_any() {
            let mut list = self.read(enabled, captures);
            if list.shares.len() > MOST_COUNTERS {
                trace
                    .declare_loss(LossKind::Unrecorded, "a graph has too many peers for its collectives to be counted");
                list = List::default();
            }
            // A program that updates its graph at every step must not grow the dictionary.
            if self.list.as_ref().map_or(&[][..], |old| &old.stored.calls) != list.stored.calls {
                list.stored.id = LISTS.fetch_add(1, Relaxed) + 1;
                list.lease = trace.lease(Definition::Collectives(&list.stored));
                self.list = Some(Arc::new(list));
            }
        }
        let list = self.list.clone()?;
        let counters = list.counters().map(|(counter, calls)| counter.fetch_add(calls, Relaxed)).collect();
        Some(Replayed { list, counters })
    }

    fn read(&self, enabled: impl Iterator<Item = bool>, captures: &Captures) -> List {
        let (mut list, mut counters) = (List::default(), Map::default());
        let mut last: Option<Arc<[CapturedCall]>> = None;
        let running = (1..).zip(&self.captures).zip(enabled).filter(|(_, is_enabled)| *is_enabled);
        for (offset, ((node, capture), _)) in (1..).zip(running) {
            let Some(calls) = capture.and_then(|id| captures.carried_by(id)) else { continue };
            if last.replace(calls.clone()).is_none_or(|last| !Arc::ptr_eq(&last, &calls)) {
                calls.iter().for_each(|call| list.push(call, node, &mut counters));
            }
            for call in list.stored.calls.iter_mut().rev().take(calls.len()) {
                call.collective.launches.insert(offset);
            }
        }
        list
    }
}

impl List {
    /// `counters` has the place of each counter, by its address.
    fn push(&mut self, call: &CapturedCall, node: u32, counters: &mut Map<*const AtomicU64, usize>) {
        let CapturedCall { collective, communicator, annotations } = call;
        let counter = communicator.counter(collective).map(|counter| {
            *counters.entry(counter).or_insert_with(|| {
                self.shares.push(Share { communicator, first: *collective, calls: 0 });
                self.shares.len() - 1
            })
        });
        let sequence = counter.map(|at| {
            self.shares[at].calls += 1;
            self.shares[at].calls
        });
        let graph = Some(GraphPlace { id: 0, node, replay: 0 });
        self.stored.calls.push(CapturedCollective {
            collective: Collective { sequence, graph, captured: false, group: None, ..*collective },
            counter: counter.unwrap_or(0) as u32,
            stack: annotations.stack.clone(),
            op: annotations.op.clone(),
        });
    }

    fn counters(&self) -> impl Iterator<Item = (&AtomicU64, u64)> {
        self.shares.iter().filter_map(|share| Some((share.communicator.counter(&share.first)?, share.calls)))
    }
}

impl Replayed {
    pub fn record(&self) -> ReplayedCollectives<'_> {
        ReplayedCollectives { list: &self.list.stored, counters: &self.counters }
    }

    /// For a replay that the driver refused.
    pub fn take_back(&self) {
        for (counter, calls) in self.list.counters() {
            counter.fetch_sub(calls, Relaxed);
        }
    }
}
