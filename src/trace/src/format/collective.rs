//! A collective's record, and the way to and from it.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::record::Maybe;
use crate::event::Collective;

const REDUCTION: u8 = 1;
const ROOT: u8 = 2;
const PEER: u8 = 4;
const CAPTURED: u8 = 8;
const IN_PROGRESS: u8 = 16;

/// A [`Place`](super::record::Place) may follow.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StoredCollective {
    communicator: U64,
    /// 0 for none.
    sequence: U64,
    count: U64,
    first_launch: U64,
    launch_mask: U64,
    rank: u32,
    ranks: u32,
    stream: u32,
    group: Maybe,
    root_or_peer: i32,
    operation: u8,
    dtype: u8,
    reduction: u8,
    flags: u8,
}

impl StoredCollective {
    #[inline]
    pub fn new(collective: &Collective) -> Self {
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        Self {
            communicator: collective.communicator.0.into(),
            sequence: collective.sequence.unwrap_or(0).into(),
            count: collective.count.into(),
            first_launch: collective.launches.first.into(),
            launch_mask: collective.launches.mask.into(),
            rank: collective.rank,
            ranks: collective.ranks,
            stream: collective.stream,
            group: collective.group.into(),
            root_or_peer: collective.root.or(collective.peer).unwrap_or(0),
            operation: collective.operation as u8,
            dtype: collective.dtype as u8,
            reduction: collective.reduction.map_or(0, |reduction| reduction as u8),
            flags: flag(REDUCTION, collective.reduction.is_some())
                | flag(ROOT, collective.root.is_some())
                | flag(PEER, collective.peer.is_some())
                | flag(CAPTURED, collective.captured)
                | flag(IN_PROGRESS, collective.in_progress),
        }
    }

    /// `place` is all zeros outside a graph.
    #[cfg(feature = "read")]
    pub fn restore(&self, place: &super::record::Place) -> Collective {
        use crate::event::{CommunicatorId, ElementType, GraphPlace, LaunchSet, Operation, Reduction};

        let has = |flag| self.flags & flag != 0;
        Collective {
            operation: Operation::of_number(self.operation.into()),
            communicator: CommunicatorId(self.communicator.get()),
            sequence: Some(self.sequence.get()).filter(|&sequence| sequence != 0),
            rank: self.rank,
            ranks: self.ranks,
            count: self.count.get(),
            dtype: ElementType::of_number(self.dtype.into()),
            reduction: has(REDUCTION).then(|| Reduction::of_number(self.reduction.into())),
            root: has(ROOT).then_some(self.root_or_peer),
            peer: has(PEER).then_some(self.root_or_peer),
            stream: self.stream,
            launches: LaunchSet { first: self.first_launch.get(), mask: self.launch_mask.get() },
            group: self.group.get(),
            captured: has(CAPTURED),
            in_progress: has(IN_PROGRESS),
            graph: (place.graph != 0).then(|| GraphPlace {
                id: place.graph,
                node: place.node,
                replay: place.replay.get(),
            }),
        }
    }
}
