//! Tells one call on its way down through several hooks from a new call that is made inside another.
//!
//! The runtime passes a launch to the driver, and a front driver passes any call to the one behind it. Such a
//! call is recorded once, by the outermost hook. Every other call inside a hooked call, from a library, a
//! callback or a signal handler, is recorded like any other.

use std::cell::Cell;

use super::call::{Call, Status};
use crate::arch::zeroed_thread_local;
use crate::session;

zeroed_thread_local! {
    /// A call that was left by `longjmp` stays here, so nothing in it is ever followed as a pointer.
    // SAFETY: zeros are an `Enclosing` that awaits nothing, in a cell.
    unsafe fn innermost() -> Cell<Enclosing> = "cudatrace_enclosing";
}

/// What a call still has when it reaches a lower layer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Likeness {
    family: u16,
    /// Of a launch; 0 if it is not known.
    grid_x: u32,
}

impl Likeness {
    #[inline(always)]
    pub fn of_call(call: &Call) -> Self {
        Self { family: call.function.family, grid_x: 0 }
    }

    /// A launch in one form can go on as any other.
    #[inline(always)]
    pub fn of_launch(grid_x: u32) -> Self {
        Self { family: 0, grid_x }
    }
}

/// The hooked call that a thread is inside of.
#[derive(Clone, Copy, Debug)]
pub struct Enclosing {
    /// The place on the stack of the hook that recorded it.
    pub frame: usize,
    /// The function that it went on to last, and the first of a driver's; 0 while it has reached none.
    real: usize,
    first_in_driver: usize,
    /// Flags and a [`Likeness`] in one word, since a copy of fields that were just stored apart stalls.
    tag: u64,
}

impl Enclosing {
    /// It has not yet been seen to succeed in the layer below.
    const AWAITS: u64 = 1;
    /// It is a launch whose record the driver's hook should write again.
    const PROVISIONAL: u64 = 2;

    #[inline(always)]
    pub fn new(call: &Call, likeness: Likeness) -> Self {
        let first_in_driver = if call.function.is_driver() { call.real() } else { 0 };
        let tag = Self::AWAITS | u64::from(likeness.family) << 16 | u64::from(likeness.grid_x) << 32;
        Self { frame: call.stack_address(), real: call.real(), first_in_driver, tag }
    }

    #[inline(always)]
    fn with(self, flag: u64, is_set: bool) -> Self {
        Self { tag: self.tag & !flag | if is_set { flag } else { 0 }, ..self }
    }

    #[inline(always)]
    pub fn provisional(self, is_provisional: bool) -> Self {
        self.with(Self::PROVISIONAL, is_provisional)
    }

    #[inline(always)]
    pub fn is_provisional(&self) -> bool {
        self.tag & Self::PROVISIONAL != 0
    }

    /// The call of which `call` is only the next step, if there is one.
    #[inline(always)]
    pub fn continued_by(call: &Call, likeness: Likeness) -> Option<Self> {
        let outer = innermost().get();
        let (family, grid_x) = ((outer.tag >> 16) as u16, (outer.tag >> 32) as u32);
        let is_alike = outer.tag & Self::AWAITS != 0
            && family == likeness.family
            && (grid_x == likeness.grid_x || grid_x == 0 || likeness.grid_x == 0);
        // No function passes a call on to itself, and one that is no deeper on the stack is inside nothing.
        let is_below = outer.real != call.real() && outer.frame > call.stack_address();
        let continues = is_alike && is_below && (outer.first_in_driver == 0 || outer.is_front_driver_of(call.copy()));
        continues.then_some(outer)
    }

    /// Two functions of one driver do not reach each other through a hook.
    #[inline(never)]
    fn is_front_driver_of(self, call: Call) -> bool {
        let driver = session::existing().and_then(|session| session.cuda.driver.get());
        let is_one_driver = driver.is_some_and(|it| it.span.contains(&self.real) && it.span.contains(&call.real()));
        call.function.is_driver() && call.real() != self.first_in_driver && !is_one_driver
    }

    /// Makes the real call, with the hooks that it reaches knowing that they are inside it.
    #[inline(always)]
    pub fn forward(self, call: &Call) -> Status {
        struct Restore(Enclosing);
        impl Drop for Restore {
            #[inline(always)]
            fn drop(&mut self) {
                innermost().set(self.0);
            }
        }
        let _restore = Restore(innermost().replace(self));
        call.forward()
    }

    /// Makes the real call of a `call` that continues this one.
    #[inline(always)]
    pub fn pass_down(self, call: &Call) -> Status {
        let is_first_in_driver = self.first_in_driver == 0 && call.function.is_driver();
        let first_in_driver = if is_first_in_driver { call.real() } else { self.first_in_driver };
        let passed = self.provisional(self.is_provisional() && !call.function.is_driver());
        let status = Self { real: call.real(), first_in_driver, ..passed }.forward(call);
        // After a failure the layer above may try again; after a success, any further call is another.
        innermost().set(passed.with(Self::AWAITS, !status.is_ok()));
        status
    }
}
