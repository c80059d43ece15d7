//! A thread's latest routes for the calls that every launch, tensor or collective makes.
//!
//! They are read with no lock, flag or allocation. That is quick, and it is all that a signal
//! handler may do when it has interrupted the shim.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use crate::sys::fork::Epoch;

pub const SLOT_COUNT: usize = 17;

/// All zeros are a value that holds no route.
#[repr(C)]
pub struct RecentRoutes {
    /// Lets a reader see that a signal handler wrote while it was reading.
    changes: Cell<usize>,
    slots: [Slot; SLOT_COUNT],
}

struct Slot {
    /// `None` while the slot is empty or being written.
    epoch: Cell<Option<Epoch>>,
    found_in: Cell<u64>,
    export: Cell<usize>,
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
    #[inline(always)]
    pub fn get(&self, slot: usize, export: usize, caller: usize) -> Option<Recent> {
        let (slot, changes) = (&self.slots[slot], self.changes.get());
        compiler_fence(SeqCst);
        let recent = Recent { real: slot.real.get(), is_current: slot.epoch.get()?.get() == slot.found_in.get() };
        let fits = slot.export.get() == export && caller.wrapping_sub(slot.first_caller.get()) < slot.callers_len.get();
        compiler_fence(SeqCst);
        (fits && self.changes.get() == changes).then_some(recent)
    }

    /// `found_in` is the epoch's value from before the route was looked for. Call this only inside the
    /// reentry guard, so that one writer never interrupts another.
    pub fn set(&self, slot: usize, export: usize, callers: &Range<usize>, real: usize, epoch: Epoch, found_in: u64) {
        let slot = &self.slots[slot];
        slot.epoch.set(None);
        compiler_fence(SeqCst);
        self.changes.set(self.changes.get().wrapping_add(1));
        slot.found_in.set(found_in);
        slot.export.set(export);
        slot.first_caller.set(callers.start);
        slot.callers_len.set(callers.len());
        slot.real.set(real);
        compiler_fence(SeqCst);
        slot.epoch.set(Some(epoch));
    }
}
