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
    /// It is the driver's, so hooks inside it are a front library passing the same call on.
    is_driver: bool,
    /// It is a launch, and has not yet been seen to reach the layer below.
    pub awaits_launch: bool,
}

impl Enclosing {
    pub const NONE: Self = Self { address: 0, real: 0, is_driver: false, awaits_launch: false };

    /// Whether `call` is this launch on its way down. One that is no lower comes from a signal handler
    /// or a profiler's callback, and is another launch.
    #[inline(always)]
    pub fn continues_as(&self, call: &Call) -> bool {
        self.awaits_launch && self.real != call.real && (call.hook.is_driver() || !self.is_driver)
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
        struct Restore(&'static Local, Enclosing);
        impl Drop for Restore {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.enclosing.set(self.1);
            }
        }
        let _restore = Restore(self.local, Enclosing::of(self).unwrap_or(Enclosing::NONE));
        self.local.enclosing.set(Enclosing {
            address: self.stack_address(),
            real: self.real,
            is_driver: self.hook.is_driver(),
            awaits_launch,
        });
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
        Some(enclosing) if enclosing.is_driver => call.forward(),
        Some(_) => call.local.nested(|| call.enclose(false, run)),
    }
}
