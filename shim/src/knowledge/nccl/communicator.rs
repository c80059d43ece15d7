//! One rank of a communicator: its identity, and the counters that number its calls.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use cudatrace_trace::event::{self, Collective, CommunicatorId, Operation};
use twox_hash::XxHash3_64;
use zerocopy::IntoBytes;

use crate::output::Lease;
use crate::sys::{self, Map};

/// It is leaked, since a graph can outlive it, and so that a call counts no references.
#[derive(Debug, Default)]
pub struct Communicator {
    pub id: CommunicatorId,
    parent: Option<CommunicatorId>,
    color: Option<i32>,
    /// Its rank and size. NCCL works out a child's, and can be asked only once the child is ready.
    place: OnceLock<(u32, u32)>,
    collectives: AtomicU64,
    /// For each peer, its sends and then its receives.
    pairs: OnceLock<Box<[AtomicU64]>>,
    children: Occurrences,
    /// On its declaration, until it is destroyed.
    pub(super) lease: Mutex<Lease>,
}

/// How a communicator is made from another. Every rank of the new one makes it in the same way.
pub enum Child<'a> {
    /// Every rank of the parent takes part, whatever its colour.
    Split {
        color: i32,
    },
    /// The excluded ranks, in rising order, take no part.
    Shrink {
        excluded: &'a [i32],
    },
    Grow,
}

/// Tells apart things that are made alike, by how many such came before.
#[derive(Debug, Default)]
pub(super) struct Occurrences(Mutex<Map<u64, u64>>);

impl Occurrences {
    pub fn next(&self, key: u64) -> u64 {
        let mut counts = sys::lock(&self.0);
        let count = counts.entry(key).or_default();
        *count += 1;
        *count
    }
}

pub(super) fn digest(words: &(impl IntoBytes + zerocopy::Immutable + ?Sized)) -> u64 {
    XxHash3_64::oneshot(words.as_bytes())
}

impl Communicator {
    pub(super) fn new(id: u64) -> Self {
        Self { id: CommunicatorId(id), ..Self::default() }
    }

    pub fn child(&self, child: Child<'_>) -> Self {
        let (way, color) = match child {
            Child::Split { color } => (0, Some(color)),
            Child::Grow => (1, None),
            Child::Shrink { excluded } => (digest(excluded), None),
        };
        let id = digest(&[self.id.0, way, self.children.next(way), color.unwrap_or(0) as u64]);
        Self { parent: Some(self.id), color, ..Self::new(id) }
    }

    /// Tells it from the other ranks of the same communicator in this process, too.
    pub fn key(&self) -> *const Self {
        self
    }

    /// Its rank and size; zeros if they are unknown.
    #[inline]
    pub fn place(&self) -> (u32, u32) {
        self.place.get().copied().unwrap_or_default()
    }

    pub(super) fn is_placed(&self) -> bool {
        self.place.get().is_some()
    }

    /// Returns its declaration, the first time.
    pub(super) fn set_place(&self, rank: u32, ranks: u32) -> Option<event::Communicator> {
        self.place.set((rank, ranks)).ok()?;
        Some(event::Communicator { communicator: self.id, rank, ranks, parent: self.parent, color: self.color })
    }

    /// What numbers this call. `None` for a peer that the communicator does not have.
    #[inline]
    pub fn counter(&self, collective: &Collective) -> Option<&AtomicU64> {
        let Some(peer) = collective.peer else { return Some(&self.collectives) };
        let ranks = self.place.get()?.1 as usize;
        let pairs = self.pairs.get_or_init(|| std::iter::repeat_with(AtomicU64::default).take(2 * ranks).collect());
        pairs.get(2 * usize::try_from(peer).ok()? + usize::from(collective.operation == Operation::Recv))
    }

    /// Gives a call the next sequence number.
    #[inline]
    pub fn number(&self, collective: &mut Collective) {
        collective.sequence = self.counter(collective).map(|counter| counter.fetch_add(1, Relaxed) + 1);
    }

    /// Takes it back from a call that NCCL refused, which no other rank will meet.
    pub fn take_back(&self, collective: &mut Collective) {
        if let Some(counter) = collective.sequence.take().and(self.counter(collective)) {
            counter.fetch_sub(1, Relaxed);
        }
    }
}
