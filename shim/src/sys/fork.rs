//! Keeps `fork` from copying a lock that another thread holds.
//!
//! A child starts a new session and abandons its parent's, locks and all. It must keep the kernel
//! registry, though, and the loader's list of objects. Those are used only inside [`with_fork_lock`],
//! and `fork` waits until no thread is.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::collections::{Leaked, leak};
use super::guard::{self, catch_panic};
use super::lock::wait_until;
use super::mapping::{self, Mapping};
use crate::arch::PAGE;

const PATIENCE: Duration = Duration::from_secs(2);

static HOLDERS: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);
/// Whether the last `fork` found that no thread held the lock.
static WAS_FREE: AtomicBool = AtomicBool::new(false);
static IN_CHILD: Leaked<fn(Inheritance)> = Leaked::none();

thread_local! {
    static IS_HOLDER: Cell<bool> = const { Cell::new(false) };
}

/// In what state a child gets all that the fork lock guards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inheritance {
    Whole,
    /// It was in use, and may be locked for ever.
    Torn,
}

/// Any number of threads may hold it at once. `work` must not wait for the program, so it makes no real call.
pub fn with_fork_lock<R>(work: impl FnOnce() -> R) -> R {
    struct Release;
    impl Drop for Release {
        fn drop(&mut self) {
            count_out();
            IS_HOLDER.set(false);
        }
    }
    if IS_HOLDER.replace(true) {
        return work();
    }
    HOLDERS.fetch_add(1, SeqCst);
    let _release = Release;
    let mut is_open = FORKING.load(SeqCst) == 0;
    while !is_open {
        count_out();
        let gave_up = !wait_until(PATIENCE, || FORKING.load(SeqCst) == 0);
        HOLDERS.fetch_add(1, SeqCst);
        if gave_up {
            WAS_FREE.store(false, SeqCst);
        }
        is_open = gave_up || FORKING.load(SeqCst) == 0;
    }
    work()
}

/// The count is 0 already in the child of a signal handler that interrupted a holder.
fn count_out() {
    let _ = HOLDERS.fetch_update(SeqCst, SeqCst, |holders| holders.checked_sub(1));
}

/// Call this once in a process and its forks. `in_child` may do only what is safe between `fork` and `exec`.
pub fn watch(in_child: &'static fn(Inheritance)) {
    extern "C" fn prepare() {
        FORKING.fetch_add(1, SeqCst);
        // A signal handler cannot wait for the holder that it has interrupted.
        let own = usize::from(IS_HOLDER.get());
        catch_panic(|| WAS_FREE.store(wait_until(PATIENCE, || HOLDERS.load(SeqCst) <= own) && own == 0, SeqCst));
    }
    extern "C" fn parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn child() {
        // A thread may have been counted in on its way to being turned back.
        if WAS_FREE.load(SeqCst) {
            HOLDERS.store(0, SeqCst);
        }
        catch_panic(|| {
            mapping::forget_file_mappings(guard::orphan_work_in_progress());
            enter_child();
        });
    }
    IN_CHILD.set(Some(in_child));
    // SAFETY: the handlers are plain functions in a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) };
}

/// In a child, where no other thread came along. `_Fork` and `clone` run no handlers, so a new
/// session does this too.
pub fn enter_child() {
    FORKING.store(0, SeqCst);
    mapping::forget_file_mappings(false);
    let inheritance = if HOLDERS.swap(0, SeqCst) == 0 { Inheritance::Whole } else { Inheritance::Torn };
    if let Some(in_child) = IN_CHILD.get() {
        in_child(inheritance);
    }
}

/// A count that grows whenever something that threads have cached may have died. It reads 0 in a forked
/// child, even one that was made without `fork`'s handlers.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Epoch(&'static AtomicU64);

impl Epoch {
    pub fn start() -> Self {
        let Ok(page) = Mapping::anonymous(PAGE) else {
            return Self(leak(AtomicU64::new(1)));
        };
        page.advise(libc::MADV_WIPEONFORK);
        // SAFETY: the page is aligned, leaked, and reached only through this atomic.
        let word = unsafe { AtomicU64::from_ptr(std::mem::ManuallyDrop::new(page).as_ptr().cast()) };
        word.store(1, Relaxed);
        Self(word)
    }

    #[inline(always)]
    pub fn get(self) -> u64 {
        self.0.load(Acquire)
    }

    /// Makes every thread drop what it has cached before its next hook.
    pub fn advance(self) {
        let _ = self.0.fetch_update(Release, Relaxed, |epoch| (epoch != 0).then_some(epoch + 1));
    }

    /// Whether it is that of a process that this one was forked from.
    #[inline(always)]
    pub fn is_inherited(self) -> bool {
        self.get() == 0
    }

    /// For a kernel that does not wipe the page itself.
    pub fn mark_inherited(self) {
        self.0.store(0, Relaxed);
    }
}
