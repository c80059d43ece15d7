//! What must agree across ranks, as numbered terms.
//!
//! A *channel* is a run of calls that its members number alike, so that equal numbers must be equal calls.

use std::hash::BuildHasher;

use cudatrace_trace::event::{Body, Collective, CommunicatorAction, CommunicatorId, LaunchId, Note, Operation};
use foldhash::quality::FixedState;

/// Each collective costs a term for every other communicator that is followed.
const MOST_INTERLEAVED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Channel {
    pub communicator: CommunicatorId,
    pub traffic: Traffic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Traffic {
    Collectives,
    /// One rank's sends to another, and that one's receives.
    Pair {
        from: u32,
        to: u32,
    },
    /// For each collective, how many of this other communicator's came before it.
    Order(CommunicatorId),
}

/// One end of a channel. A rank that sends to itself is both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    pub rank: u32,
    pub receives: bool,
}

/// One member's call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub channel: Channel,
    pub member: Member,
    pub sequence: u64,
}

impl Slot {
    pub fn later(self, calls: u64) -> Self {
        Self { sequence: self.sequence.saturating_add(calls), ..self }
    }

    /// `None` for a call that no other rank is to meet.
    pub fn of(call: &Collective) -> Option<Self> {
        let receives = call.operation == Operation::Recv;
        let traffic = match call.peer.map(u32::try_from) {
            None => Traffic::Collectives,
            Some(peer) if receives => Traffic::Pair { from: peer.ok()?, to: call.rank },
            Some(peer) => Traffic::Pair { from: call.rank, to: peer.ok()? },
        };
        let (channel, member) =
            (Channel { communicator: call.communicator, traffic }, Member { rank: call.rank, receives });
        Some(Self { channel, member, sequence: call.sequence.filter(|_| call.ranks > 0)? })
    }
}

/// Calls that are launched together have the same one, and no order among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchKey {
    Group(u32),
    Launch(LaunchId),
}

impl BatchKey {
    /// `None` for a call that is alone.
    pub fn of(call: &Collective) -> Option<Self> {
        call.group.map(Self::Group).or(call.graph.map(|_| Self::Launch(call.launches.first)))
    }
}

fn digest(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// Of all that the members of a channel must give alike.
pub fn signature(call: &Collective) -> u64 {
    let operation = call.peer.is_none().then_some(call.operation);
    digest((operation, call.count, call.dtype, call.reduction, call.root))
}

/// Turns one process's notes into terms. The sum of a run of terms is equal where the calls are.
#[derive(Debug, Default)]
pub struct Terms {
    /// The start of the trace is gone, so a communicator's count is unknown until it is used.
    pub is_cut: bool,
    interleaved: Vec<Progress>,
    batch: Option<BatchKey>,
}

#[derive(Debug)]
struct Progress {
    communicator: CommunicatorId,
    rank: u32,
    before_batch: Option<u64>,
    latest: Option<u64>,
}

impl Terms {
    pub fn of_cut_trace(is_cut: bool) -> Self {
        Self { is_cut, ..Self::default() }
    }

    pub fn add(&mut self, note: &Note, mut emit: impl FnMut(Slot, u64)) {
        match &note.body {
            Body::Communicator(it) if it.ranks > 1 => {
                self.follow(it.communicator, it.rank, (!self.is_cut).then_some(0))
            }
            Body::CommunicatorCall(it)
                if matches!(it.action, CommunicatorAction::Destroy | CommunicatorAction::Abort) =>
            {
                self.interleaved.retain(|known| known.communicator != it.communicator);
            }
            Body::Collective(call) => {
                let Some(slot) = Slot::of(call) else { return };
                emit(slot, digest((slot.sequence, signature(call))));
                if slot.channel.traffic == Traffic::Collectives && call.ranks > 1 {
                    self.add_order(call, slot, emit);
                }
            }
            _ => {}
        }
    }

    fn follow(&mut self, communicator: CommunicatorId, rank: u32, count: Option<u64>) {
        let is_new = self.interleaved.iter().all(|known| known.communicator != communicator);
        // One that is in use takes the place of one that never was.
        if is_new && self.interleaved.len() == MOST_INTERLEAVED && count.is_none() {
            let unused = self.interleaved.iter().position(|known| known.latest.unwrap_or(0) == 0);
            unused.map(|at| self.interleaved.remove(at));
        }
        if is_new && self.interleaved.len() < MOST_INTERLEAVED {
            self.interleaved.push(Progress { communicator, rank, before_batch: count, latest: count });
        }
    }

    fn add_order(&mut self, call: &Collective, slot: Slot, mut emit: impl FnMut(Slot, u64)) {
        self.follow(call.communicator, call.rank, None);
        let is_own = |it: &Progress| (it.communicator, it.rank) == (call.communicator, call.rank);
        let Some(own) = self.interleaved.iter().position(is_own) else { return };
        let batch = BatchKey::of(call);
        if std::mem::replace(&mut self.batch, batch) != batch || batch.is_none() {
            self.interleaved.iter_mut().for_each(|it| it.before_batch = it.latest);
        }
        self.interleaved[own].latest = Some(slot.sequence);
        for other in self.interleaved.iter().filter(|it| !is_own(it)) {
            if let Some(count) = other.before_batch {
                let channel = Channel { traffic: Traffic::Order(other.communicator), ..slot.channel };
                emit(Slot { channel, ..slot }, digest((slot.sequence, count)));
            }
        }
    }
}
