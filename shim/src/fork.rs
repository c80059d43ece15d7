//! Keeps `fork` from copying a lock that another thread holds.
//!
//! A child starts a new session and abandons its parent's, locks and all. It must keep the kernel
//! registry, though, and the loader's list of objects. Those are used only inside [`gated`], and
//! `fork` waits until no thread is.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::{session, sys};

const PATIENCE: Duration = Duration::from_secs(2);

static INSIDE: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);
/// Whether the last `fork` found the gate empty.
static WAS_EMPTY: AtomicBool = AtomicBool::new(false);

thread_local! {
    static HOLDS_GATE: Cell<bool> = const { Cell::new(false) };
}

/// `work` must not wait for the program, so it makes no real call.
pub fn gated<R>(work: impl FnOnce() -> R) -> R {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            HOLDS_GATE.set(false);
            INSIDE.fetch_sub(1, SeqCst);
        }
    }
    if HOLDS_GATE.get() {
        return work();
    }
    INSIDE.fetch_add(1, SeqCst);
    let mut is_open = FORKING.load(SeqCst) == 0;
    while !is_open {
        INSIDE.fetch_sub(1, SeqCst);
        let gave_up = !sys::wait_until(PATIENCE, || FORKING.load(SeqCst) == 0);
        INSIDE.fetch_add(1, SeqCst);
        if gave_up {
            WAS_EMPTY.store(false, SeqCst);
        }
        is_open = gave_up || FORKING.load(SeqCst) == 0;
    }
    HOLDS_GATE.set(true);
    let _leave = Leave;
    work()
}

/// Once in a process and its forks.
pub fn watch() {
    extern "C" fn prepare() {
        FORKING.fetch_add(1, SeqCst);
        sys::contained(|| WAS_EMPTY.store(sys::wait_until(PATIENCE, || INSIDE.load(SeqCst) == 0), SeqCst));
    }
    extern "C" fn parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn child() {
        // A thread may have been counted in on its way to being turned back.
        if WAS_EMPTY.load(SeqCst) {
            INSIDE.store(0, SeqCst);
        }
        reset_gate();
        sys::contained(session::abandon);
    }
    // SAFETY: the handlers are plain functions in a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) };
}

/// In a child, where no other thread came along. `_Fork` and `clone` run no handlers, so a new
/// session does this too.
pub fn reset_gate() {
    FORKING.store(0, SeqCst);
    if INSIDE.swap(0, SeqCst) != 0 {
        crate::registry::abandon();
    }
}
