//! The ways to the calling thread's state. Each holds the reentry guard, which keeps any other borrow out.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::process;
use super::thread_state::ThreadState;
use crate::arch::zeroed_thread_local;
use crate::sys::fork::{Epoch, with_fork_lock};
use crate::sys::guard::{with_bare_reentry_guard, with_reentry_guard};

zeroed_thread_local! {
    // SAFETY: zeros are a null pointer, in a cell.
    unsafe fn state() -> Cell<*mut ThreadState> = "cudatrace_state";
}

/// # Safety
/// The caller has just taken the reentry guard, and lets go of the state before the guard.
#[inline(always)]
unsafe fn borrow() -> Option<&'static mut ThreadState> {
    // SAFETY: the state is leaked and this thread's alone.
    unsafe { state().get().as_mut() }
}

/// Runs `work` with the state's caches good. `None` if the guard could not be had.
pub fn with_thread<R>(work: impl FnOnce(&mut ThreadState) -> R) -> Option<R> {
    // SAFETY: this is inside the guard.
    with_reentry_guard(|| match unsafe { borrow() } {
        Some(thread) if thread.is_current() => work(thread),
        stale => work(refresh(stale)),
    })
}

/// The same for the warm path: it gives up unless all is ready, and does not keep `errno`.
#[inline(always)]
pub fn if_ready<R>(work: impl FnOnce(&mut ThreadState) -> Option<R>) -> Option<R> {
    // SAFETY: this is inside the guard.
    with_bare_reentry_guard(|| work(unsafe { borrow() }.filter(|thread| thread.is_current())?)).flatten()
}

/// Goes on after a real call, before which the state had `epoch`. It does nothing in a child that was
/// forked during the call.
pub fn resume<R>(epoch: Epoch, work: impl FnOnce(&mut ThreadState) -> R) -> Option<R> {
    // SAFETY: this is inside the guard.
    with_reentry_guard(|| unsafe { borrow() }.filter(|_| !epoch.is_inherited()).map(work)).flatten()
}

#[cold]
fn refresh(stale: Option<&'static mut ThreadState>) -> &'static mut ThreadState {
    let thread = stale.filter(|thread| !thread.epoch.is_inherited()).unwrap_or_else(|| {
        let thread = process::get().take_thread_state();
        state().set(thread);
        notice_exit();
        thread
    });
    thread.clear_caches();
    thread.trace.declare_interrupted();
    thread
}

/// Arranges for this thread's state to pass on when the thread ends. A launch from a later
/// destructor takes state again, and comes back here.
fn notice_exit() {
    extern "C" fn on_exit(_: *mut c_void) {
        with_reentry_guard(|| {
            // SAFETY: this is inside the guard, and the thread forgets the state that it hands on.
            let thread = unsafe { borrow() }.filter(|thread| !thread.epoch.is_inherited());
            state().set(null_mut());
            if let Some((session, thread)) = process::existing().zip(thread) {
                session.retire(thread);
            }
        });
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let create = || {
        let mut key = 0;
        // SAFETY: the destructor is a plain function in a library that is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0).then_some(key)
    };
    if let Some(key) = KEY.get().copied().unwrap_or_else(|| with_fork_lock(|| *KEY.get_or_init(create))) {
        // SAFETY: the key is ours, and its value only has to be other than null.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}
