//! Runs the shim's work on either side of a real call, once, however many layers the call crosses.

use super::{Call, Status};
use crate::thread::{Local, Thread};

/// The hooked call that a thread is inside of.
#[derive(Clone, Copy, Debug)]
pub struct Enclosing {
    /// Its place on the stack; 0 for none.
    address: usize,
    /// The function that it went on to.
    real: usize,
    /// One word, since a copy of fields that were just stored a byte at a time stalls.
    flags: usize,
}

impl Enclosing {
    pub const NONE: Self = Self { address: 0, real: 0, flags: 0 };
    /// It is the driver's, so hooks inside it are a front library passing the same call on.
    const DRIVER: usize = 1;
    /// It is a launch, and has not yet been seen to reach the layer below.
    const AWAITS_LAUNCH: usize = 2;

    #[inline(always)]
    fn has(&self, flag: usize) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn awaiting_launch(self, awaits: bool) -> Self {
        Self { flags: self.flags & !Self::AWAITS_LAUNCH | if awaits { Self::AWAITS_LAUNCH } else { 0 }, ..self }
    }

    /// Whether `call` is this launch on its way down. One that is no lower comes from a signal handler
    /// or a profiler's callback, and is another launch.
    #[inline(always)]
    pub fn continues_as(&self, call: &Call) -> bool {
        self.has(Self::AWAITS_LAUNCH) && self.real != call.real && (call.hook.is_driver() || !self.has(Self::DRIVER))
    }

    /// A call that was left by `longjmp` encloses nothing.
    #[inline(always)]
    pub fn of(call: &Call) -> Option<Self> {
        Some(call.local.enclosing.get()).filter(|enclosing| enclosing.address > call.stack_address())
    }
}

impl Call {
    /// Runs `work`, with hooks that it reaches knowing that they are inside this call. It must span
    /// the whole time that the call's record is open, or a signal handler could write over that.
    #[inline(always)]
    pub fn enclose<R>(&self, awaits_launch: bool, work: impl FnOnce() -> R) -> R {
        self.enclose_within(Enclosing::of(self).unwrap_or(Enclosing::NONE), awaits_launch, work)
    }

    /// The same, where the caller knows what encloses this call.
    #[inline(always)]
    pub fn enclose_within<R>(&self, outer: Enclosing, awaits_launch: bool, work: impl FnOnce() -> R) -> R {
        struct Restore(&'static Local, Enclosing);
        impl Drop for Restore {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.enclosing.set(self.1);
            }
        }
        let _restore = Restore(self.local, outer);
        let flags = if self.hook.is_driver() { Enclosing::DRIVER } else { 0 };
        let own = Enclosing { address: self.stack_address(), real: self.real, flags };
        self.local.enclosing.set(own.awaiting_launch(awaits_launch));
        work()
    }
}

/// For calls other than launches. `after` gets what `before` returned.
pub fn observe<S>(
    call: &Call,
    before: impl FnOnce(&mut Thread) -> S,
    after: impl FnOnce(&mut Thread, S, Status),
) -> Status {
    let run = || {
        let begun = call.local.work(|thread| {
            thread.session.cuda.notice_call(thread.session, call);
            (thread.session, before(thread))
        });
        let status = call.forward();
        if let Some((session, state)) = begun {
            call.local.resume(session, |thread| after(thread, state, status));
        }
        status
    };
    match Enclosing::of(call) {
        None => call.enclose(false, run),
        Some(enclosing) if enclosing.has(Enclosing::DRIVER) => call.forward(),
        Some(_) => call.local.nested(|| call.enclose(false, run)),
    }
}
