//! A thread's latest routes for the calls that every launch makes.
//!
//! They are read with no lock, flag or allocation. That is quick, and it is all that a signal
//! handler may do when it has interrupted the shim.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use crate::hook::{Action, HookId};
use crate::session::Session;

/// All zeros are a value that holds no route.
pub struct RecentRoutes {
    /// Lets a reader see that a signal handler wrote while it was reading.
    changes: Cell<usize>,
    slots: [Slot; 6],
}

struct Slot {
    /// `None` while the slot is empty or being written.
    session: Cell<Option<&'static Session>>,
    epoch: Cell<u64>,
    hook: Cell<usize>,
    first_caller: Cell<usize>,
    callers_len: Cell<usize>,
    real: Cell<usize>,
}

pub struct Recent {
    pub real: usize,
    /// Nothing has been unloaded since the route was found.
    pub is_current: bool,
}

impl RecentRoutes {
    /// The push and pop of a configuration have a slot each, so that they never evict a launch.
    #[inline(always)]
    fn slot(&self, hook: HookId) -> Option<&Slot> {
        match hook.row().action {
            Action::Forward => Some(&self.slots[hook as usize % 2]),
            Action::Launch(_) => Some(&self.slots[2 + hook as usize % 4]),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn get(&self, hook: HookId, caller: usize) -> Option<Recent> {
        let (slot, changes) = (self.slot(hook)?, self.changes.get());
        compiler_fence(SeqCst);
        let recent = Recent { real: slot.real.get(), is_current: slot.session.get()?.epoch() == slot.epoch.get() };
        let fits =
            slot.hook.get() == hook as usize && caller.wrapping_sub(slot.first_caller.get()) < slot.callers_len.get();
        compiler_fence(SeqCst);
        (fits && self.changes.get() == changes).then_some(recent)
    }

    /// `epoch` is the session's from before the route was looked for. Only the shim's own work calls
    /// this, so one writer never interrupts another.
    pub fn set(&self, hook: HookId, callers: &Range<usize>, real: usize, session: &'static Session, epoch: u64) {
        let Some(slot) = self.slot(hook) else { return };
        slot.session.set(None);
        compiler_fence(SeqCst);
        self.changes.set(self.changes.get().wrapping_add(1));
        slot.epoch.set(epoch);
        slot.hook.set(hook as usize);
        slot.first_caller.set(callers.start);
        slot.callers_len.set(callers.len());
        slot.real.set(real);
        compiler_fence(SeqCst);
        slot.session.set(Some(session));
    }
}
