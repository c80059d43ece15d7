//! Which captured launch carries which collectives.
//!
//! A non-blocking communicator launches from a thread of its own, before or after the call returns. So a call
//! waits here from before it is made, for the next of NCCL's kernels that is captured on its stream.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{Collective, LaunchId};

use super::communicator::Communicator;
use crate::output::Annotations;
use crate::sys;

/// No hook says when a node is gone, so past this many the oldest is forgotten.
const MOST_LAUNCHES: usize = 1 << 16;

#[derive(Clone)]
pub struct CapturedCall {
    pub collective: Collective,
    pub communicator: &'static Communicator,
    pub annotations: Annotations,
}

#[derive(Default)]
pub struct Captures {
    has_any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: Vec<CapturedCall>,
    /// Launches that carry one group between them share a list.
    carried: BTreeMap<LaunchId, Arc<[CapturedCall]>>,
}

impl Captures {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// Takes a call, or a group's. Earlier ones of their communicators that still wait have no kernel.
    pub fn expect(&self, calls: Vec<CapturedCall>) {
        self.has_any.store(true, Relaxed);
        let waiting = &mut sys::lock(&self.state).waiting;
        waiting.retain(|old| calls.iter().all(|new| old.communicator.key() != new.communicator.key()));
        waiting.extend(calls);
    }

    /// For a call that has launched all that it will.
    pub fn stop_expecting(&self, communicator: &Communicator) {
        sys::lock(&self.state).waiting.retain(|call| call.communicator.key() != communicator.key());
    }

    /// Takes a captured launch of NCCL's. `previous` is the one before it in the same call.
    pub fn add_launch(&self, id: LaunchId, stream: u32, previous: Option<LaunchId>) {
        let State { waiting, carried } = &mut *sys::lock(&self.state);
        // A group puts all of a communicator's calls on one of their streams.
        let here = waiting.iter().filter(|call| call.collective.stream == stream);
        let here: sys::Set<_> = here.map(|call| call.communicator.key()).collect();
        let calls: Arc<[_]> = waiting.extract_if(.., |call| here.contains(&call.communicator.key())).collect();
        let calls = if calls.is_empty() { previous.and_then(|id| carried.get(&id).cloned()) } else { Some(calls) };
        carried.extend(calls.map(|calls| (id, calls)));
        if carried.len() > MOST_LAUNCHES {
            carried.pop_first();
        }
    }

    pub(super) fn carried_by(&self, id: LaunchId) -> Option<Arc<[CapturedCall]>> {
        sys::lock(&self.state).carried.get(&id).cloned()
    }
}
