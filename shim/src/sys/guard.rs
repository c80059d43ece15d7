//! The fences between the shim's work and the program's. `docs/architecture.md` says which to use when.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use super::collections::Leaked;
use super::mapping::Mapping;
use crate::arch::zeroed_thread_local;

/// Set by a panic. From then on hooks only forward.
static STOPPED: AtomicBool = AtomicBool::new(false);
static ON_PANIC: Leaked<fn(&str)> = Leaked::none();

struct Flags {
    errno: Cell<*mut i32>,
    /// The shim itself is running, so any hook that is reached is reached by us or by a signal handler.
    is_busy: Cell<bool>,
    /// See [`orphan_work_in_progress`].
    is_orphaned: Cell<bool>,
}

zeroed_thread_local! {
    // SAFETY: zeros are a null pointer and false, in cells.
    unsafe fn flags() -> Flags = "cudatrace_guard";
}

/// `report` is told of the first panic that stops tracing.
pub fn on_panic(report: &'static fn(&str)) {
    ON_PANIC.set(Some(report));
}

/// Whether the calling thread is inside a reentry guard.
#[inline(always)]
pub fn is_busy() -> bool {
    flags().is_busy.get()
}

/// Runs the shim's own work: hooks that it reaches only forward, `errno` is kept, and a panic
/// stops tracing. `None` if the work could not run or did not finish.
#[inline(always)]
pub fn with_reentry_guard<R>(work: impl FnOnce() -> R) -> Option<R> {
    if is_busy() || STOPPED.load(Relaxed) {
        return None;
    }
    flags().is_orphaned.set(false);
    keeping_errno(|| with_bare_reentry_guard(work))
}

/// The same for the warm path. It does not keep `errno`, and it runs `work` even after a panic, so `work`
/// must first check an epoch, which a panic advances.
#[inline(always)]
pub fn with_bare_reentry_guard<R>(work: impl FnOnce() -> R) -> Option<R> {
    let flags = flags();
    if flags.is_busy.get() {
        return None;
    }
    flags.is_busy.set(true);
    // A signal handler on this thread must see the flag before any of the work.
    compiler_fence(SeqCst);
    let result = catch_unwind(AssertUnwindSafe(work)).map_err(stop_tracing).ok();
    compiler_fence(SeqCst);
    flags.is_busy.set(false);
    result
}

/// `work` must not unwind.
#[inline(always)]
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    let mut errno = flags().errno.get();
    // SAFETY: the location is this thread's own, and lives as long as the thread.
    unsafe {
        if errno.is_null() {
            errno = libc::__errno_location();
            flags().errno.set(errno);
        }
        let saved = *errno;
        let result = work();
        *errno = saved;
        result
    }
}

/// Runs `work` with panics caught and `errno` kept, for work that must be done even inside a reentry
/// guard or after tracing has stopped.
pub fn catch_panic<R>(work: impl FnOnce() -> R) -> Option<R> {
    keeping_errno(|| catch_unwind(AssertUnwindSafe(work)).ok())
}

#[cold]
fn stop_tracing(panic: Box<dyn Any + Send>) {
    if flags().is_orphaned.get() || STOPPED.swap(true, Relaxed) {
        return;
    }
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    if let Some(report) = ON_PANIC.get() {
        catch_panic(|| report(text.unwrap_or("unknown")));
    }
}

/// In a forked child. If a signal handler forked while the shim was at work on its thread, that work goes
/// on once the handler returns, on state that is the parent's. Returns whether that is so.
pub fn orphan_work_in_progress() -> bool {
    flags().is_orphaned.set(is_busy());
    is_busy()
}

/// Gives up orphaned work, by unwinding to its reentry guard.
pub(super) fn leave_if_orphaned() {
    if is_busy() && flags().is_orphaned.get() {
        resume_unwind(Box::new(()));
    }
}

/// Runs `work` with `pthread_cancel` held off. File calls are cancellation points, and a
/// cancellation that unwinds into our `catch_unwind` would abort the program.
pub fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            set_cancel_state(self.0);
        }
    }
    let _restore = Restore(set_cancel_state(CANCEL_DISABLED));
    work()
}

const CANCEL_DISABLED: c_int = 1;

/// Returns the state before.
fn set_cancel_state(state: c_int) -> c_int {
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
    }
    let mut previous = 0;
    pthread_setcancelstate(state, &mut previous);
    previous
}

/// Runs rare, deep work, such as demangling, on a stack of its own: the program's may be 64 KiB.
pub fn on_large_stack<R>(work: impl FnOnce() -> R) -> R {
    const LEN: usize = 2 << 20;
    let stack = Mapping::stack(LEN).expect("no memory for a stack");
    let caught = || catch_unwind(AssertUnwindSafe(|| without_cancellation(work)));
    // SAFETY: the mapping is page-aligned, unused and outlives the call, and `caught` cannot unwind.
    unsafe { psm::on_stack(stack.as_ptr(), LEN, caught) }.unwrap_or_else(|panic| resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_leaves_cancellation_as_it_was() {
        assert_eq!(catch_panic(|| without_cancellation(|| resume_unwind(Box::new(())))), None::<()>);
        assert_ne!(set_cancel_state(CANCEL_DISABLED), CANCEL_DISABLED);
    }

    #[test]
    fn a_reentry_guard_keeps_another_out_and_keeps_errno() {
        let errno = || std::io::Error::last_os_error().raw_os_error();
        let _ = std::fs::read("/");
        let inner = with_reentry_guard(|| (std::fs::read("").is_err(), with_reentry_guard(|| ())));
        assert_eq!((inner, errno(), is_busy()), (Some((true, None)), Some(libc::EISDIR), false));
    }

    #[test]
    fn the_page_below_a_large_stack_cannot_be_touched() {
        let stack = Mapping::stack(crate::arch::PAGE).unwrap();
        let below = format!("-{:x} ---p", stack.as_ptr() as usize);
        assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains(&below));
    }
}
