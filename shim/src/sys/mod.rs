//! Uses the operating system in ways that the traced program does not notice.

pub mod allocator;
pub mod descriptor;
pub mod mapping;
pub mod memory;
pub mod signals;

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mapping::Mapping;

/// Runs `work` with panics caught and `errno` kept.
pub fn contained<R>(work: impl FnOnce() -> R) -> Option<R> {
    // SAFETY: the location is this thread's own, and lives as long as the thread.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = catch_unwind(AssertUnwindSafe(work)).ok();
        *errno = saved;
        result
    }
}

/// A panic has already stopped tracing by the time that it poisons a lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` with `pthread_cancel` held off. File calls are cancellation points, and a
/// cancellation that unwinds into our `catch_unwind` would abort the program.
pub fn uncancelled<R>(work: impl FnOnce() -> R) -> R {
    const DISABLE: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
    }
    let mut previous = 0;
    pthread_setcancelstate(DISABLE, &mut previous);
    let result = work();
    pthread_setcancelstate(previous, &mut 0);
    result
}

/// Runs rare, deep work, such as demangling, on a stack of its own: the program's may be 64 KiB.
pub fn on_large_stack<R>(work: impl FnOnce() -> R) -> R {
    const LEN: usize = 2 << 20;
    let stack = Mapping::anonymous(LEN).expect("no memory for a stack");
    let caught = || catch_unwind(AssertUnwindSafe(|| uncancelled(work)));
    // SAFETY: the mapping is page-aligned, unused and outlives the call, and `caught` cannot unwind.
    unsafe { psm::on_stack(stack.as_ptr(), LEN, caught) }.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Waits for another thread, but not for ever: it may be waiting for the program, and so for us.
pub fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !done() {
        if began.elapsed() > patience {
            return false;
        }
        uncancelled(|| std::thread::sleep(Duration::from_micros(100)));
    }
    true
}

/// For a destructor to call during `exit`. With `atexit`, `handler` would run as this library is finalised.
pub fn after_destructors(handler: extern "C" fn(status: c_int, argument: usize)) {
    unsafe extern "C" {
        /// Safe because this library is never unloaded.
        safe fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    on_exit(handler, 0);
}

/// Starts bringing these bytes into the second-level cache.
#[inline(always)]
pub fn prefetch(start: *const u8, len: usize) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    for offset in (0..len).step_by(64) {
        // SAFETY: a prefetch is a hint, and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(offset).cast()) };
    }
}

pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length given leaves the buffer's last byte as the terminator.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}
