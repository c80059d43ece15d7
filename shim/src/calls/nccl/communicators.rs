//! The calls that make and end communicators.

use cudatrace_image::abi::nccl::size::UNIQUE_ID;
use cudatrace_trace::event::{Body, CommunicatorAction, CommunicatorCall, CommunicatorId};

use super::observe::{Outcome, join_group, observe};
use crate::arch::entry::REGISTER_WORDS;
use crate::calls::call::{Arg, Call, Status};
use crate::calls::observe::site_of;
use crate::knowledge::nccl::{Child, Communicator, Unbound};
use crate::output::{CallSite, PendingRecord};
use crate::session::ThreadState;
use crate::sys::{foreign, leak};

/// A call that names more GPUs or ranks than these is one that NCCL refuses.
const MOST_DEVICES: u32 = 1024;
const MOST_EXCLUDED: u32 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creation {
    /// The unique id is passed by value, on the stack.
    Rank,
    Scalable,
    /// Every rank is in this process.
    All,
    Split,
    Shrink,
    Grow,
}

pub fn create(call: &Call, creation: Creation) -> Status {
    let before = |thread: &mut ThreadState| {
        let (action, about, made) = read(thread, call, creation);
        (begin(thread, call, action, about), made)
    };
    observe(call, before, |thread, (pending, made), outcome| {
        let is_in_group = thread.os_thread.nccl.depth > 0;
        for unbound in made.into_iter().filter(|_| outcome.code == 0) {
            // An init gives its handle at once, even in a group. A child's comes only when it is ready.
            let is_init = matches!(creation, Creation::Rank | Creation::Scalable | Creation::All);
            if !is_in_group {
                bind(thread, unbound, outcome);
            } else if !is_init || thread.cuda.nccl.communicators.bind(&unbound).is_none() {
                thread.os_thread.nccl.unbound.push(unbound);
            }
        }
        pending.end(thread, outcome);
    })
}

/// Call this once the call that makes it, or its group, has succeeded.
pub(super) fn bind(thread: &ThreadState, unbound: Unbound, outcome: Outcome) {
    let communicators = &thread.cuda.nccl.communicators;
    match communicators.bind(&unbound) {
        Some(handle) if !outcome.is_in_progress => {
            communicators.placed(handle, unbound.function);
        }
        None if outcome.is_in_progress => communicators.bind_later(unbound),
        _ => {}
    }
}

/// What the call does, which communicator it is about, and those that it makes.
fn read(thread: &ThreadState, call: &Call, creation: Creation) -> (CommunicatorAction, CommunicatorId, Vec<Unbound>) {
    let communicators = &thread.cuda.nccl.communicators;
    let at = |address, communicator: Communicator| Unbound {
        address,
        communicator: leak(communicator),
        function: call.real(),
    };
    let init = |made: Vec<Unbound>| {
        (CommunicatorAction::Init, made.first().map(|first| first.communicator.id).unwrap_or_default(), made)
    };
    let root = |unique_id: &[u8], rank: Arg, output: Arg| {
        init(vec![at(call.word(output), communicators.root(unique_id, call.u32(rank), call.u32(1)))])
    };
    let child = |action, child, output: Arg| {
        let parent = communicators.placed(call.word(0), call.real());
        (action, parent.id, vec![at(call.word(output), parent.child(child))])
    };
    match creation {
        Creation::Rank => {
            let words = (REGISTER_WORDS..).take(UNIQUE_ID / size_of::<usize>());
            root(&Vec::from_iter(words.flat_map(|word| call.word(word).to_ne_bytes())), 2, 0)
        }
        Creation::Scalable => root(&read_bytes(call.word(4), UNIQUE_ID), 2, 0),
        Creation::All => {
            let (unique_id, ranks) = (communicators.private_id(), call.u32(1));
            let address = |rank| call.word(0).wrapping_add(rank as usize * size_of::<usize>());
            let each = (0..ranks).filter(|_| ranks <= MOST_DEVICES).take(MOST_DEVICES as usize);
            init(each.map(|rank| at(address(rank), communicators.root(&unique_id, rank, ranks))).collect())
        }
        Creation::Split => child(CommunicatorAction::Split, Child::Split { color: call.u32(1).cast_signed() }, 3),
        Creation::Shrink => {
            let count = Some(call.u32(2)).filter(|&count| count <= MOST_EXCLUDED).unwrap_or(0);
            let bytes = read_bytes(call.word(1), count as usize * size_of::<i32>());
            let mut excluded = Vec::from_iter(bytes.as_chunks().0.iter().map(|rank| i32::from_ne_bytes(*rank)));
            excluded.sort_unstable();
            child(CommunicatorAction::Shrink, Child::Shrink { excluded: &excluded }, 3)
        }
        // A rank that joins has only the id, and most old ranks only the parent.
        Creation::Grow if call.word(0) == 0 => root(&read_bytes(call.word(2), UNIQUE_ID), 3, 4),
        Creation::Grow => child(CommunicatorAction::Grow, Child::Grow, 4),
    }
}

/// NCCL may refuse the call before it reads them, so they need not be there.
fn read_bytes(address: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    foreign::read_unsure(address, &mut bytes);
    bytes
}

/// A handle is forgotten before the call that frees it, since another thread may get it at once.
pub fn end(call: &Call, action: CommunicatorAction) -> Status {
    let before = |thread: &mut ThreadState| {
        let communicators = &thread.cuda.nccl.communicators;
        let id = communicators.get(call.word(0)).map(|communicator| communicator.id).unwrap_or_default();
        if matches!(action, CommunicatorAction::Destroy | CommunicatorAction::Abort) {
            communicators.forget(call.word(0));
        }
        begin(thread, call, action, id)
    };
    observe(call, before, |thread, pending, outcome| pending.end(thread, outcome))
}

struct PendingCall {
    record: PendingRecord,
    site: CallSite,
    body: Body,
}

fn begin(thread: &mut ThreadState, call: &Call, action: CommunicatorAction, about: CommunicatorId) -> PendingCall {
    let body = Body::CommunicatorCall(CommunicatorCall { action, communicator: about, group: join_group(thread) });
    let site = site_of(thread, call);
    PendingCall { record: thread.writer.get().begin_call(&site, &body), site, body }
}

impl PendingCall {
    fn end(self, thread: &mut ThreadState, outcome: Outcome) {
        thread.writer.get().end_call(self.record, &self.site, self.body, outcome.code);
    }
}
